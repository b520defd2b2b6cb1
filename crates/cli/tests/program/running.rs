//! Results, errors, and what a script sees.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::cell::{Cell, Reply, has, is_root, wait_until};

#[test]
fn the_result_has_every_field() {
    let cell =
        Cell::with(&[("scripts/a.sh", "echo out; echo err >&2; echo 1 >new; echo 22 >old; rm gone; exit 3")]);
    ["old", "gone", "same"].iter().for_each(|name| cell.write(&format!("work/{name}"), ""));
    let Reply(mut result) = cell.run("./scripts//a.sh", &["x"]);
    assert!(result["run_id"].take().is_string() && result["duration_ms"].take().is_u64());
    let file = |path, size, change| json!({"path": path, "size": size, "change": change});
    let expected = json!({
        "run_id": null, "session_id": null, "status": "nonzero_exit", "skill_name": "demo", "script_name": "scripts/a.sh",
        "approved": true, "executed": true, "runner": "bash", "args": ["x"], "cwd": cell.shown("work"), "timeout_seconds": 120,
        "exit_code": 3, "stdout": "out\n", "stderr": "err\n", "stdout_truncated": false, "stderr_truncated": false,
        "duration_ms": null, "files": [file("gone", 0, "deleted"), file("new", 2, "created"), file("old", 3, "modified")],
        "files_truncated": false, "workspace": cell.shown("work"), "isolation": cell.json(&["doctor"])["isolation"], "blocked_hosts": [],
        "cell_id": null, "background_output": null, "ports": [], "interrupted": false,
        "request_id": null, "outcome": "It exited with code 3.", "hint": null, "set_aside": [], "notes": [], "exit": 3,
    });
    assert_eq!(result, expected);
    assert_eq!(cell.names_in("work"), ["new", "old", "same"]);
    assert_eq!(cell.path("work/new").metadata().unwrap().uid(), cell.path("work").metadata().unwrap().uid());
}

#[test]
fn arguments_and_bytes_pass_through_unchanged_and_uncut() {
    let cell = Cell::with(&[(
        "a.py",
        "import sys\nprint(sys.argv[1:], file=sys.stderr)\nsys.stdout.buffer.write(sys.stdin.buffer.read())",
    )]);
    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let mut child = cell.start(&["run", "demo", "a.py", "--yes", "--", "x > 3", "$(id) 中", "", "--json"]);
    child.stdin.take().unwrap().write_all(&bytes).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.stdout == bytes);
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "['x > 3', '$(id) 中', '', '--json']\n");
}

#[test]
fn a_reader_that_leaves_ends_the_script() {
    let cell = Cell::with(&[("a.sh", "yes")]);
    let mut child = cell.start(&["run", "demo", "a.sh", "--yes"]);
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(128 + 13));
}

#[test]
fn each_limit_has_its_status_and_exit_code() {
    let cell = Cell::with(&[
        ("slow.sh", "echo early; sleep 60"),
        ("big.py", "x = b'x' * (300 << 20)\nimport time\ntime.sleep(60)"),
        ("loud.py", "print('HEAD' + '中' * 99999 + 'TAIL')"),
    ]);
    let slow = cell.run("slow.sh", &["--timeout", "2"]);
    assert_eq!((slow.status(), slow.text("stdout"), &slow["exit"]), ("timeout", "early\n", &124.into()));
    let big = cell.run("big.py", &["--memory", "100"]);
    assert_eq!((big.status(), &big["exit"]), ("limit_exceeded", &137.into()));
    cell.configure("[limits]\noutput_bytes = 16\nprocesses = 8\ndisk_mib = 4");
    let loud = cell.run("loud.py", &[]);
    assert_eq!(
        (loud.stdout(), &loud["stdout_truncated"]),
        ("HEAD中\n[... 299991 bytes left out ...]\n中TAIL", &true.into())
    );
    cell.exec("for n in $(seq 12); do sleep 60 & done; wait", &[]).assert_says("outcome", "8 processes");
    cell.exec("head -c 300M /dev/zero >big; sleep 60", &[]).assert_says("outcome", "4 MiB of disk");
}

