"""Measures what the hook adds to each shell command of a connected agent."""

from __future__ import annotations

import json
import subprocess
from functools import partial

from rig import PROGRAM, compare, in_turns, private_folder

LINES = {
    "git status": "git status --short",
    "a line of several programs": 'cd . && python3 -m pytest tests 2>&1 | tail -n 20; npm run build -- --out "$PWD/a"',
    "a skill's script": "python3 ../skills/bench/trivial.py",
}


def timed(arguments: list[str], given: str, is_silent: bool) -> str:
    done = subprocess.run([PROGRAM, *arguments], input=given, capture_output=True, text=True, check=True)
    return "ok\n" if is_silent == (not done.stdout) else done.stdout


def main() -> None:
    with private_folder():
        works = {"version": partial(timed, ["--version"], "", False)}
        for name, line in LINES.items():
            event = json.dumps({"tool_name": "Bash", "tool_input": {"command": line}})
            works[name] = partial(timed, ["hook", "claude-code"], event, "skills/" not in line)
        times = in_turns(works, 500, pause=0)
    for name, line in LINES.items():
        compare(f"The hook on {name}", times[name], "--version", times["version"], None if "skills/" in line else 1.5)


if __name__ == "__main__":
    main()
