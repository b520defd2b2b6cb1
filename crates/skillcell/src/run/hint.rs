//! Reads a script's complaints, and says what would get it further.

use std::collections::BTreeSet;

use skillcell_format::{Lookup, RelPath};

use crate::environment::Toolchain;
use crate::needs::{
    Ecosystem, KnownProgram, Needs, ProgramSpec, Requirement, normal_python_name, operands, shell, tables,
};
use crate::plan::{Action, Plan};
use crate::text::{pattern, run_again_with};

/// How much of the end of each stream is read.
const TAIL_LINES: usize = 40;
pub(super) const NO_NETWORK: &str = "A sandbox reaches only the hosts that the user has granted, and only by TCP. Its loopback is its own, and a server that another run started is on it only if both runs have `--keep` (as a tool: `keep`).";
const BRING_OUTSIDE: &str = "A skill has such files only from its own root, plugin or repository. Install it whole with `skillcell add SOURCE`, or name the folder that holds both with `--skills`; `skillcell check` lists what it has.";

pub(super) fn for_output(
    plan: &Plan,
    toolchain: &Toolchain,
    stdout: &str,
    stderr: &str,
    failed: bool,
) -> Option<String> {
    let tail = |text: &str| {
        let mut lines: Vec<&str> =
            text.lines().rev().take(TAIL_LINES).filter(|line| line.len() < 1000).collect();
        lines.reverse();
        lines.join("\n")
    };
    // Some scripts report a failure and exit with 0, but their ordinary output is not searched.
    let text = if failed { tail(stdout) + "\n" + &tail(stderr) } else { tail(stderr) };
    if text.trim().is_empty() {
        return None;
    }
    let checks = [
        missing_package,
        outside_the_skill,
        file_of_the_skill,
        missing_program,
        old_interpreter,
        worktree_stays,
        refused_write,
        no_engine,
        no_network,
        lost_tmp,
        asked_for_package,
        newer_package,
    ];
    super::part::hint(plan, &text).or_else(|| checks.iter().find_map(|check| check(plan, toolchain, &text)))
}

