//! The hook that a client calls before each shell command.
//!
//! It guards against accident. A model that has an unsandboxed shell, and means to get round it, can.

mod event;
mod guard;
mod owner;
mod programs;
mod script;
mod starts;
#[cfg(test)]
mod tests;
mod word;

use std::path::PathBuf;

pub use self::event::ShellCall;
pub use self::guard::judge;
pub use self::owner::is_in_skill;
pub(crate) use self::programs::USERS_OWN;

/// A skill that skillcell can run.
#[derive(Clone, Debug)]
pub struct Offered {
    /// The name or id by which to ask for it.
    pub handle: String,
    /// With no link in it.
    pub folder: PathBuf,
}

/// What is to become of a command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is the client's alone to decide on.
    Leave,
    /// This line does the same, with the code of the skill in the sandbox.
    Sandbox {
        line: String,
        skill: String,
    },
    /// It may start a skill's code, for this reason.
    Unsure(String),
    Refuse(String),
}

/// A sentence for the model on how to run a skill's command without its own shell.
pub fn use_the_tool(skill: Option<&str>) -> String {
    let argument =
        skill.map_or("the skill's name as `skill_name`".into(), |name| format!("`skill_name: {name:?}`"));
    format!("Give the command to skillcell's MCP tool `shell_exec`, with {argument}.")
}
