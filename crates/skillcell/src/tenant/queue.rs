//! Makes runs wait for their turn.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{Error, ErrorCode, Result};

/// Lets a fixed number of runs go at once, and a fixed number wait.
pub(crate) struct Queue {
    running: Semaphore,
    /// Those that run and those that wait.
    admitted: Semaphore,
    /// How many permits those two have in all.
    most: (usize, usize),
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
        let most = (running as usize, running as usize + waiting as usize);
        Self { running: Semaphore::new(most.0), admitted: Semaphore::new(most.1), most }
    }

    /// How many run, and how many wait.
    pub fn counts(&self) -> (usize, usize) {
        let running = self.most.0 - self.running.available_permits();
        (running, (self.most.1 - self.admitted.available_permits()).saturating_sub(running))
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
