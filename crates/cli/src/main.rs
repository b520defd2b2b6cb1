//! The `skillcell` program: arguments, display and wiring. Every decision is the library's.

mod approvals;
mod args;
mod ask;
mod author;
mod cells;
mod connect;
mod console;
mod display;
#[cfg(target_os = "linux")]
mod guest;
mod hook;
mod image;
mod input;
mod install;
mod log;
mod logging;
mod machine;
mod mcp;
mod review;
mod review_text;
mod run;
mod secrets;
mod serve;
mod sessions;
mod signals;
mod skills;
mod tokens;

use std::ffi::OsString;

use skillcell::{Answer, ApprovalRequest, Error, ErrorCode, Result, Runtime, RuntimeBuilder};
use skillcell_format::{printable_line, printable_text};
use tokio::runtime::Builder;

use crate::args::{Cli, Command, Global, Place};
use crate::display::{Display, note};

/// The exit code of `run` and `exec` when the fault is not the script's.
const OWN_ERROR: i32 = 125;

fn main() {
    #[cfg(target_os = "linux")]
    guest::serve_if_asked();
    let words = Vec::from_iter(std::env::args_os());
    let code = match Cli::read(&words) {
        Ok(Cli { global, command: Command::Hook { client } }) => hook::answer(client, &global),
        Ok(cli) => {
            // The server's standard output is the protocol's alone.
            let display = Display { json: cli.global.json && !matches!(cli.command, Command::Mcp(_)) };
            let failure =
                if matches!(cli.command, Command::Run { .. } | Command::Exec { .. }) { OWN_ERROR } else { 1 };
            start(cli, display).unwrap_or_else(|error| {
                display.error(&error);
                if failure == OWN_ERROR {
                    hook::explain_failure();
                }
                failure
            })
        }
        Err(error) => wrong_usage(&printable(error, &words)),
    };
    std::process::exit(code)
}

fn start(cli: Cli, display: Display) -> Result<i32> {
    match cli.command {
        Command::Mcp(_) => share_heaps(1),
        Command::Serve(_) | Command::Console(_) => share_heaps(4),
        Command::Hold => {
            share_heaps(1);
            cells::detach();
        }
        Command::Run { ref options, .. } | Command::Exec { ref options, .. } if options.keep => {}
        #[cfg(target_os = "linux")]
        Command::Run { .. } | Command::Exec { .. } => {
            skillcell::internal::fork_early();
            share_heaps(1);
        }
        _ => {}
    }
    logging::start(&cli.command)?;
    let runtime = runtime(&cli.global, &cli.command)?;
    if matches!(cli.command, Command::Run { .. } | Command::Exec { .. }) {
        skillcell::internal::use_holders(&runtime, [vec!["hold".into()], cli.global.repeated()].concat());
    }
    // A shared server has a log for them.
    if !matches!(&cli.command, Command::Serve(options) if !options.private) {
        for warning in runtime.warnings() {
            note("warning", warning);
        }
    }
    let mut threads = if matches!(cli.command, Command::Serve(_) | Command::Console(_)) {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    let threads = threads.enable_all().build();
    let threads = threads.map_err(|cause| {
        Error::new(
            ErrorCode::SandboxUnavailable,
            format!("Cannot start: {cause}."),
            "Raise the limit on open files.",
        )
    })?;
    let code = threads.block_on(dispatch(&runtime, cli, display));
    // A thread may still be waiting for standard input.
    threads.shutdown_background();
    code
}

/// By default glibc gives each thread a heap, and each heap keeps what its largest task needed. It also stops
/// giving large blocks back to the system once a few have been freed, unless it is told from what size to do so.
#[allow(unsafe_code)]
fn share_heaps(_most: i32) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only sets numbers, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_ARENA_MAX, _most)
    };
}

fn builder(global: &Global) -> RuntimeBuilder {
    let mut builder = global.skills.iter().fold(Runtime::builder(), RuntimeBuilder::skills);
    if let Some(file) = &global.config {
        builder = builder.config(file);
    }
    if let Some(name) = &global.backend {
        builder = builder.backend(name);
    }
    builder
}

fn runtime(global: &Global, command: &Command) -> Result<Runtime> {
    let mut builder = builder(global);
    let project = match command {
        Command::Exec { hook, .. } => hook.from_agent.as_ref(),
        Command::Mcp(options) if options.client.is_some() => options.workspace.as_ref(),
        _ => None,
    };
    if let Some(folder) = project.filter(|folder| folder.is_dir()) {
        builder = builder.current_dir(folder);
    }
    // A server asks through its clients, and never on a terminal, which an agent may be using.
    if matches!(command, Command::Mcp(_) | Command::Serve(_) | Command::Console(_)) {
        builder = builder.approver(|_: &ApprovalRequest| Answer::Later);
    }
    if let Command::Mcp(options) = command {
        builder = options.skill.iter().fold(builder, |builder, skill| builder.only(skill));
        if options.no_exec {
            builder = builder.backend("disabled");
        }
    }
    builder.build()
}

