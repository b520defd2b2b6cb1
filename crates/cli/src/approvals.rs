//! The `approve` and `approvals` commands, which give, list and revoke grants.

use serde_json::json;
use skillcell::internal::covered_by;
use skillcell::{Access, Answer, ApprovalRequest, Grant, GrantPlace, GrantTerms, Result, Runtime};

use crate::args::{Approvals, Approve};
use crate::display::{Display, table, when};

pub const ONCE: &str = "This exact request can run once.";
const NO_SKILL: &str = "(no skill)";

pub async fn approve(runtime: &Runtime, approve: Approve, display: Display) -> Result<()> {
    let terms = terms(approve.expires_in);
    let approved = match &approve.request {
        Some(id) => {
            let answer = if approve.once { Answer::Once } else { Answer::AlwaysWithOffer }(String::new());
            vec![runtime.answer_request_with(id, answer, terms.clone()).await?]
        }
        None => grant_each(runtime, &approve, &terms).await?,
    };
    let covers =
        |request| if approve.once { ONCE.into() } else { covered_by(request, &terms, approve.anywhere) };
    let first = approved.first();
    let summary =
        json!({ "approved": true, "request": first, "covers": first.map(covers), "requests": approved });
    display.show(&summary, || {
        Vec::from_iter(approved.iter().map(|request| format!("Approved:\n{request}{}\n", covers(request))))
            .join("\n")
    })
}

pub fn terms(seconds: Option<u32>) -> GrantTerms {
    seconds.into_iter().fold(GrantTerms::default(), GrantTerms::expires_in_seconds)
}

/// One wrong name leaves all of them as they were. After any other failure, the message says which have their grants.
async fn grant_each(
    runtime: &Runtime,
    approve: &Approve,
    terms: &GrantTerms,
) -> Result<Vec<ApprovalRequest>> {
    if approve.skill.len() > 1 {
        let catalog = runtime.catalog().await;
        approve.skill.iter().try_for_each(|skill| catalog.find(skill).map(drop))?;
    }
    let place = if approve.anywhere { GrantPlace::Anywhere } else { GrantPlace::Folder(".".into()) };
    let mut granted = Vec::new();
    for skill in &approve.skill {
        match runtime.grant_with(skill, place.clone(), access_in(approve), terms.clone()).await {
            Ok(request) => granted.push(request),
            Err(mut error) => {
                if !granted.is_empty() {
                    error.message +=
                        &format!(" Only `{}` got a grant.", approve.skill[..granted.len()].join("`, `"));
                }
                return Err(error);
            }
        }
    }
    Ok(granted)
}

fn access_in(approve: &Approve) -> Access {
    let mut access = if approve.publish { Access::default().publish() } else { Access::default() };
    access = approve.host.iter().fold(access, Access::host);
    access = approve.secret.iter().fold(access, Access::secret);
    access = approve.read.iter().fold(access, Access::read);
    approve.write.iter().fold(access, Access::write)
}

fn opened_by(grant: &Grant) -> String {
    let mut opened = [&grant.hosts[..], &grant.secrets].concat();
    opened.extend(grant.publish.then(|| "publish".into()));
    opened.extend(grant.read.iter().map(|path| format!("read {path}")));
    opened.extend(grant.write.iter().map(|path| format!("write {path}")));
    [&opened[..], &grant.packages].concat().join(", ")
}

pub async fn manage(runtime: &Runtime, command: Approvals, display: Display) -> Result<()> {
    match command {
        Approvals::List => {
            let approvals = runtime.approvals().await?;
            display.show(&approvals, || {
                let rows = approvals.grants.iter().map(|grant| {
                    let digest = grant.digest.as_deref().unwrap_or_default().chars().take(15).collect();
                    [
                        grant.skill_name.as_deref().unwrap_or(NO_SKILL).into(),
                        digest,
                        when(grant.granted_at),
                        grant.expires_at.map_or("never".into(), when),
                        grant.place.clone(),
                        opened_by(grant),
                    ]
                });
                let head = ["SKILL", "DIGEST", "GRANTED", "EXPIRES", "WHERE", "ACCESS AND PACKAGES"]
                    .map(String::from);
                let mut text = if approvals.grants.is_empty() {
                    "No grants.\n".into()
                } else {
                    table([head].into_iter().chain(rows), true)
                };
                for pending in &approvals.pending {
                    let state = if pending.approved_once { "is approved for one run" } else { "is waiting" };
                    text += &format!(
                        "\nRequest {} {state}, and expires {}:\n{}",
                        pending.request_id,
                        when(pending.expires_at),
                        pending.request
                    );
                }
                text
            })
        }
        Approvals::Revoke { skill, .. } => {
            let revoked = match skill {
                Some(skill) => runtime.revoke(&skill).await?,
                None => runtime.revoke_commands().await?,
            };
            display.show(&json!({ "revoked": revoked }), || format!("Grants revoked: {}.\n", revoked.len()))
        }
    }
}
