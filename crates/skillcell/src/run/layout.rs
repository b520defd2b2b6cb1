//! What a script sees: its mounts, variables and command.

use std::path::Path;

use skillcell_sandbox::{Access, Guard, HOME, Mount, Shield, Spec, is_system_path};

use super::credentials::add_node_preload;
use super::folders::Folders;
use super::{Executor, browser};
use crate::bundle::Bundle;
use crate::disk::follow;
use crate::environment::{Finder, Toolchain};
use crate::plan::{Action, Plan};
use crate::records::INSIDE;
use crate::runner::Runner;
use crate::workspace::{INPUT, OUTPUT};

const SHIMS: &str = "/skillcell/bin";
/// The inputs of a run in a user's own folder.
const OUTSIDE_INPUT: &str = "/skillcell/input";
/// Under each of these, and under `/skills`, is the skill by its name.
const SKILL_PARENTS: [&str; 5] =
    ["~/.claude/skills", "~/.agents/skills", "~/.codex/skills", "/mnt/skills/public", "/mnt/skills/user"];
const SKILL_VARIABLES: [&str; 5] =
    ["SKILL_DIR", "CLAUDE_SKILL_DIR", "WEKNORA_SKILL_DIR", "SKILL_ROOT", "SKILL_PATH"];
/// A host path under or above one of these cannot be shown under its own name as well.
const RESERVED: [&str; 9] = [
    INSIDE,
    HOME,
    "/skillcell",
    "/skills",
    "/node_modules",
    "/mnt/skills",
    "/etc",
    "/run/skillcell",
    "/var/empty",
];

/// Without the proxy and the secrets.
pub(super) fn spec(
    executor: &Executor,
    finder: &Finder<'_>,
    plan: &Plan,
    toolchain: &Toolchain,
    folders: &Folders<'_>,
    holds_secret_value: bool,
) -> Spec {
    let mut spec = Spec::new(argv(plan, toolchain));
    let limits = executor.config.limits;
    spec.limits = limits.for_sandbox(plan.job.memory_mib);
    spec.cwd = plan.cwd.clone().into();
    spec.private = executor.sandboxes.private_paths().into();
    spec.mounts.extend(folders.home.as_ref().map(|home| Mount::writable(home, HOME)));
    add_workspace(&mut spec, plan, folders);
    if let Some(bundle) = &plan.bundle {
        add_skill(&mut spec, bundle, folders.skill_copy.as_ref().map(|copy| copy.path.as_path()));
    }
    spec.mounts.extend(toolchain.mounts.iter().cloned());
    add_shims(&mut spec, finder, plan, toolchain, holds_secret_value);
    browser::add(&mut spec, toolchain, &folders.workspace, SHIMS);
    add_usual_paths(&mut spec, toolchain);
    spec.env.extend(toolchain.variables.iter().map(|(name, value)| (name.to_string(), value.clone())));
    for (name, value) in [
        ("PYTHONUNBUFFERED", "1"),
        ("PYTHONDONTWRITEBYTECODE", "1"),
        ("PYTHONUTF8", "1"),
        ("NODE_PATH", "/node_modules"),
        // Bun would fetch any package that a script imports.
        ("BUN_OPTIONS", "--no-install"),
        ("MPLBACKEND", "Agg"),
    ] {
        spec.set(name, value);
    }
    // These start a thread for each of the host's processors, which on a large machine passes the process limit.
    let threads = crate::host::processors().min(16).to_string();
    for name in ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"] {
        spec.set(name, &threads);
    }
    spec.env.extend(plan.job.variables.clone());
    add_node_preload(&mut spec);
    spec
}

pub(super) fn is_reserved(path: &Path) -> bool {
    RESERVED.iter().any(|own| path.starts_with(own) || Path::new(own).starts_with(path))
}

fn argv(plan: &Plan, toolchain: &Toolchain) -> Vec<String> {
    let (runner, script) = match (&plan.action, &plan.bundle) {
        (Action::Bundled { script, runner }, Some(bundle)) => {
            (runner, format!("{}/{script}", bundle.inside()))
        }
        (Action::Workspace { script, runner, .. }, _) => (runner, format!("{INSIDE}/{script}")),
        (Action::Command { argv, .. }, _) => return argv.clone(),
        _ => return Vec::new(),
    };
    let mut argv = runner.command();
    if let Some(interpreter) = toolchain.interpreters.get(runner.name()) {
        argv[0] = interpreter.to_string_lossy().into_owned();
    }
    argv.into_iter().chain([script]).chain(plan.job.args.iter().cloned()).collect()
}

