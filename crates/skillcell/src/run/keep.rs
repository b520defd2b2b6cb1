//! Decides whether a run goes into its cell, and describes it for the cell.

use std::collections::BTreeMap;
use std::path::PathBuf;

use skillcell_sandbox::{Mount, Spec};

use super::Executor;
use super::credentials::Credentials;
use super::folders::Folders;
use crate::approval::Authorized;
use crate::cell::{Key, SkillVersion, Visit};
use crate::hints;
use crate::plan::Plan;
use crate::records::{Access, RunResult};
use crate::workspace::guarded_names;

/// A note on why a run that asks for `keep` does not get it, if that is so.
pub(super) fn refusal(
    executor: &Executor,
    authorized: &Authorized<'_>,
    credentials: &Credentials,
    free_bytes: u64,
) -> Option<String> {
    let plan = authorized.plan();
    let why = if credentials.holds_secret_value {
        "this run holds a secret's value. A secret that is bound to its hosts works in a cell.".into()
    } else if free_bytes == 0 {
        "the tenant's disk quota is used up.".into()
    } else if authorized.is_standing {
        return None;
    } else if let Some(bundle) = &plan.bundle {
        let grant =
            hints::grant(&executor.host, &plan.who, &bundle.skill, plan.own_folder(), &Access::default());
        format!(
            "an approval for one run leaves nothing running. A person can give a lasting one with {grant}."
        )
    } else {
        "an approval for one run leaves nothing running. A person can give a lasting one by answering \"always\".".into()
    };
    Some(format!("`keep` was ignored, because {why}"))
}

pub(super) fn key(executor: &Executor, plan: &Plan, session: Option<&str>) -> Key {
    Key {
        session: session.map(Into::into),
        folder: plan.own_folder().map(|folder| folder.to_string_lossy().into()),
        skill_id: plan.skill_id().into(),
        backend: executor.sandboxes.kind().into(),
    }
}

/// `keep` is where what the run makes at a protected path is set aside.
pub(super) fn visit(
    executor: &Executor,
    authorized: &Authorized<'_>,
    (mut spec, folders): (Spec, &Folders<'_>),
    secrets: BTreeMap<String, String>,
    result: &RunResult,
    keep: PathBuf,
) -> Visit {
    let (plan, watched) = (authorized.plan(), folders.of_the_user());
    spec.lasting = Some(guarded_names());
    for mount in &mut spec.mounts {
        if let Mount::Bind { source, is_watched, .. } = mount {
            *is_watched = watched.iter().any(|folder| folder.root == *source);
        }
    }
    let version = |bundle: &crate::bundle::Bundle| SkillVersion {
        name: bundle.skill.name.clone(),
        digest: bundle.snapshot.digest.to_string(),
    };
    Visit {
        key: key(executor, plan, result.session_id.as_deref()),
        skill: plan.bundle.as_ref().map(version),
        footing: authorized.footing(),
        access: authorized.access().clone(),
        configured: plan.configured_access(),
        secrets,
        spec,
        watched,
        workspace: result.workspace.clone().unwrap_or_default(),
        keep,
    }
}
