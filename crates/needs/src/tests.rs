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
            for package in needs.select(Some(context), Entry::Bundled(script), &[]).packages() {
                let is_plain = !package.starts_with(['-', '.', '/']) && !package.contains("://") && !package.contains(['\n', '\r', '\0']);
                prop_assert!(is_plain && needs.all_packages().contains(&package), "{package:?}");
            }
        }
    }
}
