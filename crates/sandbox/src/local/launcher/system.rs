//! The system's files, as every sandbox has them before anything of its run's own.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::ID;
use crate::local::protocol::{Base, RESOLVER};
use crate::system::{NOT_PROGRAMS, PROGRAMS, SETTINGS, VERSIONED};
use crate::{HOME, Mount, Network, SYSTEM_PATH, Tier, is_system_path};

/// The system's files that a sandbox is shown, and those among them that are hidden.
#[derive(Default)]
pub(super) struct System {
    pub mounts: Vec<Mount>,
    /// Paths among these to cover.
    pub hidden: Vec<PathBuf>,
    /// Every path that was looked at, with what was there.
    seen: Vec<(PathBuf, Option<Identity>)>,
}

/// What tells whether a file has been replaced: its device, inode and change time.
type Identity = (u64, u64, i64, i64);

fn identity(path: &Path) -> Option<Identity> {
    path.metadata().ok().map(|file| (file.dev(), file.ino(), file.ctime(), file.ctime_nsec()))
}

impl System {
    /// Call it before leaving the machine's namespaces.
    pub fn find(base: &Base) -> Self {
        let mut system = Self::default();
        system.add_programs();
        system.add_settings(base.network);
        system.add_names(base);
        system.hide(&base.private);
        system
    }

    /// Whether finding it again would give the same.
    pub fn is_current(&self) -> bool {
        self.seen.iter().all(|(path, was)| identity(path) == *was)
    }

    fn has(&mut self, path: &Path) -> bool {
        let found = identity(path);
        self.seen.push((path.to_owned(), found));
        found.is_some()
    }

    fn add_programs(&mut self) {
        for path in PROGRAMS.iter().map(Path::new) {
            if self.has(path) {
                self.mounts.push(match fs::read_link(path) {
                    Ok(to) => Mount::link(path, to),
                    Err(_) => Mount::read_only(path, path),
                });
            }
        }
    }

    fn add_settings(&mut self, network: Network) {
        let mut settings: Vec<PathBuf> = SETTINGS.iter().map(PathBuf::from).collect();
        for (parent, starts) in VERSIONED {
            let wanted = |name: &str| starts.iter().any(|start| name.starts_with(start));
            let items = self.has(Path::new(parent)).then(|| fs::read_dir(parent).ok()).flatten();
            let items = items.into_iter().flatten().flatten();
            settings.extend(
                items.filter(|item| item.file_name().to_str().is_some_and(wanted)).map(|item| item.path()),
            );
        }
        if network == Network::Host {
            settings.extend(["/etc/hosts", "/etc/resolv.conf", "/etc/gai.conf"].map(PathBuf::from));
        }
        settings.retain(|path| self.has(path));
        self.mounts.extend(settings.iter().map(|path| Mount::read_only(path, path)));
    }

    /// Of the user, the group and the machine.
    fn add_names(&mut self, base: &Base) {
        let ((user, group), name) = match base.tier {
            Tier::Namespaces => ((ID, ID), "skillcell".into()),
            Tier::Landlock => (base.user, rustix::system::uname().nodename().to_string_lossy().into_owned()),
        };
        if base.network != Network::Host {
            self.mounts
                .push(Mount::file("/etc/hosts", format!("127.0.0.1 localhost {name}\n::1 localhost\n")));
        }
        if base.network == Network::Proxied {
            // The Landlock tier has no datagrams.
            let options = if base.tier == Tier::Landlock { "options use-vc\n" } else { "" };
            self.mounts
                .push(Mount::file("/etc/resolv.conf", format!("nameserver {}\n{options}", RESOLVER.ip())));
        }
        self.mounts.extend([
            Mount::file(
                "/etc/passwd",
                format!("skillcell:x:{user}:{group}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
            ),
            Mount::file("/etc/group", format!("skillcell:x:{group}:\nnogroup:x:65534:\n")),
            Mount::file("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
        ]);
    }

    fn hide(&mut self, private: &[PathBuf]) {
        // A service account's home can be a system folder itself, such as /usr/sbin.
        let is_inside = |path: &&PathBuf| {
            is_system_path(path) && !SYSTEM_PATH.split(':').any(|bin| Path::new(bin).starts_with(path))
        };
        for path in NOT_PROGRAMS.iter().map(PathBuf::from).chain(private.iter().filter(is_inside).cloned()) {
            if self.has(&path) {
                self.hidden.push(path);
            }
        }
    }
}
