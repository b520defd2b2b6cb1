//! A limit on what a walk may keep.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

/// An allowance, in any unit, that the threads of a walk share.
#[derive(Debug)]
pub struct Budget {
    left: AtomicUsize,
    complaint: &'static str,
}

impl Budget {
    /// `complaint` becomes the text of the error, such as "it has over 1,000 folders".
    pub fn new(amount: usize, complaint: &'static str) -> Self {
        Self { left: amount.into(), complaint }
    }

    /// Fails with `QuotaExceeded`, and takes nothing, if less than `amount` is left.
    pub fn spend(&self, amount: usize) -> io::Result<()> {
        match self.left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(amount)) {
            Ok(_) => Ok(()),
            Err(_) => Err(io::Error::new(io::ErrorKind::QuotaExceeded, self.complaint)),
        }
    }

    /// Gives back what was spent on something that is not kept after all.
    pub fn refund(&self, amount: usize) {
        self.left.fetch_add(amount, Ordering::Relaxed);
    }
}

/// Whether the error is that of a [`Budget`], and not the file system's.
pub fn is_over_budget(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::QuotaExceeded && error.raw_os_error().is_none()
}
