//! What a piece of code says about its needs, before any of it is looked up.

use std::collections::BTreeSet;

use crate::claim::{ANY, Claim, Search};
use crate::project::ProjectUse;
use crate::runner::{Runner, program_name};
use crate::shell::{self, Command};
use crate::starts::{Starts, has_cjk};
use crate::{Ecosystem, Requirement, installs, operands, sources, syntax, tables};
use skillcell_format::pattern;

/// How far code inside a command inside code is followed.
const MAX_NESTING: u8 = 3;
/// How many files of requirements one command is taken to name.
const MAX_FILES: usize = 32;

/// What one piece of code imports, installs, starts and names.
#[derive(Debug, Default)]
pub(crate) struct Code {
    pub imports: Vec<Import>,
    /// One list for each install line.
    pub installs: Vec<Vec<Requirement>>,
    /// The packages that it names for one command, as `uvx` takes them, or adds to a project with uv.
    pub fetched: Vec<Requirement>,
    /// Packages that it may load without an import: the first of a list that it tries in turn, or a module's library.
    pub may_load: Vec<Requirement>,
    pub project: ProjectUse,
    /// The modules that it starts with `python -m`.
    modules_run: BTreeSet<String>,
    /// Every word that it starts as a program.
    pub started: BTreeSet<String>,
    pub starts: Starts,
    /// The shell functions that it defines.
    pub functions: BTreeSet<String>,
    /// What it tests for with `command -v`, and can do without.
    pub probes: BTreeSet<String>,
    pub uses_python: bool,
    pub uses_node: bool,
    /// Words that may be paths of scripts that it starts.
    pub mentions: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    /// Whether it edits Python's search path, and so can import from anywhere in the skill.
    pub edits_path: bool,
    /// Whether it loads code, or hands an interpreter code, that is not to be seen here.
    pub opaque: bool,
    /// Files of requirements that it installs from.
    pub requirement_files: Vec<String>,
    /// What its install lines say about indexes.
    pub claims: Vec<Claim>,
    /// The same for all the packages in a file of requirements, by the word that names the file.
    pub file_claims: Vec<(String, Claim)>,
    typescript: bool,
    nesting: u8,
}

/// One import of a module.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Import {
    pub ecosystem: Ecosystem,
    /// As written, such as `a.b`, `..c` or `./d.js`.
    pub module: String,
    /// False inside a function, a condition or a `try`.
    pub required: bool,
}

impl Code {
    pub fn of(runner: &Runner, text: &str) -> Self {
        let mut code = Self::default();
        code.read(runner, text);
        code.starts.follow_variables(&code.probes, &code.functions);
        code
    }

    pub fn read(&mut self, runner: &Runner, text: &str) {
        if self.nesting == MAX_NESTING {
            return;
        }
        self.nesting += 1;
        self.typescript |= *runner == Runner::Bun;
        self.note_runner(runner);
        self.starts.has_cjk |= has_cjk(text);
        match runner {
            Runner::Python => {
                syntax::python(text, self);
                self.edits_path |= text.contains("sys.path");
                self.add_implied(text);
            }
            Runner::Node | Runner::Bun => syntax::javascript(text, self),
            Runner::Bash => self.read_shell(text),
            Runner::Other(program, _) => self.starts.note_any_start(program),
        }
        self.nesting -= 1;
    }

    fn note_runner(&mut self, runner: &Runner) {
        self.uses_python |= *runner == Runner::Python;
        self.uses_node |= *runner == Runner::Node;
    }

    fn read_shell(&mut self, text: &str) {
        for found in pattern!(r"\$\{?([A-Z][A-Z0-9_]+)").captures_iter(text) {
            self.note_variable(&found[1]);
        }
        let (installs, files, script) =
            (self.installs.len(), self.requirement_files.len(), shell::parse(text));
        for command in &script.commands {
            self.note_command(command);
        }
        for (variable, value) in &script.values {
            self.starts.note_value(variable, value);
            if let Some((_, inner)) = value.split_once("$(") {
                self.read(&Runner::Bash, &format!(": $({inner}"));
            }
        }
        let demands = BTreeSet::from_iter(script.demands());
        self.probes.extend(script.probes.into_iter().filter(|name| !demands.contains(name)));
        self.started.extend(demands);
        self.starts.forget_functions(&script.functions, text);
        self.functions.extend(script.functions);
        self.note_index_settings(text, installs, files);
    }

