"""The record of finished inputs that --resume reads. docs/formats.md describes it."""

import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import imgpipe
from imgpipe.errors import DataError
from imgpipe.io.pipes import write_all
from imgpipe.jobs.single import Job, Outcome, stamp

VERSION = 1
_PREFIX, _SUFFIX = ".imgpipe-record", ".jsonl"


def settings_digest(job: Job, device: str) -> str:
    """Covers all that decides the bytes and names of outputs. Kernels count by their taps."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
        return str(value)

    steps = [(step.name, step.options, step.alpha) for step in job.steps]
    operands = [stamp(step.options["with_"].path) for step in job.steps if hasattr(step.options.get("with_"), "path")]
    write = job.write._replace(target=None, no_clobber=False)
    settings = [imgpipe.__version__, steps, operands, job.read.raw, job.read.force_raw, write, job.out_dtype, device]
    return hashlib.sha256(json.dumps(settings, default=plain).encode()).hexdigest()[:32]


class Record:
    """Lines are only ever appended, and each shard has its own file, so runs can share a folder."""

    def __init__(self, folder: str, settings: str, shard: tuple[int, int] | None) -> None:
        self._folder, self._settings = folder, settings
        self._path = os.path.join(folder, _PREFIX + (f"-{shard[0]}-of-{shard[1]}" if shard else "") + _SUFFIX)
        self._file: Any = None

    def finished(self) -> set[str]:
        """The absolute paths of inputs whose outputs are still what this job would write."""
        return {entry["input"] for entry in self._entries() if self._holds(entry)}

    def _entries(self) -> Iterator[dict[str, Any]]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        for name in (name for name in names if name.startswith(_PREFIX) and name.endswith(_SUFFIX)):
            with open(os.path.join(self._folder, name), "rb") as file:
                for line in file:
                    try:
                        entry = json.loads(line)
                        newer = entry["version"] > VERSION
                    except (ValueError, KeyError, TypeError):  # a line that a crash tore
                        continue
                    if newer:
                        raise DataError(f"{file.name} is from a newer imgpipe; upgrade, or run without --resume")
                    yield entry

    def _holds(self, entry: dict[str, Any]) -> bool:
        try:
            unchanged = entry["settings"] == self._settings and entry["stamp"] == stamp(entry["input"])
            return unchanged and all(self._output_stamp(name) == old for name, old in entry["outputs"].items())
        except (OSError, KeyError, TypeError, AttributeError):
            return False

    def _output_stamp(self, name: str) -> str:
        status = os.stat(os.path.join(self._folder, name))
        return f"{status.st_size}:{status.st_mtime_ns}"

    def add(self, outcome: Outcome) -> None:
        if not outcome.stamp:
            return
        prefix = os.path.join(self._folder, "")
        outputs = {name: self._output_stamp(name) for name in (path.removeprefix(prefix) for path in outcome.outputs)}
        entry = {"version": VERSION, "input": os.path.abspath(outcome.path), "stamp": outcome.stamp}
        line = json.dumps(entry | {"settings": self._settings, "outputs": outputs}) + "\n"
        if self._file is None:
            self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
            line = "\n" * (self._file.tell() > 0) + line  # ends a torn line
        write_all(self._file, self._path, line.encode())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
