//! Reads Python, JavaScript and TypeScript with real parsers, so that comments and strings are not
//! taken for imports.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Language, Node, ParseOptions, Parser, Tree};

use crate::code::{Code, has_script_extension};
use crate::runner::{Runner, program_name};
use crate::shell::Command;
use crate::{Ecosystem, Requirement, tables};
use skillcell_format::pattern;

/// Error recovery can be very slow on text that is not the language at all.
const PATIENCE: Duration = Duration::from_secs(5);
/// The parser's memory grows with its steps, which it reports by the hundred. After these, it starts afresh.
const MAX_HUNDREDS_OF_STEPS: u32 = 2000;

pub(crate) fn python(text: &str, code: &mut Code) {
    let starts_programs = ["subprocess", "os.system", "os.popen", "os.exec", "which(", "runpy", "importlib"]
        .iter()
        .any(|word| text.contains(word));
    visit(tree_sitter_python::LANGUAGE.into(), text, |node, at| {
        let mut import = |module: String| code.import(Ecosystem::Python, module, at.always);
        let mut cursor = node.walk();
        let names = node
            .children_by_field_name("name", &mut cursor)
            .map(|name| at.text(name.child_by_field_name("name").unwrap_or(name)));
        match node.kind() {
            "import_statement" => {
                for name in names {
                    import(name.into());
                }
            }
            // Each name may be a module of its own, as in `from google import genai`.
            "import_from_statement" => {
                let from = at.field(node, "module_name");
                let dot = if from.ends_with('.') { "" } else { "." };
                let modules: Vec<String> = names.map(|name| format!("{from}{dot}{name}")).collect();
                if modules.is_empty() {
                    import(from.into());
                }
                for module in modules {
                    import(module);
                }
            }
            "if_statement" => return !at.field(node, "condition").ends_with("TYPE_CHECKING"),
            "call" => match (at.field(node, "function"), at.first_argument(node)) {
                ("importlib.import_module" | "import_module" | "__import__", Some(module)) => {
                    import(module.into())
                }
                (
                    "importlib.import_module"
                    | "import_module"
                    | "__import__"
                    | "runpy.run_path"
                    | "runpy.run_module",
                    _,
                ) => code.opaque = true,
                ("shutil.which" | "which", Some(program)) => code.starts.note_probe(program),
                (function, _)
                    if starts_programs
                        && pattern!(r"^(subprocess\.|os\.(system|popen|exec)|asyncio\.create_subprocess_|Popen$|check_(call|output)$)").is_match(function) =>
                {
                    note_start(node, at, code);
                }
                _ => {}
            },
            _ => note_text(node, at, starts_programs, code),
        }
        true
    });
}

pub(crate) fn javascript(text: &str, code: &mut Code) {
    let starts_programs = ["child_process", "Bun.spawn", "Bun.which", "execa", "executablePath"]
        .iter()
        .any(|word| text.contains(word));
    let own_require = pattern!(r"(\w+)\s*=\s*createRequire\(")
        .captures(text)
        .and_then(|found| Some(found.get(1)?.as_str()));
    let promised =
        pattern!(r"(\w+)\s*=\s*(?:\w+\.)?promisify\((?:\w+\.)?exec(?:File)?\)").captures_iter(text);
    let promised = BTreeSet::from_iter(promised.filter_map(|found| Some(found.get(1)?.as_str())));
    let is_starter = |function: &str| {
        pattern!(r"^((cp|Bun|child_?[pP]rocess)\.)?(spawn|exec|execFile|execa)(Sync|Async)?$")
            .is_match(function)
            || promised.contains(function)
    };
    let computes_names =
        text.contains("createRequire(") || pattern!(r"\b(require|import)\(\w").is_match(text);
    let has_markup = text.contains("/>") || text.contains("</");
    let language = if has_markup {
        tree_sitter_typescript::LANGUAGE_TSX
    } else {
        tree_sitter_typescript::LANGUAGE_TYPESCRIPT
    };
    visit(language.into(), text, |node, at| {
        let mut import = |module: &str| code.import(Ecosystem::Node, module.into(), at.always);
        match node.kind() {
            "import_statement" | "export_statement" | "import_require_clause" => {
                let only_types = node.child(1).is_some_and(|word| word.kind() == "type");
                let source = node.child_by_field_name("source").and_then(|source| at.literal(source));
                if !only_types && let Some(module) = source {
                    import(module);
                }
            }
            "call_expression" => match (at.field(node, "function"), at.first_argument(node)) {
                (function, module)
                    if matches!(function, "require" | "import" | "require.resolve")
                        || Some(function) == own_require =>
                {
                    match module {
                        Some(module) => import(module),
                        None => code.opaque = true,
                    }
                }
                (function, _) if starts_programs && is_starter(function) => note_start(node, at, code),
                _ => {}
            },
            "array" if computes_names => {
                code.may_load.extend(first_of_packages(node, at));
                note_text(node, at, starts_programs, code);
            }
            "member_expression" if at.field(node, "object").ends_with(".env") => {
                code.note_variable(at.field(node, "property"))
            }
            _ => note_text(node, at, starts_programs, code),
        }
        true
    });
}

