//! Many processes on one state folder, while some are killed and the disk fills, and a server that one tenant
//! overloads. `scripts/test-stress` runs both.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bounds::{mcp_session, rpc, status_of, two_tenants, zeros};
use crate::cell::{Cell, wait_until};
use crate::server::{MCP_HEADERS, Server, peak_mib};

const PROCESSES: u64 = 32;
const LASTS: Duration = Duration::from_secs(60);

struct Chance(u64);

impl Chance {
    fn below(&mut self, most: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % most
    }
}

#[derive(Default)]
struct Tally {
    /// Odd while the disk is full.
    fillings: AtomicUsize,
    /// Commands that succeeded, were killed, and met the full disk.
    counts: [AtomicUsize; 3],
    runs: Mutex<Vec<String>>,
    files: Mutex<Vec<(String, String)>>,
}

fn work(cell: &Cell, worker: u64, session: &str, tally: &Tally) {
    let (mut chance, started, mark) = (Chance(worker), Instant::now(), cell.shown(""));
    for turn in (0..).take_while(|_| started.elapsed() < LASTS) {
        let (folder, line) =
            (format!("w{worker}-{turn}"), format!("echo ok >{worker}; (sleep 100; : {mark}) & echo ok"));
        let (host, name) = (format!("h{worker}.invalid"), format!("s{}", worker % 4));
        let args: &[&str] = match chance.below(12) {
            0..3 => &["run", "demo", "a.py", "--yes"],
            3..5 => &["exec", "--yes", "--session", session, "-c", &line],
            5 => &["session", "put", session, "../given", "--to", &folder],
            6 => &["approve", &name, "--host", &host],
            7 => &["approvals", "revoke", &name],
            8 => &["run", &name, "a.sh"],
            9 => &["log", "--verify"],
            10 => &["session", "new"],
            _ => &["gc", "--all"],
        };
        let (before, mut child) =
            (tally.fillings.load(Ordering::SeqCst), cell.start(&[&["--json"], args].concat()));
        if chance.below(4) == 0 {
            std::thread::sleep(Duration::from_millis(chance.below(600)));
            child.kill().unwrap();
        }
        let output = child.wait_with_output().unwrap();
        if output.status.code().is_none() {
            tally.counts[1].fetch_add(1, Ordering::SeqCst);
            continue;
        }
        let reply: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{args:?}: {output:?}"));
        let (text, was_full) =
            (reply.to_string(), before % 2 == 1 || tally.fillings.load(Ordering::SeqCst) != before);
        assert!(
            !text.contains("is locked") && !text.contains("malformed") && reply["ok"] != false,
            "{args:?}: {text}"
        );
        if output.status.success() {
            tally.counts[0].fetch_add(1, Ordering::SeqCst);
            tally.runs.lock().unwrap().extend(reply["run_id"].as_str().map(String::from));
            tally.files.lock().unwrap().extend(
                (args.get(1) == Some(&"put")).then(|| (session.to_owned(), format!("{folder}/given"))),
            );
        } else if args.starts_with(&["run", &name]) && text.contains("Its approval was revoked") {
            assert!(reply["status"] == "denied" || reply["status"] == "cancelled", "{text}");
        } else if reply["status"] != "approval_required" {
            assert!(
                was_full && (reply["error"]["code"] == "storage_failed" || text.contains("No space")),
                "{args:?}: {text}"
            );
            tally.counts[2].fetch_add(1, Ordering::SeqCst);
        }
    }
}

fn mentions(text: &str) -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten().filter_map(|process| {
        let [words, variables] = ["cmdline", "environ"].map(|file| {
            String::from_utf8_lossy(&fs::read(process.path().join(file)).unwrap_or_default()).into_owned()
        });
        (words.contains(text) || words.starts_with("skillcell-launcher") && variables.contains(text))
            .then_some(words)
    });
    processes.collect()
}

