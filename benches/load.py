"""Holds `skillcell serve` under many clients at once, and watches for failures and for growth.

Each client keeps one connection and one session. Memory and descriptors are read after each tenth of the runs.
"""

import argparse
import http.client
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


class Client:
    def __init__(self, url: str, token: str) -> None:
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"))
        self.headers = {"Authorization": f"Bearer {token}"}
        self.session = self.post("/v1/sessions", {})["session_id"]

    def post(self, path: str, body: dict[str, Any]) -> Any:
        self.connection.request("POST", path, json.dumps(body).encode(), self.headers)
        return json.load(self.connection.getresponse())

    def echo(self, word: str) -> bool:
        call = {"skill_name": "bench", "script_name": "echo.py", "args": [word], "session_id": self.session}
        result = self.post("/v1/runs", call)
        if result.get("stdout") != word + "\n":
            print(result, file=sys.stderr)
            return False
        return True


def footprint(pid: int) -> str:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    resident = sum(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1024
    return f"{resident:.1f} MiB, {len(os.listdir(f'/proc/{pid}/fd'))} descriptors"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("target/release/skillcell"))
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--runs", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        (root / "bench").mkdir()
        (root / "bench/SKILL.md").write_text("---\nname: bench\ndescription: Is timed.\n---\n")
        (root / "bench/echo.py").write_text("import sys\nprint(sys.argv[1])")
        (root / "state").mkdir()
        (root / "state/skillcell.toml").write_text("approval.rules.bench = 'allow'")
        os.environ["SKILLCELL_HOME"] = str(root / "state")
        program = [str(options.program), "--json", "--skills", str(root / "bench")]
        token = json.loads(subprocess.check_output([*program, "token", "create", "--tenant=a", "--role=run"]))["token"]
        serve = [*program, "serve", "--listen=127.0.0.1:0"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                url = json.loads(server.stdout.readline() if server.stdout else "")["url"]
                clients = [Client(url, token) for _ in range(options.clients)]
                numbers, times, failures = itertools.count(1), [], []

                def work(client: Client) -> None:
                    while (number := next(numbers)) <= options.runs:
                        before = time.perf_counter()
                        if not client.echo(str(number)):
                            failures.append(number)
                        times.append(time.perf_counter() - before)
                        if number % (options.runs // 10) == 0:
                            print(f"after {number:6} runs: {footprint(server.pid)}")

                started = time.perf_counter()
                with ThreadPoolExecutor(len(clients)) as pool:
                    list(pool.map(work, clients))
                rate = len(times) / (time.perf_counter() - started)
            finally:
                server.terminate()
        slowest = statistics.quantiles(times, n=100)[-1]
        print(f"{len(failures)} failures, {rate:.1f} runs a second")
        print(f"with queueing, the median takes {statistics.median(times):.2f} s, the 99th percentile {slowest:.2f} s")
        sys.exit(bool(failures))


if __name__ == "__main__":
    main()
