//! Secrets: stored encrypted, and opened only for a run whose skill has been granted them.

mod key;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use skillcell_format::fold;
use skillcell_sandbox::HostRule;

use self::key::Key;
pub(crate) use self::key::random;
use crate::audit::Audit;
use crate::catalog::Skill;
use crate::error::{Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::hints;
use crate::host::{Host, now};
use crate::principal::Principal;
use crate::records::{AuditEventKind, SecretInfo, host_rules, secret_name};
use crate::skills::Skills;
use crate::store::{SecretRow, Store};
use crate::tenant::limits;

const MAX_SECRETS: usize = 1000;
const MAX_VALUE_BYTES: usize = 64 << 10;

/// A secret to store. Storing it gives no skill access: that takes a grant, or the configuration.
#[must_use]
pub struct Secret {
    name: String,
    value: SecretString,
    skill: Option<String>,
    /// `None` keeps those of the value that it replaces.
    hosts: Option<Vec<String>>,
}

impl Secret {
    /// `name` is the variable in which scripts look for it.
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into().into(), skill: None, hosts: None }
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
    pub value: SecretString,
    pub hosts: Vec<HostRule>,
}

/// What a script sees in place of a secret that is bound to hosts. It is of no use after the run.
pub(crate) fn placeholder() -> Result<String> {
    Ok(format!("skillcell-placeholder-{}", hex::encode(key::random::<16>()?)))
}

/// Keeps each tenant's and each user's secrets.
pub(crate) struct Vault {
    host: Arc<Host>,
    store: Store,
    audit: Audit,
    skills: Arc<Skills>,
}

impl Vault {
    pub fn new(foundation: &Foundation, skills: Arc<Skills>) -> Self {
        Self {
            host: foundation.host.clone(),
            store: foundation.store.clone(),
            audit: Audit::new(foundation),
            skills,
        }
    }

    /// Stores a secret, in place of any with its name and skill.
    pub async fn set(
        &self,
        who: &Principal,
        Secret { name, value, skill, hosts }: Secret,
    ) -> Result<SecretInfo> {
        let (store, mut owner) = (self.store_to_change(who), String::new());
        if let Some(skill) = skill {
            owner = fold(&self.skills.catalog(who).await.find(&skill)?.name);
        }
        let replaced = replaced_by(store.secrets().await?, &name, &owner)?;
        if who.is_member() {
            limits::check_secret_hosts(hosts.as_deref().unwrap_or_default())?;
        }
        let hosts =
            host_rules(&hosts.unwrap_or_else(|| replaced.into_iter().flat_map(|row| row.hosts).collect()))?;
        check(&name, value.expose_secret(), &hosts)?;
        let key = Key::current(&self.host, store.is_shared()).await?;
        let mut row = SecretRow {
            user: store.user().into(),
            skill: owner,
            name,
            hosts: hosts.iter().map(ToString::to_string).collect(),
            key_source: key.source,
            sealed: Vec::new(),
            set_at: now(),
        };
        row.sealed = key.seal(value.expose_secret(), &context(who, &row))?;
        let info = SecretInfo::from(&row);
        let event = json!({"name": info.name, "skill_name": info.skill_name, "hosts": info.hosts});
        self.audit.record(who, AuditEventKind::SecretSet, [event]).await?;
        store.put_secret(row).await.map(|()| info)
    }

    /// The tenant's secrets and the user's own, by name.
    pub async fn list(&self, who: &Principal) -> Result<Vec<SecretInfo>> {
        Ok(self.store.of(who).secrets().await?.iter().map(SecretInfo::from).collect())
    }

    /// `skill` may be left out if only one secret has the name.
    pub async fn remove(&self, who: &Principal, name: &str, skill: Option<&str>) -> Result<SecretInfo> {
        let store = self.store_to_change(who);
        let mut named = store.secrets().await?;
        named.retain(|row| row.name == name && row.user == store.user());
        // The skill may be gone.
        let catalog = self.skills.catalog(who).await;
        let owner = skill.map(|skill| fold(catalog.find(skill).map_or(skill, |found| &found.name)));
        let row = choose(&named, owner.as_deref())?;
        let info = SecretInfo::from(row);
        let event = json!({"name": info.name, "skill_name": info.skill_name});
        self.audit.record(who, AuditEventKind::SecretRemoved, [event]).await?;
        store.remove_secret(row.clone()).await.map(|()| info)
    }

    /// By name, the secret that this skill would get if it were granted that name.
    pub async fn available_to(&self, who: &Principal, skill: &Skill) -> Result<BTreeMap<String, SecretRow>> {
        let rows = self.store.of(who).secrets().await?.into_iter().rev();
        let usable = rows.filter(|row| row.skill.is_empty() || row.skill == fold(&skill.name));
        Ok(usable.map(|row| (row.name.clone(), row)).collect())
    }

