//! Gets files from a repository with the `git` program, which brings the user's credentials.
//!
//! Nothing is checked out. One commit is fetched without its files, and then only the objects that are
//! needed, as they are stored: no hook, filter or line-end setting of the user's or the repository's applies.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use skillcell_format::MAX_SKILL_BYTES;

use super::listing::{Content, Listing, Node, path_of, too_large};
use super::source::{Source, is_git_url};
use crate::disk::remove_tree;
use crate::error::{At, Error, ErrorCode, Result};
use crate::host::Host;
use crate::text::{pattern, without_credentials};

/// A temporary clone of a git repository.
pub(super) struct Repository {
    host: Arc<Host>,
    area: PathBuf,
    url: String,
    /// False for a server of plain files, which can only send everything.
    is_partial: bool,
    /// The hash that names its objects. It must be the server's.
    object_format: &'static str,
}

fn not_started(cause: io::Error) -> Error {
    Error::new(
        ErrorCode::RunnerMissing,
        format!("git cannot be started: {cause}."),
        "Install git 2.31 or later, or add the skill from an archive.",
    )
}

/// Whether a failure's message says that the server has nothing by the name which was asked for.
pub(super) fn is_unknown_ref(message: &str) -> bool {
    pattern!("couldn't find remote ref|it has no commit").is_match(message)
}

impl Repository {
    pub fn open(host: Arc<Host>, url: &str, area: &Path) -> Result<Self> {
        if !is_git_url(url) {
            return Err(Error::arguments(
                format!("`{}` is not the URL of a git repository.", without_credentials(url)),
                "Use https, ssh, git or file.",
            ));
        }
        fs::create_dir_all(area.join("objects")).at(area)?;
        let repository =
            Self { host, area: area.into(), url: url.into(), is_partial: true, object_format: "sha1" };
        repository.start_anew().map(|()| repository)
    }

    fn start_anew(&self) -> Result<()> {
        remove_tree(&self.area.join("git")).at(&self.area)?;
        self.run(&["init", "--quiet", "--bare", "--template=", "--object-format", self.object_format], "")
            .map(drop)
    }

    fn pull(&self, words: &[&str], input: &str) -> Result<()> {
        let fetch = [
            "-c",
            "fetch.negotiationAlgorithm=noop",
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-recurse-submodules",
        ];
        self.run(
            &[&fetch[..], if self.is_partial { &["--filter=blob:none"][..] } else { &[] }, words].concat(),
            input,
        )
        .map(drop)
    }

    /// The URL is a setting of this call alone, so that no credential in it is written down.
    fn command(&self, words: &[&str], input: &str) -> Result<Command> {
        let mut command = self.host.program("git").map_err(not_started)?;
        for setting in [
            "core.hooksPath=/dev/null",
            "gc.auto=0",
            "maintenance.auto=false",
            "http.lowSpeedLimit=1",
            "http.lowSpeedTime=120",
        ] {
            command.args(["-c", setting]);
        }
        for name in &crate::host::OF_ANOTHER_REPOSITORY {
            _ = command.env_remove(name);
        }
        // One of its messages is looked for.
        command.env("LC_ALL", "C");
        let lines = self.area.join("input");
        let input = fs::write(&lines, input).and_then(|()| File::open(&lines)).at(&lines)?;
        command
            .args(["--config-env=remote.origin.url=SKILLCELL_REMOTE", "--git-dir=git"])
            .env("SKILLCELL_REMOTE", &self.url);
        command.args(words).current_dir(&self.area).stdin(input).stdout(Stdio::piped());
        Ok(command)
    }

