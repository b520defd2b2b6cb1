"""Gives skills that were drawn at random their main documented jobs, and counts those whose output is right.

The jobs, inputs and checks in `jobs/` are model-written, with a file for each repository and a table for each drawn
skill. A job's commands run in one cell, under an `allow` rule, with no added package and no host granted.
A skill is found in its repository, so it has what it refers to there.
"""

from __future__ import annotations

import argparse
import hashlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomllib

SEED = 1
DATA = Path(__file__).parent / "jobs"
NOT_OPEN = {"docx", "pdf", "pptx", "xlsx"}
SCRIPT_SUFFIXES = {".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".ps1"}
CODE_BLOCK = re.compile(r"^\s*```(bash|sh|shell|zsh|console|python|py|javascript|js|typescript|ts)\s*$", re.MULTILINE)
REASONS = {
    "remote": "only a remote call, or needs an account",
    "advice": "nothing to run",
    "machine": "needs another OS, a GPU, a display or hardware",
    "large": "needs over 1 GB of packages",
}
# For each binary format, a package and a line of Python that describes the file at `path` in text.
IMAGE = ("pillow", "from PIL import Image; i = Image.open(path); print(i.format, i.size, getattr(i, 'n_frames', 1))")
READERS = {
    **dict.fromkeys([".gif", ".png", ".webp"], IMAGE),
    ".dcm": ("pydicom", "import pydicom; print(pydicom.dcmread(path))"),
    ".pdf": (
        "pypdf",
        "import pypdf; p = pypdf.PdfReader(path).pages; print(len(p), 'pages', *(x.extract_text() for x in p))",
    ),
    ".pptx": ("python-pptx", "import pptx; print(len(pptx.Presentation(path).slides), 'slides')"),
    ".xlsx": ("openpyxl", "import openpyxl; print(*openpyxl.load_workbook(path).active.values)"),
}


@dataclass(frozen=True)
class Skill:
    """A skill's folder, and the repository that it is from."""

    root: Path
    folder: Path

    @property
    def repository(self) -> str:
        return self.root.name

    @property
    def name(self) -> str:
        return self.folder.name


@dataclass(frozen=True)
class Skip:
    """Why a drawn skill has no job here: a key of `REASONS`, and a sentence."""

    skip: str
    why: str


@dataclass(frozen=True)
class Job:
    """What an agent would type for a skill, and what must come of it."""

    job: str
    # Each line is one call. Exit codes do not count, since some right answers exit with 1.
    run: list[str]
    # Patterns that must all be found, in `stdout` or `stderr` of all the lines, or in the files that a glob matches.
    expect: dict[str, list[str]]
    # Text for the working folder, and for a stand-in for the user's home.
    files: dict[str, str] = field(default_factory=dict)
    home: dict[str, str] = field(default_factory=dict)
    # A line that makes other inputs, without the skill, and the packages that it alone gets.
    setup: str = ""
    setup_with: list[str] = field(default_factory=list)
    # The options of the one approval, for a job that is about a folder of the user's home.
    grant: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Place:
    """A fresh working folder, and the skillcell that is called in it."""

    program: Path
    folder: Path
    env: dict[str, str]

    def call(self, *args: str | Path) -> Any:
        done = subprocess.run(
            [self.program, "--json", *args],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
            check=False,
        )
        if not done.stdout:
            sys.exit(f"skillcell gave no result: {done.stderr.decode(errors='replace')}")
        return json.loads(done.stdout)

    def without_skill(self, packages: list[str], *command: str) -> Any:
        return self.call("exec", "--yes", *(f"--with={package}" for package in packages), "--", *command)

    def read(self, file: Path) -> str:
        if file.suffix not in READERS:
            return file.read_text(errors="replace")
        package, code = READERS[file.suffix]
        path = str(file.relative_to(self.folder))
        return str(self.without_skill([package], "python", "-c", f"path = {path!r}; {code}").get("stdout", ""))


@dataclass(frozen=True)
class Outcome:
    """What `check` said beforehand, the result of each line, and the patterns that were not found."""

    ready: bool
    results: list[dict[str, Any]]
    unmet: list[str]


def has_code(folder: Path) -> bool:
    ships_scripts = any(file.suffix in SCRIPT_SUFFIXES or file.parent.name == "scripts" for file in folder.rglob("*"))
    return ships_scripts or bool(CODE_BLOCK.search((folder / "SKILL.md").read_text(errors="replace")))


def shuffled(root: Path) -> list[Skill]:
    """A repository's skills with code, ordered by a seeded hash, which is the same on every Python."""
    folders = [file.parent for file in root.rglob("SKILL.md") if not file.is_symlink()]
    folders.sort(key=lambda folder: hashlib.sha256(f"{SEED}:{folder.relative_to(root)}".encode()).digest())
    return [Skill(root, folder) for folder in folders if folder.name not in NOT_OPEN and has_code(folder)]


def draw(roots: list[Path]) -> list[Skill]:
    """One skill from each repository in turn. Of those with the same name, the first counts."""
    first: dict[str, Skill] = {}
    for turn in itertools.zip_longest(*(shuffled(root) for root in sorted(roots, key=lambda root: root.name.lower()))):
        for skill in filter(None, turn):
            first.setdefault(skill.name, skill)
    return list(first.values())


def load() -> dict[tuple[str, str], Job | Skip]:
    return {
        (file.stem, name): Skip(**table) if "skip" in table else Job(**table)
        for file in DATA.glob("*.toml")
        for name, table in tomllib.loads(file.read_text(encoding="utf-8")).items()
    }


def match(drawn: list[Skill], data: dict[tuple[str, str], Job | Skip]) -> list[tuple[Skill, Job | Skip]]:
    """Pairs the start of the draw with the data, which must cover it with no gap and nothing else."""
    start = {(skill.repository, skill.name): skill for skill in drawn[: len(data)]}
    if odd := start.keys() ^ data.keys():
        sys.exit(f"The data and the draw disagree on: {', '.join(sorted(map('/'.join, odd)))}")
    return [(skill, data[key]) for key, skill in start.items()]


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def prepare(job: Job, program: Path, state: Path, scratch: Path) -> Place:
    env = {**os.environ, "SKILLCELL_HOME": str(state)} | ({"HOME": str(scratch / "home")} if job.home else {})
    place = Place(program, scratch / "orchard", env)
    place.folder.mkdir()
    write_files(place.folder, job.files)
    write_files(scratch / "home", job.home)
    if job.setup:
        result = place.without_skill(job.setup_with, "bash", "-ec", job.setup)
        if result.get("status") != "success":
            sys.exit(f"The input could not be made:\n{explain(result)}")
    return place


def attempt(skill: Skill, job: Job, place: Place) -> Outcome:
    skills = ("--skills", str(skill.folder), "--skills", str(skill.root))
    if job.grant:
        place.call(*skills, "approve", skill.name, *job.grant)
    ready = place.call(*skills, "check", skill.name).get("ready", False)
    results = [place.call(*skills, "exec", "--keep", "--skill", skill.name, "-c", line) for line in job.run]
    place.call("stop", "--all")
    unmet = []
    for source, patterns in job.expect.items():
        if source in ("stdout", "stderr"):
            text = "\n".join(result.get(source, "") for result in results)
        else:
            text = "\n".join(map(place.read, sorted(place.folder.glob(source))))
        unmet += [f"{source} lacks {pattern}" for pattern in patterns if not re.search(pattern, text, re.MULTILINE)]
    return Outcome(ready, results, unmet)


def explain(result: dict[str, Any]) -> str:
    """A result's status, hint, notes and last words, or the same of an error."""
    error = result.get("error", {})
    words = error.get("message") or result["stderr"].strip() or result["stdout"].strip()
    lines = [f"status: {error.get('code') or result['status']}", f"hint: {(error or result)['hint']}"]
    lines += [f"note: {note}" for note in result.get("notes", [])]
    return "\n".join(f"    {line[:240]}" for line in lines + words.splitlines()[-6:])


def is_telling(result: dict[str, Any]) -> bool:
    return result.get("status") != "success" or bool(result["hint"] or result["notes"])


def report(skill: Skill, outcome: Outcome) -> None:
    verdict, said = "FAIL" if outcome.unmet else "pass", "ready" if outcome.ready else "not ready"
    print(f"{verdict}  {said:9}  {skill.repository}/{skill.name}", flush=True)
    if outcome.unmet:
        print(f"    {outcome.unmet[0]}", flush=True)
        for result in list(filter(is_telling, outcome.results)) or outcome.results[-1:]:
            print(explain(result), flush=True)


def show_draw(entries: list[tuple[Skill, Job | Skip]], start: int) -> None:
    for number, (skill, entry) in enumerate(entries, start):
        what = entry.job if isinstance(entry, Job) else f"Skipped ({entry.skip}). {entry.why}"
        print(f"{number:3} {skill.repository}/{skill.name}: {what}")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="the repositories, each named OWNER+NAME")
    parser.add_argument("--program", type=Path, default=Path("target/release/skillcell"))
    parser.add_argument("--only", metavar="NAME", action="append", help="run this skill's job; may be repeated")
    parser.add_argument("--start", type=int, default=1, help="leave out the skills before this one of the draw")
    parser.add_argument("--state", type=Path, help="keep environments here between runs")
    parser.add_argument("--draw", action="store_true", help="print the draw as far as the next skill, and run nothing")
    return parser.parse_args()


