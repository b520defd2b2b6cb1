//! Reads the ways in which package managers' files tie packages to an index.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::claim::{ANY, Binding, Claim, Index, Search};
use crate::declared::members;
use crate::limits::parse_toml;
use crate::{Ecosystem, Requirement, normal_python_name};
use skillcell_format::pattern;

/// What uv's, Poetry's and PDM's settings in a `pyproject.toml` or a script's block say. `packages` are those that it names.
pub(crate) fn in_project(table: &Value, packages: &[Requirement]) -> Vec<Claim> {
    let (uv, poetry) = (&table["tool"]["uv"], &table["tool"]["poetry"]);
    let definitions = [&uv["index"], &poetry["source"], &table["tool"]["pdm"]["source"]];
    let mut search = options_in(uv);
    let mut addresses = BTreeMap::new();
    for index in definitions.into_iter().flat_map(items) {
        let (name, address) = (index["name"].as_str(), index["url"].as_str());
        addresses.entry(name.map(str::to_lowercase)).or_insert(address);
        if index["explicit"] != true && index["priority"] != "explicit" {
            search.add(Index::new(name, address), index["default"] == true);
        }
    }
    let by_name =
        |name: &str| Index::new(Some(name), addresses.get(&Some(name.to_lowercase())).copied().flatten());
    let groups = members(&poetry["group"]).map(|(_, group)| &group["dependencies"]);
    let of_poetry = [&poetry["dependencies"], &poetry["dev-dependencies"]].into_iter().chain(groups);
    let lists = of_poetry.map(|list| (list, "source")).chain([(&uv["sources"], "index")]);
    let (mut claims, mut pinned) = (Vec::new(), BTreeSet::new());
    for (list, key) in lists {
        for (package, choices) in members(list) {
            let indexes =
                Vec::from_iter(items(choices).filter_map(|choice| choice[key].as_str()).map(by_name));
            // With a marker, other platforms get it as they get any package.
            if items(choices).any(|choice| choice[key].is_string() && choice["marker"].is_null()) {
                pinned.insert(normal_python_name(package));
            }
            claims.extend(Claim::new(Ecosystem::Python, [package.as_str()], indexes, Binding::Pinned));
        }
    }
    let others = packages.iter().map(|package| package.name.as_str()).filter(|name| !pinned.contains(*name));
    claims.extend(search.claim(Ecosystem::Python, others));
    claims
}

/// The options of uv that are spelled as pip's.
fn options_in(uv: &Value) -> Search {
    let mut search = Search::default();
    for (option, value) in members(uv).chain(members(&uv["pip"])) {
        for address in items(value).filter_map(Value::as_str) {
            search.note(option, address);
        }
    }
    search
}

/// For `uv.lock`, `poetry.lock` and `pylock.toml`.
pub(crate) fn in_python_lock(lock: &Value) -> Vec<Claim> {
    let locked = items(&lock["package"]).chain(items(&lock["packages"])).filter_map(|package| {
        let source = &package["source"];
        let index = if source["type"] == "legacy" {
            Index::new(source["reference"].as_str(), source["url"].as_str())
        } else {
            Index::new(None, Some(source["registry"].as_str().or(package["index"].as_str())?))
        };
        Some((index, package["name"].as_str()?))
    });
    pinned(Ecosystem::Python, locked)
}

/// For `package-lock.json`. A package with a digest is safe from any registry, since npm checks it.
pub(crate) fn in_npm_lock(lock: &Value) -> Vec<Claim> {
    // Only `packages` reaches npm, so the digests of the lock's first format are not checked.
    let is_old = lock["packages"].is_null();
    let entries =
        members(&lock[if is_old { "dependencies" } else { "packages" }]).map(|(_, package)| package);
    let unchecked = entries.filter(|package| is_old || package["integrity"].is_null());
    pinned(Ecosystem::Node, unchecked.filter_map(|package| package["resolved"].as_str()).flat_map(tarballs))
}

/// For the lock files of Bun, Yarn and pnpm, of which only the versions are used. Yarn has a public registry of its own,
/// so in its file the one that has the packages with no scope counts as public.
pub(crate) fn in_other_node_lock(text: &str) -> Vec<Claim> {
    let is_yarns = text.contains("\n  resolved ");
    let unscoped = tarballs(text).find(|(_, package)| is_yarns && !package.starts_with('@'));
    let public = unscoped.map(|(index, _)| index);
    pinned(Ecosystem::Node, tarballs(text).filter(|(index, _)| Some(index) != public.as_ref()))
}

/// The registry and the package of each address of a tarball in `text`.
fn tarballs(text: &str) -> impl Iterator<Item = (Index, &str)> {
    let address = pattern!(r#"(https?://[^\s"']+?)/((?:@[\w.-]+/)?[\w.-]+)/-/"#);
    // GitHub's registry has a layout of its own.
    let download = pattern!(r#"(https?://[^\s"'/]+)/download/(@[\w.-]+/[\w.-]+)/"#);
    let lines = text.lines().filter(|line| line.contains("://"));
    lines.filter_map(|line| {
        let found = address.captures(line).or_else(|| download.captures(line))?;
        Some((Index::parse(&found[1]), found.get(2)?.as_str()))
    })
}

fn pinned<'a>(ecosystem: Ecosystem, packages: impl Iterator<Item = (Index, &'a str)>) -> Vec<Claim> {
    let mut by_index: BTreeMap<Index, Vec<&str>> = BTreeMap::new();
    for (index, package) in packages {
        by_index.entry(index).or_default().push(package);
    }
    let claim = |(index, packages)| Claim::new(ecosystem, packages, vec![index], Binding::Pinned);
    by_index.into_iter().filter_map(claim).collect()
}

