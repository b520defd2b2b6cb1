//! What `/proc` says of the sandbox's processes.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Lists the program's processes. Each tier has its own way to tell which processes are the program's.
pub(super) trait Processes {
    fn processes(&mut self) -> io::Result<Vec<i32>>;
}

/// The number after `name` on the line that starts with it; 0 if there is none.
pub(super) fn field(text: &str, name: &str) -> u64 {
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
        .unwrap_or_default()
}

/// A `/proc` folder for each process. If a main thread has exited, it is a live thread's.
pub(super) fn folders_of(tree: &mut dyn Processes) -> io::Result<Vec<PathBuf>> {
    let alive = |folder: &PathBuf| fs::read_link(folder.join("exe")).is_ok();
    let live_thread = |process: PathBuf| {
        if alive(&process) {
            return process;
        }
        let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
        threads.map(|thread| thread.path()).find(alive).unwrap_or(process)
    };
    Ok(tree.processes()?.into_iter().map(|pid| live_thread(format!("/proc/{pid}").into())).collect())
}

/// The bytes in open files that have no name, of those whose link text and metadata are `wanted`.
pub(super) fn nameless_files(processes: &[PathBuf], wanted: impl Fn(&Path, &Metadata) -> bool) -> u64 {
    let open =
        processes.iter().filter_map(|process| fs::read_dir(process.join("fd")).ok()).flatten().flatten();
    let sizes = open.filter_map(|item| {
        let file = fs::metadata(item.path()).ok().filter(|file| file.is_file() && file.nlink() == 0)?;
        wanted(&fs::read_link(item.path()).ok()?, &file)
            .then(|| ((file.dev(), file.ino()), file.blocks() * 512))
    });
    sizes.collect::<BTreeMap<_, _>>().values().sum()
}
