//! Hosts, secrets, ports and folders: what a run may have beyond its own files.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skillcell_sandbox::HostRule;

use super::{LocalAccess, secret_name};
use crate::error::{Error, Result};

/// Hosts, secrets, ports and folders for a grant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Access {
    pub(crate) hosts: BTreeSet<String>,
    pub(crate) secrets: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "LocalAccess::is_empty")]
    pub(crate) local: LocalAccess,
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

    /// Opens each TCP port that a run listens on, on the user's loopback.
    pub fn publish(mut self) -> Self {
        self.local.publish = true;
        self
    }

    /// Adds a folder or file to read. It may start with `~`, or be relative to the runtime's current folder.
    pub fn read(mut self, path: impl AsRef<Path>) -> Self {
        self.local.read.insert(path.as_ref().to_string_lossy().into());
        self
    }

    /// Adds one to read and write. If nothing is there, the first run makes a folder.
    pub fn write(mut self, path: impl AsRef<Path>) -> Self {
        self.local.write.insert(path.as_ref().to_string_lossy().into());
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
            secrets: secrets.into_iter().filter(|secret| check_secret(secret).is_ok()).cloned().collect(),
            local: LocalAccess::default(),
        }
    }

    /// With only its hosts and secrets.
    pub(crate) fn checked(&self) -> Result<Self> {
        host_rules(&self.hosts)?;
        let named = self.secrets.iter().try_for_each(|secret| check_secret(secret));
        named.map_err(|problem| {
            Error::arguments(
                format!("Nothing was granted: {problem}."),
                "See `skillcell check SKILL` for the names that it reads.",
            )
        })?;
        Ok(Self::of(&self.hosts, &self.secrets))
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self {
            hosts: &self.hosts | &other.hosts,
            secrets: &self.secrets | &other.secrets,
            local: self.local.union(&other.local),
        }
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        Self {
            hosts: &self.hosts - &other.hosts,
            secrets: &self.secrets - &other.secrets,
            local: self.local.without(&other.local),
        }
    }

    /// As options of `skillcell approve`, each after a space.
    pub(crate) fn options(&self) -> String {
        let hosts = self.hosts.iter().map(|host| format!(" --host {}", crate::text::quote(host)));
        hosts
            .chain(self.secrets.iter().map(|name| format!(" --secret {name}")))
            .chain([self.local.options()])
            .collect()
    }
}

fn check_secret(name: &str) -> Result<(), String> {
    if name == secret_name::REGISTRIES { Ok(()) } else { secret_name::check(name) }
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
