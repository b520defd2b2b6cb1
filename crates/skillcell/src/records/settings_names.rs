//! The names of the files that programs on the user's machine obey.

/// Files and folders, at any depth, from which skillcell, an agent, an editor or git starts programs.
pub(crate) const SETTINGS: &[&str] = &[
    ".agents",
    ".aider.conf.yml",
    ".claude",
    ".claude.json",
    ".cline",
    ".codex",
    ".continue",
    ".copilot",
    ".cursor",
    ".devcontainer",
    ".dir-locals.el",
    ".exrc",
    ".gemini",
    ".githooks",
    ".husky",
    ".idea",
    ".kiro",
    ".mcp.json",
    ".nvim.lua",
    ".opencode",
    ".qwen",
    ".roo",
    ".vscode",
    ".windsurf",
    ".zed",
    "opencode.json",
    "opencode.jsonc",
    "skillcell.lock",
    "skillcell.toml",
];

/// For a name in lower case.
pub(crate) fn is_settings_name(name: &str) -> bool {
    SETTINGS.contains(&name) || name.ends_with(".code-workspace")
}
