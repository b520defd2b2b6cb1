//! The latest output of a run, for those who look in on it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWrite;
use tokio::sync::watch;

/// How much of the latest output a running run shows, and how much is kept for those who follow it.
pub(super) const TAIL_BYTES: usize = 2000;
const KEPT_BYTES: usize = 256 << 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Output {
    /// Each with how many bytes came before it, and whether it is of standard error.
    pub chunks: VecDeque<(usize, bool, String)>,
    pub total: usize,
    /// Only the tails have come from the server that has the run, and all that it keeps will follow.
    pub is_partial: bool,
}

impl Output {
    pub fn push(&mut self, is_error: bool, text: String) {
        let (Self { chunks, total, .. }, length) = (self, text.len());
        chunks.extend((length > 0).then_some((*total, is_error, text)));
        *total += length;
        while chunks.len() > 4096 || chunks.len() > 1 && chunks[0].0 + KEPT_BYTES < *total {
            chunks.pop_front();
        }
    }

    /// The end of a stream, and whether anything may have come before it.
    pub fn tail(&self, wanted: bool) -> (Option<String>, bool) {
        let mut text: String = self
            .chunks
            .iter()
            .filter(|(_, is_error, _)| *is_error == wanted)
            .map(|(.., text)| &**text)
            .collect();
        let start = (text.len().saturating_sub(TAIL_BYTES)..)
            .find(|at| text.is_char_boundary(*at))
            .unwrap_or_default();
        (
            Some(text.split_off(start)),
            start > 0 || self.chunks.front().is_some_and(|(before, ..)| *before > 0),
        )
    }
}

pub(super) struct Writer {
    pub is_error: bool,
    pub output: watch::Sender<Output>,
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