fn add_workspace(spec: &mut Spec, plan: &Plan, folders: &Folders<'_>) {
    let root = &folders.workspace.root;
    spec.mounts.push(folders.workspace.mount(&folders.survey));
    let (input, output) = if folders.workspace.is_managed() {
        (format!("{INSIDE}/{INPUT}"), format!("{INSIDE}/{OUTPUT}"))
    } else {
        if !is_system_path(root) && !is_reserved(root) {
            spec.mounts.push(Mount::Alias { of: INSIDE.into(), target: root.clone() });
        }
        for (input, hidden) in plan.job.inputs.iter().zip(&folders.hidden_in_inputs) {
            let target = Path::new(OUTSIDE_INPUT).join(input.file_name().unwrap_or_default());
            let guards = hidden.iter().map(|path| Guard { path: path.into(), shield: Shield::Hidden });
            spec.mounts.push(Mount::Bind {
                source: follow(input).end,
                target,
                access: Access::ReadOnly,
                guards: guards.collect(),
                is_exact: false,
                is_watched: false,
            });
        }
        if plan.job.inputs.is_empty() {
            spec.mounts.push(Mount::link(OUTSIDE_INPUT, "/var/empty"));
        }
        (OUTSIDE_INPUT.into(), INSIDE.into())
    };
    for name in ["SKILL_INPUT_DIR", "WEKNORA_SESSION_INPUT_DIR"] {
        spec.set(name, &input);
    }
    for name in ["SKILL_OUTPUT_DIR", "WEKNORA_SKILL_OUTPUT_DIR"] {
        spec.set(name, &output);
    }
    // A user whose folder is /tmp itself has it in place of the private one.
    spec.set("TMPDIR", if root == Path::new("/tmp") { "/var/tmp" } else { "/tmp" });
    if let Action::Workspace { script, runner: runner @ Runner::Bash, text } = &plan.action {
        spec.mounts.extend(runner.adapt(text).map(|text| Mount::file(format!("{INSIDE}/{script}"), text)));
    }
}

fn add_skill(spec: &mut Spec, bundle: &Bundle, copy: Option<&Path>) {
    let (inside, name) = (bundle.inside(), bundle.folder_name());
    spec.mounts.push(copy.map_or_else(
        || Mount::fixed(bundle.snapshot.files(), &inside),
        |copy| Mount::writable(copy, &inside),
    ));
    for script in &bundle.needs.adapted_scripts {
        let bytes = bundle.snapshot.read(script, u64::MAX).unwrap_or_default();
        let text =
            Runner::of(script, &bytes).and_then(|runner| runner.adapt(&skillcell_format::decode(&bytes)));
        spec.mounts.extend(text.map(|text| Mount::file(format!("{inside}/{script}"), text)));
    }
    let aliases = SKILL_PARENTS.map(|parent| format!("{}/{name}", parent.replace('~', HOME)));
    spec.mounts.extend(
        aliases.into_iter().chain(["/skillcell/skill".into()]).map(|alias| Mount::link(alias, &inside)),
    );
    let packages = bundle.needs.local_node_packages();
    spec.mounts.extend(packages.map(|(package, folder)| {
        Mount::link(format!("/skills/node_modules/{package}"), format!("{inside}/{folder}"))
    }));
    for name in SKILL_VARIABLES {
        spec.set(name, &inside);
    }
}

/// A shim is there only if what it stands for is, so that a script's own test for a program stays true.
fn add_shims(
    spec: &mut Spec,
    finder: &Finder<'_>,
    plan: &Plan,
    toolchain: &Toolchain,
    holds_secret_value: bool,
) {
    let has = |name: &str| toolchain.interpreters.contains_key(name);
    let finds_scripts = plan.bundle.is_some();
    let for_every_language =
        holds_secret_value || finds_scripts && matches!(plan.action, Action::Command { .. });
    let mut names = Vec::new();
    for (wanted, shims) in [
        (has("python"), &["pip", "pip3", "uv", "uvx"][..]),
        (has("python") && finds_scripts, &["python", "python3"]),
        (has("node"), &["npm", "npx"]),
        (has("node") && finds_scripts, &["node"]),
        (has("bun"), &["bun", "bunx", "tsx", "ts-node"]),
        (for_every_language, &["bash", "chmod", "sh"]),
    ] {
        if wanted {
            names.extend(shims);
        }
    }
    let others = if for_every_language { &["ruby", "perl", "php"][..] } else { &[] };
    names.extend(
        others
            .iter()
            .filter(|name| finder.has_system_program(name) || toolchain.provided_command(name).is_some()),
    );
    spec.mounts.extend([
        Mount::file(format!("{SHIMS}/.shim"), include_str!("shim.sh")),
        Mount::file("/skillcell/lib/skillcell_pip.py", include_str!("skillcell_pip.py")),
        Mount::link("/skillcell/lib/pip.py", "skillcell_pip.py"),
    ]);
    spec.mounts.extend(names.into_iter().map(|name: &&str| Mount::link(format!("{SHIMS}/{name}"), ".shim")));
    spec.set("PATH", format!("{SHIMS}:{}", toolchain.path()));
}

/// Puts provided programs where the run's code looks for them by path.
fn add_usual_paths(spec: &mut Spec, toolchain: &Toolchain) {
    for path in &toolchain.usual_paths {
        let command = path.rsplit('/').next().unwrap_or_default();
        let Some(provided) = toolchain.provided_command(command) else { continue };
        let content = if command.contains("chrom") {
            browser::launcher(Path::new(&provided))
        } else {
            format!("#!/bin/sh\nexec {provided} \"$@\"\n")
        };
        spec.mounts.push(Mount::Graft { target: path.into(), content: content.into() });
    }
}
