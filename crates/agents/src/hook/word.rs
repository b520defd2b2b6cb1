//! What a shell would make of a word, as far as that can be known without running anything.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use tree_sitter::Node;

/// A variable that is made of itself can double with each assignment.
const MAX_VALUE_BYTES: usize = 4096;
const MAX_EARLIER_FOLDERS: usize = 8;

/// A word of a command.
#[derive(Clone, Debug, Default)]
pub(super) struct Word {
    /// Its value. A part that cannot be known stays as it was written.
    pub text: String,
    pub is_known: bool,
    /// Where it is in the line.
    pub range: Range<usize>,
}

impl Word {
    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// If it is `NAME=VALUE`.
    pub fn as_assignment(&self) -> Option<(&str, Word)> {
        let (name, value) = self.text.split_once('=').filter(|(name, _)| is_name(name))?;
        Some((name, Word { text: value.into(), ..self.clone() }))
    }
}

/// The state of a shell at one point of a line.
#[derive(Clone, Debug, Default)]
pub(super) struct Scope {
    /// The last folder that it is known to have been told to go to.
    pub cwd: PathBuf,
    /// Those that it was in before, the latest last. It may still be in one, since a `cd` can fail or be skipped.
    pub earlier: Vec<PathBuf>,
    /// If it has since moved to a folder that cannot be known, how that was written.
    pub lost_in: Option<String>,
    /// Those that the line has set. Any other is taken to be as this process has it.
    pub variables: BTreeMap<String, Word>,
    pub exported: BTreeSet<String>,
}

impl Scope {
    pub fn set(&mut self, name: &str, mut value: Word) {
        if value.text.len() > MAX_VALUE_BYTES {
            value = Word::default();
        }
        self.variables.insert(name.into(), value);
    }

    pub fn variable(&self, name: &str) -> Option<Word> {
        let known = |text: String, is_known| Word { text, is_known, range: 0..0 };
        if name == "PWD" {
            return Some(known(self.cwd.to_string_lossy().into(), self.lost_in.is_none()));
        }
        self.variables.get(name).cloned().or_else(|| Some(known(std::env::var(name).ok()?, true)))
    }

    pub fn change_folder(&mut self, to: &Word) {
        let folder = match self.earlier.last() {
            Some(last) if to.text == "-" => last.clone(),
            _ => self.cwd.join(&to.text),
        };
        if self.earlier.len() == MAX_EARLIER_FOLDERS {
            self.earlier.remove(0);
        }
        self.earlier.push(self.cwd.clone());
        if !to.is_known || to.text.contains(['*', '?']) || folder.as_os_str().len() > MAX_VALUE_BYTES {
            self.lost_in = Some(to.text.clone());
            return;
        }
        if to.text == "-" || to.text.starts_with('/') {
            self.lost_in = None;
        }
        self.cwd = folder;
    }

    /// As `popd` does.
    pub fn go_back(&mut self) {
        if let Some(folder) = self.earlier.pop() {
            (self.cwd, self.lost_in) = (folder, None);
        }
    }

    /// The words that a node becomes. A variable outside quotes can hold several.
    pub fn words(&self, node: Node<'_>, line: &str) -> Vec<Word> {
        let word = self.word(node, line);
        let inner = if node.kind() == "command_name" { node.named_child(0).unwrap_or(node) } else { node };
        if !word.is_known || !matches!(inner.kind(), "simple_expansion" | "expansion") {
            return vec![word];
        }
        Vec::from_iter(word.text.split_whitespace().map(|part| Word { text: part.into(), ..word.clone() }))
    }

    pub fn word(&self, node: Node<'_>, line: &str) -> Word {
        let mut word = Word { text: String::new(), is_known: true, range: node.byte_range() };
        self.append(node, line, &mut word);
        let source = &line[node.byte_range()];
        if (source == "~" || source.starts_with("~/"))
            && let Some(home) = self.variable("HOME")
        {
            word.text.replace_range(..1, &home.text);
        }
        word
    }

    fn append(&self, node: Node<'_>, line: &str, word: &mut Word) {
        let source = &line[node.byte_range()];
        match node.kind() {
            "word" | "number" => word.text += &unescape(source, |_| true),
            "raw_string" => word.text += source.get(1..source.len() - 1).unwrap_or_default(),
            "string" => self.append_quoted(node, line, word),
            "command_name" | "concatenation" => {
                for part in node.children(&mut node.walk()) {
                    self.append(part, line, word);
                }
            }
            _ => {
                let value = self.expand(source.trim_start());
                word.text += &source[..source.len() - source.trim_start().len()];
                word.text += value.as_ref().map_or(source.trim_start(), |value| &value.text);
                word.is_known &= value.is_some_and(|value| value.is_known);
            }
        }
    }

    fn append_quoted(&self, node: Node<'_>, line: &str, word: &mut Word) {
        let plain = |range| unescape(line.get(range).unwrap_or_default(), |c| "$`\"\\\n".contains(c));
        let mut done = node.start_byte() + 1;
        for part in node.named_children(&mut node.walk()).filter(|part| part.kind() != "string_content") {
            word.text += &plain(done..part.start_byte());
            self.append(part, line, word);
            done = part.end_byte();
        }
        word.text += &plain(done..node.end_byte() - 1);
    }

    /// The value of `$NAME`, `${NAME}`, `${NAME:-plain}` or `$(pwd)`.
    fn expand(&self, source: &str) -> Option<Word> {
        if matches!(source, "$(pwd)" | "`pwd`") {
            return self.variable("PWD");
        }
        let inner = source.strip_prefix('$')?;
        let inner = inner.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(inner);
        let (name, default) = inner.split_once(":-").map_or((inner, None), |(name, text)| (name, Some(text)));
        if !is_name(name) {
            return None;
        }
        self.variable(name).or_else(|| self.plain_default(default?))
    }

    /// One that has nothing to expand but the home folder.
    fn plain_default(&self, text: &str) -> Option<Word> {
        let in_home = ["~", "$HOME", "${HOME}"].iter().find_map(|start| text.strip_prefix(start));
        let (home, rest) = match in_home {
            Some(rest) => (self.variable("HOME")?.text, rest),
            None => (String::new(), text),
        };
        (!rest.contains(['$', '`', '"', '\'', '\\'])).then(|| Word {
            text: home + rest,
            is_known: true,
            range: 0..0,
        })
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn unescape(source: &str, is_special: impl Fn(char) -> bool) -> String {
    let (mut text, mut characters) = (String::new(), source.chars().peekable());
    while let Some(c) = characters.next() {
        match characters.next_if(|next| c == '\\' && is_special(*next)) {
            Some('\n') => {}
            Some(escaped) => text.push(escaped),
            None => text.push(c),
        }
    }
    text
}
