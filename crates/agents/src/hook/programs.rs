//! What well-known programs do with their arguments.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;

use super::word::{Scope, Word};

const SHELLS: &str = "bash dash ksh sh zsh";
const INTERPRETERS: &str =
    "Rscript java julia lua node nodejs osascript perl php pwsh pypy python ruby swift ts-node tsx";
const LAUNCHERS: &str =
    "bun bunx cargo deno dotnet go gradle just make mvn npm npx pip pip3 pipx pnpm poetry pytest uv uvx yarn";
const HANDLERS: &str = ": [ apply_patch awk base64 basename bat break cat cd chmod chown cmp code column comm continue cp curl cut date
    diff dirname dos2unix du echo egrep exit false fd fgrep file gh git grep gzip head hexdump install jq kill less ln ls md5sum
    mkdir mktemp more mv nano nl od paste patch popd printenv printf ps pushd pwd read readlink realpath return rg rm rmdir
    rsync sed set sha1sum sha256sum shasum shift sleep sort stat strings tac tail tar tee test touch tr tree true type uname uniq
    unset unzip vi vim wait wc which xxd yq zip";
const LINTERS: &str = "bandit biome black codespell compileall eslint flake8 isort json.tool markdownlint mypy pre-commit prettier
    py_compile pyflakes pylint pyright ruff semgrep shellcheck shfmt skills-ref tsc";
/// Code that names a file and has none of these only reads or writes it.
const LOADERS: &str =
    "$( exec Popen execSync import( importlib os.system require( runpy spawn subprocess sys.path system(";
const CODE_EXTENSIONS: &str = "R bash cjs cts jar jl js lua mjs mts php pl ps1 py r rb sh swift ts tsx zsh";
/// Each starts the rest of its command. Beside it are those of its options that take a value.
const WRAPPERS: [(&str, &str); 11] = [
    ("builtin", ""),
    ("command", ""),
    ("env", "-C -u --chdir --unset"),
    ("exec", "-a"),
    ("nice", "-n"),
    ("nohup", ""),
    ("setsid", ""),
    ("stdbuf", "-e -i -o"),
    ("time", "-f -o"),
    ("timeout", "-k -s --kill-after --signal"),
    ("xargs", "-I -L -P -a -d -n -s"),
];
/// With these a model could approve for itself, or take the hook away.
pub(crate) const USERS_OWN: [&str; 9] =
    ["approve", "connect", "console", "decline", "disconnect", "review", "secret", "serve", "token"];

/// What a program does with a file that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// An interpreter that also takes a line of its own language after `-c`.
    Shell,
    /// It runs its first operand.
    Interpreter,
    /// It runs code that any argument, or its folder, leads to.
    Launcher,
    /// It runs the code in the calling shell itself.
    Sourcing,
    /// It reads, copies, changes or names a file, and never runs it.
    Handler,
    Unknown,
}

pub(super) fn is_among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// Of the program that the first word names.
pub(super) fn kind(words: &[Word]) -> Kind {
    let name = words[0].name();
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    match name {
        "." | "eval" | "source" => Kind::Sourcing,
        "awk" | "gawk" if words.iter().any(|word| word.text == "-f") => Kind::Interpreter,
        "find" => match words.iter().position(|word| is_among("-exec -execdir -ok -okdir", &word.text)) {
            Some(at) if words.get(at + 1).is_some_and(|word| !is_among(HANDLERS, word.name())) => {
                Kind::Unknown
            }
            _ => Kind::Handler,
        },
        _ if is_among(HANDLERS, name) || is_among(LINTERS, name) || only_checks(unversioned, &words[1..]) => {
            Kind::Handler
        }
        _ if is_among(SHELLS, name) => Kind::Shell,
        _ if is_among(INTERPRETERS, unversioned) => Kind::Interpreter,
        _ if is_among(LAUNCHERS, name) => Kind::Launcher,
        _ => Kind::Unknown,
    }
}

/// Whether a program that can run code is used to check or edit a file.
fn only_checks(program: &str, arguments: &[Word]) -> bool {
    let words = Vec::from_iter(arguments.iter().take(3).map(|word| word.text.as_str()));
    match (program, &words[..]) {
        ("python", ["-m", tool, ..])
        | ("uv" | "poetry" | "pipx", ["run", tool, ..])
        | ("npx", ["-y" | "--yes", tool, ..])
        | ("npx" | "bunx" | "uvx", [tool, ..]) => {
            is_among(LINTERS, tool.split('@').next().unwrap_or_default())
        }
        ("sudo", [tool, ..]) => is_among(HANDLERS, tool),
        ("node", ["--check" | "-c", ..]) => true,
        ("perl", [option, ..]) => ["-i", "-p", "-n"].iter().any(|start| option.starts_with(start)),
        (_, ["-n", ..]) => is_among(SHELLS, program),
        _ => false,
    }
}

