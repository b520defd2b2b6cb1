//! Sends the commands of a line that start a skill's code through `skillcell exec`, or says why it cannot.

use std::ops::Range;
use std::rc::Rc;

use skillcell_format::quote;

use super::owner::{Owner, Owners};
use super::programs::{self, Kind, Source, is_among};
use super::script::{self, Command};
use super::starts::{Doubt, Starts};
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
    let guard =
        Guard { call, skillcell, starts: Starts::new(call, Owners::new(&call.project, read_catalog)) };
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
    starts: Starts<'a>,
}

impl Guard<'_> {
    fn read_line(&self, line: &str, scope: Rc<Scope>, shells: usize) -> Reading<Rewrite> {
        let Some(commands) = script::commands(line, scope).filter(|_| shells <= MAX_SHELLS) else {
            let doubt = Doubt { why: "the line is too long, or is not plain Bash".into(), owner: None };
            return if self.starts.line_names_code() { Err(unsure(doubt)) } else { Ok(None) };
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
            (Some(Verdict::Unsure(reason)), Some(_)) => {
                Err(Verdict::Refuse(reason + " Run that command apart from the others."))
            }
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
            if inner.is_some() || self.starts.code_among(&arguments[2..], &scope).is_none() {
                return Ok(inner.map(as_edit));
            }
        }
        let skill = match self.starts.of(kind, words, &command.input, &scope).map_err(unsure)? {
            None => return Ok(None),
            Some(Owner::Skill(skill)) => skill,
            Some(Owner::Unavailable(reason)) => {
                return Err(Verdict::Refuse(format!(
                    "This would start a skill's code outside the sandbox. {reason}"
                )));
            }
        };
        let has_descriptor = arguments
            .iter()
            .any(|word| !word.is_known && (word.text.starts_with("<(") || word.text.starts_with(">(")));
        if kind == Kind::Sourcing || has_descriptor || is_inside_word(program, &command.words) {
            let reason = format!(
                "This would run code of the skill `{skill}` in a way that cannot be sandboxed from this shell."
            );
            return Err(Verdict::Refuse(format!("{reason} {}", use_the_tool(Some(&skill)))));
        }
        Ok(Some(self.sandbox(command, words, &scope, skill)))
    }

    /// `words` is the part of the command that goes into the sandbox.
    fn sandbox(&self, command: &Command, words: &[Word], scope: &Scope, skill: String) -> Edit {
        let program = &words[0];
        let (mut range, mut text) = (program.range.start..program.range.start, self.exec(&skill, scope));
        // skillcell reads ahead, and would take the rest of the loop's list.
        if command.shares_input && command.input.is_empty() {
            text.insert_str(0, "</dev/null ");
        }
        // The sandbox has a Python with the skill's packages, and one of a virtual environment may not start there.
        let is_whole_word = words.get(1).is_none_or(|next| next.range != program.range);
        if is_whole_word && program.text.contains("/bin/python") && programs::kind(words) == Kind::Interpreter
        {
            (range, text) = (program.range.clone(), text + "python3");
        }
        Edit { range, text, skill }
    }

    /// The words that go before the command.
    fn exec(&self, skill: &str, scope: &Scope) -> String {
        let project = self.call.project.to_string_lossy();
        let mut options = vec![format!("--skill={skill}"), format!("--from-agent={project}")];
        let passed = scope.exported.iter().filter(|name| !is_among(NOT_PASSED, name));
        options.extend(passed.map(|name| format!("--pass-env={name}")));
        let options = Vec::from_iter(options.iter().map(|option| quote(option))).join(" ");
        format!("{} --keep {options} -- ", self.skillcell.line(&["exec"]))
    }
}

/// Whether the program is a later word of a variable's value, so that nothing can be put before it.
fn is_inside_word(program: &Word, words: &[Word]) -> bool {
    words.iter().take_while(|word| !std::ptr::eq(*word, program)).any(|word| word.range == program.range)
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

fn unsure(Doubt { why, owner }: Doubt) -> Verdict {
    let skill = if let Some(Owner::Skill(skill)) = &owner { Some(skill.as_str()) } else { None };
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
