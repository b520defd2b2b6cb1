//! `secret`.

use std::io::{self, IsTerminal, Read};

use serde_json::json;
use skillcell::{Error, ErrorCode, Result, Runtime, Secret};
use skillcell_format::printable_line;

use crate::args;
use crate::display::{Display, note, table, when};

/// Shorter values are likely to turn up in ordinary output, where they are masked too.
const SHORT_BYTES: usize = 8;

pub async fn manage(runtime: &Runtime, command: args::Secret, display: Display) -> Result<()> {
    match command {
        args::Secret::Set { name, value, .. } if !value.is_empty() || name.contains('=') => {
            Err(unusable("other programs can see arguments, so a value is never taken as one"))
        }
        args::Secret::Set { name, skill, host, unbound, .. } => {
            let value = read_value(&name)?;
            let is_short = value.len() < SHORT_BYTES;
            let secret = skill.iter().fold(Secret::new(name, value), Secret::skill);
            let secret = if unbound { secret.unbound() } else { secret };
            let stored = runtime.set_secret(host.into_iter().fold(secret, Secret::host)).await?;
            display.show(&json!({ "secret": stored }), || match stored.hosts.join(", ") {
                hosts if hosts.is_empty() => {
                    format!("Stored {}. Bundled scripts that are granted it see its value.\n", stored.name)
                }
                hosts => format!(
                    "Stored {}. It stays out of the sandbox, and goes only to {hosts}.\n",
                    stored.name
                ),
            })?;
            if !display.json {
                let hosts: String = stored.hosts.iter().map(|host| format!(" --host '{host}'")).collect();
                let skill = skill.as_deref().unwrap_or("SKILL");
                note(
                    "hint",
                    &format!(
                        "Unless it is granted or configured already: `skillcell approve {skill} --secret {}{hosts}`.",
                        stored.name
                    ),
                );
                if is_short {
                    note(
                        "warning",
                        "The value is short. Wherever the same text appears in a script's output, it is masked.",
                    );
                }
            }
            Ok(())
        }
        args::Secret::List => {
            let secrets = runtime.secrets().await?;
            display.show(&json!({ "secrets": secrets }), || {
                let rows = secrets.iter().map(|secret| {
                    let skill = secret.skill_name.as_deref().unwrap_or("(any)").into();
                    [
                        secret.name.clone(),
                        skill,
                        when(secret.set_at),
                        secret.key_source.clone(),
                        secret.hosts.join(", "),
                    ]
                });
                let head = ["NAME", "SKILL", "SET", "KEY IN", "BOUND TO"].map(String::from);
                if secrets.is_empty() {
                    "No secrets.\n".into()
                } else {
                    table([head].into_iter().chain(rows), false)
                }
            })
        }
        args::Secret::Rm { name, skill } => {
            let removed = runtime.remove_secret(&name, skill.as_deref()).await?;
            display.show(&json!({ "removed": removed }), || format!("Removed {}.\n", removed.name))
        }
    }
}

fn unusable(problem: impl std::fmt::Display) -> Error {
    let hint = "Type it at the prompt of `skillcell secret set NAME`, or pipe it in.";
    Error::new(ErrorCode::InvalidArguments, format!("The secret was not stored: {problem}."), hint)
}

/// Without the line end that `echo` or an editor adds.
fn read_value(name: &str) -> Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password(format!("Value of {} (hidden): ", printable_line(name)))
            .map_err(unusable);
    }
    let mut value = String::new();
    io::stdin().take(1 << 20).read_to_string(&mut value).map_err(unusable)?;
    Ok(value.trim_end_matches(['\r', '\n']).into())
}
