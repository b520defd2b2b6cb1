use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use skillcell_sandbox::{Access, Ending, Guard, Leftovers, Limit, Mount, Shield, Supervision, supervise};

pub use crate::cells::*;
use crate::fixture::Fixture;
pub use crate::network::*;

/// Leaves a child in a session of its own, which holds the output pipes for a minute.
const DETACH: &str = "
import os, time
if os.fork() == 0:
    os.setsid()
    time.sleep(60)
open('so-far', 'w')
print('started', flush=True)
";

pub async fn only_mounted_files_and_given_variables_are_visible(fixture: &mut Fixture) {
    fixture.write("canary", "private");
    symlink(fixture.path("canary"), fixture.path("work/link")).unwrap();
    fixture.spec.private.push("/usr/share/doc".into());
    let first = if fixture.has_namespaces { "EACCES" } else { "ENOENT" };
    if fixture.has_namespaces {
        // A cell also has a process for each layout, which starts its programs.
        let ours = if fixture.spec.lasting.is_some() { 4 } else { 2 };
        fixture
            .expect(&[(&format!("assert sum(map(str.isdigit, os.listdir('/proc'))) == {ours}"), "ok")])
            .await;
    }
    fixture
        .expect(&[
            (&format!("open({:?})", fixture.path("canary")), "ENOENT"),
            ("open('link')", "ENOENT"),
            ("open('../canary')", "ENOENT"),
            ("open('/etc/shadow')", "ENOENT"),
            ("assert os.listdir('/usr/share/doc') == []", "ok"),
            ("assert sorted(os.environ) == ['HOME', 'LANG', 'PATH', 'USER']", "ok"),
            ("assert len(os.listdir('/proc/self/fd')) == 4", "ok"),
            ("open(f'/proc/{os.getppid()}/exe')", first),
            ("open(f'/proc/{os.getppid()}/fd/0')", first),
            (&format!("open('/proc/self/root{}')", fixture.shown("canary")), "ENOENT"),
            ("open('/proc/self/cwd/../canary')", "ENOENT"),
            ("os.open('../canary', os.O_RDONLY, dir_fd=os.open('.', os.O_RDONLY))", "ENOENT"),
            ("assert 'CapEff:\\t0000000000000000' in open('/proc/self/status').read()", "ok"),
        ])
        .await;
}

pub async fn only_writable_mounts_and_private_folders_can_be_written(fixture: &mut Fixture) {
    fixture.write("skill/a", "a");
    fixture.write("skill/b", "b");
    fixture
        .spec
        .mounts
        .extend([Mount::read_only(fixture.path("skill"), "/skill"), Mount::file("/skill/b", "over")]);
    fixture
        .expect(&[
            ("assert open('/skill/a').read() + open('/skill/b').read() == 'aover'", "ok"),
            ("open('/skill/a', 'a')", "EROFS"),
            ("open('/skill/b', 'a')", "EROFS"),
            ("os.chmod('/skill/a', 0o777)", "EROFS"),
            ("os.chmod(os.open('/skill/a', os.O_RDONLY), 0o777)", "EROFS"),
            ("os.utime(os.open('/skill/a', os.O_RDONLY))", "EROFS"),
            ("os.truncate('/skill/a', 0)", "EROFS"),
            ("os.open('/skill/a', os.O_RDONLY | os.O_TRUNC)", "EROFS"),
            ("open(f'/proc/self/fd/{os.open(\"/skill/a\", os.O_RDONLY)}', 'w')", "EROFS"),
            ("os.unlink('/skill/a')", "EROFS"),
            ("os.makedirs('/skill', exist_ok=True)", "ok"),
            ("os.link('/skill/a', 'a')", "EXDEV"),
            ("open('/new', 'w')", "EROFS"),
            (
                "assert all(os.statvfs(p).f_flag & os.ST_RDONLY for p in ['/usr', '/proc/sys', '/dev/null'])",
                "ok",
            ),
            (
                "[open(p + '/f', 'x') for p in ['.', '/tmp', '/var/tmp', '/dev/shm', os.environ['HOME']]]",
                "ok",
            ),
        ])
        .await;
    fixture.expect(&[("open('f')", "ok"), ("open('/tmp/f')", "ENOENT")]).await;
}

