"""Does the jobs of jobs.py over MCP with and without spares, and compares all that they print and write.

It takes the jobs whose every line is a plain `python SCRIPT ARGUMENT…`. Each line is run twice, so that the second run
can have a spare. What differs between two rounds without spares, such as a report with the time in it, is left out.
"""

import argparse
import hashlib
import os
import re
import shlex
import shutil
import sys
import time
from pathlib import Path

from jobs import Job, Skill, load, prepare, shuffled
from rig import PROGRAM, output, private_folder, write
from stdio_server import StdioServer

PLAIN = re.compile(r"python3? [\w/-]+\.py( [^$&|;<>*`]*)?")
PAUSE_SECONDS = 1.5


def plain_jobs(roots: list[Path]) -> list[tuple[Skill, Job]]:
    data, first = load(), dict[tuple[str, str], Skill]()
    for skill in (skill for root in roots for skill in shuffled(root)):
        first.setdefault((skill.repository, skill.name), skill)
    return [
        (first[key], job)
        for key, job in data.items()
        if key in first and isinstance(job, Job) and not job.home and all(map(PLAIN.fullmatch, job.run))
    ]


def run_line(server: StdioServer, skill: Skill, line: str) -> dict[str, object]:
    _, script, *args = shlex.split(line)
    name = f"/workspace/{script}" if Path(script).exists() else script
    reply = server.call("run_skill_script", skill_name=skill.name, script_name=name, args=args)
    while reply.get("status") == "running":
        reply = server.call("get_run", run_id=reply["run_id"])
    if "exit_code" not in reply:
        raise RuntimeError(f"{skill.name} did not run: {reply}")
    return {field: reply[field] for field in ("status", "exit_code", "stdout", "stderr")}


def make_input(job: Job, root: Path) -> None:
    """Once for all rounds, since it can have the time in it, as a commit does."""
    for name in ("job", "input"):
        shutil.rmtree(root / name, ignore_errors=True)
    (root / "job").mkdir()
    prepare(job, Path(PROGRAM), root / "state", root / "job").folder.rename(root / "input")


def do_job(skill: Skill, job: Job, root: Path, config: str) -> tuple[dict[str, object], int]:
    """What came of it, by name, and how many lines had a spare."""
    shutil.rmtree(root / "job")
    os.chdir(shutil.copytree(root / "input", root / "job/orchard", symlinks=True))
    results, served = dict[str, object](), 0
    with StdioServer([skill.folder, skill.root], root / config) as server:
        for number, line in enumerate(job.run, 1):
            run_line(server, skill, line)
            time.sleep(PAUSE_SECONDS)
            results |= {f"{field} of line {number}": value for field, value in run_line(server, skill, line).items()}
            served += '"spare_id":"' in output([PROGRAM, "--json", "log", "--kind=run_ended", "--limit=1"])
    files = (file for file in Path().rglob("*") if file.is_file())
    results |= {str(file): hashlib.sha256(file.read_bytes()).digest() for file in files}
    os.chdir(root / "work")
    return results, served


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="the repositories, each named OWNER+NAME")
    jobs = plain_jobs([folder.resolve() for folder in parser.parse_args().folders])
    with private_folder() as root:
        allow = "approval.default = 'allow'\n"
        write(root, {"on.toml": allow, "off.toml": allow + "limits.spare_memory_mib = 0"})
        unequal = 0
        for skill, job in jobs:
            make_input(job, root)
            rounds = [do_job(skill, job, root, config) for config in ("off.toml", "on.toml", "off.toml")]
            (before, _), (ours, served), (after, _) = rounds
            steady = {name for name in {*before, *ours, *after} if before.get(name) == after.get(name)}
            different = sorted(name for name in steady if ours.get(name) != before.get(name))
            print(
                f"{skill.name:32}{ours['status of line 1']!s:10}{served} of {len(job.run)} in a spare; "
                f"{len({*before} - steady)} left out; {f'DIFFERENT: {different}' if different else 'the same'}",
                flush=True,
            )
            unequal += bool(different)
    if unequal or not jobs:
        sys.exit(f"{unequal} of {len(jobs)} jobs differ." if jobs else "These folders have none of the jobs.")


if __name__ == "__main__":
    main()
