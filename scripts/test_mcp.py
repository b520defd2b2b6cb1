#!/usr/bin/env python3
"""Runs the official MCP conformance suite against `skillcell serve`. It needs Node 22 and a debug build.

The other scenarios need tools, prompts and resources of the suite's own, or features that skillcell does not declare.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
SCENARIOS = """
    caching dns-rebinding-protection http-header-validation ping prompts-list resources-list sep-2164-resource-not-found
    sep-2640-skills-directory sep-2640-skills-enumeration sep-2640-skills-manifest server-initialize
    server-session-lifecycle server-sse-multiple-streams server-stateless tools-list
""".split()  # noqa: SIM905
ROOT = Path(__file__).resolve().parent.parent
PROGRAM = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "debug/skillcell")


async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter, header: bytes = b"") -> None:
    try:
        while data := await source.read(1 << 16):
            sink.write(data.replace(b" HTTP/1.1\r\n", b" HTTP/1.1\r\n" + header))
    except ConnectionError:
        pass
    sink.close()


async def run_suite(port: int, token: str, area: Path) -> None:
    """The suite cannot send a token, so a relay adds it."""

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            relay(reader, requests, f"Authorization: Bearer {token}\r\n".encode()), relay(answers, writer)
        )

    listener = await asyncio.start_server(connect, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/mcp"
    for scenario in SCENARIOS:
        words = ["server", "--url", url, "--scenario", scenario, "--output-dir", f"{area}/results/{scenario}"]
        suite = await asyncio.create_subprocess_exec(
            area / "node_modules/.bin/conformance", *words, stdout=subprocess.DEVNULL
        )
        await suite.wait()


def judge(results: Path) -> bool:
    passed, failed = 0, 0
    for scenario in SCENARIOS:
        checks = [check for file in (results / scenario).rglob("checks.json") for check in json.loads(file.read_text())]
        faults = [check for check in checks if check["status"] == "FAILURE"]
        faults = [check for check in faults if not check.get("errorMessage", "").startswith("Not testable")]
        for fault in faults if checks else [{"id": "it ran no check"}]:
            print(f"{scenario}: {fault['id']}: {fault.get('errorMessage', '')}")
            failed += 1
        passed += sum(check["status"] == "SUCCESS" for check in checks)
    print(f"{passed} passed, {failed} failed")
    return not failed


def main(area: Path) -> bool:
    subprocess.run(["npm", "install", "--silent", "--prefix", area, SUITE], check=True)
    command = [str(PROGRAM), "--json", "--skills", str(ROOT / "examples/skills")]
    os.environ["SKILLCELL_HOME"] = str(area / "home")
    token = json.loads(subprocess.check_output([*command, "token", "create", "--tenant", "a", "--role", "run"]))[
        "token"
    ]
    serve = [*command, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout
        try:
            port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
            asyncio.run(run_suite(port, token, area))
        finally:
            server.terminate()
    return judge(area / "results")


with tempfile.TemporaryDirectory() as folder:
    sys.exit(not main(Path(folder)))
