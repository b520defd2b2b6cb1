"""A Pydantic AI agent with skillcell's tools. It runs offline, on that framework's scripted test model.

With skillcell's package installed: pip install pydantic-ai-slim && python agent.py [MODEL]
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from skillcell import ApprovalRequest, SkillRuntime
from skillcell.pydantic_ai import toolset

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


def main() -> None:
    with SkillRuntime([HERE / "skills"]) as runtime:
        runtime.put_file("orders.csv", (HERE / "orders.csv").read_bytes())
        model = sys.argv[1] if len(sys.argv) > 1 else FunctionModel(scripted)
        agent = Agent(model, toolsets=[toolset(runtime)], output_type=[str, DeferredToolRequests])
        result = agent.run_sync("What is wrong with orders.csv?")
        while isinstance(paused := result.output, DeferredToolRequests):
            answers = {call: approve(ApprovalRequest(**request)) for call, request in paused.metadata.items()}
            decided = paused.build_results(approvals=answers)
            result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=decided)
        print(result.output)


if __name__ == "__main__":
    main()
