//! The checks of a sandbox that lasts.

use std::fs;
use std::path::Path;
use std::time::Duration;

use skillcell_sandbox::{
    Cell, Ending, Exit, Guard, GuardedNames, Guarding, Limit, Mount, NameRule, Outcome, Shield, Supervision,
    TmpEntry,
};
use tokio::time::{sleep, timeout};

use crate::checks;
use crate::fixture::Fixture;

/// Tries to write to each path that it is given, also by another name, and to claim it by a call that fails.
const POLL: &str = "
import contextlib, os, sys
open('/tmp/polling', 'w')
while True:
    for path in sys.argv[1:]:
        with contextlib.suppress(OSError):
            os.write(opened := os.open(path, os.O_WRONLY | os.O_APPEND), b'planted')
            os.close(opened)
        with contextlib.suppress(OSError):
            os.link(path, 'twin')
            open('twin', 'a').write('planted')
            os.unlink('twin')
        with contextlib.suppress(OSError):
            os.symlink('', path)
        with contextlib.suppress(OSError):
            os.rename('nothing', path)
";

/// A cell of a fixture.
struct Lasting<'a> {
    fixture: &'a Fixture,
    cell: Cell,
}

impl<'a> Lasting<'a> {
    async fn open(fixture: &'a mut Fixture) -> Self {
        fixture.spec.lasting.get_or_insert_default();
        Self { cell: fixture.open().await, fixture }
    }

    async fn run(&self, line: &str, how: Supervision) -> Outcome {
        let argv = ["sh", "-c", line, &self.fixture.shown("")];
        self.cell.run(&self.fixture.spec_for(&argv), how).await.unwrap()
    }

    /// The output of a line that must succeed. `$0` marks a process for [`Fixture::is_marked`].
    async fn sh(&self, line: &str) -> String {
        let outcome = self.run(line, Fixture::how()).await;
        assert_eq!(outcome.ending, Ending::Exited(0), "{line}: {}", outcome.stderr.text);
        outcome.stdout.text
    }

    async fn wait_for(&self, path: &str) {
        self.sh(&format!("until [ -e {path} ]; do sleep 0.02; done")).await;
    }

    async fn commands(&self) -> Vec<String> {
        self.cell.sandbox().status().await.unwrap().commands
    }

    async fn close(self) {
        self.cell.close(Duration::ZERO).await.unwrap();
    }
}

pub async fn processes_private_folders_and_the_loopback_last(fixture: &mut Fixture) {
    let cell = Lasting::open(fixture).await;
    let serve = "import socket; s = socket.create_server(('', 8000)); open('/tmp/up', 'w'); s.accept()[0].send(b'served')";
    cell.sh(&format!("echo a >/tmp/a; echo b >~/b; python3 -c \"{serve}\" &")).await;
    cell.wait_for("/tmp/up").await;
    assert!(cell.commands().await.iter().any(|command| command.contains("create_server")));
    let fetch = "import socket; print(socket.create_connection(('localhost', 8000)).recv(9).decode())";
    assert_eq!(cell.sh(&format!("cat /tmp/a ~/b; python3 -c \"{fetch}\"")).await, "a\nb\nserved\n");

    cell.sh("ln -s /etc/passwd /tmp/link").await;
    let sandbox = cell.cell.sandbox();
    assert_eq!(sandbox.read_tmp("a").await.unwrap(), Ok(TmpEntry::File(b"a\n".into())));
    assert!(sandbox.read_tmp("link").await.unwrap().is_err());
    cell.close().await;
}

pub async fn runs_overlap_each_with_its_own_variables_and_mounts(fixture: &mut Fixture) {
    let cell = Lasting::open(fixture).await;
    let run = async |own: &str, other: &str| {
        let line =
            format!("touch /tmp/{own}; until [ -e /tmp/{other} ]; do sleep 0.02; done; echo $WHO /in/*");
        let mut spec = cell.fixture.spec_for(&["sh", "-c", &line]);
        spec.set("WHO", own);
        spec.mounts.push(Mount::file(format!("/in/{own}"), ""));
        cell.cell.run(&spec, Fixture::how()).await.unwrap().stdout.text
    };
    assert_eq!(tokio::join!(run("a", "b"), run("b", "a")), ("a /in/a\n".into(), "b /in/b\n".into()));
    assert_eq!(cell.sh("echo ${WHO-nobody} /in/*").await, "nobody /in/*\n");
    cell.close().await;
}

