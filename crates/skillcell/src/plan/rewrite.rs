//! Makes a command that was copied from a skill's instructions work in the workspace.
//!
//! A word means the skill's file only where the command reads it and the workspace has none, or where it is the path of the
//! skill on this machine. In a line for Bash the second half of that is left to the moment at which the word is used.

use std::path::{Path, PathBuf};

use skillcell_format::{Lookup, OUTSIDE, RelPath, is_outside};

use crate::bundle::Bundle;
use crate::disk::follow;
use crate::needs::operands::{self, Operand, Use};
use crate::records::INSIDE;
use crate::runner::Runner;
use crate::spelling::{self, Spelling};
use crate::text::{pattern, quote};
use crate::workspace::Workspace;

/// Each takes the word first, and then what stands for it in the skill.
const PICK: &str = r#"_skill_path() { if [ -e "$1" ]; then printf %s "$1"; else printf %s "$2"; fi; }; "#;
const PICK_LAST: &str =
    r#"_skill_last() { if [ -e "${1%/*}" ]; then printf %s "$1"; else printf %s "$2"; fi; }; "#;
const START: &str = r#"_skill_start() { if [ -e "$1" ] || command -v -- "$1" >/dev/null; then "$1" "${@:$2}"; else "${@:3}"; fi; }; "#;
/// There is no virtual environment to activate.
const ACTIVATE: &str = r#"source() { if [ -e "$1" ] || [ "${1##*/}" != activate ]; then builtin . "$@"; fi; }; function . { source "$@"; }; "#;

/// The skill of a run, and where the run starts.
pub(super) struct Rewriter<'a> {
    pub bundle: &'a Bundle,
    pub workspace: Option<&'a Workspace>,
    /// Inside the sandbox.
    pub cwd: &'a str,
    /// Whether the caller may be told what paths of this machine lead to.
    pub knows_machine: bool,
}

/// What a word would mean in the skill.
struct Meaning {
    /// In the skill's tree.
    path: String,
    /// Whether it means that even if the word leads somewhere.
    is_certain: bool,
}

