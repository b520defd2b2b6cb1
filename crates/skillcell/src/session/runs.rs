//! What a run does with its session, besides working in its folder.

use std::time::Duration;

use super::{Session, Sessions};
use crate::error::{Error, Result};
use crate::foundation::Deployment;
use crate::principal::Principal;

impl Sessions {
    /// The packages that runs have added to it, each with the id of the skill that it is for.
    pub async fn packages(&self, who: &Principal, session: &Session) -> Result<Vec<(String, String)>> {
        self.store.of(who).session_packages(session.id.clone()).await
    }

    /// For a package or a program. It replaces one with the same key.
    pub async fn add_package(
        &self,
        who: &Principal,
        session: &Session,
        skill_id: &str,
        key: String,
        text: String,
    ) -> Result<()> {
        let store = self.store.of(who);
        store.put_session_package(session.id.clone(), skill_id.into(), key, text).await
    }

    /// Brings its files up to date for a run. With replicas, it first waits until the session's earlier runs have
    /// ended, wherever they are, so that its workspace and its sandbox are one run's at a time. Without replicas,
    /// a session's runs may overlap. `has_cell` tells whether what is not saved may be the work of a cell here.
    pub async fn take_turn(
        &self,
        who: &Principal,
        session: &Session,
        run_id: &str,
        waiting: impl Fn(),
        has_cell: impl Fn() -> bool,
    ) -> Result<()> {
        let (store, takes_turns) = (self.store.of(who), self.deployment == Deployment::Replica);
        if takes_turns {
            store.line_up(run_id.into(), session.id.clone()).await?;
            let runs_ahead = || store.in_line(session.id.clone(), Some(run_id.into()));
            while let ahead @ 1.. = self.deployment.through_outage(runs_ahead).await? {
                waiting();
                tokio::time::sleep(Duration::from_millis(50 * ahead.min(20) as u64)).await;
            }
        }
        self.deployment.through_outage(|| session.refresh(takes_turns && !has_cell())).await
    }

    /// Keeps what a run has changed, before anyone is told of its end.
    pub async fn save(&self, who: &Principal, session: &Session, run_id: &str) -> Result<()> {
        let unsaved = |error: Error| Error {
            message: format!("The script ran, but its files were not saved. {}", error.message),
            ..error
        };
        let saved = self.deployment.through_outage(|| session.save(Some(run_id))).await.map_err(unsaved);
        saved.and(self.deployment.through_outage(|| self.touch(who, session)).await)
    }

    /// The same for what a cell's processes have changed.
    pub async fn save_between_runs(&self, who: &Principal, session: &Session) -> Result<()> {
        self.find(who, &session.id).await?;
        session.save(None).await.and(self.touch(who, session).await)
    }
}
