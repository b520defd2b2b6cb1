//! A cell in the process that owns it: how it opens, lets runs in, and runs them. `life.rs` has what goes on meanwhile.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use skillcell_sandbox::{Cell, Ending, Limits, Mount, Spec, Supervision, TmpEntry};
use tokio::sync::{Mutex as AsyncMutex, SetOnce};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::{TaskTracker, TaskTrackerToken};

use super::Services;
use super::network::{Attempts, Network};
use super::patrol::{self, Patrol};
use super::spare::Waiting;
use super::visit::{Admission, End, Key, SkillVersion, Visit, Visited};
use crate::approval::Footing;
use crate::error::Result;
use crate::lease::Lease;
use crate::principal::Principal;
use crate::records::{Access, CellInfo, CellProcess, Port};
use crate::session::Session;
use crate::task::locked;
use crate::workspace::Aftermath;

/// How many notes and paths wait for the next result, and how many files in the home are remembered as told of.
const MAX_WAITING: usize = 200;

/// One cell, while this process has it.
pub(super) struct Living {
    pub services: Arc<Services>,
    pub who: Principal,
    pub key: Key,
    /// Without what changes.
    pub about: CellInfo,
    pub skill: Option<SkillVersion>,
    pub session: Option<Session>,
    pub cell: Cell,
    pub patrol: Patrol,
    pub network: AsyncMutex<Network>,
    pub state: Mutex<State>,
    /// It is locked while the spare is importing, so a run that comes then waits for that.
    pub spare: AsyncMutex<Option<Waiting>>,
    /// Has a token for each run that has been let in.
    pub runs: TaskTracker,
    /// The first reason stands.
    pub end: SetOnce<End>,
    /// Cancelled once nothing of it is left.
    pub gone: CancellationToken,
    limits: Limits,
}

/// What a cell gathers as it lives.
pub(super) struct State {
    pub last_used: Instant,
    /// One of each kind that its runs have had. It ends if any gives way.
    pub footings: Vec<Arc<Footing>>,
    /// What the configuration gave its skill at the last check.
    pub configured: Access,
    pub failures_to_read: u32,
    /// On what is in the cache and has been mounted.
    pub leases: BTreeMap<PathBuf, Lease>,
    pub attempts: Attempts,
    /// What the patrol has set aside and no event has told of.
    pub unrecorded: Vec<String>,
    /// The same for the next result, with other notes.
    set_aside: Vec<String>,
    notes: Vec<String>,
    told_ports: Vec<Port>,
    told_files: HashSet<String>,
}

/// A run that a cell has let in. The cell is not idle while this lives.
pub(super) struct Guest {
    living: Arc<Living>,
    spec: Spec,
    keep: PathBuf,
    _token: TaskTrackerToken,
}

impl Living {
    /// `notes` are for its first result.
    pub async fn open(
        services: Arc<Services>,
        who: &Principal,
        visit: &Visit,
        about: CellInfo,
        notes: Vec<String>,
    ) -> Result<Self> {
        let session = match &visit.key.session {
            Some(id) => Some(services.sessions.open(who, id).await?),
            None => None,
        };
        let (network, patrol, mut spec) =
            (Network::for_visit(&services, who, visit, None).await?, Patrol::default(), visit.spec.clone());
        patrol.cover(&visit.watched).await?;
        network.add_to(&mut spec, visit.secrets.keys());
        let cell = Cell::open(services.sandboxes.backend()?, &spec, network.egress.proxy.clone()).await?;
        cell.change_network(network.egress.proxy.clone(), visit.access.local.publish);
        let (leases, attempts, unrecorded, set_aside, told_ports, told_files) = Default::default();
        let (last_used, footings) = (Instant::now(), vec![visit.footing.clone().into()]);
        Ok(Self {
            services,
            who: who.clone(),
            key: visit.key.clone(),
            about,
            skill: visit.skill.clone(),
            session,
            cell,
            patrol,
            network: network.into(),
            state: State {
                last_used,
                footings,
                configured: visit.configured.clone(),
                failures_to_read: 0,
                leases,
                attempts,
                unrecorded,
                set_aside,
                notes,
                told_ports,
                told_files,
            }
            .into(),
            spare: AsyncMutex::default(),
            runs: TaskTracker::new(),
            end: SetOnce::new(),
            gone: CancellationToken::new(),
            limits: spec.limits,
        })
    }

    pub fn end(&self, reason: End) {
        _ = self.end.set(reason);
    }

    /// Returns how it was just before, with its last output.
    pub async fn stop(&self, reason: End) -> CellInfo {
        let info = self.info().await;
        self.end(reason);
        self.gone.cancelled().await;
        info
    }

    pub async fn info(&self) -> CellInfo {
        let status = self.cell.sandbox().status().await.unwrap_or_default();
        let (masks, runs) = (self.network.lock().await.masks.clone(), self.runs.len() as u32);
        CellInfo {
            processes: status
                .commands
                .iter()
                .map(|command| CellProcess { command: masks.text(command) })
                .collect(),
            ports: self.cell.ports().into_iter().map(Port::of).collect(),
            idle_seconds: if runs == 0 { locked(&self.state).last_used.elapsed().as_secs() } else { 0 },
            output: masks.text(&status.output),
            runs,
            ..self.about.clone()
        }
    }

    pub async fn read_tmp(&self, path: &str) -> Result<Result<TmpEntry, String>> {
        Ok(self.cell.sandbox().read_tmp(path).await?)
    }

