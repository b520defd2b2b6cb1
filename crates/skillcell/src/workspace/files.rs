//! Reading and writing a workspace from outside a sandbox.
//!
//! A script can plant links at any moment. So a path is resolved and judged first, and then opened one
//! name at a time through directory handles that follow no link.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use skillcell_format::RelPath;
use skillcell_sandbox::Shield;
use skillcell_tree::{Draft, Folder, Kind, Trail};

use super::{INPUT, Purpose, Survey, Workspace};
use crate::disk::follow;
use crate::error::{At, Error, ErrorCode, Result};
use crate::records::{FileInfo, INSIDE};
use crate::resource::invalid_path;
use crate::text::nearest;

/// How many files are weighed for a hint on a path that is not there.
const MAX_SUGGESTIBLE: usize = 20_000;

impl Workspace {
    /// `path` from the top of the workspace, whether it was given so or as an absolute path into it.
    pub fn relative<'a>(&self, path: &'a str) -> &'a str {
        let inside = Path::new(path).strip_prefix(INSIDE).ok();
        let on_host =
            if self.protection.is_some() { Path::new(path).strip_prefix(&self.root).ok() } else { None };
        // On a host whose own folder is under /workspace, the longer of the two is meant.
        on_host.or(inside).and_then(Path::to_str).unwrap_or(path)
    }

    /// For an absolute path that gets into a user's own folder through a link, the rest of it from the top.
    pub fn by_link(&self, path: &str) -> Option<String> {
        if self.is_managed() || !path.starts_with('/') || self.relative(path) != path || path.len() > 4096 {
            return None;
        }
        let mut starts = Vec::from_iter(Path::new(path).ancestors()).into_iter().rev().take(64);
        starts.find_map(|start| {
            let within = follow(start)
                .end
                .strip_prefix(&self.root)
                .ok()?
                .join(Path::new(path).strip_prefix(start).ok()?);
            within.into_os_string().into_string().ok()
        })
    }

    /// Where `path` leads, from the top of the workspace.
    pub fn resolve(&self, path: &str) -> Result<PathBuf> {
        let by_link = self.by_link(path);
        let relative = by_link.as_deref().unwrap_or_else(|| self.relative(path));
        let wanted = RelPath::new(relative).map_err(|cause| invalid_path(path, cause))?;
        let end = follow(&self.root.join(wanted)).end;
        end.strip_prefix(&self.root).map(Path::to_owned).map_err(|_| {
            Error::new(
                ErrorCode::InvalidPath,
                format!("`{path}` goes through a link that leaves the workspace."),
                "Use a file in the workspace.",
            )
        })
    }

    /// Like [`Workspace::resolve`], for a file that must not be under `forbidden` or a stronger shield.
    fn resolve_unshielded(&self, path: &str, forbidden: Shield) -> Result<PathBuf> {
        let real = self.resolve(path)?;
        let Some(protection) = &self.protection else { return Ok(real) };
        let survey = Survey::take(self, Purpose::Protection)?;
        let watched = survey
            .shields
            .watched
            .iter()
            .filter(|(watched, _)| self.root.join(&real).starts_with(follow(watched).end))
            .map(|(_, shield)| *shield);
        let named = [&real, Path::new(self.relative(path))].map(|path| protection.shield_of_file(path));
        let everything = protection.read_only.as_ref().map(|_| Shield::ReadOnly);
        if named
            .into_iter()
            .chain([survey.shields.over(&Trail::of(&real)), watched.max(), everything])
            .max()
            .flatten()
            >= Some(forbidden)
        {
            let message = format!(
                "`{path}` is protected, and cannot be {}.",
                if forbidden == Shield::Hidden { "read" } else { "changed" }
            );
            return Err(Error::new(
                ErrorCode::InvalidPath,
                message,
                "Use another path, or ask the user to do it.",
            ));
        }
        Ok(real)
    }

    /// Opens a regular file by a path that [`Workspace::resolve`] gave.
    pub fn open_resolved(&self, real: &Path) -> io::Result<File> {
        let (parent, name) = Folder::open(&self.root)?.parent_of(real)?;
        parent.file(name)
    }

    pub fn open(&self, path: &str) -> Result<File> {
        self.open_resolved(&self.resolve_unshielded(path, Shield::Hidden)?).map_err(|cause| {
            Error::new(
                ErrorCode::ResourceNotFound,
                format!("`{path}` cannot be read from the workspace: {cause}."),
                self.nearest(path),
            )
        })
    }

    /// A hint that names the files most like `path`.
    pub fn nearest(&self, path: &str) -> String {
        match self.list(Path::new(""), MAX_SUGGESTIBLE) {
            Ok((files, _)) => {
                let paths = files.iter().map(|file| file.path.as_str()).filter(|path| path.len() <= 4096);
                nearest(self.relative(path), paths, "The workspace has no files.")
            }
            Err(error) => error.message,
        }
    }

    /// The first files at or under `part`, those nearest the top first, and whether there are more. In a user's own
    /// folder, protected files and the ignored folders within `part` are left out.
    pub fn list(&self, part: &Path, most: usize) -> Result<(Vec<FileInfo>, bool)> {
        Ok(Survey::take(self, Purpose::List(part))?.files(part, most))
    }

    /// Like [`Workspace::resolve`], but a link at the end is not followed.
    pub fn entry_at(&self, path: &str) -> Result<PathBuf> {
        let wanted = RelPath::new(self.relative(path)).map_err(|cause| invalid_path(path, cause))?;
        let folder = if wanted.folder().is_empty() {
            PathBuf::new()
        } else {
            self.resolve_unshielded(wanted.folder(), Shield::ReadOnly)?
        };
        Ok(folder.join(wanted.file_name()))
    }

    /// Removes a file, a link or a folder.
    pub fn remove(&self, path: &str) -> Result<()> {
        let entry = self.entry_at(path)?;
        let removed = Folder::open(&self.root).and_then(|top| {
            let (parent, name) = top.parent_of(&entry)?;
            parent.status(name)?.ok_or(io::ErrorKind::NotFound)?;
            parent.remove_file(name).or_else(|_| {
                parent.set_own_mode(parent.own_status()?.mode | 0o700)?;
                skillcell_tree::remove(&parent, name).map(drop)
            })
        });
        removed.map_err(|cause| {
            Error::new(
                ErrorCode::ResourceNotFound,
                format!("`{path}` cannot be removed: {cause}."),
                self.nearest(path),
            )
        })
    }

    /// Replaces the file in one step, keeping its mode. Only the user's side may write `inputs`.
    pub fn write(&self, path: &str, mut content: impl Read, inputs: bool) -> Result<FileInfo> {
        let real = self.resolve_unshielded(path, Shield::ReadOnly)?;
        if self.protection.is_none() && real.starts_with(INPUT) && !inputs {
            return Err(Error::new(
                ErrorCode::InvalidPath,
                format!("`{path}` is among the inputs, which are read-only."),
                "Write a copy under another path.",
            ));
        }
        match self.replace(&real, &mut content) {
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::IsADirectory
                        | io::ErrorKind::NotADirectory
                        | io::ErrorKind::InvalidFilename
                ) =>
            {
                Err(Error::new(
                    ErrorCode::InvalidPath,
                    format!("`{path}` cannot be written: {cause}."),
                    "Choose another path.",
                ))
            }
            written => Ok(FileInfo {
                path: real.to_string_lossy().into_owned(),
                size: written.at(self.root.join(&real))?,
            }),
        }
    }

    /// Returns the size. Until it is whole, nothing of the new file is seen in a managed workspace, nor in any other
    /// where the file system has files with no name.
    fn replace(&self, real: &Path, content: &mut impl Read) -> io::Result<u64> {
        let (above, name) = real.parent().zip(real.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let way = || Folder::open(&self.root)?.make_way(above);
        let scratch = if self.is_managed() { Folder::holding(&self.root)?.0 } else { way()? };
        let mut draft = Draft::new(&scratch)?;
        let size = io::copy(content, draft.file())?;
        let parent = way()?;
        if let Some(old) = parent.status(name)?.filter(|old| old.kind == Kind::File) {
            draft.file().set_permissions(Permissions::from_mode(old.mode & 0o777))?;
        }
        draft.place(&parent, name).map(|()| size)
    }
}
