//! Real programs from conda-forge and Debian, each given a job whose output is checked.

use std::path::Path;

use crate::cell::Cell;

const PAGE: &str = "<p onclick=\"this.innerText += 6 * 7\">梨</p>";

/// Takes every program from a provider. The large ones stay in a cache that these tests share.
fn managed(files: &[(&str, &str)]) -> Cell {
    let cell = Cell::with(files);
    cell.configure("programs.source = 'managed'");
    let user = rustix::process::geteuid().as_raw();
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("programs-{user}"));
    std::fs::create_dir_all(&cache).unwrap();
    cell.link("state/cache", cache);
    cell
}

/// With a cache of its own, so that each tier installs from both providers.
#[test]
fn a_small_program_of_each_provider_is_installed_and_works() {
    let cell = Cell::with(&[(
        "a.sh",
        "echo '{\"a\": 412}' | jq .a; printf 'P1 2 2 1 1 1 1 ' | potrace -s | grep -c '<path'",
    )]);
    cell.configure("programs.source = 'managed'");
    assert_eq!(cell.run("a.sh", &[]).stdout(), "412\n1");
}

#[test]
fn graphviz_draws_its_labels() {
    let cell = managed(&[]);
    assert!(cell.exec("echo 'digraph { pick -> pack }' | dot -Tsvg", &[]).stdout().contains(">pack</text>"));
}

#[test]
fn a_program_that_is_a_script_gets_its_own_interpreter() {
    let cell = managed(&[]);
    cell.write("work/a.txt", "one\ntwo\n");
    assert_eq!(cell.exec("exiftool -s3 -LineCount a.txt", &[]).stdout(), "2");
}

#[test]
fn latex_sets_units_chinese_text_and_a_bibliography() {
    let cell = managed(&[("a.sh", "(xelatex a && bibtex a && xelatex a) >&2 && pdftotext a.pdf -")]);
    cell.write("work/a.bib", "@book{k, author={Orchard}, title={Pears}, publisher={Crate}, year=2001}");
    cell.write(
        "work/a.tex",
        r"\documentclass{article}\usepackage{siunitx,xeCJK}\setCJKmainfont{Noto Sans CJK SC}
          \begin{document}梨 \qty{412}{\kilo\gram} {\usefont{T1}{phv}{m}{n}Helvetica}
          \cite{k}\bibliographystyle{plain}\bibliography{a}\end{document}",
    );
    let reply = cell.run("a.sh", &[]);
    assert!(
        ["梨", "412 kg", "Helvetica", "Pears"].iter().all(|word| reply.stdout().contains(word)),
        "{reply:?}"
    );
}

#[test]
fn the_example_makes_a_pdf_with_pandoc_and_both_engines_of_latex() {
    let cell = managed(&[]);
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
    cell.write("work/a.md", "# Pears\n\n| Crates |\n|---|\n| 412 |\n\n$x^2$ in *Köln*\n");
    for engine in ["pdflatex", "xelatex"] {
        let line = format!(
            "bash scripts/report.sh a.md {engine}.pdf --pdf-engine={engine} && pdftotext {engine}.pdf -"
        );
        let reply =
            cell.json(&["--skills", examples, "exec", "--yes", "--skill", "markdown-report", "-c", &line]);
        assert!(["Pears", "412", "Köln"].iter().all(|word| reply.stdout().contains(word)), "{reply:?}");
    }
}

#[test]
fn libreoffice_recalculates_a_sheet_and_sets_chinese_text() {
    let script = "soffice --headless --infilter=CSV:44,34,76 --convert-to xlsx a.csv >&2 && libreoffice --headless --convert-to pdf a.xlsx >&2\npdftotext a.pdf -; pdffonts a.pdf";
    let cell = managed(&[("a.sh", script)]);
    cell.write("work/a.csv", "梨,=400+12\n");
    let reply = cell.run("a.sh", &[]);
    assert!(["梨", "412", "CJK"].iter().all(|word| reply.stdout().contains(word)), "{reply:?}");
}

