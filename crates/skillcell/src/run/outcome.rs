//! Fills in a run's result: what was planned, how it ended, and what it changed.

use skillcell_sandbox::{Ending, Limit, MAX_PORTS, Masks, Outcome};

use super::hint;
use crate::approval::{Withdrawal, idle_rules};
use crate::cell::End;
use crate::config::{Limits, Policy};
use crate::environment::Toolchain;
use crate::error::{Error, ErrorCode};
use crate::plan::Plan;
use crate::records::{Port, RunResult, RunStatus};
use crate::tenant::STRING_BYTES;
use crate::workspace::Aftermath;

/// Enough for the longest command line.
const MAX_ECHOED_BYTES: usize = 160 << 10;
/// The exit codes for `SIGKILL` and `SIGTERM`.
const KILLED: i32 = 137;
const TERMINATED: i32 = 143;

/// What is known of a run once it is planned. Its status is `Cancelled` until a later step sets another.
pub(super) fn planned(plan: &Plan, run_id: String, policy: &Policy) -> RunResult {
    let request = plan.approval_request();
    let idle = plan.running_bundle().map(|bundle| idle_rules(bundle, policy)).unwrap_or_default();
    let mut result = RunResult {
        session_id: plan.job.session.clone(),
        skill_name: request.skill_name,
        script_name: request.script_name,
        runner: request.runner,
        args: request.args,
        cwd: plan.true_cwd(),
        timeout_seconds: plan.timeout_seconds,
        workspace: plan.workspace.as_ref().map(|workspace| workspace.root.to_string_lossy().into_owned()),
        notes: [idle, plan.notes.clone()].concat(),
        ..RunResult::blank(run_id)
    };
    if plan.who.is_member() {
        limit_echoed_args(&mut result);
    }
    result
}

/// A tenant's result is copied for everyone who asks for it, so it repeats only the start of very long arguments.
fn limit_echoed_args(result: &mut RunResult) {
    let mut bytes = 0;
    let past_limit = result.args.iter().position(|word| {
        bytes += word.len() + STRING_BYTES;
        bytes > MAX_ECHOED_BYTES
    });
    if let Some(kept) = past_limit {
        result.notes.push(format!("`args` shows the first {kept} of {} arguments.", result.args.len()));
        result.args.truncate(kept);
        result.args.shrink_to_fit();
    }
}

/// Says that the run's authorization was taken back. One that has not started is denied, and one that has is cancelled.
pub(super) fn withdraw(result: &mut RunResult, reason: Withdrawal) {
    let what = if result.executed { "It was stopped." } else { "It did not start." };
    result.outcome = format!("{what} {reason}");
    // A tenant's switch cancels all of its runs, whether or not they have started.
    if !result.executed && !matches!(reason, Withdrawal::TenantSwitchedOff) {
        (result.status, result.approved) = (RunStatus::Denied, false);
    }
    result.hint = Some("Run it again only if the user wants that; it will be judged anew.".into());
}

/// For a run whose cell has ended under it. One that was cut short counts as cancelled.
pub(super) fn end_with_cell(result: &mut RunResult, end: &End) {
    if result.status == RunStatus::LimitExceeded {
        return result
            .notes
            .push("The limit is the whole cell's, which has ended with its processes and /tmp.".into());
    }
    if matches!(result.exit_code, Some(KILLED | TERMINATED)) {
        (result.status, result.exit_code, result.hint) = (RunStatus::Cancelled, None, None);
        result.outcome = format!("Its cell ended. {end}");
    } else {
        result.notes.push(format!("Its cell has ended, with its processes and /tmp. {end}"));
    }
}

/// A script could put a secret in a file's name.
pub(super) fn add_aftermath(aftermath: Aftermath, masks: &Masks, result: &mut RunResult) {
    (result.files, result.files_truncated) = (aftermath.files, aftermath.files_truncated);
    for file in &mut result.files {
        file.path = masks.text(&file.path);
    }
    result.set_aside.extend(aftermath.set_aside.iter().map(|path| masks.text(path)));
    result.notes.extend(aftermath.notes.iter().map(|note| masks.text(note)));
}

