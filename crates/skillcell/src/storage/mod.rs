//! A bucket that keeps sessions' files and uploaded skills. With one, the local disk only holds copies.

#[cfg(feature = "s3")]
mod aws;
mod mirror;
#[cfg(feature = "s3")]
mod s3;

use std::io::{self, Read, Write};
use std::sync::Arc;

pub(crate) use self::mirror::Mirror;
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;

/// Its calls block. An object that is not there gives `NotFound`.
pub(crate) trait Bucket: Send + Sync + std::fmt::Display {
    /// The object appears whole, or not at all.
    fn put(&self, name: &str, content: &mut dyn Read) -> io::Result<()>;

    fn get(&self, name: &str, to: &mut dyn Write) -> io::Result<()>;

    fn remove(&self, names: &[String]) -> io::Result<()>;

    /// The whole names of the objects in a folder.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
}

impl dyn Bucket {
    pub fn remove_folder(&self, folder: &str) -> Result<()> {
        self.list(folder).and_then(|names| self.remove(&names)).map_err(|cause| self.failed(&cause))
    }

    /// Tries each kind of call that is needed.
    pub fn check(&self) -> Result<()> {
        let folder = crate::text::new_id("v1/checks/check");
        let name = format!("{folder}/object");
        let tried = self.put(&name, &mut &b"check"[..]).and_then(|()| self.get(&name, &mut io::sink()));
        tried.map_err(|cause| self.failed(&cause)).and_then(|()| self.remove_folder(&folder))
    }

    pub fn failed(&self, cause: &io::Error) -> Error {
        let says = |words: &[&str]| words.iter().any(|words| cause.to_string().contains(words));
        let hint = if says(&["/latest/api/token"]) {
            "No keys were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        } else if says(&["NoSuchBucket"]) {
            "Make the bucket, or correct `storage` in skillcell.toml or SKILLCELL_STORAGE_URL."
        } else if says(&["without LOCATION", "AuthorizationHeaderMalformed"]) {
            "Set AWS_REGION to the bucket's region."
        } else if cause.kind() == io::ErrorKind::PermissionDenied
            || says(&["403 Forbidden", "401 Unauthorized"])
        {
            "Check the keys in the AWS_* variables or AWS_PROFILE, and that they may list, read, write and delete there."
        } else {
            "Check that the store at AWS_ENDPOINT_URL is up, its certificate's authority in AWS_CA_BUNDLE, and the free space of the local disk."
        };
        Error::new(ErrorCode::StorageFailed, format!("Cannot copy files to or from {self}: {cause}."), hint)
    }
}

/// Nothing is called yet.
#[cfg(feature = "s3")]
pub(crate) fn open(host: &Host, url: &str) -> Result<Arc<dyn Bucket>> {
    Ok(Arc::new(s3::S3::new(host, url)?))
}

#[cfg(not(feature = "s3"))]
pub(crate) fn open(_: &Host, _: &str) -> Result<Arc<dyn Bucket>> {
    Err(Error::not_built("S3"))
}
