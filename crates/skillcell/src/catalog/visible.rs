//! The skills that one runtime sees: its roots', its tenant's, and of those only the chosen ones.

use std::path::Path;

use super::index::Index;
use super::{Catalog, Skill};
use crate::runtime::Runtime;
use crate::task::locked;

impl Runtime {
    pub(crate) fn scan(&self) -> Catalog {
        self.scan_and_note(false)
    }

    /// Enough of the catalog to find `skill`, and to protect the skills in `workspace`.
    pub(crate) fn scan_for(&self, skill: Option<&str>, workspace: Option<&Path>) -> Catalog {
        let uploads = self.tenant.as_ref().map(|tenant| locked(&tenant.skills).clone()).unwrap_or_default();
        let is_uploaded = |skill: &Skill| uploads.iter().any(|upload| upload.name == skill.name);
        let upload = uploads
            .iter()
            .find(|upload| skill.is_some_and(|wanted| wanted == upload.id || wanted == upload.name));
        if let Some(upload) = upload
            .filter(|upload| self.only.is_empty() && workspace.is_none() && upload.is_enabled(&self.config))
        {
            return Catalog { skills: vec![upload.clone()], ..Catalog::default() };
        }
        let workspace = workspace.and_then(|folder| self.host.cwd.join(folder).canonicalize().ok());
        let noted = Index::new(&self.cache, &self.roots, &self.config).find(skill, workspace.as_deref());
        noted
            .filter(|noted| self.only.is_empty() && !noted.skills.iter().any(is_uploaded))
            .unwrap_or_else(|| self.scan_and_note(true))
    }

    /// Only a lookup starts an index, so that listing writes nothing new.
    fn scan_and_note(&self, is_lookup: bool) -> Catalog {
        let (index, mut memory) = (Index::new(&self.cache, &self.roots, &self.config), locked(&self.memory));
        let started = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut catalog = Catalog::scan(&self.roots, &self.config, &mut memory);
        if is_lookup || index.exists() {
            index.write(&catalog, started);
        }
        drop(memory);
        if let Some(tenant) = &self.tenant {
            catalog.put_first(
                locked(&tenant.skills)
                    .iter()
                    .filter(|skill| skill.is_enabled(&self.config))
                    .cloned()
                    .collect(),
            );
            catalog.skipped.clear();
        }
        if !self.only.is_empty() {
            let chosen: Vec<String> =
                self.only.iter().filter_map(|skill| Some(catalog.find(skill).ok()?.id.clone())).collect();
            catalog.skills.retain(|skill| chosen.contains(&skill.id));
            catalog.skipped.clear();
        }
        catalog
    }
}
