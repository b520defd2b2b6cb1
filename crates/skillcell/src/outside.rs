//! Finds the files outside a skill's folder that go with it, and says how far it may reach for them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use skillcell_format::{
    Digest, Entry, OUTSIDE, PLACE_MARK, RelPath, Tree, decode, is_environment, is_left_out,
};
use skillcell_tree::{Folder, Status};

use crate::cache::{Cache, CacheKey, read_record, write_record};
use crate::catalog::{Root, Skill};
use crate::disk::follow;
use crate::error::Result;
use crate::host::Host;
use crate::needs::PARSER_VERSION;
use crate::needs::outside::{
    Gathered, Kind, MAX_OUTSIDE_FILES, PLUGIN_MARKS, Surroundings, above, below, gather,
};
use crate::needs::references::{self, Base, Reference};
use crate::records::Origin;
use crate::records::settings_names::is_settings_name;
use crate::snapshot::Snapshot;

/// How much of a script out there is read for what it refers to.
pub(crate) const MAX_SCRIPT_BYTES: u64 = 512 << 10;

/// What is known of a skill's outside files beyond its tree.
#[derive(Debug, Default)]
pub(crate) struct Outside {
    /// If they were found around its folder just now, its digest without them, and the folder that they were found in.
    pub found: Option<(Digest, PathBuf)>,
    /// For each of those, by its path in the tree, the skill's file that refers to it.
    pub sources: BTreeMap<String, String>,
    /// Whether a script of it looks for anything above its folder.
    pub is_sought: bool,
    /// Whether the same skill has been seen with none of them around it.
    pub is_new: bool,
    pub notes: Vec<String>,
}

impl Outside {
    /// Each file or neighbour by its path from the skill, with the skill's file that refers to it.
    pub fn listing(&self, tree: &Tree) -> BTreeMap<String, String> {
        let Some(place) = tree.place() else { return BTreeMap::new() };
        let neighbours = Vec::from_iter(tree.neighbours().map(RelPath::folder));
        let is_mark =
            |path: &str| path.ends_with(PLACE_MARK) || PLUGIN_MARKS.iter().any(|mark| path.ends_with(mark));
        let files =
            tree.outside().filter(|(path, entry)| **entry != Entry::Folder && !is_mark(path.as_str()));
        let row = |path: &str| {
            let shown =
                neighbours.iter().copied().find(|folder| below(path, folder).is_some()).unwrap_or(path);
            let (up, rest) =
                above(place).enumerate().find_map(|(up, folder)| Some((up + 1, below(shown, folder)?)))?;
            Some(("../".repeat(up) + rest, self.sources.get(path).map_or(OUTSIDE, String::as_str).to_owned()))
        };
        files.filter_map(|(path, _)| row(path.as_str())).collect()
    }
}

/// Whether a file or folder of this name stays behind, unless the skill itself lies in it.
pub(crate) fn stays_behind(path: &str, skill: &str) -> bool {
    let is_private = |name: &str| {
        name.starts_with('.') || is_left_out(name) || is_settings_name(&name.to_ascii_lowercase())
    };
    let path = PLUGIN_MARKS.iter().find_map(|mark| path.strip_suffix(mark)).unwrap_or(path);
    let shared = path.split('/').zip(skill.split('/')).take_while(|(a, b)| a == b).count();
    path.split('/').skip(shared).any(is_private)
}

/// Adds to a skill's `own` copy what it refers to around its folder.
pub(crate) fn attach(
    host: &Host,
    roots: &[Root],
    cache: &Cache,
    skill: &Skill,
    own: Snapshot,
) -> Result<(Snapshot, Outside)> {
    let (references, started) = (references_of(&own)?, std::time::UNIX_EPOCH.elapsed().unwrap_or_default());
    let is_sought =
        references.iter().any(|found| found.base != Base::Unsaid && !found.source.ends_with(".md"));
    let mut outside = Outside { is_sought, ..Outside::default() };
    let may_have_any = !references.is_empty() || plugin_of(host, &skill.folder).is_some();
    let disk = (may_have_any && own.tree.outside().next().is_none())
        .then(|| Disk::around(host, roots, skill))
        .flatten();
    let Some(disk) = disk else { return Ok((own, outside)) };
    let instructions = std::fs::read(skill.manifest_path(&own.files())).unwrap_or_default();
    let gathered = gather(&disk.skill, &references, &decode(&instructions), &disk);
    outside.notes.extend(gathered.too_large.iter().take(3).map(|folder| {
        format!("The skill refers to `{folder}` outside its folder. That was left out, as it has over {MAX_OUTSIDE_FILES} files.")
    }));
    let was_alone = own.beside("was-alone");
    outside.is_new = was_alone.exists();
    if gathered.files.is_empty() {
        if !outside.is_new {
            write_record(&was_alone, &())?;
        }
        return Ok((own, outside));
    }
    let mut tree = own.tree.clone();
    if let Err(cause) =
        tree.graft(below(&disk.skill, &gathered.top).unwrap_or_default(), disk.files(&gathered))
    {
        outside
            .notes
            .push(format!("The files outside the skill's folder were left out, as with them {cause}."));
        return Ok((own, outside));
    }
    let in_tree = |file: &str| format!("{OUTSIDE}/{}", below(file, &gathered.top).unwrap_or_default());
    outside.sources = gathered.files.iter().map(|(file, source)| (in_tree(file), source.clone())).collect();
    outside.found = Some((own.digest.clone(), disk.path.join(&gathered.top)));
    Ok((own.with_outside(cache, tree, started)?, outside))
}

