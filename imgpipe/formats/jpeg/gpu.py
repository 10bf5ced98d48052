"""Decodes JPEG into a GPU's memory, and encodes it from there, with nvImageCodec."""

import contextlib
import os
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

from imgpipe.formats.jpeg import segments
from imgpipe.formats.jpeg.encode import encoded, settings
from imgpipe.formats.shared import logs
from imgpipe.formats.shared.base import GpuCodec, Output
from imgpipe.formats.shared.picture import Undecoded, WholePicture, oriented
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import UINT8, Array, Box, Shape
from imgpipe.machine.tasks import InBatches
from imgpipe.messages.errors import DeviceError
from imgpipe.storage.boxes import GpuMemory, InMemory, Reader
from imgpipe.storage.files import Sink

# Not the library's own CPU codecs: what these refuse goes to ours.
_ENGINES, _KERNELS = ("HW_GPU_ONLY",), ("GPU_ONLY", "HYBRID_CPU_GPU")
# As the CPU's decoder does it.
_INTERPOLATED_COLOUR = ":fancy_upsampling=1"
_REMEDY = "pip install 'imgpipe[gpu-jpeg]', or use --codecs cpu"


class GpuJpeg(GpuCodec):
    """Decodes and encodes the JPEGs of many threads in batches on one GPU. What it refuses goes to the CPU."""

    def __init__(self, format: WholePicture, memory: GpuMemory, threads: int) -> None:
        self.format, self.memory = format, memory
        self._decoded, self._encoded = InBatches(self._decode, self.batch), InBatches(self._encode, self.batch)
        os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")
        try:
            with logs.stderr_dropped():  # it complains of each of its extensions for other formats
                self._library = library = import_module(format.gpu_codec_package)
        except ImportError:
            raise DeviceError(f"the GPU's JPEG codecs need nvImageCodec; {_REMEDY}") from None
        with self._stream():
            engines, kernels = (
                [library.Backend(getattr(library.BackendKind, name)) for name in names]
                for names in (_ENGINES, _KERNELS)
            )
            # One decoder of both kinds would share each batch out, and pixels would depend on a file's place in it.
            self._decoders = [library.Decoder(memory.number, threads, kernels, _INTERPOLATED_COLOUR)]
            with contextlib.suppress(RuntimeError):  # only some cards have the engines
                self._decoders.insert(0, library.Decoder(memory.number, 1, engines, _INTERPOLATED_COLOUR))
            self._encoder = library.Encoder(memory.number, 1, engines + kernels)  # more threads are slower
        if not self._works():
            raise DeviceError(f"the GPU's JPEG codecs do not work, perhaps for want of nvJPEG; {_REMEDY}")

    def _works(self) -> bool:
        """Tells whether a trial picture decodes and encodes. Without nvJPEG the library loads, but refuses all."""
        shape, grey = Shape(channels=3, height=64, width=64), 100
        (data,) = encoded(np.full((64, 64, 3), grey, UINT8), output := Output("jpg", shape, UINT8))
        pixels = self._pixels_of(data, shape)
        if pixels is None or not np.allclose(self.memory.on_host(pixels), grey, atol=2):
            return False
        return self._encoded(settings(output), pixels[0]) is not None

    def decoded(self, values: Reader) -> Reader:
        if not isinstance(values, Undecoded) or (picture := values.picture).coded is None:
            return values
        shape = values.shape
        stored = shape._replace(height=shape.width, width=shape.height) if picture.orientation in range(5, 9) else shape
        pixels = self._pixels_of(picture.coded, stored)
        return values if pixels is None else InMemory(layouts.five_axes(oriented(pixels, picture.orientation), "nhwc"))

    def _pixels_of(self, data: memoryview, shape: Shape) -> Array | None:
        """Decodes a file to (1, H, W, C) on the GPU, in its stored orientation. Gives None if that fails."""
        try:
            stream = self._library.CodeStream(np.frombuffer(data, UINT8))
            if (stream.height, stream.width) != (shape.height, shape.width):
                return None
        except RuntimeError:  # a header that it cannot read
            return None
        pixels = layouts.in_layout(self.memory.empty(shape, UINT8, "nhwc"), "nhwc")
        return pixels if self._decoded(shape.channels, (stream, pixels[0])) else None

    def create(self, sink: Sink, output: Output) -> "_Gathered":
        return _Gathered(self, sink, output)

    def file_of(self, frame: Array, output: Output) -> bytes:
        """Gives the JPEG file of an (H, W, C) frame that is on the GPU, with its metadata."""
        with self.memory.stream():
            frame = self.format.as_shown(frame, output)
        stream = self._encoded(settings(output), frame)
        pieces = encoded(self.memory.on_host(frame), output) if stream is None else [memoryview(stream)]
        return segments.with_metadata(self.format.applicable(output), *pieces)

    def _decode(self, channels: int, pictures: list[tuple[Any, Array]]) -> list[bool]:
        """Decodes a batch of streams into their arrays, trying each decoder in turn. Tells of each if it worked."""
        library, left = self._library, dict(enumerate(pictures))
        colours = library.ColorSpec.GRAY if channels == 1 else library.ColorSpec.SRGB
        params = library.DecodeParams(apply_exif_orientation=False, color_spec=colours)
        with self._stream() as handle:
            for decoder in self._decoders:
                if left:
                    streams, frames = zip(*left.values(), strict=True)
                    images = library.as_images(frames, handle)
                    done = decoder.decode(list(streams), images=images, params=params, cuda_stream=handle)
                    left = {at: left[at] for at, image in zip(left, done, strict=True) if image is None}
        return [at not in left for at in range(len(pictures))]

    def _encode(self, chosen: tuple[int, str | None], frames: list[Array]) -> list[Any]:
        """Encodes a batch of frames with one quality and sampling. Gives None for each that is refused."""
        library, (quality, chroma) = self._library, chosen
        params = library.EncodeParams(
            quality_type=library.QualityType.QUALITY,
            quality_value=quality,
            chroma_subsampling=getattr(library.ChromaSubsampling, f"CSS_{chroma or 'GRAY'}"),
        )
        # Freeing pinned memory waits for the whole GPU, with Python's lock held.
        streams = [library.CodeStream(0, pin_memory=False) for _ in frames]
        with self._stream() as handle:
            images = library.as_images(frames, handle)
            return list(self._encoder.encode(images, "jpeg", code_stream_s=streams, params=params, cuda_stream=handle))

    @contextlib.contextmanager
    def _stream(self) -> Iterator[int]:
        """Gives the handle of the CUDA stream to work on, and turns the library's failures into a `DeviceError`."""
        try:
            with self.memory.stream() as handle:
                yield handle
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:120]
            raise DeviceError(f"the GPU's JPEG codecs failed ({cause}); use --codecs cpu") from None


class _Gathered(InMemory):
    """Gathers a result in the GPU's memory, and encodes it once it is whole."""

    def __init__(self, codec: GpuJpeg, sink: Sink, output: Output) -> None:
        super().__init__(codec.memory.empty(output.shape, output.dtype, "knhwc"))
        self._codec, self._sink, self._output, self.empty = codec, sink, output, codec.memory.empty

    def write(self, box: Box, values: Array) -> None:
        with self._codec.memory.stream():
            super().write(box, values)

    def finish(self, frames: int) -> None:
        self._sink.append(self._codec.file_of(layouts.in_layout(self.array, "hwc"), self._output))
