//! Reads the files that declare packages: `requirements.txt`, `pyproject.toml`, `package.json` and PEP 723 blocks.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillcell_format::RelPath;

use crate::claim::{Claim, Search};
use crate::limits::{Budget, MAX_PACKAGES, TooLarge, parse_json, parse_toml};
use crate::{Ecosystem, Requirement, poetry, sources};
use skillcell_format::pattern;

const PYTHON_LOCKS: [&str; 4] = ["uv.lock", "poetry.lock", "pdm.lock", "pylock.toml"];

/// Packages that were named together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Group {
    pub source: String,
    /// The folder whose scripts it speaks for; `None` if it only names packages, as an install line does.
    pub folder: Option<String>,
    pub packages: Vec<Requirement>,
    /// Versions that hold if something needs the package.
    pub pins: Vec<Requirement>,
    pub python: Option<String>,
    /// npm's range of Node's version.
    pub node: Option<String>,
    /// Lines that name something other than a registry package.
    pub refused: Vec<String>,
    /// Settings that are not followed, though its packages are installed.
    pub unheeded: Vec<String>,
    /// uv's date, after which no release counts.
    pub exclude_newer: Option<String>,
    /// Node packages that are folders of the skill.
    pub local: BTreeMap<String, RelPath>,
    /// npm's own lock file, which holds the whole tree of versions.
    pub npm_lock: Option<RelPath>,
    /// Whether nobody has listed it for the skill: only an import, a command or the user's project points to it.
    pub is_inferred: bool,
    /// Whether it names more than [`MAX_PACKAGES`]. A skill with such a group is refused.
    #[serde(skip)]
    pub is_cut: bool,
    /// What it says about the indexes that packages come from.
    pub claims: Vec<Claim>,
}

/// Gives the text of a file of the skill.
pub(crate) type Read<'a> = &'a dyn Fn(&RelPath) -> Option<String>;

impl Group {
    pub fn named(source: impl ToString, packages: Vec<Requirement>) -> Self {
        Self { source: source.to_string(), packages, ..Self::default() }
    }

    fn speaking_for(path: &RelPath) -> Self {
        Self { source: path.to_string(), folder: Some(path.folder().to_owned()), ..Self::default() }
    }

    /// Counts the group against the budget of its skill.
    pub fn within(self, budget: &Budget) -> Result<Self, TooLarge> {
        if self.is_cut {
            return Err(TooLarge::Manifest(self.source));
        }
        budget.keep(self.lines() + self.local.len() + self.claims.iter().map(Claim::size).sum::<usize>())?;
        Ok(self)
    }

    pub fn lines(&self) -> usize {
        self.packages.len() + self.pins.len() + self.refused.len()
    }

    fn add(&mut self, ecosystem: Ecosystem, text: &str) {
        if self.lines() >= MAX_PACKAGES {
            self.is_cut = true;
            return;
        }
        match Requirement::parse(ecosystem, text) {
            Ok(package) if package.is_standard_module() => {}
            Ok(package) => self.packages.push(package),
            Err(_) => self.refuse(text),
        }
    }

    fn claim(&mut self, claims: impl IntoIterator<Item = Claim>, source: impl ToString) {
        let source = source.to_string();
        self.claims.extend(claims.into_iter().map(|claim| Claim { source: source.clone(), ..claim }));
    }

    /// Adds a file of requirements. An index that it names, or a file that it includes, is for all of their packages.
    fn add_requirements(&mut self, path: &RelPath, read: Read<'_>) {
        let mut search = Search::default();
        requirements(path, read, &mut BTreeSet::new(), self, &mut search);
        let claim =
            search.claim(Ecosystem::Python, self.packages.iter().map(|package| package.name.as_str()));
        self.claim(claim, path);
    }

    fn refuse(&mut self, text: &str) {
        self.refused.push(format!("`{text}` is not a package by name, from your own index"));
    }

    /// Takes back the packages that uv's settings in `table` fetch from elsewhere.
    fn heed_sources(&mut self, table: &Value) {
        for (name, _) in
            members(&table["tool"]["uv"]["sources"]).filter(|(_, source)| is_from_elsewhere(source))
        {
            let key = crate::normal_python_name(name);
            if self.packages.extract_if(.., |package| package.key() == key).count() > 0 {
                self.refuse(name);
            }
        }
    }