/// Whether a word for an interpreter is a path, or code that may load a file which it names.
pub(super) fn may_load(word: &Word) -> bool {
    !word.text.contains('(') || LOADERS.split_whitespace().any(|loader| word.text.contains(loader))
}

/// Whether the path is a script or a program, or a pattern that may match one.
pub(super) fn is_code(path: &Path) -> bool {
    match path.extension().map(|extension| extension.to_string_lossy()) {
        Some(extension) => is_among(CODE_EXTENSIONS, &extension),
        None => {
            path.ends_with("*")
                || path.with_extension("js").is_file()
                || path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        }
    }
}

/// The real program and its arguments in a command such as `timeout 5 env A=b python a.py`. It is empty if there is none.
/// What the wrappers change is applied to `scope`.
pub(super) fn unwrap<'a>(mut words: &'a [Word], scope: &mut Rc<Scope>) -> &'a [Word] {
    while let Some((first, rest)) = words.split_first()
        && let Some((wrapper, valued)) = WRAPPERS.iter().find(|(name, _)| *name == first.name())
    {
        // With no environment, skillcell would not find its state.
        if *wrapper == "env"
            && rest.first().is_some_and(|word| is_among("- -i --ignore-environment", &word.text))
        {
            break;
        }
        words = rest;
        while let Some((word, rest)) = words.split_first() {
            match (*wrapper, word.text.as_str(), word.as_assignment()) {
                ("command", "-v" | "-V", _) => return &[],
                ("env", _, Some((name, value))) => {
                    let scope = Rc::make_mut(scope);
                    scope.set(name, value);
                    scope.exported.insert(name.into());
                }
                ("env", "-C" | "--chdir", _) if !rest.is_empty() => {
                    Rc::make_mut(scope).change_folder(&rest[0])
                }
                (_, option, _) if option.starts_with('-') => {}
                _ => break,
            }
            words = rest.get(usize::from(is_among(valued, &word.text))..).unwrap_or_default();
        }
        if *wrapper == "timeout" {
            words = words.get(1..).unwrap_or_default();
        }
    }
    words
}

/// What an interpreter is to run.
pub(super) enum Source<'a> {
    File(&'a Word),
    Text(&'a Word),
    Module,
    Input,
}

pub(super) fn source_of(kind: Kind, arguments: &[Word]) -> Source<'_> {
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        let (text, is_shell) = (word.text.as_str(), kind == Kind::Shell);
        let is_short = text.starts_with('-') && !text.starts_with("--");
        match text {
            "-" => break,
            "-s" if is_shell => break,
            "-m" if !is_shell => return Source::Module,
            _ if is_shell && is_short && text.contains('c')
                || !is_shell && is_among("-c -e -p --eval", text) =>
            {
                return words.find(|word| !word.text.starts_with('-')).map_or(Source::Input, Source::Text);
            }
            _ if is_among("-W -X -r --import --require", text)
                || is_shell && is_short && text.ends_with('o') =>
            {
                words.next();
            }
            _ if !text.starts_with('-') => return Source::File(word),
            _ => {}
        }
    }
    Source::Input
}

/// The word, among skillcell's arguments, that only the user may give it.
pub(super) fn users_own(arguments: &[Word]) -> Option<&str> {
    let ours =
        Vec::from_iter(arguments.iter().map(|word| word.text.as_str()).take_while(|word| *word != "--"));
    let is_value = |at: usize| at > 0 && is_among("--backend --config --skills", ours[at - 1]);
    let at = (0..ours.len()).find(|at| !ours[*at].starts_with('-') && !is_value(*at))?;
    let (command, runs) = (ours[at], is_among("exec mcp prepare run", ours[at]));
    let only_shows = ours.iter().any(|word| is_among("--dry-run --help -h", word))
        || is_among("secret token", command) && ours.get(at + 1) == Some(&"list");
    if USERS_OWN.contains(&command) && !only_shows {
        return Some(command);
    }
    let approves = |word: &&str| *word == "--yes" || word.starts_with("-y") || word.starts_with("--config");
    ours.into_iter().find(|word| runs && approves(word))
}
