//! Finds the manifests under one root.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use skillcell_format::is_manifest_name;

use super::paths::Paths;

const MAX_DEPTH: usize = 8;
/// How many folders below the depth bound are looked at, in all, for a skill to tell of.
const MAX_BEYOND: usize = 500;
const NEVER: [&str; 7] =
    [skillcell_format::OUTSIDE, ".git", "node_modules", ".venv", "__pycache__", ".trash", "__MACOSX"];
const NOT_INSIDE_A_SKILL: [&str; 6] = ["assets", "examples", "templates", "tests", "fixtures", "evals"];

/// A manifest that a scan came upon.
pub(super) struct Found {
    /// The manifest, by the way it was reached.
    pub path: PathBuf,
    /// The same with no links in it.
    pub real: PathBuf,
    /// The skill's folder, with no links in it.
    pub folder: PathBuf,
}

/// The order of the fields is the order of precedence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Folder {
    hidden: bool,
    linked: bool,
    depth: usize,
    path: PathBuf,
    real: PathBuf,
    inside_skill: bool,
}

/// What a walk came by.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trail {
    /// Each that leads the search elsewhere, or would if its target were made. Where it leads is as good as a root.
    pub links: Vec<PathBuf>,
    /// The folder and name of each skill, even one that is switched off or not chosen.
    pub skills: Vec<(PathBuf, String)>,
    /// The folders that are in no skill, where a new one would show.
    pub(super) shelves: Vec<PathBuf>,
    /// Every folder and manifest, by the way it was reached, for each root.
    pub(super) read: Vec<Paths>,
}

/// The manifests in order of precedence, and the folders that could not be searched.
pub(super) fn walk(
    root: &Path,
    Trail { links, shelves, read: all_read, .. }: &mut Trail,
) -> (Vec<Found>, Vec<(PathBuf, io::Error)>) {
    let (mut found, mut failed, mut beyond) = (Vec::new(), Vec::new(), MAX_BEYOND);
    let (real, mut read) = (crate::disk::follow(root).end, Paths::under(root));
    let top =
        Folder { hidden: false, linked: false, depth: 0, path: root.to_owned(), real, inside_skill: false };
    let mut queue = BinaryHeap::from([Reverse(top)]);
    // A folder is searched again only if a shorter way leaves more depth below it, so loops end.
    let mut searched: HashMap<OsString, usize> = HashMap::new();
    while let Some(Reverse(folder)) = queue.pop() {
        if searched.get(folder.real.as_os_str()).is_some_and(|depth| *depth <= folder.depth) {
            continue;
        }
        searched.insert(folder.real.clone().into(), folder.depth);
        read.push(&folder.path);
        let items: Vec<_> = match fs::read_dir(&folder.real) {
            Ok(listing) => listing
                .flatten()
                .filter_map(|item| Some((item.file_name(), item.file_type().ok()?)))
                .collect(),
            Err(error) => {
                shelves.push(folder.path.clone());
                failed.push((folder.path, error));
                continue;
            }
        };
        let has = |wanted: &str| items.iter().any(|(name, _)| name == wanted);
        if folder.depth > 0 && has("pyvenv.cfg") && (has("bin") || has("Scripts")) {
            continue;
        }
        // `SKILL.md` sorts before its other spellings.
        let manifests =
            items.iter().filter(|(name, kind)| !kind.is_dir() && name.to_str().is_some_and(is_manifest_name));
        let manifest = manifests.min_by_key(|(name, _)| name);
        if let Some((name, kind)) = manifest {
            read.push(&folder.path.join(name));
            let mut real = folder.real.join(name);
            if kind.is_symlink() {
                links.push(real.clone());
                real = crate::disk::follow(&real).end;
            }
            // A link to another skill's manifest is that skill.
            let named_alike = real.file_name().and_then(|name| name.to_str()).is_some_and(is_manifest_name);
            let home = match real.parent() {
                Some(parent) if named_alike => parent.to_owned(),
                _ => folder.real.clone(),
            };
            found.push((
                (folder.hidden, folder.linked || kind.is_symlink()),
                Found { path: folder.path.join(name), real, folder: home },
            ));
        }
        let inside_skill = folder.inside_skill || manifest.is_some();
        if !inside_skill && folder.depth > 0 {
            shelves.push(folder.path.clone());
        }
        if folder.depth == MAX_DEPTH {
            let too_deep = || {
                io::Error::other(format!(
                    "the skill in it is over {MAX_DEPTH} folders below {}; name a nearer folder with --skills",
                    root.display()
                ))
            };
            failed.extend(
                skill_below(&folder.path, inside_skill, &mut beyond).map(|skill| (skill, too_deep())),
            );
        }
        for (name, kind) in items.iter().filter(|(_, kind)| !kind.is_file() && folder.depth < MAX_DEPTH) {
            let text = name.to_string_lossy();
            if NEVER.contains(&&*text) || (inside_skill && NOT_INSIDE_A_SKILL.contains(&&*text)) {
                continue;
            }
            links.extend(Some(folder.real.join(name)).filter(|link| kind.is_symlink() && !link.is_file()));
            let real = match folder.real.join(name) {
                real if kind.is_dir() => real,
                link if link.is_dir() => crate::disk::follow(&link).end,
                _ => continue,
            };
            queue.push(Reverse(Folder {
                hidden: folder.hidden || text.starts_with('.'),
                linked: folder.linked || kind.is_symlink(),
                depth: folder.depth + 1,
                path: folder.path.join(name),
                real,
                inside_skill,
            }));
        }
    }
    all_read.push(read);
    found.sort_by_key(|(rank, _)| *rank);
    (found.into_iter().map(|(_, found)| found).collect(), failed)
}

/// The nearest folder with a manifest under `top`, as far as `room` allows. No link is followed.
fn skill_below(top: &Path, inside_skill: bool, room: &mut usize) -> Option<PathBuf> {
    let mut ahead = std::collections::VecDeque::from([top.to_owned()]);
    while let Some(folder) = ahead.pop_front() {
        *room = room.checked_sub(1)?;
        for item in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let name = item.file_name().to_string_lossy().into_owned();
            if is_manifest_name(&name) && folder != top {
                return Some(folder);
            }
            let is_passed_over =
                NEVER.contains(&&*name) || inside_skill && NOT_INSIDE_A_SKILL.contains(&&*name);
            if !is_passed_over && item.file_type().is_ok_and(|kind| kind.is_dir()) {
                ahead.push_back(item.path());
            }
        }
    }
    None
}
