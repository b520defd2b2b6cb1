//! Decides which commands of a line start a skill's code, and sends those through `skillcell exec`.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use skillcell_format::quote;

use super::owner::{Owner, Owners, names_skills_folder};
use super::programs::{self, Kind, Source, is_among, is_code};
use super::script::{self, Command};
use super::word::{Scope, Word};
use super::{Offered, ShellCall, Verdict, use_the_tool};
use crate::Invocation;

/// Of `bash -c` inside `bash -c`.
const MAX_SHELLS: usize = 4;
/// The sandbox has its own.
const NOT_PASSED: &str = "HOME PATH PWD TMPDIR";

/// `read_catalog` is called once at most, and not for a line that has nothing to do with a skill.
pub fn judge(
    call: &ShellCall,
    skillcell: &Invocation,
    read_catalog: &dyn Fn() -> Result<Vec<Offered>, String>,
) -> Verdict {
    let owners = Owners::new(&call.project, read_catalog);
    let guard = Guard { call, skillcell, owners, is_about_skills: OnceCell::new() };
    let scope = Rc::new(Scope { cwd: call.cwd.clone(), ..Scope::default() });
    match guard.read_line(&call.line, scope, 0) {
        Err(verdict) => verdict,
        Ok(rewrite) => {
            rewrite.map_or(Verdict::Leave, |Rewrite { line, skill }| Verdict::Sandbox { line, skill })
        }
    }
}

/// A line in which the commands of a skill are sandboxed.
struct Rewrite {
    line: String,
    /// That of the first.
    skill: String,
}

/// A change to one command of a line.
struct Edit {
    range: Range<usize>,
    text: String,
    skill: String,
}

/// A verdict on the whole line ends the reading.
type Reading<T> = Result<Option<T>, Verdict>;

/// Reads one call's line, and the lines inside it.
struct Guard<'a> {
    call: &'a ShellCall,
    skillcell: &'a Invocation,
    owners: Owners<'a>,
    is_about_skills: OnceCell<bool>,
}

