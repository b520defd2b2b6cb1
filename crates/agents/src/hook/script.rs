//! Reads a line of Bash as the commands that it may run, each with the folder and variables that it would have.

use std::ops::{ControlFlow, Range};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, Parser};

use super::programs::is_among;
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
    /// Whether its standard input is the list that a `while read` around it is going through.
    pub shares_input: bool,
}

/// `None` if the line is not Bash, or is past a limit.
pub(super) fn commands(line: &str, scope: Rc<Scope>) -> Option<Vec<Command>> {
    let is_table_row = |row: &str| row.trim().starts_with('|') && row.trim().ends_with('|');
    let pipes: usize =
        line.lines().filter(|row| !is_table_row(row)).map(|row| row.matches('|').count()).sum();
    if line.len() > MAX_BYTES || pipes > MAX_PIPES {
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
    let mut reader =
        Reader { line, scope, commands: Vec::new(), in_documents: Vec::new(), depth: 0, in_read_loop: false };
    reader.read(tree.root_node())?;
    Some(reader.commands.into_iter().chain(reader.in_documents).collect())
}

/// Goes through a line from left to right, as if every branch were taken.
struct Reader<'a> {
    line: &'a str,
    scope: Rc<Scope>,
    commands: Vec<Command>,
    /// Kept apart, so that a pipeline finds the command before it.
    in_documents: Vec<Command>,
    depth: usize,
    in_read_loop: bool,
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
            "while_statement" => {
                let reads = self.line[node.byte_range()]
                    .split("do")
                    .next()
                    .is_some_and(|test| test.contains("read "));
                let outer = self.in_read_loop;
                self.in_read_loop |= reads;
                self.read_parts(node)?;
                self.in_read_loop = outer;
            }
            "heredoc_redirect" => self.read_here_document(node)?,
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
        let mut value = Word {
            text: Vec::from_iter(values.iter().map(|value| value.text.as_str())).join(" "),
            is_known: values.len() < 2 && values.iter().all(|value| value.is_known),
            range: node.byte_range(),
        };
        let (is_appended, name) =
            (self.line[name.end_byte()..].starts_with("+="), &self.line[name.byte_range()]);
        // Of `A=1 || A=2`, or of two branches, either may hold.
        let is_conditional = node.parent().is_some_and(|parent| {
            is_among("if_statement elif_clause else_clause case_item", parent.kind())
                || node.prev_sibling().is_some_and(|before| is_among("|| &&", before.kind()))
        });
        if let Some(old) = self.scope.variables.get(name).filter(|_| is_appended || is_conditional) {
            value.text = [old.text.as_str(), &value.text].join(if is_appended { "" } else { " " });
            value.is_known &= is_appended && old.is_known;
        }
        Rc::make_mut(&mut self.scope).set(name, value);
    }

    fn export(&mut self, node: Node<'_>) {
        let name = node.child_by_field_name("name").unwrap_or(node);
        Rc::make_mut(&mut self.scope).exported.insert(self.line[name.byte_range()].into());
    }

    fn read_declaration(&mut self, node: Node<'_>) -> Option<()> {
        self.read_parts(node)?;
        if ["export", "declare -x"].iter().any(|start| self.line[node.byte_range()].starts_with(start)) {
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
            self.commands.push(Command { words, scope, input, range, shares_input: self.in_read_loop });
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
            "popd" => Rc::make_mut(&mut self.scope).go_back(),
            "read" => {
                for name in operands() {
                    Rc::make_mut(&mut self.scope)
                        .set(&name.text, Word { text: "$@".into(), ..Word::default() });
                }
            }
            _ => {}
        }
    }

    fn read_pipeline(&mut self, node: Node<'_>) -> Option<()> {
        for stage in node.named_children(&mut node.walk()) {
            // After a here-document, the pipeline's first command is outside this node.
            let (first, is_piped, outer) =
                (self.commands.len(), stage.prev_sibling().is_some(), self.in_read_loop);
            self.in_read_loop &= !is_piped;
            self.in_subshell(|reader| reader.read(stage))?;
            self.in_read_loop = outer;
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

    /// Unless its delimiter is quoted, the shell runs what it has in backticks. The parser misses that, so it counts as `eval`.
    fn read_here_document(&mut self, node: Node<'_>) -> Option<()> {
        let text_of = |kind: &str| {
            let part = node.children(&mut node.walk()).find(|part| part.kind() == kind);
            part.map_or("", |part| &self.line[part.byte_range()])
        };
        if !text_of("heredoc_start").contains(['\'', '"', '\\']) {
            let body = text_of("heredoc_body").replace("\\`", "").replace("\\$", "");
            let in_brackets = body.split("$(").skip(1).filter_map(|rest| rest.split(')').next());
            let code = ["eval"].into_iter().chain(body.split('`').skip(1).step_by(2)).chain(in_brackets);
            let words = code
                .map(|text| Word { text: text.into(), is_known: true, range: node.byte_range() })
                .collect();
            let (scope, range) = (self.scope.clone(), node.byte_range());
            self.in_documents.push(Command { words, scope, input: Vec::new(), range, shares_input: false });
        }
        self.read_parts(node)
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
