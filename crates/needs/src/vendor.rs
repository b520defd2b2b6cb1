//! Reads the needs that `SKILL.md` states in the frontmatter fields of particular agents.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::code::Code;
use crate::{Ecosystem, Requirement};

/// What the frontmatter states.
pub(crate) struct Stated {
    pub code: Code,
    /// The variables that it cannot do without.
    pub required_secrets: Vec<String>,
    /// For a program, others that would do as well.
    pub stand_ins: BTreeMap<String, Vec<String>>,
}

pub(crate) fn read(frontmatter: &Map<String, Value>) -> Stated {
    let (mut code, mut required, mut stand_ins) = (Code::default(), Vec::new(), BTreeMap::new());
    let top = Value::Object(frontmatter.clone());
    // The standard wants text in `metadata`, so some authors put JSON in it.
    let unwrap = |value: &Value| {
        value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
    };
    let metadata = unwrap(&top["metadata"]);
    let vendors =
        ["openclaw", "clawdbot", "clawdis", "moltbot", "hermes"].map(|vendor| unwrap(&metadata[vendor]));
    let mut packages = Vec::new();
    let mut add = |ecosystem, names: Vec<String>| {
        packages.extend(names.iter().filter_map(|name| Requirement::parse(ecosystem, name).ok()))
    };
    for fields in [&top, &metadata].into_iter().chain(&vendors) {
        let mut listed = fields["required_environment_variables"].clone();
        code.secrets.extend(names(&listed).into_iter().chain(names(&fields["primaryEnv"])));
        if let Some(items) = listed.as_array_mut() {
            items.retain(|item| item["optional"] != true);
        }
        required.extend(names(&listed));
        add(Ecosystem::Python, names(&fields["dependencies"]));
        for needs in [&fields["requires"], &fields["prerequisites"]] {
            let under = |keys: &[&str]| keys.iter().flat_map(|key| names(&needs[key])).collect::<Vec<_>>();
            code.starts.stated.extend(under(&["bins", "commands"]));
            let choices = under(&["anyBins"]);
            if let Some((first, others)) = choices.split_first() {
                code.starts.stated.insert(first.clone());
                stand_ins.insert(first.clone(), others.into());
            }
            required.extend(under(&["env", "env_vars"]));
            code.hosts.extend(under(&["hosts"]));
            add(Ecosystem::Python, under(&["pip", "python_packages"]));
            add(Ecosystem::Node, under(&["npm", "node_packages"]));
        }
        for step in fields["install"].as_array().into_iter().flatten() {
            match step["kind"].as_str() {
                Some("uv" | "pip") => add(Ecosystem::Python, names(&step["package"])),
                Some("node" | "npm") => add(Ecosystem::Node, names(&step["package"])),
                Some("apt" | "brew" | "conda") => {
                    let named = [names(&step["formula"]), names(&step["package"])].concat();
                    code.starts.note_packages(named.iter().map(String::as_str));
                }
                _ => {}
            }
        }
    }
    code.installs.push(packages);
    for field in ["description", "compatibility", "prerequisites"] {
        code.note_advice(top[field].as_str().unwrap_or_default());
    }
    code.secrets.extend(required.iter().cloned());
    for field in [&top["compatibility"], &top["prerequisites"], &metadata["compatibility"]] {
        code.starts.note_requirements(field.as_str().unwrap_or_default());
    }
    Stated { code, required_secrets: required, stand_ins }
}

/// One name, a list of names, or a list of objects with a `name`.
fn names(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => {
            text.split(", ").filter(|name| !name.is_empty() && !name.contains(' ')).map(Into::into).collect()
        }
        Value::Array(items) => items.iter().flat_map(names).collect(),
        Value::Object(_) => names(&value["name"]),
        _ => Vec::new(),
    }
}
