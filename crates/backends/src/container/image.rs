//! Builds the sandbox image on the engine.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::query_parameters::BuildImageOptions;
use futures_util::StreamExt;
use skillcell_sandbox::Error;

use super::Containers;

const DOCKERFILE: &str = include_str!("../../../../deploy/image/Dockerfile");
const INSTALL: &str = include_str!("../../../../deploy/image/install.sh");
/// The stage of the Dockerfile that compiles the program starts here, and ends at the next `FROM`.
const COMPILING: &str = "FROM ${RUST} AS program";
/// What of a checkout that stage needs.
const SOURCES: [&str; 4] = ["Cargo.toml", "Cargo.lock", "crates", "deploy"];

/// What the sandbox image is built from.
pub struct ImageRecipe {
    pub origin: Origin,
    /// The Dockerfile's arguments, as names and values.
    pub arguments: Vec<(String, String)>,
}

/// Where the image's program comes from.
pub enum Origin {
    /// A build for the engine's platform.
    Program(PathBuf),
    /// A checkout, to compile on the engine.
    Source(PathBuf),
}

fn context(origin: &Origin) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut add = |name: &str, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        archive.append_data(&mut header, name, content)
    };
    let named = |path: &Path, cause: io::Error| io::Error::other(format!("{}: {cause}", path.display()));
    match origin {
        Origin::Program(program) => {
            let (head, rest) = DOCKERFILE.split_once(COMPILING).unwrap_or_default();
            let rest = &rest[rest.find("\nFROM ").unwrap_or_default()..];
            let content = std::fs::read(program).map_err(|cause| named(program, cause))?;
            if !content.starts_with(b"\x7fELF") {
                return Err(named(program, io::Error::other("it is not a program for Linux")));
            }
            add(
                "Dockerfile",
                format!("{head}FROM scratch AS program\nCOPY skillcell /skillcell\n{rest}").as_bytes(),
            )?;
            add("deploy/image/install.sh", INSTALL.as_bytes())?;
            add("skillcell", &content)?;
        }
        Origin::Source(checkout) => {
            add("Dockerfile", DOCKERFILE.as_bytes())?;
            for (name, path) in SOURCES.map(|name| (name, checkout.join(name))) {
                let added = if path.is_dir() {
                    archive.append_dir_all(name, &path)
                } else {
                    archive.append_path_with_name(&path, name)
                };
                added.map_err(|cause| named(&path, cause))?;
            }
        }
    }
    archive.into_inner()
}

impl Containers {
    /// Returns the image's name. `progress` is given the builder's output.
    pub async fn build_image(&self, recipe: ImageRecipe, progress: impl Fn(&str)) -> Result<String, Error> {
        let ImageRecipe { origin, arguments } = recipe;
        let context = crate::blocking(move || context(&origin)).await.map_err(|cause| {
            Error::new(
                format!("could not use {cause}"),
                "Give a checkout of skillcell with `--source`, or a Linux build with `--program`.",
            )
        })?;
        let options = BuildImageOptions {
            dockerfile: "Dockerfile".into(),
            t: Some(self.settings.image.clone()),
            buildargs: Some(arguments.into_iter().collect()),
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let docker = self.docker()?.clone().with_timeout(Duration::from_secs(3600));
        let mut messages = docker.build_image(options, None, Some(bollard::body_full(context.into())));
        while let Some(message) = messages.next().await {
            match message {
                Ok(message) => progress(&message.stream.unwrap_or_default()),
                Err(ApiError::DockerStreamError { error }) => {
                    let fix = "The engine must reach a registry for the base image, and Debian's and Python's packages. `--base` starts from another image; if this program does not start in it, use `--source`.";
                    return Err(Error::new(format!("the image was not built: {}", error.trim()), fix));
                }
                Err(error) => return Err(self.failed("build the image", &error)),
            }
        }
        Ok(self.settings.image.clone())
    }
}
