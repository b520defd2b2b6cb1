//! What to run, and everything that it may see.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::GuardedNames;

/// A program to run in a sandbox, with all that it may see and use.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// The program, looked up on the `PATH` in `env`, and its arguments.
    pub argv: Vec<String>,
    /// The whole environment.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// Applied in order, on top of the system's programs and a private `/tmp`, `/dev/shm` and home.
    pub mounts: Vec<Mount>,
    /// Host paths that must stay out of sight even if they lie among the system's files.
    pub private: Vec<PathBuf>,
    pub network: Network,
    pub limits: Limits,
    /// After this long the sandbox kills the program by itself. The supervisor sets it, in case it is stopped meanwhile.
    pub lifetime: Option<Duration>,
    /// Without it, no other run ever gets the same sandbox.
    pub reuse: Option<Reuse>,
    /// With this the sandbox outlasts its programs. They share its processes, private folders and loopback, and each has
    /// its own mounts.
    pub lasting: Option<GuardedNames>,
    /// The program is started ahead of its run, and waits to be [released](crate::Control::release). In a sandbox of
    /// its own it can write to no bind but its home until then.
    pub is_spare: bool,
}

/// Leaves out the arguments, the variables and the mounted files, any of which can hold a secret.
impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spec")
            .field("network", &self.network)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

/// Says which runs may share a sandbox. A backend whose sandboxes are costly may give one to later runs for which
/// this is equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reuse {
    pub session: String,
    /// Stands for all that the run was granted.
    pub grant: String,
}

impl Spec {
    /// A program with the system's files only, no network and no limits.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let env =
            [("PATH", crate::SYSTEM_PATH), ("HOME", crate::HOME), ("LANG", "C.UTF-8"), ("USER", "skillcell")];
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            env: env.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            cwd: "/tmp".into(),
            mounts: Vec::new(),
            private: Vec::new(),
            network: Network::None,
            limits: Limits::default(),
            lifetime: None,
            reuse: None,
            lasting: None,
            is_spare: false,
        }
    }

    /// Whether a host folder is mounted in the place of this private one.
    #[cfg(target_os = "linux")]
    pub(crate) fn covers(&self, private: &str) -> bool {
        self.mounts.iter().any(|mount| {
            matches!(mount, Mount::Bind { target, .. } | Mount::Alias { target, .. } if target == Path::new(private))
        })
    }

    /// With only what says how its program starts.
    #[cfg(target_os = "linux")]
    pub(crate) fn program(&self) -> Self {
        let Self { argv, env, cwd, lifetime, is_spare, .. } = self;
        Self {
            env: env.clone(),
            cwd: cwd.clone(),
            lifetime: *lifetime,
            is_spare: *is_spare,
            ..Self::new(argv)
        }
    }

    /// Those that come with the watched binds.
    pub fn watched_guards(&self) -> crate::Guards {
        let mut all = crate::Guards::new();
        for mount in &self.mounts {
            if let Mount::Bind { source, guards, is_watched: true, .. } = mount {
                all.entry(source.clone()).or_default().extend_from_slice(guards);
            }
        }
        all
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.env.insert(name.into(), value.into());
    }
}

/// A file, folder or link that is put into a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mount {
    /// A host file or folder. If it `is_exact`, a link anywhere in the path of the source is an error.
    ///
    /// In a sandbox that lasts, the guards of a folder that `is_watched` hold by path, whatever the host puts there, and
    /// can be [changed](crate::Sandbox::guard).
    Bind {
        source: PathBuf,
        target: PathBuf,
        access: Access,
        guards: Vec<Guard>,
        is_exact: bool,
        is_watched: bool,
    },
    /// An earlier mount, with its guards, under a second path.
    Alias { of: PathBuf, target: PathBuf },
    /// A symbolic link, unless something is already there.
    Link { target: PathBuf, to: PathBuf },
    /// A read-only, executable file with this content.
    File {
        target: PathBuf,
        #[serde(with = "serde_bytes")]
        content: Vec<u8>,
    },
    /// The same, and it can also be new in a read-only folder such as `/usr/bin`. It is left out where the kernel cannot do that.
    Graft {
        target: PathBuf,
        #[serde(with = "serde_bytes")]
        content: Vec<u8>,
    },
    /// What a file that a guard hides seems to hold. It stays guarded. This is left out if no such file is there.
    StandIn {
        target: PathBuf,
        #[serde(with = "serde_bytes")]
        content: Vec<u8>,
        mode: u32,
    },
}

impl Mount {
    pub fn read_only(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Self {
        Self::bind(source.as_ref(), target.as_ref(), Access::ReadOnly)
    }

    pub fn fixed(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Self {
        Self::bind(source.as_ref(), target.as_ref(), Access::Fixed)
    }

    pub fn writable(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Self {
        Self::bind(source.as_ref(), target.as_ref(), Access::Writable)
    }

    pub fn link(target: impl Into<PathBuf>, to: impl Into<PathBuf>) -> Self {
        Self::Link { target: target.into(), to: to.into() }
    }

    pub fn file(target: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        Self::File { target: target.into(), content: content.into() }
    }

    /// Where host files can be written, by their paths inside.
    #[cfg(target_os = "linux")]
    pub(crate) fn writable_targets(mounts: &[Self]) -> Vec<PathBuf> {
        let target = |mount: &Self| match mount {
            Self::Bind { target, access: Access::Writable, .. } => Some(target.clone()),
            _ => None,
        };
        mounts.iter().filter_map(target).collect()
    }

    fn bind(source: &Path, target: &Path, access: Access) -> Self {
        Self::Bind {
            source: source.to_owned(),
            target: target.to_owned(),
            access,
            guards: Vec::new(),
            is_exact: false,
            is_watched: false,
        }
    }
}

/// Whether a program may change a mounted file or folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    ReadOnly,
    /// Read-only, and nothing in the source ever changes, so a copy of it stays good.
    Fixed,
    Writable,
}

/// A path inside a bind that is shielded. Neither it nor a folder above it can be renamed or removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    /// Relative to the bind. Not a `PathBuf`, which serde refuses unless it is UTF-8.
    pub path: OsString,
    pub shield: Shield,
}

/// How a guarded path is protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Shield {
    ReadOnly,
    /// A file cannot be opened, and a folder looks empty.
    Hidden,
}

/// What a sandbox can connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// A private loopback interface only.
    None,
    /// The same, with the supervisor's proxy on its [`PROXY_PORT`](crate::PROXY_PORT). It also gets every TCP connection
    /// that no server in the sandbox would answer.
    Proxied,
    /// The host's network, on the local backend only, for trusted programs that fetch packages. Never for a skill's or a package's code.
    Host,
}

/// The most that a run may use. Each limit covers the whole process tree; `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: Option<u64>,
    /// Processes and threads.
    pub processes: Option<u64>,
    /// What the run may add. With 0 it can only remove from its writable binds, and has a little room in `/tmp`.
    pub disk_bytes: Option<u64>,
    pub cpus: Option<usize>,
}

#[cfg(target_os = "linux")]
impl Limits {
    pub(crate) fn only_removes(&self) -> bool {
        self.disk_bytes == Some(0)
    }

    /// What may be added where the program can write.
    pub(crate) fn room(&self) -> Option<u64> {
        if self.only_removes() { Some(8 << 20) } else { self.disk_bytes }
    }

    /// Where the kernel refuses to fork: a little over the limit, so that a sample sees it passed.
    pub(crate) fn process_ceiling(&self) -> Option<u64> {
        self.processes.map(|limit| limit.saturating_add(8).min(1 << 22))
    }
}
