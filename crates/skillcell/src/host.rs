//! The machine as the runtime found it when it was built: variables, folders, and where our files go.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use skillcell_sandbox::{SYSTEM_PATH, is_system_path};

use crate::disk::follow;
use crate::error::{Error, ErrorCode, Result};

#[derive(Clone, Debug)]
pub(crate) struct Host {
    pub variables: BTreeMap<OsString, OsString>,
    /// Canonical, like all the paths below.
    pub cwd: PathBuf,
    pub home: Option<PathBuf>,
    pub config_folder: PathBuf,
    pub state: PathBuf,
    pub cache: PathBuf,
    /// Set if all three are in one place.
    pub own_home: Option<PathBuf>,
}

impl Host {
    pub fn capture(cwd: Option<PathBuf>, own_home: Option<PathBuf>) -> Result<Self> {
        let cwd = cwd.unwrap_or_else(|| ".".into());
        let cwd = cwd.canonicalize().map_err(|cause| {
            Error::arguments(
                format!("The current folder cannot be used: {cause}."),
                "Change to a folder that exists.",
            )
        })?;
        let variables: BTreeMap<_, _> = std::env::vars_os().filter(|(_, value)| !value.is_empty()).collect();
        let path = |name: &str| variables.get(&OsString::from(name)).map(PathBuf::from);
        let home = std::env::home_dir().filter(|home| home.is_absolute()).map(|home| follow(&home).end);
        let own_home = own_home.or_else(|| path("SKILLCELL_HOME")).map(|own| follow(&cwd.join(own)).end);
        let folder = |inside_own: &str, variable: &str, usual: &str| {
            let base =
                path(variable).filter(|base| base.is_absolute()).or_else(|| Some(home.as_ref()?.join(usual)));
            let folder =
                own_home.as_ref().map(|own| own.join(inside_own)).or_else(|| Some(base?.join("skillcell")));
            folder.map(|folder| follow(&folder).end).ok_or_else(|| {
                Error::new(
                    ErrorCode::InvalidConfig,
                    "There is no home folder to keep state in.",
                    "Set SKILLCELL_HOME.",
                )
            })
        };
        let config_folder = folder("", "XDG_CONFIG_HOME", ".config")?;
        let state = folder("state", "XDG_STATE_HOME", ".local/state")?;
        let cache = folder("cache", "XDG_CACHE_HOME", ".cache")?;
        Ok(Self { variables, cwd, home, config_folder, state, cache, own_home })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(std::ffi::OsStr::new(name))?.to_str()
    }

    /// The absolute folders in a variable such as `PATH`.
    pub fn folders_in(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.variable(name).unwrap_or_default()).filter(|folder| folder.is_absolute())
    }

    /// `path` with `~` expanded, and relative to `base` if it is not absolute.
    pub fn expand(&self, path: &Path, base: &Path) -> PathBuf {
        let path = match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => base.join(path),
        };
        path.components().collect()
    }

    /// The current folder and those above it up to the git root; outside a repository, just the first.
    pub fn project_folders(&self) -> impl Iterator<Item = &Path> {
        let depth = self.cwd.ancestors().position(|folder| folder.join(".git").exists());
        self.cwd.ancestors().take(depth.unwrap_or(0) + 1)
    }

    /// Whether `folder` is `/`, the home folder or a parent of it, which no script may have.
    pub fn is_too_wide(&self, folder: &Path) -> bool {
        folder.parent().is_none() || self.home.as_ref().is_some_and(|home| home.starts_with(folder))
    }

    /// The name is the user's own word; the number is the kernel's.
    pub fn user(&self) -> String {
        let id = format!("uid {}", rustix::process::getuid().as_raw());
        self.variable("USER").or(self.variable("LOGNAME")).map_or(id.clone(), |name| format!("{name} ({id})"))
    }

    /// How a person starts skillcell so that it sees the same state as we do.
    pub fn command(&self) -> String {
        match &self.own_home {
            Some(own) => format!("SKILLCELL_HOME={} skillcell", crate::text::quote(&own.to_string_lossy())),
            None => "skillcell".into(),
        }
    }
}

/// How many this process may use. Finding out takes several files.
pub(crate) fn processors() -> usize {
    static COUNT: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    *COUNT.get_or_init(|| std::thread::available_parallelism().map_or(1, Into::into))
}

/// Seconds since 1970.
pub(crate) fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs() as i64)
}

/// Whether a sandbox on this machine finds a program of this name among the system's.
pub(crate) fn has_system_program(name: &str) -> bool {
    let is_visible = |path: PathBuf| path.is_file() && is_system_path(&follow(&path).end);
    !name.contains('/') && SYSTEM_PATH.split(':').any(|folder| is_visible(Path::new(folder).join(name)))
}
