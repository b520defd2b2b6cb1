//! The guest's copies of the host's folders.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use skillcell_sandbox::{Access, Mount, Spec};
use skillcell_tree as tree;

use crate::sync::{self, Folder, Holdings, Listing, Pairs};
use crate::wire::{Wire, malformed};

const FILES: &str = "files";
/// Written last, so a fixed copy that has one is whole.
const INDEX: &str = "index";

/// The guest's copy of one host folder.
pub(super) struct Copy {
    place: PathBuf,
    access: Access,
    /// The host's stamps, and ours.
    index: Pairs,
}

/// Where the copy of this name is kept, and the path in it that a bind of that name means.
pub(super) fn place_of(home: &Path, name: &Path, access: Access) -> (PathBuf, PathBuf) {
    let (mut parts, shelf) =
        (name.iter(), home.join(if access == Access::Fixed { "fixed" } else { "changing" }));
    let place = shelf.join(parts.next().unwrap_or_default());
    (place.clone(), parts.fold(place.join(FILES), |path, name| path.join(name)))
}

impl Copy {
    /// A writable one that is there already.
    pub(super) fn named(home: &Path, name: &Path) -> Self {
        Self::at(place_of(home, name, Access::Writable).0, Access::Writable)
    }

    fn at(place: PathBuf, access: Access) -> Self {
        let saved = if access == Access::Fixed { None } else { fs::read(place.join(INDEX)).ok() };
        Self {
            index: saved.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default(),
            place,
            access,
        }
    }

    fn folder(&self) -> io::Result<Folder> {
        fs::create_dir_all(self.place.join(FILES))?;
        fs::set_permissions(self.place.join(FILES), fs::Permissions::from_mode(0o700))?;
        let mut folder = Folder::open(&self.place.join(FILES), &[])?;
        folder.opens_up = true;
        Ok(folder)
    }

    /// `None` if there is nothing to compare. Where programs are still at work, what they have changed is left alone: the
    /// host is told only what it sent or got last.
    fn holdings(&mut self, lasts: bool) -> io::Result<Option<Holdings>> {
        if self.access == Access::Fixed && self.place.join(INDEX).exists() {
            return Ok(None);
        }
        if lasts {
            return Ok(Some(
                self.index.iter().map(|(path, (theirs, _))| (path.clone(), Some(*theirs))).collect(),
            ));
        }
        let listing = self.list_or_empty()?;
        self.index.retain(|path, (_, ours)| listing.get(path).is_some_and(|entry| entry.stamp == *ours));
        let theirs = |path| self.index.get(path).map(|(theirs, _)| *theirs);
        Ok(Some(listing.keys().map(|path| (path.clone(), theirs(path))).collect()))
    }

    /// A copy that a run has left too large to list never went back to the host, which sends its own folder again.
    fn list_or_empty(&self) -> io::Result<Listing> {
        match self.folder()?.list() {
            Err(cause) if tree::is_over_budget(&cause) => {
                tree::remove(&tree::Folder::open(&self.place)?, FILES.as_ref())?;
                Ok(Listing::new())
            }
            listed => listed,
        }
    }

    fn save(&self) -> io::Result<()> {
        fs::write(self.place.join(INDEX), postcard::to_stdvec(&self.index).map_err(malformed)?)
    }
}

/// Brings each bind's copy up to date, and points the spec at it. The inner error is why one is not.
pub(super) fn fill(wire: &mut Wire, home: &Path, spec: &mut Spec) -> io::Result<Result<Vec<Copy>, String>> {
    let (mut copies, mut failure, lasts) = (Vec::new(), None, spec.lasting.is_some());
    for mount in &mut spec.mounts {
        let Mount::Bind { source, access, .. } = mount else { continue };
        let (place, path) = place_of(home, source, *access);
        *source = path;
        copies.push(Copy::at(place, *access));
    }
    // Such as an earlier run's inputs.
    if !lasts && let Ok(shelf) = tree::Folder::open(&home.join("changing")) {
        for earlier in shelf.entries()?.flatten() {
            if copies.iter().all(|copy| !copy.place.ends_with(&earlier.name)) {
                _ = tree::remove(&shelf, &earlier.name);
            }
        }
    }

    let holdings = copies.iter_mut().map(|copy| copy.holdings(lasts)).collect::<io::Result<Vec<_>>>()?;
    wire.send(&holdings)?;
    for (copy, _) in copies.iter_mut().zip(&holdings).filter(|(_, holdings)| holdings.is_some()) {
        let received = sync::receive(wire, &mut copy.folder()?, &mut { u64::MAX })?;
        // What the host has removed must not count as a program's doing.
        for path in &received.removed {
            copy.index.remove(path);
        }
        copy.index.extend(received.pairs);
        if received.failure.is_none() || lasts && copy.access != Access::Fixed {
            copy.save()?;
        }
        failure = failure.or(received.failure);
    }
    Ok(failure.map_or(Ok(copies), Err))
}

/// Sends what the program wrote, and notes what the host made of it.
pub(super) fn give_back(wire: &mut Wire, mut copies: Vec<Copy>) -> io::Result<()> {
    copies.retain(|copy| copy.access == Access::Writable);
    for copy in &mut copies {
        let (mut folder, before) =
            (copy.folder()?, copy.index.iter().map(|(path, (_, ours))| (path.clone(), Some(*ours))));
        let listing = folder.list()?;
        sync::send(wire, &mut folder, &listing, &before.collect())?;
        copy.index.retain(|path, _| listing.contains_key(path));
    }
    for (copy, pairs) in copies.iter_mut().zip(wire.receive::<Vec<Pairs>>()?) {
        copy.index.extend(pairs.into_iter().map(|(path, (ours, theirs))| (path, (theirs, ours))));
        copy.save()?;
    }
    Ok(())
}
