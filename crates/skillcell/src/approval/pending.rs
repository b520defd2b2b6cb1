//! Requests that wait for a person, and their answers.

use serde_json::json;

use super::Authorizer;
use super::grant::row;
use crate::error::{Error, ErrorCode, Result};
use crate::principal::{AsApprover, Principal};
use crate::records::{
    Answer, ApprovalRequest, Approvals, AuditEventKind, Grant, LocalAccess, PendingRequest,
};
use crate::store::RequestRow;

impl From<RequestRow> for PendingRequest {
    fn from(RequestRow { id, request, approved_once, expires_at, .. }: RequestRow) -> Self {
        Self { request_id: id, request, approved_once, expires_at }
    }
}

impl Authorizer {
    /// The grants and the pending requests.
    pub async fn approvals(&self, who: &AsApprover) -> Result<Approvals> {
        let store = self.store.of(who);
        Ok(Approvals {
            pending: store.requests().await?.into_iter().map(PendingRequest::from).collect(),
            grants: store.grants().await?.into_iter().map(Grant::from).collect(),
        })
    }

    /// A page of the tenant's pending requests, by id, and the id after which the next page starts.
    pub async fn pending_after(
        &self,
        who: &AsApprover,
        after: String,
        limit: u32,
    ) -> Result<(Vec<PendingRequest>, Option<String>)> {
        let (rows, next) = self.store.of(who).requests_after(after, limit).await?;
        Ok((rows.into_iter().map(PendingRequest::from).collect(), next))
    }

    /// A request that still waits for an answer.
    pub async fn pending(&self, who: &AsApprover, id: &str) -> Result<PendingRequest> {
        self.waiting(who, id).await.map(PendingRequest::from)
    }

    /// Applies a person's answer to a pending request, and returns what was asked. A refusal is only recorded.
    pub async fn answer(&self, who: &AsApprover, id: &str, answer: Answer) -> Result<ApprovalRequest> {
        let (store, mut pending) = (self.store.of(who), self.waiting(who, id).await?);
        let takes_offer = matches!(answer, Answer::AlwaysWithOffer(_));
        let accepted = if takes_offer { pending.request.offer.clone() } else { LocalAccess::default() };
        pending.request.take_offer(&accepted);
        let record = |kind, answer| {
            self.audit.record(who, kind, [pending.request.to_event(), json!({ "request_id": id }), answer])
        };
        let answered = match answer {
            Answer::Once(reason) => {
                record(AuditEventKind::Approved, json!({"scope": "once", "reason": reason})).await?;
                store.approve_once(id.into()).await?
            }
            Answer::Always(reason) | Answer::AlwaysWithOffer(reason) => {
                self.check_size(who, &row(&pending.request, pending.scope.clone())).await?;
                let place = pending.scope.to_string();
                record(
                    AuditEventKind::Approved,
                    json!({"scope": "always", "place": place, "reason": reason}),
                )
                .await?;
                let local = accepted.clone();
                let grant =
                    move |found: &RequestRow| row(&found.request, found.scope.clone()).with(local.clone());
                store.approve_always(id.into(), grant).await?
            }
            Answer::Deny(reason) => {
                record(AuditEventKind::Declined, json!({ "reason": reason })).await?;
                Some(pending)
            }
            Answer::Later => Some(pending),
        };
        let mut request = answered.ok_or_else(|| not_waiting(id))?.request;
        request.take_offer(&accepted);
        Ok(request)
    }

    /// Removes a pending request. The same run would make a new one.
    pub async fn discard(&self, who: &AsApprover, id: &str) -> Result<()> {
        self.store.of(who).remove_grants(Vec::new(), vec![id.into()]).await
    }

    async fn waiting(&self, who: &Principal, id: &str) -> Result<RequestRow> {
        self.store.of(who).waiting_request(id.into()).await?.ok_or_else(|| not_waiting(id))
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
