//! The names in ignored folders, kept from one run to the next, so that a large one is not listed each time.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use skillcell_tree::{Folder, Status};

use super::names::Names;
use crate::cache::write_whole;
use crate::stamp::Stamp;

/// Listing fewer entries than this again takes less time than writing them down.
const WORTH_SAVING: usize = 1_000;

/// The names of a workspace's folders by their stamps, which change whenever the names do.
#[derive(Default)]
pub(super) struct NameCache {
    /// The file, and the device of the only folders that it may hold. `None` where stamps cannot be relied on.
    place: Option<(PathBuf, u64)>,
    names: HashMap<Stamp, Arc<Names>>,
}

impl NameCache {
    /// Empty if the file is missing or damaged.
    pub fn load(file: PathBuf, top: &Folder) -> Self {
        match top.own_status() {
            Ok(status) if top.has_sure_times() => {
                let saved = std::fs::read(&file).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
                Self { names: saved.unwrap_or_default(), place: Some((file, status.device)) }
            }
            _ => Self::default(),
        }
    }

    /// Whether it may hold the names of this folder.
    pub fn covers(&self, folder: &Status) -> bool {
        self.place.as_ref().is_some_and(|(_, device)| *device == folder.device)
    }

    pub fn get(&self, stamp: &Stamp) -> Option<Arc<Names>> {
        self.names.get(stamp).cloned()
    }

    /// Replaces what it holds. If that fails, the next survey only takes longer.
    pub fn save(&self, current: &[(Stamp, Arc<Names>)]) {
        let new = current.iter().filter(|(stamp, _)| !self.names.contains_key(stamp));
        if let Some((file, _)) = &self.place
            && new.map(|(_, names)| names.count).sum::<usize>() >= WORTH_SAVING
            && let Ok(bytes) = postcard::to_stdvec(current)
        {
            _ = write_whole(file, &bytes);
        }
    }
}
