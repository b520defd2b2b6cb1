//! One change to a settings file, and how to take it back.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::Files;
use crate::{Error, Result};

/// A value that a file is to have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Edit {
    pub file: PathBuf,
    pub keys: Vec<String>,
    pub value: Value,
    /// Whether the keys name a list, of which the value is one item.
    pub is_item: bool,
}

/// An edit that was made, with what was there before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Applied {
    pub edit: Edit,
    pub replaced: Option<Value>,
    /// How many of its keys were there. `None` if the file was not.
    pub keys_found: Option<usize>,
}

impl Edit {
    pub fn set(file: &Path, keys: &[&str], value: impl Into<Value>) -> Self {
        let keys = keys.iter().map(|key| key.to_string()).collect();
        Self { file: file.into(), keys, value: value.into(), is_item: false }
    }

    pub fn push(file: &Path, keys: &[&str], value: impl Into<Value>) -> Self {
        Self { is_item: true, ..Self::set(file, keys, value) }
    }

    pub fn holds(&self, files: &mut Files) -> Result<bool> {
        let document = &files.open(&self.file)?.document;
        if self.is_item {
            return Ok(document.position(&self.keys, &self.value).is_some());
        }
        Ok(document.get(&self.keys).as_ref() == Some(&self.value))
    }

    pub fn apply(self, files: &mut Files) -> Result<Applied> {
        let file = files.open(&self.file)?;
        let found =
            (1..=self.keys.len()).take_while(|count| file.document.get(&self.keys[..*count]).is_some());
        let keys_found = Some(found.count()).filter(|count| *count > 0 || file.exists());
        let replaced = if self.is_item { None } else { file.document.get(&self.keys) };
        let done = if self.is_item {
            file.document.push(&self.keys, &self.value)
        } else {
            file.document.set(&self.keys, &self.value)
        };
        if done.is_none() {
            let message = format!(
                "{} has a value of another kind where `{}` belongs.",
                self.file.display(),
                self.keys.join(".")
            );
            return Err(Error::new(message, "Nothing was changed. Mend that file, and try again."));
        }
        file.is_edited = true;
        Ok(Applied { edit: self, replaced, keys_found })
    }

    /// As a line of a diff, without its sign.
    pub fn describe(&self, value: &Value) -> String {
        match value.as_str().filter(|_| self.keys.is_empty()) {
            Some(text) => text.trim_end().into(),
            None => format!("{}{}: {value}", self.keys.join("."), if self.is_item { "[]" } else { "" }),
        }
    }
}

impl Applied {
    /// Returns whether the value was still there. The tables and lists that were made for it go if they are now empty.
    pub fn undo(&self, files: &mut Files) -> Result<bool> {
        let Self { edit, replaced, keys_found } = self;
        if !edit.holds(files)? {
            return Ok(false);
        }
        let file = files.open(&edit.file)?;
        match replaced {
            _ if edit.is_item => file.document.pull(&edit.keys, &edit.value),
            Some(old) => file.document.set(&edit.keys, old),
            None => file.document.remove(&edit.keys),
        };
        for count in (keys_found.unwrap_or(0) + 1..=edit.keys.len()).rev() {
            let is_empty = |value: Value| value == serde_json::json!([]) || value == serde_json::json!({});
            if file.document.get(&edit.keys[..count]).is_some_and(is_empty) {
                file.document.remove(&edit.keys[..count]);
            }
        }
        file.is_edited = true;
        file.is_ours |= keys_found.is_none();
        Ok(true)
    }
}
