//! Keeps one tenant from taking every connection, or from filling the line for SQLite's only one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::task::locked;

/// Each tenant's line for the database.
pub(super) struct Turns {
    at_once: usize,
    lines: Mutex<HashMap<Arc<str>, Arc<Semaphore>>>,
}

impl Turns {
    pub fn new(at_once: usize) -> Self {
        Self { at_once, lines: Mutex::default() }
    }

    /// The permit must go to the thread that does the query, which goes on even if its caller is dropped.
    pub async fn take(&self, tenant: &Arc<str>) -> Option<OwnedSemaphorePermit> {
        let new = || Arc::new(Semaphore::new(self.at_once));
        let line = locked(&self.lines).entry(tenant.clone()).or_insert_with(new).clone();
        line.acquire_owned().await.ok()
    }
}
