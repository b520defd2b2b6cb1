//! The state in PostgreSQL, which replicas share. It uses nothing that outlasts a transaction.

mod connect;
mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::{Object, Pool, PoolError};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_postgres::types::{ToSql, Type};

use super::sql::{Db, Fault, Outcome, Param, Row, Value};
use super::turns::Turns;
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;
use crate::task::blocking;

/// The database's version is the number of these that it has had. Append only.
const MIGRATIONS: &[&str] =
    &[include_str!("001.sql"), include_str!("002.sql"), include_str!("003.sql"), include_str!("004.sql")];
/// How long a query waits for a server that has answered before to come back.
const PATIENCE: Duration = Duration::from_secs(20);
/// So that a replica which falls silent in a transaction keeps no lock.
const BEGIN: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'";

/// A pool of connections to the PostgreSQL database that replicas share.
pub(super) struct Postgres {
    pool: Pool,
    turns: Turns,
    pub name: String,
    migrated: OnceCell<()>,
}

impl Postgres {
    pub fn new(url: &str, host: &Host) -> Result<Self> {
        let (pool, name) = connect::pool(url, host).map_err(|fault| {
            let hint = "It looks like postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=require. Files for TLS also come from \
                        the PGSSL… variables and ~/.postgresql.";
            Error::new(
                ErrorCode::InvalidConfig,
                format!("The database's URL cannot be used: {}.", fault.cause),
                hint,
            )
        })?;
        Ok(Self { pool, turns: Turns::new(connect::CONNECTIONS / 2), name, migrated: OnceCell::new() })
    }

    /// A write is one transaction, and the tenant's only one.
    pub async fn run<T: Send + 'static>(
        &self,
        tenant: &Arc<str>,
        is_write: bool,
        work: impl Fn(&dyn Db) -> Outcome<T> + Send + Sync + 'static,
    ) -> Result<T> {
        self.migrated.get_or_try_init(|| self.migrate()).await?;
        let (work, started) = (Arc::new(work), Instant::now());
        loop {
            let (work, turn) = (work.clone(), self.turns.take(tenant).await);
            match self.attempt(is_write.then_some(tenant), move |client| (work(client), turn).0).await {
                Err(fault) if fault.is_passing && started.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(200)).await
                }
                done => return done.map_err(|fault| self.failed(fault)),
            }
        }
    }

    /// Once it has a connection, it goes on to its end even if the future is dropped.
    async fn attempt<T: Send + 'static>(
        &self,
        lock: Option<&str>,
        work: impl FnOnce(&Client) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let connection = self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => fault(error),
            error => error.into(),
        })?;
        let lock = lock.map(|name| u64::from_str_radix(&crate::text::hash(name)[..15], 16)).transpose()?;
        blocking(move || {
            let client = Client(connection);
            let outcome = match lock {
                None => work(&client),
                Some(lock) => client
                    .batch(&format!("{BEGIN}; SELECT pg_advisory_xact_lock({lock})"))
                    .and_then(|()| work(&client))
                    .and_then(|result| {
                        // It may have been carried out, so it must not be tried again.
                        client
                            .batch("COMMIT")
                            .map(|()| result)
                            .map_err(|fault| Fault { is_passing: false, ..fault })
                    }),
            };
            if outcome.is_err() {
                // Closing it rolls back, and after a fail-over the next one reaches the new primary.
                drop(Object::take(client.0));
            }
            outcome
        })
        .await
    }

    async fn migrate(&self) -> Result<()> {
        let migrate = |client: &Client| {
            client.batch("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")?;
            let found = (client as &dyn Db).number("SELECT count(*) FROM migrations", &[])? as usize;
            for (done, migration) in MIGRATIONS.iter().enumerate().skip(found) {
                client.batch(&format!("{migration}\nINSERT INTO migrations VALUES ({})", done + 1))?;
            }
            Ok(found)
        };
        match self.attempt(Some(""), migrate).await.map_err(|fault| self.failed(fault))? {
            version if version > MIGRATIONS.len() => Err(super::too_new(&self.name, version)),
            _ => Ok(()),
        }
    }

    fn failed(&self, fault: Fault) -> Error {
        let hint = if fault.cause.contains("client certificate")
            || fault.cause.contains("CertificateRequired")
        {
            "Name your certificate and its key with `sslcert=FILE&sslkey=FILE` in the URL."
        } else if fault.cause.contains("not valid for name") {
            "Use the name in PostgreSQL's certificate; or give `sslmode=verify-ca` with `sslrootcert=FILE` in the URL."
        } else if fault.cause.contains("UnsupportedCertVersion") {
            "PostgreSQL's certificate is of X.509's version 1. Issue it anew with a `subjectAltName`."
        } else if fault.cause.contains("password") {
            "Check the user and the password, which can be in the URL or in PGPASSWORD."
        } else if fault.cause.contains("certificate") {
            "Name the authority of PostgreSQL's certificate with `sslrootcert=FILE` in its URL."
        } else {
            "Check that PostgreSQL is up, and `database` in skillcell.toml or SKILLCELL_DATABASE_URL."
        };
        Error::new(
            ErrorCode::StorageFailed,
            format!("Cannot use the database {}: {}.", self.name, fault.cause),
            hint,
        )
    }
}

