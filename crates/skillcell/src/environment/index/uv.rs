//! uv's settings and logins, found and merged as uv does it.

use std::path::{Path, PathBuf};

use skillcell_sandbox::{HOME, Mount, Spec};
use toml::{Table, Value};
use url::Url;

use super::{OwnIndex, config_folders, config_home, is_true, read, resolved, show, unreadable};
use crate::error::Result;
use crate::host::Host;

const VARIABLES: [&str; 11] = [
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX",
    "UV_FIND_LINKS",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
    "UV_TLS_CA_STORE",
    "UV_OFFLINE",
    "UV_HTTP_",
    "UV_EXCLUDE_NEWER",
];
const KEYS: [&str; 16] = [
    "index",
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "index-strategy",
    "allow-insecure-host",
    "native-tls",
    "system-certs",
    "offline",
    "exclude-newer",
    "exclude-newer-package",
    "tls-ca-store",
    "http-proxy",
    "https-proxy",
    "no-proxy",
];
/// The keys whose values are places.
pub(super) const LOCATIONS: [&str; 4] = ["index", "index-url", "extra-index-url", "find-links"];

/// What the user's `uv.toml` files say about indexes. Lists are joined, and of other values the user's wins over the system's.
pub(super) fn settings(host: &Host) -> Result<Table> {
    let mut merged = Table::new();
    for path in files(host) {
        if host.variable("UV_CONFIG_FILE").is_some() && !path.exists() {
            return Err(unreadable(&path, "UV_CONFIG_FILE names it, and it does not exist"));
        }
        for (key, value) in read_file(host, &path)? {
            match (merged.get_mut(&key), value) {
                (Some(Value::Array(first)), Value::Array(more)) => first.extend(more),
                (Some(_), _) => {}
                (None, value) => _ = merged.insert(key, value),
            }
        }
    }
    Ok(merged)
}

/// The one with the most weight comes first.
fn files(host: &Host) -> Vec<PathBuf> {
    let is_set = |name| host.variable(name).is_some_and(is_true);
    if let Some(named) = host.variable("UV_CONFIG_FILE") {
        return vec![host.expand(named.as_ref(), &host.cwd)];
    }
    if is_set("UV_NO_CONFIG") {
        return Vec::new();
    }
    let mut files = Vec::from_iter(config_home(host).map(|folder| folder.join("uv/uv.toml")));
    if !is_set("UV_NO_SYSTEM_CONFIG") {
        let mut system = config_folders(host).chain(["/etc".into()]).map(|folder| folder.join("uv/uv.toml"));
        files.extend(system.find(|path| path.is_file()));
    }
    files
}

fn read_file(host: &Host, path: &Path) -> Result<Table> {
    // The parser's whole message would quote the line, with any password in it.
    let file = read(path)?
        .unwrap_or_default()
        .parse::<Table>()
        .map_err(|cause| unreadable(path, cause.message()))?;
    let mut settings = file.clone();
    settings.extend(file.get("pip").and_then(Value::as_table).cloned().unwrap_or_default());
    settings.retain(|key, _| KEYS.contains(&key));
    for key in LOCATIONS {
        if let Some(value) = settings.get_mut(key) {
            make_absolute(host, value, path.parent().unwrap_or(path));
        }
    }
    Ok(settings)
}

fn make_absolute(host: &Host, value: &mut Value, base: &Path) {
    match value {
        Value::String(location) => *location = resolved(host, location, base),
        Value::Array(items) => items.iter_mut().for_each(|item| make_absolute(host, item, base)),
        Value::Table(index) if index.contains_key("url") => make_absolute(host, &mut index["url"], base),
        _ => {}
    }
}

pub(super) fn pass_variables(host: &Host, spec: &mut Spec) {
    for (name, value) in host.variables.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str())) {
        if VARIABLES.iter().any(|start| name.starts_with(start)) {
            spec.set(name, value);
            if !name.ends_with("_PASSWORD") {
                for location in value.split([' ', ',', '=']) {
                    show(spec, location);
                }
            }
        }
    }
}

/// The file that `uv auth login` writes.
fn credentials(host: &Host) -> Option<String> {
    let data = host.variable("XDG_DATA_HOME").unwrap_or("~/.local/share");
    let usual = [format!("{data}/uv/credentials"), "~/Library/Application Support/uv/credentials".into()];
    let folders = host.variable("UV_CREDENTIALS_DIR").map_or(usual.into(), |named| vec![named.into()]);
    let mut files =
        folders.iter().map(|folder| host.expand(folder.as_ref(), &host.cwd).join("credentials.toml"));
    files.find_map(|path| read(&path).ok()?)
}

pub(super) fn pass_credentials(host: &Host, spec: &mut Spec) {
    if let Some(text) = credentials(host) {
        spec.mounts.push(Mount::file(format!("{HOME}/.local/share/uv/credentials/credentials.toml"), text));
    }
}

/// The credentials that uv keeps apart from its indexes, each written into its address, for a download that uv does not make.
pub(in crate::environment) fn logins(host: &Host, indexes: &[OwnIndex]) -> Vec<String> {
    let in_variables = indexes.iter().filter_map(|index| {
        let name = index.name.as_ref()?.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let variable = |part| host.variable(&format!("UV_INDEX_{name}_{part}"));
        with_login(&index.url, variable("USERNAME")?, variable("PASSWORD"))
    });
    let file = credentials(host).and_then(|text| text.parse::<Table>().ok()).unwrap_or_default();
    let stored = file.get("credential").and_then(Value::as_array).into_iter().flatten().filter_map(|login| {
        let field = |name| login.get(name)?.as_str();
        with_login(field("service")?, field("username")?, field("password"))
    });
    in_variables.chain(stored).collect()
}

fn with_login(address: &str, user: &str, password: Option<&str>) -> Option<String> {
    let encoded =
        |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string();
    let mut url = Url::parse(address).ok()?;
    url.set_username(&encoded(user))
        .and_then(|()| url.set_password(password.map(encoded).as_deref()))
        .ok()?;
    Some(url.into())
}
