"""Each framework's agent, paused and resumed as its users do it.

`start` and `resume` return the questions of a pause, and none at the end. `restart` builds the agent and its tools anew
and keeps only what the framework stores, as another process would.
"""

import asyncio

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from skillcell import ApprovalRequest, AsyncSkillRuntime, langchain, openai_agents
from skillcell.pydantic_ai import toolset

KEY, MODEL = "made-up", "scripted"


class Driver:
    def __init__(self, runtime, model, session_id=None):
        self.runtime, self.model, self.session_id = runtime, model, session_id
        self.restart()


class OpenAIAgents(Driver):
    def restart(self):
        model = agents.OpenAIResponsesModel(MODEL, openai.AsyncOpenAI(base_url=self.model.url, api_key=KEY))
        self.agent = agents.Agent(
            "assistant", model=model, tools=openai_agents.tools(self.runtime, session_id=self.session_id)
        )

    async def start(self, given="Go."):
        result = await agents.Runner.run(self.agent, given, run_config=agents.RunConfig(tracing_disabled=True))
        self.saved = result.to_state().to_string()
        return [openai_agents.approval_request(each) for each in result.interruptions]

    async def resume(self, *answers, **options):
        state = await agents.RunState.from_string(self.agent, self.saved)
        for interruption, yes in zip(state.get_interruptions(), answers, strict=True):
            (state.approve if yes else state.reject)(interruption, **options)
        return await self.start(state)


class PydanticAI(Driver):
    def restart(self):
        model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(base_url=self.model.url, api_key=KEY))
        output = [str, pydantic_ai.DeferredToolRequests]
        self.agent = pydantic_ai.Agent(
            model, toolsets=[toolset(self.runtime, session_id=self.session_id)], output_type=output
        )

    async def start(self, given="Go.", **options):
        self.result = await self.agent.run(given, **options)
        if isinstance(paused := self.result.output, str):
            return []
        return [ApprovalRequest(**paused.metadata[call.tool_call_id]) for call in paused.approvals]

    async def resume(self, *answers):
        calls = [call.tool_call_id for call in self.result.output.approvals]
        results = pydantic_ai.DeferredToolResults(approvals=dict(zip(calls, answers, strict=True)))
        return await self.start(None, message_history=self.result.all_messages(), deferred_tool_results=results)


class StrictChat(ChatOpenAI):
    def bind_tools(self, tools, **options):
        return super().bind_tools(tools, **{**options, "strict": True})


class LangChain(Driver):
    def __init__(self, *arguments):
        self.saver = InMemorySaver()
        super().__init__(*arguments)

    def restart(self):
        chat = StrictChat(model=MODEL, base_url=self.model.url, api_key=KEY, use_responses_api=True)
        self.agent = self.build(chat, langchain.tools(self.runtime, session_id=self.session_id))

    def build(self, chat, tools):
        return create_agent(chat, tools, checkpointer=self.saver)

    async def start(self, given=None):
        given, config = given or {"messages": [("user", "Go.")]}, {"configurable": {"thread_id": "1"}}
        if isinstance(self.runtime, AsyncSkillRuntime):
            state = await self.agent.ainvoke(given, config)
        else:
            state = await asyncio.to_thread(self.agent.invoke, given, config)
        self.paused = state.get("__interrupt__", [])
        return [ApprovalRequest(**each.value) for each in self.paused]

    async def resume(self, *answers):
        by_id = {each.id: answer for each, answer in zip(self.paused, answers, strict=True)}
        return await self.start(Command(resume=by_id if len(answers) > 1 else answers[0]))


class LangGraph(LangChain):
    """A graph of the user's own, in which one node makes all the calls of a turn and is run again as a whole."""

    def build(self, chat, tools):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [chat.bind_tools(tools).invoke(state["messages"])]})
        graph.add_node("tools", ToolNode(tools))
        graph.add_edge(START, "model")
        graph.add_conditional_edges("model", tools_condition)
        graph.add_edge("tools", "model")
        return graph.compile(checkpointer=self.saver)
