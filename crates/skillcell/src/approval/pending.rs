//! Requests that wait for a person, and their answers.

use serde_json::json;
use skillcell_sandbox::Masks;

use super::grant::row;
use crate::error::{Error, ErrorCode, Result};
use crate::records::{Answer, ApprovalRequest, Approvals, AuditEventKind, Grant, PendingRequest};
use crate::runtime::Runtime;
use crate::store::RequestRow;

impl From<RequestRow> for PendingRequest {
    fn from(RequestRow { id, request, approved_once, expires_at, .. }: RequestRow) -> Self {
        Self { request_id: id, request, approved_once, expires_at }
    }
}

impl Runtime {
    /// The grants and the pending requests.
    pub async fn approvals(&self) -> Result<Approvals> {
        Ok(Approvals {
            pending: self.store.requests().await?.into_iter().map(PendingRequest::from).collect(),
            grants: self.store.grants().await?.into_iter().map(Grant::from).collect(),
        })
    }

    /// A request that still waits for an answer.
    pub async fn pending_request(&self, request_id: &str) -> Result<PendingRequest> {
        self.waiting(request_id).await.map(PendingRequest::from)
    }

    /// Applies a person's answer to a pending request, and returns what was asked. Nothing runs until it is asked for again.
    ///
    /// A refusal is only recorded. The request can still be approved, since some clients decline without showing the question.
    pub async fn answer_request(&self, request_id: &str, answer: Answer) -> Result<ApprovalRequest> {
        let pending = self.waiting(request_id).await?;
        let record = async |kind, answer| {
            let details = [pending.request.to_event(), json!({ "request_id": request_id }), answer];
            self.record(kind, details, &Masks::default()).await
        };
        let answered = match answer {
            Answer::Once(reason) => {
                record(AuditEventKind::Approved, json!({"scope": "once", "reason": reason})).await?;
                self.store.approve_once(request_id.into()).await?
            }
            Answer::Always(reason) => {
                self.check_grant_size(&row(&pending.request, pending.scope.clone())).await?;
                record(
                    AuditEventKind::Approved,
                    json!({"scope": "always", "place": pending.scope.to_string(), "reason": reason}),
                )
                .await?;
                self.store
                    .approve_always(request_id.into(), |found| row(&found.request, found.scope.clone()))
                    .await?
            }
            Answer::Deny(reason) => {
                record(AuditEventKind::Declined, json!({ "reason": reason })).await?;
                Some(pending)
            }
            Answer::Later => Some(pending),
        };
        answered.map(|found| found.request).ok_or_else(|| not_waiting(request_id))
    }

    async fn waiting(&self, id: &str) -> Result<RequestRow> {
        self.store.waiting_request(id.into()).await?.ok_or_else(|| not_waiting(id))
    }
}

fn not_waiting(id: &str) -> Error {
    let message = format!("No request `{id}` is waiting; it may have expired or been answered.");
    Error::new(
        ErrorCode::RequestNotFound,
        message,
        "Run it again for a new one, or see `skillcell approvals list`.",
    )
}
