//! Finds the user's settings for conda-forge where conda and mamba look for them.

use std::path::{Path, PathBuf};

use skillcell_conda::Settings;
use url::Url;

use crate::config::Config;
use crate::disk::children;
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;
use crate::text::pattern;

/// A file that cannot be understood may name a mirror, so it is an error.
pub(super) fn settings(host: &Host, config: &Config) -> Result<Settings> {
    let mut settings = Settings::default();
    for path in files(host) {
        let Ok(bytes) = std::fs::read(&path) else { continue };
        settings.read(&skillcell_format::decode(&bytes), |value| expand(host, value)).map_err(|cause| {
            let cause = cause.lines().next().unwrap_or_default();
            Error::new(
                ErrorCode::InvalidConfig,
                format!("{} is not valid: {cause}.", path.display()),
                "Correct the file.",
            )
        })?;
    }
    if let Some(server) = host.variable("CONDA_CHANNEL_ALIAS").or(host.variable("MAMBA_CHANNEL_ALIAS")) {
        settings.use_server(server);
    }
    let bundle = ["CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
    let mut bundles = bundle.into_iter().filter_map(|name| host.variable(name)).map(PathBuf::from);
    settings.certificates = bundles.find(|path| path.is_file()).or(settings.certificates);
    let mirror = config.programs.conda_mirror.clone().or(settings.mirror);
    settings.mirror = mirror.map(|address| with_login(host, &address).unwrap_or(address));
    Ok(settings)
}

/// From the least authority to the most. An environment that a script can write to has none.
fn files(host: &Host) -> Vec<PathBuf> {
    let at = |path: &str| host.expand(path.as_ref(), "/".as_ref());
    let root = host
        .variable("CONDA_EXE")
        .and_then(|program| Some(Path::new(program).parent()?.parent()?.to_owned()));
    let roots =
        root.into_iter().chain(host.variable("MAMBA_ROOT_PREFIX").map(at)).filter(|root| host.trusts(root));
    let own = host.variable("XDG_CONFIG_HOME").map(|folder| at(folder).join("conda"));
    let folders = ["/etc/conda", "/var/lib/conda"].map(at).into_iter().chain(roots).chain(own);
    let mut files = Vec::from_iter(folders.chain(["~/.config/conda", "~/.conda"].map(at)).flat_map(files_in));
    files.extend(["~/.condarc", "~/.mambarc"].map(at));
    files.extend(
        host.variable("CONDA_PREFIX")
            .map(at)
            .filter(|prefix| host.trusts(prefix))
            .into_iter()
            .flat_map(files_in),
    );
    files.extend(["CONDARC", "MAMBARC"].into_iter().filter_map(|name| host.variable(name)).map(at));
    files
}

fn files_in(folder: PathBuf) -> Vec<PathBuf> {
    let mut parts = children(&folder.join("condarc.d"));
    parts.retain(|path| path.extension().is_some_and(|ending| ending == "yml" || ending == "yaml"));
    parts.sort();
    [vec![folder.join(".condarc"), folder.join("condarc")], parts].concat()
}

/// A variable that is not set stays as it is written.
fn expand(host: &Host, value: &str) -> String {
    let value = pattern!(r"\$(?:\{(\w+)\}|(\w+))").replace_all(value, |found: &regex_lite::Captures<'_>| {
        let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
        host.variable(name).unwrap_or(&found[0]).to_owned()
    });
    if value.starts_with("~/") {
        host.expand(Path::new(&*value), "/".as_ref()).to_string_lossy().into()
    } else {
        value.into()
    }
}

/// The mirror's address with the login that `.netrc` has for its host, unless it has one already.
fn with_login(host: &Host, address: &str) -> Option<String> {
    let mut url = Url::parse(address).ok().filter(|url| url.username().is_empty())?;
    let netrc = host.expand(host.variable("NETRC").unwrap_or("~/.netrc").as_ref(), &host.cwd);
    let words = shlex::split(&skillcell_format::decode(&std::fs::read(netrc).ok()?))?;
    let words = Vec::from_iter(words.iter().map(|word| word.trim()).filter(|word| !word.is_empty()));
    let entry = words
        .split(|word| matches!(*word, "machine" | "default"))
        .find(|entry| entry.first().copied() == url.host_str())?;
    let field = |name| {
        let value = entry[1..].chunks_exact(2).find(|pair| pair[0] == name)?[1];
        Some(percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC).to_string())
    };
    url.set_username(&field("login")?).and_then(|()| url.set_password(field("password").as_deref())).ok()?;
    Some(url.into())
}
