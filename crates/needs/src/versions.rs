//! The least versions of Python and Node that a skill states in prose.

use serde::{Deserialize, Serialize};
use skillcell_format::pattern;

/// What the instructions ask for. It is advice: a run goes ahead with an older interpreter if no newer one can be had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeastVersions {
    /// The minor version of Python 3.
    pub python: Option<u32>,
    /// The major version of Node.
    pub node: Option<u32>,
}

impl LeastVersions {
    /// Where the text states several, the highest meets them all.
    pub(crate) fn stated_in<'a>(lines: impl Iterator<Item = &'a str>) -> Self {
        let statement = pattern!(
            r"(?i)(requires?|needs?|at least|minimum:?)?[\s*`]*\b(python|node)(?:\.?js)?[\s*`:(|]*(?:version:?\s*)?(>=|≥)?\s*v?(\d+)(?:\.(\d+))?(?:\.[\dx]+)?[*`]*(\s?\+| (?:or|and) (?:higher|newer|later|above|greater|up)| is required)?"
        );
        let mut least = Self::default();
        let names_one = |line: &&str| line.len() < 2000 && (line.contains("ython") || line.contains("ode"));
        for line in lines.filter(names_one) {
            if pattern!(r"(?i)not (yet )?(support|compatible|work)|incompatible|unsupported").is_match(line) {
                continue;
            }
            for found in statement.captures_iter(line) {
                let number = |group| found.get(group).and_then(|digits| digits.as_str().parse::<u32>().ok());
                if [1, 3, 6].iter().all(|group| found.get(*group).is_none()) {
                    continue;
                }
                if found[2].eq_ignore_ascii_case("node") {
                    least.node = least.node.max(number(4).filter(|major| (10..40).contains(major)));
                } else if number(4) == Some(3) {
                    least.python = least.python.max(number(5).filter(|minor| *minor < 30));
                }
            }
        }
        least
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stated_least_version_counts() {
        for (text, python, node) in [
            ("Needs **Python 3.12+** and Node.js >= 22", Some(12), Some(22)),
            ("| Python | ≥ 3.10 |\r\n- `node` v20 or later", Some(10), Some(20)),
            ("requires python 3.11; Python 3.9+ has the rest", Some(11), None),
            ("Python 3.13+ is not supported", None, None),
            ("Tested on Python 3.12 with node 22, and a graph of 30+ nodes", None, None),
        ] {
            assert_eq!(LeastVersions::stated_in(text.lines()), LeastVersions { python, node }, "{text}");
        }
    }
}
