"""The tools for Pydantic AI.

agent = Agent(model, toolsets=[toolset(runtime)], output_type=[str, DeferredToolRequests])
"""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from pydantic_ai import ApprovalRequired, BinaryContent, FunctionToolset, RunContext, Tool

from ._adapter import Adapter, Call, Runtime

__all__ = ["toolset"]


def toolset(runtime: Runtime, *, session_id: str | None = None) -> FunctionToolset[Any]:
    """The tools, with the instructions for them.

    A call that needs approval is deferred, and its metadata has the fields of the `ApprovalRequest`.
    """
    adapter = Adapter(runtime, session_id)

    async def instructions() -> str:
        return await adapter.adrive(adapter.instructions())

    return FunctionToolset([_tool(adapter, each) for each in adapter.definitions()], instructions=instructions)


def _tool(adapter: Adapter, definition: dict[str, Any]) -> Tool[Any]:
    async def invoke(context: RunContext[Any], /, **arguments: Any) -> str | list[str | BinaryContent]:
        call = Call(context.tool_call_id or "", definition["name"], arguments)
        outcome = await adapter.adrive(adapter.resume(call) if context.tool_call_approved else adapter.attempt(call))
        if outcome.request:
            adapter.remember(call, outcome.request)
            raise ApprovalRequired(asdict(outcome.request))
        text, image = outcome.output.text, outcome.output.image
        return [text, BinaryContent(image.data, media_type=image.media_type)] if image else text

    return Tool.from_schema(
        invoke, definition["name"], definition["description"], definition["input_schema"], takes_ctx=True
    )
