//! Requests that wait for a person, and their answers.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Authorizer;
use super::grant::{check_terms, granted, row};
use crate::error::{Error, ErrorCode, Result};
use crate::principal::{AsApprover, Principal};
use crate::records::{
    Answer, ApprovalRequest, Approvals, AuditEventKind, Grant, GrantTerms, InboxEntry, LocalAccess,
    PendingRequest, RequestState, RequestStatus, shortened,
};
use crate::store::{RequestRow, Verdict};
use crate::text::hash;

/// How often someone who waits looks at the store. The answer may be given in any process.
const INTERVAL: Duration = Duration::from_millis(400);

impl From<RequestRow> for InboxEntry {
    fn from(RequestRow { id, request, expires_at, .. }: RequestRow) -> Self {
        Self {
            request_id: id,
            command: shortened(&request.command()),
            is_changed: request.is_changed(),
            hosts: request.hosts.len(),
            secrets: request.secrets.len(),
            packages: request.packages.len(),
            user: request.user,
            skill_name: request.skill_name,
            expires_at,
        }
    }
}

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
            grants: store
                .grants()
                .await?
                .into_iter()
                .filter(|grant| !grant.has_expired())
                .map(Grant::from)
                .collect(),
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

    /// The ids of the requests that a person has yet to look at, the newest first.
    pub async fn open_ids(&self, who: &AsApprover) -> Result<Vec<String>> {
        self.store.of(who).open_request_ids().await
    }

    /// Those requests in brief, and a mark of the list. It waits until the mark is another than `known`, or the time is up.
    pub async fn inbox(
        &self,
        who: &AsApprover,
        known: &str,
        wait: Duration,
    ) -> Result<(String, Vec<InboxEntry>)> {
        let mark = || async { Ok(hash(self.open_ids(who).await?.concat())) };
        let mark = poll(wait, mark, |mark| mark != known).await?;
        Ok((mark, self.store.of(who).open_requests(InboxEntry::from).await?))
    }

    /// How a request stands, once it is no longer pending or the time is up. It is for whoever asked, or may answer.
    pub async fn status(&self, who: &Principal, id: &str, wait: Duration) -> Result<RequestStatus> {
        let status = || async {
            match self.store.of(who).request_status(id.into()).await? {
                Some((status, asker)) if who.user() == Some(&asker) || who.as_approver().is_ok() => {
                    Ok(status)
                }
                _ => Err(Error::new(
                    ErrorCode::RequestNotFound,
                    format!("There is no request `{id}` of yours; answers are kept for a day."),
                    "Ask for the run again.",
                )),
            }
        };
        poll(wait, status, |status| status.state != RequestState::Pending).await
    }

    /// Applies a person's answer to a pending request, and returns what was asked. A refusal is only recorded.
    pub async fn answer(
        &self,
        who: &AsApprover,
        id: &str,
        answer: Answer,
        terms: &GrantTerms,
    ) -> Result<ApprovalRequest> {
        check_terms(who, terms)?;
        if *terms != GrantTerms::default()
            && !matches!(answer, Answer::Always(_) | Answer::AlwaysWithOffer(_))
        {
            return Err(Error::arguments(
                "Only a grant can be for one user or for a time.",
                "Answer with always, or leave those out.",
            ));
        }
        let pending = self.waiting(who, id).await?;
        match answer {
            Answer::Once(reason) => {
                self.record(
                    who,
                    AuditEventKind::Approved,
                    &pending,
                    json!({"scope": "once", "reason": reason}),
                )
                .await?;
                let approved = self
                    .store
                    .of(who)
                    .approve_once(id.into(), Verdict::approved(&reason, &who.actor()))
                    .await?;
                approved.map(|row| row.request).ok_or_else(|| not_waiting(id))
            }
            Answer::Always(reason) => {
                self.approve_always(who, pending, LocalAccess::default(), &reason, terms).await
            }
            Answer::AlwaysWithOffer(reason) => {
                let offer = pending.request.offer.clone();
                self.approve_always(who, pending, offer, &reason, terms).await
            }
            Answer::Deny(reason) => {
                self.record(who, AuditEventKind::Declined, &pending, json!({ "reason": reason })).await?;
                Ok(pending.request)
            }
            Answer::Later => Ok(pending.request),
        }
    }

    /// Ends a pending request, and keeps the reason for whoever asked. The same run would make a new one.
    pub async fn decline(&self, who: &AsApprover, id: &str, reason: &str) -> Result<ApprovalRequest> {
        let reason = if reason.trim().is_empty() { "No reason was given." } else { reason };
        if self.status(who, id, Duration::ZERO).await?.state == RequestState::Approved {
            let message =
                format!("The request `{id}` has been approved, by an answer or by a grant that covers it.");
            return Err(Error::new(
                ErrorCode::RequestNotFound,
                message,
                "To stop it, revoke the skill's grants.",
            ));
        }
        self.answer(who, id, Answer::Deny(reason.into()), &GrantTerms::default()).await?;
        let declined = self.store.of(who).decline(id.into(), Verdict::declined(reason, &who.actor())).await?;
        declined.map(|row| row.request).ok_or_else(|| not_waiting(id))
    }

    async fn approve_always(
        &self,
        who: &AsApprover,
        mut pending: RequestRow,
        accepted: LocalAccess,
        reason: &str,
        terms: &GrantTerms,
    ) -> Result<ApprovalRequest> {
        // The operator may have lowered the cap since it was asked.
        drop(self.check_access(who, &pending.request.access())?);
        pending.request.take_offer(&accepted);
        let grant = row(&pending.request, pending.scope.clone(), who, terms).with(accepted);
        if !grant.is_for(pending.request.user.as_deref()) {
            let message = format!(
                "The request is that of `{}`, whom this grant would not cover.",
                pending.request.user.unwrap_or_default()
            );
            return Err(Error::arguments(
                message,
                "Name that user, or give the other a grant with `POST /v1/grants`.",
            ));
        }
        self.check_size(who, &grant).await?;
        let mut answer = granted(&grant);
        answer["reason"] = reason.into();
        self.record(who, AuditEventKind::Approved, &pending, answer).await?;
        let approved = self
            .store
            .of(who)
            .approve_always(pending.id.clone(), grant, Verdict::approved(reason, &who.actor()))
            .await?;
        approved.map(|_| pending.request).ok_or_else(|| not_waiting(&pending.id))
    }

    async fn record(
        &self,
        who: &AsApprover,
        kind: AuditEventKind,
        pending: &RequestRow,
        answer: Value,
    ) -> Result<()> {
        self.audit
            .record(who, kind, [pending.request.to_event(), json!({ "request_id": pending.id }), answer])
            .await
    }

    async fn waiting(&self, who: &Principal, id: &str) -> Result<RequestRow> {
        self.store.of(who).waiting_request(id.into()).await?.ok_or_else(|| not_waiting(id))
    }
}

/// Looks until it has what it waits for, or the time is up.
async fn poll<T, F: Future<Output = Result<T>>>(
    wait: Duration,
    look: impl Fn() -> F,
    is_final: impl Fn(&T) -> bool,
) -> Result<T> {
    let started = Instant::now();
    loop {
        let (seen, left) = (look().await?, wait.saturating_sub(started.elapsed()));
        if is_final(&seen) || left.is_zero() {
            return Ok(seen);
        }
        tokio::time::sleep(INTERVAL.min(left)).await;
    }
}

pub(super) fn not_waiting(id: &str) -> Error {
    let message = format!("No request `{id}` is waiting; it may have expired or been answered.");
    Error::new(
        ErrorCode::RequestNotFound,
        message,
        "Run it again for a new one, or see `skillcell approvals list`.",
    )
}
