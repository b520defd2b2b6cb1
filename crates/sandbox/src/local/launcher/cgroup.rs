//! A cgroup for one run, version 1 or 2, where the user may make one. It holds the program's tree but
//! not PID 1, which must survive running out of memory in order to report it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::process::Pid;

use super::procfs::field;
use super::{check, fork};
use crate::{Limit, Limits};

const MOUNT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "skillcell-";

/// The cgroups that count and limit one run's memory and processes.
pub(super) enum Cgroup {
    V1 { memory: Group, pids: Group },
    V2(Group),
}

impl Cgroup {
    pub(super) fn create(limits: &Limits) -> Option<Self> {
        let (memory_bytes, processes) = (limits.memory_bytes?, limits.process_ceiling());
        let (cgroup, settings) = match parents().as_slice() {
            [memory, pids] => (
                Self::V1 { memory: Group::create(memory).ok()?, pids: Group::create(pids).ok()? },
                [("memory.limit_in_bytes", memory_bytes), ("memory.memsw.limit_in_bytes", memory_bytes)],
            ),
            [both] => {
                (Self::V2(Group::create(both).ok()?), [("memory.max", memory_bytes), ("memory.swap.max", 0)])
            }
            _ => return None,
        };
        let (memory, pids) = cgroup.groups();
        let [(limit, bytes), (swap_limit, swap_bytes)] = settings;
        memory.write(limit, bytes).ok()?;
        // Absent where the kernel does not account for swap.
        _ = memory.write(swap_limit, swap_bytes);
        processes.map_or(Ok(()), |processes| pids.write("pids.max", processes)).ok()?;
        Some(cgroup)
    }

    fn groups(&self) -> (&Group, &Group) {
        match self {
            Self::V1 { memory, pids } => (memory, pids),
            Self::V2(both) => (both, both),
        }
    }

    pub(super) fn version(&self) -> u8 {
        if matches!(self, Self::V1 { .. }) { 1 } else { 2 }
    }

    /// Forks a child, which then calls [`Cgroup::join`]. Moving a whole process takes a global lock for
    /// many milliseconds, so version 2 starts the child inside and version 1 moves its one thread.
    pub(super) fn fork_into(&self) -> io::Result<Option<Pid>> {
        const CLONE_INTO_CGROUP: u64 = 1 << 33;
        let Self::V2(group) = self else { return fork() };
        // SAFETY: with no stack and no sharing flags this is `fork`, in a process with one thread.
        let pid = unsafe {
            let mut arguments: libc::clone_args = std::mem::zeroed();
            arguments.flags = CLONE_INTO_CGROUP;
            arguments.exit_signal = libc::SIGCHLD as u64;
            arguments.cgroup = group.folder.as_raw_fd() as u64;
            libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments))
        };
        Ok(Pid::from_raw(check(pid)? as i32))
    }

    pub(super) fn join(&self) -> io::Result<()> {
        match self {
            Self::V1 { memory, pids } => memory.write("tasks", 0).and_then(|()| pids.write("tasks", 0)),
            Self::V2(_) => Ok(()),
        }
    }

    pub(super) fn exceeded(&self, limits: &Limits) -> io::Result<Option<Limit>> {
        let (memory, pids) = self.groups();
        let events = memory.read(if self.version() == 1 { "memory.oom_control" } else { "memory.events" })?;
        let processes = pids.read("pids.current")?.trim().parse().unwrap_or(u64::MAX);
        Ok(if field(&events, "oom_kill ") > 0 {
            Some(Limit::Memory)
        } else {
            limits.processes.is_some_and(|most| processes > most).then_some(Limit::Processes)
        })
    }
}

/// One cgroup's folder, which is removed when this is dropped. It is held by descriptor, since the sandbox's root has
/// no `/sys`.
pub(super) struct Group {
    parent: OwnedFd,
    folder: OwnedFd,
    name: String,
}

impl Group {
    fn create(parent: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let parent = rustix::fs::open(parent, flags, Mode::empty())?;
        let name = format!("{PREFIX}{}", std::process::id());
        // An earlier launcher with this process id may have been killed.
        _ = rustix::fs::unlinkat(&parent, &name, AtFlags::REMOVEDIR);
        rustix::fs::mkdirat(&parent, &name, Mode::from_raw_mode(0o755))?;
        Ok(Self { folder: rustix::fs::openat(&parent, &name, flags, Mode::empty())?, parent, name })
    }

    fn open(&self, file: &str, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.folder, file, flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    fn write(&self, file: &str, value: u64) -> io::Result<()> {
        self.open(file, OFlags::WRONLY)?.write_all(value.to_string().as_bytes())
    }

    fn read(&self, file: &str) -> io::Result<String> {
        let mut text = String::new();
        self.open(file, OFlags::RDONLY)?.read_to_string(&mut text)?;
        Ok(text)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // What cannot be removed now is left to `sweep`.
        _ = rustix::fs::unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
    }
}

/// Where a run's groups go: one folder for version 2, and those for memory and pids for version 1.
fn parents() -> Vec<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = |controller: &str| {
        let path = membership
            .lines()
            .find_map(|line| line.split_once(':')?.1.strip_prefix(controller)?.strip_prefix(":/"))?;
        Some(Path::new(MOUNT).join(controller).join(path))
    };
    if let (Some(memory), Some(pids)) = (own("memory"), own("pids")) {
        return vec![memory, pids];
    }
    let Some(own) = own("") else { return Vec::new() };
    let read = |folder: &Path, file: &str| fs::read_to_string(folder.join(file)).unwrap_or_default();
    let delegates = |folder: &&Path| {
        let enabled = read(folder, "cgroup.subtree_control");
        enabled.contains("memory") && enabled.contains("pids")
    };
    // A version 2 group with processes cannot have limited children, so the run goes beside ours,
    // unless that would take it out from under a cap that the operator set.
    let capped = ["memory.max", "memory.high", "cpu.max"]
        .iter()
        .any(|file| read(&own, file).starts_with(char::is_numeric));
    own.ancestors().take(if capped { 1 } else { 2 }).find(delegates).map(Path::to_owned).into_iter().collect()
}

/// Removes the groups of launchers that were killed.
pub(super) fn sweep() {
    for item in parents().iter().filter_map(|parent| fs::read_dir(parent).ok()).flatten().flatten() {
        let name = item.file_name();
        if name
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX))
            .is_some_and(|pid| !Path::new("/proc").join(pid).exists())
        {
            _ = fs::remove_dir(item.path());
        }
    }
}
