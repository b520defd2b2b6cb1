//! What an image holds, and whether the launcher starts in it. One trial sandbox tells, and the answer is kept on disk.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use skillcell_sandbox::{Error, Limits, Machine, Probe, Tier};
use tracing::{Instrument, debug, debug_span};

use super::Remote;
use crate::name_for;
use crate::wire::{Description, Request, VERSION};

/// How long the engine's word for its image is good.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

/// What a trial sandbox found out about an image.
#[derive(Serialize, Deserialize)]
pub(super) struct Image {
    pub name: String,
    pub interpreters: String,
    pub allows_namespaces: bool,
    pub machine: Arc<Machine>,
    pub probe: Probe,
}

impl Remote {
    pub(super) async fn image(&self) -> Result<Arc<Image>, Error> {
        let mut known = self.image.lock().await;
        if let Some((image, _)) = known.as_ref().filter(|(_, asked)| asked.elapsed() < TRUSTED_FOR) {
            return Ok(image.clone());
        }
        let name = self.image_name().await?;
        let stored = fs::read(self.record_of(&name)).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let image = match stored {
            Some(image) => image,
            None => self.examine(name).instrument(debug_span!("try_image")).await?,
        };
        Ok(known.insert((Arc::new(image), Instant::now())).0.clone())
    }

    /// Whatever has been kept.
    pub(super) async fn look_again(&self) -> Result<Arc<Image>, Error> {
        let image = Arc::new(self.examine(self.image_name().await?).await?);
        *self.image.lock().await = Some((image.clone(), Instant::now()));
        Ok(image)
    }

    async fn image_name(&self) -> Result<String, Error> {
        Ok(name_for(&(VERSION, self.engine.name(), self.engine.image().await?, self.common.tier)))
    }

    fn record_of(&self, name: &str) -> PathBuf {
        self.common.cache.join(name)
    }

    /// The engine's own filters are lifted only if no tier starts under them.
    async fn examine(&self, name: String) -> Result<Image, Error> {
        let (tier, can_lift) = (self.common.tier, self.engine.can_allow_namespaces());
        let mut image = self.try_out(&name, can_lift && tier == Some(Tier::Namespaces)).await?;
        if image.is_err() && can_lift && tier.is_none() {
            debug!("no tier starts under the engine's filters, so they are lifted");
            image = self.try_out(&name, true).await?;
        }
        let image = image.map_err(|refusal| {
            let fix = "The sandbox's kernel must allow user namespaces (Linux 5.12), or on x86-64 have Landlock (Linux 5.19) and allow ptrace. See docs/backends.md.";
            // Of the launcher's advice, only a setting of the kernel is for the user; the rest has been tried.
            let setting = refusal.fix.split_inclusive("`. ").next().filter(|advice| advice.contains("sysctl"));
            Error::new(format!("inside the sandbox, the launcher {}", refusal.cause), setting.unwrap_or(fix).trim())
        })?;
        let draft = self.record_of(&format!(".{}", uuid::Uuid::new_v4()));
        // Without it, the next process only has to look again.
        _ = fs::create_dir_all(&self.common.cache)
            .and_then(|()| fs::write(&draft, postcard::to_stdvec(&image).unwrap_or_default()))
            .and_then(|()| fs::rename(&draft, self.record_of(&name)));
        Ok(image)
    }

    /// The inner error is the launcher's.
    async fn try_out(&self, name: &str, allows_namespaces: bool) -> Result<Result<Image, Error>, Error> {
        let (sandbox, connection) =
            self.create(self.order(None, Limits::default(), allows_namespaces)).await?;
        let request = Request::Describe(self.common.tier);
        let answer = match connection.link.ask::<Result<Description, Error>>(&request).await {
            Ok(answer) => Ok(answer),
            Err(cause) => Err(Error::new(
                format!("a trial sandbox failed: {}", connection.explain(&cause).await),
                "Check the engine.",
            )),
        };
        let interpreters = connection.interpreters.clone();
        drop(connection);
        sandbox.give_up().await;
        Ok(answer?.map(|Description { machine, probe }| Image {
            name: name.into(),
            interpreters,
            allows_namespaces,
            machine: machine.into(),
            probe,
        }))
    }
}
