//! JSON-RPC's batches, which only one revision of MCP has. `rmcp` takes one message at a time.

use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) const REVISION: &str = "2025-03-26";
const MAX_MESSAGES: usize = 32;

/// The text of each message, or what is wrong with the batch. The caller has bounded its size.
pub(crate) fn split(batch: &[u8]) -> Result<Vec<&str>, String> {
    let messages: Vec<&RawValue> =
        serde_json::from_slice(batch).map_err(|cause| format!("The batch is not JSON: {cause}"))?;
    if !(1..=MAX_MESSAGES).contains(&messages.len()) {
        return Err(format!("A batch must have from 1 to {MAX_MESSAGES} messages"));
    }
    Ok(messages.into_iter().map(RawValue::get).collect())
}

/// The batches whose answers are being collected, since each is answered with one list.
#[derive(Default)]
pub(super) struct Unanswered(Vec<Batch>);

/// The ids of the requests that are still at work, and the answers to the others.
struct Batch {
    awaited: Vec<Value>,
    answers: Vec<Value>,
}

impl Unanswered {
    pub fn open(&mut self, awaited: Vec<Value>, answers: Vec<Value>) {
        self.0.push(Batch { awaited, answers });
    }

    pub fn awaits(&self, id: &Value) -> bool {
        self.0.iter().any(|batch| batch.awaited.contains(id))
    }

    /// A request that was cancelled gets no answer.
    pub fn settle(&mut self, id: &Value, answer: Option<Value>) {
        if let Some(batch) = self.0.iter_mut().find(|batch| batch.awaited.contains(id)) {
            batch.awaited.retain(|awaited| awaited != id);
            batch.answers.extend(answer);
        }
    }

    /// The lists that are ready to be sent.
    pub fn take_complete(&mut self) -> Vec<Vec<Value>> {
        let complete = self.0.extract_if(.., |batch| batch.awaited.is_empty());
        complete.map(|batch| batch.answers).filter(|answers| !answers.is_empty()).collect()
    }
}