pub async fn a_run_that_is_cut_short_takes_only_its_own_processes_with_it(fixture: &mut Fixture) {
    let cell = Lasting::open(fixture).await;
    cell.sh("sleep 601 &").await;
    let line = "setsid sh -c 'echo started; sleep 602; :' \"$0\" & sleep 603";
    let timed = Supervision { timeout: Duration::from_secs(2), ..Fixture::how() };
    assert_eq!(cell.run(line, timed).await.ending, Ending::TimedOut);
    let (how, started) = Fixture::watched();
    let cancel = how.cancel.clone();
    let (outcome, ()) = tokio::join!(cell.run(line, how), async {
        let _listening = started.await;
        assert!(cell.fixture.is_marked());
        cancel.cancel();
    });
    assert_eq!(outcome.ending, Ending::Cancelled);
    assert!(!cell.fixture.has_survivor().await);
    cell.sh("sleep 0.2").await;
    assert_eq!(cell.commands().await, ["sleep 601"]);
    cell.close().await;
}

pub async fn closing_asks_first_and_then_leaves_no_process(fixture: &mut Fixture) {
    let cell = Lasting::open(fixture).await;
    cell.sh("(trap 'echo asked >last; exit' TERM; touch /tmp/a; sleep 600 & wait) &").await;
    cell.sh("(trap '' TERM; touch /tmp/b; sleep 600; :) &").await;
    cell.wait_for("/tmp/a -a -e /tmp/b").await;
    assert!(cell.fixture.is_marked());
    cell.cell.close(Duration::from_secs(2)).await.unwrap();
    assert_eq!(fs::read_to_string(cell.fixture.path("work/last")).unwrap(), "asked\n");
    assert!(!cell.fixture.has_survivor().await);
}

pub async fn dropping_a_cell_ends_its_processes(fixture: &mut Fixture) {
    let cell = Lasting::open(fixture).await;
    cell.sh("setsid sh -c 'touch /tmp/up; sleep 600; :' \"$0\" &").await;
    // A process has no command line while it starts a new program.
    cell.wait_for("/tmp/up").await;
    assert!(cell.fixture.is_marked());
    drop(cell);
    assert!(!fixture.has_survivor().await);
    // A remote guest needs a moment more to give up its sandbox.
    sleep(Duration::from_millis(300)).await;
}

pub async fn a_background_process_writes_on_and_its_latest_output_is_kept(fixture: &mut Fixture) {
    let cell = Lasting::open(fixture).await;
    let write = "until [ -e /tmp/go ]; do sleep 0.02; done; seq 200000 && echo last >&2 && touch /tmp/done";
    assert_eq!(cell.sh(&format!("echo own; ({write}) 2>&1 &")).await, "own\n");
    cell.sh("touch /tmp/go").await;
    cell.wait_for("/tmp/done").await;
    let mut output = String::new();
    while !output.ends_with("200000\nlast\n") {
        sleep(Duration::from_millis(20)).await;
        output = cell.cell.sandbox().status().await.unwrap().output;
    }
    assert_eq!(output.len(), 8 << 10);
    cell.close().await;
}

pub async fn limits_hold_between_runs(fixture: &mut Fixture) {
    fixture.spec.limits.memory_bytes = Some(100 << 20);
    (fixture.spec.limits.processes, fixture.spec.limits.disk_bytes) = (Some(16), Some(8 << 20));
    let cases = [
        (Limit::Memory, "python3 -c \"import time; b = b'x' * (150 << 20); time.sleep(60)\""),
        (Limit::Processes, "for n in $(seq 40); do sleep 60 & done; wait"),
        (Limit::Disk, "for n in $(seq 400); do head -c 1000000 /dev/zero >f$n; done; sleep 60"),
    ];
    for (limit, line) in cases {
        let cell = Lasting::open(fixture).await;
        cell.run(&format!("(sleep 0.5; {line}) &"), Fixture::how()).await;
        let ended = timeout(Duration::from_secs(60), cell.cell.sandbox().ended()).await;
        assert_eq!(ended, Ok(Ok(Exit::Exceeded(limit))));
        _ = cell.cell.close(Duration::ZERO).await;
    }
}

/// Guards `.git/config` by its path, and `.rule` by its name.
fn guard_work(fixture: &mut Fixture) {
    fixture.write("work/.git/config", "first");
    let rule = NameRule {
        pattern: ".rule".into(),
        parent: None,
        spares_folders: false,
        shield: Some(Shield::ReadOnly),
    };
    fixture.spec.lasting = Some(GuardedNames { rules: vec![rule], exempt_folders: Vec::new() });
    let Mount::Bind { guards, .. } = &mut fixture.spec.mounts[0] else { unreachable!() };
    guards.push(Guard { path: ".git/config".into(), shield: Shield::ReadOnly });
}

