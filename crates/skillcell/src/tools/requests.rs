//! From the arguments of a tool that runs something to a request.

use super::arguments::Arguments;
use super::definitions::{TOOLS, Tool};
use crate::config::Limits;
use crate::error::{Error, Result};
use crate::run::RunRequest;

/// For the arguments of either tool that runs something. With no session, the run gets a new one.
pub(crate) fn run_request(
    limits: &Limits,
    arguments: serde_json::Map<String, serde_json::Value>,
) -> Result<RunRequest> {
    let has_command = arguments.get("command").is_some_and(|command| !command.is_null());
    let tool = if has_command { Tool::ShellExec } else { Tool::RunSkillScript };
    let arguments =
        Arguments::read(TOOLS.iter().find(|spec| spec.tool == tool).unwrap_or(&TOOLS[0]), arguments.into())?;
    let mut request = request_for(limits, tool, &arguments)?;
    request.job.session = arguments.text("session_id").map(Into::into);
    Ok(request)
}

pub(super) fn request_for(limits: &Limits, tool: Tool, arguments: &Arguments) -> Result<RunRequest> {
    let mut request = if tool == Tool::ShellExec {
        let mut command = RunRequest::shell(arguments.required("command"));
        command.job.skill = arguments.text("skill_name").map(Into::into);
        command
    } else {
        RunRequest::script(arguments.required("skill_name"), arguments.required("script_name"))
            .args(arguments.words("args"))
    };
    if let Some(stdin) = arguments.text("stdin") {
        request = request.stdin(stdin);
    }
    request.job.keep = arguments.flag("keep");
    request.job.work_dir = arguments.text("work_dir").map(Into::into);
    request.job.packages = arguments.words("packages").map(Into::into).collect();
    request.job.timeout_seconds =
        arguments.count("timeout_seconds").map(|seconds| timeout(seconds, limits)).transpose()?;
    Ok(request)
}

fn timeout(seconds: u64, limits: &Limits) -> Result<u32> {
    let most = limits.max_timeout_seconds;
    u32::try_from(seconds).ok().filter(|seconds| *seconds <= most).ok_or_else(|| {
        let hint = "Ask for less, or have the user raise `max_timeout_seconds`.";
        Error::arguments(format!("`timeout_seconds` can be at most {most}."), hint)
    })
}
