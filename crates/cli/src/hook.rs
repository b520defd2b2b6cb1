//! `hook`, and the `exec` that it puts before a command.

use std::io::Read;
use std::path::Path;

use skillcell::internal::{longest_timeout, skill_folders};
use skillcell::{RunResult, RunStatus, Runtime};
use skillcell_agents::Client;
use skillcell_agents::hook::{Offered, ShellCall, is_in_skill, judge, use_the_tool};

use crate::args::{FromHook, Global, RunOptions};
use crate::display::{Display, note};

const MAX_EVENT_BYTES: u64 = 32 << 20;
/// With this exit code every client stops the command. With any other failure it would go ahead.
const BLOCK: i32 = 2;

/// It builds no runtime unless the command names a skill.
pub fn answer(client: Client, global: &Global) -> i32 {
    let mut bytes = Vec::new();
    _ = std::io::stdin().take(MAX_EVENT_BYTES).read_to_end(&mut bytes);
    let Ok(event @ serde_json::Value::Object(_)) = serde_json::from_str(&skillcell_format::decode(&bytes))
    else {
        note(
            "error",
            &format!(
                "skillcell's hook needs an event of {client} on standard input: a JSON object of at most 32 MiB."
            ),
        );
        note(
            "hint",
            "The client calls this by itself after `skillcell connect`. If it has changed its format, run `skillcell disconnect`.",
        );
        return BLOCK;
    };
    let Some(call) = ShellCall::of(client, &event) else { return 0 };
    let verdict = judge(&call, &crate::connect::invocation(global), &|| catalog(global, &call.project));
    let shown = call.answer(verdict).map(|answer| Display { json: true }.show(&answer, String::new));
    if matches!(shown, Some(Err(_))) { BLOCK } else { 0 }
}

fn catalog(global: &Global, project: &Path) -> Result<Vec<Offered>, String> {
    let runtime = crate::builder(global).current_dir(project).build();
    let runtime = runtime.map_err(|error| format!("{} {}", error.message, error.hint.unwrap_or_default()))?;
    Ok(skill_folders(&runtime).into_iter().map(|(handle, folder)| Offered { handle, folder }).collect())
}

/// The workspace is the agent's project, unless its shell has moved out of that. The agent has a time limit of its own.
pub fn add_options(runtime: &Runtime, hook: &FromHook, options: &mut RunOptions) {
    options
        .env
        .extend(hook.pass_env.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))));
    let (Some(project), Ok(cwd)) = (&hook.from_agent, std::env::current_dir()) else { return };
    options.timeout.get_or_insert(longest_timeout(runtime));
    let is_with_project = cwd.starts_with(project) || is_in_skill(&cwd);
    if is_with_project && cwd != *project {
        options.work_dir = Some(cwd.to_string_lossy().into());
    }
    options.workspace = Some(if is_with_project { project.clone() } else { cwd });
    // The process that holds a new cell finds the project from here. If the folder is gone, the run says so.
    _ = std::env::set_current_dir(project);
}

/// Tells the model what it cannot know of a command that it meant for its own shell.
pub fn explain(result: &RunResult, skill: Option<&str>, words: &[String]) {
    if result.status == RunStatus::ApprovalRequired {
        let ask = format!(
            "A skill's code runs only in skillcell's sandbox. The user can also be asked right here. {}",
            use_the_tool(skill)
        );
        note("note", &ask);
    } else if let Some(path) = words.iter().find_map(|word| outside_path(word, result)) {
        note(
            "note",
            &format!(
                "This ran in skillcell's sandbox, where `{path}` is not yours unless the user has granted it. Keep files that both need in the project."
            ),
        );
    }
}

/// The path in an argument, if it leads out of the workspace to something that is neither a skill's nor the system's.
fn outside_path<'a>(word: &'a str, result: &RunResult) -> Option<&'a str> {
    let text = word.rsplit('=').next().filter(|text| text.starts_with('/') || text.starts_with("../"))?;
    let path = Path::new(&result.cwd).join(text);
    let folder = path
        .ancestors()
        .find_map(|above| above.canonicalize().ok())
        .filter(|folder| folder.parent().is_some())?;
    let is_shared =
        ["/dev", "/etc", "/usr", result.workspace.as_deref()?].iter().any(|top| folder.starts_with(top));
    (!is_shared && !is_in_skill(&folder)).then_some(text)
}

/// Inside Codex's sandbox skillcell can neither start its own nor write its state. Its MCP server is outside.
pub fn explain_failure() {
    if ["CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED"].iter().any(|name| std::env::var_os(name).is_some())
    {
        note(
            "hint",
            &format!(
                "This shell is inside the agent's own sandbox, where skillcell cannot work. {}",
                use_the_tool(None)
            ),
        );
    }
}
