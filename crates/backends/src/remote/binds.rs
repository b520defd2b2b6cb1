//! The host's side of the folders that are copied into a sandbox and back.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillcell_sandbox::{Access, Error, Guard, Guarding, Guards, Journal, Journals, Mount, Spec};
use tracing::debug;

use crate::sync::{self, Folder, Holdings, Listing, Stamp};
use crate::wire::Wire;
use crate::{blocking, name_for};

/// Of a folder that is not fixed.
const MAX_FOLDER_BYTES: u64 = 8 << 30;

/// A host folder that is to be copied into the sandbox.
pub(super) struct Bind {
    /// With no link in it.
    source: PathBuf,
    guards: Vec<Guard>,
    access: Access,
    is_watched: bool,
    /// What the guest knows it by.
    name: PathBuf,
    folder: Folder,
    /// A fixed folder is listed only if the guest lacks it.
    listing: Option<Listing>,
}

/// Looks at what would be sent.
pub(super) async fn survey(spec: &Spec) -> Result<Vec<Bind>, Error> {
    let mounts = spec.mounts.clone();
    let bind = |mount| {
        let Mount::Bind { source, target, access, guards, is_exact, is_watched } = mount else { return None };
        let real = if is_exact { Ok(source.clone()) } else { source.canonicalize() };
        let bind = real.and_then(|real| Bind::new(real, &target, access, guards, is_watched));
        Some(bind.map_err(|cause| io::Error::other(format!("could not send {}: {cause}", source.display()))))
    };
    let fix = "A remote sandbox gets a copy of the whole workspace. Use a smaller folder that you can read, or a session.";
    blocking(move || mounts.into_iter().filter_map(bind).collect())
        .await
        .map_err(|cause| Error::new(cause.to_string(), fix))
}

impl Bind {
    fn new(
        source: PathBuf,
        target: &Path,
        access: Access,
        guards: Vec<Guard>,
        is_watched: bool,
    ) -> io::Result<Self> {
        let (folder, top) = (Folder::open_exactly(&source, &guards)?, source.metadata()?);
        let listing = (access != Access::Fixed).then(|| folder.list()).transpose()?;
        if listing.as_ref().is_some_and(|listing| sync::bytes_in(listing) > MAX_FOLDER_BYTES) {
            return Err(io::Error::other(format!("it holds over {} GiB", MAX_FOLDER_BYTES >> 30)));
        }
        // A fixed folder's path holds its digest. An environment can be built anew under the same one.
        let build = listing.is_none().then(|| (top.ino(), top.mtime(), top.mtime_nsec()));
        let name =
            [name_for(&(&source, target, build)).into()].into_iter().chain(folder.only.clone()).collect();
        Ok(Self { source, guards, access, is_watched, name, folder, listing })
    }
}

/// The spec with the guest's name for each folder in place of the host's path.
pub(super) fn spec_for_guest(spec: &Spec, binds: &[Bind]) -> Spec {
    let mut theirs = Spec { reuse: None, ..spec.clone() };
    let mut names = binds.iter().map(|bind| &bind.name);
    for mount in &mut theirs.mounts {
        if let Mount::Bind { source, is_exact, .. } = mount
            && let Some(name) = names.next()
        {
            (*source, *is_exact) = (name.clone(), false);
        }
    }
    theirs
}

/// Sends whatever the guest lacks of each.
pub(super) fn send(wire: &mut Wire, binds: &mut [Bind]) -> io::Result<()> {
    for (bind, holdings) in binds.iter_mut().zip(wire.receive::<Vec<Option<Holdings>>>()?) {
        let Some(holdings) = holdings else { continue };
        let listing = bind.listing.take().map_or_else(|| bind.folder.list(), Ok)?;
        debug!(access = ?bind.access, entries = listing.len(), bytes = sync::bytes_in(&listing), entries_there = holdings.len(), "syncing a folder");
        sync::send(wire, &mut bind.folder, bind.listing.insert(listing), &holdings)?;
    }
    Ok(())
}

/// The folders that a sandbox has been sent and may change, and those whose guards it must be told of.
#[derive(Default)]
pub(super) struct Lent {
    /// In the order in which the guest gives them back.
    writable: Vec<Loan>,
    /// The source of each watched one, by its name.
    watched: BTreeMap<PathBuf, PathBuf>,
    /// We keep them ourselves, from what comes back, and take no word of the guest's.
    journals: Journals,
}