/// These classes are a broken connection, a server that starts or stops, and one that has become a standby.
fn fault(error: tokio_postgres::Error) -> Fault {
    let is_passing = error
        .code()
        .is_none_or(|code| ["08", "57P", "25006"].iter().any(|class| code.code().starts_with(class)));
    // The detail that follows a message can quote a row.
    Fault {
        cause: error
            .as_db_error()
            .map_or_else(|| skillcell_backends::causes(&error), |said| said.message().into()),
        is_passing,
    }
}

/// Its calls block.
struct Client(Object);

impl Client {
    fn batch(&self, sql: &str) -> Outcome<()> {
        Handle::current().block_on(self.0.batch_execute(sql)).map_err(fault)
    }
}

fn numbered(sql: &str) -> String {
    let part = |(place, rest): (usize, &str)| match place {
        0 => rest.to_owned(),
        _ if rest.starts_with(|c: char| c.is_ascii_digit()) => format!("${rest}"),
        _ => format!("${place}{rest}"),
    };
    sql.split('?').enumerate().map(part).collect()
}

/// PostgreSQL's text cannot hold NUL. No stored key has one, and JSON escapes it.
fn owned(values: &[&dyn Param]) -> Vec<(Box<dyn ToSql + Sync>, Type)> {
    let typed = values.iter().map(|one| match one.value() {
        Value::Integer(number) => (Box::new(number) as Box<dyn ToSql + Sync>, Type::INT8),
        Value::Text(text) => (Box::new(text.map(|text| text.replace('\0', "\u{fffd}"))) as _, Type::TEXT),
        Value::Bytes(bytes) => (Box::new(bytes) as _, Type::BYTEA),
    });
    typed.collect()
}

impl Db for Client {
    fn query(&self, sql: &str, values: &[&dyn Param]) -> Outcome<Vec<Row>> {
        let values = owned(values);
        let values = Vec::from_iter(values.iter().map(|(value, kind)| (&**value, kind.clone())));
        let rows = Handle::current().block_on(self.0.query_typed(&numbered(sql), &values)).map_err(fault)?;
        let read = |row: tokio_postgres::Row| {
            let values = row.columns().iter().enumerate().map(|(place, column)| match *column.type_() {
                Type::INT8 => row.try_get(place).map(Value::Integer),
                Type::BYTEA => row.try_get(place).map(Value::Bytes),
                _ => row.try_get(place).map(Value::Text),
            });
            Ok(Row(values.collect::<Result<Vec<_>, _>>()?.into_iter()))
        };
        rows.into_iter().map(read).collect()
    }

    fn execute(&self, sql: &str, values: &[&dyn Param]) -> Outcome<u64> {
        let values = owned(values);
        let values = Vec::from_iter(values.iter().map(|(value, kind)| (&**value, kind.clone())));
        Handle::current().block_on(self.0.execute_typed(&numbered(sql), &values)).map_err(fault)
    }

    fn field(&self, column: &str, name: &str) -> String {
        format!(r#"((replace({column}, E'\\u0000', E'\\ufffd')::json ->> '{name}') COLLATE "C")"#)
    }
}
