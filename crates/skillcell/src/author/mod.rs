//! For those who write skills: start one, check it, and pack it.

mod content;
mod pack;
mod validate;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::pack::PackReport;
pub use self::validate::{Severity, Validation, ValidationProblem};
use crate::error::{At, Error, Result};
use crate::foundation::Foundation;
use crate::host::Host;
use crate::principal::Principal;
use crate::skills::Skills;

/// Makes, checks and packs skills for one person.
#[derive(Clone)]
pub(crate) struct Author {
    host: Arc<Host>,
    skills: Arc<Skills>,
    who: Principal,
}

impl Author {
    pub fn new(foundation: &Foundation, skills: Arc<Skills>, who: Principal) -> Self {
        Self { host: foundation.host.clone(), skills, who }
    }

    /// Makes a small skill that validates and runs, in a new folder whose name becomes the skill's.
    pub fn new_skill(&self, folder: &Path) -> Result<PathBuf> {
        let folder = self.host.expand(folder, &self.host.cwd);
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let standard = skillcell_format::standard_name(&name);
        if name != standard || !crate::install::is_safe_name(&name) {
            let message = format!(
                "`{name}` cannot be a skill's name, which has up to 64 lower-case letters, digits and single hyphens."
            );
            return Err(Error::arguments(
                message,
                if name == standard {
                    "Windows reserves that one; choose another.".into()
                } else {
                    format!("Try `{standard}`.")
                },
            ));
        }
        if folder.symlink_metadata().is_ok() && fs::remove_dir(&folder).is_err() {
            return Err(Error::arguments(
                format!("{} is there already.", folder.display()),
                "Choose another name, or move that away.",
            ));
        }
        let script = folder.join("scripts/main.py");
        let make = || {
            fs::create_dir_all(folder.join("scripts"))?;
            fs::write(&script, include_str!("template.py"))?;
            fs::set_permissions(&script, fs::Permissions::from_mode(0o755))?;
            fs::write(folder.join("SKILL.md"), include_str!("template.md").replace("NAME", &name))
        };
        make().at(&folder).map(|()| folder.clone())
    }
}
