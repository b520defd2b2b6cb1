//! Old packages can install and still not load: they use something that Python has since removed, or a
//! dependency that they never declared. Only importing them shows that.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use skillcell_sandbox::{Mount, Spec};

use super::build::{Builder, words};
use super::interpreter::Python;
use super::python::{PYTHON_HOME, site_packages};
use super::source::BUILD_LIMITS;
use crate::disk::children;
use crate::error::Result;
use crate::needs::{Ecosystem, Requirement, Wanted, normal_python_name, tables};
use crate::text::pattern;

/// Names the module that each import lacks, or `*` where the language has moved on in some other way, and each that
/// does not parse.
const TRIAL: &str = "
import signal, sys
signal.alarm(60)
for module in sys.argv[1:]:
    try:
        __import__(module)
    except ModuleNotFoundError as error:
        print('\\nlacks', error.name)
    except SyntaxError:
        print('\\nunreadable', module)
    except (AttributeError, TypeError):
        print('\\nlacks', '*')
    except BaseException:
        pass
";

/// What to change so that a package which fails to import will work.
pub(super) enum Remedy {
    OlderPython,
    /// A dependency in all but name.
    Add(Requirement),
    /// A later release, which was passed over because it has no wheel.
    Newer(Requirement),
}

impl Builder<'_> {
    /// Imports those of the wanted packages that do not say that they know recent Pythons.
    pub(super) async fn trial(
        &self,
        python: &Python,
        environment: &Path,
        wanted: &Wanted,
    ) -> Result<Option<Remedy>> {
        let mut modules = BTreeMap::new();
        for info in children(&site_packages(python, environment)) {
            let release =
                info.file_name().and_then(|name| name.to_str()?.strip_suffix(".dist-info")?.split_once('-'));
            let Some((name, version)) = release else { continue };
            let is_wanted = wanted.packages().any(|package| package.name == normal_python_name(name));
            let read = |file: &str| fs::read_to_string(info.join(file)).unwrap_or_default();
            if is_wanted
                && !pattern!(r"Python :: 3\.1[3-9]|Requires-Python: *>= *3\.1\d").is_match(&read("METADATA"))
            {
                let record = read("RECORD");
                let found = record
                    .lines()
                    .filter_map(|line| pattern!(r"^([A-Za-z]\w*)(/__init__)?\.py,").captures(line));
                let own = found.map(|found| found[1].to_owned()).filter(|module| !module.starts_with("test"));
                modules.extend(own.map(|module| (module, format!("{name}>{version}"))));
            }
        }
        if modules.is_empty() {
            return Ok(None);
        }
        let mut spec = Spec { limits: BUILD_LIMITS, ..Spec::new([""; 0]) };
        spec.mounts = python.program.mounts(&self.environments.host);
        spec.mounts.push(Mount::read_only(environment.join("files"), PYTHON_HOME));
        let argv =
            [words([&format!("{PYTHON_HOME}/bin/python"), "-uc", TRIAL]), modules.keys().cloned().collect()]
                .concat();
        let said = self.step(spec, argv).await?.unwrap_or_default();
        let unreadable = said.lines().find_map(|line| modules.get(line.strip_prefix("unreadable ")?));
        if let Some(newer) = unreadable.and_then(|text| Requirement::parse(Ecosystem::Python, text).ok()) {
            return Ok(Some(Remedy::Newer(newer)));
        }
        Ok(said.lines().filter_map(|line| line.strip_prefix("lacks ")).find_map(|module| {
            if module == "*" || tables::removed_in(module).is_some() {
                return Some(Remedy::OlderPython);
            }
            let is_new = |package: &Requirement| wanted.packages().all(|other| other.name != package.name);
            let provider = tables::providers(Ecosystem::Python, module).into_iter().next();
            provider
                .filter(|package| is_new(package) && !tables::is_heavy(package.ecosystem, &package.name))
                .map(Remedy::Add)
        }))
    }
}
