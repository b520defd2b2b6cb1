"""Compares the verdicts of `skillcell validate` and the standard's own validator on folders of skills."""

import argparse
import json
import subprocess


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/skillcell")
    parser.add_argument("--reference", default="agentskills", help="the program of the package skills-ref")
    parser.add_argument("folders", nargs="+")
    options = parser.parse_args()
    command = [options.program, "--json", "validate", *options.folders]
    skills = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["skills"]
    differing = 0
    for skill in skills:
        theirs = subprocess.run([options.reference, "validate", skill["path"]], capture_output=True, text=True)
        if skill["valid"] != (theirs.returncode == 0):
            differing += 1
            ours = [problem["message"] for problem in skill["problems"] if problem["severity"] == "error"]
            print(skill["path"], ours, theirs.stderr)
    invalid = sum(not skill["valid"] for skill in skills)
    print(f"skills: {len(skills)}, invalid: {invalid}, other verdict: {differing}")


if __name__ == "__main__":
    main()
