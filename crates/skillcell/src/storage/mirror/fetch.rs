//! From the bucket to the local folder.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use skillcell_backends::Shape;
use skillcell_tree::is_over_budget;

use super::manifest::{Item, Manifest, Place};
use super::{INDEX, Index, Local, Mirror, Scope};

/// Whether every file's object was there.
#[derive(PartialEq, Eq)]
enum Fetched {
    Wholly,
    Partly,
}

/// The last object of small files that was downloaded.
#[derive(Default)]
struct Pack {
    object: Option<u128>,
    bytes: Vec<u8>,
}

impl Mirror {
    pub(super) fn fetch(&self, local: &mut Local, resets: bool) -> io::Result<()> {
        let (mut version, mut wanted) = self.manifest(&local.index)?;
        if version == 0 && !local.own.join(INDEX).exists() {
            // It is new, or from before there was a bucket.
            return self.send(local, Scope::All).and_then(|_| local.write_index());
        }
        if resets {
            local.reset()?;
        }
        if version == local.index.version
            && wanted == local.index.known
            && local.index.stamps.len() == wanted.0.len()
        {
            return Ok(());
        }
        local.index.version = 0;
        while self.apply(local, &wanted).inspect_err(|_| _ = local.write_index())? == Fetched::Partly {
            // Another save may have replaced an object meanwhile.
            let tried = version;
            (version, wanted) = self.manifest(&local.index)?;
            if version == tried {
                break;
            }
        }
        local.index.version = version;
        local.write_index()
    }

    /// The index follows each step, so that nothing half fetched is taken for a local change.
    ///
    /// A file whose object is missing stays known, with no stamp. So it is not taken for removed, and comes back if the
    /// object does.
    fn apply(&self, Local { folder, index, .. }: &mut Local, wanted: &Manifest) -> io::Result<Fetched> {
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
        let (mut pack, mut fetched) = (Pack::default(), Fetched::Wholly);
        for (path, item) in stale {
            let entry = item.entry();
            let mut draft = folder.draft(path, &entry)?;
            match item.place().map_or(Ok(()), |place| self.download(place, &mut pack, &mut draft)) {
                Ok(()) => _ = index.stamps.insert(path.clone(), draft.place(&entry)?),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    fetched = Fetched::Partly;
                    if index.stamps.remove(path).is_some() {
                        folder.remove(path)?;
                    }
                }
                Err(cause) => return Err(io::Error::new(cause.kind(), format!("for {path:?}, {cause}"))),
            }
            index.known.0.insert(path.clone(), item.clone());
        }
        Ok(fetched)
    }

    /// `NotFound` if the object is missing, or too short to hold the file.
    fn download(&self, place: &Place, pack: &mut Pack, to: &mut dyn Write) -> io::Result<()> {
        let name = self.object(Some(place.object));
        if place.bytes == 0 {
            return Ok(());
        }
        if place.bytes == place.object_bytes {
            return self.bucket.get(&name, to);
        }
        if pack.object != Some(place.object) {
            *pack = Pack { object: Some(place.object), bytes: Vec::new() };
            self.bucket.get(&name, &mut pack.bytes)?;
        }
        let content = pack.bytes.get(place.offset as usize..(place.offset + place.bytes) as usize);
        to.write_all(content.ok_or(io::ErrorKind::NotFound)?)
    }
}

impl Local {
    /// Drops the changes that were never saved.
    fn reset(&mut self) -> io::Result<()> {
        let listing = match self.list() {
            Err(cause) if is_over_budget(&cause) => return self.clear(),
            listing => listing?,
        };
        let Index { known, stamps, .. } = &mut self.index;
        stamps.retain(|path, stamp| listing.get(path).is_some_and(|entry| entry.stamp == *stamp));
        for (path, entry) in listing.iter().rev() {
            if !known.0.contains_key(path) || entry.shape != Shape::Folder && !stamps.contains_key(path) {
                self.folder.remove(path)?;
            }
        }
        Ok(())
    }

    /// Removes the whole copy, which a script has made too large to compare.
    fn clear(&mut self) -> io::Result<()> {
        self.index = Index::default();
        self.write_index()?;
        let (top, own) = skillcell_tree::Folder::holding(&self.own)?;
        for entry in top.entries()? {
            let name = entry?.name;
            if name != own {
                skillcell_tree::remove(&top, &name)?;
            }
        }
        Ok(())
    }

    /// The saved files whose objects are missing, by their paths in the session's folder.
    pub(super) fn lost(&self) -> Vec<PathBuf> {
        let Index { known, stamps, .. } = &self.index;
        let files = known.0.iter().filter(|(_, item)| item.place().is_some()).map(|(path, _)| path);
        files.filter(|path| !stamps.contains_key(*path)).map(PathBuf::from).collect()
    }
}
