"""The real frameworks with a scripted model. A run adds a line to `log` in the workspace, so each one is counted."""

import asyncio
import base64
import contextlib
import inspect
import json
import os

import agents
import pytest
from drivers import LangChain, LangGraph, OpenAIAgents, PydanticAI
from scripted import ScriptedModel

from skillcell import AsyncSkillRuntime, SkillRuntime, langchain

PNG = b"\x89PNG\r\n\x1a\n made up"
SCRIPT = (
    "import os, sys\nprint(sys.argv[1], file=open('log', 'a'))\nprint(sys.argv[1].upper(), 'SKILL_DIR' in os.environ)"
)

every_framework = pytest.mark.parametrize("driver", [OpenAIAgents, LangChain, LangGraph, PydanticAI])
both_runtimes = pytest.mark.parametrize("kind", [SkillRuntime, AsyncSkillRuntime])


def note(word):
    return "run_skill_script", {"skill_name": "demo", "script_name": "note.py", "args": [word]}


async def settled(value):
    return await value if inspect.isawaitable(value) else value


class Scene:
    """A skill, a workspace and a model, from which a test makes its agent."""

    def __init__(self, skills, folder, model):
        self.skills, self.folder, self.model = skills, folder, model

    @contextlib.asynccontextmanager
    async def agent(self, driver, kind=SkillRuntime, approver=None):
        runtime = kind(self.skills, approver=approver, workspace=self.folder)
        try:
            yield driver(runtime, self.model)
        finally:
            await settled(runtime.close())

    def log(self):
        return sorted((self.folder / "log").read_text().split())


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def scene(skills, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_")):
            monkeypatch.delenv(name)
    agents.set_tracing_disabled(True)
    (skills / "demo/note.py").write_text(SCRIPT)
    (folder := tmp_path / "work").mkdir()
    (folder / "log").touch()
    with ScriptedModel() as model:
        yield Scene(skills, folder, model)
        model.shutdown()


pytestmark = pytest.mark.anyio


@every_framework
@both_runtimes
async def test_a_call_pauses_with_the_question_and_runs_once_when_approved(scene, driver, kind):
    scene.model.will_call(note("pear"))
    async with scene.agent(driver, kind) as agent:
        (request,) = await agent.start()
        assert (request.script_name, request.args, scene.log()) == ("note.py", ["pear"], [])
        assert "note.py" in str(request)
        assert await agent.resume(True) == []
    (result,) = scene.model.results()
    assert (result["status"], result["stdout"], scene.log()) == ("success", "PEAR True\n", ["pear"])
    assert result["isolation"] not in (None, "none")


@every_framework
async def test_a_declined_call_does_not_run_even_if_a_grant_has_come_meanwhile(scene, driver):
    scene.model.will_call(note("pear"))
    async with scene.agent(driver) as agent:
        await agent.start()
        agent.runtime.approve("demo")
        assert await agent.resume(False) == []
    (told,) = scene.model.outputs()
    assert scene.log() == [] and any(word in told for word in ("denied", "not approved", "rejected"))


@every_framework
async def test_an_image_reaches_the_model_as_one_and_the_schemas_are_strict(scene, driver):
    (scene.folder / "chart.png").write_bytes(PNG)
    scene.model.will_call(("read_sandbox_file", {"path": "chart.png"}))
    async with scene.agent(driver) as agent:
        assert await agent.start() == []
    ((text, image),) = scene.model.outputs()
    assert json.loads(text["text"])["path"] == "chart.png"
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert (image["type"], image["image_url"]) == ("input_image", url)
    tools = {tool["name"]: tool for tool in scene.model.requests[0]["tools"]}
    assert len(tools) == 11
    for tool in tools.values():
        schema = tool["parameters"]
        assert (tool["strict"], schema["additionalProperties"]) == (True, False)
        assert sorted(schema["required"]) == sorted(schema["properties"]) and "session_id" not in schema["properties"]
    arguments = tools["shell_exec"]["parameters"]["properties"]
    assert [name for name, each in arguments.items() if {"type": "null"} not in each.get("anyOf", [])] == ["command"]


@every_framework
@both_runtimes
async def test_a_call_beside_a_paused_one_runs_only_once(scene, driver, kind):
    slow = "shell_exec", {"command": "echo free >>log; sleep 0.3; echo slept"}
    scene.model.will_call(note("pear"), slow)
    async with scene.agent(driver, kind, lambda request: "later" if request.skill_name else True) as agent:
        assert [request.args for request in await agent.start()] == [["pear"]]
        assert await agent.resume(True) == []
    assert scene.log() == ["free", "pear"]
    assert [result["stdout"] for result in scene.model.results()] == ["PEAR True\n", "slept\n"]


@every_framework
async def test_each_answer_goes_to_the_call_that_was_shown(scene, driver):
    scene.model.will_call(note("pear"), note("plum"))
    async with scene.agent(driver) as agent:
        first, *others = await agent.start()
        assert len(others) == (0 if driver is LangGraph else 1)
        assert await agent.resume(True, *[False for _ in others]) == []
    assert scene.log() == first.args and len(scene.model.outputs()) == 2


@every_framework
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_yes_does_not_cover_a_skill_that_changed_during_the_pause(scene, driver, restarts):
    scene.model.will_call(note("pear"))
    async with scene.agent(driver) as agent:
        (first,) = await agent.start()
        (scene.skills / "demo/note.py").write_text(SCRIPT + "\nprint('changed')")
        if restarts:
            agent.restart()
        again = await agent.resume(True)
        assert scene.log() == []
        if driver is OpenAIAgents:
            assert scene.model.results()[0]["status"] == "approval_required"
        else:
            assert again[0].digest != first.digest
            assert (await agent.resume(True), scene.log()) == ([], ["pear"])


@every_framework
async def test_a_pause_outlasts_the_runtime_and_the_agent(scene, driver):
    scene.model.will_call(note("pear"))
    with SkillRuntime(scene.skills) as runtime:
        agent = driver(runtime, scene.model, runtime.new_session())
        await agent.start()
    with SkillRuntime(scene.skills) as agent.runtime:
        agent.restart()
        assert await agent.resume(True) == []
        assert agent.runtime.get_file("log", session_id=agent.session_id) == b"pear\n"


@every_framework
async def test_after_the_answer_always_calls_do_not_pause_and_faults_go_to_the_model(scene, driver):
    scene.model.will_call(note("pear"))
    scene.model.will_call(note("plum"), ("run_skill_script", {"skill_name": "demo", "script_name": "gone.py"}))
    async with scene.agent(driver) as agent:
        (request,) = await agent.start()
        agent.runtime.answer(request.request_id, "always")
        assert (await agent.resume(True), scene.log()) == ([], ["pear", "plum"])
    assert scene.model.results()[2]["error"]["code"] == "script_not_found"


@every_framework
async def test_a_token_that_cannot_approve_does_not_pause(scene, served, driver):
    url, token = served
    scene.model.will_call(note("pear"))
    with SkillRuntime.connect(url, token("run")) as runtime:
        assert await driver(runtime, scene.model).start() == []
    assert scene.model.results()[0]["status"] == "approval_required"


async def test_openais_always_approve_covers_later_calls(scene):
    scene.model.will_call(note("pear"))
    scene.model.will_call(note("plum"))
    async with scene.agent(OpenAIAgents) as agent:
        await agent.start()
        assert (await agent.resume(True, always_approve=True), scene.log()) == ([], ["pear", "plum"])


async def test_openais_input_guardrail_sees_a_call_before_it_runs(scene):
    refuse = agents.ToolInputGuardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content("Not that."))
    scene.model.will_call(note("pear"))
    async with scene.agent(OpenAIAgents, approver=lambda _: True) as agent:
        for tool in agent.agent.tools:
            tool.tool_input_guardrails = [refuse]
        await agent.start()
    assert (scene.model.outputs(), scene.log()) == (["Not that."], [])


async def test_pydantic_ai_gets_the_instructions_with_the_tools(scene):
    async with scene.agent(PydanticAI) as agent:
        await agent.start()
    assert "demo: Shouts a file." in scene.model.requests[0]["instructions"]


async def test_langchain_asks_again_after_a_value_that_is_no_answer(scene):
    scene.model.will_call(note("pear"))
    async with scene.agent(LangChain) as agent:
        asked = await agent.start()
        assert (await agent.resume("perhaps"), scene.log()) == (asked, [])
        assert (await agent.resume("once"), scene.log()) == ([], ["pear"])


def test_a_langchain_tool_works_outside_a_graph(scene):
    name, arguments = note("pear")
    with SkillRuntime(scene.skills, workspace=scene.folder) as runtime:
        (tool,) = [tool for tool in langchain.tools(runtime) if tool.name == name]
        assert json.loads(tool.invoke(arguments))["status"] == "approval_required"
        runtime.approve("demo")
        assert json.loads(asyncio.run(tool.ainvoke(arguments)))["stdout"] == "PEAR True\n"
