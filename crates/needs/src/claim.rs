//! What a skill says about the index that its packages come from.
//!
//! A name means one package on a private index, and anybody's on another. A skill never chooses the index, so its
//! claims are kept until they can be compared with the user's own settings.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Ecosystem, normal_python_name};
use skillcell_format::{some_of, without_credentials};

/// In place of a package's name: every package. After `@scope/`: every package of that scope.
pub const ANY: &str = "*";

const MAX_CHARS: usize = 500;

/// A package index, as a skill refers to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Index {
    pub name: Option<String>,
    /// In the form of [`normal_address`].
    pub address: Option<String>,
}

/// How packages depend on the indexes of a [`Claim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Binding {
    /// They come from nowhere else. Several indexes are alternatives, as for different platforms.
    Pinned,
    /// The index replaces the default one, for them and for what they depend on.
    Replacing,
    /// Each index is searched before the default one.
    Extra,
}

/// A statement that some packages come from certain indexes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub ecosystem: Ecosystem,
    /// Normal names, or patterns with [`ANY`].
    pub packages: BTreeSet<String>,
    pub indexes: Vec<Index>,
    pub binding: Binding,
    /// The file that says so.
    pub source: String,
}

/// The indexes that a file or a command names for all of its packages.
#[derive(Clone, Debug, Default)]
pub(crate) struct Search {
    indexes: Vec<Index>,
    has_extra: bool,
}

impl Index {
    pub(crate) fn new(name: Option<&str>, address: Option<&str>) -> Self {
        let name = name.map(|name| name.chars().take(MAX_CHARS).collect());
        Self { name, address: address.map(normal_address) }
    }

    /// From an address, or from uv's `NAME=ADDRESS`.
    pub(crate) fn parse(text: &str) -> Self {
        let (name, address) = split_name(text.trim().trim_matches(['"', '\'']));
        Self::new(name, Some(address))
    }

    /// Poetry knows the public index by a name alone. An address is judged where the installers can be asked.
    fn is_named_as_public(&self) -> bool {
        self.address.is_none() && self.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("pypi"))
    }

    fn label(&self) -> String {
        match (&self.name, &self.address) {
            (Some(name), Some(address)) => format!("`{name}` ({address})"),
            (name, address) => format!("`{}`", name.as_deref().or(address.as_deref()).unwrap_or_default()),
        }
    }
}

impl Claim {
    /// `None` if it would say nothing.
    pub(crate) fn new<'a>(
        ecosystem: Ecosystem,
        packages: impl IntoIterator<Item = &'a str>,
        mut indexes: Vec<Index>,
        binding: Binding,
    ) -> Option<Self> {
        let normal = |name: &str| match ecosystem {
            Ecosystem::Python => normal_python_name(name),
            Ecosystem::Node => name.to_owned(),
        };
        let packages: BTreeSet<String> = packages.into_iter().map(normal).collect();
        indexes.retain(|index| !index.is_named_as_public());
        let is_empty = packages.is_empty() || indexes.is_empty();
        (!is_empty).then_some(Self { ecosystem, packages, indexes, binding, source: String::new() })
    }

    /// How many names it holds.
    pub(crate) fn size(&self) -> usize {
        self.packages.len() + self.indexes.len()
    }

    pub fn covers(&self, package: &str) -> bool {
        patterns(package).any(|pattern| self.packages.contains(&pattern))
    }

    /// Such as "`a` from the index `corp`".
    pub fn summary(&self) -> String {
        let packages = self.packages.iter().map(|name| match name.as_str() {
            ANY => "every package".to_owned(),
            name => format!("`{name}`"),
        });
        let indexes = Vec::from_iter(self.indexes.iter().map(Index::label));
        format!("{} from the index {}", some_of(&Vec::from_iter(packages), 6), some_of(&indexes, 3))
    }
}

impl Search {
    /// Notes an option of pip, uv or npm, or the setting of that name. False if it names no index.
    pub fn note(&mut self, option: &str, value: &str) -> bool {
        let option = option.trim_start_matches('-').to_lowercase().replace('_', "-");
        let is_default = matches!(&*option, "i" | "index-url" | "default-index" | "registry");
        let is_index = is_default || matches!(&*option, "f" | "find-links" | "extra-index-url" | "index");
        if is_index {
            for address in value.split_whitespace() {
                self.add(Index::parse(address), is_default);
            }
        }
        is_index
    }

    pub fn add(&mut self, index: Index, is_default: bool) {
        self.has_extra |= !is_default || self.indexes.first().is_some_and(|first| *first != index);
        self.indexes.push(index);
    }

    pub fn claim<'a>(
        &self,
        ecosystem: Ecosystem,
        packages: impl IntoIterator<Item = &'a str>,
    ) -> Option<Claim> {
        let binding = if self.has_extra { Binding::Extra } else { Binding::Replacing };
        Claim::new(ecosystem, packages, self.indexes.clone(), binding)
    }
}

/// All that can stand for a package in a claim, the most exact first.
pub fn patterns(package: &str) -> impl Iterator<Item = String> {
    let scope = package.split_once('/').map(|(scope, _)| format!("{scope}/{ANY}"));
    [package.to_owned()].into_iter().chain(scope).chain([ANY.to_owned()])
}

/// Takes apart uv's `NAME=ADDRESS`, in which the name is optional.
pub fn split_name(text: &str) -> (Option<&str>, &str) {
    match text.split_once('=') {
        Some((name, address)) if !name.contains([':', '/']) => (Some(name), address),
        _ => (None, text),
    }
}

/// The same for any spelling of an index's address, and free of credentials.
pub fn normal_address(text: &str) -> String {
    let text = without_credentials(text.trim());
    let text = Url::parse(&text).map_or(text, String::from);
    let place = text.split(['?', '#']).next().unwrap_or_default();
    place.trim_start_matches("file://").trim_end_matches('/').chars().take(MAX_CHARS).collect()
}
