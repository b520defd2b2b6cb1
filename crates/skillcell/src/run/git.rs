//! Makes git in a sandbox work as it does for the user: in their name, with their ignore list, and untroubled by the files
//! that are hidden from it.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use skillcell_sandbox::{Mount, Shield, Spec};

use super::Executor;
use crate::disk::follow;
use crate::host::read_start;
use crate::plan::Plan;
use crate::workspace::{Survey, Workspace, is_hidden_name};

const SETTINGS: &str = "/etc/gitconfig";
const IGNORE_LIST: &str = "/skillcell/lib/gitignore";
const MAX_IGNORE_LIST_BYTES: u64 = 256 << 10;
/// Of one run.
const MAX_STAND_INS: usize = 64;
const MAX_STAND_IN_BYTES: usize = 256 << 10;

/// The workspace of one run of the machine's user, as git is to see it.
pub(super) struct Git<'a> {
    pub executor: &'a Executor,
    pub plan: &'a Plan,
    pub workspace: &'a Workspace,
    pub survey: &'a Survey,
}

impl Git<'_> {
    /// A script can write to the index, so a run that `holds_secret_value` is shown nothing from there.
    pub async fn add_to(&self, spec: &mut Spec, holds_secret_value: bool) {
        let (host, root) = (&self.executor.host, &self.workspace.root);
        let folder = (!self.workspace.is_managed()).then_some(root.as_path());
        let (mut settings, hidden) =
            (host.git_settings(&self.executor.cache, folder).await, self.hidden_files());
        let mut ignored = self.users_ignore_list(settings.remove("core.excludesfile"));
        ignored.extend(hidden.iter().filter_map(|path| ignore_rule(path)).flat_map(String::into_bytes));
        if !ignored.is_empty() {
            spec.mounts.push(Mount::file(IGNORE_LIST, ignored));
            settings.insert("core.excludesfile".into(), IGNORE_LIST.into());
        }
        if folder.is_some() {
            // Files have another owner in here, for which git would take each of them for changed.
            settings.insert("core.checkstat".into(), "minimal".into());
        }
        if !settings.is_empty() {
            spec.mounts.push(Mount::file(SETTINGS, settings_file(&settings)));
            spec.env.entry("GIT_CONFIG_SYSTEM".into()).or_insert(SETTINGS.into());
        }
        if !holds_secret_value {
            self.add_stand_ins(spec, hidden).await;
        }
    }

    fn hidden_files(&self) -> Vec<PathBuf> {
        let hidden = self.survey.protected().into_iter().filter(|(_, shield)| *shield == Shield::Hidden);
        let is_file = |path: &PathBuf| {
            self.workspace.root.join(path).symlink_metadata().is_ok_and(|file| file.is_file())
        };
        hidden.map(|(path, _)| path).filter(is_file).collect()
    }

    /// One in the workspace, as in a repository of dotfiles, is read only if a script could read it too.
    fn users_ignore_list(&self, named: Option<String>) -> Vec<u8> {
        let host = &self.executor.host;
        let path = named
            .map(|path| host.expand(Path::new(&path), &self.workspace.root))
            .or_else(|| host.git_file("ignore"));
        let read = |path: PathBuf| {
            if host.trusts(&path) {
                return read_start(&path, MAX_IGNORE_LIST_BYTES);
            }
            let (file, mut bytes) = (self.workspace.open(follow(&path).end.to_str()?).ok()?, Vec::new());
            std::io::Read::read_to_end(&mut std::io::Read::take(file, MAX_IGNORE_LIST_BYTES), &mut bytes)
                .ok()
                .and(Some(bytes))
        };
        path.filter(|path| path.exists()).and_then(read).unwrap_or_default()
    }

    /// A hidden file that git tracks looks as the index has it.
    async fn add_stand_ins(&self, spec: &mut Spec, hidden: Vec<PathBuf>) {
        let mut by_repository = BTreeMap::<_, Vec<String>>::new();
        for path in hidden.iter().take(MAX_STAND_INS) {
            if let Some((top, git_directory)) = self.workspace.repository_of(path)
                && let Some(own) =
                    path.strip_prefix(top).ok().and_then(Path::to_str).filter(|own| !own.contains('\n'))
            {
                by_repository.entry((top, git_directory)).or_default().push(own.into());
            }
        }
        let mut room = MAX_STAND_IN_BYTES;
        for ((top, git_directory), paths) in by_repository {
            let contents =
                self.executor.host.git_contents(&self.executor.cache, &git_directory, &paths).await;
            for (path, content) in paths.iter().map(|path| top.join(path)).zip(contents) {
                let Some(content) = content.filter(|content| content.len() <= room) else { continue };
                room -= content.len();
                let mode = self
                    .workspace
                    .root
                    .join(&path)
                    .metadata()
                    .map_or(0o644, |file| file.permissions().mode() & 0o755);
                let stand_in = |folder: &Path| Mount::StandIn {
                    target: folder.join(&path),
                    content: content.clone(),
                    mode,
                };
                spec.mounts.extend(self.plan.places().map(stand_in));
            }
        }
    }
}

/// A line that keeps git from trying to add a hidden file.
fn ignore_rule(path: &Path) -> Option<String> {
    // A name alone holds in a repository inside the workspace too.
    let rule = if is_hidden_name(path, false) {
        path.file_name()?.to_str()?.into()
    } else {
        format!("/{}", path.to_str()?)
    };
    let escaped = rule.chars().flat_map(|c| r"\*?[ ".contains(c).then_some('\\').into_iter().chain([c]));
    (!rule.contains('\n')).then(|| format!("\n{}", String::from_iter(escaped)))
}

fn settings_file(settings: &BTreeMap<String, String>) -> String {
    let line = |(key, value): (&String, &String)| {
        let (section, name) = key.split_once('.')?;
        Some(format!(
            "[{section}]\n\t{name} = \"{}\"\n",
            value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
        ))
    };
    settings.iter().filter_map(line).collect()
}
