//! From what a person asked to add, to the sources that hold it and the skills in each.

use skillcell_format::fold;

use super::fetch::{Fetched, Offer};
use super::git::is_unknown_ref;
use super::marketplace::Plugin;
use super::report::AvailableSkill;
use super::source::{Kind, Source};
use super::{AddRequest, Installer, listing};
use crate::error::{Error, ErrorCode, Result};
use crate::text::{nearest, some_of};

type Progress<'a> = &'a dyn Fn(&str);

/// An open source, and the skills that are wanted from it.
pub(super) type Chosen<'a> = (Fetched<'a>, Vec<Offer>);

impl AddRequest {
    /// Also returns the names that are asked for. The word after an `@` is one if the repository has no such ref, or if
    /// the ref is given apart.
    fn open<'a>(&self, installer: &Installer, progress: Progress<'a>) -> Result<(Fetched<'a>, Vec<String>)> {
        let mut source =
            Source::parse(&self.source, &installer.host.expand(self.source.as_ref(), &installer.host.cwd))?;
        source.path = listing::join(&source.path, &self.path);
        if self.reference.is_some() && source.kind != Kind::Git {
            return Err(Error::arguments(
                "Only a git repository has refs.",
                "For a repository on this machine, give its file:// URL.",
            ));
        }
        let open = |reference: Option<String>| {
            Fetched::open(installer, Source { reference, ..source.clone() }, None, progress)
        };
        let (true, Some(word)) = (source.may_name_skill, &source.reference) else {
            return Ok((open(self.reference.clone().or(source.reference.clone()))?, self.skills.clone()));
        };
        let no_ref = match open(Some(word.clone())) {
            Ok(fetched) if self.reference.is_none() => return Ok((fetched, self.skills.clone())),
            Ok(_) => None,
            Err(error) if is_unknown_ref(&error.message) => Some(error),
            Err(error) => return Err(error),
        };
        let fetched = open(self.reference.clone())?;
        let (offers, plugins) = contents(&fetched)?;
        let names =
            || offers.iter().map(|offer| &*offer.name).chain(plugins.iter().map(|plugin| &*plugin.name));
        if names().any(|name| fold(name) == fold(word)) {
            return Ok((fetched, self.skills.iter().chain([word]).cloned().collect()));
        }
        match no_ref {
            Some(error) => {
                let hint = format!("It has no ref and no skill `{word}`. {}", nearest(word, names(), ""));
                Err(Error { hint: Some(hint), ..error })
            }
            None => Ok((fetched, self.skills.clone())),
        }
    }

    /// The source's skills, and then the plugins that it has elsewhere.
    pub(super) fn available(
        &self,
        installer: &Installer,
        progress: Progress<'_>,
    ) -> Result<Vec<AvailableSkill>> {
        let (fetched, _) = self.open(installer, progress)?;
        let (offers, plugins) = contents(&fetched)?;
        let own = offers.into_iter().map(|offer| (offer.name, offer.description, offer.path));
        let others =
            plugins.into_iter().map(|plugin| (plugin.name, plugin.description, plugin.source.location));
        Ok(own
            .chain(others)
            .map(|(name, description, path)| AvailableSkill { name, description, path })
            .collect())
    }

    /// A plugin in another repository is had only by its name, so that no other source is fetched unasked.
    pub(super) fn choose<'a>(
        &self,
        installer: &Installer,
        progress: Progress<'a>,
    ) -> Result<Vec<Chosen<'a>>> {
        let (fetched, names) = self.open(installer, progress)?;
        let (offers, plugins) = contents(&fetched)?;
        let (mut chosen, mut own_names) = (Vec::new(), Vec::new());
        for name in names {
            let is_own = offers.iter().any(|offer| fold(&offer.name) == fold(&name));
            match plugins.iter().find(|plugin| !is_own && fold(&plugin.name) == fold(&name)) {
                Some(plugin) => chosen.push(skills_of(plugin, installer, progress)?),
                None => own_names.push(name),
            }
        }
        if chosen.is_empty() || !own_names.is_empty() {
            if offers.is_empty() {
                return Err(choose_a_plugin(&plugins, own_names.first()));
            }
            let offers =
                fetched.choose(&own_names, self.all).map_err(|error| mention_plugins(error, &plugins))?;
            chosen.push((fetched, offers));
        }
        Ok(chosen)
    }
}

/// One of the two is not empty. A marketplace that cannot be read hides none of the source's own skills.
fn contents(fetched: &Fetched<'_>) -> Result<(Vec<Offer>, Vec<Plugin>)> {
    match fetched.offers() {
        Ok(offers) => Ok((offers, fetched.plugins().unwrap_or_default())),
        Err(error) => match fetched.plugins()? {
            plugins if plugins.is_empty() => Err(error),
            plugins => Ok((Vec::new(), plugins)),
        },
    }
}

fn skills_of<'a>(plugin: &Plugin, installer: &Installer, progress: Progress<'a>) -> Result<Chosen<'a>> {
    let about =
        |error: Error| Error { message: format!("The plugin `{}`: {}", plugin.name, error.message), ..error };
    let fetched =
        Fetched::open(installer, plugin.source.clone(), plugin.commit.as_deref(), progress).map_err(about)?;
    let mut offers = fetched.offers().map_err(about)?;
    offers.retain(|offer| !offer.is_minor && plugin.has(&offer.path));
    if offers.is_empty() {
        return Err(about(listing::invalid("it has none of the skills that the marketplace lists")));
    }
    Ok((fetched, offers))
}

fn mention_plugins(error: Error, plugins: &[Plugin]) -> Error {
    if plugins.is_empty() {
        return error;
    }
    let more =
        format!("It also lists {} plugins of other git repositories, which `--list` shows.", plugins.len());
    Error { hint: Some(format!("{} {more}", error.hint.as_deref().unwrap_or_default())), ..error }
}

fn choose_a_plugin(plugins: &[Plugin], unknown: Option<&String>) -> Error {
    let names = Vec::from_iter(plugins.iter().map(|plugin| &*plugin.name));
    match unknown {
        Some(name) => Error::new(
            ErrorCode::SkillNotFound,
            format!("The marketplace has no plugin `{name}` in a git repository."),
            nearest(name, names.into_iter(), ""),
        ),
        None => Error::arguments(
            format!(
                "It is a marketplace of {} plugins in other repositories: {}.",
                names.len(),
                some_of(&names, 40)
            ),
            "Choose with `--skill NAME`, which takes all of that plugin's skills; `--list` describes them.",
        ),
    }
}
