//! The state of a workspace before a run: its protected paths, and a stamp for each file.
//!
//! The two are kept apart. Stamps have an allowance, past which a result only lists fewer changes. The search for
//! protected paths either finishes or is an error.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillcell_sandbox::Shield;
use skillcell_tree::{Folder, Trail, is_gone, is_over_budget};

use super::Workspace;
use super::names::Names;
use super::remembered::Remembered;
use super::scope::{Scope, may_be_skipped};
use super::search::Search;
use super::shields::Shields;
use super::shortlist::Shortlist;
use crate::error::{Error, ErrorCode, Result};
use crate::records::FileInfo;
use crate::stamp::Stamp;

/// What a survey is for. Each finds every protected path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose<'a> {
    /// To tell afterwards what a run has changed.
    Run,
    /// To list the files at and under this path, even if git ignores it.
    List(&'a Path),
    /// Nothing more.
    Protection,
}

/// A workspace as it was at one time.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// `None` for a folder of a managed workspace that there was no room for.
    pub(super) folders: HashMap<Trail, Option<Seen>>,
    pub(super) shields: Shields,
    pub(super) remembered: Remembered,
    /// Whether some files have no stamp, for lack of room.
    pub(super) is_partial: bool,
}

/// One folder as it was.
#[derive(Debug)]
pub(super) struct Seen {
    pub scope: Scope,
    /// Whether it was searched as a protected one, in which every link counts.
    pub is_shielded: bool,
    /// The folder's own. While it is the same, so are the names.
    pub stamp: Option<Stamp>,
    pub names: Arc<Names>,
    /// All but the folders, sorted by name. `None` if they are not compared.
    pub files: Option<Vec<(OsString, Stamp)>>,
}

impl Survey {
    pub fn take(workspace: &Workspace, purpose: Purpose<'_>) -> Result<Self> {
        let root = &workspace.root;
        let storage = workspace.protection.as_ref().and_then(|protection| protection.storage.as_ref());
        let remembered = storage.map(|storage| Remembered::load(&storage.state, root)).transpose()?;
        let mut survey = Self {
            shields: Shields::new(root),
            remembered: remembered.unwrap_or_default(),
            ..Self::default()
        };
        let to_remember = survey.search(workspace, purpose).map_err(|cause| unfinished(root, &cause))?;
        if storage.is_some() {
            survey.remembered.keep(&to_remember)?;
        }
        Ok(survey)
    }

    /// Returns the folders to remember.
    fn search(&mut self, workspace: &Workspace, purpose: Purpose<'_>) -> io::Result<HashSet<Trail>> {
        let top = Folder::open(&workspace.root)?;
        let searched = self.search_from(&top, workspace, purpose);
        let (shut, mut to_remember) = (self.shields.shut.shut_again(&top), searched?);
        for folder in shut {
            // A script could give itself the permission that we lack.
            self.shields.protect(&folder, Shield::Hidden)?;
            to_remember.extend(folder.ancestors().filter(|above| self.remembered.has(above)).cloned());
        }
        Ok(to_remember)
    }

    /// Searches the top, and then each folder that a protected link leads to.
    fn search_from(
        &mut self,
        top: &Folder,
        workspace: &Workspace,
        purpose: Purpose<'_>,
    ) -> io::Result<HashSet<Trail>> {
        let (search, mut starts) = (Search::new(workspace, top, purpose), Vec::new());
        for (path, shield) in workspace.protection.iter().flat_map(|protection| &protection.watched) {
            starts.extend(self.shields.watch(path, *shield)?);
        }
        starts.push(Trail::TOP);
        let mut to_remember = HashSet::new();
        while let Some(start) = starts.pop() {
            let Some(folder) = self.open_unsearched(top, &start)? else { continue };
            let mut found = search.walk(folder, start, self)?;
            self.folders.extend(found.folders);
            to_remember.extend(found.git_directories);
            found.protected.sort_by_key(|(trail, ..)| trail.depth());
            for (trail, shield, is_link) in found.protected {
                let newly = if is_link { self.shields.watch_link(&trail, shield)? } else { Vec::new() };
                if !newly.is_empty() || !is_link && self.shields.protect(&trail, shield)? {
                    to_remember
                        .extend(trail.ancestors().filter(|above| may_be_skipped(above.name())).cloned());
                }
                starts.extend(newly);
            }
        }
        self.is_partial = search.finish();
        Ok(to_remember)
    }

    /// `None` unless it is the top, or a protected folder whose links have yet to be found.
    fn open_unsearched(&self, top: &Folder, trail: &Trail) -> io::Result<Option<Folder>> {
        let is_done = self.seen(trail).is_some_and(|seen| seen.is_shielded);
        if is_done || self.shields.over(trail) == Some(Shield::Hidden) {
            return Ok(None);
        }
        match top.reach(&trail.to_path()) {
            Err(error) if is_gone(&error) => Ok(None),
            folder => folder.map(Some),
        }
    }

    pub(super) fn seen(&self, folder: &Trail) -> Option<&Seen> {
        self.folders.get(folder)?.as_ref()
    }

    /// Those that were searched, by their paths from the top.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.folders.keys().map(Trail::to_path)
    }

    /// By paths from the top. A folder comes before what is in it.
    pub fn protected(&self) -> BTreeMap<PathBuf, Shield> {
        self.shields.sorted()
    }

    /// The first files at or under `part` that are not protected, those nearest the top first, and whether there are
    /// more.
    pub(super) fn files(&self, part: &Path, most: usize) -> (Vec<FileInfo>, bool) {
        let (mut files, part) = (Shortlist::new(most), Trail::of(part));
        let parent = part.ancestors().nth(1).and_then(|parent| self.seen(parent));
        if self.shields.over(&part).is_some() {
            return (Vec::new(), false);
        }
        for (name, stamp) in parent.iter().flat_map(|parent| parent.files.iter().flatten()) {
            if name == part.name() {
                files.add(0, &part, stamp.size);
            }
        }
        self.each_file_under(part, |file, stamp| files.add(file.depth(), &file, stamp.size));
        let has_more = self.is_partial || files.left_out > 0;
        (files.into_items().map(|(path, size)| FileInfo { path, size }).collect(), has_more)
    }

    /// Those that have a stamp and are not protected, nearest the top first.
    pub(super) fn each_file_under(&self, folder: Trail, mut visit: impl FnMut(Trail, &Stamp)) {
        let is_open = |trail: &Trail| self.shields.on(trail).is_none();
        let mut folders = VecDeque::from([folder]);
        while let Some(folder) = folders.pop_front() {
            let Some(seen) = self.seen(&folder) else { continue };
            for (name, stamp) in seen.files.iter().flatten() {
                let file = folder.join(name);
                if is_open(&file) {
                    visit(file, stamp);
                }
            }
            folders.extend(seen.names.folders().map(|name| folder.join(name)).filter(is_open));
        }
    }
}

fn unfinished(root: &Path, cause: &io::Error) -> Error {
    let (code, remedy) = if is_over_budget(cause) {
        (ErrorCode::TooLarge, "Remove what is too much from it")
    } else {
        (ErrorCode::StorageFailed, "Check its permissions and try again")
    };
    Error::new(
        code,
        format!("{} cannot be searched for protected paths, so it is not used: {cause}.", root.display()),
        format!("{remedy}, name a folder within it with `--workspace`, or use a session."),
    )
}
