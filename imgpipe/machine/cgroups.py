"""Reads the limits that a container sets for this process."""

import contextlib
import functools
import math
import os

_ROOT = "/sys/fs/cgroup"
_NO_LIMIT = 1 << 62


@functools.cache
def cores() -> int:
    """Gives the cores that the quota allows, rounded up, or a huge number if there is none."""
    limits = [_words(folder, "cpu.max") for folder in _folders("")]
    limits += [_words(folder, "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us") for folder in _folders("cpu")]
    shares = [int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return math.ceil(min(shares, default=_NO_LIMIT))


def memory_bytes() -> int:
    """Gives the limit on memory, or a huge number if there is none."""
    limits = [_words(folder, "memory.max") for folder in _folders("")]
    limits += [_words(folder, "memory.limit_in_bytes") for folder in _folders("memory")]
    return min((int(limit[0]) for limit in limits if limit and limit[0].isdigit()), default=_NO_LIMIT)


def _folders(controller: str) -> list[str]:
    """Gives the folders of this process's control group and of those above it, any of which may set a limit.

    Version 1 has a tree for each controller. Version 2 has one tree, whose controller is "".
    """
    lines = (line.split(":", 2) for line in _words("/proc/self/cgroup"))
    path = next((fields[2] for fields in lines if fields[2:] and controller in fields[1].split(",")), "/")
    levels = path.split("/")
    return [os.path.join(_ROOT, controller, *levels[: depth + 1]) for depth in range(len(levels))]


def _words(*path: str) -> list[str]:
    """Gives the words of a file, or none if it cannot be read."""
    with contextlib.suppress(OSError), open(os.path.join(*path)) as file:
        return file.read().split()
    return []
