//! Granted hosts, and the proxy that is the only way to them.

use serde_json::json;

use crate::cell::{Cell, Reply, available, has};
use crate::client::{Client, LEGACY, MODERN, reply};
use crate::web::{FETCH, Web};

fn fetching() -> (Cell, Web) {
    let mut cell = Cell::with(&[("fetch.py", FETCH)]);
    let web = Web::serving(&mut cell);
    (cell, web)
}

fn fetch(cell: &Cell, url: &str) -> Reply {
    cell.run("fetch.py", &[url])
}

#[test]
fn a_blocked_host_is_named_and_the_hint_opens_that_one_for_that_skill() {
    let (cell, web) = fetching();
    let url = format!("http://{}/", web.plain);
    let blocked = fetch(&cell, &url);
    assert_eq!(
        (blocked.status(), &blocked["blocked_hosts"], web.requests().len()),
        ("nonzero_exit", &json!([web.plain]), 0)
    );
    cell.follow(blocked.text("hint"));
    assert_eq!(fetch(&cell, &url).stdout(), "hello Bearer");
    assert_eq!(fetch(&cell, &format!("https://{}/", web.secure))["blocked_hosts"], json!([web.secure]));
    assert_eq!(fetch(&cell, "https://api.invalid/")["blocked_hosts"], json!(["api.invalid:443"]));

    cell.skill("other", &[("fetch.py", FETCH)]);
    assert_eq!(cell.json(&["run", "other", "fetch.py", "--yes", &url])["blocked_hosts"], json!([web.plain]));
    cell.json(&["exec", "--yes", "--", "python3", "-c", FETCH, &url]).assert_says("hint", "no skill");
    assert_eq!(cell.json(&["approvals", "list"])["grants"][0]["hosts"], json!([web.plain]));
    cell.json(&["approvals", "revoke", "demo"]);
    assert_eq!(fetch(&cell, &url).status(), "nonzero_exit");
}

#[test]
fn a_program_that_ignores_the_proxy_is_under_the_same_rules() {
    for mut cell in Cell::on_each_tier(&[], "") {
        let web = Web::serving(&mut cell);
        let host = web.secure.replace("127.0.0.1", "localhost");
        let line = format!("curl -sS --noproxy '*' -H \"Authorization: $API_KEY\" https://{host}/");
        let blocked = cell.exec(&line, &[]);
        assert_eq!((&blocked["blocked_hosts"], web.requests().len()), (&json!([web.secure]), 0));
        blocked.assert_says("hint", &format!("--host {}", web.secure));

        cell.set_secret(&["API_KEY", "--host", &host], "the-real-value");
        cell.json(&["approve", "demo", "--host", &host, "--secret", "API_KEY"]);
        let reached = cell.exec(&line, &[]);
        assert!(reached.stdout().starts_with("hello ") && !reached.stdout().contains("the-real-value"));
        assert_eq!(web.saw("authorization"), ["the-real-value"]);

        let named = cell.exec("python -c \"import socket; print(socket.gethostbyname('db.invalid')); socket.create_connection(('db.invalid', 5432))\"", &[]);
        assert_eq!(named["blocked_hosts"], json!(["db.invalid:5432"]));
        named.assert_says("notes", "made up");
    }
}

#[test]
fn only_a_grant_that_names_loopback_opens_it_and_nothing_opens_link_local() {
    let (cell, web) = fetching();
    let url = format!("http://{}/", web.plain);
    let named = url.replace("127.0.0.1", "app.localhost");
    cell.json(&["approve", "demo", "--host", "*", "--host", "0.0.0.0/0", "--host", "*.localhost"]);
    assert_eq!(fetch(&cell, &url).status(), "nonzero_exit");
    fetch(&cell, &named).assert_says("hint", &format!("--host {}", web.plain));
    cell.json(&["approve", "demo", "--host", "127.0.0.0/8"]);
    assert_eq!(cell.run("fetch.py", &[&url, &named]).status(), "success");
    for host in ["169.254.0.0/16", "https://api.invalid/", "api.invalid:http"] {
        assert_eq!(cell.json(&["approve", "demo", "--host", host]).code(), "invalid_arguments");
        cell.configure(&format!("[skills.demo]\nhosts = [{host:?}]"));
        assert_eq!(cell.json(&["list"]).code(), "invalid_config");
        cell.configure("");
    }
}

