//! A tool's arguments, taken as models send them and checked against its definition.

use std::collections::HashMap;

use serde_json::Value;

use super::definitions::{Kind, Spec, TOOLS};
use crate::error::{Error, ErrorCode, Result};
use crate::json::{MAX_VALUES, count_json_values};
use crate::text::pattern;

/// Other names that models use, and what they stand for.
const ALIASES: [(&str, &str); 2] = [("script_path", "script_name"), ("input", "stdin")];
const MAX_TEXT_BYTES: usize = 128 << 10;
const MAX_ARGS_BYTES: usize = 1 << 20;
const MAX_ITEMS: usize = 1000;
const MAX_IGNORED: usize = 8;

/// Names that a model means something by, so that to ignore one would do another thing than it asked.
const MEANINGFUL: &str = "append approve approved arguments argv async backend background cmd code cwd data dependencies dir
    directory dryrun encoding env environment file filename host hosts id isbackground memory memorymib name network params
    runinbackground secret secrets text with workspace yes";

/// Each value has the kind that its parameter declares. Beside them are the names that were ignored.
pub(super) struct Arguments(HashMap<&'static str, Value>, pub Vec<String>);

impl Arguments {
    pub fn read(spec: &Spec, given: Value) -> Result<Self> {
        let wrong = |problem: String| {
            Error::arguments(problem, format!("A valid call: {} {}", spec.name, spec.example))
        };
        // Some model APIs deliver the arguments as JSON text.
        let inside = given.as_str().map(parse).transpose()?.flatten().filter(Value::is_object);
        let given = match inside.unwrap_or(given) {
            Value::Null => Default::default(),
            Value::Object(given) => given,
            _ => return Err(wrong("The arguments must be a JSON object.".into())),
        };
        let (mut values, mut ignored) = (HashMap::new(), Vec::new());
        for (key, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            let name = ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key.as_str(), |(_, name)| name);
            let Some(parameter) = spec.parameters.iter().find(|parameter| parameter.name == name) else {
                if is_meant(&key) || ignored.len() == MAX_IGNORED {
                    let known: Vec<&str> = spec.parameters.iter().map(|parameter| parameter.name).collect();
                    return Err(wrong(format!(
                        "{} has no argument `{key:.80}`; it has {}.",
                        spec.name,
                        known.join(", ")
                    )));
                }
                ignored.push(key);
                continue;
            };
            // Models fill in optional arguments with empty text.
            if value == "" && !parameter.required {
                continue;
            }
            let value = convert(parameter.kind, unwrap_text(parameter.kind, value)?)
                .map_err(|expected| wrong(format!("`{key}` must be {expected}.")))?;
            check_size(parameter.name, &value)?;
            if values.get(parameter.name).is_some_and(|earlier| *earlier != value) {
                return Err(wrong(format!("`{name}` is given twice, with different values.")));
            }
            values.insert(parameter.name, value);
        }
        match spec
            .parameters
            .iter()
            .find(|parameter| parameter.required && !values.contains_key(parameter.name))
        {
            Some(missing) => Err(wrong(format!("`{}` is missing.", missing.name))),
            None => Ok(Self(values, ignored)),
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    /// For a parameter that is required, and so is there.
    pub fn required(&self, name: &str) -> &str {
        self.text(name).unwrap_or_default()
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        self.0.get(name)?.as_u64()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.given_flag(name).unwrap_or_default()
    }

    pub fn given_flag(&self, name: &str) -> Option<bool> {
        self.0.get(name)?.as_bool()
    }

    pub fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.get(name).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }
}

/// Whether an unknown name is like an argument of any tool, as opposed to a field that a client adds by itself.
fn is_meant(key: &str) -> bool {
    if key.len() > 80 {
        return true;
    }
    let plain = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let key = plain(key);
    let is_like = |name: String| {
        let is_part = key.len() > 2
            && (name.starts_with(&key)
                || key.ends_with(&name)
                || key.starts_with(&name) && key.len() < name.len() + 5);
        is_part || strsim::damerau_levenshtein(&key, &name) <= 1 + usize::from(name.len() > 5)
    };
    let names = TOOLS.iter().flat_map(|tool| tool.parameters).map(|parameter| plain(parameter.name));
    MEANINGFUL.split_whitespace().any(|name| name == key)
        || names.chain(["timeout".into(), "workingdir".into(), "workingdirectory".into()]).any(is_like)
}

/// `None` if it is not JSON.
fn parse(text: &str) -> Result<Option<Value>> {
    count_json_values(text.as_bytes())?;
    Ok(serde_json::from_str(text).ok())
}

/// Models also send a flag, a number or a list as JSON in a string.
fn unwrap_text(kind: Kind, value: Value) -> Result<Value> {
    let inside = match (kind, value.as_str()) {
        (Kind::Flag | Kind::Count, Some(text)) => parse(text)?,
        (Kind::Words, Some(text)) if text.trim_start().starts_with('[') => parse(text)?,
        _ => None,
    };
    Ok(inside.unwrap_or(value))
}

/// Names and paths are folded, compared and quoted in messages, so only data may fill a whole request.
fn check_size(name: &str, value: &Value) -> Result<()> {
    let (most_bytes, most_items) = match name {
        "stdin" | "content" | "old_string" | "new_string" => return Ok(()),
        "args" => (MAX_ARGS_BYTES, MAX_VALUES),
        _ => (MAX_TEXT_BYTES, MAX_ITEMS),
    };
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let message = if items.len() > most_items {
        format!("`{name}` has over {most_items} items.")
    } else if items.iter().filter_map(Value::as_str).map(str::len).sum::<usize>() > most_bytes {
        format!("`{name}` is over {} KiB.", most_bytes >> 10)
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorCode::TooLarge, message, "Pass data on standard input or in a file."))
}

