//! Finds the commands in a `SKILL.md` that Claude Code runs by itself, with no tool call that a hook could see.

use serde_json::Value;
use skillcell_format::{Manifest, pattern};

use crate::{Need, NeedsReport};

impl NeedsReport {
    #[doc(hidden)]
    pub fn with_client_commands(mut self, manifest: &Manifest) -> Self {
        let need = |command: &str, source: &str| Need {
            name: command.trim().into(),
            source: source.into(),
            requirement: None,
            provider: None,
        };
        self.client_commands.extend(inline_lines(&manifest.body).map(|line| need(line, "inline line")));
        let hooks = manifest.frontmatter.get("hooks").map(hook_commands).unwrap_or_default();
        self.client_commands.extend(hooks.into_iter().map(|command| need(command, "frontmatter hook")));
        self
    }
}

/// A code span after `!`, or a fenced block whose language is `!`.
fn inline_lines(body: &str) -> impl Iterator<Item = &str> {
    let found = pattern!(r"(?m)```!\s*\n([\s\S]*?)```|(?:^|\s)!`([^`]+)`").captures_iter(body);
    found.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()))
}

fn hook_commands(hooks: &Value) -> Vec<&str> {
    match hooks {
        Value::Array(items) => items.iter().flat_map(hook_commands).collect(),
        Value::Object(fields) => match fields.get("command").or(fields.get("url")).and_then(Value::as_str) {
            Some(command) => vec![command],
            None => fields.values().flat_map(hook_commands).collect(),
        },
        _ => Vec::new(),
    }
}
