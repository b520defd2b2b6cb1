//! A walk, depth first, through the folders that its user asks for.

use std::io;
use std::sync::Arc;

use crate::{Cursor, Folder, Trail};

/// Visits the top, and then each folder that is queued, exactly once. `T` is what the user notes for each.
pub struct Walk<T> {
    cursor: Cursor,
    /// From the top down to the folder that it is in.
    levels: Vec<Level<T>>,
    /// Steps that come before any other.
    ready: Vec<Step<T>>,
}

struct Level<T> {
    trail: Trail,
    queued: Vec<(Trail, T)>,
}

/// What a walk has just done.
pub enum Step<T> {
    /// It is now in this folder.
    Entered(T),
    /// It could not get into this folder. [`is_gone`](crate::is_gone) tells whether there was one to get into.
    Failed(Trail, T, io::Error),
    /// It is done with this folder, and is in the one above again.
    Left(Trail),
}

impl<T> Walk<T> {
    pub fn new(top: Folder, note: T) -> Self {
        Self::starting_at(top, Trail::TOP, note)
    }

    /// For a folder that is itself part of a tree.
    pub fn starting_at(folder: Folder, trail: Trail, note: T) -> Self {
        Self { ready: vec![Step::Entered(note)], ..Self::through(folder.into(), trail, Vec::new()) }
    }

    fn through(folder: Arc<Folder>, trail: Trail, queued: Vec<(Trail, T)>) -> Self {
        Self { cursor: Cursor::new(folder), levels: vec![Level { trail, queued }], ready: Vec::new() }
    }

    /// The folder that it is in.
    pub fn folder(&self) -> &Folder {
        self.cursor.folder()
    }

    /// The way to that folder.
    pub fn trail(&self) -> &Trail {
        &self.levels[self.cursor.depth()].trail
    }

    /// Adds folders in the one that it is in, each by its trail. The last is visited first.
    pub fn queue(&mut self, folders: impl IntoIterator<Item = (Trail, T)>) {
        self.levels[self.cursor.depth()].queued.extend(folders);
    }

    /// `None` at the end.
    pub fn step(&mut self) -> Option<Step<T>> {
        loop {
            if let Some(step) = self.ready.pop() {
                return Some(step);
            }
            if let Some((trail, note)) = self.levels[self.cursor.depth()].queued.pop() {
                return Some(self.enter(trail, note));
            }
            if self.cursor.depth() == 0 {
                return None;
            }
            self.leave();
        }
    }

    /// Calls `visit` once for each folder, with the folder or with why it cannot be opened. It returns the folders in
    /// that one to visit too. The first error ends the walk.
    pub fn visit<E>(
        mut self,
        mut visit: impl FnMut(&Trail, io::Result<&Folder>, T) -> Result<Vec<(Trail, T)>, E>,
    ) -> Result<(), E> {
        while let Some(step) = self.step() {
            self.attend(step, &mut visit)?;
        }
        Ok(())
    }

    pub(crate) fn attend<E>(
        &mut self,
        step: Step<T>,
        visit: impl FnOnce(&Trail, io::Result<&Folder>, T) -> Result<Vec<(Trail, T)>, E>,
    ) -> Result<(), E> {
        match step {
            Step::Entered(note) => {
                visit(self.trail(), Ok(self.folder()), note).map(|below| self.queue(below))
            }
            Step::Failed(trail, note, error) => visit(&trail, Err(error), note).map(drop),
            Step::Left(_) => Ok(()),
        }
    }

    fn enter(&mut self, trail: Trail, note: T) -> Step<T> {
        if let Err(error) = self.cursor.enter(trail.name()) {
            return Step::Failed(trail, note, error);
        }
        self.levels.push(Level { trail, queued: Vec::new() });
        Step::Entered(note)
    }

    fn leave(&mut self) {
        let left = self.cursor.leave();
        let levels = self.levels.drain(self.cursor.depth() + 1..);
        match left {
            Ok(()) => self.ready.extend(levels.map(|level| Step::Left(level.trail))),
            Err(error) => {
                let lost = |(trail, note)| Step::Failed(trail, note, io::Error::other(error.to_string()));
                self.ready.extend(levels.flat_map(|level| level.queued).map(lost));
            }
        }
    }

    /// The depth of the first open folder in which several others wait.
    fn fork(&self) -> Option<usize> {
        let mut held = (0..).take_while(|depth| self.cursor.at_depth(*depth).is_some());
        held.find(|depth| self.levels[*depth].queued.len() > 1)
    }

    pub(crate) fn can_split(&self) -> bool {
        self.fork().is_some()
    }

    /// Gives half of the folders that wait nearest the top to another walk.
    pub(crate) fn split(&mut self) -> Option<Self> {
        let depth = self.fork()?;
        let (folder, Level { trail, queued }) = (self.cursor.at_depth(depth)?, &mut self.levels[depth]);
        Some(Self::through(folder.clone(), trail.clone(), queued.split_off(queued.len() / 2)))
    }
}
