//! A Python or Node that is started ahead of its run gives the same results, and has nothing of the run's until it comes.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::{Value, json};

use crate::cell::{Cell, Reply, wait_until};
use crate::client::Client;
use crate::registry::Registry;

/// Notes in a file whether it is in a spare. A spare declines a script that plainly names the file that tells.
const TELL: &str = "\nif __name__ == '__main__': open('/workspace/how.txt', 'w').write(str('preloaded' in open('/proc/self/cmd' + 'line').read()))\n";

/// An MCP server whose skill `demo` has a grant.
struct Agent {
    client: Client,
    keeps: bool,
    cell: Cell,
}

impl Agent {
    /// `None` on the weaker tier, where only cells have spares.
    fn of(cell: Cell, keeps: bool) -> Option<Self> {
        cell.json(&["approve", "demo"]);
        let has_spares =
            keeps || cell.json(&["exec", "--skill", "demo", "-c", "true"])["isolation"] == "namespaces";
        let mut agent = Self { client: Client::plain(&cell, &[]), keeps, cell };
        if !has_spares {
            agent.cell.write("work/none.py", "");
            assert_eq!([(); 2].map(|()| agent.run("/workspace/none.py").status().to_owned()), ["success"; 2]);
            assert_eq!(agent.count("spare_started"), 0);
        }
        has_spares.then_some(agent)
    }

    fn run(&mut self, script: &str) -> Reply {
        _ = std::fs::remove_file(self.cell.path("work/how.txt"));
        let arguments = json!({"skill_name": "demo", "script_name": script, "args": ["é", "", "a b"], "stdin": "input\n", "keep": self.keeps});
        self.client.call("run_skill_script", arguments)
    }

    fn count(&self, kind: &str) -> usize {
        self.cell.json(&["log", "--kind", kind])["events"].as_array().unwrap().len()
    }

    /// Runs it, and waits until a spare like it has been started. A later run waits for that one to be ready.
    fn warm_up(&mut self, script: &str) -> Reply {
        let (before, reply) = (self.count("spare_started"), self.run(script));
        wait_until(|| self.count("spare_started") > before);
        reply
    }

    fn was_preloaded(&self) -> bool {
        std::fs::read_to_string(self.cell.path("work/how.txt")).is_ok_and(|how| how == "True")
    }

    /// Whether a waiting Python of this server has this script on its command line.
    fn has_spare(&self, script: &str) -> bool {
        let own = format!("{}/{script}", self.cell.shown("work"));
        std::fs::read_dir("/proc").unwrap().flatten().any(|process| {
            let line = std::fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
            line.contains("preloaded/main.py") && line.contains(&own)
        })
    }

    /// Whether a Node of this server has started, and is blocked on its input.
    fn has_waiting_node(&self) -> bool {
        std::fs::read_dir("/proc").unwrap().flatten().any(|process| {
            let read = |name| std::fs::read_to_string(process.path().join(name)).unwrap_or_default();
            let line = read("cmdline");
            line.contains("preloaded/main.cjs")
                && line.contains(&self.cell.shown("work"))
                && read("wchan").contains("pipe_read")
        })
    }
}

/// It comes after the imports that lead the script.
fn telling(script: &str) -> String {
    let is_leading = |line: &&str| ["import ", "from ", "\"\"\""].iter().any(|start| line.starts_with(start));
    let leading = Vec::from_iter(script.lines().take_while(is_leading)).join("\n");
    format!("{leading}{TELL}{}", &script[leading.len()..])
}

/// The same for Node. A new one that a spare has started does not count.
fn telling_in_node(script: &str) -> String {
    let tell = "(fs) => fs.writeFileSync('how.txt', fs.readFileSync('/proc/self/cmd' + 'line').includes('preloaded') ? 'True' : '')";
    let is_leading =
        |line: &&str| ["#!", "\"use", "const ", "import "].iter().any(|start| line.starts_with(start));
    let leading = Vec::from_iter(script.lines().take_while(is_leading)).join("\n");
    let call = if script.starts_with("import") { "await import('fs')" } else { "require('fs')" };
    let only_first = "if (!process.send && !process.env.TOLD && (process.env.TOLD = 1))";
    format!("{leading}\n{only_first} ({tell})({call});\n{}", &script[leading.len()..])
}

