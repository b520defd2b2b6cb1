//! A private package index for one test, set up as a company's would be: in pip's and npm's own files.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::cell::{Cell, backend};
use crate::stand_in::StandIn;

/// Installed once, since the private index has no uv.
static UV: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("uv-{}", rustix::process::geteuid().as_raw()));
    let turn = std::fs::File::create(folder.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    if !folder.join("bin/uv").exists() {
        let pip = Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "uv", "--target"])
            .arg(&folder)
            .output()
            .unwrap();
        assert!(pip.status.success(), "{pip:?}");
    }
    folder.join("bin")
});

/// Stops when dropped.
pub struct Registry {
    _server: StandIn,
}

impl Registry {
    pub fn serving(cell: &mut Cell) -> Self {
        cell.write("requests", "");
        let server = StandIn::start(include_str!("registry.py"), &cell.path("requests"));
        let port = &server.port;
        cell.write("pip.conf", format!("[global]\nindex-url = http://me:hunter2@127.0.0.1:{port}/simple\n"));
        cell.write(
            "npmrc",
            format!("registry=http://127.0.0.1:{port}/npm/\n//127.0.0.1:{port}/npm/:_authToken=${{TOKEN}}\n"),
        );
        cell.variables.extend([
            ("PIP_CONFIG_FILE", cell.shown("pip.conf")),
            ("npm_config_userconfig", cell.shown("npmrc")),
            ("TOKEN", "hunter2".into()),
            ("UV_CONFIG_FILE", "/dev/null".into()),
            ("UV_HTTP_RETRIES", "0".into()),
            ("NO_PROXY", "127.0.0.1".into()),
        ]);
        // An engine's image has its own.
        if backend().is_none() {
            cell.variables.insert("PATH", format!("{}:{}", UV.display(), std::env::var("PATH").unwrap()));
        }
        let inherited = [
            "PIP_INDEX_URL",
            "PIP_EXTRA_INDEX_URL",
            "UV_INDEX_URL",
            "UV_DEFAULT_INDEX",
            "npm_config_registry",
            "NPM_CONFIG_REGISTRY",
        ];
        cell.variables.extend(inherited.map(|name| (name, String::new())));
        Self { _server: server }
    }
}
