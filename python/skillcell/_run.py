"""Handles to a run that has been started."""

from __future__ import annotations

import json
import math
import time
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from ._errors import from_json, unavailable
from ._steps import Request, Steps, part
from ._types import Output, RunResult, read

if TYPE_CHECKING:
    from ._runtime import AsyncSkillRuntime, SkillRuntime

_POLL_SECONDS = 30


class _Events:
    """Reads server-sent events from bytes, since httpx also ends a line at characters that JSON leaves as they are."""

    def __init__(self) -> None:
        self._rest = b""
        self._result: RunResult | None = None

    def feed(self, received: bytes) -> Iterator[Output]:
        *events, self._rest = (self._rest + received).split(b"\n\n")
        for event in events:
            fields = {name: value.strip() for name, _, value in (line.partition(b":") for line in event.split(b"\n"))}
            if b"data" in fields:
                yield from self._read(fields[b"event"].decode(), json.loads(fields[b"data"]))

    def _read(self, name: str, data: dict[str, Any]) -> Iterator[Output]:
        if name == "stdout":
            yield Output("stdout", data["text"])
        elif name == "stderr":
            yield Output("stderr", data["text"])
        elif name == "skipped":
            yield Output("skipped", f"\n[{data['bytes']} bytes left out]\n")
        elif name == "result":
            self._result = read(RunResult, data)
        elif name == "error":
            raise from_json(data["error"])

    def result(self) -> RunResult:
        if self._result is None:
            raise unavailable("The server ended the output before the run had ended.")
        return self._result


class _Handle:
    """What the two kinds of handle share."""

    def __init__(self, result: RunResult) -> None:
        self.id = result.run_id
        self._latest = result
        self._path = f"/v1/runs/{part(self.id)}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def _may_have_output(self) -> bool:
        return self._latest.status == "running" or self._latest.executed

    def _wait(self, timeout: float | None) -> Steps[RunResult]:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while self._latest.status == "running":
            seconds = max(0, min(_POLL_SECONDS, deadline - time.monotonic()))
            self._latest = read(RunResult, (yield Request("GET", self._path, query={"wait_seconds": seconds})))
            if time.monotonic() >= deadline:
                break
        return self._latest

    def _cancel(self) -> Steps[RunResult]:
        if self._latest.status == "running":
            self._latest = read(RunResult, (yield Request("DELETE", self._path)))
        return self._latest


class Run(_Handle):
    """A run that goes on by itself. Iterating over it gives its output as it comes, until it ends."""

    def __init__(self, runtime: SkillRuntime, result: RunResult) -> None:
        super().__init__(result)
        self._runtime = runtime

    def __iter__(self) -> Iterator[Output]:
        if self._may_have_output():
            events = _Events()
            for received in self._runtime._stream(Request("GET", f"{self._path}/events")):
                yield from events.feed(received)
            self._latest = events.result()

    def wait(self, timeout: float | None = None) -> RunResult:
        """Its result, or after `timeout` seconds one with the status `running`."""
        return self._runtime._drive(self._wait(timeout))

    def cancel(self) -> RunResult:
        """Ends it with all its processes, and returns its result."""
        return self._runtime._drive(self._cancel())


class AsyncRun(_Handle):
    """`Run` for asyncio. Cancelling a task that waits for it leaves it going."""

    def __init__(self, runtime: AsyncSkillRuntime, result: RunResult) -> None:
        super().__init__(result)
        self._runtime = runtime

    async def __aiter__(self) -> AsyncIterator[Output]:
        if self._may_have_output():
            events = _Events()
            async for received in self._runtime._stream(Request("GET", f"{self._path}/events")):
                for output in events.feed(received):
                    yield output
            self._latest = events.result()

    async def wait(self, timeout: float | None = None) -> RunResult:
        """Its result, or after `timeout` seconds one with the status `running`."""
        return await self._runtime._drive(self._wait(timeout))

    async def cancel(self) -> RunResult:
        """Ends it with all its processes, and returns its result."""
        return await self._runtime._drive(self._cancel())
