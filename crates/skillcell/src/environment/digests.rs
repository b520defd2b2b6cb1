//! The SHA-256 of the archives that an environment's packages came from, which is what the lock pins them by.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use base64::Engine;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::build::{Builder, Environment, failed, words};
use super::interpreter::{Program, Python};
use super::uv::{PipCall, Uv};
use crate::cache::read_record;
use crate::error::{At, Error, ErrorCode, Result};
use crate::needs::Requirement;
use crate::text::pattern;

/// For each version of a package, the SHA-256 of every archive that may stand for it.
pub(crate) type Digests = BTreeMap<String, BTreeSet<String>>;

impl Builder<'_> {
    /// For every platform, so that the lock serves other machines too.
    pub(super) async fn python_digests(&self, python: &Python, environment: &Environment) -> Result<Digests> {
        let record = &environment.record;
        let packages =
            Vec::from_iter(record.installed.iter().filter_map(|text| Requirement::prefixed(text).ok()));
        let uv = Uv::get(self, std::slice::from_ref(python), &record.wanted).await?;
        let mut command = words([
            "compile",
            "--generate-hashes",
            "--no-deps",
            "--no-annotate",
            "--python",
            &python.program.path.to_string_lossy(),
        ]);
        // uv would build a package that has only source to learn what it depends on, unless it is told.
        let described = packages
            .iter()
            .map(|package| toml::Table::from_iter([("name".to_owned(), package.name.as_str().into())]));
        let config =
            toml::Table::from_iter([("dependency-metadata".to_owned(), Vec::from_iter(described).into())]);
        command.extend(record.built_from_source.iter().map(|name| format!("--no-binary={name}")));
        let call = PipCall {
            command,
            python,
            packages: &packages,
            pins: &[],
            built: BTreeMap::new(),
            config,
            folders: &[],
        };
        let listing = uv.pip(call).await?.map_err(|said| failed("uv", &said))?.replace("\\\n", " ");
        let digests = |line: &str| {
            pattern!(r"sha256:(\w{64})").captures_iter(line).map(|found| found[1].to_owned()).collect()
        };
        let lines =
            listing.lines().filter_map(|line| Some((line.split(' ').next()?.to_owned(), digests(line))));
        Ok(lines.filter(|(package, _)| record.installed.contains(package)).collect())
    }

    /// npm checks archives by SHA-512. So this has it hand over the same archives, and hashes those.
    pub(super) async fn node_digests(&self, node: &Program, project: &Path) -> Result<Digests> {
        let lock: Value = read_record(&project.join("package-lock.json")).unwrap_or_default();
        let entries = lock["packages"].as_object().into_iter().flatten();
        let entries =
            entries.filter(|(path, entry)| entry["integrity"].is_string() && project.join(path).exists());
        let archives = Vec::from_iter(entries.filter_map(|(path, entry)| NodeArchive::of(path, entry)));
        if archives.is_empty() {
            return Ok(Digests::new());
        }
        let folder = self.environments.cache.stage()?;
        let (mut spec, _downloads) = self.npm_sandbox(node, &folder, folder.path())?;
        // `pack` counts a registry's own archive as remote. It is given only names and versions.
        spec.set("npm_config_allow_remote", "all");
        let mut argv = words(["npm", "pack", "--ignore-scripts", "--loglevel=error", "--"]);
        argv.extend(BTreeSet::from_iter(archives.iter().map(|archive| archive.spec.clone())));
        self.step(spec, argv).await?.map_err(|said| failed("npm", &said))?;
        let mut digests = Digests::new();
        for archive in archives {
            digests.entry(archive.installed.clone()).or_default().insert(archive.sha256(folder.path())?);
        }
        Ok(digests)
    }
}

/// One entry of npm's lock file.
struct NodeArchive {
    /// As an environment's record has it.
    installed: String,
    /// What the registry calls it, which differs for an alias.
    spec: String,
    integrity: String,
}

impl NodeArchive {
    fn of(path: &str, entry: &Value) -> Option<Self> {
        let (folder, version) = (path.rsplit_once("node_modules/")?.1, entry["version"].as_str()?);
        let spec =
            Requirement::prefixed(&format!("npm:{}@{version}", entry["name"].as_str().unwrap_or(folder)))
                .ok()?
                .text();
        Some(Self {
            installed: format!("npm:{folder}@{version}"),
            spec,
            integrity: entry["integrity"].as_str()?.into(),
        })
    }

    /// Of its file in `folder`, which must be the one that was installed.
    fn sha256(&self, folder: &Path) -> Result<String> {
        let path = folder.join(self.spec.trim_start_matches('@').replace(['/', '@'], "-") + ".tgz");
        let bytes = fs::read(&path).at(&path)?;
        let sha512 = base64::engine::general_purpose::STANDARD.encode(sha2::Sha512::digest(&bytes));
        if self.integrity.contains("sha512-") && !self.integrity.contains(&sha512) {
            return Err(differs(&self.installed));
        }
        Ok(hex::encode(Sha256::digest(&bytes)))
    }
}

/// Fails if an archive is not one that the lock has for its package.
pub(super) fn check(found: &Digests, locked: &Digests) -> Result<()> {
    let wrong = found
        .iter()
        .find(|(package, digests)| locked.get(*package).is_some_and(|locked| !digests.is_subset(locked)));
    wrong.map_or(Ok(()), |(package, _)| Err(differs(package)))
}

pub(super) fn differs(what: &str) -> Error {
    Error::new(
        ErrorCode::EnvironmentFailed,
        format!("An archive does not have the SHA-256 that skillcell.lock pins: {what}"),
        "Nothing of it was run. Find out why the index changed it. To accept it, delete the skill's `environments` in the lock, and prepare it again.",
    )
}