    /// Applies what shell text sets to its install lines and files, which start at these places in the lists.
    fn note_index_settings(&mut self, text: &str, installs: usize, files: usize) {
        if self.installs.len() == installs && self.requirement_files.len() == files {
            return;
        }
        for ecosystem in [Ecosystem::Python, Ecosystem::Node] {
            let packages =
                self.installs[installs..].iter().flatten().filter(|package| package.ecosystem == ecosystem);
            let names = packages.map(|package| package.name.as_str());
            self.claims.extend(sources::in_shell(text, ecosystem).claim(ecosystem, names));
        }
        self.claim_files(&sources::in_shell(text, Ecosystem::Python), files);
    }

    /// Notes the indexes for the files of requirements from this place on.
    pub fn claim_files(&mut self, search: &Search, from: usize) {
        if let Some(claim) = search.claim(Ecosystem::Python, [ANY]) {
            let files = self.requirement_files[from..].iter().take(MAX_FILES);
            self.file_claims.extend(files.map(|word| (word.clone(), claim.clone())));
        }
    }

    /// How many names it holds.
    pub fn size(&self) -> usize {
        let sets = [&self.started, &self.functions, &self.probes, &self.mentions, &self.secrets, &self.hosts];
        let claims = self.claims.iter().chain(self.file_claims.iter().map(|(_, claim)| claim));
        self.imports.len()
            + self.starts.size()
            + self.requirement_files.len()
            + self.fetched.len()
            + self.may_load.len()
            + self.installs.iter().map(Vec::len).sum::<usize>()
            + sets.map(BTreeSet::len).iter().sum::<usize>()
            + claims.map(Claim::size).sum::<usize>()
    }

    /// The package of a well-known command, if this import stands for starting that with `python -m`.
    pub fn tool_run_as(&self, import: &Import) -> Option<Requirement> {
        let module = self.modules_run.get(&import.module)?;
        let tool = tables::package_of_command(if module == "build" { "pyproject-build" } else { module });
        tool.filter(|tool| tool.ecosystem == Ecosystem::Python)
    }

    pub fn needs_bun(&self) -> bool {
        self.typescript
            || self.started.iter().any(|program| Runner::for_program(program) == Some(Runner::Bun))
    }

    pub fn import(&mut self, ecosystem: Ecosystem, module: String, required: bool) {
        // Code in a command may never be reached.
        self.imports.push(Import { ecosystem, module, required: required && self.nesting == 1 });
    }

    fn add_implied(&mut self, text: &str) {
        let modules: BTreeSet<String> = self
            .imports
            .iter()
            .filter_map(|import| Some(import.module.split('.').next()?.to_owned()))
            .collect();
        let libraries = tables::LIBRARIES.iter().filter(|(module, _)| modules.contains(*module));
        self.may_load
            .extend(libraries.flat_map(|(_, package)| Requirement::parse(Ecosystem::Python, package)));
        for (library, evidence, implied) in tables::IMPLIED_MODULES {
            if modules.contains(*library) && text.contains(evidence) {
                self.import(Ecosystem::Python, (*implied).into(), false);
            }
        }
    }

    pub fn note_command(&mut self, command: &Command) {
        let installer = command.words.first().map_or("", |word| program_name(word));
        self.uses_python |= matches!(installer, "pip" | "pip3" | "uv" | "uvx");
        self.uses_node |= matches!(installer, "npm" | "npx");
        self.project.note(&command.words);
        let words = installs::read(&command.words, self);
        let Some((first, arguments)) = words.split_first() else { return };
        let program = program_name(first);
        self.started.insert(program.to_owned());
        self.started.extend(operands::wrapped_program(words).map(|word| program_name(word).to_owned()));
        self.starts.note_command(words);
        for word in words {
            self.note_addresses(word);
        }
        for (_, inner) in words.iter().filter_map(|word| word.split_once("$(")) {
            self.read(&Runner::Bash, &format!(": $({inner}"));
        }
        // Text that only prints a command does not start it.
        if matches!(program, "echo" | "printf") {
            for word in arguments {
                self.note_advice(word);
            }
            return;
        }
        let before = self.mentions.len();
        self.mentions.extend(words.iter().filter(|word| has_script_extension(word)).cloned());
        if first.contains('/') {
            self.mentions.insert(first.clone());
        }
        let names_script = self.mentions.len() > before;
        match (Runner::for_program(program), command.input.as_deref()) {
            (Some(runner), input) => self.note_interpreter(&runner, arguments, input, names_script),
            (None, Some(input)) if matches!(program, "cat" | "tee") => self.note_written_file(input),
            (None, _) => {}
        }
    }

