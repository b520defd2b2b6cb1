//! The audit trail: every decision and run, each event chained to the last by a hash.

use jiff::Timestamp;
use serde_json::{Map, Value};
use skillcell_sandbox::Masks;

use crate::error::{Error, Result};
use crate::records::{AuditEvent, AuditEventKind, AuditFilter, AuditVerification};
use crate::runtime::Runtime;
use crate::store::{EventRow, PAGE_BYTES};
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
                ("time", crate::records::timestamp(Timestamp::now()).into()),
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
