//! Bounds on the memory and time that reading one skill can take.

use std::cell::Cell;
use std::fmt;

use serde_json::Value;
use toml_parser::lexer::TokenKind;

/// A parsed table or list takes a thousand times the bytes that open it, so they are counted before parsing.
const MAX_TABLES: usize = 50_000;
const MAX_TOKENS: usize = 400_000;
/// Of one manifest, with the files that it includes.
pub(crate) const MAX_PACKAGES: usize = 10_000;
/// Of one skill: the modules, packages, programs, files and hosts that each of its files names, added up.
const MAX_NAMES: usize = 250_000;
/// Of one skill. A file counts each time that another includes it.
const MAX_BYTES_READ: usize = 512 << 20;

/// Why a skill cannot be read.
#[derive(Debug)]
pub enum TooLarge {
    Manifest(String),
    Names,
    Bytes,
}

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest(file) => write!(f, "`{file}` names more than {MAX_PACKAGES} packages"),
            Self::Names => write!(f, "its files name more than {MAX_NAMES} modules, packages and programs"),
            Self::Bytes => {
                write!(f, "its files include more than {} MiB of each other", MAX_BYTES_READ >> 20)
            }
        }
    }
}

/// How much the reading of one skill has used so far.
#[derive(Default)]
pub(crate) struct Budget {
    names: Cell<usize>,
    bytes: Cell<usize>,
}

impl Budget {
    /// Fails once either limit is passed.
    pub fn keep(&self, names: usize) -> Result<(), TooLarge> {
        self.names.set(self.names.get() + names);
        if self.names.get() > MAX_NAMES {
            return Err(TooLarge::Names);
        }
        if self.has_read_enough() {
            return Err(TooLarge::Bytes);
        }
        Ok(())
    }

    /// Gives nothing once the budget is spent. The next call of [`Budget::keep`] then fails.
    pub fn read(&self, read: impl FnOnce() -> Option<Vec<u8>>) -> Option<Vec<u8>> {
        if self.has_read_enough() {
            return None;
        }
        read().inspect(|bytes| self.bytes.set(self.bytes.get() + bytes.len()))
    }

    fn has_read_enough(&self) -> bool {
        self.bytes.get() > MAX_BYTES_READ
    }
}

pub(crate) fn parse_toml(text: &str) -> Result<Value, String> {
    let (mut tables, mut tokens) = (0, 0);
    for token in toml_parser::Source::new(text).lex() {
        let opens = matches!(
            token.kind(),
            TokenKind::Dot | TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket
        );
        tables += usize::from(opens);
        tokens += 1;
    }
    check_size(tables, tokens)?;
    toml::from_str(text).map_err(|cause| cause.message().to_owned())
}

pub(crate) fn parse_json(text: &str) -> Result<Value, String> {
    check_size(text.matches(['{', '[']).count(), text.matches(',').count())?;
    serde_json::from_str(text).map_err(|cause| cause.to_string())
}

fn check_size(tables: usize, tokens: usize) -> Result<(), String> {
    if tables > MAX_TABLES || tokens > MAX_TOKENS {
        return Err(format!("it has more than {MAX_TABLES} tables and lists, or {MAX_TOKENS} parts"));
    }
    Ok(())
}
