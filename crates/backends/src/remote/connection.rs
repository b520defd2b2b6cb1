//! Opens the connection to a sandbox's guest, and keeps it alive.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use skillcell_sandbox::Error;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{Mutex, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::engine::{PROGRAM, REBUILD};
use crate::wire::{Hello, Kind, Link, PULSE, SILENCE, VERSION};
use crate::{Attached, Engine, Fault};

/// The connection to the guest in one sandbox.
pub(super) struct Connection {
    pub interpreters: String,
    pub link: Arc<Link>,
    complaint: Mutex<oneshot::Receiver<String>>,
    _pulse: AbortOnDropHandle<()>,
}

impl Connection {
    /// `None` if another run has the sandbox. Otherwise it is ours until this is dropped.
    pub async fn open(engine: &dyn Engine, id: &str) -> Result<Option<Self>, Fault> {
        let Attached { input, output, mut complaint } = engine.attach(id).await?;
        let (mut output, mut line) = (BufReader::new(output), Vec::new());
        _ = timeout(SILENCE, (&mut output).take(4096).read_until(b'\n', &mut line)).await;
        let Ok(hello) = serde_json::from_slice::<Hello>(&line) else {
            let said = format!("{} {}", String::from_utf8_lossy(&line), heard(&mut complaint).await);
            return Err(Error::new(
                format!("{PROGRAM} did not start in the sandbox: {}", said.trim()),
                REBUILD,
            )
            .into());
        };
        if hello.version != VERSION {
            return Err(Error::new(
                format!("the image has skillcell {:?}, and this is {VERSION:?}", hello.version),
                REBUILD,
            )
            .into());
        }
        if hello.is_busy {
            return Ok(None);
        }
        let link = Arc::new(Link::new(Box::new(output), input, yamux::Mode::Client));
        let beating = link.clone();
        let _pulse = AbortOnDropHandle::new(tokio::spawn(async move {
            _ = beat(&beating).await;
            beating.cut();
        }));
        Ok(Some(Self { interpreters: hello.interpreters, link, complaint: complaint.into(), _pulse }))
    }

    /// Adds what the guest or the engine said to a failure of the connection.
    pub async fn explain(&self, cause: &io::Error) -> String {
        let said = if cause.kind() == io::ErrorKind::UnexpectedEof {
            heard(&mut *self.complaint.lock().await).await
        } else {
            String::new()
        };
        if said.is_empty() { cause.to_string() } else { said }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.cut();
    }
}

async fn heard(complaint: &mut oneshot::Receiver<String>) -> String {
    if complaint.is_terminated() {
        return String::new();
    }
    let said = timeout(Duration::from_secs(1), complaint).await.ok().and_then(Result::ok).unwrap_or_default();
    said.split(|c: char| c.is_control())
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .take(600)
        .collect()
}

/// Returns once the guest has fallen silent.
async fn beat(link: &Link) -> io::Result<()> {
    let mut pulse = link.open(Kind::Pulse).await?;
    loop {
        sleep(PULSE).await;
        timeout(SILENCE, async { pulse.write_u8(0).await.and(pulse.read_u8().await) }).await??;
    }
}
