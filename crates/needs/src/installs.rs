//! Reads shell commands that install a package, or fetch one and run it.

use crate::claim::{ANY, Binding, Claim, Index, Search};
use crate::code::Code;
use crate::runner::{Runner, program_name};
use crate::{Ecosystem, Requirement, sources, tables};

/// Options whose value is the next word.
const TAKE_A_VALUE: &[&str] = &[
    "-c",
    "-e",
    "-f",
    "-i",
    "-r",
    "-t",
    "--constraint",
    "--default-index",
    "--directory",
    "--editable",
    "--env-file",
    "--extra",
    "--extra-index-url",
    "--find-links",
    "--group",
    "--index",
    "--index-url",
    "--no-binary",
    "--only-binary",
    "--optional",
    "--prefix",
    "--project",
    "--proxy",
    "--python",
    "--registry",
    "--requirement",
    "--script",
    "--source",
    "--target",
    "--trusted-host",
    "--with-requirements",
];
/// Options whose value is a package.
const NAME_A_PACKAGE: &[&str] = &["--with", "--from", "--package", "-p"];
/// Words that follow an install line in a sentence, or stand for any package in one.
const PROSE: &[&str] = &[
    "a",
    "and",
    "command",
    "dependencies",
    "failed",
    "first",
    "for",
    "from",
    "if",
    "in",
    "into",
    "is",
    "it",
    "my-package",
    "name",
    "on",
    "or",
    "package",
    "package-name",
    "packages",
    "pip",
    "pkg",
    "the",
    "then",
    "to",
    "via",
    "when",
    "will",
    "with",
    "x",
    "your-package",
];

/// Notes what the command installs, and returns the command that it goes on to run, if any.
pub(crate) fn read<'a>(words: &'a [String], code: &mut Code) -> &'a [String] {
    let names: Vec<&str> =
        words.iter().take(4).map(|word| program_name(word).trim_start_matches(['!', '%'])).collect();
    if let ["apt" | "apt-get" | "brew" | "dnf" | "yum" | "conda" | "mamba" | "micromamba", ..] = names[..]
        && names.contains(&"install")
    {
        code.starts.note_packages(words.iter().map(String::as_str));
        return &[];
    }
    let Some((ecosystem, skip, runs)) = installer(&names) else { return words };
    let files = code.requirement_files.len();
    let (mut packages, rest) = read_arguments(&words[skip..], ecosystem, runs, &mut code.requirement_files);
    note_indexes(&words[skip..words.len() - rest.len()], ecosystem, &packages, files, code);
    if runs != Runs::Nothing {
        code.started.extend(packages.iter().map(|package| package.name.clone()));
    }
    // Without `--yes`, npx may mean a command of the project's, whose name is a stranger's package.
    let is_meant = ecosystem == Ecosystem::Python
        || words.iter().any(|word| ["-y", "--yes", "-p", "--package"].contains(&&**word));
    if runs != Runs::Nothing && is_meant || names.starts_with(&["uv", "add"]) {
        code.fetched.extend(packages.iter().map(|package| with_command(package, rest)));
    }
    // The package that has the name of a well-known command, such as `tsc`, can be a stranger's.
    packages.retain(|package| {
        with_command(package, rest).name == package.name
            || !tables::providers(ecosystem, &package.name).is_empty()
    });
    if !packages.is_empty() {
        code.installs.push(packages);
    }
    rest
}

/// The package, or for a well-known command that is started by its name, the package that has it.
fn with_command(package: &Requirement, command: &[String]) -> Requirement {
    let known =
        tables::package_of_command(&package.name).filter(|known| known.ecosystem == package.ecosystem);
    known.filter(|_| command.first() == Some(&package.name)).unwrap_or_else(|| package.clone())
}

/// Knows an installer by a command's first words. The number says how many of them come before its arguments.
fn installer(names: &[&str]) -> Option<(Ecosystem, usize, Runs)> {
    Some(match names {
        ["pip" | "pip3" | "pipx", "install", ..] | ["uv" | "poetry", "add", ..] => {
            (Ecosystem::Python, 2, Runs::Nothing)
        }
        ["uv", "pip" | "tool", "install", ..] | ["-m", "pip", "install", ..] => {
            (Ecosystem::Python, 3, Runs::Nothing)
        }
        [_, "-m", "pip", "install"] => (Ecosystem::Python, 4, Runs::Nothing),
        ["npm" | "pnpm" | "yarn" | "bun", "install" | "i" | "add", ..] => (Ecosystem::Node, 2, Runs::Nothing),
        ["uv" | "poetry", "run", ..] => (Ecosystem::Python, 2, Runs::Command),
        ["uvx", ..] => (Ecosystem::Python, 1, Runs::Package),
        ["uv", "tool", "run", ..] => (Ecosystem::Python, 3, Runs::Package),
        ["pipx", "run", ..] => (Ecosystem::Python, 2, Runs::Package),
        ["npx" | "bunx", ..] => (Ecosystem::Node, 1, Runs::Package),
        _ => return None,
    })
}

