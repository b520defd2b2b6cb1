"""Measures what the sandbox costs, as ratios from runs that take turns. Approval and the audit trail are on.

It needs bwrap, srt, codex, agentskills, uv and git on PATH, and the sandbox's example `alone`; docs/benchmarks.md says
how to get them.
"""

from __future__ import annotations

import argparse
import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import peers
from rig import (
    PROGRAM,
    compare,
    in_turns,
    memory_mib,
    output,
    private_folder,
    serving,
    write,
    write_catalog,
    write_skill,
)
from stdio_server import StdioServer

RUN = [PROGRAM, "run", "bench", "trivial.py"]
ALONE = str(Path("target/dist/examples/alone").resolve())
PACKAGES = ["pillow", "pypdf"]


class Bench:
    def __init__(self, root: Path, rounds: int) -> None:
        self.root, self.rounds = root, rounds
        self.words: dict[int, list[str]] = {}
        output([PROGRAM, "approve", "bench"])
        self.python = Path(output([PROGRAM, "run", "bench", "which.py"]).strip())
        output([self.python, "-m", "venv", "--without-pip", root / "venv"])
        self.bare = [str(root / "venv/bin/python"), str(root / "skills/bench/trivial.py")]
        self.shown = [self.python.parent.parent, root / "venv", root / "skills"]
        least = peers.bubblewrap(self.shown)
        system = peers.system_mounts(output([PROGRAM, "run", "bench", "mounts.py"]).splitlines())
        self.bubblewrap, self.same_mounts = [*least, *self.bare], [*least, *system, *self.bare]
        print(f"{self.python}, user {os.getuid()}, {os.cpu_count()} processors")

    def alone(self, at_once: int, in_a_row: int) -> Callable[[], str]:
        """Our sandbox, with no skill, approval, audit trail or server."""
        return partial(output, [ALONE, str(at_once), str(in_a_row), *self.shown, "--", *self.bare])

    def catalog(self, count: int) -> Path:
        """With the skill `bench` in it too."""
        folder = self.root / f"catalog-{count}"
        if not folder.exists():
            self.words[count] = write_catalog(folder, count - 1)
            shutil.copytree(self.root / "skills/bench", folder / "bench")
            os.sync()
        return folder

    def warm(self) -> None:
        # A spare would load during the others' turns. preloading.py times it.
        write(self.root, {"no-spares.toml": "limits.spare_memory_mib = 0"})
        with StdioServer([self.root / "skills"], self.root / "no-spares.toml") as server:
            call = partial(server.call, "run_skill_script", skill_name="bench", script_name="trivial.py")
            commands = {"bare": self.bare, "bubblewrap": self.bubblewrap, "same": self.same_mounts, "run": RUN}
            works = {name: partial(output, command) for name, command in commands.items()}
            times = in_turns({**works, "alone": self.alone(1, 1), "mcp": lambda: call()["stdout"]}, self.rounds)
        compare("run_skill_script over MCP", times["mcp"], "bubblewrap", times["bubblewrap"])
        compare("", times["mcp"], "the bare interpreter", times["bare"])
        compare("skillcell run", times["run"], "bubblewrap", times["bubblewrap"], 1.1)
        compare("", times["run"], "bubblewrap with our system mounts", times["same"])
        compare("our sandbox alone", times["alone"], "bubblewrap", times["bubblewrap"])

    def others(self) -> None:
        commands = {"Codex": peers.codex(self.root), "sandbox-runtime": peers.sandbox_runtime(self.root)}
        works = {name: partial(output, [*command, *self.bare]) for name, command in commands.items()}
        times = in_turns({**works, "ours": partial(output, RUN)}, self.rounds // 10)
        for name in works:
            compare("skillcell run", times["ours"], name, times[name])

    def large_catalog(self) -> None:
        works = {str(count): partial(output, [*RUN, f"--skills={self.catalog(count)}"]) for count in (1, 10_000)}
        one, many = in_turns(works, self.rounds // 2).values()
        compare("skillcell run, with 10,000 skills", many, "with one", one, 1.25)

    def large_project(self) -> None:
        project = self.root / "project"
        write(project, {f"src/part{n // 200}/module{n // 20}/file{n}.py": "pass\n" for n in range(2000)})
        output(["sh", "-c", "git init -q && printf 'node_modules\nbuild\n' >.gitignore && git add -A"], project)
        for ignored, count in [("node_modules", 40_000), ("build", 10_000)]:
            write(project / ignored, {f"package{n // 100}/lib{n // 20}/file{n}.js": "" for n in range(count)})
        os.sync()
        output([PROGRAM, "approve", "bench"], project)
        works = {"empty": partial(output, RUN), "project": partial(output, RUN, project)}
        empty, full = in_turns(works, self.rounds // 2).values()
        compare("skillcell run, in a large git project", full, "in an empty folder", empty, 1.5)

    def throughput(self) -> None:
        def sixteen_at_a_time(workers: list[Callable[[], str]]) -> str:
            with ThreadPoolExecutor(16) as pool:
                return "".join(set().union(*pool.map(lambda work: {work() for _ in range(10)}, workers)))

        write(self.root, {"sixteen.toml": "limits.concurrent_runs = 16\nquotas.concurrent_runs = 16"})
        with serving(f"--config={self.root}/sixteen.toml") as (_, new_client):
            works: dict[str, Callable[[], str]] = {
                "bubblewrap": partial(sixteen_at_a_time, [partial(output, self.bubblewrap)] * 16),
                "same": partial(sixteen_at_a_time, [partial(output, self.same_mounts)] * 16),
                "http": partial(sixteen_at_a_time, [new_client().run for _ in range(16)]),
                "alone": self.alone(16, 10),
            }
            bubblewrap, same, http, alone = in_turns(works, 7, pause=0.5).values()
        compare(f"160 runs over HTTP ({160_000 / http:.0f} a second)", http, "bubblewrap", bubblewrap, 1)
        compare("", http, "bubblewrap with our system mounts", same)
        compare("160 runs in our sandbox alone", alone, "bubblewrap", bubblewrap)

    def listing(self) -> None:
        def listed(command: list[str | Path]) -> str:
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            return "ok\n"

        def commands(count: int) -> dict[str, Callable[[], str]]:
            folder = self.catalog(count)
            find: list[str | Path] = ["find", folder, "-name", "SKILL.md", "-exec", "cat", "{}", "+"]
            empty = f"SKILLCELL_HOME={self.root}/absent"
            return {
                f"find {count}": partial(listed, find),
                f"list {count}": partial(listed, ["env", empty, PROGRAM, "list", f"--skills={folder}"]),
            }

        if output([PROGRAM, "list", f"--skills={self.catalog(2000)}"]).count("\n") < 2000:
            raise RuntimeError("not every skill is listed")
        find, ours, _, ten_times = in_turns({**commands(2000), **commands(20_000)}, 15).values()
        compare("list of 2,000 skills", ours, "find and cat", find, 1.5)
        compare("list of 20,000 skills", ten_times, "2,000", ours, 11)
        search = partial(listed, [PROGRAM, "search", f"--skills={self.catalog(10_000)}", *self.words[10_000][:8]])
        find, ours = in_turns({"find": commands(10_000)["find 10000"], "search": search}, 15).values()
        compare("search of 10,000 skills, the second time", ours, "find and cat", find, 1)
        reference = partial(listed, ["agentskills", "to-prompt", *self.catalog(2000).iterdir()])
        _, ours, theirs = in_turns({**commands(2000), "skills-ref": reference}, 3).values()
        compare("list of 2,000 skills", ours, "skills-ref", theirs)

    def first_run(self) -> None:
        """Each starts from nothing, in a new folder, and downloads from this machine's index."""
        script = self.root / "packaged/two/use.py"
        write_skill(
            script.parent, {"use.py": "import PIL.Image, pypdf\nprint('ok')", "requirements.txt": "\n".join(PACKAGES)}
        )
        folders = (self.root / f"first-{number}" for number in range(1000))

        def with_uv(folder: Path) -> str:
            uv: list[str | Path] = ["uv", "--quiet", "--cache-dir", folder / "cache"]
            output([*uv, "venv", "--python", self.python, folder / "venv"])
            output([*uv, "pip", "install", "--compile-bytecode", "--python", folder / "venv", *PACKAGES])
            return output([folder / "venv/bin/python", script])

        def ours(folder: Path) -> str:
            return output(
                [
                    "env",
                    f"SKILLCELL_HOME={folder}",
                    PROGRAM,
                    f"--skills={script.parent}",
                    "run",
                    "two",
                    "use.py",
                    "--yes",
                ]
            )

        uv, first = in_turns({"uv": lambda: with_uv(next(folders)), "ours": lambda: ours(next(folders))}, 11).values()
        compare("first run, with two packages", first, "uv", uv, 1.3)

    def memory(self) -> None:
        def show(work: str, mib: float, most: int) -> None:
            print(f"{work:44}{mib:8.1f} MiB  {'within' if mib < most else 'OVER'} {most}")

        for name, options in [("streamed", []), ("as JSON", ["--json"])]:
            peak, command = 0.0, [PROGRAM, "run", "bench", "flood.py", *options]
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
                while process.poll() is None:
                    peak = max(peak, memory_mib(process.pid))
                    time.sleep(0.002)
            show(f"1 GB of output, {name}", float("inf") if process.returncode else peak, 30)
        chance = random.Random(0)
        with StdioServer([self.catalog(10_000)]) as server:

            def search() -> str:
                return (
                    "ok\n"
                    if server.call("search_skills", query=" ".join(chance.choices(self.words[10_000], k=8)))["skills"]
                    else ""
                )

            def only_check() -> str:
                """A query of stop words has no terms to look for."""
                return "" if server.call("search_skills", query="the")["skills"] else "ok\n"

            server.request("tools/list", {})
            started = time.perf_counter()
            search()
            first = time.perf_counter() - started
            later, check = in_turns({"search": search, "check": only_check}, 20).values()
            server.call("run_skill_script", skill_name="bench", script_name="trivial.py")
            show("mcp with 10,000 skills, after searches", memory_mib(server.process.pid), 80)
            compare("its later searches", later, "its first", first * 1000, 0.01)
            compare("its check for edits alone", check, "its first search", first * 1000)


def main() -> None:
    parts = ["warm", "others", "large_catalog", "large_project", "throughput", "listing", "first_run", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    with private_folder() as root:
        bench = Bench(root, options.rounds)
        for part in options.only or parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
