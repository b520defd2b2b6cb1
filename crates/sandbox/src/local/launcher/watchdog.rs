//! Samples the whole process tree against its limits. It runs in the first process, from which the program
//! cannot hide.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::cgroup::Cgroup;
use super::disk::{self, DiskMeter};
use super::procfs::{Processes, field, folders_of, nameless_files};
use crate::local::protocol::{Base, Tier};
use crate::{Access, Limit, Limits, Mount, Spec};

const INTERVAL: Duration = Duration::from_millis(25);
/// While only what earlier runs have left is going. A cgroup holds the limits by itself meanwhile.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL_WITH_CGROUP: Duration = Duration::from_millis(200);
const SPARE_GROWTH_BYTES: u64 = 8 << 20;

/// Checks a run's memory, processes and disk at intervals.
pub(super) struct Watchdog<'a> {
    limits: Limits,
    tier: Tier,
    cgroup: Option<&'a Cgroup>,
    disk: Option<DiskMeter>,
    /// With namespaces, the top of the private folders, which are in memory.
    private: PathBuf,
    /// The most memory that a spare program may hold while it waits.
    allowance: Option<u64>,
    looked: Instant,
    due: Instant,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(
        base: &Base,
        cgroup: Option<&'a Cgroup>,
        disk: Option<DiskMeter>,
        private: PathBuf,
    ) -> Self {
        let looked = Instant::now();
        Self {
            limits: base.limits,
            tier: base.tier,
            cgroup,
            disk,
            private,
            allowance: None,
            looked,
            due: looked + INTERVAL,
        }
    }

    pub(super) fn due(&self, is_idle: bool) -> Instant {
        let idle = if self.cgroup.is_some() { IDLE_INTERVAL_WITH_CGROUP } else { IDLE_INTERVAL };
        if is_idle { self.due.max(self.looked + idle) } else { self.due }
    }

    /// From now on, what is written to this spec's binds counts as well.
    pub(super) fn count_too(&mut self, spec: &Spec) -> io::Result<()> {
        for mount in &spec.mounts {
            if let (Mount::Bind { source, access: Access::Writable, .. }, Some(disk)) =
                (mount, &mut self.disk)
                && source.exists()
            {
                disk.add(source.clone())?;
            }
        }
        Ok(())
    }

    /// The bytes of memory that a spare program holds. It may take a little more until it is released.
    pub(super) fn weigh(&mut self, tree: &mut dyn Processes) -> io::Result<u64> {
        let processes = folders_of(tree)?;
        let status = |process: &PathBuf| fs::read(process.join("status")).unwrap_or_default();
        let kib = |status: Vec<u8>| {
            ["RssAnon:", "VmSwap:", "RssShmem:"].map(|name| field(&String::from_utf8_lossy(&status), name))
        };
        let in_files = memory_files(&processes) + disk::used(&self.private)? + system_v_segments();
        let bytes = in_files + 1024 * processes.iter().map(status).flat_map(kib).sum::<u64>();
        self.allowance.get_or_insert(bytes + SPARE_GROWTH_BYTES);
        Ok(bytes)
    }

    /// The run of a spare program begins. What others have written while it waited is not its doing.
    pub(super) fn start_anew(&mut self) -> io::Result<()> {
        self.allowance = None;
        self.disk.as_mut().map_or(Ok(()), DiskMeter::start_anew)
    }

    pub(super) fn look(&mut self, tree: &mut dyn Processes) -> io::Result<Option<Limit>> {
        self.looked = Instant::now();
        if let Some(most) = self.allowance
            && self.weigh(tree)? > most
        {
            return Ok(Some(Limit::Memory));
        }
        let exceeded = match self.cgroup {
            Some(cgroup) => cgroup.exceeded(&self.limits)?,
            None => self.sample(&folders_of(tree)?)?,
        };
        // A large tree is sampled less often, to keep our share of a processor small.
        self.due = Instant::now() + (self.looked.elapsed() * 10).clamp(INTERVAL, INTERVAL * 8);
        let full = self.disk.as_mut().map_or(Ok(false), |disk| disk.exceeded(tree, false))?;
        Ok(exceeded.or(full.then_some(Limit::Disk)))
    }

    /// Catches what happened after the last sample.
    pub(super) fn last_look(&mut self, tree: &mut dyn Processes) -> io::Result<Option<Limit>> {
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
            in_files += disk::used(&self.private)? + system_v_segments();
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

fn memory_files(processes: &[PathBuf]) -> u64 {
    nameless_files(processes, |name, _| name.to_string_lossy().starts_with("/memfd:"))
}

fn system_v_segments() -> u64 {
    const RESIDENT_COLUMN: usize = 14;
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    table.lines().filter_map(|row| row.split_whitespace().nth(RESIDENT_COLUMN)?.parse::<u64>().ok()).sum()
}
