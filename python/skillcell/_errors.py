"""Faults, as exceptions. A denial, a time-out and a script's own failure are results, not errors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class SkillcellError(Exception):
    """Any fault. `code` names its kind, also for kinds that have no class of their own."""

    def __init__(self, code: str, message: str, hint: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(code, message, hint, retry_after)
        self.code, self.message, self.hint, self.retry_after = code, message, hint, retry_after

    def __str__(self) -> str:
        return f"{self.message} {self.hint or ''}".rstrip()


class NotFound(SkillcellError):
    """There is no such thing, or it is someone else's."""


class SkillNotFound(NotFound):
    """No skill has that name or id."""


class ResourceNotFound(NotFound):
    """The skill or the workspace has no such file."""


class ScriptNotFound(NotFound):
    """There is no such script."""


class SessionNotFound(NotFound):
    """There is no such session, or it has expired."""


class InvalidArguments(SkillcellError):
    """An argument has a wrong value."""


class InvalidPath(InvalidArguments):
    """A path is empty or absolute, or leaves the skill or the workspace."""


class InvalidConfig(SkillcellError):
    """A configuration file is wrong."""


class ToolNotAllowed(SkillcellError):
    """The skill's own tool list forbids the call."""


class EnvironmentFailed(SkillcellError):
    """An interpreter is missing, or the packages could not be installed."""


class SecretMissing(SkillcellError):
    """A secret that the skill needs is not set."""


class SandboxUnavailable(SkillcellError):
    """No sandbox can start."""


class Unauthorized(SkillcellError):
    """The token is unknown, expired or revoked."""


class Forbidden(SkillcellError):
    """The token's role does not allow it."""


class Overloaded(SkillcellError):
    """A queue or a quota is full. `retry_after` is in seconds."""


class ServerUnavailable(SkillcellError):
    """The server did not start, or did not answer."""


_KINDS: dict[str, type[SkillcellError]] = {
    "cell_not_found": NotFound,
    "environment_failed": EnvironmentFailed,
    "forbidden": Forbidden,
    "invalid_archive": InvalidArguments,
    "invalid_arguments": InvalidArguments,
    "invalid_config": InvalidConfig,
    "invalid_path": InvalidPath,
    "invalid_script": InvalidArguments,
    "overloaded": Overloaded,
    "quota_exceeded": Overloaded,
    "request_not_found": NotFound,
    "resource_not_found": ResourceNotFound,
    "run_not_found": NotFound,
    "runner_missing": EnvironmentFailed,
    "sandbox_unavailable": SandboxUnavailable,
    "script_not_found": ScriptNotFound,
    "secret_missing": SecretMissing,
    "session_not_found": SessionNotFound,
    "skill_not_found": SkillNotFound,
    "too_large": InvalidArguments,
    "tool_not_allowed": ToolNotAllowed,
    "unauthorized": Unauthorized,
}


def from_json(error: Mapping[str, Any], retry_after: float | None = None) -> SkillcellError:
    return _KINDS.get(error["code"], SkillcellError)(error["code"], error["message"], error.get("hint"), retry_after)


def unavailable(message: str) -> ServerUnavailable:
    return ServerUnavailable("server_unavailable", message)
