//! Skills as prompts, as `skill://` resources, and through the skills extension (SEP-2640).

use std::io::Read;

use base64::Engine;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rmcp::ErrorData;
use rmcp::model::{GetPromptRequestParams, PaginatedRequestParams};
use serde_json::{Value, json};
use skillcell::internal::{StandardSkill, media_type};
use skillcell::{Catalog, Error, Runtime, Skill};
use skillcell_format::standard_name;

use super::Reply;

const PAGE: usize = 100;
/// A page ends early once it has this much.
const PAGE_BYTES: usize = 1 << 20;
const MAX_RESOURCE_BYTES: u64 = 16 << 20;
const MAX_SKILL_FILES: usize = 512;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

/// The part of a URI before a file's path. It must end in a name that the standard allows, so the id comes
/// first wherever the name alone would not lead back to the skill.
fn root(skill: &Skill) -> String {
    let name = standard_name(&skill.name);
    if name == skill.handle() { format!("{name}/") } else { format!("{}/{name}/", skill.id) }
}

fn uri(skill: &Skill, path: &str) -> String {
    format!("skill://{}", utf8_percent_encode(&(root(skill) + path), ESCAPED))
}

fn locate<'a>(catalog: &'a Catalog, uri: &str) -> Option<(&'a Skill, String)> {
    let rest = percent_decode_str(uri.strip_prefix("skill://")?).decode_utf8().ok()?;
    let skill = catalog.find(rest.split('/').next()?).ok()?;
    Some((skill, rest.strip_prefix(&root(skill))?.to_owned()))
}

fn explain(error: &Error) -> String {
    format!("{} {}", error.message, error.hint.as_deref().unwrap_or_default())
}

/// One page of `skills` under `key`. The cursor is an id, so that a skill added meanwhile repeats no other.
fn page(
    mut skills: Vec<&Skill>,
    request: Option<PaginatedRequestParams>,
    key: &str,
    item: impl Fn(&Skill) -> Option<Value>,
) -> Reply<Value> {
    let after = match request.and_then(|request| request.cursor) {
        Some(cursor) => cursor
            .strip_prefix("after:")
            .ok_or_else(|| {
                ErrorData::invalid_params("The cursor is not one of ours. Start without one.", None)
            })?
            .to_owned(),
        None => String::new(),
    };
    skills.retain(|skill| skill.id > after);
    skills.sort_by_key(|skill| &skill.id);
    let (mut items, mut bytes, mut next) = (Vec::new(), 0, None);
    for (place, skill) in skills.iter().enumerate() {
        if place == PAGE || bytes >= PAGE_BYTES {
            next = Some(format!("after:{}", skills[place - 1].id));
            break;
        }
        if let Some(item) = item(skill) {
            bytes += item.to_string().len();
            items.push(item);
        }
    }
    Ok(json!({key: items, "nextCursor": next}))
}

/// A person chooses a prompt, so skills that are hidden from models are among them.
pub(super) fn prompts(catalog: &Catalog, request: Option<PaginatedRequestParams>) -> Reply<Value> {
    let task = json!([{"name": "task", "description": "What to do with the skill.", "required": false}]);
    page(catalog.skills.iter().collect(), request, "prompts", |skill| {
        Some(json!({"name": skill.handle(), "description": skill.description, "arguments": task}))
    })
}

pub(super) async fn prompt(runtime: &Runtime, request: GetPromptRequestParams) -> Reply<Value> {
    let skill = runtime
        .load_skill(&request.name)
        .await
        .map_err(|error| ErrorData::invalid_params(explain(&error), None))?;
    let task =
        request.arguments.as_ref().and_then(|arguments| arguments.get("task")?.as_str()).unwrap_or_default();
    if skill.body.matches("$ARGUMENTS").count().saturating_mul(task.len()) > MAX_RESOURCE_BYTES as usize {
        return Err(ErrorData::invalid_params("The prompt would be over 16 MiB. Give a shorter task.", None));
    }
    let mut text = format!(
        "Follow the skill below. To read its files or run its scripts, use the skillcell tools with the skill_name `{}`.\n\n{}",
        request.name,
        skill.body.replace("$ARGUMENTS", task)
    );
    if !task.is_empty() && !skill.body.contains("$ARGUMENTS") {
        text += &format!("\n\nThe task: {task}");
    }
    Ok(
        json!({"description": skill.description, "messages": [{"role": "user", "content": {"type": "text", "text": text}}]}),
    )
}

