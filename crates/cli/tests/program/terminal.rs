//! The program with a person at a real terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{self, OpenptFlags};

use crate::cell::{Cell, Reply};

/// Makes the terminal in `argv[1]` the controlling one, and standard error.
const ADOPT: &str = "import os, sys; os.setsid(); os.dup2(os.open(sys.argv[1], os.O_RDWR), 2); os.execv(sys.argv[2], sys.argv[2:])";

pub struct Terminal {
    keyboard: File,
    _line: File,
    child: Child,
}

impl Terminal {
    /// Standard input and output stay pipes.
    pub fn start(cell: &Cell, args: &[&str]) -> Self {
        Self::through(ADOPT, cell, args)
    }

    /// With standard output on the terminal too.
    pub fn showing(cell: &Cell, args: &[&str]) -> Self {
        Self::through(&ADOPT.replace("os.execv", "os.dup2(2, 1); os.execv"), cell, args)
    }

    fn through(adopt: &str, cell: &Cell, args: &[&str]) -> Self {
        let keyboard = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&keyboard).unwrap();
        let name = pty::ptsname(&keyboard, Vec::new()).unwrap().into_string().unwrap();
        let line =
            pty::ioctl_tiocgptpeer(&keyboard, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)
                .unwrap();
        let child = cell
            .through(&["python3", "-c", adopt, &name], args)
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .spawn()
            .unwrap();
        Self { keyboard: keyboard.into(), _line: line.into(), child }
    }

    fn read_until(&mut self, wanted: &str) -> String {
        let mut screen = Vec::new();
        while !screen.ends_with(wanted.as_bytes()) {
            let mut ready = [rustix::event::PollFd::new(&self.keyboard, rustix::event::PollFlags::IN)];
            let count =
                rustix::event::poll(&mut ready, Some(&rustix::event::Timespec { tv_sec: 120, tv_nsec: 0 }))
                    .unwrap();
            assert_eq!(count, 1, "no {wanted:?} in {}", String::from_utf8_lossy(&screen));
            let mut byte = [0];
            self.keyboard.read_exact(&mut byte).unwrap();
            screen.extend(byte);
        }
        String::from_utf8(screen).unwrap()
    }

    /// Waits for each prompt and types its keys. Returns what came before each, once the program has succeeded.
    pub fn converse(mut self, turns: &[(&str, &str)]) -> Vec<String> {
        drop(self.child.stdin.take());
        let mut screens = Vec::new();
        for (prompt, keys) in turns {
            screens.push(self.read_until(prompt).replace("\r\n", "\n"));
            self.keyboard.write_all(keys.as_bytes()).unwrap();
        }
        assert!(self.child.wait().unwrap().success(), "{screens:#?}");
        screens
    }

    /// The question, and the result of typing `keys` at it.
    pub fn answer(mut self, keys: &str) -> (String, Reply) {
        self.child.stdin.take().unwrap().write_all(b"piped").unwrap();
        let question = self.read_until("[N]o: ");
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        (question, Reply::of(self.child))
    }
}

const RUN: [&str; 4] = ["--json", "run", "demo", "cat.sh"];

#[test]
fn once_no_and_always_are_asked_for_while_input_is_piped() {
    let cell = Cell::with(&[("cat.sh", "cat")]);
    assert_eq!(Terminal::start(&cell, &RUN).answer("what?\no\n").1.stdout(), "piped");
    for (keys, status, exit) in
        [("n\n", "denied", 126), ("\n", "denied", 126), ("\x04", "denied", 126), ("\x03", "cancelled", 130)]
    {
        let (_, reply) = Terminal::start(&cell, &RUN).answer(keys);
        assert_eq!(
            (reply.status(), &reply["exit"], &reply["executed"]),
            (status, &exit.into(), &false.into())
        );
    }
    assert_eq!(Terminal::start(&cell, &RUN).answer("always\n").1.stdout(), "piped");
    assert_eq!(cell.json(&RUN[1..]).status(), "success");
}

#[test]
fn the_question_shows_the_run_and_what_changed_and_no_control_character() {
    let cell = Cell::with(&[("cat.sh", "cat"), ("old.md", "")]);
    cell.json(&["approve", "demo"]);
    std::fs::remove_file(cell.path("skills/demo/old.md")).unwrap();
    cell.skill("demo", &[("cat.sh", "cat -"), ("a\x1b[2J\nb", ""), ("requirements.txt", "alpha==1.0")]);
    let (question, _) =
        Terminal::start(&cell, &[&RUN[..], &["two words", "\x1b[1A\u{202e}"]].concat()).answer("n\n");
    let rows: Vec<String> =
        question.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        r"Runs bash cat.sh 'two words' '\u{1b}[1A\u{202e}'",
        &format!("May write {}", cell.shown("work")),
        "Packages alpha==1.0 (new)",
        "modified cat.sh",
        r"added a\u{1b}[2J\nb, requirements.txt",
        "removed old.md",
    ] {
        assert!(rows.iter().any(|found| found == row), "no {row:?} in {rows:#?}");
    }
    assert!(question.contains("any command with this skill") && !question.contains('\x1b'));
}

#[test]
fn a_build_shows_its_progress() {
    let mut cell = Cell::with(&[("a.py", "import yaml")]);
    let _registry = crate::registry::Registry::serving(&mut cell);
    cell.write("requests.hold", "");
    let mut terminal = Terminal::start(&cell, &["--json", "run", "demo", "a.py", "--yes"]);
    terminal.read_until("Installing pyyaml");
    std::fs::remove_file(cell.path("requests.hold")).unwrap();
    assert_eq!(Reply::of(terminal.child).status(), "success");
}

#[test]
fn a_blocked_host_becomes_a_question_and_the_run_is_made_again_with_its_input() {
    let mut cell = Cell::with(&[("cat.sh", "cat; curl -s $1")]);
    let web = crate::web::Web::serving(&mut cell);
    cell.json(&["approve", "demo"]);
    let run = [&RUN[..], &[&web.plain]].concat();
    let (question, refused) = Terminal::start(&cell, &run).answer("n\n");
    assert!(question.contains(&format!("kept from {}", web.plain)), "{question}");
    assert_eq!(refused.status(), "nonzero_exit");
    for keys in ["o\n", "a\n"] {
        assert_eq!(Terminal::start(&cell, &run).answer(keys).1.stdout(), "pipedhello");
    }
    assert_eq!(cell.json(&run[1..]).stdout(), "hello");
}
