use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use skillcell_format::{Manifest, ManifestError, StandardManifest, Tool};

const PLAIN: &str = "---\nname: demo\ndescription: Does a thing.\n---\n\nBody.\n";

fn parse(text: &str) -> Manifest {
    Manifest::parse(text.as_bytes(), "demo").unwrap()
}

fn with(extra: &str) -> String {
    PLAIN.replace("\n---\n", &format!("\n{extra}\n---\n"))
}

fn refusal(text: &str) -> ManifestError {
    Manifest::parse(text.as_bytes(), "demo").unwrap_err()
}

#[test]
fn a_standard_manifest_has_no_warnings() {
    let manifest = parse(&with("license: MIT\nmetadata:\n  author: someone"));
    assert_eq!((manifest.body.as_str(), manifest.warnings.len()), ("Body.\n", 0));
    assert_eq!(manifest.frontmatter["metadata"], json!({"author": "someone"}));
}

#[test]
fn ways_of_saving_a_file_do_not_change_its_meaning() {
    let utf16 = [0xfeff].into_iter().chain(PLAIN.encode_utf16());
    for bytes in [
        format!("\u{feff}{PLAIN}").into_bytes(),
        PLAIN.replace('\n', "\r\n").into_bytes(),
        PLAIN.replace('\n', "\r").into_bytes(),
        format!("\n \n{PLAIN}").into_bytes(),
        PLAIN.replace("---", "--- \t").into_bytes(),
        PLAIN.replace("name", "Name").replace("description", "DESCRIPTION").into_bytes(),
        PLAIN.replace(": ", ":").into_bytes(),
        PLAIN.replace("name: demo\n", "").into_bytes(),
        PLAIN.replace("Does a thing.", ">\n  Does a\n  thing.").into_bytes(),
        utf16.clone().flat_map(u16::to_le_bytes).collect(),
        utf16.flat_map(u16::to_be_bytes).collect(),
    ] {
        let manifest = Manifest::parse(&bytes, "demo").unwrap();
        assert_eq!(Manifest { warnings: vec![], ..manifest }, parse(PLAIN), "{bytes:?}");
    }
}

#[test]
fn a_value_that_is_not_yaml_text_is_kept_as_typed() {
    for (typed, read) in [
        ("Use when: asked", "Use when: asked"),
        ("Use when: asked,\n  or: told", "Use when: asked, or: told"),
        ("\"Say \"hi\" twice\"", "Say \"hi\" twice"),
        ("[draft] Reads files", "[draft] Reads files"),
        ("[draft]", "[draft]"),
        ("`code` first", "`code` first"),
        ("1.10", "1.10"),
    ] {
        let manifest = parse(&PLAIN.replace("Does a thing.", typed));
        assert_eq!(manifest.description, read);
        assert!(manifest.warnings[0].contains("`description`"), "{:?}", manifest.warnings);
    }
    assert_eq!(parse(&PLAIN.replace("demo", "007")).name, "007");
}

#[test]
fn a_rule_in_the_body_is_not_a_fence() {
    let manifest = parse(&format!("{PLAIN}---\nname: other\n---\n"));
    assert_eq!((manifest.name.as_str(), manifest.body.as_str()), ("demo", "Body.\n---\nname: other\n---\n"));
}

#[test]
fn lengths_count_characters_and_names_compare_in_nfc() {
    let text = format!("---\nname: cafe\u{301}\ndescription: {}\n---\n", "中".repeat(1024));
    let manifest = Manifest::parse(text.as_bytes(), "caf\u{e9}").unwrap();
    assert_eq!((manifest.name.as_str(), manifest.warnings.len()), ("caf\u{e9}", 0));
    assert!(parse(&PLAIN.replace("Does a thing.", &"中".repeat(1025))).warnings[0].contains("1025"));
}

#[test]
fn only_a_list_that_names_our_tools_restricts_them() {
    for (field, allowed) in [
        ("allowed-tools: Bash(git:*) Read", [true, true, true]),
        ("allowed-tools: Bash(echo load_skill now)", [true, true, true]),
        ("allowed_tools: [load_skill]", [true, false, false]),
        ("allowed-tools: Read,read_skill_resource, shell_exec", [false, true, true]),
        ("allowed-tools:\n\t- load_skill", [true, false, false]),
        ("allowed-tools: [load_skill, 'unclosed", [true, false, false]),
    ] {
        let manifest = parse(&with(field));
        assert_eq!([Tool::Load, Tool::Read, Tool::Run].map(|tool| manifest.allows(tool)), allowed, "{field}");
    }
}