pub async fn a_program_that_polls_never_writes_to_what_the_host_replaces_or_makes(fixture: &mut Fixture) {
    guard_work(fixture);
    fixture.write("work/poll.py", POLL);
    fixture.write("work/free", "");
    let cell = Lasting::open(fixture).await;
    cell.sh("python3 poll.py free .git/config .git/config.lock .rule &").await;
    cell.wait_for("/tmp/polling").await;
    let [config, draft, named] =
        [".git/config", ".git/config.lock", ".rule"].map(|path| cell.fixture.path("work").join(path));
    for _ in 0..200 {
        _ = fs::remove_file(&named);
        fs::write(&named, "made").unwrap();
        fs::write(&draft, "next").unwrap();
        sleep(Duration::from_millis(1)).await;
        fs::rename(&draft, &config).unwrap();
        sleep(Duration::from_millis(1)).await;
        assert_eq!([&config, &named].map(|path| fs::read_to_string(path).unwrap()), ["next", "made"]);
    }
    cell.close().await;
    assert_eq!([&config, &named].map(|path| fs::read_to_string(path).unwrap()), ["next", "made"]);
    assert!(fs::read_to_string(fixture.path("work/free")).unwrap().contains("planted"));
}

pub async fn guards_can_be_added_and_the_journal_has_what_programs_made(fixture: &mut Fixture) {
    guard_work(fixture);
    fixture.write("work/key", "private");
    let (work, cell) = (fixture.path("work"), Lasting::open(fixture).await);
    cell.sh("mkdir new; echo a >new/.rule; mv new made; echo b >>made/.rule; cat key").await;
    let swap = "import ctypes, os; os.mkdir('.rule'); open('f', 'w'); assert ctypes.CDLL(None).renameat2(-100, b'.rule/', -100, b'f', 2) == 0";
    cell.sh(&format!("python3 -c \"{swap}\"")).await;
    let guards = [("key", Shield::Hidden), ("made/.rule", Shield::ReadOnly)];
    let guards = guards.map(|(path, shield)| Guard { path: path.into(), shield });
    let journals =
        cell.cell.sandbox().guard([(work.clone(), guards.into())].into(), Guarding::Replace).await.unwrap();
    let paths = ["made/.rule", ".rule", "key/.rule"];
    assert_eq!(paths.map(|path| journals[&work].has_put(Path::new(path))), [true, true, false]);
    let outcome = cell.run("cat key; echo c >>made/.rule; cat made/.rule", Fixture::how()).await;
    assert_eq!(outcome.stdout.text, "a\nb\n");
    cell.close().await;
}

/// With namespaces, the first process makes a cell's changes for it.
pub async fn files_in_a_watched_folder_are_as_in_a_plain_run(fixture: &mut Fixture) {
    fixture.spec.lasting = Some(GuardedNames::default());
    let plain = fixture.spec.clone();
    let reset = |fixture: &mut Fixture| {
        fs::remove_dir_all(fixture.path("work")).unwrap();
        fs::create_dir(fixture.path("work")).unwrap();
        fixture.spec = plain.clone();
    };
    checks::files_behave_as_they_do_outside(fixture).await;
    reset(fixture);
    checks::every_kind_of_change_reaches_the_host_and_the_next_run(fixture).await;
    reset(fixture);
    checks::only_writable_mounts_and_private_folders_can_be_written(fixture).await;
    reset(fixture);
    checks::guarded_paths_hold_under_every_name(fixture).await;
    reset(fixture);
    checks::a_race_with_a_path_wins_nothing(fixture).await;
}

pub async fn a_cell_is_as_closed_as_a_plain_run(fixture: &mut Fixture) {
    fixture.spec.lasting = Some(GuardedNames::default());
    checks::kernel_interfaces_that_scripts_do_not_need_are_closed(fixture).await;
    checks::host_processes_are_out_of_reach(fixture).await;
    checks::host_servers_are_out_of_reach_and_local_ones_work(fixture).await;
    checks::a_unix_socket_of_the_host_is_out_of_reach(fixture).await;
    checks::ordinary_programs_work(fixture).await;
    fs::remove_file(fixture.path("work/link")).unwrap();
    checks::only_mounted_files_and_given_variables_are_visible(fixture).await;
}
