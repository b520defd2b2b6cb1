//! The `log` command, which shows and verifies the audit trail.

use serde_json::{Value, json};
use skillcell::{AuditEvent, AuditEventKind, AuditFilter, Result, Runtime};

use crate::args::Log;
use crate::display::{Display, note, table};

pub async fn show(runtime: &Runtime, options: Log, display: Display) -> Result<i32> {
    let runtime = match &options.tenant {
        Some(tenant) => skillcell::internal::auditor_of(runtime, tenant).await?,
        None => runtime.clone(),
    };
    if options.verify {
        let verification = runtime.verify_audit().await?;
        display.show(&verification, || match (&verification.problem, &verification.head) {
            (Some(problem), _) => format!("The audit trail is BROKEN. {problem}\n"),
            (None, Some(head)) => format!(
                "The audit trail is whole. Events: {}. The last hash: {head}\n",
                verification.verified
            ),
            (None, None) => "The audit trail is empty.\n".into(),
        })?;
        return Ok(i32::from(!verification.ok));
    }
    let mut events = runtime.audit_events(filter(&options)).await?;
    let truncated = options.limit > 0 && events.len() > options.limit as usize;
    events.drain(..usize::from(truncated));
    if truncated && !display.json {
        note("note", "Earlier events are left out; `--limit 0` shows all.");
    }
    display.show(&json!({ "events": events, "truncated": truncated }), || match options.run {
        _ if events.is_empty() => "No events.\n".into(),
        Some(_) => events.iter().map(in_full).collect::<Vec<_>>().join("\n"),
        None => table(events.iter().map(in_brief), true),
    })?;
    Ok(0)
}

/// It asks for one event more than the limit, to tell whether any are left out.
fn filter(options: &Log) -> AuditFilter {
    let mut filter = AuditFilter::default();
    if let Some(skill) = &options.skill {
        filter = filter.skill(skill);
    }
    if let Some(user) = &options.user {
        filter = filter.user(user);
    }
    if let Some(run) = &options.run {
        filter = filter.run(run);
    }
    if let Some(kind) = options.kind {
        filter = filter.kind(kind);
    }
    if let Some(status) = &options.status {
        filter = filter.status(status);
    }
    if let Some(since) = options.since {
        filter = filter.since(since);
    }
    if options.limit > 0 {
        filter = filter.limit(options.limit.saturating_add(1));
    }
    filter
}

fn words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items
            .iter()
            .map(words)
            .collect::<Vec<_>>()
            .join(if items.iter().any(Value::is_object) { "; " } else { " " }),
        Value::Object(fields) => words(&fields.values().cloned().collect()),
        other => other.to_string(),
    }
}

fn in_brief(event: &AuditEvent) -> [String; 5] {
    let fields: &[&str] = match event.kind {
        AuditEventKind::RunAllowed | AuditEventKind::RunPending => &["runner", "script_name", "args"],
        AuditEventKind::RunDenied => &["script_name", "outcome"],
        AuditEventKind::RunEnded => &["outcome", "hosts_tried"],
        AuditEventKind::CellStarted | AuditEventKind::CellActive | AuditEventKind::CellEnded => {
            &["cell_id", "outcome", "hosts_tried", "set_aside"]
        }
        AuditEventKind::SpareStarted => &["spare_id", "script"],
        _ => &["name", "scope", "place", "for_user", "hosts", "secrets", "reason", "token", "policy"],
    };
    let gist =
        fields.iter().filter_map(|name| event.details.get(*name)).map(words).filter(|text| !text.is_empty());
    [
        event.time.split('.').next().unwrap_or_default().to_owned() + "Z",
        words(&json!(event.kind)),
        event.skill_name.clone().unwrap_or_default(),
        event.run_id.clone().unwrap_or_default(),
        gist.collect::<Vec<_>>().join(" "),
    ]
}

fn in_full(event: &AuditEvent) -> String {
    let event = json!(event);
    let rows = event.as_object().into_iter().flatten().map(|(name, value)| [name.clone(), words(value)]);
    table(rows.filter(|[_, text]| !text.is_empty()), false)
}
