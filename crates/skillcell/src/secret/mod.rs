//! Secrets: stored encrypted, and opened only for a run whose skill has been granted them.

mod key;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use skillcell_format::fold;
use skillcell_sandbox::{HostRule, Masks};

use self::key::Key;
pub(crate) use self::key::random;
use crate::catalog::Skill;
use crate::error::{Error, ErrorCode, Result};
use crate::host::now;
use crate::records::{AuditEventKind, SecretInfo, host_rules, secret_name};
use crate::runtime::Runtime;
use crate::store::SecretRow;
use crate::text::quote;

const MAX_SECRETS: usize = 1000;
const MAX_VALUE_BYTES: usize = 64 << 10;

/// A secret to store. Storing it gives no skill access: that takes a grant, or the configuration.
#[must_use]
pub struct Secret {
    name: String,
    value: String,
    skill: Option<String>,
    /// `None` keeps those of the value that it replaces.
    hosts: Option<Vec<String>>,
}

impl Secret {
    /// `name` is the variable in which scripts look for it.
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into(), skill: None, hosts: None }
    }

    /// Keeps the value for skills of this name. Otherwise any skill that is granted the name gets it.
    pub fn skill(self, skill: impl Into<String>) -> Self {
        Self { skill: Some(skill.into()), ..self }
    }

    /// Binds it to a host. It then never enters a sandbox, and is put into requests to its hosts.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.hosts.get_or_insert_default().push(host.into());
        self
    }

    /// Binds it to no host. Otherwise, a new value with no hosts keeps those of the one that it replaces.
    pub fn unbound(self) -> Self {
        Self { hosts: Some(Vec::new()), ..self }
    }
}

impl From<&SecretRow> for SecretInfo {
    fn from(row: &SecretRow) -> Self {
        Self {
            name: row.name.clone(),
            skill_name: Some(row.skill.clone()).filter(|skill| !skill.is_empty()),
            user: Some(row.user.clone()).filter(|user| !user.is_empty()),
            hosts: row.hosts.iter().cloned().collect(),
            key_source: row.key_source.to_string(),
            set_at: row.set_at,
        }
    }
}

/// A secret in the clear.
pub(crate) struct Opened {
    pub name: String,
    pub value: String,
    pub hosts: Vec<HostRule>,
}

/// What a script sees in place of a secret that is bound to hosts. It is of no use after the run.
pub(crate) fn placeholder() -> Result<String> {
    Ok(format!("skillcell-placeholder-{}", hex::encode(key::random::<16>()?)))
}

impl Runtime {
    /// Stores a secret, in place of any with its name and skill.
    pub async fn set_secret(&self, Secret { name, value, skill, hosts }: Secret) -> Result<SecretInfo> {
        let wrong = |problem: &str, hint: &str| {
            Err(Error::arguments(format!("The secret was not stored: {problem}."), hint))
        };
        let skill = match skill {
            Some(skill) => fold(&self.catalog().await.find(&skill)?.name),
            None => String::new(),
        };
        let stored = self.store.secrets().await?;
        if stored.len() >= MAX_SECRETS && stored.iter().all(|row| (&row.name, &row.skill) != (&name, &skill))
        {
            return Err(Error::new(
                ErrorCode::QuotaExceeded,
                format!("There are {MAX_SECRETS} secrets already."),
                "Remove some.",
            ));
        }
        let replaced =
            stored.into_iter().find(|row| row.name == name && (row.skill == skill || row.skill.is_empty()));
        self.check_secret_hosts(hosts.as_deref().unwrap_or_default())?;
        let hosts =
            host_rules(&hosts.unwrap_or_else(|| replaced.into_iter().flat_map(|row| row.hosts).collect()))?;
        if let Err(problem) = secret_name::check(&name) {
            return wrong(
                &problem,
                "Use the name that the skill's scripts read, and give the value on standard input.",
            );
        } else if value.len() > MAX_VALUE_BYTES {
            return Err(Error::new(
                ErrorCode::TooLarge,
                "The secret is over 64 KiB.",
                "Pass larger data with `--input`.",
            ));
        } else if value.is_empty() || value.contains('\0') {
            return wrong(
                "its value is empty, or has a NUL character",
                "Give it as text, on standard input or at the prompt.",
            );
        } else if !hosts.is_empty() && value.contains(char::is_control) {
            return wrong(
                "its value has a line break or a control character, which no request header can hold",
                "Check the value, or store it with `--unbound`.",
            );
        } else if let Some(host) = hosts.iter().find(|host| host.is_open_ended()) {
            return wrong(
                &format!("anyone can own a host under `{host}`, and could be sent it"),
                "Name the service's own hosts.",
            );
        }
        let key = Key::current(&self.host, self.store.is_shared()).await?;
        let hosts = hosts.iter().map(ToString::to_string).collect();
        let mut row = SecretRow {
            user: self.store.user().into(),
            skill,
            name,
            hosts,
            key_source: key.source,
            sealed: Vec::new(),
            set_at: now(),
        };
        row.sealed = key.seal(&value, &self.context(&row))?;
        let info = SecretInfo::from(&row);
        self.record(
            AuditEventKind::SecretSet,
            [json!({"name": info.name, "skill_name": info.skill_name, "hosts": info.hosts})],
            &Masks::default(),
        )
        .await?;
        self.store.put_secret(row).await.map(|()| info)
    }

