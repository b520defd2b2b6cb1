//! Small text functions that messages in several crates share.

use std::borrow::Cow;

use crate::pattern;

/// `word` as it would be typed into a shell.
pub fn quote(word: &str) -> Cow<'_, str> {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@+,%".contains(c)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// The first `most` items, and how many more there are.
pub fn some_of(items: &[impl AsRef<str>], most: usize) -> String {
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if items.len() > most { format!("{shown} and {} more", items.len() - most) } else { shown }
}

/// Without what web addresses in it have before an `@`. The user's name in an SSH address is no secret, and is needed.
pub fn without_credentials(text: &str) -> String {
    pattern!(r"(?i)\b((?:https?|socks\w*)://)[^/\s]*@").replace_all(text, "$1").into_owned()
}

/// A regular expression that is compiled once.
#[macro_export]
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<$crate::Regex> =
            std::sync::LazyLock::new(|| $crate::Regex::new($source).expect("a constant pattern"));
        &*PATTERN
    }};
}

#[test]
fn credentials_go_whatever_they_hold() {
    let text = "at HTTPS://u:p@ss@a.invalid/x@1 via socks5://u:p@b.invalid, not ssh://git@c.invalid";
    assert_eq!(
        without_credentials(text),
        "at HTTPS://a.invalid/x@1 via socks5://b.invalid, not ssh://git@c.invalid"
    );
}