/// What a package manager's own file of settings says. `name` is in lower case.
pub(crate) fn in_settings(name: &str, read: impl Fn() -> Option<String>) -> Vec<Claim> {
    let reader: fn(&str) -> Vec<Claim> = match name {
        ".npmrc" | ".yarnrc" => npmrc,
        ".yarnrc.yml" => yarnrc,
        "bunfig.toml" => bunfig,
        "uv.toml" => uv_toml,
        "pip.conf" | "pip.ini" => pip_conf,
        "pipfile" => pipfile,
        "environment.yml" | "environment.yaml" => conda_environment,
        _ => return Vec::new(),
    };
    reader(&read().unwrap_or_default())
}

/// For one scope, or with none for every package.
pub(crate) fn registry(scope: Option<&str>, address: &str) -> Option<Claim> {
    let packages = scope.map_or(ANY.into(), |scope| format!("@{}/{ANY}", scope.trim_start_matches('@')));
    Claim::new(Ecosystem::Node, [packages.as_str()], vec![Index::parse(address)], Binding::Replacing)
}

fn npmrc(text: &str) -> Vec<Claim> {
    let setting = pattern!(r#"(?im)^\s*"?(?:(@[^:\s]+):)?registry"?[ \t=]+(\S+)"#);
    let claim =
        |found: regex_lite::Captures<'_>| registry(found.get(1).map(|scope| scope.as_str()), &found[2]);
    setting.captures_iter(text).filter_map(claim).collect()
}

fn yarnrc(text: &str) -> Vec<Claim> {
    let (mut claims, mut heading) = (Vec::new(), None);
    for line in text.lines() {
        if let Some(address) = line.trim().strip_prefix("npmRegistryServer:") {
            let scope = if line.starts_with(' ') { heading } else { None };
            claims.extend(registry(scope, address));
        } else if let Some(name) = line.trim().strip_suffix(':') {
            heading = Some(name.trim_matches(['"', '\'']));
        }
    }
    claims
}

fn bunfig(text: &str) -> Vec<Claim> {
    let install = &parse_toml(text).unwrap_or_default()["install"];
    let scopes = members(&install["scopes"]).map(|(scope, value)| (Some(scope.as_str()), value));
    let settings = scopes.chain([(None, &install["registry"])]);
    settings.filter_map(|(scope, value)| registry(scope, value.as_str().or(value["url"].as_str())?)).collect()
}

fn uv_toml(text: &str) -> Vec<Claim> {
    let table = serde_json::json!({"tool": {"uv": parse_toml(text).unwrap_or_default()}});
    let every = Requirement { ecosystem: Ecosystem::Python, name: ANY.into(), detail: String::new() };
    in_project(&table, &[every])
}

fn pip_conf(text: &str) -> Vec<Claim> {
    let mut search = Search::default();
    // A value goes on over the indented lines that follow it.
    for found in pattern!(r"(?m)^[ \t]*([\w-]+)[ \t]*[=:](.*(?:\n[ \t]+\w+://.*)*)").captures_iter(text) {
        search.note(&found[1], &found[2]);
    }
    Vec::from_iter(search.claim(Ecosystem::Python, [ANY]))
}

/// Pipenv takes a package from the source that it names, and any other from the first.
fn pipfile(text: &str) -> Vec<Claim> {
    let table = parse_toml(text).unwrap_or_default();
    let index = |source: &Value| Index::new(source["name"].as_str(), source["url"].as_str());
    let by_name =
        BTreeMap::from_iter(items(&table["source"]).map(|source| (source["name"].as_str(), source)));
    let packages = members(&table["packages"]).chain(members(&table["dev-packages"]));
    let sourced = packages.filter_map(|(package, wanted)| {
        let index = match wanted["index"].as_str() {
            Some(name) => {
                by_name.get(&Some(name)).map_or(Index::new(Some(name), None), |source| index(source))
            }
            None => index(items(&table["source"]).next()?),
        };
        Some((index, package.as_str()))
    });
    pinned(Ecosystem::Python, sourced)
}

/// The list under `pip:` can hold pip's own options.
fn conda_environment(text: &str) -> Vec<Claim> {
    let mut search = Search::default();
    for found in pattern!(r#"(?m)^[ \t]*-[ \t]+["']?(-[if]|--[a-z-]+)[ \t=]+(\S+)"#).captures_iter(text) {
        search.note(&found[1], &found[2]);
    }
    Vec::from_iter(search.claim(Ecosystem::Python, [ANY]))
}

/// The indexes that shell text sets for its install lines, by a variable or with `config set`.
pub(crate) fn in_shell(text: &str, ecosystem: Ecosystem) -> Search {
    let setting = match ecosystem {
        Ecosystem::Python => pattern!(
            r#"(?:\bPIP_|\bUV_|config set (?:global|install)\.)([\w-]+)[= ]["']?((?:[\w.-]+=)?(?:\w+://|\$)[^\s"';]+)"#
        ),
        Ecosystem::Node => {
            pattern!(r#"(?i)(?:\bnpm_config_|npm (?:config )?set )(registry)[= ]["']?([^\s"';]+)"#)
        }
    };
    let mut search = Search::default();
    for found in setting.captures_iter(text) {
        search.note(&found[1], &found[2]);
    }
    search
}

/// A list's items, or a value that stands alone.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    all.iter().filter(|item| !item.is_null())
}
