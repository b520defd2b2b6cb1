//! The question that a run leaves for a person, and the loop of asking it and running again.

use super::Authorizer;
use crate::error::{ErrorCode, Result};
use crate::principal::{AsApprover, Principal};
use crate::records::{Answer, ApprovalRequest, GrantTerms, RunResult, RunStatus};

/// A pending request, to put to a person and pass to [`Toolbox::answer`](crate::Toolbox::answer).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Question {
    /// The same for as long as the same request waits.
    pub request_id: String,
    /// What to show.
    pub request: ApprovalRequest,
    result: RunResult,
}

impl Question {
    /// Of the run that raised it.
    pub fn run_id(&self) -> &str {
        &self.result.run_id
    }
}

/// What follows a question.
pub enum Next<T> {
    /// It was approved.
    RunAgain,
    /// It was refused or is still open, and this is the last word.
    Finish(T),
}

/// Makes a call, puts any question that it raises to a person, and makes it again for as long as they approve. An
/// approved run can raise the next question, about a host.
pub async fn ask_until_settled<T, Attempt, Asking>(
    mut attempt: impl FnMut() -> Attempt,
    mut ask: impl FnMut(Question, T) -> Asking,
) -> T
where
    Attempt: Future<Output = (T, Option<Question>)>,
    Asking: Future<Output = Next<T>>,
{
    loop {
        let (output, question) = attempt().await;
        let Some(question) = question else { return output };
        if let Next::Finish(output) = ask(question, output).await {
            return output;
        }
    }
}

impl Authorizer {
    /// The question that one of the principal's own runs has raised, if it still waits.
    pub async fn question_of(&self, who: &Principal, result: &RunResult) -> Result<Option<Question>> {
        let Some(id) = &result.request_id else { return Ok(None) };
        let pending = self.store.of(who).waiting_request(id.clone()).await?;
        Ok(pending.map(|row| Question { request_id: row.id, request: row.request, result: result.clone() }))
    }

    /// Applies a person's answer. Unless it approves, the run's result then says what they answered.
    pub async fn settle(
        &self,
        who: &AsApprover,
        question: &Question,
        answer: Answer,
    ) -> Result<Next<RunResult>> {
        let answered = self.answer(who, &question.request_id, answer.clone(), &GrantTerms::default()).await;
        match (answer, answered) {
            (Answer::Deny(reason), _) => Ok(Next::Finish(refused(question.result.clone(), reason))),
            (Answer::Later, _) => Ok(Next::Finish(question.result.clone())),
            (_, Err(error)) if error.code != ErrorCode::RequestNotFound => Err(error),
            // If it was answered elsewhere or has expired, the next run shows how it stands.
            _ => Ok(Next::RunAgain),
        }
    }
}

fn refused(mut result: RunResult, reason: String) -> RunResult {
    if result.executed {
        result.notes.push(format!("The hosts stay blocked. {reason}"));
        return result;
    }
    let hint =
        result.hint.map(|hint| format!("Do not try another way. If the user never saw the question: {hint}"));
    RunResult { status: RunStatus::Denied, outcome: reason, hint, ..result }
}
