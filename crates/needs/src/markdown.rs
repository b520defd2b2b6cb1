//! Reads the code samples and install lines in a skill's Markdown.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::code::Code;
use crate::runner::Runner;
use skillcell_format::pattern;

pub(crate) fn read(text: &str) -> Code {
    let mut code = Code::default();
    let mut block: Option<(String, String)> = None;
    // The parser splits a sentence at brackets, which an install line can hold.
    for event in pulldown_cmark::TextMergeStream::new(Parser::new(text)) {
        match (event, &mut block) {
            (Event::Start(Tag::CodeBlock(kind)), _) => {
                let label = if let CodeBlockKind::Fenced(label) = &kind { label } else { "" };
                let language = label.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty());
                block = Some((language.unwrap_or_default().to_lowercase(), String::new()));
            }
            (Event::Text(text), Some((_, body))) => body.push_str(&text),
            (Event::End(TagEnd::CodeBlock), block) => {
                if let Some((language, body)) = block.take() {
                    sample(&language, &body, &mut code);
                }
            }
            (Event::Code(line), None)
                if line.contains("install") || line.starts_with(['u', 'n', 'b']) && line.contains(' ') =>
            {
                code.read(&Runner::Bash, &line);
            }
            (Event::Text(sentence), None) => code.note_advice(&sentence),
            _ => {}
        }
    }
    code
}

fn sample(language: &str, body: &str, code: &mut Code) {
    let runner = match language {
        "python" | "python3" | "ipython" | "pycon" => Runner::Python,
        "javascript" | "typescript" | "jsx" | "node" => Runner::Node,
        "" if pattern!(r"(?m)^(import [\w.]+( as \w+)?$|from [\w.]+ import )").is_match(body) => {
            Runner::Python
        }
        "" | "shell" | "zsh" | "console" | "powershell" | "cmd" | "text" => Runner::Bash,
        other => match Runner::for_extension(other) {
            Some(runner) => runner,
            None => return,
        },
    };
    if runner == Runner::Bash {
        return code.read(&runner, body);
    }
    let mut plain = String::new();
    for line in body.lines() {
        match line.strip_prefix(['!', '%']) {
            Some(command) => code.read(&Runner::Bash, command),
            None => plain.extend([line.strip_prefix(">>> ").unwrap_or(line), "\n"]),
        }
    }
    if ["import", "require", "install"].iter().any(|word| plain.contains(word)) {
        code.read(&runner, &plain);
    }
}
