"""Every call, written once for both clients.

An operation is a generator. It yields each request, or a question for the approver, and is sent the answer.
"""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar
from urllib.parse import quote

from ._errors import InvalidArguments, InvalidPath, NotFound, SkillcellError
from ._types import Answer, ApprovalRequest, Cell, File, Image, LoadedSkill, Page, RunResult, Skill, ToolOutput, read

WORKSPACE_TOOLS = (
    "run_skill_script",
    "shell_exec",
    "list_sandbox_files",
    "read_sandbox_file",
    "write_sandbox_file",
    "edit_sandbox_file",
    "stop_cell",
)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: Mapping[str, Any] | bytes | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    is_raw: bool = False


T = TypeVar("T")
Steps = Generator[Request | ApprovalRequest, Any, T]


def _part(text: str) -> str:
    """One part of a URL's path. A client would resolve dots itself, and so reach another route."""
    if (text := os.fspath(text)) in ("", ".", ".."):
        raise InvalidPath("invalid_path", f"{text!r} is not a name or a path.")
    return quote(text, safe="")


def _pages(path: str, name: str, **query: Any) -> Steps[list[Any]]:
    items: list[Any] = []
    while True:
        page = yield Request("GET", path, query={"limit": 1000, **query})
        items += page[name]
        if page["next_cursor"] is None:
            return items
        query["cursor"] = page["next_cursor"]


