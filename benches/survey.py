"""Starts every Python and Node entry script in a folder of skills, and counts those that get past their imports.

Each script runs with `--help` in the sandbox, which has no network, from empty state and with no
configuration. Needs `uv` on PATH, to tell without downloading them which packages are too large.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

ENTRY_MARKS = {
    ".py": r"\A#!|__name__\s*==\s*['\"]__main__|sys\.argv|parse_args\(",
    **dict.fromkeys([".js", ".mjs", ".cjs", ".ts"], r"\A#!|(process|Bun)\.argv"),
}
NOT_ENTRIES = {"assets", "examples", "fixtures", "references", "templates", "test", "tests"}
IMPORT_FAULT = re.compile(
    r"^(ModuleNotFoundError|ImportError|SyntaxError)\b.*|.*Cannot find (module|package).*|.*ERR_REQUIRE_ESM.*"
    r"|.*No module named.*|.*\b(not installed|pip3? install|npm install)\b.*",
    re.MULTILINE,
)
# A traceback whose outermost frame is an import, whatever the exception.
FAULT_IN_IMPORT = re.compile(r"Traceback \(most recent call last\):\n.*\n\s+(import|from) .*")
OTHER_SYSTEM = re.compile(r"No module named '(win32\w*|winreg|msvcrt|pythoncom|AppKit|Quartz|Foundation|objc)'")
# Each of these is over 1 GB once installed, with what always comes with it.
GIGABYTES = re.compile(r"^(torch|tensorflow|nvidia-cudnn[\w-]*)==", re.MULTILINE)
HEAVY = Path(__file__).parent / "../crates/needs/src/tables/heavy.txt"


class Skillcell:
    def __init__(self, program: Path, state: Path) -> None:
        self.program, self.state = program, state

    def json(self, root: Path, *args: str) -> Any:
        with tempfile.TemporaryDirectory() as workspace:
            done = subprocess.run(
                [self.program, "--json", "--skills", root, *args],
                cwd=workspace,
                env={**os.environ, "SKILLCELL_HOME": str(self.state)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                start_new_session=True,
                check=False,
            )
        return json.loads(done.stdout)

    def packages(self, folder: Path, skill: str, script: str) -> tuple[str, ...]:
        """What the run would install, from the approval that it asks for."""
        wanted = self.json(folder, "run", skill, script).get("request_id")
        pending = self.json(folder, "approvals", "list")["pending"]
        return tuple(name for request in pending if request["request_id"] == wanted for name in request["packages"])


@cache
def is_too_large(package: str) -> bool:
    command = ["uv", "pip", "compile", "--quiet", "--no-config", "--only-binary=:all:", "--python-version=3.12", "-"]
    done = subprocess.run(command, input=package, capture_output=True, text=True, check=False)
    if done.returncode:
        # Measuring a package that has no wheels would mean running its code.
        return re.split(r"[^\w.-]", package)[0] in HEAVY.read_text().split()
    return bool(GIGABYTES.search(done.stdout))


def entry_scripts(folder: Path, files: list[str]) -> Iterator[str]:
    nested = [Path(file).parent for file in files if file.lower().endswith("/skill.md")]
    for file in map(Path, files):
        is_own = not NOT_ENTRIES.intersection(file.parts) and not any(map(file.is_relative_to, nested))
        is_script = file.suffix in ENTRY_MARKS and not re.match(r"test_|__init__|.*\.test\.", file.name)
        if is_own and is_script and re.search(ENTRY_MARKS[file.suffix], (folder / file).read_text(errors="replace")):
            yield str(file)


def verdict(result: dict[str, Any]) -> tuple[str, str]:
    if "error" in result:
        return "failed", result["error"]["message"]
    if result["status"] == "success":
        return "passed", ""
    output = f"{result['stdout']}\n{result['stderr']}"
    if found := OTHER_SYSTEM.search(output):
        return "needs another OS", found[0]
    if found := IMPORT_FAULT.search(output) or FAULT_IN_IMPORT.search(output):
        return "failed", found[0]
    # A script that does not know `--help` fails later, or goes on to its work.
    if result["status"] == "nonzero_exit" or output.strip():
        return "passed", ""
    return "failed", result["outcome"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--program", type=Path, default=Path("target/release/skillcell"))
    parser.add_argument("--skip", metavar="REGEX", help="leave out skills whose folder matches")
    parser.add_argument("--state", type=Path, help="keep environments here between surveys")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as state:
        skillcell = Skillcell(options.program.resolve(), (options.state or Path(state)).resolve())
        for skill in (skill for root in options.folders for skill in skillcell.json(root.resolve(), "list")["skills"]):
            folder = Path(skill["path"]).parent
            if options.skip and re.search(options.skip, str(folder)):
                continue
            files = [file["path"] for file in skillcell.json(folder, "show", skill["id"]).get("files", [])]
            for script in entry_scripts(folder, files):
                packages = skillcell.packages(folder, skill["id"], script)
                if large := [name for name in packages if not name.startswith("npm:") and is_too_large(name)]:
                    kind, reason = "needs over 1 GB", ", ".join(large)
                else:
                    run = ["run", skill["id"], script, "--yes", "--timeout", "30", "--", "--help"]
                    kind, reason = verdict(skillcell.json(folder, *run))
                counts[kind] += 1
                counts["with packages"] += kind == "passed" and bool(packages)
                if kind != "passed":
                    print(f"{kind}: {folder / script}: {' '.join(reason.split())[:300]}", flush=True)
    counted = counts["passed"] + counts["failed"]
    if not counted:
        sys.exit("No entry script was found.")
    print(f"{counts['passed']} of {counted} got past their imports ({counts['passed'] / counted:.1%});")
    print(f"{counts['with packages']} of them needed packages.")
    print(f"Left aside: {counts['needs over 1 GB']} need over 1 GB, {counts['needs another OS']} another OS.")


if __name__ == "__main__":
    main()
