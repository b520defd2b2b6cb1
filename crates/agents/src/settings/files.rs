//! The files that one command reads, and writes together once all its edits have been made.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::document::{Document, refusal};
use crate::{Client, Error, Result};

const MAX_BYTES: u64 = 64 << 20;
const MADE_FOLDERS: &str = ".claude .codex .copilot .cursor .gemini .github .vscode hooks policies rules";
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A file as it was, and as it is to be.
pub(super) struct File {
    /// `None` if it is not there.
    before: Option<String>,
    pub document: Document,
    pub is_edited: bool,
    /// Whether it is to go if nothing is left in it.
    pub is_ours: bool,
}

/// Each file is read once.
#[derive(Default)]
pub(super) struct Files(BTreeMap<PathBuf, File>);

impl File {
    fn read(path: &Path) -> Result<Self, String> {
        let before = match path.metadata() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            Ok(file) if !file.is_file() || file.len() > MAX_BYTES => {
                return Err("it is not a file of at most 64 MiB".into());
            }
            _ => Some(std::fs::read_to_string(path).map_err(|cause| cause.to_string())?),
        };
        let text = before.as_deref().unwrap_or_default().trim_start_matches(BYTE_ORDER_MARK);
        let document = match path.extension().and_then(|extension| extension.to_str()) {
            Some("json") => Document::json(text)?,
            _ if path.ends_with("config.toml") => Document::toml(text)?,
            _ => Document::Text(before.clone()),
        };
        Ok(Self { before, document, is_edited: false, is_ours: false })
    }

    pub fn exists(&self) -> bool {
        self.before.is_some()
    }

    /// With the line ends and the mark that it had. `None` if it is to go.
    fn after(&self) -> Option<String> {
        let (before, mut text) = (self.before.as_deref().unwrap_or("\n"), self.document.text());
        if self.is_ours && text.chars().all(|c| c.is_whitespace() || "{}".contains(c)) {
            return None;
        }
        if before.ends_with('\n') && !text.ends_with('\n') {
            text.push('\n');
        }
        if before.contains("\r\n") {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        let mark = if before.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
        Some(format!("{mark}{}", text.trim_start_matches(BYTE_ORDER_MARK)))
    }
}

impl Files {
    pub fn open(&mut self, path: &Path) -> Result<&mut File> {
        use std::collections::btree_map::Entry;
        match self.0.entry(path.into()) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(place) => Ok(place.insert(File::read(path).map_err(|cause| {
                Error::new(
                    format!("{} cannot be read: {}.", path.display(), cause.trim_end_matches('.')),
                    "Nothing was changed. Mend that file, and try again.",
                )
            })?)),
        }
    }

    /// We can edit more than some clients can read.
    pub fn check_readable_by(&mut self, client: Client, path: &Path) -> Result<()> {
        let File { before: Some(text), document: Document::Json(_), .. } = self.open(path)? else {
            return Ok(());
        };
        let has_bad_mark =
            text.starts_with(BYTE_ORDER_MARK) && matches!(client, Client::Codex | Client::Gemini);
        let mark = has_bad_mark.then(|| "it starts with a byte order mark".into());
        match mark.or_else(|| refusal(client, text.trim_start_matches(BYTE_ORDER_MARK))) {
            Some(cause) => Err(Error::new(
                format!("{client} cannot read {}: {}.", path.display(), cause.trim_end_matches('.')),
                "Nothing was changed. Take that out of the file, and try again.",
            )),
            None => Ok(()),
        }
    }

    /// Writes every new text beside its file first, so that a full disk or a lack of rights changes none of them.
    pub fn stage(&self) -> Result<Staged> {
        let mut staged = Vec::new();
        for (path, file) in self.0.iter().filter(|(_, file)| file.is_edited) {
            // A link into the user's own repository of settings stays a link.
            let real = path
                .canonicalize()
                .or_else(|_| path.read_link().map(|end| path.with_file_name("").join(end)));
            let real = real.unwrap_or_else(|_| path.clone());
            let new = file.after().map(|text| write_beside(&real, &text)).transpose();
            staged.push((real, new.map_err(|cause| cannot_write(path, &cause))?));
        }
        Ok(Staged(staged))
    }
}

/// Files with what is to take their place, if anything.
pub(super) struct Staged(Vec<(PathBuf, Option<NamedTempFile>)>);

impl Staged {
    pub fn commit(self) -> Result<()> {
        for (path, new) in self.0 {
            let done = match new {
                Some(new) => new.persist(&path).map(drop).map_err(|failure| failure.error),
                None => remove_with_empty_folders(&path),
            };
            done.map_err(|cause| cannot_write(&path, &cause))?;
        }
        Ok(())
    }
}

/// A client's folder that stayed would pass for a sign that the client is installed.
fn remove_with_empty_folders(path: &Path) -> io::Result<()> {
    std::fs::remove_file(path)?;
    let is_clients = |folder: &&Path| {
        !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            && MADE_FOLDERS.split_whitespace().any(|name| folder.ends_with(name))
    };
    for folder in path.ancestors().skip(1).take(2).take_while(is_clients) {
        _ = std::fs::remove_dir(folder);
    }
    Ok(())
}

pub(super) fn write_beside(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut new = NamedTempFile::new_in(folder)?;
    if let Ok(old) = path.metadata() {
        if old.permissions().readonly() {
            return Err(io::Error::other("it is read-only"));
        }
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    Ok(new)
}

pub(super) fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::new(
        format!("{} cannot be written: {cause}.", path.display()),
        "Check its permissions and the free space, and run the command again. `--dry-run` shows what to change by hand.",
    )
}
