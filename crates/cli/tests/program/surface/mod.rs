//! Snapshots of what users see of the real program. `docs/contributing.md` says how to accept a change.

mod errors;
mod help;
mod interfaces;
mod questions;
mod results;

use regex_lite::Regex;
use serde_json::Value;

use crate::cell::Cell;

/// What differs from one run or machine to the next, and what stands for it.
const FILTERS: [(&str, &str); 4] = [
    (r"\b([a-z]+)_[0-9a-f]{16,}\b", "${1}_[ID]"),
    (r#""duration_ms": \d+"#, r#""duration_ms": "[TIME]""#),
    (r#""isolation": "(namespaces|landlock)""#, r#""isolation": "[TIER]""#),
    (r"127\.0\.0\.1:\d+", "127.0.0.1:[PORT]"),
];

/// Compares `text` with the file `snapshots/NAME.snap`.
#[track_caller]
fn assert_snapshot(cell: &Cell, name: &str, text: &str) {
    let mut text = text.replace(cell.shown("").trim_end_matches('/'), "[ROOT]");
    for (pattern, replacement) in FILTERS {
        text = Regex::new(pattern).unwrap().replace_all(&text, replacement).into_owned();
    }
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

#[track_caller]
fn assert_json_snapshot(cell: &Cell, name: &str, value: &Value) {
    assert_snapshot(cell, name, &format!("{value:#}"));
}
