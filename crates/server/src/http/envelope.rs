//! Looks at an MCP message before `rmcp` does, to learn what it will take of its tenant's share.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use skillcell::internal::count_json_values;
use skillcell::{Error, ErrorCode, Result};

/// For all of a message but its arguments. A session keeps that part of its first message, and replies repeat it.
const MAX_BYTES: usize = 128 << 10;
const MAX_VALUES: usize = 2000;

/// What a message asks of the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    /// It waits, or does nothing. A tool takes its own turn.
    Waiting,
    /// It may start a session.
    Session,
    /// It loads whole files, or lists all of a skill's.
    Files,
    /// Any other work.
    Work,
}

/// The few fields of a JSON-RPC message that are read before it is admitted.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    method: Option<Cow<'a, str>>,
    #[serde(borrow)]
    params: Option<Params<'a>>,
}

/// A tool call's arguments, not yet parsed.
#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

/// `None` if the message cannot be read here. `rmcp` will say why, but if it can read it, it could be anything.
pub(super) fn demand(message: &[u8]) -> Result<Option<Demand>> {
    let envelope = serde_json::from_slice::<Envelope<'_>>(message).ok();
    let demand = envelope.as_ref().map(|envelope| match envelope.method.as_deref().unwrap_or("ping") {
        "tools/call" | "subscriptions/listen" | "ping" => Demand::Waiting,
        method if method.starts_with("notifications/") => Demand::Waiting,
        "initialize" => Demand::Session,
        "resources/read" | "prompts/get" | "skills/list" | "skills/get" => Demand::Files,
        _ => Demand::Work,
    });
    let arguments = match envelope {
        Some(Envelope { method: Some(method), params: Some(Params { arguments: Some(arguments) }) })
            if ["tools/call", "prompts/get"].contains(&&*method) =>
        {
            arguments.get().as_bytes()
        }
        _ => &[],
    };
    if message.len() - arguments.len() > MAX_BYTES
        || count_json_values(message)? > MAX_VALUES + count_json_values(arguments)?
    {
        let message = format!(
            "The message is not JSON, or has over {} KiB or {MAX_VALUES} values outside its `arguments`.",
            MAX_BYTES >> 10
        );
        return Err(Error::new(ErrorCode::TooLarge, message, "Send data as the arguments of a tool."));
    }
    Ok(demand)
}
