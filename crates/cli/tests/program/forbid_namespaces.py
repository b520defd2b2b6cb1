#!/usr/bin/env python3
"""Runs a command under a seccomp filter that refuses new user namespaces, as Docker's default one does."""

import ctypes
import errno
import os
import struct
import sys

LOAD, IF_EQUAL, IF_SET, RETURN = 0x20, 0x15, 0x45, 0x06
CLONE, UNSHARE, CLONE3, NEW_USER = 56, 272, 435, 0x10000000
ALLOW, FAIL = 0x7FFF0000, 0x50000
STEPS = [
    (LOAD, 0, 0, 0),
    (IF_EQUAL, 0, 1, CLONE3),
    (RETURN, 0, 0, FAIL | errno.ENOSYS),
    (IF_EQUAL, 1, 0, CLONE),
    (IF_EQUAL, 0, 3, UNSHARE),
    (LOAD, 0, 0, 16),
    (IF_SET, 0, 1, NEW_USER),
    (RETURN, 0, 0, FAIL | errno.EPERM),
    (RETURN, 0, 0, ALLOW),
]

steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in STEPS))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(STEPS), ctypes.addressof(steps)), 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
