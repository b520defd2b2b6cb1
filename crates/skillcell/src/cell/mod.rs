//! Cells: sandboxes that last across runs. A user has one for each session or folder, and skill.
//!
//! A cell belongs to one process, which has its proxy, watches that it may go on, and patrols its protected paths. Any
//! process of the same user can run in it, list it and stop it, through a socket in the state folder. There is no daemon.

#[cfg_attr(not(target_os = "linux"), path = "no_alarm.rs")]
mod alarm;
mod directory;
mod holder;
mod life;
mod line;
mod living;
mod network;
mod patrol;
mod place;
mod replicas;
mod spare;
mod visit;

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::json;
use skillcell_sandbox::Supervision;
use tokio::net::UnixListener;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, debug, debug_span};

use self::line::{Line, Request};
use self::living::{Guest, Living};
use self::place::{Claim, LOST, Place};
use self::replicas::Replicas;
pub(crate) use self::visit::{Admission, End, Key, SkillVersion, Visit, Visited};
use crate::approval::Authorizer;
use crate::audit::Audit;
use crate::cache::Cache;
use crate::config::Config;
use crate::error::{Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::host::Host;
use crate::principal::Principal;
use crate::records::{AuditEventKind, CellInfo};
use crate::sandboxes::Sandboxes;
use crate::secret::Vault;
use crate::session::Sessions;
use crate::skills::Skills;
use crate::task::locked;
use crate::text::new_id;

/// How long a run waits for a cell that another is opening or ending, or whose owner does not answer.
const PATIENCE: Duration = Duration::from_secs(180);
const RETRY: Duration = Duration::from_millis(10);

/// The parts of the library that a cell uses.
struct Services {
    host: Arc<Host>,
    config: Arc<Config>,
    cache: Cache,
    sandboxes: Arc<Sandboxes>,
    audit: Audit,
    skills: Arc<Skills>,
    sessions: Arc<Sessions>,
    vault: Arc<Vault>,
    authorizer: Arc<Authorizer>,
    replicas: Replicas,
}

/// The cells of this process, each with whose it is. One that is still being opened is `None`.
type Owned = Arc<Mutex<HashMap<Place, (Principal, Option<Arc<Living>>)>>>;

/// Opens, finds and stops cells. Dropping it ends those of this process.
pub(crate) struct Cells {
    services: Arc<Services>,
    owned: Owned,
    /// Those that see the cells to their end, and answer on their sockets.
    tasks: TaskTracker,
    /// With these, each new cell gets a [holder], and outlives this process.
    holder: OnceLock<Vec<OsString>>,
}

/// A run that its cell has let in.
pub(crate) struct Entry {
    pub admission: Admission,
    way: Way,
}

/// Where a cell is.
enum Way {
    Here(Box<Guest>),
    There(Line),
}

/// A cell's place among those of this process, until this is dropped.
struct Slot {
    owned: Owned,
    claim: Claim,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.claim.remove_socket();
        locked(&self.owned).remove(&self.claim.place);
    }
}

impl Cells {
    pub fn new(
        foundation: &Foundation,
        skills: Arc<Skills>,
        sessions: Arc<Sessions>,
        vault: Arc<Vault>,
        authorizer: Arc<Authorizer>,
    ) -> Self {
        let Foundation { host, config, cache, sandboxes, store, .. } = foundation.clone();
        let (audit, replicas) = (Audit::new(foundation), Replicas::new(store));
        let services =
            Services { host, config, cache, sandboxes, audit, skills, sessions, vault, authorizer, replicas };
        Self {
            services: services.into(),
            owned: Arc::default(),
            tasks: TaskTracker::new(),
            holder: OnceLock::new(),
        }
    }

    pub fn use_holders(&self, arguments: Vec<OsString>) {
        _ = self.holder.set(arguments);
    }

    pub fn replicas(&self) -> &Replicas {
        &self.services.replicas
    }

    fn own(&self, place: &Place) -> Option<Arc<Living>> {
        locked(&self.owned).get(place)?.1.clone()
    }

    fn all_own(&self) -> Vec<Arc<Living>> {
        locked(&self.owned).values().filter_map(|(_, living)| living.clone()).collect()
    }

    /// Those who have a cell in this process, once for each.
    pub fn owners(&self) -> Vec<Principal> {
        locked(&self.owned).values().map(|(who, _)| who.clone()).collect()
    }