#[test]
fn an_unusable_file_is_refused_with_its_reason() {
    assert!(matches!(refusal("# Title\n"), ManifestError::NoFrontmatter));
    assert!(matches!(refusal("---\nname: a\n"), ManifestError::Unclosed));
    assert!(matches!(refusal("---\nname: a\ndescription:\n---\n"), ManifestError::NoDescription));
}

#[test]
fn input_past_a_limit_is_too_large() {
    let nested = |levels: usize| with(&format!("x: {}{}", "[".repeat(levels), "]".repeat(levels)));
    let laughs: String = (1..20).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let long_alias = format!("a: &a {}\nb: [{}]", "x".repeat(30_000), "*a,".repeat(50));
    for text in [
        format!("{PLAIN}{}", "x".repeat(1 << 20)),
        with(&format!("x: {}", "x".repeat(64 << 10))),
        nested(33),
        nested(20_000),
        with(&format!("a0: &a0 x\n{laughs}")),
        with(&long_alias),
    ] {
        assert!(matches!(refusal(&text), ManifestError::TooLarge(_)), "{}", &text[..80]);
    }
    assert_eq!(parse(&nested(30)).name, "demo");
}

#[test]
fn values_that_yaml_versions_disagree_on_are_quoted_in_the_standard_form() {
    for value in ["2026-03-17", "yes", "010", "1:30"] {
        let bytes = StandardManifest::of(with(&format!("license: {value}")).into(), "demo").unwrap().bytes;
        assert!(String::from_utf8(bytes).unwrap().contains(&format!("license: \"{value}\"")), "{value}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_fix_keeps_the_meaning_and_leaves_nothing_more_to_fix(junk in r"([a: #\[\]{},'\x22é-]|\n  |\n){0,16}") {
        let text = with(&format!("license: {junk}\nallowed_tools: [load_skill]"));
        let faults = skillcell_format::strict::faults(text.as_bytes(), "demo");
        let fixed = skillcell_format::strict::repaired(text.as_bytes(), "demo");
        prop_assert_eq!(fixed.is_some(), faults.iter().any(|fault| fault.is_fixable));
        if let Some(fixed) = fixed {
            let (before, after) = (parse(&text), Manifest::parse(&fixed, "demo").unwrap());
            prop_assert_eq!((before.allows(Tool::Run), &before.frontmatter.get("license"), &before.body), (after.allows(Tool::Run), &after.frontmatter.get("license"), &after.body));
            prop_assert_eq!(skillcell_format::strict::repaired(&fixed, "demo"), None);
        }
    }

    #[test]
    fn a_repair_never_drops_another_field(junk in "[ -~é中]{0,40}") {
        let manifest = parse(&with(&format!("hint: {junk}\nallowed-tools: [load_skill]\nlicense: MIT")));
        prop_assert_eq!(&manifest.description, "Does a thing.");
        prop_assert_eq!(&manifest.frontmatter["license"], "MIT");
        prop_assert!(!manifest.allows(Tool::Run));
    }

    #[test]
    fn the_standard_form_keeps_every_field_and_needs_no_second_repair(name in "[aA 中_]{0,6}", junk in "[ -~é\u{85}\u{7f}]{0,30}") {
        let text = with(&format!("hint: {junk}")).replace("demo", &name);
        let standard = StandardManifest::of(text.clone().into_bytes(), "demo").unwrap();
        prop_assert_eq!(&standard.frontmatter["hint"], &parse(&text).frontmatter["hint"]);
        prop_assert_eq!(StandardManifest::of(standard.bytes.clone(), "other").unwrap(), standard);
        prop_assert_eq!(StandardManifest::of(PLAIN.into(), "demo").unwrap().bytes, PLAIN.as_bytes());
    }

    #[test]
    fn a_quoted_description_is_read_exactly(text in "\\PC{0,60}") {
        let quoted = serde_json::to_string(&format!("a{text}z")).unwrap();
        prop_assert_eq!(parse(&PLAIN.replace("Does a thing.", &quoted)).description, format!("a{text}z"));
    }

    #[test]
    fn whatever_loads_has_a_name_and_a_description(yaml in "(name|description|[-:#&*!|>'\"\\[\\]{} \n\té\u{a0}a]){0,40}") {
        if let Ok(manifest) = Manifest::parse(format!("---\n{yaml}\ndescription: x\n---\n").as_bytes(), "demo") {
            prop_assert!(!manifest.name.is_empty() && !manifest.description.is_empty());
        }
    }
}
