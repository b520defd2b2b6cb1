"""Times a warm `skillcell run` on the container backend beside the engine's own exec of the same script.

The two take turns in one container. The exec goes straight to the API, so no client's start-up is counted.
"""

import http.client
import json
import os
import socket

from rig import PROGRAM, in_turns, output, private_folder


def api(method: str, path: str, body: object = None) -> str:
    connection = http.client.HTTPConnection("engine")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
    connection.request(method, path, json.dumps(body).encode() if body else None, {"Content-Type": "application/json"})
    return connection.getresponse().read().decode()


def skillcell(*words: str) -> str:
    return output([PROGRAM, "--backend=container", *words])


def run_in(session: str) -> str:
    return skillcell("run", "bench", "trivial.py", f"--session={session.strip()}")


def main() -> None:
    with private_folder():
        skillcell("approve", "bench")
        run_in(session := skillcell("session", "new"))
        [container] = json.loads(api("GET", "/containers/json"))

        def own_exec() -> str:
            wanted = {"Cmd": ["python3", "-c", "print('ok')"], "AttachStdout": True}
            made = json.loads(api("POST", f"/containers/{container['Id']}/exec", wanted))
            return api("POST", f"/exec/{made['Id']}/start", {"Detach": False})

        own, warm = in_turns({"own": own_exec, "warm": lambda: run_in(session)}, 40, pause=0.2).values()
        fresh = [skillcell("session", "new") for _ in range(11)]
        [cold] = in_turns({"cold": lambda: run_in(fresh.pop())}, 10, pause=0.2).values()
        skillcell("gc", "--all")
        print(f"the engine's exec {own:.0f} ms; a warm run {warm:.0f} ms, {warm / own:.2f} times that")
        print(f"a session's first run {cold:.0f} ms")


if __name__ == "__main__":
    main()
