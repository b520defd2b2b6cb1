//! A tenant's own skills. Every version is kept by its digest, and the latest is the one in use.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;
use skillcell_format::{Tree, fold};

use super::{Spool, tenant_of};
use crate::cache::{Cache, Staged};
use crate::catalog::Skill;
use crate::compare::Contents;
use crate::disk::{copy_tree, make_private_folder, remove_tree, tree_bytes};
use crate::error::{At, Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::host::now;
use crate::install::unpack;
use crate::principal::{AsApprover, Principal};
use crate::records::{AuditEventKind, ChangedFile, Version};
use crate::runtime::Parts;
use crate::storage::Bucket;
use crate::store::Store;
use crate::task::{blocking, locked};
use crate::tenant::limits;
use crate::text::{hash, new_id};

/// The name and digest of each skill that is in a tenant's catalog. `None` until its first request.
type Loaded = tokio::sync::Mutex<Option<Vec<(String, String)>>>;

/// Stores the skills that tenants upload, and keeps each tenant's catalog in step with the store.
pub(super) struct Uploads {
    parts: Arc<Parts>,
    loaded: Mutex<HashMap<String, Arc<Loaded>>>,
}

/// Where the versions of one tenant's skill are kept, on this machine and in the bucket. Its methods block.
struct Versions {
    name: String,
    /// Stands for the tenant and the name, in the skill's id.
    identity: String,
    folder: PathBuf,
    cache: Cache,
    bucket: Option<Arc<dyn Bucket>>,
}

impl Uploads {
    pub fn new(parts: Arc<Parts>) -> Self {
        Self { parts, loaded: Mutex::default() }
    }

    /// Before a request. Only with replicas can anyone else have changed what is stored.
    pub async fn refresh(&self, who: &Principal) -> Result<()> {
        let is_loaded = self.loaded(who).lock().await.is_some();
        if is_loaded && !self.store(who).is_shared() { Ok(()) } else { self.reload(who).await }
    }

    pub async fn add(&self, who: &AsApprover, archive: Spool) -> Result<(Skill, Version)> {
        let tenant = tenant_of(who)?;
        check_is_archive(&archive.path())?;
        let _turn = tenant.changing.lock().await;
        let (cache, packed) = (self.parts.foundation.cache.clone(), archive.path());
        let (staged, version) = blocking(move || unpack_version(&cache, &packed)).await?;
        let is_new = self.check_may_add(who, &version).await?;
        let (versions, digest) = (self.versions_of(who, &version.name), version.digest.clone());
        blocking(move || {
            versions.put_archive(&digest, &archive.path())?;
            if is_new || !versions.has(&digest) {
                versions.keep(&staged.path().join("skill"), &digest)
            } else {
                Ok(())
            }
        })
        .await?;
        self.make_latest(who, &version).await?;
        Ok((self.find(who, &version.name).await?, version))
    }

    pub async fn delete(&self, who: &AsApprover, skill: &str) -> Result<()> {
        let _turn = tenant_of(who)?.changing.lock().await;
        let skill = self.find(who, skill).await?;
        if !self.is_uploaded(who, &skill) {
            let message = format!("`{}` is the operator's, and was not uploaded.", skill.name);
            return Err(Error::new(ErrorCode::Forbidden, message, "Deny it in the tenant's policy instead."));
        }
        self.parts
            .audit
            .record(who, AuditEventKind::SkillDeleted, [json!({"skill_name": skill.name})])
            .await?;
        self.parts.authorizer.revoke(who, Some(&skill.id), None).await?;
        self.store(who).remove_uploads(skill.name.clone()).await?;
        self.reload(who).await?;
        let versions = self.versions_of(who, &skill.name);
        blocking(move || versions.remove_archives()).await
    }

    pub async fn versions(&self, who: &Principal, skill: &str) -> Result<Vec<Version>> {
        let skill = self.find(who, skill).await?;
        if !self.is_uploaded(who, &skill) {
            return Ok(Vec::new());
        }
        Ok(self
            .store(who)
            .uploads()
            .await?
            .into_iter()
            .filter(|version| version.name == skill.name)
            .collect())
    }

    pub async fn use_version(&self, who: &AsApprover, skill: &str, digest: &str) -> Result<Version> {
        let _turn = tenant_of(who)?.changing.lock().await;
        let version = self.version(who, skill, digest).await?;
        self.make_latest(who, &version).await.map(|()| version)
    }

    /// How the second of two versions differs from the first.
    pub async fn changes(
        &self,
        who: &Principal,
        skill: &str,
        [from, to]: [String; 2],
    ) -> Result<Vec<ChangedFile>> {
        self.version(who, skill, &from).await?;
        let (versions, share) =
            (self.versions_of(who, &self.version(who, skill, &to).await?.name), who.share());
        blocking(move || {
            share.one_at_a_time(|| Ok(versions.contents(&to)?.changes_since(&versions.contents(&from)?)))
        })
        .await
    }

    async fn version(&self, who: &Principal, skill: &str, digest: &str) -> Result<Version> {
        let version = self.versions(who, skill).await?.into_iter().find(|version| version.digest == digest);
        version.ok_or_else(|| {
            Error::new(ErrorCode::ResourceNotFound, "The skill has no such version.", "List its versions.")
        })
    }

    /// Returns whether the version is new.
    async fn check_may_add(&self, who: &Principal, version: &Version) -> Result<bool> {
        let (stored, name) = (self.store(who).uploads().await?, &version.name);
        if let Some(other) =
            stored.iter().find(|other| other.name != *name && fold(&other.name) == fold(name))
        {
            let message = format!("The skill `{}` is uploaded already, in other letter case.", other.name);
            return Err(Error::arguments(message, "Use that spelling, or delete it first."));
        }
        if stored.iter().any(|known| known.name == *name && known.digest == version.digest) {
            return Ok(false);
        }
        let text_bytes =
            |skill: &Skill| skill.description.len() + skill.warnings.iter().map(String::len).sum::<usize>();
        let skills = self.parts.skills.uploads_of(who);
        limits::check_upload(
            stored.len(),
            skills.iter().filter(|skill| skill.name != *name).map(text_bytes),
        )?;
        self.parts.sessions.check_quota(who, version.bytes).await.map(|_| true)
    }

    async fn make_latest(&self, who: &Principal, version: &Version) -> Result<()> {
        let event = json!({"skill_name": version.name, "digest": version.digest});
        self.parts.audit.record(who, AuditEventKind::SkillUploaded, [event]).await?;
        self.store(who).put_upload(version.clone()).await?;
        self.reload(who).await
    }

    /// Gives the tenant's catalog the latest version of each skill in the store.
    async fn reload(&self, who: &Principal) -> Result<()> {
        let (store, slot) = (self.store(who), self.loaded(who));
        let (seen, mut loaded) = (store.latest_uploads().await?, slot.lock().await);
        if loaded.as_ref() == Some(&seen) && seen.len() == self.parts.skills.uploads_of(who).len() {
            return Ok(());
        }
        // Read again under the lock, so that an older list never replaces a newer one.
        let latest = store.latest_uploads().await?;
        let names = loaded.iter().flatten().map(|(name, _)| name);
        let deleted = Vec::from_iter(
            names
                .filter(|name| latest.iter().all(|(kept, _)| kept != *name))
                .map(|name| self.versions_of(who, name)),
        );
        let wanted =
            Vec::from_iter(latest.iter().map(|(name, digest)| (self.versions_of(who, name), digest.clone())));
        let skills = blocking(move || {
            for versions in deleted {
                _ = remove_tree(&versions.folder);
            }
            wanted
                .iter()
                .filter_map(|(versions, digest)| versions.read(digest).transpose())
                .collect::<Result<_>>()
        });
        self.parts.skills.replace_uploads(who, skills.await?);
        *loaded = Some(latest);
        Ok(())
    }

    async fn find(&self, who: &Principal, skill: &str) -> Result<Skill> {
        self.parts.skills.catalog(who).await.find(skill).cloned()
    }

    fn is_uploaded(&self, who: &Principal, skill: &Skill) -> bool {
        self.parts.skills.uploads_of(who).iter().any(|own| own.id == skill.id)
    }

    fn loaded(&self, who: &Principal) -> Arc<Loaded> {
        locked(&self.loaded).entry(who.tenant_name().into()).or_default().clone()
    }

    fn store(&self, who: &Principal) -> Store {
        self.parts.foundation.store.of(who)
    }

    fn versions_of(&self, who: &Principal, name: &str) -> Versions {
        let Foundation { host, cache, bucket, .. } = &self.parts.foundation;
        let identity = json!([who.tenant_name(), name]).to_string();
        let folder = host.state.join("uploads/v1").join(hash(&identity));
        Versions { name: name.into(), identity, folder, cache: cache.clone(), bucket: bucket.clone() }
    }
}

impl Versions {
    fn has(&self, digest: &str) -> bool {
        self.folder.join(digest).exists()
    }

    /// `None` if that version is lost or damaged. The tenant can then upload it again.
    fn read(&self, digest: &str) -> Result<Option<Skill>> {
        if !self.has(digest) {
            self.fetch(digest)?;
        }
        let skill = Skill::at(&self.folder.join(digest).join(&self.name), &self.name).ok();
        Ok(skill.map(|skill| skill.identified_by(self.identity.clone())))
    }

    fn contents(&self, digest: &str) -> Result<Contents> {
        let lost =
            || Error::new(ErrorCode::ResourceNotFound, "That version's files are lost.", "Upload it again.");
        Contents::of(&Tree::scan(&self.read(digest)?.ok_or_else(lost)?.folder)?)
    }

    /// Gives unpacked files their place, in one step.
    fn keep(&self, files: &Path, digest: &str) -> Result<()> {
        let (home, draft) = (self.folder.join(digest), self.folder.join(new_id("draft")));
        make_private_folder(&draft)?;
        copy_tree(files, &draft.join(&self.name))
            .and_then(|()| remove_tree(&home))
            .and_then(|_| std::fs::rename(&draft, &home))
            .at(&home)
    }

    /// From the bucket, if another replica was given it.
    fn fetch(&self, digest: &str) -> Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        let staged = self.cache.stage()?;
        let (archive, files) = (staged.path().join("upload"), staged.path().join("skill"));
        match bucket.get(&self.object(digest), &mut File::create(&archive).at(&archive)?) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            fetched => fetched.map_err(|cause| bucket.failed(&cause))?,
        }
        let is_whole =
            unpack(&self.cache, &archive, &files).is_ok_and(|(_, index)| index.digest().as_str() == digest);
        if is_whole { self.keep(&files, digest) } else { Ok(()) }
    }

    fn put_archive(&self, digest: &str, archive: &Path) -> Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        let put = File::open(archive).and_then(|mut file| bucket.put(&self.object(digest), &mut file));
        put.map_err(|cause| bucket.failed(&cause))
    }

    fn remove_archives(&self) -> Result<()> {
        self.bucket.as_ref().map_or(Ok(()), |bucket| bucket.remove_folder(&self.object("")))
    }

    fn object(&self, digest: &str) -> String {
        format!("v1/skills/{}/{digest}", hash(&self.identity))
    }
}

fn check_is_archive(path: &Path) -> Result<()> {
    let mut start = [0; 2];
    _ = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    if !matches!(&start, b"PK" | b"\x1f\x8b") {
        let hint = "Send the archive itself as the body, not a form: `curl --data-binary @skill.zip`.";
        return Err(Error::new(ErrorCode::InvalidArchive, "The body is not a zip or tar.gz.", hint));
    }
    Ok(())
}

/// Unpacks an archive to `skill` in a new staging folder. Blocks.
fn unpack_version(cache: &Cache, archive: &Path) -> Result<(Staged, Version)> {
    let staged = cache.stage()?;
    let files = staged.path().join("skill");
    let (name, index) = unpack(cache, archive, &files)?;
    let bytes = tree_bytes(&files).at(&files)?;
    Ok((staged, Version { name, digest: index.digest().to_string(), bytes, uploaded_at: now() }))
}