fn missing_package(plan: &Plan, toolchain: &Toolchain, text: &str) -> Option<String> {
    if let Some((_, packages)) = text.rsplit_once("skillcell: not installed: ") {
        let packages: Vec<&str> = packages.lines().next()?.split(' ').collect();
        if let Some(other) = packages.iter().find(|package| Requirement::prefixed(package).is_err()) {
            return Some(format!(
                "`{other}` is not a package by name. skillcell installs nothing from a repository, an address or a folder."
            ));
        }
        if let Some((package, reason)) =
            toolchain.left_out.iter().find(|(package, _)| packages.contains(&&*package.to_string()))
        {
            return Some(format!("`{package}` could not be installed. {reason}"));
        }
        if let Some(hint) = packages.iter().find_map(|package| from_elsewhere(plan, package)) {
            return Some(hint);
        }
        return Some(format!(
            "A script cannot install packages. To add them, {}.",
            run_again_with(&packages)
        ));
    }
    let python = || {
        pattern!(r"No module named '?([\w.]+)")
            .captures(text)
            .map(|found| (Ecosystem::Python, found[1].to_owned()))
    };
    let node = || {
        pattern!(r#"Cannot find (?:module|package) ['"](?:npm:)?((?:@[\w.-]+/)?\w[\w.-]*)"#)
            .captures(text)
            .map(|found| (Ecosystem::Node, found[1].to_owned()))
    };
    let (ecosystem, module) = python().or_else(node)?;
    let none = Needs::default();
    let provider = plan.bundle.as_ref().map_or(&none, |bundle| &bundle.needs).provider(ecosystem, &module);
    let is_it = |name: &str| {
        provider.as_ref().is_some_and(|provider| provider.name == name) || normal_python_name(&module) == name
    };
    if let Some((package, reason)) = toolchain.left_out.iter().find(|(package, _)| is_it(&package.name)) {
        return Some(format!("`{module}` is missing because `{package}` could not be installed. {reason}"));
    }
    if let Some(hint) = from_elsewhere(plan, provider.as_ref().map_or(&module, |package| &package.name)) {
        return Some(hint);
    }
    if tables::is_standard(ecosystem, &module) {
        return Some(format!(
            "This interpreter lacks the standard module `{module}`. {}",
            other_python(toolchain)
        ));
    }
    Some(match provider {
        Some(package) => format!(
            "`{module}` comes from the package `{}`. To add it, {}.",
            package.name,
            run_again_with(&[&package.to_string()])
        ),
        None if plan.bundle.as_ref().is_some_and(|bundle| bundle.outside.is_sought) => format!(
            "`{module}` seems to be a helper outside the skill's folder, and it is not there. {BRING_OUTSIDE}"
        ),
        None => format!(
            "No known package provides `{module}`, so none was guessed. If you know which does, {}.",
            run_again_with(&[&format!("{}PACKAGE", ecosystem.prefix())])
        ),
    })
}

/// A package of that name on an index is not the one that the manifest means, and may be anybody's.
fn from_elsewhere(plan: &Plan, package: &str) -> Option<String> {
    let source = pattern!(r"^`(?:([\w.-]+)(?: *@.*)?|.*(?:/|egg=)([\w.-]+?)(?:\.git)?/?)` is not a package");
    let name = |text: &str| {
        Some(normal_python_name(source.captures(text)?.iter().skip(1).flatten().next()?.as_str()))
    };
    let mut ignored = plan.selections.iter().flat_map(|selection| &selection.ignored);
    let (_, file) = ignored.find(|(problem, _)| name(problem) == Some(normal_python_name(package)))?;
    Some(format!(
        "In {file}, `{package}` comes from a folder, a repository or an address, and skillcell installs nothing from those. If its code is in the workspace, put its folder on `PYTHONPATH` or `NODE_PATH`."
    ))
}

fn outside_the_skill(plan: &Plan, _: &Toolchain, text: &str) -> Option<String> {
    let own = [plan.bundle.as_ref()?.inside(), plan.bundle.as_ref()?.by_name()];
    let is_outside = |word: &&str| {
        let leaves = |own: &String| {
            word.strip_prefix(own)
                .is_none_or(|rest| RelPath::within("", rest.trim_start_matches('/')).is_none())
        };
        (word.starts_with("/skills/") || word.starts_with("/skillcell/plugin/"))
            && own.iter().all(leaves)
            && !own.iter().any(|own| own == word)
    };
    let complaints = text.lines().filter(|line| {
        pattern!(r"(?i)no such file|ENOENT|can.?t open|cannot (find|open)|not found").is_match(line)
    });
    let path = complaints
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"‘’:".contains(c)))
        .find(is_outside)?;
    Some(format!("{path} is outside the skill's folder, and is not there. {BRING_OUTSIDE}"))
}

fn file_of_the_skill(plan: &Plan, _: &Toolchain, text: &str) -> Option<String> {
    let tree = &plan.bundle.as_ref()?.snapshot.tree;
    let complaints = text.lines().filter(|line| pattern!(r"(?i)no such file|ENOENT").is_match(line));
    let words = complaints.flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"‘’:".contains(c)));
    let mut paths = words.filter_map(|word| {
        let within =
            plan.places().find_map(|place| std::path::Path::new(word).strip_prefix(place).ok()?.to_str());
        RelPath::new(within.unwrap_or(word)).ok()
    });
    let path = paths.find(|path| matches!(tree.follow(path), Lookup::File(_) | Lookup::Folder))?;
    Some(format!(
        "`{path}` is in the skill, and the current folder is the workspace. Write `$SKILL_DIR/{path}`, or start in `$SKILL_DIR` with `--work-dir` (as a tool: `work_dir`)."
    ))
}

fn lost_tmp(plan: &Plan, _: &Toolchain, text: &str) -> Option<String> {
    let workspace = plan.own_folder().and_then(|folder| folder.to_str());
    let is_in_tmp =
        |word: &str| word.starts_with("/tmp/") && !workspace.is_some_and(|folder| word.starts_with(folder));
    let complaints = text.lines().filter(|line| {
        pattern!(r"(?i)no such file|ENOENT|not found|not exist|no server running|cannot open").is_match(line)
    });
    let mut words =
        complaints.flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"‘’:(`".contains(c)));
    (!plan.job.keep && words.any(is_in_tmp)).then(|| {
        "Each run has a new /tmp. What an earlier run left there is seen only if both runs have `--keep` (as a tool: `keep`).".into()
    })
}

