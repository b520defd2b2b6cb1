//! Each client's format for an event, and for the answer to it.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Verdict, use_the_tool};
use crate::Client;

/// A command line that a client is about to give to a shell.
#[derive(Debug)]
pub struct ShellCall {
    pub line: String,
    /// Where the shell starts.
    pub cwd: PathBuf,
    /// The folder that the client was opened in.
    pub project: PathBuf,
    client: Client,
    /// All the arguments of the tool.
    input: Value,
}

impl ShellCall {
    /// `None` if the event is about another tool.
    pub fn of(client: Client, event: &Value) -> Option<Self> {
        let input = if client == Client::Cursor { event } else { &event["tool_input"] };
        let tools: &[&str] = match client {
            Client::ClaudeCode => &["Bash", "Monitor"],
            Client::Codex => &["Bash"],
            Client::Gemini => &["run_shell_command"],
            Client::Cursor => &[""],
            Client::Vscode => &["run_in_terminal", "runTerminalCommand", "runInTerminal", "Bash", "bash"],
        };
        if !tools.contains(&event["tool_name"].as_str().unwrap_or_default()) {
            return None;
        }
        let project = project_of(client, event);
        let cwd = project.join(event["cwd"].as_str().unwrap_or_default());
        Some(Self {
            line: input["command"].as_str()?.into(),
            cwd: cwd.join(input["dir_path"].as_str().unwrap_or_default()).components().collect(),
            project: project.canonicalize().unwrap_or(project),
            client,
            input: input.clone(),
        })
    }

    /// What to print, if anything. It never says that a command may run without the client's own checks.
    pub fn answer(&self, verdict: Verdict) -> Option<Value> {
        let can_ask = !matches!(self.client, Client::Codex | Client::Gemini);
        match verdict {
            Verdict::Leave => None,
            Verdict::Sandbox { line, skill } => Some(self.rewrite(line).unwrap_or_else(|| {
                let reason = format!("This starts code of the skill `{skill}` outside skillcell's sandbox.");
                self.decide("deny", &format!("{reason} {}", use_the_tool(Some(&skill))))
            })),
            Verdict::Unsure(reason) if can_ask => Some(self.decide("ask", &reason)),
            Verdict::Unsure(reason) | Verdict::Refuse(reason) => Some(self.decide("deny", &reason)),
        }
    }

    /// `None` for a client with which a rewrite has not been tried. One that ignored it would run the command as it was.
    fn rewrite(&self, line: String) -> Option<Value> {
        let mut input = self.input.clone();
        input["command"] = line.into();
        let output = match self.client {
            Client::ClaudeCode => json!({"hookEventName": "PreToolUse", "updatedInput": input}),
            // Codex takes a rewrite only with this word, and still applies its own rules and sandbox.
            Client::Codex => {
                json!({"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": input})
            }
            Client::Gemini => json!({"hookEventName": "BeforeTool", "tool_input": input}),
            Client::Cursor | Client::Vscode => return None,
        };
        Some(json!({ "hookSpecificOutput": output }))
    }

    fn decide(&self, decision: &str, reason: &str) -> Value {
        let reason = skillcell_format::printable_line(reason);
        let output = json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason});
        match self.client {
            Client::ClaudeCode | Client::Codex => json!({ "hookSpecificOutput": output }),
            Client::Gemini => json!({"decision": decision, "reason": reason}),
            Client::Cursor => {
                json!({"permission": decision, "user_message": reason, "agent_message": reason})
            }
            // Its own agent reads the inner form, and Copilot's the outer one.
            Client::Vscode => {
                json!({"permissionDecision": decision, "permissionDecisionReason": reason, "hookSpecificOutput": output})
            }
        }
    }
}

fn project_of(client: Client, event: &Value) -> PathBuf {
    let named = match client {
        // Its hooks start wherever its shell has moved to.
        Client::ClaudeCode => std::env::var("CLAUDE_PROJECT_DIR").ok(),
        // The event's folder is the command's `workdir`.
        Client::Codex => None,
        Client::Gemini | Client::Vscode => event["cwd"].as_str().map(String::from),
        Client::Cursor => {
            let roots = Vec::from_iter(
                event["workspace_roots"].as_array().into_iter().flatten().filter_map(Value::as_str),
            );
            let cwd = std::path::Path::new(event["cwd"].as_str().unwrap_or_default());
            roots.iter().find(|root| cwd.starts_with(root)).or(roots.first()).map(|root| root.to_string())
        }
    };
    std::env::current_dir().unwrap_or_default().join(named.unwrap_or_default())
}
