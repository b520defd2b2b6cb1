"""Times other builds of skillcell beside this one, in turns. Each has a state folder of its own."""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rig import PROGRAM, compare, in_turns, output, private_folder
from stdio_server import StdioServer


def back_to_back(server: StdioServer) -> str:
    replies = [server.call("run_skill_script", skill_name="bench", script_name="trivial.py") for _ in range(20)]
    return str(replies[-1]["stdout"])


def main(others: list[str]) -> None:
    runs: dict[str, Callable[[], str]] = {}
    calls: dict[str, Callable[[], str]] = {}
    with private_folder() as root, ExitStack() as servers:
        for number, name in enumerate([PROGRAM, *others]):
            # How a file came into the page cache changes how quickly it is loaded.
            program = str(shutil.copy(name, root / f"skillcell-{number}"))
            os.environ["SKILLCELL_HOME"] = home = str(root / f"state-{number}")
            output([program, "approve", "bench"])
            runs[name] = partial(output, ["env", f"SKILLCELL_HOME={home}", program, "run", "bench", "trivial.py"])
            calls[name] = partial(back_to_back, servers.enter_context(StdioServer([root / "skills"], program=program)))
        os.sync()
        for work, times in [
            ("skillcell run", in_turns(runs, 100)),
            ("20 calls back to back", in_turns(calls, 15, 0.2)),
        ]:
            for name in others:
                compare(work, times[PROGRAM], name, times[name])


if __name__ == "__main__":
    main([str(Path(path).resolve()) for path in sys.argv[1:]])
