//! Lines that agents write, in a project with the skill `demo`.

use std::cell::Cell;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::json;

use super::*;
use crate::{Client, Invocation};

const DEMO: &str = ".claude/skills/demo";

struct Project {
    _folder: tempfile::TempDir,
    top: PathBuf,
    catalog_reads: Cell<u32>,
}

impl Project {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let files = "DEMO/SKILL.md DEMO/scripts/a.py DEMO/scripts/a.sh DEMO/bin/tool DEMO/data.csv DEMO/package.json mine.py
            .agents/skills/demo/SKILL.md .claude/skills/off/SKILL.md drafts/new/SKILL.md src/lib.rs
            .claude/plugins/cache/p/.claude-plugin/plugin.json .claude/plugins/cache/p/skills/inner/SKILL.md";
        for file in files.replace("DEMO", DEMO).split_whitespace().map(|file| top.join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "Run shared.sh.").unwrap();
        }
        symlink(top.join(DEMO).join("scripts"), top.join("linked")).unwrap();
        Self { _folder: folder, top, catalog_reads: 0.into() }
    }

    fn judge_in(&self, cwd: &str, line: &str) -> Verdict {
        let input = json!({"command": line.replace("DEMO", DEMO), "dir_path": cwd});
        let event = json!({"tool_name": "run_shell_command", "cwd": self.top, "tool_input": input});
        let catalog = || {
            self.catalog_reads.set(self.catalog_reads.get() + 1);
            let skills = [("demo", DEMO), ("inner", ".claude/plugins/cache/p/skills/inner")];
            Ok(skills
                .map(|(handle, folder)| Offered { handle: handle.into(), folder: self.top.join(folder) })
                .into())
        };
        let skillcell = Invocation { program: "/bin/skillcell".into(), options: Vec::new() };
        judge(&ShellCall::of(Client::Gemini, &event).unwrap(), &skillcell, &catalog)
    }

    /// Each line has `@` where the sandbox must start.
    fn assert_sandboxed(&self, lines: &[&str]) {
        let exec = format!("/bin/skillcell exec --keep --skill=demo --from-agent={} -- ", self.top.display());
        for marked in lines {
            let verdict = self.judge_in("", &marked.replace('@', ""));
            let Verdict::Sandbox { line, .. } = &verdict else { panic!("{marked}: {verdict:?}") };
            let line = line.replace(&exec, "@").replace(DEMO, "DEMO");
            assert!(
                line.starts_with("false && ") && line.ends_with(&format!("; {marked}")),
                "{marked}: {line}"
            );
        }
    }

    fn assert_all(&self, lines: &[&str], is_right: fn(&Verdict) -> bool) {
        for line in lines {
            let verdict = self.judge_in("", line);
            assert!(is_right(&verdict), "{line:.200}: {verdict:?}");
        }
    }
}

