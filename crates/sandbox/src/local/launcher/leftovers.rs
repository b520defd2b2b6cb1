//! Finds what is about to be thrown away with a sandbox.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use skillcell_tree::{Folder, Kind};

use super::procfs::Processes;

/// The most entries that are looked at in one private folder. This only finds examples for a note.
const MAX_ENTRIES: usize = 2000;
const MAX_DEPTH: usize = 6;
const MAX_FILES: usize = 64;
const MAX_PROCESSES: usize = 16;
const MAX_COMMANDS: usize = 100;
const MAX_COMMAND_BYTES: u64 = 300;

/// The names of the processes that are still running.
pub(super) fn processes(tree: &mut dyn Processes) -> io::Result<Vec<String>> {
    Ok(tree.processes()?.into_iter().filter_map(name_if_running).take(MAX_PROCESSES).collect())
}

/// The start of the command line of each that is running.
pub(super) fn commands(processes: Vec<i32>) -> Vec<String> {
    processes
        .into_iter()
        .filter_map(|process| command(process, MAX_COMMAND_BYTES))
        .take(MAX_COMMANDS)
        .collect()
}

/// A process can make its command line as long as it likes. One that has exited has none.
fn command(process: i32, most_bytes: u64) -> Option<String> {
    let mut words = Vec::new();
    File::open(format!("/proc/{process}/cmdline")).ok()?.take(most_bytes).read_to_end(&mut words).ok()?;
    (!words.is_empty()).then(|| String::from_utf8_lossy(&words).replace('\0', " ").trim_end().into())
}

fn name_if_running(process: i32) -> Option<String> {
    // Python's helpers for `multiprocessing` end by themselves a moment after their parent.
    if command(process, 4096)?.contains("from multiprocessing.") {
        return None;
    }
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{process}/comm")).ok()?).trim_end().into())
}

/// Files with content in a private folder, those nearest its top first. Caches and what is mounted there are left out.
pub(super) fn files(private: &Path) -> Vec<String> {
    let Ok((top, device)) =
        Folder::open(private).and_then(|top| top.own_status().map(|own| (top, own.device)))
    else {
        return Vec::new();
    };
    let (mut found, mut ahead, mut budget) = (Vec::new(), VecDeque::from([PathBuf::new()]), 0..MAX_ENTRIES);
    while let Some(path) = ahead.pop_front() {
        let Ok(folder) = top.reach(&path) else { continue };
        for (entry, _) in folder.entries().into_iter().flatten().flatten().zip(&mut budget) {
            let Ok(Some(status)) = folder.status(&entry.name) else { continue };
            if status.device != device || entry.name.to_string_lossy().to_lowercase().contains("cache") {
                continue;
            }
            if status.kind == Kind::Folder && path.iter().count() < MAX_DEPTH {
                ahead.push_back(path.join(&entry.name));
            } else if status.kind == Kind::File && status.size > 0 && found.len() < MAX_FILES {
                found.push(path.join(&entry.name).to_string_lossy().into_owned());
            }
        }
    }
    found
}