/// For a list of nothing but well-known packages. One of the names must be no plain word.
fn first_of_packages(list: Node<'_>, at: Place<'_>) -> Option<Requirement> {
    let package = |item| tables::providers(Ecosystem::Node, at.literal(item)?).into_iter().next();
    let packages: Vec<Requirement> =
        list.named_children(&mut list.walk()).map(package).collect::<Option<_>>()?;
    if packages.iter().any(|package| package.name.contains(['-', '@'])) {
        packages.into_iter().next()
    } else {
        None
    }
}

/// The line of the first fault in JavaScript or TypeScript, if it has one with markup and without.
pub fn javascript_fault(text: &str) -> Option<usize> {
    let first = |language: Language| {
        let mut line = None;
        let is_whole = visit(language, text, |node, _| {
            let is_here = node.is_error()
                || node.is_missing()
                || node.children(&mut node.walk()).any(|child| child.is_missing());
            line = line.or(is_here.then(|| node.start_position().row + 1));
            node.has_error()
        });
        if is_whole { line } else { None }
    };
    let line = first(tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into())?;
    first(tree_sitter_typescript::LANGUAGE_TSX.into()).and(Some(line))
}

/// A call that starts a program, given as one line or as a list of words.
fn note_start(call: Node<'_>, at: Place<'_>, code: &mut Code) {
    let Some(first) = call.child_by_field_name("arguments").and_then(|arguments| arguments.named_child(0))
    else {
        return;
    };
    let line = at.literal(first).map(String::from).or_else(|| at.template(first));
    if let Some(line) = &line {
        code.read(&Runner::Bash, line);
    }
    // JavaScript takes a program, and then the list of its arguments.
    if let Some((program, list)) =
        line.as_deref().zip(first.next_named_sibling()).filter(|(_, list)| list.kind() == "array")
    {
        let arguments =
            Vec::from_iter(list.named_children(&mut list.walk()).map(|item| at.literal(item).unwrap_or("$")));
        code.note_command(&Command {
            words: [program].into_iter().chain(arguments).map(Into::into).collect(),
            input: None,
        });
    }
    let is_list = matches!(first.kind(), "list" | "array" | "tuple");
    let head = if is_list { first.named_child(0).unwrap_or(first) } else { first };
    let word = if is_list { at.literal(head) } else { line.as_deref() };
    match word.and_then(|line| line.split_whitespace().next()) {
        Some(program) => code.starts.note_any_start(program),
        None if head.kind() == "identifier" => code.starts.note_started_variable(at.text(head)),
        None => code.starts.is_open = true,
    }
}

/// A value that is given to a name, in code that starts programs.
fn note_assignment(node: Node<'_>, at: Place<'_>, code: &mut Code) {
    let field = |names: [&str; 2]| names.iter().find_map(|name| node.child_by_field_name(name));
    let Some((variable, value)) = field(["left", "name"]).zip(field(["right", "value"])) else { return };
    // Such as `os.environ.get("DOT", "dot")` and `process.env.DOT || "dot"`.
    let holder = value.child_by_field_name("arguments").unwrap_or(value);
    let last = holder.named_children(&mut holder.walk()).last();
    let default = last.filter(|_| at.text(value).get(..40).unwrap_or(at.text(value)).contains("env"));
    let head = value
        .named_child(0)
        .filter(|_| matches!(value.kind(), "list" | "array") && value.named_child_count() == 1);
    let text = at.literal(head.or(default).unwrap_or(value)).map(String::from).or_else(|| at.template(value));
    match text.filter(|text| text.len() < 1000) {
        Some(text) => code.starts.note_value(at.text(variable), &text),
        None if variable.kind() == "identifier" => code.starts.note_unknown_value(at.text(variable)),
        None => {}
    }
}

fn note_text(node: Node<'_>, at: Place<'_>, starts_programs: bool, code: &mut Code) {
    match node.kind() {
        "comment" => code.note_advice(at.text(node)),
        "string_content" | "string_fragment" => {
            let text = at.text(node);
            code.note_advice(text);
            if text.len() < 200 && !text.contains(char::is_whitespace) {
                code.note_addresses(text);
                code.note_variable(text);
                if starts_programs && has_script_extension(text) {
                    code.mentions.insert(text.to_owned());
                }
                if starts_programs {
                    code.starts.note_word(text);
                }
            }
        }
        "assignment" | "assignment_expression" | "variable_declarator" | "default_parameter"
            if starts_programs =>
        {
            note_assignment(node, at, code);
        }
        // Such as `[sys.executable, "-m", "pip", "install", "a"]`, often kept in a variable first.
        "list" | "array" if starts_programs && node.named_child_count() > 1 => {
            let word = |item| {
                at.literal(item)
                    .unwrap_or(if at.text(item) == "sys.executable" { "python" } else { "$" })
                    .to_owned()
            };
            let words: Vec<String> = node.named_children(&mut node.walk()).map(word).collect();
            if words.iter().any(|word| word.starts_with(['-', '$']))
                || matches!(program_name(&words[0]), "pip" | "npm" | "npx" | "uv" | "uvx" | "bunx" | "pipx")
            {
                code.note_command(&Command { words, input: None });
            }
        }
        _ => {}
    }
}

