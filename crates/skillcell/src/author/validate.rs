//! Checks skills as their author would want before publishing.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use skillcell_format::{MAX_MANIFEST_BYTES, strict};

use crate::catalog::{Skill, manifest_file, manifests_under};
use crate::disk::follow;
use crate::error::{At, Error, ErrorCode, Result};
use crate::task::blocking;

const MAX_SNIPPET_CHARACTERS: usize = 200;

/// How one skill stands against the standard.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Validation {
    /// Its folder.
    #[serde(serialize_with = "crate::catalog::lossy")]
    pub path: PathBuf,
    /// Whether no problem is an error.
    pub valid: bool,
    /// What is left, after any repair.
    pub problems: Vec<ValidationProblem>,
    /// What was repaired.
    pub fixed: Vec<ValidationProblem>,
}

/// One fault in a skill.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ValidationProblem {
    /// Whether it breaks the standard.
    pub severity: Severity,
    /// Its path in the skill.
    pub file: String,
    /// From 1.
    pub line: usize,
    /// That line, cut if it is long.
    pub snippet: String,
    /// What is wrong.
    pub message: String,
    /// Whether it can be repaired with no change of meaning.
    pub fixable: bool,
}

/// The kinds of [`ValidationProblem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// It breaks the standard.
    Error,
    /// It may keep the skill from working.
    Warning,
}

impl ValidationProblem {
    pub(super) fn warning(file: &str, text: &str, line: usize, message: impl Into<String>) -> Self {
        let snippet = text
            .lines()
            .nth(line.saturating_sub(1))
            .unwrap_or_default()
            .chars()
            .take(MAX_SNIPPET_CHARACTERS)
            .collect();
        Self {
            severity: Severity::Warning,
            file: file.into(),
            line,
            snippet,
            message: message.into(),
            fixable: false,
        }
    }

    fn error(self, fixable: bool) -> Self {
        Self { severity: Severity::Error, fixable, ..self }
    }
}

impl super::Author {
    /// Checks the skill in a folder, or every skill under it. With `fix`, it first makes the safe repairs.
    pub async fn validate(&self, path: &Path, fix: bool) -> Result<Vec<Validation>> {
        let (author, path) = (self.clone(), follow(&self.host.expand(path, &self.host.cwd)).end);
        blocking(move || {
            let own = if path.is_file() { Some(path.clone()) } else { manifest_file(&path) };
            let manifests = own.map_or_else(|| manifests_under(&path), |own| vec![own]);
            if manifests.is_empty()
                || manifests.iter().any(|file| !skillcell_format::is_manifest_name(&name_of(file)))
            {
                let message = format!("There is no SKILL.md at or under {}.", path.display());
                return Err(Error::new(
                    ErrorCode::SkillNotFound,
                    message,
                    "Name a skill's folder, or a folder with skills in it.",
                ));
            }
            manifests.into_iter().map(|manifest| author.validate_one(manifest, fix)).collect()
        })
        .await
    }

    fn validate_one(&self, mut manifest: PathBuf, fix: bool) -> Result<Validation> {
        let folder = manifest.parent().unwrap_or(&manifest).to_owned();
        let (mut problems, mut fixed) = (manifest_problems(&manifest, &name_of(&folder)), Vec::new());
        if fix && problems.iter().any(|problem| problem.fixable) {
            if let Some(bytes) = strict::repaired(&fs::read(&manifest).at(&manifest)?, &name_of(&folder)) {
                let real = follow(&manifest).end;
                let fill = |file: &mut fs::File| {
                    file.write_all(&bytes).and_then(|()| file.set_permissions(real.metadata()?.permissions()))
                };
                crate::disk::replace(&real, fill).at(&real)?;
            }
            if is_misnamed(&manifest) {
                fs::rename(&manifest, folder.join("SKILL.md")).at(&manifest)?;
                manifest = folder.join("SKILL.md");
            }
            fixed = std::mem::replace(&mut problems, manifest_problems(&manifest, &name_of(&folder)));
            fixed.retain(|problem| problem.fixable);
        }
        match Skill::at(&folder, &name_of(&folder)).and_then(|skill| super::content::problems(self, &skill)) {
            Ok(more) => problems.extend(more),
            Err(error) if problems.iter().all(|problem| problem.severity != Severity::Error) => problems
                .push(ValidationProblem::warning(&name_of(&manifest), "", 1, error.message).error(false)),
            Err(_) => {}
        }
        let valid = problems.iter().all(|problem| problem.severity != Severity::Error);
        Ok(Validation { path: folder, valid, problems, fixed })
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The standard's validator takes the lower-case name too.
fn is_misnamed(manifest: &Path) -> bool {
    !["SKILL.md", "skill.md"].contains(&&*name_of(manifest)) && !manifest.with_file_name("SKILL.md").exists()
}

fn manifest_problems(manifest: &Path, folder: &str) -> Vec<ValidationProblem> {
    let (file, mut bytes) = (name_of(manifest), Vec::new());
    let opened = if manifest.is_file() {
        fs::File::open(manifest)
    } else {
        Err(std::io::Error::other("it is not a file"))
    };
    if let Err(cause) = opened.and_then(|opened| opened.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut bytes))
    {
        return vec![
            ValidationProblem::warning(&file, "", 1, format!("It cannot be read: {cause}.")).error(false),
        ];
    }
    let text = skillcell_format::decode(&bytes);
    let faults = strict::faults(&bytes, folder).into_iter().map(|fault| {
        match ValidationProblem::warning(&file, &text, fault.line, fault.message) {
            problem if fault.is_violation => problem.error(fault.is_fixable),
            problem => problem,
        }
    });
    is_misnamed(manifest)
        .then(|| ValidationProblem::warning(&file, &text, 1, "The file must be called SKILL.md.").error(true))
        .into_iter()
        .chain(faults)
        .collect()
}
