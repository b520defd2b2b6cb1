//! Finds the frontmatter of a `SKILL.md` and reads its fields, repairing those that are not YAML.

use serde_json::{Map, Value};
use serde_saphyr::{Budget, DuplicateKeyPolicy, Error as YamlError, NonFiniteFloatPolicy, Options};

use crate::{MAX_FRONTMATTER_BYTES, MAX_FRONTMATTER_DEPTH, ManifestError};

/// The frontmatter's values, by key.
pub(crate) type Fields = Map<String, Value>;

/// Splits LF-ended text into frontmatter and body at the first closing fence.
pub(crate) fn split<'a>(
    text: &'a str,
    warnings: &mut Vec<String>,
) -> Result<(&'a str, &'a str), ManifestError> {
    let trimmed = text.trim_start();
    let (opening, rest) = trimmed.split_once('\n').unwrap_or((trimmed, ""));
    if opening.trim_end() != "---" {
        return Err(ManifestError::NoFrontmatter);
    }
    if trimmed.len() != text.len() {
        warnings.push("There is blank space above the opening `---`.".into());
    }
    let mut end = 0;
    for line in rest.split_inclusive('\n') {
        if line.trim_end() == "---" {
            if end > MAX_FRONTMATTER_BYTES {
                return Err(ManifestError::TooLarge("its frontmatter is over 64 KiB"));
            }
            return Ok((&rest[..end], &rest[end + line.len()..]));
        }
        end += line.len();
    }
    Err(ManifestError::Unclosed)
}

pub(crate) fn fields(yaml: &str, warnings: &mut Vec<String>) -> Result<Fields, ManifestError> {
    if let Some(fields) = parse(yaml, DuplicateKeyPolicy::Error)? {
        return Ok(fields);
    }
    let mut fields = Fields::new();
    let before = warnings.len();
    for field in raw_fields(yaml) {
        let source = format!("{}: {}", field.key, field.value);
        let parsed = parse(&source, DuplicateKeyPolicy::LastWins)?.filter(|parsed| parsed.len() == 1);
        let (key, value) = parsed.and_then(|parsed| parsed.into_iter().next()).unwrap_or_else(|| {
            warnings
                .push(format!("`{}` is not valid YAML and was read as text; quote its value.", field.key));
            (field.key.trim_matches(['"', '\'']).to_owned(), Value::String(as_text(&field.value)))
        });
        if fields.insert(key, value).is_some() {
            warnings.push(format!("`{}` appears more than once; the last one counts.", field.key));
        }
    }
    if warnings.len() == before && !fields.is_empty() {
        warnings.push("The frontmatter is not valid YAML as a whole and was read field by field.".into());
    }
    Ok(fields)
}

pub(crate) fn is_mapping(yaml: &str) -> bool {
    matches!(parse(yaml, DuplicateKeyPolicy::Error), Ok(Some(_)))
}

/// The fields of a file that needs no repair and no leniency.
pub(crate) fn strictly(text: &str) -> Option<Fields> {
    let text = text.replace("\r\n", "\n");
    let (yaml, _) = split(&text, &mut Vec::new()).ok()?;
    let is_fenced = text.starts_with("---\n") && matches!(text[4 + yaml.len()..].lines().next(), Some("---"));
    if !is_fenced || yaml.lines().any(is_ambiguous) {
        return None;
    }
    parse(yaml, DuplicateKeyPolicy::Error).ok()?
}

/// Whether YAML 1.1, which many parsers still follow, reads the line's value as a date, a truth value or
/// a number where YAML 1.2 reads text.
fn is_ambiguous(line: &str) -> bool {
    let value = line.split(" #").next().unwrap_or_default().trim_end();
    let value = value
        .rsplit_once(": ")
        .map_or(value.trim_start().trim_start_matches("- "), |(_, value)| value.trim_start());
    let is_numeric = value.starts_with(|c: char| c.is_ascii_digit())
        && value.chars().all(|c| c.is_ascii_digit() || "-:._+ TZ".contains(c));
    let is_octal = value.len() > 1 && value.starts_with('0') && !value.contains('.');
    is_numeric && (is_octal || value.contains(['-', ':', '_']))
        || ["yes", "no", "on", "off"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// A field's value as it was typed, for values that YAML would turn into a number or a list.
pub(crate) fn typed_text(yaml: &str, key: &str) -> Option<String> {
    let field = raw_fields(yaml).into_iter().rfind(|field| field.key == key)?;
    Some(as_text(field.value.split(" #").next().unwrap_or_default()))
}

/// `None` if the text is not a YAML mapping. Exceeding a limit is an error that no repair may hide.
fn parse(yaml: &str, duplicates: DuplicateKeyPolicy) -> Result<Option<Fields>, ManifestError> {
    let mut budget = Budget::default();
    budget.max_depth = MAX_FRONTMATTER_DEPTH;
    budget.max_nodes = MAX_FRONTMATTER_BYTES;
    budget.max_total_scalar_bytes = 4 * MAX_FRONTMATTER_BYTES;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = 10_000;
    options.duplicate_keys = duplicates;
    options.strict_booleans = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.leading_zero_numbers_as_strings = true;
    options.with_snippet = false;
    match serde_saphyr::from_str_with_options(yaml, options) {
        Ok(Value::Object(fields)) => Ok(Some(fields)),
        Err(error) if exceeds_limit(&error) => {
            Err(ManifestError::TooLarge("its frontmatter nests over 32 levels or expands too far"))
        }
        _ => Ok(None),
    }
}

fn exceeds_limit(error: &YamlError) -> bool {
    match error {
        YamlError::AliasError { error, .. } => exceeds_limit(error),
        YamlError::Budget { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasExpansionLimitExceeded { .. }
        | YamlError::AliasReplayStackDepthExceeded { .. } => true,
        // The scanner has a nesting limit of its own, which it can reach while it looks ahead.
        other => other.to_string().contains("recursion limit"),
    }
}

/// One field's key and text, before they are read as YAML.
struct RawField<'a> {
    key: &'a str,
    /// Everything after the colon, with the lines that continue it.
    value: String,
}

fn raw_fields(yaml: &str) -> Vec<RawField<'_>> {
    let first = yaml.lines().find(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
    let margin = first.map_or("", |line| &line[..line.len() - line.trim_start().len()]);
    let mut fields: Vec<RawField<'_>> = Vec::new();
    for line in yaml.lines().map(|line| line.strip_prefix(margin).unwrap_or(line)) {
        match (start_of_field(line), fields.last_mut()) {
            (Some((key, value)), _) => fields.push(RawField { key, value: format!("{value}\n") }),
            (None, Some(field)) if !line.starts_with('#') => field.value.extend([line, "\n"]),
            (None, _) => {}
        }
    }
    fields
}

pub(crate) fn start_of_field(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':')?;
    let key = key.trim_end();
    let bare = key.trim_matches(['"', '\'']);
    let is_word = bare.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && bare.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    (is_word && !value.starts_with("//")).then_some((key, value))
}

/// Folds lines as YAML folds a plain scalar, and drops the quoting or block marker around them.
fn as_text(value: &str) -> String {
    let mut lines = value.lines().map(str::trim).filter(|line| !line.is_empty()).peekable();
    lines.next_if(|line| matches!(*line, ">" | ">-" | ">+" | "|" | "|-" | "|+"));
    let text = lines.collect::<Vec<_>>().join(" ");
    let unquoted = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote));
    unquoted.unwrap_or(&text).to_owned()
}
