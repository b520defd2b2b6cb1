//! A settings file that can be changed without losing its comments, order or layout.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, TableLike};

use crate::Client;

/// The clients that take more than JSON take these two things only.
const JSON_WITH_COMMENTS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// Why the client would not read this JSON, if so. Claude Code then goes on without the file, and without its hooks.
pub(super) fn refusal(client: Client, text: &str) -> Option<String> {
    let options = ParseOptions {
        allow_comments: !matches!(client, Client::ClaudeCode | Client::Codex),
        allow_trailing_commas: matches!(client, Client::Cursor | Client::Vscode),
        ..JSON_WITH_COMMENTS
    };
    CstRootNode::parse(text, &options).err().map(|cause| cause.to_string())
}

/// The content of a file. A value in it is named by its keys, from the top.
pub(super) enum Document {
    Json(CstRootNode),
    Toml(DocumentMut),
    /// One value, with no keys.
    Text(Option<String>),
}

impl Document {
    pub fn json(text: &str) -> Result<Self, String> {
        let root = CstRootNode::parse(text, &JSON_WITH_COMMENTS).map_err(|cause| cause.to_string())?;
        if root.value().is_some() && root.object_value().is_none() {
            return Err("it does not hold an object".into());
        }
        Ok(Self::Json(root))
    }

    /// The parser's own message would quote the file, which may hold a key.
    pub fn toml(text: &str) -> Result<Self, String> {
        text.parse().map(Self::Toml).map_err(|cause: toml_edit::TomlError| {
            let line = text
                .bytes()
                .take(cause.span().map_or(0, |span| span.start))
                .filter(|byte| *byte == b'\n')
                .count();
            format!("{} on line {}", cause.message(), line + 1)
        })
    }

    pub fn text(&self) -> String {
        match self {
            Self::Json(root) => root.to_string(),
            Self::Toml(document) => document.to_string(),
            Self::Text(text) => text.clone().unwrap_or_default(),
        }
    }

    pub fn get(&self, keys: &[impl AsRef<str>]) -> Option<Value> {
        match self {
            Self::Json(root) => match keys.split_last() {
                Some((last, above)) => {
                    json_object(root, above)?.get(last.as_ref())?.value()?.to_serde_value()
                }
                None => root.to_serde_value(),
            },
            Self::Toml(document) => {
                let whole: Value = toml::from_str(&document.to_string()).ok()?;
                keys.iter().try_fold(&whole, |value, key| value.get(key.as_ref())).cloned()
            }
            Self::Text(text) => text.clone().map(Value::String),
        }
    }

    /// Makes the tables above it. `None` if one of them is there, and is no table.
    pub fn set(&mut self, keys: &[String], value: &Value) -> Option<()> {
        match (self, keys.split_last()) {
            (Self::Json(root), Some((last, above))) => {
                let object = make_json_object(root, above)?;
                match object.get(last) {
                    Some(property) => property.set_value(to_json(value)),
                    None => _ = object.append(last, to_json(value)),
                }
            }
            (Self::Toml(document), Some((last, above))) => {
                _ = make_toml_table(document, above)?.insert(last, to_toml(value))
            }
            (Self::Text(text), None) => *text = value.as_str().map(String::from),
            _ => return None,
        }
        Some(())
    }

    pub fn remove(&mut self, keys: &[String]) -> Option<()> {
        match (self, keys.split_last()) {
            (Self::Json(root), Some((last, above))) => json_object(root, above)?.get(last)?.remove(),
            (Self::Toml(document), Some((last, above))) => _ = make_toml_table(document, above)?.remove(last),
            (Self::Text(text), None) => *text = None,
            _ => return None,
        }
        Some(())
    }

    /// Adds an item to a list, which is made if need be. `None` if something else is in the way.
    pub fn push(&mut self, keys: &[String], item: &Value) -> Option<()> {
        match (self, keys.split_last()?) {
            (Self::Json(root), (last, above)) => {
                make_json_object(root, above)?.array_value_or_create(last)?.append(to_json(item));
            }
            (Self::Toml(document), (last, above)) => {
                let list = make_toml_table(document, above)?
                    .entry(last)
                    .or_insert(to_toml(&Value::Array(Vec::new())));
                list.as_array_mut()?.push(to_toml(item).into_value().ok()?);
            }
            (Self::Text(_), _) => return None,
        }
        Some(())
    }

    /// The place of an item in a list.
    pub fn position(&self, keys: &[impl AsRef<str>], item: &Value) -> Option<usize> {
        self.get(keys)?.as_array()?.iter().position(|other| other == item)
    }

    /// Takes an item out of a list.
    pub fn pull(&mut self, keys: &[String], item: &Value) -> Option<()> {
        let at = self.position(keys, item)?;
        match (self, keys.split_last()?) {
            (Self::Json(root), (last, above)) => {
                json_object(root, above)?.array_value(last)?.elements().into_iter().nth(at)?.remove();
            }
            (Self::Toml(document), (last, above)) => {
                make_toml_table(document, above)?.get_mut(last)?.as_array_mut()?.remove(at);
            }
            (Self::Text(_), _) => return None,
        }
        Some(())
    }
}

fn json_object(root: &CstRootNode, keys: &[impl AsRef<str>]) -> Option<CstObject> {
    keys.iter().try_fold(root.object_value()?, |object, key| object.object_value(key.as_ref()))
}

fn make_json_object(root: &CstRootNode, keys: &[String]) -> Option<CstObject> {
    keys.iter().try_fold(root.object_value_or_create()?, |object, key| object.object_value_or_create(key))
}

fn to_json(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_json).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), to_json(value))).collect())
        }
    }
}

fn make_toml_table<'a>(document: &'a mut DocumentMut, keys: &[String]) -> Option<&'a mut dyn TableLike> {
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for key in keys {
        if !table.contains_key(key) {
            let mut inner = toml_edit::Table::new();
            inner.set_implicit(true);
            table.insert(key, Item::Table(inner));
        }
        table = table.get_mut(key)?.as_table_like_mut()?;
    }
    Some(table)
}

fn to_toml(value: &Value) -> Item {
    match value {
        Value::Null => Item::None,
        Value::Bool(flag) => toml_edit::value(*flag),
        Value::Number(number) => toml_edit::value(number.as_i64().unwrap_or_default()),
        Value::String(text) => toml_edit::value(text),
        Value::Array(items) => toml_edit::value(toml_edit::Array::from_iter(
            items.iter().filter_map(|item| to_toml(item).into_value().ok()),
        )),
        Value::Object(fields) => {
            Item::Table(fields.iter().map(|(key, value)| (key, to_toml(value))).collect())
        }
    }
}
