//! Replaces secrets in a stream, wherever its chunks happen to end.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use secrecy::{ExposeSecret, SecretSlice};

/// What is escaped in a part of a URL.
pub(crate) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Byte strings to find, the longest first, each with what takes its place.
#[derive(Clone, Default)]
pub struct Masks(Arc<Vec<Mask>>);

/// One byte string and its replacement. Either can be the secret, since the proxy swaps in both directions.
#[derive(Clone)]
struct Mask {
    value: SecretSlice<u8>,
    replacement: SecretSlice<u8>,
}

impl Mask {
    fn value(&self) -> &[u8] {
        self.value.expose_secret()
    }
}

impl Masks {
    /// Adds a value as it is, and as programs commonly print it: in a URL, in JSON and in base64.
    pub fn add(&mut self, value: &str, replacement: &str) {
        let json = serde_json::Value::from(value).to_string();
        let json = &json[1..json.len() - 1];
        let escaped = percent_encode(value.as_bytes(), RESERVED).to_string();
        let unit = |unit: u16| {
            char::from_u32(unit.into())
                .filter(char::is_ascii)
                .map_or_else(|| format!("\\u{unit:04x}"), String::from)
        };
        let ascii: String = json.encode_utf16().map(unit).collect();
        let forms = [
            &ascii,
            value,
            json,
            &json.replace('/', "\\/"),
            &escaped,
            &escaped.replace("%20", "+"),
            &BASE64_STANDARD_NO_PAD.encode(value),
        ];
        for form in forms {
            self.add_exactly(form.as_bytes(), replacement.as_bytes());
        }
    }

    pub(crate) fn add_exactly(&mut self, value: &[u8], replacement: &[u8]) {
        let masks = Arc::make_mut(&mut self.0);
        if !value.is_empty() && masks.iter().all(|known| known.value() != value) {
            let place = masks.partition_point(|known| known.value().len() > value.len());
            masks.insert(
                place,
                Mask { value: value.to_vec().into(), replacement: replacement.to_vec().into() },
            );
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub(crate) fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.stream().push(bytes, true)
    }

    pub(crate) fn stream(&self) -> Masker {
        let mut starts = [false; 256];
        for mask in self.0.iter() {
            starts[usize::from(mask.value()[0])] = true;
        }
        Masker { masks: self.clone(), starts, held: Vec::new() }
    }
}

/// Applies [`Masks`] to one stream, chunk by chunk.
pub(crate) struct Masker {
    masks: Masks,
    starts: [bool; 256],
    /// The end of the last chunk, if it could be the start of a secret.
    held: Vec<u8>,
}

impl Masker {
    pub(crate) fn push(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        let bytes = [&std::mem::take(&mut self.held), chunk].concat();
        let (mut rest, mut masked) = (&bytes[..], Vec::with_capacity(bytes.len()));
        while let Some(at) = rest.iter().position(|byte| self.starts[usize::from(*byte)]) {
            masked.extend(&rest[..at]);
            rest = &rest[at..];
            let could_be = |value: &[u8]| rest.starts_with(value) || !is_last && value.starts_with(rest);
            let (length, replacement) = match self.masks.0.iter().find(|mask| could_be(mask.value())) {
                Some(mask) if mask.value().len() > rest.len() => {
                    self.held = rest.into();
                    return masked;
                }
                Some(mask) => (mask.value().len(), mask.replacement.expose_secret()),
                None => (1, &rest[..1]),
            };
            masked.extend(replacement);
            rest = &rest[length..];
        }
        masked.extend(rest);
        masked
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn common_encodings_are_masked_too() {
        let mut masks = Masks::default();
        masks.add("a/b \"c", "#");
        masks.add("é1", "#");
        assert_eq!(masks.text(r"\u00e91"), "#");
        assert_eq!(
            masks.text(r#"a/b "c, a/b \"c, a\/b \"c, a%2Fb%20%22c, a%2Fb+%22c, YS9iICJj"#),
            "#, #, #, #, #, #"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn chunks_make_no_difference(text in "[abc]{0,60}", one in "[abc]{1,5}", other in "[abc]{1,5}", size in 1..9_usize) {
            let mut masks = Masks::default();
            masks.add_exactly(one.as_bytes(), b"#");
            masks.add_exactly(other.as_bytes(), b"#");
            let mut masker = masks.stream();
            let mut streamed: Vec<u8> = text.as_bytes().chunks(size).flat_map(|chunk| masker.push(chunk, false)).collect();
            streamed.extend(masker.push(&[], true));
            let whole = masks.text(&text);
            prop_assert!(!whole.contains(&one) && !whole.contains(&other));
            prop_assert_eq!(whole.contains('#'), text.contains(&one) || text.contains(&other));
            prop_assert_eq!(streamed, whole.into_bytes());
        }
    }
}
