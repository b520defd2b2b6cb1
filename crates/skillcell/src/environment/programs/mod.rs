//! Programs that skillcell provides. Each is installed once into a folder of its own, which all skills share.

mod conda;
#[cfg(feature = "conda")]
mod condarc;
mod debian;
mod launchers;
mod providers;
mod supply;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcell_sandbox::Mount;

pub(crate) use self::conda::probe as probe_conda;
use self::debian::Layer;
pub(crate) use self::providers::Providers;
pub(super) use self::supply::{node_to_provide, pythons_to_provide};
use super::Builder;
use crate::cache::{CacheKey, Shelf, read_record, write_record};
use crate::error::{Error, ErrorCode, Result};
use crate::lease::Lease;
use crate::needs::{KnownProgram, LockedProgram, ProgramSpec, Source};

const RECORD: &str = "program.json";
/// Where a sandbox sees what comes from conda-forge, each under its name.
const CONDA_PREFIXES: &str = "/skillcell/programs";
/// It changes when the files that we add to a program do.
const LAYOUT: u32 = 1;

/// How to make one program.
pub(super) struct Recipe {
    /// As messages and the lock have it.
    name: String,
    /// Where a sandbox sees it. The path is written into its files.
    inside: String,
    origin: Origin,
    /// The commands to put on `PATH`. With `None`, they are whichever its package has.
    commands: Option<Vec<&'static str>>,
}

/// What a program is made of.
#[derive(Serialize)]
enum Origin {
    /// Packages of conda-forge, with optional versions.
    Conda(Vec<String>),
    Debian(&'static Layer),
}

/// What a provider says of a program that it has installed.
#[derive(Debug, Serialize, Deserialize)]
struct Installed {
    /// Of each archive, by its file name.
    sha256: BTreeMap<String, String>,
    commands: Vec<String>,
}

/// An installed program, held so that it is not removed.
#[derive(Debug)]
pub(crate) struct Provided {
    lease: Lease,
    /// Where a sandbox sees it.
    pub inside: String,
    /// What it was made of.
    pub archives: LockedProgram,
    pub commands: Vec<String>,
}

impl Recipe {
    /// `None` if nobody provides it.
    pub fn of(program: &ProgramSpec) -> Option<Self> {
        let ProgramSpec::Conda(spec) = program else { return Self::known(program.known()?) };
        let inside = format!("{CONDA_PREFIXES}/{}", program.key().replace(':', "-"));
        Some(Self {
            name: program.to_string(),
            inside,
            origin: Origin::Conda(vec![spec.clone()]),
            commands: None,
        })
    }

    fn known(row: &KnownProgram) -> Option<Self> {
        let (inside, origin) = match row.source.as_ref()? {
            Source::Conda(packages) => {
                let specs = packages.iter().map(ToString::to_string).collect();
                (format!("{CONDA_PREFIXES}/{}", row.name()), Origin::Conda(specs))
            }
            Source::Debian(layer) => {
                Layer::named(layer).map(|layer| (layer.inside(), Origin::Debian(layer)))?
            }
        };
        let commands = if row.has_command() { row.commands.clone() } else { Vec::new() };
        Some(Self { name: row.name().into(), inside, origin, commands: Some(commands) })
    }

    pub fn python(minor: u32) -> Self {
        // From 3.13 on there is also a build without the global lock, for which few wheels exist.
        let build = if minor >= 13 { format!("*_cp3{minor}") } else { "*_cpython".into() };
        Self::interpreter(&format!("python3.{minor}"), format!("python 3.{minor}.* {build}"), &[])
    }

    pub fn node(major: u32) -> Self {
        Self::interpreter(&format!("node{major}"), format!("nodejs={major}"), &["node", "npm", "npx"])
    }

    pub fn uv() -> Self {
        Self::interpreter("uv", "uv".into(), &[])
    }

    fn interpreter(name: &str, spec: String, commands: &[&'static str]) -> Self {
        let (inside, origin) = (format!("{CONDA_PREFIXES}/{name}"), Origin::Conda(vec![spec]));
        Self { name: name.into(), inside, origin, commands: Some(commands.into()) }
    }
}

impl Provided {
    pub fn mount(&self) -> Mount {
        Mount::fixed(self.files(), &self.inside)
    }

    /// On this machine.
    pub fn files(&self) -> PathBuf {
        self.lease.path().join("files")
    }

    /// The folder inside a sandbox that has its commands, and nothing else.
    pub fn command_folder(&self) -> String {
        format!("{}/{}", self.inside, launchers::COMMANDS)
    }