pub async fn guarded_paths_hold_under_every_name(fixture: &mut Fixture) {
    for path in ["work/a/b/config", "work/hooks/one", "work/key", "work/state/db"] {
        fixture.write(path, "kept");
    }
    symlink("hooks", fixture.path("work/link")).unwrap();
    let guard = |path: &str, shield| Guard { path: path.into(), shield };
    let mut guards =
        Vec::from(["a/b/config", "hooks", "link", "gone"].map(|path| guard(path, Shield::ReadOnly)));
    guards.extend(["key", "state"].map(|path| guard(path, Shield::Hidden)));
    fixture.spec.mounts.splice(
        ..1,
        [
            Mount::Bind {
                source: fixture.path("work"),
                target: "/workspace".into(),
                access: Access::Writable,
                guards,
                is_exact: false,
                is_watched: false,
            },
            Mount::Alias { of: "/workspace".into(), target: "/elsewhere".into() },
        ],
    );
    for folder in ["/workspace", "/elsewhere"] {
        fixture.spec.cwd = folder.into();
        fixture
            .expect(&[
                ("assert open('a/b/config').read() == open('link/one').read() == 'kept'", "ok"),
                ("open('a/b/config', 'a')", "EROFS"),
                ("open('hooks/two', 'w')", "EROFS"),
                ("os.link('a/b/config', 'twin')", "EXDEV"),
                ("os.rename('a', 'z')", "EBUSY"),
                ("os.rename('a/b', 'z')", "EBUSY"),
                ("os.unlink('link')", "EBUSY"),
                ("os.unlink('key')", "EBUSY"),
                ("open('key')", "EACCES"),
                ("open('state/db')", "ENOENT"),
                ("open('state/new', 'w')", "EROFS"),
                ("open('f', 'w'); os.rename('f', 'a/b/f')", "ok"),
            ])
            .await;
    }
}

pub async fn host_processes_are_out_of_reach(fixture: &mut Fixture) {
    let mut child = std::process::Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
    let pid = child.id();
    fixture
        .expect(&[
            (&format!("os.kill({pid}, 9)"), "ESRCH"),
            (&format!("os.killpg({pid}, 9)"), "ESRCH"),
            (&format!("os.pidfd_open({pid})"), "ESRCH"),
            (&format!("os.setpriority(os.PRIO_PROCESS, {pid}, 5)"), "ESRCH"),
            (&format!("import resource; resource.prlimit({pid}, resource.RLIMIT_NOFILE, (0, 0))"), "ESRCH"),
            (&format!("import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {pid})"), "ESRCH"),
            (&format!("open('/proc/{pid}/cmdline')"), "ENOENT"),
            ("import subprocess as s; p = s.Popen(['sleep', '60'], start_new_session=True); os.killpg(p.pid, 15); assert p.wait() == -15", "ok"),
        ])
        .await;
    assert!(child.try_wait().unwrap().is_none());
    child.kill().unwrap();
    child.wait().unwrap();
}

pub async fn a_race_with_a_path_wins_nothing(fixture: &mut Fixture) {
    ["work/key", "work/rule"].iter().for_each(|path| fixture.write(path, "kept"));
    fixture.write("work/any", "free");
    let guards = [("key", Shield::Hidden), ("rule", Shield::ReadOnly)]
        .map(|(path, shield)| Guard { path: path.into(), shield });
    fixture.spec.mounts[0] = Mount::Bind {
        source: fixture.path("work"),
        target: "/workspace".into(),
        access: Access::Writable,
        guards: guards.into(),
        is_exact: true,
        is_watched: false,
    };
    let outcome = fixture.python(include_str!("race.py")).await;
    assert_eq!(outcome.stdout.text, "[b'free']\n", "{}", outcome.stderr.text);
    assert_eq!(fs::read_to_string(fixture.path("work/rule")).unwrap(), "kept");
}

