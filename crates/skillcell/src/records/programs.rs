//! How programs are shown to a person who is asked to approve them.

use std::collections::BTreeSet;

use crate::needs::ProgramSpec;

/// The programs among what a request or a grant lists as packages.
pub(crate) fn programs_among<'a>(packages: impl IntoIterator<Item = &'a String>) -> Vec<ProgramSpec> {
    packages.into_iter().filter_map(|text| ProgramSpec::prefixed(text)?.ok()).collect()
}

/// About how many MB these download. A package that is not in our table adds nothing.
pub(crate) fn megabytes(programs: &[ProgramSpec]) -> u32 {
    let rows = BTreeSet::from_iter(
        programs.iter().filter_map(ProgramSpec::known).map(|row| (row.name(), row.megabytes)),
    );
    rows.iter().map(|(_, megabytes)| megabytes).sum()
}

/// Such as `pandoc (conda-forge, about 35 MB)`. The commands of one program are named together.
pub(crate) fn describe(programs: &[ProgramSpec]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let firsts = programs.iter().filter(|program| seen.insert(program.key()));
    let describe = |first: &ProgramSpec| {
        let names =
            Vec::from_iter(programs.iter().filter(|other| other.key() == first.key()).map(ProgramSpec::name))
                .join(" and ");
        match first.known().and_then(|row| Some((row.source.as_ref()?.provider(), row.megabytes))) {
            Some((provider, megabytes)) => format!("{names} ({provider}, about {megabytes} MB)"),
            None => format!("{names} (conda-forge, size unknown)"),
        }
    };
    firsts.map(describe).collect()
}
