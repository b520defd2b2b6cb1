"""These tests use the installed package, and the program that came with it or that SKILLCELL_PROGRAM names."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

PROGRAMS = Path(sysconfig.get_path("scripts"))
PROGRAM = os.environ.get("SKILLCELL_PROGRAM") or PROGRAMS / "skillcell"

# They need the frameworks, so they run only when that folder is named.
collect_ignore = ["frameworks"]


@pytest.fixture
def skills(tmp_path, monkeypatch):
    monkeypatch.setenv("SKILLCELL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "skills/demo").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: demo\ndescription: Shouts a file.\n---\nShout.\n")
    (folder / "upper.py").write_text("import sys\nopen('out.txt', 'w').write(open(sys.argv[1]).read().upper())")
    return folder.parent


@pytest.fixture
def served(skills):
    """A shared server's URL, and a function that makes tokens for it."""
    program = [PROGRAM, "--json", "--skills", skills]
    with subprocess.Popen([*program, "serve", "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE) as server:
        make = [*program, "token", "create", "--tenant", "a", "--role"]
        yield (
            json.loads(server.stdout.readline())["url"],
            lambda role: json.loads(subprocess.check_output([*make, role]))["token"],
        )
        server.terminate()
