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
