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

impl Copy {
    fn folder(&self) -> io::Result<Folder> {
        fs::create_dir_all(self.place.join(FILES))?;
        fs::set_permissions(self.place.join(FILES), fs::Permissions::from_mode(0o700))?;
        let mut folder = Folder::open(&self.place.join(FILES), &[])?;
        folder.opens_up = true;
        Ok(folder)
    }

    /// `None` if there is nothing to compare.
    fn holdings(&mut self) -> io::Result<Option<Holdings>> {
        let path = self.place.join(INDEX);
        if self.access == Access::Fixed && path.exists() {
            return Ok(None);
        }
        self.index =
            fs::read(path).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default();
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
    let (mut copies, mut failure) = (Vec::new(), None);
    for mount in &mut spec.mounts {
        let Mount::Bind { source, access, .. } = mount else { continue };
        let mut parts = source.iter();
        let shelf = home.join(if *access == Access::Fixed { "fixed" } else { "changing" });
        let place = shelf.join(parts.next().unwrap_or_default());
        *source = parts.fold(place.join(FILES), |path, name| path.join(name));
        copies.push(Copy { place, access: *access, index: Pairs::new() });
    }
    // Such as an earlier run's inputs.
    if let Ok(shelf) = tree::Folder::open(&home.join("changing")) {
        for earlier in shelf.entries()?.flatten() {
            if copies.iter().all(|copy| !copy.place.ends_with(&earlier.name)) {
                _ = tree::remove(&shelf, &earlier.name);
            }
        }
    }

    let holdings = copies.iter_mut().map(Copy::holdings).collect::<io::Result<Vec<_>>>()?;
    wire.send(&holdings)?;
    for (copy, _) in copies.iter_mut().zip(&holdings).filter(|(_, holdings)| holdings.is_some()) {
        let received = sync::receive(wire, &mut copy.folder()?, &mut { u64::MAX })?;
        copy.index.extend(received.pairs);
        if received.failure.is_none() && copy.access == Access::Writable {
            // What the host has removed must not count as the program's doing.
            let listing = copy.folder()?.list()?;
            copy.index.retain(|path, _| listing.contains_key(path));
        }
        failure = failure.or(received.failure);
        if failure.is_none() {
            copy.save()?;
        }
    }
    Ok(failure.map_or(Ok(copies), Err))
}

/// Sends what the program wrote, and notes what the host made of it.
pub(super) fn give_back(wire: &mut Wire, mut copies: Vec<Copy>) -> io::Result<()> {
    copies.retain(|copy| copy.access == Access::Writable);
    for copy in &copies {
        let (mut folder, before) =
            (copy.folder()?, copy.index.iter().map(|(path, (_, ours))| (path.clone(), Some(*ours))));
        let listing = folder.list()?;
        sync::send(wire, &mut folder, &listing, &before.collect())?;
    }
    for (copy, pairs) in copies.iter_mut().zip(wire.receive::<Vec<Pairs>>()?) {
        copy.index.extend(pairs.into_iter().map(|(path, (ours, theirs))| (path, (theirs, ours))));
        copy.save()?;
    }
    Ok(())
}
