//! Makes uv keep to an environment's routes.
//!
//! uv ties a package to an index only if a `pyproject.toml` lists it as a direct dependency. So any other package
//! with a route is given a constraint that no version meets, and is listed only once uv says that it needs it.

use std::collections::{BTreeMap, BTreeSet};

use skillcell_sandbox::Spec;
use toml::{Table, Value};

use super::index::{self, OwnIndex};
use super::routes::Routes;
use crate::needs::claim::{ANY, normal_address};
use crate::needs::{Ecosystem, Requirement};
use crate::text::pattern;

const NO_VERSION: &str = "<0";

/// The routes of one environment, in terms of the user's indexes.
pub(super) struct Steering {
    /// By package. Each index has a name.
    pinned: BTreeMap<String, OwnIndex>,
    routes: Routes,
}

impl Steering {
    /// Also has the sandbox search the routes' first indexes before any other.
    pub fn new(routes: &Routes, spec: &mut Spec, config: &mut Table) -> Self {
        let mut own = index::defined(spec, config);
        if own.iter().all(|index| index.is_default && index.url == own[0].url) {
            // There is nowhere else that a package could come from.
            own.clear();
        }
        for (number, index) in own.iter_mut().enumerate() {
            index.name.get_or_insert_with(|| format!("skillcell-{number}"));
        }
        let find = |address: &String| own.iter().find(|index| normal_address(&index.url) == *address);
        let first = Vec::from_iter(routes.first.iter().filter_map(find));
        if !first.is_empty() {
            // Under its own name it would replace the user's definition, and the public index would become the default.
            let named = first.iter().map(|index| match &index.name {
                Some(name) if !index.is_default => format!("{name}={}", index.url),
                _ => index.url.clone(),
            });
            let all = Vec::from_iter(named.chain(spec.env.get("UV_INDEX").cloned()));
            spec.set("UV_INDEX", all.join(" "));
            config.insert("index-strategy".into(), "first-index".into());
        }
        let pinned = routes
            .pinned
            .iter()
            .filter_map(|(package, address)| Some((package.clone(), find(address)?.clone())));
        Self { pinned: pinned.collect(), routes: routes.clone() }
    }

    /// Those of these packages that have an index of their own.
    pub fn pinned_among(&self, packages: &[Requirement]) -> Vec<Requirement> {
        packages.iter().filter(|package| self.pinned.contains_key(&package.name)).cloned().collect()
    }

    /// `pins`, with every package shut out that has a route and is not `listed`.
    pub fn constraints(&self, pins: &[Requirement], listed: &[Requirement]) -> Vec<Requirement> {
        let unlisted = self.pinned.keys().filter(|name| listed.iter().all(|package| package.name != **name));
        let shut: BTreeSet<&String> =
            unlisted.chain(self.routes.refused.keys()).filter(|name| *name != ANY).collect();
        let others = pins.iter().filter(|pin| !shut.contains(&pin.name)).cloned();
        let shut_out = shut
            .iter()
            .filter_map(|name| Requirement::parse(Ecosystem::Python, &format!("{name}{NO_VERSION}")).ok());
        others.chain(shut_out).collect()
    }

    /// The pinned packages that uv missed, by what it said, and that are not `listed` yet.
    pub fn missed(&self, said: &str, listed: &[Requirement]) -> Vec<Requirement> {
        let is_new = |name: &&str| {
            self.pinned.contains_key(*name)
                && self.routes.refusal(name).is_none()
                && listed.iter().all(|package| package.name != *name)
        };
        shut_out_in(said)
            .filter(is_new)
            .filter_map(|name| Requirement::parse(Ecosystem::Python, name).ok())
            .collect()
    }

    /// What uv said, or the real reason if that was a refused package.
    pub fn explain(&self, said: String) -> String {
        let refusal = shut_out_in(&said).find_map(|name| Some((name, self.routes.refusal(name)?)));
        match refusal {
            Some((name, reason)) => {
                format!("No solution found, since another package needs `{name}`. {reason}")
            }
            None => said,
        }
    }

    /// A `pyproject.toml` that takes each listed package from its index, or from the wheel in `built` that was made of it.
    pub fn project(&self, listed: &[Requirement], built: &BTreeMap<String, String>) -> String {
        let (mut sources, mut indexes) = (Table::new(), BTreeMap::new());
        for (package, index) in listed.iter().filter_map(|package| self.pinned.get_key_value(&package.name)) {
            let (name, url) = (index.name.clone().unwrap_or_default(), index.url.clone());
            let source = built.get(package).map_or(("index", &name), |wheel| ("path", wheel));
            sources.insert(
                package.clone(),
                Table::from_iter([(source.0.into(), source.1.as_str().into())]).into(),
            );
            let mut definition = index.settings.clone();
            definition.remove("default");
            definition.extend([
                ("name".into(), name.as_str().into()),
                ("url".into(), url.into()),
                ("explicit".into(), true.into()),
            ]);
            indexes.insert(name, Value::from(definition));
        }
        let (dependencies, indexes) =
            (Vec::from_iter(listed.iter().map(Requirement::text)), Vec::from_iter(indexes.into_values()));
        let project = toml::toml! {
            [project]
            name = "skillcell-environment"
            version = "0"
            dependencies = dependencies
            [tool.uv]
            sources = sources
            index = indexes
        };
        project.to_string()
    }
}

fn shut_out_in(said: &str) -> impl Iterator<Item = &str> {
    let constraint = pattern!(r"([a-z0-9][a-z0-9-]*)(?:\[[^\]]*\])?(?:\{[^}]*\})?<0(?:[^\w.]|\.\s|\.?$)");
    constraint.captures_iter(said).filter_map(|found| Some(found.get(1)?.as_str()))
}
