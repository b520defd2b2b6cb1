//! Looks each import up: it is standard, a file of the skill, a package, or unknown.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use skillcell_format::{Lookup, RelPath, is_outside};

use crate::code::{Code, Import};
use crate::declared::Group;
use crate::program_needs::UnitPrograms;
use crate::programs::KnownProgram;
use crate::requirement::normal_python_name;
use crate::runner::{Runner, program_name};
use crate::starts::is_built_in;
use crate::{Context, Ecosystem, Requirement, tables};

/// What one file needs. In each map, the value says whether loading the file fails without it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Unit {
    /// By [`Requirement::key`].
    pub packages: BTreeMap<String, bool>,
    pub files: BTreeMap<RelPath, bool>,
    /// Modules that nothing is known to provide, with their ecosystem's prefix.
    pub unknown: BTreeMap<String, bool>,
    pub inline: Option<Group>,
    /// The packages that it starts with extras, as `uvx --from 'a[b]' a` does.
    pub with_extras: BTreeSet<Requirement>,
    /// The packages of the well-known commands that it starts and those that it may load, where the skill does not name them.
    pub tools: BTreeSet<Requirement>,
    /// Versions without which one of its imports fails.
    pub bounds: BTreeSet<Requirement>,
    /// For code from outside the skill: what it would fetch, and the manifests of the project that it works on.
    #[serde(skip)]
    pub fetched: Group,
    #[serde(skip)]
    pub project: Vec<Group>,
    pub bun: bool,
    pub uv: bool,
    pub programs: UnitPrograms,
    /// The first minor version of Python 3 that lacks a standard module that it must have.
    pub python_below: Option<u32>,
    /// The programs that it starts, and that neither the system nor a package of that name has.
    pub other_commands: BTreeSet<String>,
    /// Whether it loads or starts code by a name that it computes.
    pub opaque: bool,
}

impl Unit {
    /// With only what can be told without looking anything up.
    pub fn running(code: &Code) -> Self {
        Self {
            bun: code.needs_bun(),
            uv: code.project.starts_uv,
            programs: UnitPrograms::of(code),
            ..Self::default()
        }
    }

    pub fn starting(script: &RelPath) -> Self {
        Self { files: [(script.clone(), true)].into(), ..Self::default() }
    }
}

/// Decides which file or package each import of a skill means.
pub(crate) struct Resolver<'a> {
    pub context: Context<'a>,
    /// Every script of the skill.
    pub scripts: &'a BTreeSet<RelPath>,
    /// The same, by the last part of the path.
    pub by_name: BTreeMap<&'a str, Vec<&'a RelPath>>,
    /// The keys of the packages that the skill or its configuration names.
    pub named: BTreeSet<String>,
    /// Node packages that are folders of the skill.
    pub local: BTreeMap<String, RelPath>,
}

