//! One tenant's share of a server: its quotas, its queue of runs, and its memory and threads.

pub(crate) mod limits;
mod queue;
mod share;

use std::sync::atomic::AtomicU64;

pub(crate) use self::queue::Queue;
pub(crate) use self::share::STRING_BYTES;
pub use self::share::{Budget, Reservation, Share, Turn};
use crate::config::Quotas;

/// What all users of one tenant have in common on one server.
pub(crate) struct Tenant {
    pub quotas: Quotas,
    pub queue: Queue,
    pub share: Share,
    /// Held while its skills or its policy are changed.
    pub changing: tokio::sync::Mutex<()>,
    /// The bytes of uploads that are under way.
    pub arriving: AtomicU64,
}

impl Tenant {
    pub fn new(quotas: Quotas) -> Self {
        let queue = Queue::new(quotas.concurrent_runs, quotas.queued_runs);
        Self { quotas, queue, share: Share::new(), changing: ().into(), arriving: 0.into() }
    }
}
