//! Package versions in the lock: written when a skill is prepared, and held to in its later builds.

use std::collections::BTreeSet;
use std::path::Path;

use super::lock::{Lock, Resolved};
use super::place::{Place, Site};
use crate::bundle::Bundle;
use crate::environment::Record;
use crate::error::Result;
use crate::host::Host;
use crate::needs::{Requirement, Selection, Wanted};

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

/// Each environment takes the versions of the smallest recorded one that has all its requirements.
pub(crate) fn hold_to_lock(host: &Host, bundle: &Bundle, selections: &mut [Selection]) -> Result<()> {
    let plain = selections.iter_mut().filter(|selection| !selection.has_extras);
    let all = plain.flat_map(|selection| {
        [&mut selection.python, &mut selection.node].into_iter().chain(selection.apart.values_mut())
    });
    let all: Vec<&mut Wanted> = all.filter(|wanted| wanted.packages().next().is_some()).collect();
    let Some((_, name, lock)) = (if all.is_empty() {
        None
    } else {
        locked(host, &bundle.skill.folder, bundle.snapshot.digest.as_str())?
    }) else {
        return Ok(());
    };
    for wanted in all {
        let own = requirements(wanted);
        let covering =
            lock.skills[&name].environments.iter().filter(|resolved| resolved.requirements.is_superset(&own));
        if let Some(resolved) = covering.min_by_key(|resolved| resolved.requirements.len()) {
            wanted.locked =
                resolved.packages.iter().filter_map(|text| Requirement::prefixed(text).ok()).collect();
            wanted.locked_python = resolved.python.clone();
        }
    }
    Ok(())
}

/// Adds the environments that the lock does not cover yet, and says whether there were any.
pub(crate) fn record_in_lock(
    host: &Host,
    folder: &Path,
    digest: &str,
    mut records: Vec<Record>,
) -> Result<bool> {
    let Some((site, name, _)) = locked(host, folder, digest)? else { return Ok(false) };
    let mut place = Place::take(host, site)?;
    let Some(entry) = place.lock.skills.get_mut(&name) else { return Ok(false) };
    let before = entry.environments.len();
    records.sort_by_key(|record| std::cmp::Reverse(record.wanted.packages().count()));
    for record in records.into_iter().filter(|record| !record.installed.is_empty()) {
        let requirements = requirements(&record.wanted);
        if entry.environments.iter().all(|known| !known.requirements.is_superset(&requirements)) {
            entry.environments.insert(Resolved {
                python: record.python_version(),
                requirements,
                packages: record.installed.into_iter().collect(),
            });
        }
    }
    if entry.environments.len() == before { Ok(false) } else { place.save().map(|()| true) }
}
