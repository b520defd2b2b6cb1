import asyncio
import json

import pytest

import skillcell
from skillcell import Answer, AsyncSkillRuntime, Output, SkillRuntime

# It cannot end before the test has seen its first line.
GATED = "printf 'one\\342\\200\\250\\n'; until [ -e go ]; do sleep 0.05; done; echo two >&2"
FIRST, SECOND = Output("stdout", "one\u2028\n"), Output("stderr", "two\n")


def test_a_handle_streams_output_while_the_run_goes_on(skills):
    with SkillRuntime(skills, approver=lambda _: True) as runtime:
        run = runtime.start_shell(GATED, "demo")
        output = iter(run)
        assert next(output) == FIRST
        assert run.wait(timeout=0.05).status == "running"
        runtime.put_file("go", "")
        assert list(output) == [SECOND]
        assert (run.wait().status, run.wait().run_id) == ("success", run.id)
        assert runtime.get_run(run.id).wait().stderr == "two\n"
        assert runtime.start_skill_script("demo", "upper.py", ["go"]).wait().files[0].path == "out.txt"
        with pytest.raises(skillcell.NotFound):
            runtime.get_run("run_gone")


def test_a_run_is_cancelled_by_its_id(skills):
    with SkillRuntime(skills, approver=lambda _: True) as runtime:
        run = runtime.start_shell(GATED, "demo")
        assert next(iter(run)) == FIRST
        assert runtime.get_run(run.id).cancel().status == "cancelled"
        assert run.wait().status == run.cancel().status == "cancelled"


def test_a_refused_run_has_a_handle_with_no_output(skills):
    with SkillRuntime(skills) as runtime:
        run = runtime.start_shell("echo a", "demo")
        assert (list(run), run.wait().status, run.cancel().status) == ([], "denied", "denied")


def test_handles_and_answers_work_with_asyncio(skills):
    async def main():
        async with AsyncSkillRuntime(skills, approver=lambda _: "later") as runtime:
            waiting = await (await runtime.start_shell(GATED, "demo")).wait()
            assert (await runtime.get_request(waiting.request_id)).skill_name == "demo"
            await runtime.answer(waiting.request_id, "always")
            run, seen = await runtime.start_shell(GATED, "demo"), []
            async for output in run:
                seen.append(output)
                await runtime.put_file("go", "")
            assert (seen, (await run.wait()).status) == ([FIRST, SECOND], "success")
            slow = await runtime.start_shell("sleep 100", "demo")
            assert (await slow.wait(timeout=0)).status == "running"
            assert (await (await runtime.get_run(slow.id)).cancel()).status == "cancelled"

    asyncio.run(main())


def test_a_request_is_answered_by_its_id(skills):
    with SkillRuntime(skills, approver=lambda _: "later") as runtime:
        first = runtime.shell_exec("echo a", "demo")
        assert first.status == "approval_required" and "echo a" in str(runtime.get_request(first.request_id))
        with pytest.raises(TypeError):
            runtime.answer(first.request_id, "no, because")
        runtime.answer(first.request_id, True)
        assert runtime.shell_exec("echo a", "demo").stdout == "a\n"
        second = runtime.shell_exec("echo a", "demo")
        runtime.answer(second.request_id, Answer("deny", "Once is enough."))
        with pytest.raises(skillcell.NotFound):
            runtime.answer(second.request_id, True)
        assert runtime.shell_exec("echo a", "demo").status == "approval_required"


def test_on_a_shared_server_only_an_approvers_token_answers(served):
    url, token = served
    with SkillRuntime.connect(url, token("run")) as agent, SkillRuntime.connect(url, token("approve")) as person:
        request_id = agent.shell_exec("echo a", "demo").request_id
        with pytest.raises(skillcell.Forbidden):
            agent.answer(request_id, True)
        person.answer(request_id, True)
        assert "".join(map(str, agent.start_shell("echo a", "demo"))) == "a\n"


def test_keep_can_be_the_default_of_runs_and_of_a_models_calls(skills):
    with SkillRuntime(skills, approver=lambda _: "always", keep=True) as runtime:

        def read(keep):
            call = {"command": "cat /tmp/note", "skill_name": "demo", "keep": keep}
            return json.loads(runtime.call_tool("shell_exec", call).text)["stdout"]

        assert runtime.shell_exec("echo kept >/tmp/note", "demo").cell_id
        assert (read(None), read(False)) == ("kept\n", "")
        assert runtime.shell_exec("true", "demo", keep=False).cell_id is None
        assert "keep is the default" in runtime.instructions()


def test_strict_definitions_require_every_argument_and_take_null_for_optional_ones(skills):
    with SkillRuntime(skills) as runtime:
        tools = {tool["function"]["name"]: tool["function"] for tool in runtime.tools(strict=True)}
        assert all(tool["strict"] for tool in [*tools.values(), *runtime.tools("openai-responses", strict=True)])
        schema = tools["load_skill"]["parameters"]
        assert (sorted(schema["required"]), schema["additionalProperties"]) == (["offset", "skill_name"], False)
        assert schema["properties"]["skill_name"]["type"] == "string"
        assert {"type": "null"} in schema["properties"]["offset"]["anyOf"]
