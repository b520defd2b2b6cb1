//! Stands in for the alarm where there is no inotify. A sandbox there is a remote one, whose files come and go only with
//! its runs, so it is enough to take every run for a change.

use std::path::{Path, PathBuf};

use super::patrol::Changes;
use crate::error::Result;

/// An alarm that never rings.
pub(super) struct Alarm;

impl Alarm {
    pub fn new() -> Result<Self> {
        Ok(Self)
    }

    pub fn watch(&self, _: &Path, _: impl Iterator<Item = PathBuf>) -> Result<bool> {
        Ok(false)
    }

    pub async fn rung(&self) {
        std::future::pending().await
    }

    pub fn changes(&self) -> Changes {
        Changes { has_any: true, arrivals: Vec::new() }
    }
}
