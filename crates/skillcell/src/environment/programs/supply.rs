//! Decides, before anybody is asked, which of a run's programs are the machine's and which are to be installed.

use std::path::Path;
use std::time::Duration;

use pep440_rs::{Version, VersionSpecifiers};
use skillcell_sandbox::{Spec, Supervision, supervise};

use super::Providers;
use crate::cache::{CacheKey, Shelf, read_record, write_record};
use crate::environment::interpreter::Python;
use crate::environment::{Environments, Finder, Program};
use crate::needs::{Demand, ProgramSpec, Provider, Selection, Supply, Wanted, WantedPrograms};

/// The minor versions of Python 3 that can be provided. Those for which most packages have wheels come first.
const PYTHONS: [u32; 8] = [13, 12, 14, 11, 10, 15, 9, 8];
/// The major versions of Node, with those that have long-term support first.
const NODES: [u32; 7] = [24, 22, 26, 20, 18, 25, 16];
/// Where a system keeps a font with Chinese, Japanese and Korean, under `/usr/share/fonts`.
const CJK_FONTS: [&str; 7] = [
    "opentype/noto/NotoSansCJK-Regular.ttc",
    "truetype/wqy",
    "noto-cjk",
    "wenquanyi",
    "adobe-source-han-sans",
    "google-noto-sans-cjk-fonts",
    "google-noto-sans-cjk-vf-fonts",
];
const LIBRARY_FOLDERS: [&str; 4] =
    ["/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"];

impl Environments {
    /// Fills in which of the selection's programs are provided. Returns those that cannot be had, each with what to do about it.
    pub async fn supply(&self, finder: &Finder<'_>, selection: &mut Selection) -> Vec<(ProgramSpec, String)> {
        let (providers, mut lacking) = (self.providers(finder), Vec::new());
        for (program, demand) in selection.programs.all.clone() {
            let name = program.name();
            match self.supply_of(finder, &providers, &program, selection).await {
                Ok(Provider::Host) => {
                    let may_need_another =
                        selection.python.packages().next().is_some() || !selection.python.python.is_empty();
                    if name == "python" && may_need_another && providers.of(&program).is_ok() {
                        selection.programs.provided.insert(program, Demand::Spare);
                    }
                }
                Ok(_) => _ = selection.programs.provided.insert(program, demand),
                Err(hint) => lacking.push((program, hint)),
            }
        }
        lacking
    }

    /// Where one program would come from. `selection` says which versions of an interpreter would do.
    pub async fn supply_of(
        &self,
        finder: &Finder<'_>,
        providers: &Providers,
        program: &ProgramSpec,
        selection: &Selection,
    ) -> Supply {
        let name = program
            .known()
            .filter(|row| row.is_interpreter())
            .map_or(program.name(), |row| row.name().into());
        let ours = || match &*name {
            "python" if pythons_to_provide(&selection.python, &selection.programs).is_empty() => {
                Err("it has no such version".into())
            }
            "node" if node_to_provide(&selection.programs).is_none() => Err("it has no such version".into()),
            _ => providers.of(program),
        };
        if providers.come_first()
            && let Ok(provider) = ours()
        {
            return Ok(provider);
        }
        let is_at_hand = match &*name {
            "python" => self.has_python(finder, selection),
            "node" => self.has_node(finder, selection).await,
            // Bun is also an npm package.
            "bun" => {
                finder.program("bun").is_some()
                    || finder.program("node").is_some_and(|node| finder.has_npm(&node))
            }
            _ => finder.has(program),
        };
        if is_at_hand {
            return Ok(Provider::Host);
        }
        ours()
            .map_err(|reason| versions_wanted(&name, selection) + &providers.how_to_supply(program, &reason))
    }

    fn has_python(&self, finder: &Finder<'_>, selection: &Selection) -> bool {
        let (range, least) =
            (python_range(&selection.python), least_python(&selection.python, &selection.programs));
        if range.is_empty() && least == 0 && finder.has_system_program("python3") {
            return true;
        }
        let fits = |python: &Python| python.minor >= least && (range.is_empty() || python.meets(&range));
        self.interpreters(finder, false).python.as_ref().is_some_and(fits)
            || finder.pythons().iter().any(fits)
    }

    async fn has_node(&self, finder: &Finder<'_>, selection: &Selection) -> bool {
        let wanted = &selection.programs;
        let (takes_any, has_packages) = (
            wanted.node_versions.is_empty() && wanted.least.node.is_none(),
            selection.node.packages().next().is_some(),
        );
        if takes_any && !has_packages && finder.has_system_program("node") {
            return true;
        }
        let Some(node) = self.interpreters(finder, true).node else { return false };
        if has_packages && !finder.has_npm(&node) {
            return false;
        }
        takes_any || self.node_version(finder, &node).await.is_none_or(|version| node_fits(wanted, &version))
    }

    /// Node says it in a sandbox, once.
    async fn node_version(&self, finder: &Finder<'_>, node: &Program) -> Option<semver::Version> {
        let key = CacheKey::of(&(node.path.as_os_str(), node.size, finder.machine.is_some()));
        let path = self.cache.shelf(Shelf::Versions).join(key);
        if let Some(version) = read_record::<String>(&path) {
            return version.parse().ok();
        }
        let spec = Spec {
            mounts: node.mounts(&self.host),
            private: self.sandboxes.private_paths().into(),
            ..Spec::new([node.path.to_str()?, "--version"])
        };
        let outcome =
            supervise(self.sandboxes.backend().ok()?, &spec, Supervision::new(Duration::from_secs(30), 4096))
                .await
                .ok()?;
        let version: semver::Version = outcome.stdout.text.trim().trim_start_matches('v').parse().ok()?;
        _ = write_record(&path, &version.to_string());
        Some(version)
    }
}

