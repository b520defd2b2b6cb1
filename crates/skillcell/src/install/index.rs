//! A site's index of skills. In version 0.2 of the format an entry names one file with its digest, which is a `SKILL.md` or
//! an archive. In version 0.1 it lists the skill's files, with no digests.

use std::fs;
use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS};
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;
use skillcell_format::MAX_SKILL_BYTES;

use super::archive;
use super::download::Downloader;
use super::listing::{Content, Listing, Node, invalid, path_of, too_large};
use crate::error::{At, Error, ErrorCode, Result};
use crate::text::pattern;

const MAX_INDEX_BYTES: u64 = 16 << 20;
/// Where a site keeps the index of each version, the newer first.
const USUAL_PLACES: [&str; 2] = [".well-known/agent-skills/index.json", ".well-known/skills/index.json"];

const NOT_IN_A_PATH: &AsciiSet = &CONTROLS.add(b'#').add(b'?').add(b'%');
const NO_INDEX: &str = "that is not an index of skills";

fn is_known(schema: &str) -> bool {
    pattern!(r"^https://([\w.]+\.)?agentskills\.io/.*\bv?0\.[12](\.\d+)?\b").is_match(schema)
}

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
    /// `address` is an index, or a page of a site that has one under that page or at its top. Also returns the index's own.
    pub fn find(downloader: &Downloader<'_>, address: &str, area: &Path) -> Result<(Self, String)> {
        let page = address.split('?').next().unwrap_or_default().trim_end_matches('/');
        if page.ends_with("/index.json") {
            return Ok((Self::get(downloader, address, area)?, address.into()));
        }
        let mut bases = vec![page, pattern!("^[^/]*//[^/]*").find(page).map_or(page, |top| top.as_str())];
        bases.dedup();
        let mut first_failure = None;
        for url in bases.iter().flat_map(|base| USUAL_PLACES.map(|place| format!("{base}/{place}"))) {
            match Self::get(downloader, &url, area) {
                Err(error)
                    if error.code == ErrorCode::SourceUnavailable || error.message.contains(NO_INDEX) =>
                {
                    first_failure.get_or_insert(error);
                }
                found => return found.map(|index| (index, url)),
            }
        }
        Err(first_failure.unwrap_or_else(|| invalid(NO_INDEX)))
    }

    fn get(downloader: &Downloader<'_>, url: &str, area: &Path) -> Result<Self> {
        let file = area.join("index.json");
        let url = downloader.get(url, &file, MAX_INDEX_BYTES)?.url;
        let index: Value =
            serde_json::from_str(&skillcell_format::decode(&fs::read(&file).at(&file)?)).unwrap_or_default();
        let listed = index["skills"].as_array().ok_or_else(|| invalid(NO_INDEX))?;
        if let Some(schema) = index["$schema"].as_str().filter(|schema| !is_known(schema)) {
            return Err(Error::new(
                ErrorCode::InvalidArchive,
                format!(
                    "Nothing was installed: the index has the schema `{schema:.200}`, and skillcell reads versions 0.1 and 0.2."
                ),
                "Upgrade skillcell, or add the skill from its archive or repository.",
            ));
        }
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
            let downloaded = downloader.get(url.as_str(), to, room)?;
            room -= downloaded.bytes;
            if digest
                .is_some_and(|digest| !format!("sha256:{}", downloaded.sha256).eq_ignore_ascii_case(digest))
            {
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
            let digest = entry.digest.as_deref().filter(|digest| digest.starts_with("sha256:"));
            let digest = digest
                .ok_or_else(|| invalid(format_args!("the index has no SHA-256 digest for `{address}`")))?;
            get(address, Some(digest), &area.join("download"))?;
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
            let name = format!("./{}/{path}", entry.name);
            get(
                &percent_encoding::utf8_percent_encode(&name, NOT_IN_A_PATH).to_string(),
                file["digest"].as_str(),
                &copy,
            )?;
            listing.insert(path, Node::File { content: Content::Local(copy), executable: false })?;
        }
        Ok(listing)
    }
}
