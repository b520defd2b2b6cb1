//! Published ports, and the notes on what ends with a run.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::cell::{Cell, manifest, wait_until};

/// Greets one client, and waits for it to leave.
const GREET: &str = "import socket, sys
server = socket.create_server(('127.0.0.1', int(sys.argv[1])))
client = server.accept()[0]
client.send(b'hello')
client.recv(1)";
/// It stays for long enough to be seen, however busy the machine is.
const LISTEN: &str = "import socket, sys, time
server = socket.create_server(('', int(sys.argv[1])))
time.sleep(1)
socket.create_connection(('127.0.0.1', int(sys.argv[1])))
print(*sys.argv[2:])";
const SCRIPTS: [(&str, &str); 2] = [("greet.py", GREET), ("listen.py", LISTEN)];

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn a_granted_port_is_announced_reached_and_closed_on_revocation() {
    for cell in Cell::on_each_tier(&SCRIPTS, "") {
        cell.json(&["approve", "demo", "--publish"]);
        assert_eq!(cell.json(&["approvals", "list"])["grants"][0]["publish"], true);
        let mut run = cell.start(&["run", "demo", "greet.py", &free_port().to_string()]);
        let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| Some(line.split_once("is at http://")?.1.to_owned())).unwrap();
        let (mut client, mut greeting) = (TcpStream::connect(&address).unwrap(), [0; 5]);
        client.read_exact(&mut greeting).unwrap();
        assert_eq!(&greeting, b"hello");
        cell.json(&["approvals", "revoke", "demo"]);
        assert_eq!(run.wait().unwrap().code(), Some(130));
        wait_until(|| client.write(b"a").is_err());
    }
}

#[test]
fn a_port_that_the_user_is_told_of_and_cannot_reach_is_reported_with_the_way_to_have_it() {
    for cell in Cell::on_each_tier(&SCRIPTS, "") {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        let (number, url) = (port.to_string(), format!("http://localhost:{port}"));
        let quiet = cell.run("listen.py", &[&number]);
        assert_eq!((&quiet["ports"], &quiet["notes"]), (&json!([{"port": port, "url": null}]), &json!([])));

        cell.follow(cell.run("listen.py", &[&number, &url])["notes"][0].as_str().unwrap());
        let moved = cell.run("listen.py", &[&number, &url]);
        let published = moved.each("ports", "url")[0];
        assert!(published.starts_with("http://127.0.0.1:") && !published.ends_with(&number));
        moved.assert_says("notes", &format!("published at {published}"));
    }
}

#[test]
fn no_port_is_published_where_the_proxy_would_bring_a_secret() {
    let (cell, port) = (Cell::with(&SCRIPTS), free_port().to_string());
    cell.set_secret(&["API_KEY", "--host", "localhost"], "the-real-value");
    cell.json(&[
        "approve",
        "demo",
        "--publish",
        "--secret",
        "API_KEY",
        "--host",
        &format!("localhost:{port}"),
    ]);
    assert!(!cell.run("listen.py", &[&port]).each("ports", "url")[0].ends_with(&port));
    cell.json(&["approve", "demo", "--host", "localhost"]);
    let unpublished = cell.run("listen.py", &[&port]);
    assert!(unpublished["ports"][0]["url"].is_null());
    unpublished.assert_says("notes", "bound secret");
}

#[test]
fn the_setting_stands_for_a_chosen_skill_and_only_a_grant_gives_it_to_a_projects() {
    let (mut cell, port) = (Cell::with(&SCRIPTS), free_port().to_string());
    let is_published = |cell: &Cell| cell.run("listen.py", &[&port])["ports"][0]["url"].is_string();
    cell.write("work/skillcell.toml", "skills.demo.publish = true");
    assert!(!is_published(&cell));
    cell.configure("skills.demo.publish = true");
    assert!(is_published(&cell));

    cell.names_root = false;
    cell.variables.insert("HOME", cell.shown("home"));
    cell.write("work/.agents/skills/demo/SKILL.md", manifest("demo", "license: MIT\n"));
    cell.write("work/.agents/skills/demo/listen.py", LISTEN);
    assert!(!is_published(&cell));
    let run = ["run", "demo", "listen.py", &port];
    cell.json(&["approve", "--once", "--request", cell.json(&run).text("request_id")]);
    assert!(cell.json(&run)["ports"][0]["url"].is_null());
    let pending = cell.json(&run);
    pending.assert_says("hint", "its ports on your loopback");
    cell.json(&["approve", "--request", pending.text("request_id")]);
    assert!(is_published(&cell));
}

#[test]
fn processes_and_files_in_tmp_that_end_with_a_run_are_reported() {
    for cell in Cell::on_each_tier(&[("scratch.sh", "echo a >/tmp/scratch; sleep 0 & wait")], "") {
        let line =
            "sleep 600 & until grep -q sleep /proc/$!/comm; do :; done; mkdir /tmp/out; echo a >/tmp/out/a";
        let started = cell.exec(line, &[]);
        started.assert_says("notes", "ended with it: sleep.");
        started.assert_says("notes", "/tmp/out/a");
        assert_eq!(cell.run("scratch.sh", &[])["notes"], json!([]));
    }
}

#[test]
fn ports_past_the_limit_and_data_that_no_host_took_are_reported() {
    let many = "import socket, time
servers = [socket.create_server(('', port)) for port in range(8000, 8070)]
time.sleep(1)
socket.create_connection(('127.0.0.1', 8069))";
    let flood = "import socket, sys
stream = socket.create_connection(('127.0.0.1', int(sys.argv[1])), 2)
try: stream.sendall(bytes(256 << 20))
except socket.timeout: pass";
    let (cell, deaf) =
        (Cell::with(&[("many.py", many), ("flood.py", flood)]), TcpListener::bind("127.0.0.1:0").unwrap());
    cell.run("many.py", &[]).assert_says("notes", "after its first 64");
    let address = deaf.local_addr().unwrap();
    cell.json(&["approve", "demo", "--host", &address.to_string()]);
    cell.run("flood.py", &[&address.port().to_string()]).assert_says("notes", "may be lost");
}

#[test]
fn a_server_that_is_left_behind_at_the_last_moment_is_reported() {
    let script = "import os, socket, time\nserver = socket.create_server(('127.0.0.1', 0))\nif not os.fork():\n    time.sleep(60)\nos._exit(0)";
    let cell = Cell::with(&[("a.py", script)]);
    for _ in 0..5 {
        cell.run("a.py", &[]).assert_says("notes", "It listened on");
    }
}
