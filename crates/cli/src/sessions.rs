//! The `session` commands, which manage the workspaces that skillcell keeps between runs.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use serde_json::json;
use skillcell::{Error, ErrorCode, Result, Runtime};
use skillcell_tree::{Entry, Folder, Kind, Walk};

use crate::args::Session;
use crate::display::{self, Display, cannot_write, copy_out, table, when};

/// The most text that `get` holds in memory to print it escaped or as JSON.
const MAX_TEXT_BYTES: u64 = 16 << 20;

pub async fn manage(runtime: &Runtime, command: Session, display: Display) -> Result<()> {
    match command {
        Session::New => {
            let session = runtime.new_session().await?;
            display.show(&json!({ "session_id": session.id() }), || format!("{}\n", session.id()))
        }
        Session::List => {
            let sessions = runtime.sessions().await?;
            let rows = sessions.iter().map(|session| {
                [
                    session.session_id.clone(),
                    format!("made {}", when(session.created_at)),
                    format!("used {}", when(session.used_at)),
                ]
            });
            display.show(&json!({ "sessions": sessions }), || {
                if sessions.is_empty() { "No sessions.\n".into() } else { table(rows, false) }
            })
        }
        Session::Put { id, files, to } => {
            let session = runtime.session(&id).await?;
            let mut sources = Vec::new();
            for file in &files {
                gather(file, to.join(file.file_name().unwrap_or_default()), &mut sources)
                    .map_err(|cause| unreadable(file, cause))?;
            }
            let mut written = Vec::new();
            for (source, target) in sources {
                written.push(
                    session
                        .put(
                            &target.to_string_lossy(),
                            File::open(&source).map_err(|cause| unreadable(&source, cause))?,
                        )
                        .await?,
                );
            }
            display.show(&json!({ "files": written }), || display::files(&written, ""))
        }
        Session::Files { id } => {
            let files = skillcell::internal::all_files(&runtime.session(&id).await?).await?;
            display.show(&json!({ "files": files }), || display::files(&files, ""))
        }
        Session::Get { id, path, output } => {
            get(runtime.session(&id).await?.open(&path).await?, &path, output, display)
        }
        Session::Rm { id } => {
            runtime.remove_session(&id).await?;
            display.show(&json!({ "removed": id }), || format!("Removed {id}.\n"))
        }
    }
}

/// Every file at or under `source`, with its place in the workspace. Links to folders are not entered.
fn gather(source: &Path, target: PathBuf, found: &mut Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
    if !source.metadata()?.is_dir() {
        found.push((source.to_owned(), target));
        return Ok(());
    }
    Walk::new(Folder::open(source)?, ()).visit(|trail, folder, ()| {
        let (above, mut below) = (trail.to_path(), Vec::new());
        for entry in folder?.entries()? {
            let Entry { name, kind } = entry?;
            let path = above.join(&name);
            if kind == Kind::Folder {
                below.push((trail.join(&name), ()));
            } else if kind == Kind::File || source.join(&path).is_file() {
                found.push((source.join(&path), target.join(path)));
            }
        }
        Ok(below)
    })
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    Error::new(
        ErrorCode::InvalidArguments,
        format!("{} cannot be read: {cause}.", path.display()),
        "Name files or folders that exist.",
    )
}

fn get(mut file: File, path: &str, output: Option<PathBuf>, display: Display) -> Result<()> {
    if let Some(output) = output {
        let size = File::create(&output)
            .and_then(|mut copy| io::copy(&mut file, &mut copy))
            .map_err(cannot_write)?;
        return display.show(&json!({ "path": path, "size": size }), String::new);
    }
    if !display.json && !io::stdout().is_terminal() {
        return copy_out(file);
    }
    let mut content = String::new();
    match file.take(MAX_TEXT_BYTES + 1).read_to_string(&mut content) {
        Ok(size) if size as u64 <= MAX_TEXT_BYTES && !content.contains('\0') => {
            display.show(&json!({ "path": path, "size": size, "content": content }), || content.clone())
        }
        _ => Err(Error::new(
            ErrorCode::ResourceNotText,
            format!("`{path}` is not text, or is over 16 MiB."),
            "Save it with `--output FILE`.",
        )),
    }
}
