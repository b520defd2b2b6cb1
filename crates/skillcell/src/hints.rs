//! Tells a person how to give a run what it lacks: by a command at their terminal, or on a server by a request.

use std::path::Path;

use serde_json::json;

use crate::catalog::Skill;
use crate::host::Host;
use crate::principal::Principal;
use crate::records::Access;
use crate::text::quote;

pub(crate) fn set_secret(host: &Host, who: &Principal, skill: &Skill, name: &str) -> String {
    if who.is_member() {
        return format!("The user or an admin can set it with `PUT /v1/secrets/{name}`.");
    }
    format!(
        "The user can set it in their own terminal with `{}{} secret set {name} --skill {}`; adding `--host HOST` keeps it out of the sandbox.",
        host.command(),
        host.options,
        quote(skill.handle())
    )
}

/// What adds `access` to the skill's grant for a folder, or with none for managed workspaces.
pub(crate) fn grant(
    host: &Host,
    who: &Principal,
    skill: &Skill,
    folder: Option<&Path>,
    access: &Access,
) -> String {
    if who.is_member() {
        let body = json!({"skill": skill.id, "hosts": access.hosts, "secrets": access.secrets});
        return format!("`POST /v1/grants` and `{body}`");
    }
    let place = folder.map(|folder| format!(" (in {})", folder.display())).unwrap_or_default();
    format!(
        "`{}{} approve {}{}`{place}",
        host.command(),
        host.options,
        quote(skill.handle()),
        access.options()
    )
}

/// For the pending request `id`, whose approval would newly open `access`.
pub(crate) fn approve(host: &Host, who: &Principal, id: &str, access: Access) -> String {
    let how = if who.is_member() {
        format!(
            "Someone with the role `approve` can approve it in the console, or with `POST /v1/approvals/{id}`. `GET /v1/approvals/{id}/answer?wait_seconds=60` waits for that."
        )
    } else {
        format!(
            "The user can read and answer it in their own terminal with `{} review {id}`.",
            host.command()
        )
    };
    let opened =
        Vec::from_iter(access.hosts.into_iter().chain(access.secrets).chain(access.local.in_words()))
            .join(", ");
    let opens = if opened.is_empty() { opened } else { format!(" That gives it {opened}.") };
    format!("{how}{opens} Then run it again.")
}

/// Names a pending request, with the way to it.
pub(crate) fn request(host: &Host, who: &Principal, id: &str) -> String {
    if who.is_member() { format!("the request {id}") } else { format!("`{} review {id}`", host.command()) }
}

/// For a request that is made again after a person said no.
pub(crate) fn declined(reason: &str) -> String {
    format!("A person has just declined this same request, so do not try another way. Their reason: {reason}")
}