#[test]
fn each_bad_request_has_its_own_error() {
    let cell = Cell::with(&[
        ("notes.md", ""),
        ("folder.py/x", ""),
        ("odd", "#!/usr/bin/env no-such-interpreter\n"),
        ("a.py", ""),
        ("shut.py", ""),
    ]);
    cell.link("skills/demo/out.py", cell.path("work/x.py"));
    fs::set_permissions(cell.path("skills/demo/shut.py"), fs::Permissions::from_mode(0o000)).unwrap();
    let shut = (!is_root()).then_some(("shut.py", &[][..], "script_unreadable"));
    let cases = [
        ("b.py", &[][..], "script_not_found"),
        ("/workspace/b.py", &[], "script_not_found"),
        ("folder.py", &[], "script_unreadable"),
        ("notes.md", &[], "invalid_script"),
        ("", &[], "invalid_script"),
        ("../demo/a.py", &[], "invalid_path"),
        ("/workspace/../a.py", &[], "invalid_path"),
        ("/bin/sh", &[], "invalid_path"),
        ("out.py", &[], "invalid_path"),
        ("odd", &[], "runner_missing"),
        ("a.py", &["--with", "./local"], "invalid_arguments"),
        ("a.py", &["--timeout", "0"], "invalid_arguments"),
        ("a.py", &["--input", "nothing"], "invalid_arguments"),
        ("a.py", &["--work-dir", "nothing"], "invalid_arguments"),
        ("a.py", &["--workspace", "nothing"], "invalid_arguments"),
        ("a.py", &["--session", "../.."], "session_not_found"),
        ("a.py", &["--backend", "disabled"], "sandbox_unavailable"),
        ("a.py", &["--backend", "none"], "invalid_config"),
    ];
    for (script, options, code) in cases.into_iter().chain(shut) {
        let reply = cell.run(script, options);
        assert_eq!((reply.code(), &reply["exit"]), (code, &125.into()), "{script} {options:?}");
    }
    assert_eq!(cell.run("a.py", &[]).status(), "success");
}

#[test]
fn a_script_sees_its_whole_skill_and_nothing_of_the_host() {
    let source = "import os, near\nfrom core import far\nprint(near.X, far.Y, os.getenv('CANARY'), os.getenv('GIVEN'), os.listdir(os.environ['SKILL_DIR'] + '/lib'))";
    let mut cell = Cell::with(&[
        ("scripts/a.py", source),
        ("scripts/near.py", "X = 1"),
        ("core/far.py", "Y = 2"),
        ("lib/.env", ""),
        ("lib/kept", ""),
    ]);
    cell.link("skills/demo/lib/out", "/workspace");
    cell.variables.insert("CANARY", "private".into());
    let digest = cell.json(&["show", "demo"])["digest"].clone();
    assert_eq!(cell.run("scripts/a.py", &["--env", "GIVEN=a=b"]).stdout(), "1 2 None a=b ['kept']");
    assert_eq!(cell.json(&["show", "demo"])["digest"], digest);
    cell.write("work/sub/in", "abc");
    assert_eq!(
        cell.exec(
            &format!("cat {} in; ls {}", cell.shown("work/sub/in"), cell.shown("")),
            &["--work-dir", "sub"]
        )
        .stdout(),
        "abcabcwork"
    );
    assert_eq!(cell.exec("pwd", &["--work-dir", "$SKILL_DIR/core"]).stdout(), "/skills/demo/core");
}

#[test]
fn scripts_run_without_an_execute_bit_an_extension_or_unix_line_ends() {
    let cell = Cell::with(&[
        ("main", "#!/usr/bin/env bash\r\nset -e\r\n\"$(dirname \"$0\")/other.sh\"\r\n"),
        ("other.sh", "#!/bin/sh\r\necho a | awk '{print $1}'\r\n"),
        ("a.pl", "print 1"),
        ("a.rb", "puts 2"),
    ]);
    assert_eq!(cell.run("main", &[]).stdout(), "a");
    for (program, script, printed) in
        [("perl", "a.pl", "1"), ("ruby", "a.rb", "2")].into_iter().filter(|(program, ..)| has(program))
    {
        assert_eq!(cell.run(script, &[]).stdout(), printed, "{program}");
    }
}

