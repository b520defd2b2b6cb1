//! `tools/call`: progress, cancellation, and asking the person through the client.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use rmcp::model::{CallToolRequestParams, CallToolResponse, ProtocolVersion};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use skillcell::internal::{Next, REQUEST_SECONDS, ask_until_settled, brief_of, locked, question_after};
use skillcell::{Answer, CallOptions, ErrorCode, Question, ToolOutput, Toolbox};
use tokio::sync::{mpsc, watch};

use super::{Reply, wire};

/// How long a question can be answered, as long as a pending request lasts.
const LIFETIME: Duration = Duration::from_secs(REQUEST_SECONDS as u64);
const MAX_OPEN_QUESTIONS: usize = 256;
const MAX_OPEN_BYTES: usize = 32 << 20;
/// The key of our one input request.
const APPROVAL: &str = "approval";

/// What [`Toolbox::answer`] gave, once the person has answered.
type Answered = watch::Receiver<Option<Option<ToolOutput>>>;

/// Whether the client is asked for approval.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Asking {
    Never,
    Here,
    /// Its answer may go to another replica, so a question's state names the stored run. A client can make one up, but
    /// only for a request that it may approve through the API too.
    Anywhere,
}

/// Carries out a client's tool calls, and puts the questions that they raise to its user.
pub(super) struct Calls {
    pub toolbox: Arc<Toolbox>,
    wait: Duration,
    asking: Asking,
    /// Questions that were sent as `input_required`, by their state. The state is only a random key, so a
    /// client can neither forge nor alter what it stands for, and removing it makes it single-use.
    issued: Mutex<HashMap<String, Issued>>,
    /// Questions that a client is showing, by the pending request's id, each with its weight.
    showing: Mutex<HashMap<String, (Answered, usize)>>,
}

/// A question that was sent to the client and is not answered yet.
struct Issued {
    /// Stands for the call that raised it.
    mark: String,
    question: Question,
    weight: usize,
    at: Instant,
}

impl Calls {
    pub fn new(toolbox: Toolbox, wait: Duration, asking: Asking) -> Self {
        Self {
            toolbox: Arc::new(toolbox.wait(wait)),
            wait,
            asking,
            issued: Mutex::default(),
            showing: Mutex::default(),
        }
    }

