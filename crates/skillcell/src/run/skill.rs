//! Where a script sees its skill, and the files from outside the skill's folder.

use std::path::Path;

use skillcell_format::{Entry, Lookup, OUTSIDE, RelPath, Tree};
use skillcell_sandbox::{Access, Guard, HOME, Mount, Shield, Spec};

use crate::approval::Authorized;
use crate::bundle::{AROUND, Bundle};
use crate::needs::outside::below;
use crate::runner::Runner;
use crate::snapshot::EMPTY;
use crate::spelling::plugin_in;

/// Under each of these is a skill by its name.
const PARENTS: [&str; 6] = [
    "/skills",
    "~/.claude/skills",
    "~/.agents/skills",
    "~/.codex/skills",
    "/mnt/skills/public",
    "/mnt/skills/user",
];
const VARIABLES: [&str; 5] =
    ["SKILL_DIR", "CLAUDE_SKILL_DIR", "WEKNORA_SKILL_DIR", "SKILL_ROOT", "SKILL_PATH"];
/// Stands for the plugin of a skill that has none of its files.
const BARE_PLUGIN: &str = "/skillcell/plugin";

/// `copy` is one that the run may change.
pub(super) fn add(spec: &mut Spec, authorized: &Authorized<'_>, copy: Option<&Path>) {
    let Some(bundle) = &authorized.plan().bundle else { return };
    let (inside, files) = (bundle.inside(), bundle.snapshot.files());
    let barred = Vec::from_iter(authorized.barred.iter().map(|(neighbour, _)| &*neighbour.folder));
    if bundle.snapshot.tree.place().is_some() {
        let hidden = barred.iter().filter_map(|folder| below(folder, OUTSIDE));
        spec.mounts.push(without(Mount::fixed(files.join(OUTSIDE), AROUND), hidden));
    }
    let own = copy.map_or_else(|| Mount::fixed(files, &inside), |copy| Mount::writable(copy, &inside));
    if bundle.snapshot.tree.place().is_some() && !has_link_out(&bundle.snapshot.tree) {
        // A script that walks its own folder would find them twice.
        spec.mounts.extend([own, Mount::fixed(bundle.snapshot.beside(EMPTY), format!("{inside}/{OUTSIDE}"))]);
    } else {
        spec.mounts.push(without(own, barred.iter().copied()));
    }
    let is_shown = |path: &str| !barred.iter().any(|folder| below(path, folder).is_some());
    spec.mounts.extend(adapted_scripts(bundle, is_shown));
    add_names(spec, bundle.folder_name(), &inside);
    for folder in authorized
        .plan()
        .neighbours
        .iter()
        .map(|neighbour| &neighbour.folder)
        .filter(|folder| is_shown(folder))
    {
        add_names(spec, folder.rsplit('/').next().unwrap_or_default(), &bundle.path_inside(folder));
    }
    spec.mounts.push(Mount::link("/skillcell/skill", &inside));
    let link = |(package, folder): (String, RelPath)| {
        Mount::link(format!("/skills/node_modules/{package}"), bundle.path_inside(folder.as_str()))
    };
    spec.mounts.extend(bundle.needs.local_node_packages().map(link));
    for name in VARIABLES {
        spec.set(name, &inside);
    }
    add_plugin(spec, bundle);
}

fn has_link_out(tree: &Tree) -> bool {
    tree.entries().any(|(_, entry)| matches!(entry, Entry::Link(target) if target.contains(OUTSIDE)))
}

/// A remote sandbox takes a fixed folder as a whole, so one with guards is only read-only.
fn without<'a>(mut mount: Mount, hidden: impl Iterator<Item = &'a str>) -> Mount {
    if let Mount::Bind { access, guards, .. } = &mut mount {
        guards.extend(hidden.map(|path| Guard { path: path.into(), shield: Shield::Hidden }));
        if *access == Access::Fixed && !guards.is_empty() {
            *access = Access::ReadOnly;
        }
    }
    mount
}

fn adapted_scripts(bundle: &Bundle, is_shown: impl Fn(&str) -> bool) -> Vec<Mount> {
    let adapted = |script: &RelPath| {
        let bytes = bundle.snapshot.read(script, u64::MAX).ok()?;
        let text = Runner::of(script, &bytes)?.adapt(&skillcell_format::decode(&bytes))?;
        Some(Mount::file(bundle.path_inside(script.as_str()), text))
    };
    bundle
        .needs
        .adapted_scripts
        .iter()
        .filter(|script| is_shown(script.as_str()))
        .filter_map(adapted)
        .collect()
}

fn add_names(spec: &mut Spec, name: &str, folder: &str) {
    let aliases = PARENTS.map(|parent| format!("{}/{name}", parent.replace('~', HOME)));
    spec.mounts
        .extend(aliases.into_iter().filter(|alias| alias != folder).map(|alias| Mount::link(alias, folder)));
}

/// The programs of the skill and its plugin come last, so that none takes the place of the system's.
fn add_plugin(spec: &mut Spec, bundle: &Bundle) {
    let (tree, plugin) = (&bundle.snapshot.tree, plugin_in(&bundle.snapshot.tree));
    spec.set("CLAUDE_PLUGIN_ROOT", plugin.map_or(BARE_PLUGIN.into(), |plugin| bundle.path_inside(plugin)));
    if plugin.is_none() {
        spec.mounts.push(Mount::link(format!("{BARE_PLUGIN}/skills"), "/skills"));
    }
    let folders = [""].into_iter().chain(plugin).filter_map(|top| RelPath::within(top, "bin"));
    let folders =
        folders.filter(|bin| tree.follow(bin) == Lookup::Folder).map(|bin| bundle.path_inside(bin.as_str()));
    for folder in folders.filter(|folder| !folder.contains(':')) {
        spec.env.entry("PATH".into()).or_default().extend([":", &folder]);
    }
}
