//! npm's settings, found and merged as npm does it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use skillcell_sandbox::{HOME, Mount, Spec};

use super::{fetching, read, show};
use crate::host::Host;
use crate::text::pattern;

/// A sandbox for npm, with its settings in place. `prefix` is where Node is installed.
pub(in crate::environment) fn for_node(host: &Host, prefix: &Path) -> Spec {
    let (mut spec, mut settings) = (fetching(host), String::new());
    for line in npmrc(host, prefix).lines() {
        match line.split_once('=').filter(|(key, _)| key.trim_end().ends_with("file")) {
            Some((key, path)) => {
                let path = host.expand(unquoted(path).as_ref(), "/".as_ref()).to_string_lossy().into_owned();
                show(&mut spec, &path);
                settings += &format!("{key}={path}\n");
            }
            None => settings.extend([line, "\n"]),
        }
    }
    spec.mounts.push(Mount::file(format!("{HOME}/.npmrc"), settings));
    spec
}

fn unquoted(value: &str) -> &str {
    value.trim().trim_matches(['"', '\''])
}

/// The user's npm registries by `@scope`, and the default one under an empty name.
pub(in crate::environment) fn registries(host: &Host, prefix: &Path) -> BTreeMap<String, String> {
    let npmrc = npmrc(host, prefix);
    let settings = npmrc.lines().filter_map(|line| {
        let (key, address) = line.split_once('=')?;
        let scope = key.trim().strip_suffix("registry")?.trim_end_matches(':');
        Some((scope.to_owned(), unquoted(address).to_owned()))
    });
    settings.collect()
}

/// The user's settings for npm as one file, in which a later line wins.
pub(in crate::environment) fn npmrc(host: &Host, prefix: &Path) -> String {
    let variables = variables(host);
    let named = |key: &str| variables.get(key).map(|path| host.expand(path.as_ref(), &host.cwd));
    let user = named("userconfig").or_else(|| Some(host.home.as_ref()?.join(".npmrc")));
    let global =
        named("globalconfig").unwrap_or_else(|| named("prefix").unwrap_or(prefix.into()).join("etc/npmrc"));
    let files =
        [PathBuf::from("/etc/npmrc"), global].into_iter().chain(user).filter_map(|path| read(&path).ok()?);
    let wanted = pattern!(
        r"^\s*(registry|replace-registry-host|@[^=]+:registry|//[^=]+|_auth\w*|(https-)?proxy|noproxy|ca(\[\])?|cafile|cert|key|strict-ssl|(prefer-)?offline|before|min-release-age|maxsockets|fetch-[a-z-]+)\s*=(.*)"
    );
    let mut npmrc = String::new();
    for text in files.chain(variables.iter().map(|(key, value)| format!("{key}={value}"))) {
        let text = pattern!(r"\$\{([^${}?]+)\??\}").replace_all(&text, |found: &regex_lite::Captures<'_>| {
            host.variable(&found[1]).unwrap_or_default().to_owned()
        });
        for line in text.lines().filter(|line| wanted.is_match(line)) {
            npmrc.extend([line, "\n"]);
        }
    }
    npmrc
}

/// The settings in variables. A key that starts with a registry's address keeps its case, as `_authToken` needs.
fn variables(host: &Host) -> BTreeMap<String, &str> {
    let settings = host.variables.iter().filter_map(|(name, value)| {
        let key = pattern!("(?i)^npm_config_(.)(.*)").captures(name.to_str()?)?;
        let key = if &key[1] == "/" {
            format!("/{}", &key[2])
        } else {
            format!("{}{}", &key[1], key[2].replace('_', "-")).to_lowercase()
        };
        Some((key, value.to_str()?))
    });
    settings.collect()
}
