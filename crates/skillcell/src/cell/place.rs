//! A cell's folder in the state, by which any process of the user finds it. Its owner locks the folder, so the kernel
//! tells whether the cell still lives. The folder outlasts it for a day, to tell the next run why it ended.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::{UnixListener, UnixStream};

use crate::cache::{read_record, write_record};
use crate::disk::{age, children, make_private_folder, remove_tree};
use crate::error::{At, Result};
use crate::principal::Principal;
use crate::records::CellInfo;
use crate::text::hash;

const CELLS: &str = "cells/v1";
const RECORD: &str = "record.json";
const SOCKET: &str = "socket";
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
/// Why a cell ended that could not say.
pub(super) const LOST: &str = "The process that held it was killed, or its machine was restarted.";

/// What is known of a cell without asking it.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub info: CellInfo,
    /// Its owner's process id.
    pub process: u32,
    /// Why, once it has ended.
    pub ended: Option<String>,
}

/// Where the cell of one key is, or would be.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Place(PathBuf);

/// The right to have the cell of a place. It ends when this is dropped.
pub(super) struct Claim {
    pub place: Place,
    folder: File,
}

fn folder_of(state: &Path, who: &Principal) -> PathBuf {
    state.join(CELLS).join(&hash(serde_json::json!([who.tenant_name(), who.user()]).to_string())[..16])
}

impl Place {
    pub fn of(state: &Path, who: &Principal, name: &str) -> Self {
        Self(folder_of(state, who).join(name))
    }

    pub fn all(state: &Path, who: &Principal) -> Vec<Self> {
        children(&folder_of(state, who)).into_iter().map(Self).collect()
    }

    pub fn of_everyone(state: &Path) -> Vec<Self> {
        children(&state.join(CELLS)).iter().flat_map(|user| children(user)).map(Self).collect()
    }

    pub fn record(&self) -> Option<Record> {
        read_record(&self.0.join(RECORD))
    }

    pub fn is_claimed(&self) -> bool {
        File::open(&self.0).is_ok_and(|folder| folder.try_lock_shared().is_err())
    }

    /// `None` if another has it, or is looking at it.
    pub fn claim(&self) -> Result<Option<Claim>> {
        make_private_folder(&self.0)?;
        Ok(self.claim_existing())
    }

    fn claim_existing(&self) -> Option<Claim> {
        let folder = File::open(&self.0).ok().filter(|folder| folder.try_lock().is_ok())?;
        let is_in_place = self.0.metadata().ok()?.ino() == folder.metadata().ok()?.ino();
        is_in_place.then(|| Claim { place: self.clone(), folder })
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        let folder = File::open(&self.0)?;
        UnixStream::connect(self.socket(&folder)).await
    }

    /// A socket's path can have only about a hundred bytes, so where possible it goes by the open folder.
    fn socket(&self, folder: &File) -> PathBuf {
        if cfg!(target_os = "linux") {
            format!("/proc/self/fd/{}/{SOCKET}", std::os::fd::AsRawFd::as_raw_fd(folder)).into()
        } else {
            self.0.join(SOCKET)
        }
    }

    /// Removes what a killed owner has left, and a record that is old. Returns whether there was such an owner.
    pub fn sweep(&self) -> bool {
        let is_old = self.0.metadata().is_ok_and(|folder| age(&folder) > REMEMBERED);
        let has_socket = self.0.join(SOCKET).exists();
        if (is_old || has_socket)
            && let Some(claim) = self.claim_existing()
        {
            let was_killed = claim.remove_socket();
            if !was_killed && is_old {
                _ = remove_tree(&self.0);
            }
            return was_killed;
        }
        false
    }
}

impl Claim {
    /// Returns whether there was one.
    pub fn remove_socket(&self) -> bool {
        fs::remove_file(self.place.0.join(SOCKET)).is_ok()
    }

    pub fn listen(&self) -> Result<UnixListener> {
        UnixListener::bind(self.place.socket(&self.folder)).at(self.place.0.join(SOCKET))
    }

    pub fn write(&self, info: CellInfo, ended: Option<String>) -> Result<()> {
        write_record(&self.place.0.join(RECORD), &Record { info, process: std::process::id(), ended })
    }
}
