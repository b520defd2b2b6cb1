//! What is to be started, and the command that starts it.

use std::collections::BTreeMap;
use std::io::{self, Read};

use skillcell_format::{Lookup, RelPath};

use super::{Job, MAX_SCRIPT_BYTES, Target};
use crate::bundle::Bundle;
use crate::error::{Error, ErrorCode, Result};
use crate::needs::shell;
use crate::records::INSIDE;
use crate::resource::{invalid_path, leaves_skill};
use crate::runner::Runner;
use crate::text::{nearest, pattern, quote};
use crate::workspace::Workspace;

/// A job's target, once its script has been found or its command worked out.
pub(crate) enum Action {
    Bundled {
        script: RelPath,
        runner: Runner,
    },
    Workspace {
        script: RelPath,
        runner: Runner,
        text: String,
    },
    /// `line` is the same command as shell text, from which its needs are read.
    Command {
        argv: Vec<String>,
        line: String,
    },
    Prepare,
}

impl Action {
    pub fn resolve(job: &Job, bundle: Option<&Bundle>, workspace: Option<&Workspace>) -> Result<Self> {
        let fill =
            |text: &str| bundle.map_or_else(|| text.to_owned(), |bundle| fill_placeholders(text, bundle));
        match (&job.target, bundle) {
            (Target::Script(name), _) if name.trim().is_empty() => Err(Error::new(
                ErrorCode::InvalidScript,
                "The script's name is empty.",
                "Give its path in the skill, such as `scripts/run.py`.",
            )),
            (Target::Shell(line) | Target::Program(line), _) if line.trim().is_empty() => {
                Err(Error::arguments("The command is empty.", "Give one, such as `ls`."))
            }
            (Target::Script(name), Some(bundle)) => {
                let in_workspace = workspace.map_or(name.starts_with(&format!("{INSIDE}/")), |workspace| {
                    workspace.relative(name) != name
                });
                if in_workspace {
                    workspace_script(name, workspace)
                } else {
                    bundled_script(&fill(name), bundle, workspace)
                }
            }
            (Target::Shell(line), _) => {
                let line = fill(line);
                let prelude = bundle.map(|bundle| direct_starts(&line, bundle)).unwrap_or_default();
                let argv = ["bash".into(), "-c".into(), prelude + &line, "bash".into()]
                    .into_iter()
                    .chain(job.args.iter().cloned());
                Ok(Self::Command { argv: argv.collect(), line })
            }
            (Target::Program(program), _) => {
                let mut argv: Vec<String> =
                    [program].into_iter().chain(&job.args).map(|word| fill(word)).collect();
                let line = argv.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
                let is_own = workspace.is_some_and(|workspace| {
                    workspace.resolve(&argv[0]).is_ok_and(|real| workspace.root.join(real).exists())
                });
                if !is_own && let Some(start) = bundle.and_then(|bundle| start_of(&argv[0], bundle)) {
                    argv.splice(..1, start);
                }
                Ok(Self::Command { argv, line })
            }
            _ => Ok(Self::Prepare),
        }
    }

    pub fn script_name(&self) -> Option<String> {
        match self {
            Self::Bundled { script, .. } => Some(script.to_string()),
            Self::Workspace { script, .. } => Some(format!("{INSIDE}/{script}")),
            _ => None,
        }
    }

    pub fn runner(&self) -> Option<&Runner> {
        if let Self::Bundled { runner, .. } | Self::Workspace { runner, .. } = self {
            Some(runner)
        } else {
            None
        }
    }
}

fn bundled_script(name: &str, bundle: &Bundle, workspace: Option<&Workspace>) -> Result<Action> {
    let inside = format!("{}/", bundle.inside());
    let name = [&inside, "$SKILL_DIR/", "${SKILL_DIR}/"]
        .iter()
        .find_map(|start| name.strip_prefix(start))
        .unwrap_or(name);
    let path = RelPath::new(name).map_err(|cause| invalid_path(name, cause))?;
    let scripts = || {
        nearest(
            name,
            bundle.needs.scripts().map(RelPath::as_str),
            "The skill has no scripts. Write one, and run it as `/workspace/NAME.py`.",
        )
    };
    match bundle.snapshot.tree.find(&path) {
        Lookup::File(script) => {
            let start = bundle.snapshot.read(&script, 256).map_err(|cause| unreadable(name, cause))?;
            Ok(Action::Bundled {
                runner: Runner::of(&script, &start).ok_or_else(|| no_runner(name))?,
                script,
            })
        }
        Lookup::Folder => Err(Error { hint: Some(scripts()), ..unreadable(name, "it is a folder") }),
        Lookup::Unreadable(cause) => Err(unreadable(name, cause)),
        Lookup::Outside => Err(leaves_skill(name)),
        Lookup::Missing => {
            let in_workspace = workspace.is_some_and(|workspace| workspace.root.join(&path).is_file());
            let hint = if in_workspace {
                format!("For the workspace's file of that name, run `{INSIDE}/{path}`.")
            } else {
                scripts()
            };
            Err(Error::new(
                ErrorCode::ScriptNotFound,
                format!("`{}` has no script `{name}`.", bundle.skill.name),
                hint,
            ))
        }
    }
}

