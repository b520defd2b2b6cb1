"""Measures cells: a call in a living one, work on files, what an idle one holds, a hundred at once, and one window."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rig import PROGRAM, Client, compare, in_turns, output, private_folder, serving, write
from stdio_server import StdioServer

KEEP = [PROGRAM, "exec", "--skill=bench", "--keep", "-c"]
FILES = "mkdir t && cd t && for n in $(seq 2000); do echo $n >$n; done && cd .. && rm -r t && echo ok"
# Notes each number that it reads from `.env`, with for how long it could, in milliseconds.
SPY = """
import time
first, last = {}, {}
open('/tmp/ready', 'w')
while not __import__('os').path.exists('done'):
    try:
        number = int(open('.env').read())
    except (OSError, ValueError):
        continue
    last[number] = time.perf_counter()
    first.setdefault(number, last[number])
print([(last[number] - first[number]) * 1000 for number in first])
"""


def own_memory_mib(is_counted: bytes, field: str = "Pss:") -> float:
    """The proportional set size of every skillcell process with this in its environment or above it."""
    parents = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "exe").samefile(PROGRAM):
                parent = (process / "stat").read_text().rsplit(")")[-1].split()[1]
                pss = next(line for line in (process / "smaps_rollup").read_text().splitlines() if field in line)
                parents[process.name] = (parent, is_counted in (process / "environ").read_bytes(), int(pss.split()[1]))
        except OSError:
            continue

    def is_ours(process: str) -> bool:
        return process in parents and (parents[process][1] or is_ours(parents[process][0]))

    return sum(kib for process, (_, _, kib) in parents.items() if is_ours(process)) / 1024


def warm(root: Path) -> None:
    python = output([PROGRAM, "run", "bench", "which.py"]).strip()
    output([python, "-m", "venv", "--without-pip", root / "venv"])
    bare = partial(output, [root / "venv/bin/python", root / "skills/bench/trivial.py"])
    with StdioServer([root / "skills"]) as server:
        call = partial(server.call, "run_skill_script", skill_name="bench", script_name="trivial.py")
        calls = {"cell": lambda: call(keep=True)["stdout"], "plain": lambda: call()["stdout"]}
        times = in_turns({"bare": bare, **calls}, 100, pause=0.15)
    compare("run_skill_script in a cell, over MCP", times["cell"], "the bare interpreter", times["bare"], 1.2)
    compare("", times["cell"], "a plain run", times["plain"])
    run = [PROGRAM, "run", "bench", "trivial.py"]
    cell, plain = in_turns({"cell": partial(output, [*run, "--keep"]), "plain": partial(output, run)}, 100).values()
    compare("skillcell run --keep", cell, "a plain run", plain)


def files(_: Path) -> None:
    works = {"cell": partial(output, [*KEEP, FILES]), "plain": partial(output, [*KEEP[:-2], "-c", FILES])}
    cell, plain = in_turns(works, 15, pause=0.5).values()
    compare("2,000 files made and removed in a cell", cell, "a plain run", plain)


def idle(root: Path) -> None:
    """The pages of the program's file are shared, so several cells show what one more costs."""
    for count in (1, 8):
        for number in range(count):
            (folder := root / f"idle-{number}").mkdir(exist_ok=True)
            output([PROGRAM, "approve", "bench"], folder)
            output([*KEEP, "true"], folder)
        time.sleep(3)
        private, whole = (own_memory_mib(bytes(root), field) / count for field in ("Pss_Anon:", "Pss:"))
        print(f"{count} idle, with holders: {private:.1f} MiB each, or {whole:.1f} with the program's file")


def hundred(root: Path) -> None:
    """Each holds 20 MiB under a limit of 64. One then takes more, and only that one may end."""

    def keep(client: Client, line: str) -> str:
        call = {"skill_name": "bench", "command": line, "session_id": client.session, "keep": True}
        return str(client.call("POST", "/v1/runs", call)["status"])

    hold = "python -c \"import time; block = b'x' * ({} << 20); time.sleep(600)\""
    write(root, {"many.toml": "limits = { cells = 100, memory_mib = 64 }\nquotas.cells = 100"})
    with serving(f"--config={root}/many.toml") as (_, new_client), ThreadPoolExecutor(6) as pool:
        clients, before = [new_client() for _ in range(100)], own_memory_mib(bytes(root))
        started = list(pool.map(lambda client: keep(client, f"{hold.format(20)} &"), clients)).count("success")
        time.sleep(3)
        each, busy = (own_memory_mib(bytes(root)) - before) / 100, processors_used()
        greedy = keep(clients[0], hold.format(100))
        answered = list(pool.map(lambda client: keep(client, "pgrep python"), clients[1:])).count("success")
    print(f"{started} cells of one server: {each:.1f} MiB of ours each, and {busy:.2f} processors in all while idle")
    print(f"  one that took 100 MiB got {greedy}; {answered} others still had their process")


def processors_used() -> float:
    def idle_seconds() -> float:
        return float(Path("/proc/uptime").read_text().split()[1])

    before = idle_seconds()
    time.sleep(10)
    return (os.cpu_count() or 1) - (idle_seconds() - before) / 10


def window(root: Path) -> None:
    """A script reads `.env` in a loop, while the user replaces it 200 times."""
    write(root / "work", {"spy.py": SPY, ".env": "first"})
    output([*KEEP, "python spy.py >/tmp/seen & until [ -e /tmp/ready ]; do sleep 0.1; done"])
    for number in range(200):
        Path("next").write_text(str(number))
        Path("next").rename(".env")
        time.sleep(0.05)
    Path("done").touch()
    seen = json.loads(output([*KEEP, "until [ -s /tmp/seen ]; do sleep 0.1; done; cat /tmp/seen"]))
    spans = f", for a median of {statistics.median(seen):.1f} ms and at most {max(seen):.1f}" if seen else ""
    print(f"A polling script read {len(seen)} of 200 new versions of .env{spans}")


def main() -> None:
    parts = {part.__name__: part for part in (warm, files, idle, hundred, window)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(parts))
    parser.add_argument("--tier", choices=["namespaces", "landlock"], default="namespaces")
    options = parser.parse_args()
    for name in options.only or parts:
        with private_folder() as root:
            write(root, {"state/skillcell.toml": f"isolation = '{options.tier}'"})
            output([PROGRAM, "approve", "bench"])
            try:
                parts[name](root)
            finally:
                output([PROGRAM, "stop", "--all"])


if __name__ == "__main__":
    main()
