//! What goes on in a cell between and during its runs: the checks that end it, its patrol, its audit trail, and its end.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use skillcell_sandbox::{Exit, Limit};
use tokio::time::{sleep, timeout};

use super::living::Living;
use super::network::load_secrets;
use super::visit::End;
use crate::approval::standing_grant;
use crate::catalog::Skill;
use crate::error::{Error, ErrorCode, Result};
use crate::lease::remove_if_idle;
use crate::records::AuditEventKind;
use crate::snapshot::Snapshot;
use crate::task::locked;
use crate::text::{hash, new_id};

/// How often a cell checks that it may go on.
const TICK: Duration = Duration::from_millis(750);
/// For how many checks in a row its skill may be missing or unreadable, as it is while the process has no descriptor left.
const MAX_FAILURES_TO_READ: u32 = 3;
/// How often what its processes write to a session is saved, and counted against the quota.
const SAVE_EVERY: Duration = Duration::from_secs(30);
/// How long its end waits for the runs that it has cut short.
const RUNS_PATIENCE: Duration = Duration::from_secs(5);

fn failed(error: Error) -> End {
    End::Failed(error.message)
}

impl Living {
    /// Returns once it has ended, with why.
    pub async fn live(&self) -> End {
        let sandbox = self.cell.sandbox();
        let watch = async {
            let reason = tokio::select! {
                biased;
                reason = self.end.wait() => reason.clone(),
                exit = sandbox.ended() => match exit {
                    Ok(Exit::Exceeded(limit)) => End::Exceeded(limit),
                    Ok(_) => End::Failed("Its sandbox ended.".into()),
                    Err(error) => failed(error.into()),
                },
                reason = self.check_until_due() => reason,
                Err(error) = self.patrol.listen(sandbox) => failed(error),
            };
            self.end(reason);
            self.close_sandbox().await
        };
        // A round is never given up halfway, since it may hold the only record of what the cell has made.
        let (closed, ()) = tokio::join!(watch, self.patrol_until_end());
        self.wind_up(closed.err()).await
    }

    async fn close_sandbox(&self) -> Result<()> {
        let grace = self.end.wait().await.grace();
        Ok(self.cell.close(grace).await?)
    }

    async fn patrol_until_end(&self) {
        let mut took = Duration::ZERO;
        loop {
            tokio::select! {
                biased;
                _ = self.end.wait() => return,
                () = self.patrol.wait_for_change(took) => {}
            }
            let started = Instant::now();
            if self.runs.is_empty() {
                self.settle(self.keep()).await;
            } else if let Err(error) = self.patrol.look(self.cell.sandbox()).await {
                self.end(failed(error));
            }
            took = started.elapsed();
        }
    }

    /// A new folder for what is set aside outside a run.
    fn keep(&self) -> PathBuf {
        self.services.host.state.join("set-aside").join(&self.about.id).join(new_id("round"))
    }

    /// An outage of the store ends no cell, unless its hosts can no longer be kept track of.
    async fn check_until_due(&self) -> End {
        let mut saved = Instant::now();
        loop {
            sleep(TICK).await;
            let is_saving = self.runs.is_empty() && saved.elapsed() > SAVE_EVERY;
            if is_saving {
                saved = Instant::now();
            }
            if let Some(reason) = self.why_idle() {
                return reason;
            }
            match self.check(is_saving).await {
                Ok(Some(reason)) => return reason,
                Err(error) if error.code == ErrorCode::SessionNotFound => return End::SessionEnded,
                _ if locked(&self.state).attempts.is_overfull() => {
                    return End::Failed(
                        "The hosts that it reached could not be put in the audit trail.".into(),
                    );
                }
                _ => {}
            }
        }
    }

    fn why_idle(&self) -> Option<End> {
        let (limits, idle) = (self.services.config.limits, locked(&self.state).last_used.elapsed());
        let is_idle_for = |seconds: u32| self.runs.is_empty() && idle >= Duration::from_secs(seconds.into());
        if is_idle_for(limits.keep_idle_seconds) {
            return Some(End::Idle(limits.keep_idle_seconds));
        }
        (self.session.is_some() && is_idle_for(limits.session_idle_seconds)).then_some(End::SessionEnded)
    }

