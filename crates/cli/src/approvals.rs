//! The `approve` and `approvals` commands, which give, list and revoke grants.

use serde_json::json;
use skillcell::{Access, Answer, GrantPlace, Result, Runtime};

use crate::args::{Approvals, Approve};
use crate::display::{Display, table, when};

const NO_SKILL: &str = "(no skill)";

pub async fn approve(runtime: &Runtime, approve: Approve, display: Display) -> Result<()> {
    let place = if approve.anywhere { GrantPlace::Anywhere } else { GrantPlace::Folder(".".into()) };
    let access =
        approve.secret.iter().fold(approve.host.iter().fold(Access::default(), Access::host), Access::secret);
    let approved = match &approve.request {
        Some(id) => {
            runtime
                .answer_request(id, if approve.once { Answer::Once } else { Answer::Always }(String::new()))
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
                        [&grant.hosts[..], &grant.secrets, &grant.packages].concat().join(", "),
                    ]
                });
                let head =
                    ["SKILL", "DIGEST", "GRANTED", "WHERE", "HOSTS, SECRETS AND PACKAGES"].map(String::from);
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
