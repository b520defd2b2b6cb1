//! Where each client keeps its settings.

use std::path::PathBuf;

use crate::{Client, Invocation};

/// The user's folders, and how their clients are to start skillcell.
#[derive(Clone, Debug)]
pub struct Machine {
    pub home: PathBuf,
    pub project: PathBuf,
    /// skillcell's own, for the record of what it has changed.
    pub state: PathBuf,
    pub skillcell: Invocation,
}

/// Whether a client is connected for all the user's projects, or for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    User,
    Project,
}

/// The files of one client, for one level.
pub(super) struct Places {
    pub servers: PathBuf,
    pub hooks: PathBuf,
    /// A file of ours alone, for a client that has a folder of rules.
    pub rules: Option<PathBuf>,
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute())
}

impl Machine {
    /// Whether the client has been used here, or is installed.
    pub fn has(&self, client: Client) -> bool {
        let program = match client {
            Client::ClaudeCode => "claude",
            Client::Vscode => "code",
            _ => client.name(),
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        self.folder_of(client).is_dir()
            || std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
    }

    /// That of the user's own settings.
    pub(super) fn folder_of(&self, client: Client) -> PathBuf {
        let home = &self.home;
        match client {
            Client::ClaudeCode => folder_in("CLAUDE_CONFIG_DIR").unwrap_or(home.join(".claude")),
            // Codex names its hooks by this path with no link in it.
            Client::Codex => {
                folder_in("CODEX_HOME").map_or(home.join(".codex"), |own| own.canonicalize().unwrap_or(own))
            }
            Client::Gemini => folder_in("GEMINI_CLI_HOME").as_ref().unwrap_or(home).join(".gemini"),
            Client::Cursor => home.join(".cursor"),
            Client::Vscode if cfg!(target_os = "macos") => home.join("Library/Application Support/Code/User"),
            Client::Vscode => folder_in("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("Code/User"),
        }
    }

    pub(super) fn places(&self, client: Client, level: Level) -> Places {
        let is_users = level == Level::User;
        let in_project =
            if client == Client::ClaudeCode { ".claude".into() } else { format!(".{}", client.name()) };
        let own = if is_users { self.folder_of(client) } else { self.project.join(in_project) };
        let (servers, hooks, rules) = match client {
            Client::ClaudeCode if is_users => {
                let folder = folder_in("CLAUDE_CONFIG_DIR").unwrap_or(self.home.clone());
                (folder.join(".claude.json"), own.join("settings.json"), None)
            }
            Client::ClaudeCode => (self.project.join(".mcp.json"), own.join("settings.json"), None),
            Client::Codex => (
                own.join("config.toml"),
                own.join("hooks.json"),
                Some(own.join("rules/skillcell-connect.rules")),
            ),
            // It reads no policies from a project.
            Client::Gemini => {
                let rules = is_users.then(|| own.join("policies/skillcell-connect.toml"));
                (own.join("settings.json"), own.join("settings.json"), rules)
            }
            Client::Cursor => (own.join("mcp.json"), own.join("hooks.json"), None),
            Client::Vscode => {
                let folder = if is_users { self.home.join(".copilot") } else { self.project.join(".github") };
                (own.join("mcp.json"), folder.join("hooks/skillcell.json"), None)
            }
        };
        Places { servers, hooks, rules }
    }
}

impl Client {
    /// Where skillcell's entry is in its file of servers.
    pub(super) fn server_keys(self) -> [&'static str; 2] {
        match self {
            Self::Codex => ["mcp_servers", "skillcell"],
            Self::Vscode => ["servers", "skillcell"],
            _ => ["mcpServers", "skillcell"],
        }
    }

    /// Where the list of hooks for a shell command is in its file of hooks.
    pub(super) fn hook_keys(self) -> [&'static str; 2] {
        match self {
            Self::Gemini => ["hooks", "BeforeTool"],
            Self::Cursor => ["hooks", "beforeShellExecution"],
            _ => ["hooks", "PreToolUse"],
        }
    }
}
