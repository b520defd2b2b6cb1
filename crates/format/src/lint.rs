//! Where a manifest's fields depart from the Agent Skills standard. Lengths are in characters.

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use crate::frontmatter::Fields;

pub(crate) const MAX_DESCRIPTION: usize = 1024;
const OPTIONAL_FIELDS: [&str; 4] = ["license", "compatibility", "metadata", "allowed-tools"];
pub(crate) const LENGTHS: [(&str, usize); 3] =
    [("name", 64), ("description", MAX_DESCRIPTION), ("compatibility", 500)];
pub(crate) const NO_NAME: &str = "`name` is missing, so the folder's name is used.";

pub(crate) fn is_standard_field(key: &str) -> bool {
    matches!(key, "name" | "description") || OPTIONAL_FIELDS.contains(&key)
}

/// Whatever its length.
pub(crate) fn is_standard_name(name: &str) -> bool {
    name.split('-')
        .all(|word| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase()))
}

pub(crate) fn departures(name: &str, description: &str, others: &Fields, folder: &str) -> Vec<String> {
    let mut found = Vec::new();
    let compatibility = others.get("compatibility").and_then(Value::as_str).unwrap_or_default();
    for ((field, most), text) in LENGTHS.into_iter().zip([name, description, compatibility]) {
        let length = text.chars().count();
        if length > most {
            found.push(format!("`{field}` has {length} characters; the standard allows {most}."));
        }
    }
    if !is_standard_name(name) {
        found
            .push("`name` should be lower-case letters and digits, with single hyphens between them.".into());
    }
    if !name.chars().eq(folder.nfc()) {
        found.push(format!("`name` differs from the name of the folder, `{folder}`."));
    }
    let unknown: Vec<&str> =
        others.keys().map(String::as_str).filter(|key| !OPTIONAL_FIELDS.contains(key)).collect();
    if !unknown.is_empty() {
        found.push(format!("Fields outside the standard: `{}`.", unknown.join("`, `")));
    }
    let is_flat = |value: &Value| value.as_object().is_some_and(|map| map.values().all(Value::is_string));
    if others.get("metadata").is_some_and(|metadata| !is_flat(metadata)) {
        found.push("`metadata` should map text to text.".into());
    }
    found
}

/// `name` if the standard allows it, and else the nearest name that it does.
pub fn standard_name(name: &str) -> String {
    let lower: String = name.nfkc().flat_map(char::to_lowercase).collect();
    let is_allowed = |c: char| {
        c.is_alphanumeric() && !c.is_uppercase() && !unicode_normalization::char::is_combining_mark(c)
    };
    let words: Vec<&str> = lower.split(|c| !is_allowed(c)).filter(|word| !word.is_empty()).collect();
    let name: String = words.join("-").chars().take(64).collect();
    if name.is_empty() { "skill".into() } else { name.trim_end_matches('-').into() }
}
