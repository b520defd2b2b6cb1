//! Reads what uv or npm said when it failed, and names the next step.

use crate::text::pattern;

const OTHERWISE: &str =
    "Check the network, and the index, proxy and certificate settings of pip, uv or npm; then run it again.";

/// For packages that cannot be resolved, if the cause is in the user's indexes.
pub(super) fn on_resolving(said: &str) -> Option<String> {
    if let Some(found) =
        pattern!(r"`([^`]+)` was found on (\S+), but not at the requested version").captures(said)
    {
        return Some(format!(
            "Only {} was searched for `{}`, as it is the first of your indexes to have that name. pip would look in all of them, \
             where a stranger's package could win. If you trust them all, set `index-strategy = \"unsafe-best-match\"` in your uv.toml.",
            &found[2], &found[1]
        ));
    }
    is_refused(said).then(|| on_fetching(said))
}

fn is_refused(said: &str) -> bool {
    pattern!(r"401 Unauthorized|403 Forbidden|code (E401|E403|ENEEDAUTH)|HTTP Error 40[13]").is_match(said)
}

/// For a tool that could not finish.
pub(super) fn on_fetching(said: &str) -> String {
    let server = pattern!(r"https?://[^\s/`)]+").find(said).map_or("The index", |found| found.as_str());
    if is_refused(said) {
        format!(
            "{server} refused your credentials, or got none. Give them with `uv auth login`, in .netrc or in the index's address; \
             for npm, in .npmrc. A keyring is not asked."
        )
    } else if pattern!(
        r"(?i)invalid peer certificate|UnknownIssuer|CERT_|self.signed cert|UNABLE_TO_(GET|VERIFY)"
    )
    .is_match(said)
    {
        format!(
            "The certificate of {server} is not trusted. Name your company's authority in SSL_CERT_FILE or pip's `cert`; \
             for npm, in `cafile` or NODE_EXTRA_CA_CERTS."
        )
    } else if said.contains("Failed to fetch") {
        format!(
            "{server} does not answer. Check the network and your proxy. If it is an extra index, you can take it out of your uv or pip \
             settings: pip would pass over it, and uv does not, whatever its `index-strategy`, since another index could have a stranger's package."
        )
    } else if pattern!("code (ECONN[A-Z]+|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|ENETUNREACH)").is_match(said) {
        format!(
            "{server} does not answer. Check the network, and `registry` and `https-proxy` in your .npmrc."
        )
    } else if said.contains("unexpected argument") {
        "That uv is too old. Upgrade it; for a remote sandbox, run `skillcell image build`.".into()
    } else {
        OTHERWISE.into()
    }
}
