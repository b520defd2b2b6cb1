//! The table of programs: which commands each has, and where it comes from. No other program is ever guessed.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use skillcell_format::pattern;

/// The rows that stand for fonts or a library, and so are no command.
const WITHOUT_COMMAND: [&str; 4] = ["cairo", "fonts", "libmagic", "pango"];
/// What other package managers call a program, where that is neither its command nor one of our packages.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("basictex", "pdflatex"),
    ("libpango-1.0-0", "pango"),
    ("mactex", "pdflatex"),
    ("mactex-no-gui", "pdflatex"),
    ("texlive", "pdflatex"),
    ("texlive-full", "pdflatex"),
    ("texlive-latex-base", "pdflatex"),
];

/// One row of the table.
#[derive(Debug, PartialEq, Eq)]
pub struct KnownProgram {
    /// The first is the row's name.
    pub commands: Vec<&'static str>,
    /// Those of them that are common words too, and so mean the program only where one is started.
    common_words: Vec<&'static str>,
    /// What a user would install with apt; empty if Debian has none.
    pub debian_package: &'static str,
    pub source: Option<Source>,
    /// About how much it downloads.
    pub megabytes: u32,
    companions: Vec<&'static str>,
}

/// Where skillcell gets a program.
#[derive(Debug, PartialEq, Eq)]
pub enum Source {
    /// These packages of conda-forge.
    Conda(Vec<&'static str>),
    /// The layer of Debian packages with this name.
    Debian(&'static str),
}

/// Where a skill's program comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Provider {
    /// The machine, or a remote sandbox's image, has it.
    Host,
    /// skillcell installs it from conda-forge.
    CondaForge,
    /// skillcell installs it from Debian's packages.
    Debian,
}

/// A program as a user, a session or a grant names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProgramSpec {
    /// `program:NAME`. That of Python or Node can end in a version, as `python3.12` and `node22` do.
    Command(String),
    /// `conda:SPEC`: a package of conda-forge, with an optional version.
    Conda(String),
}

/// How much a run depends on a program, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// Another Python, which is installed only if the packages turn out to need it.
    Spare,
    /// The code looks for it, or starts it only on some paths.
    Possible,
    Required,
    /// The caller or the configuration names it.
    Asked,
}

static TABLE: LazyLock<Vec<KnownProgram>> = LazyLock::new(|| {
    let rows = include_str!("tables/programs.txt").lines();
    rows.filter(|row| !row.is_empty() && !row.starts_with('#')).map(KnownProgram::parse).collect()
});

static BY_COMMAND: LazyLock<HashMap<&str, &KnownProgram>> = LazyLock::new(|| {
    TABLE.iter().flat_map(|row| row.commands.iter().map(move |command| (*command, row))).collect()
});

impl KnownProgram {
    fn parse(row: &'static str) -> Self {
        let mut columns = row.split('|').map(str::trim);
        let mut next = || columns.next().unwrap_or_default();
        let (commands, debian_package, source) = (next().split(' '), next(), next());
        Self {
            commands: commands.clone().map(|command| command.trim_end_matches('?')).collect(),
            common_words: commands.filter_map(|command| command.strip_suffix('?')).collect(),
            debian_package,
            source: match source.split_once(' ') {
                Some(("conda", packages)) => Some(Source::Conda(packages.split(' ').collect())),
                Some((_, layer)) => Some(Source::Debian(layer)),
                None => None,
            },
            megabytes: next().parse().unwrap_or_default(),
            companions: next().split_whitespace().collect(),
        }
    }

