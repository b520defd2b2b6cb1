//! Finds the skill whose code one command starts.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::ShellCall;
use super::owner::{Owner, Owners, names_skills_folder, without_dots};
use super::programs::{self, Kind, Source, is_among, is_code};
use super::word::{Scope, Word};

/// In a word that cannot be known, and in lower case, each points to a skill.
const CLUES: &str = "skill plugin_root .agents .claude .codex .copilot .cursor .gemini";

/// Why it cannot be told whether a command starts a skill's code.
pub(super) struct Doubt {
    pub why: String,
    /// The likely one.
    pub owner: Option<Owner>,
}

type Found = Result<Option<Owner>, Doubt>;

/// Looks at the commands of one call.
pub(super) struct Starts<'a> {
    call: &'a ShellCall,
    owners: Owners<'a>,
    line_names_code: OnceCell<bool>,
}

impl<'a> Starts<'a> {
    pub fn new(call: &'a ShellCall, owners: Owners<'a>) -> Self {
        Self { call, owners, line_names_code: OnceCell::new() }
    }

    /// `words` has no wrapper before it.
    pub fn of(&self, kind: Kind, words: &[Word], input: &[Word], scope: &Scope) -> Found {
        if let Some(owner) = self.of_program(&words[0], scope) {
            return Ok(Some(owner));
        }
        let arguments = &words[1..];
        match kind {
            Kind::Handler => Ok(None),
            _ if matches!(arguments, [only] if is_among("--version -V", &only.text)) => Ok(None),
            Kind::Unknown => self.of_unknown(words, scope),
            Kind::Sourcing if words[0].text == "eval" => Ok(self.code_among(arguments, scope)),
            Kind::Launcher => {
                match self.code_among(without_ignored(arguments), scope).or_else(|| self.around(scope)) {
                    None => self.unless_suspect(words, arguments, scope),
                    owner => Ok(owner),
                }
            }
            _ => self.of_interpreter(kind, words, input, scope),
        }
    }

    fn of_interpreter(&self, kind: Kind, words: &[Word], input: &[Word], scope: &Scope) -> Found {
        let arguments = &words[1..];
        let loaded = |word: &&Word| kind != Kind::Interpreter || programs::may_load(word);
        let among = |words: &[Word]| self.code_among(words.iter().filter(loaded), scope);
        let script = match programs::source_of(kind, arguments) {
            Source::File(script) => script,
            Source::Input => {
                return Ok(among(input).or_else(|| among(arguments)).or_else(|| self.around(scope)));
            }
            Source::Text(_) | Source::Module => return Ok(among(arguments).or_else(|| self.around(scope))),
        };
        // What the user's own script is given is only data.
        if script.is_known && scope.lost_in.is_none() && scope.cwd.join(&script.text).exists() {
            let options = arguments.iter().take_while(|word| word.range != script.range);
            let owner = self.of_path(&script.text, scope).or_else(|| self.code_among(options, scope));
            return Ok(owner.or_else(|| self.on_module_path(scope)));
        }
        match self.of_path(&script.text, scope).or_else(|| among(arguments)).or_else(|| self.around(scope)) {
            None => self.unless_suspect(words, std::slice::from_ref(script), scope),
            owner => Ok(owner),
        }
    }

    /// Another program may be one that starts its argument, or something in its folder.
    fn of_unknown(&self, words: &[Word], scope: &Scope) -> Found {
        let (name, paths) = (words[0].name(), words[1..].iter().flat_map(|word| paths_in(word, scope)));
        let mut scripts = paths.filter(|path| is_code(path) || name == "find" && path.is_dir());
        if let Some(owner) = scripts.find_map(|path| self.owners.of(&path)) {
            return Err(Doubt { why: format!("`{name}` is given one of its scripts"), owner: Some(owner) });
        }
        if let Some(owner) = self.owners.of(&scope.cwd) {
            return Err(Doubt { why: format!("`{name}` starts in its folder"), owner: Some(owner) });
        }
        self.unless_suspect(words, &words[..1], scope)
    }

