//! The part of a sandbox that can be made before its run is known.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};
use rustix::system::uname;

use super::launcher::ID;
use super::protocol::{Accounting, Launch};
use crate::system::{NOT_PROGRAMS, PROGRAMS, SETTINGS, VERSIONED};
use crate::{HOME, Mount, Network, Spec, Tier, is_system_path};

/// What a sandbox for `spec` has before anything of the run's own: its limits, its network and the system's files.
pub(super) fn of(spec: &Spec, tier: Tier, accounting: Accounting) -> Launch {
    let mut mounts = Vec::new();
    for path in PROGRAMS.iter().map(Path::new).filter(|path| path.exists()) {
        mounts.push(match fs::read_link(path) {
            Ok(to) => Mount::link(path, to),
            Err(_) => Mount::read_only(path, path),
        });
    }
    let mut settings: Vec<PathBuf> = SETTINGS.iter().map(PathBuf::from).collect();
    for (parent, starts) in VERSIONED {
        let wanted = |name: &str| starts.iter().any(|start| name.starts_with(start));
        let items = fs::read_dir(parent).into_iter().flatten().flatten();
        settings.extend(
            items.filter(|item| item.file_name().to_str().is_some_and(wanted)).map(|item| item.path()),
        );
    }
    let (user, group, name) = match tier {
        Tier::Namespaces => (ID, ID, "skillcell".into()),
        Tier::Landlock => {
            (geteuid().as_raw(), getegid().as_raw(), uname().nodename().to_string_lossy().into_owned())
        }
    };
    let hosts = format!("127.0.0.1 localhost {name}\n::1 localhost\n");
    match spec.network {
        Network::Host => {
            settings.extend(["/etc/hosts", "/etc/resolv.conf", "/etc/gai.conf"].map(PathBuf::from))
        }
        Network::None | Network::Proxied => mounts.push(Mount::file("/etc/hosts", hosts)),
    }
    mounts.extend(settings.iter().filter(|path| path.exists()).map(|path| Mount::read_only(path, path)));
    mounts.extend([
        Mount::file(
            "/etc/passwd",
            format!("skillcell:x:{user}:{group}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
        ),
        Mount::file("/etc/group", format!("skillcell:x:{group}:\nnogroup:x:65534:\n")),
        Mount::file("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ]);
    let base = Spec { mounts, network: spec.network, limits: spec.limits, ..Spec::new([""; 0]) };
    Launch {
        spec: base,
        hidden: hidden(spec),
        accounting,
        tier,
        user: (geteuid().as_raw(), getegid().as_raw()),
    }
}

/// What to cover among the system's files.
fn hidden(spec: &Spec) -> Vec<PathBuf> {
    // A service account's home can be a system folder itself, such as /usr/sbin.
    let is_inside = |path: &&PathBuf| {
        is_system_path(path) && !crate::SYSTEM_PATH.split(':').any(|bin| Path::new(bin).starts_with(path))
    };
    NOT_PROGRAMS
        .iter()
        .map(PathBuf::from)
        .chain(spec.private.iter().filter(is_inside).cloned())
        .filter(|path| path.exists())
        .collect()
}
