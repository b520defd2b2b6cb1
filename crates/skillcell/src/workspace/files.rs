//! Reading and writing a workspace from outside a sandbox.
//!
//! A script can plant links at any moment. So a path is resolved and judged first, and then opened one
//! name at a time through directory handles that follow no link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, OpenOptions};
use skillcell_format::RelPath;
use skillcell_sandbox::Shield;

use super::{INPUT, INSIDE, Survey, Workspace};
use crate::disk::follow;
use crate::error::{At, Error, ErrorCode, Result};
use crate::resource::{FileInfo, invalid_path};
use crate::text::{nearest, new_id};

impl Workspace {
    /// `path` from the top of the workspace, whether it was given so or as an absolute path into it.
    pub fn relative<'a>(&self, path: &'a str) -> &'a str {
        let inside = Path::new(path).strip_prefix(INSIDE).ok();
        let on_host = Path::new(path).strip_prefix(&self.root).ok().filter(|_| self.protection.is_some());
        // On a host whose own folder is under /workspace, the longer of the two is meant.
        on_host.or(inside).and_then(Path::to_str).unwrap_or(path)
    }

    /// Where `path` leads, from the top of the workspace.
    pub fn resolve(&self, path: &str) -> Result<PathBuf> {
        let wanted = RelPath::new(self.relative(path)).map_err(|cause| invalid_path(path, cause))?;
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
        let survey = Survey::take(self, None);
        let watched = survey
            .watched
            .iter()
            .filter(|(watched, _)| self.root.join(&real).starts_with(follow(watched).end))
            .map(|(_, shield)| *shield);
        let named = [&real, Path::new(self.relative(path))].map(|path| protection.shield_of_file(path));
        let everything = protection.read_only.as_ref().map(|_| Shield::ReadOnly);
        if named.into_iter().chain([survey.shield_over(&real), watched.max(), everything]).max().flatten()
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

    pub(super) fn open_parent<'a>(&self, path: &'a Path, create: bool) -> io::Result<(Dir, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let mut folder = Dir::open_ambient_dir(&self.root, cap_std::ambient_authority())?;
        for part in parent {
            if create {
                folder.create_dir(part).or_else(|error| {
                    if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
                })?;
            }
            folder = folder.open_dir_nofollow(part)?;
        }
        Ok((folder, name))
    }

    /// Opens a regular file by a path that [`Workspace::resolve`] gave.
    pub fn open_resolved(&self, real: &Path) -> io::Result<File> {
        let (parent, name) = self.open_parent(real, false)?;
        let file = parent
            .open_with(name, OpenOptions::new().read(true).follow(FollowSymlinks::No).nonblock(true))?
            .into_std();
        match file.metadata()? {
            found if found.is_file() => Ok(file),
            found if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            _ => Err(io::Error::other("not a regular file")),
        }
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

    pub fn nearest(&self, path: &str) -> String {
        let files = self.list();
        nearest(
            self.relative(path),
            files.iter().map(|file| file.path.as_str()),
            "The workspace has no files.",
        )
    }

    /// Sorted. In a user's own folder, protected files and ignored folders are left out.
    pub fn list(&self) -> Vec<FileInfo> {
        self.list_under(Path::new(""))
    }

    /// The same for one folder, which is searched even if git ignores it.
    pub fn list_under(&self, folder: &Path) -> Vec<FileInfo> {
        let survey = Survey::of_part(self, None, folder);
        let files = survey.files().into_iter().filter(|(path, _)| path.starts_with(folder));
        files.map(|(path, size)| FileInfo { path: path.to_string_lossy().into_owned(), size }).collect()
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
        let removed = self.open_parent(&self.entry_at(path)?, false).and_then(|(parent, name)| {
            if parent.symlink_metadata(name)?.is_dir() {
                parent.remove_dir_all(name)
            } else {
                parent.remove_file(name)
            }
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
        let mut write = || {
            let (parent, name) = self.open_parent(&real, true)?;
            let draft = new_id(".skillcell");
            let mut file = parent.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
            let old = parent.symlink_metadata(name).ok().filter(|old| old.is_file());
            let written = old
                .map_or(Ok(()), |old| file.set_permissions(old.permissions()))
                .and_then(|()| io::copy(&mut content, &mut file));
            written
                .and_then(|size| parent.rename(&draft, &parent, name).map(|()| size))
                .inspect_err(|_| _ = parent.remove_file(&draft))
        };
        match write() {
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
}
