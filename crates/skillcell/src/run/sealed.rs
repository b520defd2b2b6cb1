//! A run that holds a secret's real value must run only what was approved. The model can write to the
//! workspace, so this keeps interpreters from loading code or settings from there on their own.

use std::path::Path;

use skillcell_sandbox::{Mount, Spec};

use super::plan::Plan;
use crate::error::{Error, Result};
use crate::secret::name::is_reserved;
use crate::workspace::{INSIDE, Workspace};

const FOLDER: &str = "/skillcell/sealed";
/// Files in the current folder through which a program runs code. Such a run sees them empty.
const LOADERS: [&str; 8] =
    [".Renviron", ".Rprofile", ".latexmkrc", ".npmrc", "bunfig.toml", "latexmkrc", "matplotlibrc", "php.ini"];

pub(super) fn check(plan: &Plan) -> Result<()> {
    let is_harmless = |name: &str| matches!(name, "TZ" | "LANG" | "LC_ALL");
    plan.what.variables.keys().find(|name| is_reserved(name) && !is_harmless(name)).map_or(Ok(()), |name| {
        Err(Error::arguments(
            format!(
                "`{name}` can change what a program loads, so it cannot be set in a run that holds a secret."
            ),
            "Leave it out, or bind the secret to its hosts.",
        ))
    })
}

pub(super) fn apply(spec: &mut Spec, workspace: &Workspace) {
    let aliases = spec
        .mounts
        .iter()
        .filter_map(|mount| if let Mount::Alias { target, .. } = mount { target.to_str() } else { None });
    spec.set("SKILLCELL_SEALED", aliases.chain([INSIDE]).collect::<Vec<_>>().join(":"));
    spec.mounts.extend([
        Mount::file(format!("{FOLDER}/sitecustomize.py"), include_str!("sitecustomize.py")),
        Mount::file(format!("{FOLDER}/bunfig.toml"), ""),
    ]);
    for (name, value) in [
        ("PYTHONPATH", FOLDER),
        ("BUN_OPTIONS", &format!("--config={FOLDER}/bunfig.toml")),
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "core.hooksPath"),
        ("GIT_CONFIG_VALUE_0", "/var/empty"),
        ("GIT_CONFIG_KEY_1", "core.fsmonitor"),
        ("GIT_CONFIG_VALUE_1", "false"),
    ] {
        spec.set(name, value);
    }
    let here = spec.cwd.strip_prefix(INSIDE).unwrap_or(Path::new("")).to_owned();
    let present = here.ancestors().flat_map(|folder| LOADERS.map(|name| folder.join(name)));
    let real = present
        .filter_map(|path| workspace.resolve(path.to_str()?).ok())
        .filter(|real| workspace.root.join(real).is_file());
    spec.mounts.extend(real.map(|real| Mount::file(Path::new(INSIDE).join(real), "")));
}