fn missing_program(plan: &Plan, toolchain: &Toolchain, text: &str) -> Option<String> {
    if pattern!(r"sudo: (command )?not found|Could not open lock file").is_match(text) {
        return Some(format!(
            "A script cannot install system programs. To add one, {}.",
            run_again_with(&["program:COMMAND"])
        ));
    }
    if pattern!(r"playwright install|Could not find (Chrome|Chromium)").is_match(text) {
        return Some(match &toolchain.browser {
            Some(_) => {
                "Chromium is the only browser in a sandbox. Launch it with no path or channel, and headless."
                    .into()
            }
            None => toolchain.how_to_add("chromium"),
        });
    }
    if let Some(bundle) = &plan.bundle
        && let Some(found) =
            pattern!(r"(?m)(?:can't open file|Cannot find module|Module not found) .(/[^'\x22]+)")
                .captures(text)
    {
        let scripts = bundle.needs.scripts().map(|script| script.as_str());
        return Some(
            format!(
                "There is no {}. The skill's files are under $SKILL_DIR. {}",
                &found[1],
                crate::text::nearest(&found[1], scripts, "")
            )
            .trim_end()
            .into(),
        );
    }
    let shape = pattern!(
        r#"(?m)([\w.+-]+): (?:command )?not found$|spawn(?:Sync)? ([\w.+-]+) ENOENT|No such file or directory: '([\w+-]+)'|env: .([\w.+-]+).: No such file"#
    );
    let Some(found) = shape.captures_iter(text).last() else {
        return missed_in_own_words(plan, toolchain, text);
    };
    let program = found.iter().skip(1).flatten().next()?.as_str();
    // Python says the same of a missing file as of a missing program.
    let may_be_file =
        found.get(3).is_some() && !text.contains("_execute_child") && KnownProgram::named(program).is_none();
    if may_be_file {
        return None;
    }
    if plan.job.variables.contains_key("PATH") || toolchain.provided_command(program).is_some() {
        return Some(format!(
            "`{program}` is not on the PATH that this run sets. Add its folder, or leave PATH out."
        ));
    }
    let left_out = Vec::from_iter(toolchain.left_out.iter().map(|(package, _)| package.to_string()));
    if !left_out.is_empty() && KnownProgram::named(program).is_none() {
        let packages = crate::text::some_of(&left_out, 3);
        return Some(format!(
            "`{program}` may come with {packages}, which could not be installed. The notes say why."
        ));
    }
    Some(toolchain.how_to_add(program))
}

/// For a script that has looked for a program itself.
fn missed_in_own_words(plan: &Plan, toolchain: &Toolchain, text: &str) -> Option<String> {
    let complaint = pattern!(
        r"(?i)not (be )?(found|installed|available)|is required|please install|(cannot|could not|couldn't) (find|load)"
    );
    let lines = Vec::from_iter(text.lines().filter(|line| complaint.is_match(line)).map(str::to_lowercase));
    let absent = |row: &&KnownProgram| {
        let is_there = |command: &&str| {
            toolchain.provided_command(command).is_some() || crate::host::has_system_program(command)
        };
        !row.commands.iter().any(is_there)
            && row.name() != "fonts"
            && (row.name() != "chromium" || toolchain.browser.is_none())
    };
    if let Some(row) = lines.iter().flat_map(|line| KnownProgram::mentioned_in(line)).find(absent) {
        return Some(toolchain.how_to_add(row.name()));
    }
    let words = BTreeSet::from_iter(
        lines.iter().flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '-')),
    );
    let named = plan.bundle.iter().flat_map(|bundle| bundle.needs.programs_named());
    let mut missed = named.filter(|name| words.contains(name) && KnownProgram::named(name).is_none());
    missed.find(|name| is_absent(toolchain, name)).map(|name| toolchain.how_to_add(name))
}