    /// `None` if the cell is ending, or has to because the run shows it to be out of date.
    pub async fn admit(self: &Arc<Self>, visit: Visit) -> Result<Option<(Admission, Guest)>> {
        let (token, mut network) = (self.runs.token(), self.network.lock().await);
        if let Some(reason) = self.why_outdated(&visit, &network).await? {
            self.end(reason);
        }
        if self.end.initialized() {
            return Ok(None);
        }
        if !network.serves(&visit) {
            *network = Network::for_visit(&self.services, &self.who, &visit, Some(&network)).await?;
            self.cell.change_network(network.egress.proxy.clone(), visit.access.local.publish);
        }
        let Visit { footing, secrets, mut spec, watched, keep, .. } = visit;
        network.add_to(&mut spec, secrets.keys());
        drop(network);
        self.patrol.cover(&watched).await?;
        self.hold(footing, &spec.mounts)?;
        let (cell_id, isolation) = (self.about.id.clone(), self.cell.sandbox().isolation().into());
        let admission =
            Admission { cell_id, isolation, notes: self.note_on_memory(&spec).into_iter().collect() };
        Ok(Some((admission, Guest { living: self.clone(), spec, keep, _token: token })))
    }

    async fn why_outdated(&self, visit: &Visit, network: &Network) -> Result<Option<End>> {
        let is_changed = |(name, stored): (&String, &String)| {
            network.secrets.get(name).is_some_and(|held| held.stored != *stored)
        };
        let oldest = locked(&self.state).footings[0].clone();
        Ok(if visit.skill != self.skill {
            Some(End::SkillChanged)
        } else if let Some(reason) = self.services.authorizer.check_revocation(&self.who, &oldest).await? {
            Some(End::Withdrawn(reason.to_string()))
        } else if network.access.without(&visit.access) != Default::default() {
            Some(End::Narrowed)
        } else {
            visit.secrets.iter().any(is_changed).then_some(End::SecretChanged)
        })
    }

    /// Keeps what a run rests on, for the processes that it may leave.
    fn hold(&self, footing: Footing, mounts: &[Mount]) -> Result<()> {
        let mut state = locked(&self.state);
        if !state.footings.iter().any(|known| known.is_like(&footing)) {
            state.footings.push(footing.into());
        }
        for mount in mounts {
            if let Mount::Bind { source, .. } = mount
                && let Some(entry) = self.services.cache.entry_of(source)
                && !state.leases.contains_key(&entry)
            {
                state.leases.extend(Lease::take(&entry)?.map(|lease| (entry, lease)));
            }
        }
        Ok(())
    }

    fn note_on_memory(&self, spec: &Spec) -> Option<String> {
        let own = self.limits.memory_bytes.filter(|own| Some(*own) != spec.limits.memory_bytes)?;
        Some(format!(
            "The cell keeps the limit of {} MiB of memory that it started with. To change that, stop it.",
            own >> 20
        ))
    }

    /// Moves what the proxy has seen to the cell's own record.
    pub async fn take_in_traffic(&self) {
        let traffic = self.network.lock().await.egress.proxy.take_traffic();
        locked(&self.state).attempts.add(traffic, !self.runs.is_empty());
    }

    /// Has the patrol make a round, and ends the cell if it cannot.
    pub async fn settle(&self, keep: PathBuf) {
        let settled = self.patrol.settle(self.cell.sandbox(), keep).await.and_then(|rounds| {
            let is_whole = patrol::check_whole(&rounds);
            self.note_set_aside(rounds);
            is_whole
        });
        if let Err(error) = settled {
            self.end(End::Failed(error.message));
        }
    }

    pub fn note_set_aside(&self, rounds: Vec<super::patrol::Round>) {
        let mut state = locked(&self.state);
        for (root, mut round) in rounds {
            if self.key.folder.as_deref() != root.to_str() {
                let there = std::mem::take(&mut round);
                round.add_granted(&root, Aftermath { files: Vec::new(), ..there });
            }
            let Aftermath { set_aside, notes, .. } = round;
            state.unrecorded.extend_from_slice(&set_aside);
            state.set_aside.extend(set_aside);
            state.notes.extend(notes);
        }
        state.set_aside.truncate(MAX_WAITING);
        state.notes.truncate(MAX_WAITING);
        state.unrecorded.truncate(5 * MAX_WAITING);
    }
}

impl Guest {
    pub async fn run(self, how: Supervision) -> Result<Visited> {
        let living = &self.living;
        let masks = living.network.lock().await.masks.clone();
        let (outcome, spare_id) =
            living.run_program(&self.spec, Supervision { masks: masks.clone(), ..how }).await;
        if let Ok(Ending::Exceeded(limit)) = outcome.as_ref().map(|outcome| outcome.ending) {
            living.end(End::Exceeded(limit));
        }
        living.settle(self.keep.clone()).await;
        living.take_in_traffic().await;
        let (mut outcome, ports) = (outcome?, Vec::from_iter(living.cell.ports().into_iter().map(Port::of)));
        living.expect_another(&self.spec);
        outcome.leftovers.output = masks.text(&outcome.leftovers.output);
        let mut state = locked(&living.state);
        outcome
            .leftovers
            .home
            .retain(|file| state.told_files.len() < MAX_WAITING && state.told_files.insert(file.clone()));
        let told = std::mem::replace(&mut state.told_ports, ports.clone());
        Ok(Visited {
            outcome,
            traffic: state.attempts.tell(living.runs.len() == 1),
            new_ports: ports.iter().filter(|port| !told.contains(port)).map(|port| port.port).collect(),
            set_aside: std::mem::take(&mut state.set_aside),
            notes: std::mem::take(&mut state.notes),
            end: living.end.get().cloned(),
            spare_id,
        })
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        locked(&self.living.state).last_used = Instant::now();
    }
}
