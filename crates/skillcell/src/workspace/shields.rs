//! The protected paths that a survey has found.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use skillcell_sandbox::Shield;
use skillcell_tree::{Folder, Trail};

use super::shut::ShutFolders;
use crate::disk::{Route, follow};

/// A sandbox is told of a protected path by its whole text, which the kernel takes only up to 4,096 bytes.
pub(super) const MAX_PATH_BYTES: usize = 4_000;
/// Each costs a few mounts, and the kernel allows 100,000.
const MAX_PATHS: usize = 20_000;

/// The shields of one workspace, by paths from its top.
#[derive(Debug, Default)]
pub(super) struct Shields {
    root: PathBuf,
    shields: HashMap<Trail, Shield>,
    /// Absolute paths whose whole route is protected: the policy's, and protected links.
    pub watched: Vec<(PathBuf, Shield)>,
    pub shut: ShutFolders,
}

impl Shields {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), ..Self::default() }
    }

    /// The shield on this very entry.
    pub fn on(&self, trail: &Trail) -> Option<Shield> {
        self.shields.get(trail).copied()
    }

    /// The strongest shield on it or a folder above it.
    pub fn over(&self, trail: &Trail) -> Option<Shield> {
        trail.ancestors().filter_map(|trail| self.on(trail)).max()
    }

    /// A folder comes before what is in it. What lies in a hidden folder is left out.
    pub fn sorted(&self) -> BTreeMap<PathBuf, Shield> {
        let is_covered =
            |trail: &Trail| trail.ancestors().skip(1).any(|above| self.on(above) == Some(Shield::Hidden));
        let shown = self.shields.iter().filter(|(trail, _)| !is_covered(trail));
        shown.map(|(trail, shield)| (trail.to_path(), *shield)).collect()
    }

    /// Returns whether it was less protected before.
    pub fn protect(&mut self, trail: &Trail, shield: Shield) -> io::Result<bool> {
        self.check_length(trail)?;
        let is_new = self.over(trail) < Some(shield);
        if is_new {
            self.shields.insert(trail.clone(), shield);
        }
        if self.shields.len() > MAX_PATHS {
            return Err(too_much("it has over 20,000 protected paths, such as", trail));
        }
        Ok(is_new)
    }

    pub fn forget(&mut self, trail: &Trail) {
        self.shields.remove(trail);
    }

    /// Protects a link, and what it leads to. Returns what was less protected before.
    pub fn watch_link(&mut self, link: &Trail, shield: Shield) -> io::Result<Vec<Trail>> {
        self.check_length(link)?;
        self.watch(&self.root.join(link.to_path()), shield)
    }

    /// Protects where an absolute path leads and each link on the way, as far as they are in the workspace. Returns
    /// what was less protected before.
    pub fn watch(&mut self, path: &Path, shield: Shield) -> io::Result<Vec<Trail>> {
        let mut newly = Vec::new();
        for (trail, shield) in self.steps(self.open_route(path)?, shield) {
            if self.protect(&trail, shield)? {
                newly.push(trail);
            }
        }
        self.watched.push((path.to_owned(), shield));
        Ok(newly)
    }

    /// Follows a path, and opens the folders of the workspace that are in its way.
    fn open_route(&self, path: &Path) -> io::Result<Route> {
        loop {
            let route = follow(path);
            let inside = route.shut.as_ref().and_then(|shut| shut.strip_prefix(&self.root).ok());
            let Some(inside) = inside else { return Ok(route) };
            if inside.as_os_str().is_empty() {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            if !self.shut.open(&Trail::of(inside), &Folder::open(&self.root)?.reach(inside)?)? {
                return Ok(route);
            }
        }
    }

    /// The links of a route, and then its end, as far as they are in the workspace and may exist.
    pub fn steps(&self, route: Route, shield: Shield) -> Vec<(Trail, Shield)> {
        let links = route.links.into_iter().map(|(link, _)| (link, Shield::ReadOnly));
        let inside = |(path, shield): (PathBuf, Shield)| {
            let trail = Trail::of(path.strip_prefix(&self.root).ok()?);
            let may_exist = path
                .symlink_metadata()
                .err()
                .is_none_or(|error| error.kind() == io::ErrorKind::PermissionDenied);
            (trail.depth() > 0 && may_exist).then_some((trail, shield))
        };
        links.chain([(route.end, shield)]).filter_map(inside).collect()
    }

    fn check_length(&self, trail: &Trail) -> io::Result<()> {
        if self.root.as_os_str().len() + trail.bytes() > MAX_PATH_BYTES {
            return Err(too_much("a protected path in it is over 4,000 bytes long:", trail));
        }
        Ok(())
    }
}

/// An error as a budget gives.
fn too_much(problem: &str, example: &Trail) -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, format!("{problem} `{}`", abridged(example)))
}

/// A path for a message. A long one has only its first and last names.
pub(super) fn abridged(trail: &Trail) -> String {
    if trail.bytes() <= 600 {
        return trail.to_path().to_string_lossy().into_owned();
    }
    let first = trail.ancestors().find(|above| above.depth() == 1).unwrap_or(trail);
    format!("{}/…/{}", first.name().display(), trail.name().display())
}