fn is_absent(toolchain: &Toolchain, command: &str) -> bool {
    !toolchain.has_command(command) && !crate::host::has_system_program(command)
}

/// For a command line whose complaint about a missing program may have gone to a file.
pub(super) fn on_absent_command(plan: &Plan, toolchain: &Toolchain) -> Option<String> {
    let Action::Command { line, .. } = &plan.action else { return None };
    // It may have made the command itself, or be ready to do without.
    if !line.contains('>')
        || pattern!(r"PATH|activate|\b(source|command -v|type|hash|which|if) ").is_match(line)
    {
        return None;
    }
    let with_other_way = Vec::from_iter(line.split([';', '\n']).filter(|part| part.contains("||")));
    let commands = shell::commands(line);
    let mut typed = commands.iter().filter_map(|command| operands::wrapped_program(&command.words));
    let missed = typed.find(|word| {
        plan.selections[0].other_commands.contains(*word)
            && is_absent(toolchain, word)
            && with_other_way.iter().all(|part| !part.contains(*word))
    })?;
    Some(format!(
        "The command starts `{missed}`, which the sandbox does not have. {}",
        toolchain.how_to_add(missed)
    ))
}

fn old_interpreter(_: &Plan, toolchain: &Toolchain, text: &str) -> Option<String> {
    let python = pattern!(
        r"(?i)(requires?|needs?) python|python ?3\.\d+(\.\d+)?(\+| or (higher|newer|later|above))|cannot import name '\w+' from '(typing|enum|datetime|itertools|warnings)'|unsupported operand type\(s\) for \|: '(type|types\.GenericAlias)'|'type' object is not subscriptable"
    );
    if text.contains("Missing parentheses in call to") {
        return Some("The script is written for Python 2, which skillcell does not run.".into());
    }
    if python.is_match(text) || text.contains("SyntaxError") && text.contains(".py\", line") {
        return Some(format!(
            "Unless the script is at fault, it needs a newer Python. {}",
            other_python(toolchain)
        ));
    }
    let node =
        pattern!(r"ERR_UNKNOWN_BUILTIN_MODULE|(?i)requires? node(\.js)? (version )?[>v\d]").is_match(text);
    if !node {
        return None;
    }
    Some(match toolchain.providers.of(&ProgramSpec::command("node")) {
        Ok(_) => format!("It needs a newer Node. To have one, {}.", run_again_with(&["program:node24"])),
        Err(_) => "It needs a newer Node. Ask the user to install one and to put it first on PATH.".into(),
    })
}

fn other_python(toolchain: &Toolchain) -> String {
    let version = toolchain.python_version.as_deref().unwrap_or("3");
    if toolchain.providers.of(&ProgramSpec::command("python")).is_ok() {
        let other = if version == "3.13" { "program:python3.14" } else { "program:python3.13" };
        return format!(
            "It ran on Python {version}. For another version, such as this one, {}.",
            run_again_with(&[other])
        );
    }
    format!(
        "It ran on Python {version}. Ask the user to install another (`uv python install`); the newest is used, unless `python` under [skills.NAME] in skillcell.toml names one."
    )
}

