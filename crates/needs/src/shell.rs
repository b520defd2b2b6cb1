//! Splits shell text into simple commands, well enough to see what it starts. It never decides what is
//! allowed: a command that it misreads only gets a package too few or too many.
//!
//! It is one pass with no recursion. `tree-sitter-bash`, which `operands.rs` uses on short lines, finds the same needs in published skills, but it takes
//! seconds and a gigabyte for 40 kB of `a | a | …`, which the limits in `syntax.rs` do not stop.

use std::iter::Peekable;
use std::str::Chars;

/// Words that come before the program.
const PRELUDES: &[&str] = &[
    "!", "$", "%", "{", "command", "do", "elif", "else", "env", "exec", "if", "nohup", "RUN", "sudo", "then",
    "time", "until", "while",
];

/// How many substitutions and subshells inside each other are told apart.
const MAX_DEPTH: usize = 64;

/// One simple command of a shell line.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// The program and its arguments, unquoted, with variables left as they are.
    pub words: Vec<String>,
    /// The here-document that it reads.
    pub input: Option<String>,
}

/// What a piece of shell text holds.
#[derive(Debug, Default)]
pub(crate) struct Script {
    pub commands: Vec<Command>,
    /// The names of the functions that it defines.
    pub functions: Vec<String>,
    /// Each variable that it sets, with the value or with one item of an array.
    pub values: Vec<(String, String)>,
    /// The names that `command -v` is asked about.
    pub probes: Vec<String>,
}

impl Script {
    /// The programs that it tests for, and gives up without: the test is followed by nothing but messages and a failure.
    pub fn demands(&self) -> Vec<String> {
        let is_message = |command: &&Command| ["cat", "echo", "printf"].contains(&&*command.words[0]);
        let steps = Vec::from_iter(self.commands.iter().filter(|command| !is_message(command)));
        let failures = (1..steps.len()).filter(|at| steps[*at].is_failure());
        // After a test for another program, either would do.
        let alone = failures.filter(|at| *at < 2 || steps[at - 2].probed().is_none());
        alone.filter_map(|at| steps[at - 1].probed().cloned()).collect()
    }
}

impl Command {
    fn probed(&self) -> Option<&String> {
        self.words.get(1).filter(|_| self.words[0] == "which")
    }

    fn is_failure(&self) -> bool {
        match &self.words[..] {
            [first, code] if first == "exit" => code != "0",
            [first, ..] => ["abort", "die", "fail", "fatal"].contains(&&**first),
            [] => false,
        }
    }
}

pub fn commands(text: &str) -> Vec<Command> {
    parse(text).commands
}

pub(crate) fn parse(text: &str) -> Script {
    let (mut lexer, mut chars) = (Lexer::default(), text.chars().peekable());
    while let Some(c) = chars.next() {
        lexer.read(c, &mut chars);
    }
    lexer.end_command();
    while !lexer.outer.is_empty() {
        lexer.close();
        lexer.end_command();
    }
    lexer.script.commands.retain(|command| !command.words.is_empty());
    lexer.script
}

/// What the next word of a command is.
#[derive(Clone, Default, PartialEq, Eq)]
enum Role {
    #[default]
    Argument,
    File,
    Delimiter,
    /// It follows `command -v`.
    Probe,
    /// An item of the array with this name.
    Item(String),
    /// A pattern of `case`.
    Pattern,
}

/// The command that is being read.
#[derive(Default)]
struct Partial {
    words: Vec<String>,
    word: Option<String>,
    next: Role,
}

/// The commands that have been read, and those that are being read.
#[derive(Default)]
struct Lexer {
    script: Script,
    current: Partial,
    /// The commands that wait for a substitution or subshell to end, each with the character that ends it.
    outer: Vec<(Partial, char)>,
    /// Here-documents that start after this line: the command's place, and the delimiter.
    documents: Vec<(usize, String)>,
}

impl Lexer {
    fn read(&mut self, c: char, chars: &mut Peekable<Chars<'_>>) {
        match c {
            '\\' => match chars.next() {
                Some('\r') => _ = chars.next(),
                Some('\n') | None => {}
                Some(c) => self.word().push(c),
            },
            '\'' | '"' => quoted(chars, c, self.word()),
            '#' if self.current.word.is_none() => while chars.next_if(|c| *c != '\n').is_some() {},
            '$' if chars.peek() == Some(&'{') => expansion(chars, self.word()),
            ' ' | '\t' | '\r' => self.end_word(),
            '|' | '&' | '(' | ')' | '<' | '>' if self.is_in_test() => self.end_word(),
            // `pip install a>=1` is a redirection to a shell, but its authors mean a version.
            '<' | '>' if self.current.word.is_some() && chars.peek() == Some(&'=') => self.word().push(c),
            '<' | '>' => self.redirect(c, chars),
            '(' => self.open(chars),
            ')' => self.close_bracket(),
            '`' if self.outer.last().is_some_and(|(_, end)| *end == '`') => self.close(),
            '`' if self.outer.len() < MAX_DEPTH => self.outer.push((std::mem::take(&mut self.current), '`')),
            ';' if chars.next_if(|c| ";&".contains(*c)).is_some() => {
                self.end_command();
                self.current.next = Role::Pattern;
            }
            ';' | '|' | '&' => self.end_command(),
            '\n' => {
                self.end_command();
                self.read_documents(chars);
            }
            c => self.word().push(c),
        }
    }