impl Finder<'_> {
    /// Whether a sandbox has a command, fonts or a library without us.
    fn has(&self, program: &ProgramSpec) -> bool {
        let ProgramSpec::Command(name) = program else { return false };
        let has_file = |folders: &[&str], files: &[&str]| {
            let mut paths =
                folders.iter().flat_map(|folder| files.iter().map(move |file| Path::new(folder).join(file)));
            self.machine.is_none() && paths.any(|path| path.exists())
        };
        // A script's own interpreter can also be a version manager's.
        let is_runner = matches!(&**name, "perl" | "php" | "ruby");
        match program.known().map_or(name.as_str(), |row| row.name()) {
            "fonts" => has_file(&["/usr/share/fonts"], &CJK_FONTS),
            "cairo" => has_file(&LIBRARY_FOLDERS, &["libcairo.so.2"]),
            "libmagic" => has_file(&LIBRARY_FOLDERS, &["libmagic.so.1"]),
            "pango" => has_file(&LIBRARY_FOLDERS, &["libpangoft2-1.0.so.0"]),
            "chromium" => self.browser().is_some(),
            _ => self.has_system_program(name) || is_runner && self.program(name).is_some(),
        }
    }
}

/// The minor versions of Python that we could provide for a run, best first.
pub(in crate::environment) fn pythons_to_provide(wanted: &Wanted, programs: &WantedPrograms) -> Vec<u32> {
    let least = least_python(wanted, programs);
    Vec::from_iter(in_range(&python_range(wanted)).filter(|minor| *minor >= least))
}

fn in_range(range: &VersionSpecifiers) -> impl Iterator<Item = u32> {
    PYTHONS.into_iter().filter(|minor| range.contains(&Version::new([3, (*minor).into(), 99])))
}

/// One that cannot be read is refused when the environment is built.
fn python_range(wanted: &Wanted) -> VersionSpecifiers {
    Vec::from_iter(wanted.python.iter().map(String::as_str)).join(",").parse().unwrap_or_default()
}

/// What prose says yields to a range that contradicts it.
fn least_python(wanted: &Wanted, programs: &WantedPrograms) -> u32 {
    programs
        .least
        .python
        .filter(|least| in_range(&python_range(wanted)).any(|minor| minor >= *least))
        .unwrap_or_default()
}

/// The major version of Node that we would provide for a run.
pub(in crate::environment) fn node_to_provide(wanted: &WantedPrograms) -> Option<u32> {
    // A range that is narrower than a major version gets the newest of that version.
    let has_one_that_fits = |major: &u32| {
        (0..60).any(|minor| {
            [0, 1, 2, 99]
                .iter()
                .any(|patch| node_fits(wanted, &semver::Version::new((*major).into(), minor, *patch)))
        })
    };
    NODES.into_iter().find(has_one_that_fits)
}

/// `engines` comes before prose, and a range that cannot be read allows any version.
fn node_fits(wanted: &WantedPrograms, version: &semver::Version) -> bool {
    let meets = |range: &str| {
        let bounds = crate::text::pattern!(r"[<>=^~]*\s*v?[\dxX*][\w.*]*").find_iter(range);
        let bounds = Vec::from_iter(bounds.map(|bound| bound.as_str().replace('v', "")));
        let range = match &bounds[..] {
            [from, to] if range.contains(" - ") => format!(">={from},<={to}"),
            bounds => bounds.join(","),
        };
        range.parse::<semver::VersionReq>().map_or(true, |range| range.matches(version))
    };
    if wanted.node_versions.is_empty() {
        return version.major >= wanted.least.node.unwrap_or_default().into();
    }
    wanted.node_versions.iter().all(|range| range.split("||").any(meets))
}

/// A sentence on the version that a run wants of an interpreter, or nothing.
fn versions_wanted(name: &str, selection: &Selection) -> String {
    let wanted = &selection.programs;
    match (name, wanted.least.python, wanted.least.node) {
        ("python", ..) if !selection.python.python.is_empty() => {
            format!("It needs Python {}. ", python_range(&selection.python))
        }
        ("python", Some(minor), _) => format!("It needs Python 3.{minor} or newer. "),
        ("node", ..) if !wanted.node_versions.is_empty() => {
            format!("It needs Node {}. ", wanted.node_versions.join(" and "))
        }
        ("node", _, Some(major)) => format!("It needs Node {major} or newer. "),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn npms_ranges_choose_a_major_version_of_node() {
        for (range, major) in [
            ("24.x", Some(24)),
            (">= 18", Some(24)),
            (">=18 <23", Some(22)),
            ("^18.19 || ^20.11.1", Some(20)),
            ("v20.11.0", Some(20)),
            ("16 - 18", Some(18)),
            ("lts", Some(24)),
            (">=99", None),
        ] {
            let wanted = WantedPrograms { node_versions: vec![range.into()], ..WantedPrograms::default() };
            assert_eq!(node_to_provide(&wanted), major, "{range}");
        }
    }
}
