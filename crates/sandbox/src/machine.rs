//! What a remote sandbox has installed, which decides how environments are built for it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{SYSTEM_PATH, is_system_path};

/// The processor and the programs of the place where scripts run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// As Rust names it.
    pub architecture: String,
    pub has_avx2: bool,
    /// The system's programs, by name.
    pub programs: BTreeMap<String, Executable>,
}

/// One program's file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Executable {
    /// With no links in it.
    pub path: PathBuf,
    /// It tells one version from another.
    pub size: u64,
}

impl Machine {
    /// The one that this process runs on, without its programs.
    pub fn processor() -> Self {
        #[cfg(target_arch = "x86_64")]
        let has_avx2 = std::arch::is_x86_feature_detected!("avx2");
        #[cfg(not(target_arch = "x86_64"))]
        let has_avx2 = false;
        Self { architecture: std::env::consts::ARCH.into(), has_avx2, programs: BTreeMap::new() }
    }

    /// The one that this process runs on, with the programs whose names are `wanted`.
    pub fn here(wanted: impl Fn(&str) -> bool) -> Self {
        let folders = SYSTEM_PATH.rsplit(':').filter(|folder| !Path::new(folder).is_symlink());
        let programs =
            folders.filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten().filter_map(|item| {
                let name = item.file_name().into_string().ok().filter(|name| wanted(name))?;
                let path = item
                    .path()
                    .canonicalize()
                    .ok()
                    .filter(|path| is_system_path(path) && path.to_str().is_some())?;
                let size = path.metadata().ok().filter(fs::Metadata::is_file)?.len();
                Some((name, Executable { path, size }))
            });
        Self { programs: programs.collect(), ..Self::processor() }
    }
}
