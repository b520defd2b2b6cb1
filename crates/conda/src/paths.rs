//! Checks that putting packages in place reads only from them, and writes only into their folder.
//!
//! `rattler` trusts each package's list of paths, and it runs with the user's rights.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use rattler::install::PythonInfo;
use rattler_conda_types::Subdir;
use rattler_conda_types::package::{PathType, PathsEntry};

use crate::Error;
use crate::download::Package;

pub(crate) fn check(packages: &[Package<'_>], platform: Subdir) -> Result<(), Error> {
    let mut records = packages.iter().map(|package| &package.record.package_record);
    let python = records.find(|record| record.name.as_normalized() == "python");
    let python = python.and_then(|record| PythonInfo::from_python_record(record, platform).ok());
    let (mut links, mut folders) = (BTreeMap::new(), BTreeSet::new());
    for package in packages {
        for entry in &package.paths.paths {
            let path = match &python {
                Some(python) if package.record.package_record.noarch.is_python() => {
                    python.get_python_noarch_target_path(&entry.relative_path).into_owned()
                }
                _ => entry.relative_path.clone(),
            };
            if !is_plain(&entry.relative_path) || !is_plain(&path) || !is_inside(&package.folder, entry) {
                return Err(refused(package, &path));
            }
            folders.extend(path.ancestors().skip(1).map(Path::to_owned));
            if let Ok(target) = package.folder.join(&entry.relative_path).read_link() {
                links.entry(path).or_insert_with(Vec::new).push((target, package));
            }
        }
    }
    check_links(&links, &folders)
}

/// A link is harmless as long as no file is put in place through one. If any is, every link must stay inside.
fn check_links(
    links: &BTreeMap<PathBuf, Vec<(PathBuf, &Package<'_>)>>,
    folders: &BTreeSet<PathBuf>,
) -> Result<(), Error> {
    if !links.keys().any(|link| folders.contains(link)) {
        return Ok(());
    }
    for (link, targets) in links {
        let is_below_a_link = link.ancestors().skip(1).any(|folder| links.contains_key(folder));
        if let Some((_, package)) =
            targets.iter().find(|(target, _)| is_below_a_link || !stays_inside(link, target))
        {
            return Err(refused(package, link));
        }
    }
    Ok(())
}

fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Whether the file that is read for an entry is the package's own. A link that is only copied is never followed.
fn is_inside(package: &Path, entry: &PathsEntry) -> bool {
    let source = package.join(&entry.relative_path);
    let is_only_copied = entry.path_type == PathType::SoftLink && entry.prefix_placeholder.is_none();
    let read = if is_only_copied { source.parent().unwrap_or(package) } else { &source };
    match (read.canonicalize(), package.canonicalize()) {
        (Ok(real), Ok(package)) => real.starts_with(package),
        _ => entry.path_type == PathType::Directory && source.symlink_metadata().is_err(),
    }
}

/// It may go up only at its start, since a later `..` could follow another link.
fn stays_inside(link: &Path, target: &Path) -> bool {
    let parts = Vec::from_iter(target.components().filter(|part| *part != Component::CurDir));
    let up = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    up < link.components().count() && is_plain(&PathBuf::from_iter(&parts[up..]))
}

fn refused(package: &Package<'_>, path: &Path) -> Error {
    Error::Failed(format!(
        "{} is refused, because `{}` leads out of it",
        package.record.identifier,
        path.display()
    ))
}