#[test]
fn configured_hosts_stand_for_a_chosen_skill_and_are_only_offered_to_a_projects() {
    let (mut cell, web) = fetching();
    let url = format!("http://{}/", web.plain);
    cell.configure(&format!("[skills.demo]\nhosts = [{:?}]", web.plain));
    assert_eq!(fetch(&cell, &url).status(), "success");
    // A grant does not outlive the configuration's hosts.
    let pending = cell.json(&["run", "demo", "fetch.py", &url]);
    cell.json(&["approve", "--request", pending.text("request_id")]);
    assert_eq!(cell.json(&["approvals", "list"])["grants"][0]["hosts"], json!([]));

    cell.names_root = false;
    cell.variables.insert("HOME", cell.shown("home"));
    cell.write("work/.agents/skills/demo/SKILL.md", crate::cell::manifest("demo", "license: MIT\n"));
    cell.write("work/.agents/skills/demo/a.sh", format!("curl -s {url}"));
    assert_eq!(cell.run("a.sh", &[])["blocked_hosts"], json!([web.plain]));
    let pending = cell.json(&["run", "demo", "a.sh"]);
    pending.assert_says("hint", &web.plain);
    cell.json(&["approve", "--request", pending.text("request_id")]);
    assert_eq!(cell.json(&["run", "demo", "a.sh"]).stdout(), "hello");
}

#[test]
fn a_changed_skill_loses_its_hosts_until_they_are_approved_again() {
    let (cell, web) = fetching();
    let run = ["run", "demo", "fetch.py", &format!("http://{}/", web.plain)];
    cell.json(&["approve", "demo", "--host", &web.plain]);
    cell.skill("demo", &[("new.md", "")]);
    assert_eq!(fetch(&cell, run[3]).status(), "nonzero_exit");
    cell.json(&["approve", "--once", "--request", cell.json(&run).text("request_id")]);
    assert_eq!((cell.json(&run).status(), cell.json(&run).status()), ("success", "approval_required"));
}

#[test]
fn a_script_reaches_its_own_server_despite_the_proxy() {
    let (cell, _web) = fetching();
    let line = "echo own >/tmp/a; python -m http.server -d /tmp 8000 >/dev/null 2>&1 & until curl -s localhost:8000/a; do sleep 0.1; done";
    // A port that is free on the host too, as a grant has the proxy try there first.
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    for _ in ["without a grant", "with one"] {
        let served = cell.exec(&line.replace("8000", &port), &[]);
        assert_eq!((served.stdout(), &served["blocked_hosts"]), ("own", &json!([])));
        cell.json(&["approve", "demo", "--host", &format!("localhost:{port}")]);
    }
}

/// Each client, as a line that gets `$1` with the key as a bearer token.
fn clients(cell: &mut Cell) -> Vec<String> {
    let header = "{'Authorization': 'Bearer ' + os.environ.get('API_KEY', 'none')}";
    let options = "{headers: {authorization: 'Bearer ' + (process.env.API_KEY || '')}}";
    let mut lines =
        vec!["python fetch.py $1".to_owned(), "curl -fsS -H \"Authorization: Bearer $API_KEY\" $1".into()];
    if has("node") {
        lines.push(format!(
            "node -e \"fetch(process.argv[1], {options}).then(r => r.text()).then(console.log)\" $1"
        ));
        lines.push(format!("node -e \"const h = require('${{1%%:*}}'); h.get(process.argv[1], {{agent: process.argv[2] && new h.Agent(), ...{options}}}, r => r.pipe(process.stdout))\" $1"));
        lines.push(format!("{} own-agent", lines[3]));
    }
    let sdks = std::env::var("SKILLCELL_TEST_SDKS");
    if available(sdks.is_ok(), "SKILLCELL_TEST_SDKS") {
        let copy = format!(
            "mkdir lib && cd {}/lib/python3*/site-packages && cp -r requests urllib3 idna certifi charset_normalizer httpx httpcore h11 anyio typing_extensions.py $OLDPWD/lib",
            sdks.unwrap()
        );
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &copy])
                .current_dir(cell.path("work"))
                .status()
                .unwrap()
                .success()
        );
        // By a computed name, so that no package is installed for it.
        let get = format!(
            "import os, sys; print(__import__(sys.argv[2][::-1]).get(sys.argv[1], headers={header}).text)"
        );
        lines.extend(
            ["stseuqer", "xptth"].map(|name| format!("PYTHONPATH=lib python -c \"{get}\" $1 {name}")),
        );
    }
    lines
}

