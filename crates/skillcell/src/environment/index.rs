//! The user's own settings for reaching a package index: addresses, credentials, proxies, certificates.
//! Only those are carried into a fetching sandbox, and never any from a skill or a project.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use skillcell_sandbox::{HOME, Mount, Network, Spec, is_system_path};
use toml::{Table, Value};

use crate::disk::follow;
use crate::host::Host;
use crate::needs::claim::split_name;
use crate::text::pattern;

const PROXIES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
const CERTIFICATES: [&str; 4] = ["SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT", "NODE_EXTRA_CA_CERTS"];
const SYSTEM_CERTIFICATES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
const UV_VARIABLES: [&str; 10] = [
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX",
    "UV_FIND_LINKS",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
    "UV_OFFLINE",
    "UV_HTTP_",
    "UV_EXCLUDE_NEWER",
];
const UV_KEYS: [&str; 14] = [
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
    "http-proxy",
    "https-proxy",
    "no-proxy",
];

/// A sandbox that can reach the network as the user's own tools do.
fn fetching(host: &Host) -> Spec {
    let mut spec = Spec::new([""; 0]);
    spec.network = Network::Host;
    for name in PROXIES.iter().flat_map(|name| [name.to_string(), name.to_lowercase()]) {
        if let Some(value) = host.variable(&name) {
            spec.set(&name, value);
        }
    }
    for name in CERTIFICATES {
        if let Some(paths) = host.variable(name) {
            pass_paths(&mut spec, name, paths);
        }
    }
    spec
}

fn pass_paths(spec: &mut Spec, name: &str, paths: &str) {
    spec.set(name, paths);
    for path in paths.split(':') {
        show(spec, path);
    }
}

/// Mounts a location if it is a local one. False if it is local and does not exist.
fn show(spec: &mut Spec, location: &str) -> bool {
    let path = Path::new(location.strip_prefix("file://").unwrap_or(location));
    if !path.is_absolute() || !path.exists() {
        return location.contains("://") && !path.is_absolute();
    }
    let route = follow(path);
    if !is_system_path(&route.end) {
        spec.mounts.push(Mount::read_only(&route.end, &route.end));
    }
    spec.mounts.extend(
        route
            .links
            .into_iter()
            .filter(|(link, _)| !is_system_path(link))
            .map(|(link, to)| Mount::link(link, to)),
    );
    true
}

fn config_home(host: &Host) -> Option<PathBuf> {
    host.variable("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| Some(host.home.as_ref()?.join(".config")))
}

/// A sandbox for uv, and the content of its configuration file. uv's settings win over pip's.
pub(super) fn for_python(host: &Host) -> (Spec, Table) {
    let mut spec = fetching(host);
    let mut config = uv_settings(host);
    pass_uv_variables(host, &mut spec);
    let pip = pip_settings(host);
    add_pip_indexes(&pip, &spec, &mut config);
    pass_connection_settings(host, &pip, &mut spec);

    // pip passes over a folder of wheels that does not exist, where uv would stop.
    if let Some(Value::Array(locations)) = config.get_mut("find-links") {
        locations.retain(|location| location.as_str().is_some_and(|location| show(&mut spec, location)));
    }
    for location in addresses(&config) {
        show(&mut spec, location);
    }
    (spec, config)
}

/// What the user's `uv.toml` files say about indexes.
fn uv_settings(host: &Host) -> Table {
    let mut config = Table::new();
    let user = config_home(host).map(|folder| folder.join("uv/uv.toml"));
    let files = host
        .variable("UV_CONFIG_FILE")
        .map_or_else(|| vec![Some("/etc/uv/uv.toml".into()), user], |named| vec![Some(named.into())]);
    for file in
        files.into_iter().flatten().filter_map(|path| fs::read_to_string(path).ok()?.parse::<Table>().ok())
    {
        let entries = file.iter().chain(file.get("pip").and_then(Value::as_table).into_iter().flatten());
        config.extend(
            entries
                .filter(|(key, _)| UV_KEYS.contains(&key.as_str()))
                .map(|(key, value)| (key.clone(), value.clone())),
        );
    }
    config
}

fn pass_uv_variables(host: &Host, spec: &mut Spec) {
    for (name, value) in host.variables.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str())) {
        if UV_VARIABLES.iter().any(|start| name.starts_with(start)) {
            spec.set(name, value);
            if !name.ends_with("_PASSWORD") {
                for location in value.split([' ', ',', '=']) {
                    show(spec, location);
                }
            }
        }
    }
}

fn add_pip_indexes(pip: impl Fn(&str) -> Option<String>, spec: &Spec, config: &mut Table) {
    let list = |text: &str| text.split_whitespace().map(Value::from).collect::<Vec<_>>();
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
        let Some(text) = pip(pip_key) else { continue };
        config.entry(key).or_insert(match key {
            "index-url" => text.into(),
            "no-index" => matches!(&*text.to_lowercase(), "1" | "true" | "yes" | "on").into(),
            _ => list(&text).into(),
        });
    }
}

