//! What a run could not reach or was not given, and how a person can change that.

use skillcell_sandbox::{Block, ConnectionOutcome};

use super::supplies::Supplies;
use super::{Action, RunResult, RunStatus};
use crate::access::Access;
use crate::approval::{Authorized, ask_for_hosts};
use crate::bundle::Bundle;
use crate::error::Result;
use crate::runtime::Runtime;
use crate::text::some_of;

/// How many hosts or secrets one hint or question names.
const MAX_NAMED: usize = 8;
/// Chromium calls these at every start, whatever it is told, and does as well without them.
const CALLS_HOME: [&str; 5] = [
    "accounts.google.com",
    "clients2.google.com",
    "redirector.gvt1.com",
    "update.googleapis.com",
    "www.gstatic.com",
];

impl Supplies {
    pub fn connections(&self) -> Vec<(String, ConnectionOutcome)> {
        let mask = |(host, fate): (String, ConnectionOutcome)| match host.rsplit_once(':') {
            Some((name, port)) => (format!("{}:{port}", self.host_masks.text(name)), fate),
            None => (host, fate),
        };
        self.egress.proxy.connections().into_iter().map(mask).collect()
    }
}

/// Puts its own hints before any that the result has.
pub(super) async fn explain(
    runtime: &Runtime,
    authorized: &Authorized<'_>,
    supplies: &Supplies,
    result: &mut RunResult,
) -> Result<()> {
    let (mut hints, mut wanted) = (Vec::new(), Vec::new());
    for (host, fate) in supplies.connections() {
        result.blocked_hosts.extend(matches!(fate, ConnectionOutcome::Blocked(_)).then(|| host.clone()));
        let note = match fate {
            ConnectionOutcome::Reached => continue,
            ConnectionOutcome::Blocked(_)
                if result.status == RunStatus::Success
                    && CALLS_HOME.iter().any(|home| host.starts_with(&format!("{home}:"))) =>
            {
                continue;
            }
            ConnectionOutcome::Failed(cause) => {
                format!("{host} is granted, but could not be reached: {cause}.")
            }
            ConnectionOutcome::Blocked(Block::Forbidden) => {
                format!("{host} is or leads to a link-local or metadata address, which can never be granted.")
            }
            ConnectionOutcome::Blocked(Block::Private(address)) => {
                wanted.push(address.to_string());
                format!("{host} leads to {address}, a private address, which needs a grant of its own.")
            }
            ConnectionOutcome::Blocked(Block::Ungranted) => {
                wanted.push(host);
                continue;
            }
        };
        result.notes.extend((result.notes.len() < 20).then_some(note));
    }
    let remarks = supplies.egress.proxy.remarks().into_iter().take(MAX_NAMED);
    result
        .notes
        .extend(remarks.map(|(host, remark)| format!("{}: {remark}.", supplies.host_masks.text(&host))));
    if wanted.iter().any(|host| !runtime.may_grant(host)) {
        hints.push("Only the operator's configuration opens a private or loopback address.".into());
        wanted.retain(|host| runtime.may_grant(host));
    }
    wanted.truncate(MAX_NAMED);
    let who = if runtime.tenant.is_some() {
        "someone with the role approve"
    } else {
        "the user, in their own terminal,"
    };
    let blocked = some_of(&result.blocked_hosts, MAX_NAMED);
    match &authorized.plan().bundle {
        Some(bundle) if !wanted.is_empty() => {
            let wanted = Access::of(&wanted, []);
            let mut hint = format!(
                "It was kept from {blocked}. If it needs that, {} can allow it with {}",
                who,
                runtime.how_to_grant(authorized.plan(), bundle, &wanted)
            );
            if result.status != RunStatus::Cancelled {
                let id = ask_for_hosts(runtime, authorized, &wanted).await?;
                hint += &format!(", or by approving the request {id}");
                result.request_id = Some(id);
            }
            hints.push(hint + "; then run it again.");
        }
        None if !wanted.is_empty() => {
            hints.push(format!("It was kept from {blocked}. Hosts are granted to skills, so a command with no skill reaches none."));
        }
        _ => {}
    }
    if let Some(bundle) = &authorized.plan().bundle {
        hints.extend(about_secrets(runtime, authorized, bundle, supplies, result).await?);
    }
    hints.extend(result.hint.take().filter(|hint| blocked.is_empty() || hint != super::hint::NO_NETWORK));
    result.hint = (!hints.is_empty()).then(|| hints.join(" "));
    Ok(())
}

async fn about_secrets(
    runtime: &Runtime,
    authorized: &Authorized<'_>,
    bundle: &Bundle,
    supplies: &Supplies,
    result: &RunResult,
) -> Result<Option<String>> {
    let plan = authorized.plan();
    if !supplies.withheld.is_empty() {
        return Ok(Some(format!(
            "Only the skill's bundled scripts get `{}`, and only when they are run directly (`skillcell run`, or the tool run_skill_script). A secret that the user binds to a host works in any command.",
            Vec::from_iter(supplies.withheld.iter().cloned()).join("`, `")
        )));
    }
    let absent = plan.unless_set(&(&bundle.secret_names() - &authorized.access().secrets));
    if absent.is_empty() {
        return Ok(None);
    }
    let code = match &plan.action {
        Action::Bundled { script, .. } => String::from_utf8_lossy(
            &bundle.snapshot.read(script, crate::plan::MAX_SCRIPT_BYTES).unwrap_or_default(),
        )
        .into_owned(),
        Action::Workspace { text, .. } | Action::Command { line: text, .. } => text.clone(),
        Action::Prepare => String::new(),
    };
    let texts = [
        result.stderr.as_deref(),
        result.stdout.as_deref().filter(|_| result.status != RunStatus::Success),
        Some(&code),
    ];
    let named_in = |text: &str| {
        Some(absent.iter().filter(|name| text.contains(*name)).take(MAX_NAMED).collect::<Vec<_>>())
            .filter(|names| !names.is_empty())
    };
    let Some(names) = texts.into_iter().flatten().find_map(named_in) else { return Ok(None) };
    let stored = runtime.secrets_for(&bundle.skill).await?;
    let grant = runtime.how_to_grant(plan, bundle, &Access::of([], names.iter().copied()));
    let start = format!("It may need the secret {}, which it was not given.", some_of(&names, MAX_NAMED));
    Ok(Some(match names.iter().find(|name| !stored.contains_key(**name)) {
        Some(name) => {
            format!("{start} {} They then grant it with {grant}.", runtime.how_to_set(&bundle.skill, name))
        }
        None => format!("{start} A person can grant it with {grant}."),
    }))
}
