"""What the benchmarks share: a private state folder, a skill to run, a server with its client, and fair timing."""

from __future__ import annotations

import http.client
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PROGRAM = str(Path(os.environ.get("PROGRAM", "target/dist/skillcell")).resolve())
SCRIPTS = {
    "trivial.py": "print('ok')",
    "echo.py": "import sys\nprint(sys.argv[1])",
    "which.py": "import os, sys\nprint(os.path.realpath(sys.executable))",
    "mounts.py": "for line in open('/proc/self/mountinfo'):\n    print(line.split()[4])",
    "flood.py": "import sys\nfor _ in range(1000):\n    sys.stdout.buffer.write(b'x' * 999_999 + b'\\n')",
}


def write(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_skill(folder: Path, files: Mapping[str, str]) -> None:
    write(folder, {"SKILL.md": f"---\nname: {folder.name}\ndescription: Is timed.\n---\n", **files})


def write_catalog(root: Path, count: int) -> list[str]:
    """Made-up skills, each with 40 words of description, 1,000 of instructions and a script. Returns the words."""
    chance = random.Random(count)
    words = ["".join(chance.choices("aeioubdgklmnprst", k=7)) for _ in range(20_000)]
    for number in range(count):
        description, body = (" ".join(chance.choices(words, k=length)) for length in (40, 1000))
        manifest = f"---\nname: s{number}\ndescription: {description}\n---\n{body}"
        write(root / f"s{number}", {"SKILL.md": manifest, "scripts/a.py": ""})
    return words


@contextmanager
def private_folder() -> Iterator[Path]:
    """With the skill `skills/bench`, skillcell's state in `state`, and an empty `work` as the current folder."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temporary:
        root = Path(temporary)
        write_skill(root / "skills/bench", SCRIPTS)
        (root / "work").mkdir()
        os.chdir(root / "work")
        os.environ.update(SKILLCELL_HOME=str(root / "state"), SKILLCELL_PATH=str(root / "skills"))
        yield root


def output(command: Sequence[str | Path], cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} exited with {done.returncode}: {done.stderr}")
    return done.stdout


def milliseconds(work: Callable[[], str], pause: float) -> float:
    """`work` must give a text that ends in `ok`."""
    started = time.perf_counter()
    printed = work()
    elapsed = (time.perf_counter() - started) * 1000
    if not printed.endswith("ok\n"):
        raise RuntimeError(f"it gave {printed[-300:]!r}")
    # A sandbox is torn down after it returns, which must not be charged to the next in turn.
    time.sleep(pause)
    return elapsed


def in_turns(works: Mapping[str, Callable[[], str]], rounds: int, pause: float = 0.04) -> dict[str, float]:
    """The median milliseconds of each. They take turns in a shuffled order, after one round that is not counted."""
    chance, times = random.Random(0), {name: list[float]() for name in works}
    for _ in range(rounds + 1):
        for name in chance.sample(list(works), len(works)):
            times[name].append(milliseconds(works[name], pause))
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def compare(work: str, ours: float, other: str, theirs: float, most: float | None = None) -> None:
    target = "" if most is None else f"  {'within' if ours / theirs <= most else 'OVER'} {most}"
    print(f"{work:44}{ours:8.1f} ms {ours / theirs:6.3f} x {other} ({theirs:.1f} ms){target}")


def memory_mib(pid: int, field: str = "VmHWM") -> float:
    """By default the peak resident size of a process that is still running; 0 once it has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


class Client:
    """Keeps one connection and one session."""

    def __init__(self, url: str, token: str) -> None:
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"))
        self.headers = {"Authorization": f"Bearer {token}"}
        self.session = self.call("POST", "/v1/sessions")["session_id"]
        # It may be long until its first run, and the server closes an idle connection.
        self.connection.close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        self.connection.request(method, path, json.dumps(body or {}).encode(), self.headers)
        return json.loads(self.connection.getresponse().read() or "{}")

    def run(self, script: str = "trivial.py", *args: str) -> str:
        """The script's output, or else the whole reply."""
        call = {"skill_name": "bench", "script_name": script, "args": args, "session_id": self.session}
        result = self.call("POST", "/v1/runs", call)
        return str(result.get("stdout") or result)


@contextmanager
def serving(*options: str) -> Iterator[tuple[int, Callable[[], Client]]]:
    """Gives the process id of `skillcell serve`, and a way to make clients of a tenant that may run `bench`."""
    token = output([PROGRAM, "token", "create", "--tenant=a", "--role=approve"]).strip()
    command = [PROGRAM, "--json", *options, "serve", "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            url = json.loads(server.stdout.readline() if server.stdout else "")["url"]
            Client(url, token).call("POST", "/v1/grants", {"skill": "bench"})
            yield server.pid, lambda: Client(url, token)
        finally:
            server.terminate()