pub async fn files_behave_as_they_do_outside(fixture: &mut Fixture) {
    fixture
        .expect(&[
            ("os.makedirs('a/b/'); os.chdir('a/b'); assert os.getcwd() == '/workspace/a/b'; os.chdir('../..')", "ok"),
            ("os.symlink('/workspace/a', '/tmp/l'); assert os.path.realpath('/tmp/l/b/..') == '/workspace/a'", "ok"),
            ("os.symlink('loop', 'loop'); open('loop')", "ELOOP"),
            ("os.open('/tmp/l', os.O_RDONLY | os.O_NOFOLLOW)", "ELOOP"),
            ("os.symlink('new', 'dangling'); open('dangling', 'w').write('abc'); assert os.path.getsize('new') == 3", "ok"),
            ("open('new/')", "ENOTDIR"),
            ("open('missing/../new')", "ENOENT"),
            ("os.rmdir('a/b/.')", "EINVAL"),
            ("os.umask(0o027); os.mkdir('m'); assert os.stat('m').st_mode & 0o777 == 0o750", "ok"),
            ("os.utime('new', ns=(1, 2)); os.link('new', 'twin'); assert os.stat('twin').st_mtime_ns == 2", "ok"),
            ("os.utime('dangling', (5, 6), follow_symlinks=False); assert os.lstat('dangling').st_mtime == 6 != os.stat('new').st_mtime", "ok"),
            ("import shutil; shutil.copytree('a', '/tmp/copy'); shutil.move('/tmp/copy', 'moved'); shutil.rmtree('moved')", "ok"),
            ("import tempfile; tempfile.TemporaryFile().write(b'x')", "ok"),
            ("import sqlite3; sqlite3.connect('db').executescript('pragma journal_mode=wal; create table t(a)')", "ok"),
            ("assert os.system('mkfifo p && { echo a >p & } && read x <p && tar cf t.tar a new && tar xf t.tar -C /tmp && cp -a a c') == 0", "ok"),
            ("assert os.readlink(f'/proc/self/fd/{os.open(\"new\", os.O_RDONLY)}') == '/workspace/new'", "ok"),
        ])
        .await;
}

pub async fn scripts_find_their_interpreters_by_inside_paths(fixture: &mut Fixture) {
    fixture.spec.mounts.extend([
        Mount::file("/tools/first", "#!/bin/sh\necho \"$0\" \"$1\" \"$2\" $#"),
        Mount::file("/tools/second", "#! /tools/first an option \n"),
        Mount::link("/tools/link", "second"),
    ]);
    let outcome = fixture.run(&["sh", "-c", "/tools/link $(seq 20000)"], Fixture::how()).await;
    assert_eq!(outcome.stdout.text, "/tools/first an option /tools/link 20002\n", "{}", outcome.stderr.text);
}

pub async fn kernel_interfaces_that_scripts_do_not_need_are_closed(fixture: &mut Fixture) {
    fixture
        .expect(&[
            ("c('unshare', 0x10000000)", "EPERM"),
            ("c('ptrace', 0, 0, 0, 0)", "EPERM"),
            ("c('syscall', 425, 1, 0)", "ENOSYS"),
            ("c('syscall', 0x40000000 + 39)", "ENOSYS"),
            ("import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))", "EPERM"),
            ("os.open('f', os.O_CREAT, 0o4755)", "EPERM"),
            ("open('f', 'w'); os.chmod('f', 0o4755)", "EPERM"),
            ("os.chmod('f', 0o755)", "ok"),
            ("c('fallocate', os.open('f', os.O_RDWR), 0, 0, 4096)", "ENOTSUP"),
            ("os.posix_fallocate(os.open('f', os.O_RDWR), 0, 4096)", "ok"),
            ("c('syscall', 437, -100, b'f', bytes(24), 24)", "ENOSYS"),
        ])
        .await;
    if !fixture.has_namespaces {
        // The ways round a tracer: its sealed memory, an untraced child, and a filter that answers first.
        let ways = [
            ("c('mprotect', 0x10000, 4096, 3)", "EPERM"),
            ("c('munmap', 0, 0x20000)", "EPERM"),
            ("c('madvise', 0x10000, 4096, 4)", "EPERM"),
            ("c('mmap', 0x10000, 4096, 3, 0x32, -1, 0)", "EPERM"),
            ("c('prctl', 35, 15, 0, 0, 0)", "EPERM"),
            ("c('syscall', 12, 0x10000)", "EPERM"),
            (
                "import fcntl; fcntl.fcntl(os.open('f', os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)",
                "EPERM",
            ),
            ("c('syscall', 4, b'/', 0x10000)", "EFAULT"),
            ("open('/proc/self/mem', 'r+b')", "ENOENT"),
            ("c('syscall', 56, 0x800000 | 17, 0, 0, 0, 0)", "EPERM"),
            ("c('syscall', 317, 1, 8, 0)", "EPERM"),
            ("c('shmget', 0, 4096, 0o1600)", "ENOSYS"),
            ("import fcntl; fcntl.ioctl(os.open('f', os.O_RDONLY), 0x40086602, bytes(8))", "ENOTTY"),
        ];
        fixture.expect(&ways).await;
    }
}

