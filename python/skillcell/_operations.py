"""Every call, written once for both clients.

An operation is a generator. It yields each step, and is sent what came of it.
"""

from __future__ import annotations

import json
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from . import _approval
from ._errors import InvalidArguments, InvalidPath, NotFound, ServerUnavailable, SkillcellError, Unauthorized
from ._folder import Folder
from ._steps import Request, Steps, T, pages, part
from ._tools import RUN_TOOLS, WORKSPACE_TOOLS, Shape, define, fault, read_output
from ._types import (
    Answer,
    ApprovalRequest,
    Cell,
    Decision,
    File,
    LoadedSkill,
    Page,
    RequestStatus,
    Review,
    RunResult,
    RunSummary,
    Skill,
    ToolOutput,
    read,
)

_KEEPING = "Here keep is the default, so background processes and /tmp last between calls."


class Operations:
    """The calls of a runtime, and what it remembers between them."""

    _has_approver = False
    _is_private = False
    _keeps = False
    _folder: Folder | None = None
    _session_id: str | None = None

    def _session(self, given: str | None) -> Steps[str]:
        if given is None and self._session_id is None:
            made = yield from self._new_session()
            # Another call may have made one meanwhile.
            self._session_id = self._session_id or made
            if self._session_id != made:
                yield from self._delete_session(made)
        return (self._session_id or "") if given is None else given

    def _files(self, session_id: str | None) -> Steps[str]:
        return f"/v1/sessions/{part((yield from self._session(session_id)))}/files"

    def _list_skills(self, query: str | None = None) -> Steps[list[Skill]]:
        """Every skill, or those that match `query`, the best first."""
        return [read(Skill, skill) for skill in (yield from pages("/v1/skills", "skills", query=query))]

    def _load_skill(self, skill_name: str) -> Steps[LoadedSkill]:
        """A skill's instructions and the list of its files."""
        return read(LoadedSkill, (yield Request("GET", f"/v1/skills/{part(skill_name)}")))

    def _read_skill_resource(self, skill_name: str, resource_path: str, offset: int = 0) -> Steps[Page]:
        """One page of a skill's text file."""
        path = f"/v1/skills/{part(skill_name)}/files/{part(resource_path)}"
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
        keep: bool | None = None,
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
        keep: bool | None = None,
        session_id: str | None = None,
    ) -> Steps[RunResult]:
        """Runs a line of Bash, in the skill's environment if one is named, and waits for its end.

        With `keep`, the processes and the `/tmp` that it leaves are there for the next call that has `keep`.
        """
        how = {"stdin": stdin, "work_dir": work_dir, "packages": packages, "timeout_seconds": timeout_seconds}
        return (yield from self._run({"command": command, "skill_name": skill_name, **how}, keep, session_id))

    def _start_skill_script(
        self,
        skill_name: str,
        script_name: str,
        args: Sequence[str] = (),
        *,
        stdin: str | None = None,
        work_dir: str | None = None,
        packages: Sequence[str] = (),
        timeout_seconds: int | None = None,
        keep: bool | None = None,
        session_id: str | None = None,
    ) -> Steps[RunResult]:
        """Like `run_skill_script`, but returns a handle as soon as the run is approved or refused."""
        what = {"skill_name": skill_name, "script_name": script_name, "args": args}
        how = {"stdin": stdin, "work_dir": work_dir, "packages": packages, "timeout_seconds": timeout_seconds}
        return (yield from self._start({**what, **how}, keep, session_id))

    def _start_shell(
        self,
        command: str,
        skill_name: str | None = None,
        *,
        stdin: str | None = None,
        work_dir: str | None = None,
        packages: Sequence[str] = (),
        timeout_seconds: int | None = None,
        keep: bool | None = None,
        session_id: str | None = None,
    ) -> Steps[RunResult]:
        """Like `shell_exec`, but returns a handle as soon as the run is approved or refused."""
        how = {"stdin": stdin, "work_dir": work_dir, "packages": packages, "timeout_seconds": timeout_seconds}
        return (yield from self._start({"command": command, "skill_name": skill_name, **how}, keep, session_id))

    def _get_run(self, run_id: str) -> Steps[RunResult]:
        """A handle to a run that was started earlier, by any client of the same user."""
        return read(RunResult, (yield Request("GET", f"/v1/runs/{part(run_id)}")))

    def _run(self, arguments: Mapping[str, Any], keep: bool | None, session_id: str | None) -> Steps[RunResult]:
        body = yield from self._run_body(arguments, keep, session_id)
        return read(RunResult, (yield from self._until_settled(lambda: _post_run(body, until_end=True))))

    def _start(self, arguments: Mapping[str, Any], keep: bool | None, session_id: str | None) -> Steps[RunResult]:
        body = yield from self._run_body(arguments, keep, session_id)
        return read(RunResult, (yield from self._until_settled(lambda: _post_run(body, until_end=False))))

    def _run_body(
        self, arguments: Mapping[str, Any], keep: bool | None, session_id: str | None
    ) -> Steps[dict[str, Any]]:
        body = {**arguments, "session_id": (yield from self._session(session_id))}
        # An older server refuses the field.
        if self._keeps if keep is None else keep:
            body["keep"] = True
        return body

    def _until_settled(
        self, attempt: Callable[[], Steps[dict[str, Any]]], can_pause: bool = False
    ) -> Steps[dict[str, Any]]:
        """Makes a call, has the approver answer if it needs approval, and makes it again after a yes.

        With no approver, a private server's request is refused, unless the caller `can_pause` to have it answered.
        """
        is_answered_here = self._has_approver or (self._is_private and not can_pause)
        while True:
            result = yield from attempt()
            if result.get("status") != "approval_required" or not is_answered_here:
                return result
            if (settled := (yield from self._settle(result))) is not None:
                return settled

    def _settle(self, result: dict[str, Any]) -> Steps[dict[str, Any] | None]:
        """`None` if the run has now been approved, and is to be asked for again."""
        request_id = result["request_id"]
        decision: object = Answer("deny", "It needs approval, and there is no approver.")
        if self._has_approver:
            try:
                request = yield from _approval.fetch(request_id)
            except NotFound:
                # A call that asked for the same thing has answered it.
                return None
            decision = yield request
        if decision == "later":
            return result
        answer = _approval.as_answer(decision)
        yield from _approval.send_if_waiting(request_id, answer)
        return _approval.denied(result, answer.reason) if answer.decision == "deny" else None

    def _get_request(self, request_id: str) -> Steps[ApprovalRequest]:
        """A request that waits for an answer, by the `request_id` of a result."""
        return (yield from _approval.fetch(request_id))

    def _answer(self, request_id: str, decision: Decision) -> Steps[None]:
        """Answers a waiting request. After a yes, the same call runs when it is made again.

        This is a person's decision: never let a model reach it.
        """
        if decision != "later":
            yield from _approval.send(request_id, _approval.as_answer(decision))

    def _review(self, request_id: str) -> Steps[Review]:
        """A waiting request with the script that would run, and what has changed since the last grant."""
        return read(Review, (yield Request("GET", f"/v1/approvals/{part(request_id)}/review")))

    def _wait_for_answer(self, request_id: str, wait_seconds: float = 3600) -> Steps[RequestStatus]:
        """How one's own request stands, as soon as it is no longer pending or else after `wait_seconds`."""
        return (yield from _approval.wait(request_id, wait_seconds))

    def _approve(
        self,
        skill_name: str,
        *,
        hosts: Sequence[str] = (),
        secrets: Sequence[str] = (),
        user: str | None = None,
        expires_in_seconds: int | None = None,
    ) -> Steps[None]:
        """Stores a grant for a skill as it is now. This is a person's decision: never let a model reach it."""
        grant = {"skill": skill_name, "hosts": hosts, "secrets": secrets}
        yield Request("POST", "/v1/grants", grant | _approval.terms(user, expires_in_seconds))

    def _list_runs(
        self, *, skill_name: str | None = None, status: str | None = None, user: str | None = None, limit: int = 100
    ) -> Steps[list[RunSummary]]:
        """The latest runs, up to 1,000: the user's own, or for an admin the tenant's."""
        query = {"skill": skill_name, "status": status, "user": user, "limit": limit}
        return [read(RunSummary, run) for run in (yield Request("GET", "/v1/runs", query=query))["runs"]]

    def _usage(self) -> Steps[dict[str, Any]]:
        """The tenant's use of each quota, as `used` and `limit`."""
        return dict((yield Request("GET", "/v1/usage")))

    def _revoke(self, skill_name: str) -> Steps[None]:
        """Removes a skill's grants and pending requests."""
        yield Request("DELETE", "/v1/grants", query={"skill": skill_name})

    def _set_secret(
        self, name: str, value: str, *, skill_name: str | None = None, hosts: Sequence[str] | None = None
    ) -> Steps[None]:
        """Stores a secret. One that is bound to `hosts` never enters a sandbox."""
        yield Request("PUT", f"/v1/secrets/{part(name)}", {"value": value, "skill": skill_name, "hosts": hosts})

    def _remove_secret(self, name: str, *, skill_name: str | None = None) -> Steps[None]:
        """Removes a secret, or the value of it that is kept for one skill."""
        yield Request("DELETE", f"/v1/secrets/{part(name)}", query={"skill": skill_name})

    def _new_session(self, skills: Sequence[str] | None = None) -> Steps[str]:
        """Starts a session, which can use only `skills` if they are given, and returns its id."""
        return str((yield Request("POST", "/v1/sessions", {"skills": skills}))["session_id"])

    def _list_sessions(self) -> Steps[list[str]]:
        """The ids of the user's sessions, the oldest first."""
        return [session["session_id"] for session in (yield from pages("/v1/sessions", "sessions"))]

    def _delete_session(self, session_id: str) -> Steps[None]:
        """Removes a session and its files."""
        yield Request("DELETE", f"/v1/sessions/{part(session_id)}")
        self._session_id = None if session_id == self._session_id else self._session_id

    def _list_cells(self) -> Steps[list[Cell]]:
        """The user's cells, which runs with `keep` have started."""
        return [read(Cell, cell) for cell in (yield from pages("/v1/cells", "cells"))]

    def _stop_cell(self, cell_id: str) -> Steps[Cell]:
        """Ends a cell and its processes, and returns it as it was."""
        return read(Cell, (yield Request("DELETE", f"/v1/cells/{part(cell_id)}")))

    def _list_files(self, *, session_id: str | None = None) -> Steps[list[File]]:
        """Every file in the workspace."""
        if self._folder:
            return list((yield self._folder.files))
        return [read(File, file) for file in (yield from pages((yield from self._files(session_id)), "files"))]

    def _put_file(self, path: str, content: bytes | str, *, session_id: str | None = None) -> Steps[File]:
        """Writes a file of the workspace. In a session, one under `input/` is read-only for scripts."""
        if not isinstance(content, (str, bytes, bytearray, memoryview)):
            message = f"The content must be text or bytes, and is of the type {type(content).__name__}."
            raise InvalidArguments("invalid_arguments", message, "For a file, pass `path.read_bytes()`.")
        body = content.encode() if isinstance(content, str) else bytes(content)
        if self._folder:
            return typing.cast(File, (yield partial(self._folder.write, path, body)))
        return read(File, (yield Request("PUT", f"{(yield from self._files(session_id))}/{part(path)}", body)))

    def _get_file(self, path: str, *, session_id: str | None = None) -> Steps[bytes]:
        """Reads a file of the workspace."""
        if self._folder:
            return bytes((yield partial(self._folder.read, path)))
        return bytes((yield Request("GET", f"{(yield from self._files(session_id))}/{part(path)}", is_raw=True)))

    def _delete_file(self, path: str, *, session_id: str | None = None) -> Steps[None]:
        """Removes a file or a folder of the workspace."""
        if self._folder:
            yield partial(self._folder.remove, path)
        else:
            yield Request("DELETE", f"{(yield from self._files(session_id))}/{part(path)}")

    def _instructions(self) -> Steps[str]:
        """A short text for the system prompt: how to use the tools, and as much of the catalog as fits."""
        text: str = (yield Request("GET", "/v1/tools"))["instructions"]
        return f"{text}\n\n{_KEEPING}" if self._keeps else text

    def _tools(self, shape: Shape = "openai", *, strict: bool = False) -> Steps[list[dict[str, Any]]]:
        """The tools' definitions, for OpenAI's Chat Completions or Responses, or Anthropic's Messages.

        With `strict`, they fit OpenAI's strict mode: every argument is required, and an optional one can be null.
        """
        if shape not in typing.get_args(Shape):
            raise ValueError(f"{shape!r} is none of 'openai', 'openai-responses' and 'anthropic'")
        return [define(tool, shape, strict) for tool in (yield Request("GET", "/v1/tools"))["tools"]]

    def _call_tool(
        self, name: str, arguments: Mapping[str, Any] | str | None = None, *, session_id: str | None = None
    ) -> Steps[ToolOutput]:
        """Carries out a model's call. The model's own faults are in the output, and are not raised."""
        return (yield from self._carry_out(name, arguments, session_id))

    def _carry_out(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None,
        session_id: str | None,
        can_pause: bool = False,
        key: str | None = None,
    ) -> Steps[ToolOutput]:
        """Calls with the same `key` start one run between them."""
        try:
            part(name)
            body = {**(json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {})}
        except (InvalidPath, TypeError, ValueError) as cause:
            return fault(InvalidArguments("invalid_arguments", f"A call needs a name and a JSON object: {cause}"))
        if name in WORKSPACE_TOOLS:
            body["session_id"] = yield from self._session(session_id)
        try:
            if name in RUN_TOOLS:
                return (yield from self._call_run_tool(name, body, can_pause, key))
            return (yield from _post_tool(name, body))
        except InvalidArguments as error:
            return fault(error)

    def _call_run_tool(self, name: str, body: dict[str, Any], can_pause: bool, key: str | None) -> Steps[ToolOutput]:
        if self._keeps and body.get("keep") in (None, ""):
            body["keep"] = True
        outputs: list[ToolOutput] = []

        def attempt() -> Steps[dict[str, Any]]:
            outputs.append((yield from (_post_tool_once(name, body, key) if key else _post_tool(name, body))))
            return dict(json.loads(outputs[-1].text))

        result = yield from self._until_settled(attempt, can_pause)
        return outputs[-1] if result == json.loads(outputs[-1].text) else replace(outputs[-1], text=json.dumps(result))


