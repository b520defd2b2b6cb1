//! Executing a program. The kernel would look a script's `#!` line up among the host's paths, so that step
//! is done here. A race can make it execute another file, but only one that Landlock lets it read.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, FileType};
use rustix::io::{Errno, Result};

use super::calls::Argument::{Data, Value};
use super::calls::{Replacement, Verdict, c_string};
use super::files::{At, Files, through};
use super::task::SEALED;
use super::view::{Found, Kind};

/// As in the kernel.
const MAX_INTERPRETERS: usize = 5;

impl Files<'_> {
    pub(super) fn execute(&self, at: At, arguments: u64, variables: u64) -> Result<Verdict> {
        let mut found = self.find(&at, at.last)?;
        let mut words = vec![if at.folder == libc::AT_FDCWD { at.path } else { found.guest.clone() }];
        for _ in 0..=MAX_INTERPRETERS {
            match interpreter(&found)? {
                Some(line) => {
                    let at = At::here(line[0].clone());
                    found = self.find(&at, at.last)?;
                    words.splice(..0, line);
                }
                None if words.len() == 1 => {
                    let arguments = [Data(0), Value(arguments), Value(variables)];
                    return Ok(Verdict::Replace(Replacement::new(
                        libc::SYS_execve,
                        arguments,
                        c_string(&found.host),
                    )));
                }
                None => return self.interpret(&found.host, &words, arguments, variables),
            }
        }
        Err(Errno::LOOP)
    }

    /// With `words` in place of the first argument.
    fn interpret(
        &self,
        program: &Path,
        words: &[PathBuf],
        arguments: u64,
        variables: u64,
    ) -> Result<Verdict> {
        let given = if arguments == 0 {
            Vec::new()
        } else {
            self.task.terminated::<8>(arguments, SEALED.end as usize / 2)?
        };
        let mut data = [&vec![0; words.len() * 8], given.get(8..).unwrap_or_default(), &[0; 8]].concat();
        let pointers: Vec<usize> = (0..words.len()).map(|number| number * 8).collect();
        for (pointer, word) in pointers.iter().zip(words) {
            let offset = data.len().to_ne_bytes();
            data[*pointer..][..8].copy_from_slice(&offset);
            data.extend(c_string(word));
        }
        let arguments = [Data(data.len()), Data(0), Value(variables)];
        data.extend(c_string(program));
        Ok(Verdict::Replace(Replacement { pointers, ..Replacement::new(libc::SYS_execve, arguments, data) }))
    }
}

/// The program and the optional argument on a script's first line.
fn interpreter(found: &Found<'_>) -> Result<Option<Vec<PathBuf>>> {
    let pinned = found.pin()?;
    if found.place.kind == Kind::Shut
        || !FileType::from_raw_mode(rustix::fs::fstat(&pinned)?.st_mode).is_file()
    {
        return Err(Errno::ACCESS);
    }
    rustix::fs::access(through(&pinned), Access::EXEC_OK)?;
    let mut start = Vec::new();
    File::open(through(&pinned))
        .and_then(|file| file.take(256).read_to_end(&mut start))
        .or(Err(Errno::ACCESS))?;
    let Some(line) = start.strip_prefix(b"#!") else { return Ok(None) };
    let line = line.split(|byte| matches!(byte, b'\n' | 0)).next().unwrap_or_default().trim_ascii();
    let words = line.splitn(2, |byte| matches!(byte, b' ' | b'\t'));
    let words = words.map(|word| OsStr::from_bytes(word.trim_ascii()).into()).collect();
    if line.is_empty() { Err(Errno::NOEXEC) } else { Ok(Some(words)) }
}
