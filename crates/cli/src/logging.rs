//! The diagnostic log on standard error, which `SKILLCELL_LOG` switches on and a shared server always has.

use std::io::{self, Write};

use skillcell::{Error, ErrorCode, Result};
use skillcell_format::printable_line;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use crate::args::Command;
use crate::display::terminal_safe;

const VARIABLE: &str = "SKILLCELL_LOG";
/// A target is matched by its start, so this one covers all of our crates.
const OURS: &str = "skillcell";
const CRATES: [&str; 4] = [OURS, "skillcell_backends", "skillcell_sandbox", "skillcell_server"];
const LEVELS: [(&str, LevelFilter); 6] = [
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];

/// Installs the subscriber. Where nothing is to be logged there is none, so spans and events cost nothing.
pub fn start(command: &Command) -> Result<()> {
    let is_shared_server = matches!(command, Command::Serve(options) if !options.private);
    let setting = std::env::var_os(VARIABLE).unwrap_or_default();
    let (targets, spans) = match setting.to_string_lossy().trim() {
        "" if is_shared_server => (Targets::new().with_default(LevelFilter::INFO), FmtSpan::NONE),
        "" => return Ok(()),
        setting if is_shared_server => (parse(setting, LevelFilter::INFO)?, FmtSpan::CLOSE),
        setting => (parse(setting, LevelFilter::WARN)?, FmtSpan::CLOSE),
    };
    if !is_shared_server && targets.iter().all(|(_, level)| level == LevelFilter::OFF) {
        return Ok(());
    }
    let has_targets = spans == FmtSpan::CLOSE;
    let lines = tracing_subscriber::fmt::layer().with_span_events(spans).with_target(has_targets);
    let filtered = tracing_subscriber::registry().with(targets);
    if matches!(command, Command::Serve(_)) {
        filtered.with(lines.json().flatten_event(true).with_writer(|| Escaped(terminal_safe))).init();
    } else {
        filtered.with(lines.with_writer(|| Escaped(|line| printable_line(line).into_owned()))).init();
    }
    Ok(())
}

/// Reads a list such as `info,skillcell_sandbox=trace`. Those of our crates that it does not name get `usual`.
/// Other crates can never be switched on, because they log headers, arguments and credentials.
fn parse(setting: &str, usual: LevelFilter) -> Result<Targets> {
    let mut targets = Targets::new().with_target(OURS, usual);
    for item in setting.split(',').map(str::trim) {
        let (target, level) = match item.split_once('=') {
            Some((target, level)) => (target, level),
            None if is_ours(item) => (item, "trace"),
            None => (OURS, item),
        };
        if !is_ours(target) {
            return Err(invalid(target, "one of skillcell's targets"));
        }
        let known = LEVELS.iter().find(|(name, _)| name.eq_ignore_ascii_case(level));
        let (_, level) = known.ok_or_else(|| invalid(level, "a level"))?;
        targets = targets.with_target(target, *level);
    }
    Ok(targets)
}

fn is_ours(target: &str) -> bool {
    target.split("::").next().is_some_and(|name| CRATES.contains(&name))
}

fn invalid(word: &str, expected: &str) -> Error {
    let levels = LEVELS.map(|(name, _)| name).join(", ");
    let hint = format!(
        "Set it to a level ({levels}), or to a list such as `info,skillcell_sandbox=debug`. The targets are {}.",
        CRATES.join(", ")
    );
    Error::new(
        ErrorCode::InvalidConfig,
        format!("{VARIABLE} is not valid: `{word:.80}` is not {expected}."),
        hint,
    )
}

/// Standard error, with each event passed through this function, so that no text in it can act on a terminal or pose
/// as another event. The subscriber hands over one whole event at a time.
struct Escaped(fn(&str) -> String);

impl Write for Escaped {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = (self.0)(String::from_utf8_lossy(event).trim_end_matches('\n')) + "\n";
        // The subscriber would report a failure with `eprintln!`, which panics once standard error is closed.
        _ = io::stderr().write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
