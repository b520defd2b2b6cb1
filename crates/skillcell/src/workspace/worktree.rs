//! Linked worktrees: the one that a workspace may be, and those that a script adds to its repository.
//!
//! A `.git` file says where git finds its settings and hooks, and a script can write one. So it counts only if it names
//! `REPO/.git/worktrees/NAME`, that entry points back to it, and the entry's `commondir` is `REPO/.git`.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use skillcell_tree::{Draft, Folder};

use super::Workspace;
use super::scope::is_git_name;
use crate::disk::follow;
use crate::host::Host;
use crate::records::INSIDE;

const MAX_PATH_BYTES: u64 = 4096;
const MAX_WORKTREES: usize = 1000;

/// The path in a file of one line, as it leads from the file's folder. The file must be no link, and lie behind none.
/// `root` is what a script called `/workspace`, if one wrote the file.
fn path_in(file: &Path, prefix: &str, root: Option<&Path>) -> Option<PathBuf> {
    let (parent, name) = Folder::open(Path::new("/")).ok()?.parent_of(file.strip_prefix("/").ok()?).ok()?;
    let text = io::read_to_string(parent.file(name).ok()?.take(MAX_PATH_BYTES)).ok()?;
    let path = Path::new(text.strip_prefix(prefix)?.trim_end_matches(['\r', '\n']));
    let path = match root.zip(path.strip_prefix(INSIDE).ok()) {
        Some((root, rest)) => root.join(rest),
        None => file.parent()?.join(path),
    };
    Some(follow(&path).end)
}

/// The entry that the `.git` file at `pointer` names, if the two belong together.
fn entry_of(pointer: &Path, root: Option<&Path>) -> Option<PathBuf> {
    let entry = path_in(pointer, "gitdir: ", root)?;
    let common = entry.parent().filter(|parent| parent.ends_with(".git/worktrees"))?.parent()?;
    let is_sound = path_in(&entry.join("gitdir"), "", root)? == pointer
        && path_in(&entry.join("commondir"), "", root)? == common;
    is_sound.then_some(entry)
}

impl Workspace {
    /// If it is a linked worktree, its repository's `.git`.
    pub fn history(&self) -> Option<PathBuf> {
        let pointer = self.root.join(".git");
        if self.is_managed() || !pointer.is_file() {
            return None;
        }
        let common = entry_of(&pointer, None)?.ancestors().nth(2)?.to_owned();
        (!common.starts_with(&self.root)).then_some(common)
    }

    /// The file in each entry of its own repository by which git knows a worktree.
    pub fn worktree_marks(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.root.join(".git/worktrees")).into_iter().flatten().flatten();
        let marks = entries.take(MAX_WORKTREES).map(|entry| entry.path().join("gitdir"));
        if self.is_managed() { Vec::new() } else { marks.filter(|mark| mark.is_file()).collect() }
    }

    /// For a path in it, the top of its repository and that one's git directory, if a script can read that.
    pub fn repository_of<'a>(&self, path: &'a Path) -> Option<(&'a Path, PathBuf)> {
        let (top, entry) = path
            .ancestors()
            .skip(1)
            .map(|top| (top, self.root.join(top).join(".git")))
            .find(|(_, entry)| entry.exists())?;
        let git_directory =
            if entry.is_dir() { follow(&entry).end } else { path_in(&entry, "gitdir: ", None)? };
        let is_seen = git_directory.starts_with(&self.root)
            || self.history().is_some_and(|history| git_directory.starts_with(history));
        is_seen.then_some((top, git_directory))
    }

    /// If it is only a part of a project, such as a subfolder or a submodule, the top of the whole.
    pub fn whole_project(&self, host: &Host) -> Option<&Path> {
        if self.is_managed() || self.root.join(".git").is_dir() || self.history().is_some() {
            return None;
        }
        let mut above = self.root.ancestors().skip(1).take_while(|above| !host.is_too_wide(above));
        let is_repository =
            |git: PathBuf| git.exists() && (git.join("HEAD").exists() || entry_of(&git, None).is_some());
        above.find(|above| is_repository(above.join(".git")))
    }
}

/// The files that link the worktrees of a workspace's own repository, each with what it must hold.
#[derive(Default)]
pub(super) struct Links(HashMap<PathBuf, String>);

impl Links {
    /// For a workspace, or for the `.git` that is its history.
    pub fn of(workspace: &Workspace) -> Self {
        let (root, mut links) = (&workspace.root, Self::default());
        let common = match root.file_name() {
            Some(name) if is_git_name(name) => root.clone(),
            _ => workspace.history().unwrap_or_else(|| root.join(".git")),
        };
        let Ok(entries) = std::fs::read_dir(common.join("worktrees")) else { return links };
        for entry in entries.flatten().take(MAX_WORKTREES).map(|entry| entry.path()) {
            let has_own_settings = entry.join("config.worktree").symlink_metadata().is_ok();
            if !has_own_settings
                && path_in(&entry.join("commondir"), "", Some(root)).as_ref() == Some(&common)
            {
                links.add(&entry, root);
            }
        }
        links
    }

    fn add(&mut self, entry: &Path, root: &Path) {
        self.0.insert(entry.join("commondir"), "../..\n".into());
        let back = path_in(&entry.join("gitdir"), "", Some(root)).filter(|pointer| pointer.ends_with(".git"));
        if let Some(pointer) = back.filter(|pointer| entry_of(pointer, Some(root)).as_deref() == Some(entry))
        {
            self.0.insert(entry.join("gitdir"), format!("{}\n", pointer.display()));
            self.0.insert(pointer, format!("gitdir: {}\n", entry.display()));
        }
    }

    /// If the new file at `path` in `parent` is one of them, writes it anew: a process may have it open, and a script may
    /// have known the workspace by a path that is not true outside.
    pub fn renew(&self, parent: &Folder, path: &Path) -> bool {
        let write = |path: &Path| {
            let mut draft = Draft::new(parent)?;
            draft.file().write_all(self.0.get(path).ok_or(io::ErrorKind::NotFound)?.as_bytes())?;
            draft.place(parent, path.file_name().unwrap_or_default())
        };
        let back = path.with_file_name("gitdir");
        self.0.contains_key(path)
            && write(path).is_ok()
            && (!self.0.contains_key(&back) || write(&back).is_ok())
    }
}
