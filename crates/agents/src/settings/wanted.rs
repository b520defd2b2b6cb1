//! What each client's files must hold for it to be connected.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::edit::Edit;
use super::files::Files;
use super::places::{Level, Machine, Places};
use crate::hook::USERS_OWN;
use crate::{Client, Result};

const WHY_FORBIDDEN: &str = "Only the user may do this. Ask them to run it in a terminal of their own.";
/// Codex gives a server only the variables that its entry names.
const PASSED_BY_CODEX: &str = "ALL_PROXY CONDARC CONDA_CHANNEL_ALIAS CONDA_EXE CONDA_PREFIX CONTAINER_HOST
    CURL_CA_BUNDLE DBUS_SESSION_BUS_ADDRESS DOCKER_CONFIG DOCKER_CONTEXT DOCKER_HOST HTTPS_PROXY HTTP_PROXY
    MAMBARC NETRC NODE_EXTRA_CA_CERTS NO_PROXY NPM_CONFIG_REGISTRY NPM_CONFIG_USERCONFIG PIP_CERT
    PIP_CONFIG_FILE PIP_EXTRA_INDEX_URL PIP_INDEX_URL REQUESTS_CA_BUNDLE SKILLCELL_HOME SKILLCELL_LOG
    SKILLCELL_PATH SKILLCELL_SECRET_KEY SSL_CERT_DIR SSL_CERT_FILE TZ UV_CONFIG_FILE UV_DEFAULT_INDEX
    UV_EXTRA_INDEX_URL UV_INDEX UV_INDEX_URL XDG_CACHE_HOME XDG_CONFIG_DIRS XDG_CONFIG_HOME XDG_DATA_HOME
    XDG_RUNTIME_DIR XDG_STATE_HOME all_proxy http_proxy https_proxy no_proxy npm_config_registry
    npm_config_userconfig";
/// So are any others that start like this, and are set when it is connected.
const PASSED_PREFIXES: [&str; 7] =
    ["CONDA_SSL", "E2B_", "MAMBA_", "NPM_CONFIG_", "PIP_", "SKILLCELL_", "UV_"];

/// `owns_server` says that the entry of the server, if there is one, is not the user's own work.
pub(super) fn edits(
    machine: &Machine,
    client: Client,
    level: Level,
    owns_server: bool,
    files: &mut Files,
) -> Result<Vec<Edit>> {
    let places = machine.places(client, level);
    files.check_readable_by(client, &places.servers)?;
    files.check_readable_by(client, &places.hooks)?;
    // The user may have given it a time limit.
    let ours = hook(machine, client);
    let hook = installed_hook(client, &places.hooks, files)?
        .filter(|entry| command_of(entry) == command_of(&ours))
        .unwrap_or(ours);
    let mut edits = server(machine, client, &places.servers, owns_server, files)?;
    edits.extend(rules(client, &places));
    edits.push(Edit::push(&places.hooks, &client.hook_keys(), hook.clone()));
    if client == Client::Codex {
        edits.push(trust(machine, &places.hooks, &hook, files)?);
    }
    Ok(edits)
}

/// An entry that the user wrote keeps all that it has, and gains what it lacks.
fn server(
    machine: &Machine,
    client: Client,
    file: &Path,
    is_ours: bool,
    files: &mut Files,
) -> Result<Vec<Edit>> {
    let keys = client.server_keys();
    let options = ["--keep".to_owned(), format!("--client={}", client.name())];
    if !is_ours && let Some(entry) = files.open(file)?.document.get(&keys) {
        let args = Vec::from_iter(entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str));
        // Any other is a shared server, or a bridge to one, and takes no options from here.
        if !args.contains(&"mcp") {
            return Ok(Vec::new());
        }
        let names_other_client = args.iter().any(|word| word.starts_with("--client") && *word != options[1]);
        let options =
            options.into_iter().take(if names_other_client { 1 } else { 2 }).map(|option| ("args", option));
        let variables = if client == Client::Codex { passed_variables() } else { BTreeSet::new() };
        let added = options.chain(variables.into_iter().map(|name| ("env_vars", name)));
        return Ok(added.map(|(list, item)| Edit::push(file, &[keys[0], keys[1], list], item)).collect());
    }
    let mut args = [&["mcp".into()], &machine.skillcell.options[..], &options].concat();
    let mut entry = json!({ "command": machine.skillcell.program });
    // These may start a server in the home folder.
    if matches!(client, Client::Cursor | Client::Vscode) {
        args.extend(["--workspace".into(), "${workspaceFolder}".into()]);
    }
    entry["args"] = args.into();
    match client {
        Client::Codex => entry["env_vars"] = json!(passed_variables()),
        Client::Gemini => {}
        _ => entry["type"] = "stdio".into(),
    }
    Ok(vec![Edit::set(file, &keys, entry)])
}

