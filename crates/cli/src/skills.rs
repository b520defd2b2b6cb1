//! The commands that find and read skills: `list`, `search`, `prompt`, `show`, `read` and `check`.

use std::io::{self, IsTerminal, Seek, SeekFrom};

use skillcell::{ErrorCode, Need, NeedsReport, Provider, Result, Runtime, Skill};
use skillcell_format::printable_line;

use crate::display::{self, Display, cannot_write, copy_out, note, table};

pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len() + 1);
    for word in text.split_whitespace() {
        line.extend([word, " "]);
    }
    line.pop();
    line
}

pub async fn list(runtime: &Runtime, display: Display) -> Result<()> {
    let catalog = runtime.catalog().await;
    display.show(&catalog, || {
        let mut skills: Vec<_> = catalog.skills.iter().collect();
        skills.sort_by_key(|skill| skill.name.to_lowercase());
        let mut text = summaries(&skills);
        if !catalog.skipped.is_empty() {
            text += "\nSkipped:\n";
            text += &table(
                catalog
                    .skipped
                    .iter()
                    .map(|skipped| [format!("  {}", skipped.path.display()), skipped.message.clone()]),
                false,
            );
        }
        text
    })?;
    match catalog.skills.iter().filter(|skill| !skill.warnings.is_empty()).count() {
        _ if display.json => {}
        _ if catalog.skills.is_empty() => note(
            "note",
            "No skills were found. Get some with `skillcell add`, or name their folder with --skills.",
        ),
        0 => {}
        count => note(
            "note",
            &format!("Skills that depart from the standard: {count}. `skillcell show SKILL` says how."),
        ),
    }
    Ok(())
}

pub fn search(runtime: &Runtime, query: &str, limit: usize, display: Display) -> Result<()> {
    let found = skillcell::internal::search_once(runtime, query, limit);
    let skills = Vec::from_iter(&found);
    if skills.is_empty() && !display.json {
        note("note", "Nothing matches. Try other words, or `skillcell list`.");
    }
    display.show(&serde_json::json!({ "skills": skills }), || summaries(&skills))
}

fn summaries(skills: &[&Skill]) -> String {
    table(skills.iter().map(|skill| [skill.handle().to_owned(), one_line(&skill.description)]), true)
}

pub async fn prompt(runtime: &Runtime, budget: Option<usize>, display: Display) -> Result<()> {
    let prompt = runtime.catalog().await.prompt(budget.unwrap_or(usize::MAX));
    if !display.json && !prompt.omitted.is_empty() {
        note(
            "note",
            &printable_line(&format!(
                "Left out to fit the budget ({}): {}",
                prompt.omitted.len(),
                prompt.omitted.join(", ")
            )),
        );
    }
    display.show(&prompt, || prompt.prompt.clone())
}

pub async fn show(runtime: &Runtime, skill: &str, display: Display) -> Result<()> {
    let skill = runtime.load_skill(skill).await?;
    display.show(&skill, || {
        let facts = [
            ("Name", &skill.name),
            ("Id", &skill.id),
            ("Digest", &skill.digest),
            ("Description", &skill.description),
        ];
        let facts = facts.into_iter().chain(skill.warnings.iter().map(|warning| ("Warning", warning)));
        let facts = table(facts.map(|(label, value)| [label.to_owned(), one_line(value)]), false);
        format!("{facts}\n{}\n\nFiles:\n{}", skill.body.trim_end(), display::files(&skill.files, "  "))
    })
}

/// Text is escaped on its way to a terminal, and to a pipe, which may end at one. A file gets the exact bytes.
pub async fn read(runtime: &Runtime, skill: &str, path: &str, offset: u64, display: Display) -> Result<()> {
    let page = runtime.read_resource(skill, path, offset).await;
    if display.json {
        return display.show(&page?, String::new);
    }
    let is_binary = page.as_ref().is_err_and(|error| error.code == ErrorCode::ResourceNotText);
    let to_file = std::fs::metadata("/dev/stdout").is_ok_and(|out| out.is_file());
    if page.is_ok() && to_file || is_binary && !io::stdout().is_terminal() {
        let mut file = runtime.open_resource(skill, path).await?;
        file.seek(SeekFrom::Start(offset)).map_err(cannot_write)?;
        return copy_out(file);
    }
    let mut page = page.map_err(|mut error| {
        error.hint =
            if is_binary { Some("Send the output to a file to get its bytes.".into()) } else { error.hint };
        error
    })?;
    // A page can end between the two characters of a line end.
    let mut held = String::new();
    loop {
        let mut text = std::mem::take(&mut held) + &page.content;
        held.extend((page.next_offset.is_some() && text.ends_with('\r')).then(|| text.pop()).flatten());
        display.show(&(), || text)?;
        let Some(next) = page.next_offset else { return Ok(()) };
        page = runtime.read_resource(skill, path, next).await?;
    }
}

pub async fn check(runtime: &Runtime, skill: &str, display: Display) -> Result<()> {
    let check = runtime.check_skill(skill).await?;
    display.show(&check, || needs(&check))
}

pub fn needs(check: &NeedsReport) -> String {
    let kinds = [
        ("Python package", &check.python_packages),
        ("Node package", &check.node_packages),
        ("Program", &check.programs),
        ("Secret", &check.secrets),
        ("Host", &check.hosts),
        ("Outside", &check.outside),
    ];
    let row = |kind: &str, need: &Need| {
        [
            kind.to_owned(),
            need.requirement.as_ref().unwrap_or(&need.name).clone(),
            match need.provider {
                Some(Provider::Host) => format!("from {}; the machine has it", need.source),
                Some(provider) => format!("from {}; {provider} provides it", need.source),
                None => format!("from {}", need.source),
            },
        ]
    };
    let mut text =
        table(kinds.iter().flat_map(|(kind, needs)| needs.iter().map(|need| row(kind, need))), false);
    for missing in &check.missing {
        let title = if missing.optional { "Missing, but optional" } else { "Missing" };
        text += &format!(
            "\n{title}: {} (from {})\n  {}\n",
            printable_line(&missing.name),
            printable_line(&missing.source),
            missing.hint
        );
    }
    if !check.client_commands.is_empty() {
        text += "\nClaude Code would run these by itself, outside the sandbox. `skillcell connect` stops the inline lines, but not the hooks.\n";
        let row = |command: &Need| [format!("  {}", command.source), command.name.clone()];
        text += &table(check.client_commands.iter().map(row), false);
    }
    let verdict = if check.ready {
        "Ready. Packages and programs are installed when a run needs them."
    } else {
        "Not ready: some of it may fail until what is missing is supplied."
    };
    if text.is_empty() { "Ready. It needs nothing.\n".into() } else { format!("{text}\n{verdict}\n") }
}
