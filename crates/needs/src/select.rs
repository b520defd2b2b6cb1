//! Chooses the packages and programs for one run: what its code can reach, and not what only other code uses.

use std::collections::{BTreeMap, BTreeSet};

use skillcell_format::{RelPath, is_manifest_name, is_outside};

use crate::claim::{ANY, Claim};
use crate::declared::Group;
use crate::resolve::Unit;
use crate::runner::Runner;
use crate::{Context, Demand, Ecosystem, Needs, ProgramSpec, Requirement, Selection, Wanted, tables};

/// The code that a run starts with.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    Bundled(&'a RelPath),
    /// A workspace script or a command line. `read` gives a file by its path from the code's own folder.
    Foreign {
        runner: &'a Runner,
        text: &'a str,
        read: crate::foreign::Read<'a>,
    },
    /// Code that is not known yet.
    Anything,
}

/// Whether a run gets the packages that neither its skill nor its caller lists: that of a well-known command, those that a
/// command line would fetch, and those of the user's project. A run whose grant lacks them goes without.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Implied {
    Included,
    LeftOut,
}

/// What a caller adds to the skill's own packages.
#[derive(Clone, Copy)]
struct Additions<'a> {
    extras: &'a [Requirement],
    implied: Implied,
}

/// Files of the skill, each with whether it is always loaded.
type Reached<'a> = BTreeMap<&'a RelPath, (&'a Unit, bool)>;

/// The code that one run can reach, and the declarations that hold for it.
struct Scope<'a> {
    units: Vec<&'a Unit>,
    /// What the caller, the command line, the configuration and the script's own block ask for, in that order.
    explicit: Vec<&'a Group>,
    /// The nearest first, and those of the user's project before the skill's. A script with a block of its own has none.
    manifests: Vec<&'a Group>,
    /// The packages of well-known commands that the code starts.
    tools: &'a Group,
    own_block: Option<&'a Group>,
    is_bundled: bool,
}

impl Scope<'_> {
    /// The PEP 723 blocks of all the code.
    fn blocks(&self) -> impl Iterator<Item = &Group> {
        self.units.iter().filter_map(|unit| unit.inline.as_ref())
    }

    /// The packages that the run gets whatever it imports, each with whether it fails without it.
    fn named_keys(&self) -> impl Iterator<Item = (String, bool)> {
        let of_project = self.manifests.iter().filter(|group| group.is_inferred);
        let groups = self.explicit.iter().chain(of_project).chain([&self.tools]);
        groups.flat_map(|group| group.packages.iter().map(|package| (package.key(), !group.is_inferred)))
    }

    /// Adds the versions of Python, npm's lock, and the versions that hold for indirect packages.
    fn add_constraints(&self, selection: &mut Selection) {
        for group in self.explicit.iter().chain(&self.manifests) {
            selection.python.python.extend(group.python.clone());
            selection.programs.node_versions.extend(group.node.clone());
            selection.node.npm_lock = selection.node.npm_lock.take().or_else(|| group.npm_lock.clone());
        }
        // Only the nearest manifest's versions bind, since two may disagree.
        let has_python =
            |group: &&&Group| group.packages.iter().any(|package| package.ecosystem == Ecosystem::Python);
        let Some(nearest) = self.own_block.or(self.manifests.iter().find(has_python).copied()) else {
            return;
        };
        selection.python.exclude_newer = nearest.exclude_newer.clone();
        let stronger = self.explicit.iter().copied().chain(self.blocks());
        let overridden: BTreeSet<String> =
            stronger.flat_map(|group| &group.packages).map(Requirement::key).collect();
        let pins = nearest.packages.iter().chain(&nearest.pins).filter(|pin| {
            !overridden.contains(&pin.key()) && !pin.detail.starts_with('[') && !pin.detail.is_empty()
        });
        selection.python.pins.extend(pins.cloned());
        // A block's constraints hold for its own packages too, unless the caller or the configuration names those.
        let is_replaced = |pin: &Requirement| {
            let others = self.explicit.iter().filter(|group| !is_among(group, self.own_block.as_slice()));
            others.flat_map(|group| &group.packages).any(|package| package.key() == pin.key())
        };
        selection.python.pins.extend(
            self.own_block.iter().flat_map(|block| &block.pins).filter(|pin| !is_replaced(pin)).cloned(),
        );
    }

    /// Holds a package below the release that dropped something which the code must import, unless the caller names it.
    fn add_bounds(&self, selection: &mut Selection, bounds: impl Iterator<Item = Requirement>) {
        let of_caller = self.explicit.iter().filter(|group| !is_among(group, self.own_block.as_slice()));
        let named = BTreeSet::from_iter(of_caller.flat_map(|group| &group.packages).map(Requirement::key));
        selection.python.pins.extend(bounds.filter(|bound| !named.contains(&bound.key())));
    }

    fn add_refusals(&self, selection: &mut Selection) {
        if let Some(block) = self.own_block {
            selection.refused.extend(block.refused.clone());
        }
        for group in &self.manifests {
            selection.ignored.extend(group.refused.iter().map(|line| (line.clone(), group.source.clone())));
        }
        for group in self.own_block.iter().chain(&self.manifests) {
            selection.ignored.extend(group.unheeded.iter().map(|line| (line.clone(), group.source.clone())));
        }
    }
}

