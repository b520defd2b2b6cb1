//! Which programs a piece of code starts or looks for.

use std::collections::{BTreeMap, BTreeSet};

use skillcell_format::pattern;

use crate::programs::KnownProgram;
use crate::runner::{Runner, program_name};
use crate::tables;

/// Commands whose arguments are another command.
const WRAPPERS: &[&str] =
    &["find", "nice", "parallel", "setsid", "stdbuf", "timeout", "watch", "xargs", "xvfb-run"];
/// Commands that say whether their arguments are programs.
const PROBES: &[&str] = &["hash", "type", "which", "whereis"];
/// The folders in which a script's own list of paths can be made to find a program that we provide.
const USUAL_FOLDERS: &[&str] = &["/usr/bin", "/usr/local/bin", "/opt/homebrew/bin", "/snap/bin"];

/// The programs in one piece of code.
#[derive(Debug, Default)]
pub(crate) struct Starts {
    /// Those that it clearly starts.
    pub started: BTreeSet<String>,
    /// Those that it tests for, or keeps in a variable or a list.
    pub sought: BTreeSet<String>,
    /// Those that it tells a person to install.
    pub stated: BTreeSet<String>,
    /// The absolute paths at which it expects one.
    pub paths: BTreeSet<String>,
    /// Whether it can start a program whose name is not to be seen.
    pub is_open: bool,
    pub has_cjk: bool,
    /// The first word of each variable's value, if it is only ever given one, and that is to be seen.
    values: BTreeMap<String, Option<String>>,
    /// Each variable with each well-known command that it is given.
    defaults: BTreeSet<(String, String)>,
    /// The variables whose value it starts.
    started_variables: BTreeSet<String>,
}

impl Starts {
    pub fn size(&self) -> usize {
        self.started.len()
            + self.sought.len()
            + self.values.len()
            + self.defaults.len()
            + self.started_variables.len()
    }

    /// For a simple command of a shell.
    pub fn note_command(&mut self, words: &[String]) {
        let Some((first, arguments)) = words.split_first() else { return };
        self.note_start(first);
        self.note_pdf_engine(arguments);
        self.is_open |= first.starts_with('$') && !first.contains('/');
        self.started_variables.extend(shell_variable(first).map(String::from));
        let has_word = |is_it: fn(&String) -> bool| arguments.iter().any(is_it);
        match program_name(first) {
            // It makes a PDF with LaTeX, unless it is told otherwise.
            "pandoc"
                if has_word(|word| word.ends_with(".pdf"))
                    && !has_word(|word| word.starts_with("--pdf-engine")) =>
            {
                self.note_sought("pdflatex");
            }
            probe if PROBES.contains(&probe) => {
                for word in arguments {
                    self.note_sought(word);
                }
            }
            wrapper if WRAPPERS.contains(&wrapper) => {
                let start = arguments.iter().position(|word| word.starts_with("-exec")).unwrap_or_default();
                let is_program = |word: &String| KnownProgram::started_by(program_name(word)).is_some();
                if let Some(at) = arguments[start..].iter().position(is_program) {
                    self.note_start(&arguments[start + at]);
                }
            }
            // Such as a function of the script's that checks for a program, or runs it.
            name if name == "for"
                || pattern!(r"(?i)check|need|requir|exists|^ha(s|ve)|^run|^try").is_match(name) =>
            {
                for word in arguments {
                    self.note_word(word);
                }
            }
            _ => {}
        }
    }

    /// For a variable of Python or JavaScript whose value is started.
    pub fn note_started_variable(&mut self, variable: &str) {
        self.is_open = true;
        self.started_variables.insert(variable.into());
    }

    /// Counts the value of each started variable as started, unless the code tests for it or it is one of its `functions`.
    /// Where a variable has several, the well-known commands among them may be started.
    pub fn follow_variables(&mut self, probes: &BTreeSet<String>, functions: &BTreeSet<String>) {
        let probed = BTreeSet::from_iter(probes.iter().filter_map(|word| shell_variable(word)));
        for (variable, word) in std::mem::take(&mut self.defaults) {
            if self.started_variables.contains(&variable) && self.values.get(&variable) == Some(&None) {
                self.note_sought(&word);
            }
        }
        let mut values = std::mem::take(&mut self.values);
        for variable in std::mem::take(&mut self.started_variables) {
            if let Some(Some(word)) = values.remove(&variable)
                && !probed.contains(&*variable)
                && !probes.contains(&word)
                && !functions.contains(&word)
                && !is_built_in(&word)
            {
                self.note_any_start(&word);
            }
        }
    }

    /// A shell function hides the program of its name, unless the `text` reaches past it with `command`.
    pub fn forget_functions(&mut self, functions: &[String], text: &str) {
        for name in BTreeSet::from_iter(functions) {
            if self.started.contains(name) && !text.contains(&format!("command {name}")) {
                self.started.remove(name);
            }
        }
    }

    /// Pandoc's option, which scripts pass on.
    fn note_pdf_engine(&mut self, arguments: &[String]) {
        let mut words = arguments.iter().flat_map(|word| word.split('='));
        if words.any(|word| word == "--pdf-engine") {
            self.note_sought(words.next().unwrap_or_default());
        }
    }

