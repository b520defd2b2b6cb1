//! From the arguments of a tool that runs something to a request.

use super::arguments::Arguments;
use super::definitions::{TOOLS, Tool};
use crate::error::{Error, Result};
use crate::run::RunRequest;
use crate::runtime::Runtime;

/// For the arguments of either tool that runs something. With no session, the run gets a new one.
pub(crate) fn run_request(
    runtime: &Runtime,
    arguments: serde_json::Map<String, serde_json::Value>,
) -> Result<RunRequest> {
    let tool = if arguments.get("command").is_some_and(|command| !command.is_null()) {
        Tool::ShellExec
    } else {
        Tool::RunSkillScript
    };
    let arguments =
        Arguments::read(TOOLS.iter().find(|spec| spec.tool == tool).unwrap_or(&TOOLS[0]), arguments.into())?;
    Ok(arguments
        .text("session_id")
        .into_iter()
        .fold(request_for(runtime, tool, &arguments)?, RunRequest::session))
}

pub(super) fn request_for(runtime: &Runtime, tool: Tool, arguments: &Arguments) -> Result<RunRequest> {
    let mut request = match tool {
        Tool::ShellExec => arguments
            .text("skill_name")
            .into_iter()
            .fold(RunRequest::shell(arguments.required("command")), RunRequest::skill),
        _ => RunRequest::script(arguments.required("skill_name"), arguments.required("script_name"))
            .args(arguments.words("args")),
    };
    request = arguments.text("stdin").into_iter().fold(request, RunRequest::stdin);
    request = arguments.text("work_dir").into_iter().fold(request, RunRequest::work_dir);
    request = arguments.words("packages").fold(request, RunRequest::package);
    if let Some(seconds) = arguments.count("timeout_seconds") {
        let most = runtime.config.limits.max_timeout_seconds;
        let too_long = || {
            Error::arguments(
                format!("`timeout_seconds` can be at most {most}."),
                "Ask for less, or have the user raise `max_timeout_seconds`.",
            )
        };
        request = request.timeout_seconds(
            u32::try_from(seconds).ok().filter(|seconds| *seconds <= most).ok_or_else(too_long)?,
        );
    }
    Ok(request)
}
