"""Times a warm `skillcell run` on the container backend beside the engine's own exec of the same script.

The two take turns in one container. The exec goes straight to the API, so no client's start-up is counted.
"""

import argparse
import http.client
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def api(method: str, path: str, body: Any = None) -> bytes:
    connection = http.client.HTTPConnection("engine")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
    connection.request(method, path, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    return connection.getresponse().read()


def milliseconds(work: Callable[[], bytes]) -> float:
    started = time.perf_counter()
    if not (printed := work()).endswith(b"ok\n"):
        raise RuntimeError(f"it printed {printed!r}")
    elapsed = (time.perf_counter() - started) * 1000
    # The engine tidies up after it has answered, which must not be charged to the next in turn.
    time.sleep(0.2)
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=os.environ.get("PROGRAM", "target/release/skillcell"))
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        skill = Path(temporary, "bench")
        skill.mkdir()
        (skill / "SKILL.md").write_text("---\nname: bench\ndescription: Is timed.\n---\n")
        (skill / "trivial.py").write_text("print('ok')")
        os.environ["SKILLCELL_HOME"] = f"{temporary}/state"

        def skillcell(*words: str) -> bytes:
            command = [options.program, "--backend=container", f"--skills={skill}", *words]
            return subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

        def run_in(session: str) -> bytes:
            return skillcell("run", "bench", "trivial.py", f"--session={session}")

        def new_session() -> str:
            return skillcell("session", "new").decode().strip()

        skillcell("approve", "bench")
        run_in(session := new_session())
        [container] = json.loads(api("GET", "/containers/json"))

        def own_exec() -> bytes:
            wanted = {"Cmd": ["python3", "-c", "print('ok')"], "AttachStdout": True}
            made = json.loads(api("POST", f"/containers/{container['Id']}/exec", wanted))
            return api("POST", f"/exec/{made['Id']}/start", {"Detach": False})

        rounds = [(milliseconds(own_exec), milliseconds(lambda: run_in(session))) for _ in range(options.rounds)]
        own, warm = map(statistics.median, zip(*rounds, strict=True))
        fresh = [new_session() for _ in range(10)]
        cold = statistics.median(milliseconds(lambda: run_in(fresh.pop())) for _ in range(10))
        skillcell("gc", "--all")
        print(f"the engine's exec {own:.0f} ms; a warm run {warm:.0f} ms, {warm / own:.2f} times that")
        print(f"a session's first run {cold:.0f} ms")


if __name__ == "__main__":
    main()
