"""Loaded by every Python in a run that holds a secret: nothing can be imported from the workspace."""

import os
import sys
from importlib.machinery import FileFinder

FOLDERS = [folder + "/" for folder in os.environ.get("SKILLCELL_SEALED", "").split(":") if folder]


def refuse_workspace(path: str) -> FileFinder:
    """A finder with no loaders for a path in the workspace. Any other is left to the next hook."""
    if not (os.path.realpath(path) + "/").startswith(tuple(FOLDERS)):
        raise ImportError(path)
    return FileFinder("/var/empty")


sys.path_hooks.insert(0, refuse_workspace)
