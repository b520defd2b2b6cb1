//! One folder of the user's as a cell's patrol knows it, from one round to the next.

use std::path::Path;

use skillcell_sandbox::Journal;

use super::{Aftermath, Blame, Purpose, Survey, Workspace};
use crate::error::Result;

/// A watched folder, with the protected paths that are known not to be the cell's doing.
pub(crate) struct Beat {
    workspace: Workspace,
    known: Survey,
    /// The last round's. What the cell made just after that round's survey is first frozen, and so judged, in this one.
    earlier: Journal,
}

impl Beat {
    pub fn start(workspace: Workspace) -> Result<Self> {
        Ok(Self {
            known: Survey::take(&workspace, Purpose::Protection)?,
            workspace,
            earlier: Journal::default(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.workspace.root
    }

    pub fn known(&self) -> &Survey {
        &self.known
    }

    pub fn survey(&self) -> Result<Survey> {
        Survey::take(&self.workspace, Purpose::Protection)
    }

    /// Sets aside the new protected paths that the cell may have made. `frozen` is a survey whose guards the sandbox got
    /// as it gave `journal` up. It is known from now on.
    pub fn judge(&mut self, journal: Journal, frozen: Option<Survey>, keep: &Path) -> Aftermath {
        let earlier = std::mem::replace(&mut self.earlier, journal);
        let blame = Blame::of([&earlier, &self.earlier]);
        let aftermath = if blame.is_on_nobody() {
            Aftermath::default()
        } else {
            Aftermath::of(&self.workspace, &self.known, keep, &blame)
        };
        if let Some(frozen) = frozen {
            self.known = frozen;
        }
        aftermath
    }
}
