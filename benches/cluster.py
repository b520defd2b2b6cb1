"""Times runs on Kubernetes, with the state in PostgreSQL and S3, and measures what an operator must size.

Run it under `scripts/engines/with kubernetes`. A cold pod's start is from its creation until the API server says that
it runs, with its image already on the node; the pod is a copy of one of the pool's.
"""

import json
import os
import ssl
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rig import Client, in_turns, memory_mib, output, private_folder, serving

ROUNDS, CLIENTS, RUNS_EACH = 15, 6, 40
ACCESS = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
CLUSTER = ACCESS["clusters"][0]["cluster"]
TRUST = ssl.create_default_context(cafile=CLUSTER["certificate-authority"])


def pods(method: str, rest: str = "", body: object = None) -> Any:
    url = f"{CLUSTER['server']}/api/v1/namespaces/{ACCESS['contexts'][0]['context']['namespace']}/pods{rest}"
    headers = {"Authorization": f"Bearer {ACCESS['users'][0]['user']['token']}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers, method=method)
    with urllib.request.urlopen(request, context=TRUST) as reply:
        return json.load(reply)


def full_pool() -> Any:
    while [pod["status"]["phase"] for pod in pods("GET", "?labelSelector=skillcell-pool")["items"]] != ["Running"] * 2:
        time.sleep(0.2)
    return pods("GET", "?labelSelector=skillcell-pool")["items"][0]


def cold_start(spec: Any) -> str:
    name = pods("POST", body={"metadata": {"generateName": "cold-"}, "spec": spec})["metadata"]["name"]
    while pods("GET", f"/{name}")["status"]["phase"] != "Running":
        time.sleep(0.03)
    pods("DELETE", f"/{name}")
    return "ok\n"


def database_bytes() -> int:
    return int(output(["psql", "-XAtc", "SELECT pg_database_size(current_database())"]))


def main() -> None:
    url = (
        f"postgres://postgres@{os.environ['PGHOST']}/postgres?sslmode=require&sslrootcert={os.environ['PGSSLROOTCERT']}"
    )
    os.environ.update(SKILLCELL_DATABASE_URL=url, SKILLCELL_STORAGE_URL="s3://test/bench")
    with private_folder(), serving("--backend=kubernetes") as (pid, new_client):
        spec = {name: value for name, value in full_pool()["spec"].items() if name != "nodeName"}
        warm, fresh = new_client(), [new_client() for _ in range(ROUNDS + 1)]
        works = {"cold": lambda: cold_start(spec), "first": lambda: fresh.pop().run(), "warm": warm.run}
        # The pause lets the pool fill again.
        cold, first, again = in_turns(works, ROUNDS, pause=2.5).values()
        print(f"a cold pod's start {cold:.0f} ms; a first run from the pool {first:.0f} ms, {first / cold:.2f} of that")
        print(f"a later run {again:.0f} ms")
        usage = Path("/sys/fs/cgroup/memory/pods").glob(
            f"*/*/pod{full_pool()['metadata']['uid']}/memory.usage_in_bytes"
        )
        print(f"an unused pod {int(next(usage).read_text()) / 2**20:.1f} MiB")

        def work(client: Client) -> None:
            if (printed := {client.run() for _ in range(RUNS_EACH)}) != {"ok\n"}:
                raise RuntimeError(printed)

        clients = [new_client() for _ in range(CLIENTS)]
        for client in clients:
            client.run()
        before, busy, started = database_bytes(), processor_seconds(pid), time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(work, clients))
        runs, seconds, busy = CLIENTS * RUNS_EACH, time.perf_counter() - started, processor_seconds(pid) - busy
        kib = (database_bytes() - before) / runs / 1024
        print(f"{CLIENTS} sessions at once: {runs / seconds:.1f} runs a second")
        print(f"the server peaks at {memory_mib(pid):.0f} MiB")
        print(f"a run costs it {busy / runs * 1000:.0f} ms of processor time, and the database {kib:.1f} KiB")


def processor_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    main()
