"""Reads several files as the frames of one."""

import contextlib
import threading
from collections.abc import Iterator

from imgpipe import formats, memory
from imgpipe.errors import DataError, naming
from imgpipe.formats.base import Input, ReadOptions
from imgpipe.graph.types import FRAME
from imgpipe.storage.boxes import Reader, Stacked, boxes
from imgpipe.storage.files import temporary_file
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.tasks import core_count, for_each

_MOST_OPEN = 256


@contextlib.contextmanager
def open_stack(paths: list[str], options: ReadOptions) -> Iterator[Input]:
    """Files that have to be decoded go to a temporary file, since strips would each decode them again."""
    held, used, lock, allowance = temporary_file(), 0, threading.Lock(), memory.Allowance()
    opened: dict[int, Input] = {}

    def copied(values: Reader) -> Reader:
        nonlocal used
        with lock:
            copy = FlatFile(held, Geometry.of(values.shape, values.dtype, "nhwc", used))
            used = copy.geometry.end
        for box in boxes(values.shape):
            copy.write(box, values.read(box))
        return copy

    @allowance.share()
    def add(index: int) -> None:
        # Errors in the first file get its name further out.
        with contextlib.ExitStack() as own, naming(paths[index]) if index else contextlib.nullcontext():
            source = own.enter_context(formats.open_input(paths[index], options))
            values = source.values.counted()
            if values.trouble:
                raise values.trouble
            if index and _described(source) != _described(opened[0]):
                raise DataError(f"is {_described(source)}, not {_described(opened[0])}; --stack needs files that match")
            if isinstance(values, FlatFile) and index < _MOST_OPEN:
                kept.enter_context(own.pop_all())
            else:
                values = copied(values)
            opened[index] = source._replace(values=values)

    with contextlib.ExitStack() as kept:
        add(0)
        for_each(add, range(1, len(paths)), core_count())
        parts, first = [opened[index] for index in range(len(paths))], opened[0]
        inner = first.metadata.axes if all(part.metadata.axes == first.metadata.axes for part in parts) else ()
        axes = (("q" if "t" in dict(inner) else "t", len(parts)), *inner) if inner else ()
        layout = "n" + ("h" if "h" not in first.layout else "") + first.layout.removeprefix("n")
        metadata = first.metadata._replace(axes=axes, concatenated=False)
        yield first._replace(values=Stacked([part.values for part in parts]), layout=layout, metadata=metadata)


def _described(source: Input) -> str:
    kind = f"{source.shape.resized(FRAME, 1)}, {source.packing.name if source.packing else source.type}"
    return kind + " with alpha" * source.has_alpha
