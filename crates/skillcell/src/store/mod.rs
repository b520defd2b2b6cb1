//! The state database. Every row has a tenant, and every query names it, but for tokens and clean-up.

mod answers;
mod audit;
mod cells;
mod copies;
mod grants;
mod notices;
#[cfg(feature = "postgres")]
mod postgres;
mod replicas;
mod requests;
mod run_list;
mod runs;
mod secrets;
mod sessions;
mod sql;
mod sqlite;
mod tenants;
mod turns;

use std::fmt::Display;
use std::sync::Arc;

pub(crate) use self::answers::Verdict;
pub(crate) use self::audit::EventRow;
pub(crate) use self::cells::CellRow;
pub(crate) use self::copies::Texts;
pub(crate) use self::grants::GrantRow;
pub(crate) use self::notices::Notice;
pub use self::requests::REQUEST_SECONDS;
pub(crate) use self::requests::{MAX_WAITING, NewRequest, RequestRow, Script};
pub(crate) use self::runs::{RunRow, Wish};
pub(crate) use self::secrets::SecretRow;
pub(crate) use self::sql::PAGE_BYTES;
use self::sql::{Db, Outcome};
use self::turns::Turns;
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;
use crate::principal::{LOCAL_TENANT, Principal};
use crate::task::blocking;

/// A handle on the database, for one tenant's and one user's rows.
#[derive(Clone)]
pub(crate) struct Store {
    database: Database,
    tenant: Arc<str>,
    user: Arc<str>,
    flushes: bool,
    /// Whether there is a webhook to tell of requests and answers.
    notifies: bool,
}

/// The database behind a store.
#[derive(Clone)]
enum Database {
    Sqlite(Arc<sqlite::Sqlite>, Arc<Turns>),
    #[cfg(feature = "postgres")]
    Postgres(Arc<postgres::Postgres>),
}

impl Store {
    /// With a URL it is PostgreSQL. Nothing is opened yet.
    pub fn new(host: &Host, url: Option<&str>, notifies: bool) -> Result<Self> {
        let database = match url {
            None => Database::Sqlite(sqlite::Sqlite::new(&host.state).into(), Turns::new(1).into()),
            #[cfg(feature = "postgres")]
            Some(url) => Database::Postgres(postgres::Postgres::new(url, host)?.into()),
            #[cfg(not(feature = "postgres"))]
            Some(_) => return Err(Error::not_built("PostgreSQL")),
        };
        Ok(Self { database, tenant: LOCAL_TENANT.into(), user: "".into(), flushes: true, notifies })
    }

    /// The rows of this principal's tenant and user, on the same connections.
    pub fn of(&self, who: &Principal) -> Self {
        self.of_user(who.tenant_name(), who.user().unwrap_or_default())
    }

    /// With an empty `user`, the rows that belong to the tenant as a whole.
    pub fn of_user(&self, tenant: &str, user: &str) -> Self {
        Self { tenant: tenant.into(), user: user.into(), ..self.clone() }
    }

    /// On SQLite, its writes outlast a kill at once, but a power cut only after the next ordinary write.
    pub fn without_flush(&self) -> Self {
        Self { flushes: false, ..self.clone() }
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// If other machines may use it too, the name by which they all know it.
    pub fn shared_as(&self) -> Option<&str> {
        match &self.database {
            Database::Sqlite(..) => None,
            #[cfg(feature = "postgres")]
            Database::Postgres(database) => Some(&database.name),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.shared_as().is_some()
    }

    /// Starts to open a local database that exists, so that the first query need not wait for that.
    pub fn open_ahead(&self) {
        match &self.database {
            Database::Sqlite(database, _) => {
                let database = database.clone();
                tokio::task::spawn_blocking(move || database.open_if_there());
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(_) => {}
        }
    }

    /// Whether it answers.
    pub async fn ping(&self) -> Result<()> {
        self.read(|db, _| db.number("SELECT count(*) FROM tokens WHERE id = ''", &[]).map(drop)).await
    }

    /// `query` is given the tenant, and may be called again if a connection breaks.
    async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&dyn Db, &str) -> Outcome<T> + Send + Sync + 'static,
    ) -> Result<T> {
        self.carry_out(false, query).await
    }

    /// Likewise, as one transaction, while no other writes for the tenant.
    async fn write<T: Send + 'static>(
        &self,
        query: impl Fn(&dyn Db, &str) -> Outcome<T> + Send + Sync + 'static,
    ) -> Result<T> {
        self.carry_out(true, query).await
    }

    async fn carry_out<T: Send + 'static>(
        &self,
        is_write: bool,
        query: impl Fn(&dyn Db, &str) -> Outcome<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (tenant, flushes) = (self.tenant.clone(), self.flushes);
        let work = move |db: &dyn Db| query(db, &tenant);
        match self.database.clone() {
            Database::Sqlite(database, turns) => {
                let turn = turns.take(&self.tenant).await;
                blocking(move || (database.run(is_write.then_some(flushes), work), turn).0).await
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(database) => database.run(&self.tenant, is_write, work).await,
        }
    }
}

fn too_new(database: &dyn Display, version: usize) -> Error {
    let message = format!("{database} was written by a newer skillcell (version {version}).");
    Error::new(ErrorCode::StorageFailed, message, "Upgrade skillcell. The database was left as it is.")
}