    fn word(&mut self) -> &mut String {
        self.current.word.get_or_insert_default()
    }

    /// Between `[[` and `]]`.
    fn is_in_test(&self) -> bool {
        let Partial { words, word, .. } = &self.current;
        words.first().is_some_and(|first| first == "[[")
            && word.as_ref().or(words.last()).is_some_and(|last| last != "]]")
    }

    fn redirect(&mut self, c: char, chars: &mut Peekable<Chars<'_>>) {
        self.current.word.take_if(|word| word.chars().all(|c| c.is_ascii_digit()));
        self.end_word();
        let operator: String = std::iter::from_fn(|| chars.next_if(|c| "<>&-".contains(*c))).collect();
        self.current.next =
            if c == '<' && matches!(&*operator, "<" | "<-") { Role::Delimiter } else { Role::File };
    }

    /// At `(`, which starts arithmetic, an array, a function's body or a command.
    fn open(&mut self, chars: &mut Peekable<Chars<'_>>) {
        let is_substitution = self.current.word.as_ref().is_some_and(|word| word.ends_with('$'));
        if chars.peek() == Some(&'(') {
            let mut depth = 1_usize;
            while depth > 0
                && let Some(c) = chars.next_if(|c| *c != '\n')
            {
                depth = depth + usize::from(c == '(') - usize::from(c == ')');
            }
        } else if let Some(name) = self.current.word.take_if(|word| word.ends_with('=')) {
            // It is copied for each item, so it must be short.
            self.current.next = Role::Item(name.trim_end_matches(['=', '+']).chars().take(64).collect());
        } else if !is_substitution && chars.next_if_eq(&')').is_some() {
            self.end_word();
            self.script.functions.extend(std::mem::take(&mut self.current.words).pop());
        } else if !is_substitution && self.is_inside_command() {
            // No shell takes this, so it is prose or another language.
            self.word().push('(');
        } else if self.current.next != Role::Pattern && self.outer.len() < MAX_DEPTH {
            self.outer.push((std::mem::take(&mut self.current), ')'));
        }
    }

    fn is_inside_command(&self) -> bool {
        let Partial { words, word, next } = &self.current;
        *next == Role::Argument && (word.is_some() || !words.is_empty())
    }

    fn close_bracket(&mut self) {
        self.end_word();
        match self.current.next {
            Role::Item(_) | Role::Pattern => self.current.next = Role::Argument,
            _ => self.close(),
        }
    }

    /// Ends a substitution or subshell, whose output becomes part of a word.
    fn close(&mut self) {
        self.end_command();
        let Some((outer, end)) = self.outer.pop() else { return };
        self.current = outer;
        if end == '`' || self.current.next == Role::File {
            self.word().push('$');
        }
    }

    fn end_word(&mut self) {
        let Some(word) = self.current.word.take() else { return };
        match std::mem::take(&mut self.current.next) {
            Role::Argument => self.add_argument(word),
            Role::Delimiter => self.documents.push((self.script.commands.len(), word)),
            Role::File => {}
            Role::Probe => {
                self.script.probes.push(word.clone());
                self.current.words.extend(["which".into(), word]);
            }
            Role::Item(name) => {
                self.script.values.push((name.clone(), word));
                self.current.next = Role::Item(name);
            }
            Role::Pattern if word == "esac" => {}
            Role::Pattern => self.current.next = Role::Pattern,
        }
    }

    fn add_argument(&mut self, word: String) {
        let words = &mut self.current.words;
        let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_+[]$".contains(c));
        let assignment = word.split_once('=').filter(|(name, _)| is_name(name));
        match (words.first().map(String::as_str), assignment) {
            (None | Some("declare" | "export" | "local" | "readonly"), Some((name, value))) => {
                self.script.values.push((name.into(), value.into()));
                if !words.is_empty() {
                    words.push(word);
                }
            }
            (None, _) if word == "-v" => self.current.next = Role::Probe,
            // The value of this option of `env` and `sudo` is no program.
            (None, _) if word == "-u" => self.current.next = Role::File,
            (None, _) if word.starts_with('-') || PRELUDES.contains(&&*word) => {}
            (Some("function"), _) => {
                words.clear();
                self.script.functions.push(word);
            }
            (Some("case"), _) if word == "in" => {
                words.clear();
                self.current.next = Role::Pattern;
            }
            _ => words.push(word),
        }
    }

