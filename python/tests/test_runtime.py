import asyncio
import inspect
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import skillcell
from skillcell import Answer, AsyncSkillRuntime, SkillRuntime


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_main_job(skills, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "unusable://proxy")
    asked = []
    with SkillRuntime([skills], approver=lambda request: asked.append(request) or "always") as runtime:
        assert [skill.name for skill in runtime.list_skills("shout")] == ["demo"]
        assert runtime.load_skill("demo").body == "Shout.\n"
        assert runtime.read_skill_resource("demo", "upper.py").content.startswith("import sys")
        runtime.put_file("a b/in#.txt", "abc")
        result = runtime.run_skill_script("demo", "upper.py", ["a b/in#.txt"])
        assert (result.status, result["exit_code"], result.files[0].change) == ("success", 0, "created")
        assert runtime.get_file("out.txt") == b"ABC"
        assert runtime.shell_exec("cat", "demo", stdin="é").stdout == "é"
        runtime.delete_file("a b")
        assert [file.path for file in runtime.list_files()] == ["out.txt"]
        other = runtime.new_session()
        assert runtime.list_files(session_id=other) == []
        runtime.delete_session(other)
        assert runtime.list_sessions() == [result.session_id]
    assert [request.script_name for request in asked] == ["upper.py"] and "upper.py" in str(asked[0])


def test_a_cell_keeps_processes_and_tmp_until_it_is_stopped(skills):
    with SkillRuntime(skills, approver=lambda _: "always") as runtime:
        started = runtime.shell_exec("echo kept >/tmp/note; sleep 600 &", "demo", keep=True)
        runtime.run_skill_script("demo", "upper.py", ["/tmp/note"], keep=True)
        assert runtime.get_file("out.txt") == b"KEPT\n"
        (cell,) = runtime.list_cells()
        assert (cell.id, cell.processes) == (started.cell_id, [skillcell.Process("sleep 600")])
        assert runtime.stop_cell(cell.id).skill_name == "demo"
        with pytest.raises(skillcell.NotFound):
            runtime.stop_cell(cell.id)
        runtime.call_tool("shell_exec", {"command": "true", "skill_name": "demo", "keep": True})
        assert len(json.loads(runtime.call_tool("stop_cell").text)["stopped"]) == 1


def test_it_denies_unless_an_approver_or_a_rule_allows(skills, tmp_path):
    assert SkillRuntime(skills).shell_exec("true", "demo").status == "denied"
    denied = SkillRuntime(skills, approver=lambda _: Answer("deny", "Not today.")).shell_exec("true", "demo")
    assert (denied.status, denied.outcome, denied.executed) == ("denied", "Not today.", False)
    assert SkillRuntime(skills, approver=lambda _: "no").shell_exec("true", "demo").status == "denied"
    with pytest.raises(TypeError):
        SkillRuntime(skills, approver=lambda _: "no, because").shell_exec("true", "demo")
    assert SkillRuntime(skills, approver=lambda _: True).shell_exec("true", "demo").status == "success"
    assert SkillRuntime(skills).shell_exec("true", "demo").status == "denied"
    (tmp_path / "allow.toml").write_text("approval.rules.demo = 'allow'")
    assert SkillRuntime(skills, "allow.toml").shell_exec("exit 3", "demo").exit_code == 3


def test_errors_are_typed(skills, tmp_path):
    (tmp_path / "wrong.toml").write_text("wrong = 1")
    runtime = SkillRuntime(skills)
    for kind, call in [
        (skillcell.SkillNotFound, lambda: runtime.load_skill("demi")),
        (skillcell.InvalidPath, lambda: runtime.read_skill_resource("demo", "../other")),
        (skillcell.InvalidPath, lambda: runtime.delete_file("..")),
        (skillcell.ResourceNotFound, lambda: runtime.get_file("gone")),
        (skillcell.ScriptNotFound, lambda: runtime.run_skill_script("demo", "gone.py")),
        (skillcell.SessionNotFound, lambda: runtime.list_files(session_id="gone")),
        (skillcell.InvalidConfig, lambda: SkillRuntime(skills, "wrong.toml")),
        (skillcell.ServerUnavailable, lambda: runtime.close() or runtime.list_skills()),
    ]:
        with pytest.raises(kind):
            call()


def test_tools_come_in_each_shape_and_calls_keep_to_the_callers_session(skills):
    runtime = SkillRuntime(skills, approver=lambda request: "rm" not in request.args[-1])
    openai, anthropic = runtime.tools(), runtime.tools("anthropic")
    assert [tool["function"]["parameters"] for tool in openai] == [tool["input_schema"] for tool in anthropic]
    assert len(openai) == 11 and "session_id" not in str(anthropic)
    other = runtime.new_session()
    runtime.call_tool("write_sandbox_file", {"path": "a", "content": "b", "session_id": other})
    assert json.loads(runtime.call_tool("shell_exec", '{"command": "cat a"}').text)["stdout"] == "b"
    assert json.loads(runtime.call_tool("shell_exec", {"command": "rm a"}).text)["status"] == "denied"
    runtime.put_file("a.png", b"\x89PNG\r\n\x1a\n")
    assert runtime.call_tool("read_sandbox_file", {"path": "a.png"}).image.data == b"\x89PNG\r\n\x1a\n"
    assert all(runtime.call_tool(*call).is_error for call in [("gone",), ("load_skill", "{"), ("load_skill", "[1]")])