    pub fn all() -> &'static [Self] {
        &TABLE
    }

    /// By a command, or by the name of fonts or a library.
    pub fn named(name: &str) -> Option<&'static Self> {
        BY_COMMAND.get(name).copied()
    }

    /// The program that a command starts, unless it is Python, Node or Bun, which are chosen with the packages.
    pub(crate) fn started_by(command: &str) -> Option<&'static Self> {
        Self::named(command).filter(|row| row.has_command() && !row.is_interpreter())
    }

    /// Whether a word means a program wherever it stands.
    pub(crate) fn is_distinctive(word: &str) -> bool {
        Self::started_by(word).is_some_and(|row| !row.common_words.contains(&word))
    }

    /// The program in a package of apt, Homebrew or conda.
    pub fn in_package(package: &str) -> Option<&'static Self> {
        let package = package.split(['=', '@']).next()?;
        let package =
            OTHER_NAMES.iter().find(|(other, _)| *other == package).map_or(package, |(_, ours)| ours);
        let is_it = |row: &&Self| row.debian_package == package || row.conda_package() == Some(package);
        Self::named(package).or_else(|| TABLE.iter().find(is_it)).filter(|row| !row.is_interpreter())
    }

    /// Those that prose clearly names.
    pub fn mentioned_in(text: &str) -> Vec<&'static Self> {
        let text = text.to_lowercase();
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '-');
        let is_clear = |word: &&str| {
            Self::is_distinctive(word)
                || matches!(
                    *word,
                    "docker"
                        | "ghostscript"
                        | "git"
                        | "graphviz"
                        | "imagemagick"
                        | "poppler"
                        | "poppler-utils"
                )
        };
        words.filter(is_clear).filter_map(Self::in_package).collect()
    }

    pub fn name(&self) -> &'static str {
        self.commands[0]
    }

    /// The first of its packages of conda-forge, without any bound on the version.
    fn conda_package(&self) -> Option<&'static str> {
        let Some(Source::Conda(packages)) = &self.source else { return None };
        packages[0].split('<').next()
    }

    pub fn has_command(&self) -> bool {
        !WITHOUT_COMMAND.contains(&self.name())
    }

    pub fn is_interpreter(&self) -> bool {
        matches!(self.name(), "python" | "node" | "bun")
    }

    /// The other programs that it comes with. `has_cjk` says whether it may have to draw Chinese, Japanese or Korean.
    pub(crate) fn companions(&self, has_cjk: bool) -> impl Iterator<Item = &'static str> {
        let wanted = self.companions.iter().filter(move |name| has_cjk || !name.ends_with('?'));
        wanted.map(|name| name.trim_end_matches('?'))
    }
}

/// The programs that a package starts or loads, by the package's key.
pub(crate) fn needed_by(package: &str) -> impl Iterator<Item = &'static str> {
    let rows = include_str!("tables/package-programs.txt").lines();
    let programs = rows.filter_map(move |row| row.strip_prefix(package)?.strip_prefix(' '));
    programs.flat_map(str::split_whitespace)
}

impl Source {
    pub fn provider(&self) -> Provider {
        if matches!(self, Self::Conda(_)) { Provider::CondaForge } else { Provider::Debian }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::CondaForge => "conda-forge",
            Self::Debian => "debian",
        })
    }
}

impl ProgramSpec {
    pub fn command(name: &str) -> Self {
        Self::Command(name.into())
    }

    /// Reads the form that `Display` writes. `None` if the text names a package instead.
    pub fn prefixed(text: &str) -> Option<Result<Self, String>> {
        let is_program = text.starts_with("program:") || text.starts_with("conda:");
        is_program.then(|| Self::parse(text.strip_prefix("program:").unwrap_or(text)))
    }

