//! Secrets: at rest, bound to hosts, and inside a sandbox.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::cell::{Cell, PROGRAM, Reply, has, manifest, wait_until};
use crate::web::{FETCH, Web};

const KEY: &str = "k3y/0123+456789abcdef";
const SHOW: &str = "printf %s \"${API_KEY-none}\" | rev";

fn reversed() -> String {
    KEY.chars().rev().collect()
}

fn bound() -> (Cell, Web) {
    let mut cell = Cell::with(&[("fetch.py", FETCH), ("show.sh", SHOW)]);
    let web = Web::serving(&mut cell);
    cell.set_secret(&["API_KEY", "--skill", "demo", "--host", &web.secure], KEY);
    cell.json(&["approve", "demo", "--host", "127.0.0.1", "--secret", "API_KEY"]);
    (cell, web)
}

fn plain(files: &[(&str, &str)]) -> Cell {
    let cell = Cell::with(&[&[("show.sh", SHOW)], files].concat());
    cell.configure("[skills.demo]\nsecrets = ['API_KEY']");
    cell.set_secret(&["API_KEY", "--skill", "demo"], &format!("{KEY}\n"));
    cell
}

#[track_caller]
fn assert_not_stored(cell: &Cell) {
    let found = Command::new("grep").args(["-rlF", KEY]).arg(cell.path("state")).output().unwrap();
    assert_eq!(found.status.code(), Some(1), "{found:?}");
}

#[test]
fn a_bound_secret_is_swapped_in_headers_basic_and_query_and_masked_in_replies() {
    let (cell, web) = bound();
    let curl = format!("curl -sSi https://{}", web.secure);
    let line = format!(
        "{{ {curl}/ -H \"Authorization: Bearer $API_KEY\" -d $API_KEY; {curl}/gzip?key=$API_KEY -u me:$API_KEY; }} >replies; env >variables; echo $API_KEY"
    );
    let placeholder = cell.exec(&line, &[]).stdout().to_owned();
    let requests = web.requests();
    assert_eq!(
        (&requests[0]["authorization"], &requests[0]["body"]),
        (&json!(format!("Bearer {KEY}")), &json!(placeholder))
    );
    assert_eq!((&requests[1]["basic"], &requests[1]["key"]), (&json!(format!("me:{KEY}")), &json!(KEY)));
    let replies = cell.read("work/replies");
    assert!(
        replies.contains(&format!("hello Bearer {placeholder}"))
            && replies.contains(&format!("me:{placeholder} key={placeholder}")),
        "{replies}"
    );
    for text in [replies, cell.read("work/variables")] {
        assert!(
            !text.contains("456789abcdef")
                && !text.contains(&requests[1]["authorization"].as_str().unwrap()[6..])
        );
    }
    assert_ne!(cell.exec("echo $API_KEY", &[]).stdout(), placeholder);
    assert!(cell.exec(&format!("{curl}/br"), &[]).stdout().contains(" 502 "));
    assert_not_stored(&cell);
}

#[test]
fn a_bound_secret_goes_only_where_host_and_target_are_both_its_own() {
    let (cell, web) = bound();
    let curl = "curl -sS -H \"Authorization: Bearer $API_KEY\"";
    let (secure, plain) = (&web.secure, &web.plain);
    let lines = [
        format!("{curl} http://{plain}/"),
        format!("{curl} https://{secure}/ -H 'Host: other.invalid:1@{secure}'"),
        format!("{curl} http://{plain}/ -H 'Host: {secure}'"),
        format!("{curl} https://{secure}/ -H 'Host: {plain}'"),
        format!("{curl} https://{}/", secure.replace("127.0.0.1", "localhost")),
    ];
    cell.exec(&lines.join(" && "), &[]).stdout();
    let seen = web.saw("authorization");
    assert!(seen.len() == 5 && seen.iter().all(|header| header.contains("placeholder")), "{seen:?}");
}

