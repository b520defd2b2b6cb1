//! Where a script sees the folders and files that it has been granted.

use std::path::{Path, PathBuf};

use skillcell_sandbox::{HOME, Mount, Shield, Spec};

use super::folders::Folders;
use crate::disk::follow;
use crate::records::INSIDE;
use crate::workspace::{Granted, GrantedPaths, is_reserved};

/// The granted paths of one run, on their way into its spec.
pub(super) struct GrantedMounts<'a> {
    pub folders: &'a Folders<'a>,
    /// The user's.
    pub home: Option<&'a Path>,
    pub holds_secret_value: bool,
}

impl GrantedMounts<'_> {
    /// They come last, so that no mount point or link of ours is made in the user's folders. Returns notes.
    pub fn add_to(&self, spec: &mut Spec) -> Vec<String> {
        let (earlier, mut notes) = (spec.mounts.clone(), Vec::new());
        let GrantedPaths { places, links, .. } = &*self.folders.granted;
        for (path, real) in
            links.iter().filter(|(path, _)| !places.iter().any(|place| path.starts_with(&place.path)))
        {
            let targets = [path.clone()].into_iter().chain(self.under_home(path, &mut notes));
            spec.mounts.extend(targets.map(|target| Mount::link(target, real)));
        }
        for (at, place) in places.iter().enumerate() {
            let above = places[..at].iter().rfind(|above| place.path.starts_with(&above.path));
            if let Some(hidden) = above.and_then(|above| above.hidden_folder_over(&place.path)) {
                let (path, hidden) = (place.path.display(), hidden.display());
                notes.push(format!("{path} was left out, because the grant of a folder above it hides {hidden}. Grant that, or less."));
                continue;
            }
            let targets = self.targets(place, &mut notes);
            let Some((first, others)) = targets.split_first() else { continue };
            spec.mounts.push(place.mount(first));
            if *first == place.path {
                spec.mounts.extend(earlier.iter().filter(|mount| is_covered_by(mount, place)).cloned());
            }
            spec.mounts.extend(
                others.iter().map(|target| Mount::Alias { of: first.clone(), target: target.clone() }),
            );
            if !place.is_writable && targets.iter().any(|target| target == Path::new(HOME)) {
                spec.env.entry("XDG_CACHE_HOME".into()).or_insert("/var/tmp/cache".into());
            }
        }
        notes
    }

    fn targets(&self, place: &Granted, notes: &mut Vec<String>) -> Vec<PathBuf> {
        let (path, workspace) = (&place.path, &self.folders.workspace);
        let mut targets =
            Vec::from_iter((!is_reserved(path) || path.starts_with("/etc")).then(|| path.clone()));
        if let Ok(within) = path.strip_prefix(&workspace.root) {
            let lifts = |(protected, shield): (PathBuf, Shield)| {
                within == protected || within.starts_with(protected) && shield == Shield::ReadOnly
            };
            // The workspace shows it already, unless it is protected there.
            if self.folders.survey.protected().into_iter().any(lifts) {
                targets.push(Path::new(INSIDE).join(within));
            } else {
                targets.clear();
            }
        } else if targets.is_empty() && !self.home.is_some_and(|home| path.starts_with(home)) {
            notes
                .push(format!("{} was left out, because a sandbox has a path of that name.", path.display()));
        }
        if !place.is_history {
            targets.extend(self.under_home(path, notes));
        }
        targets
    }

    fn under_home(&self, path: &Path, notes: &mut Vec<String>) -> Option<PathBuf> {
        let within = path.strip_prefix(self.home?).ok()?;
        if self.holds_secret_value && has_others_settings(within, path.is_dir()) && self.may_be_changed(path)
        {
            notes.push(format!("{} is not under `~` in this run, which holds a secret.", path.display()));
            return None;
        }
        Some(Path::new(HOME).join(within).components().collect())
    }

    /// Whether a command can write to any of what is at this path.
    fn may_be_changed(&self, path: &Path) -> bool {
        let (route, places) = (follow(path), &self.folders.granted.places);
        let mut writable = places.iter().filter(|place| place.is_writable).map(|place| &place.path);
        // A link in a folder could lead to any other.
        route.touches(&self.folders.workspace.root)
            || writable.any(|place| route.touches(place) || path.is_dir())
    }
}

/// The workspace or an interpreter may lie in a granted folder. It is then mounted again, and so stays as it was.
fn is_covered_by(mount: &Mount, place: &Granted) -> bool {
    let (Mount::Bind { target, .. } | Mount::Alias { target, .. }) = mount else { return false };
    target.starts_with(&place.path) && *target != place.path && place.hidden_folder_over(target).is_none()
}

/// Whether interpreters and common tools load settings or code from this path under `~`.
fn has_others_settings(path: &Path, is_folder: bool) -> bool {
    let is_dotfile = !is_folder && path.iter().count() == 1 && path.to_string_lossy().starts_with('.');
    is_dotfile
        || ["", ".cache", ".config", ".local", ".local/share"].iter().any(|shared| path == Path::new(shared))
        || [".local/lib", ".config/git", ".config/matplotlib", ".node_modules"]
            .iter()
            .any(|own| path.starts_with(own))
}
