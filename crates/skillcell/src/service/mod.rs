//! One runtime for many tenants: tokens, roles, quotas, uploaded skills, and runs that outlast a request.

mod caller;
mod handover;
mod history;
mod members;
mod peers;
mod reserve;
mod runs;
mod spool;
mod token;
mod uploads;
mod usage;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

pub use self::caller::Caller;
pub use self::runs::Observer;
use self::runs::Server;
pub use self::spool::Spool;
pub use self::token::{auditor_of, create_token, revoke_token, tokens};
use self::uploads::Uploads;
use self::webhook::Notifier;
use crate::error::{Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::host::now;
use crate::principal::{Principal, require_role};
use crate::records::{Role, Token};
use crate::redact::Redactor;
use crate::run::Audience;
use crate::runtime::{Parts, Runtime};
use crate::store::Store;
use crate::task::blocking;
use crate::tenant::Tenant;

/// A run that no process has shown to the console after this long was killed.
const UNCLAIMED_SECONDS: u64 = 5;

/// What a server is built on.
pub struct Service {
    parts: Arc<Parts>,
    /// Whoever started the server.
    owner: Principal,
    server: Arc<Server>,
    redactor: Arc<Redactor>,
    /// The hash of a private server's only token.
    private: Option<String>,
    peers: AbortOnDropHandle<()>,
    pool: AbortOnDropHandle<()>,
    /// What goes on until the service is dropped.
    chores: Vec<AbortOnDropHandle<()>>,
}

/// Proof that a token may read the server's metrics.
#[derive(Clone)]
pub struct Operator(());

impl Operator {
    /// Refuses any other role, even a tenant's admin.
    pub fn of(token: &Token) -> Result<Self> {
        require_role(token, Role::Operator).map(|()| Self(()))
    }
}

impl Service {
    /// The runtime's approver must answer `Later`.
    pub async fn start(runtime: &Runtime, observer: Observer) -> Result<Self> {
        let parts = Arc::new(runtime.parts.served());
        let Foundation { config, store, sandboxes, .. } = parts.foundation.clone();
        // So that a roll-out with wrong settings never replaces a replica that works.
        parts.foundation.check_stores().await?;
        let notifier = Notifier::new(&parts.foundation)?;
        let server = Arc::new(Server::new(&parts, observer)?);
        if store.is_shared() {
            store.beat(server.id.clone()).await?;
            parts.cells.replicas().join(&server.id);
        }
        server.recover().await?;
        let pool = async move {
            if let Ok(backend) = sandboxes.backend() {
                backend.keep_warm(config.limits.for_sandbox(None)).await;
            }
        };
        Ok(Self {
            peers: AbortOnDropHandle::new(tokio::spawn(server.clone().attend_to_peers())),
            pool: AbortOnDropHandle::new(tokio::spawn(pool)),
            chores: Vec::from_iter(
                notifier.map(|notifier| AbortOnDropHandle::new(tokio::spawn(notifier.deliver_all()))),
            ),
            owner: runtime.who.clone(),
            redactor: Redactor::new(&parts.foundation, &parts.skills).into(),
            parts,
            server,
            private: None,
        })
    }

    /// Makes it serve only the user who started it, with their own grants and secrets. Returns the one token.
    /// Only such a server can work in a `folder` of theirs.
    pub fn make_private(&mut self, folder: Option<std::path::PathBuf>) -> Result<String> {
        if let Some(folder) = folder {
            if !folder.is_dir() {
                let message = format!("The workspace {} is not a folder.", folder.display());
                return Err(Error::arguments(message, "Create it first, or name another."));
            }
            self.parts.foundation.host.distrust(self.server.folder.get_or_init(|| folder));
        }
        token::new_secret().inspect(|secret| self.private = Some(token::hash(secret)))
    }

    /// For a console. From now on, the runs of the user's other processes can be followed and cancelled here.
    pub fn watch_local_runs(&mut self) -> Result<()> {
        let Foundation { host, cache, store, .. } = self.parts.foundation.clone();
        let lease = cache.hold(&Audience::place(&host))?;
        let watch = async move {
            let _held = lease;
            loop {
                tokio::time::sleep(Duration::from_secs(UNCLAIMED_SECONDS)).await;
                _ = store.list_lost_runs_as_cancelled(UNCLAIMED_SECONDS as i64).await;
            }
        };
        self.chores.push(AbortOnDropHandle::new(tokio::spawn(watch)));
        Ok(())
    }

    /// Looks the token up anew each time, so that revoking it takes effect at once.
    pub async fn authenticate(&self, secret: &str) -> Result<Token> {
        let token = match &self.private {
            Some(private) => (*private == token::hash(secret)).then(token::of_private_server),
            None => self.store().token(token::hash(secret)).await?,
        };
        token.ok_or_else(|| {
            Error::new(
                ErrorCode::Unauthorized,
                "The token is missing, unknown, expired or revoked.",
                "Send `Authorization: Bearer TOKEN`. The operator makes one with `skillcell token create`.",
            )
        })
    }

    /// The holder of a token that [`Service::authenticate`] gave. It refuses an operator, who is no tenant's user.
    pub async fn caller(&self, token: Token) -> Result<Caller> {
        require_role(&token, Role::Run)?;
        let who = if self.private.is_some() {
            self.owner.clone()
        } else {
            self.server.members.principal(&token).await?
        };
        let runtime = Runtime { parts: self.parts.clone(), who };
        Ok(Caller {
            token,
            runtime,
            server: self.server.clone(),
            uploads: self.server.members.uploads.clone(),
            redactor: self.redactor(),
        })
    }

    fn store(&self) -> &Store {
        &self.parts.foundation.store
    }

    /// What every reply must pass through. A private server keeps nothing from its user.
    pub fn redactor(&self) -> Option<Arc<Redactor>> {
        self.private.is_none().then(|| self.redactor.clone())
    }

    /// Whether the store answers.
    pub async fn is_healthy(&self) -> bool {
        let asked = tokio::time::timeout(Duration::from_secs(3), self.store().ping());
        asked.await.is_ok_and(|answer| answer.is_ok())
    }

    /// Whether a client's next request may go to another replica.
    pub fn has_replicas(&self) -> bool {
        self.store().is_shared()
    }

    /// How many runs are going or waiting.
    pub fn runs_going(&self) -> usize {
        self.server.going().len()
    }

    /// How many requests of all tenants wait for a person.
    pub async fn pending_requests(&self) -> Result<i64> {
        self.store().count_open_requests().await
    }

    /// Removes idle sessions, old results and what killed processes left.
    pub async fn tidy(&self) -> Result<()> {
        let long_ago = now() - i64::from(self.parts.foundation.config.limits.session_idle_seconds);
        self.store().forget_runs(long_ago).await?;
        if self.has_replicas() {
            self.store().forget_cells(long_ago).await?;
        }
        self.parts.cells.sweep().await;
        let cache = self.parts.foundation.cache.clone();
        blocking(move || cache.sweep_staging()).await;
        self.parts.foundation.sandboxes.sweep().await;
        self.parts.sessions.expire().await?;
        self.store().forget_copies().await?;
        self.store().update_run_lists().await
    }

    /// Gives runs this long to end, interrupts the rest, and ends the cells. The last replica takes the idle sandboxes with it.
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
        _ = tokio::time::timeout(Duration::from_secs(10), self.parts.cells.end_own()).await;
        self.peers.abort();
        let leave = async {
            let store = self.store();
            if self.private.is_none()
                && (!store.is_shared() || store.forget_server(self.server.id.clone()).await == Ok(0))
            {
                self.parts.foundation.sandboxes.release(None).await;
            }
        };
        _ = tokio::time::timeout(Duration::from_secs(10), leave).await;
    }
}

/// For what only a tenant has.
fn tenant_of(who: &Principal) -> Result<&Arc<Tenant>> {
    who.tenant().ok_or_else(|| {
        let hint = "Use the skill paths and the configuration file.";
        Error::new(ErrorCode::Forbidden, "A private server has no uploaded skills or policy.", hint)
    })
}
