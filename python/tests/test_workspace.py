import asyncio
import json
import os
from pathlib import Path

import pytest

import skillcell
from skillcell import AsyncSkillRuntime, SkillRuntime


@pytest.fixture
def folder(skills, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "in.txt").write_text("abc")
    return folder


def test_runs_tools_and_files_all_use_the_folder(skills, folder):
    asked = []
    with SkillRuntime(skills, approver=lambda request: asked.append(request) or True, workspace="mine") as runtime:
        result = runtime.run_skill_script("demo", "upper.py", ["in.txt"])
        (made,) = result.files
        assert Path(result.workspace, made.path).read_bytes() == runtime.get_file(made.path) == b"ABC"
        assert asked[0].workspace == result.workspace == str(folder)
        assert runtime.put_file("/workspace/a/b/c", "put") == skillcell.File("a/b/c", 3, None)
        runtime.call_tool("write_sandbox_file", {"path": "d", "content": " written"})
        assert json.loads(runtime.call_tool("shell_exec", {"command": "cat a/b/c d"}).text)["stdout"] == "put written"
        assert [file.path for file in runtime.list_files()] == ["a/b/c", "d", "in.txt", "out.txt"]
        runtime.delete_file("a")
    assert sorted(os.listdir(folder)) == ["d", "in.txt", "out.txt"]


def test_a_grant_holds_in_the_folder_for_asyncio_too(skills, folder):
    async def main():
        async with AsyncSkillRuntime(skills, workspace=folder) as runtime:
            await runtime.approve("demo")
            await runtime.put_file("in.txt", "x")
            assert (await runtime.run_skill_script("demo", "upper.py", ["in.txt"])).status == "success"
            assert await runtime.get_file("out.txt") == (folder / "out.txt").read_bytes() == b"X"

    asyncio.run(main())


def test_the_file_methods_keep_to_the_folder(skills, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "note").write_text("private")
    (folder / "link").symlink_to(outside / "note")
    (folder / "way").symlink_to(outside)
    os.mkfifo(folder / "pipe")
    with SkillRuntime(skills, workspace=folder) as runtime:
        for path in ["link", "way/note", "pipe", "../outside/note", outside / "note", ".", ""]:
            with pytest.raises(skillcell.InvalidPath):
                runtime.get_file(path)
            with pytest.raises(skillcell.InvalidPath):
                runtime.put_file(path, "changed")
        with pytest.raises(skillcell.ResourceNotFound):
            runtime.get_file("gone")
        assert [file.path for file in runtime.list_files()] == ["in.txt"]
        runtime.delete_file("way")
    assert (outside / "note").read_text() == "private" and not (folder / "way").exists()


def test_a_missing_folder_and_a_shared_server_are_refused(skills, folder, served):
    with pytest.raises(skillcell.InvalidArguments, match="is not a folder"):
        SkillRuntime(skills, workspace="gone")
    url, token = served
    for kind in (SkillRuntime, AsyncSkillRuntime):
        with pytest.raises(skillcell.InvalidArguments, match="needs a private server"):
            kind.connect(url, token("run"), workspace=folder)
