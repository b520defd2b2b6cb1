//! A run that holds a secret's real value must run only what was approved. The model can write to the
//! workspace, so this keeps interpreters from loading code or settings from there on their own.

use std::path::{Path, PathBuf};

use skillcell_sandbox::{Access, Mount, Spec};

use super::credentials::NODE_PRELOAD;
use crate::error::{Error, Result};
use crate::plan::{Action, MAX_SCRIPT_BYTES, Plan};
use crate::records::INSIDE;
use crate::records::secret_name::is_reserved;
use crate::workspace::Workspace;

const FOLDER: &str = "/skillcell/sealed";
/// Files in the current folder through which a program runs code. Such a run sees them empty.
const LOADERS: [&str; 8] =
    [".Renviron", ".Rprofile", ".latexmkrc", ".npmrc", "bunfig.toml", "latexmkrc", "matplotlibrc", "php.ini"];

/// A library can take the path of a program from any variable, so only those that the skill names are let in.
pub(super) fn check(plan: &Plan) -> Result<()> {
    let is_named = |name: &str| {
        let (Some(bundle), Action::Bundled { script, .. }) = (&plan.bundle, &plan.action) else {
            return false;
        };
        let code = bundle.snapshot.read(script, MAX_SCRIPT_BYTES).unwrap_or_default();
        let texts = [&*String::from_utf8_lossy(&code), &bundle.manifest.body];
        bundle.secret_names().contains(name)
            || texts
                .iter()
                .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'))
                .any(|word| word == name)
    };
    let is_harmless =
        |name: &str| matches!(name, "TZ" | "LANG" | "LC_ALL") || !is_reserved(name) && is_named(name);
    plan.job.variables.keys().find(|name| !is_harmless(name)).map_or(Ok(()), |name| {
        Err(Error::arguments(
            format!("`{name}` could change what a program loads, so it cannot be set in a run that holds a secret."),
            "Set only variables that the script or its instructions name, or bind the secret to its hosts.",
        ))
    })
}

/// Every path under which the workspace, or a granted folder that can be written, is seen.
fn open_to_others(spec: &Spec) -> Vec<String> {
    let mut paths = vec![PathBuf::from(INSIDE)];
    for mount in &spec.mounts {
        match mount {
            Mount::Bind { target, access: Access::Writable, is_exact: true, .. } => {
                paths.push(target.clone())
            }
            Mount::Alias { of, target } => {
                let moved =
                    |path: &PathBuf| Some(target.join(path.strip_prefix(of).ok()?).components().collect());
                paths.extend(Vec::<PathBuf>::from_iter(paths.iter().filter_map(moved)));
            }
            _ => {}
        }
    }
    paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

pub(super) fn apply(spec: &mut Spec, plan: &Plan, workspace: &Workspace) -> Result<()> {
    spec.set("SKILLCELL_SEALED", open_to_others(spec).join(":"));
    spec.mounts.extend([
        Mount::file(format!("{FOLDER}/sitecustomize.py"), include_str!("sitecustomize.py")),
        Mount::file(format!("{FOLDER}/bunfig.toml"), format!("preload = [\"{NODE_PRELOAD}\"]")),
    ]);
    for (name, value) in [
        ("PYTHONPATH", FOLDER),
        ("BUN_OPTIONS", &format!("--no-install --config={FOLDER}/bunfig.toml")),
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "core.hooksPath"),
        ("GIT_CONFIG_VALUE_0", "/var/empty"),
        ("GIT_CONFIG_KEY_1", "core.fsmonitor"),
        ("GIT_CONFIG_VALUE_1", "false"),
    ] {
        spec.set(name, value);
    }
    let here = Path::new(&plan.cwd).strip_prefix(INSIDE).unwrap_or(Path::new("")).to_owned();
    // In a user's own folder these are protected paths, which no script has written.
    let unprotected: &[&str] =
        if workspace.is_managed() { &[".env", ".env.local", ".git/config"] } else { &[] };
    for path in
        here.ancestors().flat_map(|folder| LOADERS.iter().chain(unprotected).map(|name| folder.join(name)))
    {
        // A link may lead somewhere else in the sandbox than it does here.
        if let Some(link) = path.ancestors().find(|part| workspace.root.join(part).is_symlink()) {
            let message = format!(
                "`{}` in the workspace is a link, so it cannot be kept from a run that holds a secret.",
                link.display()
            );
            return Err(Error::arguments(
                message,
                "Remove it, use another workspace, or bind the secret to its hosts.",
            ));
        }
        let found = workspace.root.join(&path);
        if found.exists() && !found.is_dir() {
            spec.mounts.extend(plan.places().map(|place| Mount::file(place.join(&path), "")));
        }
    }
    Ok(())
}