pub async fn ordinary_programs_work(fixture: &mut Fixture) {
    fixture
        .expect(&[
            ("import multiprocessing as m\nwith m.Pool(2) as p, m.Manager() as g: p.map(abs, g.list([1]))", "ok"),
            ("import asyncio; asyncio.run(asyncio.to_thread(int))", "ok"),
            ("import getpass, pwd; assert pwd.getpwuid(os.getuid()).pw_name == getpass.getuser()", "ok"),
            ("import signal; assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])", "ok"),
            ("assert os.system('echo a | awk 1 >/dev/null && cat <(echo) >/dev/stderr'.join(['bash -c \"', '\"'])) == 0", "ok"),
            ("os.openpty()", "ok"),
            ("s = socket.socket(); s.setsockopt(6, socket.TCP_NODELAY, 1); assert s.getsockopt(6, socket.TCP_NODELAY)", "ok"),
            ("socket.gethostbyname(socket.gethostname())", "ok"),
        ])
        .await;
}

pub async fn streams_and_exit_codes_arrive_unchanged(fixture: &mut Fixture) {
    let input = "line é\r\n".repeat(50_000);
    let how = Supervision { stdin: Some(Box::new(std::io::Cursor::new(input.clone()))), ..Fixture::how() };
    let outcome = fixture.run(&["sh", "-c", "cat; echo \"$1\" >&2; exit 3", "sh", "x > $(y)"], how).await;
    assert_eq!((outcome.ending, outcome.stderr.text.as_str()), (Ending::Exited(3), "x > $(y)\n"));
    assert!(outcome.stdout.text == input);
    assert_eq!(fixture.run(&["sh", "-c", "cat; kill $$"], Fixture::how()).await.ending, Ending::Exited(143));
    assert_eq!(fixture.run(&["no-such-program"], Fixture::how()).await.ending, Ending::Exited(127));
}

pub async fn a_detached_child_ends_with_the_run(fixture: &mut Fixture) {
    let outcome = fixture.run(&["python3", "-c", DETACH, &fixture.shown("")], Fixture::how()).await;
    assert_eq!(outcome.ending, Ending::Exited(0));
    assert!(!fixture.has_survivor().await);
}

pub async fn a_timeout_ends_the_tree_and_keeps_the_output(fixture: &mut Fixture) {
    let how = Supervision { timeout: Duration::from_secs(3), ..Fixture::how() };
    let outcome =
        fixture.run(&["python3", "-c", &format!("{DETACH}time.sleep(60)"), &fixture.shown("")], how).await;
    assert_eq!((outcome.ending, outcome.stdout.text.as_str()), (Ending::TimedOut, "started\n"));
    assert!(!fixture.has_survivor().await && fixture.path("work/so-far").exists());
}

pub async fn cancelling_ends_the_run(fixture: &mut Fixture) {
    let (how, started) = Fixture::watched();
    let cancel = how.cancel.clone();
    let argv = ["python3", "-c", &format!("{DETACH}time.sleep(60)"), &fixture.shown("")];
    let (outcome, ()) = tokio::join!(fixture.run(&argv, how), async {
        let _listening = started.await;
        assert!(fixture.is_marked(), "the mark cannot be seen, so its absence would prove nothing");
        cancel.cancel();
    });
    assert_eq!(outcome.ending, Ending::Cancelled);
    assert!(!fixture.has_survivor().await);
}

