//! Text files in pages that end on character boundaries.

use std::io::{Read, Seek, SeekFrom};

use serde::Serialize;

use crate::error::{At, Error, ErrorCode, Result};

/// How much of a file's start decides whether it is text.
const SNIFFED_BYTES: u64 = 8192;

/// One page of a text file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Page {
    /// The file's path, as it is really spelled.
    pub path: String,
    /// A guess from the extension; `text/plain` if there is none.
    pub media_type: String,
    /// The text. A byte that is not UTF-8 becomes U+FFFD.
    pub content: String,
    /// The whole file's size in bytes; for a UTF-16 file, its size as UTF-8.
    pub size: u64,
    /// Where the next page starts; `None` at the end.
    pub next_offset: Option<u64>,
}

impl Page {
    pub(crate) fn read(mut file: impl Read + Seek, path: &str, offset: u64, page_bytes: u32) -> Result<Self> {
        let mut start = Vec::new();
        file.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start).at(path)?;
        let size = file.seek(SeekFrom::End(0)).at(path)?;
        if (start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff")) && size <= 16 << 20 {
            start.clear();
            file.rewind().and_then(|()| file.take(size).read_to_end(&mut start)).at(path)?;
            return Self::of_text(&skillcell_format::decode(&start), path, offset, page_bytes);
        }
        if !is_text(&start) {
            let message = format!("`{path}` is not text ({}, {size} bytes).", media_type(path, false));
            return Err(Error::new(ErrorCode::ResourceNotText, message, "Have a script read it."));
        }
        Self::cut(file, size, path, offset, page_bytes)
    }

    pub(crate) fn of_text(text: &str, path: &str, offset: u64, page_bytes: u32) -> Result<Self> {
        Self::cut(std::io::Cursor::new(text), text.len() as u64, path, offset, page_bytes)
    }

    fn cut(mut file: impl Read + Seek, size: u64, path: &str, offset: u64, page_bytes: u32) -> Result<Self> {
        if offset > size {
            let message = format!("The offset {offset} is past the end of `{path}`, which has {size} bytes.");
            return Err(Error::arguments(message, "Start at 0, and go on from each page's `next_offset`."));
        }
        // Room for one whole character, so that paging always advances.
        let wanted = page_bytes.max(4) as usize;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.take(wanted as u64 + 4).read_to_end(&mut bytes))
            .at(path)?;
        let is_boundary = |at: &usize| bytes.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
        let start = (0..4).find(is_boundary).unwrap_or(0);
        let most = (start + wanted).min(bytes.len());
        let end = (start + 1..=most).rev().take(4).find(is_boundary).unwrap_or(most);
        Ok(Self {
            path: path.to_owned(),
            media_type: media_type(path, true).to_owned(),
            content: String::from_utf8_lossy(&bytes[start..end]).into_owned(),
            size,
            next_offset: Some(offset + end as u64).filter(|next| *next < size && end > 0),
        })
    }
}

/// A guess from the extension. `.ts` is a video format too, so the content has the last word.
pub fn media_type(path: &str, is_text: bool) -> &'static str {
    let is_binary =
        |kind: &str| ["video/", "audio/", "application/octet"].iter().any(|other| kind.starts_with(other));
    match mime_guess::from_path(path).first_raw() {
        guess if is_text => guess.filter(|kind| !is_binary(kind)).unwrap_or("text/plain"),
        guess => guess.unwrap_or("application/octet-stream"),
    }
}

/// A few stray bytes, as in a Latin-1 file, still leave it text.
fn is_text(start: &[u8]) -> bool {
    let stray: usize = start.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    let controls = start.iter().filter(|byte| matches!(byte, 1..=8 | 14..=26)).count();
    !start.contains(&0) && !start.starts_with(b"%PDF-") && (stray + controls) * 5 <= start.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pages_join_up_to_the_whole_text(text in "[aé中😀\n]{0,30}", page_bytes in 1..20_u32) {
            let (mut joined, mut offset) = (String::new(), Some(0));
            while let Some(at) = offset {
                let page = Page::read(std::io::Cursor::new(&text), "a.md", at, page_bytes).unwrap();
                prop_assert!(page.content.len() <= page_bytes.max(4) as usize);
                joined += &page.content;
                offset = page.next_offset;
            }
            prop_assert_eq!(joined, text);
        }
    }
}
