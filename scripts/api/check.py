#!/usr/bin/env python3
"""Fails if the `skillcell` crate has lost or changed any of the API in crates/skillcell/released-api.txt."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from listing import OWN_CRATE, Listing

HERE = Path(__file__).resolve().parent
RELEASED = HERE.parents[1] / "crates/skillcell/released-api.txt"


def current_api() -> list[str]:
    """Of the checkout that holds the current folder."""
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"]))
    documents = [Path(metadata["target_directory"]) / f"doc/{crate}.json" for crate in ("skillcell", OWN_CRATE)]
    for document in documents:
        document.unlink(missing_ok=True)
    variables = {"RUSTDOC": str(HERE / "rustdoc"), "RUSTDOCFLAGS": "-Z unstable-options --output-format json"}
    # The program has no docs. Naming it gives the dependencies the features that they have been checked with.
    command = "cargo doc --quiet --locked --no-deps --all-features -p skillcell -p skillcell-needs -p skillcell-cli"
    subprocess.run(command.split(), env={**os.environ, **variables}, check=True)
    library, needs = (json.loads(document.read_text()) for document in documents)
    listing = Listing(library)
    return sorted(listing.lines() + Listing(needs, only=listing.from_own_crate()).lines())


def compare(released: list[str], current: list[str]) -> None:
    lost, added = sorted({*released} - {*current}), sorted({*current} - {*released})
    if lost:
        names = {line.split(": ")[0] for line in lost}
        difference = [f"- {line}" for line in lost] + [f"+ {line}" for line in added if line.split(": ")[0] in names]
        sys.exit("\n".join(["The released API has been removed or changed:", *difference]))
    print(f"All {len(released)} lines of the released API hold, and {len(added)} have been added.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", action="store_true", help="keep the current API as the released one")
    if parser.parse_args().release:
        RELEASED.write_text("".join(f"{line}\n" for line in current_api()))
    else:
        compare(RELEASED.read_text().splitlines(), current_api())


if __name__ == "__main__":
    main()
