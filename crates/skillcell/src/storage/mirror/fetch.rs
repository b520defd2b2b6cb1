//! From the bucket to the local folder.

use std::ffi::OsString;
use std::io;

use skillcell_backends::{Entry, Shape};

use super::manifest::{Item, Manifest, Place};
use super::{INDEX, Index, Local, Mirror, Scope};

impl Mirror {
    pub(super) fn fetch(&self, local: &mut Local, resets: bool) -> io::Result<()> {
        let (mut version, mut wanted) = self.manifest(&local.index)?;
        if version == 0 && !local.own.join(INDEX).exists() {
            // It is new, or from before there was a bucket.
            return self.send(local, Scope::All).and_then(|_| local.write_index());
        }
        if resets {
            let (listing, Index { known, stamps, .. }) = (local.list()?, &mut local.index);
            stamps.retain(|path, stamp| listing.get(path).is_some_and(|entry| entry.stamp == *stamp));
            listing
                .keys()
                .rev()
                .filter(|path| !known.0.contains_key(*path))
                .try_for_each(|path| local.folder.remove(path))?;
        }
        if version == local.index.version
            && wanted == local.index.known
            && local.index.stamps.len() == wanted.0.len()
        {
            return Ok(());
        }
        local.index.version = 0;
        while let Err(cause) = self.apply(local, &wanted) {
            local.write_index()?;
            // Another save may have replaced an object meanwhile.
            let tried = version;
            (version, wanted) = self.manifest(&local.index)?;
            if version == tried || cause.kind() != io::ErrorKind::NotFound {
                return Err(cause);
            }
        }
        local.index.version = version;
        local.write_index()
    }

    /// The index follows each step, so that nothing half fetched is taken for a local change.
    fn apply(&self, Local { folder, index, .. }: &mut Local, wanted: &Manifest) -> io::Result<()> {
        for path in
            Vec::from_iter(index.known.0.keys().rev().filter(|path| !wanted.0.contains_key(*path)).cloned())
        {
            folder.remove(&path)?;
            index.known.0.remove(&path);
            index.stamps.remove(&path);
        }
        // A file that has only moved in the bucket must not replace what a run has written here.
        for (path, known) in &mut index.known.0 {
            wanted.0.get(path).filter(|item| item.is_like(known)).inspect(|item| known.clone_from(item));
        }
        let is_stale = |(path, item): &(&OsString, &Item)| {
            index.known.0.get(*path) != Some(item) || !index.stamps.contains_key(*path)
        };
        let mut stale = Vec::from_iter(wanted.0.iter().filter(is_stale));
        stale.sort_by_key(|(_, item)| item.place().map(|place| place.object));
        let mut pack = (None, Vec::new());
        for (path, item) in stale {
            let (shape, mode) = match item.clone() {
                Item::Folder { mode } => (Shape::Folder, mode),
                Item::Link(to) => (Shape::Link(to), 0o777),
                Item::File { mode, modified, place, .. } => {
                    (Shape::File { size: place.bytes, modified }, mode)
                }
            };
            let entry = Entry { shape, mode, stamp: 0 };
            let mut draft = folder.draft(path, &entry)?;
            let get = |object, to: &mut dyn io::Write| {
                let named = |cause: io::Error| io::Error::new(cause.kind(), format!("for {path:?}, {cause}"));
                self.bucket.get(&self.object(Some(object)), to).map_err(named)
            };
            match item.place() {
                Some(place) if place.bytes == place.object_bytes && place.bytes > 0 => {
                    get(place.object, &mut draft)?
                }
                Some(&Place { object, offset, bytes: bytes @ 1.., .. }) => {
                    if pack.0 != Some(object) {
                        pack = (Some(object), Vec::new());
                        get(object, &mut pack.1)?;
                    }
                    let content = pack.1.get(offset as usize..(offset + bytes) as usize);
                    io::Write::write_all(&mut draft, content.ok_or(io::ErrorKind::UnexpectedEof)?)?;
                }
                _ => {}
            }
            index.stamps.insert(path.clone(), draft.place(&entry)?);
            index.known.0.insert(path.clone(), item.clone());
        }
        Ok(())
    }
}
