//! Packages and programs in the lock: written when a skill is prepared, and held to in its later builds.

use std::collections::BTreeSet;
use std::path::Path;

use super::lock::{Entry, Lock, Resolved};
use super::place::{Place, Site};
use crate::bundle::Bundle;
use crate::environment::Record;
use crate::error::Result;
use crate::host::Host;
use crate::needs::{LockedProgram, Requirement, Selection, Wanted};

/// The site that has this very skill in its lock, and its name there.
fn locked(host: &Host, folder: &Path, digest: &str) -> Result<Option<(Site, String, Lock)>> {
    let (Some(name), Some(top)) =
        (folder.file_name().and_then(|name| name.to_str()), folder.ancestors().nth(3))
    else {
        return Ok(None);
    };
    let site = Site::at(host, top);
    if site.skills.join(name) != *folder {
        return Ok(None);
    }
    let lock = Lock::read(&site.lock_path)?;
    let is_pinned = lock.skills.get(name).is_some_and(|entry| entry.digest.as_deref() == Some(digest));
    Ok(is_pinned.then(|| (site, name.into(), lock)))
}

fn requirements(wanted: &Wanted) -> BTreeSet<String> {
    wanted.packages().map(ToString::to_string).collect()
}

pub(crate) fn is_in_lock(host: &Host, bundle: &Bundle) -> Result<bool> {
    Ok(locked(host, &bundle.skill.folder, bundle.own_digest().as_str())?.is_some())
}

/// Holds programs and packages to what the lock has for this very skill. An environment with extra packages is not held.
pub(crate) fn hold_to_lock(host: &Host, bundle: &Bundle, selections: &mut [Selection]) -> Result<()> {
    if selections.iter().all(|selection| selection.programs.all.is_empty() && selection.apart.is_empty()) {
        return Ok(());
    }
    let Some((_, name, lock)) = locked(host, &bundle.skill.folder, bundle.own_digest().as_str())? else {
        return Ok(());
    };
    let entry = &lock.skills[&name];
    for selection in selections {
        selection.programs.locked = entry.programs.iter().cloned().collect();
        if !selection.has_extras {
            for wanted in
                [&mut selection.python, &mut selection.node].into_iter().chain(selection.apart.values_mut())
            {
                hold(wanted, entry);
            }
        }
    }
    Ok(())
}

/// It takes the versions of the smallest recorded environment that has all its requirements.
fn hold(wanted: &mut Wanted, entry: &Entry) {
    let own = requirements(wanted);
    if own.is_empty() {
        return;
    }
    let covering = entry.environments.iter().filter(|resolved| resolved.requirements.is_superset(&own));
    if let Some(resolved) = covering.min_by_key(|resolved| resolved.requirements.len()) {
        wanted.locked =
            resolved.packages.iter().filter_map(|text| Requirement::prefixed(text).ok()).collect();
        wanted.locked_python = resolved.python.clone();
        wanted.sha256 = resolved.sha256.clone();
    }
}

/// What preparing a skill has installed.
#[derive(Default)]
pub(crate) struct Built {
    pub records: Vec<Record>,
    pub programs: BTreeSet<LockedProgram>,
}

/// Adds what the lock does not cover yet, and says whether there was any.
pub(crate) fn record_in_lock(host: &Host, folder: &Path, digest: &str, mut built: Built) -> Result<bool> {
    let Some((site, name, _)) = locked(host, folder, digest)? else { return Ok(false) };
    let mut place = Place::take(host, site)?;
    let Some(entry) = place.lock.skills.get_mut(&name) else { return Ok(false) };
    let before = entry.clone();
    built.records.sort_by_key(|record| std::cmp::Reverse(record.wanted.packages().count()));
    for record in built.records.into_iter().filter(|record| !record.installed.is_empty()) {
        add_environment(entry, record);
    }
    for program in built.programs {
        if !entry
            .programs
            .iter()
            .any(|known| known.name == program.name && known.platform == program.platform)
        {
            entry.programs.insert(program);
        }
    }
    if *entry == before { Ok(false) } else { place.save().map(|()| true) }
}

/// An environment that the lock has with versions only gains the digests.
fn add_environment(entry: &mut Entry, record: Record) {
    let requirements = requirements(&record.wanted);
    let Some(mut known) =
        entry.environments.iter().find(|known| known.requirements.is_superset(&requirements)).cloned()
    else {
        let (python, packages) = (record.python_version(), record.installed.into_iter().collect());
        entry.environments.insert(Resolved { python, requirements, packages, sha256: record.sha256 });
        return;
    };
    entry.environments.remove(&known);
    for (package, digests) in
        record.sha256.into_iter().filter(|(package, _)| known.packages.contains(package))
    {
        known.sha256.entry(package).or_insert(digests);
    }
    entry.environments.insert(known);
}