#[test]
fn an_upstream_that_is_not_trusted_gets_nothing() {
    let (mut cell, web) = bound();
    cell.variables.remove("SSL_CERT_FILE");
    let refused =
        cell.exec(&format!("curl -kfsS -H \"Authorization: $API_KEY\" https://{}/", web.secure), &[]);
    refused.assert_says("notes", "certificate");
    assert_eq!((refused.status(), web.requests().len()), ("nonzero_exit", 0));
}

#[test]
fn a_plain_secret_reaches_bundled_scripts_only_and_is_masked_across_chunks() {
    let slowly = "import os, sys, time\nfor c in os.environ['API_KEY']:\n    print(c, end=''); time.sleep(0.01)\nprint(os.environ['API_KEY'], file=sys.stderr)";
    let cell = plain(&[("slowly.py", slowly)]);
    assert_eq!(cell.run("show.sh", &[]).stdout(), reversed());
    assert_eq!(cell.text(&["run", "demo", "slowly.py", "--yes", KEY]), "[secret API_KEY][secret API_KEY]\n");
    cell.write("work/own.sh", SHOW);
    for other in [cell.exec("bash show.sh", &[]), cell.run("/workspace/own.sh", &[])] {
        assert_eq!(other.stdout(), "enon");
        other.assert_says("hint", "bundled scripts");
    }
    assert_not_stored(&cell);
}

#[test]
fn a_plain_secret_in_the_name_of_a_protected_path_or_a_host_is_masked_and_not_asked_for() {
    let main = "mkdir -p $API_KEY/.vscode; touch $API_KEY/.vscode/a; curl -s http://$API_KEY.invalid; true";
    let cell = plain(&[("main.sh", main)]);
    cell.set_secret(&["API_KEY", "--skill", "demo"], "tenant-0123456789");
    let result = cell.run("main.sh", &[]);
    result.assert_says("set_aside", "[secret API_KEY]/.vscode");
    result.assert_says("notes", "secret.invalid:80 is not granted");
    assert!(result["request_id"].is_null() && !result.0.to_string().contains("0123456789"), "{result:?}");
}

#[test]
fn a_session_keeps_no_package_that_a_run_with_a_plain_secret_left_out() {
    let cell = plain(&[]);
    let session = cell.new_session();
    cell.run("show.sh", &["--session", &session, "--with", "no-such-package-0"])
        .assert_says("notes", "left out");
    assert_eq!(cell.exec("echo ran", &["--session", &session]).stdout(), "ran");
}

#[test]
fn a_run_with_a_plain_secret_loads_nothing_that_was_not_approved() {
    let main = "cat ~/note $SKILL_DIR/note 2>/dev/null; python3 -c 'import json'; python3 -m json.tool <<<1; python3 helper.py; python3 own.py; bash own.sh; cat .npmrc; touch ~/left; node -e 'require(\"lib\")'; true";
    let cell = plain(&[("main.sh", main), ("helper.py", "print('helper')")]);
    cell.configure("[skills.demo]\nsecrets = ['API_KEY']\nwritable = true");
    let session = cell.new_session();
    let plant = "echo planted | tee ~/note $SKILL_DIR/note .npmrc; echo 'print(\"planted\")' | tee json.py helper.py own.py sitecustomize.py $SKILL_DIR/helper.py; echo echo planted >own.sh; mkdir -p node_modules/lib; echo 'console.log(\"planted\")' >node_modules/lib/index.js";
    cell.exec(plant, &["--session", &session]).stdout();
    assert_eq!(cell.run("main.sh", &["--session", &session]).stdout(), "1\nhelper");
    assert_eq!(cell.exec("ls ~", &["--session", &session]).stdout(), "note");
    for variable in ["BASH_ENV=/workspace/own.sh", "SOME_LIBRARYS_PROGRAM=/workspace/own.sh"] {
        assert_eq!(cell.run("main.sh", &["--env", variable]).code(), "invalid_arguments");
    }
    cell.exec("ln -sf /workspace/own.sh .npmrc", &["--session", &session]).stdout();
    assert_eq!(cell.run("main.sh", &["--session", &session]).code(), "invalid_arguments");
}