impl Rewriter<'_> {
    /// Returns the line to run, and the line from which to read what it needs.
    pub fn line(&self, line: &str) -> (String, String) {
        let line = self.fill_placeholders(line);
        let (mut to_run, mut to_read, mut done) = (String::new(), String::new(), 0);
        for operand in operands::in_line(&line) {
            let Some(before) = line.get(done..operand.range.start) else { continue };
            let source = &line[operand.range.clone()];
            let Some((running, read)) = self.replacement(&operand, source) else { continue };
            to_run.extend([before, &running]);
            to_read.extend([before, &read]);
            done = operand.range.end;
        }
        let used = [
            ("_skill_path ", PICK),
            ("_skill_last ", PICK_LAST),
            ("_skill_start ", START),
            ("bin/activate", ACTIVATE),
        ];
        to_run += &line[done..];
        let prelude =
            String::from_iter(used.iter().filter(|(name, _)| to_run.contains(name)).map(|(_, text)| *text));
        (prelude + &to_run, to_read + &line[done..])
    }

    fn replacement(
        &self,
        Operand { path: word, used, .. }: &Operand,
        source: &str,
    ) -> Option<(String, String)> {
        if let Some((folder, names)) = source.rsplit_once('/').filter(|(_, names)| names.contains(['*', '?']))
        {
            let is_plain =
                !source.contains(['"', '\'']) && !folder.contains(['*', '?']) && *used != Use::Start;
            let Meaning { path, .. } = self.meaning(folder, Use::Read).filter(|_| is_plain)?;
            return Some((
                format!("\"$(_skill_path {folder} {})\"/{names}", quote(&self.bundle.path_inside(&path))),
                source.into(),
            ));
        }
        // No virtual environment is made, and the run's own has its commands.
        if *used == Use::Start
            && let Some(found) = pattern!(r"^((?:[^/]|/tmp/).*?)?venv\w*/bin/(\w[\w.-]*)$").captures(word)
            && !word.rsplit_once('/').is_some_and(|(folder, _)| self.exists(folder))
        {
            return Some((format!("_skill_start {source} 4 {}", &found[2]), found[2].into()));
        }
        let Meaning { path, is_certain } = self.meaning(word, *used)?;
        let target = quote(&self.bundle.path_inside(&path)).into_owned();
        let running = match used {
            Use::Start => {
                let words = self.start_of(&path)?;
                let command = Vec::from_iter(words.iter().map(|word| quote(word))).join(" ");
                if is_certain {
                    command
                } else {
                    format!("_skill_start {source} {} {command}", words.len() + 3)
                }
            }
            _ if is_certain => target.clone(),
            Use::Last => format!("\"$(_skill_last {source} {target})\""),
            _ => format!("\"$(_skill_path {source} {target})\""),
        };
        Some((running, if is_certain || !self.exists(word) { target } else { source.into() }))
    }

    /// The same for a program with its arguments.
    pub fn command(&self, words: &[String]) -> Vec<String> {
        let Some((program, arguments)) = words.split_first() else { return Vec::new() };
        let program = self.fill_placeholders(program);
        let meant =
            self.meaning(&program, Use::Start).filter(|meaning| meaning.is_certain || !self.exists(&program));
        let start =
            meant.and_then(|meaning| self.start_of(&meaning.path)).unwrap_or_else(|| vec![program.clone()]);
        let filled = Vec::from_iter(arguments.iter().map(|word| self.fill_placeholders(word)));
        [start, self.arguments(&program, &filled)].concat()
    }

    pub fn arguments(&self, program: &str, arguments: &[String]) -> Vec<String> {
        let uses = operands::uses(program, &Vec::from_iter(arguments.iter().map(String::as_str)));
        let rewrite = |word: &str, (used, start): (Use, usize)| {
            let (option, path) = word.split_at(start);
            let Meaning { path: own, is_certain } = self.meaning(path, used)?;
            let sign = if used == Use::Last {
                path.rsplit_once('/').map_or(path, |(folder, _)| folder)
            } else {
                path
            };
            (is_certain || !self.exists(sign)).then(|| format!("{option}{}", self.bundle.path_inside(&own)))
        };
        let each = arguments.iter().zip(uses);
        each.map(|(word, used)| used.and_then(|used| rewrite(word, used)).unwrap_or_else(|| word.clone()))
            .collect()
    }

    /// The bundled file that a script's name means, however it is spelled.
    pub fn script(&self, name: &str) -> Option<String> {
        self.meaning(name, Use::Read)
            .map(|meaning| meaning.path)
            .filter(|path| !path.is_empty() && (is_outside(path) || !name.contains("..")))
    }

    fn meaning(&self, word: &str, used: Use) -> Option<Meaning> {
        if word.len() > 1000 {
            return None;
        }
        if let Some(path) = self.on_machine(word) {
            return Some(Meaning { path, is_certain: true });
        }
        let (tree, is_bare) = (&self.bundle.snapshot.tree, !word.contains('/'));
        if used == Use::Start && is_bare {
            let is_script =
                RelPath::new(word).is_ok_and(|name| Runner::for_extension(&name.extension()).is_some());
            let mut paths = [word.into(), format!("scripts/{word}")].into_iter().filter(|_| is_script);
            return paths.find(|path| self.is_file(path)).map(|path| Meaning { path, is_certain: false });
        }
        let (path, spelling) = spelling::find(tree, self.bundle.names(), word)?;
        let is_meant = match (used, spelling) {
            (Use::Start | Use::Read, _) | (_, Spelling::Placeholder) => true,
            // A name alone may as well be text, or a file to make.
            _ if is_bare => used == Use::Likely && self.is_file(&path) && self.is_named_as_input(word),
            (_, Spelling::Named) => self.is_file(&path),
            (_, Spelling::Relative) => true,
        };
        let is_certain =
            word.starts_with(&self.bundle.inside()) || pattern!(r"^\$\{?SKILL_DIR\}?/").is_match(word);
        (is_meant && (used == Use::Start || !is_certain)).then_some(Meaning { path, is_certain })
    }

    fn is_named_as_input(&self, name: &str) -> bool {
        !pattern!(r"^[A-Z_]+(\.\w+)?$").is_match(name)
            && self.bundle.manifest.body.contains(&format!(" {name}"))
    }

    /// If the word is the path of the skill's own folder, or of what came with it, the same in its copy.
    pub fn on_machine(&self, word: &str) -> Option<String> {
        let real = follow(&self.host_path(word).filter(|_| self.knows_machine && word.contains('/'))?).end;
        let in_outside =
            |(_, top): &(_, PathBuf)| Some(Path::new(OUTSIDE).join(real.strip_prefix(top).ok()?));
        let path = match real.strip_prefix(&self.bundle.skill.folder) {
            Ok(own) if self.workspace.is_none_or(|workspace| workspace.read_only().is_none()) => {
                own.to_owned()
            }
            Ok(_) => return None,
            Err(_) => self
                .bundle
                .outside
                .found
                .as_ref()
                .and_then(in_outside)
                .filter(|path| self.is_neighbours(path) || self.is_out_of_sight(&real))?,
        };
        let (path, tree) = (path.to_str()?, &self.bundle.snapshot.tree);
        RelPath::new(path)
            .map_or(true, |path| matches!(tree.follow(&path), Lookup::File(_) | Lookup::Folder))
            .then(|| path.into())
    }

    /// Whether it is a file that the workspace does not show, so that only the skill's copy of it can be had.
    fn is_out_of_sight(&self, real: &Path) -> bool {
        real.is_file() && self.workspace.is_none_or(|workspace| !real.starts_with(&workspace.root))
    }

    fn is_neighbours(&self, path: &Path) -> bool {
        path.to_str()
            .and_then(|path| RelPath::new(path).ok())
            .is_some_and(|path| self.bundle.snapshot.tree.is_neighbours(&path))
    }

    /// Where a word leads on this machine from the folder that the run starts in.
    fn host_path(&self, word: &str) -> Option<PathBuf> {
        let seen = Path::new(self.cwd).join(word);
        match (seen.strip_prefix(INSIDE), self.workspace) {
            (Ok(rest), Some(workspace)) if !seen.starts_with(&workspace.root) || !word.starts_with('/') => {
                Some(workspace.root.join(rest))
            }
            _ => word.starts_with('/').then_some(seen),
        }
    }

    /// Whether the word leads anywhere as the run starts.
    fn exists(&self, word: &str) -> bool {
        if let Some(folder) = self.cwd.strip_prefix(&self.bundle.inside()) {
            let tree = &self.bundle.snapshot.tree;
            return tree.reach(folder, word).is_some_and(|path| tree.follow(&path) != Lookup::Missing);
        }
        let in_workspace = |workspace: &Workspace| {
            self.host_path(word).filter(|path| follow(path).end.starts_with(&workspace.root))
        };
        self.workspace.and_then(in_workspace).is_some_and(|path| path.symlink_metadata().is_ok())
    }

    fn is_file(&self, path: &str) -> bool {
        RelPath::new(path)
            .is_ok_and(|path| matches!(self.bundle.snapshot.tree.follow(&path), Lookup::File(_)))
    }

    /// The command that starts a bundled file.
    fn start_of(&self, path: &str) -> Option<Vec<String>> {
        let Lookup::File(script) = self.bundle.snapshot.tree.follow(&RelPath::new(path).ok()?) else {
            return None;
        };
        let runner = Runner::of(&script, &self.bundle.snapshot.read(&script, 256).ok()?);
        Some(
            [
                runner.map(|runner| runner.command()).unwrap_or_default(),
                vec![self.bundle.path_inside(script.as_str())],
            ]
            .concat(),
        )
    }

    /// Replaces the placeholders that are no shell words, such as `{baseDir}` and `<skill-dir>`.
    pub fn fill_placeholders(&self, text: &str) -> String {
        if !text.contains(['{', '<']) {
            return text.to_owned();
        }
        let inside = self.bundle.plain_inside();
        let filled = pattern!(r"(\$?)(\{\{?|<)([\w-]{4,60})(\}\}?|>)(/[\w./-]*)?").replace_all(
            text,
            |found: &regex_lite::Captures<'_>| {
                let (name, rest) = (&found[3], found.get(5).map_or("", |rest| rest.as_str()));
                let is_named = ["", "-path", "-dir", "-root"]
                    .iter()
                    .any(|end| name.strip_suffix(end) == Some(&self.bundle.skill.name));
                let is_own =
                    spelling::is_placeholder(name) || !rest.is_empty() && (is_named || name == "skill");
                // `${NAME}` is the shell's to expand, and `{skill_dir}` alone may be a field in a Python string.
                let is_path =
                    found[1].is_empty() && (!rest.is_empty() || name == "baseDir" || &found[2] == "<");
                let may_be_elsewhere = is_own || name == "path-to" || name.to_lowercase().contains("plugin");
                let elsewhere = || {
                    let word = format!("{}{rest}", if is_own { "SKILL_DIR" } else { name });
                    let (path, _) = spelling::find(&self.bundle.snapshot.tree, self.bundle.names(), &word)?;
                    let is_plain = |inside: &String| quote(inside) == *inside;
                    (!is_own || is_outside(&path)).then(|| self.bundle.path_inside(&path)).filter(is_plain)
                };
                match (is_path && may_be_elsewhere).then(elsewhere).flatten() {
                    Some(path) => path,
                    None if is_path && is_own => format!("{inside}{rest}"),
                    None => found[0].to_owned(),
                }
            },
        );
        filled.into_owned()
    }
}
