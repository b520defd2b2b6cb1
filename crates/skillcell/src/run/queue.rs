//! Makes runs wait: for their turn in a runtime, a tenant or a session, and for a store that is away.

use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

use crate::error::{Error, ErrorCode, Result};
use crate::runtime::Runtime;
use crate::session::Session;

const OUTAGE: Duration = Duration::from_secs(180);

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
        let takes_turns = self.server.is_some() && self.store.is_shared();
        if takes_turns {
            self.store.line_up(run.into(), session.id().into()).await?;
            while let ahead @ 1.. =
                self.through_outage(|| self.store.in_line(session.id().into(), Some(run.into()))).await?
            {
                waiting();
                sleep(Duration::from_millis(50 * ahead.min(20) as u64)).await;
            }
        }
        self.through_outage(|| session.refresh(takes_turns)).await
    }

    /// A server's run waits much longer for the database or the bucket than a request does.
    pub(super) async fn through_outage<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let (started, waits) =
            (Instant::now(), self.server.is_some() && (self.store.is_shared() || self.bucket.is_some()));
        loop {
            match attempt().await {
                Err(error)
                    if error.code == ErrorCode::StorageFailed && waits && started.elapsed() < OUTAGE =>
                {
                    sleep(Duration::from_secs(2)).await
                }
                done => return done,
            }
        }
    }
}
