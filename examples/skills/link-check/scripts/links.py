"""Says which web links in some files are broken."""

import re
import sys
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen


def answer(link: str) -> str:
    try:
        with urlopen(link, timeout=20):
            return "ok"
    except HTTPError as error:
        return f"HTTP {error.code}"
    except (HTTPException, OSError, ValueError):
        return "no answer"


def main(files: list[str]) -> int:
    if not files:
        sys.exit("Name the files to check.")
    try:
        text = "\n".join(Path(file).read_text(errors="replace") for file in files)
    except OSError as error:
        sys.exit(f"Cannot read {error.filename}: {error.strerror}.")
    links = dict.fromkeys(link.rstrip(".,;:!?") for link in re.findall(r"""https?://[^\s<>()"'`]+""", text))
    answers = {link: answer(link) for link in links}
    for link, said in answers.items():
        print(f"{said:10} {link}")
    broken = sum(said != "ok" for said in answers.values())
    print(f"Broken links: {broken} of {len(answers)}.")
    return int(broken > 0)


sys.exit(main(sys.argv[1:]))
