//! What a script has of the machine's user besides files: the paths by which they know their folder, their time zone,
//! their fonts and their registries.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use skillcell_sandbox::{HOME, Mount, Spec, is_system_path};

use super::Executor;
use crate::approval::Authorized;
use crate::disk::follow;
use crate::environment::{Registries, Toolchain};
use crate::host::Host;
use crate::plan::{Plan, Target};
use crate::text::pattern;
use crate::workspace::is_reserved;

/// How many absolute paths in a command are followed.
const MAX_PATHS: usize = 64;

/// It comes after the granted folders, in which nothing of ours may be made.
pub(super) fn add(spec: &mut Spec, executor: &Executor, authorized: &Authorized<'_>, toolchain: &Toolchain) {
    let (host, is_remote, earlier) = (&executor.host, executor.sandboxes.is_remote(), spec.mounts.len());
    add_links(spec, host, authorized.plan());
    add_time_zone(spec, host, is_remote);
    if !is_remote {
        add_fonts(spec, host);
    }
    let (more, granted) =
        (spec.mounts.split_off(earlier), Vec::from_iter(spec.mounts.iter().filter_map(users_folder)));
    let is_free = |mount: &Mount| {
        let (Mount::Link { target, .. } | Mount::Bind { target, .. }) = mount else { return true };
        !granted.iter().any(|folder| target.starts_with(folder))
    };
    spec.mounts.extend(more.into_iter().filter(is_free));
    if ["node", "bun"].iter().any(|name| toolchain.interpreters.contains_key(*name)) {
        let registries = Registries::of(host);
        registries.add_to(spec);
        if registries.is_open(&authorized.access().hosts) {
            spec.set("SKILLCELL_REGISTRY_IS_OPEN", "1");
        }
    }
}

fn users_folder(mount: &Mount) -> Option<PathBuf> {
    let (Mount::Alias { target, .. } | Mount::Bind { target, is_exact: true, .. }) = mount else {
        return None;
    };
    Some(target.clone())
}

/// Makes the links through which the user has reached the workspace, or which the command goes through to get there.
fn add_links(spec: &mut Spec, host: &Host, plan: &Plan) {
    let Some(root) = plan.own_folder().filter(|root| *root == Path::new(&plan.top)) else { return };
    let start = host.variable("PWD").map_or(host.cwd.clone(), PathBuf::from);
    let line = if let Target::Shell(line) = &plan.job.target { line.as_str() } else { "" };
    let words = line.split(|c: char| c.is_whitespace() || "\"'=<>;|&()".contains(c));
    let words = words.chain(
        plan.job
            .args
            .iter()
            .map(|word| word.split_once("=/").map_or(&**word, |(name, _)| &word[name.len() + 1..])),
    );
    let named = words.filter(|word| word.starts_with('/')).take(MAX_PATHS).map(PathBuf::from);
    let reached = [plan.job.workspace.as_ref().map(|given| start.join(given)), Some(start.clone())];
    let links = BTreeMap::from_iter(
        reached.into_iter().flatten().chain(named).filter_map(|path| link_into(root, &path)),
    );
    spec.mounts.extend(links.into_iter().map(|(link, to)| Mount::link(link, to)));
}

/// The shortest start of `path` that leads into `root` from elsewhere, and where it leads.
fn link_into(root: &Path, path: &Path) -> Option<(PathBuf, PathBuf)> {
    let is_ours = ["/dev", "/proc", "/sys", HOME, "/skills", "/skillcell", crate::records::INSIDE]
        .iter()
        .any(|own| path.starts_with(own));
    if is_ours || path.starts_with(root) || is_system_path(path) || !path.is_absolute() {
        return None;
    }
    let mut start = PathBuf::new();
    for part in path.components().take_while(|part| *part != Component::ParentDir) {
        start.push(part);
        let end = follow(&start).end;
        if end.starts_with(root) {
            return (!is_reserved(&start) && !root.starts_with(&start)).then_some((start, end));
        }
    }
    None
}

/// A sandbox on this machine has `/etc/localtime` already.
fn add_time_zone(spec: &mut Spec, host: &Host, is_remote: bool) {
    let by_link = || Some(Path::new("/etc/localtime").read_link().ok()?.to_str()?.to_owned());
    let Some(zone) = host.variable("TZ").map(String::from).or_else(|| is_remote.then(by_link).flatten())
    else {
        return;
    };
    let name = zone.rsplit_once("zoneinfo/").map_or(zone.trim_start_matches(':'), |(_, name)| name);
    if pattern!(r"^[\w<][\w<>+,./:-]*$").is_match(name) {
        spec.env.entry("TZ".into()).or_insert(name.into());
    }
}

fn add_fonts(spec: &mut Spec, host: &Host) {
    let Some(home) = &host.home else { return };
    let data = host.variable("XDG_DATA_HOME").map_or(home.join(".local/share"), PathBuf::from);
    for (folder, target) in [(data.join("fonts"), ".local/share/fonts"), (home.join(".fonts"), ".fonts")] {
        if !folder.is_dir() || !host.trusts(&folder) {
            continue;
        }
        let real = follow(&folder).end;
        if !spec.private.iter().any(|own| own.starts_with(&real)) {
            spec.mounts.push(Mount::read_only(real, Path::new(HOME).join(target)));
        }
    }
}
