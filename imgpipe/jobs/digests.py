"""Sums up what a result depends on, so that --resume can tell whether it still holds."""

import json
import os
import zlib
from typing import Any

import numpy as np

import imgpipe
from imgpipe import formats
from imgpipe.jobs.listing import Item
from imgpipe.jobs.preparing import Job

_LONGEST_STAMP = 1024


def stamp(*paths: str) -> str:
    """Gives a text that changes whenever a file, or one that is read with it, does."""
    text = " ".join(filter(None, (_stamp_of(each) for path in paths for each in formats.files_read(path))))
    return text if len(text) < _LONGEST_STAMP else f"{len(text)} {zlib.crc32(text.encode())}"


def _stamp_of(file: str) -> str:
    try:
        status = os.stat(file)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def settings_digest(job: Job, device: str) -> str:
    """Sums up all that decides the bytes and names of outputs, except the input. Kernels count by their taps."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.shape, str(value.dtype), _digest(value.tobytes())
        return str(value)

    steps = [(step.name, step.options, step.alpha) for step in job.steps]
    operands = [stamp(path) for path in job.operand_files]
    name = None if job.write.template else os.path.basename(job.write.target or "")
    read = job.read._replace(max_pixels=None)
    write = job.write._replace(target=name, no_clobber=False)
    facts = [imgpipe.__version__, steps, operands, read, write, job.out_dtype, job.drops_alpha, device]
    return _digest(json.dumps(facts, default=plain).encode())


def work_digest(settings: str, item: Item, input_stamp: str) -> str:
    """Sums up the work on one input. It leaves out the input's folder, for which the input's `Origin` stands."""
    names = [os.path.basename(os.path.normpath(path)) for path in item.paths]
    return _digest(repr((settings, names, item.along, item.is_collected, input_stamp)).encode())


def parts_digest(job: Job, item: Item, division: object) -> str:
    """Sums up all that an output's parts depend on, except the device: a cluster's devices may differ anyway."""
    work = work_digest(settings_digest(job, ""), item, stamp(*item.paths))
    return _digest(json.dumps([work, list(map(os.path.abspath, item.paths)), division]).encode())


def _digest(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()[:32]
