//! Unpacks Debian's packages into a layer, and makes its programs use its own loader and libraries.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use sha2::{Digest, Sha256};
use skillcell_sandbox::Loader;
use tar::EntryType;

use crate::host::{Host, processors};
use crate::task::locked;

/// Debian has these as links into `usr`.
const MERGED: [&str; 4] = ["bin", "lib", "lib64", "sbin"];
const LEFT_OUT: [&str; 5] =
    ["usr/share/doc", "usr/share/info", "usr/share/lintian", "usr/share/locale", "usr/share/man"];
const SYSTEM_LOADERS: [&str; 2] =
    ["usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", "usr/lib/aarch64-linux-gnu/ld-linux-aarch64.so.1"];
const SYSTEM_LIBRARY_LIST: &[u8] = b"/etc/ld.so.cache\0";

/// Returns the archives, the largest first, and the SHA-256 of each by its name.
pub(super) fn digests(mut archives: Vec<PathBuf>) -> io::Result<(Vec<PathBuf>, BTreeMap<String, String>)> {
    archives.sort_by_cached_key(|path| std::cmp::Reverse(path.metadata().map_or(0, |file| file.len())));
    let mut digests = BTreeMap::new();
    for path in &archives {
        let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        digests.insert(
            path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            hex::encode(hasher.finalize()),
        );
    }
    Ok((archives, digests))
}

/// `inside` is where a sandbox will see `folder`.
pub(super) fn all(host: &Host, archives: &[PathBuf], folder: &Path, inside: &str) -> io::Result<()> {
    let layer = Unpacker { host, folder, inside, links: Mutex::default() };
    layer.unpack(archives)?;
    layer.copy_loader()?;
    layer.make_links()
}

/// Returns the place of the keyring that the archives have at `path`.
pub(super) fn keyring(host: &Host, archives: &[PathBuf], folder: &Path, path: &str) -> io::Result<PathBuf> {
    let keys = Unpacker { host, folder, inside: &folder.to_string_lossy(), links: Mutex::default() };
    keys.unpack(archives)?;
    keys.make_links().map(|()| folder.join(path.trim_start_matches('/')))
}

/// A layer that is being unpacked. Links are made last, so that nothing is ever written through one.
struct Unpacker<'a> {
    host: &'a Host,
    folder: &'a Path,
    inside: &'a str,
    links: Mutex<Vec<(PathBuf, PathBuf)>>,
}

impl Unpacker<'_> {
    fn unpack(&self, archives: &[PathBuf]) -> io::Result<()> {
        let waiting = Mutex::new(archives.iter());
        let next = || locked(&waiting).next();
        let work = || std::iter::from_fn(next).try_for_each(|archive| self.unpack_one(archive));
        std::thread::scope(|threads| {
            let workers = Vec::from_iter((0..processors().clamp(2, 8)).map(|_| threads.spawn(work)));
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    fn unpack_one(&self, archive: &Path) -> io::Result<()> {
        let mut dpkg = self.host.program("dpkg-deb")?;
        let mut dpkg = dpkg
            .arg("--fsys-tarfile")
            .arg(archive)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut files = tar::Archive::new(dpkg.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let written =
            files.entries().and_then(|mut entries| entries.try_for_each(|entry| self.write(entry?)));
        let drained = written.and_then(|()| io::copy(&mut files.into_inner(), &mut io::sink()));
        if drained.is_err() {
            _ = dpkg.kill();
        }
        let status = dpkg.wait()?;
        drained?;
        if status.success() {
            Ok(())
        } else {
            Err(io::Error::other(format!("{} is damaged", archive.display())))
        }
    }

    fn write(&self, mut entry: tar::Entry<'_, impl Read>) -> io::Result<()> {
        let Some(path) = self.place_of(&entry.path()?) else { return Ok(()) };
        let (kind, target) =
            (entry.header().entry_type(), entry.link_name()?.map(|target| target.into_owned()));
        if kind == EntryType::Directory {
            return fs::create_dir_all(path);
        }
        fs::create_dir_all(path.parent().unwrap_or(self.folder))?;
        match (kind, target) {
            (EntryType::Symlink, Some(target)) => locked(&self.links).push((path, target)),
            (EntryType::Link, Some(target)) => {
                if let Some(original) = self.place_of(&target) {
                    fs::hard_link(original, path)?;
                }
            }
            (EntryType::Regular, _) => {
                let is_executable = entry.header().mode()? & 0o100 != 0;
                let mode = if is_executable { 0o755 } else { 0o644 };
                let mut file = File::options()
                    .read(true)
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(mode)
                    .open(path)?;
                io::copy(&mut entry, &mut file)?;
                if is_executable {
                    self.use_own_loader(&file)?;
                }
                file.set_modified(UNIX_EPOCH + Duration::from_secs(entry.header().mtime()?.min(1 << 33)))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` for what is left out, and for a path that would lead out of the layer.
    fn place_of(&self, path: &Path) -> Option<PathBuf> {
        let path = PathBuf::from_iter(path.components().filter(|part| *part != Component::CurDir));
        let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        if !is_plain || LEFT_OUT.iter().any(|folder| path.starts_with(folder)) {
            return None;
        }
        let is_merged = MERGED.iter().any(|folder| path.starts_with(folder));
        Some(self.folder.join(if is_merged { "usr" } else { "" }).join(path))
    }

    fn use_own_loader(&self, program: &File) -> io::Result<()> {
        let Some(Loader { place, .. }) = Loader::of(program) else { return Ok(()) };
        program.write_all_at(
            &padded(&format!("{}/ld.so", self.inside), (place.end - place.start) as usize)?,
            place.start,
        )
    }

    /// The copy looks libraries up in the layer's own list, which is made later.
    fn copy_loader(&self) -> io::Result<()> {
        let loader = SYSTEM_LOADERS.iter().find_map(|path| fs::read(self.folder.join(path)).ok());
        let mut loader = loader.ok_or_else(|| io::Error::other("the packages have no loader"))?;
        let list = padded(&format!("{}/ld", self.inside), SYSTEM_LIBRARY_LIST.len())?;
        while let Some(at) = memchr::memmem::find(&loader, SYSTEM_LIBRARY_LIST) {
            loader[at..at + list.len()].copy_from_slice(&list);
        }
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o755)
            .open(self.folder.join("ld.so"))?
            .write_all_at(&loader, 0)
    }

    /// An absolute link is made to lead into the layer. Where a file or folder is in a link's place, that stays.
    fn make_links(&self) -> io::Result<()> {
        let merged = MERGED.map(|name| (self.folder.join(name), Path::new("usr").join(name)));
        for (path, target) in std::mem::take(&mut *locked(&self.links)).into_iter().chain(merged) {
            let target =
                target.strip_prefix("/").map_or(target.clone(), |rest| Path::new(self.inside).join(rest));
            match symlink(target, path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => made?,
            }
        }
        Ok(())
    }
}

/// A path that takes the place of a longer one, with at least one NUL after it.
fn padded(path: &str, length: usize) -> io::Result<Vec<u8>> {
    if path.len() >= length {
        return Err(io::Error::other(format!("a program has no room for the path {path}")));
    }
    Ok(path.bytes().chain(std::iter::repeat(0)).take(length).collect())
}