pub async fn dropping_the_run_ends_the_tree(fixture: &mut Fixture) {
    let (argv, (how, started)) =
        (["python3", "-c", &format!("{DETACH}time.sleep(60)"), &fixture.shown("")], Fixture::watched());
    tokio::select! {
        outcome = fixture.run(&argv, how) => panic!("{outcome:?}"),
        _ = started => {}
    }
    assert!(!fixture.has_survivor().await);
    // A remote guest needs a moment more to give up its sandbox.
    tokio::time::sleep(Duration::from_millis(300)).await;
}

async fn each_exceeds(fixture: &Fixture, limit: Limit, sources: &[&str]) {
    for source in sources {
        let outcome =
            fixture.python(&format!("import mmap, os, threading, time\n{source}\ntime.sleep(30)")).await;
        assert_eq!(outcome.ending, Ending::Exceeded(limit), "{source}\n{}", outcome.stderr.text);
    }
}

pub async fn memory_is_limited_however_it_is_held(fixture: &mut Fixture) {
    fixture.spec.limits.memory_bytes = Some(100 << 20);
    let fill = "\nfor _ in range(150): f.write(b'x' * (1 << 20))";
    let holders =
        ["mmap.mmap(-1, 150 << 20)", "open('/dev/shm/f', 'wb')", "open(os.memfd_create('f'), 'wb')"];
    let [mapped, file, nameless] = holders.map(|holder| format!("f = {holder}{fill}"));
    let spread = "os.fork(); os.fork(); block = b'x' * (40 << 20)";
    let concealed = "import ctypes; c = ctypes.CDLL(None); c.prctl(4, 0); c.prctl(15, b'\\xff'); block = b'x' * (150 << 20)";
    each_exceeds(fixture, Limit::Memory, &[spread, concealed, &mapped, &nameless]).await;
    // Without mounts, /dev/shm is on disk.
    fixture.spec.limits.disk_bytes = Some(if fixture.has_namespaces { 1 << 30 } else { 8 << 20 });
    each_exceeds(fixture, if fixture.has_namespaces { Limit::Memory } else { Limit::Disk }, &[&file]).await;
}

pub async fn pages_shared_between_processes_count_once(fixture: &mut Fixture) {
    fixture.spec.limits.memory_bytes = Some(150 << 20);
    let outcome = fixture
        .python("import os, time\nblock = b'x' * (60 << 20)\nos.fork(); os.fork()\ntime.sleep(0.5)")
        .await;
    assert_eq!(outcome.ending, Ending::Exited(0));
}

pub async fn processes_and_threads_are_limited(fixture: &mut Fixture) {
    fixture.spec.limits.processes = Some(16);
    let many = |start: &str| format!("for _ in range(40):\n  try: {start}\n  except Exception: pass");
    let sources =
        [many("os.fork() or time.sleep(30)"), many("threading.Thread(target=time.sleep, args=[30]).start()")];
    each_exceeds(fixture, Limit::Processes, &[&sources[0], &sources[1]]).await;
}

pub async fn disk_use_is_limited_however_it_is_spread(fixture: &mut Fixture) {
    fixture.spec.limits.disk_bytes = Some(8 << 20);
    let sources = [
        "for n in range(400): open(f'f{n}', 'wb').write(b'x' * (1 << 20))",
        "f = open('gone', 'wb'); os.unlink('gone')\nfor n in range(400): f.write(b'x' * (1 << 20))",
        "for n in range(40): open(f'/tmp/f{n}', 'wb').write(b'x' * (1 << 20))",
    ];
    each_exceeds(fixture, Limit::Disk, &sources).await;
}

pub async fn a_large_file_that_was_already_there_does_not_count(fixture: &mut Fixture) {
    fixture.spec.limits.disk_bytes = Some(8 << 20);
    fixture.write("work/old", &"x".repeat(16 << 20));
    tokio::time::sleep(Duration::from_millis(50)).await;
    // Another program fills the same disk meanwhile.
    let ((how, started), (done, input)) = (Fixture::watched(), tokio::io::duplex(1));
    let (outcome, _) = tokio::join!(
        fixture.run(&["sh", "-c", "echo started; cat"], Supervision { stdin: Some(Box::new(input)), ..how }),
        async {
            let listening = started.await;
            fixture.write("elsewhere", &"x".repeat(32 << 20));
            tokio::time::sleep(Duration::from_millis(100)).await;
            drop(done);
            listening
        }
    );
    assert_eq!(outcome.ending, Ending::Exited(0));
}

