//! Reads the code samples and install lines in a skill's Markdown.

use std::collections::{BTreeMap, BTreeSet};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::code::Code;
use crate::programs::KnownProgram;
use crate::runner::Runner;
use crate::shell::{self, Command};
use skillcell_format::pattern;

/// Also returns the commands of the blocks that are marked as shell code, each with how many blocks start it.
pub(crate) fn read(text: &str) -> (Code, BTreeMap<String, usize>) {
    let (mut code, mut commands) = (Code::default(), BTreeMap::new());
    let mut block: Option<(String, String)> = None;
    let mut in_blocks = Vec::new();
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
                    let before = code.installs.len();
                    sample(&language, &body, &mut code);
                    in_blocks.extend(code.installs.drain(before..));
                    count_commands(&language, &body, &mut commands);
                }
            }
            (Event::Code(line), None)
                if line.contains("install") || line.starts_with(['u', 'n', 'b']) && line.contains(' ') =>
            {
                code.read(&Runner::Bash, &line);
            }
            (Event::Code(line), None) => {
                if let Some((first, _)) = line.split_once(' ') {
                    code.starts.note_word(first);
                }
            }
            (Event::Text(sentence), None) => code.note_advice(&sentence),
            _ => {}
        }
    }
    // A sentence often gives a command for short, without the extras or version that its block has.
    code.installs.splice(..0, in_blocks);
    // A block with no language is often prose, and its lines can start with "make" or "file".
    let is_meant = |name: &String| KnownProgram::is_distinctive(name) || commands.contains_key(name);
    code.starts.started.retain(is_meant);
    code.starts.sought.retain(is_meant);
    (code, commands)
}

fn count_commands(language: &str, body: &str, counts: &mut BTreeMap<String, usize>) {
    let is_marked = matches!(language, "bash" | "sh" | "shell" | "zsh");
    if !is_marked && !matches!(language, "" | "console") {
        return;
    }
    let script = shell::parse(body);
    let has_option = |command: &Command| command.words.iter().any(|word| pattern!(r"^--?\w").is_match(word));
    let commands = script.commands.iter().filter(|command| {
        is_marked || has_option(command) && KnownProgram::started_by(&command.words[0]).is_some()
    });
    let mut names = BTreeSet::from_iter(commands.map(|command| &command.words[0]));
    for function in &script.functions {
        names.remove(function);
    }
    for name in names {
        *counts.entry(name.clone()).or_default() += 1;
    }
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