/// A skill that names no version gets the newest release, which may have dropped what it uses.
fn newer_package(_: &Plan, toolchain: &Toolchain, text: &str) -> Option<String> {
    let shape = pattern!(
        r"(?m)^(ImportError: cannot import name|AttributeError: (module |type object )?'[A-Za-z.]+' (object )?has no attribute|TypeError: .*unexpected keyword argument|ValueError: Invalid parameter)"
    );
    if !shape.is_match(text)
        || pattern!(r"'(NoneType|bytes|dict|float|int|list|str|tuple)' object").is_match(text)
    {
        return None;
    }
    let mut newest = Vec::new();
    for record in &toolchain.records {
        let is_open = |name: &str| {
            let mut asked = record
                .wanted
                .required
                .iter()
                .chain(&record.wanted.pins)
                .filter(|package| package.name == name);
            record.wanted.locked.is_empty()
                && asked.clone().next().is_some()
                && asked.all(|package| !package.detail.contains("=="))
        };
        newest.extend(
            record
                .installed
                .iter()
                .filter(|text| text.split_once("==").is_some_and(|(name, _)| is_open(name))),
        );
    }
    // The traceback shows whose code has failed.
    let is_at_fault = |release: &&String| {
        let modules = pattern!(r"site-packages/(\w+)").captures_iter(text);
        let mut providers = modules.flat_map(|found| tables::providers(Ecosystem::Python, &found[1]));
        providers.any(|package| release.starts_with(&format!("{}==", package.name)))
    };
    if newest.iter().any(is_at_fault) {
        newest.retain(is_at_fault);
    }
    let older = if let [only] = newest[..] { only.replace("==", "<") } else { "PACKAGE<VERSION".into() };
    (!newest.is_empty()).then(|| {
        format!(
            "Unless the script is at fault, it was written for an older release of a package. It had {}. To try an older one, {}.",
            crate::text::some_of(&newest, 8),
            run_again_with(&[&older])
        )
    })
}

fn worktree_stays(_: &Plan, _: &Toolchain, text: &str) -> Option<String> {
    text.contains("failed to delete '.git/worktrees/").then(|| {
        "A script cannot finish removing a worktree, since its `.git` file is protected. Ask the user to remove its folder, and then to run `git worktree prune`.".into()
    })
}

fn refused_write(plan: &Plan, _: &Toolchain, text: &str) -> Option<String> {
    // Chromium says this of /proc at every start, and is none the worse for it.
    let line = text.lines().filter(|line| !line.contains("OOM score")).rfind(|line| {
        pattern!(
            r"(?i)read-only file system|\bEROFS|resource busy|\.env\S*: (can only add|unsupported file type)|permission denied.*\.env|\.env.*permission denied"
        )
        .is_match(line)
    })?;
    let in_skill = plan.bundle.as_ref().filter(|bundle| {
        line.rsplit_once(": line ").map_or(line, |(_, complaint)| complaint).contains(&bundle.inside())
            || line.contains("/skillcell/skill")
            || plan.cwd.starts_with("/skills/")
    });
    Some(match in_skill {
        Some(bundle) => format!(
            "The skill's folder is read-only. Write to the workspace or $SKILL_OUTPUT_DIR, or ask the user to set `writable = true` under [skills.{}] in skillcell.toml, which gives each session a private copy.",
            bundle.skill.name
        ),
        None => "That path is protected or read-only. A script can write to the workspace, $HOME and /tmp, but not to inputs, git hooks, skills or the settings of agents and editors, and it cannot read .env files. A granted folder needs `--write`, and a granted file cannot be replaced.".into(),
    })
}

fn no_engine(_: &Plan, _: &Toolchain, text: &str) -> Option<String> {
    pattern!(r"(?i)connect to the docker (daemon|API)").is_match(text).then(|| {
        "A sandbox never reaches Docker's daemon, since that would give a script the whole machine. Ask the user to run that command.".into()
    })
}

/// For a package that fails to load, and names another that would mend it.
fn asked_for_package(_: &Plan, _: &Toolchain, text: &str) -> Option<String> {
    let found = pattern!(r"(?m)^(?:ModuleNotFound|Import)Error: .*pip install ['\x22]?(\w[\w.\[\]-]*[\w\]])")
        .captures(text)?;
    Some(format!("It asks for the package `{}`. To add it, {}.", &found[1], run_again_with(&[&found[1]])))
}

fn no_network(_: &Plan, _: &Toolchain, text: &str) -> Option<String> {
    let shape = pattern!(
        r"(?i)network is unreachable|failure in name resolution|name or service not known|could not resolve host|unable to resolve host|failed to resolve '|\bENOTFOUND|EAI_AGAIN|ENETUNREACH|connection ?refused|ECONNREFUSED|(couldn't|could not|unable to) connect|ERR_(NAME_NOT_RESOLVED|INTERNET_DISCONNECTED)"
    );
    shape.is_match(text).then(|| NO_NETWORK.into())
}