    fn run(&self, words: &[&str], input: &str) -> Result<Vec<u8>> {
        let output = self.command(words, input)?.output().map_err(not_started)?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(self.failed(String::from_utf8_lossy(&output.stderr).trim()))
        }
    }

    fn failed(&self, said: &str) -> Error {
        let message = without_credentials(&format!("git could not fetch {}:\n{said}", self.url));
        let mut hint = if is_unknown_ref(&message) {
            "The repository answers, and has no such branch, tag or commit. To choose a skill, use `--skill NAME`."
        } else if pattern!("(?i)certificate").is_match(said) {
            "Name your company's authority in git's `http.sslCAInfo`, so that `git clone` works."
        } else if pattern!("Could not resolve|Failed to connect|Connection (refused|timed out)").is_match(said) {
            "Check the host's name, the network, and git's `http.proxy` or HTTPS_PROXY."
        } else {
            "Check the name. A private repository needs credentials with which `git clone` works."
        }
        .to_owned();
        let mut withheld = self.host.withheld_variables();
        withheld.retain(|name| name.starts_with("GIT_") || name.starts_with("SSH_"));
        if !withheld.is_empty() {
            hint += &format!(
                " git was not given {}: it gets no path that a script can write to.",
                withheld.join(", ")
            );
        }
        Error::new(ErrorCode::SourceUnavailable, message, hint)
    }

    /// Tells the ref from the path in a web page's URL.
    pub fn settle(&self, source: &mut Source) -> Result<()> {
        let Some(both) = source.reference_and_path.take() else { return Ok(()) };
        let listed = self.run(&["ls-remote", "--heads", "--tags", "origin"], "")?;
        let listed = String::from_utf8_lossy(&listed);
        let names = listed.lines().filter_map(|line| line.splitn(3, '/').nth(2));
        let named = names.filter(|name| super::listing::is_within(&both, name)).max_by_key(|name| name.len());
        let reference = named.or(both.split('/').next()).unwrap_or_default();
        source.path = super::listing::join(both[reference.len()..].trim_matches('/'), &source.path);
        source.reference.get_or_insert_with(|| reference.into());
        Ok(())
    }

    /// Whether the first fetch failed since the repository uses SHA-256. With a commit's id, git does not get as far as to say so.
    fn has_sha256_ids(&self, reference: &str, fetched: &Result<()>) -> bool {
        if pattern!("^[0-9a-f]{7,64}$").is_match(reference) {
            let listed = self.run(&["ls-remote", "origin"], "").unwrap_or_default();
            return listed.iter().position(|byte| *byte == b'\t') == Some(64);
        }
        fetched
            .as_ref()
            .is_err_and(|error| pattern!("mismatched (algorithms|object format)").is_match(&error.message))
    }

    /// Returns the commit's whole id.
    pub fn fetch(&mut self, reference: &str) -> Result<String> {
        if !pattern!(r"^[^-+\s:~^*?\[\\][^\s:~^*?\[\\]*$").is_match(reference) {
            return Err(Error::arguments(
                format!("`{reference}` is not a branch, a tag or a commit."),
                "Give one such as `main` or `v1.2`.",
            ));
        }
        let mut fetched = self.pull(&["--depth=1", "origin", reference], "");
        if fetched.is_err() && self.has_sha256_ids(reference, &fetched) {
            self.object_format = "sha256";
            fetched = self.start_anew().and_then(|()| self.pull(&["--depth=1", "origin", reference], ""));
        }
        if fetched.as_ref().is_err_and(|error| error.message.contains("does not support shallow")) {
            // Left as a partial clone, it would ask such a server for missing objects without end.
            self.is_partial = false;
            fetched = self.start_anew().and_then(|()| self.pull(&["origin", reference], ""));
        }
        let name = match fetched {
            // A short id, or a server that hands out only the tips of its refs.
            Err(_) if pattern!("^[0-9a-f]{7,64}$").is_match(reference) => self
                .pull(&["origin", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"], "")
                .map(|()| reference)?,
            fetched => fetched.map(|()| "FETCH_HEAD")?,
        };
        let commit = self
            .run(&["rev-parse", "--verify", &format!("{name}^{{commit}}")], "")
            .map_err(|_| self.failed(&format!("it has no commit {reference}")))?;
        Ok(String::from_utf8_lossy(&commit).trim().into())
    }

    /// Also returns the paths of its submodules.
    pub fn list(&self, commit: &str) -> Result<(Listing, Vec<String>)> {
        let listed = self.run(&["ls-tree", "-rz", commit], "")?;
        let (mut rows, mut submodules) = (Vec::new(), Vec::new());
        for (fields, name) in
            listed.split(|byte| *byte == 0).filter_map(|row| std::str::from_utf8(row).ok()?.split_once('\t'))
        {
            match (fields.split(' ').collect::<Vec<_>>().as_slice(), path_of(name)?) {
                ([mode, "blob", object], Some(path)) => rows.push((path, *mode, object.to_string())),
                ([_, "commit", _], Some(path)) => submodules.push(path.to_string()),
                _ => {}
            }
        }
        self.get(rows.iter().filter(|(_, mode, _)| *mode == "120000").map(|(.., object)| object).collect())?;
        let mut listing = Listing::default();
        for (path, mode, object) in rows {
            let node = match mode {
                "120000" => Node::Link(
                    File::open(self.file(&object))
                        .and_then(|file| io::read_to_string(file.take(4096)))
                        .unwrap_or_default(),
                ),
                _ => Node::File { content: Content::Object(object), executable: mode == "100755" },
            };
            listing.insert(path, node)?;
        }
        Ok((listing, submodules))
    }

    /// Where [`Repository::get`] puts an object.
    pub fn file(&self, object: &str) -> PathBuf {
        self.area.join("objects").join(object)
    }

    pub fn get(&self, objects: BTreeSet<&String>) -> Result<()> {
        let lines: String = objects
            .into_iter()
            .filter(|object| !self.file(object).exists())
            .map(|object| format!("{object}\n"))
            .collect();
        if lines.is_empty() {
            return Ok(());
        }
        if self.is_partial {
            // If this fails, the server may have sent everything already.
            _ = self.pull(&["--stdin", "origin"], &lines);
        }
        let mut child =
            self.command(&["cat-file", "--batch"], &lines)?.stderr(Stdio::null()).spawn().at("git")?;
        let copied = child.stdout.take().map_or(Ok(()), |output| self.copy(BufReader::new(output), &lines));
        _ = child.kill().and_then(|()| child.wait());
        copied
    }

    fn copy(&self, mut batch: impl BufRead, objects: &str) -> Result<()> {
        let mut total = 0_u64;
        for object in objects.lines() {
            let (mut header, file) = (String::new(), self.file(object));
            let size = batch
                .read_line(&mut header)
                .ok()
                .and_then(|_| header.split_whitespace().nth(2)?.parse::<u64>().ok());
            let size = size.ok_or_else(|| self.failed("a file did not arrive"))?;
            total = total.saturating_add(size);
            if total > MAX_SKILL_BYTES {
                return Err(too_large());
            }
            io::copy(&mut batch.by_ref().take(size), &mut File::create(&file).at(&file)?)
                .and_then(|_| batch.read_exact(&mut [0]))
                .at(&file)?;
        }
        Ok(())
    }
}
