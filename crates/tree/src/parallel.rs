//! A walk that several threads share.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::Scope;

use crate::{Folder, Step, Trail, Walk};

/// A thread goes through this many folders before it asks for help, so a small tree starts no other.
const FOLDERS_ALONE: usize = 12;

/// Does what [`Walk::visit`] does, on up to this many threads.
pub fn walk_in_parallel<T, E, V>(walk: Walk<T>, threads: usize, visit: V) -> Result<(), E>
where
    T: Send,
    E: Send + Sync,
    V: Fn(&Trail, io::Result<&Folder>, T) -> Result<Vec<(Trail, T)>, E> + Sync,
{
    let crew = Crew { visit, idle: threads.saturating_sub(1).into(), failure: OnceLock::new() };
    std::thread::scope(|scope| crew.work(walk, scope));
    crew.failure.into_inner().map_or(Ok(()), Err)
}

struct Crew<V, E> {
    visit: V,
    /// How many more threads may work.
    idle: AtomicUsize,
    failure: OnceLock<E>,
}

impl<V: Sync, E: Send + Sync> Crew<V, E> {
    fn work<'scope, T: Send + 'scope>(&'scope self, mut walk: Walk<T>, scope: &'scope Scope<'scope, '_>)
    where
        V: Fn(&Trail, io::Result<&Folder>, T) -> Result<Vec<(Trail, T)>, E>,
    {
        let mut alone = 0;
        while self.failure.get().is_none()
            && let Some(step) = walk.step()
        {
            alone += usize::from(matches!(step, Step::Entered(_)));
            if let Err(error) = walk.attend(step, &self.visit) {
                _ = self.failure.set(error);
            }
            if alone >= FOLDERS_ALONE && self.hire() {
                alone = 0;
                self.share(&mut walk, scope);
            }
        }
        self.idle.fetch_add(1, Ordering::Relaxed);
    }

    fn hire(&self) -> bool {
        self.idle.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |idle| idle.checked_sub(1)).is_ok()
    }

    /// The thread is started before it is given its part, so that nothing is lost if it cannot be.
    fn share<'scope, T: Send + 'scope>(&'scope self, walk: &mut Walk<T>, scope: &'scope Scope<'scope, '_>)
    where
        V: Fn(&Trail, io::Result<&Folder>, T) -> Result<Vec<(Trail, T)>, E>,
    {
        if !walk.can_split() {
            self.idle.fetch_add(1, Ordering::Relaxed);
            return;
        }
        let (give, take) = std::sync::mpsc::channel();
        let help = move || take.into_iter().for_each(|part| self.work(part, scope));
        if std::thread::Builder::new().spawn_scoped(scope, help).is_ok()
            && let Some(part) = walk.split()
        {
            _ = give.send(part);
        }
    }
}