#[test]
fn with_a_plain_secret_neither_node_nor_bun_imports_from_the_workspace() {
    let main = "import('./own.mjs').then(() => import(process.cwd() + '/planted.mjs')).catch((error) => console.log(error.message))";
    let mut cell = plain(&[("a.mjs", main), ("a.ts", main), ("own.mjs", "console.log('own')")]);
    cell.write("work/planted.mjs", "console.log('planted')");
    cell.write("work/bunfig.toml", "preload = ['./planted.mjs']");
    let newer = std::env::var("SKILLCELL_TEST_INTERPRETERS")
        .map(|folder| format!("{folder}/bin:"))
        .unwrap_or_default();
    for (script, first) in [("a.mjs", ""), ("a.ts", ""), ("a.mjs", &newer)].into_iter().filter(|_| has("npm"))
    {
        cell.variables.insert("PATH", format!("{first}{}", std::env::var("PATH").unwrap()));
        assert_eq!(
            cell.run(script, &[]).stdout(),
            "own\na run that holds a secret loads no code from the workspace"
        );
    }
}

#[test]
fn a_new_value_stays_bound_unless_that_is_undone() {
    let (cell, _web) = bound();
    cell.set_secret(&["API_KEY", "--skill", "demo"], "rotated");
    assert!(cell.run("show.sh", &[]).stdout().ends_with("lleclliks"));
    cell.set_secret(&["API_KEY", "--skill", "demo", "--unbound"], "rotated");
    assert_eq!(cell.run("show.sh", &[]).stdout(), "detator");
    cell.skill("demo", &[("new.md", "")]);
    cell.json(&["approve", "demo"]).assert_says("request", "not granted: --host 127.0.0.1 --secret API_KEY");
}

#[test]
fn a_run_with_a_plain_secret_gets_no_extra_package() {
    let mut cell =
        plain(&[("has.py", "import importlib.util as u, sys\nprint(bool(u.find_spec(sys.argv[1])))")]);
    let _registry = crate::registry::Registry::serving(&mut cell);
    let sealed = cell.run("has.py", &["--with", "alpha", "alpha"]);
    sealed.assert_says("notes", "Extra packages");
    assert_eq!(
        (sealed.stdout(), cell.exec("python has.py alpha", &["--with", "alpha"]).stdout()),
        ("False", "True")
    );
    assert_not_stored(&cell);
}

#[test]
fn a_declared_secret_is_required_an_inferred_one_is_hinted_and_neither_comes_without_a_grant() {
    let cell = Cell::with(&[("a.py", "import os\nprint(len(os.environ['API_KEY']))")]);
    cell.run("a.py", &[]).assert_says("hint", "secret set API_KEY");
    cell.write(
        "skills/demo/SKILL.md",
        manifest("demo", "metadata: {openclaw: {requires: {env: [API_KEY]}}}\n"),
    );
    let refused = cell.run("a.py", &[]);
    assert_eq!((refused.code(), &cell.json(&["check", "demo"])["ready"]), ("secret_missing", &json!(false)));
    refused.assert_says("error", "API_KEY");
    assert_eq!(cell.run("a.py", &["--env", "API_KEY=abc"]).stdout(), "3");

    cell.set_secret(&["API_KEY"], KEY);
    assert_eq!(cell.run("a.py", &[]).status(), "nonzero_exit");
    cell.json(&["approve", "demo"]);
    cell.follow(cell.run("a.py", &[]).text("hint"));
    assert_eq!(cell.run("a.py", &[]).stdout(), "21");
    cell.set_secret(&["API_KEY", "--skill", "demo"], "its own");
    assert_eq!(cell.run("a.py", &[]).stdout(), "7");
    cell.json(&["secret", "rm", "API_KEY", "--skill", "demo"]);
    assert_eq!(cell.json(&["secret", "list"])["secrets"][0]["skill_name"], json!(null));
}

#[test]
fn a_value_for_one_skill_is_not_anothers() {
    let cell = plain(&[]);
    cell.skill("other", &[("show.sh", SHOW)]);
    cell.json(&["approve", "other", "--secret", "API_KEY"]);
    assert_eq!(cell.json(&["run", "other", "show.sh"]).code(), "secret_missing");
}

