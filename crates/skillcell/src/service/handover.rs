//! A run that asks for its cell goes to the replica that has it. Like all between replicas, it goes through the store.

use std::io::Cursor;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::runs::Server;
use crate::error::{Error, ErrorCode, Result};
use crate::plan::Job;
use crate::principal::Principal;
use crate::records::Token;
use crate::run::RunRequest;

/// All that another replica needs to start a run. Both have this version, or the run is told to be interrupted.
#[derive(Serialize, Deserialize)]
struct Handed {
    token: Token,
    job: Job,
    stdin: Option<String>,
}

impl Server {
    /// The replica that has the run's cell and what to hand it, if that is another.
    pub(super) async fn handover(
        &self,
        who: &Principal,
        request: &mut RunRequest,
    ) -> Result<Option<(String, String)>> {
        let (Principal::Member { token, .. }, Some(session), true) =
            (who, &request.job.session, request.job.keep)
        else {
            return Ok(None);
        };
        let Some(server) = self.cells.replicas().elsewhere(who, session).await? else { return Ok(None) };
        let mut handed = Handed { token: Token::clone(token), job: request.job.clone(), stdin: None };
        let unsent = |cause: &dyn std::fmt::Display| {
            Error::new(
                ErrorCode::Internal,
                format!("The run cannot be handed to its cell's replica: {cause}."),
                "Run it without `keep`.",
            )
        };
        if let Some(stdin) = &mut request.streams.stdin {
            stdin.read_to_string(handed.stdin.insert(String::new())).await.map_err(|cause| unsent(&cause))?;
        }
        Ok(Some((server, serde_json::to_string(&handed).map_err(|cause| unsent(&cause))?)))
    }

    /// Starts a run that is stored as ours, if another replica has handed it over. Returns whether it has.
    pub(super) async fn take_over(self: &Arc<Self>, tenant: &str, id: &str) -> Result<bool> {
        let handed = if self.store.is_shared() {
            self.store.of_user(tenant, "").take_handed(id.into(), self.id.clone()).await?
        } else {
            None
        };
        let Some(Handed { token, job, stdin }) = handed.and_then(|text| serde_json::from_str(&text).ok())
        else {
            return Ok(false);
        };
        let (who, mut request) = (self.members.principal(&token).await?, RunRequest::of(job));
        request.control.run_id = Some(id.into());
        request.streams.stdin = stdin.map(|text| Box::new(Cursor::new(text)) as _);
        self.start_stored(who, request).await;
        Ok(true)
    }
}
