//! The settings in force: the user's file, and the files of a project, which can only tighten it.

mod file;
mod webhook;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::value::{Error as ValueError, StrDeserializer};
use skillcell_backends::{ContainerSettings, E2bSettings, KubernetesSettings};
use skillcell_sandbox::HostRule;

use self::file::File;
pub(crate) use self::file::{BackendName, Isolation, ProgramSettings, ProgramSource, SkillSettings};
pub(crate) use self::webhook::Webhook;
use crate::disk::follow;
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;
use crate::records::{Mode, Origin, Rules};

pub(crate) const FILE_NAME: &str = "skillcell.toml";

/// The approval rules of the user, and those of projects, which can only tighten them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    pub user: Rules,
    /// Each can only make the user's verdict stricter.
    pub projects: Vec<Rules>,
}

/// The settings in force, merged from the defaults and every file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    /// The user's file, which need not exist.
    pub path: PathBuf,
    pub skill_paths: Vec<(PathBuf, Origin)>,
    pub backend: BackendName,
    pub isolation: Isolation,
    pub uv: Option<PathBuf>,
    pub container: ContainerSettings,
    pub e2b: E2bSettings,
    pub kubernetes: KubernetesSettings,
    /// URLs, in place of SQLite and the local disk.
    pub database: Option<String>,
    pub storage: Option<String>,
    pub programs: ProgramSettings,
    pub limits: Limits,
    pub policy: Policy,
    pub webhook: Option<Webhook>,
    /// What a project's file asked for in vain.
    pub warnings: Vec<String>,
    /// For every tenant, and for some by name.
    quotas: (file::Quotas, BTreeMap<String, file::Quotas>),
    /// The user's come first.
    pub skills: Vec<(Origin, BTreeMap<String, SkillSettings>)>,
}

/// The limits in force for runs and sessions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub timeout_seconds: u32,
    pub max_timeout_seconds: u32,
    pub memory_mib: u32,
    /// `u32::MAX` is no limit.
    pub cpus: u32,
    pub processes: u32,
    pub disk_mib: u32,
    /// Of all installed programs and environments together.
    pub cache_mib: u32,
    pub output_bytes: u32,
    pub resource_bytes: u32,
    pub session_idle_seconds: u32,
    pub sandbox_idle_seconds: u32,
    pub keep_idle_seconds: u32,
    /// Of all preloaded interpreters together; with 0 there are none.
    pub spare_memory_mib: u32,
    pub spare_idle_seconds: u32,
    pub cells: u32,
    pub concurrent_runs: u32,
    pub queued_runs: u32,
}

/// What one tenant of a server may use.
#[derive(Clone, Debug)]
pub(crate) struct Quotas {
    pub concurrent_runs: u32,
    pub queued_runs: u32,
    pub sessions: u32,
    pub cells: u32,
    pub disk_mib: u32,
    pub spare_memory_mib: u32,
    /// The most that its grants can open.
    pub hosts: Option<Vec<HostRule>>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout_seconds: 120,
            max_timeout_seconds: 1800,
            memory_mib: 2048,
            cpus: u32::MAX,
            processes: 512,
            disk_mib: 2048,
            cache_mib: 20_480,
            output_bytes: 32_768,
            resource_bytes: 32_768,
            session_idle_seconds: 7 * 24 * 3600,
            sandbox_idle_seconds: 300,
            keep_idle_seconds: 1800,
            spare_memory_mib: 256,
            spare_idle_seconds: 300,
            cells: 16,
            concurrent_runs: 8,
            queued_runs: 64,
        }
    }
}

impl Limits {
    /// `memory_mib` is a run's own wish.
    pub fn for_sandbox(&self, memory_mib: Option<u32>) -> skillcell_sandbox::Limits {
        skillcell_sandbox::Limits {
            memory_bytes: Some(u64::from(memory_mib.unwrap_or(self.memory_mib)) << 20),
            processes: Some(self.processes.into()),
            disk_bytes: Some(u64::from(self.disk_mib) << 20),
            cpus: if self.cpus == u32::MAX { None } else { Some(self.cpus as usize) },
        }
    }
}

impl Quotas {
    pub fn disk_bytes(&self) -> u64 {
        u64::from(self.disk_mib) << 20
    }
}

/// The files of settings in these folders, apart from the user's own.
fn files_in<'a>(folders: impl Iterator<Item = &'a Path>, own: &Path) -> impl Iterator<Item = PathBuf> {
    folders
        .map(|folder| folder.join(FILE_NAME))
        .filter(|file| file.is_file() && follow(file).end != follow(own).end)
}

