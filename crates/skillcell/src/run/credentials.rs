//! Turns the hosts and secrets that a run has been granted into its proxy, variables and masks.

use std::collections::{BTreeMap, BTreeSet};

use secrecy::{ExposeSecret, SecretString};
use skillcell_sandbox::{BoundSecret, Masks, Mount, Spec};

use super::Executor;
use crate::approval::Authorized;
use crate::egress::{self, Egress};
use crate::error::Result;
use crate::plan::Action;
use crate::records::host_rules;
use crate::secret::{self, Opened};

pub(super) const NODE_PRELOAD: &str = "/skillcell/lib/preload.cjs";

/// What a run gets of the hosts and secrets that it has been granted.
pub(super) struct Credentials {
    pub egress: Egress,
    /// Each secret's value or placeholder.
    pub variables: BTreeMap<String, SecretString>,
    pub masks: Masks,
    /// The values in lower case, as they would be in a host's name.
    pub host_masks: Masks,
    /// Whether a secret's real value enters the sandbox.
    pub is_sealed: bool,
    /// Granted secrets that only a bundled script would get.
    pub withheld: BTreeSet<String>,
}

impl Credentials {
    pub async fn gather(executor: &Executor, authorized: &Authorized<'_>) -> Result<Self> {
        let (plan, access) = (authorized.plan(), authorized.access());
        let mut rows = Vec::new();
        if let Some(bundle) = plan.running_bundle() {
            rows =
                executor.vault.require(&plan.who, &bundle.skill, &plan.unless_set(&access.secrets)).await?;
        }
        let is_bundled = matches!(plan.action, Action::Bundled { .. });
        let withheld =
            rows.extract_if(.., |row| row.hosts.is_empty() && !is_bundled).map(|row| row.name).collect();
        let (mut variables, mut bound, mut is_sealed) = (BTreeMap::new(), Vec::new(), false);
        let (mut masks, mut host_masks) = (Masks::default(), Masks::default());
        for Opened { name, value, hosts } in executor.vault.open(&plan.who, rows).await? {
            masks.add(value.expose_secret(), &format!("[secret {name}]"));
            host_masks.add(&value.expose_secret().to_ascii_lowercase(), "secret");
            is_sealed |= hosts.is_empty();
            if hosts.is_empty() {
                variables.insert(name, value);
            } else {
                let placeholder = secret::placeholder()?;
                variables.insert(name, placeholder.clone().into());
                bound.push(BoundSecret::new(placeholder, value, hosts));
            }
        }
        let outside = egress::outside(|name| executor.host.variable(name));
        let egress = Egress::new(host_rules(&access.hosts)?.into_iter().collect(), bound, outside).await?;
        Ok(Self { egress, variables, masks, host_masks, is_sealed, withheld })
    }

    /// A variable that the caller has set stays.
    pub fn add_to(&self, spec: &mut Spec) {
        self.egress.add_to(spec);
        spec.mounts.push(Mount::file(NODE_PRELOAD, include_str!("preload.cjs")));
        let own_options =
            spec.env.get("NODE_OPTIONS").map(|options| format!(" {options}")).unwrap_or_default();
        spec.set("NODE_OPTIONS", format!("--require={NODE_PRELOAD}{own_options}"));
        let variables = self
            .variables
            .iter()
            .map(|(name, value)| (&**name, value.expose_secret()))
            .chain([("NODE_USE_ENV_PROXY", "1")]);
        for (name, value) in variables {
            spec.env.entry(name.into()).or_insert_with(|| value.into());
        }
    }
}
