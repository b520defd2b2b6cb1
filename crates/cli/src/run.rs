//! `run`, `exec` and `prepare`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use indicatif::ProgressBar;
use skillcell::internal::{Next, ask_until_settled, locked, question_of};
use skillcell::{
    Answer, Approver, ErrorCode, Port, Question, Result, RunProgress, RunRequest, RunResult, RunStatus,
    Runtime,
};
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
    let asking = Asking::unless(options.yes);
    let result =
        run(runtime, || RunRequest::script(&skill, &script).args(&args), options, asking, display).await?;
    Ok(exit_code(&result))
}

/// What `exec` is to run.
pub struct Exec {
    pub skill: Option<String>,
    pub line: Option<String>,
    pub program: Vec<String>,
    /// Whether the hook took it from an agent's shell.
    pub is_agents: bool,
}

/// Who answers a question about a run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Asking {
    Terminal,
    /// The user said yes beforehand.
    Answered,
    /// The terminal may be the model's, so the request is stored.
    Nobody,
}

impl Asking {
    fn unless(said_yes: bool) -> Self {
        if said_yes { Self::Answered } else { Self::Terminal }
    }
}

pub async fn command(runtime: &Runtime, exec: Exec, options: RunOptions, display: Display) -> Result<i32> {
    let Exec { skill, line, program, is_agents } = exec;
    let request = || {
        let mut words = program.iter().cloned();
        let request = line.as_ref().map_or_else(
            || RunRequest::program(words.next().unwrap_or_default()).args(words),
            RunRequest::shell,
        );
        if let Some(skill) = &skill { request.skill(skill) } else { request }
    };
    let asking = if is_agents { Asking::Nobody } else { Asking::unless(options.yes) };
    let result = run(runtime, request, options, asking, display).await?;
    if is_agents {
        crate::hook::explain(&result, skill.as_deref(), &program);
    }
    Ok(exit_code(&result))
}

fn with_options(mut request: RunRequest, options: RunOptions) -> RunRequest {
    match (options.workspace, &options.session) {
        (Some(folder), _) => request = request.workspace(folder),
        (None, None) => request = request.workspace("."),
        (None, Some(_)) => {}
    }
    if let Some(id) = options.session {
        request = request.session(id);
    }
    if let Some(folder) = options.work_dir {
        request = request.work_dir(folder);
    }
    if let Some(seconds) = options.timeout {
        request = request.timeout_seconds(seconds);
    }
    if let Some(mib) = options.memory {
        request = request.memory_mib(mib);
    }
    if options.keep {
        request = request.keep();
    }
    request = options.input.into_iter().fold(request, RunRequest::input);
    request = options.with.into_iter().fold(request, RunRequest::package);
    options.env.into_iter().fold(request, |request, (name, value)| request.env(name, value))
}

/// Asks the person about the hosts that a run was kept from.
async fn ask_for_hosts(
    runtime: &Runtime,
    question: Question,
    result: Result<RunResult>,
) -> Next<Result<RunResult>> {
    let asking =
        Person.decide_with_review(&question.request, Box::pin(runtime.review_request(&question.request_id)));
    let answer = interruption().run_until_cancelled(asking).await.unwrap_or(Answer::Later);
    let is_yes = matches!(answer, Answer::Once(_) | Answer::AlwaysWithOffer(_));
    match (runtime.answer_request(&question.request_id, answer).await, result) {
        (Ok(_), Ok(result)) if is_yes => {
            // The next run's result would not tell of them.
            if !result.set_aside.is_empty() {
                result.notes.iter().for_each(|text| note("note", text));
            }
            Next::RunAgain
        }
        (Err(error), _) if error.code != ErrorCode::RequestNotFound => Next::Finish(Err(error)),
        // If it has expired or was answered elsewhere, the run's result still stands.
        (_, result) => Next::Finish(result),
    }
}

