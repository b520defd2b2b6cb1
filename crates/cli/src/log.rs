//! `log`.

use jiff::Timestamp;
use serde_json::{Value, json};
use skillcell::{Event, EventKind, LogFilter, Result, Runtime};

use crate::args::Log;
use crate::display::{Display, note, table};

pub async fn show(runtime: &Runtime, options: Log, display: Display) -> Result<i32> {
    let runtime = &options
        .tenant
        .map_or_else(|| runtime.clone(), |tenant| skillcell::service::as_operator(runtime, &tenant));
    if options.verify {
        let verification = runtime.verify_log().await?;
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
    let mut filter = options.skill.into_iter().fold(LogFilter::default(), LogFilter::skill);
    filter = options.run.iter().fold(filter, LogFilter::run);
    filter = options.kind.into_iter().fold(filter, LogFilter::kind);
    filter = options.status.into_iter().fold(filter, LogFilter::status);
    filter = options.since.into_iter().fold(filter, LogFilter::since);
    let mut events = runtime
        .log(if options.limit == 0 { filter } else { filter.limit(options.limit.saturating_add(1)) })
        .await?;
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

fn in_brief(event: &Event) -> [String; 5] {
    let fields: &[&str] = match event.kind {
        EventKind::RunAllowed | EventKind::RunPending => &["runner", "script_name", "args"],
        EventKind::RunDenied => &["script_name", "outcome"],
        EventKind::RunEnded => &["outcome", "hosts_tried"],
        _ => &["name", "scope", "hosts", "secrets", "reason", "token", "policy"],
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

fn in_full(event: &Event) -> String {
    let event = json!(event);
    let rows = event.as_object().into_iter().flatten().map(|(name, value)| [name.clone(), words(value)]);
    table(rows.filter(|[_, text]| !text.is_empty()), false)
}

pub fn kind(text: &str) -> Result<EventKind, String> {
    serde_json::from_value(text.into()).map_err(|cause| cause.to_string())
}

/// In seconds since 1970. A date alone is in UTC.
pub fn moment(text: &str) -> Result<i64, &'static str> {
    let ago = span(text).ok().map(|seconds| Timestamp::now().as_second() - i64::from(seconds));
    let exact = || text.parse().or_else(|_| format!("{text}T00:00Z").parse()).ok().map(Timestamp::as_second);
    ago.or_else(exact).ok_or("write it as 30m, 12h, 7d, 2026-01-31 or 2026-01-31T08:00Z")
}

/// In seconds.
pub fn span(text: &str) -> Result<u32, &'static str> {
    let units = [("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)];
    let read = |(unit, seconds)| text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(seconds);
    units.into_iter().find_map(read).ok_or("write it as 30m, 12h or 90d")
}
