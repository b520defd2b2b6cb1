//! Which mount is where in one layout of the namespaces tier, for the sake of its watched binds.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::FileType;
use skillcell_tree::is_gone;

use super::custody::Custody;
use super::mounting as mnt;
use super::root::blank;
use crate::Shield;

/// A watched bind, apart from where it is mounted.
pub(super) struct Watched {
    pub source: PathBuf,
    /// A writable mount of it that is attached nowhere. A read-only bind has none.
    pub twin: Option<OwnedFd>,
}

/// One mount.
struct Place {
    target: PathBuf,
    /// With the top of this very mount, which a program could move from its path.
    watched: Option<(Rc<Watched>, OwnedFd)>,
}

/// A layout's mounts. A later one covers an earlier one.
#[derive(Default)]
pub(super) struct Places(Vec<Place>);

/// A path in a watched bind that can be written.
pub(super) struct Spot<'a> {
    pub source: &'a Path,
    pub twin: &'a OwnedFd,
    /// From the top of the bind.
    pub path: PathBuf,
}

impl Places {
    pub fn add(&mut self, target: &Path, watched: Option<(Watched, OwnedFd)>) {
        self.0.push(Place { target: target.into(), watched: watched.map(|(bind, top)| (bind.into(), top)) });
    }

    /// `copy` is the mount at `target`, with all that was at and below `of`.
    pub fn add_alias(&mut self, of: &Path, target: &Path, copy: &OwnedFd) -> io::Result<()> {
        let mut copies = vec![Place { target: target.into(), watched: None }];
        for place in &self.0 {
            let Ok(below) = place.target.strip_prefix(of) else { continue };
            let watched = match &place.watched {
                Some((bind, _)) => {
                    mnt::find_exactly(copy, &Path::new(".").join(below))?.map(|top| (bind.clone(), top))
                }
                None => None,
            };
            copies.push(Place { target: target.join(below), watched });
        }
        self.0.extend(copies);
        Ok(())
    }

    pub fn is_watched(&self) -> bool {
        self.0.iter().any(|place| place.watched.is_some())
    }

    /// Whether the clerk has anything to do.
    pub fn has_twin(&self) -> bool {
        self.0.iter().flat_map(|place| &place.watched).any(|(bind, _)| bind.twin.is_some())
    }

    fn covering(&self, path: &Path) -> Option<usize> {
        self.0.iter().rposition(|place| path.starts_with(&place.target))
    }

    /// For a path as a program sees it.
    pub fn writable(&self, path: &Path) -> Option<Spot<'_>> {
        let place = &self.0[self.covering(path)?];
        let (Watched { source, twin }, path) =
            (&*place.watched.as_ref()?.0, path.strip_prefix(&place.target).ok()?);
        Some(Spot { source, twin: twin.as_ref()?, path: path.into() })
    }

    /// What is to be hidden and is not: it is new, or has lost its cover because the host has replaced it. A folder's
    /// cover is on the device of the layout's root.
    pub fn uncovered(&self, custody: &Custody, root_device: u64) -> io::Result<Vec<OwnedFd>> {
        let mut spots = Vec::new();
        for (at, place) in self.0.iter().enumerate() {
            let Some((bind, top)) = &place.watched else { continue };
            for (path, shield) in custody.guards(&bind.source) {
                if shield != Shield::Hidden || self.covering(&place.target.join(path)) != Some(at) {
                    continue;
                }
                match mnt::find_exactly(top, path) {
                    Ok(Some(spot)) if !is_blank(&spot, root_device)? => spots.push(spot),
                    Err(error) if !is_gone(&error) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(spots)
    }
}

/// For what [`Places::uncovered`] gave, from inside the layout's mount namespace.
pub(super) fn cover(spots: &[OwnedFd]) -> io::Result<()> {
    let root = mnt::open_source(Path::new("/"), false)?;
    for spot in spots {
        match mnt::attach(&blank(&root, spot)?, spot) {
            Err(error) if is_gone(&error) => {}
            covered => covered?,
        }
    }
    Ok(())
}

/// No device can be opened in a bind, so any will do. A link is left, since what it leads to has a guard of its own.
fn is_blank(spot: &OwnedFd, root_device: u64) -> io::Result<bool> {
    let status = rustix::fs::fstat(spot)?;
    let kind = FileType::from_raw_mode(status.st_mode);
    Ok(kind.is_char_device() || kind.is_symlink() || status.st_dev == root_device)
}
