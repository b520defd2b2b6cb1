//! The credential plugin of a kubeconfig, which the client would look for on the raw `PATH`.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::process::Command;

use kube::config::{AuthInfo, ExecConfig};
use skillcell_sandbox::Error;

/// Gives the command that safely starts a program outside a sandbox.
pub(super) type Program = dyn Fn(&str) -> io::Result<Command> + Send + Sync;

/// Has the client start the plugin as `program` would.
pub(super) fn resolve(user: &mut AuthInfo, program: &Program) -> Result<(), Error> {
    let find = |name: &str| {
        program(name).map_err(|cause| {
            Error::new(
                format!("the cluster's credential plugin `{name}` cannot be started: {cause}"),
                "Install it outside the project, or correct the kubeconfig.",
            )
        })
    };
    if let Some(exec) = &mut user.exec
        && let Some(name) = &exec.command
    {
        start_as(&find(name)?, exec);
    }
    if let Some(path) = user.auth_provider.as_mut().and_then(|provider| provider.config.get_mut("cmd-path")) {
        *path = text(find(path)?.get_program());
    }
    Ok(())
}

fn start_as(command: &Command, exec: &mut ExecConfig) {
    // The client has no setting for the working folder.
    let start = ["-c".into(), r#"cd / && exec "$0" "$@""#.into(), text(command.get_program())];
    exec.command = Some("/bin/sh".into());
    exec.args.get_or_insert_default().splice(..0, start);
    let variables = exec.env.get_or_insert_default();
    for (name, value) in command.get_envs() {
        let name = text(name);
        if variables.iter().any(|own| own.get("name") == Some(&name)) {
            continue;
        }
        match value {
            Some(value) => {
                variables.push(HashMap::from([("name".into(), name), ("value".into(), text(value))]))
            }
            None => exec.drop_env.get_or_insert_default().push(name),
        }
    }
}

fn text(word: &OsStr) -> String {
    word.to_string_lossy().into_owned()
}
