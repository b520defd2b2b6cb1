//! Carries out an authorized plan: environment, sandbox, changed files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skillcell_sandbox::{Ending, Limit, Reuse, Supervision, supervise};

use super::layout::{self, Folders};
use super::outcome::{add_aftermath, describe};
use super::prepare::{builder, left_out, prepare};
use super::request::{Io, RunProgress};
use super::supplies::Supplies;
use super::{reach, sealed};
use crate::approval::Authorized;
use crate::cache::Staged;
use crate::disk::{copy_tree, make_private_folder, remove_tree};
use crate::error::{At, Error, ErrorCode, Result};
use crate::install::hold_to_lock;
use crate::plan::{Action, Plan};
use crate::records::{RunResult, RunStatus};
use crate::runner::Runner;
use crate::runtime::Runtime;
use crate::session::Session;
use crate::task::blocking;
use crate::workspace::{Aftermath, Purpose, Survey, Workspace, unreadable_in};

pub(super) async fn execute(
    runtime: &Runtime,
    authorized: &Authorized<'_>,
    supplies: &Supplies,
    io: Io,
    result: &mut RunResult,
) -> Result<()> {
    let plan = authorized.plan();
    let report = io.progress.clone().unwrap_or_else(|| Arc::new(|_| {}));
    if matches!(plan.action, Action::Prepare) {
        return io.cancel.run_until_cancelled(prepare(runtime, plan, report, result)).await.unwrap_or(Ok(()));
    }
    let runner = plan.action.runner().map(Runner::name);
    let mut selection = plan.selections[0].clone();
    if supplies.is_sealed {
        sealed::check(plan)?;
        if selection.has_extras {
            selection = plan.select(&[]).remove(0);
            plan.bundle.iter().try_for_each(|bundle| {
                hold_to_lock(&runtime.host, bundle, std::slice::from_mut(&mut selection))
            })?;
            result.notes.push("Extra packages were left out, because this run holds a secret.".into());
        }
    }
    let builder = io.cancel.run_until_cancelled(builder(runtime, plan, &selection, report.clone())).await;
    let Some(builder) = builder.transpose()? else { return Ok(()) };
    let Some(toolchain) =
        io.cancel.run_until_cancelled(builder.toolchain(&selection, runner)).await.transpose()?
    else {
        return Ok(());
    };
    result.notes.extend(left_out(&toolchain));

    let mut fresh = None;
    let workspace = match &plan.workspace {
        Some(workspace) => workspace.clone(),
        None => fresh.insert(runtime.new_session().await?).workspace(),
    };
    if let Some(session) = &fresh {
        runtime.take_turn(&result.run_id, session, || {}).await?;
    }
    let session = plan.session.as_ref().or(fresh.as_ref());
    result.session_id = session.map(|session| session.id().to_owned());
    result.workspace = Some(workspace.root.to_string_lossy().into_owned());
    let skill_id = plan.bundle.as_ref().map_or("", |bundle| &bundle.skill.id);
    for (session, package) in session
        .iter()
        .flat_map(|session| plan.new_packages.iter().map(move |package| (session, package)))
        .collect::<Vec<_>>()
    {
        runtime
            .store
            .put_session_package(session.id().into(), skill_id.into(), package.key(), package.to_string())
            .await?;
    }
    let home =
        session.filter(|_| !supplies.is_sealed).map(|session| session.part(&format!("homes/_{skill_id}")));
    home.iter().chain([&runtime.host.state]).try_for_each(|folder| make_private_folder(folder))?;
    let (skill_copy, _staged) = private_copy(runtime, plan, session.filter(|_| !supplies.is_sealed))?;
    let inputs = plan.what.inputs.clone();
    let (workspace, before, hidden_in_inputs) = blocking(move || {
        workspace.restore()?;
        let hidden = take_inputs(&workspace, &inputs)?;
        Survey::take(&workspace, Purpose::Run).map(|before| (workspace, before, hidden))
    })
    .await?;
    let folders = Folders {
        workspace: &workspace,
        survey: &before,
        hidden_in_inputs: &hidden_in_inputs,
        home: home.as_deref(),
        skill_copy: skill_copy.as_deref(),
    };
    let mut spec = layout::spec(runtime, &builder.finder, plan, &toolchain, &folders, supplies);
    if supplies.is_sealed {
        sealed::apply(&mut spec, &workspace)?;
    }

    // A session made for this run may never have another, and a sandbox that held a secret's value is not kept.
    spec.reuse = plan.session.as_ref().filter(|_| !supplies.is_sealed).map(|session| {
        let (digest, access) =
            (plan.bundle.as_ref().map(|bundle| &bundle.snapshot.digest), authorized.access());
        Reuse {
            session: session.id().into(),
            grant: format!("{:?}", (skill_id, digest, &access.hosts, &access.secrets, plan.folder())),
        }
    });

    let backend = runtime.backend()?;
    // A run cannot add more than its tenant has left.
    let room = runtime.room_for(plan).await?;
    spec.limits.disk_bytes = spec.limits.disk_bytes.map(|limit| limit.min(room));
    if let Some(reason) = runtime.through_outage(|| authorized.footing.withdrawal(runtime, plan)).await? {
        result.withdraw(reason);
        return Ok(());
    }
    result.notes.extend(session.and_then(Session::note_on_lost_files));
    result.executed = true;
    io.publish(result);
    let (so_far, mut running) = (io.so_far, result.clone());
    let started = Box::new(move |isolation: &str| {
        running.isolation = Some(isolation.into());
        so_far.map(|so_far| so_far.send_replace(Some(running)));
    });
    report(RunProgress::Starting);
    let limits = runtime.config.limits;
    let how =
        Supervision::new(Duration::from_secs(plan.timeout_seconds.into()), limits.output_bytes as usize);
    let how = Supervision {
        stdin: io.stdin,
        stdout: io.stdout,
        stderr: io.stderr,
        cancel: io.cancel,
        masks: supplies.masks.clone(),
        proxy: Some(supplies.egress.proxy.clone()),
        started: Some(started),
        ..how
    };
    let outcome = supervise(backend, &spec, how).await;

    // Even if the sandbox was lost, the script may have run.
    let keep = runtime.host.state.join("set-aside").join(&result.run_id);
    add_aftermath(blocking(move || Aftermath::of(&workspace, &before, &keep)).await, result);
    if let Some(session) = session {
        let unsaved = |error: Error| Error {
            message: format!("The script ran, but its files were not saved. {}", error.message),
            ..error
        };
        let saved = runtime.through_outage(|| session.save(&result.run_id)).await.map_err(unsaved);
        saved.and(runtime.through_outage(|| runtime.touch(session)).await)?;
    }
    let mut outcome = outcome?;
    let (lost, is_full) = (outcome.lost_output.take(), outcome.ending == Ending::Exceeded(Limit::Disk));
    describe(runtime, plan, &toolchain, outcome, result);
    if room < u64::from(limits.disk_mib) << 20 {
        explain_quota(room, is_full, result);
    }
    result.files.iter_mut().for_each(|file| file.path = supplies.masks.text(&file.path));
    reach::explain(runtime, authorized, supplies, result).await?;
    lost.map_or(Ok(()), |cause| {
        let message = format!(
            "The script ran, but its output could not be written: {cause}. {}",
            result.notes.join(" ")
        );
        Err(Error::new(
            ErrorCode::StorageFailed,
            message.trim_end(),
            "Check where the output goes, and its free space.",
        ))
    })
}

