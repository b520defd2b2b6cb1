//! Small pieces of wording and naming that several messages and keys share.

use sha2::{Digest, Sha256};
use skillcell_format::fold;
pub(crate) use skillcell_format::{pattern, quote, some_of, without_credentials};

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

/// 32 hexadecimal digits that stand for `bytes`.
pub(crate) fn hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}

/// A new id that cannot be guessed.
pub(crate) fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", &hash(uuid::Uuid::new_v4())[..20])
}

/// The end of a sentence that says how to add these packages or programs to a run.
pub(crate) fn run_again_with(packages: &[&str]) -> String {
    let options: Vec<String> = packages.iter().map(|package| format!("--with {}", quote(package))).collect();
    format!(
        "run it again with `{}` (as a tool: `packages: {}`)",
        options.join(" "),
        serde_json::json!(packages)
    )
}

/// Bytes as text in which no two look alike: each that is not UTF-8 becomes U+FFFD and its number.
pub(crate) fn exact_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\u{fffd}{byte:02X}")));
    }
    text
}
