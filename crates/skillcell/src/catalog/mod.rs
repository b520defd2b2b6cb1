//! Every skill that the roots hold, and every file that was skipped.

mod index;
mod kept;
mod memory;
mod paths;
mod plugins;
mod prompt;
pub(crate) mod roots;
mod saved;
mod search;
mod walk;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Serialize, Serializer};
use skillcell_format::{Digest, FileIndex, Manifest, fold};

pub(crate) use self::index::Index;
pub(crate) use self::kept::Kept;
pub(crate) use self::memory::Memory;
pub use self::prompt::Prompt;
pub(crate) use self::roots::Root;
pub(crate) use self::saved::Saved;
use self::walk::{Found, Trail};
use crate::config::{Config, SkillSettings};
use crate::error::{Error, ErrorCode, Result};
use crate::records::Origin;
use crate::text::{hash, nearest};

/// The skills that were found, in order of precedence.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Catalog {
    /// Where two share a name, the name goes to the first.
    pub skills: Vec<Skill>,
    /// Files and folders that gave no skill.
    pub skipped: Vec<Skipped>,
    #[serde(skip)]
    pub(crate) trail: Trail,
}

/// A skill's entry in the catalog.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Skill {
    /// Unique and safe in a URL. It stays the same while the skill keeps its name and folder.
    pub id: String,
    /// The manifest's name, or else the folder's.
    pub name: String,
    /// What the skill is for.
    pub description: String,
    /// Its `SKILL.md`.
    #[serde(serialize_with = "lossy")]
    #[cfg_attr(feature = "schema", schema(value_type = String))]
    pub path: PathBuf,
    /// Departures from the standard.
    pub warnings: Vec<String>,
    /// Whether the manifest keeps the skill out of a model's catalog and search.
    pub hidden_from_model: bool,
    /// Whether the name goes to another skill, so that only the id reaches this one.
    pub shadowed: bool,
    #[serde(skip)]
    pub(crate) folder: PathBuf,
    #[serde(skip)]
    pub(crate) origin: Origin,
    /// Filled in by the first search, and shared with later catalogs while the manifest is unchanged.
    #[serde(skip)]
    terms: Arc<OnceLock<search::Terms>>,
}

/// A file or folder that gave no skill.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Skipped {
    /// Where it is.
    #[serde(serialize_with = "lossy")]
    #[cfg_attr(feature = "schema", schema(value_type = String))]
    pub path: PathBuf,
    /// The kind of fault.
    pub code: ErrorCode,
    /// The reason.
    pub message: String,
}

/// JSON cannot hold a path that is not UTF-8, and one such path must not stop a listing.
pub(crate) fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

impl Skill {
    fn read(found: Found, origin: Origin) -> Result<Self, Skipped> {
        let manifest = Manifest::read(&found.real, &folder_name(&found.folder));
        let manifest = manifest.map_err(|error| Skipped::new(found.path.clone(), error.into()))?;
        let words = manifest.name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let slug: String =
            words.collect::<Vec<_>>().join("-").to_ascii_lowercase().chars().take(64).collect();
        let place = hash(found.folder.as_os_str().as_bytes());
        Ok(Self {
            id: format!("{}-{}", if slug.is_empty() { "skill" } else { &slug }, &place[..10]),
            hidden_from_model: manifest.is_hidden_from_model(),
            name: manifest.name,
            description: manifest.description,
            warnings: manifest.warnings,
            path: found.path,
            folder: found.folder,
            shadowed: false,
            terms: Arc::default(),
            origin,
        })
    }

    /// With an id that follows this, not its folder.
    pub(crate) fn identified_by(self, key: String) -> Self {
        Self { id: format!("{}{}", &self.id[..self.id.len() - 10], &hash(key)[..10]), ..self }
    }

    /// The shortest way to ask for this skill: its name, or its id if the name goes to another.
    pub fn handle(&self) -> &str {
        if self.shadowed { &self.id } else { &self.name }
    }

    /// Whether a key in the configuration means this skill.
    pub(crate) fn answers_to(&self, key: &str) -> bool {
        key == self.id || fold(key) == fold(&self.name)
    }

    /// What the configuration says of this skill.
    pub(crate) fn settings(&self, config: &Config) -> SkillSettings {
        config.settings(self.origin, |key| self.answers_to(key))
    }

    pub(crate) fn is_enabled(&self, config: &Config) -> bool {
        self.settings(config).enabled != Some(false)
    }

    /// The manifest as it is in `folder`, which is the skill's own or a copy of it.
    pub(crate) fn manifest_in(&self, folder: &Path) -> Result<Manifest> {
        Ok(Manifest::read(&self.manifest_path(folder), &folder_name(&self.folder))?)
    }

    pub(crate) fn manifest_path(&self, folder: &Path) -> PathBuf {
        let names = [self.path.file_name().unwrap_or_default(), "SKILL.md".as_ref(), "skill.md".as_ref()];
        names
            .iter()
            .map(|name| folder.join(name))
            .find(|path| path.exists())
            .unwrap_or_else(|| folder.join(names[0]))
    }

    pub(crate) fn digest(&self) -> Option<Digest> {
        Some(FileIndex::of_folder(&self.folder).ok()?.digest())
    }
}