/// One writable folder that the sandbox has a copy of.
struct Loan {
    name: PathBuf,
    source: PathBuf,
    guards: Vec<Guard>,
    bytes: u64,
    /// For a watched one, our stamp for each entry as the sandbox knows it.
    stamps: Option<HashMap<OsString, Stamp>>,
}

impl Lent {
    /// For binds that have been sent.
    pub fn add(&mut self, binds: Vec<Bind>) {
        let mut watched = Guards::new();
        for Bind { source, mut guards, access, is_watched, name, listing, .. } in binds {
            if is_watched {
                self.watched.insert(name.clone(), source.clone());
                self.journals.entry(source.clone()).or_default();
                watched.entry(source.clone()).or_default().append(&mut guards);
            }
            let bytes = listing.as_ref().map_or(0, sync::bytes_in);
            let entries = listing.into_iter().flatten();
            let stamps = is_watched.then(|| entries.map(|(path, entry)| (path, entry.stamp)).collect());
            match self.writable.iter_mut().find(|loan| loan.name == name) {
                Some(loan) if is_watched => (loan.bytes, loan.stamps) = (bytes, stamps),
                Some(loan) => (loan.guards, loan.bytes) = (guards, bytes),
                None if access == Access::Writable => {
                    self.writable.push(Loan { name, source, guards, bytes, stamps })
                }
                None => {}
            }
        }
        self.guard(&watched, Guarding::Add);
    }

    pub fn names(&self) -> Vec<PathBuf> {
        self.writable.iter().map(|loan| loan.name.clone()).collect()
    }

    /// The same guards, by the guest's names.
    pub fn for_guest(&self, guards: &Guards) -> Guards {
        self.watched
            .iter()
            .filter_map(|(name, source)| Some((name.clone(), guards.get(source)?.clone())))
            .collect()
    }

    /// As [`skillcell_sandbox::Sandbox::guard`], for what comes back from now on.
    pub fn guard(&mut self, guards: &Guards, how: Guarding) -> Journals {
        let mut taken = Journals::new();
        for (source, guards) in guards {
            let journal = self.journals.entry(source.clone()).or_default();
            if how == Guarding::Replace {
                taken.insert(source.clone(), std::mem::take(journal));
            }
            for loan in self.writable.iter_mut().filter(|loan| loan.source == *source) {
                let mut all =
                    BTreeMap::from_iter(guards.iter().map(|guard| (guard.path.clone(), guard.shield)));
                all.retain(|path, _| !journal.covers(path.as_ref()));
                if how == Guarding::Add {
                    all.extend(loan.guards.iter().map(|guard| (guard.path.clone(), guard.shield)));
                }
                loan.guards = all.into_iter().map(|(path, shield)| Guard { path, shield }).collect();
            }
        }
        taken
    }

    /// Returns the first change that could not be made. Guards are looked up anew, as their files may have been replaced.
    /// Programs may rewrite all that they were given, and add up to `limit`.
    pub fn take_back(&mut self, mut wire: Wire, limit: u64) -> io::Result<Option<String>> {
        let mut room = limit.saturating_add(self.writable.iter().map(|loan| loan.bytes).sum());
        let (mut stamps, mut failure) = (Vec::new(), None);
        for Loan { source, guards, stamps: known, .. } in &mut self.writable {
            let mut folder = Folder::open_exactly(source, guards)?;
            folder.known = known.take();
            let received = sync::receive(&mut wire, &mut folder, &mut room);
            *known = folder.known;
            if let Some(journal) = self.journals.get_mut(source) {
                match &received {
                    Ok(received) => {
                        for path in received.pairs.keys().chain(&received.beside) {
                            journal.note_moved(path.as_ref());
                        }
                    }
                    Err(_) => *journal = Journal::everything(),
                }
            }
            let received = received?;
            if let Some(known) = known {
                known.extend(received.pairs.iter().map(|(path, (_, ours))| (path.clone(), *ours)));
            }
            debug!(
                entries = received.pairs.len(),
                is_complete = received.failure.is_none(),
                "received a folder's changes"
            );
            stamps.push(received.pairs);
            failure = failure.or(received.failure);
        }
        // All has arrived. If this fails, some files are only sent once more.
        _ = wire.send(&stamps).and_then(|()| wire.receive::<()>());
        Ok(failure)
    }
}
