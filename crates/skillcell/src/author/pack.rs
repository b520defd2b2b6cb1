//! A skill as a zip whose bytes depend only on its files and their execute bits.

use std::fs::File;
use std::io::{self, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde::Serialize;
use skillcell_format::{Entry, FileIndex, Lookup, Tree};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use crate::catalog::Skill;
use crate::disk::follow;
use crate::error::{At, Error, ErrorCode, Result};
use crate::task::blocking;
use crate::text::pattern;

/// A zip that was written.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PackReport {
    /// Where it is.
    #[serde(serialize_with = "crate::catalog::lossy")]
    pub path: PathBuf,
    /// The digest that it has once it is installed from the zip.
    pub digest: String,
    /// How many files it holds.
    pub files: usize,
    /// What else the author should know.
    pub notes: Vec<String>,
}

impl super::Author {
    /// Packs a skill, given by its folder, name or id, into `output` or else `NAME.zip`.
    pub async fn pack(&self, skill: &str, output: Option<PathBuf>) -> Result<PackReport> {
        let (author, skill) = (self.clone(), skill.to_owned());
        blocking(move || author.pack_now(&skill, output)).await
    }

    fn pack_now(&self, skill: &str, output: Option<PathBuf>) -> Result<PackReport> {
        let folder = follow(&self.host.expand(skill.as_ref(), &self.host.cwd)).end;
        let skill = match crate::catalog::manifest_file(&folder) {
            Some(_) => Skill::at(&folder, &folder.file_name().unwrap_or_default().to_string_lossy())?,
            None => self.skills.scan(&self.who).find(skill)?.clone(),
        };
        let refuse = |problem: String, hint: &str| {
            Err(Error::new(ErrorCode::InvalidPath, format!("Nothing was packed: {problem}."), hint))
        };
        if !crate::install::is_safe_name(&skill.name) {
            return refuse(
                format!("the name `{}` is not safe as a folder's", skill.name),
                "See `skillcell validate`.",
            );
        }
        let output =
            follow(&self.host.cwd.join(output.unwrap_or_else(|| format!("{}.zip", skill.name).into()))).end;
        if output.starts_with(&skill.folder) {
            return refuse(
                format!("{} would become part of the skill", output.display()),
                "Name a place outside it with `--output`.",
            );
        }
        let (tree, mut notes) = (Tree::scan_without(&skill.folder, crate::install::is_debris)?, Vec::new());
        notes.extend(
            skill
                .warnings
                .first()
                .map(|warning| format!("It departs from the standard; see `skillcell validate`. {warning}")),
        );
        for (path, entry) in tree.entries() {
            match (entry, tree.follow(path)) {
                (_, Lookup::Unreadable(cause)) => {
                    return refuse(
                        format!("`{path}` cannot be read: {cause}"),
                        "Mend it, or move it out of the skill.",
                    );
                }
                (Entry::Link(_), Lookup::Outside | Lookup::Missing) => {
                    return refuse(
                        format!("the link `{path}` leads to nothing in the skill"),
                        "Put a copy in its place.",
                    );
                }
                _ if pattern!(r"^(\.env\.(local|prod|dev)|\.envrc|\.netrc|id_(rsa|ed25519)$)")
                    .is_match(path.file_name()) =>
                {
                    notes.push(format!("`{path}` was packed, and may hold a secret."))
                }
                _ => {}
            }
        }
        crate::disk::replace(&output, |file| write(&tree, &skill.name, file)).at(&output).map_err(
            |error| Error {
                hint: Some("Name a file in a folder that exists and has room, with `--output`.".into()),
                ..error
            },
        )?;
        let index = FileIndex::of(&tree)?;
        Ok(PackReport { path: output, digest: index.digest().to_string(), files: index.0.len(), notes })
    }
}

fn write(tree: &Tree, name: &str, to: &mut File) -> io::Result<()> {
    let mut zip = ZipWriter::new(BufWriter::new(to));
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .last_modified_time(DateTime::default());
    for (path, entry) in tree.entries() {
        match entry {
            Entry::File { .. } => {
                let mut file = tree.open(path)?;
                let mode = if file.metadata()?.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 };
                zip.start_file(format!("{name}/{path}"), options.unix_permissions(mode))?;
                io::copy(&mut file, &mut zip)?;
            }
            Entry::Link(target) => zip.add_symlink(format!("{name}/{path}"), target, options)?,
            Entry::Folder | Entry::Unreadable(_) => {}
        }
    }
    zip.finish()?.into_inner()?.sync_all()
}
