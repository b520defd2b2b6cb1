//! Puts each call to an engine in the log, with how long it took.

use std::time::Duration;

use async_trait::async_trait;
use skillcell_sandbox::Error;
use tracing::{Instrument, Span, debug, debug_span};

use crate::{Attached, Engine, Fault, Labels, Listed, Order};

/// An engine whose calls are logged.
pub(super) struct Logged<E>(pub E);

impl<E: Engine> Logged<E> {
    fn span(&self, call: &str, sandbox: Option<&str>) -> Span {
        debug_span!("engine", engine = self.0.name(), call, sandbox)
    }
}

/// The cause is left out, because an engine's own words can quote an address or a credential.
fn log_failure(error: &Error) {
    debug!(hint = error.fix, "the call failed");
}

#[async_trait]
impl<E: Engine> Engine for Logged<E> {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    async fn image(&self) -> Result<String, Error> {
        let call = async { self.0.image().await.inspect_err(log_failure) };
        call.instrument(self.span("image", None)).await
    }

    fn can_allow_namespaces(&self) -> bool {
        self.0.can_allow_namespaces()
    }

    async fn create(&self, order: &Order) -> Result<String, Error> {
        let call = async { self.0.create(order).await.inspect_err(log_failure) };
        call.instrument(self.span("create", None)).await
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Listed>, Error> {
        let call = async { self.0.list(labels).await.inspect_err(log_failure) };
        call.instrument(self.span("list", None)).await
    }

    async fn attach(&self, id: &str) -> Result<Attached, Fault> {
        let call = async {
            self.0.attach(id).await.inspect_err(|fault| match fault {
                Fault::Gone => debug!("the sandbox is gone"),
                Fault::Passing(error) => log_failure(error),
            })
        };
        call.instrument(self.span("attach", Some(id))).await
    }

    async fn renew(&self, id: &str, lease: Duration) {
        self.0.renew(id, lease).instrument(self.span("renew", Some(id))).await;
    }

    async fn keep_warm(&self, order: &Order) {
        self.0.keep_warm(order).await;
    }

    async fn remove(&self, id: &str) -> Result<(), Error> {
        let call = async { self.0.remove(id).await.inspect_err(log_failure) };
        call.instrument(self.span("remove", Some(id))).await
    }
}
