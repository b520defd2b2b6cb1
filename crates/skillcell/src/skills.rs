//! The skills that a principal sees: those in the roots and their tenant's uploads, and of those only the chosen ones.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use skillcell_format::{Lookup, RelPath, Tool, is_outside};

use crate::bundle::Bundle;
use crate::cache::Cache;
use crate::catalog::{Catalog, Index, Kept, Memory, Root, Saved, Skill, roots};
use crate::config::Config;
use crate::error::{ErrorCode, Result};
use crate::foundation::Foundation;
use crate::host::Host;
use crate::neighbours::Neighbour;
use crate::outside::{Outside, attach};
use crate::page::Page;
use crate::principal::Principal;
use crate::resource::{self, LoadedSkill};
use crate::snapshot::Snapshot;
use crate::spelling;
use crate::task::{blocking, locked};

/// Finds skills and reads them. The methods that are not async block.
pub(crate) struct Skills {
    host: Arc<Host>,
    config: Arc<Config>,
    cache: Cache,
    roots: Vec<Root>,
    /// If there are any, the names or ids of the only skills that can be seen.
    only: Vec<String>,
    memory: Mutex<Memory>,
    /// What the last search found in the roots.
    kept: Mutex<Option<Kept>>,
    /// By tenant.
    uploads: Mutex<HashMap<String, Arc<[Skill]>>>,
}

impl Skills {
    pub fn new(foundation: &Foundation, roots: Vec<Root>, only: Vec<String>) -> Self {
        let Foundation { host, config, cache, .. } = foundation.clone();
        let (memory, kept, uploads) = Default::default();
        Self { host, config, cache, roots, only, memory, kept, uploads }
    }

    pub async fn catalog(self: &Arc<Self>, who: &Principal) -> Catalog {
        let (skills, who) = (self.clone(), who.clone());
        blocking(move || skills.scan(&who)).await
    }

    pub async fn load(self: &Arc<Self>, who: &Principal, skill: &str) -> Result<LoadedSkill> {
        self.with_skill(who, skill, resource::load).await
    }

    pub async fn read(
        self: &Arc<Self>,
        who: &Principal,
        skill: &str,
        path: &str,
        offset: u64,
    ) -> Result<Page> {
        let (skills, asker, path) = (self.clone(), who.clone(), path.to_owned());
        self.with_skill(who, skill, move |skill| {
            let (file, path) = skills.open_resource(&asker, skill, &path)?;
            Page::read(file, &path, offset, skills.config.limits.resource_bytes)
        })
        .await
    }

    pub async fn open(self: &Arc<Self>, who: &Principal, skill: &str, path: &str) -> Result<File> {
        let (skills, asker, path) = (self.clone(), who.clone(), path.to_owned());
        self.with_skill(who, skill, move |skill| Ok(skills.open_resource(&asker, skill, &path)?.0)).await
    }

