//! The tools that find, load and read skills.

use serde_json::json;

use super::Tools;
use super::arguments::Arguments;
use super::output::{ToolOutput, fitting, shorten};
use crate::error::Result;
use crate::page::Page;
use crate::principal::Principal;
use crate::resource;

const MAX_LIMIT: u64 = 200;
/// How many files and missing things a loaded skill lists.
const MAX_FILES: usize = 300;
const MAX_MISSING: usize = 12;

pub(super) fn search(tools: &Tools, who: &Principal, arguments: &Arguments) -> Result<ToolOutput> {
    let query = arguments.text("query").unwrap_or_default();
    let limit = arguments.count("limit").filter(|limit| *limit > 0).unwrap_or(if query.trim().is_empty() {
        50
    } else {
        10
    });
    let offset = arguments.count("offset").unwrap_or_default() as usize;
    let catalog = tools.skills.scan_to_search(who);
    let found = catalog.search(query);
    let hint =
        found.is_empty().then_some("Nothing matches. Try other words, or no query to list every skill.");
    fitting(limit.min(MAX_LIMIT) as u32, |limit| {
        let page = found.iter().skip(offset).take(limit as usize).map(|skill| {
            let mut description = skill.description.clone();
            shorten(&mut description, 4000);
            json!({"id": skill.id, "name": skill.name, "description": description})
        });
        let next = Some(offset.saturating_add(limit as usize)).filter(|next| *next < found.len());
        Ok(
            json!({"skills": page.collect::<Vec<_>>(), "total": found.len(), "next_offset": next, "hint": hint}),
        )
    })
}

/// Also returns the first Python or JavaScript script that the instructions name.
pub(super) fn load(
    tools: &Tools,
    who: &Principal,
    arguments: &Arguments,
) -> Result<(ToolOutput, Option<String>)> {
    let catalog = tools.skills.scan_for(who, arguments.text("skill_name"), None);
    let skill = catalog.find(arguments.required("skill_name"))?;
    let (manifest, tree) = resource::outline(skill)?;
    let offset = arguments.count("offset").unwrap_or_default();
    let mut about = json!({"id": skill.id, "name": skill.name});
    if offset == 0 {
        let own =
            || tree.files().map(|(path, _)| path.as_str()).filter(|path| !skillcell_format::is_outside(path));
        let mut files = Vec::from_iter(own());
        // If some must go, those deepest down do.
        files.sort_by_key(|path| path.matches('/').count());
        let mut room = 16 << 10_usize;
        let mut shown: Vec<&str> = files
            .into_iter()
            .take(MAX_FILES)
            .take_while(|path| {
                room -= path.len().min(room);
                room > 0
            })
            .collect();
        shown.sort();
        about["files_left_out"] = (own().count() - shown.len()).into();
        about["files"] = shown.into();
        about["usage"] =
            "Read the files that the instructions name with read_skill_resource. Scripts cannot be run here."
                .into();
        if tools.sandboxes.are_enabled() {
            let missing =
                tools.checker.report(who, skill)?.missing.into_iter().filter(|missing| !missing.optional);
            about["missing"] = json!(missing.take(MAX_MISSING).collect::<Vec<_>>());
            about["usage"] = "Read the files that the instructions name with read_skill_resource. Run their scripts with run_skill_script, \
                and their commands as written with shell_exec and this skill_name. Skip any step that installs packages or programs: that is done for you."
                .into();
        }
    }
    let scripts = tree
        .files()
        .map(|(path, _)| path)
        .filter(|path| offset == 0 && matches!(&*path.extension(), "py" | "js" | "cjs" | "mjs"))
        .take(MAX_FILES);
    let first =
        scripts.filter_map(|path| Some((manifest.body.find(path.file_name())?, path.to_string()))).min();
    let output = fitting(tools.config.limits.resource_bytes, |bytes| {
        let page = Page::of_text(&manifest.body, "SKILL.md", offset, bytes)?;
        let mut about = about.clone();
        (about["body"], about["next_offset"]) = (page.content.into(), page.next_offset.into());
        Ok(about)
    })?;
    Ok((output, first.map(|(_, script)| script)))
}

pub(super) fn read(tools: &Tools, who: &Principal, arguments: &Arguments) -> Result<ToolOutput> {
    let catalog = tools.skills.scan_for(who, arguments.text("skill_name"), None);
    let skill = catalog.find(arguments.required("skill_name"))?;
    let (file, path) = tools.skills.open_resource(who, skill, arguments.required("resource_path"))?;
    ToolOutput::of_file(
        file,
        path.as_str(),
        arguments.count("offset").unwrap_or_default(),
        tools.config.limits.resource_bytes,
    )
}
