//! The `image` command, which builds the image for remote sandboxes.

use serde_json::json;
use skillcell::{Error, ErrorCode, Result, Runtime};
use skillcell_backends::{Containers, ImageRecipe, Origin};

use crate::args::Image;
use crate::display::Display;

pub async fn manage(runtime: &Runtime, command: Image, display: Display) -> Result<()> {
    let Image::Build { base, packages, source, program, tag } = command;
    let own = || if cfg!(target_os = "linux") { std::env::current_exe().ok() } else { None };
    let origin = source
        .map(Origin::Source)
        .or_else(|| program.or_else(own).map(Origin::Program))
        .ok_or_else(|| {
            let hint = "Give a checkout of skillcell with `--source`, or a Linux build with `--program`.";
            Error::new(ErrorCode::InvalidArguments, "The image needs this program built for Linux.", hint)
        })?;
    let arguments = base
        .map(|base| ("BASE".into(), base))
        .into_iter()
        .chain([("PACKAGES".into(), packages.join(" "))])
        .collect();
    let mut settings = skillcell::internal::container_settings(runtime);
    settings.image = tag.unwrap_or(settings.image);
    let progress = |text: &str| _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
    let built = Containers::new(settings).build_image(ImageRecipe { origin, arguments }, progress).await;
    let image = built.map_err(|error| {
        Error::new(ErrorCode::SandboxUnavailable, format!("No image: {}.", error.cause), error.fix)
    })?;
    display.show(&json!({ "image": image }), || {
        format!("Built {image}. Try it with `skillcell --backend container doctor`.\n")
    })
}
