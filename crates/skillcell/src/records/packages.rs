//! The packages and programs of a request, as a person is shown them: each once, however many ways it is asked for.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

use super::ApprovalRequest;
use crate::needs::ProgramSpec;
use crate::text::pattern;

/// One package or program that an approval covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ListedPackage {
    /// Node's start with `npm:`. The commands of one program are named together.
    pub name: String,
    /// Each way in which it is asked for, such as `>=2`. It is empty if any version will do every time.
    pub versions: Vec<String>,
    /// Whether it is a program.
    pub is_program: bool,
    /// Whether this run installs it. Otherwise a later one may.
    pub is_needed_now: bool,
    /// Whether the skill's last grant lacked it.
    pub is_new: bool,
    /// For a program, where it comes from and how large it is.
    pub source: Option<String>,
}

impl ListedPackage {
    /// Those that the run installs come first.
    pub(crate) fn all_in(request: &ApprovalRequest) -> Vec<Self> {
        let (mut listed, mut places) = (Vec::<Self>::new(), HashMap::new());
        let new = request.changes.as_ref().map_or(&[][..], |changes| &changes.packages);
        for (number, text) in request.packages.iter().chain(&request.other_packages).enumerate() {
            let (key, package) = Self::of(text, number < request.packages.len(), new.contains(text));
            let place = *places.entry(key).or_insert(listed.len());
            match listed.get_mut(place) {
                Some(known) => known.add(package),
                None => listed.push(package),
            }
        }
        for package in &mut listed {
            if package.versions == [""] {
                package.versions.clear();
            }
        }
        listed
    }

    /// With what tells it from other packages.
    fn of(text: &str, is_needed_now: bool, is_new: bool) -> (String, Self) {
        let Some(Ok(program)) = ProgramSpec::prefixed(text) else {
            let end = pattern!(r"^(npm:@?)?[\w./-]*").find(text).map_or(0, |name| name.end());
            let (name, versions) = (text[..end].to_owned(), vec![text[end..].into()]);
            let key = if name.starts_with("npm:") {
                name.clone()
            } else {
                name.to_lowercase().replace(['_', '.'], "-")
            };
            return (key, Self { name, versions, is_program: false, is_needed_now, is_new, source: None });
        };
        let source =
            match program.known().and_then(|row| Some((row.source.as_ref()?.provider(), row.megabytes))) {
                Some((provider, megabytes)) => format!("{provider}, about {megabytes} MB"),
                None => "conda-forge, size unknown".into(),
            };
        let (name, versions, source) = (program.name(), Vec::new(), Some(source));
        (
            format!("program {}", program.key()),
            Self { name, versions, is_program: true, is_needed_now, is_new, source },
        )
    }

    fn add(&mut self, other: Self) {
        self.is_new |= other.is_new;
        if self.is_program && self.name.split(" and ").all(|name| name != other.name) {
            self.name = format!("{} and {}", self.name, other.name);
        }
        for version in other.versions {
            if !self.versions.contains(&version) {
                self.versions.push(version);
            }
        }
    }
}

impl fmt::Display for ListedPackage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut remarks, name) = (Vec::from_iter(self.source.clone()), &self.name);
        if let [only] = &self.versions[..] {
            write!(out, "{name}{only}")?;
        } else {
            out.write_str(name)?;
            let versions =
                self.versions.iter().map(|version| if version.is_empty() { "any" } else { version.trim() });
            remarks.extend(Some(Vec::from_iter(versions).join(" or ")).filter(|text| !text.is_empty()));
        }
        remarks.extend(self.is_new.then(|| "new".into()));
        if remarks.is_empty() { Ok(()) } else { write!(out, " ({})", remarks.join("; ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::ChangesSinceGrant;

    #[test]
    fn a_package_is_listed_once_with_every_version_that_is_asked_for() {
        let texts = |words: &str| words.split(' ').map(String::from).collect();
        let request = ApprovalRequest {
            packages: texts("pandas six==1.16 npm:@scope/a@2 program:pdftotext"),
            other_packages: texts("pandas>=2 program:pdftoppm npm:six numpy"),
            changes: Some(ChangesSinceGrant { packages: texts("pandas>=2"), ..Default::default() }),
            ..Default::default()
        };
        let listed = Vec::from_iter(ListedPackage::all_in(&request).iter().map(ToString::to_string));
        assert_eq!(listed[..3], ["pandas (any or >=2; new)", "six==1.16", "npm:@scope/a@2"]);
        assert!(listed[3].starts_with("pdftotext and pdftoppm (conda-forge, about "), "{listed:?}");
        assert_eq!(listed[4..], ["npm:six", "numpy"]);
    }
}
