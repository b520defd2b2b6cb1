//! The other skills that a skill has files of.

use crate::bundle::Bundle;
use crate::catalog::{Catalog, Skill};
use crate::config::Config;
use crate::error::ErrorCode;

/// One of them.
pub(crate) struct Neighbour {
    /// In the tree of the skill that refers to it.
    pub folder: String,
    /// As the catalog has it, or else as that tree does.
    pub skill: Skill,
    /// Why its files are kept from a caller, if they are.
    pub barred: Option<String>,
}

impl Neighbour {
    /// `catalog` has the skills that the caller sees, and `is_narrowed` says whether somebody chose those.
    pub fn all(bundle: &Bundle, catalog: &Catalog, is_narrowed: bool, config: &Config) -> Vec<Self> {
        let read = |folder: &str| {
            let copy = Skill::at(&bundle.snapshot.files().join(folder), folder.rsplit('/').next()?).ok()?;
            let real = bundle
                .outside
                .found
                .as_ref()
                .zip(folder.split_once('/'))
                .map(|((_, top), (_, rest))| top.join(rest));
            let in_place = catalog.skills.iter().find(|skill| Some(&skill.folder) == real.as_ref());
            let known = in_place.or_else(|| catalog.skills.iter().find(|skill| skill.name == copy.name));
            let is_switched_off = |skipped: &crate::catalog::Skipped| {
                skipped.code == ErrorCode::SkillDisabled
                    && crate::disk::follow(&skipped.path).end.parent() == real.as_deref()
            };
            let barred = if !known.unwrap_or(&copy).is_enabled(config)
                || catalog.skipped.iter().any(is_switched_off)
            {
                Some("it is switched off")
            } else {
                // One that was installed with the skill need not be in any root.
                (known.is_none() && (real.is_some() || is_narrowed))
                    .then_some("it is not among the skills that can be used here")
            };
            Some(Self {
                folder: folder.into(),
                skill: known.cloned().unwrap_or(copy),
                barred: barred.map(Into::into),
            })
        };
        bundle.snapshot.tree.neighbours().filter_map(|manifest| read(manifest.folder())).collect()
    }

    /// For a path in the same tree.
    pub fn has(&self, path: &str) -> bool {
        crate::needs::outside::below(path, &self.folder).is_some()
    }
}
