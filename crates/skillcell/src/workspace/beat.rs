//! One folder of the user's as a cell's patrol knows it, from one round to the next.

use std::path::Path;

use skillcell_sandbox::Journal;
use skillcell_tree::Trail;

use super::protected::is_git_setting;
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

    /// For a folder of inputs, which the user may remove once its run has ended.
    pub fn has_gone(&self) -> bool {
        self.workspace.is_input() && !self.workspace.root.exists()
    }

    pub fn known(&self) -> &Survey {
        &self.known
    }

    pub fn survey(&self) -> Result<Survey> {
        let survey = Survey::take(&self.workspace, Purpose::Protection);
        survey.or_else(|error| if self.has_gone() { Ok(Survey::default()) } else { Err(error) })
    }

    /// Sets aside the new protected paths that the cell may have made. `frozen` is a survey whose guards the sandbox got
    /// as it gave `journal` up. It is known from now on.
    pub fn judge(&mut self, journal: Journal, frozen: Option<Survey>, keep: &Path) -> Aftermath {
        let earlier = std::mem::replace(&mut self.earlier, journal);
        let blame = Blame::of([&earlier, &self.earlier]);
        if matches!(blame, Blame::Nobody) {
            if let Some(frozen) = frozen {
                self.known = frozen;
            }
            return Aftermath::default();
        }
        let mut new = Vec::from_iter(frozen.iter().flat_map(|frozen| frozen.protected().into_keys()));
        new.retain(|path| self.known.shields.on(&Trail::of(path)).is_none());
        let suspects = new.iter().filter(|path| path.file_name().is_some_and(is_git_setting));
        let aftermath = Aftermath::with_suspects(
            &self.workspace,
            &self.known,
            keep,
            &blame,
            &Vec::from_iter(suspects.cloned()),
        );
        if let Some(mut frozen) = frozen {
            // What was set aside would be new again.
            for gone in new.iter().filter(|path| self.workspace.root.join(path).symlink_metadata().is_err()) {
                frozen.shields.forget(&Trail::of(gone));
            }
            self.known = frozen;
        }
        aftermath
    }
}
