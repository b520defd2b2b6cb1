//! A cell's proxy and bound secrets, which widen with its grant, and the record of what it has tried to reach.

use std::collections::{BTreeMap, BTreeSet};

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use skillcell_sandbox::{BoundSecret, ConnectionOutcome, Masks, Spec, Traffic};

use super::Services;
use super::visit::Visit;
use crate::egress::{self, Egress};
use crate::environment::Registries;
use crate::error::{Error, ErrorCode, Result};
use crate::principal::Principal;
use crate::records::{Access, host_rules};
use crate::secret::{self, Opened};
use crate::store::SecretRow;
use crate::text::hash;

/// How many hosts are remembered for the next result, and as having been recorded.
const MAX_REMEMBERED: usize = 1000;

/// What the processes of a cell can reach.
pub(super) struct Network {
    pub access: Access,
    pub egress: Egress,
    pub masks: Masks,
    /// By name.
    pub secrets: BTreeMap<String, Held>,
}

/// A bound secret that a cell's proxy has.
#[derive(Clone)]
pub(super) struct Held {
    /// A hash of how it is stored.
    pub stored: String,
    /// It stays the same, since running processes have it.
    placeholder: String,
}

/// The stored secrets of these names, as a skill gets them now.
pub(super) async fn load_secrets(
    services: &Services,
    who: &Principal,
    skill_id: &str,
    names: BTreeSet<String>,
) -> Result<Vec<SecretRow>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let skill = services.skills.with_skill(who, skill_id, |skill| Ok(skill.clone())).await?;
    services.vault.load(who, services.vault.require(who, &skill, &names).await?).await
}

impl Network {
    /// What `visit` needs, with the secrets and the record of an `earlier` one.
    pub async fn for_visit(
        services: &Services,
        who: &Principal,
        visit: &Visit,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let mut secrets = earlier.map(|earlier| earlier.secrets.clone()).unwrap_or_default();
        for (name, stored) in &visit.secrets {
            let held = Held { stored: stored.clone(), placeholder: secret::placeholder()? };
            secrets.entry(name.clone()).or_insert(held);
        }
        let rows =
            load_secrets(services, who, &visit.key.skill_id, secrets.keys().cloned().collect()).await?;
        if rows.iter().any(|row| row.hosts.is_empty() || secrets[&row.name].stored != hash(&row.sealed)) {
            return Err(Error::new(
                ErrorCode::SecretMissing,
                "A secret has just been changed.",
                "Run it again.",
            ));
        }
        let (mut bound, mut masks) = (Vec::new(), Masks::default());
        for Opened { name, value, hosts } in services.vault.open(who, rows).await? {
            masks.add(value.expose_secret(), &format!("[secret {name}]"));
            bound.push(BoundSecret::new(secrets[&name].placeholder.clone(), value, hosts));
        }
        bound.extend(Registries::bound_for(&services.host, who, &visit.access));
        let (hosts, outside) =
            (host_rules(&visit.access.hosts)?, egress::outside(|name| services.host.variable(name)));
        let egress = Egress::after(
            earlier.map(|earlier| &earlier.egress),
            hosts.into_iter().collect(),
            bound,
            outside,
        )
        .await?;
        Ok(Self { access: visit.access.clone(), egress, masks, secrets })
    }

    pub fn serves(&self, visit: &Visit) -> bool {
        self.access == visit.access && visit.secrets.keys().all(|name| self.secrets.contains_key(name))
    }

    /// A variable that the caller has set stays.
    pub fn add_to<'a>(&self, spec: &mut Spec, secrets: impl Iterator<Item = &'a String>) {
        self.egress.add_to(spec);
        for (name, held) in secrets.filter_map(|name| self.secrets.get_key_value(name)) {
            spec.env.entry(name.clone()).or_insert_with(|| held.placeholder.clone());
        }
    }
}

/// What a cell has tried to reach, for the audit trail and for its results.
#[derive(Default)]
pub(super) struct Attempts {
    /// Each host with its outcome in a word. It is recorded once.
    recorded: BTreeSet<(String, &'static str)>,
    unrecorded: BTreeSet<(String, &'static str)>,
    /// What the next result is told.
    untold: BTreeMap<String, ConnectionOutcome>,
    remarks: BTreeMap<String, String>,
}

impl Attempts {
    /// With no run going, only what went wrong is kept for a result.
    pub fn add(&mut self, traffic: Traffic, is_in_run: bool) {
        for (host, outcome) in traffic.connections {
            let attempt = (host.clone(), outcome.word());
            if !self.recorded.contains(&attempt) {
                self.unrecorded.insert(attempt);
            }
            let is_reached = outcome == ConnectionOutcome::Reached;
            if is_reached && !is_in_run {
                self.untold.remove(&host);
            } else if self.untold.len() < MAX_REMEMBERED
                && self.untold.get(&host) != Some(&ConnectionOutcome::Reached)
            {
                self.untold.insert(host, outcome);
            }
        }
        let room = MAX_REMEMBERED.saturating_sub(self.remarks.len());
        self.remarks.extend(traffic.remarks.into_iter().take(room));
    }

    /// Runs that overlap are all told the same, so only the last one clears it.
    pub fn tell(&mut self, is_last: bool) -> Traffic {
        let traffic = Traffic {
            connections: Vec::from_iter(self.untold.clone()),
            remarks: Vec::from_iter(self.remarks.clone()),
        };
        if is_last {
            (self.untold, self.remarks) = Default::default();
        }
        traffic
    }

    /// A part of what has yet to be recorded, and the same as an event has it.
    pub fn to_record(&self) -> (BTreeSet<(String, &'static str)>, Vec<Value>) {
        let part = BTreeSet::from_iter(self.unrecorded.iter().take(MAX_REMEMBERED).cloned());
        let tried = part.iter().map(|(host, word)| json!({"host": host, "result": word})).collect();
        (part, tried)
    }

    pub fn note_recorded(&mut self, part: BTreeSet<(String, &'static str)>) {
        self.unrecorded.retain(|attempt| !part.contains(attempt));
        if self.recorded.len() > MAX_REMEMBERED {
            self.recorded.clear();
        }
        self.recorded.extend(part);
    }

    /// Whether the trail has been out of reach for too long.
    pub fn is_overfull(&self) -> bool {
        self.unrecorded.len() > 4 * MAX_REMEMBERED
    }
}
