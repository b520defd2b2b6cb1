//! Splits shell text into simple commands, well enough to see what it starts. It never decides what is
//! allowed: a command that it misreads only gets a package too few or too many.
//!
//! It is one pass with no recursion. `tree-sitter-bash` finds the same needs in published skills, but it takes
//! seconds and a gigabyte for 40 kB of `a | a | …`, which the limits in `syntax.rs` do not stop.

use std::iter::Peekable;
use std::str::Chars;

/// Words that come before the program.
const PRELUDES: &[&str] = &[
    "!", "$", "%", "{", "command", "do", "elif", "else", "env", "exec", "if", "nohup", "RUN", "sudo", "then",
    "time", "while",
];

/// One simple command of a shell line.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// The program and its arguments, unquoted, with variables left as they are.
    pub words: Vec<String>,
    /// The here-document that it reads.
    pub input: Option<String>,
}

pub fn commands(text: &str) -> Vec<Command> {
    let mut lexer = Lexer {
        commands: Vec::new(),
        words: Vec::new(),
        word: None,
        next: Role::Argument,
        documents: Vec::new(),
    };
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some('\r') => _ = chars.next(),
                Some('\n') | None => {}
                Some(c) => lexer.word.get_or_insert_default().push(c),
            },
            '\'' | '"' => quoted(&mut chars, c, lexer.word.get_or_insert_default()),
            '#' if lexer.word.is_none() => while chars.next_if(|c| *c != '\n').is_some() {},
            ' ' | '\t' | '\r' => lexer.end_word(),
            // `pip install a>=1` is a redirection to a shell, but its authors mean a version.
            '<' | '>' if lexer.word.is_some() && chars.peek() == Some(&'=') => {
                lexer.word.get_or_insert_default().push(c)
            }
            '<' | '>' => {
                lexer.word.take_if(|word| word.chars().all(|c| c.is_ascii_digit()));
                lexer.end_word();
                let operator: String =
                    std::iter::from_fn(|| chars.next_if(|c| "<>&-".contains(*c))).collect();
                lexer.next =
                    if c == '<' && matches!(&*operator, "<" | "<-") { Role::Delimiter } else { Role::File };
            }
            ';' | '|' | '&' | '(' | ')' | '`' => lexer.end_command(),
            '\n' => {
                lexer.end_command();
                lexer.read_documents(&mut chars);
            }
            c => lexer.word.get_or_insert_default().push(c),
        }
    }
    lexer.end_command();
    lexer.commands.retain(|command| !command.words.is_empty());
    lexer.commands
}

/// What the next word of a command is.
#[derive(Clone, Copy)]
enum Role {
    Argument,
    File,
    Delimiter,
}

/// The commands that have been read, and the one that is being read.
struct Lexer {
    commands: Vec<Command>,
    words: Vec<String>,
    word: Option<String>,
    next: Role,
    /// Here-documents that start after this line: the command's place, and the delimiter.
    documents: Vec<(usize, String)>,
}

impl Lexer {
    fn end_word(&mut self) {
        let Some(word) = self.word.take() else { return };
        let is_assignment = word
            .split_once('=')
            .is_some_and(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
        match std::mem::replace(&mut self.next, Role::Argument) {
            Role::Argument
                if self.words.is_empty()
                    && (is_assignment || word.starts_with('-') || PRELUDES.contains(&&*word)) => {}
            Role::Argument => self.words.push(word),
            Role::Delimiter => self.documents.push((self.commands.len(), word)),
            Role::File => {}
        }
    }

    fn end_command(&mut self) {
        self.end_word();
        self.next = Role::Argument;
        self.commands.push(Command { words: std::mem::take(&mut self.words), input: None });
    }

    fn read_documents(&mut self, chars: &mut Peekable<Chars<'_>>) {
        for (place, delimiter) in std::mem::take(&mut self.documents) {
            let lines = std::iter::from_fn(|| {
                chars.peek().is_some().then(|| chars.by_ref().take_while(|c| *c != '\n').collect::<String>())
            });
            let body: Vec<String> = lines.take_while(|line| line.trim() != delimiter).collect();
            self.commands[place].input = Some(body.join("\n"));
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

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn quoted_words_come_back_whole_whatever_follows(words in prop::collection::vec("[ -~é]{0,8}", 0..4), junk in "([ -~\n]|<<){0,30}") {
            let line: Vec<_> = words.iter().map(|word| skillcell_format::quote(word)).collect();
            prop_assert_eq!(&commands(&format!("run {}\n{junk}", line.join(" ")))[0].words[1..], &words[..]);
        }
    }
}
