//! Tests of the whole crate on skills made of junk.

use proptest::prelude::*;
use skillcell_format::Manifest;

use super::*;

const FILES: [&str; 8] =
    ["SKILL.md", "a.py", "b.ts", "c.sh", "d/e.mjs", "requirements.txt", "pyproject.toml", "package.json"];
/// Pieces of every language that is read, so that a random string of them gets some way into each reader.
const PIECES: &str = "import |from |require(|pip install |npm i |uv run --with |npx |python3 |-r |-e |--index-url |a.py|../|/|.|d/e|\
    requirements.txt|six|@types/node|git+https://a.invalid/b|==|>=|@|1.0|;|&&|$(|${|`|```sh\n|```python\n|```\n|<<E\n|E\n|(|)|[|]|{|}|\
    '|\"|\\|,|:| |\n|\n|\n    |\t|\r|#|=|try:|except |def f():|os.environ[|process.env.|subprocess.run([|# /// script\n|# ///\n|\
    dependencies|[project]\n|\"dependencies\": {|#!/usr/bin/env |https://|é|中|\u{feff}|\0";

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn junk_in_other_files_hides_no_import_and_gives_only_names_of_packages(
        texts in prop::collection::vec(prop::collection::vec(prop::sample::select(Vec::from_iter(PIECES.split('|'))), 0..40), FILES.len()),
    ) {
        let root = tempfile::tempdir().unwrap();
        let (folder, front) = (root.path().join("skill"), "---\ndescription: d\n---\n");
        std::fs::create_dir_all(folder.join("d")).unwrap();
        std::fs::write(folder.join("sound.py"), "import yaml").unwrap();
        for (name, pieces) in FILES.iter().zip(&texts) {
            std::fs::write(folder.join(name), if *name == "SKILL.md" { front } else { "" }.to_owned() + &pieces.concat()).unwrap();
        }
        let tree = Tree::scan(&folder).unwrap();
        let context = Context { tree: &tree, has_program: |name| name == "ls" };
        let read = |path: &RelPath, _| std::fs::read(folder.join(path)).ok();
        let needs = Needs::find(context, &read, &Manifest::parse(front.as_bytes(), "s").unwrap(), &Settings::default()).unwrap();
        prop_assert!(needs.all_packages().contains("pyyaml"));
        for script in needs.scripts() {
            for package in needs.select(Some(context), Entry::Bundled(script), &[], Implied::Included).packages() {
                let is_plain = !package.starts_with(['-', '.', '/']) && !package.contains("://") && !package.contains(['\n', '\r', '\0']);
                prop_assert!(is_plain && needs.all_packages().contains(&package), "{package:?}");
            }
        }
    }
}

/// The needs of a skill with one script, and what a run of that gets.
fn read_skill(script: &str, text: &str, instructions: &str) -> (Needs, Selection) {
    let folder = tempfile::tempdir().unwrap();
    let manifest = format!("---\ndescription: d\n{instructions}");
    std::fs::write(folder.path().join("SKILL.md"), &manifest).unwrap();
    std::fs::write(folder.path().join(script), text).unwrap();
    let tree = Tree::scan(folder.path()).unwrap();
    let context = Context { tree: &tree, has_program: |name| name == "ls" };
    let read = |path: &RelPath, _| std::fs::read(folder.path().join(path)).ok();
    let manifest = Manifest::parse(manifest.as_bytes(), "s").unwrap();
    let needs = Needs::find(context, &read, &manifest, &Settings::default()).unwrap();
    let selection =
        needs.select(Some(context), Entry::Bundled(&RelPath::new(script).unwrap()), &[], Implied::Included);
    (needs, selection)
}

/// The programs that a run of `script` gets, with `?` after those that it may do without, and what `check` finds missing.
fn programs_of(script: &str, text: &str, instructions: &str) -> (String, String) {
    let (needs, selection) = read_skill(script, text, instructions);
    let programs = selection.programs.all;
    let programs = programs.iter().filter(|(program, _)| !program.known().unwrap().is_interpreter());
    let shown =
        programs.map(|(program, demand)| program.name() + if *demand < Demand::Required { "?" } else { "" });
    let supply = |name: &str| match KnownProgram::named(name) {
        Some(row) => row.source.as_ref().map(Source::provider).ok_or_else(String::new),
        None if ["ls", "timeout", "xargs", "which"].contains(&name) => Ok(Provider::Host),
        None => Err(String::new()),
    };
    let missing = needs
        .check("s", &Default::default(), supply, Vec::new(), |_| true)
        .missing
        .into_iter()
        .filter(|missing| !missing.optional);
    (Vec::from_iter(shown).join(" "), Vec::from_iter(missing.map(|missing| missing.name)).join(" "))
}