impl Config {
    pub fn load(host: &Host, named: Option<&Path>, backend: Option<&str>) -> Result<Self> {
        let path = named.map_or_else(|| host.config_folder.join(FILE_NAME), |named| host.cwd.join(named));
        // A file that is there but cannot be read may hold restrictions, so it is an error.
        let is_absent =
            path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        let file = if named.is_none() && is_absent { File::default() } else { File::read(&path)? };
        let mut config = Self { path: path.clone(), ..Self::default() };
        config.apply(host, file, &path, Origin::User);
        if let Some(name) = backend {
            config.backend =
                BackendName::deserialize(StrDeserializer::<ValueError>::new(name)).map_err(|cause| {
                    Error::new(
                        ErrorCode::InvalidConfig,
                        format!("Wrong backend: {cause}."),
                        "See docs/backends.md.",
                    )
                })?;
        }
        config.warnings.extend(host.project_warning().map(String::from));
        for project in files_in(host.project_folders(), &path) {
            config.apply(host, File::read(&project)?, &project, Origin::Project);
        }
        for enclosing in files_in(host.enclosing_folders(), &path) {
            config.apply(host, File::read(&enclosing)?.restrictions(), &enclosing, Origin::Project);
        }
        Ok(config)
    }

    fn apply(&mut self, host: &Host, mut file: File, path: &Path, origin: Origin) {
        let folder = path.parent().unwrap_or(path);
        let mut ignored = self.apply_limits(&file.limits, origin);
        self.skill_paths.extend(file.skill_paths.iter().map(|root| (host.expand(root, folder), origin)));
        if origin == Origin::User {
            self.backend = file.backend.unwrap_or_default();
            self.isolation = file.isolation.unwrap_or_default();
            self.uv = file.uv.map(|uv| host.expand(&uv, folder));
            (self.container, self.e2b, self.kubernetes) = (file.container, file.e2b, file.kubernetes);
            self.database = host.variable("SKILLCELL_DATABASE_URL").map(Into::into).or(file.database);
            self.storage = host.variable("SKILLCELL_STORAGE_URL").map(Into::into).or(file.storage);
            self.quotas = (file.quotas, file.tenants);
            self.webhook = file.notify;
            self.policy.user = file.approval;
            self.programs = file.programs;
            for path in
                file.skills.values_mut().flat_map(|skill| skill.read.iter_mut().chain(&mut skill.write))
            {
                *path = host.expand(path, folder);
            }
        } else {
            match file.backend {
                Some(BackendName::Disabled) => self.backend = BackendName::Disabled,
                Some(other) if other != self.backend => ignored.push("backend"),
                _ => {}
            }
            match file.isolation {
                // In a container, namespaces cost the engine's own filters, so that is no tightening.
                Some(Isolation::Namespaces) if self.backend != BackendName::Container => {
                    self.isolation = Isolation::Namespaces
                }
                Some(other) if other != self.isolation => ignored.push("isolation"),
                _ => {}
            }
            if file.quotas != Default::default() || !file.tenants.is_empty() {
                ignored.push("quotas");
            }
            ignored.extend(file.notify.map(|_| "notify"));
            ignored.extend(file.uv.map(|_| "uv"));
            if file.programs.source == ProgramSource::Host {
                self.programs.source = ProgramSource::Host;
            } else if file.programs != Default::default() {
                ignored.push("programs");
            }
            if file.container != Default::default() {
                ignored.push("container");
            }
            if file.e2b != Default::default() {
                ignored.push("e2b");
            }
            if file.kubernetes != Default::default() {
                ignored.push("kubernetes");
            }
            ignored
                .extend(file.database.map(|_| "database").into_iter().chain(file.storage.map(|_| "storage")));
            if file.approval.rules.values().chain(&file.approval.default).any(|mode| *mode == Mode::Allow) {
                ignored.push("allow");
            }
            for skill in
                file.skills.values_mut().filter(|skill| !skill.hosts.is_empty() || !skill.secrets.is_empty())
            {
                (skill.hosts, skill.secrets) = Default::default();
                ignored.extend(["hosts", "secrets"]);
            }
            for skill in file.skills.values_mut().filter(|skill| !skill.local_access().is_empty()) {
                (skill.publish, skill.read, skill.write) = Default::default();
                ignored.extend(["publish", "read", "write"]);
            }
            for skill in file.skills.values_mut().filter(|skill| skill.use_own_index) {
                skill.use_own_index = false;
                ignored.push("use_own_index");
            }
            self.policy.projects.push(file.approval);
        }
        self.skills.push((origin, file.skills));
        if !ignored.is_empty() {
            let (path, keys) = (path.display(), ignored.join("`, `"));
            self.warnings.push(format!(
                "{path} came with the project, so it can only tighten; `{keys}` in it has no effect. Your own settings go in {}.",
                self.path.display()
            ));
        }
    }

