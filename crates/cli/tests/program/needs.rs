//! What `check` finds.

use crate::cell::{Cell, Reply, manifest};

fn check(files: &[(&str, &str)]) -> Reply {
    Cell::with(files).json(&["check", "demo"])
}

#[test]
fn python_imports_are_parsed_and_mapped() {
    let source = "
'''import numpy'''
import os, near, core.far as f  # import pandas
from . import sibling
from typing import TYPE_CHECKING
from google import genai
from docx.shared import Pt
if TYPE_CHECKING:
    import scipy
def lazy():
    try:
        import cv2, fitz
    except ImportError:
        __import__('PIL.Image')
";
    let found = check(&[
        ("scripts/a.py", source),
        ("scripts/near.py", "import requests"),
        ("core/far.py", "import yaml"),
        ("scripts/requests.py", ""),
    ]);
    assert_eq!(
        found.each("python_packages", "name"),
        ["google-genai", "opencv-python-headless", "pillow", "pymupdf", "python-docx", "pyyaml"]
    );
    assert_eq!((found.each("python_packages", "source")[5], &found["ready"]), ("core/far.py", &true.into()));
}

#[test]
fn node_imports_are_parsed_and_mapped() {
    let source = "
import fs from 'node:fs'; import path from 'path'; import type { A } from 'zod'; import b from './b.js';
import { PDFDocument } from 'pdf-lib/es/index.js'; export * from '@octokit/rest'; // require('lodash')
const text: string = \"require('axios')\"; async function lazy() { await import('marked'); require('docx'); }
";
    let found = check(&[("a.ts", source), ("b.ts", "")]);
    assert_eq!(found.each("node_packages", "name"), ["@octokit/rest", "bun", "docx", "marked", "pdf-lib"]);
}

