//! Finding the newest Python and Node takes hundreds of calls. So a run takes those that the last search found, if
//! they are still there, and the search is made again beside it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Environments;
use super::interpreter::{Finder, Program, Python};
use crate::config::BackendName;
use crate::task::locked;

const SEARCH_EVERY: Duration = Duration::from_secs(1);

/// The interpreters that the last search found.
#[derive(Default)]
pub(super) struct Recent(Arc<Mutex<Option<Found>>>);

/// The interpreters that were found last, and when.
#[derive(Clone)]
pub(super) struct Found {
    pub python: Option<Python>,
    pub node: Option<Program>,
    at: Instant,
}

impl Found {
    fn search(finder: &Finder<'_>) -> Self {
        let python = finder.find_pythons(true).into_iter().next();
        Self { python, node: finder.program("node"), at: Instant::now() }
    }
}

impl Environments {
    /// Makes a process's first search now, as while it waits for the disk.
    pub fn expect_interpreters(&self) {
        if self.config.backend == BackendName::Local {
            locked(&self.recent.0).get_or_insert_with(|| Found::search(&Finder::here(&self.host)));
        }
    }

    /// What is needed and was missing may just have been installed, so that is looked for at once.
    pub(super) fn interpreters(&self, finder: &Finder<'_>, needs_node: bool) -> Found {
        if finder.machine.is_some() {
            return Found::search(finder);
        }
        // Its folder may have become a workspace since.
        let is_there = |program: &Program| {
            program.path.metadata().is_ok_and(|file| file.len() == program.size)
                && finder.host.trusts(&program.path)
        };
        let is_good = |found: &&mut Found| {
            found.python.as_ref().is_some_and(|python| is_there(&python.program))
                && found.node.as_ref().map_or(!needs_node, is_there)
        };
        let mut recent = locked(&self.recent.0);
        let Some(found) = recent.as_mut().filter(is_good) else {
            return recent.insert(Found::search(finder)).clone();
        };
        if found.at.elapsed() > SEARCH_EVERY {
            found.at = Instant::now();
            let (host, recent) = (self.host.clone(), self.recent.0.clone());
            tokio::task::spawn_blocking(move || {
                let found = Found::search(&Finder::here(&host));
                *locked(&recent) = Some(found);
            });
        }
        found.clone()
    }
}