/// They are read once for each parser, and kept beside the copy.
fn references_of(own: &Snapshot) -> Result<Vec<Reference>> {
    let path = own.beside(&format!("references-{}.json", CacheKey::of(&PARSER_VERSION)));
    if let Some(references) = read_record(&path) {
        return Ok(references);
    }
    let references = references::of_skill(&own.tree, &|path: &RelPath, most| own.read(path, most).ok());
    write_record(&path, &references).map(|()| references)
}

fn nearest_above<'a>(host: &Host, folder: &'a Path, is_it: impl Fn(&Path) -> bool) -> Option<&'a Path> {
    folder.ancestors().skip(1).take_while(|above| !host.is_too_wide(above)).find(|above| is_it(above))
}

fn plugin_of<'a>(host: &Host, folder: &'a Path) -> Option<&'a Path> {
    nearest_above(host, folder, |above| PLUGIN_MARKS.iter().any(|mark| above.join(mark).is_file()))
}

/// The highest folder that a skill may have files of: its root or its plugin, or for one that a root only links to, its
/// repository.
fn limit_of(host: &Host, roots: &[Root], skill: &Skill) -> Option<PathBuf> {
    let folder = &skill.folder;
    if folder.starts_with(&host.state) || folder.starts_with(&host.cache) {
        return None;
    }
    let mut limits = Vec::from_iter(
        roots.iter().map(|root| follow(&root.path).end).filter(|root| folder.starts_with(root)),
    );
    if limits.is_empty() && skill.origin == Origin::User {
        limits.extend(nearest_above(host, folder, |above| above.join(".git").exists()).map(Into::into));
    }
    limits.extend(plugin_of(host, folder).map(Into::into));
    let highest = limits.into_iter().filter(|limit| !host.is_too_wide(limit)).min()?;
    if skill.origin == Origin::User {
        return Some(highest);
    }
    let project = host.project_folders().last().filter(|project| folder.starts_with(project))?;
    Some(highest.max(project.into()))
}

/// The folders around a skill on this machine. No link in them is followed.
struct Disk<'a> {
    host: &'a Host,
    path: PathBuf,
    top: Folder,
    /// From the top.
    skill: String,
    seen: RefCell<HashMap<String, Option<Status>>>,
}

impl<'a> Disk<'a> {
    fn around(host: &'a Host, roots: &[Root], skill: &Skill) -> Option<Self> {
        let path = limit_of(host, roots, skill)?;
        let skill = skill.folder.strip_prefix(&path).ok()?.to_str().filter(|own| !own.is_empty())?.to_owned();
        Some(Self { host, top: Folder::open(&path).ok()?, path, skill, seen: RefCell::default() })
    }

    fn status(&self, path: &str) -> Option<Status> {
        let look = || {
            let (real, own) = (self.path.join(path), self.path.join(&self.skill));
            let ours = [&self.host.state, &self.host.cache, &self.host.config_folder];
            if stays_behind(path, &self.skill)
                || ours.iter().any(|ours| real.starts_with(ours) && !own.starts_with(ours))
            {
                return None;
            }
            let (parent, name) = self.top.parent_of(Path::new(path)).ok()?;
            let status = parent.status(name).ok()??;
            let is_usable = match status.kind {
                skillcell_tree::Kind::Folder => {
                    parent.folder(name).is_ok_and(|folder| !is_environment(&folder))
                }
                skillcell_tree::Kind::File => status.mode & 0o444 == 0o444 || parent.file(name).is_ok(),
                _ => false,
            };
            is_usable.then_some(status)
        };
        *self.seen.borrow_mut().entry(path.into()).or_insert_with(look)
    }

    fn files(&self, gathered: &Gathered) -> Vec<(String, PathBuf, Status)> {
        let file = |path: &String| {
            Some((below(path, &gathered.top)?.to_owned(), self.path.join(path), self.status(path)?))
        };
        gathered
            .files
            .keys()
            .filter_map(file)
            .filter(|(.., status)| status.kind == skillcell_tree::Kind::File)
            .collect()
    }
}

impl Surroundings for Disk<'_> {
    fn kind(&self, path: &str) -> Option<Kind> {
        Some(if self.status(path)?.kind == skillcell_tree::Kind::File { Kind::File } else { Kind::Folder })
    }

    fn children(&self, folder: &str) -> Vec<String> {
        let Ok(folder) = self.top.reach(Path::new(folder)) else { return Vec::new() };
        let entries = folder.entries();
        let names = entries.into_iter().flatten().flatten().filter_map(|entry| entry.name.into_string().ok());
        let mut names = Vec::from_iter(names.take(2 * MAX_OUTSIDE_FILES));
        names.sort();
        names
    }

    fn read(&self, file: &str) -> Option<String> {
        let ((parent, name), mut bytes) = (self.top.parent_of(Path::new(file)).ok()?, Vec::new());
        parent.file(name).ok()?.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
        Some(decode(&bytes).into_owned())
    }
}