    /// Whether processes of ours may be writing to this session.
    pub fn has_cell_of(&self, session: &str) -> bool {
        self.all_own().iter().any(|living| living.key.session.as_deref() == Some(session))
    }

    /// Lets a run into its cell, which is opened if there is none.
    pub async fn enter(&self, who: &Principal, visit: &Visit) -> Result<Entry> {
        let (place, mut opened) = (Place::of(&self.services.host.state, who, &visit.key.name()), 0);
        let attempts = async {
            loop {
                if let Some(entry) = self.knock(&place, visit).await? {
                    return Ok(entry);
                }
                if place.is_claimed() {
                    sleep(RETRY).await;
                } else if opened == 2 {
                    return Err(ends_at_once(&place));
                } else {
                    opened += usize::from(self.open_anywhere(who, visit).await?);
                }
            }
        };
        timeout(PATIENCE, attempts).await.unwrap_or_else(|_| Err(is_silent(&place)))
    }

    /// `None` if no cell is there that lets the run in.
    async fn knock(&self, place: &Place, visit: &Visit) -> Result<Option<Entry>> {
        if let Some(living) = self.own(place) {
            let admitted = living.admit(visit.clone()).await?;
            return Ok(admitted.map(|(admission, guest)| Entry { admission, way: Way::Here(guest.into()) }));
        }
        let Ok(mut line) = place.connect().await.map(Line::over) else { return Ok(None) };
        let admission = line
            .ask::<Result<Option<Admission>>>(&Request::Enter(visit.clone().into()))
            .await
            .unwrap_or(Ok(None))?;
        Ok(admission.map(|admission| Entry { admission, way: Way::There(line) }))
    }

    async fn open_anywhere(&self, who: &Principal, visit: &Visit) -> Result<bool> {
        match self.holder.get() {
            Some(arguments) => holder::start(arguments, visit).await,
            None => self.open(who, visit).await,
        }
    }

    /// False if another was first.
    async fn open(&self, who: &Principal, visit: &Visit) -> Result<bool> {
        let Some(claim) = Place::of(&self.services.host.state, who, &visit.key.name()).claim()? else {
            return Ok(false);
        };
        if claim.remove_socket() {
            self.services.sandboxes.sweep().await;
        }
        let slot = self.take_slot(who, claim)?;
        let (skill_name, session_id) =
            (visit.skill.as_ref().map(|skill| skill.name.clone()), visit.key.session.clone());
        let about = CellInfo {
            id: new_id("cell"),
            skill_name,
            session_id,
            workspace: visit.workspace.clone(),
            ..CellInfo::default()
        };
        let (id, notes) = (about.id.clone(), self.take_over(who, &slot.claim, &visit.key, &about).await?);
        let opened = async {
            let living =
                Arc::new(Living::open(self.services.clone(), who, visit, about.clone(), notes).await?);
            living
                .record(
                    AuditEventKind::CellStarted,
                    json!({"digest": visit.skill.as_ref().map(|skill| &skill.digest)}),
                )
                .await?;
            slot.claim.write(about, None)?;
            Ok::<_, Error>((living, slot.claim.listen()?))
        };
        match opened.await {
            Ok((living, listener)) => {
                locked(&self.owned).insert(slot.claim.place.clone(), (who.clone(), Some(living.clone())));
                self.tasks.spawn(
                    see_to_end(living, slot, listener, self.tasks.clone())
                        .instrument(debug_span!(parent: None, "cell", id)),
                );
                Ok(true)
            }
            Err(error) => {
                self.replicas().note_end(who, &id, error.message.clone()).await;
                Err(error)
            }
        }
    }

