//! Programs from Debian's packages, for the few that conda-forge lacks.
//!
//! A layer is such a program with every package that it depends on, its own C library included. It is moved to a short path, and
//! needs no root, no overlay and no maintainer script.

mod apt;
mod layers;
mod unpack;

use std::collections::BTreeMap;
use std::path::Path;

use skillcell_sandbox::{Mount, Spec};

use self::apt::{Apt, Failure};
pub(super) use self::layers::Layer;
use super::{Installed, Recipe};
use crate::config::ProgramSettings;
use crate::environment::Builder;
use crate::environment::build::words;
use crate::environment::source::BUILD_LIMITS;
use crate::error::Result;
use crate::host::has_system_program;
use crate::task::blocking;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

impl Builder<'_> {
    pub(super) async fn install_from_debian(
        &self,
        recipe: &Recipe,
        layer: &'static Layer,
        folder: &Path,
        locked: Option<&BTreeMap<String, String>>,
    ) -> Result<Installed> {
        let failed = |cause: &str| self.not_installed(recipe, cause);
        let (host, work) = (self.environments.host.clone(), self.environments.cache.stage()?);
        let archives = match self.download(layer, work.path(), locked).await {
            Ok(archives) => archives,
            Err(Failure::Lacks(cause) | Failure::Other(cause)) => return Err(failed(&cause)),
        };
        (self.progress)(&format!("Unpacking {}", recipe.name));
        let (paths, sha256) =
            blocking(move || unpack::digests(archives)).await.map_err(|cause| failed(&cause.to_string()))?;
        if let Some(locked) = locked
            && let Some((name, _)) = sha256.iter().find(|(name, digest)| locked.get(*name) != Some(digest))
        {
            return Err(self.differs_from_lock(
                recipe,
                &format!("{name} is not among its archives, or has another SHA-256"),
            ));
        }
        let to = folder.to_owned();
        blocking(move || unpack::all(&host, &paths, &to, &layer.inside()))
            .await
            .map_err(|cause| failed(&cause.to_string()))?;
        (self.progress)(&format!("Setting up {}", recipe.name));
        self.set_up(layer, folder).await?.map_err(|said| failed(&said))?;
        Ok(Installed { sha256, commands: Vec::new() })
    }

    /// From the machine's own sources, or if those lack a package, from the mirror in the settings.
    async fn download(
        &self,
        layer: &Layer,
        work: &Path,
        locked: Option<&BTreeMap<String, String>>,
    ) -> Result<Vec<std::path::PathBuf>, Failure> {
        let (host, architecture) = (&*self.environments.host, &self.finder.processor().architecture);
        let apt = |name: &str| Apt::new(host, work.join(name), architecture, &*self.progress);
        let packages = Vec::from_iter(layer.packages.split(' ').chain(["libc-bin"]));
        let lacks = match apt("own").await?.without(layer.left_out)?.download(&packages, locked).await {
            Err(Failure::Lacks(cause)) => cause,
            done => return done,
        };
        let Some(mirror) = &self.environments.config.programs.debian_mirror else {
            return Err(Failure::Other(format!(
                "{lacks}\nName a mirror of Debian with `debian_mirror` under [programs] in skillcell.toml"
            )));
        };
        let mut keyring = Path::new(KEYRING).to_owned();
        // Ubuntu has Debian's keys as a package, which its own keys vouch for.
        if !keyring.exists() {
            let archives = apt("keys").await?.download(&["debian-archive-keyring"], None).await?;
            keyring = unpack::keyring(host, &archives, &work.join("keyring"), KEYRING)?;
        }
        apt("mirror")
            .await?
            .with_only(mirror, &keyring)?
            .without(layer.left_out)?
            .download(&packages, locked)
            .await
    }

    /// Does what the maintainer scripts would, in a sandbox with no network.
    async fn set_up(&self, layer: &Layer, folder: &Path) -> Result<Result<String, String>> {
        let top = layer.inside();
        let spec = Spec {
            limits: BUILD_LIMITS,
            cwd: top.clone().into(),
            mounts: vec![Mount::writable(folder, &top)],
            ..Spec::new([""; 0])
        };
        let script = format!(
            "top={top}\nexport {}\n{}\n{}",
            layer.variables.replace('@', &top),
            include_str!("libraries.sh"),
            layer.set_up
        );
        self.step(spec, words(["sh", "-ec", &script])).await
    }
}

pub(super) fn check_tools() -> Result<(), String> {
    if has_system_program("apt-get") && has_system_program("dpkg-deb") {
        Ok(())
    } else {
        Err("it comes from Debian's packages, and this machine has no apt".into())
    }
}

/// Ubuntu has Chromium only as a snap.
pub(super) fn check_sources(layer: &str, settings: &ProgramSettings) -> Result<(), String> {
    if layer == "chromium"
        && settings.debian_mirror.is_none()
        && system().iter().any(|(_, value)| value.contains("ubuntu"))
    {
        return Err("Ubuntu has no package of it; name a mirror of Debian with `debian_mirror` under [programs] in skillcell.toml".into());
    }
    Ok(())
}

/// Which archives this machine is offered, such as `debian 12`.
pub(super) fn release(settings: &ProgramSettings) -> String {
    let system = system();
    let field = |name: &str| system.get(name).map_or("", String::as_str);
    let mirror = if settings.debian_mirror.is_some() { " with a mirror" } else { "" };
    format!("{} {}{mirror}", field("ID"), field("VERSION_ID"))
}

fn system() -> BTreeMap<String, String> {
    let text = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let fields = text.lines().filter_map(|line| line.split_once('='));
    fields.map(|(name, value)| (name.into(), value.trim_matches('"').into())).collect()
}