impl Resolver<'_> {
    /// `path` is `None` for code that is not a script of the skill. Packages that only the table knows
    /// are added to `inferred`.
    pub fn unit(&self, code: &Code, path: Option<&RelPath>, inferred: &mut Vec<Requirement>) -> Unit {
        let opaque = code.opaque || code.mentions.iter().any(|word| program_name(word).contains(['$', '*']));
        let must_have =
            code.imports.iter().filter(|import| import.required && import.ecosystem == Ecosystem::Python);
        let bounds = must_have.clone().filter_map(|import| tables::bound_for(&import.module)).collect();
        let python_below =
            must_have.filter_map(|import| tables::removed_in(import.module.split('.').next()?)).min();
        let mut unit = Unit { python_below, bounds, opaque, ..Unit::running(code) };
        let has_extras =
            |package: &&Requirement| package.detail.starts_with('[') && code.started.contains(&package.name);
        unit.with_extras.extend(code.installs.iter().flatten().filter(has_extras).cloned());
        for import in &code.imports {
            let Some((top, files)) = self.locate(import, path, code.edits_path) else { continue };
            if !files.is_empty() {
                for file in files {
                    *unit.files.entry(file).or_default() |= import.required;
                }
                continue;
            }
            unit.tools.extend(code.tool_run_as(import).filter(|tool| !self.named.contains(&tool.key())));
            let module = if import.ecosystem == Ecosystem::Python { &import.module } else { top };
            let known = tables::providers(import.ecosystem, module);
            // A part of a namespace can be a package of its own, as `a.b` is in `maker-a-b`.
            let part =
                known.first().zip(module.split('.').nth(1).filter(|_| import.ecosystem == Ecosystem::Python));
            let of_part = part.map(|(whole, part)| format!("{}-{part}", whole.key()));
            let usual = known.iter().map(Requirement::key).chain(lookalikes(import.ecosystem, module));
            let named = of_part.into_iter().chain(usual).find(|key| self.named.contains(key));
            let key = named.or_else(|| {
                inferred.extend(known.first().cloned());
                known.first().map(Requirement::key)
            });
            match key {
                Some(key) => *unit.packages.entry(key).or_default() |= import.required,
                None => {
                    *unit.unknown.entry(format!("{}{top}", import.ecosystem.prefix())).or_default() |=
                        import.required
                }
            }
        }
        self.add_started(&mut unit, code, path);
        unit.tools
            .extend(code.may_load.iter().filter(|package| !self.named.contains(&package.key())).cloned());
        for file in
            code.mentions.iter().flat_map(|word| self.mentioned(word)).filter(|file| Some(*file) != path)
        {
            unit.files.entry(file.clone()).or_default();
        }
        unit
    }

    /// Looks up each program that the code starts: it is a package's, a file of the skill, the system's, or unknown.
    fn add_started(&self, unit: &mut Unit, code: &Code, path: Option<&RelPath>) {
        for program in code.started.iter().chain(&code.starts.started).chain(&code.starts.sought) {
            let tool = tables::package_of_command(program);
            let keys = [normal_python_name(program), format!("npm:{program}")];
            let package = keys
                .into_iter()
                .chain(tool.as_ref().map(Requirement::key))
                .find(|key| self.named.contains(key));
            let own = self
                .by_name
                .get(&**program)
                .into_iter()
                .flatten()
                .find(|script| script.folder().ends_with("bin"));
            unit.files.extend(own.filter(|own| Some(**own) != path).map(|own| ((*own).clone(), false)));
            match package {
                Some(key) if code.started.contains(program) || tool.is_some() => {
                    // Instructions write `npx tsc`, though the package of that name is not the one that has the command.
                    unit.tools.extend(tool.filter(|tool| {
                        key.starts_with("npm:") && tool.ecosystem == Ecosystem::Node && tool.key() != key
                    }));
                    unit.packages.entry(key).or_default();
                }
                None if own.is_none()
                    && !code.functions.contains(program)
                    && is_unaccounted(program, self.context) =>
                {
                    unit.tools.extend(tool);
                    unit.other_commands.extend(code.started.get(program).cloned());
                }
                _ => {}
            }
        }
    }

    /// The scripts that a word may mean: those whose paths share the longest ending with it.
    pub fn mentioned(&self, word: &str) -> Vec<&RelPath> {
        let shared = |script: &RelPath| {
            script.as_str().rsplit('/').zip(word.rsplit('/')).take_while(|(a, b)| a == b).count()
        };
        let Some(scripts) = self.by_name.get(word.rsplit_once('/').map_or(word, |(_, name)| name)) else {
            return Vec::new();
        };
        let most = scripts.iter().copied().map(shared).max();
        let mut best = Vec::from_iter(scripts.iter().copied().filter(|script| Some(shared(script)) == most));
        if best.iter().any(|script| !is_outside(script.as_str())) {
            best.retain(|script| !is_outside(script.as_str()));
        }
        best
    }

    /// The top name of the module, and the skill's files that it loads. `None` if it cannot be a package.
    fn locate<'i>(
        &self,
        import: &'i Import,
        path: Option<&RelPath>,
        anywhere: bool,
    ) -> Option<(&'i str, Vec<RelPath>)> {
        let (module, folder) = (import.module.as_str(), path.map_or("", RelPath::folder));
        let found = |files: Vec<RelPath>| (!files.is_empty()).then_some((module, files));
        match import.ecosystem {
            Ecosystem::Python if module.starts_with('.') => {
                let name = module.trim_start_matches('.');
                let base = format!("{folder}/{}", "../".repeat(module.len() - name.len() - 1));
                found(
                    self.python_files(&base, &format!("__init__.{name}"))
                        .into_iter()
                        .chain(self.python_files(&base, name))
                        .collect(),
                )
            }
            Ecosystem::Python => self.locate_python(module, path, anywhere),
            Ecosystem::Node if module.starts_with('.') => {
                found(self.node_file(folder, module).into_iter().collect())
            }
            Ecosystem::Node => self.locate_node(module),
        }
    }

    /// For an absolute import. It looks beside and above the script, in the usual folders, and then everywhere.
    fn locate_python<'i>(
        &self,
        module: &'i str,
        path: Option<&RelPath>,
        anywhere: bool,
    ) -> Option<(&'i str, Vec<RelPath>)> {
        let top = module.split('.').next()?;
        if !is_identifier(top) || tables::is_standard(Ecosystem::Python, top) {
            return None;
        }
        let own = std::iter::successors(Some(path.map_or("", RelPath::folder)), |folder| {
            (!folder.is_empty()).then(|| folder.rsplit_once('/').map_or("", |(above, _)| above))
        });
        let may_be_elsewhere = anywhere || tables::providers(Ecosystem::Python, module).is_empty();
        let others = if may_be_elsewhere { self.scripts } else { &BTreeSet::new() };
        let far = others.iter().filter_map(|script| {
            let at = format!("/{script}").find(&format!("/{top}"))?;
            script.as_str().get(..at)
        });
        let mut choices =
            own.chain(["scripts", "src"]).chain(far).map(|base| self.python_files(base, module));
        let files = choices.find(|files| files.iter().any(|file| Some(file) != path));
        Some((top, files.unwrap_or_default()))
    }

    /// For an import by a package's name, which may be that of a folder of the skill.
    fn locate_node<'i>(&self, module: &'i str) -> Option<(&'i str, Vec<RelPath>)> {
        let end = module.match_indices('/').nth(usize::from(module.starts_with('@')));
        let top = end.map_or(module, |(at, _)| &module[..at]);
        if tables::is_standard(Ecosystem::Node, top) || Requirement::parse(Ecosystem::Node, top).is_err() {
            return None;
        }
        let Some(folder) = self.local.get(top) else { return Some((top, Vec::new())) };
        let inside = self.scripts.iter().filter(|script| script.as_str().starts_with(&format!("{folder}/")));
        Some((top, inside.cloned().collect()))
    }

    /// Importing `a.b` loads each package on the way too.
    fn python_files(&self, base: &str, module: &str) -> Vec<RelPath> {
        let module = module.replace('.', "/");
        let prefixes = module.match_indices('/').map(|(at, _)| &module[..at]).chain([module.as_str()]);
        let names = prefixes.flat_map(|prefix| {
            [format!("{prefix}.py"), format!("{prefix}/__init__.py"), format!("{prefix}/__main__.py")]
        });
        names
            .filter(|name| !name.ends_with("__main__.py") || name.len() == module.len() + 12)
            .filter_map(|name| self.file(base, &name))
            .collect()
    }

    fn node_file(&self, folder: &str, module: &str) -> Option<RelPath> {
        // TypeScript files are imported by the names that they would have once compiled.
        let stems = [module, module.trim_end_matches(".js")];
        let endings = ["", ".ts", ".tsx", ".js", ".mjs", ".cjs", "/index.ts", "/index.js"];
        stems
            .iter()
            .flat_map(|stem| endings.map(|ending| format!("{stem}{ending}")))
            .find_map(|name| self.file(folder, &name))
    }

    fn file(&self, folder: &str, name: &str) -> Option<RelPath> {
        if let Lookup::File(file) = self.context.tree.follow(&self.context.tree.reach(folder, name)?) {
            Some(file)
        } else {
            None
        }
    }
}

fn is_identifier(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// The keys that a package which provides this module usually has.
pub(crate) fn lookalikes(ecosystem: Ecosystem, module: &str) -> Vec<String> {
    if ecosystem == Ecosystem::Node {
        return vec![format!("npm:{module}")];
    }
    tables::dotted_prefixes(module)
        .map(normal_python_name)
        .flat_map(|name| {
            [
                name.clone(),
                format!("python-{name}"),
                format!("py{name}"),
                format!("{name}-python"),
                format!("{name}-py"),
            ]
        })
        .collect()
}

fn is_unaccounted(program: &str, context: Context<'_>) -> bool {
    let program = program_name(program);
    !is_built_in(program)
        && KnownProgram::started_by(program).is_none()
        && !program.contains(['$', '.'])
        && Runner::for_program(program).is_none()
        && !(context.has_program)(program)
}