async fn run(
    runtime: &Runtime,
    request: impl Fn() -> RunRequest,
    options: RunOptions,
    asking: Asking,
    display: Display,
) -> Result<RunResult> {
    let (input, is_new_session) = (Input::new(), options.session.is_none());
    let attempt = || async {
        let mut request = input.attach(with_options(request(), options.clone()), display.json);
        if !display.json {
            request = request.stream_to(tokio::io::stdout(), tokio::io::stderr());
        }
        match attend(runtime, request, asking, display).await {
            // A question about the run itself has been put to the person already.
            Ok(result) if result.executed && asking == Asking::Terminal && input.can_repeat() => {
                match question_of(runtime, &result).await {
                    Ok(question) => (Ok(result), question),
                    Err(error) => (Err(error), None),
                }
            }
            ended => (ended, None),
        }
    };
    let mut result =
        ask_until_settled(attempt, |question, result| ask_for_hosts(runtime, question, result)).await?;
    display.show(&result, String::new)?;
    if asking == Asking::Nobody {
        // The agent's line may be sending this stream to a file.
        result.files.clear();
    }
    if !display.json {
        explain(&result);
        if let Some(id) = &result.session_id
            && is_new_session
            && !result.files.is_empty()
        {
            note("hint", &format!("Get a file with `skillcell session get {id} PATH`."));
        }
    }
    Ok(result)
}

fn exit_code(result: &RunResult) -> i32 {
    match result.status {
        RunStatus::Timeout => 124,
        RunStatus::Denied | RunStatus::ApprovalRequired => 126,
        RunStatus::Cancelled => 130,
        RunStatus::LimitExceeded => 137,
        _ => result.exit_code.unwrap_or(crate::OWN_ERROR),
    }
}

/// One skill's failure does not stop the others.
pub async fn prepare(runtime: &Runtime, skills: Vec<String>, yes: bool, display: Display) -> Result<i32> {
    let (mut results, mut errors) = (Vec::new(), Vec::new());
    for skill in skills {
        match attend(runtime, RunRequest::prepare(&skill).workspace("."), Asking::unless(yes), display).await
        {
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
    asking: Asking,
    display: Display,
) -> Result<RunResult> {
    let spinner = Arc::new(OnceLock::<ProgressBar>::new());
    let (shown, announced) = (spinner.clone(), Arc::new(Mutex::new(BTreeSet::new())));
    let announce = move |port: u16, url: &str| {
        if !display.json && locked(&announced).insert(port) {
            note("skillcell", &format!("Port {port} is at {url}"));
        }
    };
    let announce_now = announce.clone();
    let show = move |progress: RunProgress<'_>| match progress {
        RunProgress::Building(step) if io::stderr().is_terminal() => {
            let spinner = shown.get_or_init(ProgressBar::new_spinner);
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner.set_message(printable_line(step).into_owned());
        }
        RunProgress::Building(step) if !display.json => note("skillcell", step),
        RunProgress::Published { port, url } => announce_now(port, url),
        _ => clear(&shown),
    };
    let request = match asking {
        Asking::Terminal => request.approver(Person),
        Asking::Answered => request.assume_yes(),
        Asking::Nobody => request.approver(|_: &skillcell::ApprovalRequest| Answer::Later),
    };
    let result = runtime.run(request.cancel_on(interruption().cancelled_owned()).on_progress(show)).await;
    clear(&spinner);
    // A cell's port may have opened between two runs.
    for Port { port, url, .. } in result.iter().flat_map(|result| &result.ports) {
        if let Some(url) = url {
            announce(*port, url);
        }
    }
    result
}

fn clear(spinner: &OnceLock<ProgressBar>) {
    if let Some(spinner) = spinner.get().filter(|spinner| !spinner.is_finished()) {
        spinner.finish_and_clear();
    }
}

fn explain(result: &RunResult) {
    if let Some(output) = &result.background_output {
        note("meanwhile", output.trim_end());
    }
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
    if let Some(hint) = &result.hint {
        note("hint", hint);
    }
}
