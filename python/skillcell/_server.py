"""The private server behind a local runtime."""

from __future__ import annotations

import json
import os
import subprocess
import weakref
from collections.abc import Iterable
from importlib import metadata

from ._errors import from_json, unavailable

Path = str | os.PathLike[str]


def _program() -> str:
    """The one that came in this package, wherever the installer put it."""
    for file in (file for package in metadata.distributions(name="skillcell") for file in package.files or []):
        if file.name == "skillcell" and file.parent.name == "bin":
            return os.path.normpath(str(file.locate()))
    raise unavailable("The program that comes with the skillcell package is missing. Install the package with pip.")


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.terminate()
        process.communicate()


class PrivateServer:
    """It ends when it is stopped or collected, and when this process ends in any way."""

    def __init__(self, skill_paths: Iterable[Path], config: Path | None) -> None:
        command = [_program(), "--json", "serve", "--private", "--listen=127.0.0.1:0", "--grace=0"]
        command += [f"--skills={os.fspath(path)}" for path in skill_paths]
        command += [] if config is None else [f"--config={os.fspath(config)}"]
        # In a session of its own, so that Ctrl-C is the caller's to handle.
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self.stop = weakref.finalize(self, _stop, process, os.getpid())
        greeting = json.loads((process.stdout and process.stdout.readline()) or "{}")
        if "token" not in greeting:
            self.stop()
            raise from_json(greeting["error"]) if "error" in greeting else unavailable("The server did not start.")
        self.url: str = greeting["url"]
        self.token: str = greeting["token"]
