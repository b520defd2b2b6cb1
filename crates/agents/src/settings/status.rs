//! Whether a client is connected, and what can still get past the sandbox.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::files::Files;
use super::places::{Level, Machine};
use super::wanted;
use crate::{Client, Result};

/// How things stand with one client, for the user and the current project together.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub name: Client,
    /// Whether it has the server, and a hook that it will run.
    pub connected: bool,
    /// What is wrong, and what no hook sees; one sentence each.
    pub gaps: Vec<String>,
}

/// Of each client that is installed or connected.
pub fn status(machine: &Machine) -> Vec<Status> {
    let of_client = |client| {
        let mut reader = Reader { machine, client, files: Files::default() };
        let has_hook = reader.hook().is_ok_and(|hook| hook.is_some());
        (has_hook || machine.has(client)).then(|| {
            reader.status().unwrap_or_else(|error| Status {
                name: client,
                connected: false,
                gaps: vec![error.message],
            })
        })
    };
    Client::ALL.into_iter().filter_map(of_client).collect()
}

/// Reads one client's files.
struct Reader<'a> {
    machine: &'a Machine,
    client: Client,
    files: Files,
}

impl Reader<'_> {
    fn status(&mut self) -> Result<Status> {
        let (client, fault) = (self.client, self.fault()?);
        let gaps = match &fault {
            Some(fault) => vec![fault.clone()],
            None => {
                [self.weak_settings()?, unseen(client).iter().map(|gap| gap.to_string()).collect()].concat()
            }
        };
        Ok(Status { name: client, connected: fault.is_none(), gaps })
    }

    /// Why a skill's script would run in the client's own shell, or have no way to the sandbox.
    fn fault(&mut self) -> Result<Option<String>> {
        let connect = format!("Run `skillcell connect {}`.", self.client.name());
        let Some((file, entry)) = self.hook()? else {
            return Ok(Some(format!(
                "It runs skills' scripts in its own shell, with no sandbox or approval. {connect}"
            )));
        };
        let program = wanted::command_of(&entry).swap_remove(0);
        self.files.check_readable_by(self.client, &file)?;
        if is_gone(&program) {
            return Ok(Some(format!("Its hook starts {program}, which is gone. {connect}")));
        }
        let switch: Option<(&[&str], bool)> = match self.client {
            Client::ClaudeCode => Some((&["disableAllHooks"], true)),
            Client::Codex => Some((&["features", "hooks"], false)),
            Client::Gemini => Some((&["hooksConfig", "enabled"], false)),
            Client::Cursor | Client::Vscode => None,
        };
        if let Some((keys, off)) = switch
            && self.values(keys)?.first() == Some(&off.into())
        {
            return Ok(Some(format!(
                "`{}` in its settings switches the hook off. Remove that.",
                keys.join(".")
            )));
        }
        if self.client == Client::Codex {
            let trust = wanted::trust(self.machine, &file, &entry, &mut self.files)?;
            if !trust.holds(&mut self.files)? {
                return Ok(Some(format!(
                    "It has not been told to trust the hook, and so skips it. {connect}"
                )));
            }
            if self.values(&["hooks", "state", &trust.keys[2], "enabled"])?.contains(&false.into()) {
                return Ok(Some(
                    "The hook is switched off under `hooks.state` in its settings. Switch it on.".into(),
                ));
            }
        }
        Ok(self
            .server_fault()?
            .map(|fault| format!("It has the hook, but its MCP server {fault}. {connect}")))
    }

    fn server_fault(&mut self) -> Result<Option<&'static str>> {
        Ok(match self.values(&self.client.server_keys())?.first() {
            None => Some("is missing"),
            Some(entry) if entry["enabled"] == false || entry["disabled"] == true => Some("is switched off"),
            Some(entry) => {
                entry["command"].as_str().is_some_and(is_gone).then_some("names a program that is gone")
            }
        })
    }

    fn weak_settings(&mut self) -> Result<Vec<String>> {
        let mut gaps = Vec::new();
        if self.client != Client::ClaudeCode {
            return Ok(gaps);
        }
        if self.values(&["disableSkillShellExecution"])?.first() != Some(&true.into()) {
            gaps.push(
                "A SKILL.md's inline shell lines run outside the sandbox. Set `disableSkillShellExecution`."
                    .into(),
            );
        }
        let (lists, too_wide) = (self.values(&["permissions", "deny"])?, "Bash(*/skillcell *)");
        if lists.iter().filter_map(Value::as_array).flatten().any(|rule| rule == too_wide) {
            gaps.push(format!(
                "The deny rule `{too_wide}` also stops the commands that the hook sandboxes. Remove it."
            ));
        }
        Ok(gaps)
    }

    /// Our entry among its hooks, with the file that it is in.
    fn hook(&mut self) -> Result<Option<(PathBuf, Value)>> {
        for level in [Level::User, Level::Project] {
            let file = self.machine.places(self.client, level).hooks;
            if let Some(entry) = wanted::installed_hook(self.client, &file, &mut self.files)? {
                return Ok(Some((file, entry)));
            }
        }
        Ok(None)
    }

    /// What its files have under these keys, the project's first.
    fn values(&mut self, keys: &[&str]) -> Result<Vec<Value>> {
        let mut files = Vec::new();
        if self.client == Client::ClaudeCode {
            files.push(self.machine.project.join(".claude/settings.local.json"));
        }
        for places in [Level::Project, Level::User].map(|level| self.machine.places(self.client, level)) {
            files.extend([places.hooks, places.servers]);
        }
        files
            .iter()
            .filter_map(|file| self.files.open(file).map(|file| file.document.get(keys)).transpose())
            .collect()
    }
}

fn is_gone(program: &str) -> bool {
    program.starts_with('/') && !Path::new(program).is_file()
}

fn unseen(client: Client) -> [&'static str; 2] {
    let own = match client {
        Client::ClaudeCode => {
            "Hooks in a skill's frontmatter, and a plugin's own hooks and servers, run outside the sandbox."
        }
        Client::Codex => "What the model types into a shell that is already running is not seen.",
        Client::Gemini => "An extension's own hooks and servers run outside the sandbox.",
        Client::Cursor | Client::Vscode => {
            "A folder or variable that an earlier command left in its terminal may not be seen."
        }
    };
    [own, "A skill's code that is copied, or started by another script, is not seen."]
}
