//! The container backend's own settings and faults. `scripts/test-engines` runs these.

use serde_json::{Value, json};

use crate::cell::{Cell, wait_until};
use crate::remote::ask;

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_container_has_no_privileges_and_the_chosen_runtime_and_ends_by_itself() {
    let cell = Cell::with(&[]);
    cell.configure("container.runtime = 'crun'\nlimits.sandbox_idle_seconds = 8");
    cell.exec("true", &["--session", &cell.new_session(), "--memory", "256"]).stdout();
    let found: Value = serde_json::from_str(&ask(&format!("docker inspect {}", cell.sandbox()))).unwrap();
    let status = cell.beside_guest(
        "grep -E \"^(Uid|CapBnd|NoNewPrivs|Seccomp):\" /proc/1/status; ls /sys/class/net | grep -c ^e; true",
    );
    assert_eq!(
        status.split_whitespace().collect::<Vec<_>>().join(" "),
        "Uid: 1000 1000 1000 1000 CapBnd: 0000000000000000 NoNewPrivs: 1 Seccomp: 2 0"
    );
    let settings = ["Memory", "PidsLimit", "ReadonlyRootfs", "NetworkMode"]
        .map(|name| found[0]["HostConfig"][name].clone());
    assert_eq!(settings, [json!(512 << 20), json!(576), json!(true), json!("none")]);
    // Podman reports every runtime as this.
    assert!(["crun", "oci"].contains(&found[0]["HostConfig"]["Runtime"].as_str().unwrap()));
    wait_until(|| cell.sandboxes().is_empty());
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn an_engine_that_is_away_for_a_while_keeps_its_sandbox() {
    let mut cell = Cell::with(&[]);
    let (session, socket) = (["--session", &cell.new_session()], std::env::var("DOCKER_HOST").unwrap());
    cell.exec("true", &session).stdout();
    let sandbox = cell.sandbox();
    cell.variables.insert("DOCKER_HOST", format!("unix://{}", cell.shown("away.sock")));
    cell.exec("true", &session).assert_says("error", "does not answer");
    cell.variables.insert("DOCKER_HOST", socket);
    cell.exec("true", &session).stdout();
    assert_eq!(cell.sandbox(), sandbox);
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn an_image_that_is_missing_or_not_ours_is_refused_with_the_way_to_build_one() {
    let cell = Cell::with(&[]);
    cell.write("old/Dockerfile", "FROM localhost/base:1\nCOPY skillcell /usr/local/bin/");
    cell.write("old/skillcell", "#!/bin/sh\necho '{\"version\": \"0.0.1\"}'; [ -z \"$2\" ] || sleep 60");
    cell.shell("chmod +x old/skillcell; DOCKER_BUILDKIT=0 docker build -q -t localhost/old:1 old");
    for (image, words) in [
        ("localhost/none:1", "no image"),
        ("localhost/base:1", "/usr/local/bin/skillcell"),
        ("localhost/old:1", "0.0.1"),
    ] {
        cell.configure(&format!("container.image = '{image}'"));
        let refused = cell.exec("touch ran", &[]);
        assert_eq!(refused.code(), "sandbox_unavailable");
        [words, "image build"].iter().for_each(|words| refused.assert_says("error", words));
    }
    assert_eq!(cell.names_in("work"), [""; 0]);
    wait_until(|| cell.sandboxes().is_empty());
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_cell_overwrites_no_newer_edit_and_cannot_bring_back_what_was_set_aside() {
    let cell = Cell::with(&[]);
    cell.json(&["approve", "demo"]);
    cell.write("work/edited", "first");
    cell.write("work/removed", "first");
    let late = "while [ -e /tmp/waiting ]; do sleep 0.2; done; echo theirs | tee edited .env; rm removed; while :; do echo planted >.mcp.json; sleep 0.1; done";
    cell.keep(&format!("touch /tmp/waiting; ({late}) >/dev/null 2>&1 &")).stdout();
    cell.beside_guest("find /tmp -name waiting -delete");
    wait_until(|| cell.cells()[0]["processes"].to_string().contains("sleep 0.1\""));
    cell.shell("cd work; echo mine | tee edited removed .env");
    assert_eq!(cell.keep("cat edited removed").stdout(), "mine\nmine");
    cell.json(&["stop", "--all"]);
    assert_eq!(cell.shell("cd work; cat edited.from-cell .env"), "theirs\nmine");
    assert!(!cell.path("work/.mcp.json").exists());
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn the_engine_is_that_of_the_users_docker_context() {
    let mut cell = Cell::with(&[]);
    let docker = format!("env -u DOCKER_HOST docker --config {} context", cell.shown("client"));
    cell.shell(&format!("{docker} create mine --docker host=$DOCKER_HOST && {docker} use mine"));
    cell.shell(&format!("{docker} create away --docker host=unix://{}", cell.shown("away.sock")));
    cell.variables.extend([("DOCKER_HOST", String::new()), ("DOCKER_CONFIG", cell.shown("client"))]);
    assert_eq!(cell.exec("echo ran", &[]).stdout(), "ran");
    for (context, words) in [("away", "from the Docker context `away`"), ("none", "docker context use")] {
        cell.variables.insert("DOCKER_CONTEXT", context.into());
        cell.exec("true", &[]).assert_says("error", words);
    }
}
