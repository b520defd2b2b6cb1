//! Ports and folders: what a grant can open on the user's own machine.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::text::quote;

/// Ports and folders of the user's machine. A server's tenants cannot have any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct LocalAccess {
    /// Whether each TCP port that a run listens on is opened on the user's loopback.
    pub publish: bool,
    /// The folders and files that a run can read.
    pub read: BTreeSet<String>,
    /// Those that it can write as well.
    pub write: BTreeSet<String>,
}

impl LocalAccess {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        let write = &self.write | &other.write;
        Self { publish: self.publish || other.publish, read: &(&self.read | &other.read) - &write, write }
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        Self {
            publish: self.publish && !other.publish,
            read: &(&self.read - &other.read) - &other.write,
            write: &self.write - &other.write,
        }
    }

    /// Each path, with whether it can be written.
    pub(crate) fn paths(&self) -> impl Iterator<Item = (&str, bool)> {
        let read = self.read.difference(&self.write).map(|path| (path.as_str(), false));
        read.chain(self.write.iter().map(|path| (path.as_str(), true)))
    }

    /// As options of `skillcell approve`, each after a space.
    pub(crate) fn options(&self) -> String {
        let option = |(path, is_writable)| {
            format!(" --{} {}", if is_writable { "write" } else { "read" }, quote(path))
        };
        self.publish.then(|| " --publish".to_owned()).into_iter().chain(self.paths().map(option)).collect()
    }

    /// Each thing that it gives, in words.
    pub(crate) fn in_words(&self) -> Vec<String> {
        let words =
            |(path, is_writable)| format!("{} {path}", if is_writable { "writing to" } else { "reading" });
        let ports = self.publish.then(|| "its ports on your loopback".to_owned());
        ports.into_iter().chain(self.paths().map(words)).collect()
    }
}
