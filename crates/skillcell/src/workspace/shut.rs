//! Folders that a survey may not list.
//!
//! A script can shut any folder of the user's with `chmod`, and the links in it would then go unseen. So a survey opens
//! such a folder while it looks, shuts it again, and hides it from the run.

use std::io;
use std::sync::Mutex;

use skillcell_tree::{Folder, Trail};

use super::shields::MAX_PATH_BYTES;
use crate::task::locked;

/// It also ends a contest with a script that shuts one folder again and again.
const MAX_SHUT: usize = 20_000;

/// The shut folders that one survey has met, each with its mode if the survey has opened it.
#[derive(Debug, Default)]
pub(super) struct ShutFolders(Mutex<Vec<(Trail, Option<u32>)>>);

impl ShutFolders {
    /// Returns whether it is open now. If we cannot change its mode, no script can have shut it either.
    pub fn open(&self, trail: &Trail, folder: &Folder) -> io::Result<bool> {
        let mode = folder.own_status()?.mode;
        let is_ours = folder.set_own_mode(mode | 0o500).is_ok();
        let mut folders = locked(&self.0);
        if folders.len() >= MAX_SHUT || trail.bytes() > MAX_PATH_BYTES {
            return Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                "it has too many shut folders, or one that is too deep",
            ));
        }
        folders.push((trail.clone(), is_ours.then_some(mode)));
        Ok(is_ours)
    }

    /// Gives each its mode back, and returns them all.
    pub fn shut_again(&self, top: &Folder) -> Vec<Trail> {
        let mut folders = std::mem::take(&mut *locked(&self.0));
        folders.sort_by_key(|(trail, _)| std::cmp::Reverse(trail.depth()));
        for (trail, mode) in &folders {
            if let Some(mode) = mode {
                _ = top.reach(&trail.to_path()).and_then(|folder| folder.set_own_mode(*mode));
            }
        }
        folders.into_iter().rev().map(|(trail, _)| trail).collect()
    }
}
