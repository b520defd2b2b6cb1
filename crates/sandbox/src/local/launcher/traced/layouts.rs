//! The views of one sandbox. Each is a layout of mounts, and has a folder of its own in the scratch folder.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use skillcell_tree::Folder;

use super::super::Step;
use super::super::custody::Custody;
use super::super::landlock::Reach;
use super::super::system::System;
use super::view::View;
use crate::local::protocol::{Base, Failure};
use crate::{Guarding, Mount, Spec};

/// How many layouts can have processes at once.
const MAX_LAYOUTS: usize = 64;

/// The views that may still have processes, and what new ones are built from.
pub(super) struct Layouts<'a> {
    pub views: BTreeMap<u32, View>,
    pub custody: Custody,
    /// Those that get no further program.
    pub retired: BTreeSet<u32>,
    /// What a program starts with.
    pub umask: Mode,
    pub lasts: bool,
    system: &'a System,
    scratch: &'a Path,
}

impl<'a> Layouts<'a> {
    pub fn new(system: &'a System, scratch: &'a Path, spec: &Spec, umask: Mode) -> Self {
        let mut custody = Custody::new(spec.lasting.clone().unwrap_or_default());
        custody.guard(spec.watched_guards(), Guarding::Add);
        let (views, retired) = Default::default();
        Self { views, custody, retired, umask, lasts: spec.lasting.is_some(), system, scratch }
    }

    /// The folder of the private loopback.
    pub fn sockets(&self) -> PathBuf {
        self.scratch.join("net")
    }

    pub fn build(&mut self, number: u32, mounts: &[Mount]) -> Result<View, Failure> {
        if self.views.len() >= MAX_LAYOUTS {
            return Err(io::Error::other("too many earlier runs have left processes"))
                .step("start the program");
        }
        let built = View::build(self.system, mounts, &self.folder(number), &self.custody);
        built.inspect_err(|_| self.remove(number))
    }

    /// What Landlock lets a view's programs do.
    pub fn reach(&self, view: &View, base: &Base) -> Reach {
        let mut reach = Reach { sockets: vec![self.sockets()], has_siblings: base.lasts, ..view.reach() };
        if base.limits.only_removes() {
            (reach.write, reach.remove) =
                reach.write.into_iter().partition(|path| path.starts_with(self.scratch));
        }
        reach
    }

    /// Removes the retired ones that are not `in_use`.
    pub fn tidy(&mut self, in_use: &BTreeSet<u32>) {
        for number in &self.retired - in_use {
            self.retired.remove(&number);
            self.views.remove(&number);
            self.remove(number);
        }
    }

    pub fn apply_guards(&mut self) -> io::Result<()> {
        self.views.values_mut().try_for_each(|view| view.guard_anew(&self.custody))
    }

    fn folder(&self, number: u32) -> PathBuf {
        self.scratch.join(number.to_string())
    }

    /// What stays goes with the scratch folder.
    fn remove(&self, number: u32) {
        _ = Folder::holding(&self.folder(number))
            .and_then(|(parent, name)| skillcell_tree::remove(&parent, name));
    }
}