#[test]
#[ignore = "scripts/test-stress runs it"]
fn one_state_folder_survives_many_processes_kills_and_a_full_disk() {
    let disk = rustix::fs::statvfs(std::env::temp_dir()).unwrap();
    assert!(
        disk.f_blocks * disk.f_frsize <= 256 << 20,
        "this fills the temporary folder, so give it a small one"
    );
    let (mut cell, tally) = (Cell::with(&[("a.py", "print('ok')")]), Tally::default());
    cell.variables.insert("TMPDIR", cell.shown(""));
    (0..4).for_each(|n| cell.skill(&format!("s{n}"), &[("a.sh", "")]));
    cell.write("given", "x".repeat(20_000));
    let leftovers = || {
        (cell.shell("find /sys/fs/cgroup -name 'skillcell-[0-9]*' | sort"), cell.read("/proc/self/mounts"))
    };
    let (sessions, before, started) = ([(); 4].map(|()| cell.new_session()), leftovers(), Instant::now());
    std::thread::scope(|scope| {
        for worker in 0..PROCESSES {
            let (cell, session, tally) = (&cell, &sessions[worker as usize % 4], &tally);
            scope.spawn(move || work(cell, worker, session, tally));
        }
        while started.elapsed() + Duration::from_secs(10) < LASTS {
            std::thread::sleep(Duration::from_secs(7));
            tally.fillings.fetch_add(1, Ordering::SeqCst);
            cell.shell(
                "for _ in $(seq 30); do cat /dev/zero >>filler; sleep 0.1; done 2>/dev/null; rm filler",
            );
            tally.fillings.fetch_add(1, Ordering::SeqCst);
        }
    });
    let counts = tally.counts.map(AtomicUsize::into_inner);
    assert!(counts.iter().all(|count| *count > 10), "{counts:?}");
    println!("succeeded, killed, met the full disk: {counts:?}");

    wait_until(|| mentions(&cell.shown("")).is_empty());
    assert_eq!(leftovers(), before);
    let check = "python3 -c \"import sqlite3; print(*sqlite3.connect('state/state/state.db').execute('PRAGMA integrity_check').fetchone())\"";
    assert_eq!((&*cell.shell(check), &cell.json(&["log", "--verify"])["ok"]), ("ok", &Value::from(true)));
    let log = cell.json(&["log", "--kind", "run_allowed", "--limit", "1000000"]);
    let recorded = log.each("events", "run_id");
    assert!(tally.runs.into_inner().unwrap().iter().all(|run| recorded.contains(&&**run)));
    for (session, path) in tally.files.into_inner().unwrap() {
        assert!(
            cell.read(&format!("state/state/sessions/v1/{session}/workspace/{path}")) == cell.read("given"),
            "{path}"
        );
    }
    assert_eq!(cell.run("a.py", &[]).stdout(), "ok");
}

/// Sends each request from many clients at once, over and over for a while. Any reply will do.
fn flood(server: &Server, token: &str, clients: usize, requests: &[(&str, String)]) {
    let started = Instant::now();
    std::thread::scope(|scope| {
        for (line, body) in requests.iter().cycle().take(clients) {
            let mut headers = MCP_HEADERS.to_owned();
            if line.ends_with("/mcp") {
                headers += &mcp_session(server, token, "").unwrap();
            }
            scope.spawn(move || {
                while started.elapsed() < Duration::from_secs(5) {
                    _ = std::io::copy(
                        &mut server.open(token, line, &headers, body.as_bytes()),
                        &mut std::io::sink(),
                    );
                }
            });
        }
    });
}

