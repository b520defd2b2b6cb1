"""Holds `skillcell serve` under many clients at once, and watches for failures and for growth.

Each client keeps one connection and one session. Memory and descriptors are read after each tenth of the runs.
"""

import argparse
import itertools
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from rig import Client, memory_mib, private_folder, serving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--runs", type=int, default=2000)
    options = parser.parse_args()
    numbers, times, failures = itertools.count(1), [], []
    with private_folder(), serving() as (pid, new_client):

        def work(client: Client) -> None:
            while (number := next(numbers)) <= options.runs:
                before = time.perf_counter()
                if (printed := client.run("echo.py", str(number))) != f"{number}\n":
                    failures.append(printed)
                times.append(time.perf_counter() - before)
                if number % (options.runs // 10) == 0:
                    descriptors = len(os.listdir(f"/proc/{pid}/fd"))
                    print(f"after {number:6} runs: {memory_mib(pid, 'VmRSS'):.1f} MiB, {descriptors} descriptors")

        clients, started = [new_client() for _ in range(options.clients)], time.perf_counter()
        with ThreadPoolExecutor(len(clients)) as pool:
            list(pool.map(work, clients))
        rate = len(times) / (time.perf_counter() - started)
    slowest = statistics.quantiles(times, n=100)[-1]
    print(f"{len(failures)} failures, {rate:.1f} runs a second", *failures[:3])
    print(f"with queueing, the median takes {statistics.median(times):.2f} s, the 99th percentile {slowest:.2f} s")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
