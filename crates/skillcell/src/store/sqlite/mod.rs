//! The state in one file, which the processes of one machine share.

mod file;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode as SqlCode, OpenFlags, ToSql, TransactionBehavior, params_from_iter};

use super::sql::{Db, Fault, Outcome, Param, Row, Value};
use crate::error::{Error, Result};
use crate::task::locked;

/// The database's version is the number of these that it has had. Append only.
const MIGRATIONS: &[&str] = &[
    include_str!("001.sql"),
    include_str!("002.sql"),
    include_str!("003.sql"),
    include_str!("004.sql"),
    include_str!("005.sql"),
    include_str!("006.sql"),
];
const PATIENCE: Duration = Duration::from_secs(30);
/// After a run, a write-ahead log up to this size is left for the next process. Reading it costs that one less than folding
/// it into the database, with two flushes, would cost this one.
const SMALL_LOG_BYTES: u64 = 512 << 10;

/// The state database in a local file.
pub(super) struct Sqlite {
    path: PathBuf,
    /// Opened by the first query, so that commands with no need of state make none.
    connection: Mutex<Option<Connection>>,
    /// Whether the last write did not wait for the disk.
    is_hurried: AtomicBool,
}

impl Sqlite {
    pub fn new(folder: &Path) -> Self {
        Self { path: folder.join("state.db"), connection: Mutex::default(), is_hurried: false.into() }
    }

    /// A failure is left for the first query to report. Blocks.
    pub fn open_if_there(&self) {
        let mut slot = locked(&self.connection);
        if slot.is_none() && self.path.exists() {
            *slot = open(&self.path).ok();
        }
    }

    /// For a write, `flushes` says whether it waits for the disk. Blocks.
    pub fn run<T>(&self, flushes: Option<bool>, work: impl Fn(&dyn Db) -> Outcome<T>) -> Result<T> {
        let mut slot = locked(&self.connection);
        let connection = match &mut *slot {
            Some(connection) => connection,
            None => slot.insert(open(&self.path)?),
        };
        let mut write = || {
            self.is_hurried.store(flushes == Some(false), Ordering::Relaxed);
            connection.pragma_update(
                None,
                "synchronous",
                if flushes == Some(true) { "FULL" } else { "NORMAL" },
            )?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&*transaction)?;
            transaction.commit().map(|()| result).map_err(Fault::from)
        };
        if flushes.is_some() { write() } else { work(connection) }
            .map_err(|fault| Error::storage(&self.path, fault.cause))
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        if *self.is_hurried.get_mut()
            && let Some(connection) = locked(&self.connection).take()
        {
            let is_small =
                self.path.with_extension("db-wal").metadata().is_ok_and(|log| log.len() < SMALL_LOG_BYTES);
            _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, is_small);
        }
    }
}

impl ToSql for Value {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(place),
            Self::Text(text) => text.to_sql(place),
            Self::Bytes(bytes) => bytes.to_sql(place),
        }
    }
}

impl Db for Connection {
    fn query(&self, sql: &str, values: &[&dyn Param]) -> Outcome<Vec<Row>> {
        let mut statement = self.prepare_cached(sql)?;
        let columns = statement.column_count();
        let value = |found: ValueRef<'_>| match found {
            ValueRef::Integer(number) => Value::Integer(Some(number)),
            ValueRef::Text(text) => Value::Text(Some(String::from_utf8_lossy(text).into())),
            ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
            _ => Value::Text(None),
        };
        let (mut found, mut rows) =
            (statement.query(params_from_iter(values.iter().map(|one| one.value())))?, Vec::new());
        while let Some(row) = found.next()? {
            let values = (0..columns).map(|column| row.get_ref(column).map(value));
            rows.push(Row(values.collect::<Result<Vec<_>, _>>()?.into_iter()));
        }
        Ok(rows)
    }

    fn execute(&self, sql: &str, values: &[&dyn Param]) -> Outcome<u64> {
        Ok(self.prepare_cached(sql)?.execute(params_from_iter(values.iter().map(|one| one.value())))? as u64)
    }

    fn field(&self, column: &str, name: &str) -> String {
        format!("(CASE WHEN json_valid({column}) THEN {column} ->> '{name}' END)")
    }
}

fn open(path: &Path) -> Result<Connection> {
    file::create_if_absent(path, migrate)?;
    if file::is_empty(path) {
        return Err(file::damaged(path));
    }
    let failed =
        |cause| if file::is_damage(&cause) { file::damaged(path) } else { Error::storage(path, cause) };
    let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE;
    let mut connection = Connection::open_with_flags(path, flags).map_err(failed)?;
    // A database that is refused stays as it is, with its log.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failed)?;
    connection.busy_timeout(PATIENCE).map_err(failed)?;
    connection.set_prepared_statement_cache_capacity(64);
    if file::is_cut_short(&connection, path).map_err(failed)? {
        return Err(file::damaged(path));
    }
    let started = Instant::now();
    let version = loop {
        match migrate(&mut connection) {
            // Switching the journal mode does not wait for other processes by itself.
            Err(error)
                if error.sqlite_error_code() == Some(SqlCode::DatabaseBusy)
                    && started.elapsed() < PATIENCE =>
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            version => break version.map_err(failed)?,
        }
    };
    if version > MIGRATIONS.len() {
        return Err(super::too_new(&path.display(), version));
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(failed)?;
    Ok(connection)
}

/// Returns the version that the database had.
fn migrate(connection: &mut Connection) -> rusqlite::Result<usize> {
    let version = |connection: &Connection| {
        connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
    };
    let found = version(connection)? as usize;
    if found < MIGRATIONS.len() {
        connection.pragma_update(None, "journal_mode", "wal")?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have got there first.
        for (done, migration) in MIGRATIONS.iter().enumerate().skip(version(&transaction)? as usize) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", done as u32 + 1)?;
        }
        transaction.commit()?;
        // So that the file itself says which version it is.
        connection.pragma_query(None, "wal_checkpoint", |_| Ok(()))?;
    }
    Ok(found)
}
