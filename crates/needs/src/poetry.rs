//! Turns Poetry's way of writing a dependency into the standard one.

use serde_json::Value;
use skillcell_format::pattern;

/// `wanted` is a range of versions, or a table with one.
pub(crate) fn requirement(name: &str, wanted: &Value) -> String {
    let extras = Vec::from_iter(wanted["extras"].as_array().into_iter().flatten().filter_map(Value::as_str));
    let extras = if extras.is_empty() { String::new() } else { format!("[{}]", extras.join(",")) };
    let versions = versions(wanted.as_str().or(wanted["version"].as_str()).unwrap_or("*"));
    let conditions = [
        wanted["platform"].as_str().map(platform_marker),
        wanted["python"].as_str().and_then(python_marker),
        wanted["markers"].as_str().map(String::from),
    ];
    match &Vec::from_iter(conditions.into_iter().flatten())[..] {
        [] => format!("{name}{extras}{versions}"),
        [only] => format!("{name}{extras}{versions}; {only}"),
        all => format!("{name}{extras}{versions}; ({})", all.join(") and (")),
    }
}

/// As `requires-python` would have it. `None` if it allows any, or has alternatives.
pub(crate) fn python_range(text: &str) -> Option<String> {
    let is_minor = pattern!(r"^\d+(\.\d+)?$").is_match(text);
    let range = if is_minor { format!("=={text}.*") } else { versions(text) };
    (!range.is_empty() && range.parse::<pep440_rs::VersionSpecifiers>().is_ok()).then_some(range)
}

fn platform_marker(text: &str) -> String {
    let one = |text: &str| match text.trim().strip_prefix("!=") {
        Some(other) => format!("sys_platform != '{}'", other.trim()),
        None => format!("sys_platform == '{}'", text.trim()),
    };
    Vec::from_iter(text.split("||").map(one)).join(" or ")
}

fn python_marker(text: &str) -> Option<String> {
    let one = |text: &str| {
        let range = python_range(text.trim())?;
        let bounds = range.split(',').map(|bound| {
            let (operator, version) = bound.split_at(bound.find(char::is_numeric).unwrap_or_default());
            format!("python_full_version {} '{}'", operator.trim(), version.trim())
        });
        Some(Vec::from_iter(bounds).join(" and "))
    };
    Some(text.split("||").map(one).collect::<Option<Vec<_>>>()?.join(" or "))
}

fn versions(text: &str) -> String {
    match text.split_at_checked(1).unwrap_or_default() {
        ("*" | "", _) => String::new(),
        ("^", version) => {
            let zeros = version.split('.').take_while(|part| *part == "0").count();
            format!(">={version},=={}.*", version.split('.').take(zeros + 1).collect::<Vec<_>>().join("."))
        }
        ("~", version) if !version.starts_with('=') => {
            format!(">={version},=={}.*", version.split('.').take(2).collect::<Vec<_>>().join("."))
        }
        (first, _) if first.starts_with(char::is_numeric) => format!("=={text}"),
        // A space between two bounds means both.
        _ => pattern!(r"([\d*])\s+([<>!=])").replace_all(text, "$1,$2").into_owned(),
    }
}

#[test]
fn conditions_become_one_marker() {
    use serde_json::json;
    for (wanted, expected) in [
        (
            json!({"version": ">=1 <2", "python": "3", "platform": "linux || darwin"}),
            "a>=1,<2; (sys_platform == 'linux' or sys_platform == 'darwin') and (python_full_version == '3.*')",
        ),
        (json!("^1.2"), "a>=1.2,==1.*"),
        (json!({"version": "2.0", "platform": "darwin"}), "a==2.0; sys_platform == 'darwin'"),
        (
            json!({"python": "3.8 || >=3.12, <4", "markers": "os_name == 'nt'", "extras": ["b"]}),
            "a[b]; (python_full_version == '3.8.*' or python_full_version >= '3.12' and python_full_version < '4') and (os_name == 'nt')",
        ),
    ] {
        assert_eq!(requirement("a", &wanted), expected);
    }
}