#[test]
fn manifests_give_the_versions() {
    let found = check(&[
        ("a.py", "# /// script\n# dependencies = ['inline>=1']\n# ///\nimport cv2"),
        (
            "requirements.txt",
            "\u{feff}opencv-python == 4.9  # why\r\n-r more/base.txt\r\nhashed==1 \\\r\n  --hash=sha256:0\r\n--index-url http://127.0.0.1:1\r\n",
        ),
        ("more/base.txt", "base[extra]; sys_platform == 'linux'"),
        (
            "a/pyproject.toml",
            "[project]\ndependencies = ['project~=2.0']\n[tool.poetry.dependencies]\npython = '^3.9'\npoet = '^0.3.1'",
        ),
        ("b/package.json", r#"{"dependencies": {"left": "^1", "own": "file:./own"}}"#),
        ("b/yarn.lock", "left@^1:\n  version \"1.0.0\"\n"),
    ]);
    let python = [
        "base[extra]; sys_platform == 'linux'",
        "hashed==1",
        "inline>=1",
        "opencv-python==4.9",
        "poet>=0.3.1,==0.3.*",
        "project~=2.0",
    ];
    assert_eq!(found.each("python_packages", "requirement"), python);
    assert_eq!(found.each("node_packages", "requirement"), ["left@1.0.0"]);
    assert_eq!(
        found.each("missing", "name"),
        ["`base`, `hashed`, `opencv-python` from the index `http://127.0.0.1:1`"]
    );
}

#[test]
fn prose_and_code_samples_are_evidence() {
    let body = "
Run `pip install -U one json 'two[x]>=2' -r requirements.txt`, or pip install three and then wait.

```bash
$ uv run --with four scripts/a.py
sudo apt-get install -y poppler-utils && npm i -g five@2
npx -y six build
python - <<EOF
import yaml
EOF
```

1. Then:

   ```python
   >>> import openpyxl, three
   ```

```json
{\"import\": \"import numpy\"}
```
";
    let found = check(&[
        ("SKILL.md", &(manifest("demo", "") + body)),
        ("references/a.md", "```js\nconst d = require('docx')\n```"),
    ]);
    assert_eq!(
        found.each("python_packages", "requirement"),
        ["four", "one", "openpyxl", "pyyaml", "three", "two[x]>=2"]
    );
    assert_eq!(found.each("node_packages", "requirement"), ["docx", "five@2", "six"]);
    assert!(found.each("programs", "name").contains(&"pdftoppm"));
}

#[test]
fn programs_secrets_and_hosts_are_listed_with_their_sources() {
    let fields = "metadata: {openclaw: {requires: {bins: [no-such-program], env: [VENDOR_ID]}}}\nrequired_environment_variables:\n  - name: SECOND\nprerequisites: {commands: [sh], env_vars: [THIRD]}\n";
    let source = "import os, subprocess\n# https://docs.invalid/\nsubprocess.run(['no-such-tool', 'x'])\nos.environ['A_API_KEY'], os.getenv('HOME'), 'https://api.invalid/v1'";
    let found =
        check(&[("SKILL.md", &manifest("demo", fields)), ("a.py", source), ("b.js", "process.env.B_TOKEN")]);
    assert_eq!(found.each("secrets", "name"), ["A_API_KEY", "B_TOKEN", "SECOND", "THIRD", "VENDOR_ID"]);
    assert_eq!(
        (found.each("hosts", "name"), found.each("hosts", "source")),
        (vec!["api.invalid"], vec!["a.py"])
    );
    let missing: Vec<&str> =
        found.each("missing", "name").into_iter().filter(|name| *name != "node").collect();
    assert_eq!(
        (missing, &found["ready"]),
        (vec!["no-such-program", "no-such-tool", "SECOND", "THIRD", "VENDOR_ID"], &false.into())
    );
}

#[test]
fn an_unknown_import_is_reported_with_the_way_to_add_it() {
    let cell = Cell::with(&[("a.py", "import never_heard_of")]);
    let found = cell.json(&["check", "demo"]);
    assert_eq!(
        (found.each("python_packages", "name").len(), found.each("missing", "name")),
        (0, vec!["never_heard_of"])
    );
    found.assert_says("missing", "`python_packages` under [skills.demo]");
    cell.configure("[skills.demo]\npython_packages = ['never-heard-of']");
    let found = cell.json(&["check", "demo"]);
    assert_eq!(
        (found.each("python_packages", "source"), &found["ready"]),
        (vec!["configuration"], &true.into())
    );
}

#[test]
fn text_that_is_not_code_does_no_harm() {
    let deep = "(".repeat(100_000);
    let found = check(&[
        ("a.py", &deep),
        ("b.ts", &deep),
        ("c.sh", &"\"$(".repeat(5_000)),
        ("package.json", "["),
        ("pyproject.toml", "= 中"),
        ("d.py", "import yaml"),
    ]);
    assert_eq!(found.each("python_packages", "name"), ["pyyaml"]);
    assert_eq!(found.each("missing", "source").iter().filter(|source| source.starts_with('p')).count(), 2);
}

#[test]
fn a_package_from_a_repository_or_folder_is_never_taken_from_the_index() {
    let project = "project.dependencies = ['six', 'Our_Lib']\ntool.uv.sources.our-lib = { git = 'https://a.invalid/b' }\n\
        tool.poetry.dependencies = { attrs = '*', near = { path = 'lib' }, far = [{ url = 'https://a.invalid/c.whl' }] }";
    let script = "# /// script\n# dependencies = ['inner']\n# tool.uv.sources.inner = { path = '..' }\n# ///";
    let found = check(&[("pyproject.toml", project), ("a.py", script)]);
    assert_eq!(found.each("python_packages", "name"), ["attrs", "six"]);
    assert_eq!(found.each("missing", "kind"), ["requirement"; 4]);
}

#[test]
fn of_programs_that_would_do_alike_the_one_at_hand_is_named() {
    let cell = Cell::new();
    for (choices, named, is_ready) in [("no-such, cat", "cat", true), ("no-such, nor-this", "no-such", false)]
    {
        cell.write(
            "skills/demo/SKILL.md",
            manifest("demo", &format!("requires: {{anyBins: [{choices}]}}\n")),
        );
        let found = cell.json(&["check", "demo"]);
        assert_eq!((found.each("programs", "name"), &found["ready"]), (vec![named], &is_ready.into()));
    }
}
