"""Measures how often `search_skills` has a right skill among its first five, on model-labelled tasks."""

import argparse
import json
from pathlib import Path

from rig import private_folder
from stdio_server import StdioServer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="the public skills that the tasks name")
    parser.add_argument("--split", choices=["tune", "test"], default="test")
    options = parser.parse_args()
    lines = (Path(__file__).parent / "search-tasks.jsonl").read_text().splitlines()
    tasks = [task for task in map(json.loads, lines) if task["split"] == options.split]
    folders = [folder.resolve() for folder in options.folders]
    with private_folder(), StdioServer(folders) as server:
        total = server.call("search_skills", limit=1)["total"]
        found = [server.call("search_skills", query=task["task"], limit=10)["skills"] for task in tasks]
    print(f"{len(tasks)} tasks over {total} skills")
    for top in (1, 5, 10):
        hits = sum(any(skill["name"] in task["skills"] for skill in skills[:top]) for task, skills in zip(tasks, found))
        print(f"top {top}: {hits} ({hits / len(tasks):.0%})")


if __name__ == "__main__":
    main()
