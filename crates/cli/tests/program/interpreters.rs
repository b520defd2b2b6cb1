//! Interpreters that live in the home folder. `SKILLCELL_TEST_INTERPRETERS` names a conda environment with
//! Python 3.14 and Node: real, relocatable builds, which are laid out here as each manager keeps its own.

use std::process::Command;

use crate::cell::{Cell, available};

/// Each is a manager's installation, and what it puts on `PATH`.
const LAYOUTS: [(&str, &str, &str); 6] = [
    ("python", ".pyenv/versions/3.14.0", ".pyenv/shims"),
    ("python", ".local/share/uv/python/cpython-3.14.0-linux-x86_64-gnu", ""),
    ("python", ".local/share/mise/installs/python/3.14.0", ".local/share/mise/shims"),
    ("python", "miniforge3/envs/work", "miniforge3/envs/work/bin"),
    ("python", "tools/python", "linked"),
    ("node", ".nvm/versions/node/v22.0.0", ".nvm/versions/node/v22.0.0/bin"),
];

#[test]
fn an_interpreter_of_a_version_manager_runs_without_the_home_in_sight() {
    let source = std::env::var("SKILLCELL_TEST_INTERPRETERS");
    if !available(source.is_ok(), "SKILLCELL_TEST_INTERPRETERS") {
        return;
    }
    let python = "import os, sqlite3, ssl, sys\nprint(os.path.realpath(sys.executable))";
    let mut cell = Cell::with(&[("python.py", python), ("node.js", "console.log(process.execPath)")]);
    let mut place = cell.path("installation");
    assert!(Command::new("cp").args(["-R", &source.unwrap()]).arg(&place).status().unwrap().success());
    cell.write("installation/.condarc", "token");
    cell.write("home/private", "");
    cell.link("home/linked/python3", "../tools/python/bin/python3");
    cell.variables.extend([("HOME", cell.shown("home")), ("PYENV_ROOT", String::new())]);
    for (language, installation, on_path) in LAYOUTS {
        let new_place = cell.path(&format!("home/{installation}"));
        std::fs::create_dir_all(new_place.parent().unwrap()).unwrap();
        std::fs::rename(std::mem::replace(&mut place, new_place), &place).unwrap();
        cell.variables.insert("PATH", format!("{}:/usr/bin:/bin", cell.shown(&format!("home/{on_path}"))));
        let reply = cell.run(if language == "node" { "node.js" } else { "python.py" }, &[]);
        assert!(reply.stdout().starts_with(place.to_str().unwrap()), "{installation}: {reply:?}");
        let hidden =
            format!("! test -e {} && ! test -e {}/.condarc", cell.shown("home/private"), place.display());
        assert_eq!(cell.exec(&hidden, &[]).status(), "success");
    }
}

#[test]
fn a_program_in_the_workspace_is_never_the_interpreter() {
    let mut cell = Cell::with(&[("a.py", "import sys\nprint(sys.base_prefix)")]);
    cell.write("work/env/lib/python3.20/os.py", "");
    cell.write("work/env/bin/python3.20", "\x7fELF");
    cell.variables
        .insert("PATH", format!("{}:{}", cell.shown("work/env/bin"), std::env::var("PATH").unwrap()));
    assert!(!cell.run("a.py", &[]).stdout().contains("work/env"));
    assert!(!cell.text(&["doctor"]).contains("python 3.20"));
    cell.cwd = "skills";
    assert!(cell.text(&["doctor"]).contains("python 3.20"));
}
