//! Builds a run's environment, or ahead of time all that a skill's scripts need.

use std::sync::Arc;

use super::Executor;
use super::request::{Control, RunProgress};
use crate::environment::{Builder, Toolchain};
use crate::error::Result;
use crate::install::record_in_lock;
use crate::needs::Selection;
use crate::plan::Plan;
use crate::records::{RunResult, RunStatus};
use crate::task::blocking;
use crate::text::some_of;

pub(super) async fn builder<'a>(
    executor: &'a Executor,
    plan: &'a Plan,
    selection: &Selection,
    control: &Control,
) -> Result<Builder<'a>> {
    let report = control.progress.clone().unwrap_or_else(|| Arc::new(|_| {}));
    Ok(Builder {
        environments: &executor.environments,
        finder: executor.environments.finder().await?,
        snapshot: plan.bundle.as_ref().map(|bundle| &bundle.snapshot),
        shared: !selection.has_extras,
        progress: Arc::new(move |step| {
            tracing::debug!(step, "building");
            report(RunProgress::Building(step))
        }),
    })
}

/// Builds every environment of a skill. One script's failure does not keep the others from being prepared.
pub(super) async fn all(
    executor: &Executor,
    plan: &Plan,
    control: &Control,
    result: &mut RunResult,
) -> Result<()> {
    let (mut records, mut failure) = (Vec::new(), None);
    for (place, selection) in plan.selections.iter().enumerate() {
        if plan.selections[..place].contains(selection) {
            continue;
        }
        match builder(executor, plan, selection, control).await?.toolchain(selection, None).await {
            Ok(toolchain) => {
                result.notes.extend(left_out(&toolchain));
                records.extend(toolchain.records);
                failure = failure.or(toolchain.optional_build_error);
            }
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(()), Err)?;
    let mut installed: Vec<String> = records.iter().flat_map(|record| record.installed.clone()).collect();
    if let Some(bundle) = &plan.bundle
        && plan.selections.iter().all(|selection| !selection.has_extras)
    {
        let (host, folder, digest) =
            (executor.host.clone(), bundle.skill.folder.clone(), bundle.snapshot.digest.to_string());
        if blocking(move || record_in_lock(&host, &folder, &digest, records)).await? {
            result.notes.push("The package versions are now in skillcell.lock.".into());
        }
    }
    for list in [&mut installed, &mut result.notes] {
        list.sort();
        list.dedup();
    }
    result.status = RunStatus::Success;
    result.outcome = if installed.is_empty() {
        "It needs no packages.".into()
    } else {
        format!("It is ready, with {}.", some_of(&installed, 12))
    };
    Ok(())
}

pub(super) fn left_out(toolchain: &Toolchain) -> Vec<String> {
    let gist = |reason: &str| {
        reason
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .take(2)
            .collect::<Vec<_>>()
            .join(" ")
            .chars()
            .take(300)
            .collect::<String>()
    };
    match &toolchain.optional_build_error {
        Some(error) => vec![format!("Optional packages were not installed. {}", gist(&error.message))],
        None => toolchain
            .left_out
            .iter()
            .map(|(package, reason)| format!("`{package}` could not be set up. {}", gist(reason)))
            .collect(),
    }
}
