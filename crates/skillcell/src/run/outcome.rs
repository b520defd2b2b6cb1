//! Fills in a run's result: how it ended, and what it changed.

use skillcell_sandbox::{Ending, Limit, Outcome};

use super::hint;
use crate::environment::Toolchain;
use crate::plan::Plan;
use crate::records::{RunResult, RunStatus};
use crate::runtime::Runtime;
use crate::workspace::Aftermath;

pub(super) fn add_aftermath(aftermath: Aftermath, result: &mut RunResult) {
    (result.files, result.files_truncated) = (aftermath.files, aftermath.files_truncated);
    result.set_aside = aftermath.set_aside;
    result.notes.extend(aftermath.notes);
}

pub(super) fn describe(
    runtime: &Runtime,
    plan: &Plan,
    toolchain: &Toolchain,
    outcome: Outcome,
    result: &mut RunResult,
) {
    let limits = runtime.config.limits;
    let raise = |key: &str| {
        Some(format!(
            "Do less in one run, or ask the user to raise `{key}` under [limits] in skillcell.toml."
        ))
    };
    let complaint =
        |failed| hint::for_output(plan, toolchain, &outcome.stdout.text, &outcome.stderr.text, failed);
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
            let (what, key) = match limit {
                Limit::Memory => (
                    format!("{} MiB of memory", plan.what.memory_mib.unwrap_or(limits.memory_mib)),
                    "memory_mib",
                ),
                Limit::Processes => (format!("{} processes and threads", limits.processes), "processes"),
                Limit::Disk => (format!("{} MiB of disk", limits.disk_mib), "disk_mib"),
            };
            let hint = match plan.what.memory_mib {
                Some(_) if limit == Limit::Memory => {
                    Some("Allow more with `--memory`, or do less in one run.".into())
                }
                _ => raise(key),
            };
            (RunStatus::LimitExceeded, format!("It was stopped for using over {what}."), hint)
        }
    };
    result.exit_code = if let Ending::Exited(code) = outcome.ending { Some(code) } else { None };
    result.isolation = outcome.isolation.map(Into::into);
    result.duration_ms = Some(outcome.duration.as_millis() as u64);
    (result.stdout, result.stdout_truncated) = (Some(outcome.stdout.text), outcome.stdout.truncated);
    (result.stderr, result.stderr_truncated) = (Some(outcome.stderr.text), outcome.stderr.truncated);
}
