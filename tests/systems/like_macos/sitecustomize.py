"""On the PYTHONPATH, this takes away what only Linux has, so that imgpipe goes the ways that it would on macOS."""

import fcntl
import os
import sys

for name in ("O_TMPFILE", "O_PATH", "preadv", "sched_getaffinity", "listxattr", "getxattr", "setxattr", "removexattr"):
    delattr(os, name)
del fcntl.F_GETPIPE_SZ, fcntl.F_SETPIPE_SZ

import ctypes  # noqa: E402, F401 - it has to see the true system

sys.platform = "darwin"
try:
    import imgpipe.machine.system  # noqa: F401
finally:
    sys.platform = "linux"
