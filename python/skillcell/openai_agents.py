"""The tools for the OpenAI Agents SDK.

agent = Agent("assistant", instructions=runtime.instructions(), tools=tools(runtime))
"""

from __future__ import annotations

import json
import uuid
from typing import Any

from agents import FunctionTool, RunContextWrapper, Tool, ToolApprovalItem, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext

from ._adapter import Adapter, Call, Outcome, Runtime, encode
from ._tools import RUN_TOOLS
from ._types import Answer, ApprovalRequest, ToolOutput

__all__ = ["approval_request", "tools"]


def tools(runtime: Runtime, *, session_id: str | None = None) -> list[Tool]:
    """The tools. A call that needs approval interrupts the agent's run."""
    adapter = Adapter(runtime, session_id)
    return [_Invoker(adapter, definition).tool for definition in adapter.definitions()]


def approval_request(interruption: ToolApprovalItem) -> ApprovalRequest | None:
    """What an interruption asks, or `None` if these tools did not raise it in this process."""
    for tool in getattr(interruption.agent, "tools", []):
        invoker = getattr(tool, "on_invoke_tool", None)
        if isinstance(invoker, _Invoker) and tool.name == interruption.name:
            return invoker.adapter.shown(invoker.call(interruption.call_id or "", interruption.arguments or ""))
    return None


class _Invoker:
    """Carries out the calls of one tool.

    The SDK can pause only before a call, and the server says that a run needs approval only when it is asked for it.
    So `needs_approval` makes the call, and keeps the output of one that has run for the invocation that follows.
    """

    def __init__(self, adapter: Adapter, definition: dict[str, Any]) -> None:
        self.adapter = adapter
        self._made: dict[str, ToolOutput] = {}
        self.tool = FunctionTool(
            definition["name"],
            definition["description"],
            definition["input_schema"],
            self,
            needs_approval=self._needs_approval if definition["name"] in RUN_TOOLS else False,
        )

    def call(self, call_id: str, arguments: str) -> Call:
        try:
            return Call(call_id, self.tool.name, dict(json.loads(arguments)))
        except (TypeError, ValueError):
            return Call(call_id, self.tool.name, arguments)

    async def _needs_approval(self, _: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        call = Call(call_id, self.tool.name, arguments)
        # A call that is paused stays so until it is decided, and a guardrail has to see a call before it runs.
        if self.adapter.shown(call):
            return True
        if call.identity() in self._made or self.tool.tool_input_guardrails:
            return False
        outcome = await self.adapter.adrive(self.adapter.attempt(call))
        if outcome.request:
            self.adapter.remember(call, outcome.request)
        else:
            self._made[call.identity()] = outcome.output
        return outcome.request is not None

    async def __call__(self, context: ToolContext[Any], arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
        call = self.call(context.tool_call_id, arguments)
        output = self._made.pop(call.identity(), None) or (await self._make(context, call)).output
        if output.image is None:
            return output.text
        url = f"data:{output.image.media_type};base64,{encode(output.image)}"
        return [ToolOutputText(text=output.text), ToolOutputImage(image_url=url)]

    async def _make(self, context: ToolContext[Any], call: Call) -> Outcome:
        # Only `always_approve` covers a call that was never made.
        if context.is_tool_approved(call.name, uuid.uuid4().hex):
            steps = self.adapter.approve(call, None, Answer("once", "The agent's run always approves this tool."))
        elif context.is_tool_approved(call.name, call.id):
            steps = self.adapter.resume(call)
        else:
            steps = self.adapter.attempt(call)
        return await self.adapter.adrive(steps)
