"""Times scripts over MCP with a pause between calls, in which a spare can load, and checks that it changes no result.

It installs real packages from this machine's index.
"""

import argparse
import hashlib
import os
import time
from functools import partial
from pathlib import Path

from rig import PROGRAM, compare, in_turns, output, private_folder, write, write_skill
from stdio_server import StdioServer

PACKAGES = ["matplotlib", "openpyxl", "pandas", "pillow", "pypdf", "python-docx"]
# Each with the seconds of its pause, and the most that it should take of the bare interpreter's time.
TIMED = {"trivial.py": (0.2, 0.75), "uses_pandas.py": (1.5, 0.2), "uses_docx.py": (0.6, None)}
TIMED |= {"trivial.js": (0.2, None), "uses_docx.js": (0.6, None)}
SCRIPTS = {
    "trivial.py": "print('ok')",
    "uses_pandas.py": "import pandas\nprint('ok')",
    "uses_docx.py": "import docx\nprint('ok')",
    "trivial.js": "console.log('ok')",
    "uses_docx.js": "const docx = require('docx');\nconsole.log('ok')",
    "package.json": '{"dependencies": {"docx": "*"}}',
    "table.py": "import sys\nimport numpy as np\nimport pandas as pd\nnp.random.seed(1)\n"
    "pd.DataFrame(np.random.rand(9, 3)).to_excel('/tmp/a.xlsx')\npd.read_excel('/tmp/a.xlsx').to_csv('out')",
    "chart.py": "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\nplt.savefig('out', format='png')",
    "image.py": "from PIL import Image\nfrom pypdf import PdfReader\nImage.new('RGB', (9, 9)).save('/tmp/a.pdf')\n"
    "open('out', 'w').write(str(PdfReader('/tmp/a.pdf').pages[0].mediabox))",
    "fails.py": "import pandas as pd\nopen('out', 'w')\npd.read_csv('missing.csv')",
}


def run(server: StdioServer, script: str) -> str:
    return str(server.call("run_skill_script", skill_name="timed", script_name=script)["stdout"])


def check_results(server: StdioServer, without: StdioServer) -> None:
    def result(server: StdioServer, script: str) -> object:
        time.sleep(2)
        reply = server.call("run_skill_script", skill_name="timed", script_name=script)
        return [reply[field] for field in ("exit_code", "stdout", "stderr")], hashlib.sha256(
            Path("out").read_bytes()
        ).digest()

    for script in [name for name in SCRIPTS if name.endswith(".py") and name not in TIMED]:
        cold, _, warm = (result(each, script) for each in (without, server, server))
        is_served = '"spare_id":"' in output([PROGRAM, "--json", "log", "--kind=run_ended", "--limit=1"])
        if cold != warm:
            raise RuntimeError(f"{script} gave {cold} without spares, and {warm} with them")
        print(f"{script:44}the same, {'in a' if is_served else 'with no'} spare")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    with private_folder() as root:
        which = "import os, sys\nprint(os.path.realpath(sys.executable))"
        write_skill(root / "skills/timed", {**SCRIPTS, "which.py": which, "requirements.txt": "\n".join(PACKAGES)})
        write(root, {"off.toml": "limits.spare_memory_mib = 0"})
        output([PROGRAM, "approve", "timed"])
        output([output([PROGRAM, "run", "timed", "which.py"]).strip(), "-m", "venv", root / "venv"])
        output([root / "venv/bin/pip", "install", "--quiet", *PACKAGES])
        output(["npm", "install", "--silent", "--prefix", root, "docx"])
        # The bare Node would spend its start on reading those certificates.
        os.environ.pop("NODE_EXTRA_CA_CERTS", None)
        with StdioServer([root / "skills"]) as server, StdioServer([root / "skills"], root / "off.toml") as without:
            check_results(server, without)
            for script, (pause, most) in TIMED.items():
                interpreter = root / "venv/bin/python" if script.endswith(".py") else "node"
                bare = partial(output, [interpreter, root / "skills/timed" / script])
                works = {"bare": bare, "with": partial(run, server, script), "without": partial(run, without, script)}
                times = in_turns(works, rounds * (4 if pause < 0.5 else 1), pause)
                compare(f"{script}, with a pause", times["with"], "the bare interpreter", times["bare"], most)
                compare("  with spares switched off", times["without"], "the bare interpreter", times["bare"])

            def back_to_back(server: StdioServer) -> str:
                return [run(server, "trivial.py") for _ in range(20)][-1]

            times = in_turns(
                {"with": partial(back_to_back, server), "without": partial(back_to_back, without)}, rounds, 0.2
            )
            compare("20 calls back to back", times["with"], "with spares switched off", times["without"], 1)


if __name__ == "__main__":
    main()
