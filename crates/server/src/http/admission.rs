//! What a request holds of its tenant's share, from its token's check until the last byte of its reply is sent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::Request;
use skillcell::internal::{Budget, Caller, Reservation, Share, locked, share_of};
use skillcell::{Error, ErrorCode, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connections::{Busy, Connection};

/// Of one tenant, at once.
const MAX_REQUESTS: usize = 256;

/// Counts each tenant's requests.
#[derive(Default)]
pub(super) struct Admissions(Mutex<HashMap<String, Arc<Semaphore>>>);

/// One request that is under way. The request has it as an extension, so work that outlasts its client still counts.
pub(super) struct Admission {
    pub share: Share,
    reserved: Mutex<Vec<Reservation>>,
    _place: OwnedSemaphorePermit,
    _connection: Option<Busy>,
}

impl Admissions {
    pub fn admit(&self, caller: &Caller, request: &Request) -> Result<Arc<Admission>> {
        let new = || Arc::new(Semaphore::new(MAX_REQUESTS));
        let places = locked(&self.0).entry(caller.token.tenant.clone()).or_insert_with(new).clone();
        let place = places.try_acquire_owned().map_err(|_| {
            Error::new(
                ErrorCode::Overloaded,
                "The tenant has too many requests under way.",
                "Try again shortly.",
            )
        })?;
        Ok(Arc::new(Admission {
            share: share_of(caller.runtime()),
            reserved: Mutex::default(),
            _place: place,
            _connection: request.extensions().get::<Arc<Connection>>().map(Connection::busy),
        }))
    }
}

impl Admission {
    /// Waits for room to build this much in memory.
    pub async fn reserve(&self, bytes: usize) -> Result<()> {
        let reservation = self.share.reserve(Budget::Requests, bytes).await?;
        locked(&self.reserved).push(reservation);
        Ok(())
    }

    /// For a request that goes on waiting after it has let go of its body.
    pub fn release(&self) {
        locked(&self.reserved).clear();
    }
}