def _post_tool(name: str, body: Mapping[str, Any]) -> Steps[ToolOutput]:
    return read_output((yield Request("POST", f"/v1/tools/{part(name)}", body)))


def _post_tool_once(name: str, body: Mapping[str, Any], key: str) -> Steps[ToolOutput]:
    """Only the route for runs takes a key, so the run starts there, and `get_run` words its result for the model."""
    if (body.get("command") is not None) != (name == "shell_exec"):
        # That route would take it for the other tool. This one refuses it.
        return (yield from _post_tool(name, body))
    try:
        result = yield Request("POST", "/v1/runs", {**body, "wait_seconds": 0}, headers={"Idempotency-Key": key})
    except (ServerUnavailable, Unauthorized):
        raise
    except SkillcellError as error:
        return fault(error)
    return (yield from _cancelling(result["run_id"], _post_tool("get_run", {"run_id": result["run_id"]})))


def _post_run(body: Mapping[str, Any], until_end: bool) -> Steps[dict[str, Any]]:
    """Starts a run, and waits for its end or only until it is approved."""

    def follow(result: dict[str, Any]) -> Steps[dict[str, Any]]:
        query = {"wait_seconds": 30 if until_end else 0}
        while result["status"] == "running" and (until_end or not result["approved"]):
            result = yield Request("GET", f"/v1/runs/{result['run_id']}", query=query)
        return result

    started = yield Request("POST", "/v1/runs", {**body, "wait_seconds": 0})
    return (yield from _cancelling(started["run_id"], follow(started)))


def _cancelling(run_id: str, waiting: Steps[T]) -> Steps[T]:
    """Cancels the run if the caller is interrupted or cancelled while it waits."""
    try:
        return (yield from waiting)
    except (SkillcellError, GeneratorExit):
        raise
    except BaseException:
        yield Request("DELETE", f"/v1/runs/{run_id}")
        raise
