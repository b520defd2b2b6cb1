//! A tenant's own skills. Every version is kept by its digest, and the latest is the one in use.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::json;
use skillcell_format::fold;

use super::tenant::Tenant;
use super::{Caller, Spool, allowance};
use crate::catalog::Skill;
use crate::disk::{copy_tree, make_private_folder, remove_tree, tree_bytes};
use crate::error::{At, Error, ErrorCode, Result};
use crate::host::now;
use crate::records::{AuditEventKind, Role, Version};
use crate::runtime::Runtime;
use crate::task::{blocking, locked};
use crate::text::{hash, new_id};

/// Stands for a skill in paths and in the bucket.
fn key(runtime: &Runtime, name: &str) -> String {
    hash(json!([runtime.store.tenant(), name]).to_string())
}

fn folder(runtime: &Runtime, name: &str) -> PathBuf {
    runtime.host.state.join("uploads/v1").join(key(runtime, name))
}

fn object(runtime: &Runtime, name: &str, digest: &str) -> String {
    format!("v1/skills/{}/{digest}", key(runtime, name))
}

/// Gives unpacked files their place, in one step. Blocks.
fn keep(runtime: &Runtime, files: &Path, name: &str, digest: &str) -> Result<()> {
    let home = folder(runtime, name).join(digest);
    let draft = home.with_file_name(new_id("draft"));
    make_private_folder(&draft)?;
    copy_tree(files, &draft.join(name))
        .and_then(|()| remove_tree(&home))
        .and_then(|_| std::fs::rename(&draft, &home))
        .at(&home)
}

/// From the bucket, if another replica was given it. Blocks.
fn fetch(runtime: &Runtime, name: &str, digest: &str) -> Result<()> {
    let Some(bucket) = runtime.bucket.as_ref().filter(|_| !folder(runtime, name).join(digest).exists())
    else {
        return Ok(());
    };
    let staged = runtime.cache.stage()?;
    let (archive, files) = (staged.path().join("upload"), staged.path().join("skill"));
    match bucket.get(&object(runtime, name, digest), &mut File::create(&archive).at(&archive)?) {
        // Then the skill is missing, and the tenant can still upload it again.
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        fetched => fetched.map_err(|cause| bucket.failed(&cause))?,
    }
    let unpacked = crate::install::unpack(&runtime.cache, &archive, &files);
    match unpacked.is_ok_and(|(_, index)| index.digest().as_str() == digest) {
        true => keep(runtime, &files, name, digest),
        false => Ok(()),
    }
}

pub(super) async fn reload(runtime: &Runtime, tenant: &Tenant) -> Result<()> {
    let latest = || runtime.store.latest_uploads();
    let is_whole = |loaded: &Vec<_>| loaded.len() == locked(&tenant.skills).len();
    let (seen, mut loaded) = (latest().await?, tenant.loaded.lock().await);
    if seen == *loaded && is_whole(&loaded) {
        return Ok(());
    }
    // Read again under the lock, so that an older list never replaces a newer one.
    let (wanted, before, runtime) = (latest().await?, loaded.clone(), runtime.clone());
    let (skills, wanted) = blocking(move || {
        for (name, _) in before.iter().filter(|(name, _)| wanted.iter().all(|(kept, _)| kept != name)) {
            _ = remove_tree(&folder(&runtime, name));
        }
        let mut skills = Vec::new();
        for (name, digest) in &wanted {
            fetch(&runtime, name, digest)?;
            let skill = runtime.skill_at(&folder(&runtime, name).join(digest).join(name), name).ok();
            skills.extend(
                skill.map(|skill| skill.identified_by(json!([runtime.store.tenant(), name]).to_string())),
            );
        }
        Ok::<_, Error>((skills, wanted))
    })
    .await?;
    (*locked(&tenant.skills), *loaded) = (skills, wanted);
    Ok(())
}

impl Caller {
    pub(super) fn own_tenant(&self) -> Result<&Tenant> {
        self.require(Role::Approve)?;
        let private = || {
            Error::new(
                ErrorCode::Forbidden,
                "A private server has no uploaded skills or policy.",
                "Use the skill paths and the configuration file.",
            )
        };
        self.runtime.tenant.as_deref().ok_or_else(private)
    }

