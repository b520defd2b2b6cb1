//! From the local folder to the bucket.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Read};

use skillcell_backends::{Entry, Folder, Listing, Shape};
use tokio::runtime::Handle;

use super::manifest::{Item, Manifest, Place};
use super::{Index, Local, Mirror, Scope};

/// Smaller files share objects, since a request for each would be slow.
const LARGE_BYTES: u64 = 1 << 20;
const PACK_BYTES: usize = 8 << 20;

fn random() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}

impl Mirror {
    /// False if it is an edit, and another machine has changed the file since it was fetched. Then nothing is saved.
    pub(super) fn send(&self, local: &mut Local, scope: Scope<'_>) -> io::Result<bool> {
        let (listing, Index { known, stamps, .. }) = (local.list()?, &local.index);
        let (mut sent, removed) = local.changes(&listing, scope);
        if sent.is_empty() && removed.is_empty() {
            return Ok(true);
        }
        let mut ours = known.clone();
        ours.0.retain(|path, _| !sent.contains_key(path) && !removed.contains(path));
        let wasteful = ours.wasteful();
        let is_moved = |(path, entry): &(&OsString, &Entry)| {
            let place = ours.0.get(*path).and_then(Item::place);
            stamps.get(*path) == Some(&entry.stamp)
                && place.is_some_and(|place| wasteful.contains(&place.object))
        };
        sent.extend(listing.iter().filter(is_moved).map(|(path, entry)| (path.clone(), entry.clone())));
        let mut written = self.upload(&mut local.folder, &sent, &ours)?;
        let objects = written.objects();
        if !wasteful.is_empty() {
            // A run may have written to a file while it was being moved.
            let now = local.list()?;
            written.0.retain(|path, _| !ours.0.contains_key(path) || now.get(path) == listing.get(path));
        }
        let (version, stored, merged) = loop {
            let (replaced, stored) = self.manifest(&local.index)?;
            let is_as_known = |path: &OsString| match (stored.0.get(path), known.0.get(path)) {
                (Some(theirs), Some(known)) => theirs.is_like(known),
                (theirs, known) => theirs == known,
            };
            if matches!(scope, Scope::Edit(_))
                && written.0.iter().any(|(path, item)| item.place().is_some() && !is_as_known(path))
            {
                self.discard(objects);
                return Ok(false);
            }
            let mut merged = stored.clone();
            merged.0.retain(|path, _| !removed.contains(path));
            // A file that only moves to another object must not undo someone else's change.
            let news = written.0.iter().filter(|(path, _)| !ours.0.contains_key(*path) || is_as_known(path));
            merged.0.extend(news.map(|(path, item)| (path.clone(), item.clone())));
            merged.mend();
            let version = (random() >> 1) as i64;
            let put = self.store.put_manifest(
                self.session.clone(),
                self.run.clone(),
                replaced,
                version,
                merged.encode()?,
            );
            match Handle::current().block_on(put).map_err(io::Error::other)? {
                Some(true) => break (version, stored, merged),
                Some(false) => {}
                None => {
                    self.discard(objects);
                    return Err(io::Error::other(crate::error::Error::session_gone(&self.session)));
                }
            }
        };
        self.discard(&(&stored.objects() | &objects) - &merged.objects());
        let index = &mut local.index;
        index.stamps.extend(written.0.keys().filter_map(|path| Some((path.clone(), sent.get(path)?.stamp))));
        ours.0.extend(written.0);
        index.stamps.retain(|path, _| ours.0.contains_key(path));
        (index.version, index.known) = (if merged == ours { version } else { 0 }, ours);
        local.write_index().map(|()| true)
    }

    /// Those that are in `unchanged` keep their edition.
    fn upload(&self, folder: &mut Folder, listing: &Listing, unchanged: &Manifest) -> io::Result<Manifest> {
        let new_object = || uuid::Uuid::new_v4().as_u128();
        let (mut written, mut sizes, mut pack) =
            (Manifest::default(), BTreeMap::new(), (new_object(), Vec::new()));
        let mut put = |object, content: &mut dyn Read| {
            let mut counted = content.take(u64::MAX);
            self.bucket.put(&self.object(Some(object)), &mut counted)?;
            Ok::<_, io::Error>(*sizes.entry(object).or_insert(u64::MAX - counted.limit()))
        };
        for (path, Entry { shape, mode, .. }) in listing {
            let item = match *shape {
                Shape::Link(ref to) => Item::Link(to.clone()),
                Shape::File { size, modified } => {
                    let mut file = match folder.read(path) {
                        Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                        file => file?.take(size),
                    };
                    let (object, offset, bytes) = match new_object() {
                        object if size >= LARGE_BYTES => (object, 0, put(object, &mut file)?),
                        _ => (pack.0, pack.1.len() as u64, file.read_to_end(&mut pack.1)? as u64),
                    };
                    if pack.1.len() >= PACK_BYTES {
                        put(pack.0, &mut &pack.1[..])?;
                        pack = (new_object(), Vec::new());
                    }
                    let edition = if let Some(Item::File { edition, .. }) = unchanged.0.get(path) {
                        *edition
                    } else {
                        random()
                    };
                    Item::File {
                        mode: *mode,
                        modified,
                        edition,
                        place: Place { object, object_bytes: 0, offset, bytes },
                    }
                }
                _ => Item::Folder { mode: *mode },
            };
            written.0.insert(path.clone(), item);
        }
        if !pack.1.is_empty() {
            put(pack.0, &mut &pack.1[..])?;
        }
        for item in written.0.values_mut() {
            if let Item::File { place, .. } = item {
                place.object_bytes = sizes.get(&place.object).copied().unwrap_or_default();
            }
        }
        Ok(written)
    }

    /// What stays goes with the session.
    fn discard(&self, objects: BTreeSet<u128>) {
        _ = self.bucket.remove(&Vec::from_iter(objects.into_iter().map(|object| self.object(Some(object)))));
    }
}
