//! Connects coding agents to skillcell, and reads the shell commands that they are about to run.
//!
//! Internal to skillcell, with no promise of a stable API.
//!
//! All that is particular to a client is here: its files, its hook's format and the folders in which it finds skills. The
//! crate knows nothing of runs or grants. The hook runs before every shell command of an agent, so it asks for the catalog
//! only once a command has named a folder with a `SKILL.md`.

mod client;
pub mod hook;
pub mod settings;

pub use self::client::Client;

/// What went wrong, and the next step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub message: String,
    pub hint: String,
}

impl Error {
    fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into() }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How another program starts skillcell.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// An absolute path, since a desktop client may have a bare `PATH`.
    pub program: String,
    /// Those that say where the skills and the configuration are.
    pub options: Vec<String>,
}

impl Invocation {
    /// The start of a line for a shell.
    fn line(&self, command: &[&str]) -> String {
        let options = self.options.iter().map(String::as_str);
        let words = [self.program.as_str()].into_iter().chain(command.iter().copied()).chain(options);
        Vec::from_iter(words.map(skillcell_format::quote)).join(" ")
    }
}
