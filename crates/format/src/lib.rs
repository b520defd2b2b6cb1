//! The Agent Skills format: `SKILL.md`, paths inside a skill, and digests.
//!
//! Internal to skillcell, with no promise of a stable API.
//!
//! Loading is lenient, because one published skill in six departs from the standard. The cost is a
//! repair step of our own in front of the YAML parser. It works one field at a time, so that a fault
//! in one field can never remove a restriction in another.

mod digest;
mod frontmatter;
mod lint;
mod manifest;
mod outside;
mod path;
mod printable;
mod standard;
pub mod strict;
mod text;
mod tree;

pub use digest::{Digest, FileIndex};
pub use lint::standard_name;
pub use manifest::{Manifest, ManifestError, Tool};
pub use outside::{OUTSIDE, PLACE_MARK, is_outside};
pub use path::{PathError, RelPath};
pub use printable::{printable_line, printable_text};
/// For the expansion of [`pattern!`].
#[doc(hidden)]
pub use regex_lite::Regex;
pub use standard::StandardManifest;
pub use text::{quote, some_of, without_credentials};
pub use tree::{Entry, Lookup, Tree, TreeError, change_time, is_environment, is_left_out, link_target};

/// The largest `SKILL.md`.
pub const MAX_MANIFEST_BYTES: u64 = 1 << 20;
/// The largest frontmatter.
pub const MAX_FRONTMATTER_BYTES: usize = 64 << 10;
/// The deepest nesting in frontmatter.
pub const MAX_FRONTMATTER_DEPTH: usize = 32;
/// The most files in one skill.
pub const MAX_SKILL_FILES: usize = 10_000;
/// The most bytes in one skill.
pub const MAX_SKILL_BYTES: u64 = 256 << 20;

/// Whether a file of this name is a skill's manifest.
pub fn is_manifest_name(name: &str) -> bool {
    name.eq_ignore_ascii_case("SKILL.md")
}

/// The form in which names are compared when letter case should not matter.
pub fn fold(name: &str) -> String {
    use unicode_normalization::UnicodeNormalization;
    if name.is_ascii() { name.to_ascii_lowercase() } else { name.to_lowercase().nfc().collect() }
}

/// Text as editors save it: UTF-8, or whatever a byte-order mark announces.
pub fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
