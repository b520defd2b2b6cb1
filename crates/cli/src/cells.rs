//! `ps` and `stop`, and the process that holds a cell for `run` and `exec`.

use std::time::Duration;

use serde_json::json;
use skillcell::{CellInfo, Error, ErrorCode, Port, Result, Runtime};

use crate::display::{Display, table};

pub async fn list(runtime: &Runtime, id: Option<String>, display: Display) -> Result<()> {
    let mut cells = runtime.cells().await?;
    let Some(id) = id else {
        return display.show(&json!({ "cells": cells }), || {
            if cells.is_empty() { "No cells.\n".into() } else { table(cells.iter().map(in_brief), true) }
        });
    };
    cells.retain(|cell| cell.id == id);
    let message = format!("There is no cell `{id}`; it may have ended.");
    let cell = cells
        .first()
        .ok_or_else(|| Error::new(ErrorCode::CellNotFound, message, "`skillcell ps` lists the cells."))?;
    display.show(&json!({ "cells": cells }), || in_full(cell))
}

pub async fn stop(runtime: &Runtime, ids: Vec<String>, all: bool, display: Display) -> Result<()> {
    let mut stopped = if all { runtime.stop_all_cells().await? } else { Vec::new() };
    for id in ids {
        stopped.push(runtime.stop_cell(&id).await?);
    }
    display.show(&json!({ "stopped": stopped }), || {
        if stopped.is_empty() {
            "No cells.\n".into()
        } else {
            stopped.iter().map(|cell| format!("Stopped {}.\n", cell.id)).collect()
        }
    })
}

fn activity(cell: &CellInfo) -> String {
    if cell.runs > 0 {
        "in use".into()
    } else {
        format!("idle {:#}", indicatif::HumanDuration(Duration::from_secs(cell.idle_seconds)))
    }
}

fn address(port: &Port) -> String {
    port.url.clone().unwrap_or_else(|| format!("port {}", port.port))
}

fn in_brief(cell: &CellInfo) -> [String; 6] {
    let commands = Vec::from_iter(cell.processes.iter().map(|process| process.command.as_str()));
    [
        cell.id.clone(),
        cell.skill_name.clone().unwrap_or_else(|| "(no skill)".into()),
        cell.session_id.as_ref().map_or(cell.workspace.clone(), |id| format!("{} ({id})", cell.workspace)),
        activity(cell),
        Vec::from_iter(cell.ports.iter().map(address)).join(" "),
        if commands.is_empty() { "no processes".into() } else { commands.join("; ") },
    ]
}

fn in_full(cell: &CellInfo) -> String {
    let about = [
        ("Cell", Some(format!("{}, {}", cell.id, activity(cell)))),
        ("Skill", cell.skill_name.clone()),
        ("Session", cell.session_id.clone()),
        ("Workspace", Some(cell.workspace.clone())),
    ];
    let ports = cell.ports.iter().map(|port| ("Listening", Some(address(port))));
    let processes = cell.processes.iter().map(|process| ("Process", Some(process.command.clone())));
    let rows = about
        .into_iter()
        .chain(ports)
        .chain(processes)
        .filter_map(|(label, text)| Some([label.into(), text?]));
    let output: String = cell.output.lines().map(|line| format!("  {line}\n")).collect();
    table(rows, false) + if output.is_empty() { "" } else { "Output\n" } + &output
}

/// What makes this program a holder that finds the same skills and settings.
/// A holder outlives its command, so it must keep neither that one's terminal nor a pipe that its caller waits on.
#[allow(unsafe_code)]
pub fn detach() {
    _ = rustix::process::setsid();
    #[cfg(target_os = "linux")]
    {
        // SAFETY: nothing in this process has opened a descriptor above 2 yet.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
        skillcell::internal::fork_early();
    }
}

pub async fn hold(runtime: &Runtime) -> Result<()> {
    // The runtime knows the folder by now, and a process that stands in one keeps its disk from being unmounted.
    _ = std::env::set_current_dir("/");
    skillcell::internal::hold_cell(runtime, crate::signals::interruption()).await
}
