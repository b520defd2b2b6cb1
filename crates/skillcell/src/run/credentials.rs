//! Turns the hosts and secrets that a run has been granted into its proxy, variables and masks.

use std::collections::{BTreeMap, BTreeSet};

use secrecy::{ExposeSecret, SecretString};
use skillcell_sandbox::{BoundSecret, Masks, Mount, Spec, Traffic};

use super::Executor;
use crate::approval::Authorized;
use crate::egress::{self, Egress};
use crate::environment::Registries;
use crate::error::Result;
use crate::plan::Action;
use crate::records::host_rules;
use crate::secret::{self, Opened};
use crate::store::SecretRow;
use crate::text::hash;

pub(super) const NODE_PRELOAD: &str = "/skillcell/lib/preload.cjs";

/// What a run gets of the hosts and secrets that it has been granted.
pub(super) struct Credentials {
    pub egress: Egress,
    /// Each secret's value or placeholder.
    pub variables: BTreeMap<String, SecretString>,
    pub masks: Masks,
    /// The values in lower case, as they would be in a host's name.
    pub host_masks: Masks,
    /// Whether a secret's real value enters the sandbox, which is then [sealed](super::sealed) against other code.
    pub holds_secret_value: bool,
    /// Granted secrets that only a bundled script would get.
    pub withheld: BTreeSet<String>,
    /// What its cell's proxy has seen. A run in a cell does not use its own.
    pub cell_traffic: Option<Traffic>,
    /// A hash of each secret as it was stored, which tells whether it has been changed since.
    stored: BTreeMap<String, String>,
}

impl Credentials {
    /// Decrypts the run's secrets, and makes its proxy.
    pub async fn open(executor: &Executor, authorized: &Authorized<'_>) -> Result<Self> {
        let (plan, access) = (authorized.plan(), authorized.access());
        let mut rows = granted_secrets(executor, authorized).await?;
        let stored = as_stored(&rows);
        let is_bundled = matches!(plan.action, Action::Bundled { .. });
        let withheld =
            rows.extract_if(.., |row| row.hosts.is_empty() && !is_bundled).map(|row| row.name).collect();
        let (mut variables, mut bound, mut holds_secret_value) = (BTreeMap::new(), Vec::new(), false);
        let (mut masks, mut host_masks) = (Masks::default(), Masks::default());
        for Opened { name, value, hosts } in executor.vault.open(&plan.who, rows).await? {
            masks.add(value.expose_secret(), &format!("[secret {name}]"));
            host_masks.add(&value.expose_secret().to_ascii_lowercase(), "secret");
            holds_secret_value |= hosts.is_empty();
            if hosts.is_empty() {
                variables.insert(name, value);
            } else {
                let placeholder = secret::placeholder()?;
                variables.insert(name, placeholder.clone().into());
                bound.push(BoundSecret::new(placeholder, value, hosts));
            }
        }
        bound.extend(Registries::bound_for(&executor.host, &plan.who, access));
        let outside = egress::outside(|name| executor.host.variable(name));
        let egress = Egress::new(host_rules(&access.hosts)?.into_iter().collect(), bound, outside).await?;
        Ok(Self {
            egress,
            variables,
            masks,
            host_masks,
            holds_secret_value,
            withheld,
            cell_traffic: None,
            stored,
        })
    }

    /// Opens the secrets again if one has been replaced since. It fails if one has been removed.
    pub async fn refresh(&mut self, executor: &Executor, authorized: &Authorized<'_>) -> Result<()> {
        if self.stored.is_empty() {
            return Ok(());
        }
        let rows = granted_secrets(executor, authorized).await?;
        if as_stored(&rows) != self.stored {
            *self = Self::open(executor, authorized).await?;
        }
        Ok(())
    }

    /// The secrets that the run gets, each with a hash of how it is stored.
    pub fn given(&self) -> BTreeMap<String, String> {
        self.stored.clone().into_iter().filter(|(name, _)| self.variables.contains_key(name)).collect()
    }

    /// A variable that the caller has set stays.
    pub fn add_to(&self, spec: &mut Spec) {
        self.egress.add_to(spec);
        for (name, value) in &self.variables {
            spec.env.entry(name.clone()).or_insert_with(|| value.expose_secret().into());
        }
    }
}

/// Makes Node use the proxy.
pub(super) fn add_node_preload(spec: &mut Spec) {
    spec.mounts.push(Mount::file(NODE_PRELOAD, include_str!("preload.cjs")));
    let own_options = spec.env.get("NODE_OPTIONS").map(|options| format!(" {options}")).unwrap_or_default();
    spec.set("NODE_OPTIONS", format!("--require={NODE_PRELOAD}{own_options}"));
    spec.env.entry("NODE_USE_ENV_PROXY".into()).or_insert_with(|| "1".into());
}

fn as_stored(rows: &[SecretRow]) -> BTreeMap<String, String> {
    rows.iter().map(|row| (row.name.clone(), hash(&row.sealed))).collect()
}

async fn granted_secrets(executor: &Executor, authorized: &Authorized<'_>) -> Result<Vec<SecretRow>> {
    let plan = authorized.plan();
    let Some(bundle) = plan.running_bundle() else { return Ok(Vec::new()) };
    let names = plan.unless_set(&authorized.access().secrets);
    executor.vault.load(&plan.who, executor.vault.require(&plan.who, &bundle.skill, &names).await?).await
}
