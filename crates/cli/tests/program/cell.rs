//! One user's state folder, skill root and working folder.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_skillcell");

pub struct Cell {
    root: TempDir,
    pub variables: BTreeMap<&'static str, String>,
    /// Relative to the root, like every path that the methods take.
    pub cwd: &'static str,
    /// Whether `--skills` names the folder `skills`.
    pub names_root: bool,
}

pub fn manifest(name: &str, extra: &str) -> String {
    format!("---\nname: {name}\ndescription: Does a thing.\n{extra}---\n\nDo the thing.\n")
}

/// Set where these tests run on an engine.
pub fn backend() -> Option<String> {
    std::env::var("SKILLCELL_TEST_BACKEND").ok()
}

impl Drop for Cell {
    fn drop(&mut self) {
        if self.path("state/state/cells").exists() {
            _ = self.command(&["stop", "--all"]).output();
        }
        if backend().is_some() {
            _ = self.command(&["gc", "--all"]).output();
        }
        // A server that was just killed may have had a pod on its way, or a guest that has not noticed yet.
        if backend().is_some() && (self.is_shared() || self.path("log").exists()) {
            std::thread::sleep(Duration::from_secs(2));
            _ = self.command(&["gc", "--all"]).output();
        }
        // It may be too deep for `TempDir` to remove.
        let (parent, name) = skillcell_tree::Folder::holding(self.root.path()).unwrap();
        _ = skillcell_tree::remove(&parent, name);
    }
}

impl Cell {
    /// On PostgreSQL and S3 where these tests are run for them.
    pub fn new() -> Self {
        if std::env::var_os("SKILLCELL_TEST_SHARED").is_some() {
            Self::local().shared()
        } else {
            Self::local()
        }
    }

    /// On SQLite and the local disk.
    pub fn local() -> Self {
        let root = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
        ["state", "skills", "work"]
            .iter()
            .for_each(|folder| fs::create_dir(root.path().join(folder)).unwrap());
        let variables = [
            ("SKILLCELL_HOME", root.path().join("state").display().to_string()),
            ("SKILLCELL_PATH", String::new()),
        ];
        Self { variables: variables.into(), root, cwd: "work", names_root: true }
    }