pub async fn processors_are_limited(fixture: &mut Fixture) {
    fixture.spec.limits.cpus = Some(1);
    fixture
        .expect(&[
            ("assert len(os.sched_getaffinity(0)) == 1", "ok"),
            ("os.sched_setaffinity(0, range(8))", "EPERM"),
        ])
        .await;
}

pub async fn a_mount_that_fails_runs_nothing(fixture: &mut Fixture) {
    fixture.spec.argv = vec!["touch".into(), "ran".into()];
    fixture.spec.mounts.push(Mount::read_only(fixture.path("missing"), "/missing"));
    let error = supervise(&*fixture.backend, &fixture.spec, Fixture::how()).await.unwrap_err();
    assert!(error.cause.contains("missing"), "{error}");
    assert_eq!(fs::read_dir(fixture.path("work")).unwrap().count(), 0);
}

pub async fn every_kind_of_change_reaches_the_host_and_the_next_run(fixture: &mut Fixture) {
    ["work/gone/a", "work/edited", "work/now-folder", "work/now-file/a"]
        .iter()
        .for_each(|path| fixture.write(path, "old"));
    let change = "rm -r gone now-folder now-file; echo new >edited; mkdir now-folder empty; echo >now-file; ln -s /etc link
        printf x >\"$(printf 'caf\\351')\"; chmod 750 edited; head -c 3000000 /dev/urandom >large; cksum <large";
    let sum = fixture.run(&["sh", "-ec", change], Fixture::how()).await.stdout.text;
    let list = "export LC_ALL=C; find . -mindepth 1 -printf '%p %y %m %l\\n' | sort | cksum; cat edited; cksum <large";
    let outside = || {
        let output =
            std::process::Command::new("sh").args(["-c", list]).current_dir(fixture.path("work")).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert!(
        outside().ends_with(&format!("new\n{sum}")) && !fixture.path("work/gone").exists(),
        "{}",
        outside()
    );
    assert_eq!(fixture.run(&["sh", "-c", list], Fixture::how()).await.stdout.text, outside());
    // An edit that keeps the size and the time.
    let time = fixture.path("work/edited").metadata().unwrap().modified().unwrap();
    fixture.write("work/edited", "NEW\n");
    fs::File::open(fixture.path("work/edited")).unwrap().set_modified(time).unwrap();
    fs::remove_file(fixture.path("work/now-file")).unwrap();
    assert_eq!(fixture.run(&["sh", "-c", list], Fixture::how()).await.stdout.text, outside());
}

pub async fn an_exact_mount_follows_no_link(fixture: &mut Fixture) {
    fixture.write("real/inner/a", "private");
    symlink(fixture.path("real"), fixture.path("link")).unwrap();
    let mount = |source| Mount::Bind {
        source,
        target: "/data".into(),
        access: Access::ReadOnly,
        guards: Vec::new(),
        is_exact: true,
        is_watched: false,
    };
    fixture.spec.mounts.push(mount(fixture.path("real/inner")));
    assert_eq!(fixture.run(&["cat", "/data/a"], Fixture::how()).await.stdout.text, "private");
    *fixture.spec.mounts.last_mut().unwrap() = mount(fixture.path("link/inner"));
    let refused = supervise(&*fixture.backend, &fixture.spec, Fixture::how()).await.unwrap_err();
    assert!(refused.cause.contains("link/inner"), "{refused}");
}

pub async fn what_goes_with_the_sandbox_is_reported(fixture: &mut Fixture) {
    let line = "mkdir -p ~/.cache ~/tool; for f in ~/.cache/a ~/tool/b /tmp/c kept; do echo x >$f; done; touch /tmp/empty
        sleep 60 & until grep -q sleep /proc/$!/comm; do :; done";
    let [processes, home, tmp] = ["sleep", "tool/b", "c"].map(|name| vec![name.to_owned()]);
    assert_eq!(
        fixture.run(&["sh", "-c", line], Fixture::how()).await.leftovers,
        Leftovers { processes, home, tmp, ..Leftovers::default() }
    );
    assert_eq!(fixture.run(&["true"], Fixture::how()).await.leftovers, Leftovers::default());
}
