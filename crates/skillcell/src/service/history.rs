//! What a caller can learn of past runs: a user of their own, and an admin of the whole tenant's.

use std::fs::File;
use std::path::Path;

use serde_json::{Map, Value};
use skillcell_tree::Folder;

use super::Caller;
use crate::error::{Error, ErrorCode, Result};
use crate::records::{RunFilter, RunRecord, RunSummary};
use crate::store::Store;
use crate::task::blocking;

fn no_run(id: &str) -> Error {
    Error::new(ErrorCode::RunNotFound, format!("There is no run `{id}`."), "Check the id.")
}

/// A list that the trail has cut ends in a text, which is passed over.
fn items<T: serde::de::DeserializeOwned>(fields: &Map<String, Value>, name: &str) -> Vec<T> {
    let items = fields.get(name).and_then(Value::as_array).into_iter().flatten();
    items.filter(|item| item.is_object()).filter_map(|item| T::deserialize(item).ok()).collect()
}

impl Caller {
    /// A page of runs, the newest first, and the number before which the next page starts.
    pub async fn runs(
        &self,
        mut filter: RunFilter,
        before: i64,
        limit: u32,
    ) -> Result<(Vec<RunSummary>, Option<i64>)> {
        let who = &self.runtime.who;
        match filter.user.as_deref() {
            None if who.as_admin().is_err() => filter.user = who.user().map(Into::into),
            Some(user) if who.user() != Some(user) => drop(who.as_admin()?),
            _ => {}
        }
        self.store().list_runs(filter, before, limit).await
    }

    /// What the audit trail has of one run.
    pub async fn run_record(&self, id: &str) -> Result<RunRecord> {
        let (who, (run, events)) =
            (&self.runtime.who, self.store().listed_run(id.into()).await?.ok_or_else(|| no_run(id))?);
        let is_own = run.user.as_deref() == who.user();
        if !is_own && who.as_admin().is_err() {
            return Err(no_run(id));
        }
        let parse = |event: &String| serde_json::from_str::<Map<String, Value>>(event).ok();
        let fields = blocking(move || Map::from_iter(events.iter().filter_map(parse).flatten())).await;
        let text = |name| fields.get(name).and_then(Value::as_str).map(String::from);
        let (files, hosts_tried) = (items(&fields, "files"), items(&fields, "hosts_tried"));
        Ok(RunRecord {
            run,
            is_own,
            outcome: text("outcome"),
            workspace: text("workspace"),
            files,
            hosts_tried,
        })
    }

    /// Opens a file that one of the user's own runs has written, as it is now.
    pub async fn open_file_of_run(&self, id: &str, path: &str) -> Result<File> {
        let missing = |cause: &dyn std::fmt::Display| {
            Error::new(
                ErrorCode::ResourceNotFound,
                format!("`{path}` cannot be read: {cause}."),
                "It may have been moved or removed since.",
            )
        };
        let record = self.run_record(id).await?;
        if !record.is_own || !record.files.iter().any(|file| file.path == path) {
            return Err(missing(&"no run of yours with this id wrote it"));
        }
        match (record.workspace, record.run.session_id) {
            (Some(folder), _) if self.is_local() => {
                let path = Path::new(path).to_owned();
                // No link is followed, since a script may have put one in its place.
                let open = move || {
                    Folder::open(folder.as_ref())?
                        .parent_of(&path)
                        .and_then(|(parent, name)| parent.file(name))
                };
                blocking(open).await.map_err(|cause| missing(&cause))
            }
            (_, Some(session)) => self.runtime.session(&session).await?.open(path).await,
            _ => Err(missing(&"its workspace is gone")),
        }
    }

    pub(super) fn store(&self) -> Store {
        self.runtime.parts.foundation.store.of(&self.runtime.who)
    }
}
