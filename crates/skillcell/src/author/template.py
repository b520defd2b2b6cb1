#!/usr/bin/env python3
# /// script
# dependencies = []
# ///
"""Greets someone. List the packages that it imports in the block above."""

import argparse


def main() -> None:
    parser = argparse.ArgumentParser(description="Greets someone.")
    parser.add_argument("name", nargs="?", default="world")
    print(f"Hello, {parser.parse_args().name}!")


if __name__ == "__main__":
    main()