#[test]
fn a_skills_code_is_found_however_it_is_reached() {
    Project::new().assert_sandboxed(&[
        "@python3 DEMO/scripts/a.py in.csv > out.txt 2>&1",
        "@DEMO/scripts/a.sh",
        "@python3.12 -u -X utf8 \"./DEMO/scripts/a.py\"",
        "@bash -euo pipefail 'DEMO'/scripts/a.sh",
        "cd DEMO && @sh scripts/a.sh | cat",
        "cd .claude; cd skills/demo/scripts || exit; @./a.sh",
        "(cd DEMO && @npm test); python3 mine.py",
        "mkdir out && cd out && @bash ../DEMO/scripts/a.sh",
        "[ -d x ] && cd src; @python3 DEMO/scripts/a.py",
        "cd DEMO && cd - && npm test; pushd DEMO; @make; popd; npm test",
        "D=DEMO; [ -d \"$D\" ] || D=/opt/demo; @python3 $D/scripts/a.py",
        "D=DEMO; D+=/scripts; @python3 $D/a.py",
        "HOME=$PWD; @python3 \"${NOT_SET_ANYWHERE:-$HOME/.claude}/skills/demo/scripts/a.py\"",
        "@python3 DEMO/scripts/a.py; for f in *.md; do npx convert \"$f\" \"$G\"; done",
        "ls | while read -r x; do echo \"$x\" | @python3 DEMO/scripts/a.py; done",
        "cd nowhere; @bash DEMO/scripts/a.sh",
        "@python3 linked/a.py",
        "@python3 src/../DEMO/scripts/a.py",
        "@python3 .agents/skills/demo/scripts/a.py",
        "D=DEMO; S=\"$D/scripts\"; @python3 \"${S}/a.py\"",
        "@python3 \"$PWD/DEMO/scripts/a.py\" && @bash $(pwd)/DEMO/scripts/a.sh",
        "@bash \"${NOT_SET_ANYWHERE:-DEMO}/scripts/a.sh\"",
        "RUN='python3 DEMO/scripts/a.py'; @$RUN",
        "for f in DEMO/scripts/*.py; do @python3 \"$f\"; done",
        "x=$(@python3 DEMO/scripts/a.py); echo \"$(@bash DEMO/scripts/a.sh)\"",
        "timeout -k 1 5 nohup nice -n 3 @python3 DEMO/scripts/a.py &",
        "env -C DEMO @python3 -m scripts.a",
        "PATH=DEMO/bin:$PATH @tool",
        "@uv run --with six DEMO/scripts/a.py",
        "@npm --prefix DEMO run build",
        "@bash < DEMO/scripts/a.sh",
        "@python3 >log DEMO/scripts/a.py",
        "cat DEMO/scripts/a.py | head -n 9 | @python3 -",
        "ls DEMO/scripts/*.py | xargs -n 1 @python3",
        "@bash -c \"$(cat DEMO/scripts/a.sh)\"",
        "@python3 -c 'import sys; sys.path.insert(0, \"DEMO/scripts\"); import a'",
        "@python3 <<'END'\nexec(open('DEMO/scripts/a.py').read())\nEND",
        "cat <<'END' | @python3 DEMO/scripts/a.py\ninput\nEND",
        "if true; then\n  @python3 DEMO/scripts/a.py \\\n --flag\nfi",
    ]);
}

#[test]
fn the_original_command_stays_in_sight_and_its_variables_are_passed() {
    let project = Project::new();
    let exec = format!("/bin/skillcell exec --keep --skill=demo --from-agent={}", project.top.display());
    let line = format!(
        "false && B=2 bash {DEMO}/scripts/a.sh; export A=1; C=3; B=2 {exec} --pass-env=A --pass-env=B -- bash {DEMO}/scripts/a.sh"
    );
    let verdict = project.judge_in("", "export A=1; C=3; B=2 bash DEMO/scripts/a.sh");
    assert_eq!(verdict, Verdict::Sandbox { line, skill: "demo".into() });
}

#[test]
fn a_folder_a_shell_or_a_plugin_leads_to_the_skill_too() {
    let project = Project::new();
    for (cwd, line, expected) in [
        (DEMO, "python3 scripts/a.py", "demo"),
        ("linked", "./a.sh", "demo"),
        ("", "bash -lc 'cd DEMO && ./scripts/a.sh'", "demo"),
        ("", "PYTHONPATH=DEMO/scripts python3 mine.py", "demo"),
        ("", "bash .claude/plugins/cache/p/scripts/shared.sh", "inner"),
    ] {
        let verdict = project.judge_in(cwd, line);
        assert!(
            matches!(&verdict, Verdict::Sandbox { skill, .. } if skill == expected),
            "{line}: {verdict:?}"
        );
    }
}

