//! A parsed `SKILL.md`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Map, Value};
use unicode_normalization::UnicodeNormalization;

use crate::frontmatter::{self, Fields};
use crate::{MAX_MANIFEST_BYTES, lint};

/// A skill's `SKILL.md`, parsed into its fields and its instructions.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// In NFC, and never empty.
    pub name: String,
    pub description: String,
    /// Every field, with `name` and `description` as they are above.
    pub frontmatter: Map<String, Value>,
    pub body: String,
    /// Departures from the standard, one sentence each.
    pub warnings: Vec<String>,
}

/// Why a `SKILL.md` cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("it does not start with frontmatter between two `---` lines")]
    NoFrontmatter,
    #[error("its frontmatter has no closing `---` line")]
    Unclosed,
    #[error("its frontmatter has no `description`")]
    NoDescription,
    #[error("{0}")]
    TooLarge(&'static str),
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] io::Error),
}

/// The tools that a manifest can restrict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Load,
    Read,
    Run,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Load => "load_skill",
            Self::Read => "read_skill_resource",
            Self::Run => "run_skill_script",
        }
    }

    fn named(name: &str) -> Option<Self> {
        let name = if name == "shell_exec" { Self::Run.name() } else { name };
        [Self::Load, Self::Read, Self::Run].into_iter().find(|tool| tool.name() == name)
    }
}

impl Manifest {
    /// Reads the manifest at `path`. `folder` is the name of the skill's folder.
    pub fn read(path: &Path, folder: &str) -> Result<Self, ManifestError> {
        let metadata = path.metadata().map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                io::Error::other(format!("it leads to {}, which does not exist", path.display()))
            }
            _ => cause,
        })?;
        // Opening a named pipe would block.
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file").into());
        }
        let mut bytes = Vec::with_capacity(metadata.len().min(MAX_MANIFEST_BYTES) as usize + 1);
        File::open(path)?.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut bytes)?;
        Self::parse(&bytes, folder)
    }

    pub fn parse(bytes: &[u8], folder: &str) -> Result<Self, ManifestError> {
        if bytes.len() as u64 > MAX_MANIFEST_BYTES {
            return Err(ManifestError::TooLarge("it is over 1 MiB"));
        }
        let mut warnings = Vec::new();
        let (mut text, encoding, damaged) = encoding_rs::UTF_8.decode(bytes);
        if damaged {
            warnings.push("Bytes that are not UTF-8 were replaced; save the file as UTF-8.".into());
        } else if encoding_rs::Encoding::for_bom(bytes).is_some() {
            warnings
                .push(format!("The file is {} with a byte-order mark, not plain UTF-8.", encoding.name()));
        }
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n").into();
        }
        let (yaml, body) = frontmatter::split(&text, &mut warnings)?;
        let mut fields = frontmatter::fields(yaml, &mut warnings)?;
        let name = take_text(&mut fields, "name", yaml, &mut warnings);
        let description =
            take_text(&mut fields, "description", yaml, &mut warnings).ok_or(ManifestError::NoDescription)?;
        let name = name.unwrap_or_else(|| {
            warnings.push(lint::NO_NAME.into());
            if folder.is_empty() { "skill" } else { folder }.to_owned()
        });
        let name: String = name.nfc().collect();
        warnings.extend(lint::departures(&name, &description, &fields, folder));

        let mut frontmatter = Fields::new();
        frontmatter.insert("name".into(), name.clone().into());
        frontmatter.insert("description".into(), description.clone().into());
        frontmatter.extend(fields);
        Ok(Self { name, description, frontmatter, body: body.trim_start_matches('\n').to_owned(), warnings })
    }

    /// A tool list restricts only if it names at least one of our tools.
    pub fn allows(&self, tool: Tool) -> bool {
        let listed: Vec<Tool> = self.values("allowed-tools").flat_map(tools_in).collect();
        listed.is_empty() || listed.contains(&tool)
    }

    pub fn is_hidden_from_model(&self) -> bool {
        self.values("disable-model-invocation").any(|value| match value {
            Value::Bool(hidden) => *hidden,
            Value::String(text) => ["true", "yes", "on"].iter().any(|word| text.eq_ignore_ascii_case(word)),
            _ => false,
        })
    }

    /// The values of a field under each of its spellings.
    fn values<'a>(&'a self, field: &'a str) -> impl Iterator<Item = &'a Value> {
        let same = move |key: &str| key.replace('_', "-").eq_ignore_ascii_case(field);
        self.frontmatter.iter().filter(move |(key, _)| same(key)).map(|(_, value)| value)
    }
}

fn tools_in(value: &Value) -> Vec<Tool> {
    match value {
        Value::Array(items) => items.iter().flat_map(tools_in).collect(),
        Value::String(text) => {
            // What stands in brackets, as in `Bash(load_skill x)`, is another tool's argument.
            let mut depth = 0_usize;
            let is_gap = |c: char| {
                depth = (depth + usize::from(c == '(')).saturating_sub(usize::from(c == ')'));
                depth == 0 && (c.is_whitespace() || ",[]\"'".contains(c))
            };
            text.split(is_gap).filter_map(Tool::named).collect()
        }
        _ => Vec::new(),
    }
}

/// Removes a field that must be text, whatever the letter case of its key.
fn take_text(fields: &mut Fields, wanted: &str, yaml: &str, warnings: &mut Vec<String>) -> Option<String> {
    let (key, value) = fields.shift_remove_entry(wanted).or_else(|| {
        let key = fields.keys().find(|key| key.eq_ignore_ascii_case(wanted))?.clone();
        warnings.push(format!("`{key}` should be written `{wanted}`."));
        fields.shift_remove_entry(&key)
    })?;
    let text = match value {
        Value::Null => return None,
        Value::String(text) => text,
        other => {
            warnings.push(format!("`{wanted}` should be text; quote its value."));
            frontmatter::typed_text(yaml, &key).unwrap_or_else(|| other.to_string())
        }
    };
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
