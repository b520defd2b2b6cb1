//! Reads a line of Bash as the commands that it may run, each with the folder and variables that it would have.

use std::ops::{ControlFlow, Range};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, Parser};

use super::word::{Scope, Word};

const MAX_BYTES: usize = 256 << 10;
/// The parser's memory grows with the square of a pipeline's length.
const MAX_PIPES: usize = 512;
/// Of those that came before in a pipeline, the latest.
const MAX_PIPED_WORDS: usize = 64;
const MAX_DEPTH: usize = 200;
const MAX_VARIABLES: usize = 256;
/// Recovery from a syntax error can be very slow.
const PATIENCE: Duration = Duration::from_secs(2);

/// One simple command.
#[derive(Debug)]
pub(super) struct Command {
    /// Never empty.
    pub words: Vec<Word>,
    pub scope: Rc<Scope>,
    /// The files and text that it is given as input, and the words of the command before it in a pipeline.
    pub input: Vec<Word>,
    /// From its first assignment to its last word.
    pub range: Range<usize>,
}

/// `None` if the line is not Bash, or is past a limit.
pub(super) fn commands(line: &str, scope: Rc<Scope>) -> Option<Vec<Command>> {
    if line.len() > MAX_BYTES || line.matches('|').count() > MAX_PIPES {
        return None;
    }
    let (mut parser, deadline) = (Parser::new(), Instant::now() + PATIENCE);
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut in_time =
        |_: &_| if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let options = ParseOptions::new().progress_callback(&mut in_time);
    let mut read = |at: usize, _| line.as_bytes().get(at..).unwrap_or_default();
    let tree = parser
        .parse_with_options(&mut read, None, Some(options))
        .filter(|tree| !tree.root_node().has_error())?;
    let mut reader = Reader { line, scope, commands: Vec::new(), depth: 0 };
    reader.read(tree.root_node())?;
    Some(reader.commands)
}

/// Goes through a line from left to right, as if every branch were taken.
struct Reader<'a> {
    line: &'a str,
    scope: Rc<Scope>,
    commands: Vec<Command>,
    depth: usize,
}

