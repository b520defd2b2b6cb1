//! Asks the user's own git about their settings and their repositories. Nothing that is asked here starts another program.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Host;
use crate::cache::{Cache, CacheKey, Shelf, read_record, write_record};
use crate::stamp::Stamp;

/// A script can put a named pipe where git expects a file.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_OUTPUT_BYTES: u64 = 4 << 20;
/// The settings that shape what git writes, and that can neither start a program nor hold a credential.
const SHARED: [&str; 10] = [
    "author.email",
    "author.name",
    "committer.email",
    "committer.name",
    "core.autocrlf",
    "core.eol",
    "core.excludesfile",
    "init.defaultbranch",
    "user.email",
    "user.name",
];
const SHARED_VARIABLES: [(&str, &str); 4] = [
    ("GIT_AUTHOR_EMAIL", "author.email"),
    ("GIT_AUTHOR_NAME", "author.name"),
    ("GIT_COMMITTER_EMAIL", "committer.email"),
    ("GIT_COMMITTER_NAME", "committer.name"),
];
/// Set when we are started by a git hook, and about another repository.
pub(crate) const OF_ANOTHER_REPOSITORY: [&str; 8] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// An answer of git's, which holds while some files stay as they are.
#[derive(Serialize, Deserialize)]
struct Remembered<T> {
    answer: T,
    stamps: Vec<(PathBuf, Option<Stamp>)>,
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|file| Stamp::of(&file))
}

impl<T: Serialize + serde::de::DeserializeOwned> Remembered<T> {
    fn recall(record: &Path) -> Option<T> {
        let Self { answer, stamps } = read_record(record)?;
        stamps.iter().all(|(path, stamp)| stamp_of(path) == *stamp).then_some(answer)
    }

    fn keep(record: &Path, answer: T, files: Vec<PathBuf>) -> T {
        let remembered =
            Self { answer, stamps: files.into_iter().map(|path| (path.clone(), stamp_of(&path))).collect() };
        if remembered.stamps.iter().all(|(_, stamp)| stamp.is_none_or(|stamp| stamp.has_settled())) {
            // Without it, git is only asked again.
            _ = write_record(record, &remembered);
        }
        remembered.answer
    }
}

impl Host {
    /// Where git looks for this file of the user's, unless a setting says otherwise.
    pub fn git_file(&self, name: &str) -> Option<PathBuf> {
        let base = self
            .variable("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(self.home.as_ref()?.join(".config")));
        Some(base?.join("git").join(name))
    }

    /// Those of the user's settings that a script may have, as they hold in `folder`. The keys are in lower case.
    pub async fn git_settings(&self, cache: &Cache, folder: Option<&Path>) -> BTreeMap<String, String> {
        let named =
            ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].map(|name| self.variable(name).map(PathBuf::from));
        let usual = [
            self.home.as_ref().map(|home| home.join(".gitconfig")),
            self.git_file("config"),
            Some("/etc/gitconfig".into()),
        ];
        let files = Vec::from_iter(named.into_iter().chain(usual).flatten());
        let mut settings = BTreeMap::new();
        if files.iter().any(|file| file.exists()) {
            let key = CacheKey::of(&(
                "git",
                folder.map(Path::as_os_str),
                Vec::from_iter(files.iter().map(|file| file.as_os_str())),
            ));
            let record = cache.shelf(Shelf::Names).join(key);
            settings = match Remembered::recall(&record) {
                Some(settings) => settings,
                None => self.ask_for_settings(&record, folder, files).await.unwrap_or_default(),
            };
        }
        for (variable, key) in SHARED_VARIABLES {
            settings.extend(self.variable(variable).map(|value| (key.into(), value.into())));
        }
        settings
    }

