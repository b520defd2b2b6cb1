//! Reads a zip or tar archive into numbered files and a [`Listing`].

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use skillcell_format::{MAX_SKILL_BYTES, MAX_SKILL_FILES, RelPath};
use tar::EntryType;

use super::listing::{Content, Listing, Node, invalid, path_of, too_large};
use crate::error::{At, Error, Result};

/// With folders and Finder's debris, which do not count as files.
const MAX_ENTRIES: usize = 4 * MAX_SKILL_FILES;
/// For tar's headers and padding.
const MAX_OVERHEAD: u64 = MAX_ENTRIES as u64 * 2048;
/// The libraries hold these in memory: all that describes one entry of a tar, and a zip's whole directory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_DIRECTORY_BYTES: u32 = 16 << 20;

/// It goes by content, not by name. A lone `SKILL.md` is an archive of one file.
pub(super) fn read(archive: &Path, area: &Path) -> Result<Listing> {
    let mut start = Vec::new();
    let mut file = File::open(archive).at(archive)?;
    file.by_ref().take(512).read_to_end(&mut start).and_then(|_| file.rewind()).at(archive)?;
    if file.metadata().at(archive)?.len() > MAX_SKILL_BYTES + MAX_OVERHEAD {
        return Err(too_large());
    }
    fs::create_dir_all(area).at(area)?;
    let mut unpacked = Unpacked { area, listing: Listing::default(), bytes: 0 };
    match &start[..] {
        [b'P', b'K', ..] => unpacked.zip(file)?,
        [0x1f, 0x8b, ..] => unpacked.tar(MultiGzDecoder::new(BufReader::new(file)))?,
        _ if start.get(257..262) == Some(b"ustar") => unpacked.tar(BufReader::new(file))?,
        _ if skillcell_format::decode(&start).trim_start().starts_with("---") => {
            unpacked.file(path_of("SKILL.md")?, 0, file)?
        }
        _ => return Err(invalid("it is not a zip or tar.gz archive")),
    }
    unpacked.listing.check_links().map(|()| unpacked.listing)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    invalid(format_args!("the archive cannot be read ({cause})"))
}

/// Archivers write names in the machine's own code page. Of those, GBK can be recognised.
fn decoded(name: &[u8]) -> Option<String> {
    [encoding_rs::UTF_8, encoding_rs::GBK].into_iter().find_map(|encoding| {
        let text = encoding.decode_without_bom_handling_and_without_replacement(name)?;
        // A Western letter and the ASCII one after it also make a character of GBK, but a rare one.
        let is_common = |pair: &[u8]| pair.len() == 2;
        let is_likely = encoding == encoding_rs::UTF_8
            || name.split(u8::is_ascii).any(|run| run.chunks(2).any(is_common));
        is_likely.then(|| text.into_owned())
    })
}

/// Ends once it has used up an allowance that its reader's owner can renew.
struct Metered<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.by_ref().take(self.1.get()).read(buffer)?;
        self.1.set(self.1.get() - read as u64);
        Ok(read)
    }
}

/// The files that have come out of an archive so far.
struct Unpacked<'a> {
    area: &'a Path,
    listing: Listing,
    bytes: u64,
}