/// Whether this very group is in the list. An equal one from elsewhere does not count.
fn is_among(group: &Group, groups: &[&Group]) -> bool {
    groups.iter().any(|other| std::ptr::eq(*other, group))
}

impl Needs {
    /// `context` is `None` for a command with no skill. `extras` override the skill's own versions.
    pub fn select(
        &self,
        context: Option<Context<'_>>,
        entry: Entry<'_>,
        extras: &[Requirement],
        implied: Implied,
    ) -> Selection {
        let added = Additions { extras, implied };
        let mut start = match entry {
            Entry::Bundled(path) => Unit::starting(path),
            Entry::Foreign { runner, text, read } => self.foreign(context, runner, text, read),
            Entry::Anything => Unit { opaque: true, ..Unit::default() },
        };
        if implied == Implied::LeftOut {
            (start.fetched, start.project) = Default::default();
        }
        let script = match entry {
            Entry::Bundled(path) => Some(path),
            // A command that starts one bundled script is as good as running that script.
            Entry::Foreign { runner: Runner::Bash, .. }
                if start.files.len() == 1
                    && start.packages.is_empty()
                    && !start.opaque
                    && start.inline.is_none() =>
            {
                start.files.keys().next()
            }
            _ => None,
        };
        let mut selection = match script {
            Some(script) => {
                let start = Unit { files: Unit::starting(script).files, ..start.clone() };
                self.choose(&start, Some(script), added)
            }
            None => self.choose(&start, None, added),
        };
        self.set_apart(&mut selection, &start, script, added);
        if matches!(entry, Entry::Anything) {
            self.programs.add_named(&mut selection.programs);
        }
        selection.add_interpreters();
        selection.ask_for(&self.programs.configured);
        selection
    }

    /// A script that is started on the way keeps its own versions, in an environment of its own if need be.
    fn set_apart(
        &self,
        selection: &mut Selection,
        start: &Unit,
        script: Option<&RelPath>,
        added: Additions<'_>,
    ) {
        let declares = |path: &RelPath, unit: &Unit| {
            unit.inline.is_some()
                || self
                    .manifests(Some(path.folder()))
                    .iter()
                    .any(|group| group.folder.as_deref() == Some(path.folder()))
        };
        for (path, _) in self.reach(start).1.into_iter().filter(|(path, (unit, _))| {
            Some(*path) != script && path.extension() == "py" && declares(path, unit)
        }) {
            let own = self.choose(&Unit::starting(path), Some(path), added).python;
            let differs = |package: &Requirement| {
                !package.detail.is_empty() && !selection.python.packages().any(|other| other == package)
            };
            if own.required.iter().any(differs) {
                selection.apart.insert(path.clone(), own);
            }
        }
    }

