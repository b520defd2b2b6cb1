//! Opens the connection to a sandbox's guest, and keeps it alive.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use skillcell_sandbox::{Error, Stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::{PROGRAM, REBUILD};
use crate::wire::{Hello, Kind, Link, PULSE, SILENCE, VERSION, Wire};
use crate::{Attached, Engine, Fault};

/// The connection to the guest in one sandbox.
pub(super) struct Connection {
    pub interpreters: String,
    pub link: Arc<Link>,
    pub kill: Arc<Notify>,
    complaint: oneshot::Receiver<String>,
    pulse: Option<AbortOnDropHandle<()>>,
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
        let link = || Link::new(Box::new(output), input, yamux::Mode::Client).into();
        Ok((!hello.is_busy).then(|| Self {
            interpreters: hello.interpreters,
            link: link(),
            kill: Arc::default(),
            complaint,
            pulse: None,
        }))
    }

    /// The control stream, and the program's three.
    pub async fn streams(&mut self) -> io::Result<(Wire, [Stream; 3])> {
        let open = |kind| self.link.open(kind);
        let (control, pulse, stdin, stdout, stderr) = tokio::try_join!(
            open(Kind::Control),
            open(Kind::Pulse),
            open(Kind::Stdin),
            open(Kind::Stdout),
            open(Kind::Stderr)
        )?;
        let (link, kill) = (self.link.clone(), self.kill.clone());
        self.pulse = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            _ = beat(pulse, &kill).await;
            link.cut();
        })));
        Ok((Wire::over(control), [stdin, stdout, stderr]))
    }

    /// Adds what the guest or the engine said to a failure of the connection.
    pub async fn explain(&mut self, cause: &io::Error) -> String {
        let said = if cause.kind() == io::ErrorKind::UnexpectedEof {
            heard(&mut self.complaint).await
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
async fn beat(mut pulse: Stream, kill: &Notify) -> io::Result<()> {
    loop {
        let is_kill = timeout(PULSE, kill.notified()).await.is_ok();
        timeout(SILENCE, async { pulse.write_u8(is_kill.into()).await.and(pulse.read_u8().await) }).await??;
    }
}
