//! The layouts of a lasting sandbox on the namespaces tier. Each is a mount namespace with a root of its own.
//!
//! The first process stays among the machine's mounts, from which it builds them, and only visits theirs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::thread::{self, LinkNameSpaceType, UnshareFlags};

use super::custody::Custody;
use super::mounting::{self as mnt, READ_ONLY};
use super::namespaces::{confine_spawner, enforce_landlock, root_device};
use super::places::{self, Places};
use super::root::{self, Root};
use super::spawner::Spawner;
use super::system::System;
use super::watch::Charge;
use super::{Step, exit};
use crate::Mount;
use crate::local::protocol::Failure;

/// How many layouts can have processes at once.
const MAX_LAYOUTS: usize = 64;

/// One layout that may still have processes.
pub(super) struct Layout {
    pub places: Places,
    namespace: File,
    root_device: u64,
}

/// What all the layouts of one sandbox are built from.
pub(super) struct Layouts<'a> {
    pub all: BTreeMap<u32, Layout>,
    system: &'a System,
    own_namespace: File,
    /// The file system of the private folders, which all layouts share.
    private: OwnedFd,
}

fn current_namespace() -> io::Result<File> {
    File::open("/proc/self/ns/mnt")
}

impl<'a> Layouts<'a> {
    pub fn new(system: &'a System, disk_bytes: Option<u64>) -> io::Result<Self> {
        // A file system has to be attached somewhere before its folders can be bound. Ours of `/proc` then covers it.
        let (private, proc) = (root::private_file_system(disk_bytes)?, mnt::fresh("proc", &[], READ_ONLY)?);
        for tree in [&private, &proc] {
            mnt::attach(tree, &mnt::open_source(Path::new("/proc"), false)?)?;
        }
        Ok(Self { all: BTreeMap::new(), system, own_namespace: current_namespace()?, private })
    }

    /// Our path for the top of the private folders.
    pub fn private_top(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.private.as_raw_fd()).into()
    }

    pub fn add(
        &mut self,
        charge: &Charge<'_>,
        number: u32,
        mounts: &[Mount],
        custody: &Custody,
    ) -> Result<Spawner, Failure> {
        if self.all.len() >= MAX_LAYOUTS {
            return Err(io::Error::other("too many earlier runs have left processes"))
                .step("start the program");
        }
        let private = root::private_folders(&self.private).basic("mount the private folders")?;
        // SAFETY: the flags leave out `FILES`, the one that could invalidate descriptors.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }.basic("create a mount namespace")?;
        let built = self.build(charge, mounts, private, custody).and_then(|layout| {
            let (writable, has_twin) = (Mount::writable_targets(mounts), layout.places.has_twin());
            let spawner = Spawner::fork(charge, number, |socket| {
                confine_spawner(charge, socket, has_twin)?;
                enforce_landlock(charge, writable)
            })?;
            Ok((layout, spawner))
        });
        self.go_back();
        let (layout, spawner) = built?;
        self.all.insert(number, layout);
        Ok(spawner)
    }

    fn build(
        &self,
        charge: &Charge<'_>,
        mounts: &[Mount],
        private: Vec<OwnedFd>,
        custody: &Custody,
    ) -> Result<Layout, Failure> {
        let places =
            Root::base(self.system, None, Some(private), charge.real_root)?.enter(self.system, mounts)?;
        let (namespace, root_device) =
            (current_namespace().step("keep the root")?, root_device().step("keep the root")?);
        places
            .uncovered(custody, root_device)
            .and_then(|spots| places::cover(&spots))
            .step("hide a protected path")?;
        Ok(Layout { places, namespace, root_device })
    }

    /// Covers what is to be hidden, in every layout.
    pub fn hide(&self, custody: &Custody) -> io::Result<()> {
        for layout in self.all.values() {
            let spots = layout.places.uncovered(custody, layout.root_device)?;
            if !spots.is_empty() {
                thread::move_into_link_name_space(layout.namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
                let covered = places::cover(&spots);
                self.go_back();
                covered?;
            }
        }
        Ok(())
    }

    /// If that fails, every host path would mean something that a program chose, so the sandbox ends.
    fn go_back(&self) {
        thread::move_into_link_name_space(self.own_namespace.as_fd(), Some(LinkNameSpaceType::Mount))
            .unwrap_or_else(|_| exit(1));
    }
}
