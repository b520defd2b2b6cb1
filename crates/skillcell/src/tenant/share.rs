//! One tenant's share of a server's memory and threads. Nothing in it is common to tenants, so one that uses its
//! share up delays only itself.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::error::{Error, ErrorCode, Result};

/// What a string takes in memory besides its text.
pub(crate) const STRING_BYTES: usize = 56;
/// How many pieces of a tenant's work go on at once. Waiting for a client or a run is not work.
const TURNS: usize = 4;
/// So little is always granted, since the number of requests and runs bounds its sum.
const SMALL_BYTES: usize = 128 << 10;
/// Longer than a tool's call holds its arguments.
const PATIENCE: Duration = Duration::from_secs(60);

/// What memory is held for. Each has a budget of its own, and they are taken in this order, before any turn. So
/// nothing waits for what a waiter behind it holds.
#[derive(Clone, Copy)]
pub enum Budget {
    /// The text of JSON bodies that are arriving.
    Bodies,
    /// What requests are parsed into, and what is loaded to answer them.
    Requests,
    /// The arguments and plans of runs that are going or waiting.
    Runs,
    /// Replies that their clients have not taken yet.
    Replies,
}

impl Budget {
    fn bytes(self) -> usize {
        match self {
            Self::Bodies => 32 << 20,
            Self::Requests | Self::Runs => 96 << 20,
            Self::Replies => 48 << 20,
        }
    }

    fn exhausted(self) -> Error {
        let (what, hint) = match self {
            Self::Bodies | Self::Requests => ("large requests under way", "Try again shortly."),
            Self::Runs => (
                "runs with long arguments, large scripts or large skills",
                "Wait for some to end, or pass data on standard input.",
            ),
            Self::Replies => ("large replies that have not been read", "Read or close them, and try again."),
        };
        Error::new(ErrorCode::Overloaded, format!("The tenant has too many {what}."), hint)
    }
}

/// A handle on a tenant's share. Where there is no tenant, it grants everything.
#[derive(Clone)]
pub struct Share(Option<Arc<Limited>>);

/// What one tenant is using of each budget.
struct Limited {
    turns: Arc<Semaphore>,
    parsing: Mutex<()>,
    /// Bytes, by budget.
    used: [watch::Sender<usize>; 4],
}

/// Leave to work, until it is dropped. Whoever has one must not wait for another.
pub struct Turn {
    _permit: Option<OwnedSemaphorePermit>,
}

/// Bytes of a budget, which go back when it is dropped.
#[derive(Default)]
pub struct Reservation {
    used: Option<watch::Sender<usize>>,
    bytes: AtomicUsize,
}

impl Share {
    pub(super) fn new() -> Self {
        Self(Some(Arc::new(Limited {
            turns: Semaphore::new(TURNS).into(),
            parsing: Mutex::default(),
            used: Default::default(),
        })))
    }

    /// For work that is no tenant's.
    pub(crate) fn unlimited() -> Self {
        Self(None)
    }

    /// First come, first served.
    pub async fn turn(&self) -> Turn {
        let Some(share) = &self.0 else { return Turn { _permit: None } };
        Turn { _permit: share.turns.clone().acquire_owned().await.ok() }
    }

    /// Runs file-system work in a turn, which lasts until it is done even if the future is dropped.
    pub(crate) async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.turn().await;
        crate::task::blocking(move || (work(), turn).0).await
    }

    /// Blocks until no other skill of the tenant is being parsed, which takes a hundred times a file's size.
    pub(crate) fn one_at_a_time<T>(&self, parse: impl FnOnce() -> T) -> T {
        let _alone = self.0.as_ref().map(|share| crate::task::locked(&share.parsing));
        parse()
    }

    /// Refuses at once if there is no room. More than the whole budget is granted only while nothing else is.
    pub fn try_reserve(&self, budget: Budget, bytes: usize) -> Result<Reservation> {
        let (Some(share), true) = (&self.0, bytes > SMALL_BYTES) else { return Ok(Reservation::default()) };
        let (used, mut has_room) = (&share.used[budget as usize], false);
        // Taking is no news for those who wait.
        used.send_if_modified(|used| {
            has_room = *used == 0 || *used + bytes <= budget.bytes();
            if has_room {
                *used += bytes;
            }
            false
        });
        if !has_room {
            return Err(budget.exhausted());
        }
        Ok(Reservation { used: Some(used.clone()), bytes: bytes.into() })
    }

    /// Waits a while for room.
    pub async fn reserve(&self, budget: Budget, bytes: usize) -> Result<Reservation> {
        let Some(share) = &self.0 else { return Ok(Reservation::default()) };
        let mut freed = share.used[budget as usize].subscribe();
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            let reserved = self.try_reserve(budget, bytes);
            if reserved.is_ok() || tokio::time::timeout_at(deadline, freed.changed()).await.is_err() {
                return reserved;
            }
        }
    }
}

impl Reservation {
    /// Gives the bytes back early.
    pub fn release(&self) {
        if let Some(used) = &self.used {
            used.send_modify(|used| *used -= self.bytes.swap(0, Ordering::Relaxed));
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}
