//! Pythons from conda-forge: for a machine that has none that fits, and for packages that turn out to need another.

use super::build::{Builder, Environment, words};
use super::interpreter::{Program, Python};
use super::programs::{Provided, Recipe, pythons_to_provide};
use super::uv::{PipCall, Uv};
use crate::error::{Error, ErrorCode, Result};
use crate::needs::Wanted;
use crate::text::pattern;

impl Builder<'_> {
    /// One that is installed already is better than one that would be a little newer.
    pub(super) async fn best_provided_python(&self, wanted: &Wanted) -> Result<Python> {
        let minors = self.minors_for(wanted);
        let is_locked = |minor: &&u32| wanted.locked_python == Some(format!("3.{minor}"));
        if let Some(minor) = minors.iter().find(is_locked) {
            return self.provide_python(*minor).await;
        }
        match (self.installed_pythons(&minors)?.into_iter().next(), minors.first()) {
            (Some(python), _) => Ok(python),
            (None, Some(minor)) => self.provide_python(*minor).await,
            (None, None) => Err(self.missing("python3")),
        }
    }

    /// Like [`Builder::python`]. If the packages do not suit any of these interpreters, and another has been approved, it takes
    /// the first that they resolve for.
    pub(super) async fn python_or_another(
        &self,
        pythons: &[Python],
        wanted: &Wanted,
    ) -> Result<(Python, Environment)> {
        if self.programs.provides("python").is_none() || wanted.packages().next().is_none() {
            return self.python(pythons, wanted).await;
        }
        let mut others = self.minors_for(wanted);
        others.retain(|minor| pythons.iter().all(|python| python.minor != *minor));
        let at_hand = [pythons.to_vec(), self.installed_pythons(&others)?].concat();
        others.retain(|minor| at_hand.iter().all(|python| python.minor != *minor));
        let error = match self.python(&at_hand, wanted).await {
            Err(error) if may_be_about_the_version(&error) => error,
            built => return built,
        };
        for minor in others {
            if self.resolves_for(minor, &at_hand[0], wanted).await? {
                return self.python(&[self.provide_python(minor).await?], wanted).await;
            }
        }
        Err(error)
    }

    fn minors_for(&self, wanted: &Wanted) -> Vec<u32> {
        pythons_to_provide(wanted, self.programs)
    }

    fn installed_pythons(&self, minors: &[u32]) -> Result<Vec<Python>> {
        let mut pythons = Vec::new();
        for minor in minors {
            pythons
                .extend(self.installed(&Recipe::python(*minor))?.map(|provided| python_in(provided, *minor)));
        }
        Ok(pythons)
    }

    async fn provide_python(&self, minor: u32) -> Result<Python> {
        self.provide(&Recipe::python(minor)).await.map(|provided| python_in(provided, minor))
    }

    /// uv can resolve for a version of Python that is not there, with the help of any other.
    async fn resolves_for(&self, minor: u32, any: &Python, wanted: &Wanted) -> Result<bool> {
        let uv = Uv::get(self, std::slice::from_ref(any), wanted).await?;
        let command = words([
            "compile",
            "--python",
            &any.program.path.to_string_lossy(),
            &format!("--python-version=3.{minor}"),
        ]);
        let (packages, pins) = (Vec::from_iter(wanted.required.iter().cloned()), wanted.python_pins());
        let call = PipCall {
            command,
            python: any,
            packages: &packages,
            pins: &pins,
            built: Default::default(),
            config: Default::default(),
            folders: &[],
        };
        Ok(uv.pip(call).await?.is_ok())
    }
}

fn python_in(provided: Provided, minor: u32) -> Python {
    Python::elsewhere(Program::provided(provided, &format!("bin/python3.{minor}")), minor)
}

fn may_be_about_the_version(error: &Error) -> bool {
    error.code == ErrorCode::EnvironmentFailed
        && pattern!(r"Python version|[rR]equires? Python|Python (ABI|implementation) tag|from source failed")
            .is_match(&error.message)
}