    /// For a word that is known to be started.
    pub fn note_start(&mut self, word: &str) {
        if let Some(command) = self.known_command(word) {
            self.started.insert(command.into());
        }
    }

    /// The same, but it also counts if our table does not know it.
    pub fn note_any_start(&mut self, word: &str) {
        if pattern!(r"^[A-Za-z][\w+-]*$").is_match(word) && Runner::for_program(word).is_none() {
            self.started.insert(word.into());
        }
        self.note_start(word);
    }

    /// For `shutil.which`. Code that asks for a program by name usually cannot do without it.
    pub fn note_probe(&mut self, word: &str) {
        self.note_any_start(word);
        self.note_sought(word);
    }

    /// For a word that is known to mean a program.
    pub fn note_sought(&mut self, word: &str) {
        if let Some(command) = self.known_command(word) {
            self.sought.insert(command.into());
        }
    }

    /// For a word that could mean anything.
    pub fn note_word(&mut self, word: &str) {
        let word = word.strip_prefix("--pdf-engine=").unwrap_or(word);
        if KnownProgram::is_distinctive(word) || word.starts_with('/') && word.contains("/bin/") {
            self.note_sought(word);
        }
    }

    /// For a value that is given to a variable, whose name may say that it is a program.
    pub fn note_value(&mut self, variable: &str, value: &str) {
        // Such as `${FFMPEG:-ffmpeg}`.
        let value = value.rsplit_once(":-").map_or(value, |(_, default)| default.trim_end_matches('}'));
        let word = value.split_whitespace().next().unwrap_or_default();
        let only = self.values.entry(variable.into()).or_insert_with(|| Some(word.into()));
        only.take_if(|only| only != word);
        if is_known(word) {
            self.defaults.insert((variable.into(), word.into()));
        }
        let holds_program =
            pattern!(r"(?i)(^|_)(bin|binary|exe|executable|prog|program)$|_(cmd|command|path)$");
        let is_constant = variable == word.to_uppercase() || variable == "CMD";
        if is_constant || holds_program.is_match(variable) {
            self.note_sought(word);
        } else if word == value || value[word.len()..].trim_start().starts_with(['-', '$']) {
            self.note_word(word);
        }
    }

    /// For a variable that is given a value which is not to be seen.
    pub fn note_unknown_value(&mut self, variable: &str) {
        self.values.insert(variable.into(), None);
    }

    /// For the packages of a system's package manager.
    pub fn note_packages<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) {
        let rows = words.into_iter().filter_map(KnownProgram::in_package);
        self.stated.extend(rows.map(|row| row.name().to_owned()));
    }

    /// For prose that says what a skill requires.
    pub fn note_requirements(&mut self, text: &str) {
        self.stated.extend(KnownProgram::mentioned_in(text).iter().map(|row| row.name().to_owned()));
    }

    /// The command of our table that a word names, by itself or by an absolute path.
    fn known_command<'a>(&mut self, word: &'a str) -> Option<&'a str> {
        let (folder, command) = word.rsplit_once('/').unwrap_or(("", word));
        if !is_known(command) {
            return None;
        }
        if USUAL_FOLDERS.contains(&folder) {
            self.paths.insert(word.into());
        }
        (folder.is_empty() || folder.starts_with('/')).then_some(command)
    }
}

/// Whether one of our tables has the command.
fn is_known(command: &str) -> bool {
    KnownProgram::started_by(command).is_some() || tables::package_of_command(command).is_some()
}

/// The name in `$A` or `${A}`.
fn shell_variable(word: &str) -> Option<&str> {
    Some(pattern!(r"^\$\{?(\w+)\}?$").captures(word)?.get(1)?.as_str())
}

pub(crate) fn has_cjk(text: &str) -> bool {
    text.chars().any(|c| matches!(c, '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}'))
}

/// Whether a shell itself carries out a command of this name.
pub(crate) fn is_built_in(command: &str) -> bool {
    const BUILT_IN: &str = ". : [ [[ } alias autoload bg bind break builtin caller case cd compgen complete continue \
        declare dirs disown done echo esac eval exit export false fg fi for function getopts hash jobs kill let local \
        mapfile popd printf pushd pwd read readarray readonly return select set setopt shift shopt source test trap true \
        type typeset ulimit umask unalias unset wait";
    BUILT_IN.split(' ').any(|word| word == command)
}

/// Whether a command belongs to a desktop, a graphics card, another system or a package manager. A script tries such commands in turn, or
/// uses them only to set itself up.
pub(crate) fn is_incidental(command: &str) -> bool {
    const INCIDENTAL: &str = "afplay apk apt apt-get brew choco clip cmd conda cygpath defaults diskutil dnf explorer \
        gnome-open gsed gtimeout launchctl mamba md5 mdfind mdls netstat notify-send nvidia-smi open osascript pacman \
        pbcopy pbpaste pipx plutil port powershell qlmanage rocm-smi rustup say scoop screencapture scutil security \
        shasum sips snap start sudo sw_vers sysctl system_profiler systemctl taskkill tasklist textutil tlmgr vm_stat \
        where winget wl-copy wl-paste wsl wslpath wslview xattr xclip xdg-open xdotool xsel xvfb-run ydotool yum zypper";
    INCIDENTAL.split_whitespace().any(|word| word == command)
}
