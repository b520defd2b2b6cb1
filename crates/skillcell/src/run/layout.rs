//! What a script sees: its mounts, variables and command.

use std::path::Path;

use skillcell_sandbox::{Access, Guard, HOME, Mount, Shield, Spec};

use super::credentials::add_node_preload;
use super::folders::Folders;
use super::{Executor, browser, skill};
use crate::approval::Authorized;
use crate::disk::follow;
use crate::environment::{Finder, Toolchain};
use crate::plan::{Action, Plan};
use crate::records::INSIDE;
use crate::runner::Runner;
use crate::workspace::{INPUT, OUTPUT};

const SHIMS: &str = "/skillcell/bin";
/// The inputs of a run in a user's own folder.
const OUTSIDE_INPUT: &str = "/skillcell/input";

/// Without the proxy and the secrets.
pub(super) fn spec(
    executor: &Executor,
    finder: &Finder<'_>,
    authorized: &Authorized<'_>,
    toolchain: &Toolchain,
    folders: &Folders<'_>,
    holds_secret_value: bool,
) -> Spec {
    let plan = authorized.plan();
    let mut spec = Spec::new(argv(plan, toolchain));
    let limits = executor.config.limits;
    spec.limits = limits.for_sandbox(plan.job.memory_mib);
    spec.cwd = plan.true_cwd().into();
    spec.private = executor.sandboxes.private_paths().into();
    spec.mounts.extend(folders.home.as_ref().map(|home| Mount::writable(home, HOME)));
    add_workspace(&mut spec, plan, folders);
    spec.mounts.extend(toolchain.mounts.iter().cloned());
    if let Some(runner) = plan.action.runner() {
        spec.mounts.extend(crate::preload::mounts(runner, plan.job.variables.keys()));
    }
    add_shims(&mut spec, finder, plan, toolchain, holds_secret_value);
    let has_git = || finder.has_system_program("git") || toolchain.provided_command("git").is_some();
    if !folders.worktree_marks.is_empty() && has_git() {
        spec.mounts.push(Mount::link(format!("{SHIMS}/git"), ".shim"));
    }
    skill::add(&mut spec, authorized, folders.skill_copy.as_ref().map(|copy| copy.path.as_path()));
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
        // Or npm would go to its registry by itself.
        ("NO_UPDATE_NOTIFIER", "1"),
        ("npm_config_update_notifier", "false"),
        ("npm_config_audit", "false"),
    ] {
        spec.set(name, value);
    }
    if authorized.access().hosts.is_empty() {
        // They would wait for over a minute before they give up.
        for name in ["npm_config_fetch_retries", "pnpm_config_fetch_retries"] {
            spec.set(name, "0");
        }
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

fn argv(plan: &Plan, toolchain: &Toolchain) -> Vec<String> {
    let (runner, script, args) = match (&plan.action, &plan.bundle) {
        (Action::Bundled { script, runner, args }, Some(bundle)) => {
            (runner, bundle.path_inside(script.as_str()), args)
        }
        (Action::Workspace { script, runner, args, .. }, _) => {
            (runner, format!("{}/{script}", plan.top), args)
        }
        (Action::Command { argv, .. }, _) => return argv.clone(),
        _ => return Vec::new(),
    };
    let mut argv = runner.command();
    if let Some(interpreter) = toolchain.interpreters.get(runner.name()) {
        argv[0] = interpreter.to_string_lossy().into_owned();
    }
    argv.into_iter().chain([script]).chain(args.iter().cloned()).collect()
}

fn add_workspace(spec: &mut Spec, plan: &Plan, folders: &Folders<'_>) {
    let root = &folders.workspace.root;
    spec.mounts.push(folders.workspace.mount(&folders.survey));
    let (input, output) = if folders.workspace.is_managed() {
        (format!("{INSIDE}/{INPUT}"), format!("{INSIDE}/{OUTPUT}"))
    } else {
        spec.mounts.extend(
            plan.places().skip(1).map(|place| Mount::Alias { of: INSIDE.into(), target: place.into() }),
        );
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
        (OUTSIDE_INPUT.into(), plan.top.clone())
    };
    for name in ["SKILL_INPUT_DIR", "WEKNORA_SESSION_INPUT_DIR"] {
        spec.set(name, &input);
    }
    for name in ["SKILL_OUTPUT_DIR", "WEKNORA_SKILL_OUTPUT_DIR"] {
        spec.set(name, &output);
    }
    // A user whose folder is /tmp itself has it in place of the private one.
    spec.set("TMPDIR", if root == Path::new("/tmp") { "/var/tmp" } else { "/tmp" });
    if let Action::Workspace { script, runner: runner @ Runner::Bash, text, .. } = &plan.action {
        spec.mounts
            .extend(runner.adapt(text).map(|text| Mount::file(format!("{}/{script}", plan.top), text)));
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
        let provided = toolchain.provided_command(command);
        let content = match (&toolchain.browser, provided) {
            // The machine's own browser may have another name than the script expects.
            (Some(browser), provided)
                if command.contains("chrom") && (provided.is_some() || !Path::new(path).exists()) =>
            {
                browser::launcher(browser)
            }
            (_, Some(provided)) => format!("#!/bin/sh\nexec {provided} \"$@\"\n"),
            _ => continue,
        };
        spec.mounts.push(Mount::Graft { target: path.into(), content: content.into() });
    }
}
