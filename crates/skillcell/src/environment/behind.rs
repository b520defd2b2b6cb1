//! Notices when uv has gone back to old releases in order to find a solution.
//!
//! It does so without a word, by years if need be: to avoid a dependency that has no wheel, or to keep the newest NumPy.

use std::collections::BTreeMap;

use super::build::words;
use super::interpreter::Python;
use super::source::Wheelhouse;
use super::uv::PipCall;
use crate::needs::{Ecosystem, Requirement};

/// Other packages hold these back for good reasons.
const FOUNDATIONS: [&str; 6] = ["numpy", "pandas", "protobuf", "scikit-learn", "scipy", "setuptools"];
/// Its old releases claim to work with any NumPy, so it is checked even where only another package needs it.
const NUMBA: &str = "numba";

/// The packages that are installed in an older series than they could be by themselves.
#[derive(Default)]
pub(super) struct Behind {
    /// Each release, with a bound for the newest series.
    pub releases: Vec<(String, Requirement)>,
    /// Such a bound for every package, since raising only some could push others back.
    pub bounds: Vec<Requirement>,
}

impl Wheelhouse<'_> {
    pub async fn behind(
        &self,
        python: &Python,
        packages: &[Requirement],
        pins: &[Requirement],
        installed: &BTreeMap<String, String>,
    ) -> Behind {
        let numba =
            Requirement::parse(Ecosystem::Python, NUMBA).ok().filter(|_| installed.contains_key(NUMBA));
        let is_open = |package: &Requirement| {
            !package.detail.starts_with("==") && !FOUNDATIONS.contains(&&*package.name)
        };
        let all = Vec::from_iter(packages.iter().cloned().chain(numba));
        if !all.iter().any(is_open) {
            return Behind::default();
        }
        let program = python.program.path.to_string_lossy();
        let call = PipCall {
            command: words(["compile", "--no-deps", "--no-annotate", "--python", &program, &self.option()]),
            python,
            packages: &all,
            pins,
            built: self.built_for(python),
            config: Default::default(),
            folders: &[&self.folder],
        };
        // What is installed may well work, so it stays if this cannot be asked.
        let Ok(Ok(newest)) = self.uv.pip(call).await else { return Behind::default() };
        let mut behind = Behind::default();
        for (name, newest) in newest.lines().filter_map(|line| line.split_once("==")) {
            let Some(own) = installed.get(name).filter(|_| !FOUNDATIONS.contains(&name)) else { continue };
            let Ok(bound) = Requirement::parse(Ecosystem::Python, &format!("{name}>={}", series(newest)))
            else {
                continue;
            };
            if series(own) != series(newest) {
                behind.releases.push((format!("{name}=={own}"), bound.clone()));
            }
            behind.bounds.push(bound);
        }
        behind
    }
}

/// The first two numbers of a version.
fn series(version: &str) -> &str {
    version.match_indices('.').nth(1).map_or(version, |(at, _)| &version[..at])
}