    /// `script` is the bundled script that `start` starts, if it is one.
    fn choose(&self, start: &Unit, script: Option<&RelPath>, added: Additions<'_>) -> Selection {
        let (mut keys, reached) = self.reach(start);
        let units = Vec::from_iter([(start, true)].into_iter().chain(reached.into_values()));
        let own_unit = script.map_or(Some(start), |script| self.scripts.get(script));
        let own_block = own_unit.and_then(|unit| unit.inline.as_ref());
        let (folder, extras) = (script.map(RelPath::folder), Group::named("", added.extras.to_vec()));
        let mut tools = Group { is_inferred: true, ..Group::default() };
        if added.implied == Implied::Included {
            tools.packages.extend(units.iter().flat_map(|(unit, _)| &unit.tools).cloned());
        }
        let scope = Scope {
            units: units.iter().map(|(unit, _)| *unit).collect(),
            explicit: [&extras, &start.fetched]
                .into_iter()
                .chain(self.groups.first())
                .chain(own_block)
                .collect(),
            manifests: match own_block {
                Some(_) => Vec::new(),
                None => start.project.iter().chain(self.manifests(folder)).collect(),
            },
            tools: &tools,
            own_block,
            is_bundled: script.is_some(),
        };
        for (key, is_required) in scope.named_keys() {
            *keys.entry(key).or_default() |= is_required;
        }
        let programs =
            self.programs.select(units.iter().map(|(unit, always)| (&unit.programs, *always)), &keys);
        for key in self.likely_packages(&scope, &keys) {
            keys.entry(key).or_default();
        }
        keys.retain(|key, _| !self.is_overruled_guess(key, &extras.packages));

        let is_added_to = !start.fetched.packages.is_empty() || !start.project.is_empty();
        let mut selection = Selection {
            bun: keys.remove("npm:bun").is_some() || scope.units.iter().any(|unit| unit.bun),
            programs,
            has_extras: !extras.packages.is_empty() || start.inline.is_some() || is_added_to,
            has_implied: is_added_to || !tools.packages.is_empty(),
            uv: scope.units.iter().any(|unit| unit.uv),
            other_commands: scope.units.iter().flat_map(|unit| &unit.other_commands).cloned().collect(),
            ..Selection::default()
        };
        self.add_with_versions(&mut selection, &scope, &keys);
        scope.add_constraints(&mut selection);
        let certain = units.iter().filter(|(_, always)| *always);
        scope.add_bounds(&mut selection, certain.flat_map(|(unit, _)| &unit.bounds).cloned());
        scope.add_refusals(&mut selection);
        for wanted in [&mut selection.python, &mut selection.node] {
            wanted.fallback = self.fallback(wanted, &scope);
        }
        if let Some(minor) = own_unit.and_then(|unit| unit.python_below) {
            selection.python.python.insert(format!("<3.{minor}"));
        }
        let in_force =
            Vec::from_iter(scope.blocks().chain(scope.manifests.iter().copied()).chain([&start.fetched]));
        let above = self.manifests(folder);
        selection.python.claims = self.claims_for(&selection.python, &in_force, &above);
        selection.node.claims = self.claims_for(&selection.node, &in_force, &above);
        selection
    }

    /// Whether only our table chose this package, and the caller names another for the same module.
    fn is_overruled_guess(&self, key: &str, extras: &[Requirement]) -> bool {
        let names = |group: &Group| group.packages.iter().any(|package| package.key() == key);
        extras.iter().any(|extra| tables::are_rivals(key, &extra.key()))
            && !extras.iter().any(|extra| extra.key() == key)
            && self.all_groups().all(|group| group.is_inferred || !names(group))
    }

    /// An install line stands in for a manifest. And what the caller adds comes before all else, so that it can mend it.
    fn fallback(
        &self,
        wanted: &Wanted,
        scope: &Scope<'_>,
    ) -> Option<(BTreeSet<Requirement>, BTreeSet<Requirement>)> {
        let ecosystem = wanted.packages().next()?.ecosystem;
        let named_by = |group: &Group, package: &Requirement| {
            group.packages.iter().any(|own| own.key() == package.key())
        };
        let lines = Vec::from_iter(
            self.groups.iter().skip(1).filter(|group| group.folder.is_none() && !group.is_inferred),
        );
        let is_mended = scope.explicit[0].packages.iter().any(|package| package.ecosystem == ecosystem);
        let has_line = scope.manifests.iter().any(|manifest| {
            wanted.required.iter().any(|package| {
                named_by(manifest, package) && lines.iter().any(|line| named_by(line, package))
            })
        });
        let (mut required, mut optional) = (BTreeSet::new(), BTreeSet::new());
        for package in wanted.packages() {
            if scope
                .explicit
                .iter()
                .take(if is_mended { 1 } else { usize::MAX })
                .any(|group| !group.is_inferred && named_by(group, package))
            {
                required.insert(package.clone());
                continue;
            }
            let on_line = lines.iter().flat_map(|line| &line.packages).find(|own| own.key() == package.key());
            let list =
                if wanted.required.contains(package) && !is_mended { &mut required } else { &mut optional };
            list.insert(on_line.cloned().unwrap_or_else(|| package.bare()));
        }
        if is_mended || has_line {
            return Some((required, optional));
        }
        // Many mirrors do not say when a release was made, and then no release is old enough.
        wanted.exclude_newer.as_ref().map(|_| (wanted.required.clone(), wanted.optional.clone()))
    }

