//! Trees as a hostile script would make them, on the real file system.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use skillcell_tree::{
    Budget, Draft, Folder, Kind, Step, Trail, Walk, copy, is_gone, remove, size, walk_in_parallel,
};

fn name(text: &str) -> &OsStr {
    OsStr::new(text)
}

fn area() -> (tempfile::TempDir, Folder) {
    let area = tempfile::tempdir().unwrap();
    let folder = Folder::open(area.path()).unwrap();
    (area, folder)
}

fn plenty() -> Budget {
    Budget::new(usize::MAX, "")
}

fn write(folder: &Folder, path: &str, content: &[u8]) {
    let path = Path::new(path);
    let parent = folder.make_way(path.parent().unwrap()).unwrap();
    parent.make_file(path.file_name().unwrap()).unwrap().write_all(content).unwrap();
}

/// The paths of all that is not a folder.
fn files(top: Folder, threads: usize) -> io::Result<BTreeSet<PathBuf>> {
    let found = Mutex::new(BTreeSet::new());
    walk_in_parallel(Walk::new(top, ()), threads, |trail, folder, ()| {
        let mut below = Vec::new();
        match folder {
            Err(error) if is_gone(&error) => {}
            folder => {
                for entry in folder?.entries()? {
                    let entry = entry?;
                    if entry.kind == Kind::Folder {
                        below.push((trail.join(&entry.name), ()));
                    } else {
                        assert!(found.lock().unwrap().insert(trail.join(&entry.name).to_path()));
                    }
                }
            }
        }
        Ok::<_, io::Error>(below)
    })?;
    Ok(found.into_inner().unwrap())
}

#[test]
fn depth_costs_neither_stack_nor_descriptors() {
    let (_area, top) = area();
    let path = "a/".repeat(5_000) + "f";
    write(&top, &format!("tree/{path}"), &[1; 100_000]);
    let work = move || {
        copy(&top, name("tree"), &top, name("copy")).unwrap();
        assert_eq!(files(top.folder("copy").unwrap(), 2).unwrap(), [PathBuf::from(&path)].into());
        assert!(size(top.folder("copy").unwrap(), &plenty()).unwrap() >= 100_000 + 5_000 * 512);
        for tree in ["tree", "copy"] {
            assert!(remove(&top, name(tree)).unwrap() >= 100_000);
        }
        assert_eq!(top.entries().unwrap().count(), 0);
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap();
}

#[test]
fn any_number_of_threads_visits_each_folder_once() {
    let (_area, top) = area();
    let paths: BTreeSet<PathBuf> =
        (0..600).map(|n| format!("{}/{}{}/{n}", n % 7, "deep/".repeat(n % 40), n % 11).into()).collect();
    paths.iter().for_each(|path| write(&top, path.to_str().unwrap(), b""));
    for threads in [1, 2, 8] {
        assert_eq!(files(top.try_clone().unwrap(), threads).unwrap(), paths);
    }
}

#[test]
fn no_link_is_followed() {
    let (area, top) = area();
    write(&top, "outside/kept", &[1; 1 << 20]);
    write(&top, "tree/own", b"own");
    symlink("../outside", area.path().join("tree/link")).unwrap();
    let tree = top.folder("tree").unwrap();
    assert!(is_gone(&tree.folder("link").unwrap_err()) && is_gone(&tree.make_folder("link").unwrap_err()));
    assert!(
        ["..", "link/kept", "/", ""]
            .iter()
            .all(|path| tree.folder(path).is_err() && tree.file(path).is_err())
    );
    _ = tree.set_mode("link", 0);
    assert!(size(tree, &plenty()).unwrap() < 1 << 20);
    copy(&top, name("tree"), &top, name("copy")).unwrap();
    assert_eq!(fs::read_link(area.path().join("copy/link")).unwrap(), Path::new("../outside"));
    remove(&top, name("tree")).unwrap();
    assert_ne!(top.status("outside").unwrap().unwrap().mode, 0);
    assert_eq!(fs::read(area.path().join("outside/kept")).unwrap().len(), 1 << 20);
}

#[test]
fn a_folder_that_is_swapped_for_a_link_leads_nowhere() {
    let (area, top) = area();
    write(&top, "outside/secret", b"");
    write(&top, "tree/folder/own", b"");
    symlink("../outside", area.path().join("tree/link")).unwrap();
    let (tree, stop) = (top.folder("tree").unwrap(), AtomicBool::new(false));
    let seen: BTreeSet<PathBuf> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                for (from, to) in [("folder", "spare"), ("link", "folder"), ("spare", "link")] {
                    tree.rename(from, &tree, to).unwrap();
                }
            }
        });
        let walks: Vec<_> = (0..3000).map(|_| files(tree.try_clone().unwrap(), 1)).collect();
        stop.store(true, Ordering::Relaxed);
        walks.into_iter().flat_map(Result::unwrap).collect()
    });
    assert!(seen.iter().any(|path| path.ends_with("own")));
    assert!(!seen.iter().any(|path| path.ends_with("secret")), "{seen:?}");
}

