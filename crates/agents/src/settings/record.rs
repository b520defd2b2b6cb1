//! What `connect` has changed, so that `disconnect` takes out exactly that.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::edit::Applied;
use super::files::{cannot_write, write_beside};
use crate::{Client, Error, Result};

const VERSION: u32 = 1;

/// The stored record.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    connections: Vec<Connection>,
}

/// The edits for one client, in order.
#[derive(Debug, Serialize, Deserialize)]
struct Connection {
    client: Client,
    /// The file of its hooks, which differs between projects and between a user's set-ups.
    hooks: PathBuf,
    edits: Vec<Applied>,
}

fn path_in(state: &Path) -> PathBuf {
    state.join("connections.json")
}

impl Record {
    pub fn read(state: &Path) -> Result<Self> {
        let path = path_in(state);
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::new(
                format!("The record of connected clients, {}, cannot be read: {cause}.", path.display()),
                "Use the skillcell that wrote it. Or remove it; `disconnect` then takes out what `connect` would add.",
            )
        };
        let record: Self = match std::fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Self { version: VERSION, connections: Vec::new() }
            }
            read => serde_json::from_slice(&read.map_err(|cause| unreadable(&cause))?)
                .map_err(|cause| unreadable(&cause))?,
        };
        if record.version != VERSION {
            return Err(unreadable(&format!("it has version {}", record.version)));
        }
        Ok(record)
    }

    pub fn write(&self, state: &Path) -> Result<()> {
        let path = path_in(state);
        let write =
            || Ok(write_beside(&path, &serde_json::to_string_pretty(self)?)?.persist(&path).map(drop)?);
        write().map_err(|cause: io::Error| cannot_write(&path, &cause))
    }

    pub fn take(&mut self, client: Client, hooks: &Path) -> Vec<Applied> {
        let taken = self.connections.extract_if(.., |known| known.client == client && known.hooks == hooks);
        taken.flat_map(|connection| connection.edits).collect()
    }

    /// The files of hooks in which the client is connected.
    pub fn files_of(&self, client: Client) -> impl Iterator<Item = PathBuf> {
        self.connections.iter().filter(move |known| known.client == client).map(|known| known.hooks.clone())
    }

    pub fn put(&mut self, client: Client, hooks: PathBuf, edits: Vec<Applied>) {
        self.connections.push(Connection { client, hooks, edits });
    }
}
