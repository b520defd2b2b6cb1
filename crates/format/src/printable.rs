//! Makes a skill's text safe to show: nothing in it can move a cursor, reorder text or hide in it.

use std::borrow::Cow;

/// For a name, a path or an argument. Line breaks are escaped too, so it cannot pose as another line.
pub fn printable_line(text: &str) -> Cow<'_, str> {
    escape(text, |_, _| false)
}

/// For a document, which keeps its tabs, its line ends and the joiners that some scripts and emoji need.
pub fn printable_text(text: &str) -> Cow<'_, str> {
    escape(text, |c, rest| matches!(c, '\n' | '\t' | '\u{200c}' | '\u{200d}') || rest.starts_with("\r\n"))
}

fn escape(text: &str, keep: impl Fn(char, &str) -> bool) -> Cow<'_, str> {
    // Most text is plain, and a test with no early exit takes many bytes at a time.
    let keeps_lines = keep('\n', "\n");
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') | (keeps_lines & (byte == b'\n'));
    if text.bytes().fold(true, |all, byte| all & is_plain(byte)) {
        return text.into();
    }
    let is_unsafe = |&(at, c): &(usize, char)| (c.is_control() || is_invisible(c)) && !keep(c, &text[at..]);
    let (mut safe, mut copied) = (String::new(), 0);
    for (at, c) in text.char_indices().filter(is_unsafe) {
        safe.push_str(&text[copied..at]);
        safe.extend(c.escape_default());
        copied = at + c.len_utf8();
    }
    if copied == 0 { text.into() } else { (safe + &text[copied..]).into() }
}

/// Direction marks, zero-width characters, fillers, line separators and tag characters.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}
