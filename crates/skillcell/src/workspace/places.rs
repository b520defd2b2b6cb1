//! The paths under which a sandbox shows a workspace.

use std::path::Path;

use skillcell_sandbox::{HOME, is_system_path};

use super::Workspace;
use crate::records::INSIDE;

/// A host path under or above one of these cannot be shown under its own name.
const RESERVED: [&str; 9] = [
    INSIDE,
    HOME,
    "/skillcell",
    "/skills",
    "/node_modules",
    "/mnt/skills",
    "/etc",
    "/run/skillcell",
    "/var/empty",
];

pub(crate) fn is_reserved(path: &Path) -> bool {
    RESERVED.iter().any(|own| path.starts_with(own) || Path::new(own).starts_with(path))
}

impl Workspace {
    /// Its real path, if a sandbox can have it there. A remote one has other system folders, which cannot be added to.
    pub fn true_path(&self, is_remote: bool) -> Option<&str> {
        let is_taken = is_reserved(&self.root) || is_remote && is_system_path(&self.root);
        self.root.to_str().filter(|_| !self.is_managed() && !is_taken)
    }
}
