//! The tools' part in cells: stopping them, and reading their `/tmp`.

use std::io::Cursor;
use std::path::Path;

use serde_json::json;
use skillcell_format::RelPath;
use skillcell_sandbox::TmpEntry;

use super::Toolbox;
use super::arguments::Arguments;
use super::output::{ToolOutput, fitting, shorten};
use crate::cell::End;
use crate::error::{Error, ErrorCode, Result};
use crate::records::FileInfo;
use crate::resource::invalid_path;

impl Toolbox {
    pub(super) async fn stop_cell(&self, arguments: &Arguments) -> Result<ToolOutput> {
        let (cells, who) = (&self.tools.cells, &self.who);
        let stopped = match arguments.text("cell_id") {
            // Knowing a cell's id is what lets a model stop it, so the hint names none.
            Some(id) => vec![cells.stop(who, id).await.map_err(|error| match error.code {
                ErrorCode::CellNotFound => {
                    Error { hint: Some("Leave `cell_id` out to end this session's cells.".into()), ..error }
                }
                _ => error,
            })?],
            None => {
                cells
                    .stop_each(
                        who,
                        &cells.of_session(who, &self.place(arguments).await?.0).await?,
                        End::Stopped,
                    )
                    .await?
            }
        };
        fitting(100, |most| {
            let mut shown = stopped.clone();
            for cell in &mut shown {
                cell.processes.truncate(most as usize);
                shorten(&mut cell.output, most as usize * 100);
            }
            Ok(json!({ "stopped": shown }))
        })
    }

    /// The `path` argument from the top of `/tmp`, if it is there and not in the user's folder.
    pub(super) fn in_tmp<'a>(&self, arguments: &'a Arguments) -> Option<&'a str> {
        let (path, host) = (Path::new(arguments.text("path")?), &self.tools.host);
        let folder = self.folder.as_ref().and_then(|folder| host.cwd.join(folder).canonicalize().ok());
        let is_in_folder =
            folder.is_some_and(|folder| !host.is_too_wide(&folder) && path.starts_with(folder));
        if is_in_folder { None } else { path.strip_prefix("/tmp").ok()?.to_str() }
    }

    async fn tmp_entry(&self, arguments: &Arguments, path: &str) -> Result<TmpEntry> {
        let plain = if path.is_empty() {
            None
        } else {
            Some(RelPath::new(path).map_err(|cause| invalid_path(path, cause))?)
        };
        let session = self.place(arguments).await?.0;
        self.tools.cells.read_tmp(&self.who, &session, plain.as_ref().map_or("", RelPath::as_str)).await
    }

    pub(super) async fn read_tmp(&self, arguments: &Arguments, path: &str) -> Result<ToolOutput> {
        let (_turn, shown) = (self.who.share().turn().await, arguments.required("path"));
        let TmpEntry::File(bytes) = self.tmp_entry(arguments, path).await? else {
            return Err(Error::new(
                ErrorCode::ResourceNotFound,
                format!("`{shown}` is a folder."),
                "List it with list_sandbox_files.",
            ));
        };
        let offset = arguments.count("offset").unwrap_or_default();
        ToolOutput::of_file(Cursor::new(bytes), shown, offset, self.tools.config.limits.resource_bytes)
    }

    pub(super) async fn list_tmp(&self, arguments: &Arguments, path: &str) -> Result<ToolOutput> {
        let (_turn, top) = (self.who.share().turn().await, Path::new("/tmp").join(path));
        let file = |path: &Path, size| FileInfo { path: path.to_string_lossy().into(), size };
        let (files, has_more) = match self.tmp_entry(arguments, path).await? {
            TmpEntry::File(bytes) => (vec![file(&top, bytes.len() as u64)], false),
            TmpEntry::Folder(files, has_more) => {
                (files.iter().map(|(path, size)| file(&top.join(path), *size)).collect(), has_more)
            }
        };
        super::files::listing(&files, has_more)
    }
}
