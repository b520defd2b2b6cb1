//! The machine as the runtime found it when it was built: variables, folders, and where our files go.

mod git;
mod programs;
mod project;
mod repository;
mod writable;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use skillcell_sandbox::{SYSTEM_PATH, is_system_path};

pub(crate) use self::git::OF_ANOTHER_REPOSITORY;
use self::project::Project;
use self::repository::Repository;
use self::writable::Writable;
use crate::disk::follow;
use crate::error::{Error, ErrorCode, Result};

/// The variables and folders of this process.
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
    /// The options with which the program would find the same skills and settings, each after a space.
    pub options: String,
    project: Project,
    writable: Writable,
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
        let (options, project, writable) = Default::default();
        Ok(Self { variables, cwd, home, config_folder, state, cache, own_home, options, project, writable }
            .with_project())
    }

    /// Finding the project can start git, so what scripts can write is noted first.
    fn with_project(self) -> Self {
        let repositories = Repository::around(&self);
        let tops = repositories.iter().map(|repository| &repository.top);
        for folder in tops.chain([&self.cwd, &self.state, &self.cache]) {
            self.distrust(folder);
        }
        Self { project: Project::among(&repositories, &self), ..self }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(std::ffi::OsStr::new(name))?.to_str()
    }

    /// `path` with `~` expanded, and relative to `base` if it is not absolute.
    pub fn expand(&self, path: &Path, base: &Path) -> PathBuf {
        let path = match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => base.join(path),
        };
        path.components().collect()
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

/// The first bytes of a file. It does not wait, even if a script has put a pipe there.
pub(crate) fn read_start(path: &Path, most: u64) -> Option<Vec<u8>> {
    let file =
        rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut bytes = Vec::new();
    File::from(file).take(most).read_to_end(&mut bytes).ok()?;
    Some(bytes)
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
    system_program(name).is_some()
}

/// Where it finds it.
pub(crate) fn system_program(name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return None;
    }
    let mut paths = SYSTEM_PATH.split(':').map(|folder| Path::new(folder).join(name));
    paths.find(|path| path.is_file() && is_system_path(&follow(path).end))
}
