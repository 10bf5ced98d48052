"""Starts the device of a job on files, with any codecs that run on it."""

import functools
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from imgpipe import formats
from imgpipe.backends import Backend, cuda
from imgpipe.backends.choice import Choice, Workload, choose
from imgpipe.backends.fallback import Engine
from imgpipe.formats.shared.base import Format, GpuCodec
from imgpipe.messages import notes
from imgpipe.messages.errors import DeviceError
from imgpipe.messages.notes import Note, ignored, note

_starting = threading.Lock()


class Request(NamedTuple):
    """Holds what --device and --codecs say."""

    device: str
    codecs: str = "auto"

    def choice(self, work: Workload, cores: int) -> Choice:
        """Chooses the device and the codecs for this work, on a machine with this many `cores`."""
        is_open = self.codecs == "gpu" or (work.suits_gpu_codecs and formats.has_gpu_codecs())
        return choose(self.device, work, cores, self.codecs if is_open else "cpu")


class Device(NamedTuple):
    """Holds a started engine, and the GPU's codec for each format that is to use one."""

    engine: Engine
    codecs: Mapping[Format, GpuCodec]
    codecs_were_asked_for: bool = False

    def codecs_for(self, source: Format, target: Format, *, previews: bool) -> tuple[GpuCodec | None, GpuCodec | None]:
        """Gives the GPU's decoder and encoder for an input, with None for each that the CPU stands in for.

        Decoders differ slightly, so a lossless output has to ask for the GPU's.
        """
        decoder, encoder = self.codecs.get(source), self.codecs.get(target)
        if not self.codecs_were_asked_for:
            return (decoder, encoder) if decoder and encoder and not (previews or self.engine.trouble) else (None, None)
        if previews or not (decoder or encoder):
            kinds = " or ".join(each.name.upper() for each in self.codecs)
            ignored("--codecs", "on the input that --preview draws" if previews else f"without a {kinds} in or out")
            return None, None
        return decoder, encoder

    def without_codecs(self, error: Exception) -> "Device":
        """Gives the device on which to try an input again, after it has failed beside the GPU's codecs.

        It raises the error if there are no such codecs, or if the user asked for them.
        """
        if self.codecs_were_asked_for or not self.codecs:
            raise error
        _note_cpu_codecs(error if isinstance(error, DeviceError) else cuda.OutOfMemory())
        return Device(self.engine, {})


def _note_cpu_codecs(error: DeviceError) -> None:
    note("cpu codecs", f"decoded and encoded on the CPU, since {error}")


class Starter:
    """Starts a batch's device when it is first asked for, and repeats the notes on that start for each input."""

    def __init__(self, choice: Choice, threads: int, open_gpu: Callable[[], Backend] | None = None) -> None:
        """Starts nothing yet. With `open_gpu`, each process that asks opens a GPU of its own through that function."""
        self._choice, self._threads, self._open_gpu = choice, threads, open_gpu
        self._started: dict[int, tuple[Device, list[Note]]] = {}

    def start(self) -> tuple[Device, list[Note]]:
        """Gives the device, which it starts the first time, and the notes on that start."""
        process = os.getpid() if self._open_gpu else 0
        if process not in self._started:
            with notes.gathered() as noted:
                self._started[process] = started(self._choice, self._threads, self._open_gpu), noted
        return self._started[process]

    def __call__(self, prepared: object) -> Device:
        device, found = self.start()
        notes.repeat(found)
        return device


def started(choice: Choice, threads: int, open_gpu: Callable[[], Backend] | None = None) -> Device:
    """Starts the chosen device and its codecs. Codecs that fail are left out with a note, unless asked for."""
    engine = choice.engine(open_gpu)
    if choice.codecs == "cpu" or not engine.has_gpu:
        return Device(engine, {})
    try:
        with _starting:
            return Device(engine, _codecs(cuda.open_gpu(), threads, choice.forced), choice.codecs == "gpu")
    except DeviceError as error:
        if choice.codecs == "gpu":
            raise
        _note_cpu_codecs(error)
        return Device(engine, {})


@functools.cache
def _codecs(gpu: Any, threads: int, is_forced: bool) -> dict[Format, GpuCodec]:
    """Opens the GPU's codec for each format that has one, once in a process."""
    if not is_forced:  # once pixels are on the GPU, the CPU cannot step in
        gpu.try_compiler()
    return {each: each.open_gpu_codec(gpu.memory, threads) for each in formats.with_gpu_codecs()}