/// The manifest in this very folder. `SKILL.md` sorts before its other spellings.
pub(crate) fn manifest_file(folder: &Path) -> Option<PathBuf> {
    let is_manifest =
        |path: &PathBuf| skillcell_format::is_manifest_name(&folder_name(path)) && !path.is_dir();
    crate::disk::children(folder).into_iter().filter(is_manifest).min()
}

/// Sorted, and each once.
pub(crate) fn manifests_under(root: &Path) -> Vec<PathBuf> {
    let found = walk::walk(root, &mut Trail::default())
        .0
        .into_iter()
        .filter_map(|found| manifest_file(&found.folder));
    found.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

impl Skill {
    /// The skill in a folder that need not be in any root, as if the folder had this name.
    pub(crate) fn at(folder: &Path, name: &str) -> Result<Self> {
        let path = manifest_file(folder).unwrap_or_else(|| folder.join("SKILL.md"));
        let found = Found { real: path.clone(), path, folder: folder.with_file_name(name) };
        let skill = Skill::read(found, Origin::Project)
            .map_err(|skipped| Error::new(skipped.code, skipped.message, "See `skillcell validate`."))?;
        Ok(Skill { folder: folder.into(), ..skill })
    }
}

fn folder_name(folder: &Path) -> std::borrow::Cow<'_, str> {
    folder.file_name().unwrap_or_default().to_string_lossy()
}

impl Skipped {
    fn new(path: PathBuf, error: Error) -> Self {
        Self { path, code: error.code, message: error.message }
    }
}

impl Catalog {
    pub(crate) fn scan(roots: &[Root], config: &Config, memory: &mut Memory) -> Self {
        memory.begin();
        let mut catalog = Self::default();
        // Both lead to a place in `skills`; the first has none for a file that was skipped.
        let mut by_file: HashMap<PathBuf, Option<usize>> = HashMap::new();
        let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
        let mut digests: HashMap<usize, Option<Digest>> = HashMap::new();
        for root in roots.iter().filter(|root| root.named || root.path.exists()) {
            let (found, failed) = walk::walk(&root.path, &mut catalog.trail);
            catalog.skipped.extend(failed.into_iter().map(|(path, cause)| Skipped {
                path,
                code: ErrorCode::SkillUnreadable,
                message: format!("The folder cannot be searched: {cause}."),
            }));
            for found in found {
                let folder = found.folder.clone();
                let place = *by_file.entry(found.real.clone()).or_insert_with(|| {
                    let mut skill = memory
                        .read(found, root.origin)
                        .map_err(|skipped| catalog.skipped.push(skipped))
                        .ok()?;
                    let namesakes = by_name.entry(skill.name.clone()).or_default();
                    let own = std::cell::LazyCell::new(|| skill.digest());
                    let copy = namesakes.iter().copied().find(|place| {
                        let other = &catalog.skills[*place];
                        other.description == skill.description
                            && own.is_some()
                            && *digests.entry(*place).or_insert_with(|| other.digest()) == *own
                    });
                    copy.or_else(|| {
                        skill.shadowed = !namesakes.is_empty();
                        namesakes.push(catalog.skills.len());
                        catalog.skills.push(skill);
                        namesakes.last().copied()
                    })
                });
                // The user chose these very bytes, so use them from the place that the user chose.
                if let Some(skill) = place.map(|place| &mut catalog.skills[place])
                    && (skill.origin, root.origin) == (Origin::Project, Origin::User)
                {
                    (skill.origin, skill.folder) = (Origin::User, folder);
                }
            }
        }
        memory.forget_the_rest();
        catalog
            .trail
            .skills
            .extend(catalog.skills.iter().map(|skill| (skill.folder.clone(), skill.name.clone())));
        for skill in catalog.skills.extract_if(.., |skill| !skill.is_enabled(config)) {
            let message = format!("The configuration switches `{}` off.", skill.name);
            catalog.skipped.push(Skipped { path: skill.path, code: ErrorCode::SkillDisabled, message });
        }
        catalog
    }

    /// Adds skills that take their names from any others.
    pub(crate) fn put_first(&mut self, skills: Vec<Skill>) {
        for other in &mut self.skills {
            other.shadowed |= skills.iter().any(|skill| skill.name == other.name);
        }
        self.skills.splice(..0, skills);
    }

    /// The skill with this id or name. Letter case, and a folder's name, count when nothing matches exactly.
    pub fn find(&self, wanted: &str) -> Result<&Skill> {
        let folded = fold(wanted);
        let tests: [&dyn Fn(&Skill) -> bool; 4] = [
            &|skill| skill.id == wanted,
            &|skill| skill.name == wanted,
            &|skill| fold(&skill.name) == folded,
            &|skill| fold(&folder_name(&skill.folder)) == folded,
        ];
        tests.iter().find_map(|test| self.skills.iter().find(|skill| test(skill))).ok_or_else(|| {
            let in_folder = |skipped: &&Skipped| {
                skipped.path.parent().is_some_and(|folder| folder_name(folder) == wanted)
            };
            let hint = match self.skipped.iter().find(in_folder) {
                Some(skipped) => format!("{} was skipped. {}", skipped.path.display(), skipped.message),
                None => nearest(
                    wanted,
                    self.skills.iter().filter(|skill| !skill.hidden_from_model).map(Skill::handle),
                    "No skills were found. Put some in .agents/skills, or name their folder with --skills.",
                ),
            };
            Error::new(ErrorCode::SkillNotFound, format!("There is no skill `{wanted}`."), hint)
        })
    }
}