    /// Its settings for fontconfig, inside a sandbox.
    pub fn font_settings(&self) -> String {
        format!("{}/{}", self.inside, launchers::FONT_SETTINGS)
    }
}

impl Builder<'_> {
    /// Finds a program in the cache, or installs it.
    pub(super) async fn provide(&self, recipe: &Recipe) -> Result<Provided> {
        if let Some(found) = self.installed(recipe)? {
            return Ok(found);
        }
        self.check_may_install()?;
        let (cache, locked) = (&self.environments.cache, self.locked(recipe));
        let waiting =
            || (self.progress)(&format!("Waiting for another run that is installing {}", recipe.name));
        let _turn = cache.take_turn(&self.key(recipe, None), waiting).await?;
        if let Some(found) = self.installed(recipe)? {
            return Ok(found);
        }
        cache.sweep_staging();
        let staged = cache.stage()?;
        let installed = self.install_program(recipe, &staged.path().join("files"), locked).await?;
        write_record(&staged.path().join(RECORD), &installed)?;
        let lease = self.publish_to(Shelf::Programs, staged, &self.key(recipe, locked))?;
        self.open(recipe, lease).ok_or_else(|| self.not_installed(recipe, "its record cannot be read"))
    }

    /// What was installed before there was a lock also does, if it has the very archives that the lock names.
    pub(super) fn installed(&self, recipe: &Recipe) -> Result<Option<Provided>> {
        let get = |locked| {
            let lease = self.environments.cache.get(Shelf::Programs, &self.key(recipe, locked))?;
            Ok::<_, Error>(lease.and_then(|lease| self.open(recipe, lease)))
        };
        match (get(None)?, self.locked(recipe)) {
            (unlocked, None) => Ok(unlocked),
            (Some(same), Some(locked)) if same.archives == *locked => Ok(Some(same)),
            (_, locked) => get(locked),
        }
    }

    async fn install_program(
        &self,
        recipe: &Recipe,
        folder: &Path,
        locked: Option<&LockedProgram>,
    ) -> Result<Installed> {
        let sha256 = locked.map(|locked| &locked.sha256);
        let mut installed = match &recipe.origin {
            Origin::Conda(specs) => self.install_from_conda(recipe, specs, folder, sha256).await?,
            Origin::Debian(layer) => self.install_from_debian(recipe, layer, folder, sha256).await?,
        };
        if let Some(commands) = &recipe.commands {
            installed.commands = commands.iter().map(ToString::to_string).collect();
        }
        installed.commands = launchers::write(recipe, folder, &installed.commands)?;
        Ok(installed)
    }

    fn open(&self, recipe: &Recipe, lease: Lease) -> Option<Provided> {
        let Installed { sha256, commands } = read_record(&lease.path().join(RECORD))?;
        let archives = LockedProgram { name: recipe.name.clone(), platform: self.platform(recipe), sha256 };
        Some(Provided { lease, inside: recipe.inside.clone(), archives, commands })
    }

    fn key(&self, recipe: &Recipe, locked: Option<&LockedProgram>) -> String {
        let inputs =
            (LAYOUT, &recipe.inside, &recipe.origin, &recipe.commands, self.platform(recipe), locked);
        CacheKey::of(&inputs).to_string()
    }

    fn locked(&self, recipe: &Recipe) -> Option<&LockedProgram> {
        let mut named = self.programs.locked.iter().filter(|locked| locked.name == recipe.name);
        named.find(|locked| locked.platform == self.platform(recipe))
    }

    /// Machines with the same platform are offered the same archives.
    fn platform(&self, recipe: &Recipe) -> String {
        let architecture = &self.finder.processor().architecture;
        match recipe.origin {
            Origin::Conda(_) => format!("conda-forge {architecture}"),
            Origin::Debian(_) => {
                format!("{} {architecture}", debian::release(&self.environments.config.programs))
            }
        }
    }

    /// Names the cause, and how the user can do without us.
    fn not_installed(&self, recipe: &Recipe, cause: &str) -> Error {
        let cause = crate::text::without_credentials(cause.trim().trim_end_matches('.'));
        let message = format!("`{}` could not be installed: {cause}.", recipe.name);
        let hint = format!(
            "Check the free disk space, the network, and the mirror, proxy and certificate settings. {}",
            self.providers().how_to_install(&recipe.name)
        );
        Error::new(ErrorCode::EnvironmentFailed, message, hint)
    }

    fn differs_from_lock(&self, recipe: &Recipe, cause: &str) -> Error {
        let message = format!(
            "`{}` cannot be had as skillcell.lock pins it: {}.",
            recipe.name,
            cause.trim().trim_end_matches('.')
        );
        let hint = "If newer packages have replaced those, delete its entry under `programs` there, and prepare the skill again.";
        Error::new(ErrorCode::EnvironmentFailed, message, hint)
    }

    pub(super) fn providers(&self) -> Providers {
        self.environments.providers(&self.finder)
    }
}
