//! From the local folder to the bucket.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Read};

use skillcell_backends::{Entry, Folder, Listing, Shape};
use tokio::runtime::Handle;

use super::manifest::{Item, Manifest, Place};
use super::{Index, Local, Mirror};

/// Smaller files share objects, since a request for each would be slow.
const LARGE_BYTES: u64 = 1 << 20;
const PACK_BYTES: usize = 8 << 20;

impl Mirror {
    pub(super) fn send(&self, local: &mut Local) -> io::Result<()> {
        let (listing, Index { known, stamps, .. }) = (local.list()?, &local.index);
        let is_same =
            |path: &OsString| listing.get(path).is_some_and(|entry| stamps.get(path) == Some(&entry.stamp));
        let mut ours = Manifest(
            known
                .0
                .iter()
                .filter(|(path, _)| is_same(path))
                .map(|(path, item)| (path.clone(), item.clone()))
                .collect(),
        );
        if ours.0.len() == listing.len() && ours.0.len() == known.0.len() {
            return Ok(());
        }
        let wasteful = ours.wasteful();
        ours.0.retain(|_, item| item.place().is_none_or(|place| !wasteful.contains(&place.object)));
        let written = self.upload(&mut local.folder, &listing, &ours)?;
        let mut stored = self.manifest(&local.index)?;
        ours.0.extend(written.0.clone());
        let (version, merged) = loop {
            let mut merged = stored.1.clone();
            // A file that only moved to another object must not undo someone else's change.
            let is_news = |(path, _): &(&OsString, &Item)| {
                !is_same(path) || stored.1.0.get(*path) == known.0.get(*path)
            };
            merged.0.retain(|path, _| listing.contains_key(path) || !stamps.contains_key(path));
            merged
                .0
                .extend(written.0.iter().filter(is_news).map(|(path, item)| (path.clone(), item.clone())));
            merged.mend();
            let version = (uuid::Uuid::new_v4().as_u64_pair().1 >> 1) as i64;
            let put = self.store.put_manifest(
                self.session.clone(),
                self.run.clone(),
                stored.0,
                version,
                merged.encode()?,
            );
            match Handle::current().block_on(put).map_err(io::Error::other)? {
                Some(true) => break (version, merged),
                Some(false) => stored = self.manifest(&local.index)?,
                None => {
                    self.discard(written.objects());
                    return Err(io::Error::other(crate::session::gone(&self.session)));
                }
            }
        };
        self.discard(&(&stored.1.objects() | &written.objects()) - &merged.objects());
        let stamps =
            ours.0.keys().filter_map(|path| Some((path.clone(), listing.get(path)?.stamp))).collect();
        local.index = Index { version: if merged == ours { version } else { 0 }, known: ours, stamps };
        local.write_index()
    }

    /// Of the entries that are not `kept`.
    fn upload(&self, folder: &mut Folder, listing: &Listing, kept: &Manifest) -> io::Result<Manifest> {
        let new_object = || uuid::Uuid::new_v4().as_u128();
        let (mut written, mut sizes, mut pack) =
            (Manifest::default(), BTreeMap::new(), (new_object(), Vec::new()));
        let mut put = |object, content: &mut dyn Read| {
            let mut counted = content.take(u64::MAX);
            self.bucket.put(&self.object(Some(object)), &mut counted)?;
            Ok::<_, io::Error>(*sizes.entry(object).or_insert(u64::MAX - counted.limit()))
        };
        for (path, Entry { shape, mode, .. }) in
            listing.iter().filter(|(path, _)| !kept.0.contains_key(*path))
        {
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
                    Item::File {
                        mode: *mode,
                        modified,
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
