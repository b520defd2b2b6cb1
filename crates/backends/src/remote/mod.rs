//! The backend that all engines share.

mod binds;
mod connection;
mod image;
mod logged;
mod opened;
mod process;
mod sandbox;
mod tunnel;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use skillcell_sandbox::{
    Backend, Ending, Error, Finding, Guarantee, Limits, Machine, Network, Probe, Sandbox, Spec, Supervision,
    supervise,
};
use tokio::sync::Mutex;
use tracing::{Instrument, debug, debug_span};

use self::image::Image;
use self::logged::Logged;
use self::opened::Opened;
use crate::{Common, Engine, Order};

/// The backend that runs programs in an [`Engine`]'s sandboxes.
pub struct Remote {
    engine: Arc<dyn Engine>,
    common: Common,
    /// With when the engine last confirmed it.
    image: Mutex<Option<(Arc<Image>, Instant)>>,
    swept: Mutex<Option<Instant>>,
}

impl Remote {
    /// The engine is not called until something needs it.
    pub fn new(engine: impl Engine + 'static, common: Common) -> Self {
        Self { engine: Arc::new(Logged(engine)), common, image: Mutex::default(), swept: Mutex::default() }
    }
}

#[async_trait]
impl Backend for Remote {
    /// The launcher inside keeps them, and nothing runs where it cannot start.
    fn guarantees(&self) -> &[Guarantee] {
        &Guarantee::ALL
    }

    async fn probe(&self) -> Result<Probe, Error> {
        let image = self.look_again().await?;
        let how = Supervision {
            stdin: Some(Box::new(&b"echo"[..])),
            ..Supervision::new(Duration::from_secs(60), 4096)
        };
        let outcome = supervise(self, &Spec::new(["cat"]), how).await?;
        if (outcome.ending, &*outcome.stdout.text) != (Ending::Exited(0), "echo") {
            let cause =
                format!("`cat` failed in a trial sandbox ({:?}): {}", outcome.ending, outcome.stderr.text);
            return Err(Error::new(cause, "The image needs the system's basic programs under /usr or /bin."));
        }
        let (name, tier) = (self.engine.name(), image.probe.tier);
        let outer = Finding {
            name: name.into(),
            enforced: true,
            detail: format!("with the tier `{}` inside it", tier.name()),
        };
        let lifted = image.allows_namespaces.then(|| Finding {
            name: "engine's filters".into(),
            enforced: false,
            detail: "its seccomp, AppArmor and /proc masks are lifted so that the launcher can make namespaces; scripts are under the launcher's".into(),
        });
        let findings = [outer].into_iter().chain(lifted).chain(image.probe.findings.clone()).collect();
        Ok(Probe { isolation: name.into(), tier, findings, refusal: None })
    }

    async fn open(&self, spec: &Spec) -> Result<Box<dyn Sandbox>, Error> {
        if spec.network == Network::Host {
            return Err(Error::new("a remote sandbox cannot have this machine's network", "Use the proxy."));
        }
        let binds = binds::survey(spec).instrument(debug_span!("list_folders")).await?;
        let image = self.image().await?;
        debug!(tier = image.probe.tier.name(), why = "the image's trial started with it", "expecting a tier");
        let (sandbox, connection) = self.acquire(spec, &image).instrument(debug_span!("acquire")).await?;
        Ok(Box::new(Opened::new(sandbox, connection, spec, binds, self.common.tier)))
    }

    async fn sweep(&self) {
        self.reap().await;
    }

    async fn machine(&self) -> Result<Option<Arc<Machine>>, Error> {
        Ok(Some(self.image().await?.machine.clone()))
    }

    async fn release(&self, session: Option<&str>) {
        self.remove_idle(session).await;
    }

    async fn keep_warm(&self, limits: Limits) {
        self.engine.keep_warm(&Order { lease: self.common.idle, ..self.order(None, limits, false) }).await;
    }
}