#[test]
fn programs_are_found_however_code_names_them() {
    for (script, text, programs) in [
        ("a.sh", "x=$(jq . a)\r\ntimeout 5 ffprobe b | xargs -n1 qpdf", "ffprobe jq qpdf"),
        (
            "a.sh",
            "DOT=${DOT:-dot}\n$DOT -Tsvg\nfor b in typst /usr/bin/convert; do ls; done",
            "convert? dot? typst?",
        ),
        ("a.sh", "command -v gh || exit\ngh pr list; echo 'run ffmpeg' # sox", "gh?"),
        ("a.sh", "tidy() { ls; }\njq() { command jq -r; }\ntidy | jq", "jq"),
        ("a.sh", "TOOL=make\n[ -z \"$1\" ] || TOOL=$1\n$TOOL; mode=file; mode=$2", "make?"),
        ("a.sh", "pandoc a.md -o a.pdf", "fonts? pandoc pdflatex?"),
        ("a.py", "import subprocess\ncmd = ['convert', src, '-resize', '5']\nsubprocess.run(cmd)", "convert"),
        ("a.py", "import subprocess\ncmd = ['tidy']\ncmd += options\nsubprocess.run(cmd)", "tidy"),
        ("a.py", "import os\nos.system(f'ffmpeg -i {a}')\nmode = 'file'\nprint('make zip')", "ffmpeg"),
        (
            "a.py",
            "import shutil\nENGINES = ('tectonic', 'other')\nGS_BIN = os.environ.get('GS', 'gs')\nshutil.which(x)",
            "gs? tectonic?",
        ),
        ("a.py", "import pdf2image\ndef f():\n    import weasyprint", "pango? pdftoppm"),
        ("a.py", "import graphviz  # 梨", "dot fonts?"),
        ("a.py", "print('ffmpeg')", ""),
        ("a.js", "const { execSync } = require('child_process'); execSync(`dot -Tsvg ${a}`)", "dot"),
        (
            "a.ts",
            "import { spawn } from 'node:child_process'; const at = ['/snap/bin/chromium']; spawn(at[0])",
            "chromium? fonts?",
        ),
        ("a.js", "for (const name of ['playwright-core', 'playwright']) require(name)", "chromium? fonts?"),
        ("a.js", "const words = ['playwright', 'debug']; require(name)", ""),
        ("a.mjs", "import puppeteer from 'puppeteer'", "chromium fonts?"),
        (
            "a.js",
            "import { exec } from 'child_process'; const go = promisify(exec); go(`dot -Tsvg ${a}`)",
            "dot",
        ),
        ("a.rb", "puts 1", "ruby"),
    ] {
        assert_eq!(programs_of(script, text, "---\n"), (programs.into(), String::new()), "{text}");
    }
}

#[test]
fn what_instructions_state_goes_only_to_code_that_could_start_it() {
    let (open, closed) = ("import subprocess\nsubprocess.run(command)", "print(1)");
    for instructions in [
        "compatibility: Requires Poppler, and a make of your choice\n---\n",
        "metadata: {openclaw: {install: [{kind: brew, formula: poppler}]}}\n---\n",
        "---\n```sh\nsudo apt-get install -y poppler-utils\n```\n",
        "---\nFirst run `conda install -c conda-forge poppler=25`.\n",
    ] {
        assert_eq!(
            [open, closed].map(|text| programs_of("a.py", text, instructions).0),
            ["pdftoppm?", ""],
            "{instructions}"
        );
    }
}

#[test]
fn a_skill_lacks_what_it_starts_and_nobody_provides() {
    let twice =
        "---\n```bash\nfrob init\n```\n```bash\nfrob up\nonce\n```\n```\nmake sure that docker runs\n```\n";
    assert_eq!(programs_of("a.sh", "", twice).1, "frob");
    let script = "own() { ls; }\nown; docker ps; blorp\nif command -v maybe; then maybe; else xdg-open .; fi";
    assert_eq!(programs_of("a.sh", script, "---\n").1, "blorp docker");
}

#[test]
fn a_variable_that_is_started_counts_as_its_one_value() {
    for (script, text, missing) in [
        ("a.sh", "TOOL=${TOOL:-blorp}\n\"$TOOL\" up", "blorp"),
        ("a.sh", "TOOL=blorp\nif command -v $TOOL; then ${TOOL} up; fi", ""),
        ("a.sh", "t=blorp; t=ls; $t; say=echo; $say; own() { ls; }; f=own; $f; unused=frob", ""),
        ("a.py", "import subprocess\nTOOL = 'docker'\nsubprocess.run([TOOL, 'ps'])", "docker"),
        ("a.py", "import subprocess\ntool = 'blorp'\ntool = find()\nsubprocess.run([tool])", ""),
        (
            "a.js",
            "const cp = require('child_process'), tool = process.env.T || 'blorp'; cp.spawn(tool)",
            "blorp",
        ),
    ] {
        assert_eq!(programs_of(script, text, "---\n").1, missing, "{text}");
    }
}

#[test]
fn a_part_of_a_namespace_is_the_package_that_the_skill_names_after_it() {
    let (instructions, script) = ("---\n`pip install pyyaml-extra`", "from yaml.extra import a");
    let (needs, ..) = read_skill("a.py", script, instructions);
    assert_eq!(Vec::from_iter(needs.all_packages()), ["pyyaml-extra"]);
}

#[test]
fn a_command_for_npx_means_the_package_that_is_known_to_have_it() {
    let (needs, selection) = read_skill("a.sh", "npx tsc --noEmit", "---\n");
    assert_eq!([needs.all_packages(), selection.packages()].map(Vec::from_iter), [["npm:typescript"]; 2]);
}
