//! Turns the bytes that a run writes into the text that its followers read.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;
use tokio::sync::watch;

use crate::records::RecentOutput;

/// One of a run's two streams.
pub(super) struct Writer {
    pub is_error: bool,
    pub output: watch::Sender<RecentOutput>,
    /// The start of a character.
    pub unfinished: Vec<u8>,
}

impl AsyncWrite for Writer {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, written: &[u8]) -> Poll<std::io::Result<usize>> {
        let Self { is_error, output, unfinished } = self.get_mut();
        unfinished.extend(written);
        let whole =
            unfinished.len() - unfinished.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let text = String::from_utf8_lossy(unfinished.drain(..whole).as_slice()).into_owned();
        output.send_modify(|output| output.push(*is_error, text));
        Poll::Ready(Ok(written.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        self.poll_flush(context)
    }
}
