//! Limits on JSON from a client, checked on its text before any tree is built.
//!
//! A value takes two bytes as text and hundreds in a tree, so a limit on bytes alone does not bound memory.

use crate::error::{Error, ErrorCode, Result};

/// Names count too. It leaves room for the longest list of arguments that a run can have.
pub(crate) const MAX_VALUES: usize = 131_072;
const MAX_DEPTH: usize = 64;

/// The parts of a JSON text that give it its shape, each with its place. Any bytes are accepted.
pub(crate) struct Tokens<'a> {
    text: &'a [u8],
    at: usize,
}

/// The marks of JSON text that give it its structure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JsonToken {
    Open,
    Close,
    Comma,
    Colon,
    /// With its quotation marks.
    Text,
}

impl<'a> Tokens<'a> {
    pub fn of(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    fn pass_string(&mut self) {
        while let Some(found) = self.text.get(self.at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
            self.at += found + 1;
            if self.text[self.at - 1] == b'"' {
                return;
            }
            self.at += 1;
        }
        self.at = self.text.len();
    }
}

impl Iterator for Tokens<'_> {
    type Item = (JsonToken, std::ops::Range<usize>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (start, byte) = (self.at, self.text.get(self.at)?);
            self.at += 1;
            let token = match byte {
                b'{' | b'[' => JsonToken::Open,
                b'}' | b']' => JsonToken::Close,
                b',' => JsonToken::Comma,
                b':' => JsonToken::Colon,
                b'"' => JsonToken::Text,
                _ => continue,
            };
            if token == JsonToken::Text {
                self.pass_string();
            }
            return Some((token, start..self.at));
        }
    }
}

/// At least how many values and names a parser could build from `text`, or an error if that is too many.
/// Whether it is valid JSON is for the parser to say.
pub fn count_json_values(text: &[u8]) -> Result<usize> {
    let (mut values, mut depth) = (1, 0_usize);
    for (token, _) in Tokens::of(text) {
        match token {
            JsonToken::Open => (values, depth) = (values + 1, depth + 1),
            JsonToken::Close => depth = depth.saturating_sub(1),
            JsonToken::Comma | JsonToken::Colon => values += 1,
            JsonToken::Text => {}
        }
        if values > MAX_VALUES {
            return Err(too_large(format!("The JSON has over {MAX_VALUES} values.")));
        }
        if depth > MAX_DEPTH {
            return Err(too_large(format!("The JSON is nested over {MAX_DEPTH} deep.")));
        }
    }
    Ok(values)
}

fn too_large(message: String) -> Error {
    Error::new(ErrorCode::TooLarge, message, "Send large data as one string: standard input, or a file.")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn size(value: &Value) -> usize {
        match value {
            Value::Array(items) => {
                1 + items.len().max(1) - items.len() + items.iter().map(size).sum::<usize>()
            }
            Value::Object(fields) => 1 + fields.len().max(1) + fields.values().map(size).sum::<usize>(),
            _ => 1,
        }
    }

    fn value() -> impl Strategy<Value = Value> {
        let text = || r#"[a"\\\[\]{},:é]{0,6}"#;
        prop_oneof![text().prop_map(Value::from), any::<u8>().prop_map(Value::from)].prop_recursive(
            5,
            40,
            5,
            move |inner| {
                prop_oneof![
                    prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                    prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
                ]
            },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_count_is_that_of_the_tree_whatever_its_strings_hold(value in value(), cut in 0..200_usize) {
            let text = value.to_string().into_bytes();
            prop_assert_eq!(count_json_values(&text), Ok(size(&value)));
            prop_assert!(count_json_values(&text[..cut.min(text.len())]).unwrap() <= size(&value));
        }
    }
}