    /// The secrets of these names. It refuses if one of them has no value.
    pub async fn require(
        &self,
        who: &Principal,
        skill: &Skill,
        names: &BTreeSet<String>,
    ) -> Result<Vec<SecretRow>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut stored = self.available_to(who, skill).await?;
        let missing: Vec<&str> = names
            .iter()
            .filter(|name| !stored.contains_key(*name) && *name != crate::records::secret_name::REGISTRIES)
            .map(String::as_str)
            .collect();
        match missing.first() {
            None => Ok(names.iter().filter_map(|name| stored.remove(name)).collect()),
            Some(first) => Err(Error::new(
                ErrorCode::SecretMissing,
                format!("`{}` needs a secret that is not set: `{}`.", skill.name, missing.join("`, `")),
                hints::set_secret(&self.host, who, skill, first),
            )),
        }
    }

    /// The secrets of one run as they are now, each with its sealed value.
    pub async fn load(&self, who: &Principal, listed: Vec<SecretRow>) -> Result<Vec<SecretRow>> {
        let (count, mut bytes, mut rows) = (listed.len(), 0, Vec::new());
        for listed in listed {
            let message = format!("The secret `{}` has just been removed.", listed.name);
            let removed = || Error::new(ErrorCode::SecretMissing, message, "Set it again.");
            let row = self.store.of(who).sealed_secret(listed).await?.ok_or_else(removed)?;
            bytes += row.sealed.len();
            if who.is_member() {
                limits::check_run_secrets(count, bytes)?;
            }
            rows.push(row);
        }
        Ok(rows)
    }

    /// Decrypts secrets that have been [loaded](Self::load).
    pub async fn open(&self, who: &Principal, rows: Vec<SecretRow>) -> Result<Vec<Opened>> {
        let (mut opened, mut key) = (Vec::new(), None::<Key>);
        for row in rows {
            let key = match key.take().filter(|key| key.source == row.key_source) {
                Some(known) => key.insert(known),
                None => key.insert(Key::from(&self.host, row.key_source).await?),
            };
            let value = key.open(&row.sealed, &context(who, &row)).ok_or_else(|| does_not_open(&row))?;
            opened.push(Opened {
                hosts: host_rules(&row.hosts)?.into_iter().collect(),
                name: row.name,
                value: value.into(),
            });
        }
        Ok(opened)
    }

    /// An admin's secrets are the whole tenant's, and anyone else's are their own.
    fn store_to_change(&self, who: &Principal) -> Store {
        if who.as_admin().is_ok() { self.store.of_user(who.tenant_name(), "") } else { self.store.of(who) }
    }
}

/// The stored secret whose hosts a new one with this name and skill takes over. It refuses if there is no room for a new one.
fn replaced_by(stored: Vec<SecretRow>, name: &str, skill: &str) -> Result<Option<SecretRow>> {
    if stored.len() >= MAX_SECRETS && stored.iter().all(|row| row.name != name || row.skill != skill) {
        let message = format!("There are {MAX_SECRETS} secrets already.");
        return Err(Error::new(ErrorCode::QuotaExceeded, message, "Remove some."));
    }
    Ok(stored.into_iter().find(|row| row.name == name && (row.skill == skill || row.skill.is_empty())))
}

fn check(name: &str, value: &str, hosts: &BTreeSet<HostRule>) -> Result<()> {
    let wrong = |problem: &str, hint: &str| {
        Err(Error::arguments(format!("The secret was not stored: {problem}."), hint))
    };
    if let Err(problem) = secret_name::check(name) {
        return wrong(
            &problem,
            "Use the name that the skill's scripts read, and give the value on standard input.",
        );
    }
    if value.len() > MAX_VALUE_BYTES {
        return Err(Error::new(
            ErrorCode::TooLarge,
            "The secret is over 64 KiB.",
            "Pass larger data with `--input`.",
        ));
    }
    if value.is_empty() || value.contains('\0') {
        return wrong(
            "its value is empty, or has a NUL character",
            "Give it as text, on standard input or at the prompt.",
        );
    }
    if !hosts.is_empty() && value.contains(char::is_control) {
        let problem = "its value has a line break or a control character, which no request header can hold";
        return wrong(problem, "Check the value, or store it with `--unbound`.");
    }
    match hosts.iter().find(|host| host.is_open_ended()) {
        Some(host) => wrong(
            &format!("anyone can own a host under `{host}`, and could be sent it"),
            "Name the service's own hosts.",
        ),
        None => Ok(()),
    }
}

/// Of the secrets that have one name, the one that is kept for this skill, or with no skill the obvious one.
fn choose<'a>(named: &'a [SecretRow], skill: Option<&str>) -> Result<&'a SecretRow> {
    let is_meant =
        |row: &&SecretRow| skill.map_or(row.skill.is_empty() || named.len() == 1, |skill| row.skill == skill);
    named.iter().find(is_meant).ok_or_else(|| {
        let skills: Vec<&str> =
            named.iter().map(|row| row.skill.as_str()).filter(|skill| !skill.is_empty()).collect();
        let hint = if skills.is_empty() {
            "List the secrets to see their names.".into()
        } else {
            format!("Name its skill: `{}`.", skills.join("`, `"))
        };
        let is_unclear = skill.is_none() && !named.is_empty();
        let message = if is_unclear { "Several secrets have that name." } else { "There is no such secret." };
        Error::new(ErrorCode::ResourceNotFound, message, hint)
    })
}

/// What a value is encrypted for. So whoever can edit the database, and lacks the key, cannot move it to another skill
/// or host.
fn context(who: &Principal, row: &SecretRow) -> String {
    json!([who.tenant_name(), row.user, row.skill, row.name, row.hosts]).to_string()
}

fn does_not_open(SecretRow { name, key_source, .. }: &SecretRow) -> Error {
    let message = format!(
        "The secret `{name}` was stored with another key than the one in the {key_source}, or has been changed."
    );
    Error::new(ErrorCode::StorageFailed, message, "Restore the key, or set the secret again.")
}
