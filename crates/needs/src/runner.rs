//! Which interpreter runs a script: the one for its extension, else the one on its `#!` line.

use skillcell_format::RelPath;

/// The interpreter that runs a script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Runner {
    Python,
    Bash,
    Node,
    /// For TypeScript.
    Bun,
    /// A program's name and its own arguments.
    Other(String, Vec<String>),
}

impl Runner {
    /// `start` is the start of the file.
    pub fn of(path: &RelPath, start: &[u8]) -> Option<Self> {
        Self::for_extension(&path.extension()).or_else(|| {
            let line =
                String::from_utf8_lossy(start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?)
                    .into_owned();
            let is_wrapper = |word: &&str| {
                matches!(program_name(word), "env" | "npx") || word.starts_with('-') || word.contains('=')
            };
            let mut words = line.split_whitespace().skip_while(is_wrapper);
            let program = program_name(words.next()?);
            Some(
                Self::for_program(program)
                    .unwrap_or_else(|| Self::Other(program.into(), words.map(Into::into).collect())),
            )
        })
    }

    pub fn for_extension(extension: &str) -> Option<Self> {
        let other = |program: &str| Self::Other(program.into(), Vec::new());
        Some(match extension {
            "py" => Self::Python,
            "sh" | "bash" => Self::Bash,
            "js" | "mjs" | "cjs" => Self::Node,
            "ts" | "mts" | "cts" | "tsx" => Self::Bun,
            "rb" => other("ruby"),
            "pl" => other("perl"),
            "php" => other("php"),
            _ => return None,
        })
    }

    /// The runner that a command word stands for.
    pub fn for_program(word: &str) -> Option<Self> {
        Some(match program_name(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" | "uv" => Self::Python,
            "bash" | "sh" => Self::Bash,
            "node" | "nodejs" => Self::Node,
            "bun" | "tsx" | "ts-node" => Self::Bun,
            _ => return None,
        })
    }

    /// The script as it has to be in a sandbox, if that differs. Bash takes a carriage return for part of a
    /// command, and a `#!` line with a fixed path would start an interpreter that lacks the packages.
    pub fn adapt(&self, text: &str) -> Option<String> {
        let (first, rest) = text.split_once('\n')?;
        let is_fixed =
            first.starts_with("#!") && (first.ends_with('\r') || !first.starts_with("#!/usr/bin/env "));
        match self {
            Self::Bash if text.contains("\r\n") => Some(text.replace("\r\n", "\n")),
            Self::Python | Self::Node if is_fixed && !text.contains(char::REPLACEMENT_CHARACTER) => {
                Some(format!("#!/usr/bin/env {}\n{rest}", self.name()))
            }
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Python => "python",
            Self::Bash => "bash",
            Self::Node => "node",
            Self::Bun => "bun",
            Self::Other(program, _) => program,
        }
    }

    /// The words that come before the script's path.
    pub fn command(&self) -> Vec<String> {
        let arguments = if let Self::Other(_, arguments) = self { arguments.as_slice() } else { &[] };
        [self.name().to_owned()].into_iter().chain(arguments.iter().cloned()).collect()
    }
}

pub fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}