#[test]
fn the_script_ends_when_skillcell_is_interrupted_or_killed() {
    let source = "import fcntl, os, time\nlock = open('lock', 'w')\nfcntl.flock(lock, fcntl.LOCK_EX)\nos.fork() or os.setsid()\nopen('started', 'w')\ntime.sleep(600)";
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let cell = Cell::with(&[("a.py", source)]);
        let mut child = cell.start(&["--json", "run", "demo", "a.py", "--yes", "--timeout", "600"]);
        wait_until(|| cell.path("work/started").exists());
        kill_process(Pid::from_child(&child), signal).unwrap();
        wait_until(|| File::open(cell.path("work/lock")).unwrap().try_lock().is_ok());
        if signal == Signal::KILL {
            _ = child.wait().unwrap()
        } else {
            assert_eq!(Reply::of(child).status(), "cancelled")
        }
    }
}

#[test]
fn the_time_limit_holds_while_skillcell_is_stopped_and_the_result_is_true() {
    let source = "import fcntl, os, time\nlock = open('lock', 'w')\nfcntl.flock(lock, fcntl.LOCK_EX)\nopen('started', 'w')\nwhile not os.path.exists('enough'): time.sleep(0.02)";
    for (ends_by_itself, status) in [(false, "timeout"), (true, "success")] {
        let cell = Cell::with(&[("a.py", source)]);
        let child = cell.start(&["--json", "run", "demo", "a.py", "--yes", "--timeout", "5"]);
        wait_until(|| cell.path("work/started").exists());
        kill_process(Pid::from_child(&child), Signal::STOP).unwrap();
        if ends_by_itself {
            cell.write("work/enough", "");
            std::thread::sleep(std::time::Duration::from_secs(5));
        }
        wait_until(|| File::open(cell.path("work/lock")).unwrap().try_lock().is_ok());
        kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
        assert_eq!(Reply::of(child).status(), status);
    }
}

#[test]
fn a_hangup_cancels_a_run_unless_it_is_under_nohup() {
    for (wrapper, status) in [(&["env", "--default-signal=HUP"][..], "cancelled"), (&["nohup"], "success")] {
        let cell = Cell::with(&[("a.sh", "touch started; until test -e enough; do sleep 0.02; done")]);
        let child = cell.through(wrapper, &["--json", "run", "demo", "a.sh", "--yes"]).spawn().unwrap();
        wait_until(|| cell.path("work/started").exists());
        kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
        if status == "success" {
            cell.write("work/enough", "");
        }
        assert_eq!(Reply::of(child).status(), status);
    }
}

#[test]
fn runs_overlap_in_one_folder_from_empty_state() {
    let cell = Cell::with(&[("a.sh", "touch $1; until [ $(ls | wc -l) = 8 ]; do sleep 0.05; done")]);
    cell.write("work/.git/config", "");
    let approvals: Vec<_> = (0..8).map(|_| cell.start(&["--json", "approve", "demo"])).collect();
    approvals.into_iter().for_each(|child| assert_eq!(Reply::of(child)["exit"], 0));
    let runs: Vec<_> =
        (0..8).map(|number| cell.start(&["--json", "run", "demo", "a.sh", &number.to_string()])).collect();
    runs.into_iter().for_each(|child| assert_eq!(Reply::of(child).stdout(), ""));
}

#[test]
fn help_after_the_script_is_the_scripts_and_lost_output_is_an_error() {
    let cell = Cell::with(&[("a.sh", "echo \"$@\"")]);
    assert_eq!(cell.run("a.sh", &["--help"]).stdout(), "--help");
    assert!(cell.text(&["run", "--help"]).contains("Exit codes"));
    let full = File::create("/dev/full").unwrap();
    assert_eq!(
        cell.command(&["run", "demo", "a.sh", "--yes"]).stdout(full).output().unwrap().status.code(),
        Some(125)
    );
}