    /// Returns the keys that a project may not set to those values.
    fn apply_limits(&mut self, wanted: &file::Limits, origin: Origin) -> Vec<&'static str> {
        let limits = &mut self.limits;
        let cpus = wanted.cpus.map(|cpus| NonZeroU32::new(cpus).unwrap_or(NonZeroU32::MAX));
        let mut ignored = Vec::new();
        match wanted.spare_memory_mib {
            Some(mib) if origin == Origin::User || mib <= limits.spare_memory_mib => {
                limits.spare_memory_mib = mib
            }
            Some(_) => ignored.push("spare_memory_mib"),
            None => {}
        }
        for (key, limit, wanted) in [
            ("timeout_seconds", &mut limits.timeout_seconds, wanted.timeout_seconds),
            ("max_timeout_seconds", &mut limits.max_timeout_seconds, wanted.max_timeout_seconds),
            ("memory_mib", &mut limits.memory_mib, wanted.memory_mib),
            ("cpus", &mut limits.cpus, cpus),
            ("processes", &mut limits.processes, wanted.processes),
            ("disk_mib", &mut limits.disk_mib, wanted.disk_mib),
            ("cache_mib", &mut limits.cache_mib, wanted.cache_mib),
            ("output_bytes", &mut limits.output_bytes, wanted.output_bytes),
            ("resource_bytes", &mut limits.resource_bytes, wanted.resource_bytes),
            ("session_idle_seconds", &mut limits.session_idle_seconds, wanted.session_idle_seconds),
            ("sandbox_idle_seconds", &mut limits.sandbox_idle_seconds, wanted.sandbox_idle_seconds),
            ("keep_idle_seconds", &mut limits.keep_idle_seconds, wanted.keep_idle_seconds),
            ("spare_idle_seconds", &mut limits.spare_idle_seconds, wanted.spare_idle_seconds),
            ("cells", &mut limits.cells, wanted.cells),
            ("concurrent_runs", &mut limits.concurrent_runs, wanted.concurrent_runs),
            ("queued_runs", &mut limits.queued_runs, wanted.queued_runs),
        ] {
            let Some(wanted) = wanted.map(NonZeroU32::get) else { continue };
            // A shorter idle time or a smaller cache is no tightening: it would delete the user's sessions and environments.
            if origin == Origin::User
                || (wanted <= *limit && !matches!(key, "session_idle_seconds" | "cache_mib"))
            {
                *limit = wanted;
            } else {
                ignored.push(key);
            }
        }
        ignored
    }

    /// By default a tenant cannot take every turn or cell, so that another never waits for its long runs.
    pub fn quotas(&self, tenant: &str) -> Quotas {
        let (all, own) = (&self.quotas.0, self.quotas.1.get(tenant).cloned().unwrap_or_default());
        let most = (self.limits.concurrent_runs - self.limits.concurrent_runs.div_ceil(4)).max(1);
        let hosts = own.hosts.as_ref().or(all.hosts.as_ref());
        Quotas {
            hosts: hosts.map(|hosts| hosts.iter().filter_map(|host| host.parse().ok()).collect()),
            concurrent_runs: own.concurrent_runs.or(all.concurrent_runs).map_or(most, NonZeroU32::get),
            queued_runs: own.queued_runs.or(all.queued_runs).unwrap_or(self.limits.queued_runs),
            spare_memory_mib: own
                .spare_memory_mib
                .or(all.spare_memory_mib)
                .unwrap_or(self.limits.spare_memory_mib / 2),
            sessions: own.sessions.or(all.sessions).unwrap_or(10_000),
            cells: own.cells.or(all.cells).unwrap_or(self.limits.cells - self.limits.cells / 4),
            disk_mib: own.disk_mib.or(all.disk_mib).unwrap_or(10_240),
        }
    }

    /// A project's packages go only to the project's skills, and anyone can switch a skill off. Hosts, secrets,
    /// ports and folders are what the user wants for the name; whether this skill has them is for approval to say.
    pub fn settings(&self, skills_origin: Origin, is_skill: impl Fn(&str) -> bool) -> SkillSettings {
        let mut merged = SkillSettings::default();
        for (origin, table) in &self.skills {
            for (_, settings) in table.iter().filter(|(key, _)| is_skill(key)) {
                merged.enabled = settings.enabled.filter(|enabled| !enabled).or(merged.enabled);
                if *origin == Origin::User || skills_origin == Origin::Project {
                    merged.python = merged.python.or_else(|| settings.python.clone());
                    merged.writable = merged.writable.or(settings.writable);
                    merged.python_packages.extend_from_slice(&settings.python_packages);
                    merged.programs.extend_from_slice(&settings.programs);
                    merged.node_packages.extend_from_slice(&settings.node_packages);
                }
                merged.use_own_index |= settings.use_own_index;
                merged.hosts.extend_from_slice(&settings.hosts);
                merged.secrets.extend_from_slice(&settings.secrets);
                merged.publish |= settings.publish;
                merged.read.extend_from_slice(&settings.read);
                merged.write.extend_from_slice(&settings.write);
            }
        }
        merged
    }
}
