"""A Pydantic AI agent with skillcell's tools. It runs offline, on that framework's scripted test model.

pip install . pydantic-ai-slim && python examples/agent.py [MODEL]
"""

from __future__ import annotations

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from pydantic_ai import Agent, Tool
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from skillcell import ApprovalRequest, AsyncSkillRuntime

HERE = Path(__file__).parent


def approve(request: ApprovalRequest) -> bool:
    """A real agent would show `str(request)` to its user."""
    return not (request.packages or request.hosts or request.secrets)


def scripted(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    """Loads the skill, runs its script, and repeats what that printed."""
    last = messages[-1].parts[-1]
    if not isinstance(last, ToolReturnPart):
        return ModelResponse([ToolCallPart("load_skill", {"skill_name": "csv-profile"})])
    if last.tool_name == "load_skill":
        call = {"skill_name": "csv-profile", "script_name": "scripts/profile.py", "args": ["orders.csv"]}
        return ModelResponse([ToolCallPart("run_skill_script", call)])
    return ModelResponse([TextPart(json.loads(str(last.content))["stdout"])])


def as_tool(runtime: AsyncSkillRuntime, definition: dict[str, Any]) -> Tool[None]:
    async def call(**arguments: Any) -> str:
        return (await runtime.call_tool(definition["name"], arguments)).text

    return Tool.from_schema(call, definition["name"], definition["description"], definition["input_schema"])


async def main() -> None:
    async with AsyncSkillRuntime([HERE / "skills"], approver=approve) as runtime:
        await runtime.put_file("orders.csv", (HERE / "orders.csv").read_bytes())
        tools = [as_tool(runtime, definition) for definition in await runtime.tools("anthropic")]
        model = sys.argv[1] if len(sys.argv) > 1 else FunctionModel(scripted)
        agent = Agent(model, instructions=await runtime.instructions(), tools=tools)
        print((await agent.run("What is wrong with orders.csv?")).output)


if __name__ == "__main__":
    asyncio.run(main())
