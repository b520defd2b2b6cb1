//! A package by registry name, with an optional version. Anything else that an installer would accept,
//! such as a URL, a path or an option, is refused here, so none can reach one.
//!
//! Grants and locks hold the text that is made here, so it must never change. `pep508_rs` is not used, because it
//! reorders versions, rewrites markers and extras, and panics on `a[b-]`.

use std::fmt;

use serde::{Deserialize, Serialize};

use skillcell_format::pattern;

/// The language whose registry a package comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Ecosystem {
    Python,
    Node,
}

impl Ecosystem {
    /// What comes before a package's name where both kinds are listed together.
    pub fn prefix(self) -> &'static str {
        if self == Self::Node { "npm:" } else { "" }
    }
}

/// A package to install, by its name and an optional version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Requirement {
    pub ecosystem: Ecosystem,
    /// In the registry's normal form.
    pub name: String,
    /// Extras, versions and markers; for Node, `@` and a range.
    pub detail: String,
}

impl Requirement {
    pub fn parse(ecosystem: Ecosystem, text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parsed = match ecosystem {
            Ecosystem::Python => python(text),
            Ecosystem::Node => node(text),
        };
        let is_archive =
            [".whl", ".zip", ".gz", ".tgz", ".tar", ".txt"].iter().any(|end| text.ends_with(end));
        match parsed {
            Some((name, detail)) if !is_archive && text.len() < 400 => Ok(Self { ecosystem, name, detail }),
            _ => Err(format!("`{text}` is not a package's name with an optional version")),
        }
    }

    /// Reads the form that `Display` writes.
    pub fn prefixed(text: &str) -> Result<Self, String> {
        text.strip_prefix("npm:")
            .map_or_else(|| Self::parse(Ecosystem::Python, text), |text| Self::parse(Ecosystem::Node, text))
    }

    /// The package, whatever its version.
    pub fn key(&self) -> String {
        format!("{}{}", self.ecosystem.prefix(), self.name)
    }

    /// Instructions sometimes tell people to install `json` or `argparse`.
    pub fn is_standard_module(&self) -> bool {
        self.ecosystem == Ecosystem::Python && crate::tables::is_standard(self.ecosystem, &self.name)
    }

    pub fn bare(&self) -> Self {
        Self { detail: String::new(), ..self.clone() }
    }

    /// As its installer takes it.
    pub fn text(&self) -> String {
        format!("{}{}", self.name, self.detail)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.key(), self.detail)
    }
}

pub fn normal_python_name(name: &str) -> String {
    name.split(['-', '_', '.'])
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("-")
        .to_ascii_lowercase()
}

fn python(text: &str) -> Option<(String, String)> {
    let (text, marker) =
        text.split_once(';').map_or((text, None), |(text, marker)| (text, Some(marker.trim())));
    let (name, rest) = text.split_at(
        text.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).unwrap_or(text.len()),
    );
    let rest: String = rest.chars().filter(|c| !" \t()".contains(*c)).collect();
    let (extras, versions) =
        rest.split_at(rest.strip_prefix('[').and_then(|_| rest.find(']')).map_or(0, |end| end + 1));
    let is_plain =
        |text: &str, others: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
    let valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.ends_with(|c: char| c.is_ascii_alphanumeric())
        && is_plain(extras, "[]-_.,")
        && is_plain(versions, "<>=!~.,*+-_")
        && versions.parse::<pep440_rs::VersionSpecifiers>().is_ok()
        && marker.is_none_or(|marker| {
            // A hyphen after a space would start an option.
            !marker.is_empty()
                && is_plain(marker, " <>=!~._'\"()*,+-")
                && !marker.starts_with('-')
                && !marker.contains(" -")
        });
    let marker = marker.map(|marker| format!("; {marker}")).unwrap_or_default();
    valid.then(|| (normal_python_name(name), format!("{extras}{versions}{marker}")))
}

fn node(text: &str) -> Option<(String, String)> {
    let shape = pattern!(
        r"^((?:@[a-z0-9][a-z0-9._-]*/)?[A-Za-z0-9][A-Za-z0-9._-]*)(@[A-Za-z0-9^~<>=*][A-Za-z0-9^~<>=*|.+ -]*)?$"
    );
    let parts = shape.captures(text)?;
    let range = parts.get(2).map(|range| range.as_str()).filter(|range| !matches!(*range, "@*" | "@latest"));
    Some((parts[1].to_owned(), range.unwrap_or_default().to_owned()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn registry_names_are_normalised_and_everything_else_is_refused() {
        for (text, normal) in [
            ("Py_YAML", "py-yaml"),
            ("markitdown [docx, pdf] (>= 0.1, <2)", "markitdown[docx,pdf]>=0.1,<2"),
            ("a;sys_platform == 'win32'", "a; sys_platform == 'win32'"),
            ("a; python_version not in '2.6, 2.7'", "a; python_version not in '2.6, 2.7'"),
            ("a; platform_release >= '6.1+x-y'", "a; platform_release >= '6.1+x-y'"),
            ("npm:@scope/a.js@^1.2 || 2", "npm:@scope/a.js@^1.2 || 2"),
            ("npm:a@latest", "npm:a"),
        ] {
            assert_eq!(Requirement::prefixed(text).unwrap().to_string(), normal);
        }
        for text in [
            "",
            "-e .",
            "./a",
            "a.whl",
            "a @ https://example.com/a",
            "git+https://example.com/a",
            "a b",
            "a; os_name == 'posix' --pre",
            "a\n--pre",
            "npm:user/repo",
            "npm:a@file:..",
            "npm:a@.",
            "npm:a@b.tgz",
            "npm:--x",
        ] {
            assert!(Requirement::prefixed(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_accepted_requirement_is_one_line_with_no_address_and_reads_back(text in "(npm:)?[aB]([-aB1.;@:/ \n\\[\\]#]|==|>=){0,8}") {
            if let Ok(requirement) = Requirement::prefixed(&text) {
                prop_assert!(!requirement.detail.contains(['\n', ':', '/', '#']));
                prop_assert_eq!(Requirement::prefixed(&requirement.to_string()), Ok(requirement));
            }
        }
    }
}
