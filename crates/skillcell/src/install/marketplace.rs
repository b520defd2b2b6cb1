//! A marketplace of Claude Code plugins, whose entries can point at other repositories.

use std::path::Path;

use serde_json::Value;

use super::listing::{invalid, is_within, join};
use super::source::{Kind, Source, is_git_url};
use crate::error::Result;
use crate::host::read_start;

pub(super) const FILE: &str = ".claude-plugin/marketplace.json";
const MAX_BYTES: u64 = 4 << 20;

/// A plugin that a marketplace has in another repository.
#[derive(Clone)]
pub(super) struct Plugin {
    pub name: String,
    pub description: String,
    pub source: Source,
    /// The commit that the marketplace vouches for.
    pub commit: Option<String>,
    /// The folders of its skills in that repository, if the entry lists them.
    skills: Vec<String>,
}

/// Entries of the marketplace's own repository are left out, since its skills are found anyway.
pub(super) fn read(file: &Path) -> Result<Vec<Plugin>> {
    let bytes = read_start(file, MAX_BYTES).unwrap_or_default();
    let marketplace: Value = serde_json::from_str(&skillcell_format::decode(&bytes))
        .map_err(|cause| invalid(format_args!("its {FILE} is not JSON of at most 4 MiB ({cause})")))?;
    Ok(marketplace["plugins"].as_array().into_iter().flatten().filter_map(Plugin::of).collect())
}

impl Plugin {
    fn of(entry: &Value) -> Option<Self> {
        let text = |key: &str| entry["source"][key].as_str();
        let address = match text("source")? {
            "github" => text("repo")?,
            "url" | "git-subdir" => text("url")?,
            _ => return None,
        };
        let location =
            if address.contains(':') { address.into() } else { format!("https://github.com/{address}") };
        let is_pinned_right =
            text("sha").is_none_or(|id| id.len() >= 7 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        // A stranger's file does not choose a folder of this machine.
        if !is_git_url(&location) || location.starts_with("file:") || !is_pinned_right {
            return None;
        }
        let plain =
            |path: &str| Vec::from_iter(path.split('/').filter(|part| !matches!(*part, "" | "."))).join("/");
        let path = plain(text("path").unwrap_or_default());
        let listed = entry["skills"].as_array().map_or(std::slice::from_ref(&entry["skills"]), Vec::as_slice);
        Some(Self {
            name: entry["name"].as_str()?.into(),
            description: entry["description"].as_str().unwrap_or_default().into(),
            skills: listed.iter().filter_map(|folder| Some(join(&path, &plain(folder.as_str()?)))).collect(),
            source: Source {
                reference: text("ref").map(Into::into),
                path,
                ..Source::new(Kind::Git, location)
            },
            commit: text("sha").map(Into::into),
        })
    }

    /// Whether the skill in this folder of its repository is one of its own.
    pub fn has(&self, folder: &str) -> bool {
        self.skills.is_empty() || self.skills.iter().any(|listed| is_within(folder, listed))
    }
}