class Operations:
    _has_approver = False
    _is_private = False
    _session_id: str | None = None

    def _session(self, given: str | None) -> Steps[str]:
        if given is None and self._session_id is None:
            made = yield from self._new_session()
            # Another call may have made one meanwhile.
            self._session_id = self._session_id or made
        return (self._session_id or "") if given is None else given

    def _files(self, session_id: str | None) -> Steps[str]:
        return f"/v1/sessions/{_part((yield from self._session(session_id)))}/files"

    def _list_skills(self, query: str | None = None) -> Steps[list[Skill]]:
        """Every skill, or those that match `query`, the best first."""
        return [read(Skill, skill) for skill in (yield from _pages("/v1/skills", "skills", query=query))]

    def _load_skill(self, skill_name: str) -> Steps[LoadedSkill]:
        """A skill's instructions and the list of its files."""
        return read(LoadedSkill, (yield Request("GET", f"/v1/skills/{_part(skill_name)}")))

    def _read_skill_resource(self, skill_name: str, resource_path: str, offset: int = 0) -> Steps[Page]:
        """One page of a skill's text file."""
        path = f"/v1/skills/{_part(skill_name)}/files/{_part(resource_path)}"
        return read(Page, (yield Request("GET", path, query={"offset": offset})))

    def _run_skill_script(
        self,
        skill_name: str,
        script_name: str,
        args: Sequence[str] = (),
        *,
        stdin: str | None = None,
        work_dir: str | None = None,
        packages: Sequence[str] = (),
        timeout_seconds: int | None = None,
        keep: bool = False,
        session_id: str | None = None,
    ) -> Steps[RunResult]:
        """Runs a bundled script, or a `/workspace/…` one in the skill's environment, and waits for its end."""
        what = {"skill_name": skill_name, "script_name": script_name, "args": args}
        how = {"stdin": stdin, "work_dir": work_dir, "packages": packages, "timeout_seconds": timeout_seconds}
        return (yield from self._run({**what, **how}, keep, session_id))

    def _shell_exec(
        self,
        command: str,
        skill_name: str | None = None,
        *,
        stdin: str | None = None,
        work_dir: str | None = None,
        packages: Sequence[str] = (),
        timeout_seconds: int | None = None,
        keep: bool = False,
        session_id: str | None = None,
    ) -> Steps[RunResult]:
        """Runs a line of Bash, in the skill's environment if one is named, and waits for its end.

        With `keep`, the processes and the `/tmp` that it leaves are there for the next call that has `keep`.
        """
        how = {"stdin": stdin, "work_dir": work_dir, "packages": packages, "timeout_seconds": timeout_seconds}
        return (yield from self._run({"command": command, "skill_name": skill_name, **how}, keep, session_id))

    def _run(self, arguments: Mapping[str, Any], keep: bool, session_id: str | None) -> Steps[RunResult]:
        body = {**arguments, "session_id": (yield from self._session(session_id)), "wait_seconds": 0}
        # An older server refuses the field.
        if keep:
            body["keep"] = True
        return read(RunResult, (yield from self._until_settled(lambda: _run_to_its_end(body))))

    def _until_settled(self, attempt: Callable[[], Steps[dict[str, Any]]]) -> Steps[dict[str, Any]]:
        """Makes a call, has the approver answer if it needs approval, and makes it again after a yes."""
        while True:
            if (settled := (yield from self._settle((yield from attempt())))) is not None:
                return settled

    def _settle(self, result: dict[str, Any]) -> Steps[dict[str, Any] | None]:
        """`None` if the run has now been approved, and is to be asked for again."""
        if result.get("status") != "approval_required" or not (self._has_approver or self._is_private):
            return result
        path = f"/v1/approvals/{result['request_id']}"
        try:
            answer = Answer("deny", "It needs approval, and there is no approver.")
            if self._has_approver:
                answer = _as_answer((yield read(ApprovalRequest, (yield Request("GET", path)))))
            if answer.decision != "deny":
                yield Request("POST", path, {"approve": True, "scope": answer.decision, "reason": answer.reason})
                return None
            yield Request("POST", path, {"approve": False, "reason": answer.reason})
        except NotFound:
            # A call that asked for the same thing has answered it.
            if self._has_approver:
                return None
        return {**result, "status": "denied", "outcome": answer.reason, "hint": None, "request_id": None}

    def _approve(self, skill_name: str, *, hosts: Sequence[str] = (), secrets: Sequence[str] = ()) -> Steps[None]:
        """Stores a grant for a skill as it is now. This is a person's decision: never let a model reach it."""
        yield Request("POST", "/v1/grants", {"skill": skill_name, "hosts": hosts, "secrets": secrets})

    def _revoke(self, skill_name: str) -> Steps[None]:
        """Removes a skill's grants and pending requests."""
        yield Request("DELETE", "/v1/grants", query={"skill": skill_name})

    def _set_secret(
        self, name: str, value: str, *, skill_name: str | None = None, hosts: Sequence[str] | None = None
    ) -> Steps[None]:
        """Stores a secret. One that is bound to `hosts` never enters a sandbox."""
        yield Request("PUT", f"/v1/secrets/{_part(name)}", {"value": value, "skill": skill_name, "hosts": hosts})

    def _remove_secret(self, name: str, *, skill_name: str | None = None) -> Steps[None]:
        """Removes a secret, or the value of it that is kept for one skill."""
        yield Request("DELETE", f"/v1/secrets/{_part(name)}", query={"skill": skill_name})

    def _new_session(self, skills: Sequence[str] | None = None) -> Steps[str]:
        """Starts a session, which can use only `skills` if they are given, and returns its id."""
        return str((yield Request("POST", "/v1/sessions", {"skills": skills}))["session_id"])

    def _list_sessions(self) -> Steps[list[str]]:
        """The ids of the user's sessions, the oldest first."""
        return [session["session_id"] for session in (yield from _pages("/v1/sessions", "sessions"))]

    def _delete_session(self, session_id: str) -> Steps[None]:
        """Removes a session and its files."""
        yield Request("DELETE", f"/v1/sessions/{_part(session_id)}")
        self._session_id = None if session_id == self._session_id else self._session_id

    def _list_cells(self) -> Steps[list[Cell]]:
        """The user's cells, which runs with `keep` have started."""
        return [read(Cell, cell) for cell in (yield from _pages("/v1/cells", "cells"))]

    def _stop_cell(self, cell_id: str) -> Steps[Cell]:
        """Ends a cell and its processes, and returns it as it was."""
        return read(Cell, (yield Request("DELETE", f"/v1/cells/{_part(cell_id)}")))

    def _list_files(self, *, session_id: str | None = None) -> Steps[list[File]]:
        """Every file in the workspace."""
        return [read(File, file) for file in (yield from _pages((yield from self._files(session_id)), "files"))]

    def _put_file(self, path: str, content: bytes | str, *, session_id: str | None = None) -> Steps[File]:
        """Writes a file of the workspace. One under `input/` is read-only for scripts."""
        if not isinstance(content, (str, bytes, bytearray, memoryview)):
            message = f"The content must be text or bytes, and is of the type {type(content).__name__}."
            raise InvalidArguments("invalid_arguments", message, "For a file, pass `path.read_bytes()`.")
        body = content.encode() if isinstance(content, str) else bytes(content)
        return read(File, (yield Request("PUT", f"{(yield from self._files(session_id))}/{_part(path)}", body)))

    def _get_file(self, path: str, *, session_id: str | None = None) -> Steps[bytes]:
        """Reads a file of the workspace."""
        return bytes((yield Request("GET", f"{(yield from self._files(session_id))}/{_part(path)}", is_raw=True)))

    def _delete_file(self, path: str, *, session_id: str | None = None) -> Steps[None]:
        """Removes a file or a folder of the workspace."""
        yield Request("DELETE", f"{(yield from self._files(session_id))}/{_part(path)}")

    def _instructions(self) -> Steps[str]:
        """A short text for the system prompt: how to use the tools, and as much of the catalog as fits."""
        return str((yield Request("GET", "/v1/tools"))["instructions"])

    def _tools(
        self, shape: Literal["openai", "openai-responses", "anthropic"] = "openai"
    ) -> Steps[list[dict[str, Any]]]:
        """The tools' definitions, for OpenAI's Chat Completions or Responses, or Anthropic's Messages."""
        if shape not in ("openai", "openai-responses", "anthropic"):
            raise ValueError(f"{shape!r} is none of 'openai', 'openai-responses' and 'anthropic'")
        shaped = []
        for tool in (yield Request("GET", "/v1/tools"))["tools"]:
            # Which workspace a model gets is the caller's choice.
            tool["input_schema"]["properties"].pop("session_id", None)
            key = "input_schema" if shape == "anthropic" else "parameters"
            bare = {"name": tool["name"], "description": tool["description"], key: tool["input_schema"]}
            wrappers = {
                "openai": {"type": "function", "function": bare},
                "openai-responses": {"type": "function", "strict": False, **bare},
            }
            shaped.append(wrappers.get(shape, bare))
        return shaped

    def _call_tool(
        self, name: str, arguments: Mapping[str, Any] | str | None = None, *, session_id: str | None = None
    ) -> Steps[ToolOutput]:
        """Carries out a model's call. The model's own faults are in the output, and are not raised."""
        try:
            path = f"/v1/tools/{_part(name)}"
            body = {**(json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {})}
        except (InvalidPath, TypeError, ValueError) as cause:
            return _fault(InvalidArguments("invalid_arguments", f"A call needs a name and a JSON object: {cause}"))
        if name in WORKSPACE_TOOLS:
            body["session_id"] = yield from self._session(session_id)
        output: dict[str, Any] = {}

        def call() -> Steps[dict[str, Any]]:
            output.update((yield Request("POST", path, body)))
            return dict(json.loads(output["text"]))

        try:
            result = yield from (self._until_settled(call) if name in WORKSPACE_TOOLS[:2] else call())
        except InvalidArguments as error:
            return _fault(error)
        image = output["image"] and Image(output["image"]["media_type"], base64.b64decode(output["image"]["data"]))
        text = output["text"] if result == json.loads(output["text"]) else json.dumps(result)
        return ToolOutput(text, output["is_error"], image)


