"""Runs inside a sandbox: tries each statement given, and prints `ok` or the name of its error number."""

import ctypes
import errno
import os
import socket
import sys

libc = ctypes.CDLL(None, use_errno=True)


def c(function, *arguments):
    if getattr(libc, function)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), function)


for statement in sys.argv[1:]:
    try:
        exec(statement, {"os": os, "socket": socket, "c": c})
        print("ok")
    except OSError as error:
        print(errno.errorcode[error.errno])
