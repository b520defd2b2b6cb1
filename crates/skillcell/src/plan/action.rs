//! What is to be started, and the command that starts it.

use std::io::{self, Read};

use skillcell_format::{Lookup, RelPath, change_time};

use super::rewrite::Rewriter;
use super::{Job, MAX_SCRIPT_BYTES, Target};
use crate::error::{Error, ErrorCode, Result};
use crate::records::INSIDE;
use crate::resource::{invalid_path, leaves_skill};
use crate::runner::Runner;
use crate::text::{exact_text, nearest, quote};
use crate::workspace::Workspace;

/// A job's target, once its script has been found or its command worked out.
pub(crate) enum Action {
    Bundled {
        script: RelPath,
        runner: Runner,
        args: Vec<String>,
    },
    Workspace {
        script: RelPath,
        runner: Runner,
        text: String,
        /// `None` if `text` is all of the file, byte for byte.
        unlike_text: Option<RawScript>,
        args: Vec<String>,
    },
    /// `line` is the same command as shell text, from which its needs are read.
    Command {
        argv: Vec<String>,
        line: String,
    },
    Prepare,
}

/// A workspace script whose text has been decoded or cut.
pub(crate) struct RawScript {
    /// Its start, with every byte as it is.
    pub exact: String,
    /// If there is more, the file's size and change time, which stand for the rest.
    pub rest: Option<String>,
}

impl Action {
    /// With a skill there is a `rewriter`.
    pub(super) fn resolve(
        job: &Job,
        rewriter: Option<&Rewriter<'_>>,
        workspace: Option<&Workspace>,
    ) -> Result<Self> {
        match (&job.target, rewriter) {
            (Target::Script(name), _) if name.trim().is_empty() => Err(Error::new(
                ErrorCode::InvalidScript,
                "The script's name is empty.",
                "Give its path in the skill, such as `scripts/run.py`.",
            )),
            (Target::Shell(line) | Target::Program(line), _) if line.trim().is_empty() => {
                Err(Error::arguments("The command is empty.", "Give one, such as `ls`."))
            }
            (Target::Script(name), Some(rewriter)) => {
                let args = rewriter.arguments(name, &job.args);
                let in_workspace = workspace.map_or(name.starts_with(&format!("{INSIDE}/")), |workspace| {
                    workspace.relative(name) != name || workspace.by_link(name).is_some()
                });
                if in_workspace && rewriter.on_machine(name).is_none() {
                    workspace_script(name, args, workspace)
                } else {
                    bundled_script(name, args, rewriter)
                }
            }
            (Target::Shell(line), _) => {
                let (to_run, line) =
                    rewriter.map_or_else(|| (line.clone(), line.clone()), |rewriter| rewriter.line(line));
                let argv = ["bash".into(), "-c".into(), to_run, "bash".into()]
                    .into_iter()
                    .chain(job.args.iter().cloned());
                Ok(Self::Command { argv: argv.collect(), line })
            }
            (Target::Program(program), _) => {
                let words = Vec::from_iter([program].into_iter().chain(&job.args).cloned());
                let argv = rewriter.map_or_else(|| words.clone(), |rewriter| rewriter.command(&words));
                Ok(Self::Command {
                    line: Vec::from_iter(argv.iter().map(|word| quote(word))).join(" "),
                    argv,
                })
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

fn bundled_script(name: &str, args: Vec<String>, rewriter: &Rewriter<'_>) -> Result<Action> {
    let (&Rewriter { bundle, workspace, .. }, filled) = (rewriter, rewriter.fill_placeholders(name));
    let starts =
        [bundle.inside() + "/", bundle.by_name() + "/", "$SKILL_DIR/".into(), "${SKILL_DIR}/".into()];
    let name = starts.iter().find_map(|start| filled.strip_prefix(start)).unwrap_or(&filled);
    let meant = rewriter.script(name);
    let name = meant.as_deref().unwrap_or(name);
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
                args,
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

fn workspace_script(name: &str, args: Vec<String>, workspace: Option<&Workspace>) -> Result<Action> {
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
    let file = workspace
        .open_resolved(&real)
        .and_then(|file| (&file).take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).and_then(|_| file.metadata()))
        .map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => not_found(workspace.nearest(name)),
            _ => unreadable(name, cause),
        })?;
    let script = RelPath::new(&real.to_string_lossy()).map_err(|cause| invalid_path(name, cause))?;
    let runner = Runner::of(&script, &bytes).ok_or_else(|| no_runner(name))?;
    let text = skillcell_format::decode(&bytes).into_owned();
    let rest = (file.len() > MAX_SCRIPT_BYTES).then(|| format!("{} {}", file.len(), change_time(&file)));
    let unlike_text =
        (rest.is_some() || text.as_bytes() != bytes).then(|| RawScript { exact: exact_text(&bytes), rest });
    Ok(Action::Workspace { script, runner, text, unlike_text, args })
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
