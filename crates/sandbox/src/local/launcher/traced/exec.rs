//! Executing a program. The kernel would look a script's `#!` line and a program's loader up among the host's paths, so
//! those steps are done here. A race can make it execute another file, but only one that Landlock lets it read.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, FileType};
use rustix::io::{Errno, Result};

use super::calls::Argument::{Data, Value};
use super::calls::{Replacement, Verdict, c_string};
use super::files::{At, Files, through};
use super::task::{SEALED, errno};
use super::view::{Found, Kind, Last};
use crate::{Loader, is_system_path};

/// As in the kernel.
const MAX_INTERPRETERS: usize = 5;
/// Several times that of glibc.
const MAX_LOADER_BYTES: u64 = 2 << 20;

impl Files<'_> {
    pub(super) fn execute(&self, at: At, arguments: u64, variables: u64) -> Result<Verdict> {
        let mut found = self.find(&at, at.last)?;
        let mut words = vec![if at.folder == libc::AT_FDCWD { at.path } else { found.guest.clone() }];
        for _ in 0..=MAX_INTERPRETERS {
            let file = open_executable(&found)?;
            let Some(line) = interpreter(&file)? else {
                return self.start(&found, &file, words, arguments, variables);
            };
            let at = At::here(line[0].clone());
            found = self.find(&at, at.last)?;
            words.splice(..0, line);
        }
        Err(Errno::LOOP)
    }

    /// For a program that is no script. With one word, the arguments are the caller's own.
    fn start(
        &self,
        program: &Found<'_>,
        file: &File,
        mut words: Vec<PathBuf>,
        arguments: u64,
        variables: u64,
    ) -> Result<Verdict> {
        if let Some(loader) = self.own_loader(program, file)? {
            if words.len() == 1 && arguments != 0 {
                let [name] = self.task.words(arguments)?;
                words[0] = self.task.path(name as u64).unwrap_or_default();
            }
            words.splice(
                ..1,
                [program.guest.clone(), "--argv0".into(), words[0].clone(), program.guest.clone()],
            );
            return self.interpret(&loader, &words, arguments, variables);
        }
        if words.len() > 1 {
            return self.interpret(&program.host, &words, arguments, variables);
        }
        let arguments = [Data(0), Value(arguments), Value(variables)];
        Ok(Verdict::Replace(Replacement::new(libc::SYS_execve, arguments, c_string(&program.host))))
    }

    /// If a read-only program names a loader that is not the system's, a copy of that loader for this program alone. The copy's
    /// path tells which program `/proc/self/exe` stands for, in the process and in all that it forks.
    fn own_loader(&self, program: &Found<'_>, file: &File) -> Result<Option<PathBuf>> {
        if program.place.kind != Kind::ReadOnly || program.guest == program.host {
            return Ok(None);
        }
        let Some(loader) = Loader::of(file).filter(|loader| !is_system_path(&loader.path)) else {
            return Ok(None);
        };
        let loader = self.find(&At::here(loader.path), Last::Follow)?;
        if loader.place.kind != Kind::ReadOnly {
            return Err(Errno::ACCESS);
        }
        let copy = self.view.loaders().join(program.guest.strip_prefix("/").or(Err(Errno::INVAL))?);
        if !copy.exists() {
            let mut original = open_executable(&loader)?.take(MAX_LOADER_BYTES);
            let mut write = || {
                DirBuilder::new().recursive(true).mode(0o700).create(copy.parent().unwrap_or(&copy))?;
                io::copy(
                    &mut original,
                    &mut File::options().write(true).create_new(true).mode(0o700).open(&copy)?,
                )
            };
            write().map_err(errno)?;
        }
        Ok(Some(copy))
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

fn open_executable(found: &Found<'_>) -> Result<File> {
    let pinned = found.pin()?;
    if found.place.kind == Kind::Shut
        || !FileType::from_raw_mode(rustix::fs::fstat(&pinned)?.st_mode).is_file()
    {
        return Err(Errno::ACCESS);
    }
    rustix::fs::access(through(&pinned), Access::EXEC_OK)?;
    File::open(through(&pinned)).or(Err(Errno::ACCESS))
}

/// The program and the optional argument on a script's first line.
fn interpreter(file: &File) -> Result<Option<Vec<PathBuf>>> {
    let mut start = Vec::new();
    file.take(256).read_to_end(&mut start).or(Err(Errno::ACCESS))?;
    let Some(line) = start.strip_prefix(b"#!") else { return Ok(None) };
    let line = line.split(|byte| matches!(byte, b'\n' | 0)).next().unwrap_or_default().trim_ascii();
    let words = line.splitn(2, |byte| matches!(byte, b' ' | b'\t'));
    let words = words.map(|word| OsStr::from_bytes(word.trim_ascii()).into()).collect();
    if line.is_empty() { Err(Errno::NOEXEC) } else { Ok(Some(words)) }
}