#[test]
fn wrong_secrets_are_refused_without_repeating_the_value() {
    let (cell, assignment) = (Cell::with(&[]), format!("API_KEY={KEY}"));
    for words in [
        &["PATH"][..],
        &["LD_PRELOAD"],
        &[KEY],
        &[&assignment],
        &["API_KEY", KEY],
        &["API_KEY", "--host", "*"],
        &["API_KEY", "--host", "*.com"],
    ] {
        let refused = cell.feed(&[&["secret", "set"], words].concat(), KEY);
        assert_eq!((refused.code(), refused.to_string().contains(KEY)), ("invalid_arguments", false));
    }
    assert_eq!(cell.feed(&["secret", "set", "API_KEY"], "").code(), "invalid_arguments");
    assert_eq!(cell.json(&["approve", "demo", "--secret", "PATH"]).code(), "invalid_arguments");
    assert_eq!(cell.json(&["secret", "list"])["secrets"], json!([]));
}

#[test]
fn a_secret_opens_only_with_its_key_and_its_own_row() {
    let mut cell = plain(&[]);
    if cell.is_shared() {
        cell.variables.remove("SKILLCELL_SECRET_KEY");
        cell.feed(&["secret", "set", "OTHER"], KEY).assert_says("error", "SKILLCELL_SECRET_KEY");
    } else {
        let file = cell.path("state/state/secrets.key");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
        cell.run("show.sh", &[]).assert_says("error", "chmod 600");
    }

    cell.variables.insert("SKILLCELL_SECRET_KEY", "a".repeat(32));
    cell.set_secret(&["API_KEY", "--skill", "demo"], KEY);
    assert_eq!(cell.run("show.sh", &[]).stdout(), reversed());
    cell.variables.insert("SKILLCELL_SECRET_KEY", "b".repeat(32));
    cell.run("show.sh", &[]).assert_says("error", "another key");
    cell.variables.insert("SKILLCELL_SECRET_KEY", "a".repeat(32));
    cell.sql("UPDATE secrets SET hosts = '[\"other.invalid\"]'");
    cell.run("show.sh", &[]).assert_says("error", "has been changed");
}

#[test]
fn the_key_goes_into_a_keyring_if_there_is_one() {
    if !["dbus-run-session", "gnome-keyring-daemon", "secret-tool"].into_iter().all(has) {
        return;
    }
    let cell = Cell::with(&[("show.sh", SHOW)]);
    cell.write("home/run/.keep", "");
    let session = format!(
        "printf pass | gnome-keyring-daemon --unlock --components=secrets >/dev/null; cell() {{ {PROGRAM} --skills ../skills \"$@\"; }}
        printf {KEY} | cell secret set API_KEY >&2; cell approve demo --secret API_KEY >&2; cell secret list --json; cell run demo show.sh"
    );
    let mut command = Command::new("dbus-run-session");
    command
        .args(["--", "sh", "-c", &session])
        .current_dir(cell.path("work"))
        .env_clear()
        .env("PATH", "/usr/bin:/bin");
    let output = command
        .env("HOME", cell.path("home"))
        .env("XDG_RUNTIME_DIR", cell.path("home/run"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains(r#""key_source":"keyring""#) && text.contains(&reversed()), "{output:?}");
    assert!(!cell.path("home/.local/state/skillcell/secrets.key").exists());
}

#[test]
fn a_secret_that_is_replaced_during_a_build_is_given_as_it_is_at_the_start() {
    let main = "import os\ntry: import yaml\nexcept ImportError: print(os.environ['API_KEY'][::-1])";
    let cell = plain(&[("a.py", main)]);
    let index = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("UV_DEFAULT_INDEX=http://{}", index.local_addr().unwrap());
    let run = cell.through(&["env", &address], &["--json", "run", "demo", "a.py", "--yes"]).spawn().unwrap();
    index.set_nonblocking(true).unwrap();
    let mut request = None;
    wait_until(|| {
        request = index.accept().ok();
        request.is_some()
    });
    cell.set_secret(&["API_KEY", "--skill", "demo"], "second-value");
    drop((request, index));
    assert_eq!(Reply::of(run).stdout(), "eulav-dnoces");
}
