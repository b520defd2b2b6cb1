//! Warnings about what is in a skill: dead links, scripts that do not parse, and undeclared packages.

use std::process::Stdio;

use pulldown_cmark::{Event, Parser, Tag};
use skillcell_format::{Entry, Lookup, RelPath, Tree};

use super::ValidationProblem;
use crate::catalog::Skill;
use crate::environment::Finder;
use crate::error::Result;
use crate::host::Host;
use crate::needs::{Ecosystem, javascript_fault, tables};
use crate::runner::Runner;
use crate::text::pattern;

const MAX_FILE_BYTES: u64 = 2 << 20;
/// Prints the number, line and fault of each file that does not compile. It runs none of them.
const COMPILE: &str = "
import sys
for number, path in enumerate(sys.argv[1:]):
    try:
        compile(open(path, 'rb').read(), path, 'exec')
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        print(number, getattr(error, 'lineno', None) or 1, getattr(error, 'msg', 'it is not Python'))
";

pub(super) fn problems(author: &super::Author, skill: &Skill) -> Result<Vec<ValidationProblem>> {
    let bundle = author.skills.bundle_alone(&author.who, skill)?;
    let host = author.host.distrusting(&skill.folder);
    let (snapshot, mut problems, mut python) = (&bundle.snapshot, Vec::new(), Vec::new());
    let read = |path: &RelPath| {
        skillcell_format::decode(&snapshot.read(path, MAX_FILE_BYTES).unwrap_or_default()).into_owned()
    };
    let unparsed = |path: &RelPath, line, why: &str| {
        ValidationProblem::warning(path.as_str(), &read(path), line, format!("This does not parse: {why}."))
    };
    for (path, entry) in snapshot.tree.entries() {
        match (entry, snapshot.tree.follow(path)) {
            (Entry::Link(_), Lookup::Outside | Lookup::Missing) => problems.push(ValidationProblem::warning(
                path.as_str(),
                "",
                1,
                "This link leads to nothing in the skill, so a sandbox lacks it.",
            )),
            (Entry::File { size: ..=MAX_FILE_BYTES, .. }, _) if path.extension() == "md" => {
                problems.extend(dead_links(&snapshot.tree, path, &read(path)))
            }
            // Templates are often not valid until they are filled in.
            (Entry::File { size: ..=MAX_FILE_BYTES, .. }, _)
                if !pattern!("(?i)template").is_match(path.folder()) =>
            {
                match Runner::of(path, &snapshot.read(path, 256).unwrap_or_default()) {
                    Some(Runner::Python) => python.push(path),
                    Some(Runner::Bash) => problems
                        .extend(bash_fault(&host, &read(path)).map(|(line, why)| unparsed(path, line, &why))),
                    Some(Runner::Node | Runner::Bun) => problems.extend(
                        javascript_fault(&read(path))
                            .map(|line| unparsed(path, line, "the first fault is here")),
                    ),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    let pythons = if python.is_empty() { Vec::new() } else { Finder::here(&host).pythons() };
    if let Some(mut command) = pythons.first().and_then(|newest| host.program(&newest.program.path).ok()) {
        let said = command
            .args(["-IS", "-Wignore", "-c", COMPILE])
            .args(python.iter().map(|path| snapshot.files().join(path)))
            .output();
        let said =
            String::from_utf8_lossy(&said.map(|output| output.stdout).unwrap_or_default()).into_owned();
        let faults = pattern!(r"(?m)^(\d+) (\d+) (.*)$").captures_iter(&said);
        problems.extend(faults.filter_map(|found| {
            Some(unparsed(python.get(found[1].parse::<usize>().ok()?)?, found[2].parse().ok()?, &found[3]))
        }));
    } else if let Some(first) = python.first() {
        problems.push(ValidationProblem::warning(
            first.as_str(),
            "",
            1,
            "Python is not installed, so its scripts were not checked.",
        ));
    }
    for (path, key, is_known) in bundle.needs.undeclared() {
        let (ecosystem, name, home) = match key.strip_prefix("npm:") {
            Some(name) => (Ecosystem::Node, name, "package.json"),
            None => (Ecosystem::Python, &*key, "requirements.txt or a `# /// script` block"),
        };
        let is_it = |module: &str| {
            module == name || tables::providers(ecosystem, module).iter().any(|package| package.name == name)
        };
        let imports_it = |line: &str| {
            pattern!("import|require|from").is_match(line)
                && line
                    .split(|c: char| " '\"(),;".contains(c))
                    .any(|word| is_it(word) || word.split(['.', '/']).next().is_some_and(is_it))
        };
        let (text, what) = (read(path), if is_known { "needs the package" } else { "imports" });
        let message =
            format!("This {what} `{name}`, which the skill does not declare. Name the package in {home}.");
        problems.push(ValidationProblem::warning(
            path.as_str(),
            &text,
            text.lines().position(imports_it).unwrap_or_default() + 1,
            message,
        ));
    }
    Ok(problems)
}

/// Agents read a path from the top of the skill, and Markdown viewers from the file, so either will do.
fn dead_links(tree: &Tree, file: &RelPath, text: &str) -> Vec<ValidationProblem> {
    let dead = Parser::new(text).into_offset_iter().filter_map(|(event, span)| {
        let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else {
            return None;
        };
        let target = percent_encoding::percent_decode_str(dest_url.split(['#', '?']).next()?)
            .decode_utf8_lossy()
            .replace("{baseDir}/", "");
        let exists = |folder| {
            RelPath::within(folder, &target)
                .is_some_and(|path| matches!(tree.follow(&path), Lookup::File(_) | Lookup::Folder))
        };
        let is_local = !pattern!(r"^$|^[A-Za-z][\w+.-]*:|^/|^\.+/?$|[{<$@]").is_match(&target);
        let line = text[..span.start].matches('\n').count() + 1;
        (is_local && !exists(file.folder()) && !exists("")).then(|| {
            ValidationProblem::warning(
                file.as_str(),
                text,
                line,
                format!("The link to `{target}` leads to no file of the skill."),
            )
        })
    });
    dead.take(100).collect()
}

/// With `-n`, Bash reads and runs nothing.
fn bash_fault(host: &Host, text: &str) -> Option<(usize, String)> {
    let mut command = host.program("bash").ok()?;
    command.args(["-O", "extglob", "-n"]).env_clear().env("PATH", skillcell_sandbox::SYSTEM_PATH);
    let mut bash = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().ok()?;
    let (mut input, script) = (bash.stdin.take()?, text.replace("\r\n", "\n"));
    std::thread::spawn(move || std::io::Write::write_all(&mut input, script.as_bytes()));
    let output = bash.wait_with_output().ok().filter(|output| !output.status.success())?;
    let said = String::from_utf8_lossy(&output.stderr);
    let found = pattern!(r"line (\d+): (.*)").captures(&said)?;
    Some((found[1].parse::<usize>().ok()?.min(text.lines().count()), found[2].into()))
}
