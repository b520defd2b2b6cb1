//! Limits on what a tenant may store that its requests then load: grants, secrets, rules and the list of its skills.
//! They refuse only additions, so what is stored already keeps working.

use crate::error::{Error, ErrorCode, Result};

/// Of the names of the packages, hosts and secrets in one grant, and in all.
const MAX_GRANT_BYTES: i64 = 64 << 10;
const MAX_GRANTS_BYTES: i64 = 8 << 20;
const MAX_SECRET_HOSTS: usize = 100;
const MAX_RUN_SECRETS: usize = 100;
const MAX_RUN_SECRET_BYTES: usize = 512 << 10;
const MAX_RULES: usize = 2000;
const MAX_RULE_BYTES: usize = 512;
/// A rule is tried once for each colon in it.
const MAX_RULE_COLONS: usize = 8;
const MAX_VERSIONS: usize = 20_000;
const MAX_CATALOG_BYTES: usize = 16 << 20;
/// What a skill's entry takes besides its texts.
const ENTRY_BYTES: usize = 1024;

fn exceeded(message: String, hint: &str) -> Result<()> {
    Err(Error::new(ErrorCode::QuotaExceeded, message, hint))
}

fn too_large(message: String, hint: &str) -> Result<()> {
    Err(Error::new(ErrorCode::TooLarge, message, hint))
}

/// `own` is how large a grant would be once it is stored, and `all` how large the tenant's grants would be together.
pub(crate) fn check_grant(own: i64, all: i64) -> Result<()> {
    if own > MAX_GRANT_BYTES {
        let message = format!(
            "The grant would name over {} KiB of packages, hosts and secrets.",
            MAX_GRANT_BYTES >> 10
        );
        return too_large(message, "Name hosts as `*.name`, or revoke the grant and give it anew.");
    }
    if all > MAX_GRANTS_BYTES {
        let message = format!("The tenant's grants would take over {} MiB.", MAX_GRANTS_BYTES >> 20);
        return exceeded(message, "Revoke those that are no longer needed.");
    }
    Ok(())
}

pub(crate) fn check_secret_hosts(hosts: &[String]) -> Result<()> {
    if hosts.len() > MAX_SECRET_HOSTS || hosts.iter().any(|host| host.len() > 300) {
        let message =
            format!("A secret can be bound to at most {MAX_SECRET_HOSTS} hosts, each of a usual length.");
        return too_large(message, "Name hosts as `*.name`.");
    }
    Ok(())
}

/// Each secret of a run is searched for in all its output, in several encodings.
pub(crate) fn check_run_secrets(count: usize, bytes: usize) -> Result<()> {
    if count > MAX_RUN_SECRETS || bytes > MAX_RUN_SECRET_BYTES {
        let message = format!(
            "A run can have at most {MAX_RUN_SECRETS} secrets, of {} KiB together.",
            MAX_RUN_SECRET_BYTES >> 10
        );
        return too_large(message, "Revoke the skill's grant, and give it one with fewer secrets.");
    }
    Ok(())
}

pub(crate) fn check_rules<'a>(mut rules: impl ExactSizeIterator<Item = &'a String>) -> Result<()> {
    let is_long = |rule: &String| rule.len() > MAX_RULE_BYTES || rule.matches(':').count() > MAX_RULE_COLONS;
    if rules.len() > MAX_RULES || rules.any(is_long) {
        let message = format!(
            "A policy can have {MAX_RULES} rules, each of at most {MAX_RULE_BYTES} bytes and {MAX_RULE_COLONS} colons."
        );
        return too_large(message, "Let `default` stand for the most common case.");
    }
    Ok(())
}

/// Before a tenant that has this many `versions` stores another. `others` has the bytes of text in the catalog entry of
/// each of its other skills.
pub(crate) fn check_upload(versions: usize, others: impl Iterator<Item = usize>) -> Result<()> {
    if versions >= MAX_VERSIONS {
        let message = format!("The tenant has {MAX_VERSIONS} versions of skills already.");
        return exceeded(message, "Delete a skill, which removes all its versions.");
    }
    if others.map(|bytes| ENTRY_BYTES + bytes).sum::<usize>() > MAX_CATALOG_BYTES {
        let message =
            format!("The list of the tenant's skills takes {} MiB already.", MAX_CATALOG_BYTES >> 20);
        return exceeded(message, "Delete skills, or shorten their descriptions.");
    }
    Ok(())
}