    /// A file of the skill, or one outside its folder that goes with it, and its path.
    pub fn open_resource(&self, who: &Principal, skill: &Skill, path: &str) -> Result<(File, String)> {
        match resource::open(skill, path) {
            Ok((file, path)) => Ok((file, path.to_string())),
            Err(error) if matches!(error.code, ErrorCode::InvalidPath | ErrorCode::ResourceNotFound) => {
                self.open_outside(who, skill, path).map(|file| (file, path.into())).ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    fn open_outside(&self, who: &Principal, skill: &Skill, path: &str) -> Option<File> {
        let bundle = self.bundle(who, skill).ok()?;
        let (found, _) = spelling::find(&bundle.snapshot.tree, bundle.names(), path)?;
        let Lookup::File(file) = bundle.snapshot.tree.follow(&RelPath::new(&found).ok()?) else {
            return None;
        };
        let is_barred = |neighbour: &Neighbour| {
            neighbour.has(file.as_str())
                && (neighbour.barred.is_some() || resource::permitted(&neighbour.skill, Tool::Read).is_err())
        };
        if !is_outside(file.as_str()) || self.neighbours(who, &bundle, None).iter().any(is_barred) {
            return None;
        }
        File::open(bundle.snapshot.files().join(file)).ok()
    }

    /// Finds a skill by its name or id, and does work on it that may block.
    pub async fn with_skill<T: Send + 'static>(
        self: &Arc<Self>,
        who: &Principal,
        skill: &str,
        work: impl FnOnce(&Skill) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (skills, who, skill) = (self.clone(), who.clone(), skill.to_owned());
        blocking(move || work(skills.scan_for(&who, Some(&skill), None).find(&skill)?)).await
    }

    /// Copies and digests a skill with what it refers to outside its folder, and reads that copy.
    pub fn bundle(&self, who: &Principal, skill: &Skill) -> Result<Bundle> {
        Bundle::of(skill, self.snapshot(skill)?, &self.config, &who.share())
    }

    /// The same for its folder alone.
    pub fn bundle_alone(&self, who: &Principal, skill: &Skill) -> Result<Bundle> {
        Bundle::of(
            skill,
            (Snapshot::take(&self.cache, &skill.folder)?, Outside::default()),
            &self.config,
            &who.share(),
        )
    }

    pub fn snapshot(&self, skill: &Skill) -> Result<(Snapshot, Outside)> {
        attach(&self.host, &self.roots, &self.cache, skill, Snapshot::take(&self.cache, &skill.folder)?)
    }

    /// `only` has the ids of a session's skills, if it has chosen some.
    pub fn neighbours(&self, who: &Principal, bundle: &Bundle, only: Option<&[String]>) -> Vec<Neighbour> {
        if bundle.snapshot.tree.neighbours().next().is_none() {
            return Vec::new();
        }
        let mut catalog = self.scan(who);
        catalog.skills.retain(|skill| only.is_none_or(|only| only.contains(&skill.id)));
        Neighbour::all(bundle, &catalog, only.is_some() || !self.only.is_empty(), &self.config)
    }

    pub fn scan(&self, who: &Principal) -> Catalog {
        self.narrow(who, self.scan_roots(false))
    }

    /// The same without its trail, for a process that searches often. It scans only if something has changed.
    pub fn scan_to_search(&self, who: &Principal) -> Arc<Catalog> {
        let catalog = {
            let mut kept = locked(&self.kept);
            kept.take_if(|kept| !kept.is_current());
            kept.get_or_insert_with(|| Kept::new(&self.roots, || self.scan_roots(false))).catalog.clone()
        };
        if who.is_member() || !self.only.is_empty() {
            return Arc::new(self.narrow(who, Catalog::clone(&catalog)));
        }
        catalog
    }

    /// The skills that match, the best first, for a process that searches once. It indexes only the manifests that
    /// have changed since the last such search.
    pub fn search_once(&self, who: &Principal, query: &str, limit: usize) -> Vec<Skill> {
        let saved = Saved::new(&self.cache, &self.roots);
        *locked(&self.memory) = saved.read();
        let found = self.scan(who).search(query).into_iter().take(limit).cloned().collect();
        let memory = locked(&self.memory);
        if memory.has_grown {
            saved.write(&memory);
        }
        found
    }

    /// Enough of the catalog to find `skill`, and to protect the skills in `workspace`.
    pub fn scan_for(&self, who: &Principal, skill: Option<&str>, workspace: Option<&Path>) -> Catalog {
        if !self.only.is_empty() {
            return self.narrow(who, self.scan_roots(true));
        }
        let uploads = self.uploads_of(who);
        let is_wanted =
            |upload: &&Skill| skill.is_some_and(|wanted| wanted == upload.id || wanted == upload.name);
        if let Some(upload) = uploads.iter().find(is_wanted)
            && workspace.is_none()
            && upload.is_enabled(&self.config)
        {
            return Catalog { skills: vec![upload.clone()], ..Catalog::default() };
        }
        let workspace = workspace.and_then(|folder| self.host.cwd.join(folder).canonicalize().ok());
        let is_uploaded = |skill: &Skill| uploads.iter().any(|upload| upload.name == skill.name);
        match self.index().find(skill, workspace.as_deref()) {
            Some(indexed) if !indexed.skills.iter().any(is_uploaded) => indexed,
            _ => self.narrow(who, self.scan_roots(true)),
        }
    }

    /// The folders that are searched.
    pub fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        self.roots.iter().map(|root| &root.path)
    }

    /// The same with the usual ones, which this process may pass over and the next one will not.
    pub fn roots_to_protect(&self) -> Vec<PathBuf> {
        let usual = roots::usual(&self.host, &self.config).into_iter().map(|root| root.path);
        self.roots().cloned().chain(usual).collect()
    }

    /// The latest version of each skill that the principal's tenant has uploaded.
    pub fn uploads_of(&self, who: &Principal) -> Arc<[Skill]> {
        if !who.is_member() {
            return Arc::default();
        }
        locked(&self.uploads).get(who.tenant_name()).cloned().unwrap_or_default()
    }

    pub fn replace_uploads(&self, who: &Principal, skills: Vec<Skill>) {
        locked(&self.uploads).insert(who.tenant_name().into(), skills.into());
    }

    fn index(&self) -> Index<'_> {
        Index::new(&self.cache, &self.roots, &self.config)
    }

    /// Only a lookup starts an index, so that listing writes nothing new.
    fn scan_roots(&self, is_lookup: bool) -> Catalog {
        let (index, mut memory) = (self.index(), locked(&self.memory));
        let started = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let catalog = Catalog::scan(&self.roots, &self.config, &mut memory);
        if is_lookup || index.exists() {
            index.write(&catalog, started);
        }
        catalog
    }

    /// Adds the tenant's uploads, and keeps to the chosen skills.
    fn narrow(&self, who: &Principal, mut catalog: Catalog) -> Catalog {
        if who.is_member() {
            let uploads = self.uploads_of(who);
            catalog
                .put_first(uploads.iter().filter(|skill| skill.is_enabled(&self.config)).cloned().collect());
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
