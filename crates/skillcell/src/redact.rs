//! Takes the server's paths and the addresses of its stores out of what a tenant is sent.
//!
//! It works on finished JSON, so no message has to know who will read it, and a new field is covered unless it is
//! listed as the tenant's own. What is stored, and the operator's log, keep the full text.

use std::cmp::Reverse;
use std::path::Path;

use crate::foundation::Foundation;
use crate::json::{JsonToken, Tokens};
use crate::records::INSIDE;
use crate::skills::Skills;
use crate::text::pattern;

/// Fields whose values come from the tenant, a skill or a script, or were worded for the tenant. They are never changed.
const VERBATIM: [&str; 20] = [
    "args",
    "arguments",
    "blob",
    "body",
    "command",
    "content",
    "cwd",
    "data",
    "description",
    "diff",
    "frontmatter",
    "id",
    "instructions",
    "script_name",
    "stderr",
    "stdin",
    "stdout",
    "text",
    "work_dir",
    "workspace",
];
/// Errors whose causes are worded by other programs, which may name any path or address.
const SERVER_FAULTS: [&str; 4] = ["storage_failed", "sandbox_unavailable", "invalid_config", "internal"];
/// These mean something else to a tenant, in its sandbox or in the API, and so tell it nothing.
const PUBLIC_FOLDERS: [&str; 4] = [INSIDE, "/skills", "/skillcell", "/v1"];
const LOGGED_CHARACTERS: usize = 4000;

