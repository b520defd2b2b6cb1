"""What calls return. Fields are as in the HTTP API."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

RunStatus = Literal[
    "success", "nonzero_exit", "timeout", "limit_exceeded", "cancelled", "denied", "approval_required", "running"
]


@dataclass(frozen=True)
class Record:
    """Its fields can also be read by name, as in JSON."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


R = TypeVar("R", bound=Record)


def read(kind: type[R], json: Mapping[str, Any]) -> R:
    """Passes over fields that a newer server has added."""
    values = {each.name: json.get(each.name) for each in fields(kind)}
    if "files" in values and kind is not Review:
        values["files"] = [read(File, file) for file in json["files"]]
    if "ports" in values:
        values["ports"] = [read(Port, port) for port in json.get("ports", [])]
    if "processes" in values:
        values["processes"] = [read(Process, process) for process in json["processes"]]
    return kind(**values)


@dataclass(frozen=True)
class Skill(Record):
    """A skill, as it is listed."""

    id: str
    name: str
    description: str
    warnings: list[str]


@dataclass(frozen=True)
class File(Record):
    """A file of a skill or a workspace."""

    path: str
    size: int
    change: Literal["created", "modified", "deleted"] | None
    """Only in a run's result."""


@dataclass(frozen=True)
class LoadedSkill(Skill):
    """A skill with its instructions and the list of its files."""

    frontmatter: dict[str, Any]
    body: str
    digest: str
    files: list[File]


@dataclass(frozen=True)
class Page(Record):
    """A part of a text file. The next part starts at `next_offset`."""

    path: str
    media_type: str
    content: str
    size: int
    next_offset: int | None


@dataclass(frozen=True)
class Port(Record):
    """A TCP port that a run has listened on."""

    port: int
    url: str | None


@dataclass(frozen=True)
class RunResult(Record):
    """How a run has ended, or how it stands."""

    run_id: str
    session_id: str | None
    status: RunStatus
    skill_name: str | None
    script_name: str | None
    approved: bool
    executed: bool
    runner: str | None
    args: list[str]
    cwd: str
    timeout_seconds: int
    exit_code: int | None
    stdout: str | None
    stderr: str | None
    stdout_truncated: bool
    stderr_truncated: bool
    duration_ms: int | None
    files: list[File]
    files_truncated: bool
    workspace: str | None
    isolation: str | None
    blocked_hosts: list[str]
    request_id: str | None
    outcome: str
    hint: str | None
    interrupted: bool
    set_aside: list[str]
    notes: list[str]
    ports: list[Port] = field(default_factory=list)
    cell_id: str | None = None
    background_output: str | None = None


@dataclass(frozen=True)
class Process(Record):
    """One process in a cell."""

    command: str


@dataclass(frozen=True)
class Cell(Record):
    """A sandbox that lasts across runs, as it is now."""

    id: str
    skill_name: str | None
    session_id: str | None
    workspace: str
    processes: list[Process]
    ports: list[Port]
    runs: int
    idle_seconds: int
    output: str


@dataclass(frozen=True)
class ApprovalRequest(Record):
    """What is about to run. As text, it is the question for a person."""

    request_id: str
    skill_name: str | None
    digest: str | None
    script_name: str | None
    runner: str | None
    args: list[str]
    stdin: str | None
    timeout_seconds: int
    packages: list[str]
    programs: list[str]
    programs_megabytes: int
    other_packages: list[str]
    hosts: list[str]
    secrets: list[str]
    workspace: str | None
    changes: dict[str, list[str]] | None
    question: str
    user: str | None = None
    """On a shared server, who asks."""

    def __str__(self) -> str:
        return self.question


@dataclass(frozen=True)
class Review(Record):
    """A request with its script, and a diff of each file that has changed since the last grant."""

    request_id: str
    request: dict[str, Any]
    command: str
    covers: str
    packages: list[dict[str, Any]]
    script: dict[str, Any] | None
    changes: list[dict[str, Any]]
    files: list[str]


@dataclass(frozen=True)
class RequestStatus(Record):
    """How a request stands, as whoever asked is told."""

    state: Literal["pending", "approved", "declined", "expired"]
    reason: str | None


@dataclass(frozen=True)
class RunSummary(Record):
    """One run in a list."""

    run_id: str
    user: str | None
    session_id: str | None
    skill_name: str | None
    command: str
    status: RunStatus | Literal["error"]
    exit_code: int | None
    duration_ms: int | None
    started_at: int


@dataclass(frozen=True)
class Answer:
    """An approver's decision: this run `once`, `always` as a grant, or `deny`.

    The reason goes into the audit trail, and is a denial's outcome. A grant can be for one user, or for a time.
    """

    decision: Literal["once", "always", "deny"]
    reason: str = ""
    user: str | None = None
    expires_in_seconds: int | None = None


Decision = bool | Literal["once", "always", "deny", "no", "later"] | Answer
"""What an approver returns. With `later`, the request stays open for an answer by its id."""


@dataclass(frozen=True)
class Output(Record):
    """A piece of a run's output. One that is `skipped` says how much a slow reader has missed."""

    stream: Literal["stdout", "stderr", "skipped"]
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Image(Record):
    """An image file to show to a model."""

    media_type: str
    data: bytes


@dataclass(frozen=True)
class ToolOutput(Record):
    """As text, it is the one JSON object to hand to the model."""

    text: str
    is_error: bool
    image: Image | None

    def __str__(self) -> str:
        return self.text
