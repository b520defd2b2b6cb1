"""What the adapters share: a model's call that can pause for a person, on either kind of runtime."""

from __future__ import annotations

import asyncio
import base64
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from . import _approval
from ._errors import Forbidden, NotFound
from ._runtime import AsyncSkillRuntime, SkillRuntime
from ._steps import Steps, T, pages
from ._tools import RUN_TOOLS
from ._types import Answer, ApprovalRequest, Image, ToolOutput

Runtime = SkillRuntime | AsyncSkillRuntime

_MOST_REMEMBERED = 1000


@dataclass(frozen=True)
class Call:
    """A model's call of a tool."""

    id: str
    name: str
    arguments: Mapping[str, Any] | str

    def identity(self) -> str:
        """Some models use one id for many calls, so the id alone does not tell them apart."""
        return json.dumps([self.id, self.name, self.arguments], sort_keys=True)


@dataclass(frozen=True)
class Outcome:
    """What came of a call. If it has a `request`, nothing has run, and a person can be asked."""

    output: ToolOutput
    request: ApprovalRequest | None = None


class Adapter:
    """Makes one agent's calls, and sees to it that a yes counts only for the request that was shown."""

    def __init__(self, runtime: Runtime, session_id: str | None) -> None:
        self._runtime, self._session_id = runtime, session_id
        self._shown: dict[str, ApprovalRequest] = {}

    def drive(self, steps: Steps[T]) -> T:
        if isinstance(self._runtime, AsyncSkillRuntime):
            raise TypeError("tools of an AsyncSkillRuntime must be awaited; use a SkillRuntime for blocking calls")
        return self._runtime._drive(steps)

    async def adrive(self, steps: Steps[T]) -> T:
        if isinstance(self._runtime, AsyncSkillRuntime):
            return await self._runtime._drive(steps)
        return await asyncio.to_thread(self._runtime._drive, steps)

    def definitions(self) -> list[dict[str, Any]]:
        """Agents are put together outside coroutines too, so this blocks for one request with either runtime."""
        client = self._runtime._client
        with SkillRuntime.connect(str(client.base_url), client.headers["Authorization"].split()[-1]) as reader:
            return reader.tools("anthropic", strict=True)

    def instructions(self) -> Steps[str]:
        return self._runtime._instructions()

    def attempt(self, call: Call, key: str | None = None) -> Steps[Outcome]:
        """Makes the call. It runs if a rule, a grant or the runtime's approver allows it."""
        while True:
            output = yield from self._runtime._carry_out(call.name, call.arguments, self._session_id, True, key)
            result = json.loads(output.text)
            if call.name not in RUN_TOOLS or result.get("status") != "approval_required":
                return Outcome(output)
            try:
                return Outcome(output, (yield from _approval.fetch(result["request_id"])))
            except Forbidden:
                # This token cannot answer, so the hint tells the model who can.
                return Outcome(output)
            except NotFound:
                # A call that asked for the same thing has answered it.
                continue

    def approve(
        self, call: Call, seen: Collection[str] | None, answer: Answer, key: str | None = None
    ) -> Steps[Outcome]:
        """Applies a yes, if the call still asks one of the requests `seen`, and makes it. `None` stands for any."""
        outcome = yield from self.attempt(call, key)
        if outcome.request is None or (seen is not None and outcome.request.request_id not in seen):
            return outcome
        yield from _approval.send_if_waiting(outcome.request.request_id, answer)
        return (yield from self.attempt(call, key))

    def decline(self, output: ToolOutput, request_id: str, answer: Answer) -> Steps[Outcome]:
        yield from _approval.send_if_waiting(request_id, answer)
        return Outcome(ToolOutput(json.dumps(_approval.denied(json.loads(output.text), answer.reason)), False, None))

    def remember(self, call: Call, request: ApprovalRequest) -> None:
        """Notes what a pause shows. A framework does not tell of a no, so the oldest notes have to make room."""
        self._shown[call.identity()] = request
        for identity in list(self._shown)[:-_MOST_REMEMBERED]:
            self._shown.pop(identity, None)

    def shown(self, call: Call) -> ApprovalRequest | None:
        return self._shown.get(call.identity())

    def resume(self, call: Call) -> Steps[Outcome]:
        """Goes on after a yes from a framework that cannot say which request it was for."""
        if shown := self._shown.pop(call.identity(), None):
            seen = [shown.request_id]
        else:
            # Another process paused it. A request keeps its id only while it asks the same, so it must be waiting.
            seen = yield from _waiting()
        return (yield from self.approve(call, seen, Answer("once")))


def _waiting() -> Steps[list[str]]:
    try:
        return [request["request_id"] for request in (yield from pages("/v1/approvals", "pending"))]
    except Forbidden:
        return []


def encode(image: Image) -> str:
    return base64.b64encode(image.data).decode()
