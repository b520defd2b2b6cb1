//! The commands for a skill's author, `new`, `validate` and `pack`, and also `completions` and `manual`.

use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde_json::json;
use skillcell::{Error, ErrorCode, Result, Runtime, Severity, ValidationProblem};
use skillcell_format::printable_line;

use crate::args::Cli;
use crate::display::{Display, note};

pub fn new(runtime: &Runtime, folder: PathBuf, display: Display) -> Result<()> {
    let made = runtime.new_skill(&folder)?;
    let (name, path) = (made.file_name().unwrap_or_default().to_string_lossy(), made.to_string_lossy());
    display.show(&json!({ "name": name, "path": path }), || {
        let folder = folder.display();
        format!("Made {path}. Try it:\n  skillcell validate {folder}\n  skillcell --skills {folder} run {name} scripts/main.py --yes\n")
    })
}

pub async fn validate(runtime: &Runtime, paths: Vec<PathBuf>, fix: bool, display: Display) -> Result<i32> {
    let mut skills = Vec::new();
    for path in paths {
        skills.extend(if fix {
            runtime.validate_and_fix(path).await?
        } else {
            runtime.validate(path).await?
        });
    }
    let valid = skills.iter().filter(|skill| skill.valid).count();
    display.show(&json!({ "valid": valid == skills.len(), "skills": skills }), || {
        let here = std::env::current_dir().unwrap_or_default();
        let mut text = String::new();
        for skill in &skills {
            let folder = skill.path.strip_prefix(&here).unwrap_or(&skill.path);
            let file = |problem: &ValidationProblem| {
                printable_line(&folder.join(&problem.file).to_string_lossy()).into_owned()
            };
            text.extend(skill.fixed.iter().map(|problem| {
                format!("fixed: {}:{}: {}\n", file(problem), problem.line, printable_line(&problem.message))
            }));
            text.extend(skill.problems.iter().map(|problem| render(problem, &file(problem))));
        }
        let problems = || skills.iter().flat_map(|skill| &skill.problems);
        let warnings = problems().filter(|problem| problem.severity == Severity::Warning).count();
        text += &format!("Valid skills: {valid} of {}. Warnings: {warnings}.", skills.len());
        match problems().filter(|problem| problem.fixable).count() {
            0 => text + "\n",
            count => format!("{text} Errors that `--fix` repairs: {count}.\n"),
        }
    })?;
    Ok(i32::from(valid < skills.len()))
}

fn render(problem: &ValidationProblem, file: &str) -> String {
    let level = if problem.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let line = printable_line(&problem.snippet.replace('\t', "    ")).into_owned();
    let marked = AnnotationKind::Primary.span(line.len() - line.trim_start().len()..line.len());
    let snippet = Snippet::source(&line).line_start(problem.line).path(file).annotation(marked);
    Renderer::plain().render(&[level.primary_title(printable_line(&problem.message)).element(snippet)])
        + "\n\n"
}

pub async fn pack(runtime: &Runtime, skill: &str, output: Option<PathBuf>, display: Display) -> Result<()> {
    let packed = runtime.pack(skill, output).await?;
    if !display.json {
        for text in &packed.notes {
            note("warning", text);
        }
    }
    display.show(&packed, || {
        format!("Wrote {}. Files: {}. Digest: {}\n", packed.path.display(), packed.files, packed.digest)
    })
}

pub fn completions(shell: clap_complete::Shell, display: Display) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::grammar(), "skillcell", &mut script);
    let script = String::from_utf8_lossy(&script);
    display.show(&json!({ "script": script }), || script.to_string())
}

pub fn manual(folder: &Path) -> Result<()> {
    clap_mangen::generate_to(Cli::grammar(), folder).map_err(|cause| {
        let message = format!("Cannot write to {}: {cause}.", folder.display());
        Error::new(ErrorCode::StorageFailed, message, "Name a folder that exists.")
    })
}
