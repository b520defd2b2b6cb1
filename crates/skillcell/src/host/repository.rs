//! Finds git repositories by git's own rules (`setup.c` in its source), without needing git.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::{Host, read_start};
use crate::disk::follow;

const MAX_PATH_BYTES: u64 = 4096;

/// A folder with a `.git` that is, or once was, a repository's.
#[derive(Debug)]
pub(super) struct Repository {
    pub top: PathBuf,
    /// Whether git accepts it as it is now. A script can damage `HEAD`, `refs` and `objects`.
    pub is_valid: bool,
    git_directory: PathBuf,
}

impl Repository {
    /// Those that hold the current folder, the nearest first, as far up as git would look.
    pub fn around(host: &Host) -> Vec<Self> {
        let ceilings = ceilings(host);
        let crosses = host.variable("GIT_DISCOVERY_ACROSS_FILESYSTEM").is_some_and(is_true);
        let device = |folder: &Path| folder.metadata().ok().map(|folder| folder.dev());
        let own_device = device(&host.cwd);
        let above = host.cwd.ancestors().skip(1).take_while(|folder| {
            !ceilings.iter().any(|ceiling| ceiling == folder) && (crosses || device(folder) == own_device)
        });
        [host.cwd.as_path()].into_iter().chain(above).filter_map(Self::at).collect()
    }

    fn at(top: &Path) -> Option<Self> {
        let entry = top.join(".git");
        let is_pointer = entry.metadata().ok()?.is_file();
        let git_directory =
            if is_pointer { follow(&top.join(path_in(&entry, b"gitdir: ")?)).end } else { entry };
        let is_valid = is_git_directory(&git_directory);
        // No script can remove a `.git` file or `config`, though it may shut the folder.
        let was_valid = || is_pointer || may_exist(&git_directory.join("config"));
        (is_valid || was_valid()).then(|| Self { top: top.into(), is_valid, git_directory })
    }

    /// Whether the user owns it, or has told git to use it all the same.
    pub fn is_the_users(&self, host: &Host) -> bool {
        let user = rustix::process::geteuid();
        let behind_sudo = host.variable("SUDO_UID").and_then(|id| id.parse().ok());
        let is_owner = |id| id == user.as_raw() || user.is_root() && Some(id) == behind_sudo;
        // A script can change where a damaged one leads, and must not make it another user's that way.
        let entry = self.top.join(".git");
        let parts = [&self.top, &entry, if self.is_valid { &self.git_directory } else { &entry }];
        let mut files = parts.into_iter().filter_map(|path| path.symlink_metadata().ok());
        files.all(|file| is_owner(file.uid())) || self.is_listed_as_safe(host)
    }

    fn is_listed_as_safe(&self, host: &Host) -> bool {
        let listed = safe_directories(host).unwrap_or_default();
        // An empty value clears the list.
        let values = listed.split_terminator('\0').rev().take_while(|value| !value.is_empty());
        values.into_iter().any(|value| {
            let real = |path: &str| follow(&host.expand(Path::new(path), Path::new("/"))).end;
            match value.strip_suffix('*') {
                Some("") => true,
                _ if !value.starts_with(['/', '~']) => false,
                Some(above) if above.ends_with('/') => {
                    self.top.parent().is_some_and(|parent| parent.starts_with(real(above)))
                }
                _ => real(value) == self.top,
            }
        })
    }
}

/// The values of `safe.directory`, each ended by a NUL. With this `GIT_DIR`, git reads no repository's settings.
fn safe_directories(host: &Host) -> Option<String> {
    let mut git = host.program("git").ok()?;
    git.args(["config", "--null", "--get-all", "safe.directory"]).env("GIT_DIR", "/dev/null");
    Some(String::from_utf8_lossy(&git.output().ok()?.stdout).into_owned())
}

/// The folders that git does not go up into. After an empty entry, it follows no links in them.
fn ceilings(host: &Host) -> Vec<PathBuf> {
    let (mut ceilings, mut follows_links) = (Vec::new(), true);
    for entry in host.variable("GIT_CEILING_DIRECTORIES").unwrap_or_default().split(':') {
        follows_links &= !entry.is_empty();
        if entry.starts_with('/') {
            ceilings.push(if follows_links { follow(Path::new(entry)).end } else { entry.into() });
        }
    }
    ceilings
}

fn is_true(value: &str) -> bool {
    ["true", "yes", "on"].iter().any(|word| value.eq_ignore_ascii_case(word))
        || value.parse::<i64>().is_ok_and(|number| number != 0)
}

fn is_git_directory(folder: &Path) -> bool {
    // A linked worktree has only its `HEAD`, and names the folder with the rest.
    let common = folder.join(path_in(&folder.join("commondir"), b"").unwrap_or_default());
    is_head(&folder.join("HEAD"))
        && ["objects", "refs"].iter().all(|name| access(common.join(name), Access::EXEC_OK).is_ok())
}

/// Whether the file names a ref or a commit.
fn is_head(path: &Path) -> bool {
    if let Ok(target) = path.read_link() {
        return target.as_os_str().as_bytes().starts_with(b"refs/");
    }
    let content = read_start(path, 255).unwrap_or_default();
    match content.strip_prefix(b"ref:") {
        Some(name) => name.trim_ascii_start().starts_with(b"refs/"),
        None => content.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit)),
    }
}

/// The path that a file of one line holds after `prefix`.
fn path_in(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let content = read_start(file, MAX_PATH_BYTES)?;
    let path = content.strip_prefix(prefix)?;
    let last = path.iter().rposition(|byte| !b"\r\n".contains(byte))?;
    Some(OsStr::from_bytes(&path[..=last]).into())
}

fn may_exist(path: &Path) -> bool {
    path.symlink_metadata().map_or_else(|cause| cause.kind() == ErrorKind::PermissionDenied, |_| true)
}
