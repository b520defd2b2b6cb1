//! The library's modules are in layers: each may use only those that `lib.rs` declares before it. So none is in a cycle.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// From the bottom up.
fn modules() -> Vec<String> {
    let text = fs::read_to_string(source().join("lib.rs")).unwrap();
    Regex::new(r"(?m)^(?:pub )?mod (\w+);")
        .unwrap()
        .captures_iter(&text)
        .map(|found| found[1].to_owned())
        .collect()
}

/// Each file of a module, with how many `super`s lead from it to the top of the crate.
fn files(path: &Path, depth: usize) -> Vec<(PathBuf, usize)> {
    if !path.is_dir() {
        let file = path.with_extension("rs");
        let depth = if file.ends_with("mod.rs") { depth - 1 } else { depth };
        return Vec::from_iter(file.is_file().then_some((file, depth)));
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path(), depth + 1)).collect()
}

/// The first name of each path from the top of the crate, outside comments and unit tests. `{` stands for a group.
fn used(text: &str, depth: usize) -> BTreeSet<String> {
    let path = Regex::new(&format!(r"\b(?:crate::|(?:super::){{{depth}}})(\w+|\{{|\*)")).unwrap();
    let code = text
        .split("#[cfg(test)]\nmod tests {")
        .next()
        .unwrap()
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    code.flat_map(|line| path.captures_iter(line).map(|found| found[1].to_owned())).collect()
}

/// The names that a file of `module` uses and may not. What the top of the crate exports would hide its layer.
fn upward(modules: &[String], module: &str, text: &str, depth: usize) -> Vec<String> {
    let below = modules.iter().take_while(|other| *other != module).map(String::as_str);
    // Those two are other crates.
    let allowed: Vec<&str> = below.chain([module, "needs", "runner"]).collect();
    used(text, depth).into_iter().filter(|name| !allowed.contains(&name.as_str())).collect()
}

#[test]
fn no_module_uses_one_above_it() {
    let (modules, mut faults) = (modules(), Vec::new());
    for module in modules.iter().filter(|module| *module != "internal") {
        let files = files(&source().join(module), 1);
        assert!(!files.is_empty(), "{module}");
        for (file, depth) in files {
            let names = upward(&modules, module, &fs::read_to_string(&file).unwrap(), depth);
            faults.extend(names.iter().map(|name| format!("{} uses `{name}`", file.display())));
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn an_upward_import_is_found_however_it_is_spelled() {
    let check = |text| upward(&modules(), "store", text, 2);
    assert_eq!(check("use crate::host::Host;\nuse super::sql;\n/// [`Runtime`](crate::Runtime)"), [""; 0]);
    assert_eq!(check("use crate::run::Run;"), ["run"]);
    assert_eq!(check("fn f() { super::super::tools::call() }"), ["tools"]);
    assert_eq!(check("use crate::{error, Runtime};\nuse crate::Runtime;"), ["Runtime", "{"]);
}
