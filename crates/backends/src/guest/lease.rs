//! Tracks whether a sandbox is in use. A sandbox serves one run at a time, and ends itself when none has come for too
//! long. So it goes even if no skillcell is left to remove it.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::process::{WaitOptions, wait};
use tokio::signal::unix::{SignalKind, signal};

/// A run's hold on the sandbox. A lock on a file, whose time says when it was last used.
pub(super) struct Lease(File);

impl Lease {
    fn open(home: &Path) -> io::Result<Self> {
        File::options().create(true).append(true).open(home.join("lease")).map(Self)
    }

    /// `None` if another has it.
    pub fn take(home: &Path) -> io::Result<Option<Self>> {
        let lease = Self::open(home)?;
        match lease.0.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked.map_err(io::Error::from).map(|()| Some(lease).inspect(Self::renew)),
        }
    }

    pub fn renew(&self) {
        _ = self.0.set_modified(SystemTime::now());
    }

    pub fn release(&self) {
        self.renew();
        _ = self.0.unlock();
    }
}

/// Until its first run, it waits for `unused` if that is longer. As the first process, it also has orphans to reap.
pub(super) async fn keep(home: &Path, idle: Duration, unused: Duration) -> io::Result<()> {
    let (lease, mut stop) = (Lease::open(home)?, signal(SignalKind::terminate())?);
    // A time to come counts as no idleness, and the first run sets it back.
    lease.0.set_modified(SystemTime::now() + unused.saturating_sub(idle))?;
    while tokio::time::timeout(Duration::from_millis(500), stop.recv()).await.is_err() {
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        if lease.0.metadata()?.modified()?.elapsed().unwrap_or_default() > idle && lease.0.try_lock().is_ok()
        {
            break;
        }
    }
    Ok(())
}
