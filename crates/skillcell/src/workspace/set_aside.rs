//! A mount cannot protect a path that does not exist yet. What a run made at such a path is moved out
//! of the user's folder afterwards, and kept.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Permissions, PermissionsExt};
use skillcell_sandbox::Shield;

use super::{Survey, Workspace};
use crate::disk::{children, copy_tree, follow, make_private_folder, remove_tree};
use crate::text::{new_id, pattern};

impl Workspace {
    /// The protected paths that are new since `before`.
    pub fn planted(&self, before: &Survey, after: &Survey) -> BTreeSet<PathBuf> {
        let named = after
            .protected
            .iter()
            .filter(|(_, shield)| **shield == Shield::ReadOnly)
            .map(|(path, _)| path.clone());
        let is_new = |path: &PathBuf| !path.as_os_str().is_empty() && before.shield_over(path).is_none();
        // Of a new route, only its first step: the rest may be the user's own files.
        let routed = before.watched.iter().filter_map(|(path, _)| {
            let route = follow(path);
            let steps = route
                .links
                .into_iter()
                .map(|(link, _)| link)
                .chain([route.end])
                .filter(|step| step.symlink_metadata().is_ok());
            steps.filter_map(|step| Some(step.strip_prefix(&self.root).ok()?.to_owned())).find(is_new)
        });
        let all: BTreeSet<PathBuf> =
            named.filter(is_new).filter(|path| !is_plain_git(&self.root.join(path))).chain(routed).collect();
        all.iter()
            .filter(|path| !path.ancestors().skip(1).any(|above| all.contains(above)))
            .cloned()
            .collect()
    }

    /// Moves `path` to the same path under `keep`, and returns where it is now. If it cannot be moved that
    /// far, it stays beside its old place under a harmless name.
    pub fn set_aside(&self, path: &Path, keep: &Path) -> io::Result<PathBuf> {
        let (parent, name) = self.open_parent(path, false)?;
        let harmless = new_id("set-aside");
        parent.rename(name, &parent, &harmless).or_else(|_| {
            parent.set_permissions(
                ".",
                Permissions::from_mode(parent.dir_metadata()?.permissions().mode() | 0o700),
            )?;
            parent.rename(name, &parent, &harmless)
        })?;
        let (beside, kept) = (self.root.join(path).with_file_name(&harmless), keep.join(path));
        let moved =
            make_private_folder(kept.parent().unwrap_or(keep)).map_err(io::Error::other).and_then(|()| {
                let folder =
                    Dir::open_ambient_dir(kept.parent().unwrap_or(keep), cap_std::ambient_authority())?;
                parent.rename(&harmless, &folder, name).or_else(|_| {
                    copy_tree(&beside, &kept)?;
                    parent.remove_file(&harmless).or_else(|_| remove_tree(&beside).map(drop))
                })
            });
        Ok(if moved.is_ok() { kept } else { beside })
    }
}

/// Whether it is what `git init` or `git clone` writes, and so can start no program.
fn is_plain_git(path: &Path) -> bool {
    let Ok(found) = path.symlink_metadata() else { return false };
    if found.is_dir() && path.ends_with("hooks") {
        return std::fs::read_dir(path).is_ok()
            && children(path).iter().all(|hook| hook.extension().is_some_and(|end| end == "sample"));
    }
    let harmless = pattern!(
        r#"(?i)^(|\[(core|init|user|(remote|branch) "[\w./-]+")\]|\t(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|defaultbranch|name|email|fetch|merge) = [^\\\r]*|\tremote = \w+|\turl = (https://|git@\w|/)[\w@:./-]+)$"#
    );
    let text = (found.is_file() && found.len() < 4096 && path.ends_with("config"))
        .then(|| std::fs::read_to_string(path).ok())
        .flatten();
    text.is_some_and(|text| {
        text.contains("repositoryformatversion") && text.split('\n').all(|line| harmless.is_match(line))
    })
}
