//! The tools that list, read, write and edit the workspace.

use std::io::Read;

use serde_json::json;

use super::arguments::Arguments;
use super::output::{ToolOutput, fitting};
use crate::error::{Error, ErrorCode, Result};
use crate::records::FileInfo;
use crate::workspace::Workspace;

const MAX_LISTED: u32 = 500;
const MAX_EDITED_BYTES: u64 = 16 << 20;

pub(super) fn list(workspace: &Workspace, arguments: &Arguments) -> Result<ToolOutput> {
    let path = arguments.text("path").unwrap_or_default();
    let is_top = matches!(workspace.relative(path), "" | "." | "./");
    let folder = if is_top { std::path::PathBuf::new() } else { workspace.resolve(path)? };
    let (files, has_more) = workspace.list(&folder, MAX_LISTED as usize)?;
    if files.is_empty() && !workspace.root.join(&folder).exists() {
        return Err(Error::new(
            ErrorCode::ResourceNotFound,
            format!("The workspace has no `{path}`."),
            workspace.nearest(path),
        ));
    }
    listing(&files, has_more)
}

pub(super) fn listing(files: &[FileInfo], has_more: bool) -> Result<ToolOutput> {
    fitting(MAX_LISTED, |most| {
        let shown = &files[..files.len().min(most as usize)];
        let hint = (has_more || shown.len() < files.len())
            .then_some("The deepest files are left out; name a folder to see them.");
        Ok(json!({"files": shown, "files_truncated": hint.is_some(), "hint": hint}))
    })
}

pub(super) fn read(workspace: &Workspace, arguments: &Arguments, page_bytes: u32) -> Result<ToolOutput> {
    let path = arguments.required("path");
    ToolOutput::of_file(
        workspace.open(path)?,
        workspace.relative(path),
        arguments.count("offset").unwrap_or_default(),
        page_bytes,
    )
}

pub(super) fn write(workspace: &Workspace, arguments: &Arguments) -> Result<ToolOutput> {
    let path = arguments.required("path");
    if path.starts_with('$') || path.starts_with("~/") || path.ends_with('/') {
        let hint = "Give a file's path from the top of the workspace. Variables and `~` are not expanded.";
        return Err(Error::new(
            ErrorCode::InvalidPath,
            format!("`{path}` is not a file in the workspace."),
            hint,
        ));
    }
    Ok(ToolOutput::of(&workspace.write(path, arguments.required("content").as_bytes(), false)?))
}

pub(super) fn edit(workspace: &Workspace, arguments: &Arguments) -> Result<ToolOutput> {
    let path = arguments.required("path");
    let mut text = String::new();
    let too_large = || {
        Error::new(
            ErrorCode::TooLarge,
            format!("`{path}` is, or would be, over 16 MiB."),
            "Have a script change it.",
        )
    };
    match workspace.open(path)?.take(MAX_EDITED_BYTES + 1).read_to_string(&mut text) {
        Ok(size) if size as u64 > MAX_EDITED_BYTES => return Err(too_large()),
        Ok(_) => {}
        Err(_) => {
            return Err(Error::new(
                ErrorCode::ResourceNotText,
                format!("`{path}` is not UTF-8 text."),
                "Have a script change it.",
            ));
        }
    }
    // A model writes plain line ends whatever the file has.
    let has_crlf = text.contains("\r\n")
        && !arguments.required("old_string").contains('\r')
        && text.matches("\r\n").count() == text.matches('\n').count();
    let [old, new] = ["old_string", "new_string"].map(|name| {
        let given = arguments.required(name);
        if has_crlf { given.replace("\r\n", "\n").replace('\n', "\r\n") } else { given.to_owned() }
    });
    let count = if old.is_empty() { 0 } else { text.matches(&old).count() };
    if count == 0 {
        return Err(Error::arguments(
            format!("`old_string` does not occur in `{path}`."),
            "Read the file, and copy the text exactly.",
        ));
    }
    if count > 1 && !arguments.flag("replace_all") {
        return Err(Error::arguments(
            format!("`old_string` occurs {count} times in `{path}`."),
            "Include more of the text around it, or set `replace_all`.",
        ));
    }
    if (text.len() - count * old.len() + count * new.len()) as u64 > MAX_EDITED_BYTES {
        return Err(too_large());
    }
    let written = workspace.write(path, text.replace(&old, &new).as_bytes(), false)?;
    Ok(ToolOutput::of(&json!({"path": written.path, "size": written.size, "replacements": count})))
}
