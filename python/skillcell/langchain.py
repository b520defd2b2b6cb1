"""The tools for LangChain and LangGraph.

agent = create_agent(model, tools(runtime), system_prompt=runtime.instructions(), checkpointer=InMemorySaver())

LangGraph resumes a node by running it again from its start. So each call is a small graph of its own, whose
checkpoints say what has run already and which request the person was shown.
"""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypedDict

from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import set_config_context
from langchain_core.tools import BaseTool
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

from ._adapter import Adapter, Call, Outcome, Runtime, encode
from ._approval import as_answer
from ._steps import Steps
from ._types import Answer, ToolOutput

__all__ = ["tools"]

_NOT_ASKED = "The user is being asked about another call. Make this one again afterwards."


def tools(runtime: Runtime, *, session_id: str | None = None) -> list[BaseTool]:
    """The tools. A call that needs approval interrupts the graph, with the fields of the `ApprovalRequest`.

    Resume it with what an approver would return.
    """
    adapter = Adapter(runtime, session_id)
    graph = _Nodes(adapter).graph()
    return [
        _Tool(name=each["name"], description=each["description"], args_schema=each["input_schema"], graph=graph)
        for each in adapter.definitions()
    ]


class _State(TypedDict, total=False):
    """One call, in values that any checkpointer can store."""

    call: dict[str, Any]
    key: str
    node: str
    """The step of the agent's graph that makes the call."""
    text: str
    is_error: bool
    image: dict[str, str] | None
    request: dict[str, Any] | None


class _Nodes:
    """The steps of a call: make it, and ask for as long as it needs approval."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._asking: dict[str, str] = {}

    def graph(self) -> Runnable[Any, Any]:
        graph = StateGraph(_State)
        graph.add_node("attempt", self._node(self._attempt))
        graph.add_node("ask", self._node(self._ask))
        graph.add_edge(START, "attempt")
        for node in ("attempt", "ask"):
            graph.add_conditional_edges(node, lambda state: "ask" if state["request"] else END)
        return graph.compile(name="skillcell")

    def _node(self, step: Callable[[_State, RunnableConfig], Steps[_State]]) -> Runnable[_State, _State]:
        def run(state: _State, config: RunnableConfig) -> _State:
            return self._adapter.drive(step(state, config))

        async def arun(state: _State, config: RunnableConfig) -> _State:
            return await self._adapter.adrive(step(state, config))

        return RunnableLambda(run, arun)

    def _attempt(self, state: _State, _: RunnableConfig) -> Steps[_State]:
        outcome = yield from self._adapter.attempt(Call(**state["call"]), state["key"])
        # A node shows one interrupt at a time, and its answer goes to whichever call asks first. So only one may ask.
        if outcome.request and state["node"] and self._asking.setdefault(state["node"], state["key"]) != state["key"]:
            outcome = Outcome(_with_hint(outcome.output, _NOT_ASKED))
        return _stored(outcome)

    def _ask(self, state: _State, config: RunnableConfig) -> Steps[_State]:
        request = state["request"] or {}
        # Before Python 3.11, LangGraph does not set this context in a coroutine.
        with set_config_context(config) as context:
            answer = context.run(_wait_for_answer, request)
        if answer.decision == "deny":
            output = ToolOutput(state["text"], False, None)
            outcome = yield from self._adapter.decline(output, request["request_id"], answer)
        else:
            call = Call(**state["call"])
            outcome = yield from self._adapter.approve(call, [request["request_id"]], answer, state["key"])
        if outcome.request is None:
            self._asking.pop(state["node"], None)
        return _stored(outcome)


def _wait_for_answer(request: dict[str, Any]) -> Answer:
    """LangGraph stores a resume value, so raising at one that is no answer would fail each later resume too."""
    while True:
        given = interrupt(request)
        with contextlib.suppress(TypeError):
            return as_answer(given)


def _with_hint(output: ToolOutput, hint: str) -> ToolOutput:
    return ToolOutput(json.dumps({**json.loads(output.text), "hint": hint}), False, None)


def _stored(outcome: Outcome) -> _State:
    output, image = outcome.output, outcome.output.image
    return {
        "text": output.text,
        "is_error": output.is_error,
        "image": {"type": "image", "base64": encode(image), "mime_type": image.media_type} if image else None,
        "request": asdict(outcome.request) if outcome.request else None,
    }


class _Tool(BaseTool):
    """One tool, which runs the graph for each call."""

    graph: Runnable[Any, Any]

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # With a JSON schema, this is the only place where a tool is told its call's id.
        return (Call(tool_call_id or "", self.name, tool_input),), {}

    def _run(self, call: Call, config: RunnableConfig) -> Any:
        return _reply(self.graph.invoke(_initial(call, config), config))

    async def _arun(self, call: Call, config: RunnableConfig) -> Any:
        return _reply(await self.graph.ainvoke(_initial(call, config), config))


def _initial(call: Call, config: RunnableConfig) -> _State:
    node = config.get("configurable", {}).get("checkpoint_ns", "")
    return {"call": asdict(call), "key": uuid.uuid4().hex, "node": node}


def _reply(state: _State) -> Any:
    """A node's calls take up their checkpoints in the order in which they start, so the id comes from the state."""
    call, image = state["call"], state["image"]
    content: Any = [{"type": "text", "text": state["text"]}, image] if image else state["text"]
    if not call["id"]:
        return content
    return ToolMessage(
        content, tool_call_id=call["id"], name=call["name"], status="error" if state["is_error"] else "success"
    )
