//! Machines that really refuse namespaces.

use crate::cell::{Cell, Reply, has, wait_until};

/// As Docker does it.
const BY_SECCOMP: &[&str] = &["python3", "-c", include_str!("forbid_namespaces.py")];
/// The setting belongs to the new namespace, so the machine's own is untouched.
const BY_SYSCTL: &[&str] =
    &["unshare", "-Ur", "sh", "-c", "echo 0 >/proc/sys/user/max_user_namespaces && exec \"$@\"", "sh"];
/// The namespaces are made, and only a fresh /proc is refused, as in a container that masks parts of its own.
const LATE: &[&str] =
    &["unshare", "-Urm", "sh", "-c", "mount --bind /dev/null /proc/uptime && exec \"$@\"", "sh"];

#[test]
fn each_refusal_gives_the_same_result_on_the_weaker_tier_unless_that_is_forbidden() {
    let script = "pwd; echo $SKILL_DIR $HOME; echo a >/tmp/a; cp /tmp/a out; cat .env || echo b >.git/hooks/b || echo refused";
    for (refusal, fix) in [(BY_SECCOMP, ""), (BY_SYSCTL, "sysctl user.max_user_namespaces"), (LATE, "")] {
        let cell = Cell::with(&[("a.sh", script)]);
        ["work/.env", "work/.git/hooks/a"].iter().for_each(|path| cell.write(path, "private"));
        let reply =
            |args: &[&str]| Reply::of(cell.through(refusal, &[&["--json"], args].concat()).spawn().unwrap());
        let run = reply(&["run", "demo", "a.sh", "--yes"]);
        assert_eq!(
            (run.stdout(), run.text("isolation")),
            (&*format!("{}\n/skills/demo /home/skillcell\nrefused", cell.shown("work")), "landlock")
        );
        assert_eq!(run.each("files", "path"), ["out"]);
        let doctor = reply(&["doctor"]);
        assert_eq!((doctor.text("isolation"), &doctor["exit"]), ("landlock", &0.into()));
        assert!(doctor["weakened"]["hint"].as_str().unwrap().contains(fix));
        assert!(doctor["protections"].as_array().unwrap().iter().any(|found| found["ok"] == false));

        cell.write("work/skillcell.toml", "isolation = 'namespaces'");
        assert_eq!(reply(&["exec", "--yes", "-c", "touch ran"]).code(), "sandbox_unavailable");
        assert_eq!((cell.path("work/ran").exists(), &reply(&["doctor"])["exit"]), (false, &1.into()));
    }
}

#[test]
fn a_project_cannot_choose_the_weaker_tier() {
    let cell = Cell::with(&[]);
    cell.write("work/skillcell.toml", "isolation = 'landlock'");
    assert_eq!(cell.exec("true", &[]).text("isolation"), "namespaces");
}

#[test]
fn where_no_tier_starts_nothing_runs() {
    // A process that is being traced cannot be traced again.
    if has("strace") {
        let (cell, traced) =
            (Cell::with(&[]), [BY_SECCOMP, &["strace", "-fo", "/dev/null", "-e", "none"]].concat());
        let run = Reply::of(
            cell.through(&traced, &["--json", "exec", "--yes", "-c", "touch ran"]).spawn().unwrap(),
        );
        assert_eq!((run.code(), cell.names_in("work").len()), ("sandbox_unavailable", 0));
        run.assert_says("error", "ptrace_scope");
    }
}

#[test]
fn killing_the_tracer_ends_the_tree_and_leaves_no_folder() {
    let cell = Cell::with(&[]);
    let line = "exec 9>lock; flock 9; setsid sleep 60 & echo $PPID $(grep -o '/[^ ]*/.skillcell-sandbox-[0-9a-f]*' -m1 <(cp /bin/cat /tmp/cat; /tmp/cat /proc/self/maps)) >new; mv new ids; sleep 60";
    let running = cell.through(BY_SECCOMP, &["--json", "exec", "--yes", "-c", line]).spawn().unwrap();
    wait_until(|| cell.path("work/ids").exists());
    let ids = cell.read("work/ids");
    let (tracer, folder) = ids.trim().split_once(' ').unwrap();
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(tracer.parse().unwrap()).unwrap(),
        rustix::process::Signal::KILL,
    )
    .unwrap();
    assert_eq!(Reply::of(running).code(), "sandbox_unavailable");
    let lock = std::fs::File::open(cell.path("work/lock")).unwrap();
    wait_until(|| lock.try_lock().is_ok() && !std::path::Path::new(folder).exists());
}

#[test]
fn each_test_that_the_security_page_names_exists() {
    let crates = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let table = include_str!("../../../../docs/security.md").split("| Promise | Test |").nth(1).unwrap();
    let names: Vec<&str> = table.split("\n\n").next().unwrap().split('`').skip(1).step_by(2).collect();
    assert!(names.len() > 20);
    for name in names {
        if name.starts_with("scripts/") {
            assert!(std::path::Path::new(crates).join("..").join(name).is_file(), "{name}");
            continue;
        }
        let found =
            std::process::Command::new("grep").args(["-rqF", &format!("fn {name}("), crates]).status();
        assert!(found.unwrap().success(), "{name}");
    }
}

#[test]
fn a_sandbox_that_was_made_ahead_is_not_used_after_the_machines_mounts_change() {
    let cell = Cell::new();
    cell.configure("approval.default = 'allow'");
    cell.write("work/disk/below", "");
    let server = cell.through(&["unshare", "-Urm"], &["mcp", "--workspace", "."]).spawn().unwrap();
    let mut client = crate::client::Client::of(server, crate::client::LEGACY, serde_json::json!({}));
    let inside = format!("nsenter --user --mount --preserve-credentials -t {}", client.process.id());
    let mut look =
        || client.call("shell_exec", serde_json::json!({"command": "ls disk"})).stdout().to_owned();
    assert_eq!([look(), look(), look()], ["below"; 3]);
    // Long enough for the next sandbox to be waiting.
    std::thread::sleep(std::time::Duration::from_millis(300));
    cell.shell(&format!(
        "{inside} sh -c 'mount -t tmpfs none {0}; touch {0}/above'",
        cell.shown("work/disk")
    ));
    assert_eq!(look(), "above");
}
