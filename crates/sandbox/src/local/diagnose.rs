//! Says why a sandbox did not start and how to mend it, and what a started one enforces.

use std::path::Path;
use std::{fs, io};

use super::protocol::{Enforced, Failure, Tier};
use crate::{Error, Finding};

/// With `PROGRAM` in place of the executable's path.
const APPARMOR_PROFILE: &str = "abi <abi/4.0>, profile skillcell \"PROGRAM\" flags=(unconfined) { userns, }";
const FALLBACK_NEEDS: &str = "The Landlock tier needs x86-64, Linux 5.19 or later with Landlock on, a writable /tmp, and leave to trace its own children (`kernel.yama.ptrace_scope` of 0 or 1).";

pub(super) fn lost(error: io::Error) -> Error {
    if error.raw_os_error() == Some(libc::EPERM) {
        return Error {
            cause: "another sandbox around this process forbids it to talk to its launcher".into(),
            fix: "Run skillcell outside that sandbox. An agent can use skillcell's MCP tool `shell_exec`."
                .into(),
        };
    }
    Error {
        cause: format!("the sandbox's launcher failed: {error}"),
        fix: "Check that /proc is mounted and that the machine has memory and processes to spare.".into(),
    }
}

pub(super) fn refused(failure: &Failure) -> Error {
    let fix = if failure.basic {
        machine_fix(failure.errno)
    } else {
        "Check that the path exists and that its permissions let you use it. In a sandbox, root has no more \
         rights than a file's permissions give it."
            .into()
    };
    Error { cause: format!("could not {}: {}", failure.step, failure.cause), fix }
}

/// When no other tier was tried.
pub(super) fn refused_only(tier: Tier, failure: &Failure) -> Error {
    let error = refused(failure);
    match tier {
        Tier::Landlock if failure.basic => Error { fix: FALLBACK_NEEDS.into(), ..error },
        Tier::Namespaces if failure.is_refusal() => Error {
            cause: format!("{}, and the configuration forbids the Landlock tier", error.cause),
            ..error
        },
        _ => error,
    }
}

pub(super) fn refused_twice(first: &Failure, second: &Failure) -> Error {
    if !second.basic {
        return refused(second);
    }
    let (first, second) = (refused(first), refused(second));
    Error {
        cause: format!("{}; and without namespaces, {}", first.cause, second.cause),
        fix: format!("{} {FALLBACK_NEEDS}", first.fix),
    }
}

fn machine_fix(errno: Option<i32>) -> String {
    let is = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|text| text.trim() == value)
    };
    let markers = ["/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"];
    let is_in_container = markers.iter().any(|marker| Path::new(marker).exists());
    let is_restricted = is("kernel/apparmor_restrict_unprivileged_userns", "1");
    if errno == Some(libc::ENOSPC) || is("user/max_user_namespaces", "0") {
        "User namespaces are switched off or used up. Allow them: `sudo sysctl user.max_user_namespaces=16384`.".into()
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "User namespaces are switched off. Allow them: `sudo sysctl kernel.unprivileged_userns_clone=1`."
            .into()
    } else if is_in_container && is_restricted {
        "AppArmor restricts user namespaces, as on Ubuntu 24.04. On the engine's machine, which for Colima is behind \
         `colima ssh`, allow them: `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. A container also needs \
         `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`."
            .into()
    } else if is_in_container {
        "This container forbids user namespaces or a fresh /proc. With Docker, start it with `--security-opt \
         seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`, which \
         weakens the container's own boundary."
            .into()
    } else if is_restricted {
        let program = std::env::current_exe().unwrap_or_default();
        format!(
            "AppArmor restricts user namespaces. Allow them for this program alone: `echo '{}' | sudo tee \
             /etc/apparmor.d/skillcell && sudo apparmor_parser -r /etc/apparmor.d/skillcell`.",
            APPARMOR_PROFILE.replace("PROGRAM", &program.to_string_lossy())
        )
    } else {
        "Namespaces need Linux 5.12 or later, with seccomp and user namespaces allowed. They cannot be made inside \
         a chroot, or inside another sandbox that forbids them."
            .into()
    }
}

pub(super) fn findings(tier: Tier, enforced: Enforced) -> Vec<Finding> {
    let on = |name: &str, detail: &str| Finding { name: name.into(), enforced: true, detail: detail.into() };
    let off =
        |name: &str, detail: &str| Finding { name: name.into(), enforced: false, detail: detail.into() };
    let counted = match enforced.cgroup_version {
        Some(version) => format!("cgroup v{version}"),
        None => "sampled over the whole tree, as no cgroup is writable; a burst can overshoot".into(),
    };
    let landlock = match enforced.landlock_abi {
        0 => off("landlock", "off, or from before Linux 5.19; the namespaces alone confine files"),
        abi => on("landlock", &format!("ABI {abi}")),
    };
    let mut findings = match tier {
        Tier::Namespaces => vec![
            on("namespaces", "user, mount, pid, network, ipc, uts and cgroup"),
            on("network", "a private loopback interface, and the proxy for granted hosts"),
        ],
        Tier::Landlock => vec![
            off(
                "namespaces",
                "a tracer stands in for them, so file calls are slower, and UDP, netlink (listing interfaces), System V IPC, extended attributes and /dev/pts do not work",
            ),
            off(
                "host facts hidden",
                "a script can see the host's name, your user id, process numbers, mounts, and the real paths of its files",
            ),
            off(
                "kernel-held guards",
                "protected paths, file modes, signals and sockets are guarded by the tracer, not by the kernel",
            ),
            on("network", "no IP sockets; TCP on a private loopback, and the proxy for granted hosts"),
        ],
    };
    if !enforced.sees_calls {
        let why = "another seccomp listener is in the way, so only a program that obeys $HTTPS_PROXY reaches a granted host";
        findings.push(off("direct connections", why));
    }
    findings.extend([
        landlock,
        on("seccomp", "no new namespaces, mounts, tracing, keyrings, BPF or io_uring"),
        on("memory limit", &counted),
        on("process limit", &counted),
        on("disk limit", "sampled; a burst can overshoot"),
    ]);
    findings
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_printed_apparmor_profile_is_the_shipped_one() {
        let shipped = include_str!("../../../../deploy/apparmor/skillcell")
            .lines()
            .filter(|line| !line.starts_with('#'));
        let words: Vec<&str> = shipped.flat_map(str::split_whitespace).collect();
        assert_eq!(words.join(" "), super::APPARMOR_PROFILE.replace("PROGRAM", "/usr/local/bin/skillcell"));
    }
}