    pub async fn call(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Reply<CallToolResponse> {
        let (steps, mut reported) = mpsc::unbounded_channel();
        let report = move |step: &str| _ = steps.send(step.to_owned());
        let notify = async {
            let mut count = 0;
            while let (Some(step), Some(token)) = (reported.recv().await, context.meta.get_progress_token()) {
                count += 1;
                _ = context
                    .peer
                    .notify_progress(wire(
                        json!({"progressToken": token, "progress": count, "message": step}),
                    )?)
                    .await;
            }
            std::future::pending().await
        };
        // Dropping the call cancels its run.
        tokio::select! {
            response = self.respond(request, &context, &report) => response,
            failure = notify => failure,
            () = context.ct.cancelled() => Err(ErrorData::internal_error("The call was cancelled.", None)),
        }
    }

    async fn respond(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
        report: &(dyn Fn(&str) + Sync),
    ) -> Reply<CallToolResponse> {
        let started = Instant::now();
        let call = (request.name.to_string(), Value::from(request.arguments.unwrap_or_default()));
        if let Some(state) = &request.request_state {
            let question = self.question_behind(state, &mark_of(&call)).await?;
            let response = request.input_responses.and_then(|mut responses| responses.remove(APPROVAL));
            if let Some(output) = self.toolbox.answer(&question, answer(&response.unwrap_or_default())).await
            {
                return complete(output);
            }
        }
        let can_ask = self.asking != Asking::Never && has_forms(context);
        let attempt = || async {
            let options = CallOptions::default().started(started).on_progress(report);
            let output = self.toolbox.call_with(&call.0, call.1.clone(), options).await;
            let question = if can_ask { output.question.clone() } else { None };
            (complete(output), question)
        };
        let ask = |question, unanswered| async {
            if is_modern(context) {
                return Next::Finish(self.issue(mark_of(&call), question));
            }
            self.elicit(question, context, started).await.unwrap_or(Next::Finish(unanswered))
        };
        ask_until_settled(attempt, ask).await
    }

    /// The question that was sent with this state, for the call that `mark` stands for.
    async fn question_behind(&self, state: &str, mark: &str) -> Reply<Question> {
        let issued = locked(&self.issued)
            .remove(state)
            .filter(|issued| issued.mark == mark && issued.at.elapsed() < LIFETIME);
        let question = match state.split_once('.') {
            Some((run, own)) if self.asking == Asking::Anywhere && own == mark => {
                question_after(&self.toolbox, run).await
            }
            _ => issued.map(|issued| issued.question),
        };
        let stale = "The requestState is unknown, used up, expired or for another call. Make the call again without it.";
        question.ok_or_else(|| ErrorData::invalid_params(stale, None))
    }

    /// Has the client show a form. `None` if there is no answer in time; a later one then serves the model's next call.
    async fn elicit(
        &self,
        question: Question,
        context: &RequestContext<RoleServer>,
        started: Instant,
    ) -> Option<Next<Reply<CallToolResponse>>> {
        let mut answered = self.show(question, context)?;
        let waiting = tokio::time::timeout(
            self.wait.saturating_sub(started.elapsed()),
            answered.wait_for(Option::is_some),
        );
        let refusal = waiting.await.ok()?.ok()?.clone()?;
        Some(refusal.map_or(Next::RunAgain, |refusal| Next::Finish(complete(refusal))))
    }

    fn issue(&self, mark: String, question: Question) -> Reply<CallToolResponse> {
        let form = form(&question);
        let state = if self.asking == Asking::Anywhere {
            format!("{}.{mark}", question.run_id())
        } else {
            self.remember(mark, question)
        };
        let requests = json!({ APPROVAL: {"method": "elicitation/create", "params": form} });
        wire(json!({"resultType": "input_required", "inputRequests": requests, "requestState": state}))
            .map(CallToolResponse::InputRequired)
    }

    fn remember(&self, mark: String, question: Question) -> String {
        let (state, mut issued) = (uuid::Uuid::new_v4().simple().to_string(), locked(&self.issued));
        let weight = weight(&question);
        while !issued.is_empty()
            && issued.values().map(|issued| issued.weight).sum::<usize>() + weight > MAX_OPEN_BYTES
        {
            let oldest = issued.values().map(|issued| issued.at).min();
            issued.retain(|_, issued| Some(issued.at) != oldest);
        }
        issued.insert(state.clone(), Issued { mark, question, weight, at: Instant::now() });
        state
    }

    /// Asks, unless the same question is being shown already. `None` if too many others are.
    fn show(&self, question: Question, context: &RequestContext<RoleServer>) -> Option<Answered> {
        let mut showing = locked(&self.showing);
        showing.retain(|_, (answered, _)| answered.borrow().is_none());
        let (weight, open) = (weight(&question), showing.values().map(|(_, weight)| weight).sum::<usize>());
        if open > 0 && open + weight > MAX_OPEN_BYTES && !showing.contains_key(&question.request_id) {
            return None;
        }
        let start = || {
            let (sender, answered) = watch::channel(None);
            let (toolbox, peer, question) = (self.toolbox.clone(), context.peer.clone(), question.clone());
            tokio::spawn(async move {
                let response = async {
                    peer.create_elicitation_with_timeout(wire(form(&question)).ok()?, Some(LIFETIME))
                        .await
                        .ok()
                }
                .await;
                sender.send_replace(Some(toolbox.answer(&question, answer(&json!(response))).await));
            });
            (answered, weight)
        };
        Some(showing.entry(question.request_id.clone()).or_insert_with(start).0.clone())
    }
}

/// A client that names no mode of elicitation has forms.
fn has_forms(context: &RequestContext<RoleServer>) -> bool {
    let modes = context.client_capabilities().and_then(|client| client.elicitation);
    modes.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

/// From 2026-07-28 on, a server sends no requests. It ends the call with its question, and the client calls again.
fn is_modern(context: &RequestContext<RoleServer>) -> bool {
    context
        .protocol_version()
        .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str())
}

/// About the memory that an open question holds, but never so little that their number has no bound.
fn weight(question: &Question) -> usize {
    let arguments: usize = question.request.args.iter().map(|word| word.len() + 56).sum();
    (3 * arguments).max(MAX_OPEN_BYTES / MAX_OPEN_QUESTIONS)
}

/// Catches a state that is sent with another call by mistake.
fn mark_of((name, arguments): &(String, Value)) -> String {
    let mut arguments = arguments.clone();
    arguments.sort_all_objects();
    hex::encode(&Sha256::digest(format!("{name} {arguments}"))[..16])
}

/// It has no default, so a client that accepts forms unseen approves nothing. Some clients show only three lines of it.
fn form(question: &Question) -> Value {
    let decision = json!({"type": "string", "title": "Allow it?", "description": "once: this run only. always: store a grant.", "enum": ["once", "always", "no"]});
    json!({
        "mode": "form",
        "message": format!("{}\n\n{}", brief_of(&question.request), question.request.question()),
        "requestedSchema": {"type": "object", "properties": {"decision": decision}, "required": ["decision"]},
    })
}

fn answer(response: &Value) -> Answer {
    match (response["action"].as_str(), response["content"]["decision"].as_str()) {
        (Some("accept"), Some("once")) => Answer::Once("The user approved it once.".into()),
        (Some("accept"), Some("always")) => Answer::AlwaysWithOffer("The user gave a grant.".into()),
        (Some("accept"), Some("no")) => Answer::Deny("The user said no.".into()),
        (Some("decline"), _) => Answer::Deny("The question was declined in the client.".into()),
        _ => Answer::Later,
    }
}

/// Text only, since some clients show a model nothing else, and others would show it twice.
/// An unknown tool is an error of the protocol. Any other fault is a result, which the model gets to read.
fn complete(output: ToolOutput) -> Reply<CallToolResponse> {
    if output.is_error {
        let fault = serde_json::from_str::<Value>(&output.text).unwrap_or_default();
        if fault["error"]["code"] == json!(ErrorCode::UnknownTool) {
            let words = ["message", "hint"].map(|field| fault["error"][field].as_str().unwrap_or_default());
            return Err(ErrorData::invalid_params(words.join(" "), Some(fault)));
        }
    }
    let image = output.image.map(|image| json!({"type": "image", "mimeType": image.media_type, "data": base64::prelude::BASE64_STANDARD.encode(image.data)}));
    let content: Vec<Value> =
        image.into_iter().chain([json!({"type": "text", "text": output.text})]).collect();
    wire(json!({"content": content, "isError": output.is_error})).map(CallToolResponse::Complete)
}
