"""The device of a job on files, with any codecs that run on it."""

import functools
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from imgpipe import formats
from imgpipe.backends.choice import Choice, Workload, choose
from imgpipe.backends.fallback import Engine
from imgpipe.errors import DeviceError
from imgpipe.formats.base import Format, GpuCodec
from imgpipe.notes import ignored, note

_starting = threading.Lock()


class Request(NamedTuple):
    """What --device and --codecs say."""

    device: str
    codecs: str = "auto"

    def choice(self, work: Workload, cores: int) -> Choice:
        is_open = self.codecs == "gpu" or (work.suits_gpu_codecs and formats.has_gpu_codecs())
        return choose(self.device, work, cores, self.codecs if is_open else "cpu")


class Device(NamedTuple):
    engine: Engine
    codecs: Mapping[Format, GpuCodec]
    codecs_were_asked_for: bool = False

    def codecs_for(self, source: Format, target: Format, *, previews: bool) -> tuple[GpuCodec | None, GpuCodec | None]:
        """The decoder and the encoder. Decoders differ slightly, so a lossless output has to ask for the GPU's."""
        decoder, encoder = self.codecs.get(source), self.codecs.get(target)
        if not self.codecs_were_asked_for:
            return (decoder, encoder) if decoder and encoder and not previews else (None, None)
        if previews or not (decoder or encoder):
            kinds = " or ".join(each.name.upper() for each in self.codecs)
            ignored("--codecs", "on the input that --preview draws" if previews else f"without a {kinds} in or out")
            return None, None
        return decoder, encoder


def started(choice: Choice, threads: int) -> Device:
    engine = choice.engine()
    if choice.codecs == "cpu" or not engine.has_gpu:
        return Device(engine, {})
    from imgpipe.backends.cuda import open_gpu

    try:
        with _starting:
            return Device(engine, _codecs(open_gpu(), threads, choice.forced), choice.codecs == "gpu")
    except DeviceError as error:
        if choice.codecs == "gpu":
            raise
        note("cpu codecs", f"decoded and encoded on the CPU, since {error}")
        return Device(engine, {})


@functools.cache
def _codecs(gpu: Any, threads: int, is_forced: bool) -> dict[Format, GpuCodec]:
    if not is_forced:  # once pixels are on the GPU, the CPU cannot step in
        gpu.try_compiler()
    return {each: each.open_gpu_codec(gpu.memory, threads) for each in formats.with_gpu_codecs()}
