//! Finds the dynamic loader that a program names.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const PT_INTERP: u64 = 3;
const HEADER_BYTES: u64 = 56;

/// The loader of a 64-bit, little-endian program.
pub struct Loader {
    pub path: PathBuf,
    /// Where in the program's file the path stands, with its final NUL.
    pub place: Range<u64>,
}

impl Loader {
    /// `None` for a static program, and for any other kind of file.
    pub fn of(program: &File) -> Option<Self> {
        let read = |at: u64, length: u64| {
            let mut bytes = vec![0; length.min(4096) as usize];
            program.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
        };
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        let start = read(0, 64).filter(|start| start.starts_with(b"\x7fELF\x02\x01"))?;
        let headers = read(number(&start[32..40]), number(&start[56..58]) * HEADER_BYTES)?;
        let header =
            headers.chunks_exact(HEADER_BYTES as usize).find(|header| number(&header[..4]) == PT_INTERP)?;
        let (at, length) = (number(&header[8..16]), number(&header[32..40]));
        let text = read(at, length)?;
        let path = OsStr::from_bytes(text.split(|byte| *byte == 0).next()?).into();
        Some(Self { path, place: at..at.checked_add(length)? })
    }
}
