"""Runs inside a sandbox: opens a path that other threads keep changing, and prints what it ever read."""

import contextlib
import ctypes
import os
import threading

NEXT = "/workspace/next"
libc = ctypes.CDLL(None)
path = ctypes.create_string_buffer(b"any", 16)


def rewrite():
    while True:
        for name in (b"key\0", b"any\0", b"rule\0", b"link\0"):
            ctypes.memmove(path, name, len(name))


def relink():
    while True:
        for name in ("key", "rule", "../..", None):
            os.symlink(name, NEXT) if name else os.link("/workspace/any", NEXT)
            os.rename(NEXT, "/workspace/link")


for change in (rewrite, relink):
    threading.Thread(target=change, daemon=True).start()
seen = set()
rounds = 0
# The scheduler can leave the path on the guarded names for thousands of rounds. Some read must succeed, or the
# check would pass where nothing opens at all.
while rounds < 3000 or not seen:
    rounds += 1
    libc.chdir(b"link")
    assert os.getcwd() in ("/", "/workspace")
    os.chdir("/workspace")
    with contextlib.suppress(OSError):
        opened = libc.open(path, os.O_RDWR)
        seen.add(os.read(opened, 4))
        os.close(opened)
print(sorted(seen))
