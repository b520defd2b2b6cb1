//! What a tool call returns, within the size that clients pass on to a model.

use std::io::{Read, Seek};

use serde::Serialize;
use serde_json::json;

use crate::approval::Question;
use crate::error::{At, Error, ErrorCode, Result};
use crate::page::Page;
use crate::records::RunResult;

/// Clients cut a result at 25,000 tokens, and dense text has about two bytes to a token.
pub(super) const MAX_TEXT_BYTES: usize = 48 << 10;
/// Just under 5 MB once it is in base64, which is the most that model APIs take.
const MAX_IMAGE_BYTES: u64 = 3_700_000;

/// The answer to a tool call.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ToolOutput {
    /// One JSON object, for the model.
    pub text: String,
    /// Whether the call failed, in which case `text` is `{"error": …}`. A run that is denied or exits
    /// with an error is a result, not a failure.
    pub is_error: bool,
    /// An image to show the model too.
    pub image: Option<ToolImage>,
    /// For a front end that can ask a person. Set if the approver answered [`Later`](crate::Answer::Later),
    /// or if the run was kept from hosts that can be granted.
    pub question: Option<Question>,
}

/// An image file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolImage {
    /// Such as `image/png`.
    pub media_type: String,
    /// The file's bytes.
    pub data: Vec<u8>,
}

impl ToolOutput {
    pub(super) fn of(value: &impl Serialize) -> Self {
        Self { text: serde_json::to_string(value).unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn with_note(self, note: String) -> Self {
        let mut value: serde_json::Value = serde_json::from_str(&self.text).unwrap_or_default();
        match value["notes"].as_array_mut() {
            Some(notes) => notes.push(note.into()),
            None => value["notes"] = json!([note]),
        }
        Self { text: value.to_string(), ..self }
    }

    /// Cuts the longest texts in the middle until the whole fits.
    pub(super) fn of_run(mut result: RunResult) -> Self {
        let mut most = MAX_TEXT_BYTES;
        loop {
            let output = Self::of(&result);
            if output.text.len() <= MAX_TEXT_BYTES || most < 100 {
                return output;
            }
            most = most * 2 / 3;
            result.stdout_truncated |= result.stdout.as_mut().is_some_and(|text| shorten(text, most));
            result.stderr_truncated |= result.stderr.as_mut().is_some_and(|text| shorten(text, most));
            if let Some(text) = &mut result.background_output {
                shorten(text, most / 4);
            }
            // The model knows its own arguments.
            result.args.truncate(50);
            for text in result.args.iter_mut().chain(&mut result.notes) {
                shorten(text, most / 50);
            }
            result.files_truncated |= result.files.len() > most / 100;
            result.files.truncate(most / 100);
            result.notes.truncate(20);
            result.set_aside.truncate(20);
            result.blocked_hosts.truncate(20);
        }
    }

    /// An image as an image, and text as one page.
    pub(super) fn of_file(
        mut file: impl Read + Seek,
        path: &str,
        offset: u64,
        page_bytes: u32,
    ) -> Result<Self> {
        let mut data = Vec::new();
        file.by_ref().take(12).read_to_end(&mut data).at(path)?;
        let media_type = match data[..] {
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P'] => "image/webp",
            _ => {
                return fitting(page_bytes, |bytes| {
                    file.rewind().at(path).and_then(|()| Page::read(&mut file, path, offset, bytes))
                });
            }
        };
        file.take(MAX_IMAGE_BYTES).read_to_end(&mut data).at(path)?;
        if data.len() as u64 > MAX_IMAGE_BYTES {
            return Err(Error::new(
                ErrorCode::TooLarge,
                format!("`{path}` is over 3.7 MB, too large to show."),
                "Have a script write a smaller copy.",
            ));
        }
        let described = Self::of(&json!({"path": path, "media_type": media_type, "size": data.len()}));
        Ok(Self { image: Some(ToolImage { media_type: media_type.into(), data }), ..described })
    }
}

impl From<Error> for ToolOutput {
    fn from(mut error: Error) -> Self {
        // Either can quote a long argument.
        for text in [&mut error.message].into_iter().chain(&mut error.hint) {
            shorten(text, 4000);
        }
        Self { is_error: true, ..Self::of(&json!({ "error": error })) }
    }
}

/// What `make` gives for the largest amount, up to `most`, whose JSON fits.
pub(super) fn fitting<T: Serialize>(
    mut most: u32,
    mut make: impl FnMut(u32) -> Result<T>,
) -> Result<ToolOutput> {
    loop {
        let output = ToolOutput::of(&make(most)?);
        if output.text.len() <= MAX_TEXT_BYTES || most <= 1 {
            return Ok(output);
        }
        most /= 2;
    }
}

/// Whether it had to be cut.
pub(super) fn shorten(text: &mut String, most: usize) -> bool {
    let boundary = |from: usize| (from..).find(|at| text.is_char_boundary(*at)).unwrap_or_default();
    let is_long = text.len() > most + 30;
    if is_long {
        text.replace_range(boundary(most / 2)..boundary(text.len() - most / 2), "\n[... left out ...]\n");
    }
    is_long
}
