//! The `approve` and `approvals` commands, which give, list and revoke grants.

use serde_json::json;
use skillcell::{Access, Answer, Grant, GrantPlace, Result, Runtime};

use crate::args::{Approvals, Approve};
use crate::display::{Display, table, when};

const NO_SKILL: &str = "(no skill)";

pub async fn approve(runtime: &Runtime, approve: Approve, display: Display) -> Result<()> {
    let place = if approve.anywhere { GrantPlace::Anywhere } else { GrantPlace::Folder(".".into()) };
    let access = access_in(&approve);
    let approved = match &approve.request {
        Some(id) => {
            runtime
                .answer_request(
                    id,
                    if approve.once { Answer::Once } else { Answer::AlwaysWithOffer }(String::new()),
                )
                .await?
        }
        None => runtime.grant(&approve.skill.unwrap_or_default(), place, access).await?,
    };
    let covers = match (approve.once, approve.anywhere) {
        (true, _) => "This exact request can run once.".into(),
        (_, true) => "A grant covers any command with this skill until it changes, in every folder.".into(),
        _ => approved.grant_covers(),
    };
    display.show(&json!({ "approved": true, "request": approved, "covers": covers }), || {
        format!("Approved:\n{approved}{covers}\n")
    })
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
                        grant.place.clone(),
                        opened_by(grant),
                    ]
                });
                let head = ["SKILL", "DIGEST", "GRANTED", "WHERE", "ACCESS AND PACKAGES"].map(String::from);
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
