//! A mount cannot protect a path that does not exist yet. What a run made at such a path is moved out
//! of the user's folder afterwards, and kept.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use skillcell_tree::{Draft, Entry, Folder, Kind, Trail};

use crate::disk::make_private_folder;
use crate::text::{new_id, pattern};

/// A longer path is not made again where it is kept.
const MAX_KEPT_PATH_BYTES: usize = 1024;
const MAX_PLAIN_CONFIG_BYTES: u64 = 4096;

/// Moves an entry of `parent` to the same path under `keep`, and says where it is now. If it cannot be moved that
/// far, it stays beside its old place under a harmless name.
pub(super) fn set_aside(parent: &Folder, trail: &Trail, keep: &Path) -> io::Result<String> {
    let harmless = new_id("set-aside");
    parent.rename(trail.name(), parent, &harmless).or_else(|_| {
        parent.set_own_mode(parent.own_status()?.mode | 0o700)?;
        parent.rename(trail.name(), parent, &harmless)
    })?;
    let path = if trail.bytes() <= MAX_KEPT_PATH_BYTES {
        trail.to_path()
    } else {
        PathBuf::from(&harmless).join(trail.name())
    };
    Ok(match move_out(parent, harmless.as_ref(), keep, &path) {
        Ok(()) => keep.join(path).display().to_string(),
        Err(_) => format!("`{harmless}` in the same folder"),
    })
}

fn move_out(parent: &Folder, name: &OsStr, keep: &Path, path: &Path) -> io::Result<()> {
    make_private_folder(keep).map_err(io::Error::other)?;
    let folder = Folder::open(keep)?.make_way(path.parent().unwrap_or(Path::new("")))?;
    let new_name = path.file_name().unwrap_or_default();
    parent.rename(name, &folder, new_name).or_else(|_| {
        // A folder can only be moved to another by someone who may write to it.
        if let Some(status) = parent.status(name)? {
            parent.unlock(name, &status, if status.kind == Kind::Folder { 0o700 } else { 0o400 })?;
        }
        skillcell_tree::copy(parent, name, &folder, new_name)?;
        skillcell_tree::remove(parent, name).map(drop)
    })
}

/// Whether it is what `git init` or `git clone` writes, and so can start no program.
pub(super) fn is_plain_git(parent: &Folder, entry: &Entry) -> bool {
    let is_plain = match entry.kind {
        Kind::Folder if entry.name == "hooks" => has_only_samples(parent),
        Kind::File if entry.name == "config" => plain_config(parent).map(|text| text.is_some()),
        _ => Ok(false),
    };
    is_plain.unwrap_or(false)
}

/// The same where processes are still running. One may have the configuration open, so it is replaced by what was checked.
pub(super) fn renew_if_plain(parent: &Folder, entry: &Entry) -> bool {
    if entry.kind != Kind::File || entry.name != "config" {
        return is_plain_git(parent, entry);
    }
    let renew = |text: String| {
        let mut draft = Draft::new(parent)?;
        draft.file().write_all(text.as_bytes())?;
        draft.place(parent, &entry.name)
    };
    plain_config(parent).is_ok_and(|text| text.is_some_and(|text| renew(text).is_ok()))
}

fn has_only_samples(parent: &Folder) -> io::Result<bool> {
    let is_sample = |hook: Entry| Path::new(&hook.name).extension().is_some_and(|end| end == "sample");
    Ok(parent.folder("hooks")?.entries()?.all(|hook| hook.is_ok_and(is_sample)))
}

/// Its text, if it is plain.
fn plain_config(parent: &Folder) -> io::Result<Option<String>> {
    let harmless = pattern!(
        r#"(?i)^(|\[(core|init|user|(remote|branch) "[\w./-]+")\]|\t(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|defaultbranch|name|email|fetch|merge) = [^\\\r]*|\tremote = \w+|\turl = (https://|git@\w|/)[\w@:./-]+)$"#
    );
    let text = io::read_to_string(parent.file("config")?.take(MAX_PLAIN_CONFIG_BYTES))?;
    let is_plain = (text.len() as u64) < MAX_PLAIN_CONFIG_BYTES
        && text.contains("repositoryformatversion")
        && text.split('\n').all(|line| harmless.is_match(line));
    Ok(is_plain.then_some(text))
}
