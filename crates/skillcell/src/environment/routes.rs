//! Compares a skill's claims about indexes with the user's own settings, and so decides where each package may come from.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use super::index::{self, OwnIndex};
use super::{Finder, public_index};
use crate::error::{Error, ErrorCode, Result};
use crate::needs::claim::{ANY, Binding, Claim, Index, normal_address};
use crate::needs::{Ecosystem, Requirement, Selection, Wanted};
pub(crate) use crate::needs::{Routes, how_to_define};

fn add_claim(routes: &mut Routes, claim: &Claim, own: &OwnIndexes<'_>) {
    let Some(claim) = &own.private_part(claim) else { return };
    if claim.ecosystem == Ecosystem::Node {
        return add_node_claim(routes, claim, own);
    }
    let Some(addresses) = own.for_python(claim) else {
        let reason = reason(claim);
        return routes.refused.extend(claim.packages.iter().map(|package| (package.clone(), reason.clone())));
    };
    if claim.binding != Binding::Extra {
        for package in claim.packages.iter().filter(|package| *package != ANY) {
            routes.pinned.entry(package.clone()).or_insert_with(|| addresses[0].clone());
        }
    }
    if claim.binding != Binding::Pinned {
        routes.first.extend(addresses);
    }
}

/// npm takes each package from one registry, so there is nothing to steer.
fn add_node_claim(routes: &mut Routes, claim: &Claim, own: &OwnIndexes<'_>) {
    let reason = reason(claim);
    for package in &claim.packages {
        match own.for_node(claim, package) {
            Some(address) => routes.pinned.insert(package.clone(), address),
            None => routes.refused.insert(package.clone(), reason.clone()),
        };
    }
}

/// The indexes that the user's own settings define.
pub(crate) struct OwnIndexes<'a> {
    finder: &'a Finder<'a>,
    /// The hosts of Python's and of Node's public index, each found when it is first needed.
    public: [OnceCell<Option<String>>; 2],
    python: Vec<OwnIndex>,
    /// By `@scope`, and the default one under an empty name.
    node: BTreeMap<String, String>,
}

impl<'a> OwnIndexes<'a> {
    pub fn read(finder: &'a Finder<'a>) -> Result<Self> {
        let host = finder.host;
        let (spec, config) = index::for_python(host)?;
        let node = finder.program("node");
        let node = index::registries(host, node.as_ref().map_or("/usr".as_ref(), |node| node.prefix()));
        Ok(Self { finder, public: Default::default(), python: index::defined(&spec, &config), node })
    }

    pub fn meet(&self, claim: &Claim) -> bool {
        let Some(claim) = &self.private_part(claim) else { return true };
        match claim.ecosystem {
            Ecosystem::Python => self.for_python(claim).is_some(),
            Ecosystem::Node => claim.packages.iter().all(|package| self.for_node(claim, package).is_some()),
        }
    }

    /// The claim without the public index, for which the user's own default stands. `None` if it names no other.
    fn private_part(&self, claim: &Claim) -> Option<Claim> {
        let public = &self.public[usize::from(claim.ecosystem == Ecosystem::Node)];
        let is_public =
            |host| *public.get_or_init(|| public_index::host(self.finder, claim.ecosystem)) == Some(host);
        let mut claim = claim.clone();
        claim
            .indexes
            .retain(|index| !index.address.as_deref().and_then(public_index::host_of).is_some_and(is_public));
        (!claim.indexes.is_empty()).then_some(claim)
    }

    /// One address or more, or else `None`.
    fn for_python(&self, claim: &Claim) -> Option<Vec<String>> {
        let mut found =
            claim.indexes.iter().map(|index| self.find(index).map(|own| normal_address(&own.url)));
        match claim.binding {
            Binding::Pinned | Binding::Replacing => found.find_map(|address| Some(vec![address?])),
            // Any of them may be the one with the private package.
            Binding::Extra => found.collect(),
        }
    }

    /// By its address, or else by its name, as for the user's mirror of it. A name alone does not make the user's
    /// default index stand for another address.
    fn find(&self, index: &Index) -> Option<&OwnIndex> {
        let has_address = |own: &&OwnIndex| index.address == Some(normal_address(&own.url));
        let has_name = |own: &&OwnIndex| {
            let names = own.name.as_ref().zip(index.name.as_ref());
            names.is_some_and(|(own, name)| own.eq_ignore_ascii_case(name))
                && !(own.is_default && index.address.is_some())
        };
        self.python.iter().find(has_address).or_else(|| self.python.iter().find(has_name))
    }

    /// The registry that npm would use, if it is the claim's or the user's choice for that very scope.
    fn for_node(&self, claim: &Claim, package: &str) -> Option<String> {
        if let Some(address) = package.split_once('/').and_then(|(scope, _)| self.node.get(scope)) {
            return Some(normal_address(address));
        }
        let address = normal_address(self.node.get("")?);
        claim.indexes.iter().any(|index| index.address.as_ref() == Some(&address)).then_some(address)
    }
}

/// The selection with its routes, and the optional packages that they leave out. A required one is an error.
pub(super) fn route(
    finder: &Finder<'_>,
    selection: &Selection,
) -> Result<(Selection, Vec<(Requirement, String)>)> {
    let (mut selection, mut left_out, mut own) = (selection.clone(), Vec::new(), None);
    for wanted in [&mut selection.python, &mut selection.node].into_iter().chain(selection.apart.values_mut())
    {
        for claim in &wanted.claims {
            let own = match &own {
                Some(own) => own,
                None => own.insert(OwnIndexes::read(finder)?),
            };
            add_claim(&mut wanted.routes, claim, own);
        }
        left_out.extend(take_out_refused(wanted)?);
    }
    Ok((selection, left_out))
}

fn take_out_refused(wanted: &mut Wanted) -> Result<Vec<(Requirement, String)>> {
    let refusal =
        |package: &Requirement| Some((package.clone(), wanted.routes.refusal(&package.name)?.clone()));
    if let Some((package, reason)) = wanted.required.iter().find_map(refusal) {
        return Err(Error::new(
            ErrorCode::EnvironmentFailed,
            format!("`{package}` cannot be installed. {reason}"),
            how_to_define(package.ecosystem),
        ));
    }
    let left_out: Vec<_> = wanted.optional.iter().filter_map(refusal).collect();
    for (package, _) in &left_out {
        wanted.optional.remove(package);
    }
    Ok(left_out)
}

fn reason(claim: &Claim) -> String {
    format!(
        "{} takes {}, which your own settings do not define. A package of that name on another index could be anybody's.",
        claim.source,
        claim.summary()
    )
}
