//! A request's code as text for a terminal.
//!
//! Each line of a file is escaped and starts in a gutter, so none can pose as one of ours.

use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};
use skillcell::{ChangedFile, Review, ReviewedFile};
use skillcell_format::{printable_line, printable_text};

use crate::display::name_of;

const HEADING: Style = Style::new().bold();
const GUTTER: Style = Style::new().dimmed();
const NOTE: Style = AnsiColor::Yellow.on_default();
const NAMED_FILES: usize = 40;

/// Writes the parts of a review, in colour or not.
#[derive(Clone, Copy)]
pub struct ReviewText {
    has_colour: bool,
}

impl ReviewText {
    pub fn for_terminal() -> Self {
        let is_set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        Self { has_colour: is_set("NO_COLOR").is_none() && is_set("TERM").is_some_and(|name| name != "dumb") }
    }

    pub fn for_output() -> Self {
        if std::io::stdout().is_terminal() { Self::for_terminal() } else { Self { has_colour: false } }
    }

    /// The script, the names of the other files, and last what has changed, so that it stays on the screen.
    pub fn code(self, review: &Review) -> String {
        let mut parts = Vec::from_iter(review.script.iter().map(|script| self.file(script)));
        let is_other = |path: &&String| review.script.as_ref().is_none_or(|script| script.path != **path);
        let others = Vec::from_iter(review.files.iter().filter(is_other));
        if !others.is_empty() {
            let names = format!("The skill also has: {}", skillcell_format::some_of(&others, NAMED_FILES));
            parts.push(format!("{}\n", printable_line(&names)));
        }
        parts.extend(review.changes.iter().map(|change| self.change(change)));
        if parts.is_empty() {
            "Its command names no script that could be shown.\n".into()
        } else {
            parts.join("\n")
        }
    }

    pub fn file(self, ReviewedFile { path, content, note, .. }: &ReviewedFile) -> String {
        let mut text = self.line(HEADING, &printable_line(path));
        for (number, line) in (1..).zip(content.iter().flat_map(|content| content.lines())) {
            text += &format!("{} {}\n", self.paint(GUTTER, &format!("{number:>5} |")), printable_text(line));
        }
        text + &self.note(note)
    }

    fn change(self, ChangedFile { path, change, diff, note, .. }: &ChangedFile) -> String {
        let heading = format!("{}, {} since the last grant", printable_line(path), name_of(change));
        let mut text = self.line(HEADING, &heading);
        // A carriage return is shown, since it may be all that has changed.
        for line in diff.iter().flat_map(|diff| diff.split_terminator('\n')) {
            let style = match line.chars().next() {
                Some('+') => AnsiColor::Green.on_default(),
                Some('-') => AnsiColor::Red.on_default(),
                Some('@') => AnsiColor::Cyan.on_default(),
                _ => Style::new(),
            };
            text += &format!("  {}", self.line(style, &printable_text(line)));
        }
        text + &self.note(note)
    }

    fn note(self, note: &Option<String>) -> String {
        note.as_ref().map(|note| self.line(NOTE, &format!("  {note}"))).unwrap_or_default()
    }

    fn line(self, style: Style, text: &str) -> String {
        self.paint(style, text) + "\n"
    }

    fn paint(self, style: Style, text: &str) -> String {
        if self.has_colour { format!("{style}{text}{style:#}") } else { text.into() }
    }
}
