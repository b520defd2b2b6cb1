//! One runtime for many tenants: tokens, roles, quotas, uploaded skills, and runs that outlast a request.

mod allowance;
mod caller;
mod held;
mod peers;
mod redact;
mod runs;
mod share;
mod tenant;
mod token;
mod uploads;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

pub use self::caller::Caller;
pub use self::redact::Redactor;
pub use self::runs::Observer;
pub(crate) use self::runs::Server;
pub use self::share::{Budget, Reservation, Share, Turn};
pub use self::tenant::Spool;
pub(crate) use self::tenant::Tenant;
pub use self::token::{auditor_of, create_token, revoke_token, tokens};
use crate::error::{Error, ErrorCode, Result};
use crate::host::now;
use crate::records::{Role, Token};
use crate::runtime::{LOCAL_TENANT, Runtime};
use crate::task::{blocking, locked};

/// What a server is built on.
pub struct Service {
    runtime: Runtime,
    server: Arc<Server>,
    tenants: Mutex<HashMap<String, Arc<OnceCell<Arc<Tenant>>>>>,
    /// The hash of a private server's only token.
    private: Option<String>,
    peers: AbortOnDropHandle<()>,
    pool: AbortOnDropHandle<()>,
}

impl Service {
    /// The runtime's approver must answer `Later`.
    pub async fn start(runtime: &Runtime, observer: Observer) -> Result<Self> {
        // So that a roll-out with wrong settings never replaces a replica that works.
        runtime.check_stores().await?;
        let server = Arc::new(Server::new(runtime, observer)?);
        if runtime.store.is_shared() {
            runtime.store.beat(server.id.clone()).await?;
        }
        server.recover(runtime).await?;
        let warmed = runtime.clone();
        let pool = async move {
            if let Ok(backend) = warmed.backend() {
                backend.keep_warm(warmed.config.limits.for_sandbox(None)).await;
            }
        };
        Ok(Self {
            peers: AbortOnDropHandle::new(tokio::spawn(server.clone().attend_to_peers(runtime.clone()))),
            pool: AbortOnDropHandle::new(tokio::spawn(pool)),
            runtime: runtime.served_by(server.clone(), None),
            server,
            tenants: Mutex::default(),
            private: None,
        })
    }

    /// Makes it serve only the user who started it, with their own grants and secrets. Returns the one token.
    pub fn make_private(&mut self) -> Result<String> {
        token::new_secret().inspect(|secret| self.private = Some(token::hash(secret)))
    }

    /// Looks the token up anew each time, so that revoking it takes effect at once.
    pub async fn caller(&self, secret: &str) -> Result<Caller> {
        let unknown = || {
            Error::new(
                ErrorCode::Unauthorized,
                "The token is missing, unknown, expired or revoked.",
                "Send `Authorization: Bearer TOKEN`. The operator makes one with `skillcell token create`.",
            )
        };
        if let Some(private) = &self.private {
            let token = Token {
                id: "private".into(),
                tenant: LOCAL_TENANT.into(),
                user: String::new(),
                role: Role::Admin,
                created_at: 0,
                expires_at: None,
            };
            return (*private == token::hash(secret))
                .then(|| Caller { token, runtime: self.runtime.clone() })
                .ok_or_else(unknown);
        }
        let token = self.runtime.store.token(token::hash(secret)).await?.ok_or_else(unknown)?;
        let runtime =
            self.runtime.acting_for(&token.tenant, &token.user, format!("{} ({})", token.user, token.id));
        let slot = locked(&self.tenants).entry(token.tenant.clone()).or_default().clone();
        let is_known = slot.initialized();
        let load = async || {
            let tenant = Tenant::new(runtime.config.quotas(&token.tenant));
            uploads::reload(&runtime, &tenant).await.map(|()| Arc::new(tenant))
        };
        let tenant = slot.get_or_try_init(load).await?.clone();
        if is_known && runtime.store.is_shared() {
            uploads::reload(&runtime, &tenant).await?;
        }
        Ok(Caller { runtime: runtime.served_by(self.server.clone(), Some(tenant)), token })
    }

    /// What every reply must pass through. A private server keeps nothing from its user.
    pub fn redactor(&self) -> Option<Arc<Redactor>> {
        self.private.is_none().then(|| self.server.redactor.clone())
    }

    /// Whether the store answers.
    pub async fn is_healthy(&self) -> bool {
        let asked = tokio::time::timeout(Duration::from_secs(3), self.runtime.store.ping());
        asked.await.is_ok_and(|answer| answer.is_ok())
    }

    /// Whether a client's next request may go to another replica.
    pub fn has_replicas(&self) -> bool {
        self.runtime.store.is_shared()
    }

    /// How many runs are going or waiting.
    pub fn runs_going(&self) -> usize {
        self.server.going().len()
    }

    /// Removes idle sessions, old results and what killed processes left.
    pub async fn tidy(&self) -> Result<()> {
        self.runtime
            .store
            .forget_runs(now() - i64::from(self.runtime.config.limits.session_idle_seconds))
            .await?;
        let cache = self.runtime.cache.clone();
        blocking(move || cache.sweep_staging()).await;
        if let Ok(backend) = self.runtime.backend() {
            backend.sweep().await;
        }
        self.runtime.expire_sessions().await.map(drop)
    }

    /// Gives runs this long to end, and interrupts the rest. The last replica takes the idle sandboxes with it.
    pub async fn stop(&self, grace: Duration) {
        self.pool.abort();
        let drained = async || {
            while let Some(mut run) = self.server.going().into_iter().find(|run| !run.has_ended()) {
                if run.ended().await.is_err() {
                    tokio::task::yield_now().await;
                }
            }
        };
        _ = tokio::time::timeout(grace, drained()).await;
        self.server.stopping.cancel();
        _ = tokio::time::timeout(Duration::from_secs(10), drained()).await;
        self.peers.abort();
        let leave = async {
            let store = &self.runtime.store;
            if self.private.is_none()
                && (!store.is_shared() || store.forget_server(self.server.id.clone()).await == Ok(0))
            {
                self.runtime.release_sandboxes(None).await;
            }
        };
        _ = tokio::time::timeout(Duration::from_secs(10), leave).await;
    }
}
