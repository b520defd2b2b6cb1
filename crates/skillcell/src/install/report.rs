//! What installing did, or would do.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::error::Error;
use crate::needs::NeedsReport;

/// What became of one skill.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InstallReport {
    /// The name of its folder, and of its entry in the lock.
    pub name: String,
    /// How it stands now.
    pub status: InstallStatus,
    /// Its folder.
    pub path: String,
    /// As the lock has it.
    pub source: Option<String>,
    /// For a repository.
    pub commit: Option<String>,
    /// The digest that is pinned.
    pub digest: Option<String>,
    /// From the old version to the new, or from the installed one to the edited one, where that is known.
    pub changes: Option<VersionDiff>,
    /// What a new version needs.
    pub needs: Option<NeedsReport>,
    /// What else the user should know.
    pub notes: Vec<String>,
    /// Why it is not as the lock has it, or as was asked.
    pub error: Option<Error>,
}

/// The kinds of [`InstallReport`]. In JSON they are written in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InstallStatus {
    /// It was not there before.
    Installed,
    /// It replaced another version.
    Updated,
    /// It is as the lock has it.
    Unchanged,
    /// Its source or the lock has another version, which is not installed.
    Outdated,
    /// It is gone, from the lock too.
    Removed,
    /// Its files differ from the lock, and were left alone.
    Modified,
    /// It is in the lock, and not on disk.
    Missing,
    /// It is on disk, and not in the lock.
    Unlocked,
    /// It could not be fetched or written.
    Failed,
}

/// How two versions of a skill differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct VersionDiff {
    /// Paths.
    pub files: ListDiff,
    /// The files in both that have other content.
    pub modified_files: Vec<String>,
    /// Requirements. Node's start with `npm:`.
    pub packages: ListDiff,
    /// Hosts that are declared, or that scripts name.
    pub hosts: ListDiff,
    /// Secrets, likewise.
    pub secrets: ListDiff,
}

/// What is in only one of two versions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListDiff {
    /// In the later one.
    pub added: Vec<String>,
    /// In the earlier one.
    pub removed: Vec<String>,
}

impl VersionDiff {
    pub(super) fn of_files(old: &skillcell_format::FileIndex, new: &skillcell_format::FileIndex) -> Self {
        let changes = crate::records::ChangesSinceGrant::between(old, new, Vec::new());
        Self {
            files: ListDiff { added: changes.added, removed: changes.removed },
            modified_files: changes.modified,
            ..Self::default()
        }
    }

    pub(super) fn with_needs(self, old: &NeedsReport, new: &NeedsReport) -> Self {
        let delta = |list: fn(&NeedsReport) -> BTreeSet<String>| ListDiff {
            added: Vec::from_iter(&list(new) - &list(old)),
            removed: Vec::from_iter(&list(old) - &list(new)),
        };
        Self {
            packages: delta(|check| {
                let python = check.python_packages.iter().filter_map(|need| need.requirement.clone());
                python
                    .chain(
                        check
                            .node_packages
                            .iter()
                            .filter_map(|need| Some(format!("npm:{}", need.requirement.as_ref()?))),
                    )
                    .collect()
            }),
            hosts: delta(|check| check.hosts.iter().map(|need| need.name.clone()).collect()),
            secrets: delta(|check| check.secrets.iter().map(|need| need.name.clone()).collect()),
            ..self
        }
    }
}

/// A skill that a source holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AvailableSkill {
    /// What [`AddRequest::skill`](crate::AddRequest::skill) takes.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// Its folder in the source. For a marketplace's plugin, the URL of its repository.
    pub path: String,
}
