//! Every listing looks at the folders again, so that edits are noticed at once. This saves parsing, and
//! indexing for search, the manifests that have not changed.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};

use super::walk::Found;
use super::{Skill, Skipped};
use crate::records::Origin;
use crate::stamp::Stamp;

/// The skills that earlier scans have read.
#[derive(Default)]
pub(crate) struct Memory {
    /// By each manifest's real path.
    known: HashMap<OsString, Box<Known>>,
    /// Whether a scan has added any.
    pub has_grown: bool,
}

/// A skill that an earlier scan read, and its manifest's stamp at that time.
struct Known {
    stamp: Stamp,
    skill: Skill,
    is_found: bool,
}

impl Memory {
    pub(super) fn of(skills: impl Iterator<Item = (OsString, Stamp, Skill)>) -> Self {
        let known = skills.map(|(real, stamp, skill)| (real, Known { stamp, skill, is_found: false }.into()));
        Self { known: known.collect(), has_grown: false }
    }

    pub(super) fn skills(&self) -> impl Iterator<Item = (&OsStr, Stamp, &Skill)> {
        self.known.iter().map(|(real, known)| (real.as_os_str(), known.stamp, &known.skill))
    }

    pub(super) fn begin(&mut self) {
        self.known.values_mut().for_each(|known| known.is_found = false);
    }

    pub(super) fn read(&mut self, found: Found, origin: Origin) -> Result<Skill, Skipped> {
        let stamp = found.real.metadata().ok().map(|file| Stamp::of(&file)).filter(Stamp::has_settled);
        if let Some(Known { stamp: was, skill, is_found }) =
            self.known.get_mut(found.real.as_os_str()).map(|known| &mut **known)
            && Some(*was) == stamp
            && (skill.path.as_os_str(), skill.folder.as_os_str())
                == (found.path.as_os_str(), found.folder.as_os_str())
        {
            *is_found = true;
            return Ok(Skill { origin, ..skill.clone() });
        }
        let (real, skill) = (found.real.clone().into(), Skill::read(found, origin)?);
        self.known
            .extend(stamp.map(|stamp| (real, Known { stamp, skill: skill.clone(), is_found: true }.into())));
        self.has_grown |= stamp.is_some();
        Ok(skill)
    }

    pub(super) fn forget_the_rest(&mut self) {
        self.known.retain(|_, known| known.is_found);
    }
}
