//! pip's settings, found and merged as pip does it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{config_folders, config_home, read, unreadable};
use crate::error::Result;
use crate::host::Host;

/// What holds for `pip install`, by each option's name.
pub(super) type Settings = BTreeMap<String, String>;

/// One file's values, by their section and name.
type File = BTreeMap<(String, String), String>;

/// A variable wins over any file, and any file's `install` section over every `global` one. An empty value counts as none.
pub(super) fn settings(host: &Host) -> Result<Settings> {
    let mut merged = File::new();
    for path in files(host, cfg!(target_os = "macos")) {
        merged.extend(parse(&read(&path)?.unwrap_or_default()).map_err(|cause| unreadable(&path, cause))?);
    }
    let variables = host
        .variables
        .iter()
        .filter_map(|(name, value)| Some((normal(name.to_str()?.strip_prefix("PIP_")?), value.to_str()?)));
    let in_files = merged.iter().filter(|((section, _), _)| section == "global" || section == "install");
    let all = in_files.map(|((_, name), value)| (name.clone(), &**value)).chain(variables);
    Ok(all
        .map(|(name, value)| (name, value.trim().to_owned()))
        .filter(|(_, value)| !value.is_empty())
        .collect())
}

fn normal(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-").trim_start_matches("--").into()
}

/// By the rules of Python's `configparser`. The crates for INI files differ from it on indentation and on comments in a list,
/// and so would choose another index.
fn parse(text: &str) -> Result<File, String> {
    let (mut file, mut sections) = (File::new(), Vec::new());
    let mut last: Option<(usize, (String, String))> = None;
    for (number, line) in text.replace("\r\n", "\n").split(['\r', '\n']).enumerate() {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((_, key)) = last.as_ref().filter(|(own, _)| indent > *own) {
            file.entry(key.clone()).or_default().extend(["\n", line]);
        } else if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            sections.push(section.to_owned());
            last = None;
        } else {
            let (section, (name, value)) = sections
                .last()
                .zip(line.split_once(['=', ':']))
                .ok_or_else(|| format!("line {} is not a setting in a section", number + 1))?;
            file.insert((section.clone(), normal(name)), value.into());
            last = Some((indent, (section.clone(), normal(name))));
        }
    }
    for ((_, name), value) in file.clone().into_iter().filter(|((section, _), _)| section == "DEFAULT") {
        for section in &sections {
            file.entry((section.clone(), name.clone())).or_insert(value.clone());
        }
    }
    Ok(file)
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

#[test]
fn indentation_comments_and_defaults_mean_what_they_do_to_python() {
    let file = parse("[DEFAULT]\nproxy: p\n[global]\r  timeout = 60\r\n  Index_Url = a\n  find-links =\n    # old\n\n    new").unwrap();
    let global = file
        .iter()
        .filter(|((section, _), _)| section == "global")
        .map(|((_, name), value)| (&**name, value.trim()));
    assert_eq!(
        Vec::from_iter(global),
        [("find-links", "new"), ("index-url", "a"), ("proxy", "p"), ("timeout", "60")]
    );
    assert!(parse("index-url = a").is_err());
}
