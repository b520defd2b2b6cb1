//! The last steps before the program: limits, no capabilities, seccomp. Each tier adds Landlock.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets, CpuSet};

use super::watch::Charge;
use super::{Step, exit, syscalls};
use crate::local::protocol::{Failure, Tier};
use crate::{Limits, Spec};

/// Returns what [`syscalls::filter`] does.
pub(super) fn apply(charge: &Charge<'_>, has_clerk: bool) -> Result<Option<OwnedFd>, Failure> {
    process::setsid().basic("start a session")?;
    limit(&charge.base.limits, charge.base.tier).basic("set resource limits")?;
    drop_privileges().basic("drop capabilities")?;
    syscalls::filter(charge, has_clerk).basic("apply the seccomp filter")
}

/// Returns only if the program has not started.
pub(super) fn execute(spec: &Spec, [stdin, stdout, stderr]: [OwnedFd; 3]) -> Result<(), Failure> {
    process::chdir(&spec.cwd).step(format_args!("enter {}", spec.cwd.display()))?;
    unblock_signals();

    let (program, arguments) =
        spec.argv.split_first().ok_or(io::ErrorKind::InvalidInput).step("find a program")?;
    let mut complaints = std::fs::File::from(stderr.try_clone().step("keep standard error")?);
    #[expect(clippy::disallowed_methods, reason = "this is inside the sandbox")]
    let error = Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(&spec.env)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .exec();
    // As a shell would say it.
    let missing = error.kind() == io::ErrorKind::NotFound;
    _ = writeln!(
        complaints,
        "{program}: {}",
        if missing { "command not found".into() } else { error.to_string() }
    );
    exit(if missing { 127 } else { 126 })
}

fn limit(limits: &Limits, tier: Tier) -> io::Result<()> {
    let set = |resource, value: u64| {
        let value = Some(value.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        process::setrlimit(resource, Rlimit { current: value, maximum: value })
    };
    set(Resource::Core, 0)?;
    // Without a user namespace, or before Linux 5.14, this would count all the user's processes.
    if let Some(processes) = limits.process_ceiling()
        && tier == Tier::Namespaces
        && kernel_version() >= (5, 14)
    {
        set(Resource::Nproc, processes)?;
    }
    choose_processors(limits)
}

/// A child that chooses again gets the same ones.
pub(super) fn choose_processors(limits: &Limits) -> io::Result<()> {
    if let Some(count) = limits.cpus {
        let allowed = thread::sched_getaffinity(None)?;
        let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
        // Starting from the processor that the scheduler chose spreads concurrent runs.
        let first = allowed.iter().position(|cpu| *cpu == thread::sched_getcpu()).unwrap_or_default();
        let mut chosen = CpuSet::new();
        for cpu in allowed.iter().cycle().skip(first).take(count.min(allowed.len())) {
            chosen.set(*cpu);
        }
        thread::sched_setaffinity(None, &chosen)?;
    }
    Ok(())
}

pub(super) fn kernel_version() -> (u32, u32) {
    let name = rustix::system::uname();
    let release = name.release().to_string_lossy();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or_default());
    (numbers.next().unwrap_or_default(), numbers.next().unwrap_or_default())
}

pub(super) fn drop_privileges() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}

fn unblock_signals() {
    // SAFETY: all zeros is the empty signal set.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
}
