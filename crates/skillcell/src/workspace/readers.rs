//! Threads that read folders ahead of a walk, which still takes them in its own order.

use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::Scope;

use super::listing::{Listing, Wanted};
use crate::host::processors;
use crate::task::locked;

/// Fewer folders are not worth a thread.
const FOLDERS_PER_THREAD: usize = 12;

/// One that is dropped before a thread gets to it is never read.
pub(super) struct Order<'a> {
    wanted: Wanted<'a>,
    listing: OnceLock<io::Result<Arc<Listing>>>,
}

impl Order<'_> {
    fn read(&self) -> Option<&Arc<Listing>> {
        self.listing.get_or_init(|| self.wanted.read()).as_ref().ok()
    }
}

/// The threads end when it is dropped.
pub(super) struct Readers<'scope, 'a> {
    scope: &'scope Scope<'scope, 'a>,
    orders: Sender<Weak<Order<'a>>>,
    waiting: Arc<Mutex<Receiver<Weak<Order<'a>>>>>,
    placed: usize,
}

impl<'scope, 'a> Readers<'scope, 'a> {
    pub fn new(scope: &'scope Scope<'scope, 'a>) -> Self {
        let (orders, waiting) = channel();
        Self { scope, orders, waiting: Arc::new(Mutex::new(waiting)), placed: 0 }
    }

    pub fn order(&mut self, wanted: Wanted<'a>) -> Arc<Order<'a>> {
        let order = Arc::new(Order { wanted, listing: OnceLock::new() });
        _ = self.orders.send(Arc::downgrade(&order));
        self.placed += 1;
        if self.placed.is_multiple_of(FOLDERS_PER_THREAD)
            && self.placed / FOLDERS_PER_THREAD < processors().min(8)
        {
            let waiting = self.waiting.clone();
            let next = move || locked(&waiting).recv().ok();
            // Without it, the walk reads them all itself.
            _ = std::thread::Builder::new().spawn_scoped(self.scope, move || {
                std::iter::from_fn(next)
                    .filter_map(|order| order.upgrade())
                    .for_each(|order| _ = order.read());
            });
        }
        order
    }

    /// `None` if the folder cannot be listed. While a thread is at it, this reads later ones.
    pub fn collect(&self, order: &Order<'a>) -> Option<Arc<Listing>> {
        while order.listing.get().is_none()
            && let Some(other) = self.waiting.try_lock().ok().and_then(|waiting| waiting.try_recv().ok())
        {
            other.upgrade().iter().for_each(|other| _ = other.read());
        }
        order.read().cloned()
    }
}
