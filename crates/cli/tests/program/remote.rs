//! What holds on every engine. `scripts/test-engines` runs these.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use serde_json::Value;

use crate::cell::{Cell, Reply, backend, wait_until};
use crate::registry::Registry;
use crate::web::{FETCH, Web};

/// The output of a command that must succeed.
pub fn ask(line: &str) -> String {
    let output = Command::new("sh").args(["-c", line]).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub const E2B: &str = "curl -sf -H \"X-API-Key: $E2B_API_KEY\" $E2B_API_URL";

impl Cell {
    /// The ids of its sandboxes, as the engine lists them.
    pub fn sandboxes(&self) -> Vec<String> {
        let owner = self.owner();
        let listed = match &*backend().unwrap() {
            "e2b" => {
                let found: Vec<Value> = serde_json::from_str(&ask(&format!(
                    "{E2B}/v2/sandboxes?metadata=skillcell-owner%3D{owner}"
                )))
                .unwrap();
                found.iter().map(|one| format!("{}\n", one["sandboxID"].as_str().unwrap())).collect()
            }
            // One that is being deleted has a time of deletion.
            "kubernetes" => ask(&format!(
                "kubectl get pods -l 'skillcell-owner={owner},!skillcell-pool' --no-headers -o custom-columns=:metadata.name,:metadata.deletionTimestamp | awk '/<none>/ {{print $1}}'"
            )),
            _ => ask(&format!("docker ps -aq --filter label=skillcell-owner={owner}")),
        };
        listed.lines().map(Into::into).collect()
    }

    #[track_caller]
    pub fn sandbox(&self) -> String {
        let [only] = self.sandboxes().try_into().unwrap();
        only
    }

    pub fn remove_sandbox(&self) {
        let id = self.sandbox();
        ask(&match &*backend().unwrap() {
            "e2b" => format!("{E2B}/sandboxes/{id} -X DELETE"),
            "kubernetes" => format!("kubectl delete pod {id} --wait=false"),
            _ => format!("docker rm -fv {id}"),
        });
    }

    /// Runs a line in its one sandbox, beside the guest.
    pub fn beside_guest(&self, line: &str) -> String {
        ask(&match &*backend().unwrap() {
            "kubernetes" => format!("kubectl exec {} -- sh -c '{line}'", self.sandbox()),
            "e2b" => format!(
                "docker exec -u 1000 {} sh -c '{}'",
                self.sandbox(),
                line.replace(" /tmp", " /var/tmp")
            ),
            _ => format!("docker exec -u 1000 {} sh -c '{line}'", self.sandbox()),
        })
    }

    /// A run that has printed its first line.
    fn going(&self, line: &str, options: &[&str]) -> Child {
        let mut child = self.start(&[&["exec", "--skill", "demo", "--yes", "-c", line], options].concat());
        BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        child
    }
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_skill_and_a_workspace_script_get_its_packages_and_only_changes_are_sent_again() {
    let mut cell = Cell::with(&[
        ("a.py", "import alpha, sys\nprint(sys.executable)"),
        ("requirements.txt", "alpha==1.0"),
    ]);
    let (_registry, id) = (Registry::serving(&mut cell), cell.new_session());
    cell.write("work/mine.py", "import alpha\nopen('out', 'w').write(open('kept').read())");
    cell.write("work/kept", "same");
    let here = ["--session", &id, "--workspace", "."];
    let first = cell.run("a.py", &here);
    assert_eq!(
        (first.stdout(), first.text("isolation")),
        ("/skillcell/python/bin/python", &*backend().unwrap())
    );
    let copies = || {
        cell.beside_guest(
            "find /tmp/skillcell-guest/*/*/files -type f ! -name mine.py -printf \"%i %C@ %f\\n\" | sort",
        )
    };
    assert_eq!(cell.run("/workspace/mine.py", &here).each("files", "path"), ["out"]);
    let (sandbox, before) = (cell.sandbox(), copies());
    assert!(["a.py", "METADATA", "kept", "out"].iter().all(|name| before.contains(name)), "{before}");
    cell.write("work/mine.py", "print(open('out').read())");
    assert_eq!(cell.run("/workspace/mine.py", &here).stdout(), "same");
    assert_eq!((cell.sandbox(), copies()), (sandbox, before));
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_sandbox_serves_one_session_and_grant_and_goes_with_its_session() {
    let cell = Cell::with(&[]);
    assert_eq!((cell.exec("echo a", &[]).stdout(), cell.sandboxes().len()), ("a", 0));
    let [one, two] = [(); 2].map(|()| cell.new_session());
    let count = |id: &str| (cell.exec("true", &["--session", id]).stdout().len(), cell.sandboxes().len()).1;
    assert_eq!([count(&one), count(&one), count(&two)], [1, 1, 2]);
    cell.json(&["session", "rm", &two]);
    wait_until(|| cell.sandboxes().len() == 1);
    cell.json(&["approve", "demo", "--host", "example.com"]);
    assert_eq!(count(&one), 2);
    cell.json(&["gc", "--all"]);
    wait_until(|| cell.sandboxes().is_empty());
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_lost_sandbox_is_replaced_with_the_workspace_intact() {
    let cell = Cell::with(&[]);
    let session = ["--session", &cell.new_session()];
    cell.exec("echo a >file; echo b >~/file", &session).stdout();
    cell.remove_sandbox();
    assert_eq!(cell.exec("cat file ~/file", &session).stdout(), "a\nb");
    let going = cell.going("rm file; echo started; sleep 100", &session);
    cell.remove_sandbox();
    let lost = going.wait_with_output().unwrap();
    assert!(
        lost.status.code() == Some(125)
            && String::from_utf8_lossy(&lost.stderr).contains("lost during the run"),
        "{lost:?}"
    );
    assert_eq!(cell.exec("cat file", &session).stdout(), "a");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn runs_that_overlap_each_get_a_sandbox_and_both_keep_their_files() {
    let cell = Cell::with(&[]);
    let session = ["--session", &cell.new_session()];
    let going = cell.going("touch first; echo started; cat", &session);
    cell.exec("touch second", &session).stdout();
    cell.json(&["gc", "--all"]);
    assert!(going.wait_with_output().unwrap().status.success());
    assert_eq!(cell.exec("ls first second", &session).stdout(), "first\nsecond");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn the_sandbox_of_a_killed_process_goes_when_its_lease_ends() {
    let cell = Cell::with(&[]);
    cell.configure("limits.sandbox_idle_seconds = 3\ne2b.paused_seconds = 1");
    let mut going = cell.going("echo started; sleep 1000", &["--session", &cell.new_session()]);
    // Being in use is what keeps it.
    std::thread::sleep(std::time::Duration::from_secs(4));
    cell.json(&["gc"]);
    assert_eq!((cell.sandboxes().len(), going.try_wait().unwrap()), (1, None));
    going.kill().and_then(|()| going.wait()).unwrap();
    wait_until(|| {
        cell.json(&["gc"]);
        std::thread::sleep(std::time::Duration::from_millis(500));
        cell.sandboxes().is_empty()
    });
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn granted_hosts_work_and_no_secret_or_hidden_file_is_left_in_a_sandbox() {
    let mut cell = Cell::with(&[("fetch.py", FETCH)]);
    let (web, id) = (Web::serving(&mut cell), cell.new_session());
    cell.write("work/.env", "hidden-value");
    cell.write("work/plain", "plain-value");
    cell.set_secret(&["API_KEY", "--skill", "demo", "--host", &web.secure], "secret-value");
    cell.json(&["approve", "demo", "--host", &web.secure, "--secret", "API_KEY"]);
    let (granted, other) = (format!("https://{}/", web.secure), format!("http://{}/", web.plain));
    let run = cell.run("fetch.py", &["--session", &id, "--workspace", ".", &granted, &other]);
    assert_eq!(
        (&run["blocked_hosts"][0], web.saw("authorization")),
        (&Value::from(&*web.plain), vec!["Bearer secret-value".into()])
    );
    assert_eq!(
        cell.beside_guest("grep -rhoE \"(hidden|plain|secret)-value\" /tmp/skillcell-guest"),
        "plain-value\n"
    );
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn doctor_makes_a_real_run_and_check_knows_the_images_programs() {
    let cell = Cell::with(&[("a.rb", "puts 1")]);
    let found = Reply::of(cell.start(&["--json", "doctor"]));
    assert_eq!((&found["ok"], found.text("isolation")), (&Value::from(true), &*backend().unwrap()));
    found.assert_says("tools", "/usr/local/bin/uv");
    assert_eq!(cell.json(&["check", "demo"]).each("programs", "provider"), ["conda-forge"]);
    cell.configure("programs.source = 'host'");
    assert_eq!(cell.json(&["check", "demo"]).each("missing", "name"), ["ruby"]);
    cell.run("a.rb", &[]).assert_says("error", "image build");
    assert_eq!(cell.sandboxes(), [""; 0]);
}
