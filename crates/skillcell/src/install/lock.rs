//! `skillcell.lock`. It comes with a repository, so it is untrusted, and it grants nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::source::{Kind, is_safe_name};
use crate::error::{At, Error, ErrorCode, Result};
use crate::needs::LockedProgram;
use crate::text::pattern;

pub(super) const FILE_NAME: &str = "skillcell.lock";
/// Version 2 adds `programs`, and `sha256` to an environment. A lock with neither is written as version 1, so that an older
/// skillcell can go on reading it.
const VERSION: i64 = 2;
const HEADING: &str = "# Written by skillcell. Commit it; `skillcell sync --frozen` installs exactly this.\n";

/// The content of `skillcell.lock`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Lock {
    version: i64,
    /// By the name of each skill's folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub skills: BTreeMap<String, Entry>,
}

/// Where one installed skill came from, and which version of it is pinned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub kind: Kind,
    /// A URL with no credentials, or a path from the lock's folder.
    pub source: String,
    /// What `update` follows.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    pub commit: Option<String>,
    /// `None` only in an entry that a person wrote, which `sync` completes.
    pub digest: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub environments: BTreeSet<Resolved>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub programs: BTreeSet<LockedProgram>,
}

/// What a set of requirements came to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Resolved {
    /// `None` for Node's packages.
    pub python: Option<String>,
    pub requirements: BTreeSet<String>,
    pub packages: BTreeSet<String>,
    /// For each of those, every archive that may stand for it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sha256: BTreeMap<String, BTreeSet<String>>,
}

impl Entry {
    /// Of its programs' and packages' archives.
    fn digests(&self) -> impl Iterator<Item = &String> {
        let of_packages = self.environments.iter().flat_map(|resolved| resolved.sha256.values().flatten());
        of_packages.chain(self.programs.iter().flat_map(|program| program.sha256.values()))
    }
}

impl Lock {
    /// An empty one if there is no such file.
    pub fn read(path: &Path) -> Result<Self> {
        let invalid = |problem: &dyn std::fmt::Display, hint: &str| {
            Error::new(
                ErrorCode::InvalidConfig,
                format!("{} is not valid: {}", path.display(), problem.to_string().trim_end()),
                hint,
            )
        };
        let wrong = |problem: &dyn std::fmt::Display| {
            invalid(problem, "Correct it, or restore it from version control. It was left as it is.")
        };
        let mut bytes = Vec::new();
        match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self { version: VERSION, skills: BTreeMap::new() });
            }
            Ok(file) if !file.is_file() || file.len() > 16 << 20 => {
                return Err(wrong(&"it is not a file of at most 16 MiB"));
            }
            _ => File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)).at(path)?,
        };
        let text = skillcell_format::decode(&bytes);
        let parsed = toml::from_str::<Self>(&text);
        let version = parsed
            .as_ref()
            .map(|lock| lock.version)
            .ok()
            .or_else(|| text.parse::<toml::Table>().ok()?.get("version")?.as_integer());
        if let Some(version) = version.filter(|version| !(1..=VERSION).contains(version)) {
            return Err(invalid(
                &format_args!("it has version {version}, and this skillcell reads versions 1 to {VERSION}"),
                "Upgrade skillcell. The file was left as it is.",
            ));
        }
        let lock = parsed.map_err(|cause| wrong(&cause))?;
        if let Some(digest) = lock
            .skills
            .values()
            .flat_map(Entry::digests)
            .find(|digest| !pattern!("^[0-9a-f]{64}$").is_match(digest))
        {
            return Err(wrong(&format_args!("`{digest}` is not a SHA-256 in lower case")));
        }
        match lock.skills.keys().find(|name| !is_safe_name(name)) {
            Some(name) => Err(wrong(&format_args!("`{name}` is not safe as a folder's name"))),
            None => Ok(lock),
        }
    }

    /// In one step, by way of `draft`.
    pub fn write(&self, path: &Path, draft: &Path) -> Result<()> {
        let version =
            if self.skills.values().flat_map(Entry::digests).next().is_some() { VERSION } else { 1 };
        let text =
            toml::to_string_pretty(&Self { version, ..self.clone() }).map_err(io::Error::other).at(path)?;
        let write = |draft: &Path| {
            let mut file = File::create_new(draft)?;
            write!(file, "{HEADING}{text}").and_then(|()| file.sync_all())?;
            fs::rename(draft, path).inspect_err(|_| _ = fs::remove_file(draft))
        };
        write(draft).or_else(|_| write(&path.with_file_name(crate::text::new_id(".skillcell")))).at(path)
    }
}
