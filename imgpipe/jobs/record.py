"""The record of finished inputs that --resume reads. docs/formats.md describes it."""

import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import imgpipe
from imgpipe.errors import DataError
from imgpipe.jobs.listing import Item
from imgpipe.jobs.planning import Job
from imgpipe.jobs.single import Outcome, stamp
from imgpipe.storage.atomic import stamp_of
from imgpipe.storage.files import Sink

VERSION = 1
_PREFIX, _SUFFIX = ".imgpipe-record", ".jsonl"


def settings_digest(job: Job, device: str) -> str:
    """Covers all that decides the bytes and names of outputs. Kernels count by their taps."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
        return str(value)

    steps = [(step.name, step.options, step.alpha) for step in job.steps]
    operands = [stamp(path) for path in job.operand_files]
    name = None if job.write.template else os.path.basename(job.write.target or "")
    read = job.read._replace(max_pixels=None)
    write = job.write._replace(target=name, no_clobber=False)
    return _digest(
        json.dumps(
            [imgpipe.__version__, steps, operands, read, write, job.out_dtype, job.drops_alpha, device], default=plain
        )
    )


def parts_digest(job: Job, item: Item, division: object) -> str:
    """Covers all that an output's parts depend on, but the device: those of a cluster may differ anyway."""
    return _digest(json.dumps([_identity(item, settings_digest(job, "")), stamp(*item.paths), division]))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _identity(item: Item, settings: str) -> tuple[str, str]:
    """The same input goes to other names if it is reached through another folder."""
    more = "\0".join([item.subfolder, *map(os.path.abspath, item.later), *(["collected"] if item.is_collected else [])])
    return os.path.abspath(item.path), _digest(settings + more) if more else settings


class Record:
    """Lines are only ever appended, and each shard has its own file, so runs can share a folder."""

    def __init__(self, folder: str, shard: tuple[int, int] | None) -> None:
        self._folder = folder
        self._path = os.path.join(folder, _PREFIX + (f"-{shard[0]}-of-{shard[1]}" if shard else "") + _SUFFIX)
        self._sink: Sink | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *failure: object) -> None:
        if self._sink is not None:
            self._sink.stream.close()

    def unfinished(self, items: list[Item], settings: str) -> list[Item]:
        """The items whose outputs are not, or no longer, what this job would write."""
        wanted = {_identity(item, settings): item for item in items}
        for entry in self._entries():
            item = wanted.get(key := (entry["input"], entry["settings"]))
            is_same = item and entry["stamp"] == stamp(*item.paths)
            if is_same and all(self._output_stamp(name) == old for name, old in entry["outputs"].items()):
                del wanted[key]
        return [item for item in items if _identity(item, settings) in wanted]

    def intact_outputs(self) -> set[str]:
        """The real paths of files that are still as some job wrote them."""
        outputs = (pair for entry in self._entries() for pair in entry["outputs"].items())
        return {
            os.path.realpath(os.path.join(self._folder, name))
            for name, old in outputs
            if self._output_stamp(name) == old
        }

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
                    kinds = [type(entry.get(key)) for key in ("input", "stamp", "settings", "outputs")]
                    if kinds == [str, str, str, dict]:
                        yield entry

    def _output_stamp(self, name: str) -> str | None:
        return stamp_of(os.path.join(self._folder, name))

    def add(self, outcome: Outcome, settings: str) -> None:
        if not outcome.stamp:
            return
        path, settings = _identity(outcome.item, settings)
        names = (output.removeprefix(os.path.join(self._folder, "")) for output in outcome.outputs)
        outputs = dict(zip(names, outcome.output_stamps, strict=True))
        entry = {"version": VERSION, "input": path, "stamp": outcome.stamp, "settings": settings, "outputs": outputs}
        line = json.dumps(entry) + "\n"
        if self._sink is None:
            self._sink = Sink(open(self._path, "ab", buffering=0), self._path)  # noqa: SIM115
            line = f"\n{line}" if self._sink.stream.tell() else line  # ends a torn line
        self._sink.append(line.encode())
