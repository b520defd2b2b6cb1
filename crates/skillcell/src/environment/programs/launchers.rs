//! The few files that we add to a program: a launcher for each wanted command, and settings for fonts.
//!
//! A program's folder has dozens of commands that the machine has too. Only the launchers go on a run's `PATH`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use super::{CONDA_PREFIXES, Origin, Recipe};
use crate::disk::children;
use crate::error::{At, Result};
use crate::text::{pattern, quote};

const OURS: &str = ".skillcell";
pub(super) const COMMANDS: &str = ".skillcell/bin";
pub(super) const FONT_SETTINGS: &str = ".skillcell/fonts.conf";

/// Returns those of the commands that the program has.
pub(super) fn write(recipe: &Recipe, folder: &Path, commands: &[String]) -> Result<Vec<String>> {
    let mut written = Vec::new();
    let mut write = || {
        // It fails if a package has put anything there, such as a link that leads elsewhere.
        fs::create_dir(folder.join(OURS))?;
        fs::create_dir(folder.join(COMMANDS))?;
        fs::write(folder.join(FONT_SETTINGS), font_settings(recipe))?;
        for command in commands {
            if !pattern!(r"^\w[\w.+-]*$").is_match(command) || written.contains(command) {
                continue;
            }
            let Some(real) = real_path(recipe, folder, command) else { continue };
            let path = folder.join(COMMANDS).join(command);
            if recipe.name.starts_with("node") {
                symlink(format!("../../{real}"), path)?;
            } else {
                let mut file = File::options().write(true).create_new(true).mode(0o755).open(path)?;
                file.write_all(launcher(recipe, folder, &real).as_bytes())?;
            }
            written.push(command.clone());
        }
        Ok::<_, std::io::Error>(())
    };
    write().at(folder).map(|()| written)
}

/// Where in the program's folder the command is, if it is there. .NET has its own below `lib`.
fn real_path(recipe: &Recipe, folder: &Path, command: &str) -> Option<String> {
    let places = match &recipe.origin {
        Origin::Conda(_) => vec![format!("bin/{command}"), format!("lib/{command}/{command}")],
        Origin::Debian(layer) => {
            vec![layer.program.map_or_else(|| format!("usr/bin/{command}"), String::from)]
        }
    };
    places.into_iter().find(|place| folder.join(place).symlink_metadata().is_ok())
}

/// The program's other commands come last on its own `PATH`, for it to start.
fn launcher(recipe: &Recipe, folder: &Path, real: &str) -> String {
    let top = &recipe.inside;
    let (shell, setting_up) = match &recipe.origin {
        Origin::Debian(layer) => {
            ("sh", format!("export PATH=\"$PATH:{top}/usr/bin\" {}\n", layer.variables.replace('@', top)))
        }
        Origin::Conda(_) => {
            let scripts = activation_scripts(folder, top);
            let (shell, activation) = if scripts.is_empty() {
                ("sh", String::new())
            } else {
                // R's script starts `R`, which must not lead to this launcher again.
                let function = format!("activate() {{\n    local PATH={top}/bin:$PATH\n{scripts}}}\n");
                ("bash", function + "activate >/dev/null 2>&1 </dev/null\n")
            };
            (shell, format!("export PATH=\"$PATH:{top}/bin\" CONDA_PREFIX={top}\n{activation}"))
        }
    };
    let interpreter =
        own_interpreter(folder, real).map_or_else(String::new, |name| format!("{top}/bin/{name} "));
    format!(
        "#!/bin/{shell}\nunset LD_LIBRARY_PATH\nexport FONTCONFIG_FILE={top}/{FONT_SETTINGS}\n{setting_up}\
         exec {interpreter}{top}/{real} \"$@\"\n"
    )
}

/// The interpreter that a script asks `env` for, if the program has it. The run's own would lack the program's modules.
fn own_interpreter(folder: &Path, real: &str) -> Option<String> {
    let (path, mut start) = (folder.join(real), Vec::new());
    path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    File::open(path).ok()?.take(64).read_to_end(&mut start).ok()?;
    let name = pattern!(r"^#! ?/usr/bin/env +(\w[\w.]*) *\n").captures(&String::from_utf8_lossy(&start))?[1]
        .to_owned();
    folder.join("bin").join(&name).symlink_metadata().is_ok().then_some(name)
}

/// Lines that load the scripts with which conda's packages set their variables, such as `JAVA_HOME`.
fn activation_scripts(folder: &Path, top: &str) -> String {
    const ACTIVATION: &str = "etc/conda/activate.d";
    let scripts = children(&folder.join(ACTIVATION));
    let mut names = Vec::from_iter(scripts.iter().filter_map(|path| path.file_name()?.to_str()));
    names.retain(|name| name.ends_with(".sh"));
    names.sort();
    names.iter().map(|name| format!("    . {}\n", quote(&format!("{top}/{ACTIVATION}/{name}")))).collect()
}

/// A program gets the rules of its own fontconfig, and every font in sight. Those of `fonts` are for the machine's programs.
fn font_settings(recipe: &Recipe) -> String {
    let top = &recipe.inside;
    let rules = if recipe.name == "fonts" {
        "/etc/fonts/fonts.conf".into()
    } else {
        format!("{top}/etc/fonts/conf.d")
    };
    format!(
        r#"<?xml version="1.0"?>
<fontconfig>
  <dir>/usr/share/fonts</dir>
  <dir>/usr/local/share/fonts</dir>
  <dir>{top}/usr/share/fonts</dir>
  <dir>{top}/fonts</dir>
  <dir>{CONDA_PREFIXES}/fonts/fonts</dir>
  <dir prefix="xdg">fonts</dir>
  <dir>~/.fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
  <cachedir>/var/cache/fontconfig</cachedir>
  <include ignore_missing="yes">{rules}</include>
</fontconfig>
"#
    )
}
