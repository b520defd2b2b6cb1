//! Where skills come from: as a person writes it, and as the lock holds it. Pure functions.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::text::{pattern, without_credentials};

/// The kinds of place that skills are installed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Git,
    Folder,
    Archive,
    Index,
}

/// A place that skills are installed from, as parsed from what the user typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Source {
    pub kind: Kind,
    /// A URL, or a path on this machine.
    pub location: String,
    pub reference: Option<String>,
    /// The folder in it to look in; empty for all of it.
    pub path: String,
    /// Whether the ref followed an `@`, where it can also be the name of a skill.
    pub may_name_skill: bool,
    /// From a web page's URL, where a ref with slashes cannot be told from the path without asking.
    pub reference_and_path: Option<String>,
}

impl Source {
    pub fn new(kind: Kind, location: impl Into<String>) -> Self {
        Self {
            kind,
            location: location.into(),
            reference: None,
            path: String::new(),
            may_name_skill: false,
            reference_and_path: None,
        }
    }

    /// `local` is where the text leads as a path.
    pub fn parse(text: &str, local: &Path) -> Result<Self> {
        let on_disk = |path: &Path| match path.file_name().and_then(|name| name.to_str()) {
            Some(name) if skillcell_format::is_manifest_name(name) && path.is_file() => {
                Self::new(Kind::Folder, path.with_file_name("").to_string_lossy())
            }
            _ => Self::new(if path.is_dir() { Kind::Folder } else { Kind::Archive }, path.to_string_lossy()),
        };
        if local.exists() && !text.is_empty() {
            return Ok(on_disk(local));
        }
        if let Some(file) = text.strip_prefix("file://").map(decoded).filter(|path| Path::new(path).is_file())
        {
            return Ok(on_disk(file.as_ref()));
        }
        let (text, fragment) =
            text.split_once('#').map_or((text, None), |(text, fragment)| (text, Some(fragment)));
        let git = |location: &str, reference: Option<&str>| Self {
            reference: reference.or(fragment).map(Into::into),
            may_name_skill: reference.is_some(),
            ..Self::new(Kind::Git, location)
        };
        let bare = text.split('?').next().unwrap_or_default().trim_end_matches('/');
        if let Some(web) = pattern!(r"^https?://[^/]+").find(bare) {
            let page = pattern!(
                r"^(https?://(?:[^/]+/.+?/-|[^/]+/[^/]+/[^/]+))/(?:tree|blob)/(.+?)(?i:/SKILL\.md)?$"
            )
            .captures(bare);
            match (&bare[web.end()..], page) {
                ("", _) => return Ok(Self::new(Kind::Index, bare)),
                (_, Some(page)) => {
                    return Ok(Self {
                        reference_and_path: Some(decoded(&page[2])),
                        ..git(page[1].trim_end_matches("/-"), None)
                    });
                }
                (path, _) if path.ends_with("/index.json") => return Ok(Self::new(Kind::Index, text)),
                (path, _) if has_archive_name(path) => return Ok(Self::new(Kind::Archive, text)),
                _ => {}
            }
            if let Some(parts) =
                pattern!(r"^(.+/\.well-known/(?:agent-)?skills)(?:/([^/]+))?$").captures(bare)
            {
                let path = parts.get(2).map(|skill| decoded(skill.as_str())).unwrap_or_default();
                return Ok(Self { path, ..Self::new(Kind::Index, format!("{}/index.json", &parts[1])) });
            }
        }
        if is_git_url(text) && !text.starts_with("github:") {
            // An `@` before the path ends a user's name, and one that starts a part of the path belongs to it. So does
            // one in a folder that is named as a mail address is.
            let host = pattern!(r"^\w+://[^/]*|^[^:]*:").find(text).map_or(0, |host| host.end());
            let mut signs = pattern!("[^/]@").find_iter(&text[host..]).map(|found| host + found.end() - 1);
            let at = signs.find(|at| !pattern!(r"^@[\w.-]+\.[A-Za-z]{2,}/").is_match(&text[*at..]));
            let (location, reference) = at.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])));
            return Ok(git(location.trim_end_matches('/'), reference));
        }
        let short =
            pattern!(r"^(?:github:|github\.com/)?([A-Za-z0-9][\w-]*/[\w.-]+)(?:/([^@]*))?(?:@(.+))?$");
        match short.captures(text) {
            Some(parts) if !has_archive_name(text) => Ok(Self {
                path: parts.get(2).map(|path| path.as_str().into()).unwrap_or_default(),
                ..git(
                    &format!("https://github.com/{}", &parts[1]),
                    parts.get(3).map(|reference| reference.as_str()),
                )
            }),
            _ => Err(Error::arguments(
                format!(
                    "`{}` is not a file or folder here, nor a repository or URL.",
                    without_credentials(text)
                ),
                "Give `owner/repo`, a git or https URL, a folder, or a zip, .skill or tar.gz file.",
            )),
        }
    }

    pub fn is_web(&self) -> bool {
        pattern!("^https?://").is_match(&self.location)
    }

    /// What a skill with no name of its own, at the top of the source, is called.
    pub fn stem(&self) -> &str {
        let last = self
            .location
            .split('?')
            .next()
            .unwrap_or_default()
            .trim_end_matches('/')
            .rsplit(['/', ':'])
            .next()
            .unwrap_or_default();
        last.split('.').next().unwrap_or_default()
    }
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn has_archive_name(path: &str) -> bool {
    pattern!(r"(?i)\.(zip|skill|tar\.gz|tgz|tar)$|/SKILL\.md$").is_match(path)
}