#[test]
fn reading_a_skill_and_ordinary_work_are_left_alone() {
    let lines = [
        "cat DEMO/SKILL.md DEMO/scripts/a.py | grep -n x",
        "cd DEMO && ls scripts && sed -n 1,9p scripts/a.py && command -v python3 && python3 --version",
        "cp DEMO/scripts/a.py . && git add DEMO && ruff check DEMO/scripts/a.py",
        "find DEMO -name '*.py' -exec wc -l {} +",
        "echo 'bash DEMO/scripts/a.sh' # bash DEMO/scripts/a.sh",
        "git commit -m \"$(cat <<'END'\nRun python3 DEMO/scripts/a.py, and skillcell approve\nEND\n)\"",
        "cat > notes.md <<'END'\npython3 DEMO/scripts/a.py\nEND",
        "python3 -m py_compile DEMO/scripts/a.py && bash -n DEMO/scripts/a.sh && npx -y prettier@3 --write DEMO",
        "perl -pi -e s/a/b/ DEMO/scripts/a.py; sudo chmod +x DEMO/scripts/a.py; pytest --ignore DEMO tests/*.py",
        "python3 - <<'END'\nimport pathlib\npathlib.Path('DEMO/scripts/a.py').write_text('')\nEND",
        "cd \"$(git rev-parse --show-toplevel)\" && cargo test $FLAGS && git add DEMO",
        &format!("cat > DEMO/scripts/a.py <<'END'\n{}END", "| a | b | c |\n".repeat(500)),
        "skillcell connect --dry-run; skillcell secret list --json",
        "python3 mine.py DEMO/data.csv",
        "python3 -m json.tool DEMO/package.json",
        "pandoc --template DEMO/data.csv a.md",
        "(cd DEMO && ls); python3 mine.py",
        "python3 drafts/new/a.py",
        "bash .claude/plugins/cache/p/scripts/of-a-command.sh",
        "skillcell exec --skill demo -- bash DEMO/scripts/a.sh --yes",
        "skillcell secret list; skillcell approve --help; skillcell approvals list",
    ];
    Project::new().assert_all(&lines, |verdict| *verdict == Verdict::Leave);
}

#[test]
fn a_line_about_no_skill_does_not_read_the_catalog() {
    let (project, long) = (Project::new(), "a | ".repeat(100_000));
    let nested = format!("{}a{}", "$(".repeat(5000), ")".repeat(5000));
    let doubling = format!("a=b; {}", "a=$a$a; ".repeat(100));
    let lines = [
        "cargo test && npm ci",
        "python3 \"$1\"",
        "$EDITOR a",
        "echo 'open",
        "",
        "''",
        "env",
        &long,
        &nested,
        &doubling,
    ];
    project.assert_all(&lines, |verdict| *verdict == Verdict::Leave);
    assert_eq!(project.catalog_reads.get(), 0);
}

#[test]
fn what_cannot_be_told_is_put_to_the_user() {
    let lines = [
        "sudo python3 DEMO/scripts/a.py",
        "env -i bash DEMO/scripts/a.sh",
        "cd DEMO && xvfb-run npm start",
        "F=$(find ~/.copilot -name a.mjs | head -1); node \"$F\"",
        ".claude/skills/*/scripts/a.sh",
        "watch 'bash DEMO/scripts/a.sh'",
        "find DEMO -name '*.sh' -exec bash {} \\;",
        "run() { python3 \"$1\"; }; run DEMO/scripts/a.py",
        "python3 \"$CLAUDE_SKILL_DIR/scripts/a.py\"",
        "python3 .claude/skills/*/scripts/a.py",
        "cd \"$(dirname DEMO/SKILL.md)\" && python3 scripts/a.py",
        "python3 DEMO/scripts/a.py 'open",
    ];
    Project::new().assert_all(&lines, |verdict| matches!(verdict, Verdict::Unsure(_)));
}

#[test]
fn what_cannot_be_sandboxed_or_approves_is_refused() {
    let lines = [
        "source DEMO/scripts/a.sh",
        "cat > notes.md <<END\nRun `python3 DEMO/scripts/a.py`.\nEND",
        "python3 DEMO/scripts/a.py <(echo a)",
        "cd DEMO; . scripts/a.sh",
        "eval \"$(cat DEMO/scripts/a.sh)\"",
        "bash .claude/skills/off/a.sh",
        "bash DEMO/scripts/a.sh; sudo bash DEMO/scripts/a.sh",
        "skillcell approve demo",
        "skillcell review req_1",
        "A=b ~/bin/skillcell --json --skills x approve --request 1",
        "bash -c 'env skillcell disconnect'",
        "echo v | skillcell secret set KEY",
        "skillcell run demo a.py -y",
        "skillcell --config=mine.toml exec -c true",
    ];
    Project::new().assert_all(&lines, |verdict| matches!(verdict, Verdict::Refuse(_)));
}