    /// With the skill `demo`.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let cell = Self::new();
        cell.skill("demo", files);
        cell
    }

    /// One with the skill `demo` for each tier that starts here. Its settings are `toml` and the tier.
    pub fn on_each_tier(files: &[(&str, &str)], toml: &str) -> [Self; 2] {
        ["auto", "landlock"].map(|tier| {
            let cell = Self::with(files);
            cell.configure(&format!("isolation = {tier:?}\n{toml}"));
            cell
        })
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn shown(&self, path: &str) -> String {
        self.path(path).display().to_string()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn link(&self, path: &str, to: impl AsRef<Path>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(to, self.path(path)).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let items = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<String> =
            items.map(|item| item.unwrap().file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    pub fn skill(&self, name: &str, files: &[(&str, &str)]) {
        self.write(&format!("skills/{name}/SKILL.md"), manifest(name, ""));
        files.iter().for_each(|(path, text)| self.write(&format!("skills/{name}/{path}"), text));
    }

    pub fn configure(&self, toml: &str) {
        self.write("state/skillcell.toml", toml);
    }

    /// In a process group of its own, so that it never asks on the terminal that runs the tests.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.through(&[], args);
        command.process_group(0);
        command
    }

    /// The program as the last argument of `wrapper`.
    pub fn through(&self, wrapper: &[&str], args: &[&str]) -> Command {
        let root = self.shown("skills");
        let mut words = wrapper
            .iter()
            .copied()
            .chain([PROGRAM])
            .chain(["--skills", &root].into_iter().filter(|_| self.names_root));
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(backend().map(|name| format!("--backend={name}")))
            .args(args)
            .current_dir(self.path(self.cwd))
            .envs(&self.variables);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, args: &[&str]) -> Child {
        self.command(args).spawn().unwrap()
    }

    pub fn raw(&self, args: &[&str]) -> Output {
        self.start(args).wait_with_output().unwrap()
    }

    /// Standard output and standard error together.
    pub fn text(&self, args: &[&str]) -> String {
        let output = self.raw(args);
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    pub fn json(&self, args: &[&str]) -> Reply {
        Reply::of(self.start(&[&["--json"], args].concat()))
    }

    /// Runs a script of `demo`, approved for this run.
    pub fn run(&self, script: &str, options: &[&str]) -> Reply {
        self.json(&[&["run", "demo", script, "--yes"], options].concat())
    }

    /// Runs a line with the skill `demo`, approved for this run.
    pub fn exec(&self, line: &str, options: &[&str]) -> Reply {
        self.json(&[&["exec", "--skill", "demo", "--yes", "-c", line], options].concat())
    }

    /// With this on standard input.
    pub fn feed(&self, args: &[&str], input: &str) -> Reply {
        let mut child = self.start(&[&["--json"], args].concat());
        // It may refuse before it reads.
        _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        Reply::of(child)
    }

    #[track_caller]
    pub fn set_secret(&self, args: &[&str], value: &str) {
        let reply = self.feed(&[&["secret", "set"], args].concat(), value);
        assert_eq!(reply["exit"], 0, "{:#}", reply.0);
    }

    /// Runs the first command in a hint, as a person would in a new terminal.
    #[track_caller]
    pub fn follow(&self, hint: &str) {
        let line = hint.split('`').nth(1).unwrap().replacen(" skillcell ", &format!(" {PROGRAM} "), 1);
        let output = Command::new("sh")
            .args(["-c", &line])
            .current_dir(self.path(self.cwd))
            .envs(self.variables.iter().filter(|(name, _)| name.ends_with("_URL")))
            .output()
            .unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    }

    /// The output of a line that must succeed, run in the root.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        let output = Command::new("sh").args(["-c", line]).current_dir(self.root.path()).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Changes the state database behind the program's back.
    pub fn sql(&self, statements: &str) {
        if let Some(url) = self.variables.get("SKILLCELL_DATABASE_URL") {
            return drop(crate::stores::psql(url, statements));
        }
        let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
        assert!(
            Command::new("python3")
                .args(["-c", script, &self.shown("state/state/state.db"), statements])
                .status()
                .unwrap()
                .success()
        );
    }

    /// How many rows of the state database `SELECT … FROM {rows}` finds.
    pub fn count(&self, rows: &str) -> usize {
        let query = format!("SELECT count(*) FROM {rows}");
        if let Some(url) = self.variables.get("SKILLCELL_DATABASE_URL") {
            return crate::stores::psql(url, &query).parse().unwrap();
        }
        let script =
            "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchone())";
        self.shell(&format!("python3 -c '{script}' {} '{query}'", self.shown("state/state/state.db")))
            .parse()
            .unwrap()
    }

    pub fn new_session(&self) -> String {
        self.json(&["session", "new"]).text("session_id").to_owned()
    }
}

/// A command's JSON object, with its exit code added as `exit`.
#[derive(Debug)]
pub struct Reply(pub Value);

impl std::ops::Deref for Reply {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Reply {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let mut value: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        value["exit"] = output.status.code().into();
        Self(value)
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_else(|| panic!("no {field} in {:#}", self.0))
    }

    #[track_caller]
    pub fn status(&self) -> &str {
        self.text("status")
    }

    /// Of a run that must have succeeded.
    #[track_caller]
    pub fn stdout(&self) -> &str {
        assert_eq!(self["status"], "success", "{:#}", self.0);
        self.text("stdout").trim()
    }

    #[track_caller]
    pub fn code(&self) -> &str {
        assert!(self["error"]["hint"].is_string(), "{:#}", self.0);
        self["error"]["code"].as_str().unwrap()
    }

    /// One field of each object in a list.
    #[track_caller]
    pub fn each(&self, list: &str, field: &str) -> Vec<&str> {
        let items = self[list].as_array().unwrap_or_else(|| panic!("no {list} in {:#}", self.0));
        items.iter().map(|item| item[field].as_str().unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_says(&self, field: &str, words: &str) {
        assert!(self[field].to_string().contains(words), "no {words:?} in the {field} of {:#}", self.0);
    }
}

/// Whether the machine has a program that a test needs. In CI it must; elsewhere its absence is announced.
pub fn has(program: &str) -> bool {
    let found = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .any(|folder| folder.join(program).is_file());
    available(found, program)
}

pub fn available(found: bool, what: &str) -> bool {
    if !found {
        assert!(std::env::var_os("CI").is_none(), "this test needs {what}");
        // Written directly, since the test harness would swallow `eprintln!`.
        let line = format!("SKIPPED {}: needs {what}\n", std::thread::current().name().unwrap());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    found
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