def test_async_calls_overlap_and_cancelling_one_ends_its_run(skills):
    async def approver(_):
        return "always"

    async def main():
        async with AsyncSkillRuntime(skills, approver=approver) as runtime:
            meet = "touch {}; until [ -e a -a -e b ]; do sleep 0.05; done"
            both = await asyncio.gather(*(runtime.shell_exec(meet.format(name), "demo") for name in "ab"))
            assert [result.status for result in both] == ["success"] * 2
            task = asyncio.create_task(runtime.shell_exec("exec 9>lock; flock 9; sleep 1; touch c; sleep 100", "demo"))
            while "c" not in [file.path for file in await runtime.list_files()]:
                await asyncio.sleep(0.05)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await runtime.shell_exec("flock -n lock true", "demo")).status == "success"

    asyncio.run(main())


def test_the_private_server_ends_with_a_killed_parent_that_has_forked(skills):
    source = """
import os, sys, time, skillcell
runtime = skillcell.SkillRuntime(sys.argv[1])
print(open(f'/proc/self/task/{os.getpid()}/children').read(), flush=True)
os.fork()
sys.stdin.read()
"""
    with subprocess.Popen(
        [sys.executable, "-c", source, skills], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        program = f"/proc/{int(parent.stdout.readline())}/exe"
        assert os.path.exists(program)
        parent.send_signal(signal.SIGKILL)
        wait_until(lambda: not os.path.exists(program))


def test_the_same_client_works_with_a_shared_server(served):
    url, token = served
    agent = SkillRuntime.connect(url, token("run"))
    assert agent.shell_exec("echo a", "demo").status == "approval_required"
    with pytest.raises(skillcell.Forbidden):
        agent.approve("demo")
    SkillRuntime.connect(url, token("approve")).approve("demo")
    assert agent.shell_exec("echo a", "demo").stdout == "a\n"
    with pytest.raises(skillcell.Unauthorized):
        SkillRuntime.connect(url, "wrong").list_skills()


def test_an_approver_reviews_and_the_agent_learns_the_answer(served):
    url, token = served
    agent, approver = (SkillRuntime.connect(url, token(role)) for role in ("run", "approve"))
    asked = agent.run_skill_script("demo", "upper.py").request_id
    review = approver.review(asked)
    assert review.script["content"].startswith("import sys") and review.files == ["SKILL.md", "upper.py"]
    assert agent.wait_for_answer(asked, 0).state == "pending"
    approver.answer(asked, skillcell.Answer("always", "Fine.", approver.get_request(asked).user, 3600))
    assert agent.wait_for_answer(asked) == skillcell.RequestStatus("approved", "Fine.")
    assert agent.shell_exec("true", "demo").status == "success"
    assert [run.status for run in agent.list_runs()] == ["success", "approval_required"]
    assert agent.usage()["sessions"]["used"] == 1


def test_the_example_agent_runs(skills):
    example = Path(__file__).parents[2] / "examples/agent.py"
    assert "rows: 7, duplicates: 1" in subprocess.check_output([sys.executable, example], text=True)


def test_slips_are_refused_or_mended_and_closing_leaves_no_session(served):
    url, token = served
    secret = token("run")
    with SkillRuntime.connect(url, secret + "\n") as runtime:
        runtime.put_file(Path("a"), "b")
        for call in [lambda: runtime.put_file("a", Path("b")), lambda: runtime.shell_exec("cat", stdin=b"a")]:
            with pytest.raises(skillcell.InvalidArguments):
                call()
        for arguments in ['{"command": "echo \\ud83d"}', {"command": "x" * 20_000_000}]:
            assert runtime.call_tool("shell_exec", arguments).is_error
    assert SkillRuntime.connect(url, secret).list_sessions() == []
    with pytest.raises(skillcell.Unauthorized) as refused:
        SkillRuntime.connect(url, secret + "\nmore")
    assert secret not in repr(refused.value)


def test_a_grant_and_a_secret_can_be_taken_back(skills):
    with SkillRuntime(skills) as runtime:
        runtime.set_secret("DEMO_KEY", "a value of some length")
        runtime.approve("demo")
        assert runtime.shell_exec("true", "demo").status == "success"
        runtime.revoke("demo")
        assert runtime.shell_exec("true", "demo").status == "denied"
        runtime.remove_secret("DEMO_KEY")
        with pytest.raises(skillcell.SkillcellError):
            runtime.remove_secret("DEMO_KEY")


@pytest.mark.parametrize("method", [SkillRuntime.run_skill_script, AsyncSkillRuntime.run_skill_script])
def test_a_framework_sees_a_methods_public_name_and_types(method):
    signature = inspect.signature(method)
    assert (method.__name__, signature.return_annotation) == ("run_skill_script", skillcell.RunResult)
    assert signature.parameters["skill_name"].annotation is str
