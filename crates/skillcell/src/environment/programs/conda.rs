//! Programs from conda-forge, in a build that has the feature `conda`.

#[cfg(feature = "conda")]
pub(crate) use self::built::probe;
#[cfg(not(feature = "conda"))]
pub(crate) use self::left_out::probe;

#[cfg(feature = "conda")]
mod built {
    use std::collections::BTreeMap;
    use std::path::Path;

    use skillcell_conda::Order;

    use crate::cache::Shelf;
    use crate::config::Config;
    use crate::environment::Builder;
    use crate::environment::programs::condarc::settings;
    use crate::environment::programs::{Installed, Recipe};
    use crate::error::{Error, Result};
    use crate::host::Host;

    impl Builder<'_> {
        pub(in crate::environment::programs) async fn install_from_conda(
            &self,
            recipe: &Recipe,
            specs: &[String],
            folder: &Path,
            locked: Option<&BTreeMap<String, String>>,
        ) -> Result<Installed> {
            let (environments, cache) = (self.environments, &self.environments.cache);
            let (index, downloads) = (cache.hold(&cache.shelf(Shelf::Build).join("conda"))?, cache.stage()?);
            let order = Order {
                specs: specs.into(),
                architecture: self.finder.processor().architecture.clone(),
                locked: locked.cloned(),
                folder: folder.into(),
                prefix: recipe.inside.clone(),
                index_cache: index.path().into(),
                downloads: downloads.path().into(),
                progress: self.progress.clone(),
            };
            match skillcell_conda::install(settings(&environments.host, &environments.config)?, order).await {
                Ok(installed) => Ok(Installed { sha256: installed.sha256, commands: installed.commands }),
                Err(skillcell_conda::Error::Unsolvable(cause)) if locked.is_some() => {
                    Err(self.differs_from_lock(recipe, &cause))
                }
                Err(skillcell_conda::Error::Unsolvable(cause)) if recipe.commands.is_none() => {
                    let hint = Some("Correct the package's name or version.".into());
                    Err(Error { hint, ..self.not_installed(recipe, &cause) })
                }
                Err(cause) => Err(self.not_installed(recipe, &cause.to_string())),
            }
        }
    }

    /// Says why conda-forge cannot be reached, if that is so.
    pub(crate) async fn probe(host: &Host, config: &Config) -> Result<(), String> {
        let settings = settings(host, config).map_err(|error| error.message)?;
        settings.probe().await.map_err(|cause| crate::text::without_credentials(&cause.to_string()))
    }
}

#[cfg(not(feature = "conda"))]
mod left_out {
    use std::collections::BTreeMap;
    use std::path::Path;

    use crate::environment::Builder;
    use crate::environment::programs::providers::WITHOUT_CONDA;
    use crate::environment::programs::{Installed, Recipe};
    use crate::error::Result;

    impl Builder<'_> {
        pub(in crate::environment::programs) async fn install_from_conda(
            &self,
            recipe: &Recipe,
            _: &[String],
            _: &Path,
            _: Option<&BTreeMap<String, String>>,
        ) -> Result<Installed> {
            Err(self.not_installed(recipe, WITHOUT_CONDA))
        }
    }

    pub(crate) async fn probe(_: &crate::host::Host, _: &crate::config::Config) -> Result<(), String> {
        Err(WITHOUT_CONDA.into())
    }
}