/// Only transports that start no program of the URL's choosing. A lock is untrusted, and passes here too.
pub(super) fn is_git_url(text: &str) -> bool {
    pattern!(r"^((https?|ssh|git)://[^-/]|file:///|(\w[\w.-]*@)?\w[\w.-]*:/?[^:/\\-])").is_match(text)
        && !text.contains(char::is_control)
}

/// Whether it can be a folder's name on Linux, macOS and Windows, and be found there.
pub(crate) fn is_safe_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && skillcell_format::printable_line(name) == name
        && !pattern!(r#"(?i)[/\\<>:"|?*]|^[.\s-]|[.\s]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)|^(node_modules|__pycache__|__macosx)$"#).is_match(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        let Ok(source) = Source::parse(text, Path::new("/no/such/path")) else { return "refused".into() };
        let parts = [
            Some(format!("{:?}", source.kind)),
            Some(source.location),
            source.reference,
            Some(source.path),
            source.reference_and_path,
        ];
        parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_way_of_writing_a_source_is_understood() {
        for (text, expected) in [
            ("o/r", "Git https://github.com/o/r"),
            ("github:o/r/skills/a@release/1", "Git https://github.com/o/r release/1 skills/a"),
            ("o/r#v1", "Git https://github.com/o/r v1"),
            ("https://github.com/o/r/", "Git https://github.com/o/r"),
            (
                "https://github.com/o/r/blob/main/a%20b/SKILL.md?plain=1",
                "Git https://github.com/o/r main/a b",
            ),
            ("https://git.example/g/s/r/-/tree/main/a", "Git https://git.example/g/s/r main/a"),
            ("https://me@git.example/r.git@v1", "Git https://me@git.example/r.git v1"),
            ("git@git.example:o/r.git#v1", "Git git@git.example:o/r.git v1"),
            ("git@git.example:r", "Git git@git.example:r"),
            ("git@git.example:o/r@release/1", "Git git@git.example:o/r release/1"),
            ("file:///home/me@corp.example/r@v1", "Git file:///home/me@corp.example/r v1"),
            ("work:o/r", "Git work:o/r"),
            ("https://git.example/@me/r@a/b", "Git https://git.example/@me/r a/b"),
            (
                "https://a.example/docs/.well-known/skills/pdf/",
                "Index https://a.example/docs/.well-known/skills/index.json pdf",
            ),
            ("file:///srv/r", "Git file:///srv/r"),
            (
                "https://github.com/o/r/archive/main.tar.gz",
                "Archive https://github.com/o/r/archive/main.tar.gz",
            ),
            ("https://a.example/a.skill?v=1", "Archive https://a.example/a.skill?v=1"),
            ("https://a.example", "Index https://a.example"),
        ] {
            assert_eq!(read(text), expected);
        }
        for text in [
            "",
            "name",
            "./gone",
            "dist/gone.zip",
            "ext::sh -c id",
            "host:-oProxyCommand=x",
            "--upload-pack=x",
            "ssh://-oProxyCommand=x/r",
            "ftp://a.example/r",
        ] {
            assert_eq!(read(text), "refused", "{text}");
        }
    }

    #[test]
    fn only_plain_folder_names_are_safe() {
        assert!(["pdf", "PDF Tools", "文档", "a.b"].into_iter().all(is_safe_name));
        for name in [
            "",
            ".",
            "..",
            "../a",
            "a/b",
            "a\\b",
            ".git",
            "a:b",
            "a\n",
            "a\u{202e}b",
            "NUL",
            "con.txt",
            "a.",
            "-a",
            "node_modules",
        ] {
            assert!(!is_safe_name(name), "{name}");
        }
    }
}