    /// The keys of packages that the run may need besides those that it is known to use.
    fn likely_packages(&self, scope: &Scope<'_>, used: &BTreeMap<String, bool>) -> Vec<String> {
        let unexplained =
            scope.units.iter().any(|unit| !unit.unknown.is_empty() || !unit.other_commands.is_empty());
        // Where the code cannot be followed, it could reach any script.
        let lend = scope.own_block.is_none() && scope.units.iter().any(|unit| unit.opaque);
        let all_units = self.scripts.values().chain(self.samples.values());
        let imported: BTreeSet<&String> = all_units.flat_map(|unit| unit.packages.keys()).collect();
        let mut likely = Vec::new();
        for group in &self.groups {
            let declared = is_among(group, &scope.manifests);
            let is_central = !is_outside(&group.source)
                && (group.folder.is_some()
                    || !group.source.ends_with(".md")
                    || is_manifest_name(&group.source));
            let is_lent = !scope.is_bundled && declared || lend && is_central;
            // A package that nothing imports is a plug-in, a program, or a module under a name that we do not know.
            let goes_along = declared
                || unexplained && is_central
                || is_central
                    && group.folder.is_none()
                    && group.packages.iter().any(|package| used.contains_key(&package.key()));
            let wanted = group
                .packages
                .iter()
                .filter(|package| !tables::is_heavy(package.ecosystem, &package.name))
                .map(Requirement::key);
            likely.extend(wanted.filter(|key| is_lent || goes_along && !imported.contains(key)));
        }
        likely
    }

    /// Adds each package as the group with the most authority names it. The value says whether it is required.
    fn add_with_versions(&self, selection: &mut Selection, scope: &Scope<'_>, keys: &BTreeMap<String, bool>) {
        let in_force =
            scope.explicit.iter().copied().chain(scope.blocks()).chain(scope.manifests.iter().copied());
        let authority: Vec<&Group> = in_force.chain(self.all_groups()).chain([scope.tools]).collect();
        for (key, required) in keys {
            let is_it = |package: &Requirement| package.key() == *key;
            let Some(group) = authority.iter().find(|group| group.packages.iter().any(is_it)) else {
                continue;
            };
            let is_binding = group.folder.is_some() || is_among(group, &scope.explicit);
            for package in group.packages.iter().filter(|package| is_it(package)) {
                // A version in prose is worth a try, but the script does not stand or fall by it.
                let loosely = !is_binding && package.ecosystem == Ecosystem::Python;
                selection.add(package, *required && !loosely);
                if loosely {
                    selection.add(&package.bare(), *required);
                }
            }
        }
        for package in scope.units.iter().flat_map(|unit| &unit.with_extras) {
            if keys.contains_key(&package.key())
                && self.all_groups().any(|group| group.packages.contains(package))
            {
                selection.add(package, false);
            }
        }
    }

    /// The claims of the blocks and manifests in force hold for every package, direct or not. Those of install lines hold
    /// for the run's own packages, and so do those of other files unless one in force names the package itself.
    /// A block sets aside the manifests `above` its script, but their claims yield only to a claim of its own.
    fn claims_for(&self, wanted: &Wanted, in_force: &[&Group], above: &[&Group]) -> Vec<Claim> {
        let Some(ecosystem) = wanted.packages().next().map(|package| package.ecosystem) else {
            return Vec::new();
        };
        if self.use_own_index {
            let of_caller = in_force.iter().filter(|group| group.is_inferred).flat_map(|group| &group.claims);
            return of_caller.filter(|claim| claim.ecosystem == ecosystem).cloned().collect();
        }
        let names = |group: &Group, package: &Requirement| {
            group.packages.iter().any(|own| own.key() == package.key())
        };
        let narrow = |claim: &Claim, holds: &dyn Fn(&Requirement) -> bool| {
            let covered = wanted.packages().filter(|package| claim.covers(&package.name) && holds(package));
            Claim { packages: covered.map(|package| package.name.clone()).collect(), ..claim.clone() }
        };
        let mut claims = Vec::from_iter(in_force.iter().flat_map(|group| &group.claims).cloned());
        claims.extend(self.claims.iter().map(|claim| narrow(claim, &|_| true)));
        for group in self.all_groups().filter(|group| !is_among(group, in_force)) {
            // Settings for every package mean those of the manifests beside them.
            let is_beside = |package: &Requirement| {
                self.groups.iter().any(|other| other.folder == group.folder && names(other, package))
            };
            let is_overruled = |package: &Requirement| {
                if is_among(group, above) {
                    in_force.iter().flat_map(|own| &own.claims).any(|claim| claim.covers(&package.name))
                } else {
                    in_force.iter().any(|own| names(own, package))
                }
            };
            for claim in &group.claims {
                let is_meant = |package: &Requirement| {
                    !claim.packages.contains(ANY) || is_among(group, above) || is_beside(package)
                };
                claims.push(narrow(claim, &|package| !is_overruled(package) && is_meant(package)));
            }
        }
        claims.retain(|claim| claim.ecosystem == ecosystem && !claim.packages.is_empty());
        claims
    }

