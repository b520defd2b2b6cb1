//! A `SKILL.md` held to the standard, with the line of each fault, and the repairs that change no meaning.
//!
//! It takes the same subset of YAML as the standard's own validator, so that what passes here passes there.

use std::ops::Range;

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use crate::frontmatter::{self, Fields};
use crate::standard::yaml as quoted;
use crate::{Manifest, lint};

/// One way in which a `SKILL.md` departs from the standard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// From 1.
    pub line: usize,
    pub message: String,
    /// Otherwise it is only unwise.
    pub is_violation: bool,
    pub is_fixable: bool,
}

/// Each fault, with the text that would replace some lines to mend it.
#[derive(Default)]
struct Faults(Vec<(Fault, Option<Edit>)>);

/// A range of lines, and the text that replaces them. Lines are counted from 0.
type Edit = (Range<usize>, String);

impl Faults {
    fn add(&mut self, line: usize, message: impl Into<String>, edit: Option<Edit>) {
        self.0.push((
            Fault { line: line + 1, message: message.into(), is_violation: true, is_fixable: edit.is_some() },
            edit,
        ));
    }

    fn warn(&mut self, line: usize, message: impl Into<String>, edit: Option<Edit>) {
        self.0.push((
            Fault {
                line: line + 1,
                message: message.into(),
                is_violation: false,
                is_fixable: edit.is_some(),
            },
            edit,
        ));
    }
}

/// `folder` is the name of the skill's folder.
pub fn faults(bytes: &[u8], folder: &str) -> Vec<Fault> {
    let mut faults: Vec<Fault> = find(bytes, folder).0.into_iter().map(|(fault, _)| fault).collect();
    let is_repairable = repaired(bytes, folder).is_some();
    for fault in &mut faults {
        fault.is_fixable &= is_repairable;
    }
    faults.sort_by_key(|fault| fault.line);
    faults
}

/// `None` if there is nothing that can safely be repaired. All other lines keep their bytes.
pub fn repaired(bytes: &[u8], folder: &str) -> Option<Vec<u8>> {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    if damaged {
        return None;
    }
    let before = Manifest::parse(bytes, folder).ok()?;
    let mut text = text.into_owned();
    // One at a time, as each moves the lines after it.
    for _ in 0..200 {
        let Some((lines, new)) = find(text.as_bytes(), folder).0.into_iter().find_map(|(_, edit)| edit)
        else {
            break;
        };
        let mut all: Vec<&str> = text.split_inclusive('\n').collect();
        let new = if text.contains("\r\n") { new.replace('\n', "\r\n") } else { new };
        all.get(lines.clone())?;
        all.splice(lines, [&*new]);
        text = all.concat();
    }
    let after = Manifest::parse(text.as_bytes(), folder).ok()?;
    let meaning = |manifest: Manifest| {
        let fields = manifest.frontmatter.into_iter().filter(|(key, _)| key != "name");
        (fields.map(|(key, value)| (usual_spelling(&key), value)).collect::<Fields>(), manifest.body)
    };
    (text.as_bytes() != bytes && meaning(before) == meaning(after)).then(|| text.into_bytes())
}

fn usual_spelling(key: &str) -> String {
    key.to_lowercase().replace('_', "-")
}

fn find(bytes: &[u8], folder: &str) -> Faults {
    let mut faults = Faults::default();
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    let lines: Vec<&str> = text.lines().collect();
    if damaged {
        faults.add(
            lines.iter().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or_default(),
            "The file is not UTF-8.",
            None,
        );
    } else if encoding_rs::Encoding::for_bom(bytes).is_some() {
        faults.add(0, "The file must be plain UTF-8, with no byte-order mark.", Some((0..0, String::new())));
    }
    let fences: Vec<usize> = (0..lines.len()).filter(|at| lines[*at].trim_end() == "---").take(2).collect();
    let manifest = match Manifest::parse(bytes, folder) {
        Ok(manifest) => manifest,
        Err(error) => {
            faults.add(0, format!("This is not a skill: {error}."), None);
            return faults;
        }
    };
    let [open, close] = fences[..] else {
        faults.add(0, "The frontmatter must stand between two lines of `---`, each with a line feed.", None);
        return faults;
    };
    if open > 0 {
        faults.add(0, "The file must start with `---`.", Some((0..open, String::new())));
    }
    let fields = check_fields(&manifest, &lines, open + 1..close, &mut faults);
    let span_of = |key: &str| fields.iter().find(|field| field.usual == key).map(|field| field.span.clone());
    let remark =
        span_of("name").and_then(|span| lines[span.start].find(" #").map(|at| &lines[span.start][at..]));
    check_name(&manifest, folder, span_of("name"), (open, remark.unwrap_or_default()), &mut faults);
    check_values(&manifest, |key| span_of(key).map_or(open, |span| span.start), &mut faults);
    if let Some(at) = (open + 1..close).find(|at| lines[*at].contains("---")) {
        faults.warn(at, "Some readers, the standard's validator among them, take `---` for the end of the frontmatter even here.", None);
    }
    faults
}