/// Where a node of the syntax tree stands in its file.
#[derive(Clone, Copy)]
struct Place<'a> {
    source: &'a str,
    /// Whether the node runs whenever the file is loaded.
    always: bool,
}

impl<'a> Place<'a> {
    fn text(self, node: Node<'_>) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    fn field(self, node: Node<'_>, name: &str) -> &'a str {
        node.child_by_field_name(name).map_or("", |child| self.text(child))
    }

    /// The content of a string with nothing computed in it.
    fn literal(self, node: Node<'_>) -> Option<&'a str> {
        let mut cursor = node.walk();
        let mut parts = node
            .named_children(&mut cursor)
            .filter(|part| !matches!(part.kind(), "string_start" | "string_end"));
        let only = parts.next().filter(|only| {
            matches!(only.kind(), "string_content" | "string_fragment") && parts.next().is_none()
        });
        only.map(|only| self.text(only))
    }

    /// A string with values put into it, with `$` in place of each.
    fn template(self, node: Node<'_>) -> Option<String> {
        let mut cursor = node.walk();
        let parts = node.named_children(&mut cursor).map(|part| match part.kind() {
            "string_content" | "string_fragment" => self.text(part),
            "interpolation" | "template_substitution" => "$",
            _ => "",
        });
        matches!(node.kind(), "string" | "template_string").then(|| parts.collect())
    }

    fn first_argument(self, call: Node<'_>) -> Option<&'a str> {
        self.literal(call.child_by_field_name("arguments")?.named_child(0)?)
    }
}

/// As [`visit`], for every node.
pub(crate) fn each_node(language: Language, text: &str, mut see: impl FnMut(Node<'_>)) -> bool {
    let mut is_first_piece = true;
    visit(language, text, |node, at| {
        is_first_piece &= at.source.len() == text.len();
        if is_first_piece {
            see(node);
        }
        is_first_piece
    })
}

/// Shows `see` each node in order, and its children if it returns true. It does not recurse, since the
/// depth is the skill's to choose. Returns whether the text was read in one piece.
fn visit(language: Language, text: &str, mut see: impl FnMut(Node<'_>, Place<'_>) -> bool) -> bool {
    let (mut parser, deadline, mut source) = (Parser::new(), Instant::now() + PATIENCE, text);
    while let Some((tree, end)) =
        parser.set_language(&language).ok().and_then(|()| parse_start(&mut parser, source, deadline))
    {
        // A later piece may start in the middle of anything, so what it imports is never taken as certain.
        let is_first = source.len() == text.len();
        let mut ahead = vec![(tree.root_node(), is_first)];
        while let Some((node, always)) = ahead.pop() {
            if see(node, Place { source, always }) {
                let kind = node.kind();
                let always = always
                    && !kind.contains("function")
                    && !matches!(kind, "block" | "statement_block" | "if_statement" | "ternary_expression");
                let first = ahead.len();
                ahead.extend(node.named_children(&mut node.walk()).map(|child| (child, always)));
                ahead[first..].reverse();
            }
        }
        source = &source[end..];
        if source.is_empty() {
            return is_first;
        }
    }
    false
}

/// Also returns how far it read, which is the end of a line unless that is very long.
fn parse_start(parser: &mut Parser, source: &str, deadline: Instant) -> Option<(Tree, usize)> {
    const CHUNK: usize = 4096;
    let hundreds = std::cell::Cell::new(0);
    let mut in_time = |_: &_| {
        hundreds.set(hundreds.get() + 1);
        if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let (options, mut end) = (ParseOptions::new().progress_callback(&mut in_time), 0);
    let mut read = |at: usize, _| {
        if at >= end && hundreds.get() < MAX_HUNDREDS_OF_STEPS {
            let mut stops =
                (at + CHUNK..source.len()).take(CHUNK).filter(|stop| source.is_char_boundary(*stop));
            let line_end = stops.clone().find(|stop| source[..*stop].ends_with('\n'));
            end = line_end.or(stops.next()).unwrap_or(source.len());
        }
        source.as_bytes().get(at..end).unwrap_or_default()
    };
    let tree = parser.parse_with_options(&mut read, None, Some(options))?;
    Some((tree, end))
}