async fn dispatch(runtime: &Runtime, Cli { global, command }: Cli, display: Display) -> Result<i32> {
    let installer = |place| install::installer(runtime, place, display);
    match command {
        Command::Run { skill, script, options, args } => {
            return run::script(runtime, skill, script, args, options, display).await;
        }
        Command::Exec { skill, line, mut options, hook, program } => {
            hook::add_options(runtime, &hook, &mut options);
            let is_agents = hook.from_agent.is_some();
            return run::command(runtime, run::Exec { skill, line, program, is_agents }, options, display)
                .await;
        }
        Command::Connect(options) => {
            connect::connect(runtime, connect::invocation(&global), &options, display)
        }
        Command::Disconnect(options) => {
            connect::disconnect(runtime, connect::invocation(&global), &options, display)
        }
        Command::Hook { client } => return Ok(hook::answer(client, &global)),
        Command::Prepare { names, yes } => return run::prepare(runtime, names, yes, display).await,
        Command::Doctor => return machine::doctor(runtime, connect::invocation(&global), display).await,
        Command::Log(options) => return log::show(runtime, options, display).await,
        Command::Secret(command) => secrets::manage(runtime, command, display).await,
        Command::Add(options) => return install::add(runtime, options, display).await,
        Command::Sync { frozen, place } => {
            let installer = installer(place);
            let synced = if frozen { installer.sync_frozen().await } else { installer.sync().await };
            return install::report(synced?, display);
        }
        Command::Update { names, dry_run, place } => {
            let installer = installer(place);
            let updated =
                if dry_run { installer.preview_update(names).await } else { installer.update(names).await };
            return install::report(updated?, display);
        }
        Command::Remove { names, place } => {
            return install::report(installer(place).remove(names).await?, display);
        }
        Command::Verify { global } => {
            return install::report(installer(Place { global, force: false }).verify().await?, display);
        }
        Command::Validate { paths, fix } => return author::validate(runtime, paths, fix, display).await,
        Command::New { folder } => author::new(runtime, folder, display),
        Command::Pack { skill, output } => author::pack(runtime, &skill, output, display).await,
        Command::Completions { shell } => author::completions(shell, display),
        Command::Manual { folder } => author::manual(&folder),
        Command::Serve(options) => serve::serve(runtime, options, display).await,
        Command::Token(command) => tokens::manage(runtime, command, display).await,
        Command::Image(command) => image::manage(runtime, command, display).await,
        Command::List => skills::list(runtime, display).await,
        Command::Search { query, limit } => skills::search(runtime, &query.join(" "), limit, display),
        Command::Mcp(options) => mcp::serve(runtime, options).await,
        Command::Prompt { budget } => skills::prompt(runtime, budget, display).await,
        Command::Show { skill } => skills::show(runtime, &skill, display).await,
        Command::Read { skill, path, offset } => skills::read(runtime, &skill, &path, offset, display).await,
        Command::Check { skill } => skills::check(runtime, &skill, display).await,
        Command::Ps { id } => cells::list(runtime, id, display).await,
        Command::Stop { ids, all } => cells::stop(runtime, ids, all, display).await,
        Command::Hold => cells::hold(runtime).await,
        Command::Review(options) => review::review(runtime, options, display).await,
        Command::Decline { id, reason } => review::decline(runtime, &id, reason, display).await,
        Command::Console(options) => console::serve(runtime, options, display).await,
        Command::Approve(approve) => approvals::approve(runtime, approve, display).await,
        Command::Approvals(command) => approvals::manage(runtime, command, display).await,
        Command::Session(command) => sessions::manage(runtime, command, display).await,
        Command::Gc { all } => machine::gc(runtime, all, display).await,
    }
    .map(|()| 0)
}

/// The parser quotes the words as they are, in many places. So it is given them again, with control codes escaped.
fn printable(error: clap::Error, words: &[OsString]) -> clap::Error {
    let escape = |word: &OsString| OsString::from(printable_line(&word.to_string_lossy()).as_ref());
    let escaped = Vec::from_iter(words.iter().map(escape));
    if escaped == words {
        return error;
    }
    match Cli::read(&escaped) {
        Err(again) if again.kind() == error.kind() => again,
        _ => clap::Error::raw(error.kind(), printable_text(error.to_string().trim_start_matches("error: "))),
    }
}

fn wrong_usage(error: &clap::Error) -> i32 {
    let json = std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
    if !error.use_stderr() || !json {
        _ = error.print();
    } else {
        let text = error.to_string();
        let problem = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        Display { json }.error(&Error::new(ErrorCode::InvalidArguments, problem, "See `skillcell --help`."));
    }
    let partial = Cli::grammar().ignore_errors(true).try_get_matches().ok();
    match partial.as_ref().and_then(|partial| partial.subcommand_name()) {
        Some("run" | "exec") if error.use_stderr() => OWN_ERROR,
        _ => error.exit_code(),
    }
}