    async fn ask_for_settings(
        &self,
        record: &Path,
        folder: Option<&Path>,
        mut files: Vec<PathBuf>,
    ) -> Option<BTreeMap<String, String>> {
        let list = ["config", "--list", "--null", "--show-scope", "--show-origin"];
        // An included file may hold for some folders or branches only.
        let listed = match self.ask_git(folder.unwrap_or(Path::new("/")), &list, b"").await {
            None => self.ask_git(Path::new("/"), &list, b"").await?,
            listed => listed?,
        };
        files.extend(
            folder.iter().flat_map(|folder| [".git/HEAD", ".git/config"].map(|name| folder.join(name))),
        );
        let (listed, mut settings) = (String::from_utf8_lossy(&listed), BTreeMap::new());
        for row in Vec::from_iter(listed.split('\0'))
            .chunks_exact(3)
            .filter(|row| matches!(row[0], "system" | "global"))
        {
            let (key, value) = row[2].split_once('\n').unwrap_or((row[2], "true"));
            let origin = PathBuf::from(row[1].trim_start_matches("file:"));
            if key.starts_with("include") && key.ends_with(".path") {
                files.push(self.expand(Path::new(value), origin.parent().unwrap_or(&origin)));
            } else if SHARED.contains(&key) {
                settings.insert(key.into(), value.into());
            }
            if !files.contains(&origin) {
                files.push(origin);
            }
        }
        Some(Remembered::keep(record, settings, files))
    }

    /// For each of these paths in a repository, what its index has there, if anything.
    pub async fn git_contents(
        &self,
        cache: &Cache,
        git_directory: &Path,
        paths: &[String],
    ) -> Vec<Option<Vec<u8>>> {
        let index = git_directory.join("index");
        let own_stamp =
            || index.symlink_metadata().ok().filter(|file| file.is_file()).map(|file| Stamp::of(&file));
        let Some(before) = own_stamp() else { return Vec::new() };
        let record = cache.shelf(Shelf::Names).join(CacheKey::of(&("index", index.as_os_str(), paths)));
        if let Some(contents) = Remembered::recall(&record) {
            return contents;
        }
        let names = String::from_iter(paths.iter().map(|path| format!(":0:{path}\n")));
        let output =
            self.ask_git(git_directory, &["--git-dir=.", "cat-file", "--batch"], names.as_bytes()).await;
        // A link in its place could lead to the index of a repository that no script may read.
        match output.filter(|_| own_stamp() == Some(before)) {
            Some(output) => Remembered::keep(&record, blobs(&output), vec![index]),
            None => Vec::new(),
        }
    }

    async fn ask_git(&self, folder: &Path, words: &[&str], input: &[u8]) -> Option<Vec<u8>> {
        let mut git = tokio::process::Command::from(self.program("git").ok()?);
        for name in OF_ANOTHER_REPOSITORY {
            git.env_remove(name);
        }
        git.envs([("GIT_ALLOW_PROTOCOL", ""), ("GIT_NO_LAZY_FETCH", "1")])
            .args(["-c", "core.fsmonitor=false", "-C"])
            .arg(folder);
        git.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let asked = async {
            let (mut child, mut output) = (git.spawn().ok()?, Vec::new());
            child.stdin.take()?.write_all(input).await.ok()?;
            child.stdout.take()?.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await.ok()?;
            child.wait().await.ok()?.success().then_some(output)
        };
        tokio::time::timeout(PATIENCE, asked).await.ok()?
    }
}

/// From the output of `git cat-file --batch`.
fn blobs(mut output: &[u8]) -> Vec<Option<Vec<u8>>> {
    let mut blobs = Vec::new();
    while let Some(end) = output.iter().position(|byte| *byte == b'\n') {
        let (header, rest) = (String::from_utf8_lossy(&output[..end]), &output[end + 1..]);
        let size = header.rsplit(' ').next().and_then(|size| size.parse::<usize>().ok());
        blobs.push(
            size.and_then(|size| rest.get(..size)).filter(|_| header.contains(" blob ")).map(Vec::from),
        );
        output = rest.get(size.map_or(0, |size| size + 1)..).unwrap_or_default();
    }
    blobs
}