    /// Of a zip or tar.gz with one skill in it.
    pub async fn upload_skill(&self, archive: Spool) -> Result<(Skill, Version)> {
        let (tenant, runtime) = (self.own_tenant()?, &self.runtime);
        let mut start = [0; 2];
        _ = File::open(archive.path()).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start));
        if !matches!(&start, b"PK" | b"\x1f\x8b") {
            let hint = "Send the archive itself as the body, not a form: `curl --data-binary @skill.zip`.";
            return Err(Error::new(ErrorCode::InvalidArchive, "The body is not a zip or tar.gz.", hint));
        }
        let _turn = tenant.changing.lock().await;
        let (cache, staged) = (runtime.cache.clone(), runtime.cache.stage()?);
        let (files, packed) = (staged.path().join("skill"), archive.path());
        let (name, digest, bytes) = blocking(move || {
            let (name, index) = crate::install::unpack(&cache, &packed, &files)?;
            tree_bytes(&files).at(&files).map(|bytes| (name, index.digest().to_string(), bytes))
        })
        .await?;
        let uploads = runtime.store.uploads().await?;
        if let Some(other) =
            uploads.iter().find(|other| other.name != name && fold(&other.name) == fold(&name))
        {
            return Err(Error::arguments(
                format!("The skill `{}` is uploaded already, in other letter case.", other.name),
                "Use that spelling, or delete it first.",
            ));
        }
        let version = Version { name, digest, bytes, uploaded_at: now() };
        let is_new =
            !uploads.iter().any(|known| (&known.name, &known.digest) == (&version.name, &version.digest));
        if is_new {
            allowance::check_upload(tenant, &version.name, uploads.len())?;
            runtime.require_room(bytes).await?;
        }
        let (keeper, Version { name, digest, .. }) = (runtime.clone(), version.clone());
        blocking(move || {
            if let Some(bucket) = &keeper.bucket {
                let put = File::open(archive.path())
                    .and_then(|mut file| bucket.put(&object(&keeper, &name, &digest), &mut file));
                put.map_err(|cause| bucket.failed(&cause))?;
            }
            match is_new || !folder(&keeper, &name).join(&digest).exists() {
                true => keep(&keeper, &staged.path().join("skill"), &name, &digest),
                false => Ok(()),
            }
        })
        .await?;
        runtime
            .record(
                AuditEventKind::SkillUploaded,
                [json!({"skill_name": version.name, "digest": version.digest})],
                &Default::default(),
            )
            .await?;
        runtime.store.put_upload(version.clone()).await?;
        reload(runtime, tenant).await?;
        Ok((runtime.catalog().await.find(&version.name)?.clone(), version))
    }

    /// With every version and grant of it.
    pub async fn delete_skill(&self, skill: &str) -> Result<()> {
        let (tenant, runtime) = (self.own_tenant()?, &self.runtime);
        let _turn = tenant.changing.lock().await;
        let skill = runtime.catalog().await.find(skill)?.clone();
        if locked(&tenant.skills).iter().all(|own| own.id != skill.id) {
            return Err(Error::new(
                ErrorCode::Forbidden,
                format!("`{}` is the operator's, and was not uploaded.", skill.name),
                "Deny it in the tenant's policy instead.",
            ));
        }
        runtime
            .record(AuditEventKind::SkillDeleted, [json!({"skill_name": skill.name})], &Default::default())
            .await?;
        runtime.revoke(&skill.id).await?;
        runtime.store.remove_uploads(skill.name.clone()).await?;
        reload(runtime, tenant).await?;
        let (bucket, objects) = (runtime.bucket.clone(), object(runtime, &skill.name, ""));
        blocking(move || bucket.map_or(Ok(()), |bucket| bucket.remove_folder(&objects))).await
    }

    /// The latest first; none for a skill of the operator's.
    pub async fn versions(&self, skill: &str) -> Result<Vec<Version>> {
        let skill = self.runtime.catalog().await.find(skill)?.clone();
        let is_own = self
            .runtime
            .tenant
            .as_ref()
            .is_some_and(|tenant| locked(&tenant.skills).iter().any(|own| own.id == skill.id));
        Ok(self
            .runtime
            .store
            .uploads()
            .await?
            .into_iter()
            .filter(|version| is_own && version.name == skill.name)
            .collect())
    }

    /// Makes an earlier version the one in use.
    pub async fn use_version(&self, skill: &str, digest: &str) -> Result<Version> {
        let (tenant, runtime) = (self.own_tenant()?, &self.runtime);
        let _turn = tenant.changing.lock().await;
        let version = self.versions(skill).await?.into_iter().find(|version| version.digest == digest);
        let version = version.ok_or_else(|| {
            Error::new(ErrorCode::ResourceNotFound, "The skill has no such version.", "List its versions.")
        })?;
        runtime
            .record(
                AuditEventKind::SkillUploaded,
                [json!({"skill_name": version.name, "digest": digest})],
                &Default::default(),
            )
            .await?;
        runtime.store.put_upload(version.clone()).await?;
        reload(runtime, tenant).await.map(|()| version)
    }
}
