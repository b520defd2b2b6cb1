//! A site's `/.well-known/agent-skills/index.json`. An entry names one file, which is a `SKILL.md` or an
//! archive; in an earlier draft of the format, it lists the skill's files.

use std::fs;
use std::path::Path;

use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;
use skillcell_format::MAX_SKILL_BYTES;

use super::archive;
use super::download::Downloader;
use super::listing::{Content, Listing, Node, invalid, path_of, too_large};
use crate::error::{At, Error, ErrorCode, Result};

const MAX_INDEX_BYTES: u64 = 16 << 20;

/// One skill that a site's index offers.
#[derive(Deserialize)]
pub(super) struct Entry {
    pub name: String,
    #[serde(default)]
    pub description: String,
    url: Option<String>,
    digest: Option<String>,
    #[serde(default)]
    files: Vec<Value>,
}

/// A site's list of skills.
pub(super) struct Index {
    pub entries: Vec<Entry>,
    url: Url,
}

impl Index {
    pub fn get(downloader: &Downloader<'_>, url: &str, area: &Path) -> Result<Self> {
        let file = area.join("index.json");
        let url = downloader.get(url, &file, MAX_INDEX_BYTES)?.url;
        let index: Value =
            serde_json::from_str(&skillcell_format::decode(&fs::read(&file).at(&file)?)).unwrap_or_default();
        let listed = index["skills"].as_array().ok_or_else(|| invalid("that is not an index of skills"))?;
        // Later versions may add other types.
        let known = listed
            .iter()
            .filter(|entry| matches!(entry["type"].as_str(), None | Some("skill-md" | "archive")));
        Ok(Self { entries: known.filter_map(|entry| Entry::deserialize(entry).ok()).collect(), url })
    }

    pub fn skill(&self, downloader: &Downloader<'_>, entry: &Entry, area: &Path) -> Result<Listing> {
        fs::create_dir_all(area).at(area)?;
        let mut room = MAX_SKILL_BYTES;
        let mut get = |address: &str, digest: Option<&str>, to: &Path| {
            let is_allowed = |url: &Url| url.scheme() == "https" || url.scheme() == self.url.scheme();
            let url = self
                .url
                .join(address)
                .ok()
                .filter(is_allowed)
                .ok_or_else(|| invalid(format_args!("`{address}` is not an https URL")))?;
            let digest = digest
                .and_then(|digest| digest.strip_prefix("sha256:"))
                .ok_or_else(|| invalid(format_args!("the index has no SHA-256 digest for `{address}`")))?;
            let downloaded = downloader.get(url.as_str(), to, room)?;
            room -= downloaded.bytes;
            if !downloaded.sha256.eq_ignore_ascii_case(digest) {
                let message = format!(
                    "Nothing was installed: `{address}` does not have the digest that the index gives."
                );
                return Err(Error::new(
                    ErrorCode::DigestMismatch,
                    message,
                    "Try again later, or tell the site's owner.",
                ));
            }
            Ok(())
        };
        if let Some(address) = &entry.url {
            get(address, entry.digest.as_deref(), &area.join("download"))?;
            return archive::read(&area.join("download"), area);
        }
        if entry.files.len() > skillcell_format::MAX_SKILL_FILES {
            return Err(too_large());
        }
        let mut listing = Listing::default();
        for (number, file) in entry.files.iter().enumerate() {
            let Some(path) = path_of(file["path"].as_str().or(file.as_str()).unwrap_or_default())? else {
                continue;
            };
            let copy = area.join(number.to_string());
            get(&format!("./{}/{path}", entry.name), file["digest"].as_str(), &copy)?;
            listing.insert(path, Node::File { content: Content::Local(copy), executable: false })?;
        }
        Ok(listing)
    }
}
