//! Bounds how many runs a runtime or a tenant has going, and how many wait for a turn.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{Error, ErrorCode, Result};
use crate::runtime::Runtime;
use crate::session::Session;

pub(crate) struct Queue {
    running: Semaphore,
    /// Those that run and those that wait.
    admitted: Semaphore,
}

fn full() -> Error {
    Error::new(
        ErrorCode::Overloaded,
        "Too many runs are going or waiting.",
        "Wait for some to end, or cancel them; then try again.",
    )
}

impl Queue {
    pub fn new(running: u32, waiting: u32) -> Self {
        Self {
            running: Semaphore::new(running as usize),
            admitted: Semaphore::new(running as usize + waiting as usize),
        }
    }

    /// Refuses at once if too many are waiting.
    pub fn admit(&self) -> Result<SemaphorePermit<'_>> {
        self.admitted.try_acquire().map_err(|_| full())
    }

    /// First come, first served.
    pub async fn turn(&self, waiting: impl FnOnce()) -> Result<SemaphorePermit<'_>> {
        if self.running.available_permits() == 0 {
            waiting();
        }
        self.running.acquire().await.map_err(|_| full())
    }
}

impl Runtime {
    /// With replicas, waits until the session's earlier runs have ended, wherever they are. So its workspace and its
    /// sandbox are one run's at a time.
    pub(super) async fn take_turn(&self, run: &str, session: &Session, waiting: impl Fn()) -> Result<()> {
        if self.server.is_some() && self.store.is_shared() {
            self.store.line_up(run.into(), session.id().into()).await?;
            while let ahead @ 1.. = self.store.in_line(session.id().into(), Some(run.into())).await? {
                waiting();
                tokio::time::sleep(Duration::from_millis(50 * ahead.min(20) as u64)).await;
            }
        }
        session.refresh().await
    }
}
