//! The audit trail: every decision and run, each event chained to the last by a hash.
//!
//! It is also how a revocation reaches the runs that are going: they watch for `revoked` events.

use jiff::Timestamp;
use serde_json::{Map, Value};
use skillcell_sandbox::Masks;

use crate::error::{Error, Result};
use crate::foundation::Foundation;
use crate::principal::{AsAdmin, Principal};
use crate::records::{AuditEvent, AuditEventKind, AuditFilter, AuditVerification};
use crate::store::{EventRow, PAGE_BYTES, Store};
use crate::task::blocking;

/// Longer texts and lists are cut, so that a caller cannot fill the disk through its arguments.
const MAX_CHARACTERS: usize = 4000;
const MAX_ITEMS: usize = 1000;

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

/// Writes and reads each tenant's trail.
#[derive(Clone)]
pub(crate) struct Audit {
    store: Store,
}

impl Audit {
    /// For a process that is about to record its first event.
    pub fn open_ahead(&self) {
        self.store.open_ahead();
    }

    pub fn new(foundation: &Foundation) -> Self {
        Self { store: foundation.store.clone() }
    }

    /// The events that match, the oldest first.
    pub async fn events(&self, admin: &AsAdmin, filter: AuditFilter) -> Result<Vec<AuditEvent>> {
        self.store.of(admin).events(filter, i64::MAX).await?.0.into_iter().rev().map(parse).collect()
    }

    /// The latest events that match and fit in a page, the latest first, and whether their size ended the page.
    pub async fn page(&self, admin: &AsAdmin, filter: AuditFilter) -> Result<(Vec<AuditEvent>, bool)> {
        let (rows, is_cut) = self.store.of(admin).events(filter, PAGE_BYTES / 2).await?;
        Ok((blocking(move || rows.into_iter().map(parse).collect::<Result<_>>()).await?, is_cut))
    }

    /// Works every hash out again.
    pub async fn verify(&self, admin: &AsAdmin) -> Result<AuditVerification> {
        self.store.of(admin).verify_events().await
    }

    /// Call it before what it records takes effect. Each of `details` is a JSON object.
    pub async fn record(
        &self,
        who: &Principal,
        kind: AuditEventKind,
        details: impl Into<Vec<Value>>,
    ) -> Result<()> {
        self.record_masked(who, kind, details.into(), &Masks::default()).await
    }

    /// The same for a run, whose secrets are kept out of the event.
    pub async fn record_masked(
        &self,
        who: &Principal,
        kind: AuditEventKind,
        details: Vec<Value>,
        masks: &Masks,
    ) -> Result<()> {
        let mut event = Map::new();
        for mut fields in details {
            tidy(&mut fields, masks);
            event.append(fields.as_object_mut().unwrap_or(&mut Map::new()));
        }
        event.insert("time".into(), crate::records::timestamp(Timestamp::now()).into());
        event.insert("kind".into(), serde_json::json!(kind));
        event.insert("actor".into(), who.actor().into());
        // What has happened already is not worth a wait for the disk.
        let store = self.store.of(who);
        if kind == AuditEventKind::RunEnded { store.without_flush() } else { store }.append_event(event).await
    }
}