def _run_to_its_end(body: Mapping[str, Any]) -> Steps[dict[str, Any]]:
    result: dict[str, Any] = yield Request("POST", "/v1/runs", body)
    path = f"/v1/runs/{result['run_id']}"
    try:
        while result["status"] == "running":
            result = yield Request("GET", path, query={"wait_seconds": 30})
    except (SkillcellError, GeneratorExit):
        raise
    except BaseException:
        # The caller was interrupted or cancelled.
        yield Request("DELETE", path)
        raise
    return result


def _fault(error: SkillcellError) -> ToolOutput:
    shown = {"code": error.code, "message": error.message, "hint": error.hint}
    return ToolOutput(json.dumps({"error": shown}), True, None)


def _as_answer(given: object) -> Answer:
    """Only a plain yes approves: a reason that was returned by mistake is true as well."""
    if isinstance(given, Answer) and given.decision in ("once", "always"):
        return given
    if isinstance(given, Answer) and given.decision == "deny":
        return Answer("deny", given.reason or "The approver said no.")
    if given is True or given == "once":
        return Answer("once")
    if given == "always":
        return Answer("always")
    if given is False or given is None or given in ("deny", "no", ""):
        return _as_answer(Answer("deny"))
    raise TypeError(f"an approver returns a bool, 'once', 'always', 'no' or an Answer, not {given!r}")