/// `None` if a quotation is left open. Past the most that a list can have, it stops.
fn split(line: &str) -> Option<Vec<String>> {
    // A `#` that starts a word is a colour or an issue far more often than a comment.
    let line = line.replace('#', "\0");
    let mut lexer = shlex::Shlex::new(&line);
    let words = lexer.by_ref().take(MAX_VALUES + 1).map(|word| word.replace('\0', "#")).collect();
    (!lexer.had_error).then_some(words)
}

/// The error says what was expected.
fn convert(kind: Kind, value: Value) -> Result<Value, &'static str> {
    match kind {
        Kind::Text => value.is_string().then_some(value).ok_or("a string"),
        Kind::Flag => value.as_bool().map(Value::from).ok_or("true or false"),
        Kind::Count => {
            let number = value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
            number.map(|number| Value::from(number as u64)).ok_or("a whole number, 0 or more")
        }
        Kind::Words => {
            let word = |item: &Value| {
                item.as_str()
                    .map(String::from)
                    .or_else(|| (item.is_number() || item.is_boolean()).then(|| item.to_string()))
            };
            let words: Option<Vec<String>> = match value {
                Value::Array(items) => items.iter().map(word).collect(),
                // A list that is not JSON would be split into nonsense.
                Value::String(line) if pattern!(r#"^\s*\[\s*["']"#).is_match(&line) => None,
                Value::String(line) if !line.contains('\0') => split(&line),
                _ => None,
            };
            words.map(Value::from).ok_or("a list of strings")
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_example_is_a_valid_call() {
        for spec in &TOOLS {
            assert!(Arguments::read(spec, spec.example.into()).is_ok(), "{}", spec.name);
        }
    }

    #[test]
    fn a_list_is_taken_in_each_form_that_models_send() {
        for given in [json!(["a b", 1, "#fff"]), json!(r##"["a b", "1", "#fff"]"##), json!("'a b' 1 #fff")] {
            assert_eq!(
                convert(Kind::Words, unwrap_text(Kind::Words, given).unwrap()),
                Ok(json!(["a b", "1", "#fff"]))
            );
        }
        assert!(
            [json!("'open"), json!("['a', 'b']"), json!([["a"]]), json!({})]
                .into_iter()
                .all(|given| convert(Kind::Words, given).is_err())
        );
    }
}
