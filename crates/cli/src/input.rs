//! Standard input for a run that may be made again, after a question about a host.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::fs::OpenOptionsExt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use skillcell::RunRequest;
use tokio::io::{AsyncRead, ReadBuf, Stdin};
use tokio::net::unix::pipe::Receiver;

use crate::ask;

/// Of piped input, how much is kept to be given again.
const MAX_KEPT_BYTES: usize = 4 << 20;

/// A run's standard input, which can be read again. Each clone reads piped input from its start.
#[derive(Clone)]
pub struct Input {
    source: Arc<Mutex<Source>>,
    position: usize,
}

/// The real standard input, with what has been read of it.
struct Source {
    stdin: Stdin,
    /// `None` once there has been too much.
    kept: Option<Vec<u8>>,
}

impl Input {
    pub fn new() -> Self {
        Self {
            source: Arc::new(Mutex::new(Source { stdin: tokio::io::stdin(), kept: Some(Vec::new()) })),
            position: 0,
        }
    }

    pub fn can_repeat(&self) -> bool {
        self.source.lock().is_ok_and(|source| source.kept.is_some())
    }

    /// With `--json` nobody would see a script's prompt, so it does not get to wait for the keyboard.
    pub fn attach(&self, request: RunRequest, json: bool) -> RunRequest {
        if !io::stdin().is_terminal() {
            return request.stdin_from(self.clone());
        }
        if json || !ask::is_ours(&io::stdin()) {
            return request;
        }
        // A thread that is blocked on the keyboard would take the answer to the next question.
        let keyboard = File::options()
            .read(true)
            .custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32)
            .open("/dev/tty");
        match keyboard.and_then(Receiver::from_file_unchecked) {
            Ok(keyboard) => request.stdin_from(keyboard),
            Err(_) => request,
        }
    }
}

impl AsyncRead for Input {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (Self { source, position }, before) = (self.get_mut(), buffer.filled().len());
        let Source { stdin, kept } = &mut *source.lock().unwrap_or_else(PoisonError::into_inner);
        match kept.as_ref().and_then(|kept| kept.get(*position..)).filter(|rest| !rest.is_empty()) {
            Some(rest) => buffer.put_slice(&rest[..rest.len().min(buffer.remaining())]),
            None => {
                ready!(Pin::new(stdin).poll_read(context, buffer))?;
                if let Some(kept) = kept {
                    kept.extend(&buffer.filled()[before..]);
                }
                kept.take_if(|kept| kept.len() > MAX_KEPT_BYTES);
            }
        }
        *position += buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}