impl Guard<'_> {
    fn read_line(&self, line: &str, scope: Rc<Scope>, shells: usize) -> Reading<Rewrite> {
        let Some(commands) = script::commands(line, scope).filter(|_| shells <= MAX_SHELLS) else {
            return self.cannot_tell("the line is too long, or is not plain Bash");
        };
        let (mut edits, mut originals, mut doubt) = (Vec::new(), String::new(), None);
        for command in &commands {
            match self.read_command(command, shells) {
                Ok(None) => {}
                Ok(Some(edit)) => {
                    // This never runs. It is there for the client's own rules, which see only the rewritten line.
                    originals += &format!("false && {}; ", &line[command.range.clone()]);
                    edits.push(edit);
                }
                Err(unsure @ Verdict::Unsure(_)) => doubt = Some(unsure),
                Err(refusal) => return Err(refusal),
            }
        }
        match (doubt, edits.first().map(|edit| edit.skill.clone())) {
            (None, None) => Ok(None),
            (None, Some(skill)) => Ok(Some(Rewrite { line: originals + &apply(line, edits), skill })),
            // A yes to the question would run the rest of the line outside the sandbox too.
            (Some(Verdict::Unsure(reason)), Some(_)) => Err(Verdict::Refuse(reason)),
            (Some(doubt), _) => Err(doubt),
        }
    }

    fn read_command(&self, command: &Command, shells: usize) -> Reading<Edit> {
        let mut scope = command.scope.clone();
        let words = programs::unwrap(&command.words, &mut scope);
        let Some((program, arguments)) = words.split_first() else { return Ok(None) };
        if program.name() == "skillcell" || program.text == self.skillcell.program {
            return programs::users_own(arguments).map_or(Ok(None), |word| Err(only_the_user(word)));
        }
        let kind = programs::kind(words);
        if let (Kind::Shell, Source::Text(text)) = (kind, programs::source_of(kind, arguments))
            && text.is_known
        {
            let as_edit = |Rewrite { line, skill }| Edit {
                range: text.range.clone(),
                text: quote(&line).into(),
                skill,
            };
            let inner = self.read_line(&text.text, scope.clone(), shells + 1)?;
            if inner.is_some() || self.code_among(&arguments[2..], &scope).is_none() {
                return Ok(inner.map(as_edit));
            }
        }
        let owner = match self.owner_of_program(program, &scope) {
            None => self.started_by(kind, words, &command.input, &scope)?,
            owner => owner,
        };
        match owner {
            None => Ok(None),
            Some(Owner::Unavailable(reason)) => {
                Err(Verdict::Refuse(format!("This would start a skill's code outside the sandbox. {reason}")))
            }
            Some(Owner::Skill(skill))
                if kind == Kind::Sourcing || is_inside_word(program, &command.words) =>
            {
                let reason = format!("This would run code of the skill `{skill}` outside the sandbox.");
                Err(Verdict::Refuse(format!("{reason} {}", use_the_tool(Some(&skill)))))
            }
            Some(Owner::Skill(skill)) => {
                let at = program.range.start;
                Ok(Some(Edit { range: at..at, text: self.exec(&skill, &scope), skill }))
            }
        }
    }

    /// The skill whose code a program from elsewhere would run.
    fn started_by(&self, kind: Kind, words: &[Word], input: &[Word], scope: &Scope) -> Reading<Owner> {
        let arguments = &words[1..];
        let around = || self.code_among(arguments, scope).or_else(|| self.around(scope));
        let (owner, deciding): (_, &[Word]) = match (kind, programs::source_of(kind, arguments)) {
            (Kind::Handler, _) => return Ok(None),
            (Kind::Unknown, _) => return self.read_unknown(words, scope),
            _ if matches!(arguments, [only] if is_among("--version -V", &only.text)) => return Ok(None),
            (Kind::Launcher, _) => (around(), arguments),
            (Kind::Sourcing, _) if words[0].text == "eval" => (self.code_among(arguments, scope), &[]),
            (_, Source::File(script))
                if script.is_known && !scope.is_lost && scope.cwd.join(&script.text).exists() =>
            {
                let options =
                    &arguments[..arguments.iter().position(|word| word.range == script.range).unwrap_or(0)];
                let owner = self.owner(&script.text, scope).or_else(|| self.code_among(options, scope));
                return Ok(owner.or_else(|| self.on_module_path(scope)));
            }
            (_, Source::File(script)) => (around(), std::slice::from_ref(script)),
            (_, Source::Text(_) | Source::Module) => (around(), &[]),
            (_, Source::Input) => (self.code_among(input, scope).or_else(around), &[]),
        };
        let is_uncertain = |word: &Word| !word.is_known || word.text.contains(['*', '{']) || scope.is_lost;
        if owner.is_none() && deciding.iter().any(is_uncertain) {
            return self
                .cannot_tell(&format!("what `{}` runs is known only as the line runs", words[0].name()));
        }
        Ok(owner)
    }

    /// Another program may be one that starts its argument.
    fn read_unknown(&self, words: &[Word], scope: &Scope) -> Reading<Owner> {
        let program = &words[0];
        if !program.is_known || program.name() == "find" || scope.is_lost && program.text.contains('/') {
            return self.cannot_tell("its program is known only as the line runs");
        }
        let mut scripts =
            words[1..].iter().flat_map(|word| paths_in(word, scope)).filter(|path| is_code(path));
        match scripts.find_map(|path| self.owners.of(&path)) {
            Some(owner) => {
                Err(unsure(&format!("`{}` is given one of its scripts", program.name()), Some(&owner)))
            }
            None => Ok(None),
        }
    }

    fn owner(&self, path: &str, scope: &Scope) -> Option<Owner> {
        self.owners.of(&scope.cwd.join(path))
    }

    fn owner_of_program(&self, program: &Word, scope: &Scope) -> Option<Owner> {
        if program.text.contains('/') {
            return self.owner(&program.text, scope);
        }
        let path = scope.variable("PATH")?.text;
        let is_suspect = |folder: &&str| scope.variables.contains_key("PATH") || names_skills_folder(folder);
        let files =
            path.split(':').filter(is_suspect).map(|folder| scope.cwd.join(folder).join(&program.text));
        files.filter(|file| file.is_file()).find_map(|file| self.owners.of(&file))
    }

    /// The skill of a script or a folder that the words name, in code too. Its other files are only data.
    fn code_among(&self, words: &[Word], scope: &Scope) -> Option<Owner> {
        let paths = words.iter().flat_map(|word| paths_in(word, scope));
        paths.filter(|path| is_code(path) || path.is_dir()).find_map(|path| self.owners.of(&path))
    }

    /// The skill from which an interpreter would load code that no argument names.
    fn around(&self, scope: &Scope) -> Option<Owner> {
        self.owners.of(&scope.cwd).or_else(|| self.on_module_path(scope))
    }

    fn on_module_path(&self, scope: &Scope) -> Option<Owner> {
        let lists = ["PYTHONPATH", "NODE_PATH"].iter().filter_map(|name| scope.variables.get(*name));
        lists.flat_map(|list| list.text.split(':')).find_map(|folder| self.owner(folder, scope))
    }

    /// A line that cannot be read is left alone, unless something in it points to a skill.
    fn cannot_tell<T>(&self, why: &str) -> Reading<T> {
        let is_about_skills = self.is_about_skills.get_or_init(|| {
            let (line, scope) = (&self.call.line, Scope { cwd: self.call.cwd.clone(), ..Scope::default() });
            let whole = Word { text: line.clone(), ..Word::default() };
            names_skills_folder(line)
                || ["SKILL_DIR", "SKILL_ROOT", "SKILL_PATH", "PLUGIN_ROOT"]
                    .iter()
                    .any(|name| line.contains(name))
                || self.code_among(&[whole], &scope).or_else(|| self.around(&scope)).is_some()
        });
        if *is_about_skills { Err(unsure(why, None)) } else { Ok(None) }
    }

    /// The words that go before the command.
    fn exec(&self, skill: &str, scope: &Scope) -> String {
        let project = self.call.project.to_string_lossy();
        let mut options = vec![format!("--skill={skill}"), format!("--from-agent={project}")];
        let passed = scope.exported.iter().filter(|name| !is_among(NOT_PASSED, name));
        options.extend(passed.map(|name| format!("--pass-env={name}")));
        let options = Vec::from_iter(options.iter().map(|option| quote(option))).join(" ");
        format!("{} --keep {options} -- ", self.skillcell.line("exec"))
    }
}

