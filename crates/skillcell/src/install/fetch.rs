//! Opens a source of any kind, finds the skills in it, and writes one of them to a folder. Runs nothing of it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillcell_format::{FileIndex, MAX_SKILL_BYTES, Manifest, fold};

use super::archive;
use super::download::Downloader;
use super::git::Repository;
use super::index::Index;
use super::listing::{Content, Listing, Node, invalid, is_within, path_of, too_large};
use super::marketplace::{self, Plugin};
use super::outside::Around;
use super::source::{Kind, Source, is_safe_name};
use crate::cache::{Cache, Staged};
use crate::error::{At, Error, ErrorCode, Result};
use crate::host::Host;
use crate::text::{nearest, new_id, pattern, some_of, without_credentials};

/// A skill that a source offers.
#[derive(Clone, Debug)]
pub(super) struct Offer {
    pub name: String,
    pub description: String,
    /// Its folder in the source, or its name in an index.
    pub path: String,
    /// Whether it lies in another skill or has a namesake that comes first, and so is only had by asking.
    pub is_minor: bool,
}

/// A source whose list of files is at hand, and from which skills can be written.
pub(super) struct Fetched<'a> {
    pub source: Source,
    pub commit: Option<String>,
    listing: Listing,
    repository: Option<Repository>,
    submodules: Vec<String>,
    index: Option<(Index, Downloader<'a>)>,
    area: Staged,
}

impl<'a> Fetched<'a> {
    fn empty(cache: &Cache, source: Source) -> Result<Self> {
        let (area, listing) = (cache.stage()?, Listing::default());
        Ok(Self {
            source,
            commit: None,
            listing,
            repository: None,
            submodules: Vec::new(),
            index: None,
            area,
        })
    }

    /// For an archive on this machine.
    pub fn unpack(cache: &Cache, archive: &Path) -> Result<Self> {
        let empty = Self::empty(cache, Source::new(Kind::Archive, archive.to_string_lossy()))?;
        Ok(Self { listing: archive::read(archive, empty.area.path())?, ..empty })
    }

    /// `commit` overrides the source's ref.
    pub fn open(
        installer: &super::Installer,
        mut source: Source,
        commit: Option<&str>,
        progress: &'a dyn Fn(&str),
    ) -> Result<Self> {
        progress(&format!("Fetching {}", without_credentials(&source.location)));
        source.path =
            path_of(source.path.trim_matches('/'))?.map(|path| path.to_string()).unwrap_or_default();
        let mut fetched = Self::empty(&installer.cache, source)?;
        let (area, location) = (fetched.area.path().to_owned(), fetched.source.location.clone());
        let download = || {
            Downloader::new(progress)?.get(&location, &area.join("download"), MAX_SKILL_BYTES)?;
            archive::read(&area.join("download"), &area.join("files"))
        };
        let local = || {
            Path::new(&location)
                .canonicalize()
                .ok()
                .filter(|path| path.is_dir() || path.is_file())
                .ok_or_else(|| {
                    Error::new(
                        ErrorCode::SourceUnavailable,
                        format!("{location} is not a file or folder on this machine."),
                        "Put it there, or add the skill from another source.",
                    )
                })
        };
        match fetched.source.kind {
            Kind::Folder => fetched.listing = Listing::of_folder(&local()?)?,
            Kind::Archive if fetched.source.is_web() => fetched.listing = download()?,
            Kind::Archive => fetched.listing = archive::read(&local()?, &area)?,
            Kind::Index => fetched.open_index(progress)?,
            Kind::Git => match fetched.clone_from(&installer.host, commit) {
                // A link to a download or to a site need not say what it is.
                Err(error)
                    if fetched.source.is_web()
                        && commit.is_none()
                        && fetched.source.reference.is_none()
                        && !location.contains("//github.com/") =>
                {
                    match download() {
                        Ok(listing) => (fetched.listing, fetched.source.kind) = (listing, Kind::Archive),
                        // An index at the site's top does not stand for a repository that could not be read.
                        Err(_)
                            if location.ends_with(".git")
                                || !pattern!("not found|not valid").is_match(&error.message) =>
                        {
                            return Err(error);
                        }
                        Err(_) => fetched
                            .open_index(progress)
                            .map_err(|own| if own.message.contains("schema") { own } else { error })?,
                    }
                }
                cloned => cloned?,
            },
        }
        Ok(fetched)
    }

    fn open_index(&mut self, progress: &'a dyn Fn(&str)) -> Result<()> {
        let downloader = Downloader::new(progress)?;
        let (index, address) = Index::find(&downloader, &self.source.location, self.area.path())?;
        (self.index, self.source.kind, self.source.location) =
            (Some((index, downloader)), Kind::Index, address);
        Ok(())
    }

