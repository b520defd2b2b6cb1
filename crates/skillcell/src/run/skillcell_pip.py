"""Stands in for pip in a sandbox: `install` succeeds if the packages are there already, and installs nothing."""

from __future__ import annotations

import operator
import os
import re
import sys
from collections.abc import Iterator
from importlib import metadata

TAKE_A_VALUE = {
    "-c",
    "-e",
    "-f",
    "-i",
    "-t",
    "--extra-index-url",
    "--find-links",
    "--group",
    "--index-url",
    "--optional",
    "--python",
    "--script",
    "--target",
}
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}


def requirements(words: list[str]) -> Iterator[str]:
    for previous, word in zip(["", *words], words):
        if previous in ("-r", "--requirement"):
            path = word if os.path.exists(word) else os.path.join(os.environ.get("SKILL_DIR", ""), word)
            with open(path, encoding="utf-8-sig") as file:
                # A line with a marker may not be meant for this platform.
                lines = [
                    line.partition("#")[0].partition(" --")[0].strip(" \\\r\n") for line in file if ";" not in line
                ]
            yield from (line for line in lines if line and line[0] not in "-.")
        elif previous not in TAKE_A_VALUE and not word.startswith(("-", ".")):
            yield word


def numbers(version: str) -> list[int]:
    return ([int(number) for number in re.findall(r"\d+", version)] + [0] * 3)[:3]


def is_present(requirement: str) -> bool:
    name = re.split(r"[^\w.-]", requirement)[0]
    if name in ("pip", "setuptools", "wheel"):
        return True
    installed = {normal(found.metadata["Name"]): found.version for found in metadata.distributions()}
    version = installed.get(normal(name))
    bounds = re.findall(r"(==|!=|>=|<=|>|<)\s*([\d.]*\d)(?![\w.*])", requirement)
    return version is not None and all(COMPARISONS[sign](numbers(version), numbers(bound)) for sign, bound in bounds)


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def main() -> None:
    words = sys.argv[1:]
    command = next((word for word in words if not word.startswith("-")), "")
    if command in ("install", "show"):
        try:
            wanted = list(requirements(words[words.index(command) + 1 :]))
        except OSError as error:
            sys.exit(f"pip: {error}")
        missing = [requirement.replace(" ", "") for requirement in wanted if not is_present(requirement)]
        if missing:
            sys.exit("skillcell: not installed: " + " ".join(missing))
        for requirement in wanted if not {"-q", "--quiet"} & set(words) else []:
            print("Requirement already satisfied:", requirement)
    elif command in ("list", "freeze"):
        for line in sorted({f"{found.metadata['Name']}=={found.version}" for found in metadata.distributions()}):
            print(line)
    elif {"-V", "--version"} & set(words):
        print("pip (skillcell)")
    else:
        sys.exit("skillcell: only pip's install, show, list and freeze work here")


if __name__ == "__main__":
    main()
