//! Everything that the program prints goes through here, where control characters are escaped.
//! Data goes to standard output and notes to standard error.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Read, Write};

use serde::Serialize;
use skillcell::{Error, ErrorCode, Result};
use skillcell_format::{printable_line, printable_text};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A cell wider than this does not push the other rows' columns out.
const WIDEST_ALIGNED: usize = 48;

/// Prints results and errors, as text or as JSON.
#[derive(Clone, Copy)]
pub struct Display {
    pub json: bool,
}

impl Display {
    /// Prints `value` as JSON, or else the text that `for_people` makes.
    pub fn show(self, value: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json {
            terminal_safe(&serde_json::to_string(value).map_err(|cause| cannot_write(cause.into()))?) + "\n"
        } else {
            printable_text(&for_people()).into_owned()
        };
        copy_out(text.as_bytes())
    }

    pub fn error(self, error: &Error) {
        if self.json {
            _ = self.show(&serde_json::json!({ "error": error }), String::new);
        } else {
            note("error", &error.message);
            if let Some(hint) = &error.hint {
                note("hint", hint);
            }
        }
    }
}

/// JSON escapes only the first block of control characters; this does the second, to the same value.
pub fn terminal_safe(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c.is_control() { safe.push_str(&format!("\\u{:04x}", c as u32)) } else { safe.push(c) }
    }
    safe
}

/// Later lines are indented, so that quoted text cannot pose as another note.
pub fn note(label: &str, text: &str) {
    _ = writeln!(io::stderr(), "{label}: {}", printable_text(text).replace('\n', "\n  "));
}

/// Copies bytes as they are. A reader that has gone away, as `head` does, is no fault.
pub fn copy_out(mut bytes: impl Read) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match io::copy(&mut bytes, &mut stdout).and_then(|_| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(cause)),
        _ => Ok(()),
    }
}

pub fn cannot_write(cause: io::Error) -> Error {
    Error::new(
        ErrorCode::StorageFailed,
        format!("Cannot write the output: {cause}."),
        "Check the destination and its free space.",
    )
}

/// Aligned columns. On a terminal the last one is cut to fit if `cut` is set.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, cut: bool) -> String {
    let printable = |cell: String| match printable_line(&cell) {
        Cow::Owned(escaped) => escaped,
        Cow::Borrowed(_) => cell,
    };
    let rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(printable)).collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].width())
            .filter(|width| *width <= WIDEST_ALIGNED)
            .max()
            .unwrap_or_default()
    };
    // The last column needs no padding, and is often most of the text.
    let widths: Vec<usize> = (0..N - 1).map(width).collect();
    let room = rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .map(|size| usize::from(size.ws_col))
        .filter(|columns| cut && *columns > 0 && io::stdout().is_terminal());
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line.extend([cell.as_str(), &" ".repeat(width.saturating_sub(cell.width()) + 2)]);
        }
        line += &row[N - 1];
        text.extend([&*fit(line.trim_end(), room), "\n"]);
    }
    text
}

fn fit(line: &str, room: Option<usize>) -> Cow<'_, str> {
    let Some(room) = room.filter(|room| line.width() > *room) else { return line.into() };
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or_default();
        used < room
    };
    line.chars().take_while(fits).chain(['…']).collect()
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// A time in seconds since 1970, from now.
pub fn when(time: i64) -> String {
    let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs() as i64);
    let span = indicatif::HumanDuration(std::time::Duration::from_secs(now.abs_diff(time)));
    if time > now { format!("in {span}") } else { format!("{span} ago") }
}

/// Rows of files and their sizes.
pub fn files(files: &[skillcell::FileInfo], indent: &str) -> String {
    table(files.iter().map(|file| [format!("{indent}{}", file.path), size(file.size)]), false)
}

/// Of a variant, as JSON has it.
pub fn name_of(variant: &impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}