def run_jobs(jobs: list[tuple[Skill, Job]], program: Path, state: Path) -> None:
    outcomes = []
    write_files(state, {"skillcell.toml": "approval.default = 'allow'"})
    for skill, job in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            outcomes.append(attempt(skill, job, prepare(job, program, state, Path(scratch))))
        report(skill, outcomes[-1])
    passed = sum(not outcome.unmet for outcome in outcomes)
    print(f"{passed} of {len(jobs)} did their job ({passed / len(jobs):.0%}).")
    print(f"Ready but failed: {sum(outcome.ready for outcome in outcomes if outcome.unmet)}.")


def main() -> None:
    options = arguments()
    drawn = draw([folder.resolve() for folder in options.folders])
    entries = match(drawn, load())
    print(f"Numbers {options.start} to {len(entries)} of {len(drawn)} skills with code.")
    upcoming, entries = drawn[len(entries) :][:1], entries[options.start - 1 :]
    for reason, count in Counter(entry.skip for _, entry in entries if isinstance(entry, Skip)).most_common():
        print(f"Skipped {count}: {REASONS[reason]}.")
    if options.draw:
        show_draw(entries, options.start)
        print("Next:", *(skill.folder for skill in upcoming))
        return
    jobs = [(skill, entry) for skill, entry in entries if isinstance(entry, Job)]
    if unknown := set(options.only or []) - {skill.name for skill, _ in jobs}:
        sys.exit(f"There is no job for: {', '.join(sorted(unknown))}")
    jobs = [(skill, job) for skill, job in jobs if not options.only or skill.name in options.only]
    with tempfile.TemporaryDirectory() as state:
        run_jobs(jobs, options.program.resolve(), (options.state or Path(state)).resolve())


if __name__ == "__main__":
    main()
