//! A place in a tree, from which to go down and up again.

use std::ffi::OsStr;
use std::io;
use std::sync::Arc;

use crate::Folder;

/// How many folders above the cursor stay open. The way back to a deeper one is `..`.
const HELD: usize = 16;

/// The folder that one is in, with the way back to the top. It holds a fixed number of descriptors.
pub struct Cursor {
    here: Arc<Folder>,
    /// The first folders from the top.
    held: Vec<Arc<Folder>>,
    /// The ids of the others above `here`.
    released: Vec<(u64, u64)>,
}

impl Cursor {
    pub fn new(top: impl Into<Arc<Folder>>) -> Self {
        Self { here: top.into(), held: Vec::new(), released: Vec::new() }
    }

    pub fn folder(&self) -> &Folder {
        &self.here
    }

    /// 0 at the top.
    pub fn depth(&self) -> usize {
        self.held.len() + self.released.len()
    }

    /// Goes down into a folder. If that fails, it stays where it is.
    pub fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        let below = Arc::new(self.here.folder(name)?);
        if self.held.len() < HELD {
            self.held.push(self.here.clone());
        } else {
            self.released.push(self.here.own_status()?.id());
        }
        self.here = below;
        Ok(())
    }

    /// Goes up to the folder that it came from. If the way there has been moved, it fails, and goes up to the nearest
    /// folder that it holds.
    pub fn leave(&mut self) -> io::Result<()> {
        let result = match self.released.pop().map(|id| self.above(id)) {
            Some(Ok(above)) => {
                self.here = above.into();
                return Ok(());
            }
            Some(Err(error)) => Err(error),
            None => Ok(()),
        };
        self.released.clear();
        if let Some(above) = self.held.pop() {
            self.here = above;
        }
        result
    }

    fn above(&self, id: (u64, u64)) -> io::Result<Folder> {
        match self.here.above() {
            Ok(above) if above.own_status()?.id() == id => Ok(above),
            _ => Err(io::Error::other("a folder was moved or shut while it was being read")),
        }
    }

    /// The folder at this depth, if it is open.
    pub(crate) fn at_depth(&self, depth: usize) -> Option<&Arc<Folder>> {
        if depth == self.depth() { Some(&self.here) } else { self.held.get(depth) }
    }
}
