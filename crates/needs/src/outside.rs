//! Decides which files around a skill go with it: its plugin's, its neighbours' and those that skills share.
//!
//! Paths here start at the highest folder that the skill may reach, which the caller chooses. It has no name.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use skillcell_format::{RelPath, is_manifest_name, pattern};

use crate::code::has_script_extension;
use crate::references::{self, Base, Reference, is_script};

/// Of all that goes with one skill.
pub const MAX_OUTSIDE_FILES: usize = 2000;
/// How many scripts out there are read for what they refer to in turn, and how many folders are listed.
const MAX_READS: usize = 300;
const MAX_FOLDERS: usize = 2000;
/// How many skills of a plugin are searched for a script.
const MAX_SIBLINGS: usize = 64;
/// A plugin's top has one of these.
pub const PLUGIN_MARKS: [&str; 2] = [".claude-plugin/plugin.json", ".claude-plugin/marketplace.json"];
const SHARED_FOLDERS: [&str; 6] = ["_shared", "shared", "_common", "common", "references", "scripts"];
const MANIFESTS: [&str; 4] = ["package.json", "package-lock.json", "pyproject.toml", "requirements.txt"];

/// Whether a path is a file's or a folder's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
}

/// The files around a skill. It leaves out links, and whatever may not go with a skill.
pub trait Surroundings {
    fn kind(&self, path: &str) -> Option<Kind>;
    /// The names in a folder.
    fn children(&self, folder: &str) -> Vec<String>;
    fn read(&self, file: &str) -> Option<String>;
}

/// What goes with a skill.
#[derive(Debug, Default)]
pub struct Gathered {
    /// Each with the skill's file that led to it.
    pub files: BTreeMap<String, String>,
    /// The paths that a script or the plugin's variable names and that are not there, each with its file.
    pub missed: Vec<(String, String)>,
    /// The folders that would have been too many files.
    pub too_large: Vec<String>,
    /// The lowest folder that holds them all and the skill.
    pub top: String,
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The folders above a path, the nearest first.
pub fn above(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path))).skip(1)
}

/// The rest of a path that is a folder or lies in it.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder)?;
    if folder.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Follows the `references` of the skill in the folder `skill`. `instructions` may name programs of its plugin.
pub fn gather(
    skill: &str,
    references: &[Reference],
    instructions: &str,
    around: &dyn Surroundings,
) -> Gathered {
    let is_plugin =
        |folder: &&str| PLUGIN_MARKS.iter().any(|mark| around.kind(&join(folder, mark)).is_some());
    let (gathered, scripts, taken, siblings) = Default::default();
    let mut gatherer =
        Gatherer { skill, plugin: above(skill).find(is_plugin), around, gathered, scripts, taken, siblings };
    for reference in references {
        let file = join(skill, &reference.source);
        let is_sure =
            reference.base == Base::Plugin || reference.base == Base::Near && is_script(&reference.source);
        if !gatherer.follow(reference, &file, skill, &reference.source)
            && is_sure
            && !reference.path.is_empty()
        {
            gatherer.gathered.missed.push((reference.path.clone(), reference.source.clone()));
        }
    }
    if pattern!(r#"[ =]"?\$\{?\w*PLUGIN_ROOT\}?"?\s"#).is_match(instructions) {
        gatherer.add_plugins_folders(instructions);
    }
    gatherer.add_plugins_programs(instructions);
    gatherer.follow_scripts();
    gatherer.finish()
}

/// One such search.
struct Gatherer<'a> {
    skill: &'a str,
    plugin: Option<&'a str>,
    around: &'a dyn Surroundings,
    gathered: Gathered,
    /// Those that have yet to be read.
    scripts: VecDeque<String>,
    /// The folders that have been listed.
    taken: BTreeSet<String>,
    /// The names beside the skill's own.
    siblings: OnceCell<Vec<String>>,
}