/// One top-level field of the frontmatter, as it stands in the file.
struct Field<'a> {
    /// Its key, with any quotes.
    written: &'a str,
    key: &'a str,
    /// Its key as the standard would spell it.
    usual: String,
    span: Range<usize>,
    lines: &'a [&'a str],
}

impl<'a> Field<'a> {
    /// `room` goes from its first line to the next field.
    fn at(lines: &'a [&'a str], room: Range<usize>) -> Self {
        let is_filler = |at: &usize| lines[*at].trim().is_empty() || lines[*at].starts_with('#');
        let span = room.start..room.clone().rfind(|at| !is_filler(at)).unwrap_or(room.start) + 1;
        let written = frontmatter::start_of_field(lines[span.start]).map_or("", |(key, _)| key);
        let key = written.trim_matches(['"', '\'']);
        Self { written, key, usual: usual_spelling(key), lines: &lines[span.clone()], span }
    }

    /// The field written anew in block style, with the value that the lenient reading gave it.
    fn rewritten(&self, manifest: &Manifest) -> Option<Edit> {
        let value = manifest.frontmatter.get(self.key).or(manifest.frontmatter.get(&self.usual));
        Some((self.span.clone(), format!("{}:{}", self.written, block(value.unwrap_or(&Value::Null), 1)?)))
    }

    /// Whether a value that is not valid YAML was surely meant as the text that the lenient reading made of it.
    fn is_plain_text(&self) -> bool {
        // Text that was meant as a list or a map must be mended by hand.
        let is_text = !self.lines[0].trim_end().ends_with(':') || self.usual == "description";
        // The lenient reading drops outer quotes and blank lines, which must not become final.
        is_text
            && !self.lines[0][self.written.len()..].trim_start_matches([':', ' ']).starts_with(['"', '\''])
            && self.lines.iter().all(|line| !line.trim().is_empty())
    }

    fn check_syntax(&self, manifest: &Manifest, is_all_valid: bool, faults: &mut Faults) {
        if !is_all_valid && !frontmatter::is_mapping(&self.lines.join("\n")) {
            let edit = if self.is_plain_text() { self.rewritten(manifest) } else { None };
            faults.add(self.span.start, format!("`{}` is not valid YAML. A value with `: ` in it, or that starts with a sign, needs quotes.", self.key), edit);
        } else if let Some(at) = beyond_plain_yaml(self.lines) {
            // A comment would be lost, and a tag or an anchor may have been meant as text.
            let is_risky =
                self.lines.iter().any(|line| [" #", " !", " &", " *"].iter().any(|sign| line.contains(sign)));
            let edit = if is_risky { None } else { self.rewritten(manifest) };
            faults.add(self.span.start + at, "The standard's validator refuses `[…]`, `{…}`, anchors and tags. Write one item to a line, or quote the value.", edit);
        }
    }

    fn check_key(&self, all: &[Self], faults: &mut Faults) {
        let (Self { key, usual, .. }, start) = (self, self.span.start);
        if lint::is_standard_field(key) {
            return;
        }
        if lint::is_standard_field(usual)
            && !all.iter().any(|other| other.lines[0].starts_with(&format!("{usual}:")))
        {
            let respelt = format!("{usual}{}\n", &self.lines[0][self.written.len()..]);
            faults.add(
                start,
                format!("`{key}` must be written `{usual}`."),
                Some((start..start + 1, respelt)),
            );
        } else {
            faults.add(
                start,
                format!("`{key}` is not a field of the standard, which keeps others under `metadata`."),
                None,
            );
        }
    }
}

/// Checks how each field in the lines `inside` is written, and returns the fields.
fn check_fields<'a>(
    manifest: &Manifest,
    lines: &'a [&'a str],
    inside: Range<usize>,
    faults: &mut Faults,
) -> Vec<Field<'a>> {
    let starts =
        Vec::from_iter(inside.clone().filter(|at| frontmatter::start_of_field(lines[*at]).is_some()));
    let ends = starts.iter().skip(1).chain([&inside.end]);
    let fields = Vec::from_iter(starts.iter().zip(ends).map(|(start, end)| Field::at(lines, *start..*end)));
    let is_valid = frontmatter::is_mapping(&lines[inside.clone()].join("\n"));
    let before = faults.0.len();
    for (at, field) in fields.iter().enumerate() {
        if fields[..at].iter().any(|earlier| earlier.usual == field.usual) {
            faults.add(field.span.start, format!("`{}` appears more than once.", field.key), None);
        } else {
            field.check_syntax(manifest, is_valid, faults);
        }
        field.check_key(&fields, faults);
    }
    if !is_valid && faults.0.len() == before {
        faults.add(inside.start, "The frontmatter is not valid YAML.", None);
    }
    fields
}