fn send_large_bodies(server: &Server, token: &str) {
    let script = |args: String| format!(r#"{{"skill_name":"asks","script_name":"a.sh","args":{args}}}"#);
    let queued = json!({"command": "sleep 40", "skill_name": "demo", "stdin": "x".repeat(15 << 20), "wait_seconds": 0});
    let write =
        json!({"name": "write_sandbox_file", "arguments": {"path": "a", "content": "x\n".repeat(5 << 20)}});
    let requests = [
        ("POST /v1/runs", script(zeros(8_000_000))),
        ("POST /v1/runs", script(zeros(100_000))),
        ("POST /v1/runs", script(json!(vec!["\u{1}".repeat(100_000); 9]).to_string())),
        ("POST /v1/runs", queued.to_string()),
        ("POST /mcp", rpc("tools/call", &write.to_string())),
        ("POST /mcp", rpc("resources/read", r#"{"uri":"skill://demo/large.txt"}"#)),
    ];
    flood(server, token, 48, &requests);
}

fn read_long_lists(server: &Server, token: &str) {
    for number in 0..50 {
        let args = [vec![number.to_string()], vec!["x".repeat(3900); 250]].concat();
        server.call(
            token,
            "POST /v1/runs",
            json!({"skill_name": "asks", "script_name": "a.sh", "args": args}),
        );
    }
    let lines = [
        "GET /v1/approvals?limit=1000",
        "GET /v1/audit?limit=1000",
        "GET /v1/audit?run_id=none",
        "GET /v1/audit/verification",
    ];
    flood(server, token, 64, &lines.map(|line| (line, String::new())));
}

/// Returns once the server has ended every one of its clients.
fn stall(server: &Server, token: &str) {
    let file = format!("/v1/sessions/{}/files/big", server.new_session(token));
    server.send(token, &format!("PUT {file}"), "", &vec![0; 30 << 20]);
    let start = |text: String| {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        _ = stream.write_all(text.as_bytes());
        stream
    };
    let head = format!(
        "HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: 100\r\n\r\n{{"
    );
    let mut stalled = vec![start(format!("POST /v1/runs {head}")), start(format!("PUT {file} {head}"))];
    let mut readers = Vec::from_iter((0..300).map(|_| server.open(token, &format!("GET {file}"), "", b"")));
    readers.retain_mut(|reader| status_of(reader) == 200);
    assert!((200..=256).contains(&readers.len()));
    stalled.extend(
        (0..1500).map(|number| start(format!("GET / HTTP/1.1\r\nA: {}", "x".repeat(number % 2 * 90_000)))),
    );
    for mut stream in stalled {
        stream.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        let ended = stream.read_to_end(&mut Vec::new());
        assert!(!ended.is_err_and(|cause| cause.kind() == std::io::ErrorKind::WouldBlock));
    }
    for reader in readers {
        wait_until(|| reader.take_error().unwrap().is_some());
    }
    assert_eq!(server.get(token, "/v1/skills")["http"], 200);
}

#[test]
#[ignore = "scripts/test-stress runs it"]
fn in_512_mib_one_tenant_neither_kills_the_server_nor_keeps_another_out() {
    let cell = Cell::local();
    cell.write("skills/demo/large.txt", "some text\n".repeat(1_600_000));
    let (server, a, b) = two_tenants(&cell, "");
    let group = std::env::var("SKILLCELL_TEST_CGROUP").expect("scripts/test-stress makes a cgroup");
    fs::write(format!("{group}/cgroup.procs"), server.process.id().to_string()).unwrap();
    let session = json!({"session_id": server.new_session(&b)});
    for (name, load) in
        [("bodies", send_large_bodies as fn(&Server, &str)), ("lists", read_long_lists), ("stalls", stall)]
    {
        let mut times = Vec::new();
        std::thread::scope(|scope| {
            let loading = scope.spawn(|| load(&server, &a));
            while !loading.is_finished() {
                let started = Instant::now();
                assert_eq!(server.exec(&b, "echo served", session.clone()).stdout(), "served");
                assert_eq!(server.get(&b, "/v1/approvals")["http"], 200);
                times.push(started.elapsed());
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        let (peak, slowest) = (peak_mib(&server.process), times.iter().max());
        println!(
            "{name}: peak {peak} MiB; the other tenant had {} turns, the slowest in {slowest:.1?}",
            times.len()
        );
        assert!(peak < 512 && times.len() > 1);
    }
}