impl Gatherer<'_> {
    /// For a reference in `file`, which belongs to the folder `home`. Returns whether it names anything.
    fn follow(
        &mut self,
        Reference { base, path, .. }: &Reference,
        file: &str,
        home: &str,
        source: &str,
    ) -> bool {
        let within = |folder: &str| RelPath::within(folder, path).map(|path| path.to_string());
        let candidates: Vec<String> = match base {
            Base::Near => [parent(file), home].into_iter().filter_map(within).collect(),
            Base::Plugin => self.plugin.and_then(within).into_iter().collect(),
            Base::Above => above(home).filter_map(within).chain(self.in_neighbour(path)).collect(),
            Base::Unsaid => {
                let is_shared = SHARED_FOLDERS.iter().any(|shared| below(path, shared).is_some());
                let plugin =
                    self.plugin.filter(|_| is_shared || has_script_extension(path) && self.is_own_plugin());
                let folders = is_shared.then(|| parent(self.skill)).into_iter().chain(plugin);
                let near = self.in_neighbour(path).into_iter().chain(folders.filter_map(within));
                near.chain(is_shared.then(|| self.in_one_sibling(path)).flatten()).collect()
            }
        };
        // A module is named without its ending.
        let endings = if *base == Base::Near { &["", ".js", ".ts", ".mjs", ".cjs"][..] } else { &[""] };
        let mut spellings =
            candidates.iter().flat_map(|path| endings.iter().map(move |ending| format!("{path}{ending}")));
        let Some((target, kind)) =
            spellings.find_map(|path| self.around.kind(&path).map(|kind| (path, kind)))
        else {
            return false;
        };
        if kind == Kind::File || *base != Base::Unsaid {
            self.add(&target, kind, source);
        }
        true
    }

    /// For a path such as `skills/other/scripts/a.py`, where that is if `other` is a skill beside this one.
    fn in_neighbour(&self, path: &str) -> Option<String> {
        let starts = [0].into_iter().chain(path.match_indices('/').map(|(at, _)| at + 1)).take(4);
        let mut rests = starts.filter_map(|start| path[start..].split_once('/'));
        rests.find_map(|(name, rest)| {
            let folder = join(parent(self.skill), name);
            self.manifest_in(&folder).map(|_| join(&folder, rest))
        })
    }

    /// For a script that the skill lacks, where it is if exactly one other skill of its plugin has it.
    fn in_one_sibling(&self, path: &str) -> Option<String> {
        if !self.is_own_plugin() || !has_script_extension(path) {
            return None;
        }
        let folders = self.siblings.get_or_init(|| self.around.children(parent(self.skill)));
        let paths = folders.iter().take(MAX_SIBLINGS).map(|name| join(&join(parent(self.skill), name), path));
        let mut found = paths.filter(|path| self.around.kind(path) == Some(Kind::File));
        found.next().filter(|_| found.next().is_none())
    }

    /// A marketplace's top holds skills that have nothing to do with each other.
    fn is_own_plugin(&self) -> bool {
        self.plugin.is_some_and(|plugin| self.around.kind(&join(plugin, PLUGIN_MARKS[0])).is_some())
    }

    /// A script that is handed the plugin's root can read any of the folders there that the instructions speak of.
    fn add_plugins_folders(&mut self, instructions: &str) {
        let Some(plugin) = self.plugin.filter(|_| self.is_own_plugin()) else { return };
        for name in self.around.children(plugin) {
            let folder = join(plugin, &name);
            if instructions.contains(&format!("PLUGIN_ROOT}}/{name}/"))
                && self.around.kind(&folder) == Some(Kind::Folder)
            {
                self.add(&folder, Kind::Folder, "SKILL.md");
            }
        }
    }

    fn manifest_in(&self, folder: &str) -> Option<String> {
        ["SKILL.md", "skill.md"]
            .map(|name| join(folder, name))
            .into_iter()
            .find(|path| self.around.kind(path).is_some())
    }

    /// A script comes with its whole skill or else its folder, and any other file comes alone.
    fn add(&mut self, target: &str, kind: Kind, source: &str) {
        if below(target, self.skill).is_some() || below(self.skill, target).is_some() {
            return;
        }
        let start = if kind == Kind::File { parent(target) } else { target };
        let manifest = [start].into_iter().chain(above(start)).find_map(|folder| self.manifest_in(folder));
        let is_code = kind == Kind::Folder || is_script(target);
        let folders = manifest.iter().map(|manifest| parent(manifest)).chain([start]);
        let folder =
            Vec::from_iter(folders).into_iter().find(|folder| is_code && below(self.skill, folder).is_none());
        if let Some(folder) = folder {
            self.add_folder(folder, source);
        }
        for file in manifest.iter().map(String::as_str).chain((kind == Kind::File).then_some(target)) {
            self.add_file(file, source);
        }
        if is_code && manifest.is_none() {
            self.add_manifests(start, source);
        }
    }

    fn add_file(&mut self, file: &str, source: &str) {
        let files = &mut self.gathered.files;
        if files.len() < MAX_OUTSIDE_FILES && !files.contains_key(file) {
            files.insert(file.into(), source.into());
            if is_script(file) {
                self.scripts.push_back(file.into());
            }
        }
    }

    /// All of it, or nothing.
    fn add_folder(&mut self, top: &str, source: &str) {
        let (mut ahead, mut files) = (vec![top.to_owned()], Vec::new());
        while let Some(folder) = ahead.pop() {
            if !self.taken.insert(folder.clone()) {
                continue;
            }
            for path in self.around.children(&folder).iter().map(|name| join(&folder, name)) {
                match self.around.kind(&path) {
                    Some(Kind::File) => files.push(path),
                    Some(Kind::Folder) => ahead.push(path),
                    None => {}
                }
            }
            if self.gathered.files.len() + files.len() > MAX_OUTSIDE_FILES || self.taken.len() > MAX_FOLDERS {
                return self.gathered.too_large.push(top.into());
            }
        }
        for file in files {
            self.add_file(&file, source);
        }
    }

    /// Those nearest above a shared script, which say what it needs.
    fn add_manifests(&mut self, start: &str, source: &str) {
        for folder in [start].into_iter().chain(above(start)) {
            let mut found = Vec::from(MANIFESTS.map(|name| join(folder, name)));
            found.retain(|path| self.around.kind(path) == Some(Kind::File));
            for file in &found {
                self.add_file(file, source);
            }
            if !found.is_empty() || Some(folder) == self.plugin {
                return;
            }
        }
    }

    /// Claude Code puts a plugin's `bin` on the `PATH`.
    fn add_plugins_programs(&mut self, instructions: &str) {
        let Some(bin) = self.plugin.map(|plugin| join(plugin, "bin")) else { return };
        let words = || instructions.split(|c: char| c.is_whitespace() || "`$();|".contains(c));
        for name in self.around.children(&bin) {
            if words().any(|word| word == name) && self.around.kind(&join(&bin, &name)) == Some(Kind::File) {
                self.add(&join(&bin, &name), Kind::File, "SKILL.md");
            }
        }
    }

    fn follow_scripts(&mut self) {
        for _ in 0..MAX_READS {
            let Some(script) = self.scripts.pop_front() else { return };
            let Some(text) = self.around.read(&script) else { continue };
            let (folder, source) = (parent(&script), self.gathered.files[&script].clone());
            let manifest = above(&script)
                .map(|folder| join(folder, "SKILL.md"))
                .find(|path| self.gathered.files.contains_key(path));
            let home = manifest.as_deref().map_or(folder, parent);
            let references = references::in_file(below(&script, home).unwrap_or_default(), &text);
            for reference in
                references.iter().filter(|reference| reference.base != Base::Unsaid).take(MAX_READS)
            {
                self.follow(reference, &script, home, &source);
            }
            if below(self.skill, folder).is_some() {
                self.add_named_beside(folder, &text, &source);
            }
        }
    }

    /// For a script whose folder cannot come whole, since it holds the skill.
    fn add_named_beside(&mut self, folder: &str, text: &str, source: &str) {
        for name in self.around.children(folder) {
            let is_code = has_script_extension(&name) && !is_manifest_name(&name);
            let word = if is_code { name.rsplit_once('.').map_or(&*name, |(stem, _)| stem) } else { &name };
            if text.contains(word) && self.around.kind(&join(folder, &name)) == Some(Kind::File) {
                self.add_file(&join(folder, &name), source);
            }
        }
    }

    fn finish(mut self) -> Gathered {
        let Some(source) = self.gathered.files.values().next().cloned() else { return self.gathered };
        let marks = self.plugin.iter().flat_map(|plugin| PLUGIN_MARKS.map(|mark| join(plugin, mark)));
        if let Some(mark) = Vec::from_iter(marks).into_iter().find(|mark| self.around.kind(mark).is_some()) {
            self.gathered.files.insert(mark, source);
        }
        let holds_all = |folder: &&str| self.gathered.files.keys().all(|file| below(file, folder).is_some());
        self.gathered.top = above(self.skill).find(holds_all).unwrap_or_default().into();
        self.gathered
    }
}
