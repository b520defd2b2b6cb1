//! What a run could not reach or was not given, and how a person can change that.

use std::collections::BTreeSet;

use skillcell_sandbox::{Block, ConnectionOutcome, Traffic};

use super::Executor;
use super::credentials::Credentials;
use crate::approval::{Asking, Authorized};
use crate::bundle::Bundle;
use crate::environment::Registries;
use crate::error::Result;
use crate::hints;
use crate::plan::Plan;
use crate::records::{Access, RunResult, RunStatus};
use crate::text::{pattern, some_of};

/// How many hosts or secrets one hint or question names.
const MAX_NAMED: usize = 8;
const MAX_NOTES: usize = 20;
/// Chromium calls these at every start, whatever it is told, and does as well without them.
const CALLS_HOME: [&str; 11] = [
    "accounts.google.com",
    "android.clients.google.com",
    "clients2.google.com",
    "content-autofill.googleapis.com",
    "edgedl.me.gvt1.com",
    "mtalk.google.com",
    "optimizationguide-pa.googleapis.com",
    "redirector.gvt1.com",
    "safebrowsing.googleapis.com",
    "update.googleapis.com",
    "www.gstatic.com",
];

/// Programs look for a print server, a display and a sound server here whenever they start.
const DESKTOP_SERVICES: [&str; 3] = ["127.0.0.1:631", "127.0.0.1:4713", "127.0.0.1:6000"];

impl Credentials {
    fn traffic(&self) -> Traffic {
        self.cell_traffic.clone().unwrap_or_else(|| self.egress.proxy.traffic())
    }

    /// What the proxy saw, with any secret in a host's name masked.
    pub fn connections(&self) -> Vec<(String, ConnectionOutcome)> {
        let seen = self.traffic().connections;
        seen.into_iter().map(|(host, outcome)| (self.mask_host(&host), outcome)).collect()
    }

    fn mask_host(&self, host: &str) -> String {
        match host.rsplit_once(':') {
            Some((name, port)) => format!("{}:{port}", self.host_masks.text(name)),
            None => host.into(),
        }
    }
}

/// Lists the blocked hosts, stores a request for them, and puts its own hints before any that the result has.
pub(super) async fn offer_access(
    executor: &Executor,
    authorized: &Authorized<'_>,
    credentials: &Credentials,
    result: &mut RunResult,
) -> Result<()> {
    let (plan, mut hints) = (authorized.plan(), Vec::new());
    let mut wanted = note_connections(credentials, plan, result);
    hints.extend(BTreeSet::from_iter(wanted.iter().filter_map(|host| plan.who.why_not_grant(host))));
    wanted.retain(|host| plan.who.may_grant(host));
    wanted.truncate(MAX_NAMED);
    if !wanted.is_empty() {
        let wanted = with_registries(executor, authorized, Access::of(&wanted, []), result).await;
        hints.push(about_hosts(executor, authorized, &wanted, result).await?);
    }
    if let Some(bundle) = &plan.bundle {
        hints.extend(about_secrets(executor, authorized, bundle, credentials, result).await?);
    }
    // On the loopback, the script may have meant a server of an earlier run.
    let is_explained = |hint: &String| {
        let is_elsewhere = |host: &String| {
            !host.starts_with("127.0.0.1:") && !host.starts_with("localhost:") && !is_routine(host)
        };
        hint == super::hint::NO_NETWORK && result.blocked_hosts.iter().any(is_elsewhere)
    };
    hints.extend(result.hint.take().filter(|hint| !is_explained(hint)));
    result.hint = (!hints.is_empty()).then(|| hints.join(" "));
    Ok(())
}

fn is_routine(host: &str) -> bool {
    DESKTOP_SERVICES.contains(&host) || CALLS_HOME.iter().any(|home| host.starts_with(&format!("{home}:")))
}

/// Whether a program has tried the host by itself. The script may have wanted one that these `texts` name.
fn is_incidental(host: &str, texts: &[String]) -> bool {
    let (name, port) = host.rsplit_once(':').unwrap_or_default();
    let word = if DESKTOP_SERVICES.contains(&host) { port } else { name };
    let is_named = |text: &String| {
        text.split(|c: char| !c.is_alphanumeric() && !".-".contains(c)).any(|own| own == word)
    };
    is_routine(host) && !texts.iter().any(is_named)
}

/// Adds what the proxy saw to the result, and returns the hosts that a grant would open.
fn note_connections(credentials: &Credentials, plan: &Plan, result: &mut RunResult) -> Vec<String> {
    let (mut wanted, Traffic { connections, remarks }) = (Vec::new(), credentials.traffic());
    let has_failed = result.status != RunStatus::Success && !connections.is_empty();
    let texts = if has_failed {
        Vec::from_iter(
            result.args.iter().chain(&result.stdout).chain(&result.stderr).cloned().chain([plan.code()]),
        )
    } else {
        Vec::new()
    };
    for (real_host, outcome) in connections {
        let host = credentials.mask_host(&real_host);
        if matches!(outcome, ConnectionOutcome::Blocked(_)) {
            result.blocked_hosts.push(host.clone());
            if is_incidental(&host, &texts) {
                continue;
            }
        }
        let note = match outcome {
            ConnectionOutcome::Reached => continue,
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
            ConnectionOutcome::Blocked(Block::Ungranted) if host != real_host => {
                format!(
                    "{host} is not granted. Its name holds a secret, so only the user can name it in a grant."
                )
            }
            ConnectionOutcome::Blocked(Block::Ungranted) => {
                wanted.push(host);
                continue;
            }
        };
        if result.notes.len() < MAX_NOTES {
            result.notes.push(note);
        }
    }
    for (host, remark) in remarks.into_iter().take(MAX_NAMED) {
        result.notes.push(format!("{}: {remark}.", credentials.host_masks.text(&host)));
    }
    wanted
}