fn compare_awkward_scripts(cell: Cell, keeps: bool) {
    let split = |cases: &'static str| cases.split("\n== ").map(|case| case.split_once('\n').unwrap());
    // In a cell, each run has another process id.
    let own_id = if keeps { "" } else { " os.getpid()," };
    let python = split(include_str!("awkward.txt"))
        .map(|(name, code)| (name, "py", telling(&code.replace(" os.getpid(),", own_id))));
    let node = split(include_str!("awkward_node.txt")).map(|(name, code)| {
        (name, if code.starts_with("import") { "mjs" } else { "js" }, telling_in_node(code))
    });
    let cases = Vec::from_iter(python.chain(node));
    for (number, (_, ending, code)) in cases.iter().enumerate() {
        cell.write(&format!("skills/demo/s{number}.{ending}"), code);
    }
    let Some(mut agent) = Agent::of(cell, keeps) else { return };
    let outcome = |agent: &Agent, reply: Reply| {
        let unflushed = std::fs::read_to_string(agent.cell.path("work/unflushed.txt")).ok();
        _ = std::fs::remove_file(agent.cell.path("work/unflushed.txt"));
        (["status", "exit_code", "stdout", "stderr"].map(|field| reply[field].clone()), unflushed)
    };
    for (number, (name, ending, _)) in cases.iter().enumerate() {
        let script = format!("s{number}.{ending}");
        // A new server has no spare.
        agent.client = Client::plain(&agent.cell, &[]);
        let cold = agent.warm_up(&script);
        let (cold, was_cold) = (outcome(&agent, cold), !agent.was_preloaded());
        let warm = agent.run(&script);
        assert_eq!(outcome(&agent, warm), cold, "{name}");
        assert_eq!((was_cold, agent.was_preloaded()), (true, !name.starts_with("cold")), "{name}");
    }
}

#[test]
fn awkward_scripts_give_the_same_results_both_ways() {
    compare_awkward_scripts(Cell::with(&[]), false);
}

#[test]
fn they_do_in_a_cell_too() {
    compare_awkward_scripts(Cell::with(&[]), true);
}

#[test]
fn it_serves_a_models_script_only_if_that_would_load_the_same() {
    let Some(mut agent) = Agent::of(Cell::with(&[("a.py", "import csv, json")]), false) else { return };
    for (script, shadow, stdout, is_served) in [
        ("import json, sys, csv\nprint(csv.__name__)", "", "csv", true),
        ("import json, sys\nprint('csv' in sys.modules)", "", "False", false),
        ("import settings, json, csv\nprint(csv.__name__)", "settings.py", "csv", false),
        ("import json, csv\nprint(csv.mine)", "csv.py", "1", false),
    ] {
        agent.cell.write("work/mine.py", telling(script));
        if !shadow.is_empty() {
            agent.cell.write(&format!("work/{shadow}"), "mine = 1");
        }
        // Only one that is ready is given to another script, and nothing outside tells when that is.
        let mut pause = Duration::from_millis(100);
        wait_until(|| {
            agent.client = Client::plain(&agent.cell, &[]);
            agent.warm_up("a.py");
            pause *= 2;
            std::thread::sleep(pause);
            assert_eq!(agent.run("/workspace/mine.py").stdout(), stdout);
            agent.cell.json(&["log", "--kind", "run_ended", "--limit", "1"])["events"][0]["spare_id"]
                .is_string()
        });
        assert_eq!(agent.was_preloaded(), is_served, "{script}");
    }
}