    /// Holds its packages to the sources and indexes of another `pyproject.toml`, and of the lock beside that.
    pub fn heed_project(&mut self, path: &RelPath, read: Read<'_>) {
        let Some(table) = read(path).and_then(|text| parse_toml(&text).ok()) else { return };
        self.heed_sources(&table);
        self.claim(sources::in_project(&table, &self.packages), path);
        if let Some((path, text)) = first_beside(path, &PYTHON_LOCKS, read) {
            self.claim(sources::in_python_lock(&parse_toml(&text).unwrap_or_default()), path);
        }
    }

    /// Takes in what uv's settings in `table` say about versions.
    fn heed_versions(&mut self, table: &Value) {
        let uv = &table["tool"]["uv"];
        let mut constraints = Self::default();
        constraints.add_python(&uv["constraint-dependencies"]);
        self.pins.extend(constraints.packages);
        self.unheeded.extend(constraints.refused);
        let date = uv["exclude-newer"]
            .as_str()
            .filter(|date| pattern!(r"^\d{4}-\d\d-\d\d(T[\d:.+Z-]{1,30})?$").is_match(date));
        self.exclude_newer = date.map(Into::into);
        let others = [
            "override-dependencies",
            "exclude-dependencies",
            "exclude-newer-package",
            "prerelease",
            "resolution",
        ];
        for key in others.into_iter().chain(date.is_none().then_some("exclude-newer")) {
            if !uv[key].is_null() {
                self.unheeded.push(format!(
                    "uv's `{key}` is not followed; set a version with `--with` if one is wrong"
                ));
            }
        }
    }

    fn add_python(&mut self, list: &Value) {
        for text in list.as_array().into_iter().flatten().filter_map(Value::as_str) {
            self.add(Ecosystem::Python, text);
        }
    }

    /// A lock file that cannot be parsed is passed over, and the user is told.
    fn lock_file(&mut self, path: &RelPath, parsed: Result<Value, String>) -> Value {
        parsed.unwrap_or_else(|cause| {
            self.refused
                .push(format!("`{path}` cannot be parsed: {}", cause.lines().next().unwrap_or_default()));
            Value::Null
        })
    }

    fn unreadable(mut self, cause: impl ToString) -> Self {
        self.refused
            .push(format!("it cannot be parsed: {}", cause.to_string().lines().next().unwrap_or_default()));
        self
    }
}

/// The groups in `path`; none if it is not a manifest of packages.
pub(crate) fn in_file(path: &RelPath, read: Read<'_>) -> Vec<Group> {
    let name = path.file_name().to_lowercase();
    let mut group = Group::speaking_for(path);
    match name.as_str() {
        "pyproject.toml" => pyproject(path, read),
        "package.json" => package_json(path, read),
        _ if name.starts_with("requirements") && name.ends_with(".txt") => {
            group.add_requirements(path, read);
            // Such as `requirements-dev.txt`.
            if name != "requirements.txt" {
                group.folder = None;
            }
            vec![group]
        }
        _ => {
            group.claim(sources::in_settings(&name, || read(path)), path);
            if group.claims.is_empty() { Vec::new() } else { vec![group] }
        }
    }
}

/// The file that an install line of the instructions names, whatever it is called. It speaks for the whole skill.
pub(crate) fn named_by_instructions(word: &str, read: Read<'_>) -> Option<Group> {
    let (path, group) = named_by_command(word, read)?;
    // A development list is not for runs, and the usual names are known already.
    if matches!(path.folder(), "" | "scripts") && path.file_name().starts_with("requirements") {
        return None;
    }
    Some(Group { folder: Some(String::new()), ..group })
}

/// The file of requirements that a word of a command most likely means.
pub(crate) fn named_by_command(word: &str, read: Read<'_>) -> Option<(RelPath, Group)> {
    let endings = [word].into_iter().chain(word.match_indices('/').map(|(at, _)| &word[at + 1..]));
    let path = endings.filter_map(|path| RelPath::new(path).ok()).find(|path| read(path).is_some())?;
    let mut group = Group::speaking_for(&path);
    group.add_requirements(&path, read);
    Some((path, group))
}

