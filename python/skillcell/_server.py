"""The private server behind a local runtime."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import weakref
from collections.abc import Iterable
from importlib import metadata

from ._errors import from_json, unavailable

Path = str | os.PathLike[str]


def _program() -> str:
    """The one that `SKILLCELL_PROGRAM` names, else the one that came in this package, else the one on `PATH`."""
    if named := os.environ.get("SKILLCELL_PROGRAM"):
        if program := shutil.which(named):
            return program
        raise unavailable(f"SKILLCELL_PROGRAM is {named!r}, which is not a program that can be run.")
    if program := _packaged_program() or shutil.which("skillcell"):
        return program
    raise unavailable(
        "The skillcell program is neither in this package nor on PATH. "
        "Install the package with pip, or set SKILLCELL_PROGRAM to the program's path."
    )


def _packaged_program() -> str | None:
    """Wherever the installer put it."""
    for file in (file for package in metadata.distributions(name="skillcell") for file in package.files or []):
        if file.name == "skillcell" and file.parent.name == "bin":
            return shutil.which(os.path.normpath(str(file.locate())))
    return None


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.terminate()
        process.communicate()


class PrivateServer:
    """It ends when it is stopped or collected, and when this process ends in any way."""

    def __init__(self, skill_paths: Iterable[Path], config: Path | None, workspace: str | None) -> None:
        command = [_program(), "--json", "serve", "--private", "--listen=127.0.0.1:0", "--grace=0"]
        command += [f"--skills={os.fspath(path)}" for path in skill_paths]
        command += [] if config is None else [f"--config={os.fspath(config)}"]
        command += [] if workspace is None else [f"--workspace={workspace}"]
        # In a session of its own, so that Ctrl-C is the caller's to handle.
        try:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            raise unavailable(f"{command[0]} cannot be started: {error.strerror}.") from error
        self.stop = weakref.finalize(self, _stop, process, os.getpid())
        greeting = json.loads((process.stdout and process.stdout.readline()) or "{}")
        if "token" not in greeting:
            self.stop()
            raise from_json(greeting["error"]) if "error" in greeting else unavailable("The server did not start.")
        self.url: str = greeting["url"]
        self.token: str = greeting["token"]
