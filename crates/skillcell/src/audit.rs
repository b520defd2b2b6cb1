//! The audit trail: every decision and run, each event chained to the last by a hash.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skillcell_sandbox::Masks;

use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::store::{EventRow, PAGE_BYTES};
use crate::task::blocking;

/// Longer texts and lists are cut, so that a caller cannot fill the disk through its arguments.
const MAX_CHARACTERS: usize = 4000;
const MAX_ITEMS: usize = 1000;

/// One entry of the trail.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditEvent {
    /// Its place, from 1.
    pub seq: u64,
    /// In RFC 3339, in UTC.
    pub time: String,
    /// What happened.
    pub kind: AuditEventKind,
    /// Who asked for it.
    pub actor: String,
    /// For the events of a run.
    pub run_id: Option<String>,
    /// If a skill was involved.
    pub skill_name: Option<String>,
    /// The other fields, which depend on the kind.
    #[serde(flatten)]
    pub details: Map<String, Value>,
    /// Covers this event and all before it.
    #[serde(default)]
    pub hash: String,
}

/// The kinds of event. In JSON they are written in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AuditEventKind {
    /// A run may go ahead. Nothing has been installed or started for it yet.
    RunAllowed,
    /// A run was refused, or given up before it was allowed.
    RunDenied,
    /// A run needs a person's approval, and did not start.
    RunPending,
    /// What came of a run that was allowed.
    RunEnded,
    /// A person gave a grant, or approved a pending request.
    Approved,
    /// A person said no to a pending request.
    Declined,
    /// Grants were removed.
    Revoked,
    /// A secret was stored.
    SecretSet,
    /// A secret was removed.
    SecretRemoved,
    /// A tenant uploaded a version of a skill.
    SkillUploaded,
    /// A tenant deleted a skill.
    SkillDeleted,
    /// A tenant's policy was replaced.
    PolicyChanged,
    /// The operator made a token.
    TokenCreated,
    /// The operator revoked a token.
    TokenRevoked,
}

/// Which events to list. All conditions must hold.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AuditFilter {
    pub(crate) before: Option<u64>,
    pub(crate) skill: Option<String>,
    pub(crate) run_id: Option<String>,
    pub(crate) kind: Option<String>,
    pub(crate) status: Option<String>,
    pub(crate) since: Option<String>,
    pub(crate) limit: Option<u32>,
}

impl AuditFilter {
    /// Of the skill with this name or id.
    pub fn skill(self, skill: impl Into<String>) -> Self {
        Self { skill: Some(skill.into()), ..self }
    }

    /// Of this run.
    pub fn run(self, run_id: impl Into<String>) -> Self {
        Self { run_id: Some(run_id.into()), ..self }
    }

    /// Of this kind.
    pub fn kind(self, kind: AuditEventKind) -> Self {
        Self { kind: serde_json::json!(kind).as_str().map(Into::into), ..self }
    }

    /// Of runs with this status, as it is written in JSON, or `error`.
    pub fn status(self, status: impl Into<String>) -> Self {
        Self { status: Some(status.into()), ..self }
    }

    /// From this time on, in seconds since 1970.
    pub fn since(self, seconds: i64) -> Self {
        Self { since: Some(stamp(Timestamp::from_second(seconds.max(0)).unwrap_or(Timestamp::MAX))), ..self }
    }

    /// With a lower `seq` than this.
    pub fn before(self, seq: u64) -> Self {
        Self { before: Some(seq), ..self }
    }

    /// Only the latest that match.
    pub fn limit(self, count: u32) -> Self {
        Self { limit: Some(count), ..self }
    }
}

/// Whether the trail is as it was written.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditVerification {
    /// Whether the whole chain holds.
    pub ok: bool,
    /// How many events it holds for.
    pub verified: u64,
    /// The hash of the last of those. Keep it elsewhere: whoever can write the database can make a new chain.
    pub head: Option<String>,
    /// Where it breaks.
    pub problem: Option<String>,
}

/// Of one length, so that times compare as text.
fn stamp(time: Timestamp) -> String {
    format!("{time:.3}")
}

fn tidy(value: &mut Value, masks: &Masks) {
    match value {
        Value::String(text) => {
            *text = masks.text(text);
            if let Some((end, _)) = text.char_indices().nth(MAX_CHARACTERS) {
                *text =
                    format!("{}… ({} bytes, hash {})", &text[..end], text.len(), crate::text::hash(&*text));
            }
        }
        Value::Array(items) => {
            if items.len() > MAX_ITEMS {
                items.splice(MAX_ITEMS.., [format!("… and {} more", items.len() - MAX_ITEMS).into()]);
            }
            items.iter_mut().for_each(|item| tidy(item, masks));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| tidy(field, masks)),
        _ => {}
    }
}

fn parse(EventRow { event, hash, .. }: EventRow) -> Result<AuditEvent> {
    match serde_json::from_str(&event) {
        Ok(event) => Ok(AuditEvent { hash, ..event }),
        Err(cause) => Err(Error {
            hint: Some("Run `skillcell log --verify`.".into()),
            ..Error::storage("the audit trail".as_ref(), cause)
        }),
    }
}

impl Runtime {
    /// The events that match, the oldest first.
    pub async fn audit_events(&self, filter: AuditFilter) -> Result<Vec<AuditEvent>> {
        self.store.events(filter, i64::MAX).await?.0.into_iter().rev().map(parse).collect()
    }

    /// The latest events that match and fit in a page, the latest first, and whether their size ended the page.
    pub(crate) async fn audit_page(&self, filter: AuditFilter) -> Result<(Vec<AuditEvent>, bool)> {
        let (rows, is_cut) = self.store.events(filter, PAGE_BYTES / 2).await?;
        Ok((blocking(move || rows.into_iter().map(parse).collect::<Result<_>>()).await?, is_cut))
    }

    /// Works every hash out again.
    pub async fn verify_audit(&self) -> Result<AuditVerification> {
        self.store.verify_events().await
    }

    /// Call it before what it records takes effect. Each of `details` is a JSON object.
    pub(crate) async fn record<const N: usize>(
        &self,
        kind: AuditEventKind,
        details: [Value; N],
        masks: &Masks,
    ) -> Result<()> {
        let mut event = Map::new();
        for mut fields in details {
            tidy(&mut fields, masks);
            event.append(fields.as_object_mut().unwrap_or(&mut Map::new()));
        }
        event.extend(
            [
                ("time", stamp(Timestamp::now()).into()),
                ("kind", serde_json::json!(kind)),
                ("actor", self.actor.clone().into()),
            ]
            .map(|(name, value)| (name.to_owned(), value)),
        );
        // What has happened already is not worth a wait for the disk.
        if kind == AuditEventKind::RunEnded { self.store.without_flush() } else { self.store.clone() }
            .append_event(event)
            .await
    }
}
