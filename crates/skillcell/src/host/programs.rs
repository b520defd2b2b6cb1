//! The one place that finds and starts a program outside a sandbox. `clippy.toml` forbids any other.
//!
//! Such a program has all of the user's rights, so nothing that a script can write may decide what runs: not
//! the program, nor what it finds on its own `PATH`, in its variables or in its working folder.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};
use skillcell_sandbox::SYSTEM_PATH;

use super::{Host, read_start};
use crate::cache::CacheKey;
use crate::disk::{children, make_private_folder};
use crate::text::pattern;

impl Host {
    /// The folders of `PATH` that no script can write to, and then the system's.
    pub fn program_folders(&self) -> impl Iterator<Item = PathBuf> {
        let path = self.variables.get(OsStr::new("PATH")).map(OsString::as_os_str).unwrap_or_default();
        let mut seen = std::collections::HashSet::new();
        std::env::split_paths(path)
            .chain(std::env::split_paths(SYSTEM_PATH))
            .filter(move |folder| seen.insert(folder.clone()) && self.trusts(folder))
    }

    /// A command for a program, by its name or its absolute path. It starts in `/`, with cleaned variables.
    pub fn program(&self, program: impl AsRef<Path>) -> io::Result<Command> {
        #[expect(clippy::disallowed_methods, reason = "this is the one place")]
        let mut command = Command::new(self.find_program(program.as_ref())?);
        command.current_dir("/");
        for (name, value) in self.changed_variables() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let folders = self.search_folders().filter_map(|folder| self.without_untrusted_links(folder));
        let path = std::env::join_paths(folders).map_err(io::Error::other)?;
        // An empty `PATH` would mean the working folder.
        command.env("PATH", if path.is_empty() { "/dev/null".into() } else { path });
        Ok(command)
    }

    /// The names of the variables that [`Host::program`] does not pass on, for a message about a failure.
    pub fn withheld_variables(&self) -> Vec<String> {
        let withheld = self.changed_variables().filter(|(_, value)| value.is_none());
        withheld.map(|(name, _)| name.to_string_lossy().into_owned()).collect()
    }

    fn find_program(&self, program: &Path) -> io::Result<PathBuf> {
        let found = if program.as_os_str().as_bytes().contains(&b'/') {
            Some(program.to_owned()).filter(|path| self.can_start(path))
        } else {
            self.search_folders().map(|folder| folder.join(program)).find(|path| self.can_start(path))
        };
        let absent = "it is not installed, or only where a script can write";
        found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, absent))
    }

    /// A virtual environment or `node_modules` is left out wherever it is: it may be an earlier run's workspace.
    fn search_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.program_folders().filter(|folder| {
            let is_venv = folder.parent().is_some_and(|top| {
                top.join("pyvenv.cfg").exists() || self.variable("VIRTUAL_ENV").map(Path::new) == Some(top)
            });
            !is_venv && !folder.ends_with("node_modules/.bin")
        })
    }

    fn can_start(&self, path: &Path) -> bool {
        path.is_file()
            && access(path, Access::EXEC_OK).is_ok()
            && self.trusts(path)
            && interpreter(path).is_none_or(|interpreter| self.trusts(&interpreter))
    }

    /// The folder itself, or if it links to a program that a script can write, a folder of links to the others.
    fn without_untrusted_links(&self, folder: PathBuf) -> Option<PathBuf> {
        let (mut trusted, untrusted): (Vec<_>, Vec<_>) =
            children(&folder).into_iter().partition(|path| !path.is_symlink() || self.trusts(path));
        if untrusted.is_empty() {
            return Some(folder);
        }
        trusted.sort();
        let stand_in = self
            .cache
            .join("path")
            .join(CacheKey::of(&Vec::from_iter(trusted.iter().map(|path| path.as_os_str()))));
        make_private_folder(&stand_in).ok()?;
        for path in trusted {
            // It fails if an earlier call made the link.
            _ = symlink(&path, stand_in.join(path.file_name()?));
        }
        Some(stand_in)
    }

    /// Each variable that a program gets with another value, or not at all.
    ///
    /// Loaders, interpreters and git have too many variables that name code for a list of them to be complete.
    /// So every variable counts as one, unless it is known to name something else.
    fn changed_variables(&self) -> impl Iterator<Item = (&OsStr, Option<OsString>)> {
        self.variables.iter().filter_map(|(name, value)| {
            let text = name.to_string_lossy();
            if text == "PATH" || self.names_no_code(&text) {
                None
            } else if pattern!("^(LD_LIBRARY_|PYTHON|NODE_)PATH$").is_match(&text) {
                let kept = std::env::split_paths(value).filter(|folder| self.trusts(folder));
                Some((name.as_os_str(), std::env::join_paths(kept).ok().filter(|kept| !kept.is_empty())))
            } else if self.names_a_writable_path(&value.to_string_lossy()) {
                Some((name.as_os_str(), None))
            } else {
                None
            }
        })
    }

    /// Sockets, tickets and certificates are often in `/tmp` or in a project.
    fn names_no_code(&self, name: &str) -> bool {
        if let Some(number) = name.strip_prefix("GIT_CONFIG_VALUE_") {
            return self.variable(&format!("GIT_CONFIG_KEY_{number}")) == Some("safe.directory");
        }
        pattern!(
            "^(SSH_AUTH_SOCK|DBUS_SESSION_BUS_ADDRESS|KRB5CCNAME|PIP_CERT|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|[A-Z]+_CA_BUNDLE)$"
        )
        .is_match(name)
    }

    /// The value can be a path, a list of them or a command line, and a path can have spaces in it.
    fn names_a_writable_path(&self, value: &str) -> bool {
        let value = &*value.replace("${HOME}", "~").replace("$HOME", "~");
        let pieces = value.split([':', '=', ',', ';', '\'', '"']);
        let words = pieces.flat_map(|piece| piece.split_whitespace().chain([piece]));
        words
            .chain([value])
            .filter(|word| word.starts_with('/') || word.starts_with("~/"))
            .any(|word| !self.trusts(&self.expand(Path::new(word), Path::new("/"))))
    }
}

/// The program in a script's `#!` line.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let start = read_start(script, 256)?;
    let mut words = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace);
    Some(OsStr::from_bytes(words.next()?).into())
}
