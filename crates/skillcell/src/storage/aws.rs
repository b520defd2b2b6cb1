//! The settings for S3, from the variables and the profile that AWS's own tools read.

use std::collections::BTreeMap;

use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;

/// Those that mean the same in a profile, where some lack the `aws_`.
const IN_A_PROFILE: [&str; 6] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "region",
    "endpoint_url",
    "ca_bundle",
];

/// By the names of their variables, in lower case. A variable wins over the profile that `AWS_PROFILE` names.
pub(super) fn settings(host: &Host) -> Result<BTreeMap<String, String>> {
    let mut settings =
        host.variable("AWS_PROFILE").map(|name| profile(host, name)).transpose()?.unwrap_or_default();
    let variables = host.variables.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    settings.extend(
        variables
            .filter(|(name, _)| name.starts_with("AWS_"))
            .map(|(name, value)| (name.to_lowercase(), value.into())),
    );
    Ok(settings)
}

fn profile(host: &Host, name: &str) -> Result<BTreeMap<String, String>> {
    let in_config = if name == "default" { name.into() } else { format!("profile {name}") };
    let mut found = section(host, host.variable("AWS_CONFIG_FILE").unwrap_or("~/.aws/config"), &in_config);
    found.extend(section(
        host,
        host.variable("AWS_SHARED_CREDENTIALS_FILE").unwrap_or("~/.aws/credentials"),
        name,
    ));
    if host.variable("AWS_ACCESS_KEY_ID").is_some() {
        found.retain(|key, _| !IN_A_PROFILE[..3].contains(&&**key));
    } else if !found.contains_key("aws_access_key_id") || found.contains_key("role_arn") {
        return Err(Error::new(
            ErrorCode::InvalidConfig,
            format!("AWS_PROFILE names `{name}`, which has no keys of its own in ~/.aws."),
            "For a profile with single sign-on or a role, set the variables that `aws configure export-credentials --format env` prints. \
             For the role of a pod or a machine, unset AWS_PROFILE.",
        ));
    }
    found.retain(|key, _| IN_A_PROFILE.contains(&&**key));
    Ok(found
        .into_iter()
        .map(|(key, value)| (format!("aws_{}", key.trim_start_matches("aws_")), value))
        .collect())
}

fn section(host: &Host, file: &str, name: &str) -> BTreeMap<String, String> {
    let file = ini::Ini::load_from_file_noescape(host.expand(file.as_ref(), &host.cwd)).unwrap_or_default();
    let entries = file.section(Some(name)).into_iter().flat_map(ini::Properties::iter);
    entries.map(|(key, value)| (key.to_lowercase(), value.into())).collect()
}
