//! Parses a skill's instructions for the page, which builds its elements from these events and never parses HTML.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde::Serialize;

/// The rest of a longer document is left to its file.
const MAX_EVENTS: usize = 50_000;
const MAX_LINK_BYTES: usize = 2000;

/// Instructions as a flat list, so that no depth of nesting can harm whoever reads it.
#[derive(Serialize)]
pub(super) struct Document {
    events: Vec<Piece>,
}

/// The start of an element, text, or the end of the last element that is open.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
enum Piece {
    Open {
        open: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        href: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        start: Option<u64>,
    },
    Text {
        text: String,
    },
    Close {
        close: bool,
    },
}

const CLOSE: Piece = Piece::Close { close: true };

fn open(tag: &'static str) -> Piece {
    Piece::Open { open: tag, href: None, start: None }
}

fn text(text: &str) -> Piece {
    Piece::Text { text: text.into() }
}

impl Document {
    /// HTML stays text. A model reads it, comments and all, so a person must be able to as well.
    pub fn of(markdown: &str) -> Self {
        let (mut events, mut is_head) = (Vec::new(), false);
        for event in Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
            if events.len() > MAX_EVENTS {
                events.extend([
                    open("strong"),
                    text("… It is too long to show here. The file SKILL.md has the rest."),
                    CLOSE,
                ]);
                break;
            }
            match event {
                Event::Start(Tag::TableHead) => {
                    is_head = true;
                    events.extend([open("thead"), open("tr")]);
                }
                Event::End(TagEnd::TableHead) => {
                    is_head = false;
                    events.extend([CLOSE, CLOSE]);
                }
                Event::Start(Tag::Image { dest_url, .. }) => {
                    events.extend([open("span"), text(&format!("[image: {dest_url:.MAX_LINK_BYTES$}] "))])
                }
                Event::Start(tag) => events.push(start_of(tag, is_head)),
                Event::End(_) => events.push(CLOSE),
                Event::Code(code) => events.extend([open("code"), text(&code), CLOSE]),
                Event::Text(words) | Event::Html(words) | Event::InlineHtml(words) => {
                    events.push(text(&words))
                }
                Event::HardBreak => events.extend([open("br"), CLOSE]),
                Event::Rule => events.extend([open("hr"), CLOSE]),
                _ => events.push(text(" ")),
            }
        }
        Self { events }
    }
}

fn start_of(tag: Tag<'_>, is_head: bool) -> Piece {
    let is_on_web = |url: &str| {
        url.len() <= MAX_LINK_BYTES && (url.starts_with("https://") || url.starts_with("http://"))
    };
    open(match tag {
        Tag::Link { dest_url, .. } if is_on_web(&dest_url) => {
            return Piece::Open { open: "a", href: Some(dest_url.to_string()), start: None };
        }
        Tag::List(start @ Some(_)) => return Piece::Open { open: "ol", href: None, start },
        Tag::List(None) => "ul",
        Tag::Item => "li",
        Tag::Paragraph => "p",
        Tag::Heading { level, .. } => ["h1", "h2", "h3", "h4", "h5", "h6"][level as usize - 1],
        Tag::BlockQuote(_) => "blockquote",
        Tag::CodeBlock(_) | Tag::HtmlBlock => "pre",
        Tag::Table(_) => "table",
        Tag::TableRow => "tr",
        Tag::TableCell if is_head => "th",
        Tag::TableCell => "td",
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "del",
        _ => "span",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn html_and_links_that_leave_the_web_stay_text() {
        let events = Document::of("[a](javascript:alert(1))<img src=x>").events;
        assert_eq!(events, [open("p"), open("span"), text("a"), CLOSE, text("<img src=x>"), CLOSE]);
    }
}