    /// Follows the code that an interpreter is given: as a module, inline, as a script, or on its input.
    fn note_interpreter(
        &mut self,
        runner: &Runner,
        arguments: &[String],
        input: Option<&str>,
        names_script: bool,
    ) {
        self.note_runner(runner);
        let is_other_option = |word: &&String| {
            word.starts_with('-') && !["-c", "-e", "-p", "--eval", "-m"].contains(&word.as_str())
        };
        match Vec::from_iter(arguments.iter().skip_while(is_other_option))[..] {
            [flag, module, ..] if flag == "-m" && *runner == Runner::Python => {
                self.import(Ecosystem::Python, module.clone(), false);
                self.modules_run.insert(module.clone());
            }
            [flag, inline, ..] if flag.starts_with('-') && (*runner != Runner::Bash || flag == "-c") => {
                self.read(runner, inline)
            }
            [script, ..] if !names_script && input.is_none() => _ = self.mentions.insert(script.clone()),
            _ => match input {
                Some(input) => self.read(runner, input),
                None => self.opaque |= !names_script,
            },
        }
    }

    /// For text such as that of `cat > script.py <<EOF`, which a later command runs.
    fn note_written_file(&mut self, text: &str) {
        if text.contains("import ") || text.contains("require(") {
            let is_javascript = pattern!(r#"require\(|from ['"]"#).is_match(text);
            self.read(if is_javascript { &Runner::Node } else { &Runner::Python }, text);
        }
    }

    /// Install lines in a message or a comment, such as "missing; run pip install pillow".
    pub fn note_advice(&mut self, text: &str) {
        for line in text.lines().filter(|line| line.contains("install")) {
            if let Some(found) = pattern!(r#"\b(pip3?|npm) install [^`\\(){}]*"#).find(line) {
                let command = shell::commands(found.as_str()).into_iter().next().unwrap_or_default();
                installs::read(&installs::until_prose(command.words), self);
            }
            if let Some(found) = pattern!(r"\b(?:apt|apt-get|brew|dnf) install ([\w .+=-]+)").captures(line) {
                let words = found[1].split(' ').take_while(|word| !installs::is_prose(word));
                self.starts.note_packages(words.map(|word| word.trim_end_matches('.')));
            }
        }
    }

    pub fn note_variable(&mut self, name: &str) {
        if pattern!(r"^[A-Z0-9_]*(API_?KEY|_KEY|_TOKEN|SECRET|PASSWORD|_PAT)$").is_match(name)
            && !name.starts_with('_')
        {
            self.secrets.insert(name.to_owned());
        }
    }

    pub fn note_addresses(&mut self, word: &str) {
        if !word.starts_with("http") {
            return;
        }
        let address = pattern!(r"^https?://([a-z0-9-]+(\.[a-z0-9-]+)+(:\d+)?)(/|\?|$)");
        let Some(found) = address.captures(word) else { return };
        // These name examples and XML namespaces, which nobody fetches.
        if !pattern!(
            r"(^|\.)(example\.(com|org|net)|w3\.org|purl\.org|schema\.org|json-schema\.org)$|^schemas\."
        )
        .is_match(&found[1])
        {
            self.hosts.insert(found[1].to_owned());
        }
    }
}

pub(crate) fn has_script_extension(word: &str) -> bool {
    word.rsplit_once('.').is_some_and(|(_, end)| Runner::for_extension(end).is_some())
}
