//! pip's settings, found and merged as pip does it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{config_folders, config_home, read, unreadable};
use crate::error::Result;
use crate::host::Host;

/// What holds for `pip install`, by each option's name.
pub(super) type Settings = BTreeMap<String, String>;

/// A variable wins over any file, and any file's `install` section over every `global` one.
pub(super) fn settings(host: &Host) -> Result<Settings> {
    let files = files(host, cfg!(target_os = "macos")).into_iter().map(|path| parse(&path));
    let files = files.collect::<Result<Vec<_>>>()?;
    let sections = ["global", "install"]
        .into_iter()
        .flat_map(|name| files.iter().filter_map(move |file| file.section(Some(name))));
    let variables = host
        .variables
        .iter()
        .filter_map(|(name, value)| name.to_str()?.strip_prefix("PIP_").zip(value.to_str()));
    let all = sections.flat_map(ini::Properties::iter).chain(variables);
    let normal = |key: &str| key.to_lowercase().replace('_', "-").trim_start_matches("--").to_owned();
    Ok(all
        .map(|(key, value)| (normal(key), value.trim().to_owned()))
        .filter(|(_, value)| !value.is_empty())
        .collect())
}

fn parse(path: &Path) -> Result<ini::Ini> {
    let as_python = ini::ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..Default::default()
    };
    let text = read(path)?.unwrap_or_default().replace("\r\n", "\n");
    ini::Ini::load_from_str_opt(&text, as_python).map_err(|cause| unreadable(path, cause))
}

/// A later one wins.
fn files(host: &Host, is_macos: bool) -> Vec<PathBuf> {
    let named = host.variable("PIP_CONFIG_FILE").map(|path| host.expand(path.as_ref(), &host.cwd));
    if named.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    let mut folders = if is_macos {
        vec!["/opt/homebrew/share/pip".into(), "/Library/Application Support/pip".into()]
    } else {
        Vec::from_iter(config_folders(host).map(|folder| folder.join("pip")).chain(["/etc".into()]))
    };
    if !named.as_deref().is_some_and(Path::exists) {
        folders.extend(host.home.as_ref().map(|home| home.join(".pip")));
        folders.extend(user_folder(host, is_macos));
    }
    // That of the Python which the user's pip belongs to.
    let programs = host.program_folders().find(|folder| folder.join("pip3").exists());
    folders.extend(programs.and_then(|folder| Some(folder.parent()?.to_owned())));
    folders.into_iter().map(|folder| folder.join("pip.conf")).chain(named).collect()
}

fn user_folder(host: &Host, is_macos: bool) -> Option<PathBuf> {
    if !is_macos {
        return Some(config_home(host)?.join("pip"));
    }
    let home = host.home.as_ref()?;
    let native = home.join("Library/Application Support/pip");
    Some(if native.is_dir() { native } else { home.join(".config/pip") })
}

#[test]
fn on_a_mac_the_native_folder_takes_the_place_of_the_other_if_it_exists() {
    let home = tempfile::tempdir().unwrap();
    let mut host = Host::capture(None, Some(home.path().into())).unwrap();
    (host.home, host.variables) = (Some(home.path().into()), BTreeMap::new());
    let personal = |host: &Host| {
        let files = files(host, true);
        assert!(files.contains(&"/Library/Application Support/pip/pip.conf".into()));
        Vec::from_iter(files.iter().filter_map(|path| Some(path.strip_prefix(home.path()).ok()?.to_owned())))
    };
    assert_eq!(personal(&host), [".pip/pip.conf", ".config/pip/pip.conf"].map(PathBuf::from));
    std::fs::create_dir_all(home.path().join("Library/Application Support/pip")).unwrap();
    assert_eq!(
        personal(&host),
        [".pip/pip.conf", "Library/Application Support/pip/pip.conf"].map(PathBuf::from)
    );
}