/// Passes on the user's proxy, certificates and `.netrc`.
fn pass_connection_settings(host: &Host, pip: impl Fn(&str) -> Option<String>, spec: &mut Spec) {
    if let Some(proxy) = pip("proxy") {
        for name in &PROXIES[..2] {
            spec.set(*name, &proxy);
        }
    }
    let system =
        SYSTEM_CERTIFICATES.iter().find(|path| Path::new(path).exists()).map(|path| path.to_string());
    let inherited = host.variable("SSL_CERT_FILE").or(host.variable("REQUESTS_CA_BUNDLE")).map(String::from);
    if let Some(path) = pip("cert").or(inherited).or(system) {
        pass_paths(spec, "SSL_CERT_FILE", &path);
    }
    if let Some(path) = pip("client-cert") {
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
pub(super) struct OwnIndex {
    pub name: Option<String>,
    /// With any credentials.
    pub url: String,
    /// Whether it takes the place of the public index.
    pub is_default: bool,
    /// Its table in uv's configuration, if it has one.
    pub settings: Table,
}

/// The indexes in what [`for_python`] gives: those of the variables, and then those of the files.
pub(super) fn defined(spec: &Spec, config: &Table) -> Vec<OwnIndex> {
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
pub(super) fn addresses(config: &Table) -> Vec<&str> {
    let values =
        ["index", "index-url", "extra-index-url", "find-links"].into_iter().filter_map(|key| config.get(key));
    values.flat_map(items).filter_map(|item| item.get("url").unwrap_or(item).as_str()).collect()
}

/// Looks a key up as pip does: its variable, then its files from the most personal to the least.
fn pip_settings(host: &Host) -> impl Fn(&str) -> Option<String> {
    let named = host.variable("PIP_CONFIG_FILE").map(PathBuf::from);
    let personal = [
        config_home(host).map(|folder| folder.join("pip/pip.conf")),
        host.home.as_ref().map(|home| home.join(".pip/pip.conf")),
    ];
    let usual =
        personal.into_iter().flatten().chain(["/etc/pip.conf", "/etc/xdg/pip/pip.conf"].map(PathBuf::from));
    let switched_off = named.as_deref() == Some(Path::new("/dev/null"));
    let options = || ini::ParseOption {
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..Default::default()
    };
    let paths = if switched_off { Vec::new() } else { Vec::from_iter(named.into_iter().chain(usual)) };
    let files: Vec<ini::Ini> =
        paths.into_iter().filter_map(|path| ini::Ini::load_from_file_opt(path, options()).ok()).collect();
    move |key| {
        let spellings = [key.to_owned(), key.replace('-', "_")];
        let in_section = |section| {
            files.iter().find_map(|file| spellings.iter().find_map(|key| file.get_from(Some(section), key)))
        };
        let variable = host.variable(&format!("PIP_{}", spellings[1].to_uppercase()));
        variable
            .or_else(|| in_section("install"))
            .or_else(|| in_section("global"))
            .map(|value| value.trim().to_owned())
    }
}

/// A sandbox for npm, with its settings in place. `prefix` is where Node is installed.
pub(super) fn for_node(host: &Host, prefix: &Path) -> Spec {
    let (mut spec, npmrc) = (fetching(host), npmrc(host, prefix));
    for (key, path) in npmrc.lines().filter_map(|line| line.split_once('=')) {
        if key.trim_end().ends_with("file") {
            show(&mut spec, path.trim());
        }
    }
    spec.mounts.push(Mount::file(format!("{HOME}/.npmrc"), npmrc));
    spec
}

/// The user's npm registries by `@scope`, and the default one under an empty name.
pub(super) fn registries(host: &Host, prefix: &Path) -> BTreeMap<String, String> {
    let npmrc = npmrc(host, prefix);
    let settings = npmrc.lines().filter_map(|line| {
        let (key, address) = line.split_once('=')?;
        let scope = key.trim().strip_suffix("registry")?.trim_end_matches(':');
        Some((scope.to_owned(), address.trim().trim_matches(['"', '\'']).to_owned()))
    });
    settings.collect()
}

/// The user's settings for npm as one file, in which a later line wins.
pub(super) fn npmrc(host: &Host, prefix: &Path) -> String {
    let setting = |name: &str| {
        host.variable(&format!("npm_config_{name}"))
            .or(host.variable(&format!("NPM_CONFIG_{}", name.to_uppercase())))
    };
    let user = setting("userconfig").map(PathBuf::from).or_else(|| Some(host.home.as_ref()?.join(".npmrc")));
    let global = setting("globalconfig").map_or_else(|| prefix.join("etc/npmrc"), PathBuf::from);
    let files = [Some("/etc/npmrc".into()), Some(global), user]
        .into_iter()
        .flatten()
        .filter_map(|path| fs::read_to_string(path).ok());
    let variables = host.variables.iter().filter_map(|(name, value)| {
        let key = name.to_str()?.to_lowercase().strip_prefix("npm_config_")?.to_owned();
        Some(format!(
            "{}={}",
            if key.starts_with(['_', '/']) { key } else { key.replace('_', "-") },
            value.to_str()?
        ))
    });
    let wanted = pattern!(
        r"^\s*(registry|@[^=]+:registry|//[^=]+|_auth\w*|(https-)?proxy|noproxy|ca(\[\])?|cafile|strict-ssl|(prefer-)?offline|before|min-release-age|fetch-[a-z-]+)\s*=(.*)"
    );
    let mut npmrc = String::new();
    for text in files.chain(variables) {
        let text = pattern!(r"\$\{(\w+)\??\}").replace_all(&text, |found: &regex_lite::Captures<'_>| {
            host.variable(&found[1]).unwrap_or_default().to_owned()
        });
        for line in text.lines().filter(|line| wanted.is_match(line)) {
            npmrc.extend([line, "\n"]);
        }
    }
    npmrc
}
