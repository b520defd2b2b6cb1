//! Finds the words of a command that name something which must exist: a program to start, or a file to read.
//!
//! A caller may put another path in their place, so a word that is written to, or is only text, is never among them. That
//! takes a real parser. A line that it cannot read in whole has none.

use std::ops::Range;

use skillcell_format::pattern;
use tree_sitter::Node;

use crate::code::has_script_extension;
use crate::runner::{Runner, program_name};
use crate::syntax;

/// The parser's memory grows with the square of a pipeline's length.
const MAX_PIPES: usize = 256;

/// Every operand of these is something that they make, change or print, or not a file at all.
const READ_NOTHING: &str = ": [ alias basename chmod chown curl declare dirname echo export gh git kill ln local mkdir mkfifo
    mktemp mv npm pgrep pip pip3 pkill printf read readlink realpath rm rmdir test touch truncate tee type unlink wget which";
/// Every operand of these is read.
const READ_ALL: &str =
    "base64 cat cd cksum cmp column comm diff du file head less ls md5sum more nl od paste pushd sha1sum
    sha256sum sha512sum sort stat strings tac tail tree wc";
/// Only the first is.
const READ_FIRST: &str = "find uniq unzip xxd";
/// All but the last are.
const COPY: &str = "cp install rsync";
/// All but the first are, which is a pattern or a program.
const FILTER: &str = "awk egrep fgrep gawk grep jq rg sed yq";

/// What a command does with a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Start,
    Read,
    /// Only the program knows, and nothing says that it writes there.
    Likely,
    /// The same, but it is the last of several operands, where programs take their output.
    Last,
}

/// One such word.
#[derive(Debug, PartialEq, Eq)]
pub struct Operand {
    /// Where it is in the text, without the option in `--input=FILE`.
    pub range: Range<usize>,
    /// Without its quotes.
    pub path: String,
    pub used: Use,
}

fn is_among(list: &str, program: &str) -> bool {
    list.split_whitespace().any(|listed| listed == program)
}

/// Whether the value of this option is something to make, or text.
fn takes_no_input(option: &str) -> bool {
    pattern!(
        r"(?i)^-[ocemt]$|^--?(.*(out|dest|save|write|target|export|log|report|message|title|label|text|pattern|prefix|query|prompt|desc).*|to|eval|regexp|i?name|i?path-?name)$"
    )
    .is_match(option)
        && !pattern!(r"(?i)(input|layout|context|template|config|catalog|(prompt|text)[-_]?files?$)").is_match(option)
}

/// For each argument of a program, what it does with it and at which byte the path starts.
pub fn uses(program: &str, arguments: &[&str]) -> Vec<Option<(Use, usize)>> {
    let (program, mut uses) = (program_name(program), vec![None; arguments.len()]);
    let has =
        |options: &[&str]| arguments.iter().any(|word| options.iter().any(|option| word.starts_with(option)));
    if is_among(READ_NOTHING, program)
        || is_among("sed perl yq", program) && has(&["-i", "-pi", "--in-place"])
    {
        return uses;
    }
    let is_known = [READ_ALL, READ_FIRST, COPY, FILTER].iter().any(|list| is_among(list, program));
    let is_interpreter = Runner::for_program(program).is_some() || is_among(". source", program);
    let mut operands = Vec::new();
    for (at, word) in arguments.iter().enumerate() {
        let option = at
            .checked_sub(1)
            .map(|before| arguments[before])
            .filter(|word| word.starts_with('-') && !word.contains('='));
        // The short options of the programs that we know mostly take no value.
        let is_value = |option: &&str| {
            if is_interpreter && operands.is_empty() && arguments[0] != "-m" {
                return is_among("-W -X -c -e -o -r --eval --import --require", option);
            }
            !is_known || option.starts_with("--") || is_among(valued_options(program), option)
        };
        match (word.split_once('=').filter(|_| word.starts_with('-')), option.filter(is_value)) {
            (Some((option, _)), _) if !takes_no_input(option) => {
                uses[at] = Some((Use::Likely, option.len() + 1))
            }
            _ if word.starts_with('-') => {}
            (_, Some(option)) if takes_no_input(option) => {}
            (_, Some(_)) => uses[at] = Some((Use::Likely, 0)),
            (_, None) => operands.push(at),
        }
    }
    let (count, takes_script) = (
        operands.len(),
        is_interpreter
            && !arguments
                .iter()
                .take_while(|word| word.starts_with('-'))
                .any(|word| is_among("-c -e -m", word)),
    );
    for (place, at) in operands.into_iter().enumerate() {
        let used = if is_known {
            let is_read = is_among(READ_ALL, program)
                || is_among(READ_FIRST, program) && place == 0
                || is_among(COPY, program) && (place + 1 < count || has(&["-t", "--target"]))
                || is_among(FILTER, program)
                    && (place > 0 || arguments.iter().any(|word| ["-e", "-f"].contains(word)));
            is_read.then_some(Use::Read)
        } else if takes_script && place == 0 {
            Some(Use::Read)
        } else {
            Some(if place + 1 == count && place > usize::from(takes_script) {
                Use::Last
            } else {
                Use::Likely
            })
        };
        uses[at] = used.map(|used| (used, 0));
    }
    uses
}

