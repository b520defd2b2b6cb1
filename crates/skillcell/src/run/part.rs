//! What to say when the workspace is only a part of a project.

use std::path::Path;

use crate::disk::follow;
use crate::plan::Plan;
use crate::text::{pattern, quote};

fn advice(plan: &Plan, lacking: &str, top: &Path) -> String {
    let part = plan.own_folder().and_then(|folder| folder.strip_prefix(top).ok()).unwrap_or(Path::new("."));
    format!(
        "The workspace is only a part of a project, and {lacking} outside it. Run it with `--workspace {} --work-dir {}`; for the tools, the user starts the server with that `--workspace`.",
        quote(&top.to_string_lossy()),
        quote(&part.to_string_lossy())
    )
}

/// For a run that has complained of it.
pub(super) fn hint(plan: &Plan, text: &str) -> Option<String> {
    if pattern!(r"(?i)not (in |inside )?a git (repo|work)").is_match(text) {
        return Some(advice(plan, "its git repository is", plan.whole_project.as_ref()?));
    }
    let missing = pattern!(
        r#"(?:Cannot find (?:module|package)|Failed to resolve import) ['"](?:[^'"]*node_modules/)?((?:@[\w.-]+/)?\w[\w.-]*)"#
    );
    let (folder, package) = (plan.own_folder()?, Path::new("node_modules").join(&missing.captures(text)?[1]));
    let installed =
        folder.ancestors().map(|above| follow(&above.join(&package)).end).find(|real| real.exists())?;
    let top = folder.ancestors().find(|above| installed.starts_with(above) && *above != folder)?;
    let is_project = top.join("package.json").exists() && !installed.starts_with(folder);
    is_project.then(|| advice(plan, "the packages that it has installed are", top))
}

/// For one that may have done without git in silence.
pub(super) fn note(plan: &Plan) -> Option<String> {
    let top = plan.whole_project.as_ref()?;
    let reads_repository = pattern!(
        r#"\bgit['", \[]+(-|log|diff|status|rev-|branch|ls-files|show|blame|add|commit|describe|remote)|['"]git['"]"#
    );
    reads_repository.is_match(&plan.code()).then(|| advice(plan, "its git repository is", top))
}
