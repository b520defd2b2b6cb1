//! `connect` and `disconnect`, and what `doctor` says of the clients.

use std::io::IsTerminal;

use serde_json::json;
use skillcell::internal::folders_of;
use skillcell::{Error, ErrorCode, Result, Runtime};
use skillcell_agents::settings::{FileChange, Level, Machine, Plan, Status};
use skillcell_agents::{Client, Invocation};
use skillcell_format::printable_line;

use crate::args::{Connection, Global};
use crate::display::{Display, note};

/// This program, by the link on `PATH` if there is one, since that stays when the program is replaced.
pub fn invocation(global: &Global) -> Invocation {
    let own = std::env::current_exe().unwrap_or_else(|_| "skillcell".into());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut links = std::env::split_paths(&path).map(|folder| folder.join("skillcell"));
    let is_own = |link: &std::path::PathBuf| {
        link.is_absolute() && link.is_symlink() && link.canonicalize().is_ok_and(|real| real == own)
    };
    Invocation {
        program: links.find(is_own).as_ref().unwrap_or(&own).to_string_lossy().into(),
        options: global.repeated().iter().map(|option| option.to_string_lossy().into()).collect(),
    }
}

fn machine(runtime: &Runtime, skillcell: Invocation) -> Result<Machine> {
    let folders = folders_of(runtime);
    let no_home = || Error::new(ErrorCode::InvalidConfig, "There is no home folder.", "Set HOME.");
    let project = folders.project.last().cloned().unwrap_or_default();
    Ok(Machine { home: folders.home.ok_or_else(no_home)?, project, state: folders.state, skillcell })
}

pub fn connect(
    runtime: &Runtime,
    skillcell: Invocation,
    options: &Connection,
    display: Display,
) -> Result<()> {
    let machine = machine(runtime, skillcell)?;
    let clients = chosen(options, |client| machine.has(client));
    if clients.is_empty() {
        let hint = format!("Name one: {}.", Client::ALL.map(Client::name).join(", "));
        return Err(Error::new(
            ErrorCode::InvalidArguments,
            "No coding agent was found on this machine.",
            hint,
        ));
    }
    let level = if options.project { Level::Project } else { Level::User };
    let names = Vec::from_iter(clients.iter().map(Client::to_string)).join(", ");
    let lines = LastLines {
        done: format!(
            "Connected: {names}. It takes effect in a new session; `skillcell doctor` says what can still get past."
        ),
        nothing: format!("Connected already: {names}."),
    };
    ask_and_write(|| Plan::connect(&machine, &clients, level), options, lines, display)
}

pub fn disconnect(
    runtime: &Runtime,
    skillcell: Invocation,
    options: &Connection,
    display: Display,
) -> Result<()> {
    let (machine, clients) = (machine(runtime, skillcell)?, chosen(options, |_| true));
    let levels: &[Level] = if options.project { &[Level::Project] } else { &[Level::User, Level::Project] };
    let lines = LastLines {
        done: "That was taken out. It takes effect in a new session.".into(),
        nothing: "There is nothing to take out here.".into(),
    };
    ask_and_write(|| Plan::disconnect(&machine, &clients, levels), options, lines, display)
}

fn chosen(options: &Connection, by_default: impl Fn(Client) -> bool) -> Vec<Client> {
    let is_chosen = |client: &Client| {
        if options.clients.is_empty() { by_default(*client) } else { options.clients.contains(client) }
    };
    Client::ALL.into_iter().filter(is_chosen).collect()
}

/// The last line for a person.
struct LastLines {
    done: String,
    nothing: String,
}

/// The plan is made again after the question, since a running client may have written to its files meanwhile.
fn ask_and_write(
    plan: impl Fn() -> skillcell_agents::Result<Plan>,
    options: &Connection,
    lines: LastLines,
    display: Display,
) -> Result<()> {
    let own_error =
        |error: skillcell_agents::Error| Error::new(ErrorCode::InvalidConfig, error.message, error.hint);
    let Plan { changes, notes, .. } = plan().map_err(own_error)?;
    if !display.json {
        display.show(&(), || describe(&changes))?;
        notes.iter().for_each(|text| note("note", text));
    }
    let is_written = !changes.is_empty() && !options.dry_run && (options.yes || confirm(display)?);
    if is_written {
        plan().and_then(Plan::write).map_err(own_error)?;
    }
    let unwritten = if changes.is_empty() { &lines.nothing } else { "Nothing was changed." };
    let last_line = if is_written { &lines.done } else { unwritten };
    display.show(&json!({"changes": changes, "written": is_written, "notes": notes}), || {
        format!("{last_line}\n")
    })
}

fn describe(changes: &[FileChange]) -> String {
    let mut text = String::new();
    for FileChange { client, path, lines } in changes {
        text += &format!("{client}: {}\n", printable_line(path));
        text.extend(lines.iter().map(|line| format!("  {}\n", printable_line(line))));
    }
    text
}

fn confirm(display: Display) -> Result<bool> {
    if display.json || !std::io::stdin().is_terminal() {
        let hint = "Run it in a terminal, or add --yes. --dry-run only shows the change.";
        return Err(Error::new(
            ErrorCode::InvalidArguments,
            "Nobody can be asked here, so nothing was changed.",
            hint,
        ));
    }
    eprint!("Make these changes? [y/N] ");
    let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

pub fn statuses(runtime: &Runtime, skillcell: Invocation) -> Vec<Status> {
    machine(runtime, skillcell)
        .map(|machine| skillcell_agents::settings::status(&machine))
        .unwrap_or_default()
}

/// A section of `doctor`.
pub fn describe_statuses(statuses: &[Status]) -> String {
    let mut text = String::from(if statuses.is_empty() { "" } else { "\nClients:\n" });
    for Status { name, connected, gaps } in statuses {
        text += &format!("  {name} is {}\n", if *connected { "connected" } else { "NOT connected" });
        text.extend(gaps.iter().map(|gap| format!("    {}\n", printable_line(gap))));
    }
    text
}
