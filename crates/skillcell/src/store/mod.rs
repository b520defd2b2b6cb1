//! The state database. Every row has a tenant, and every query names it, but for tokens and clean-up.

mod audit;
mod grants;
mod requests;
mod runs;
mod secrets;
mod sessions;
mod tenants;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode as SqlCode, Row, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::grants::GrantRow;
pub(crate) use self::requests::RequestRow;
pub(crate) use self::runs::RunRow;
pub(crate) use self::secrets::SecretRow;
use crate::error::{Error, ErrorCode, Result};
use crate::host::{blocking, make_private_folder};

/// The database's version is the number of these that it has had. Append only.
const MIGRATIONS: &[&str] = &[include_str!("001.sql"), include_str!("002.sql"), include_str!("003.sql")];
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(crate) struct Store {
    path: Arc<PathBuf>,
    tenant: Arc<str>,
    user: Arc<str>,
    /// Opened by the first query, so that commands with no need of state make none.
    connection: Arc<Mutex<Option<Connection>>>,
}

impl Store {
    pub fn new(folder: &Path, tenant: &str) -> Self {
        Self {
            path: folder.join("state.db").into(),
            tenant: tenant.into(),
            user: "".into(),
            connection: Arc::default(),
        }
    }

    /// On the same connection.
    pub fn of(&self, tenant: &str, user: &str) -> Self {
        Self { tenant: tenant.into(), user: user.into(), ..self.clone() }
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// Runs `query` with the connection and the tenant.
    async fn with<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        blocking(move || {
            let mut slot = store.connection.lock().unwrap_or_else(PoisonError::into_inner);
            let connection = match &mut *slot {
                Some(connection) => connection,
                None => slot.insert(open(&store.path)?),
            };
            query(connection, &store.tenant).map_err(|cause| Error::storage(&store.path, cause))
        })
        .await
    }
}

fn open(path: &Path) -> Result<Connection> {
    make_private_folder(path.parent().unwrap_or(path))?;
    let failed = |cause| Error::storage(path, cause);
    let mut connection = Connection::open(path).map_err(failed)?;
    connection.busy_timeout(PATIENCE).map_err(failed)?;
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
        let message = format!("{} was written by a newer skillcell (version {version}).", path.display());
        return Err(Error::new(
            ErrorCode::StorageFailed,
            message,
            "Upgrade skillcell. The file was left as it is.",
        ));
    }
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
    }
    Ok(found)
}

fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}

fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(&row.get::<_, String>(column)?)
        .map_err(|cause| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into()))
}
