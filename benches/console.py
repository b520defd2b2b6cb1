"""Times what the console asks of a server with 1,000 pending requests and 100,000 runs, beside one with 100 of each.

The requests are real. The runs are copies of a real run's two events, written into the audit trail.
"""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from rig import Client, compare, in_turns, private_folder, serving

PATHS = {
    "the inbox": "/console/api/inbox",
    "a page of runs": "/v1/runs",
    "runs, by a filter that matches none": "/v1/runs?status=timeout",
}


def copy_run(database: Path, count: int) -> None:
    with closing(sqlite3.connect(database, timeout=30)) as state, state:
        (last,) = state.execute("SELECT seq FROM audit_heads WHERE tenant = 'a'").fetchone()
        rows = state.execute("SELECT event FROM audit WHERE tenant = 'a' AND seq > ? ORDER BY seq", [last - 2])
        pair = [json.loads(event) for (event,) in rows]
        numbers = range(last + 1, last + 1 + 2 * count)
        copies = (
            pair[(seq - last - 1) % 2] | {"seq": seq, "run_id": f"run_{(seq - last + 1) // 2}"} for seq in numbers
        )
        state.executemany("INSERT INTO audit VALUES ('a', ?, ?, '')", ((e["seq"], json.dumps(e)) for e in copies))
        state.execute("UPDATE audit_heads SET seq = ? WHERE tenant = 'a'", [numbers[-1]])


@contextmanager
def filled(requests: int, runs: int) -> Iterator[Client]:
    with private_folder() as root, serving() as (_, new_client):
        client = new_client()
        for number in range(requests):
            client.call("POST", "/v1/runs", {"command": f"echo {number}"})
        client.run()
        copy_run(root / "state/state/state.db", runs)
        started = time.perf_counter()
        newest = client.call("GET", "/v1/runs")["runs"][0]["run_id"]
        print(f"the first list after {runs} runs takes {time.perf_counter() - started:.1f} s")
        if (newest, len(client.call("GET", PATHS["the inbox"])["requests"])) != (f"run_{runs}", requests):
            raise RuntimeError("the lists are not whole")
        client.connection.close()
        yield client


def get(client: Client, path: str) -> str:
    reply = client.call("GET", path)
    return str(reply["error"]) if "error" in reply else "ok\n"


def main() -> None:
    with ExitStack() as servers:
        small, large = (servers.enter_context(filled(*size)) for size in [(100, 100), (1000, 100_000)])
        for name, path in PATHS.items():
            times = in_turns({"small": partial(get, small, path), "large": partial(get, large, path)}, rounds=20)
            compare(name, times["large"], "the small server", times["small"])


if __name__ == "__main__":
    main()