#[test]
fn playwright_and_puppeteer_launch_our_browser_and_the_machines() {
    let python = format!(
        "from playwright.sync_api import sync_playwright\nwith sync_playwright() as p:\n    page = p.chromium.launch().new_page()\n    \
         page.set_content('{PAGE}')\n    page.click('p')\n    print(page.inner_text('p'))"
    );
    let node = |import: &str| {
        format!(
            "{import}\nconst browser = await driver.launch(), page = await browser.newPage();\nawait page.setContent('{PAGE}');\n\
             await page.click('p');\nconsole.log(await page.evaluate('document.body.innerText'));\nawait browser.close();"
        )
    };
    let (playwright, puppeteer) =
        (node("import { chromium as driver } from 'playwright';"), node("import driver from 'puppeteer';"));
    let cell = managed(&[("a.py", &python), ("b.mjs", &playwright), ("c.mjs", &puppeteer)]);
    for source in ["managed", "host"] {
        if source == "host" && !crate::cell::has("chromium") {
            return;
        }
        cell.configure(&format!("programs.source = '{source}'"));
        for script in ["a.py", "b.mjs", "c.mjs"] {
            assert_eq!(cell.run(script, &[]).stdout(), "梨42", "{script} with {source}");
        }
        cell.exec("python -m playwright install --with-deps chromium && npx playwright install", &[])
            .stdout();
    }
}

#[test]
fn a_library_that_a_package_loads_comes_with_it() {
    let cell = managed(&[(
        "a.py",
        "import weasyprint\nweasyprint.HTML(string='<h1>412 crates</h1>').write_pdf('a.pdf')",
    )]);
    cell.run("a.py", &[]).stdout();
    assert!(cell.exec("pdftotext a.pdf -", &[]).stdout().contains("412 crates"));
}

#[test]
fn the_version_of_an_interpreter_follows_manifests_prose_and_the_caller() {
    let files = [
        ("package.json", r#"{"engines": {"node": "24.x"}}"#),
        ("a.js", "console.log(process.versions.node.split('.')[0])"),
        ("a.py", "import sys\nprint(sys.version_info[1])"),
        ("a.ts", "const crates: number = 412; console.log(crates)"),
    ];
    let cell = managed(&files);
    assert_eq!(cell.run("a.ts", &[]).stdout(), "412");
    assert_eq!(cell.run("a.py", &["--with", "program:python3.13"]).stdout(), "13");
    cell.configure("");
    assert_eq!(cell.run("a.js", &[]).stdout(), "24");
    cell.write("skills/demo/SKILL.md", crate::cell::manifest("demo", "") + "It needs Python 3.14+.\n");
    assert!(cell.run("a.py", &[]).stdout().parse::<u32>().unwrap() >= 14);
}

/// The machine is this one with its interpreters and installers covered, which takes namespaces.
#[test]
fn a_machine_with_no_python_or_node_runs_skills_with_packages() {
    let mut cell = managed(&[
        ("a.py", "import yaml\nprint(yaml.safe_load('a: 412')['a'])"),
        ("a.js", "console.log(require('lodash').sum([400, 12]))"),
    ]);
    cell.configure("");
    cell.variables.extend([
        ("HOME", cell.shown("state")),
        ("PATH", "/usr/bin:/bin".into()),
        ("PYENV_ROOT", String::new()),
    ]);
    let cover = "for f in /usr/bin /usr/local/bin; do for p in $f/python* $f/pip* $f/node* $f/np[mx] $f/uv; do \
                 [ ! -f $p ] || mount --bind /dev/null $p; done; done; exec \"$@\"";
    let bare = |args: &[&str]| {
        let wrapper = ["unshare", "-Urm", "sh", "-c", cover, "sh"];
        crate::cell::Reply::of(cell.through(&wrapper, &[&["--json"], args].concat()).spawn().unwrap())
    };
    assert_eq!(bare(&["check", "demo"]).each("programs", "provider"), ["conda-forge"; 2]);
    bare(&["approve", "demo"]);
    for script in ["a.py", "a.js"] {
        assert_eq!(bare(&["run", "demo", script]).stdout(), "412");
    }
}
