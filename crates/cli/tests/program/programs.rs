//! How programs are approved, installed, locked and freed. The channel is a stand-in, whose packages are shell scripts.

use serde_json::json;

use crate::cell::{Cell, Reply, wait_until};
use crate::stand_in::StandIn;

const PRINTS: &str = "typst 2.0 baked helped active";
const PROGRAMS: &str = "state/cache/v1/programs";

/// Stops when dropped.
struct Channel {
    _server: StandIn,
    address: String,
}

impl Channel {
    /// The cell takes every program from it.
    fn serving(cell: &mut Cell) -> Self {
        cell.write("requests", "");
        let server = StandIn::start(include_str!("channel.py"), &cell.path("requests"));
        let address = format!("http://127.0.0.1:{}", server.port);
        cell.write("condarc", format!("\u{feff}channel_alias: {address}\r\n"));
        cell.variables.extend([("CONDARC", cell.shown("condarc")), ("NO_PROXY", "127.0.0.1".into())]);
        cell.configure("programs.source = 'managed'");
        Self { _server: server, address }
    }
}

fn with_channel(script: &str) -> (Cell, Channel) {
    let mut cell = Cell::with(&[("a.sh", script)]);
    let channel = Channel::serving(&mut cell);
    (cell, channel)
}

fn downloads(cell: &Cell, name: &str) -> usize {
    cell.read("requests").lines().filter(|path| path.contains(&format!("/{name}-"))).count()
}

#[test]
fn a_program_is_shown_approved_installed_once_and_shared_between_skills() {
    let (cell, channel) = with_channel("typst now");
    let report = cell.json(&["check", "demo"]);
    assert_eq!((&report["ready"], report.each("programs", "provider")), (&json!(true), vec!["conda-forge"]));
    assert_eq!(cell.json(&["run", "demo", "a.sh"]).status(), "approval_required");
    let pending = &cell.json(&["approvals", "list"])["pending"][0];
    assert_eq!((&pending["programs"], &pending["packages"]), (&json!(["typst"]), &json!(["program:typst"])));
    let question = cell.text(&["approve", "demo"]);
    assert!(
        question.contains(&format!("typst (conda-forge, about {} MB)", pending["programs_megabytes"])),
        "{question}"
    );
    assert_eq!(cell.read("requests"), "");

    let output = cell.text(&["run", "demo", "a.sh"]);
    assert!(
        output.starts_with(&format!("{PRINTS} now\n")) && output.contains("Downloading typst"),
        "{output}"
    );
    assert!(!cell.path("linked").exists(), "a link script ran");
    drop(channel);
    cell.skill("other", &[("b.sh", "typst again")]);
    assert_eq!(cell.json(&["run", "other", "b.sh", "--yes"]).stdout(), format!("{PRINTS} again"));
    assert_eq!((downloads(&cell, "typst"), cell.names_in(PROGRAMS).len()), (1, 1));
}

#[test]
fn a_run_gets_only_the_commands_that_it_can_start_and_cannot_change_them() {
    let (cell, _channel) = with_channel("typst");
    cell.write("skills/demo/b.sh", "qpdf");
    assert_eq!(cell.run("a.sh", &[]).stdout(), PRINTS);
    assert_eq!(downloads(&cell, "qpdf"), 0);
    let line = "t=$(command -v typst) && ! echo >$t && ! echo >/skillcell/programs/typst/share/word && ! command -v helper";
    cell.exec(line, &[]).stdout();

    let missed = cell.exec("$(echo fdpq | rev)", &[]);
    missed.assert_says("hint", "--with program:qpdf");
    let session = cell.new_session();
    cell.exec("true", &["--session", &session, "--with", "program:qpdf"]).stdout();
    assert!(cell.exec("$(echo fdpq | rev)", &["--session", &session]).stdout().starts_with("qpdf 1.0"));
    assert!(cell.exec("typst", &["--with", "conda:typst=1"]).stdout().starts_with("typst 1.0"));
}

#[test]
fn a_script_finds_a_program_at_the_path_where_it_looks() {
    let script = "for p in /usr/bin/typst /usr/local/bin/typst /opt/homebrew/bin/typst; do [ -x $p ] && $p; done; /usr/bin/env ls";
    let (cell, _channel) = with_channel(script);
    assert_eq!(cell.run("a.sh", &[]).stdout(), [PRINTS; 3].map(|line| format!("{line} ")).join("\n").trim());
    assert!(!std::path::Path::new("/opt/homebrew/bin/typst").exists());
}

#[test]
fn a_grant_from_before_a_program_still_holds_and_gives_none() {
    let (cell, _channel) = with_channel("command -v typst >/dev/null && typst || echo without");
    cell.configure("programs.source = 'host'");
    cell.json(&["approve", "demo"]);
    cell.configure("programs.source = 'managed'");
    let reply = cell.json(&["run", "demo", "a.sh"]);
    assert_eq!((reply.stdout(), &*cell.read("requests")), ("without", ""));
    reply.assert_says("notes", "--with program:typst");

    let asked = cell.json(&["run", "demo", "a.sh", "--with", "program:typst"]);
    assert_eq!(asked.status(), "approval_required");
    cell.json(&["approve", "--request", asked.text("request_id")]);
    assert_eq!(cell.json(&["run", "demo", "a.sh"]).stdout(), PRINTS);
}