    /// The manifests in force, the nearest first: for a script those of its folder and above, and for other
    /// code those at the top or in `scripts`.
    fn manifests(&self, folder: Option<&str>) -> Vec<&Group> {
        let holds = |own: &str| match folder {
            Some(folder) => own.is_empty() || format!("{folder}/").starts_with(&format!("{own}/")),
            None => matches!(own, "" | "scripts"),
        };
        let mut manifests: Vec<&Group> =
            self.groups.iter().filter(|group| group.folder.as_deref().is_some_and(holds)).collect();
        manifests.sort_by_key(|group| std::cmp::Reverse(group.folder.as_ref().map(String::len)));
        manifests
    }

    /// The packages that `start` uses, by itself or through files of the skill, and those files.
    fn reach<'a>(&'a self, start: &'a Unit) -> (BTreeMap<String, bool>, Reached<'a>) {
        let (mut used, mut units) = (BTreeMap::<String, bool>::new(), BTreeMap::new());
        let mut seen = BTreeSet::new();
        let mut ahead = vec![(start, true)];
        while let Some((unit, always)) = ahead.pop() {
            for (key, required) in &unit.packages {
                *used.entry(key.clone()).or_default() |= always && *required;
            }
            // A script that another starts brings what its own block declares.
            for package in unit.inline.iter().flat_map(|group| &group.packages) {
                used.entry(package.key()).or_default();
            }
            let files = unit
                .files
                .iter()
                .map(|(file, required)| (file, always && *required))
                .filter(|step| seen.insert(*step));
            for (file, unit, always) in
                files.filter_map(|(file, always)| Some((file, self.scripts.get(file)?, always)))
            {
                units.entry(file).or_insert((unit, always)).1 |= always;
                ahead.push((unit, always));
            }
        }
        (used, units)
    }

    /// Stands for every run of the skill without extras, as far as programs and interpreters are concerned.
    pub fn all_programs(&self) -> Selection {
        let mut selection = self.select(None, Entry::Anything, &[], Implied::Included);
        for name in &self.programs.in_references {
            selection.programs.add(ProgramSpec::command(name), Demand::Possible);
        }
        for unit in self.scripts.values().chain(self.samples.values()) {
            let used = [("python", unit.programs.python), ("node", unit.programs.node), ("bun", unit.bun)];
            let interpreters = used.into_iter().filter(|(_, is_used)| *is_used).map(|(name, _)| name);
            let packages =
                Vec::from_iter(unit.packages.keys().cloned().chain(unit.tools.iter().map(Requirement::key)));
            for name in
                interpreters.chain(packages.iter().flat_map(|package| crate::programs::needed_by(package)))
            {
                selection.programs.add(ProgramSpec::command(name), Demand::Possible);
            }
        }
        for group in self.all_groups() {
            selection.python.python.extend(group.python.clone());
            selection.programs.node_versions.extend(group.node.clone());
            for package in &group.packages {
                selection.add(package, false);
            }
        }
        selection.add_interpreters();
        selection.programs.add_companions(true);
        selection
    }

    /// Every package that any run of the skill can install without extras, as a grant holds them.
    pub fn all_packages(&self) -> BTreeSet<String> {
        let all = self.all_groups().flat_map(|group| group.packages.iter().map(ToString::to_string));
        let units = || self.scripts.values().chain(self.samples.values());
        let tools = units().flat_map(|unit| &unit.tools).map(ToString::to_string);
        let bun = units().any(|unit| unit.bun);
        all.chain(tools).chain(bun.then(|| "npm:bun".to_owned())).collect()
    }
}