/// What one server keeps from its tenants.
pub struct Redactor {
    /// Each with the name that takes its place, the longest first.
    folders: Vec<(String, &'static str)>,
    /// The addresses of the database and the bucket, likewise.
    stores: Vec<(String, &'static str)>,
}

impl Redactor {
    pub(crate) fn new(foundation: &Foundation, skills: &Skills) -> Self {
        let (Foundation { host, config, store, bucket, .. }, temporary) = (foundation, std::env::temp_dir());
        let mut named = vec![
            (&host.state, "<state>"),
            (&host.cache, "<cache>"),
            (&host.config_folder, "<config>"),
            (&config.path, "<config>"),
        ];
        named.extend(skills.roots().map(|root| (root, "<skills>")));
        named.extend(host.home.iter().chain([&host.cwd, &temporary]).map(|folder| (folder, "<server>")));
        let mut folders = Vec::new();
        for (folder, name) in named {
            for spelling in [folder.clone(), folder.canonicalize().unwrap_or_default()] {
                let spelling = spelling.to_string_lossy().trim_end_matches('/').to_owned();
                if !["", "/tmp"].contains(&&*spelling) && !PUBLIC_FOLDERS.contains(&&*spelling) {
                    folders.push((spelling, name));
                }
            }
        }
        folders.sort_by_key(|(folder, _)| Reverse(folder.len()));
        let database = store.shared_as().map(|address| (address.to_owned(), "<database>"));
        let bucket = bucket.as_ref().map(|bucket| (bucket.to_string(), "<bucket>"));
        Self { folders, stores: database.into_iter().chain(bucket).collect() }
    }

    /// `None` if there is nothing to take out. `json` may also be server-sent events whose data is JSON.
    pub fn json(&self, json: &[u8]) -> Option<Vec<u8>> {
        let (mut redacted, mut copied, mut is_fault) = (Vec::new(), 0, false);
        for (field, place) in server_strings(json) {
            let quoted = &json[place.clone()];
            if field == "code" {
                is_fault = SERVER_FAULTS.contains(&unquoted(quoted));
            }
            // Every path and address has one.
            if !quoted.contains(&b'/') {
                continue;
            }
            let Ok(full) = serde_json::from_slice::<String>(quoted) else { continue };
            let shown = self.string(field, &full, is_fault);
            if shown != full {
                if ["message", "hint", "notes"].contains(&field) {
                    tracing::warn!("kept from a tenant: {full:.LOGGED_CHARACTERS$}");
                }
                redacted.extend(&json[copied..place.start]);
                redacted.extend(serde_json::Value::from(shown).to_string().as_bytes());
                copied = place.end;
            }
        }
        if copied == 0 {
            return None;
        }
        redacted.extend(&json[copied..]);
        Some(redacted)
    }

    fn string(&self, field: &str, text: &str, is_fault: bool) -> String {
        // Another replica may have written it, with folders that we do not know.
        if let ("skill_path", Some(name)) = (field, Path::new(text).file_name()) {
            return format!("<skills>/{}", name.display());
        }
        let is_fault = is_fault && ["message", "hint"].contains(&field);
        let mut text = text.to_owned();
        for (address, name) in &self.stores {
            text = match text.split_once(address) {
                Some((before, cause)) if is_fault || ["notes", "outcome"].contains(&field) => {
                    format!("{before}{name}{}. The server's log has the cause.", file_named_in(cause))
                }
                _ => text.replace(address, name),
            };
        }
        for (folder, name) in &self.folders {
            text = replace_folder(&text, folder, name);
        }
        if is_fault { without_places(&text) } else { text }
    }
}

fn unquoted(quoted: &[u8]) -> &str {
    std::str::from_utf8(quoted).unwrap_or_default().trim_matches('"')
}

/// The place of each string that is not under a verbatim field, with the name of the last field before it.
fn server_strings(json: &[u8]) -> impl Iterator<Item = (&str, std::ops::Range<usize>)> {
    let (mut field, mut depth, mut verbatim_below) = ("", 0_usize, usize::MAX);
    Tokens::of(json).filter_map(move |(token, place)| {
        match token {
            JsonToken::Open => depth += 1,
            JsonToken::Close => depth = depth.saturating_sub(1),
            JsonToken::Text if json.get(place.end) != Some(&b':') => {
                return (depth < verbatim_below).then_some((field, place));
            }
            JsonToken::Text if depth <= verbatim_below => {
                field = unquoted(&json[place]);
                verbatim_below = if VERBATIM.contains(&field) { depth } else { usize::MAX };
            }
            _ => {}
        }
        if depth < verbatim_below {
            verbatim_below = usize::MAX;
        }
        None
    })
}

/// The part of a bucket's complaint that names a session's file, which is the tenant's to know.
fn file_named_in(cause: &str) -> &str {
    pattern!(r#"^: for "(?:[^"\\]|\\.)*""#).find(cause).map_or("", |found| found.as_str())
}

/// Only where `folder` is the whole start of a path.
fn replace_folder(text: &str, folder: &str, name: &str) -> String {
    let is_in_name = |c: char| c.is_alphanumeric() || "-_".contains(c);
    let (mut replaced, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(folder) {
        let end = start + folder.len();
        if !text[..start].ends_with(is_in_name) && !text[end..].starts_with(is_in_name) {
            replaced.extend([&text[copied..start], name]);
            copied = end;
        }
    }
    replaced + &text[copied..]
}

/// Without any URL, and any absolute path but the public ones.
fn without_places(text: &str) -> String {
    let text = pattern!(r#"\b[a-z][a-z0-9+]*://[^\s"'`)]*[^\s"'`).,:]"#).replace_all(text, "<address>");
    let hide = |found: &regex_lite::Captures<'_>| {
        let is_public = PUBLIC_FOLDERS.iter().any(|folder| Path::new(&found[2]).starts_with(folder));
        format!("{}{}", &found[1], if is_public { &found[2] } else { "<path>" })
    };
    pattern!(r#"(^|[\s"'`(=])(/[^\s"'`)]*[^\s"'`).,:])"#).replace_all(&text, hide).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shown(reply: &Value) -> Value {
        let redactor = Redactor {
            folders: vec![("/data".into(), "<state>")],
            stores: vec![("db:5432/main".into(), "<database>"), ("s3://b/p".into(), "<bucket>")],
        };
        redactor
            .json(reply.to_string().as_bytes())
            .map_or(reply.clone(), |text| serde_json::from_slice(&text).unwrap())
    }

    #[test]
    fn a_folder_goes_from_the_servers_words_and_stays_in_the_tenants() {
        let reply = |folder: &str| {
            json!({
                "args": ["/data"], "notes": [format!("See {folder}/a."), "/database /workspace/data"],
                "frontmatter": {"workspace": "/data", "more": [{"hint": "/data"}]},
                "new": [{"stdout": "/data"}, folder], "hint": format!("In {folder}."),
            })
        };
        assert_eq!(shown(&reply("/data")), reply("<state>"));
    }

    #[test]
    fn a_servers_fault_names_no_place() {
        for (full, expected) in [
            (
                "Cannot use db:5432/main: no role \"u\".",
                "Cannot use <database>. The server's log has the cause.",
            ),
            (
                "Cannot copy from s3://b/p: for \"a\", p/v1 is not at http://s3",
                "Cannot copy from <bucket>: for \"a\". The server's log has the cause.",
            ),
            ("At /run/x.sock, https://k8s:6443/api: /workspace/a.", "At <path>, <address>: /workspace/a."),
        ] {
            assert_eq!(shown(&json!({"code": "storage_failed", "message": full}))["message"], expected);
        }
    }
}