/// `free_bytes` is what the tenant's quota had left at the start.
pub(super) fn describe(
    limits: &Limits,
    plan: &Plan,
    toolchain: &Toolchain,
    outcome: Outcome,
    free_bytes: u64,
    result: &mut RunResult,
) {
    let complaint = |failed| {
        let said = hint::for_output(plan, toolchain, &outcome.stdout.text, &outcome.stderr.text, failed);
        said.or_else(|| hint::on_absent_command(plan, toolchain))
    };
    (result.status, result.outcome, result.hint) = match outcome.ending {
        Ending::Exited(0) => (RunStatus::Success, "It succeeded.".into(), complaint(false)),
        Ending::Exited(code) => {
            (RunStatus::NonzeroExit, format!("It exited with code {code}."), complaint(true))
        }
        Ending::TimedOut => {
            let hint =
                "Allow more time with `--timeout` (as a tool: `timeout_seconds`), or do less in one run.";
            (
                RunStatus::Timeout,
                format!("It was stopped after {} s.", plan.timeout_seconds),
                Some(hint.into()),
            )
        }
        Ending::Cancelled => (RunStatus::Cancelled, "It was cancelled.".into(), None),
        Ending::Exceeded(limit) => {
            let (amount, hint) = exceeded(limit, limits, plan);
            (RunStatus::LimitExceeded, format!("It was stopped for using over {amount}."), Some(hint))
        }
    };
    if result.hint.is_none() {
        result.notes.extend(super::part::note(plan));
    }
    if free_bytes < u64::from(limits.disk_mib) << 20 {
        explain_quota(free_bytes, outcome.ending == Ending::Exceeded(Limit::Disk), result);
    }
    result.exit_code = if let Ending::Exited(code) = outcome.ending { Some(code) } else { None };
    if outcome.has_unsent {
        result.notes.push("A host had not taken all that the script sent when the run ended, so some of it may be lost. Wait for the host's reply before exiting.".into());
    }
    if outcome.ports.len() >= MAX_PORTS {
        result.notes.push(format!("Any port after its first {MAX_PORTS} was neither listed nor published."));
    }
    result.ports = outcome.ports.into_iter().map(Port::of).collect();
    result.isolation = outcome.isolation;
    result.duration_ms = Some(outcome.duration.as_millis() as u64);
    (result.stdout, result.stdout_truncated) = (Some(outcome.stdout.text), outcome.stdout.truncated);
    (result.stderr, result.stderr_truncated) = (Some(outcome.stderr.text), outcome.stderr.truncated);
}

/// How much the limit allows, and how to raise it.
fn exceeded(limit: Limit, limits: &Limits, plan: &Plan) -> (String, String) {
    let raise = |key: &str| {
        format!("Do less in one run, or ask the user to raise `{key}` under [limits] in skillcell.toml.")
    };
    match (limit, plan.job.memory_mib) {
        (Limit::Memory, Some(mib)) => {
            (format!("{mib} MiB of memory"), "Allow more with `--memory`, or do less in one run.".into())
        }
        (Limit::Memory, None) => (format!("{} MiB of memory", limits.memory_mib), raise("memory_mib")),
        (Limit::Processes, _) => (format!("{} processes and threads", limits.processes), raise("processes")),
        (Limit::Disk, _) => (format!("{} MiB of disk", limits.disk_mib), raise("disk_mib")),
    }
}

/// For a run whose limit on disk was what its tenant had left.
fn explain_quota(free_bytes: u64, has_filled_it: bool, result: &mut RunResult) {
    if free_bytes == 0 {
        result
            .notes
            .push("The tenant's disk quota is used up, so this run could only read and remove files.".into());
    }
    if has_filled_it {
        let mib = free_bytes >> 20;
        result.outcome =
            format!("It was stopped for using the {mib} MiB of disk that the tenant's quota had left.");
    }
    if has_filled_it || free_bytes == 0 && result.status == RunStatus::NonzeroExit {
        let hint = "Remove files with `rm`, delete files, sessions or skills through the API, or ask the operator for more.";
        result.hint = Some(hint.into());
    }
}

pub(super) fn output_was_lost(cause: &dyn std::fmt::Display, result: &RunResult) -> Error {
    let message =
        format!("The script ran, but its output could not be written: {cause}. {}", result.notes.join(" "));
    Error::new(
        ErrorCode::StorageFailed,
        message.trim_end(),
        "Check where the output goes, and its free space.",
    )
}
