//! The one policy on which paths of a user's own folder are protected. Scripts and file tools both obey it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcell_sandbox::{GuardedNames, NameRule, Shield};

use super::scope::skipped_names;
use crate::cache::{Cache, Shelf};
use crate::records::settings_names::{SETTINGS, is_settings_name};
use crate::text::hash;

/// In a git directory. `commondir` would point git at another configuration.
const GIT_SETTINGS: [&str; 4] = ["commondir", "config", "config.worktree", "hooks"];
/// Endings that make a `.env` file a template with no real values.
const TEMPLATES: [&str; 5] = ["defaults", "dist", "example", "sample", "template"];

/// What the policy needs to know beyond names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Protection {
    /// Absolute paths, which need not exist: skill roots, and skillcell's own files.
    pub watched: Vec<(PathBuf, Shield)>,
    /// Whether the folder lies in a skill root, where a new `SKILL.md` anywhere would be a new skill.
    pub in_root: bool,
    /// Why nothing at all can be changed in the folder, if that is so.
    pub read_only: Option<String>,
    /// Without it nothing can be remembered, so every folder is searched.
    pub storage: Option<Storage>,
}

/// Where the surveys of one folder keep what later ones need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Storage {
    pub state: PathBuf,
    /// A file in the cache.
    pub names: PathBuf,
}

impl Storage {
    pub fn new(state: &Path, cache: &Cache, root: &Path) -> Self {
        // Which names are worth keeping depends on the policy.
        let policy = [SETTINGS, &GIT_SETTINGS, &TEMPLATES, &[env!("CARGO_PKG_VERSION")]].concat().join("/");
        let key = hash([policy.as_bytes(), root.as_os_str().as_encoded_bytes()].concat());
        Self { state: state.into(), names: cache.shelf(Shelf::Names).join(key) }
    }
}

impl Protection {
    /// The shield for one name. Letter case is ignored, as some file systems do.
    pub fn shield(&self, name: &OsStr, is_folder: bool, in_git_directory: bool) -> Option<Shield> {
        let name = name.to_str().map_or_else(|| name.to_string_lossy(), Cow::from);
        let has_capitals = name.bytes().any(|byte| byte.is_ascii_uppercase());
        let name = if has_capitals { name.to_ascii_lowercase().into() } else { name };
        let is_env = matches!(&*name, ".env" | ".envrc")
            || name.starts_with(".env.") && !TEMPLATES.iter().any(|end| name.ends_with(end));
        if is_env && !is_folder {
            return Some(Shield::Hidden);
        }
        // As a file, `.git` says where the git directory is.
        let is_pointer = name == ".git" && !is_folder;
        let is_setting = is_settings_name(&name) || in_git_directory && GIT_SETTINGS.contains(&&*name);
        (is_pointer || is_setting || self.in_root && name == "skill.md").then_some(Shield::ReadOnly)
    }

    /// The strongest shield that its names put on a file, by its path from the top of the folder.
    pub fn shield_of_file(&self, path: &Path) -> Option<Shield> {
        let names: Vec<_> = path.iter().collect();
        let in_git_directory =
            |at: usize| match names[..at].iter().rposition(|name| name.eq_ignore_ascii_case(".git")) {
                Some(git) => git + 1 == at || names[git + 1] == "modules" || names[git + 1] == "worktrees",
                None => false,
            };
        (0..names.len())
            .filter_map(|at| self.shield(names[at], at + 1 < names.len(), in_git_directory(at)))
            .max()
    }
}

/// As much of the policy as a sandbox can apply by itself, in the moment before a survey finds a path.
pub(crate) fn guarded_names() -> GuardedNames {
    let rule = |pattern: &str, shield| NameRule {
        pattern: pattern.into(),
        parent: None,
        spares_folders: false,
        shield,
    };
    let of_files = |pattern: &str, shield| NameRule { spares_folders: true, ..rule(pattern, shield) };
    let (hidden, read_only) = (Some(Shield::Hidden), Some(Shield::ReadOnly));
    let mut rules = Vec::from(TEMPLATES.map(|end| of_files(&format!(".env.*{end}"), None)));
    rules.extend([".env", ".envrc", ".env.*"].map(|name| of_files(name, hidden)));
    rules.push(of_files(".git", read_only));
    rules.extend(SETTINGS.iter().chain(&["*.code-workspace"]).map(|name| rule(name, read_only)));
    rules.extend(GIT_SETTINGS.map(|name| NameRule { parent: Some(".git".into()), ..rule(name, read_only) }));
    GuardedNames { rules, exempt_folders: skipped_names().map(Into::into).collect() }
}

/// Whether the last name of this path hides what has it.
pub(crate) fn is_hidden_name(path: &Path, is_folder: bool) -> bool {
    Protection::default().shield(path.file_name().unwrap_or_default(), is_folder, false)
        == Some(Shield::Hidden)
}

/// Whether a file of this name is protected in any place.
pub(super) fn could_be_protected(name: &OsStr) -> bool {
    const WIDEST: &Protection =
        &Protection { watched: Vec::new(), in_root: true, read_only: None, storage: None };
    WIDEST.shield(name, false, true).is_some()
}

pub(super) fn is_git_setting(name: &OsStr) -> bool {
    GIT_SETTINGS.iter().any(|setting| name.eq_ignore_ascii_case(setting))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_sandbox_is_told_the_same_of_names_as_a_survey_applies() {
        let others = [
            ".env",
            ".envrc",
            ".env.local",
            ".env.example",
            ".env.a.sample",
            ".git",
            "a.code-workspace",
            "a.txt",
        ];
        for (name, parent) in SETTINGS
            .iter()
            .chain(&GIT_SETTINGS)
            .chain(&others)
            .flat_map(|name| [(name, ".git"), (name, "src")])
        {
            for is_folder in [false, true] {
                let rule = guarded_names()
                    .rule_for(parent, name)
                    .cloned()
                    .filter(|rule| !(is_folder && rule.spares_folders));
                let surveyed = Protection::default().shield(name.as_ref(), is_folder, parent == ".git");
                assert_eq!(rule.and_then(|rule| rule.shield), surveyed, "{parent}/{name}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_policy_holds_at_any_depth_and_in_any_letter_case(above in "([a-z]{1,3}/){0,3}", upper: bool) {
            for (path, shield) in [
                (".git/hooks/pre-commit", Some(Shield::ReadOnly)),
                (".git/config", Some(Shield::ReadOnly)),
                (".git", Some(Shield::ReadOnly)),
                (".claude/skills/a/SKILL.md", Some(Shield::ReadOnly)),
                (".claude/skills/a/.env", Some(Shield::Hidden)),
                (".env.production", Some(Shield::Hidden)),
                (".env.example", None),
                (".env/bin/python", None),
                (".git/refs/heads/config", None),
                ("hooks/config", None),
            ] {
                let path = format!("{above}{}", if upper { path.to_uppercase() } else { path.into() });
                prop_assert_eq!(Protection::default().shield_of_file(Path::new(&path)), shield, "{}", path);
            }
        }
    }
}
