//! Lists, stops and reads a user's cells, whichever process or replica has them.

use std::time::Duration;

use serde::de::DeserializeOwned;
use skillcell_sandbox::TmpEntry;
use tokio::time::timeout;

use super::line::{Line, Request};
use super::place::Place;
use super::visit::End;
use super::{Cells, is_silent};
use crate::error::{Error, ErrorCode, Result};
use crate::principal::Principal;
use crate::records::CellInfo;
use crate::text::nearest;

/// How long an owner gets to tell of its cell, and to end it.
const TELLING: Duration = Duration::from_secs(3);
const ENDING: Duration = Duration::from_secs(60);

async fn ask<T: DeserializeOwned>(place: &Place, request: Request, patience: Duration) -> Option<T> {
    let asked = async { Line::over(place.connect().await?).ask(&request).await };
    timeout(patience, asked).await.ok()?.ok()
}

impl Cells {
    /// Removes what killed owners have left, for every user.
    pub async fn sweep(&self) {
        self.sweep_places(&Place::of_everyone(&self.services.host.state)).await;
    }

    async fn sweep_places(&self, places: &[Place]) {
        if places.iter().filter(|place| place.sweep()).count() > 0 {
            self.services.sandboxes.sweep().await;
        }
    }

    /// The user's cells on this machine, as their records have them.
    async fn here(&self, who: &Principal) -> Vec<(Place, CellInfo)> {
        let places = Place::all(&self.services.host.state, who);
        self.sweep_places(&places).await;
        let living = |place: Place| {
            let record = place.record().filter(|record| record.ended.is_none() && place.is_claimed())?;
            Some((place, record.info))
        };
        places.into_iter().filter_map(living).collect()
    }

    /// One whose owner does not answer is listed with no processes.
    async fn describe(&self, place: &Place, recorded: CellInfo) -> Option<CellInfo> {
        match self.own(place) {
            Some(living) => Some(living.info().await),
            None => {
                ask(place, Request::Info, TELLING).await.or_else(|| place.is_claimed().then_some(recorded))
            }
        }
    }

    /// The one that was used last comes first.
    pub async fn list(&self, who: &Principal) -> Result<Vec<CellInfo>> {
        let mut cells = Vec::new();
        for (place, recorded) in self.here(who).await {
            cells.extend(self.describe(&place, recorded).await);
        }
        let elsewhere = self.replicas().list(who).await?;
        cells.extend(Vec::from_iter(
            elsewhere.into_iter().filter(|other| cells.iter().all(|cell| cell.id != other.id)),
        ));
        cells.sort_by(|a, b| (a.idle_seconds, &a.id).cmp(&(b.idle_seconds, &b.id)));
        Ok(cells)
    }

    /// Returns once it has ended, with how it was just before.
    pub async fn stop(&self, who: &Principal, id: &str) -> Result<CellInfo> {
        self.end(who, id, End::Stopped).await
    }

    async fn end(&self, who: &Principal, id: &str, reason: End) -> Result<CellInfo> {
        let here = self.here(who).await;
        if let Some((place, recorded)) = here.iter().find(|(_, cell)| cell.id == id) {
            return match self.own(place) {
                Some(living) => Ok(living.stop(reason).await),
                None => match ask(place, Request::Stop, ENDING).await {
                    None if place.is_claimed() => Err(is_silent(place)),
                    last => Ok(last.unwrap_or_else(|| recorded.clone())),
                },
            };
        }
        let elsewhere = self.replicas().list(who).await?;
        if let Some(cell) = elsewhere.iter().find(|cell| cell.id == id) {
            return self.replicas().stop(who, id).await.map(|()| cell.clone());
        }
        let ids = here.iter().map(|(_, cell)| cell).chain(&elsewhere).map(|cell| cell.id.as_str());
        let (message, hint) = (
            format!("There is no cell `{id:.200}`; it may have ended."),
            nearest(id, ids, "There are no cells."),
        );
        Err(Error::new(ErrorCode::CellNotFound, message, hint))
    }

    /// Stops them side by side, since each may take its grace. One that has ended meanwhile is left out.
    pub async fn stop_each(&self, who: &Principal, cells: &[CellInfo], reason: End) -> Result<Vec<CellInfo>> {
        let stops =
            futures_util::future::join_all(cells.iter().map(|cell| self.end(who, &cell.id, reason.clone())))
                .await;
        stops
            .into_iter()
            .filter(|stop| !stop.as_ref().is_err_and(|error| error.code == ErrorCode::CellNotFound))
            .collect()
    }

    pub async fn of_session(&self, who: &Principal, session: &str) -> Result<Vec<CellInfo>> {
        let (mut cells, is_its) = (Vec::new(), |cell: &CellInfo| cell.session_id.as_deref() == Some(session));
        for (place, recorded) in self.here(who).await.into_iter().filter(|(_, cell)| is_its(cell)) {
            cells.extend(self.describe(&place, recorded).await);
        }
        cells.extend(self.replicas().list(who).await?.into_iter().filter(is_its));
        cells.sort_by_key(|cell| cell.idle_seconds);
        Ok(cells)
    }

    /// Ends a session's cells, unless a run is going in one.
    pub async fn end_with_session(&self, who: &Principal, session: &str) -> Result<()> {
        let cells = self.of_session(who, session).await?;
        if cells.iter().all(|cell| cell.runs == 0) {
            self.stop_each(who, &cells, End::SessionEnded).await?;
        }
        Ok(())
    }

    /// What is at `path` in `/tmp` of the session's cells, in the one that was used last if several have it.
    pub async fn read_tmp(&self, who: &Principal, session: &str, path: &str) -> Result<TmpEntry> {
        let (here, mut cause) = (self.here(who).await, None);
        for cell in self.of_session(who, session).await? {
            let read = match here.iter().find(|(_, known)| known.id == cell.id) {
                Some((place, _)) => self.read_tmp_at(place, path).await?,
                None => Err("its cell is on another replica".into()),
            };
            match read {
                Ok(entry) => return Ok(entry),
                Err(why) => _ = cause.get_or_insert(why),
            }
        }
        let (cause, hint) = match cause {
            Some(cause) => (
                cause,
                "Look with `ls /tmp` in a run with `keep`, or have one copy the file to the workspace.",
            ),
            None => ("there is no cell".into(), "A run's /tmp goes with it, unless the run has `keep`."),
        };
        Err(Error::new(ErrorCode::ResourceNotFound, format!("`/tmp/{path}` cannot be read: {cause}."), hint))
    }

    async fn read_tmp_at(&self, place: &Place, path: &str) -> Result<Result<TmpEntry, String>> {
        match self.own(place) {
            Some(living) => living.read_tmp(path).await,
            None => ask(place, Request::ReadTmp(path.into()), ENDING)
                .await
                .unwrap_or_else(|| Err(is_silent(place))),
        }
    }
}
