//! Commands as instructions spell them, and the hints when something is missing.

use crate::cell::{Cell, has};

#[test]
fn a_command_works_in_every_common_spelling() {
    let cell = Cell::with(&[
        ("scripts/a.py", "import sys\nopen('out', 'w')\nprint(*sys.argv[1:])"),
        ("scripts/b.sh", "echo \"$@\""),
    ]);
    cell.write("work/scripts/__init__.py", "");
    for start in [
        "python scripts/a.py",
        "python3 -u ./scripts/a.py",
        "python a.py",
        "python -m scripts.a",
        "uv run --quiet scripts/a.py",
        "uv run python scripts/a.py",
        "python {baseDir}/scripts/a.py",
        "python <skill-dir>/scripts/a.py",
        "python \"{skill_path}/scripts/a.py\"",
        "python ${CLAUDE_SKILL_DIR}/scripts/a.py",
        "python ~/.claude/skills/demo/scripts/a.py",
        "python /mnt/skills/public/demo/scripts/a.py",
        "python plugins/x/skills/demo/scripts/a.py",
        "./scripts/a.py",
        "$SKILL_DIR/scripts/a.py",
        "bash scripts/b.sh",
        "source scripts/b.sh",
        "chmod +x scripts/b.sh && ./scripts/b.sh",
        "python -m venv .venv && . .venv/bin/activate && python scripts/a.py",
        "true && skills/demo/scripts/b.sh",
    ] {
        assert_eq!(
            cell.exec(&format!("{start} 'x  y' scripts/a.py | cat"), &[]).stdout(),
            "x  y scripts/a.py",
            "{start}"
        );
    }
    assert_eq!(cell.json(&["exec", "--skill", "demo", "--yes", "--", "scripts/a.py", "$x"]).stdout(), "$x");
    assert_eq!(cell.names_in("work"), ["out", "scripts"]);
}

#[test]
fn the_workspaces_own_script_comes_first() {
    let cell = Cell::with(&[("scripts/a.py", "print('skill')")]);
    cell.write("work/scripts/a.py", "#!/usr/bin/env python\nprint('mine')");
    assert_eq!(
        cell.exec("python scripts/a.py; chmod +x scripts/a.py; scripts/a.py; python -m scripts.a", &[])
            .stdout(),
        "mine\nmine\nmine"
    );
}

#[test]
fn each_common_failure_has_a_hint_to_act_on() {
    let cell = Cell::with(&[("scripts/a.py", "")]);
    for (line, hint) in [
        ("python -c 'import PIL.Image'", "--with pillow"),
        ("python -c 'open(\"scripts/a.py\")'", "`$SKILL_DIR/scripts/a.py`"),
        ("python scripts/b.py", "nearest: `scripts/a.py`"),
        ("PATH=/none $(echo txetotfdp | rev)", "--with program:pdftotext"),
        ("python -c 'import subprocess; subprocess.run([\"no-such\"])'", "install `no-such`"),
        ("python -c 'from typing import Tomorrow'", "newer Python"),
        ("touch $SKILL_DIR/cache", "writable = true"),
        ("python -c 'import socket; socket.create_connection((\"127.0.0.1\", 1))'", "loopback is its own"),
    ] {
        cell.exec(line, &[]).assert_says("hint", hint);
    }
    assert!(cell.exec("python -c 'open(\"data\")'", &[])["hint"].is_null());
    cell.configure("[skills.demo]\npython = '3.99'");
    let reply = cell.run("scripts/a.py", &[]);
    assert_eq!(reply.code(), "runner_missing");
    reply.assert_says("error", "uv python install");
    cell.skill("demo", &[("b.sh", "echo b")]);
    assert_eq!(cell.run("b.sh", &[]).stdout(), "b");
}

#[test]
fn libreoffice_converts_a_document() {
    let cell = Cell::with(&[("convert.sh", "soffice --headless --convert-to pdf \"$1\"")]);
    cell.configure("programs.source = 'host'");
    cell.write("work/in.txt", "Hello");
    if has("soffice") {
        assert_eq!(cell.run("convert.sh", &["in.txt"]).each("files", "path"), ["in.pdf"]);
        assert!(std::fs::read(cell.path("work/in.pdf")).unwrap().starts_with(b"%PDF"));
    }
}

#[test]
fn chromium_takes_a_screenshot_of_a_local_page() {
    let cell = Cell::with(&[(
        "shot.sh",
        "chromium --headless --window-size=640,480 --screenshot=shot.png \"file://$PWD/$1\"",
    )]);
    cell.configure("programs.source = 'host'");
    cell.write("work/page.html", "<h1>Hello</h1>");
    if has("chromium") {
        let reply = cell.run("shot.sh", &["page.html"]);
        assert_eq!(
            (reply.status(), reply.each("files", "path"), &reply["hint"]),
            ("success", vec!["shot.png"], &serde_json::Value::Null),
            "{reply:?}"
        );
        assert_eq!(std::fs::read(cell.path("work/shot.png")).unwrap()[16..20], 640_u32.to_be_bytes());
    }
}

#[test]
fn the_argument_parser_shows_control_codes_as_text() {
    let (cell, word) = (Cell::new(), "a\x1b[2J\u{9b}\u{202e}\r\nerror: b");
    for args in [
        &[word][..],
        &["run", "--timeout", word, "a", "b"],
        &["list", &format!("--{word}")],
        &["log", "--since", word],
    ] {
        let said = cell.text(args);
        assert!(said.contains(r"a\u{1b}[2J\u{9b}\u{202e}\r\nerror: b"), "{said:?}");
        assert!(!said.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']), "{said:?}");
    }
}
