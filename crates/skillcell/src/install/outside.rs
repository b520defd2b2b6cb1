//! Brings along what a skill refers to elsewhere in its source, and names what it cannot.

use std::path::{Path, PathBuf};

use skillcell_format::{OUTSIDE, PLACE_MARK, RelPath, Tree, decode};

use super::listing::{Content, Listing, Node, is_within};
use crate::error::Result;
use crate::host::read_start;
use crate::needs::outside::{Gathered, Kind, MAX_OUTSIDE_FILES, Surroundings, below, gather};
use crate::needs::references;
use crate::outside::{MAX_SCRIPT_BYTES, stays_behind};

const MAX_NOTES: usize = 10;

/// A source, as it lies around one of its skills.
pub(super) struct Around<'a> {
    pub listing: &'a Listing,
    pub submodules: &'a [String],
    pub skill: &'a str,
    /// Puts a file on this machine, and says where.
    pub fetch: &'a dyn Fn(&Content) -> Option<PathBuf>,
}

impl Around<'_> {
    /// The files to add to the skill, which has been written to the folder `written`.
    pub fn gather(&self, written: &Path, notes: &mut Vec<String>) -> Result<Listing> {
        let (tree, mut more) = (Tree::scan(written)?, Listing::default());
        if tree.outside().next().is_some() {
            return Ok(more);
        }
        let references = references::of_skill(&tree, &|path, most| read_start(&written.join(path), most));
        let instructions = read_start(&written.join("SKILL.md"), MAX_SCRIPT_BYTES).unwrap_or_default();
        let gathered = gather(self.skill, &references, &decode(&instructions), self);
        notes.extend(self.left_out(&gathered).take(MAX_NOTES));
        let moved = |path: &str| RelPath::new(&format!("{OUTSIDE}/{}", below(path, &gathered.top)?)).ok();
        for (path, node) in
            gathered.files.keys().filter_map(|file| moved(file).zip(self.listing.0.get(&**file)))
        {
            more.insert(path, node.clone())?;
        }
        if let Some(mark) = moved(&format!("{}/{PLACE_MARK}", self.skill)).filter(|_| !more.0.is_empty()) {
            more.insert(mark, Node::Link(".".into()))?;
        }
        Ok(more)
    }

    fn left_out(&self, gathered: &Gathered) -> impl Iterator<Item = String> {
        let missed = gathered.missed.iter().map(|(path, source)| {
            let within = |module: &&String| {
                format!("/{path}/").contains(&format!("/{}/", module.rsplit('/').next().unwrap_or_default()))
            };
            let why = match self.submodules.iter().find(within) {
                Some(module) => format!("`{module}` is a git submodule"),
                None => "the source does not hold it".into(),
            };
            format!("`{source}` refers to `{path}` outside the skill, which was left out, as {why}.")
        });
        let too_large = gathered
            .too_large
            .iter()
            .map(|folder| format!("`{folder}` was left out, as it has over {MAX_OUTSIDE_FILES} files."));
        let is_among = |module: &&String| {
            let folder = module.rsplit_once('/').map_or("", |(folder, _)| folder);
            !is_within(self.skill, folder) && gathered.files.keys().any(|file| is_within(file, folder))
        };
        let modules = self
            .submodules
            .iter()
            .filter(is_among)
            .map(|module| format!("`{module}` is a git submodule, and was left out."));
        missed.chain(too_large).chain(modules)
    }
}

impl Surroundings for Around<'_> {
    fn kind(&self, path: &str) -> Option<Kind> {
        if stays_behind(path, self.skill) {
            return None;
        }
        match self.listing.under(path).next()? {
            ("", Node::File { .. }) => Some(Kind::File),
            ("", Node::Link(_)) => None,
            _ => Some(Kind::Folder),
        }
    }

    fn children(&self, folder: &str) -> Vec<String> {
        let mut names =
            Vec::from_iter(self.listing.under(folder).filter_map(|(rest, _)| rest.split('/').next()));
        names.dedup();
        names.into_iter().filter(|name| !name.is_empty()).map(Into::into).collect()
    }

    fn read(&self, file: &str) -> Option<String> {
        let Node::File { content, .. } = self.listing.0.get(file)? else { return None };
        Some(decode(&read_start(&(self.fetch)(content)?, MAX_SCRIPT_BYTES)?).into_owned())
    }
}
