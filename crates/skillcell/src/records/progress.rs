//! How a run that is going stands.

use std::collections::VecDeque;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::RunResult;

/// How a run stands, as one server tells another through the store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub step: RunStep,
    pub so_far: Option<RunResult>,
    pub output: RecentOutput,
}

/// What a run is doing. It is stored and shown as the same words.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) enum RunStep {
    Deciding,
    Queued,
    /// With the step of the build.
    Building(String),
    Running,
}

impl fmt::Display for RunStep {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Deciding => "Waiting for approval",
            Self::Queued => "Waiting for other runs to end",
            Self::Building(step) => step,
            Self::Running => "Running",
        })
    }
}

impl From<RunStep> for String {
    fn from(step: RunStep) -> Self {
        step.to_string()
    }
}

impl From<String> for RunStep {
    fn from(text: String) -> Self {
        let mut fixed = [Self::Deciding, Self::Queued, Self::Running].into_iter();
        fixed.find(|step| step.to_string() == text).unwrap_or(Self::Building(text))
    }
}

/// How much of the latest output a running run shows, and how much is kept for those who follow it.
pub(crate) const TAIL_BYTES: usize = 2000;

const KEPT_BYTES: usize = 256 << 10;

/// The latest output of a run, for those who look in on it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecentOutput {
    /// Each with how many bytes came before it, and whether it is of standard error.
    pub chunks: VecDeque<(usize, bool, String)>,
    pub total: usize,
    /// Only the tails have come from the server that has the run, and all that it keeps will follow.
    pub is_partial: bool,
}

impl RecentOutput {
    pub fn push(&mut self, is_error: bool, text: String) {
        let (Self { chunks, total, .. }, length) = (self, text.len());
        if length > 0 {
            chunks.push_back((*total, is_error, text));
        }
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