    /// The stored secrets, by name.
    pub async fn secrets(&self) -> Result<Vec<SecretInfo>> {
        Ok(self.store.secrets().await?.iter().map(SecretInfo::from).collect())
    }

    /// Removes a secret. `skill` may be left out if only one secret has the name.
    pub async fn remove_secret(&self, name: &str, skill: Option<&str>) -> Result<SecretInfo> {
        let stored = self.store.secrets().await?;
        let named: Vec<&SecretRow> =
            stored.iter().filter(|row| row.name == name && row.user == self.store.user()).collect();
        // The skill may be gone.
        let catalog = self.catalog().await;
        let owner = skill.map(|skill| fold(catalog.find(skill).map_or(skill, |found| &found.name)));
        let is_meant = |row: &&&SecretRow| {
            owner.as_ref().map_or(row.skill.is_empty() || named.len() == 1, |owner| row.skill == *owner)
        };
        let Some(row) = named.iter().find(is_meant) else {
            let hint = match named
                .iter()
                .map(|row| row.skill.as_str())
                .filter(|skill| !skill.is_empty())
                .collect::<Vec<_>>()
            {
                skills if skills.is_empty() => "List the secrets to see their names.".into(),
                skills => format!("Name its skill: `{}`.", skills.join("`, `")),
            };
            let is_unclear = skill.is_none() && !named.is_empty();
            let message =
                if is_unclear { "Several secrets have that name." } else { "There is no such secret." };
            return Err(Error::new(ErrorCode::ResourceNotFound, message, hint));
        };
        let info = SecretInfo::from(*row);
        self.record(
            AuditEventKind::SecretRemoved,
            [json!({"name": info.name, "skill_name": info.skill_name})],
            &Masks::default(),
        )
        .await?;
        self.store.remove_secret((*row).clone()).await.map(|()| info)
    }

    /// The value that this skill would get for each name that has one.
    pub(crate) async fn secrets_for(&self, skill: &Skill) -> Result<BTreeMap<String, SecretRow>> {
        let rows = self
            .store
            .secrets()
            .await?
            .into_iter()
            .rev()
            .filter(|row| row.skill.is_empty() || row.skill == fold(&skill.name));
        Ok(rows.map(|row| (row.name.clone(), row)).collect())
    }

    /// Refuses if one of them has no value.
    pub(crate) async fn require_secrets(
        &self,
        skill: &Skill,
        names: &BTreeSet<String>,
    ) -> Result<Vec<SecretRow>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut stored = self.secrets_for(skill).await?;
        let missing: Vec<&str> =
            names.iter().filter(|name| !stored.contains_key(*name)).map(String::as_str).collect();
        match missing.first() {
            None => Ok(names.iter().filter_map(|name| stored.remove(name)).collect()),
            Some(first) => Err(Error::new(
                ErrorCode::SecretMissing,
                format!("`{}` needs a secret that is not set: `{}`.", skill.name, missing.join("`, `")),
                self.how_to_set(skill, first),
            )),
        }
    }

    pub(crate) fn how_to_set(&self, skill: &Skill, name: &str) -> String {
        if self.tenant.is_some() {
            return format!("The user or an admin can set it with `PUT /v1/secrets/{name}`.");
        }
        format!(
            "The user can set it in their own terminal with `{} secret set {name} --skill {}`; adding `--host HOST` keeps it out of the sandbox.",
            self.command(),
            quote(skill.handle())
        )
    }

    pub(crate) async fn open_secrets(&self, rows: Vec<SecretRow>) -> Result<Vec<Opened>> {
        let (mut opened, mut key) = (Vec::new(), None::<Key>);
        let (count, mut bytes) = (rows.len(), 0);
        for listed in rows {
            let message = format!("The secret `{}` has just been removed.", listed.name);
            let removed = || Error::new(ErrorCode::SecretMissing, message, "Set it again.");
            let row = self.store.sealed_secret(listed).await?.ok_or_else(removed)?;
            bytes += row.sealed.len();
            self.check_run_secrets(count, bytes)?;
            let key = match key.take().filter(|key| key.source == row.key_source) {
                Some(known) => key.insert(known),
                None => key.insert(Key::from(&self.host, row.key_source).await?),
            };
            let value = key.open(&row.sealed, &self.context(&row)).ok_or_else(|| {
                let message = format!("The secret `{}` was stored with another key than the one in the {}, or has been changed.", row.name, row.key_source);
                Error::new(ErrorCode::StorageFailed, message, "Restore the key, or set the secret again.")
            })?;
            opened.push(Opened {
                hosts: host_rules(&row.hosts)?.into_iter().collect(),
                name: row.name,
                value,
            });
        }
        Ok(opened)
    }

    /// Whoever can edit the database, and lacks the key, cannot move a value to another skill or host.
    fn context(&self, row: &SecretRow) -> String {
        json!([self.store.tenant(), row.user, row.skill, row.name, row.hosts]).to_string()
    }
}