fn each_client_works(cell: &mut Cell, web: &Web, urls: [String; 2], key_arrives: [bool; 2]) {
    let lines = clients(cell);
    for (url, arrives) in urls.iter().zip(key_arrives) {
        for line in &lines {
            let reply = cell.exec(&format!("set -- {url}; {line}"), &[]);
            assert!(
                reply.stdout().starts_with("hello Bearer") && reply["stderr"] == "",
                "{line}: {:#}",
                reply.0
            );
            assert_eq!(web.saw("authorization") == ["Bearer the-real-key"], arrives, "{line} {url}");
        }
    }
    let make = "git init -q r && git -C r -c user.name=a -c user.email=a@a commit -qm first --allow-empty && git clone -q --bare r files/r && git -C files/r update-server-info";
    assert!(
        std::process::Command::new("sh")
            .args(["-c", make])
            .current_dir(cell.path("web"))
            .status()
            .unwrap()
            .success()
    );
    for url in urls {
        assert_eq!(
            cell.exec(&format!("git clone -q {url}files/r /tmp/r && git -C /tmp/r log --format=%s"), &[])
                .stdout(),
            "first"
        );
    }
}

#[test]
fn common_clients_work_through_tunnels() {
    let (mut cell, web) = fetching();
    cell.json(&["approve", "demo", "--host", "127.0.0.1"]);
    each_client_works(
        &mut cell,
        &web,
        [format!("http://{}/", web.plain), format!("https://{}/", web.secure)],
        [false; 2],
    );
}

#[test]
fn common_clients_work_with_a_bound_secret_on_a_newer_node_and_python() {
    let (mut cell, web) = fetching();
    let interpreters = std::env::var("SKILLCELL_TEST_INTERPRETERS");
    if available(interpreters.is_ok(), "SKILLCELL_TEST_INTERPRETERS") {
        cell.variables
            .insert("PATH", format!("{}/bin:{}", interpreters.unwrap(), std::env::var("PATH").unwrap()));
    }
    cell.set_secret(&["API_KEY", "--host", "127.0.0.1"], "the-real-key");
    cell.json(&["approve", "demo", "--host", "127.0.0.1", "--secret", "API_KEY"]);
    each_client_works(
        &mut cell,
        &web,
        [format!("http://{}/", web.plain), format!("https://{}/", web.secure)],
        [true; 2],
    );
}

#[test]
fn common_clients_work_behind_a_company_proxy_where_a_secret_needs_tls() {
    let (mut cell, web) = fetching();
    let company = format!("http://me:pass@{}", web.company);
    cell.variables.extend([("HTTPS_PROXY", company.clone()), ("http_proxy", company)]);
    cell.set_secret(&["API_KEY", "--host", "api.invalid"], "the-real-key");
    cell.json(&["approve", "demo", "--host", "api.invalid", "--secret", "API_KEY"]);
    let urls = [format!("http://{}/", web.plain), format!("https://{}/", web.secure)]
        .map(|url| url.replace("127.0.0.1", "api.invalid"));
    fetch(&cell, &urls[0]).assert_says("notes", "not encrypted");
    fetch(&cell, &urls[1]).stdout();
    assert_eq!(web.saw("credential"), ["Basic bWU6cGFzcw=="; 2]);
    assert_eq!((fetch(&cell, "https://other.invalid/").status(), web.requests().len()), ("nonzero_exit", 0));
    assert!(!cell.exec("env", &[]).stdout().contains("me:pass"));
    each_client_works(&mut cell, &web, urls.clone(), [false, true]);
    cell.variables.insert("NO_PROXY", "api.invalid".into());
    fetch(&cell, &urls[1]).assert_says("notes", "no address");
}

#[test]
fn a_blocked_host_becomes_a_question_on_every_revision() {
    for version in [LEGACY, MODERN] {
        let (cell, web) = fetching();
        cell.json(&["approve", "demo"]);
        let mut client = Client::start(&cell, &[], version, json!({"elicitation": {}}));
        let arguments = json!({"skill_name": "demo", "script_name": "fetch.py", "args": [format!("http://{}/", web.plain)]});
        let mut call = json!({"name": "run_skill_script", "arguments": arguments});
        for (decision, status) in [("no", "nonzero_exit"), ("once", "success"), ("always", "success")] {
            let (id, response) = (
                client.ask("tools/call", call.clone()),
                json!({"action": "accept", "content": {"decision": decision}}),
            );
            let (question, result) = if version == MODERN {
                let asked = client.answer_to(id)["result"].take();
                let mut again = call.clone();
                (again["requestState"], again["inputResponses"]) =
                    (asked["requestState"].clone(), json!({"approval": response}));
                (asked, client.result("tools/call", again))
            } else {
                let asked = client.next(|message| message["method"] == "elicitation/create");
                client.send(json!({"id": asked["id"], "result": response}));
                (asked, client.answer_to(id)["result"].take())
            };
            assert!(question.to_string().contains(&format!("kept from {}", web.plain)), "{question}");
            assert_eq!(reply(&result).status(), status);
        }
        assert_eq!(reply(&client.result("tools/call", call.take())).status(), "success");
    }
}
