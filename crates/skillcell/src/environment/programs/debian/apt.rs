//! Has apt choose, download and verify packages, with a state of its own. It installs nothing, and needs no root.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;

use crate::disk::children;
use crate::environment::build::last_words;
use crate::host::Host;
use crate::text::pattern;

/// Why packages could not be downloaded.
pub(super) enum Failure {
    /// The sources answer, and do not have them.
    Lacks(String),
    Other(String),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Other(cause.to_string())
    }
}

/// apt on a system where nothing is installed, so that it fetches all that a package depends on.
pub(super) struct Apt<'a> {
    host: &'a Host,
    folder: PathBuf,
    options: Vec<String>,
    progress: &'a (dyn Fn(&str) + Send + Sync),
}

impl<'a> Apt<'a> {
    pub async fn new(
        host: &'a Host,
        folder: PathBuf,
        architecture: &str,
        progress: &'a (dyn Fn(&str) + Send + Sync),
    ) -> io::Result<Self> {
        for part in ["lists/partial", "archives/partial", "empty"] {
            fs::create_dir_all(folder.join(part))?;
        }
        fs::write(folder.join("status"), "")?;
        fs::write(folder.join("apt.conf"), own_settings(host, architecture).await?)?;
        let places = [
            ("State", ""),
            ("State::lists", "lists"),
            ("State::status", "status"),
            ("Cache", ""),
            ("Cache::archives", "archives"),
            ("Log", ""),
        ];
        let options = places
            .iter()
            .map(|(name, part)| format!("-oDir::{name}={}", folder.join(part).display()))
            .collect();
        Ok(Self { host, folder, options, progress })
    }

    /// In place of the machine's own sources. `mirror` is an address, and can be followed by a suite.
    pub fn with_only(mut self, mirror: &str, keyring: &Path) -> io::Result<Self> {
        let (address, suite) = mirror.split_once(' ').unwrap_or((mirror, "stable"));
        let sources = self.folder.join("sources");
        fs::create_dir(&sources)?;
        let source = format!(
            "Types: deb\nURIs: {address}\nSuites: {suite}\nComponents: main\nSigned-By: {}\n",
            keyring.display()
        );
        fs::write(sources.join("mirror.sources"), source)?;
        self.options.extend([
            "-oDir::Etc::sourcelist=/dev/null".into(),
            format!("-oDir::Etc::sourceparts={}", sources.display()),
            format!("-oDir::Etc::preferencesparts={}", self.folder.join("empty").display()),
        ]);
        Ok(self)
    }

    /// Makes apt take these packages as installed, so that it does not fetch them.
    pub fn without(self, packages: &str) -> io::Result<Self> {
        let installed = |name| {
            format!("Package: {name}\nStatus: install ok installed\nArchitecture: all\nVersion: 99:0\n\n")
        };
        fs::write(self.folder.join("status"), String::from_iter(packages.split_whitespace().map(installed)))?;
        Ok(self)
    }

    /// Returns the archives. The versions in `locked` are preferred to any other.
    pub async fn download(
        mut self,
        packages: &[&str],
        locked: Option<&BTreeMap<String, String>>,
    ) -> Result<Vec<PathBuf>, Failure> {
        if let Some(locked) = locked {
            let path = self.folder.join("preferences");
            fs::write(&path, String::from_iter(locked.keys().filter_map(|archive| preference(archive))))?;
            self.options.push(format!("-oDir::Etc::preferences={}", path.display()));
        }
        (self.progress)("Reading the lists of Debian's packages");
        // One source of many may be down. What matters is whether the others have the packages.
        let (_, complaints) = self.run(&["update"], "").await?;
        let (is_done, said) =
            self.run(&[&["install", "--download-only", "--yes"], packages].concat(), packages[0]).await?;
        if is_done {
            let archives = children(&self.folder.join("archives")).into_iter();
            return Ok(archives
                .filter(|path| path.extension().is_some_and(|extension| extension == "deb"))
                .collect());
        }
        let is_absent = pattern!("Unable to locate package|no installation candidate").is_match(&said);
        let has_lists = children(&self.folder.join("lists"))
            .iter()
            .any(|path| path.to_string_lossy().contains("_Packages"));
        Err(match is_absent {
            true if has_lists => Failure::Lacks(last_words(&(complaints + &said))),
            true => Failure::Other(last_words(&format!("apt could get no list of packages:\n{complaints}"))),
            false => Failure::Other(last_words(&said)),
        })
    }

    /// Returns whether it succeeded, and its complaints. Progress is reported as that of `what`, unless that is empty.
    async fn run(&self, arguments: &[&str], what: &str) -> io::Result<(bool, String)> {
        let mut apt = Command::from(self.host.program("apt-get")?);
        apt.env("APT_CONFIG", self.folder.join("apt.conf"))
            .env("LC_ALL", "C")
            .args(&self.options)
            .args(["-qq", "-oAPT::Status-Fd=1"]);
        let mut apt = apt
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (status, mut errors) =
            apt.stdout.take().zip(apt.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (mut lines, mut said, mut shown) = (BufReader::new(status).lines(), Vec::new(), None);
        let report = async {
            while let Ok(Some(line)) = lines.next_line().await {
                let percent = line
                    .strip_prefix("dlstatus:")
                    .and_then(|rest| rest.split([':', '.']).nth(1)?.parse::<u32>().ok());
                if let Some(tenth) = percent.map(|percent| percent / 10)
                    && !what.is_empty()
                    && shown.replace(tenth) != Some(tenth)
                {
                    (self.progress)(&format!("Downloading {what}: {}%", tenth * 10));
                }
            }
        };
        tokio::join!(errors.read_to_end(&mut said), report).0?;
        Ok((apt.wait().await?.success(), String::from_utf8_lossy(&said).into_owned()))
    }
}

/// Of the machine's settings, only those for proxies and certificates are taken. The rest has hooks that would change the
/// machine, and could allow packages with no signature.
async fn own_settings(host: &Host, architecture: &str) -> io::Result<String> {
    let dump = Command::from(host.program("apt-config")?).arg("dump").stdin(Stdio::null()).output().await?;
    let dump = String::from_utf8_lossy(&dump.stdout);
    let network =
        dump.lines().filter(|line| pattern!(r"(?i)^Acquire::(https?::|Force|Retries)").is_match(line));
    let architecture = if architecture == "aarch64" { "arm64" } else { "amd64" };
    Ok(format!(
        r#"{}
Dir::Etc::main "/dev/null";
Dir::Etc::parts "/dev/null";
APT::Architecture "{architecture}";
APT::Architectures {{ "{architecture}"; }};
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire::Languages "none";
Debug::NoLocking "true";
"#,
        Vec::from_iter(network).join("\n")
    ))
}

/// Makes apt choose the version in an archive's name, such as `libc6_2.36-9_amd64.deb`.
fn preference(archive: &str) -> Option<String> {
    let parts = pattern!(r"^([a-z0-9][a-z0-9+.-]*)_([\w%+.~-]+)_\w+\.deb$").captures(archive)?;
    Some(format!(
        "Package: {}\nPin: version {}\nPin-Priority: 1001\n\n",
        &parts[1],
        parts[2].replace("%3a", ":")
    ))
}