/// For a run whose limit on disk was the `room` that its tenant had left.
fn explain_quota(room: u64, is_full: bool, result: &mut RunResult) {
    if room == 0 {
        result
            .notes
            .push("The tenant's disk quota is used up, so this run could only read and remove files.".into());
    }
    if is_full {
        result.outcome = format!(
            "It was stopped for using the {} MiB of disk that the tenant's quota had left.",
            room >> 20
        );
    }
    if is_full || room == 0 && result.status == RunStatus::NonzeroExit {
        let hint = "Remove files with `rm`, delete files, sessions or skills through the API, or ask the operator for more.";
        result.hint = Some(hint.into());
    }
}

/// For a writable skill, the session's copy; with no session, one that goes when the second value does.
fn private_copy(
    runtime: &Runtime,
    plan: &Plan,
    session: Option<&Session>,
) -> Result<(Option<PathBuf>, Option<Staged>)> {
    let Some(bundle) = plan.bundle.as_ref().filter(|bundle| bundle.settings.writable == Some(true)) else {
        return Ok((None, None));
    };
    let Some(session) = session else {
        let staged = runtime.cache.stage()?;
        let copy = staged.path().join("skill");
        return copy_tree(&bundle.snapshot.files(), &copy).at(&copy).map(|()| (Some(copy), Some(staged)));
    };
    let copy = session.part(&format!("skills/{}", bundle.snapshot.digest));
    if !copy.exists() {
        let draft = copy.with_file_name(crate::text::new_id("draft"));
        let made = copy_tree(&bundle.snapshot.files(), &draft).and_then(|()| std::fs::rename(&draft, &copy));
        _ = remove_tree(&draft);
        // Another run of the session may have made it meanwhile.
        made.or_else(|error| copy.metadata().map(drop).or(Err(error))).at(&copy)?;
    }
    Ok((Some(copy), None))
}

/// A managed workspace gets a copy of each input. Any other gets them mounted, and this returns what to hide in each.
fn take_inputs(workspace: &Workspace, inputs: &[PathBuf]) -> Result<Vec<Vec<PathBuf>>> {
    if workspace.is_managed() {
        return inputs.iter().try_for_each(|input| workspace.add_input(input)).map(|()| Vec::new());
    }
    inputs.iter().map(|input| unreadable_in(input)).collect()
}