fn requirements(
    path: &RelPath,
    read: Read<'_>,
    seen: &mut BTreeSet<RelPath>,
    group: &mut Group,
    search: &mut Search,
) {
    if seen.len() > 32 || !seen.insert(path.clone()) {
        return;
    }
    let Some(text) = read(path) else { return group.refused.push(format!("`{path}` is missing")) };
    for line in text.replace("\\\r\n", " ").replace("\\\n", " ").lines() {
        if group.is_cut {
            return;
        }
        let line = pattern!(r"(^|\s)#.*|\s--hash[= ]\S+").replace_all(line, "");
        let mut names_an_index = false;
        for option in pattern!(r"(?:^|\s)(-[if]|--[a-z-]+[\s=])\s*([^\s-]\S*)").captures_iter(&line) {
            names_an_index |= line.trim_start().starts_with('-')
                && search.note(option[1].trim_end_matches([' ', '\t', '=']), &option[2]);
        }
        if names_an_index {
            continue;
        }
        let included = pattern!(r"^\s*(-r|--requirement|-c|--constraint)[ =]*(\S+)").captures(&line);
        match included.and_then(|found| {
            Some((
                found[1].contains('r') && !found[1].contains('c'),
                RelPath::within(path.folder(), &found[2])?,
            ))
        }) {
            Some((true, other)) => requirements(&other, read, seen, group, search),
            Some((false, other)) => {
                let mut constraints = Group::default();
                requirements(&other, read, seen, &mut constraints, search);
                group.is_cut |= constraints.is_cut;
                group.pins.extend(constraints.packages);
            }
            // The skill's own folder is importable anyway.
            None if matches!(line.trim(), "" | "." | "-e .") => {}
            None => group.add(Ecosystem::Python, line.trim()),
        }
    }
}

/// The PEP 723 block of a script.
pub(crate) fn inline(source: &str, text: &str) -> Option<Group> {
    let mut lines = text.lines().map(str::trim_end).skip_while(|line| *line != "# /// script");
    lines.next()?;
    let block: Vec<&str> =
        lines.map_while(|line| line.strip_prefix("# ").or(line.strip_prefix('#'))).collect();
    let mut group = Group::named(source, Vec::new());
    let Some(end) = block.iter().position(|line| *line == "///") else {
        return Some(group.unreadable("it has no closing `# ///`"));
    };
    match parse_toml(&block[..end].join("\n")) {
        Ok(table) => {
            group.add_python(&table["dependencies"]);
            group.heed_sources(&table);
            group.heed_versions(&table);
            group.claim(sources::in_project(&table, &group.packages), source);
            if group.is_cut {
                group.refused.push(format!("it names more than {MAX_PACKAGES} packages"));
            }
            group.python = table["requires-python"].as_str().map(Into::into);
            Some(group)
        }
        Err(cause) => Some(group.unreadable(cause)),
    }
}

/// What a project needs besides its dependencies: uv's default group, and with `is_built` the tools that build it.
pub(crate) fn for_development(path: &RelPath, read: Read<'_>, is_built: bool) -> Vec<Requirement> {
    let (table, mut group) =
        (parse_toml(&read(path).unwrap_or_default()).unwrap_or_default(), Group::default());
    group.add_python(&table["dependency-groups"]["dev"]);
    group.add_python(&table["tool"]["uv"]["dev-dependencies"]);
    if is_built {
        group.add_python(table["build-system"].get("requires").unwrap_or(&serde_json::json!(["setuptools"])));
    }
    group.heed_sources(&table);
    group.packages
}

fn pyproject(path: &RelPath, read: Read<'_>) -> Vec<Group> {
    let (mut main, mut optional) = (Group::speaking_for(path), Group::named(path, Vec::new()));
    let table = match parse_toml(&read(path).unwrap_or_default()) {
        Ok(table) => table,
        Err(cause) => return vec![main.unreadable(cause)],
    };
    main.add_python(&table["project"]["dependencies"]);
    let is_range = |text: &&str| text.parse::<pep440_rs::VersionSpecifiers>().is_ok();
    let python = table["project"]["requires-python"].as_str();
    main.python = python.filter(is_range).map(Into::into);
    main.refused.extend(
        python
            .filter(|text| !is_range(text))
            .map(|text| format!("`{text}` is not a range of Python versions")),
    );
    for lists in [&table["project"]["optional-dependencies"], &table["dependency-groups"]] {
        for (_, list) in members(lists) {
            optional.add_python(list);
        }
    }
    for (name, wanted) in members(&table["tool"]["poetry"]["dependencies"]) {
        if name == "python" {
            main.python = main.python.take().or_else(|| poetry::python_range(wanted.as_str()?));
        } else if is_from_elsewhere(wanted) {
            main.refuse(name);
        } else {
            for choice in wanted.as_array().map_or(std::slice::from_ref(wanted), Vec::as_slice) {
                let group = if choice["optional"] == true { &mut optional } else { &mut main };
                group.add(Ecosystem::Python, &poetry::requirement(name, choice));
            }
        }
    }
    main.heed_versions(&table);
    main.heed_sources(&table);
    optional.heed_sources(&table);
    main.claim(sources::in_project(&table, &[&main.packages[..], &optional.packages].concat()), path);
    if let Some((path, text)) = first_beside(path, &PYTHON_LOCKS, read) {
        let lock = main.lock_file(&path, parse_toml(&text));
        main.pins.extend(locked_python(&lock));
        main.claim(sources::in_python_lock(&lock), path);
    }
    vec![main, optional]
}

