//! Samples the whole process tree against its limits. It runs in the first process, from which the program
//! cannot hide.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cgroup::Cgroup;
use super::disk::{self, DiskMeter};
use super::watch::Tree;
use crate::local::protocol::{Launch, Tier};
use crate::{Limit, Limits};

const INTERVAL: Duration = Duration::from_millis(25);

/// Where the kernel refuses to fork: a little over the limit, so that a sample sees it passed.
pub(super) fn process_ceiling(limit: u64) -> u64 {
    limit.saturating_add(8).min(1 << 22)
}

pub(super) struct Watchdog<'a> {
    limits: Limits,
    tier: Tier,
    cgroup: Option<&'a Cgroup>,
    disk: Option<DiskMeter>,
    due: Instant,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(launch: &Launch, cgroup: Option<&'a Cgroup>, disk: Option<DiskMeter>) -> Self {
        Self { limits: launch.spec.limits, tier: launch.tier, cgroup, disk, due: Instant::now() + INTERVAL }
    }

    pub(super) fn due(&self) -> Instant {
        self.due
    }

    pub(super) fn look(&mut self, tree: &mut dyn Tree) -> io::Result<Option<Limit>> {
        let started = Instant::now();
        let exceeded = match self.cgroup {
            Some(cgroup) => cgroup.exceeded(&self.limits)?,
            None => self.sample(&folders_of(tree)?)?,
        };
        // A large tree is sampled less often, to keep our share of a processor small.
        self.due = Instant::now() + (started.elapsed() * 10).clamp(INTERVAL, INTERVAL * 8);
        let full = self.disk.as_mut().map_or(Ok(false), |disk| disk.exceeded(tree, false))?;
        Ok(exceeded.or(full.then_some(Limit::Disk)))
    }

    /// Catches what happened after the last sample.
    pub(super) fn last_look(&mut self, tree: &mut dyn Tree) -> io::Result<Option<Limit>> {
        let exceeded = self.cgroup.map_or(Ok(None), |cgroup| cgroup.exceeded(&self.limits))?;
        let full = self.disk.as_mut().map_or(Ok(false), |disk| disk.exceeded(tree, true))?;
        Ok(exceeded.or(full.then_some(Limit::Disk)))
    }

    fn sample(&self, processes: &[PathBuf]) -> io::Result<Option<Limit>> {
        // A process can give itself a name that is not UTF-8.
        let read = |file: PathBuf| fs::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let total = |texts: &[String], fields: &[&[&str]]| -> Vec<u64> {
            let sum = |names: &&[&str]| {
                texts.iter().flat_map(|text| names.iter().map(|name| field(text, name))).sum()
            };
            fields.iter().map(sum).collect()
        };
        let statuses: Vec<String> =
            processes.iter().map(|process| read(process.join("status")).unwrap_or_default()).collect();
        let status = total(&statuses, &[&["Threads:"], &["RssAnon:"], &["VmSwap:"], &["RssShmem:"]]);
        if self.limits.processes.is_some_and(|most| status[0] > most) {
            return Ok(Some(Limit::Processes));
        }
        let Some(most) = self.limits.memory_bytes else { return Ok(None) };
        // Shared memory shows in processes while it is mapped, and in its files whether mapped or not.
        let mut in_files = memory_files(processes);
        if self.tier == Tier::Namespaces {
            in_files += disk::used(Path::new("/"))? + system_v_segments();
        }
        let over = |kib: &[u64]| (kib[0] + kib[1]) * 1024 + in_files.max(kib[2] * 1024) > most;
        // Resident sizes count a page once per process that shares it, so the exact figure decides.
        // A process that hides it is counted by its resident size.
        let exact = || {
            let texts = processes.iter().zip(&statuses).map(|(process, status)| {
                read(process.join("smaps_rollup")).unwrap_or_else(|_| status.clone())
            });
            total(
                &texts.collect::<Vec<_>>(),
                &[&["Pss_Anon:", "RssAnon:"], &["SwapPss:", "VmSwap:"], &["Pss_Shmem:", "RssShmem:"]],
            )
        };
        Ok((over(&status[1..]) && over(&exact())).then_some(Limit::Memory))
    }
}

/// The number after `name` on the line that starts with it; 0 if there is none.
pub(super) fn field(text: &str, name: &str) -> u64 {
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
        .unwrap_or_default()
}

/// A `/proc` folder for each process. If a main thread has exited, it is a live thread's.
pub(super) fn folders_of(tree: &mut dyn Tree) -> io::Result<Vec<PathBuf>> {
    let alive = |folder: &PathBuf| fs::read_link(folder.join("exe")).is_ok();
    let live_thread = |process: PathBuf| {
        if alive(&process) {
            return process;
        }
        let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
        threads.map(|thread| thread.path()).find(alive).unwrap_or(process)
    };
    Ok(tree.processes()?.into_iter().map(|pid| live_thread(format!("/proc/{pid}").into())).collect())
}

/// The bytes in open files that have no name, of those whose link text and metadata are `wanted`.
pub(super) fn nameless_files(processes: &[PathBuf], wanted: impl Fn(&Path, &Metadata) -> bool) -> u64 {
    let open =
        processes.iter().filter_map(|process| fs::read_dir(process.join("fd")).ok()).flatten().flatten();
    let sizes = open.filter_map(|item| {
        let file = fs::metadata(item.path()).ok().filter(|file| file.is_file() && file.nlink() == 0)?;
        wanted(&fs::read_link(item.path()).ok()?, &file)
            .then(|| ((file.dev(), file.ino()), file.blocks() * 512))
    });
    sizes.collect::<BTreeMap<_, _>>().values().sum()
}

fn memory_files(processes: &[PathBuf]) -> u64 {
    nameless_files(processes, |name, _| name.to_string_lossy().starts_with("/memfd:"))
}

fn system_v_segments() -> u64 {
    const RESIDENT_COLUMN: usize = 14;
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    table.lines().filter_map(|row| row.split_whitespace().nth(RESIDENT_COLUMN)?.parse::<u64>().ok()).sum()
}