impl Reader<'_> {
    fn read(&mut self, node: Node<'_>) -> Option<()> {
        if self.depth > MAX_DEPTH || self.scope.variables.len() > MAX_VARIABLES {
            return None;
        }
        self.depth += 1;
        match node.kind() {
            "command" => self.read_command(node)?,
            "pipeline" => self.read_pipeline(node)?,
            "redirected_statement" => self.read_redirected(node)?,
            "subshell" | "command_substitution" | "process_substitution" => {
                self.in_subshell(|reader| reader.read_parts(node))?
            }
            "variable_assignment" => {
                self.read_parts(node)?;
                self.assign(node, "name");
            }
            "for_statement" => {
                self.assign(node, "variable");
                self.read_parts(node)?;
            }
            "declaration_command" => self.read_declaration(node)?,
            _ => self.read_parts(node)?,
        }
        self.depth -= 1;
        Some(())
    }

    fn read_parts(&mut self, node: Node<'_>) -> Option<()> {
        node.named_children(&mut node.walk()).try_for_each(|part| self.read(part))
    }

    fn in_subshell(&mut self, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let outer = self.scope.clone();
        read(self)?;
        self.scope = outer;
        Some(())
    }

    /// A loop's variable has no one value, unless it goes over a single word or pattern.
    fn assign(&mut self, node: Node<'_>, name_field: &str) {
        let Some(name) = node.child_by_field_name(name_field) else { return };
        let values = Vec::from_iter(
            node.children_by_field_name("value", &mut node.walk())
                .map(|value| self.scope.word(value, self.line)),
        );
        let value = Word {
            text: Vec::from_iter(values.iter().map(|value| value.text.as_str())).join(" "),
            is_known: values.len() < 2 && values.iter().all(|value| value.is_known),
            range: node.byte_range(),
        };
        Rc::make_mut(&mut self.scope).set(&self.line[name.byte_range()], value);
    }

    fn export(&mut self, node: Node<'_>) {
        let name = node.child_by_field_name("name").unwrap_or(node);
        Rc::make_mut(&mut self.scope).exported.insert(self.line[name.byte_range()].into());
    }

    fn read_declaration(&mut self, node: Node<'_>) -> Option<()> {
        self.read_parts(node)?;
        if self.line[node.byte_range()].starts_with("export") {
            for part in
                node.named_children(&mut node.walk()).filter(|part| part.kind().starts_with("variable_"))
            {
                self.export(part);
            }
        }
        Some(())
    }

    fn read_command(&mut self, node: Node<'_>) -> Option<()> {
        let name = node.child_by_field_name("name")?;
        let nodes = Vec::from_iter(
            [name].into_iter().chain(node.children_by_field_name("argument", &mut node.walk())),
        );
        let words = Vec::from_iter(nodes.iter().flat_map(|word| self.scope.words(*word, self.line)));
        let range = node.start_byte()..nodes.last()?.end_byte();
        let (input, outer) = (self.input_of(node), self.scope.clone());
        self.read_parts(node)?;
        for part in node.named_children(&mut node.walk()).filter(|part| part.kind() == "variable_assignment")
        {
            self.export(part);
        }
        let scope = std::mem::replace(&mut self.scope, outer);
        if !words.is_empty() {
            self.follow(&words);
            self.commands.push(Command { words, scope, input, range });
        }
        Some(())
    }

    /// Does what a command does to the shell itself.
    fn follow(&mut self, words: &[Word]) {
        let operands = || words[1..].iter().filter(|word| word.text == "-" || !word.text.starts_with('-'));
        match words[0].text.as_str() {
            "cd" | "pushd" => {
                let folder = operands().next().cloned().or_else(|| self.scope.variable("HOME"));
                Rc::make_mut(&mut self.scope).change_folder(&folder.unwrap_or_default());
            }
            "popd" => Rc::make_mut(&mut self.scope).is_lost = true,
            "read" => {
                operands().for_each(|name| Rc::make_mut(&mut self.scope).set(&name.text, Word::default()))
            }
            _ => {}
        }
    }

    fn read_pipeline(&mut self, node: Node<'_>) -> Option<()> {
        for stage in node.named_children(&mut node.walk()) {
            let first = self.commands.len();
            self.in_subshell(|reader| reader.read(stage))?;
            // After a here-document, the pipeline's first command is outside this node.
            let is_piped = stage.prev_sibling().is_some();
            if is_piped && let ([.., before], [command, ..]) = self.commands.split_at_mut(first) {
                command
                    .input
                    .extend(before.words[1..].iter().chain(&before.input).take(MAX_PIPED_WORDS).cloned());
            }
        }
        Some(())
    }

    fn read_redirected(&mut self, node: Node<'_>) -> Option<()> {
        if let Some(body) = node.child_by_field_name("body") {
            self.read(body)?;
        }
        let (input, strays) = (self.input_of(node), self.words_after_redirects(node));
        if let Some(command) = self.commands.last_mut() {
            command.input.extend(input);
            command.words.extend(strays);
        }
        node.children_by_field_name("redirect", &mut node.walk()).try_for_each(|redirect| self.read(redirect))
    }

    fn input_of(&self, node: Node<'_>) -> Vec<Word> {
        let mut input = Vec::new();
        for redirect in node.named_children(&mut node.walk()) {
            let is_input = match redirect.kind() {
                "file_redirect" => self.line[redirect.byte_range()].starts_with('<'),
                kind => kind.ends_with("_redirect"),
            };
            if is_input {
                input.extend(
                    redirect
                        .named_children(&mut redirect.walk())
                        .map(|part| self.scope.word(part, self.line)),
                );
            }
        }
        input
    }

    /// In `python >log a.py`, the parser takes the script for a second destination.
    fn words_after_redirects(&self, node: Node<'_>) -> Vec<Word> {
        let mut words = Vec::new();
        for redirect in node.children_by_field_name("redirect", &mut node.walk()) {
            let mut cursor = redirect.walk();
            let strays = redirect.children_by_field_name("destination", &mut cursor).skip(1);
            words.extend(strays.map(|word| self.scope.word(word, self.line)));
        }
        words
    }
}
