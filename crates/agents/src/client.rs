//! The clients that can be connected.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A coding agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    ClaudeCode,
    Codex,
    Gemini,
    Cursor,
    Vscode,
}

impl Client {
    pub const ALL: [Self; 5] = [Self::ClaudeCode, Self::Codex, Self::Gemini, Self::Cursor, Self::Vscode];

    /// As the command line has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Cursor => "cursor",
            Self::Vscode => "vscode",
        }
    }

    /// Where it finds skills by itself, in a project or a home folder.
    pub(crate) fn skill_folders(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &[".claude/skills", ".claude/plugins"],
            Self::Codex => &[".agents/skills", ".codex/skills"],
            Self::Gemini => &[".agents/skills", ".gemini/skills"],
            Self::Cursor => &[".agents/skills", ".cursor/skills", ".claude/skills", ".codex/skills"],
            Self::Vscode => &[".agents/skills", ".github/skills", ".copilot/skills", ".claude/skills"],
        }
    }

    /// Whether it lists the skill in this folder by itself: there, or as a link or copy in one of its folders under `bases`.
    pub fn lists<'a>(self, skill: &Path, mut bases: impl Iterator<Item = &'a Path>) -> bool {
        let name = skill.file_name().unwrap_or_default();
        bases.any(|base| {
            let mut roots = self.skill_folders().iter().map(|folder| base.join(folder));
            roots.any(|root| {
                root.join(name).join("SKILL.md").is_file()
                    || root.ends_with("plugins") && skill.starts_with(&root)
            })
        })
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClaudeCode => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Cursor => "Cursor",
            Self::Vscode => "VS Code",
        })
    }
}

impl FromStr for Client {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|client| client.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| format!("the clients are {}", Self::ALL.map(Self::name).join(", ")))
    }
}
