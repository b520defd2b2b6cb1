//! A manifest as a strict reader needs it, for handing a skill to another program.

use serde_json::{Map, Value};

use crate::{Manifest, ManifestError, frontmatter, lint};

/// Bytes that any YAML parser reads as exactly these fields, with a name that the standard allows.
#[derive(Clone, Debug, PartialEq)]
pub struct StandardManifest {
    pub name: String,
    pub frontmatter: Map<String, Value>,
    pub bytes: Vec<u8>,
}

impl StandardManifest {
    /// The file's own bytes if they need no repair, and else the repaired manifest written out anew.
    pub fn of(bytes: Vec<u8>, folder: &str) -> Result<Self, ManifestError> {
        let Manifest { name, description, mut frontmatter, body, .. } = Manifest::parse(&bytes, folder)?;
        let standard_name = lint::standard_name(&name);
        let fits = description.chars().count() <= lint::MAX_DESCRIPTION;
        let says = |fields: &Map<String, Value>, key: &str| {
            fields.get(key).and_then(Value::as_str).map(String::from)
        };
        let is_sound = |fields: &_| {
            fits && says(fields, "name").as_ref() == Some(&standard_name)
                && says(fields, "description").is_some()
        };
        if let Some(frontmatter) =
            std::str::from_utf8(&bytes).ok().and_then(frontmatter::strictly).filter(is_sound)
        {
            return Ok(Self { name: standard_name, frontmatter, bytes });
        }
        frontmatter["name"] = standard_name.clone().into();
        if !fits {
            frontmatter["description"] =
                description.chars().take(lint::MAX_DESCRIPTION - 1).chain(['…']).collect::<String>().into();
        }
        let fields: String =
            frontmatter.iter().map(|(key, value)| format!("{}: {}\n", key_text(key), yaml(value))).collect();
        Ok(Self {
            name: standard_name,
            frontmatter,
            bytes: format!("---\n{fields}---\n\n{body}").into_bytes(),
        })
    }
}

pub(crate) fn key_text(key: &str) -> String {
    let is_plain = key.len() > 3
        && key.chars().all(|c| c.is_ascii_lowercase() || "-_".contains(c))
        && !["null", "true", "false"].contains(&key);
    if is_plain && !key.starts_with('-') { key.into() } else { yaml(&key.into()) }
}

/// JSON is YAML, once the characters that YAML forbids or takes for line ends are escaped.
pub(crate) fn yaml(value: &Value) -> String {
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", c as u32)
        }
        c => c.to_string(),
    };
    value.to_string().chars().map(escape).collect()
}
