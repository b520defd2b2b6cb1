"""Starts `skillcell mcp`, and calls its tools."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any

from rig import PROGRAM


class StdioServer:
    def __init__(self, folders: list[Path], config: Path | None = None, program: str = PROGRAM) -> None:
        self.process = subprocess.Popen(
            [
                program,
                "mcp",
                *(f"--skills={folder}" for folder in folders),
                *([f"--config={config}"] if config else []),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        client = {"name": "benchmark", "version": "1"}
        self.request("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
        self.send({"method": "notifications/initialized"})

    def __enter__(self) -> StdioServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def send(self, message: dict[str, Any]) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def request(self, method: str, params: dict[str, Any]) -> Any:
        self.send({"id": 1, "method": method, "params": params})
        return next(message for message in map(json.loads, self.process.stdout or []) if "id" in message)["result"]

    def call(self, tool: str, **arguments: object) -> Any:
        return json.loads(self.request("tools/call", {"name": tool, "arguments": arguments})["content"][0]["text"])