/// Whether the program is a later word of a variable's value, so that nothing can be put before it.
fn is_inside_word(program: &Word, words: &[Word]) -> bool {
    words.iter().take_while(|word| !std::ptr::eq(*word, program)).any(|word| word.range == program.range)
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

/// Edits do not overlap, but an inner command is read before the one around it.
fn apply(line: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|edit| edit.range.start);
    let (mut changed, mut done) = (String::new(), 0);
    for edit in edits {
        changed.extend([line.get(done..edit.range.start).unwrap_or_default(), &edit.text]);
        done = edit.range.end;
    }
    changed + &line[done..]
}

fn unsure(why: &str, owner: Option<&Owner>) -> Verdict {
    let skill = if let Some(Owner::Skill(skill)) = owner { Some(skill.as_str()) } else { None };
    Verdict::Unsure(format!(
        "This may start a skill's code outside skillcell's sandbox, and the hook cannot tell: {why}. {} Or start the \
         script plainly, by its path.",
        use_the_tool(skill)
    ))
}

fn only_the_user(word: &str) -> Verdict {
    Verdict::Refuse(format!(
        "Only the user may give skillcell `{word}`. Show them the command, to run in a terminal of their own. To have them \
         asked about a run, use skillcell's MCP tool `shell_exec`. A program's own options go after `--`."
    ))
}
