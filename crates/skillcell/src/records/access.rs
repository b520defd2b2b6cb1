//! Hosts and secrets: what a run may have beyond its own files.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use skillcell_sandbox::HostRule;

use super::secret_name;
use crate::error::{Error, Result};

/// Hosts and secrets for a grant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Access {
    pub(crate) hosts: BTreeSet<String>,
    pub(crate) secrets: BTreeSet<String>,
}

impl Access {
    /// Adds a name, `*.name`, `*`, an address or a CIDR range, with a port or else for every port.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.hosts.insert(host.into());
        self
    }

    /// Adds a secret by its name.
    pub fn secret(mut self, name: impl Into<String>) -> Self {
        self.secrets.insert(name.into());
        self
    }

    /// With each host in its usual spelling. Whatever is not valid is left out.
    pub(crate) fn of<'a>(
        hosts: impl IntoIterator<Item = &'a String>,
        secrets: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        Self {
            hosts: hosts
                .into_iter()
                .filter_map(|host| Some(host.parse::<HostRule>().ok()?.to_string()))
                .collect(),
            secrets: secrets
                .into_iter()
                .filter(|secret| secret_name::check(secret).is_ok())
                .cloned()
                .collect(),
        }
    }

    pub(crate) fn checked(&self) -> Result<Self> {
        host_rules(&self.hosts)?;
        let named = self.secrets.iter().try_for_each(|secret| secret_name::check(secret));
        named.map_err(|problem| {
            Error::arguments(
                format!("Nothing was granted: {problem}."),
                "See `skillcell check SKILL` for the names that it reads.",
            )
        })?;
        Ok(Self::of(&self.hosts, &self.secrets))
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self { hosts: &self.hosts | &other.hosts, secrets: &self.secrets | &other.secrets }
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        Self { hosts: &self.hosts - &other.hosts, secrets: &self.secrets - &other.secrets }
    }

    /// As options of `skillcell approve`, each after a space.
    pub(crate) fn options(&self) -> String {
        let hosts = self.hosts.iter().map(|host| format!(" --host {}", crate::text::quote(host)));
        hosts.chain(self.secrets.iter().map(|name| format!(" --secret {name}"))).collect()
    }
}

pub(crate) fn host_rules<'a>(hosts: impl IntoIterator<Item = &'a String>) -> Result<BTreeSet<HostRule>> {
    let rules: Result<_, String> = hosts.into_iter().map(|host| host.parse()).collect();
    rules.map_err(|problem| {
        Error::arguments(
            format!("{problem}."),
            "Name the host as it stands in a URL, between `//` and the next `/`.",
        )
    })
}