pub(super) fn resources(catalog: &Catalog, request: Option<PaginatedRequestParams>) -> Reply<Value> {
    page(catalog.search(""), request, "resources", |skill| {
        Some(
            json!({"uri": uri(skill, "SKILL.md"), "name": standard_name(&skill.name), "description": skill.description, "mimeType": "text/markdown"}),
        )
    })
}

pub(super) async fn resource(runtime: Runtime, uri: String) -> Reply<Value> {
    let catalog = runtime.catalog().await;
    let not_found =
        |why: String| ErrorData::resource_not_found(format!("{uri}: {why}"), Some(json!({ "uri": uri })));
    let (skill, path) = locate(&catalog, &uri)
        .ok_or_else(|| not_found("no skill has this URI. An example: skill://NAME/SKILL.md".into()))?;
    let skill = skill.clone();
    let bytes = if path == "SKILL.md" {
        super::blocking(move || StandardSkill::of(&skill))
            .await?
            .map_err(|error| not_found(explain(&error)))?
            .manifest
    } else {
        let file =
            runtime.open_resource(&skill.id, &path).await.map_err(|error| not_found(explain(&error)))?;
        let read = move || {
            let mut bytes = Vec::new();
            file.take(MAX_RESOURCE_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
        };
        super::blocking(read).await?.map_err(|cause| not_found(cause.to_string()))?
    };
    if bytes.len() as u64 > MAX_RESOURCE_BYTES {
        return Err(ErrorData::invalid_params(format!("{uri} is over 16 MiB. Have a script read it."), None));
    }
    super::blocking(move || contents(&uri, &path, &bytes)).await
}

fn contents(uri: &str, path: &str, bytes: &[u8]) -> Value {
    // A client checks the bytes against a digest, so only exact UTF-8 can go as text.
    let content = match std::str::from_utf8(bytes).ok().filter(|text| suits_json(text)) {
        Some(text) => {
            json!({"uri": uri, "mimeType": media_type(path, true), "text": text})
        }
        None => {
            json!({"uri": uri, "mimeType": media_type(path, false), "blob": base64::prelude::BASE64_STANDARD.encode(bytes)})
        }
    };
    json!({ "contents": [content] })
}

/// JSON takes up to six bytes for a control character, so a large file that is full of them goes in base64.
fn suits_json(text: &str) -> bool {
    let added = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
        ..b' ' => 5,
        _ => 0,
    };
    !text.contains('\0')
        && (text.len() <= PAGE_BYTES || text.bytes().map(added).sum::<usize>() <= text.len() / 3)
}

fn entry(skill: &Skill) -> Result<Value, String> {
    let package = StandardSkill::of(skill).map_err(|error| explain(&error))?;
    let bytes: u64 = package.files.iter().map(|file| file.size).sum();
    if package.files.len() > MAX_SKILL_FILES || bytes > MAX_RESOURCE_BYTES {
        return Err(format!(
            "it has over {MAX_SKILL_FILES} files or 16 MiB, which is the extension's limit. The tools can still use it."
        ));
    }
    let files = package.files.iter().map(|file| json!({"uri": uri(skill, &file.path), "digest": format!("sha256:{}", file.sha256), "size": file.size}));
    let entry = json!({"uri": uri(skill, "SKILL.md"), "frontmatter": package.frontmatter, "resources": files.collect::<Vec<_>>()});
    // One entry that breaks the extension's rules would fail the whole listing.
    let checked: rmcp::model::Skill = super::wire(entry.clone()).map_err(|error| error.message)?;
    checked.validate().map(|()| entry).map_err(|error| error.to_string())
}

pub(super) fn list(catalog: &Catalog, request: Option<PaginatedRequestParams>) -> Reply<Value> {
    page(catalog.search(""), request, "skills", |skill| {
        let note = |why: &String| match format!("skills/list leaves out {}: {}", skill.id, why.escape_debug())
        {
            note if tracing::dispatcher::has_been_set() => tracing::warn!("{note}"),
            note => eprintln!("note: {note}"),
        };
        entry(skill).inspect_err(note).ok()
    })
}

pub(super) fn get(catalog: &Catalog, uri: &str) -> Reply<Value> {
    let found = locate(catalog, uri)
        .filter(|(_, path)| path == "SKILL.md")
        .ok_or_else(|| "No skill has this URI; skills/list gives them.".to_owned());
    found
        .and_then(|(skill, _)| entry(skill))
        .map(|skill| json!({ "skill": skill }))
        .map_err(|why| ErrorData::invalid_params(format!("{uri}: {why}"), None))
}
