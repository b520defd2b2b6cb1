//! The skills of the plugins that the user has installed in Claude Code.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Root;
use crate::host::{Host, read_start};
use crate::records::Origin;

const MAX_FILE_BYTES: u64 = 4 << 20;

fn json(path: &Path) -> Option<Value> {
    serde_json::from_str(&skillcell_format::decode(&read_start(path, MAX_FILE_BYTES)?)).ok()
}

/// One or a list of them.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Without the plugins that are switched off, or installed for another project.
pub(super) fn roots(host: &Host) -> Vec<Root> {
    let folder = host
        .variable("CLAUDE_CONFIG_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(host.home.as_ref()?.join(".claude")));
    let Some((folder, installed)) = folder
        .and_then(|folder| Some((folder.clone(), json(&folder.join("plugins/installed_plugins.json"))?)))
    else {
        return Vec::new();
    };
    let of_project = host
        .project_folders()
        .flat_map(|top| ["settings.local.json", "settings.json"].map(|name| top.join(".claude").join(name)));
    let settings =
        Vec::from_iter(of_project.chain([folder.join("settings.json")]).filter_map(|path| json(&path)));
    let mut roots = Vec::new();
    for (name, installs) in installed["plugins"].as_object().into_iter().flatten() {
        if settings.iter().find_map(|settings| settings["enabledPlugins"][name].as_bool()) == Some(false) {
            continue;
        }
        for install in items(installs)
            .iter()
            .filter(|install| install["projectPath"].as_str().is_none_or(|top| host.cwd.starts_with(top)))
        {
            // A project can ask for a plugin, so one that is only that project's is trusted no more than its own skills.
            let origin = if install["projectPath"].is_string() { Origin::Project } else { Origin::User };
            let top = install["installPath"].as_str().map(|path| host.expand(Path::new(path), &folder));
            roots.extend(top.iter().flat_map(|top| folders_of(top)).map(|path| Root {
                path,
                origin,
                named: false,
            }));
        }
    }
    roots
}

fn folders_of(plugin: &Path) -> Vec<PathBuf> {
    let manifest = json(&plugin.join(".claude-plugin/plugin.json")).unwrap_or_default();
    let named = items(&manifest["skills"])
        .iter()
        .filter_map(|path| skillcell_format::RelPath::new(path.as_str()?).ok());
    let mut folders =
        Vec::from_iter([plugin.join("skills")].into_iter().chain(named.map(|path| plugin.join(path))));
    folders.retain(|folder| folder.is_dir());
    if folders.is_empty() { vec![plugin.into()] } else { folders }
}