/// The path and text of the first of these files that is in the folder of `path`.
fn first_beside(path: &RelPath, names: &[&str], read: Read<'_>) -> Option<(RelPath, String)> {
    let mut paths = names.iter().filter_map(|name| RelPath::within(path.folder(), name));
    paths.find_map(|path| read(&path).map(|text| (path, text)))
}

/// Whether Poetry or uv would take a package from a repository, an address or a folder. The index's package of that name
/// could be anybody's.
fn is_from_elsewhere(source: &Value) -> bool {
    match source {
        Value::Array(choices) => choices.iter().any(is_from_elsewhere),
        _ => ["git", "path", "url", "workspace"].iter().any(|key| source.get(key).is_some()),
    }
}

/// A package that is locked to different versions for different platforms is left to the resolver.
fn locked_python(lock: &Value) -> Vec<Requirement> {
    let mut versions: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for package in [&lock["package"], &lock["packages"]].into_iter().filter_map(Value::as_array).flatten() {
        if let (Some(name), Some(version)) = (package["name"].as_str(), package["version"].as_str()) {
            versions.entry(name).or_default().push(version);
        }
    }
    let single = versions.iter().filter(|(_, versions)| versions.len() == 1);
    single
        .filter_map(|(name, versions)| {
            // Only one index has a build such as `2.0+cpu`, and `==2.0` takes it there too.
            let public = versions[0].split('+').next()?;
            Requirement::parse(Ecosystem::Python, &format!("{name}=={public}")).ok()
        })
        .collect()
}

fn package_json(path: &RelPath, read: Read<'_>) -> Vec<Group> {
    let (mut main, mut optional) = (Group::speaking_for(path), Group::named(path, Vec::new()));
    let package = match parse_json(&read(path).unwrap_or_default()) {
        Ok(package) => package,
        Err(cause) => return vec![main.unreadable(cause)],
    };
    main.node = package["engines"]["node"].as_str().filter(|range| range.len() < 200).map(Into::into);
    let beside = |name: &str| RelPath::within(path.folder(), name);
    if let Some((lock, text)) = first_beside(path, &["package-lock.json"], read) {
        let table = main.lock_file(&lock, parse_json(&text));
        main.claim(sources::in_npm_lock(&table), &lock);
        main.npm_lock = Some(lock);
    }
    // These lock files give the versions of the direct dependencies only.
    let mut other_lock = String::new();
    if let Some((lock, text)) = first_beside(path, &["bun.lock", "yarn.lock", "pnpm-lock.yaml"], read) {
        main.claim(sources::in_other_node_lock(&text), lock);
        other_lock = text;
    }
    for section in ["dependencies", "optionalDependencies", "devDependencies", "peerDependencies"] {
        for (name, range) in
            members(&package[section]).map(|(name, range)| (name, range.as_str().unwrap_or_default()))
        {
            let folder = range.strip_prefix("file:").or(range.strip_prefix("link:")).and_then(beside);
            match folder {
                Some(folder) if Requirement::parse(Ecosystem::Node, name).is_ok() => {
                    main.local.insert(name.clone(), folder);
                }
                _ => {
                    let range = locked_node(&other_lock, name, range).unwrap_or(if range.is_empty() {
                        "*"
                    } else {
                        range
                    });
                    let group = if section == "dependencies" { &mut main } else { &mut optional };
                    group.add(Ecosystem::Node, &format!("{name}@{range}"));
                }
            }
        }
    }
    vec![main, optional]
}

fn locked_node<'a>(lock: &'a str, name: &str, range: &str) -> Option<&'a str> {
    if lock.is_empty() {
        return None;
    }
    let (name, range) = (regex_lite::escape(name), regex_lite::escape(range));
    let bun = format!(r#""{name}": \["{name}@"#);
    let yarn = format!(r#"(?m:^|[ "]){name}@(?:npm:)?{range}(?:[",].*)?:\s+version:? "?"#);
    let pnpm = format!(r"[ ']{name}'?:\s+specifier: .*\s+version: ");
    let shape = regex_lite::Regex::new(&format!(r"(?:{bun}|{yarn}|{pnpm})(\d[\w.+-]*)")).ok()?;
    Some(shape.captures(lock)?.get(1)?.as_str())
}

pub(crate) fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