#[test]
fn an_operator_can_switch_programs_off_or_list_them_and_a_project_cannot_undo_that() {
    let (cell, _channel) = with_channel("typst; qpdf");
    cell.write("work/skillcell.toml", "programs = { source = 'managed', allow = ['typst'] }");
    for (settings, why) in [("source = 'host'", "\\\"host\\\""), ("allow = ['QPDF']", "`allow`")] {
        cell.configure(&format!("[programs]\n{settings}"));
        let report = cell.json(&["check", "demo"]);
        assert_eq!(report["ready"], false);
        report.assert_says("missing", why);
        cell.json(&["run", "demo", "a.sh"]).assert_says("notes", "cannot provide `typst`");
        for program in ["program:typst", "conda:typst"] {
            assert_eq!(cell.run("a.sh", &["--with", program]).code(), "runner_missing");
        }
        assert_eq!(downloads(&cell, "typst"), 0);
    }
    assert!(cell.run("a.sh", &[]).stdout().starts_with("qpdf"));
    for (entry, why) in
        [("conda:typst=1", "has a version"), ("node22", "has a version"), ("graphviz", "no command")]
    {
        cell.configure(&format!("programs.allow = ['{entry}']"));
        cell.json(&["check", "demo"]).assert_says("error", why);
    }
}

#[test]
fn a_command_outside_the_table_is_reported_and_never_guessed() {
    let (cell, _channel) = with_channel("tidy() { ls; }\ncase $1 in\n  start) tidy ;;\nesac\nhelpers in.txt");
    let report = cell.json(&["check", "demo"]);
    assert_eq!((&report["ready"], report.each("missing", "name")), (&json!(false), vec!["helpers"]));
    assert_eq!(report["programs"][0]["provider"], json!(null));
    cell.run("a.sh", &[]).assert_says("hint", "--with conda:PACKAGE");
    assert_eq!(cell.run("a.sh", &["--with", "program:helpers"]).code(), "runner_missing");
    assert_eq!(cell.run("a.sh", &["--with", "conda:elsewhere::helpers"]).code(), "invalid_arguments");
    assert_eq!(cell.read("requests"), "");
    cell.run("a.sh", &["--with", "conda:absent"]).assert_says("error", "Correct the package's name");
    cell.run("a.sh", &["--with", "program:graphviz"]).assert_says("error", "write `program:dot`");
    cell.configure("skills.demo.programs = ['conda:helpers']");
    assert_eq!(cell.json(&["check", "demo"])["ready"], true);
}

#[test]
fn with_no_route_the_error_names_the_cause_and_the_machines_own_command() {
    let (cell, channel) = with_channel("qpdf");
    cell.write("skills/demo/b.sh", "command -v qpdf >/dev/null || echo without");
    let finding = |cell: &Cell| {
        let tools = cell.json(&["doctor"])["tools"].as_array().unwrap().clone();
        tools.into_iter().find(|tool| tool["name"] == "conda-forge").unwrap()["ok"].clone()
    };
    assert_eq!(finding(&cell), true);
    cell.configure(&format!(
        "programs = {{ source = 'managed', conda_mirror = '{}/gone' }}",
        channel.address.replace("//", "//me:hunter2@")
    ));
    let failed = cell.run("a.sh", &[]);
    assert_eq!((failed.code(), finding(&cell)), ("environment_failed", json!(false)));
    failed.assert_says("error", "conda-forge cannot be reached");
    failed.assert_says("error", "sudo apt install qpdf");
    assert!(!failed.to_string().contains("hunter2"), "{failed:?}");
    let optional = cell.run("b.sh", &[]);
    assert_eq!(optional.stdout(), "without");
    optional.assert_says("notes", "`qpdf` could not be installed");
    cell.write("skills/demo/b.sh", "command -v qpdf; qpdf");
    cell.run("b.sh", &[]).assert_says("hint", "missing because it could not be installed");
}

#[test]
fn first_runs_at_once_share_one_install_and_a_kill_or_a_full_disk_leaves_nothing() {
    let (cell, _channel) = with_channel("shellcheck");
    let start = || cell.start(&["--json", "run", "demo", "a.sh", "--yes"]);
    cell.write("requests.hold", "");
    let mut killed = start();
    wait_until(|| downloads(&cell, "shellcheck") == 1);
    killed.kill().unwrap();
    killed.wait().unwrap();
    std::fs::remove_file(cell.path("requests.hold")).unwrap();

    // No file can grow past 2 MB, and the package has a larger one.
    let limited = ["sh", "-c", "trap '' XFSZ; ulimit -f 4000; exec \"$@\"", "sh"];
    let full =
        Reply::of(cell.through(&limited, &["--json", "run", "demo", "a.sh", "--yes"]).spawn().unwrap());
    full.assert_says("error", "File too large");
    assert_eq!(cell.names_in(PROGRAMS), [""; 0]);

    let before = downloads(&cell, "shellcheck");
    for run in [(); 4].map(|()| start()) {
        assert!(Reply::of(run).stdout().starts_with("shellcheck 1.0 baked"));
    }
    assert_eq!(
        (downloads(&cell, "shellcheck") - before, cell.names_in("state/cache/v1/build/staging").len()),
        (1, 0)
    );
}

