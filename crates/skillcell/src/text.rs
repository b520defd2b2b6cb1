//! Small pieces of wording and naming that several messages and keys share.

use std::borrow::Cow;

use sha2::{Digest, Sha256};
use skillcell_format::fold;

/// `word` as it would be typed into a shell.
pub(crate) fn quote(word: &str) -> Cow<'_, str> {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@+,%".contains(c)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// A hint that names the choices nearest to `wanted`, or else `otherwise`.
pub(crate) fn nearest<'a>(wanted: &str, choices: impl Iterator<Item = &'a str>, otherwise: &str) -> String {
    let last = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let wanted = fold(&wanted.chars().take(200).collect::<String>());
    let likeness = |choice: &str| {
        let choice = fold(choice);
        strsim::jaro_winkler(&wanted, &choice).max(strsim::jaro_winkler(&last(&wanted), &last(&choice)))
    };
    let mut ranked: Vec<(f64, &str)> = choices.map(|choice| (likeness(choice), choice)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    ranked.dedup_by_key(|(_, choice)| *choice);
    let names: Vec<&str> = ranked.iter().take(3).map(|(_, choice)| *choice).collect();
    if names.is_empty() { otherwise.to_owned() } else { format!("The nearest: `{}`.", names.join("`, `")) }
}

/// The first `most` items, and how many more there are.
pub(crate) fn some_of(items: &[impl AsRef<str>], most: usize) -> String {
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if items.len() > most { format!("{shown} and {} more", items.len() - most) } else { shown }
}

/// Without what web addresses in it have before an `@`. The user's name in an SSH address is no secret, and is needed.
pub(crate) fn without_credentials(text: &str) -> String {
    pattern!(r"(?i)\b((?:https?|socks\w*)://)[^/\s]*@").replace_all(text, "$1").into_owned()
}

/// 32 hexadecimal digits that stand for `bytes`.
pub(crate) fn hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}

/// A new id that cannot be guessed.
pub(crate) fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", &hash(uuid::Uuid::new_v4())[..20])
}

/// A regular expression that is compiled once.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> =
            std::sync::LazyLock::new(|| regex_lite::Regex::new($source).expect("a constant pattern"));
        &*PATTERN
    }};
}
pub(crate) use pattern;

#[test]
fn credentials_go_whatever_they_hold() {
    let text = "at HTTPS://u:p@ss@a.invalid/x@1 via socks5://u:p@b.invalid, not ssh://git@c.invalid";
    assert_eq!(
        without_credentials(text),
        "at HTTPS://a.invalid/x@1 via socks5://b.invalid, not ssh://git@c.invalid"
    );
}