    /// A command that cannot be followed is left alone, unless what is uncertain in it points to a skill.
    fn unless_suspect(&self, words: &[Word], deciding: &[Word], scope: &Scope) -> Found {
        let project = self.call.project.to_string_lossy();
        let has_clue = |text: &str| {
            let text = text.replace(&*project, "").to_lowercase();
            // A function's argument, or a line that was read, can come from anywhere in the line.
            let is_passed = ["$1", "$2", "$@", "$*"].iter().any(|name| text.contains(name));
            CLUES.split_whitespace().any(|clue| text.contains(clue)) || is_passed && self.line_names_code()
        };
        let is_suspect = |word: &Word| {
            if word.is_known {
                return word.text.contains(['*', '{']) && names_skills_folder(&word.text);
            }
            has_clue(&word.text) || self.code_among([word], scope).is_some()
        };
        if deciding.iter().any(is_suspect) || scope.lost_in.as_deref().is_some_and(has_clue) {
            return Err(Doubt {
                why: format!("what `{}` runs is known only as the line runs", words[0].name()),
                owner: None,
            });
        }
        Ok(None)
    }

    /// Whether anything in the whole line, read as plain text, is a skill's script or folder.
    pub fn line_names_code(&self) -> bool {
        *self.line_names_code.get_or_init(|| {
            let scope = Scope { cwd: self.call.cwd.clone(), ..Scope::default() };
            let whole = Word { text: self.call.line.clone(), ..Word::default() };
            self.code_among([&whole], &scope).or_else(|| self.around(&scope)).is_some()
        })
    }

    /// The skill of a script or a folder that the words name, in code too. Its other files are only data.
    pub fn code_among<'w>(&self, words: impl IntoIterator<Item = &'w Word>, scope: &Scope) -> Option<Owner> {
        let paths = words.into_iter().flat_map(|word| paths_in(word, scope));
        paths.filter(|path| is_code(path) || path.is_dir()).find_map(|path| self.owners.of(&path))
    }

    /// A path that leads nowhere from the current folder may be meant from an earlier one.
    fn of_path(&self, path: &str, scope: &Scope) -> Option<Owner> {
        let mut meant =
            [&scope.cwd].into_iter().chain(scope.earlier.iter().rev()).map(|folder| folder.join(path));
        let found = meant.find(|path| path.exists() || without_dots(path).exists());
        self.owners.of(&found.unwrap_or_else(|| scope.cwd.join(path)))
    }

    fn of_program(&self, program: &Word, scope: &Scope) -> Option<Owner> {
        if program.text.contains('/') {
            return self.of_path(&program.text, scope);
        }
        let path = scope.variable("PATH")?.text;
        let is_suspect = |folder: &&str| scope.variables.contains_key("PATH") || names_skills_folder(folder);
        let files =
            path.split(':').filter(is_suspect).map(|folder| scope.cwd.join(folder).join(&program.text));
        files.filter(|file| file.is_file()).find_map(|file| self.owners.of(&file))
    }

    /// The skill from which an interpreter would load code that no argument names.
    fn around(&self, scope: &Scope) -> Option<Owner> {
        self.owners.of(&scope.cwd).or_else(|| self.on_module_path(scope))
    }

    fn on_module_path(&self, scope: &Scope) -> Option<Owner> {
        let lists = ["PYTHONPATH", "NODE_PATH"].iter().filter_map(|name| scope.variables.get(*name));
        lists.flat_map(|list| list.text.split(':')).find_map(|folder| self.of_path(folder, scope))
    }
}

fn without_ignored(arguments: &[Word]) -> impl Iterator<Item = &Word> {
    let ignores = |word: &Word| word.text.starts_with("--ignore") || word.text.starts_with("--exclude");
    let is_kept = move |at: &usize| {
        !ignores(&arguments[*at]) && (*at == 0 || !is_among("--ignore --exclude", &arguments[at - 1].text))
    };
    (0..arguments.len()).filter(is_kept).map(|at| &arguments[at])
}

/// The word as a path, and whatever in it looks like one.
fn paths_in(word: &Word, scope: &Scope) -> BTreeSet<PathBuf> {
    let pieces = word.text.split(|c: char| c.is_whitespace() || "\"'`=:,;()[]<>|&".contains(c));
    let home = scope.variable("HOME").unwrap_or_default().text;
    let resolve =
        |text: &str| match ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| text.strip_prefix(start)) {
            Some(rest) => Path::new(&home).join(rest),
            None => scope.cwd.join(text),
        };
    let texts = pieces.filter(|piece| piece.contains('/')).chain([word.text.as_str()]);
    texts.filter(|text| (1..4096).contains(&text.len()) && !text.starts_with('-')).map(resolve).collect()
}