#[test]
fn a_package_that_reaches_out_of_its_folder_or_is_not_what_the_index_says_is_refused() {
    let (cell, _channel) = with_channel("typst");
    cell.write("private", "mine");
    for package in ["climber", "reader", "writer"] {
        cell.exec("true", &["--with", &format!("conda:{package}")]).assert_says("error", "leads out of it");
    }
    assert!(cell.read("private") == "mine" && !cell.path("planted").exists());
    cell.write("requests.swap", "");
    cell.run("a.sh", &[]).assert_says("error", "mismatch");
    assert_eq!(cell.names_in(PROGRAMS), [""; 0]);
}

#[test]
fn debians_packages_are_refused_without_a_signature() {
    let (mut cell, channel) = with_channel("optipng");
    cell.variables.extend(["http_proxy", "https_proxy"].map(|name| (name, channel.address.clone())));
    let failed = cell.run("a.sh", &[]);
    failed.assert_says("error", "is not signed");
    assert!(cell.read("requests").contains("/Release") && !cell.read("requests").contains(".deb\n"));
}

#[test]
fn the_lock_pins_a_program_by_hash_and_cannot_add_a_package() {
    let (mut cell, _channel) = with_channel("typst");
    cell.names_root = false;
    cell.json(&["add", "../skills/demo"]);
    assert!(cell.read("work/skillcell.lock").contains("version = 1"));
    cell.json(&["prepare", "demo", "--yes"]);
    let lock = cell.read("work/skillcell.lock");
    let digest = lock.split("\"typst-2.0-0.tar.bz2\" = \"").nth(1).unwrap_or_else(|| panic!("{lock}"))[..64]
        .to_owned();
    assert!(
        lock.contains("version = 2")
            && cell.run("a.sh", &[]).stdout() == PRINTS
            && downloads(&cell, "typst") == 1
    );

    cell.write("work/skillcell.lock", lock.replace(&digest, &"0".repeat(64)));
    cell.run("a.sh", &[])
        .assert_says("error", "as skillcell.lock pins it: typst-2.0-0.tar.bz2 has another SHA-256");

    cell.exec("true", &["--with", "conda:typst=1", "--with", "conda:qpdf"]).stdout();
    let pins = |name: &str| {
        cell.shell(&format!("grep -rhoE '\"{name}-0.tar.bz2\":\"\\w+\"' {PROGRAMS}/*/program.json"))
            .replace(':', " = ")
    };
    let older = format!("{}\n{}", pins("typst-1.0"), pins("qpdf-1.0"));
    cell.write(
        "work/skillcell.lock",
        lock.replace(&format!("\"typst-2.0-0.tar.bz2\" = \"{digest}\""), &older),
    );
    assert!(
        cell.exec("typst && ! test -e /skillcell/programs/typst/bin/qpdf", &[])
            .stdout()
            .starts_with("typst 1.0")
    );
}

#[test]
fn the_cache_keeps_to_its_bound_and_gc_frees_the_rest() {
    let (cell, _channel) = with_channel("shellcheck");
    cell.configure("programs.source = 'managed'\nlimits.cache_mib = 4");
    cell.run("a.sh", &[]).stdout();
    let large = cell.names_in(PROGRAMS);
    cell.exec("typst; qpdf", &[]).stdout();
    let small = cell.names_in(PROGRAMS);
    assert!(small.len() == 2 && !small.contains(&large[0]), "{large:?} {small:?}");

    cell.shell(&format!("touch -d '40 days ago' {PROGRAMS}/{}", small[0]));
    cell.json(&["gc"]);
    assert_eq!(cell.names_in(PROGRAMS), small[1..]);
    cell.json(&["gc", "--all"]);
    assert_eq!(cell.names_in(PROGRAMS), [""; 0]);
}

#[test]
fn a_mirror_can_be_named_in_condas_own_folder_with_a_variable_and_have_its_login_in_netrc() {
    let (mut cell, channel) = with_channel("typst");
    // Whatever goes wrong, the public channel is not asked.
    cell.write("root/.condarc", format!("channel_alias: {}/gone", channel.address));
    cell.write("root/condarc.d/mirror.yml", "channel_alias: ${MIRROR}/private");
    cell.write(
        "netrc",
        "machine other login a password b\r\nmachine 127.0.0.1\r\n  login me\r\n  password hunt@2\r\n",
    );
    cell.variables.extend([
        ("CONDARC", String::new()),
        ("CONDA_EXE", cell.shown("root/bin/conda")),
        ("MIRROR", channel.address.clone()),
        ("NETRC", cell.shown("netrc")),
        ("HOME", cell.shown("home")),
    ]);
    assert_eq!(cell.run("a.sh", &[]).stdout(), PRINTS);
    assert!(cell.read("requests").lines().all(|path| path.starts_with("/private")));
}