    /// Reads a command's name or `conda:SPEC`. A spec cannot name a channel, an address or a file.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let spec = pattern!(r"^[a-z0-9_][a-z0-9_.-]{0,99}([=<>!~][\w.*,<>=!|+]{1,99})?$");
        match text.strip_prefix("conda:").map(str::to_lowercase) {
            Some(package)
                if spec.is_match(&package) && !pattern!(r"\.(conda|bz2|whl)$").is_match(&package) =>
            {
                Ok(Self::Conda(package))
            }
            Some(_) => Err(format!("`{text}` is not a conda-forge package's name with an optional version")),
            None if pattern!(r"^\w[\w.+-]{0,99}$").is_match(text) => {
                let usual = BY_COMMAND.keys().find(|command| command.eq_ignore_ascii_case(text));
                Ok(Self::command(usual.unwrap_or(&text)))
            }
            None => Err(format!("`{text}` is not a command's name")),
        }
    }

    /// Without `program:`.
    pub fn name(&self) -> String {
        match self {
            Self::Command(name) => name.clone(),
            Self::Conda(_) => self.to_string(),
        }
    }

    /// The program, whatever its version and whichever of its commands is named.
    pub fn key(&self) -> String {
        match (self, self.known()) {
            (_, Some(row)) => format!("program:{}", row.name()),
            (Self::Conda(spec), _) => {
                format!("conda:{}", spec.split(['=', '<', '>', '!', '~']).next().unwrap_or(spec))
            }
            (command, None) => command.to_string(),
        }
    }

    pub fn known(&self) -> Option<&'static KnownProgram> {
        let Self::Command(name) = self else { return None };
        KnownProgram::named(self.interpreter_version().map_or(name, |(interpreter, _)| interpreter))
    }

    pub fn has_version(&self) -> bool {
        self.interpreter_version().is_some()
            || matches!(self, Self::Conda(_)) && self.key() != self.to_string()
    }

    /// Such as `python` and `3.12`.
    pub(crate) fn interpreter_version(&self) -> Option<(&str, &str)> {
        let Self::Command(name) = self else { return None };
        let found = pattern!(r"^(python)(3\.\d\d?)$|^(node)(\d\d)$").captures(name)?;
        let mut parts = found.iter().skip(1).flatten().map(|part| part.as_str());
        parts.next().zip(parts.next())
    }

    /// Whether it is a command of our table, and `package` names the package of conda-forge that has it.
    pub(crate) fn is_in(&self, package: &Self) -> bool {
        let own = self.known().filter(|row| !row.is_interpreter()).and_then(KnownProgram::conda_package);
        own.is_some_and(|own| package.key() == format!("conda:{own}"))
    }

    /// Whether approving `other` approves this too.
    pub fn is_covered_by(&self, other: &Self) -> bool {
        self == other || self.known().is_some() && self.known() == other.known()
    }
}

impl fmt::Display for ProgramSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(name) => write!(f, "program:{name}"),
            Self::Conda(spec) => write!(f, "conda:{spec}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_has_one_row_and_all_that_the_tables_name_is_known() {
        assert_eq!(BY_COMMAND.len(), TABLE.iter().map(|row| row.commands.len()).sum::<usize>());
        let of_packages = include_str!("tables/package-programs.txt").lines().skip(1);
        let named = of_packages.flat_map(|row| row.split(' ').skip(1));
        let others = OTHER_NAMES.iter().map(|(_, ours)| *ours);
        for name in named.chain(others).chain(TABLE.iter().flat_map(|row| row.companions(true))) {
            assert!(KnownProgram::named(name).is_some_and(|row| row.source.is_some()), "{name}");
        }
        for row in TABLE.iter() {
            assert_eq!(row.source.is_some(), row.megabytes > 0, "{}", row.name());
        }
    }

    #[test]
    fn a_conda_spec_is_only_a_name_and_a_version() {
        for (text, normal) in
            [("conda:Typst=0.15", "conda:typst=0.15"), ("program:rscript", "program:Rscript")]
        {
            assert_eq!(ProgramSpec::prefixed(text).unwrap().unwrap().to_string(), normal);
        }
        for spec in
            ["", "other::a", "a[channel=b]", "https://a.invalid/b", "../a", "a-1-0.conda", "a b", "-a"]
        {
            assert!(ProgramSpec::parse(&format!("conda:{spec}")).is_err(), "{spec}");
        }
    }
}