    /// The plugins that its marketplace has in other repositories.
    pub fn plugins(&self) -> Result<Vec<Plugin>> {
        let path = super::listing::join(&self.source.path, marketplace::FILE);
        let Some(Node::File { content, .. }) = self.listing.0.get(&*path) else { return Ok(Vec::new()) };
        self.files([content].into_iter())?.first().map_or(Ok(Vec::new()), |file| marketplace::read(file))
    }

    fn clone_from(&mut self, host: &Arc<Host>, commit: Option<&str>) -> Result<()> {
        let mut repository = Repository::open(host.clone(), &self.source.location, self.area.path())?;
        repository.settle(&mut self.source)?;
        let commit = repository.fetch(commit.or(self.source.reference.as_deref()).unwrap_or("HEAD"))?;
        (self.listing, self.submodules) = repository.list(&commit)?;
        (self.repository, self.commit) = (Some(repository), Some(commit));
        Ok(())
    }

    /// Makes sure that they are on this machine, and returns where.
    fn files<'c>(&self, contents: impl Iterator<Item = &'c Content> + Clone) -> Result<Vec<PathBuf>> {
        let objects = contents
            .clone()
            .filter_map(|content| if let Content::Object(object) = content { Some(object) } else { None });
        self.repository.iter().try_for_each(|repository| repository.get(objects.clone().collect()))?;
        let file = |content: &Content| match content {
            Content::Local(file) => Some(file.clone()),
            Content::Object(object) => Some(self.repository.as_ref()?.file(object)),
        };
        Ok(contents.filter_map(file).collect())
    }

    /// Never empty. Visible and shallow folders come first, as in a catalog.
    pub fn offers(&self) -> Result<Vec<Offer>> {
        let (mut offers, mut first_fault) = (Vec::<Offer>::new(), None);
        if let Some((index, _)) = &self.index {
            let entries = index.entries.iter().filter(|entry| is_within(&entry.name, &self.source.path));
            offers.extend(entries.map(|entry| Offer {
                name: entry.name.clone(),
                description: entry.description.clone(),
                path: entry.name.clone(),
                is_minor: false,
            }));
        }
        let mut manifests: Vec<_> = self
            .listing
            .manifests()
            .filter(|(path, _)| is_within(path.as_str(), &self.source.path))
            .collect();
        manifests
            .sort_by_key(|(path, _)| (format!("/{path}").contains("/."), path.as_str().matches('/').count()));
        let folders: BTreeSet<&str> = manifests.iter().map(|(path, _)| path.folder()).collect();
        for ((path, _), file) in
            manifests.iter().zip(self.files(manifests.iter().map(|(_, content)| *content))?)
        {
            let folder = path.folder();
            let is_nested = Path::new(folder)
                .ancestors()
                .skip(1)
                .any(|above| folders.contains(&*above.to_string_lossy()));
            match Manifest::read(
                &file,
                if folder.is_empty() {
                    self.source.stem()
                } else {
                    folder.rsplit('/').next().unwrap_or(folder)
                },
            ) {
                Ok(Manifest { name, description, .. }) => {
                    let is_minor = is_nested
                        || offers
                            .iter()
                            .any(|earlier| !earlier.is_minor && fold(&earlier.name) == fold(&name));
                    offers.push(Offer { name, description, path: folder.into(), is_minor });
                }
                Err(cause) => {
                    _ = first_fault.get_or_insert(Error {
                        message: format!("Nothing was installed. {path}: {cause}."),
                        ..cause.into()
                    })
                }
            }
        }
        if offers.iter().any(|offer| !offer.is_minor) {
            return Ok(offers);
        }
        Err(first_fault.unwrap_or_else(|| self.no_skill()))
    }

    fn no_skill(&self) -> Error {
        let path = &self.source.path;
        if path.is_empty() {
            return invalid("it holds no skill, as it has no SKILL.md");
        }
        let folders = self.listing.manifests().map(|(path, _)| path.folder());
        let hint = nearest(path, folders, "It has no SKILL.md at all.");
        Error::new(ErrorCode::SkillNotFound, format!("There is no skill under `{path}` in it."), hint)
    }

    /// With no names, the only skill, or all of them if that is asked for.
    pub fn choose(&self, names: &[String], all: bool) -> Result<Vec<Offer>> {
        let offers = self.offers()?;
        let main: Vec<Offer> = offers.iter().filter(|offer| !offer.is_minor).cloned().collect();
        if names.is_empty() && (all || main.len() == 1) {
            return Ok(main);
        }
        if names.is_empty() {
            let names: Vec<&str> = main.iter().map(|offer| &*offer.name).collect();
            let message = format!("It holds {} skills: {}.", names.len(), some_of(&names, 40));
            return Err(Error::arguments(
                message,
                "Choose with `--skill NAME`, or take `--all`; `--list` describes them.",
            ));
        }
        let find = |wanted: &String| {
            let by_name = main.iter().chain(&offers).find(|offer| fold(&offer.name) == fold(wanted));
            by_name
                .or_else(|| offers.iter().find(|offer| Path::new(&offer.path).ends_with(wanted)))
                .cloned()
                .ok_or_else(|| {
                    Error::new(
                        ErrorCode::SkillNotFound,
                        format!("It holds no skill `{wanted}`."),
                        nearest(wanted, offers.iter().map(|offer| &*offer.name), ""),
                    )
                })
        };
        let mut seen = BTreeSet::new();
        names
            .iter()
            .map(find)
            .filter(|found| found.as_ref().map_or(true, |offer| seen.insert(fold(&offer.name))))
            .collect()
    }

    /// Makes the folder `to`, with the skill's own files.
    pub fn write_alone(&self, offer: &Offer, to: &Path, notes: &mut Vec<String>) -> Result<FileIndex> {
        if !is_safe_name(&offer.name) {
            return Err(invalid(format_args!(
                "the skill's name, `{}`, is not safe as a folder's",
                offer.name
            )));
        }
        let skill = match self.index.as_ref().and_then(|(index, downloader)| {
            Some((index, downloader, index.entries.iter().find(|entry| entry.name == offer.path)?))
        }) {
            Some((index, downloader, entry)) => {
                let listing = index.skill(downloader, entry, &self.area.path().join(new_id("skill")))?;
                let top =
                    listing.manifests().map(|(path, _)| path.folder()).min_by_key(|folder| folder.len());
                listing.skill(
                    top.ok_or_else(|| invalid(format_args!("`{}` has no SKILL.md", offer.name)))?,
                    notes,
                )?
            }
            None => self.listing.skill(&offer.path, notes)?,
        };
        let left_out = self.submodules.iter().filter(|path| is_within(path, &offer.path));
        notes.extend(left_out.map(|path| format!("`{path}` is a git submodule, and was left out.")));
        self.write(&skill, to, notes)
    }

    /// Adds what the skill in `to` refers to elsewhere in the source. `None` if there is no such thing.
    pub fn add_outside(
        &self,
        offer: &Offer,
        to: &Path,
        notes: &mut Vec<String>,
    ) -> Result<Option<FileIndex>> {
        let fetch = |content: &Content| self.files([content].into_iter()).ok()?.pop();
        let around = Around {
            listing: &self.listing,
            submodules: &self.submodules,
            skill: &offer.path,
            fetch: &fetch,
        };
        let more = around.gather(to, notes)?;
        (!more.0.is_empty()).then(|| self.write(&more, to, notes)).transpose()
    }

    fn write(&self, skill: &Listing, to: &Path, notes: &mut Vec<String>) -> Result<FileIndex> {
        let files = skill.0.iter().filter_map(|(path, node)| {
            if let Node::File { content, executable } = node {
                Some((path, content, *executable))
            } else {
                None
            }
        });
        let place = |path: &skillcell_format::RelPath| {
            fs::create_dir_all(to.join(path.folder())).map(|()| to.join(path))
        };
        let (mut room, mut folded) = (MAX_SKILL_BYTES, BTreeSet::new());
        for ((path, _, executable), file) in
            files.clone().zip(self.files(files.map(|(_, content, _)| content))?)
        {
            let mut copy = place(path)
                .and_then(|new| {
                    File::options()
                        .write(true)
                        .create_new(true)
                        .mode(if executable { 0o777 } else { 0o666 })
                        .open(new)
                })
                .at(to)?;
            let size = io::copy(&mut File::open(&file).at(&file)?.take(room + 1), &mut copy).at(to)?;
            room = room.checked_sub(size).ok_or_else(too_large)?;
            if size < 200 && fs::read(&file).is_ok_and(|bytes| bytes.starts_with(b"version https://git-lfs"))
            {
                notes.push(format!("`{path}` is in Git LFS, and only its pointer was installed."));
            }
            if !folded.insert(fold(path.as_str())) {
                notes.push(format!("`{path}` differs from another path only in letter case, which macOS and Windows cannot hold."));
            }
        }
        for (path, node) in &skill.0 {
            if let Node::Link(target) = node {
                place(path).and_then(|link| symlink(target, link)).at(to)?;
            }
        }
        Ok(FileIndex::of_folder(to)?)
    }
}
