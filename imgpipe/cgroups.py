"""What a container allows this process."""

import contextlib
import functools
import math
import os

_ROOT = "/sys/fs/cgroup"
_NO_LIMIT = 1 << 62


@functools.cache
def cores() -> int:
    limits = [
        *_at_each_level("cpu.max"),
        _words(_ROOT, "cpu/cpu.cfs_quota_us") + _words(_ROOT, "cpu/cpu.cfs_period_us"),
    ]
    shares = [int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return math.ceil(min(shares, default=_NO_LIMIT))


def memory_bytes() -> int:
    limits = [*_at_each_level("memory.max"), _words(_ROOT, "memory/memory.limit_in_bytes")]
    return min((int(limit[0]) for limit in limits if limit and limit[0].isdigit()), default=_NO_LIMIT)


def _at_each_level(name: str) -> list[list[str]]:
    """Version 2 has a limit at each level above this process's group; version 1 shows a container its own."""
    levels = next((line[3:] for line in _words("/proc/self/cgroup") if line.startswith("0::")), "/").split("/")
    return [_words(_ROOT, *levels[: depth + 1], name) for depth in range(len(levels))]


def _words(*path: str) -> list[str]:
    with contextlib.suppress(OSError), open(os.path.join(*path)) as file:
        return file.read().split()
    return []
