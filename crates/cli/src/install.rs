//! The commands that manage installed skills: `add`, `sync`, `update`, `remove` and `verify`.

use serde_json::json;
use skillcell::{AddRequest, InstallReport, InstallStatus, Installer, Result, Runtime, VersionDiff};
use skillcell_format::printable_line;

use crate::args::{Add, Place};
use crate::display::{Display, name_of, note, table};
use crate::skills::{needs, one_line};

/// How many changes of one kind are listed for a person.
const MAX_LISTED: usize = 40;

/// Progress comes as lines, not a spinner, which would draw over git's own prompts.
pub fn installer(runtime: &Runtime, place: Place, display: Display) -> Installer {
    let show = move |step: &str| {
        if !display.json {
            note("skillcell", &printable_line(step));
        }
    };
    runtime.installer().global(place.global).force(place.force).on_progress(show)
}

pub async fn add(runtime: &Runtime, options: Add, display: Display) -> Result<i32> {
    let installer = installer(runtime, options.place, display);
    let mut request = options.skill.into_iter().fold(AddRequest::new(options.source), AddRequest::skill);
    if let Some(reference) = options.reference {
        request = request.reference(reference);
    }
    if let Some(path) = options.path {
        request = request.path(path);
    }
    if options.list {
        let skills = installer.available(request).await?;
        let rows =
            skills.iter().map(|skill| [skill.name.clone(), skill.path.clone(), one_line(&skill.description)]);
        return display.show(&json!({ "skills": skills }), || table(rows, true)).map(|()| 0);
    }
    report(installer.add(if options.all { request.all() } else { request }).await?, display)
}

pub fn report(skills: Vec<InstallReport>, display: Display) -> Result<i32> {
    let errors: Vec<_> = skills.iter().filter_map(|skill| skill.error.as_ref()).collect();
    let mut summary = json!({ "skills": skills });
    if let Some(error) = errors.first() {
        summary["error"] = json!(error);
    }
    display.show(&summary, || {
        if skills.is_empty() {
            "The lock has no skills.\n".into()
        } else {
            skills.iter().map(describe).collect()
        }
    })?;
    if !display.json {
        for text in skills.iter().flat_map(|skill| &skill.notes) {
            note("note", text);
        }
        for error in &errors {
            display.error(error);
        }
    }
    Ok(i32::from(!errors.is_empty()))
}

fn describe(skill: &InstallReport) -> String {
    let commit = skill
        .commit
        .iter()
        .map(|commit| format!(" at {}", commit.chars().take(12).collect::<String>()))
        .collect::<String>();
    let from = format!("from {}{commit}", skill.source.as_deref().unwrap_or_default());
    let status = match skill.status {
        InstallStatus::Installed => format!("installed in {}, {from}", skill.path),
        InstallStatus::Updated => format!("updated, {from}"),
        InstallStatus::Outdated => format!("outdated; the other version is {from}"),
        InstallStatus::Unlocked => "not in the lock".into(),
        other => name_of(&other),
    };
    let mut text = printable_line(&format!("{}: {status}", skill.name)).into_owned() + "\n";
    text.extend(skill.changes.iter().map(changes));
    if let Some(check) = &skill.needs
        && skill.status == InstallStatus::Installed
    {
        text.extend(needs(check).lines().filter(|line| !line.is_empty()).map(|line| format!("  {line}\n")));
    }
    text
}

fn changes(difference: &VersionDiff) -> String {
    let VersionDiff { files, modified_files, packages, hosts, secrets, .. } = difference;
    let mut lists = vec![("~ file".to_owned(), modified_files)];
    for (kind, delta) in [("file", files), ("package", packages), ("host", hosts), ("secret", secrets)] {
        lists.extend([(format!("+ {kind}"), &delta.added), (format!("- {kind}"), &delta.removed)]);
    }
    let rows = lists.into_iter().flat_map(|(label, items)| {
        let more = (items.len() > MAX_LISTED).then(|| format!("and {} more", items.len() - MAX_LISTED));
        items.iter().take(MAX_LISTED).cloned().chain(more).map(move |item| [format!("  {label}"), item])
    });
    table(rows, false)
}