fn workspace_script(name: &str, workspace: Option<&Workspace>) -> Result<Action> {
    let not_found =
        |hint| Error::new(ErrorCode::ScriptNotFound, format!("The workspace has no script `{name}`."), hint);
    let workspace = workspace.ok_or_else(|| {
        not_found(
            "This run would get a new, empty workspace. Name the session or folder that has the script."
                .into(),
        )
    })?;
    let real = workspace.resolve(name)?;
    let mut bytes = Vec::new();
    workspace
        .open_resolved(&real)
        .and_then(|file| file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes))
        .map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => not_found(workspace.nearest(name)),
            _ => unreadable(name, cause),
        })?;
    let script = RelPath::new(&real.to_string_lossy()).map_err(|cause| invalid_path(name, cause))?;
    let runner = Runner::of(&script, &bytes).ok_or_else(|| no_runner(name))?;
    Ok(Action::Workspace { script, runner, text: skillcell_format::decode(&bytes).into_owned() })
}

fn unreadable(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorCode::ScriptUnreadable,
        format!("The script `{name}` cannot be read: {cause}."),
        "It must be a file that you may read.",
    )
}

fn no_runner(name: &str) -> Error {
    let hint = "A script ends in .py, .sh, .bash, .js, .mjs, .cjs, .ts, .rb, .pl or .php, or starts with a `#!` line.";
    Error::new(ErrorCode::InvalidScript, format!("There is no way to run `{name}`."), hint)
}

/// Replaces the ways in which instructions write "this skill's folder", such as `{baseDir}` and `<skill-dir>`.
fn fill_placeholders(text: &str, bundle: &Bundle) -> String {
    if !text.contains(['{', '<']) {
        return text.to_owned();
    }
    let placeholder = pattern!(
        r"(?i)(\$?)(\{\{?|<)(base_?dir|(?:this[-_])?skill(?:[-_]?(?:dir|directory|folder|path|root))?|path[-_]to[-_](?:this[-_])?skill|[\w-]+-path)(\}\}?|>)(/?)"
    );
    let filled = placeholder.replace_all(text, |found: &regex_lite::Captures<'_>| {
        let name = found[3].to_lowercase();
        let is_other =
            name.strip_suffix("-path").is_some_and(|owner| owner != "skill" && owner != bundle.skill.name);
        // `${NAME}` is the shell's to expand, and `{skill_dir}` alone may be a field in a Python string.
        let is_path = !found[5].is_empty() || &found[3] == "baseDir";
        if found[1].is_empty() && is_path && !is_other {
            format!("{}{}", bundle.inside(), &found[5])
        } else {
            found[0].to_owned()
        }
    });
    filled.into_owned()
}

/// The command for the bundled script that `word` is a path to, from the skill or from a folder above it.
fn start_of(word: &str, bundle: &Bundle) -> Option<Vec<String>> {
    if !word.contains('/') {
        return None;
    }
    let inside = bundle.inside();
    let mut paths = word
        .rsplit_once(&format!("{}/", bundle.folder_name()))
        .map(|(_, path)| path)
        .into_iter()
        .chain([word]);
    let script = paths.find_map(|path| match bundle.snapshot.tree.follow(&RelPath::new(path).ok()?) {
        Lookup::File(script) => Some(script),
        _ => None,
    })?;
    let mut command = Runner::of(&script, &bundle.snapshot.read(&script, 256).ok()?)?.command();
    command.push(format!("{inside}/{script}"));
    Some(command)
}

/// A shim cannot step in when a script is started with no interpreter, as in `./scripts/run.sh`. But a Bash
/// function can have such a name, so the line itself stays as it is.
fn direct_starts(line: &str, bundle: &Bundle) -> String {
    let mut functions = BTreeMap::new();
    for command in shell::commands(line) {
        // There is no virtual environment to activate, and a file to read in may be the skill's.
        if let [verb, file, ..] = &command.words[..]
            && matches!(verb.as_str(), "source" | ".")
            && (file.ends_with("bin/activate") || start_of(file, bundle).is_some())
        {
            let body = r#"if [ -e "$1" ]; then builtin . "$@"; elif [ "${1##*/}" != activate ]; then builtin . "$SKILL_DIR/$1" "${@:2}"; fi"#;
            functions.insert(verb.clone(), format!("function {verb} {{ {body}; }}; "));
        }
        let word = ["$SKILL_DIR", "${SKILL_DIR}"]
            .iter()
            .fold(command.words[0].clone(), |word, variable| word.replace(variable, &bundle.inside()));
        if quote(&word) == word
            && !word.contains('=')
            && let Some(start) = start_of(&word, bundle)
        {
            let start = start.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
            let own = if word.starts_with('/') { "false".into() } else { format!("[ -e {word} ]") };
            functions.insert(
                word.clone(),
                format!(
                    "function {word} {{ if {own}; then command {word} \"$@\"; else {start} \"$@\"; fi; }}; "
                ),
            );
        }
    }
    functions.into_values().collect()
}
