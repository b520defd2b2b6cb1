import os
import shlex
from importlib import metadata

import pytest
from conftest import PROGRAM

from skillcell import ServerUnavailable, SkillRuntime


@pytest.fixture
def places(skills, tmp_path, monkeypatch):
    """The program in each place where it is looked for, each behind a script that notes its use."""
    scripts = {name: tmp_path / name / "bin/skillcell" for name in ("variable", "wheel", "path")}
    for name, script in scripts.items():
        script.parent.mkdir(parents=True)
        script.write_text(f'#!/bin/sh\necho {name} >used\nexec {shlex.quote(str(PROGRAM))} "$@"\n')
        script.chmod(0o755)
    (record := tmp_path / "wheel/lib/skillcell-1.dist-info").mkdir(parents=True)
    (record / "RECORD").write_text("../bin/skillcell,,\n")
    monkeypatch.setattr(metadata, "distributions", lambda name: [metadata.Distribution.at(record)])
    monkeypatch.setenv("SKILLCELL_PROGRAM", str(scripts["variable"]))
    monkeypatch.setenv("PATH", str(scripts["path"].parent))
    return scripts


def test_the_variable_comes_first_then_the_wheel_then_path(places, skills, tmp_path, monkeypatch):
    def used():
        with SkillRuntime(skills) as runtime:
            assert [skill.name for skill in runtime.list_skills()] == ["demo"]
        return (tmp_path / "used").read_text().strip()

    assert used() == "variable"
    monkeypatch.delenv("SKILLCELL_PROGRAM")
    assert used() == "wheel"
    places["wheel"].unlink()
    assert used() == "path"
    places["path"].unlink()
    with pytest.raises(ServerUnavailable, match="neither in this package nor on PATH.*SKILLCELL_PROGRAM"):
        SkillRuntime(skills)


def test_a_wrong_variable_is_an_error_and_no_other_program_is_used(places, skills):
    places["variable"].write_text("not a program")
    with pytest.raises(ServerUnavailable, match="cannot be started"):
        SkillRuntime(skills)
    places["variable"].unlink()
    with pytest.raises(ServerUnavailable, match="SKILLCELL_PROGRAM is .* not a program"):
        SkillRuntime(skills)
    assert not os.path.exists("used")