fn valued_options(program: &str) -> &'static str {
    match program {
        "cp" | "install" => "-t -m",
        "sort" | "tree" | "base64" => "-o",
        "jq" | "yq" | "awk" | "gawk" => "-f",
        _ if is_among(FILTER, program) => "-e -f",
        _ => "",
    }
}

/// Those of a line of Bash, in order.
pub fn in_line(line: &str) -> Vec<Operand> {
    if line.matches('|').count() > MAX_PIPES {
        return Vec::new();
    }
    let (mut operands, mut has_fault) = (Vec::new(), false);
    let is_whole = syntax::each_node(tree_sitter_bash::LANGUAGE.into(), line, |node| {
        has_fault |= node.has_error();
        match node.kind() {
            "command" => add_command(node, line, &mut operands),
            "file_redirect" if node.children(&mut node.walk()).any(|part| part.kind() == "<") => {
                let file = node.child_by_field_name("destination");
                operands.extend(file.and_then(|file| operand(file, line, Use::Read, 0)));
            }
            _ => {}
        }
    });
    operands.sort_by_key(|operand| operand.range.start);
    if is_whole && !has_fault { operands } else { Vec::new() }
}

fn add_command(command: Node<'_>, line: &str, operands: &mut Vec<Operand>) {
    let Some(name) = command.child_by_field_name("name") else { return };
    let nodes = Vec::from_iter(
        [name].into_iter().chain(command.children_by_field_name("argument", &mut command.walk())),
    );
    let words = Vec::from_iter(nodes.iter().map(|node| unquoted(&line[node.byte_range()])));
    let words = Vec::from_iter(words.iter().map(String::as_str));
    operands.extend(operand(name, line, Use::Start, 0));
    let start = start_after_wrappers(&words);
    // A bare word there is a program, even if the skill or one of its folders has that name.
    if start > 0 && (words[start].contains('/') || has_script_extension(words[start])) {
        operands.extend(operand(nodes[start], line, Use::Read, 0));
    }
    for (node, used) in nodes[start + 1..].iter().zip(uses(words[start], &words[start + 1..])) {
        operands.extend(used.and_then(|(used, skipped)| operand(*node, line, used, skipped)));
    }
}

/// The program that a command starts in the end. `None` if a wrapper has options, whose values could be taken for it.
pub fn wrapped_program(words: &[String]) -> Option<&String> {
    let (before, rest) = words.split_at(start_after_wrappers(words));
    if before.iter().any(|word| word.starts_with('-')) { None } else { rest.first() }
}

/// Where the real program stands in a command such as `timeout 5 cat FILE`.
fn start_after_wrappers(words: &[impl AsRef<str>]) -> usize {
    let is_wrapper =
        |word: &str| is_among("command env exec nice nohup setsid sudo time timeout xargs", word);
    let is_its_own = |word: &str| is_wrapper(word) || pattern!(r"^(-|\d|\w+=)").is_match(word);
    if is_wrapper(words[0].as_ref()) {
        words.iter().position(|word| !is_its_own(word.as_ref())).unwrap_or(0)
    } else {
        0
    }
}

fn unquoted(source: &str) -> String {
    source.replace(['"', '\''], "")
}

/// `None` unless it is a plain path, perhaps with a variable or a pattern in it.
fn operand(node: Node<'_>, line: &str, used: Use, skipped: usize) -> Option<Operand> {
    let range = node.start_byte() + skipped..node.end_byte();
    let (option, source) = (line.get(node.start_byte()..range.start)?, line.get(range.clone())?);
    let is_plain =
        !option.contains(['"', '\'']) && !source.contains(['\\', '`', '(', '\n']) && source.len() < 1000;
    is_plain.then(|| Operand { range, path: unquoted(source), used })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_in(line: &str) -> Vec<String> {
        let operands = in_line(line).into_iter().filter(|operand| operand.used != Use::Start);
        operands.map(|operand| format!("{} {:?}", &line[operand.range], operand.used)).collect()
    }

    #[test]
    fn what_is_read_is_found_wherever_it_stands() {
        let line =
            "cp -r 'a' b c; x=\"$(timeout 5 head -c 9 d)\"; true <e; grep -i f g | python3 h --in=i j k";
        let expected = [
            "'a' Read", "b Read", "9 Read", "d Read", "e Read", "g Read", "h Read", "i Likely", "j Likely",
            "k Last",
        ];
        assert_eq!(read_in(line), expected);
    }

    #[test]
    fn what_is_made_or_is_text_is_not() {
        for line in [
            "echo a; printf b >c 2>>d; mkdir e; touch f; mv g h; tee i; sed -i j k",
            "tool -o a --output b --out-dir=c --title d -m e",
            "git commit -m 'cat a' # cat b",
            "cat <<'END'\ncat a\nEND",
            "cat a; (",
        ] {
            assert_eq!(read_in(line), [""; 0], "{line}");
        }
    }
}
