//! The machine as the runtime found it when it was built: variables, folders, and where our files go.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use crate::error::{At, Error, ErrorCode, Result};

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

/// Where an absolute path leads.
pub(crate) struct Route {
    /// Each link on the way, in order, with what it holds.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Free of links. It need not exist.
    pub end: PathBuf,
}

impl Route {
    /// Whether it ends in or above the folder, or goes by a link in it.
    pub fn touches(&self, folder: &Path) -> bool {
        folder.starts_with(&self.end)
            || self.links.iter().map(|(link, _)| link).chain([&self.end]).any(|path| path.starts_with(folder))
    }
}

pub(crate) fn follow(path: &Path) -> Route {
    let parts =
        |path: &Path| path.components().rev().map(|part| PathBuf::from(part.as_os_str())).collect::<Vec<_>>();
    let mut route = Route { links: Vec::new(), end: PathBuf::new() };
    let mut ahead = parts(path);
    while let Some(part) = ahead.pop() {
        match part.components().next() {
            Some(Component::ParentDir) => _ = route.end.pop(),
            Some(Component::CurDir) | None => {}
            Some(Component::RootDir) => route.end.push(part),
            _ => {
                route.end.push(part);
                if let Some(to) = route.end.read_link().ok().filter(|_| route.links.len() < 40) {
                    ahead.extend(parts(&to));
                    route.links.push((route.end.clone(), to));
                    route.end.pop();
                }
            }
        }
    }
    route
}

/// Makes a folder, and any above it, that only this user can enter.
pub(crate) fn make_private_folder(path: &Path) -> Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)
}

/// Runs file-system work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

pub(crate) async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The async runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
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

/// A panic elsewhere leaves none of our shared values half changed.
pub(crate) fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