    /// An array or a list of patterns goes on over the end of a line.
    fn end_command(&mut self) {
        self.end_word();
        if !matches!(self.current.next, Role::Item(_) | Role::Pattern) {
            self.current.next = Role::Argument;
        }
        self.script.commands.push(Command { words: std::mem::take(&mut self.current.words), input: None });
    }

    fn read_documents(&mut self, chars: &mut Peekable<Chars<'_>>) {
        for (place, delimiter) in std::mem::take(&mut self.documents) {
            let lines = std::iter::from_fn(|| {
                chars.peek().is_some().then(|| chars.by_ref().take_while(|c| *c != '\n').collect::<String>())
            });
            let body: Vec<String> = lines.take_while(|line| line.trim() != delimiter).collect();
            self.script.commands[place].input = Some(body.join("\n"));
        }
    }
}

/// Reads `${…}` after its `$`, with those inside it, as in `${a[@]+"${a[@]}"}`.
fn expansion(chars: &mut Peekable<Chars<'_>>, word: &mut String) {
    word.push('$');
    let mut depth = 0_usize;
    while let Some(c) = chars.next_if(|c| *c != '\n') {
        depth += usize::from(c == '{' && word.ends_with('$'));
        word.push(c);
        depth -= usize::from(c == '}');
        if depth == 0 {
            return;
        }
    }
}

fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char, word: &mut String) {
    // Inside `"$( … )"`, a quote starts a new string and does not end this one.
    let mut depth = 0_usize;
    while let Some(c) = chars.next() {
        match c {
            c if c == quote && depth == 0 => return,
            '\\' if quote == '"' => word.push(chars.next_if(|c| "\"\\$`".contains(*c)).unwrap_or(c)),
            c => {
                let opens = c == '(' && quote == '"' && (depth > 0 || word.ends_with('$'));
                depth = (depth + usize::from(opens)).saturating_sub(usize::from(c == ')'));
                word.push(c);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn commands_are_found_behind_separators_preludes_and_redirections() {
        let text = "# it's a comment\nA=1 sudo -E pip install a>=1 \\\n 'b c' 2>/dev/null && x=$(jq .) | \"$(cd \"$D\")/run\" <in\npython - <<'EOF' >out\nimport a\nEOF\nls";
        let found = commands(text);
        let words: Vec<String> = found.iter().map(|command| command.words.join("|")).collect();
        assert_eq!(words, ["pip|install|a>=1|b c", "jq|.", "$(cd \"$D\")/run", "python|-", "ls"]);
        assert_eq!(found[3].input.as_deref(), Some("import a"));
    }

    #[test]
    fn patterns_arrays_tests_and_sums_are_no_commands() {
        let text = "die() { exit; }\nfunction f { a; }\ncase $1 in\n x|y) b;;\n (*) c ;;\nesac\nl=(one\n two)\n\
            [[ $a =~ (p|q) && r ]] && (( n > m )) || d $(e) rest `g` ${v:-s t}; command -v h\n\
            env -u proxy i; echo (not this)";
        let script = parse(text);
        let first = Vec::from_iter(script.commands.iter().map(|command| &*command.words[0]));
        assert_eq!(first, ["exit", "}", "a", "}", "b", "c", "[[", "e", "g", "d", "which", "i", "echo"]);
        assert_eq!((script.functions, script.probes), (vec!["die".into(), "f".into()], vec!["h".into()]));
        assert_eq!(script.values, [("l".into(), "one".into()), ("l".into(), "two".into())]);
    }

    #[test]
    fn an_expansion_inside_another_leaves_no_quote_open() {
        let found = commands("a ${l[@]+\"${l[@]}\"} ${s//{/x}\n# \"it\" `b`\nc");
        let words = Vec::from_iter(found.iter().map(|command| command.words.join("|")));
        assert_eq!(words, ["a|${l[@]+\"${l[@]}\"}|${s//{/x}", "c"]);
    }

    #[test]
    fn a_program_is_demanded_if_the_script_fails_without_it() {
        let text = "command -v a >/dev/null || die no\nif ! command -v b; then echo no >&2; exit 1; fi\n\
            command -v c || exit 0\nif command -v d; then d; else exit 1; fi\n\
            command -v e || command -v f || { echo no; exit 2; }";
        assert_eq!(parse(text).demands(), ["a", "b"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn quoted_words_come_back_whole_whatever_follows(words in prop::collection::vec("[ -~é]{0,8}", 0..4), junk in "([ -~\n]|<<){0,30}") {
            let line: Vec<_> = words.iter().map(|word| skillcell_format::quote(word)).collect();
            prop_assert_eq!(&commands(&format!("run {}\n{junk}", line.join(" ")))[0].words[1..], &words[..]);
        }
    }
}
