//! The text of skills as people were asked about them. It outlasts the cache, and every replica has it.

use std::collections::BTreeMap;
use std::io::{BufReader, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::sql::{Row, json};
use super::{REQUEST_SECONDS, Store};
use crate::error::{Error, Result};
use crate::host::now;
use crate::task::blocking;

/// The text of files, by their paths.
pub(crate) type Texts = BTreeMap<String, String>;

fn pack(texts: &Texts) -> std::io::Result<Vec<u8>> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(json(texts).map_err(|fault| std::io::Error::other(fault.cause))?.as_bytes())?;
    packed.finish()
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::storage("the stored copy of a skill".as_ref(), cause)
}

impl Store {
    /// Keeps a copy for as long as a new request would last. False if there is none.
    pub async fn renew_copy(&self, digest: String) -> Result<bool> {
        let sql = "UPDATE copies SET used_at = ? WHERE tenant = ? AND digest = ?";
        self.without_flush()
            .write(move |db, tenant| Ok(db.execute(sql, &[&now(), &tenant, &digest])? == 1))
            .await
    }

    pub async fn put_copy(&self, digest: String, texts: Texts) -> Result<()> {
        self.forget_copies().await?;
        let packed = blocking(move || pack(&texts)).await.map_err(failed)?;
        let sql =
            "INSERT INTO copies (tenant, digest, used_at, texts) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
        self.without_flush()
            .write(move |db, tenant| db.execute(sql, &[&tenant, &digest, &now(), &packed]).map(drop))
            .await
    }

    /// Removes the copies of every tenant that neither a request nor a latest grant is about.
    pub async fn forget_copies(&self) -> Result<()> {
        let sql = r#"DELETE FROM copies WHERE used_at < ? AND digest NOT IN (SELECT coalesce(limited_digest, digest) FROM grants
            WHERE rowid IN (SELECT max(rowid) FROM grants GROUP BY tenant, skill_id, "user"))"#;
        self.without_flush()
            .write(move |db, _| db.execute(sql, &[&(now() - 2 * REQUEST_SECONDS)]).map(drop))
            .await
    }

    pub async fn copy(&self, digest: String) -> Result<Option<Texts>> {
        let sql = "SELECT texts FROM copies WHERE tenant = ? AND digest = ?";
        let packed = self.read(move |db, tenant| db.first(sql, &[&tenant, &digest], Row::bytes)).await?;
        let unpack = |packed: Vec<u8>| serde_json::from_reader(BufReader::new(GzDecoder::new(&packed[..])));
        blocking(move || packed.map(unpack).transpose()).await.map_err(failed)
    }
}
