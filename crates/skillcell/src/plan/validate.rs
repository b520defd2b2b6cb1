//! Checks the words, folders and inputs of a request, and puts them in the form that a plan holds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use skillcell_format::RelPath;

use super::{Job, Target};
use crate::bundle::Bundle;
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;
use crate::records::INSIDE;
use crate::workspace::Workspace;

/// The most that Linux takes in one argument.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;

pub(super) fn words(job: &Job) -> Result<()> {
    let first = if let Target::Script(word) | Target::Shell(word) | Target::Program(word) = &job.target {
        Some(word)
    } else {
        None
    };
    let words = || job.args.iter().chain(first).chain(job.variables.values());
    if words().any(|word| word.contains('\0')) {
        return Err(Error::arguments(
            "An argument or a variable contains a NUL character.",
            "Pass binary data on standard input or in a file.",
        ));
    }
    if words().any(|word| word.len() > MAX_ARGUMENT_BYTES)
        || words().map(|word| word.len() + 9).sum::<usize>() > 1 << 20
    {
        return Err(Error::new(
            ErrorCode::TooLarge,
            "An argument is over 128 KiB, or all together are over 1 MiB.",
            "Pass it on standard input or in a file.",
        ));
    }
    if let Some(name) = job.variables.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err(Error::arguments(
            format!("`{name}` cannot be a variable's name."),
            "Write it as NAME=VALUE.",
        ));
    }
    if job.timeout_seconds == Some(0) || job.memory_mib == Some(0) {
        return Err(Error::arguments(
            "A time or memory limit cannot be 0.",
            "Leave it out to use the configured limit.",
        ));
    }
    Ok(())
}

/// Absolute, each with the name that it was given by.
pub(super) fn inputs(host: &Host, private_paths: &[PathBuf], given: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut names = BTreeSet::new();
    let check = |path: &PathBuf| {
        let wrong = |problem: &str| {
            Error::arguments(
                format!("The input {} {problem}.", path.display()),
                "Name files or folders that exist, each with a different name.",
            )
        };
        let path: PathBuf = host.cwd.join(path).components().collect();
        let real = path
            .canonicalize()
            .ok()
            .filter(|real| real.is_file() || real.is_dir())
            .ok_or_else(|| wrong("is not a file or a folder"))?;
        if private_paths.iter().any(|own| own.starts_with(&real))
            || real.starts_with(&host.state)
            || real.starts_with(&host.cache)
        {
            return Err(wrong("holds skillcell's own files or the home folder"));
        }
        if !path.file_name().is_some_and(|name| names.insert(name.to_owned())) {
            return Err(wrong("has no name of its own"));
        }
        Ok(path)
    };
    given.iter().map(check).collect()
}

pub(super) fn cwd(wanted: &str, bundle: Option<&Bundle>, workspace: Option<&Workspace>) -> Result<String> {
    let wrong = || {
        Error::arguments(
            format!("The working folder `{wanted}` is not a folder of the workspace or the skill."),
            "Give a folder in the workspace, or `$SKILL_DIR`.",
        )
    };
    if let Some(bundle) = bundle {
        let inside = bundle.inside();
        let rest = ["$SKILL_DIR", "${SKILL_DIR}", "{baseDir}", &inside, &bundle.by_name()]
            .iter()
            .find_map(|start| Path::new(wanted).strip_prefix(start).ok()?.to_str());
        match rest.map(RelPath::new) {
            Some(Err(skillcell_format::PathError::Empty)) => return Ok(inside),
            Some(Ok(path)) if bundle.snapshot.files().join(&path).is_dir() => {
                return Ok(format!("{inside}/{path}"));
            }
            Some(_) => return Err(wrong()),
            None => {}
        }
    }
    let by_link = workspace.and_then(|workspace| workspace.by_link(wanted));
    match workspace {
        _ if matches!(
            by_link
                .as_deref()
                .or(workspace.map(|workspace| workspace.relative(wanted)))
                .unwrap_or(wanted)
                .trim_end_matches('/'),
            "" | "." | INSIDE
        ) && wanted != "/" =>
        {
            Ok(INSIDE.into())
        }
        Some(workspace) => {
            let real = workspace.resolve(wanted)?;
            workspace
                .root
                .join(&real)
                .is_dir()
                .then(|| format!("{INSIDE}/{}", real.display()))
                .ok_or_else(wrong)
        }
        None => Err(wrong()),
    }
}
