//! The options of the commands that are about coding agents.

use std::path::PathBuf;

use clap::Args;
use skillcell_agents::Client;

// The options of `connect` and `disconnect`.
#[derive(Args)]
pub struct Connection {
    /// claude-code, codex, gemini, cursor or vscode; by default, each one that is found
    #[arg(value_name = "CLIENT")]
    pub clients: Vec<Client>,
    /// Change only this project's settings, and not your own
    #[arg(long)]
    pub project: bool,
    /// Only show what would change
    #[arg(long)]
    pub dry_run: bool,
    /// Make the change without being asked
    #[arg(long, short)]
    pub yes: bool,
}

// What the hook adds to `exec`.
#[derive(Args, Clone, Default)]
pub struct FromHook {
    /// The command comes from the shell of an agent that was opened in this project.
    #[arg(long, hide = true, value_name = "DIR")]
    pub from_agent: Option<PathBuf>,
    /// Give the command this variable as it is here.
    #[arg(long, hide = true, value_name = "NAME")]
    pub pass_env: Vec<String>,
}
