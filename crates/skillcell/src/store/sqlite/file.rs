//! Creates the database's file, and tells whether it has been cut short.
//!
//! The file gets its name only once it is complete, so an empty one is never a new one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode as SqlCode, OpenFlags};

use crate::disk::make_private_folder;
use crate::error::{At, Error, ErrorCode, Result};

/// No database is shorter than SQLite's smallest page.
const SMALLEST_BYTES: u64 = 512;

/// If there is no database at `path`, has `fill` make one.
pub(super) fn create_if_absent(
    path: &Path,
    fill: impl FnOnce(&mut Connection) -> rusqlite::Result<usize>,
) -> Result<()> {
    if path.try_exists().at(path)? {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    make_private_folder(folder)?;
    let turn = File::open(folder).at(folder)?;
    turn.lock().at(folder)?;
    if path.try_exists().at(path)? {
        return Ok(());
    }
    let draft = beside(path, ".new");
    // The log of a killed attempt, or of a deleted database, would be applied to the new one.
    let logs =
        ["-wal", "-shm", "-journal"].into_iter().flat_map(|end| [beside(&draft, end), beside(path, end)]);
    for leftover in logs.chain([draft.clone()]) {
        match fs::remove_file(&leftover) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            removed => removed.at(&leftover)?,
        }
    }
    let failed = |cause| Error::storage(path, cause);
    let mut connection = Connection::open(&draft).map_err(failed)?;
    fill(&mut connection).map_err(failed)?;
    connection.close().map_err(|(_, cause)| failed(cause))?;
    fs::rename(&draft, path).and_then(|()| turn.sync_all()).at(path)
}

/// Ask this before opening it: SQLite would start anew, and delete the log.
pub(super) fn is_empty(path: &Path) -> bool {
    length(path) < SMALLEST_BYTES
}

/// Whether pages are missing from the end of the file. The newest ones can rightly be in the log alone.
pub(super) fn is_cut_short(connection: &Connection, path: &Path) -> rusqlite::Result<bool> {
    let number = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0).map(u64::from));
    let (pages, page_bytes) = (number("page_count")?, number("page_size")?);
    // In this order, since another process can move pages from the log to the file.
    let (log_bytes, bytes) = (length(&beside(path, "-wal")), length(path));
    if bytes >= pages * page_bytes {
        return Ok(false);
    }
    if log_bytes == 0 {
        return Ok(true);
    }
    if bytes % page_bytes == 0 && is_whole_without_log(path) {
        return Ok(false);
    }
    // It looks the same while the log is being moved into it, and only reading every page tells.
    connection.pragma_query_value(None, "quick_check", |row| Ok(row.get::<_, String>(0)? != "ok"))
}

/// SQLite compares the length with the header. It must do the reading: closing a handle of our own would drop its locks.
fn is_whole_without_log(path: &Path) -> bool {
    let uri = format!("file:{}?immutable=1", percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC));
    Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)
        .and_then(|alone| alone.pragma_query(None, "user_version", |_| Ok(())))
        .is_ok()
}

pub(super) fn is_damage(cause: &rusqlite::Error) -> bool {
    matches!(cause.sqlite_error_code(), Some(SqlCode::DatabaseCorrupt | SqlCode::NotADatabase))
}

pub(super) fn damaged(path: &Path) -> Error {
    Error::new(
        ErrorCode::StorageFailed,
        format!("The state database {} has been cut short or is damaged.", path.display()),
        "Restore the whole state folder from a backup. Or move that folder away, to start again with no grants, secrets, sessions or audit trail.",
    )
}

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}