impl Unpacked<'_> {
    fn add(&mut self, path: Option<RelPath>, node: Node) -> Result<()> {
        path.map_or(Ok(()), |path| self.listing.insert(path, node))?;
        if self.listing.0.len() > MAX_SKILL_FILES { Err(too_large()) } else { Ok(()) }
    }

    /// It counts what it reads, since a header can lie.
    fn file(&mut self, path: Option<RelPath>, mode: u32, content: impl Read) -> Result<()> {
        if path.is_none() {
            return Ok(());
        }
        let copy = self.area.join(self.listing.0.len().to_string());
        let written = io::copy(
            &mut content.take(MAX_SKILL_BYTES + 1 - self.bytes),
            &mut File::create(&copy).at(&copy)?,
        );
        self.bytes += written.map_err(|cause| {
            if cause.raw_os_error().is_some() { Error::storage(&copy, cause) } else { damaged(cause) }
        })?;
        if self.bytes > MAX_SKILL_BYTES {
            return Err(too_large());
        }
        self.add(path, Node::File { content: Content::Local(copy), executable: mode & 0o100 != 0 })
    }

    fn zip(&mut self, mut file: File) -> Result<()> {
        // The library reads the whole directory into memory, so look at its stated length first.
        let mut end = Vec::new();
        let length = file.metadata().map_err(damaged)?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(66_000)))
            .and_then(|_| file.read_to_end(&mut end))
            .map_err(damaged)?;
        if let Some(record) = end.windows(16).rfind(|record| record.starts_with(b"PK\x05\x06")) {
            let entries = usize::from(u16::from_le_bytes([record[10], record[11]]));
            let bytes = u32::from_le_bytes([record[12], record[13], record[14], record[15]]);
            // Zip64 has the largest values here, whatever the real ones are.
            let is_long = bytes > MAX_DIRECTORY_BYTES && bytes != u32::MAX;
            if is_long || entries > MAX_ENTRIES && length > 30 * MAX_ENTRIES as u64 {
                return Err(too_large());
            }
        }
        let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
        if zip.has_duplicate_names() {
            return Err(invalid("an entry is in it twice"));
        }
        if zip.len() > MAX_ENTRIES
            || zip.decompressed_size().is_some_and(|size| size > MAX_SKILL_BYTES.into())
        {
            return Err(too_large());
        }
        for index in 0..zip.len() {
            let entry = zip.by_index(index).map_err(damaged)?;
            let name = decoded(entry.name_raw())
                .map_or_else(|| entry.name().map(Into::into), Ok)
                .map_err(damaged)?
                .replace('\\', "/");
            let (path, mode) = (path_of(&name)?, entry.unix_mode().unwrap_or_default());
            if entry.is_symlink() {
                self.add(path, Node::Link(io::read_to_string(entry.take(4096)).map_err(damaged)?))?;
            } else if !name.ends_with('/') {
                self.file(path, mode, entry)?;
            }
        }
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let mut tar = tar::Archive::new(Metered(stream.take(MAX_SKILL_BYTES + MAX_OVERHEAD), &allowance));
        let mut stated = 0_u64;
        for (count, entry) in tar.entries().map_err(damaged)?.enumerate() {
            let entry =
                entry.map_err(|cause| if allowance.get() == 0 { too_large() } else { damaged(cause) })?;
            allowance.set(
                entry
                    .header()
                    .entry_size()
                    .map_err(damaged)?
                    .min(entry.size())
                    .saturating_add(MAX_HEADER_BYTES),
            );
            stated = stated.saturating_add(entry.size());
            if count > MAX_ENTRIES || stated > MAX_SKILL_BYTES {
                return Err(too_large());
            }
            let text = |bytes: &[u8]| decoded(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes).into());
            let (name, link) =
                (text(&entry.path_bytes()), text(&entry.link_name_bytes().unwrap_or_default()));
            match entry.header().entry_type() {
                EntryType::XGlobalHeader => {}
                EntryType::Directory => _ = path_of(&name)?,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.file(path_of(&name)?, entry.header().mode().unwrap_or_default(), entry)?
                }
                EntryType::Symlink => self.add(path_of(&name)?, Node::Link(link))?,
                EntryType::Link => match (
                    path_of(&name)?,
                    path_of(&link)?.and_then(|first| self.listing.0.get(&first).cloned()),
                ) {
                    (None, _) => {}
                    (path, Some(file @ Node::File { .. })) => self.add(path, file)?,
                    _ => return Err(invalid(format_args!("the link `{name}` leads to no file of it"))),
                },
                _ => return Err(invalid(format_args!("`{name}` is not a file, a folder or a link"))),
            }
        }
        // The checksum of a gzip stream is at its end.
        let mut rest = tar.into_inner().0;
        io::copy(&mut rest, &mut io::sink()).map_err(damaged)?;
        if rest.limit() == 0 { Err(too_large()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn sound(is_zip: bool) -> Vec<u8> {
        let files = ["s/SKILL.md", "s/a", &format!("s/{}", "long/".repeat(30) + "x")].map(String::from);
        let (mut zip, mut tar) =
            (zip::ZipWriter::new(io::Cursor::new(Vec::new())), tar::Builder::new(Vec::new()));
        for name in files {
            zip.start_file(&name, zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(b"---\n").unwrap();
            let mut header = tar::Header::new_gnu();
            header.set_size(4);
            tar.append_data(&mut header, name, &b"---\n"[..]).unwrap();
        }
        if is_zip { zip.finish().unwrap().into_inner() } else { tar.into_inner().unwrap() }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_archive_is_refused_or_holds_only_plain_paths(
            is_zip: bool,
            damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"./\\\0\xff7L2"[..])), 0..6),
        ) {
            let (mut bytes, folder) = (sound(is_zip), tempfile::tempdir().unwrap());
            for (place, byte) in &damage { *place.get_mut(&mut bytes) = *byte; }
            // A tar header with a wrong checksum would be refused unread.
            for block in bytes.chunks_exact_mut(512).filter(|block| !is_zip && block[257..].starts_with(b"ustar")) {
                let mut header = tar::Header::from_byte_slice(block).clone();
                header.set_cksum();
                block.copy_from_slice(header.as_bytes());
            }
            fs::write(folder.path().join("archive"), bytes).unwrap();
            match read(&folder.path().join("archive"), &folder.path().join("area")) {
                Ok(listing) => prop_assert!(listing.0.keys().all(|path| path.as_str().split('/').all(|part| !matches!(part, "" | "." | "..")))),
                Err(error) => prop_assert!(!damage.is_empty() && error.code != crate::ErrorCode::StorageFailed, "{error}"),
            }
            prop_assert!(fs::read_dir(folder.path()).unwrap().count() <= 2);
        }
    }
}
