//! The folders that a script can write to, or could in an earlier run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use skillcell_sandbox::SYSTEM_PATH;

use super::Host;
use crate::disk::follow;
use crate::task::locked;

/// The folders whose content is never trusted as a program. It grows with each workspace that this process uses.
#[derive(Clone, Debug, Default)]
pub(super) struct Writable(Arc<Mutex<BTreeSet<PathBuf>>>);

impl Host {
    /// Notes that scripts can write to `folder`.
    pub fn distrust(&self, folder: &Path) {
        let folder = follow(&self.cwd.join(folder)).end;
        // Without this, somebody who stands in their home or in `/usr` would have no programs at all.
        let holds_the_system = SYSTEM_PATH.split(':').any(|system| Path::new(system).starts_with(&folder));
        if !self.is_too_wide(&folder) && !holds_the_system {
            locked(&self.writable.0).insert(folder);
        }
    }

    /// Whether no script can have chosen where `path` leads, or what is there.
    pub fn trusts(&self, path: &Path) -> bool {
        if !path.is_absolute() {
            return false;
        }
        let route = follow(path);
        let writable = locked(&self.writable.0);
        let mut steps = route.links.iter().map(|(link, _)| link.as_path()).chain([path, &route.end]);
        !steps.any(|step| step.ancestors().any(|folder| writable.contains(folder)))
    }

    /// A copy that distrusts `folder` as well, and leaves this one as it is.
    pub fn distrusting(&self, folder: &Path) -> Self {
        let folders = locked(&self.writable.0).clone();
        let host = Self { writable: Writable(Arc::new(folders.into())), ..self.clone() };
        host.distrust(folder);
        host
    }
}