#[test]
fn a_walk_never_climbs_out_of_a_folder_that_was_moved() {
    let (_area, top) = area();
    let deep = PathBuf::from("d/".repeat(30));
    let fork = top.make_way(&deep).unwrap();
    fork.make_folder("first").and(fork.make_folder("second")).unwrap();
    // Where `..` leads after the move, there is a folder of the name that comes next.
    top.make_folder("second").unwrap();
    let (mut walk, mut failed) = (Walk::new(top.try_clone().unwrap(), ()), Vec::new());
    while let Some(step) = walk.step() {
        let trail = walk.trail().clone();
        match (step, trail.depth()) {
            (Step::Entered(()), ..30) => walk.queue([(trail.join(name("d")), ())]),
            (Step::Entered(()), 30) => {
                walk.queue(["second", "first"].map(|next| (trail.join(name(next)), ())))
            }
            (Step::Entered(()), _) => fork.rename("first", &top, "moved").unwrap(),
            (Step::Failed(trail, (), error), _) => failed.push((trail, is_gone(&error))),
            (Step::Left(_), _) => {}
        }
    }
    assert_eq!(failed, [(Trail::of(&deep.join("second")), false)]);
}

#[test]
fn folders_that_were_shut_are_sized_and_removed() {
    let (area, top) = area();
    write(&top, "tree/shut/inner/file", &[1; 1 << 20]);
    let shut = |modes: [(&str, u32); 2]| {
        for (path, mode) in modes {
            fs::set_permissions(area.path().join(path), fs::Permissions::from_mode(mode)).unwrap();
        }
    };
    shut([("tree/shut/inner", 0o400), ("tree/shut", 0)]);
    assert!(size(top.folder("tree").unwrap(), &plenty()).unwrap() > 1 << 20);
    shut([("tree/shut/inner", 0o500), ("tree", 0)]);
    assert!(remove(&top, name("tree")).unwrap() >= 1 << 20);
    assert_eq!((top.status("tree").unwrap(), remove(&top, name("tree")).unwrap()), (None, 0));
}

#[test]
fn a_draft_is_not_seen_until_it_is_placed() {
    let (_area, top) = area();
    write(&top, "folder/file", b"old");
    let folder = top.folder("folder").unwrap();
    let read = || {
        let mut text = String::new();
        folder.file("file").unwrap().read_to_string(&mut text).unwrap();
        (text, folder.entries().unwrap().count())
    };
    let mut draft = Draft::new(&top).unwrap();
    draft.file().write_all(b"new").unwrap();
    assert_eq!(read(), ("old".into(), 1));
    draft.place(&folder, name("file")).unwrap();
    assert_eq!(read(), ("new".into(), 1));
    assert!(Draft::new(&top).unwrap().place(&top, name("folder")).is_err());
    assert_eq!(top.entries().unwrap().count(), 1);
}

#[test]
fn a_budget_that_runs_out_is_an_error() {
    let budget = Budget::new(10, "it is too large");
    budget.spend(7).unwrap();
    let error = budget.spend(4).unwrap_err();
    assert_eq!((error.kind(), &*error.to_string()), (io::ErrorKind::QuotaExceeded, "it is too large"));
    budget.spend(3).unwrap();
    let (_area, top) = area();
    write(&top, "a/b/c/file", b"");
    assert!(skillcell_tree::is_over_budget(&size(top, &Budget::new(300, "")).unwrap_err()));
}