/// Returns the packages among an installer's arguments, and the command that follows them.
fn read_arguments<'a>(
    mut rest: &'a [String],
    ecosystem: Ecosystem,
    runs: Runs,
    requirement_files: &mut Vec<String>,
) -> (Vec<Requirement>, &'a [String]) {
    let (mut packages, mut named) = (Vec::new(), false);
    while let Some((word, after)) = rest.split_first() {
        if !word.starts_with('-') && runs != Runs::Nothing {
            // TypeScript runners are all served by Bun.
            let is_runner = Runner::for_program(word.split('@').next().unwrap_or_default()).is_some();
            if runs == Runs::Package && !named && !is_runner {
                packages.extend(package_in(word, ecosystem));
            }
            break;
        }
        let (option, attached) =
            word.split_once('=').map_or((word.as_str(), None), |(option, value)| (option, Some(value)));
        let value = attached.or(after.first().map(String::as_str));
        if NAME_A_PACKAGE.contains(&option) && (option != "-p" || ecosystem == Ecosystem::Node) {
            named |= option != "--with";
            packages.extend(listed(value.unwrap_or_default()).filter_map(|word| package_in(word, ecosystem)));
        } else if matches!(option, "-r" | "--requirement" | "--with-requirements") {
            requirement_files.extend(value.map(String::from));
        } else if !word.starts_with('-') {
            packages.extend(package_in(word, ecosystem));
        }
        let takes_next = attached.is_none()
            && (option != "--script" || runs == Runs::Nothing)
            && (TAKE_A_VALUE.contains(&option) || NAME_A_PACKAGE.contains(&option));
        rest = after.get(usize::from(takes_next)..).unwrap_or_default();
    }
    (packages, rest)
}

/// `--with a,b` names two packages, and `a>=1,<2` one.
fn listed(value: &str) -> impl Iterator<Item = &str> {
    value.split(|c| c == ',' && !value.contains(['<', '>', '=', '[']))
}

/// The package that a word names, unless it is prose or a standard module.
fn package_in(word: &str, ecosystem: Ecosystem) -> Option<Requirement> {
    let word = match ecosystem {
        Ecosystem::Python => &word.trim_end_matches("@latest").replace('@', "=="),
        Ecosystem::Node => word,
    };
    let package = Requirement::parse(ecosystem, word).ok();
    package.filter(|package| !PROSE.contains(&&*package.name) && !package.is_standard_module())
}

/// Notes the indexes among a command's `arguments`. Its files of requirements start at `files` in the code's list.
fn note_indexes(
    arguments: &[String],
    ecosystem: Ecosystem,
    packages: &[Requirement],
    files: usize,
    code: &mut Code,
) {
    let mut names = Vec::from_iter(packages.iter().map(|package| package.name.as_str()));
    // These install whatever the project declares.
    if arguments.iter().any(|word| word == ".") || ecosystem == Ecosystem::Node && names.is_empty() {
        names.push(ANY);
    }
    let (mut search, mut source) = (Search::default(), Vec::new());
    for (at, word) in arguments.iter().enumerate().filter(|(_, word)| word.starts_with('-')) {
        let next = arguments.get(at + 1).map_or("", String::as_str);
        let (option, value) = match word.strip_prefix("-i") {
            Some(attached) if attached.contains("://") => ("-i", attached.trim_start_matches('=')),
            _ => word.split_once('=').unwrap_or((word, next)),
        };
        if let Some(scope) = option.strip_prefix("--").and_then(|option| option.strip_suffix(":registry")) {
            code.claims.extend(sources::registry(Some(scope), value));
        } else if option == "--source" {
            source = vec![Index::new(Some(value), None)];
        } else if ecosystem == Ecosystem::Python || option == "--registry" {
            search.note(option, value);
        }
    }
    code.claims.extend(Claim::new(ecosystem, names.iter().copied(), source, Binding::Pinned));
    code.claims.extend(search.claim(ecosystem, names));
    code.claim_files(&search, files);
}

/// What an installer runs once it has installed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Runs {
    Nothing,
    /// The first word after the options is a program or a script.
    Command,
    /// It is a package too.
    Package,
}

pub(crate) fn is_prose(word: &str) -> bool {
    PROSE.contains(&word)
}

/// The words of an install line that stands in a sentence, up to where the sentence goes on.
pub(crate) fn until_prose(mut words: Vec<String>) -> Vec<String> {
    let goes_on = words.iter().skip(2).position(|word| PROSE.contains(&word.as_str()));
    words.truncate(goes_on.map_or(words.len(), |at| at + 2));
    if let Some(last) = words.iter().position(|word| word.ends_with(['.', ',', ':'])) {
        words.truncate(last + 1);
        words[last].pop();
    }
    words
}
