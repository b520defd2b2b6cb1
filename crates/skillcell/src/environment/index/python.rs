//! Puts uv's and pip's settings together into those that uv runs with.

use std::path::{Path, PathBuf};

use skillcell_sandbox::{HOME, Mount, Spec};
use toml::{Table, Value};

use super::{PROXIES, fetching, is_true, pass_paths, pip, resolved, show, uv};
use crate::error::Result;
use crate::host::Host;
use crate::needs::claim::split_name;

const SYSTEM_CERTIFICATES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// A sandbox for uv, and the content of its configuration file. uv's settings win over pip's.
pub(in crate::environment) fn for_python(host: &Host) -> Result<(Spec, Table)> {
    let (mut spec, mut config, pip) = (fetching(host), uv::settings(host)?, pip::settings(host)?);
    uv::pass_variables(host, &mut spec);
    uv::pass_credentials(host, &mut spec);
    add_pip_indexes(host, &pip, &spec, &mut config);
    pass_connection_settings(host, &pip, &mut spec);

    // pip passes over a folder of wheels that does not exist, where uv would stop.
    if let Some(Value::Array(locations)) = config.get_mut("find-links") {
        locations.retain(|location| location.as_str().is_some_and(|location| show(&mut spec, location)));
    }
    for location in addresses(&config) {
        show(&mut spec, location);
    }
    Ok((spec, config))
}

fn add_pip_indexes(host: &Host, pip: &pip::Settings, spec: &Spec, config: &mut Table) {
    // A relative path would be one of the project's.
    let place = |text: &str| Value::from(resolved(host, text, "/".as_ref()));
    // An explicit index serves only the packages that are tied to it, and leaves the others to pip's.
    let is_general = |index: &Value| index.get("explicit") != Some(&true.into());
    let uv_has_index = config.get("index").into_iter().flat_map(items).any(is_general)
        || config.contains_key("index-url")
        || ["UV_INDEX_URL", "UV_DEFAULT_INDEX"].iter().any(|name| spec.env.contains_key(*name));
    for (pip_key, key) in [
        ("index-url", "index-url"),
        ("extra-index-url", "extra-index-url"),
        ("no-index", "no-index"),
        ("find-links", "find-links"),
        ("trusted-host", "allow-insecure-host"),
    ] {
        if uv_has_index && key.contains("index") {
            continue;
        }
        let Some(text) = pip.get(pip_key) else { continue };
        config.entry(key).or_insert(match key {
            "index-url" => place(text),
            "no-index" => is_true(text).into(),
            "allow-insecure-host" => Vec::from_iter(text.split_whitespace()).into(),
            _ => Vec::from_iter(text.split_whitespace().map(place)).into(),
        });
    }
}

/// Passes on the user's proxy, certificates and `.netrc`.
fn pass_connection_settings(host: &Host, pip: &pip::Settings, spec: &mut Spec) {
    if let Some(proxy) = pip.get("proxy") {
        for name in &PROXIES[..2] {
            spec.set(*name, proxy);
        }
    }
    let file = |key| pip.get(key).map(|path| resolved(host, path, &host.cwd));
    let system =
        SYSTEM_CERTIFICATES.iter().find(|path| Path::new(path).exists()).map(|path| path.to_string());
    let inherited = host.variable("SSL_CERT_FILE").or(host.variable("REQUESTS_CA_BUNDLE")).map(String::from);
    if let Some(path) = file("cert").or(inherited).or(system) {
        pass_paths(spec, "SSL_CERT_FILE", &path);
    }
    if let Some(path) = file("client-cert") {
        pass_paths(spec, "SSL_CLIENT_CERT", &path);
    }
    let netrc =
        host.variable("NETRC").map(PathBuf::from).or_else(|| Some(host.home.as_ref()?.join(".netrc")));
    if let Some(path) = netrc.filter(|path| path.is_file()) {
        spec.mounts.push(Mount::read_only(path, format!("{HOME}/.netrc")));
    }
}

/// A Python index that the user has defined.
#[derive(Clone, Debug, Default)]
pub(in crate::environment) struct OwnIndex {
    pub name: Option<String>,
    /// With any credentials.
    pub url: String,
    /// Whether it takes the place of the public index.
    pub is_default: bool,
    /// Its table in uv's configuration, if it has one.
    pub settings: Table,
}

/// The indexes in what [`for_python`] gives: those of the variables, and then those of the files.
pub(in crate::environment) fn defined(spec: &Spec, config: &Table) -> Vec<OwnIndex> {
    let from_text = |text: &str, is_default| {
        let (name, url) = split_name(text);
        OwnIndex { name: name.map(Into::into), url: url.into(), is_default, ..OwnIndex::default() }
    };
    let mut indexes = Vec::new();
    for (name, is_default) in [
        ("UV_INDEX", false),
        ("UV_EXTRA_INDEX_URL", false),
        ("UV_DEFAULT_INDEX", true),
        ("UV_INDEX_URL", true),
    ] {
        let texts = spec.env.get(name).into_iter().flat_map(|texts| texts.split_whitespace());
        indexes.extend(texts.map(|text| from_text(text, is_default)));
    }
    for key in ["index", "extra-index-url", "index-url"] {
        for item in config.get(key).into_iter().flat_map(items) {
            let text = |key| item.get(key).and_then(Value::as_str).map(String::from);
            indexes.push(match item.as_str() {
                Some(url) => from_text(url, key == "index-url"),
                None => OwnIndex {
                    name: text("name"),
                    url: text("url").unwrap_or_default(),
                    is_default: item.get("default") == Some(&true.into()),
                    settings: item.as_table().cloned().unwrap_or_default(),
                },
            });
        }
    }
    indexes
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// The index addresses in uv's configuration, with any credentials in them.
pub(in crate::environment) fn addresses(config: &Table) -> Vec<&str> {
    let values = uv::LOCATIONS.into_iter().filter_map(|key| config.get(key));
    values.flat_map(items).filter_map(|item| item.get("url").unwrap_or(item).as_str()).collect()
}