/// One of the user's registries is of little use without the others, so all are asked for at once.
async fn with_registries(
    executor: &Executor,
    authorized: &Authorized<'_>,
    wanted: Access,
    result: &RunResult,
) -> Access {
    let registries = if authorized.plan().who.is_member() {
        Registries::default()
    } else {
        Registries::of(&executor.host)
    };
    if !result.blocked_hosts.iter().any(|host| registries.includes(host)) {
        return wanted;
    }
    wanted.union(&registries.access().await.without(authorized.access()))
}

async fn about_hosts(
    executor: &Executor,
    authorized: &Authorized<'_>,
    wanted: &Access,
    result: &mut RunResult,
) -> Result<String> {
    let matters = |host: &&String| !is_routine(host) || wanted.hosts.contains(*host);
    let blocked = Vec::from_iter(result.blocked_hosts.iter().filter(matters).cloned());
    let (plan, blocked) = (authorized.plan(), some_of(&blocked, MAX_NAMED));
    let Some(bundle) = &plan.bundle else {
        return Ok(format!(
            "It was kept from {blocked}. Hosts are granted to skills, so a command with no skill reaches none."
        ));
    };
    let who = if plan.who.is_member() {
        "someone with the role approve"
    } else {
        "the user, in their own terminal,"
    };
    let grant = hints::grant(&executor.host, &plan.who, &bundle.skill, plan.own_folder(), wanted);
    let mut hint = format!("It was kept from {blocked}. If it needs that, {who} can allow it with {grant}");
    if result.status != RunStatus::Cancelled {
        let Asking { id, refusal } = executor.authorizer.ask_for_hosts(authorized, wanted).await?;
        hint += &format!(", or by answering {}", hints::request(&executor.host, &plan.who, &id));
        result.request_id = Some(id);
        result.notes.extend(refusal.as_deref().map(hints::declined));
    }
    Ok(hint + "; then run it again.")
}

async fn about_secrets(
    executor: &Executor,
    authorized: &Authorized<'_>,
    bundle: &Bundle,
    credentials: &Credentials,
    result: &RunResult,
) -> Result<Option<String>> {
    if !credentials.withheld.is_empty() {
        return Ok(Some(format!(
            "Only the skill's bundled scripts get `{}`, and only when they are run directly (`skillcell run`, or the tool run_skill_script). A secret that the user binds to a host works in any command.",
            Vec::from_iter(credentials.withheld.iter().cloned()).join("`, `")
        )));
    }
    let (plan, names) = (authorized.plan(), missed_secrets(authorized, bundle, result));
    if names.is_empty() {
        return Ok(None);
    }
    let stored = executor.vault.available_to(&plan.who, &bundle.skill).await?;
    let grant =
        hints::grant(&executor.host, &plan.who, &bundle.skill, plan.own_folder(), &Access::of([], &names));
    let start = format!("It may need the secret {}, which it was not given.", some_of(&names, MAX_NAMED));
    Ok(Some(match names.iter().find(|name| !stored.contains_key(*name)) {
        Some(name) => {
            let set = hints::set_secret(&executor.host, &plan.who, &bundle.skill, name);
            format!("{start} {set} They then grant it with {grant}.")
        }
        None => format!("{start} A person can grant it with {grant}."),
    }))
}

/// The skill's secrets that the run lacked, and that its complaints name or, if it has failed, its code.
fn missed_secrets(authorized: &Authorized<'_>, bundle: &Bundle, result: &RunResult) -> Vec<String> {
    let plan = authorized.plan();
    let absent = plan.unless_set(&(&bundle.secret_names() - &authorized.access().secrets));
    if absent.is_empty() {
        return Vec::new();
    }
    let texts = if result.status == RunStatus::Success {
        // Some scripts complain, and exit with 0.
        let complaint = pattern!(
            r"(?i)\b(not (set|found|defined|configured)|unset|missing|required|error|please|must)\b"
        );
        let lines = [&result.stderr, &result.stdout]
            .into_iter()
            .flatten()
            .flat_map(|text| text.lines().rev().take(40));
        vec![Vec::from_iter(lines.filter(|line| line.len() < 1000 && complaint.is_match(line))).join("\n")]
    } else {
        result.stderr.iter().chain(&result.stdout).cloned().chain([plan.code()]).collect()
    };
    let named_in = |text: &str| {
        Vec::from_iter(absent.iter().filter(|name| text.contains(*name)).take(MAX_NAMED).cloned())
    };
    texts.iter().map(|text| named_in(text)).find(|names| !names.is_empty()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::is_incidental;

    #[test]
    fn a_host_that_programs_try_by_themselves_is_blamed_only_if_the_script_names_it() {
        let texts = ["open https://accounts.google.com/ and print on :631 within 60000 ms".into()];
        let hosts = [
            "accounts.google.com:443",
            "update.googleapis.com:80",
            "127.0.0.1:631",
            "127.0.0.1:6000",
            "a.test:443",
        ];
        assert_eq!(hosts.map(|host| is_incidental(host, &texts)), [false, true, false, true, false]);
    }
}
