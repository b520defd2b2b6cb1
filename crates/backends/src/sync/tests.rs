//! Tests that a sync makes two folders alike, and that a sender cannot reach outside the folder.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::Path;

use proptest::prelude::*;
use skillcell_sandbox::{Guard, Shield};

use super::*;

/// Has `to` receive whatever `speak` sends.
fn exchange(to: &mut Folder, room: u64, speak: impl FnOnce(&mut Wire) + Send) -> io::Result<Received> {
    let (near, far) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut wire = Wire::new(far);
            speak(&mut wire);
            _ = wire.flush();
        });
        receive(&mut Wire::new(near), to, &mut { room })
    })
}

fn file() -> Entry {
    Entry { shape: Shape::File { size: 1, modified: (i64::MAX, u32::MAX) }, mode: 0o6777, stamp: 0 }
}

fn put(wire: &mut Wire, path: &str, entry: Entry) {
    wire.send(&Change::Put(path.into(), entry.clone())).unwrap();
    if matches!(entry.shape, Shape::File { .. }) {
        wire.send_bytes(b"evil").and_then(|()| wire.send_bytes(&[])).unwrap();
    }
}

fn contents(top: &Path) -> Vec<(OsString, Option<Vec<u8>>, Option<std::path::PathBuf>)> {
    let paths = Folder::open(top, &[]).unwrap().list().unwrap().into_keys();
    let describe = |path: OsString| {
        let link = top.join(&path).read_link().ok();
        let content = if link.is_none() { fs::read(top.join(&path)).ok() } else { None };
        (path, content, link)
    };
    paths.map(describe).collect()
}

fn paths() -> impl Strategy<Value = String> {
    let parts = ["a", "b", "link", "hooks", "key", "out", "..", ".", ""];
    prop::collection::vec(prop::sample::select(parts.to_vec()), 1..4).prop_map(|parts| parts.join("/"))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_changes_reach_outside_or_past_a_guard(changes in prop::collection::vec((paths(), paths(), 0..4), 0..30)) {
        let root = tempfile::tempdir().unwrap();
        let (work, out) = (root.path().join("work"), root.path().join("out"));
        fs::create_dir_all(&out).unwrap();
        fs::create_dir_all(work.join("a/hooks")).unwrap();
        for file in [out.join("a"), work.join("key"), work.join("a/hooks/a")] {
            fs::write(file, "kept").unwrap();
        }
        symlink("../out", work.join("link")).unwrap();
        let guards = [("a/hooks", Shield::ReadOnly), ("key", Shield::Hidden)].map(|(path, shield)| Guard { path: path.into(), shield });
        let kept = || (contents(&out), contents(&work.join("a/hooks")), fs::read(work.join("key")).unwrap(), fs::read_dir(&root).unwrap().count());
        let before = kept();
        exchange(&mut Folder::open(&work, &guards).unwrap(), u64::MAX, |wire| {
            for (path, to, kind) in &changes {
                match kind {
                    0 => wire.send(&Change::Remove(path.into())).unwrap(),
                    1 => put(wire, path, file()),
                    2 => put(wire, path, Entry { shape: Shape::Folder, ..file() }),
                    _ => put(wire, path, Entry { shape: Shape::Link(to.into()), ..file() }),
                }
            }
            wire.send(&Change::End).unwrap();
        }).unwrap();
        prop_assert_eq!(kept(), before);
    }

    #[test]
    fn any_folder_becomes_any_other_and_then_nothing_is_sent(sides in [0, 1].map(|_| prop::collection::vec(("[ab](/[ab]){0,2}", 0..4), 0..10))) {
        let roots = sides.map(|entries| {
            let root = tempfile::tempdir().unwrap();
            for (name, kind) in entries {
                let path = root.path().join(&name);
                _ = fs::create_dir_all(path.parent().unwrap()).and_then(|()| match kind {
                    0 => fs::create_dir(&path),
                    1 => symlink("/nowhere/at/all", &path),
                    _ => fs::write(&path, name.repeat(kind as usize)),
                });
            }
            root
        });
        let [mut from, mut to] = [0, 1].map(|side| Folder::open(roots[side].path(), &[]).unwrap());
        let (ours, theirs) = (from.list().unwrap(), to.list().unwrap().into_keys().map(|path| (path, None)).collect());
        let first = exchange(&mut to, u64::MAX, |wire| send(wire, &mut from, &ours, &theirs).unwrap()).unwrap();
        prop_assert_eq!((first.failure, contents(roots[0].path())), (None, contents(roots[1].path())));
        let theirs = first.pairs.into_iter().map(|(path, (stamp, _))| (path, Some(stamp))).collect();
        prop_assert!(exchange(&mut to, 0, |wire| send(wire, &mut from, &ours, &theirs).unwrap()).unwrap().pairs.is_empty());
    }
}

#[test]
fn a_file_arrives_whole_or_not_at_all_and_never_sets_a_user_id() {
    let root = tempfile::tempdir().unwrap();
    let mut folder = Folder::open(root.path(), &[]).unwrap();
    let error = exchange(&mut folder, 8, |wire| {
        put(wire, "a", file());
        put(wire, "b", file());
    });
    assert_eq!(error.err().map(|error| error.kind()), Some(io::ErrorKind::QuotaExceeded));
    assert_eq!(contents(root.path()), [("a".into(), Some(b"evil".into()), None)]);
    assert_eq!(root.path().join("a").metadata().unwrap().mode() & 0o7777, 0o777);
}

#[test]
fn what_is_hidden_is_never_sent() {
    let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::create_dir(from.path().join("state")).unwrap();
    for path in ["key", "state/db"] {
        fs::write(from.path().join(path), "private").unwrap();
    }
    let guards = ["key", "state"].map(|path| Guard { path: path.into(), shield: Shield::Hidden });
    let mut folder = Folder::open(from.path(), &guards).unwrap();
    let ours = folder.list().unwrap();
    exchange(&mut Folder::open(to.path(), &[]).unwrap(), 99, |wire| {
        send(wire, &mut folder, &ours, &Holdings::new()).unwrap()
    })
    .unwrap();
    assert_eq!(contents(to.path()), [("key".into(), Some(Vec::new()), None), ("state".into(), None, None)]);
}