    /// Refuses a cell past the limit. The machine's user has it for all their processes, and a server for all its tenants.
    fn take_slot(&self, who: &Principal, claim: Claim) -> Result<Slot> {
        let (most, mut owned) = (self.services.config.limits.cells as usize, locked(&self.owned));
        let Some(tenant) = who.tenant() else {
            if Place::all(&self.services.host.state, who).iter().filter(|place| place.is_claimed()).count()
                > most
            {
                let hint = "See them with `skillcell ps`, and end one with `skillcell stop ID` (as a tool: stop_cell). `cells` under [limits] allows more.";
                return Err(Error::new(
                    ErrorCode::QuotaExceeded,
                    format!("There are {most} cells already."),
                    hint,
                ));
            }
            owned.insert(claim.place.clone(), (who.clone(), None));
            return Ok(Slot { owned: self.owned.clone(), claim });
        };
        let hint = "Stop one with `DELETE /v1/cells/ID` (as a tool: stop_cell), or run it without `keep`.";
        if owned.values().filter(|(other, _)| other.tenant_name() == who.tenant_name()).count()
            >= tenant.quotas.cells as usize
        {
            return Err(Error::new(
                ErrorCode::QuotaExceeded,
                format!("The tenant has its {} cells already.", tenant.quotas.cells),
                hint,
            ));
        }
        if owned.len() >= most {
            return Err(Error::new(ErrorCode::Overloaded, "The server has no room for another cell.", hint));
        }
        owned.insert(claim.place.clone(), (who.clone(), None));
        Ok(Slot { owned: self.owned.clone(), claim })
    }

    /// Returns a note on the last cell of this key, if there was one.
    async fn take_over(
        &self,
        who: &Principal,
        claim: &Claim,
        key: &Key,
        new: &CellInfo,
    ) -> Result<Vec<String>> {
        let earlier = if self.replicas().has_joined(who) {
            self.replicas().claim(who, key, new).await?
        } else {
            claim.place.record().map(|record| (record.info.id, record.ended.unwrap_or_else(|| LOST.into())))
        };
        let note = |(id, reason)| {
            format!("This is a new cell. The last one, {id}, is gone with its processes and /tmp. {reason}")
        };
        Ok(Vec::from_iter(earlier.map(note)))
    }

    /// Ends the cells of this process, and waits until nothing of them is left.
    pub async fn end_own(&self) {
        for living in self.all_own() {
            living.end(End::OwnerEnded);
        }
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        for living in self.all_own() {
            living.end(End::OwnerEnded);
        }
    }
}

async fn see_to_end(living: Arc<Living>, slot: Slot, listener: UnixListener, tasks: TaskTracker) {
    debug!("the cell is open");
    let answer = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => _ = tasks.spawn(until_gone(living.clone(), Line::over(stream))),
                // Out of descriptors, most likely.
                Err(_) => sleep(RETRY).await,
            }
        }
    };
    let reason = tokio::select! {
        reason = living.live() => reason.to_string(),
        never = answer => never,
    };
    debug!("the cell has ended");
    living.services.replicas.note_end(&living.who, &living.about.id, reason.clone()).await;
    // Without it, the next run is told that the cell was lost.
    _ = slot.claim.write(living.about.clone(), Some(reason));
    drop(slot);
    living.gone.cancel();
}

/// A process that has stopped listening cannot keep the owner from ending.
async fn until_gone(living: Arc<Living>, line: Line) {
    tokio::select! {
        _ = line.answer(living.clone()) => {}
        () = async { living.gone.cancelled().await; sleep(Duration::from_secs(5)).await } => {}
    }
}

impl Entry {
    pub async fn run(self, mut how: Supervision) -> Result<Visited> {
        if let Some(tell) = how.started.take() {
            tell(&self.admission.isolation);
        }
        match self.way {
            Way::Here(guest) => guest.run(how).await,
            Way::There(line) => line.run(how).await.unwrap_or_else(|_| {
                let message = format!("The cell {} was lost during the run. {LOST}", self.admission.cell_id);
                Err(Error::new(
                    ErrorCode::SandboxUnavailable,
                    message,
                    "The run may have done part of its work. Look before you run it again.",
                ))
            }),
        }
    }
}

fn ends_at_once(place: &Place) -> Error {
    let reason = place.record().and_then(|record| record.ended).unwrap_or_else(|| LOST.into());
    Error::new(
        ErrorCode::SandboxUnavailable,
        format!("Each new cell ended at once. {reason}"),
        "Run it without `keep`.",
    )
}

fn is_silent(place: &Place) -> Error {
    let hint = match place.record() {
        Some(record) if record.ended.is_none() => {
            format!("Its process, {}, may be suspended. Resume it or kill it.", record.process)
        }
        _ => "Run it again.".into(),
    };
    Error::new(ErrorCode::SandboxUnavailable, "The cell does not answer.", hint)
}
