//! The first few of any number of paths, in bounded time and memory.

use std::collections::BTreeMap;

use skillcell_tree::Trail;

/// Of the paths that it holds.
const MAX_BYTES: usize = 1 << 20;
/// Of all the paths that it looks at. Writing one out takes time for its whole length.
const MAX_BYTES_SEEN: usize = 64 << 20;

/// Items by path, of which it keeps those that come first by rank and then by path.
pub(super) struct Shortlist<T> {
    items: BTreeMap<(usize, String), T>,
    most: usize,
    bytes: usize,
    bytes_seen: usize,
    /// How many it has not kept.
    pub left_out: usize,
}

impl<T> Shortlist<T> {
    pub fn new(most: usize) -> Self {
        Self { items: BTreeMap::new(), most, bytes: 0, bytes_seen: 0, left_out: 0 }
    }

    pub fn add(&mut self, rank: usize, trail: &Trail, item: T) {
        if trail.bytes() > MAX_BYTES || self.bytes_seen > MAX_BYTES_SEEN {
            self.left_out += 1;
            return;
        }
        let path = trail.to_path().to_string_lossy().into_owned();
        (self.bytes, self.bytes_seen) = (self.bytes + path.len(), self.bytes_seen + path.len());
        self.items.insert((rank, path), item);
        while (self.items.len() > self.most || self.bytes > MAX_BYTES)
            && let Some(((_, last), _)) = self.items.pop_last()
        {
            (self.bytes, self.left_out) = (self.bytes - last.len(), self.left_out + 1);
        }
    }

    pub fn into_items(self) -> impl Iterator<Item = (String, T)> {
        self.items.into_iter().map(|((_, path), item)| (path, item))
    }
}
