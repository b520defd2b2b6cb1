"""Measures what provided programs cost, as ratios from runs that take turns, and tries every row of their table.

`first` and `warm` need micromamba on PATH. `table` installs each program in turn, which downloads several gigabytes.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

from rig import PROGRAM, in_turns, output, private_folder, write, write_skill

TABLE = Path(__file__).resolve().parents[1] / "crates/needs/src/tables/programs.txt"
# Each with conda-forge's package, and a line whose output ends in `ok` if the program did its job.
JOBS = {
    "jq": ("jq", 'echo \'{"a": "ok"}\' | jq -r .a'),
    "pandoc": ("pandoc", "echo '*ok*' | pandoc -t plain"),
    "dot": ("graphviz", "echo 'digraph { ok }' | dot -Tplain | awk '/^node/ { print $2 }'"),
    "ffmpeg": ("ffmpeg", "ffmpeg -v error -y -f lavfi -i sine=d=1 a.mp3 && test -s a.mp3 && echo ok"),
}
FAULTS = "loading shared|: (command )?not found|locate .*pm|No module named|Cannot find module|cannot load such"
MANAGED = 'programs.source = "managed"\n'


def compare(work: str, ours: float, other: str, theirs: float, most: float) -> None:
    verdict = "within" if ours / theirs <= most else "OVER"
    print(f"{work:28}{ours:9.1f} ms {ours / theirs:6.2f} x {other} ({theirs:.1f} ms)  {verdict} {most}", flush=True)


def first(root: Path) -> None:
    """Each starts with an empty cache, reads the channel's index, installs, and does the job."""
    folders = (root / f"first-{number}" for number in itertools.count())

    def ours(name: str, line: str) -> str:
        home = next(folders)
        write(home, {"skillcell.toml": f'{MANAGED}programs.allow = ["{name}"]'})
        return output(["env", f"SKILLCELL_HOME={home}", PROGRAM, "exec", "--yes", "-c", line])

    def micromamba(package: str, line: str) -> str:
        home = next(folders)
        create = ["micromamba", "create", "--quiet", "--yes", "--no-rc", "--channel=conda-forge"]
        output(["env", f"HOME={home}", *create, f"--root-prefix={home}", f"--prefix={home}/env", package])
        return output(["env", f"PATH={home}/env/bin:/usr/bin:/bin", "sh", "-c", line])

    for name, (package, line) in JOBS.items():
        works = {"micromamba": partial(micromamba, package, line), "ours": partial(ours, name, line)}
        theirs, own = in_turns(works, 3, pause=1).values()
        compare(f"first use of {name}", own, "micromamba", theirs, 1.3)
        output(["sh", "-c", 'rm -rf "$0"/first-*', root])


def warm(root: Path) -> None:
    """The same Python script, with three programs at hand that it does not start, and with none."""
    names = '["jq", "pandoc", "dot"]'
    write_skill(root / "skills/equipped", {"trivial.py": "print('ok')"})
    settings = f"{MANAGED}programs.allow = {names}\nskills.equipped.programs = {names}"
    write(root / "state", {"skillcell.toml": settings})
    for skill in ("bench", "equipped"):
        output([PROGRAM, "approve", skill])
    works = {skill: partial(output, [PROGRAM, "run", skill, "trivial.py"]) for skill in ("bench", "equipped")}
    without, equipped = in_turns(works, 300).values()
    compare("warm run, three programs", equipped, "with none", without, 1.05)


def try_row(commands: list[str]) -> tuple[int, str]:
    """The MB that it downloads, and what is wrong. A command must be ours, and get past loading its libraries."""
    line = "; ".join(
        f'case $(command -v {command}) in /usr/*|"") echo "{command} is absent";; esac; '
        f"timeout 60 {command} --version </dev/null 2>&1 | grep -aE '{FAULTS}'"
        for command in commands
    )
    command = [PROGRAM, "exec", "--yes", "--timeout=600", f"--with=program:{commands[0]}", "-c", line + "; true"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    sizes = re.findall(r" 0 of (\d+) MB", done.stderr)
    return sum(map(int, sizes)), done.stdout.strip() + (done.stderr[-400:] if done.returncode else "")


def table(root: Path) -> None:
    rows = [[column.strip() for column in row.split("|")] for row in TABLE.read_text().splitlines() if "|" in row]
    wrong = 0
    for names, _, source, megabytes, *_ in rows:
        commands = names.replace("?", "").split()
        if not source or commands[0] in ("cairo", "fonts", "libmagic", "pango"):
            continue
        write(root / "state", {"skillcell.toml": f"{MANAGED}programs.allow = {json.dumps(commands)}"})
        size, fault = try_row(commands)
        wrong += bool(fault)
        print(f"{commands[0]:16}{size:5} MB, listed as {megabytes:>4}  {fault}", flush=True)
        output(["sh", "-c", 'rm -rf "$0"/cache/v1/programs', os.environ["SKILLCELL_HOME"]])
    sys.exit(f"{wrong} programs did not start." if wrong else None)


def main() -> None:
    parts = {"first": first, "warm": warm, "table": table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="by default, `first` and `warm`")
    options = parser.parse_args()
    with private_folder() as root:
        for part in options.only or ["first", "warm"]:
            parts[part](root)


if __name__ == "__main__":
    main()