fn passed_variables() -> BTreeSet<String> {
    let set = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let set = set.filter(|name| PASSED_PREFIXES.iter().any(|start| name.to_uppercase().starts_with(start)));
    PASSED_BY_CODEX.split_whitespace().map(String::from).chain(set).collect()
}

pub(super) fn hook(machine: &Machine, client: Client) -> Value {
    let command = machine.skillcell.line(&["hook", client.name()]);
    let group =
        |matcher: &str| json!({"matcher": matcher, "hooks": [{"type": "command", "command": command}]});
    match client {
        Client::ClaudeCode => group("Bash|Monitor"),
        Client::Codex => group("Bash"),
        Client::Gemini => group("run_shell_command"),
        Client::Cursor => json!({ "command": command }),
        Client::Vscode => json!({"type": "command", "command": command}),
    }
}

/// The entry in a file of hooks that calls any skillcell for this client.
pub(super) fn installed_hook(client: Client, file: &Path, files: &mut Files) -> Result<Option<Value>> {
    let list = files.open(file)?.document.get(&client.hook_keys()).unwrap_or_default();
    let is_ours = |entry: &&Value| command_of(entry).windows(2).any(|pair| pair == ["hook", client.name()]);
    Ok(list.as_array().into_iter().flatten().find(is_ours).cloned())
}

/// The words of an entry among the hooks.
pub(super) fn command_of(entry: &Value) -> Vec<String> {
    let command = entry["command"].as_str().or(entry["hooks"][0]["command"].as_str());
    command.and_then(shlex::split).unwrap_or_default()
}

/// The hook refuses the same commands in any spelling. These hold if it is switched off.
fn rules(client: Client, Places { hooks, rules, .. }: &Places) -> Vec<Edit> {
    let whole_file =
        |text: String| Vec::from_iter(rules.iter().map(|file| Edit::set(file, &[], text.as_str())));
    match client {
        Client::ClaudeCode => {
            // A rewritten command names the program by its path, so none of these matches it.
            let whole = USERS_OWN.into_iter().filter(|command| *command != "secret");
            let commands =
                whole.chain(["secret set", "secret rm", "run * --yes", "exec --yes", "prepare * --yes"]);
            let deny =
                |command| Edit::push(hooks, &["permissions", "deny"], format!("Bash(skillcell {command}*)"));
            commands.map(deny).chain([Edit::set(hooks, &["disableSkillShellExecution"], true)]).collect()
        }
        Client::Codex => whole_file(format!(
            "prefix_rule(pattern=[\"skillcell\", {USERS_OWN:?}], decision=\"forbidden\", justification={WHY_FORBIDDEN:?})\n"
        )),
        Client::Gemini => whole_file(format!(
            "[[rule]]\ntoolName = \"run_shell_command\"\ncommandPrefix = {:?}\ndecision = \"deny\"\npriority = 900\ndenyMessage = {WHY_FORBIDDEN:?}\n",
            USERS_OWN.map(|command| format!("skillcell {command}"))
        )),
        Client::Cursor => vec![Edit::set(hooks, &["version"], 1)],
        Client::Vscode => Vec::new(),
    }
}

/// Codex runs a hook only once the user has accepted it. It stores that as a hash, under the hook's file and place.
pub(super) fn trust(machine: &Machine, hooks: &Path, group: &Value, files: &mut Files) -> Result<Edit> {
    let (document, keys) = (&files.open(hooks)?.document, Client::Codex.hook_keys());
    let count = document.get(&keys).and_then(|list| Some(list.as_array()?.len())).unwrap_or(0);
    let key =
        format!("{}:pre_tool_use:{}:0", hooks.display(), document.position(&keys, group).unwrap_or(count));
    // With Codex's defaults filled in, and the keys in order.
    let handler = json!({"async": false, "command": group["hooks"][0]["command"], "timeout": group["hooks"][0]["timeout"].as_u64().unwrap_or(600), "type": "command"});
    let identity = json!({"event_name": "pre_tool_use", "hooks": [handler], "matcher": group["matcher"]});
    let hash = format!("sha256:{}", hex::encode(Sha256::digest(identity.to_string())));
    let config = machine.places(Client::Codex, Level::User).servers;
    Ok(Edit::set(&config, &["hooks", "state", &key, "trusted_hash"], hash))
}
