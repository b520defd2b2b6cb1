//! Builds a run's environment, or ahead of time all that a skill's scripts need.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::Executor;
use super::request::{Control, RunProgress};
use crate::approval::Authorized;
use crate::environment::{Builder, Toolchain, is_in_range};
use crate::error::{Error, Result};
use crate::install::{Built, is_in_lock, record_in_lock};
use crate::needs::Selection;
use crate::plan::Plan;
use crate::records::{RunResult, RunStatus};
use crate::task::blocking;
use crate::text::{run_again_with, some_of};

/// How many packages and programs one note names.
const MAX_NAMED: usize = 40;

pub(super) async fn builder<'a>(
    executor: &'a Executor,
    plan: &'a Plan,
    selection: &'a Selection,
    control: &Control,
) -> Result<Builder<'a>> {
    let report = control.progress.clone().unwrap_or_else(|| Arc::new(|_| {}));
    Ok(Builder {
        environments: &executor.environments,
        finder: executor.environments.finder().await?,
        snapshot: plan.bundle.as_ref().map(|bundle| &bundle.snapshot),
        shared: !selection.has_extras,
        programs: &selection.programs,
        is_for_lock: false,
        may_install: !control.is_ahead,
        has_grown: Default::default(),
        progress: Arc::new(move |step| {
            tracing::debug!(step, "building");
            report(RunProgress::Building(step))
        }),
    })
}

/// Takes out the programs that the run's grant does not cover, and returns a note on how to add them.
pub(super) fn withhold_programs(authorized: &Authorized<'_>, selection: &mut Selection) -> Option<String> {
    note_on_withheld(&Vec::from_iter(authorized.withhold_programs(selection).iter().map(ToString::to_string)))
}

pub(super) fn note_on_withheld(withheld: &[String]) -> Option<String> {
    if withheld.is_empty() {
        return None;
    }
    let names = Vec::from_iter(withheld.iter().map(String::as_str));
    let way = run_again_with(&names[..names.len().min(MAX_NAMED)]);
    let names = some_of(withheld, MAX_NAMED);
    Some(format!(
        "Its approval does not cover {names}, so nothing of that was installed. To ask for it, {way}."
    ))
}

/// For a run that has `got` less than was `planned`, and so another Python than the user's project asks for.
pub(super) fn note_on_python(planned: &Selection, got: &Selection, toolchain: &Toolchain) -> Option<String> {
    let version = toolchain.python_version.as_deref()?;
    let minor = version.strip_prefix("3.")?.parse().ok()?;
    let mut ranges = planned.python.python.difference(&got.python.python);
    let unmet = ranges.find(|range| range.parse().is_ok_and(|range| !is_in_range(minor, None, &range)))?;
    Some(format!(
        "The project asks for Python {unmet}, but a project cannot change what was approved, so it ran on {version}. For another version, {}.",
        run_again_with(&["program:python3.N"])
    ))
}

/// Builds every environment of a skill. One script's failure does not keep the others from being prepared.
pub(super) async fn all(
    executor: &Executor,
    authorized: &Authorized<'_>,
    control: &Control,
    result: &mut RunResult,
) -> Result<()> {
    let (plan, mut built, mut failure) = (authorized.plan(), Built::default(), None);
    let lock = lock_entry(executor, plan)?;
    let (selections, withheld) = authorized.selections();
    result.notes.extend(note_on_withheld(&withheld));
    for (place, selection) in selections.iter().enumerate() {
        if selections[..place].contains(selection) {
            continue;
        }
        let mut selection = selection.clone();
        result.notes.extend(withhold_programs(authorized, &mut selection));
        let builder =
            Builder { is_for_lock: lock.is_some(), ..builder(executor, plan, &selection, control).await? };
        match Box::pin(builder.toolchain(&selection, None)).await {
            Ok(toolchain) => {
                result.notes.extend(left_out(&toolchain));
                built.programs.extend(toolchain.provided.iter().map(|program| program.archives.clone()));
                built.records.extend(toolchain.records);
                failure = failure.or(toolchain.optional_build_error).or(toolchain
                    .optional_program_errors
                    .into_iter()
                    .map(|(_, error)| error)
                    .next());
            }
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(()), Err)?;
    (result.status, result.outcome) = (RunStatus::Success, readiness(&built));
    if let Some((folder, digest)) = lock {
        let host = executor.host.clone();
        if blocking(move || record_in_lock(&host, &folder, &digest, built)).await? {
            result.notes.push("The package versions are now in skillcell.lock.".into());
        }
    }
    result.notes.sort();
    result.notes.dedup();
    Ok(())
}

/// The skill's folder and digest, if what is built for it belongs in a lock.
fn lock_entry(executor: &Executor, plan: &Plan) -> Result<Option<(PathBuf, String)>> {
    let Some(bundle) = &plan.bundle else { return Ok(None) };
    let has_extras =
        plan.selections.iter().any(|selection| selection.has_extras) || !plan.new_programs.is_empty();
    if has_extras || !is_in_lock(&executor.host, bundle)? {
        return Ok(None);
    }
    Ok(Some((bundle.skill.folder.clone(), bundle.own_digest().to_string())))
}

fn readiness(built: &Built) -> String {
    let packages = built.records.iter().flat_map(|record| &record.installed);
    let programs = built.programs.iter().map(|program| &program.name);
    let installed = Vec::from_iter(programs.chain(BTreeSet::from_iter(packages)).cloned());
    if installed.is_empty() {
        "It needs no packages.".into()
    } else {
        format!("It is ready, with {}.", some_of(&installed, 12))
    }
}

fn note_on_held_back(toolchain: &Toolchain) -> Option<String> {
    let held_back = toolchain.records.iter().flat_map(|record| &record.held_back);
    let (releases, newest): (Vec<_>, Vec<_>) = held_back.cloned().unzip();
    let way = run_again_with(&[&newest.first()?.to_string()]);
    Some(format!(
        "It has {}. Having the newest of all its packages takes a build from source, which failed or needs a compiler. To insist on a newer one, {way}.",
        some_of(&releases, MAX_NAMED)
    ))
}

/// Notes on what the run goes without.
pub(super) fn left_out(toolchain: &Toolchain) -> Vec<String> {
    let gist = |reason: &str| {
        let mut lines = reason.lines().map(str::trim).filter(|line| !line.is_empty());
        let first = lines.next().unwrap_or_default();
        // A build's output ends with its error, and an installer's starts with it.
        let second = if first.ends_with("from source failed:") { lines.next_back() } else { lines.next() };
        String::from_iter(format!("{first} {}", second.unwrap_or_default()).trim_end().chars().take(300))
    };
    let mut notes = match &toolchain.optional_build_error {
        Some(error) => vec![format!("Optional packages were not installed. {}", gist(&error.message))],
        None => toolchain
            .left_out
            .iter()
            .map(|(package, reason)| format!("`{package}` could not be set up. {}", gist(reason)))
            .collect(),
    };
    notes.extend_from_slice(&toolchain.notes);
    notes.extend(note_on_held_back(toolchain));
    let with_hint = |(_, error): &(_, Error)| {
        format!("{} {}", gist(&error.message), error.hint.as_deref().unwrap_or_default())
    };
    notes.extend(toolchain.optional_program_errors.iter().map(with_hint));
    notes.extend(
        toolchain
            .digest_error
            .iter()
            .map(|error| format!("The packages are not pinned by hash. {}", gist(&error.message))),
    );
    notes
}
