//! The `secret` commands, which store, list and remove secrets.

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
            set(runtime, name, skill, host, unbound, display).await
        }
        args::Secret::List => list(runtime, display).await,
        args::Secret::Rm { name, skill } => {
            let removed = runtime.remove_secret(&name, skill.as_deref()).await?;
            display.show(&json!({ "removed": removed }), || format!("Removed {}.\n", removed.name))
        }
    }
}

async fn set(
    runtime: &Runtime,
    name: String,
    skill: Option<String>,
    hosts: Vec<String>,
    unbound: bool,
    display: Display,
) -> Result<()> {
    let value = read_value(&name)?;
    let is_short = value.len() < SHORT_BYTES;
    let mut secret = Secret::new(name, value);
    if let Some(skill) = &skill {
        secret = secret.skill(skill);
    }
    if unbound {
        secret = secret.unbound();
    }
    let stored = runtime.set_secret(hosts.into_iter().fold(secret, Secret::host)).await?;
    let (name, hosts) = (&stored.name, &stored.hosts);
    display.show(&json!({ "secret": stored }), || {
        if hosts.is_empty() {
            format!("Stored {name}. Bundled scripts that are granted it see its value.\n")
        } else {
            format!("Stored {name}. It stays out of the sandbox, and goes only to {}.\n", hosts.join(", "))
        }
    })?;
    if display.json {
        return Ok(());
    }
    let hosts: String = hosts.iter().map(|host| format!(" --host '{host}'")).collect();
    let approve = format!("skillcell approve {} --secret {name}{hosts}", skill.as_deref().unwrap_or("SKILL"));
    note("hint", &format!("Unless it is granted or configured already: `{approve}`."));
    if is_short {
        note(
            "warning",
            "The value is short. Wherever the same text appears in a script's output, it is masked.",
        );
    }
    Ok(())
}

async fn list(runtime: &Runtime, display: Display) -> Result<()> {
    let secrets = runtime.secrets().await?;
    display.show(&json!({ "secrets": secrets }), || {
        if secrets.is_empty() {
            return "No secrets.\n".into();
        }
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
        table([head].into_iter().chain(rows), false)
    })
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