#[test]
fn a_node_package_is_loaded_ahead_unless_it_reads_arguments_or_the_script_would_find_another() {
    let mut cell = Cell::with(&[("package.json", r#"{"dependencies": {"left": "1", "eager": "1"}}"#)]);
    let _registry = Registry::serving(&mut cell);
    let Some(mut agent) = Agent::of(cell, false) else { return };
    for (package, change, stdout, is_served) in [
        ("left", "", "1.1.0", true),
        ("eager", "", "é", false),
        (
            "left",
            "mkdir -p node_modules/left && echo 'module.exports = 7' >node_modules/left/index.js",
            "7",
            false,
        ),
    ] {
        agent.client = Client::plain(&agent.cell, &[]);
        agent.cell.write(
            "work/mine.js",
            telling_in_node(&format!("const own = require('{package}');\nconsole.log(own)")),
        );
        agent.warm_up("/workspace/mine.js");
        agent.cell.shell(&format!("cd work; {change}"));
        assert_eq!(
            (agent.run("/workspace/mine.js").stdout(), agent.was_preloaded()),
            (stdout, is_served),
            "{package}"
        );
    }
}

#[test]
fn a_node_spare_has_the_package_json_of_the_moment_of_the_call() {
    let script = "console.log(typeof require === 'undefined' ? 'module' : require('#own'))";
    let cell = Cell::with(&[]);
    for (name, text) in
        [("mine.js", script), ("a.js", "module.exports = 'a'"), ("b.js", "module.exports = 'b'")]
    {
        cell.write(&format!("work/{name}"), text);
    }
    let Some(mut agent) = Agent::of(cell, false) else { return };
    for (settings, stdout) in [
        (json!({"type": "module"}), "module"),
        (json!({"imports": {"#own": "./a.js"}}), "a"),
        (json!({"imports": {"#own": "./b.js"}}), "b"),
    ] {
        agent.client = Client::plain(&agent.cell, &[]);
        agent.warm_up("/workspace/mine.js");
        wait_until(|| agent.has_waiting_node());
        agent.cell.write("work/package.json", settings.to_string());
        assert_eq!(agent.run("/workspace/mine.js").stdout(), stdout);
        let ended = agent.cell.json(&["log", "--kind", "run_ended", "--limit", "1"]);
        assert!(ended["events"][0]["spare_id"].is_string(), "{stdout}");
    }
}

#[test]
fn a_guard_that_the_user_has_replaced_or_made_meanwhile_holds() {
    let script = "import contextlib\nfor path, mode in ('.env', 'r'), ('.git/config', 'a'), ('sub/.env', 'r'):\n    with contextlib.suppress(OSError):\n        print(open(path, mode).name)";
    let cell = Cell::with(&[("a.py", &telling(script))]);
    cell.shell("cd work && git init -q && echo A=1 >.env");
    let Some(mut agent) = Agent::of(cell, false) else { return };
    for change in [
        "git config a.b c && git config a.b d",
        "echo A=2 >new && mv new .env",
        "mkdir sub && echo A=3 >sub/.env",
    ] {
        agent.warm_up("a.py");
        let reply = agent.warm_up("a.py");
        assert_eq!((reply.stdout(), agent.was_preloaded()), ("", true));
        agent.cell.shell(&format!("cd work && {change}"));
        assert_eq!(agent.run("a.py").stdout(), "", "{change}");
        agent.client = Client::plain(&agent.cell, &[]);
    }
}

/// Its script imports a package that does what `mode.cfg` says as it loads.
fn with_eager_package(toml: &str) -> Option<(Agent, Registry)> {
    let script = telling("import eager\nprint(eager.MODE, eager.ARGUMENTS)");
    let mut cell = Cell::with(&[("a.py", &script), ("requirements.txt", "eager")]);
    let registry = Registry::serving(&mut cell);
    cell.configure(toml);
    cell.write("work/mode.cfg", "quiet");
    Some((Agent::of(cell, false)?, registry))
}

#[test]
fn a_package_can_neither_write_nor_connect_until_the_run_comes() {
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    host.set_nonblocking(true).unwrap();
    let port = host.local_addr().unwrap().port();
    let Some((mut agent, _registry)) =
        with_eager_package(&format!("skills.demo.hosts = ['127.0.0.1:{port}']"))
    else {
        return;
    };
    agent.cell.write("work/mode.cfg", "write");
    agent.warm_up("a.py");
    agent.run("a.py");
    // Only the first run has written, and the second could once it had begun.
    assert_eq!((agent.cell.read("work/written"), agent.was_preloaded()), ("xx".into(), true));

    agent.client = Client::plain(&agent.cell, &[]);
    agent.cell.write("work/mode.cfg", port.to_string());
    agent.warm_up("a.py");
    agent.run("a.py");
    assert_eq!((host.incoming().map_while(Result::ok).count(), agent.was_preloaded()), (2, false));
}

#[test]
fn a_package_that_prints_reads_arguments_is_too_large_or_has_new_settings_is_loaded_anew() {
    let Some((mut agent, _registry)) = with_eager_package("limits.spare_memory_mib = 30") else { return };
    for (before, after, stdout, is_served) in [
        ("quiet", "", "quiet None", true),
        ("quiet", "other", "other None", false),
        ("print", "", "loading\nprint None", false),
        ("arguments", "", "arguments ['é', '', 'a b']", false),
        ("large", "", "large None", false),
    ] {
        agent.client = Client::plain(&agent.cell, &[]);
        agent.cell.write("work/mode.cfg", before);
        agent.warm_up("a.py");
        if !after.is_empty() {
            agent.cell.write("work/mode.cfg", after);
        }
        assert_eq!(agent.run("a.py").stdout(), stdout);
        // One that had not read its settings yet is right to serve.
        assert!(!after.is_empty() || agent.was_preloaded() == is_served, "{before}");
    }
}

#[test]
fn settings_in_a_folder_or_a_module_keep_a_run_from_a_spare_and_other_new_files_do_not() {
    let Some((mut agent, _registry)) = with_eager_package("") else { return };
    agent.cell.write("work/mode.cfg", "quiet");
    for (file, is_served) in [("draft.md", true), ("config/app.yaml", false), ("settings.py", false)] {
        agent.client = Client::plain(&agent.cell, &[]);
        agent.warm_up("a.py");
        // A run waits for a spare that is importing, so only time tells that it has looked at the settings.
        let mut pause = Duration::from_millis(100);
        wait_until(|| {
            pause *= 2;
            std::thread::sleep(pause);
            agent.cell.write(&format!("work/{file}"), format!("# {pause:?}"));
            assert_eq!(agent.run("a.py").stdout(), "quiet None");
            let ended = agent.cell.json(&["log", "--kind", "run_ended", "--limit", "1"]);
            ended["events"][0]["spare_id"].is_string() && agent.was_preloaded() == is_served
        });
    }
}

#[test]
fn one_starts_beside_a_run_only_if_that_has_no_packages_and_never_sees_its_env_file() {
    let slow = "import time\ntime.sleep(1)\ntry: print(open('.env').read())\nexcept OSError: open('.env', 'w').write('made')";
    let Some(plain) = Agent::of(Cell::with(&[]), false) else { return };
    let Some((packaged, _registry)) = with_eager_package("") else { return };
    for (mut agent, imports, is_beside) in [(plain, "", true), (packaged, "import eager\n", false)] {
        agent.cell.write("work/mode.cfg", "quiet");
        agent.cell.write("work/mine.py", format!("{imports}{slow}"));
        agent.client.call("shell_exec", json!({"skill_name": "demo", "command": "true"}));
        agent.warm_up("/workspace/mine.py");
        let log = agent.cell.json(&["log"]);
        let last = log.each("events", "kind").pop();
        assert_eq!(last, Some(if is_beside { "run_ended" } else { "spare_started" }));
        assert_eq!(
            (agent.run("/workspace/mine.py").text("stdout"), &*agent.cell.read("work/.env")),
            ("", "made")
        );
    }
}

#[test]
fn a_file_that_another_run_has_put_in_the_home_is_not_missed() {
    let Some((mut agent, _registry)) = with_eager_package("") else { return };
    agent.cell.write("work/mode.cfg", "home");
    agent.warm_up("a.py");
    agent.client.call(
        "shell_exec",
        json!({"skill_name": "demo", "command": "mkdir -p ~/.config/a/b && touch ~/.config/a/b/c.style"}),
    );
    assert_eq!(agent.run("a.py").stdout(), "home True");
}

#[test]
fn what_only_a_package_holds_is_still_finalized_at_the_exit() {
    let Some((mut agent, _registry)) = with_eager_package("") else { return };
    let scripts = [
        "import eager\ndef cycle(): pass\nout = open('out.txt', 'w')\nout.write('flushed')",
        "import eager\neager.out = open('out.txt', 'w')\neager.out.write('flushed')",
        // Its connection is freed by the end of the module alone, and takes the journal with it.
        "import eager\ndef cycle(): pass\nimport sqlite3\ndb = sqlite3.connect('db')\ndb.execute('create table if not exists t(a)')\ndb.execute('insert into t values(1)')\nopen('out.txt', 'w').write('flushed')",
    ];
    for script in scripts {
        agent.client = Client::plain(&agent.cell, &[]);
        agent.cell.write("work/mine.py", telling(script));
        agent.warm_up("/workspace/mine.py");
        agent.cell.write("work/out.txt", "");
        assert_eq!((agent.run("/workspace/mine.py").status(), agent.was_preloaded()), ("success", true));
        assert_eq!(
            (agent.cell.read("work/out.txt"), agent.cell.path("work/db-journal").exists()),
            ("flushed".into(), false),
            "{script}"
        );
    }
}

#[test]
fn loading_a_skill_starts_one_only_under_a_grant() {
    let cell = Cell::with(&[("a.py", &telling("import json"))]);
    cell.write("skills/demo/SKILL.md", crate::cell::manifest("demo", "") + "Run a.py.");
    let Some(mut agent) = Agent::of(cell, false) else { return };
    agent.cell.json(&["approvals", "revoke", "demo"]);
    agent.client.call("load_skill", json!({"skill_name": "demo"}));
    let asked = agent.run("a.py");
    agent.cell.json(&["approve", "--once", "--request", asked.text("request_id")]);
    assert_eq!(agent.run("a.py").status(), "success");
    agent.cell.json(&["approve", "demo"]);
    assert_eq!(agent.count("spare_started"), 0);
    agent.client.call("load_skill", json!({"skill_name": "demo"}));
    wait_until(|| agent.count("spare_started") == 1);
    agent.run("a.py");
    let spare = |kind: &str| -> Value {
        agent.cell.json(&["log", "--kind", kind])["events"]
            .as_array()
            .unwrap()
            .iter()
            .find_map(|event| event["spare_id"].as_str())
            .into()
    };
    assert!(agent.was_preloaded() && spare("run_ended") == spare("spare_started"));
}

#[test]
fn it_goes_with_its_grant_its_skill_its_time_and_its_server() {
    type End = fn(&mut Agent);
    let ends: [(&str, End); 4] = [
        ("", |agent| drop(agent.cell.json(&["approvals", "revoke", "demo"]))),
        ("", |agent| agent.cell.write("skills/demo/new.md", "")),
        ("limits.spare_idle_seconds = 1", |_| {}),
        ("", |agent| agent.client.process.kill().unwrap()),
    ];
    for (toml, end) in ends {
        let cell = Cell::with(&[]);
        cell.configure(toml);
        cell.write("work/mine.py", "");
        let Some(mut agent) = Agent::of(cell, false) else { return };
        agent.warm_up("/workspace/mine.py");
        // One with a short life may be gone before it is seen.
        wait_until(|| !toml.is_empty() || agent.has_spare("mine.py"));
        std::thread::sleep(Duration::from_millis(300));
        end(&mut agent);
        wait_until(|| !agent.has_spare("mine.py"));
    }
}

#[test]
fn a_cells_spare_is_none_of_its_processes_and_no_other_run_sees_it() {
    let cell = Cell::with(&[]);
    cell.write("work/mine.py", "");
    let mut agent = Agent::of(cell, true).unwrap();
    agent.run("/workspace/mine.py");
    wait_until(|| agent.has_spare("mine.py"));
    assert_eq!(agent.cell.json(&["ps"])["cells"][0]["processes"], json!([]));
    let look = json!({"skill_name": "demo", "command": "cat /proc/[0-9]*/cmdline | grep -ac 'pre[l]oaded/'; true", "keep": true});
    assert_eq!(agent.client.call("shell_exec", look).stdout(), "0");
}

#[test]
fn none_starts_for_a_skill_with_a_secret_or_if_they_are_switched_off() {
    for toml in ["limits.spare_memory_mib = 0", "skills.demo.secrets = ['API_KEY']"] {
        let cell = Cell::with(&[("a.py", &telling("import json"))]);
        cell.set_secret(&["API_KEY"], "0123456789abcdef");
        cell.configure(toml);
        let Some(mut agent) = Agent::of(cell, false) else { return };
        for _ in 0..3 {
            assert_eq!((agent.run("a.py").status(), agent.count("spare_started")), ("success", 0), "{toml}");
        }
    }
}
