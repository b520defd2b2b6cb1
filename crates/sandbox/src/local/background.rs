//! Takes over a program's output pipes when it exits, so that what it has left running neither blocks nor dies on them.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

use crate::{Reader, locked};

const KEPT_BYTES: usize = 8 << 10;
const CHUNK_BYTES: usize = 16 << 10;
/// After each full chunk, so that a process that never stops writing takes little of our processor.
const PAUSE: Duration = Duration::from_millis(2);

/// The latest that has been written to such pipes in one sandbox.
#[derive(Default)]
pub(super) struct Background(Mutex<Kept>);

/// The end of that output, and how much of it has yet to be told.
#[derive(Default)]
struct Kept {
    bytes: VecDeque<u8>,
    untold: usize,
}

impl Background {
    /// Returns all that is written to the pipe until `exited`.
    pub fn take_over(self: &Arc<Self>, mut pipe: pipe::Receiver, exited: CancellationToken) -> Reader {
        let ((own, reader), background) = (tokio::io::duplex(4 * CHUNK_BYTES), self.clone());
        tokio::spawn(async move {
            pass_on(&mut pipe, own, &exited).await?;
            background.keep(pipe).await
        });
        Box::new(reader)
    }

    async fn keep(&self, mut pipe: pipe::Receiver) -> io::Result<()> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        while pipe.read_buf(&mut chunk).await? > 0 {
            self.push(&chunk);
            if chunk.len() >= CHUNK_BYTES {
                tokio::time::sleep(PAUSE).await;
            }
            chunk.clear();
        }
        Ok(())
    }

    fn push(&self, chunk: &[u8]) {
        let mut kept = locked(&self.0);
        kept.bytes.extend(&chunk[chunk.len().saturating_sub(KEPT_BYTES)..]);
        let excess = kept.bytes.len().saturating_sub(KEPT_BYTES);
        kept.bytes.drain(..excess);
        kept.untold = kept.bytes.len().min(kept.untold + chunk.len());
    }

    pub fn latest(&self) -> String {
        String::from_utf8_lossy(locked(&self.0).bytes.make_contiguous()).into_owned()
    }

    /// What has come since the last call.
    pub fn take_news(&self) -> String {
        let mut kept = locked(&self.0);
        let start = kept.bytes.len() - std::mem::take(&mut kept.untold);
        String::from_utf8_lossy(&kept.bytes.make_contiguous()[start..]).into_owned()
    }
}

/// It fails if the reader goes away while the program runs, which then sees a closed pipe.
async fn pass_on(
    pipe: &mut pipe::Receiver,
    mut own: DuplexStream,
    exited: &CancellationToken,
) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    while let Some(read) = exited.run_until_cancelled(pipe.read_buf(&mut chunk)).await {
        if read? == 0 {
            return Ok(());
        }
        if own.write_all(&chunk).await.is_err() && !exited.is_cancelled() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        chunk.clear();
    }
    // All that the program itself wrote is in the pipe by now.
    let waiting = rustix::io::ioctl_fionread(&*pipe)?;
    _ = own.write_all(&chunk).await;
    _ = tokio::io::copy(&mut pipe.take(waiting), &mut own).await;
    Ok(())
}
