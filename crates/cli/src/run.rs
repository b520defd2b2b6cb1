//! `run`, `exec` and `prepare`.

use std::io::{self, IsTerminal};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use indicatif::ProgressBar;
use skillcell::{Answer, Approver, Result, RunProgress, RunRequest, RunResult, RunStatus, Runtime};
use skillcell_format::printable_line;

use crate::args::RunOptions;
use crate::ask::Person;
use crate::display::{Display, name_of, note};
use crate::input::Input;
use crate::signals::interruption;

/// How many changed files are named for a person.
const NAMED_FILES: usize = 10;

pub async fn script(
    runtime: &Runtime,
    skill: String,
    script: String,
    args: Vec<String>,
    options: RunOptions,
    display: Display,
) -> Result<i32> {
    run(runtime, || RunRequest::script(&skill, &script).args(&args), options, display).await
}

pub async fn command(
    runtime: &Runtime,
    skill: Option<String>,
    line: Option<String>,
    program: Vec<String>,
    options: RunOptions,
    display: Display,
) -> Result<i32> {
    let request = || {
        let mut words = program.iter().cloned();
        let request = line.as_ref().map_or_else(
            || RunRequest::program(words.next().unwrap_or_default()).args(words),
            RunRequest::shell,
        );
        skill.iter().fold(request, RunRequest::skill)
    };
    run(runtime, request, options, display).await
}

fn with_options(mut request: RunRequest, options: RunOptions) -> RunRequest {
    let is_new_session = options.session.is_none();
    request = options
        .workspace
        .or_else(|| is_new_session.then(|| ".".into()))
        .into_iter()
        .fold(request, RunRequest::workspace);
    request = options.session.into_iter().fold(request, RunRequest::session);
    request = options.input.into_iter().fold(request, RunRequest::input);
    request = options.work_dir.into_iter().fold(request, RunRequest::work_dir);
    request = options.timeout.into_iter().fold(request, RunRequest::timeout_seconds);
    request = options.memory.into_iter().fold(request, RunRequest::memory_mib);
    request = options.with.into_iter().fold(request, RunRequest::package);
    options.env.into_iter().fold(request, |request, (name, value)| request.env(name, value))
}

/// Asks the person about the hosts that a run was kept from, and says whether they allowed them.
async fn ask_for_hosts(runtime: &Runtime, result: &RunResult) -> Result<bool> {
    let Some(id) = result.request_id.as_ref().filter(|_| result.executed) else { return Ok(false) };
    let asked = async {
        let request = runtime.pending_request(id).await?.request;
        let answer =
            interruption().run_until_cancelled(Person.decide(&request)).await.unwrap_or(Answer::Later);
        let is_yes = matches!(answer, Answer::Once(_) | Answer::Always(_));
        runtime.answer_request(id, answer).await.map(|_| is_yes)
    };
    match asked.await {
        // It has expired or was answered elsewhere, and the run's result still stands.
        Err(error) if error.code == skillcell::ErrorCode::RequestNotFound => Ok(false),
        asked => asked,
    }
}

async fn run(
    runtime: &Runtime,
    request: impl Fn() -> RunRequest,
    options: RunOptions,
    display: Display,
) -> Result<i32> {
    let (input, is_new_session) = (Input::new(), options.session.is_none());
    let result = loop {
        let mut request = input.attach(with_options(request(), options.clone()), display.json);
        if !display.json {
            request = request.stream_to(tokio::io::stdout(), tokio::io::stderr());
        }
        let result = attend(runtime, request, options.yes, display).await?;
        if options.yes || !input.can_repeat() || !ask_for_hosts(runtime, &result).await? {
            break result;
        }
        result.notes.iter().filter(|_| !result.set_aside.is_empty()).for_each(|text| note("note", text));
    };
    display.show(&result, String::new)?;
    if !display.json {
        explain(&result);
        if let Some(id) = result.session_id.as_ref().filter(|_| is_new_session && !result.files.is_empty()) {
            note("hint", &format!("Get a file with `skillcell session get {id} PATH`."));
        }
    }
    Ok(match result.status {
        RunStatus::Timeout => 124,
        RunStatus::Denied | RunStatus::ApprovalRequired => 126,
        RunStatus::Cancelled => 130,
        RunStatus::LimitExceeded => 137,
        _ => result.exit_code.unwrap_or(crate::OWN_ERROR),
    })
}

/// One skill's failure does not stop the others.
pub async fn prepare(runtime: &Runtime, skills: Vec<String>, yes: bool, display: Display) -> Result<i32> {
    let (mut results, mut errors) = (Vec::new(), Vec::new());
    for skill in skills {
        match attend(runtime, RunRequest::prepare(&skill).workspace("."), yes, display).await {
            Ok(result) => {
                if !display.json {
                    explain(&result);
                    display.show(&(), || format!("{}: {}\n", printable_line(&skill), result.outcome))?;
                }
                results.push(result);
            }
            Err(error) if display.json => errors.push(error),
            Err(error) => {
                display.error(&error);
                errors.push(error);
            }
        }
        if results.last().is_some_and(|result| result.status == RunStatus::Cancelled) {
            break;
        }
    }
    let setback = results.iter().map(|result| result.status).find(|status| *status != RunStatus::Success);
    let summary = match errors.first() {
        Some(error) => serde_json::json!({ "error": error, "results": results }),
        None => serde_json::json!({ "status": setback.unwrap_or(RunStatus::Success), "results": results }),
    };
    display.show(&summary, String::new)?;
    Ok(i32::from(setback.is_some() || !errors.is_empty()))
}

/// Runs the request with a person at hand: asks them, shows progress, and stops when they interrupt.
async fn attend(
    runtime: &Runtime,
    request: RunRequest,
    said_yes: bool,
    display: Display,
) -> Result<RunResult> {
    let spinner = Arc::new(OnceLock::<ProgressBar>::new());
    let shown = spinner.clone();
    let show = move |progress: RunProgress<'_>| match progress {
        RunProgress::Building(step) if io::stderr().is_terminal() => {
            let spinner = shown.get_or_init(ProgressBar::new_spinner);
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner.set_message(printable_line(step).into_owned());
        }
        RunProgress::Building(step) if !display.json => note("skillcell", step),
        _ => shown.get().into_iter().for_each(ProgressBar::finish_and_clear),
    };
    let request = if said_yes { request.assume_yes() } else { request.approver(Person) };
    let result = runtime.run(request.cancel_on(interruption().cancelled_owned()).on_progress(show)).await;
    spinner
        .get()
        .filter(|spinner| !spinner.is_finished())
        .into_iter()
        .for_each(ProgressBar::finish_and_clear);
    result
}

fn explain(result: &RunResult) {
    result.notes.iter().for_each(|text| note("note", text));
    if !result.files.is_empty() {
        let named = result
            .files
            .iter()
            .take(NAMED_FILES)
            .map(|file| format!("{} {}", name_of(&file.change), file.path));
        let more = if result.files_truncated || result.files.len() > NAMED_FILES { ", and more" } else { "" };
        note("skillcell", &printable_line(&(named.collect::<Vec<_>>().join(", ") + more)));
    }
    if !matches!(result.status, RunStatus::Success | RunStatus::NonzeroExit) {
        note("skillcell", &result.outcome);
    }
    result.hint.iter().for_each(|hint| note("hint", hint));
}
