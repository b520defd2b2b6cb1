"""Runs Agent Skills in a sandbox, with their dependencies, after one human approval.

with SkillRuntime(["skills"], approver=lambda request: not request.packages) as runtime:
    print(runtime.run_skill_script("csv-profile", "scripts/profile.py", ["data.csv"]).stdout)
"""

from ._errors import (
    EnvironmentFailed,
    Forbidden,
    InvalidArguments,
    InvalidConfig,
    InvalidPath,
    NotFound,
    Overloaded,
    ResourceNotFound,
    SandboxUnavailable,
    ScriptNotFound,
    SecretMissing,
    ServerUnavailable,
    SessionNotFound,
    SkillcellError,
    SkillNotFound,
    ToolNotAllowed,
    Unauthorized,
)
from ._runtime import AsyncSkillRuntime, SkillRuntime
from ._types import (
    Answer,
    ApprovalRequest,
    Decision,
    File,
    Image,
    LoadedSkill,
    Page,
    Port,
    RunResult,
    RunStatus,
    Skill,
    ToolOutput,
)

__all__ = [
    "Answer",
    "ApprovalRequest",
    "AsyncSkillRuntime",
    "Decision",
    "EnvironmentFailed",
    "File",
    "Forbidden",
    "Image",
    "InvalidArguments",
    "InvalidConfig",
    "InvalidPath",
    "LoadedSkill",
    "NotFound",
    "Overloaded",
    "Page",
    "Port",
    "ResourceNotFound",
    "RunResult",
    "RunStatus",
    "SandboxUnavailable",
    "ScriptNotFound",
    "SecretMissing",
    "ServerUnavailable",
    "SessionNotFound",
    "Skill",
    "SkillNotFound",
    "SkillRuntime",
    "SkillcellError",
    "ToolNotAllowed",
    "ToolOutput",
    "Unauthorized",
]