    async fn check(&self, is_saving: bool) -> Result<Option<End>> {
        self.take_in_traffic().await;
        let skill = match &self.skill {
            Some(_) => self.current_skill().await?,
            None => None,
        };
        if self.skill.is_some() && skill.is_none() {
            return Ok(Some(End::SkillChanged));
        }
        let (footings, skill) =
            (locked(&self.state).footings.clone(), skill.as_ref().map(|(skill, copy)| (skill, copy)));
        let (authorizer, config) = (&self.services.authorizer, self.services.authorizer.current_config());
        if let Some(reason) = authorizer.check_lasting(&self.who, skill, &footings, config.as_ref()).await? {
            return Ok(Some(End::Withdrawn(reason.to_string())));
        }
        if let Some(((skill, _), config)) = skill.zip(config) {
            let now = standing_grant(skill, &skill.settings(&config), &self.who);
            if std::mem::replace(&mut locked(&self.state).configured, now.clone()).without(&now)
                != Default::default()
            {
                return Ok(Some(End::Narrowed));
            }
        }
        if self.has_lost_secret().await? {
            return Ok(Some(End::SecretChanged));
        }
        self.record_activity().await?;
        if is_saving && self.save_session().await? == 0 {
            return Ok(Some(End::Exceeded(Limit::Disk)));
        }
        self.services.replicas.keep_up(self).await
    }

    /// `None` if it has gone, been switched off, or changed.
    async fn current_skill(&self) -> Result<Option<(Skill, Snapshot)>> {
        let (skills, cache) = (self.services.skills.clone(), self.services.cache.clone());
        let digest = self.skill.as_ref().map(|own| own.digest.clone()).unwrap_or_default();
        let copy = move |skill: &Skill| {
            let own = Snapshot::take(&cache, &skill.folder)?;
            Ok((skill.clone(), if own.digest.as_str() == digest { own } else { skills.snapshot(skill)?.0 }))
        };
        let read = self.services.skills.with_skill(&self.who, &self.key.skill_id, copy).await;
        let failures = &mut locked(&self.state).failures_to_read;
        *failures = if read.is_ok() { 0 } else { *failures + 1 };
        let is_ours = |(_, copy): &(Skill, Snapshot)| {
            self.skill.as_ref().is_some_and(|own| own.digest == copy.digest.as_str())
        };
        match read {
            Err(error) if *failures < MAX_FAILURES_TO_READ => Err(error),
            read => Ok(read.ok().filter(is_ours)),
        }
    }

    async fn has_lost_secret(&self) -> Result<bool> {
        let held = self.network.lock().await.secrets.clone();
        match load_secrets(&self.services, &self.who, &self.key.skill_id, held.keys().cloned().collect())
            .await
        {
            Err(error) if error.code == ErrorCode::SecretMissing => Ok(true),
            rows => Ok(rows?.iter().any(|row| held[&row.name].stored != hash(&row.sealed))),
        }
    }

    /// Returns how many more bytes the user may store.
    async fn save_session(&self) -> Result<u64> {
        if let Some(session) = &self.session {
            self.services.sessions.save_between_runs(&self.who, session).await?;
        }
        self.services.sessions.free_bytes(&self.who).await
    }

    pub async fn record(&self, kind: AuditEventKind, details: Value) -> Result<()> {
        let about = json!({
            "cell_id": self.about.id, "skill_name": self.about.skill_name, "session_id": self.about.session_id,
            "skill_id": self.skill.as_ref().map(|_| &self.key.skill_id), "workspace": self.about.workspace,
        });
        self.services.audit.record(&self.who, kind, [about, details]).await
    }

    async fn record_activity(&self) -> Result<()> {
        let ((part, tried), set_aside) = {
            let state = locked(&self.state);
            (state.attempts.to_record(), state.unrecorded.clone())
        };
        if tried.is_empty() && set_aside.is_empty() {
            return Ok(());
        }
        self.record(AuditEventKind::CellActive, json!({"hosts_tried": tried, "set_aside": set_aside}))
            .await?;
        let mut state = locked(&self.state);
        state.attempts.note_recorded(part);
        state.unrecorded.retain(|path| !set_aside.contains(path));
        Ok(())
    }

    /// Once no process is left. What fails here can only be told with the reason.
    async fn wind_up(&self, unclosed: Option<Error>) -> End {
        self.runs.close();
        _ = timeout(RUNS_PATIENCE, self.runs.wait()).await;
        self.note_set_aside(self.patrol.finish(self.cell.sandbox(), self.keep()).await);
        self.take_in_traffic().await;
        let (reason, unsaved) = (self.end.wait().await.clone(), self.save_session().await.err());
        let reason =
            match unclosed.or(unsaved).filter(|_| !matches!(reason, End::Failed(_) | End::SessionEnded)) {
                Some(error) => End::Failed(format!("{reason} What it wrote last may be lost. {error}")),
                None => reason,
            };
        _ = self.record_activity().await;
        _ = self.record(AuditEventKind::CellEnded, json!({"outcome": reason.to_string()})).await;
        self.let_go();
        reason
    }

    /// Ends its leases, and removes a copy of the skill that only it had.
    fn let_go(&self) {
        let (held, staging) =
            (std::mem::take(&mut locked(&self.state).leases), self.services.cache.staging());
        for (entry, lease) in held {
            drop(lease);
            if entry.starts_with(&staging) {
                _ = remove_if_idle(&entry);
            }
        }
        if let Some(session) = &self.session {
            session.let_go();
        }
    }
}