fn check_name(
    manifest: &Manifest,
    folder: &str,
    span: Option<Range<usize>>,
    (open, remark): (usize, &str),
    faults: &mut Faults,
) {
    let line = span.as_ref().map_or(open, |span| span.start);
    let [name, folder] = [&manifest.name, folder].map(|text| text.nfkc().collect::<String>());
    let is_plain = folder.starts_with(char::is_alphabetic)
        && !["true", "false", "null", "yes", "no", "on", "off"].contains(&&*folder);
    let renamed = format!(
        "name: {}{remark}\n",
        if is_plain { folder.clone() } else { quoted(&folder.as_str().into()) }
    );
    // Only where the folder shows what was meant, since rules and grants go by the name.
    let edit = (lint::standard_name(&name) == folder).then(|| (span.unwrap_or(open + 1..open + 1), renamed));
    if manifest.warnings.iter().any(|warning| warning == lint::NO_NAME) {
        faults.add(line, "`name` is missing.", edit);
    } else if !lint::is_standard_name(&name) {
        faults.add(
            line,
            "`name` must be lower-case letters and digits, with single hyphens between them.",
            edit,
        );
    } else if name != folder {
        faults.add(line, format!("`name` must be the same as the folder's name, `{folder}`."), None);
    }
}

/// `line` gives the line of a field.
fn check_values(manifest: &Manifest, line: impl Fn(&str) -> usize, faults: &mut Faults) {
    let field = |key: &str| manifest.frontmatter.get(key).unwrap_or(&Value::Null);
    for (key, most) in lint::LENGTHS {
        let length = field(key).as_str().map_or(0, |text| text.chars().count());
        if length > most {
            faults.add(
                line(key),
                format!("`{key}` has {length} characters; the standard allows {most}."),
                None,
            );
        }
    }
    let is_nested = |value: &Value| value.is_array() || value.is_object();
    for key in ["description", "compatibility"] {
        let was_nested =
            manifest.warnings.iter().any(|warning| warning.starts_with(&format!("`{key}` should be text")))
                && field(key).as_str().is_some_and(|text| text.starts_with("- ") || text.contains(": "));
        if is_nested(field(key)) || was_nested {
            faults.add(line(key), format!("`{key}` must be text."), None);
        }
    }
    if !field("metadata").as_object().map_or(field("metadata").is_null(), |map| !map.values().any(is_nested))
    {
        faults.warn(line("metadata"), "`metadata` should map text to text.", None);
    }
}

/// The first of a field's lines on which a flow collection, an anchor, an alias or a tag starts.
fn beyond_plain_yaml(lines: &[&str]) -> Option<usize> {
    // Lines that are indented this far continue a scalar.
    let mut scalar_from = usize::MAX;
    lines.iter().position(|line| {
        let (content, item) = (line.trim_start(), line.trim_start().trim_start_matches("- ").trim_start());
        if content.is_empty() || content.starts_with('#') || line.len() - content.len() >= scalar_from {
            return false;
        }
        let key_and_value = if item.starts_with(['[', '{']) {
            None
        } else {
            item.split_once(": ").or(item.strip_suffix(':').map(|key| (key, "")))
        };
        let key_and_value = key_and_value
            .filter(|(key, _)| !key.starts_with(['"', '\'']) || key.len() > 1 && key.ends_with(['"', '\'']));
        let value = key_and_value.map_or(item, |(_, value)| value.trim());
        scalar_from = match key_and_value {
            _ if value.is_empty() || value.starts_with('#') => usize::MAX,
            Some(_) => line.len() - item.len() + 1,
            None => line.len() - item.len(),
        };
        value.starts_with(['[', '{', '&', '*', '!'])
    })
}

/// What follows a key's colon, in block style, which has no way to write an empty list or map.
fn block(value: &Value, depth: usize) -> Option<String> {
    let margin = "  ".repeat(depth);
    let items: Vec<Option<String>> = match value {
        Value::Array(items) => {
            items.iter().map(|item| Some(format!("{margin}-{}", block(item, depth + 1)?))).collect()
        }
        Value::Object(fields) => fields
            .iter()
            .map(|(key, item)| {
                Some(format!("{margin}{}:{}", crate::standard::key_text(key), block(item, depth + 1)?))
            })
            .collect(),
        scalar => return Some(format!(" {}\n", quoted(scalar))),
    };
    Some(format!("\n{}", items.into_iter().collect::<Option<String>>().filter(|text| !text.is_empty())?))
}
