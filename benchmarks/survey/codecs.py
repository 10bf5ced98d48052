"""Times `convert` from .npy to every format and back, beside other libraries' readers and writers."""

import contextlib
import functools
import io
import itertools
import math
import os
import random
import re
import shutil
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from benchmarks.survey.cases import TYPES, picture
from benchmarks.survey.peers import needs
from benchmarks.survey.timing import Row, command, file_floor, seconds
from imgpipe.formats import ENTRIES, Entry
from imgpipe.machine.tasks import core_count

# Slow codecs and text get so small a picture that one core takes about this long for a million of the survey's values.
SECONDS_A_MILLION, TEXT_SECONDS = 0.02, 100e-9
# A peer's lossy file may be so much further from the input than ours is.
LOSS_RATIO = 1.5


class Conversion(NamedTuple):
    entry: Entry
    dtype: str
    channels: int
    options: str = ""

    def __str__(self) -> str:
        return f"{self.entry.name} {self.options}".strip() + f"; {self.dtype} {'hwc' if self.channels > 1 else 'hw'}"

    def input(self, values: float) -> np.ndarray:
        is_text = self.entry.name in ("txt", "csv", "hex")
        cost = TEXT_SECONDS if is_text else self.entry.format.codec_seconds
        values /= max(cost * 1e6 / SECONDS_A_MILLION, 1)
        side = 16 * max(round(math.sqrt(values / self.channels) / 16), 1)
        return picture((side, side, 3)[: 2 + (self.channels > 1)], self.dtype, "hwc" if self.channels > 1 else "hw")

    def is_refused(self) -> bool:
        """Tells whether the format cannot hold such values, or its library is not installed."""
        np.save("sample.npy", self.input(4096))
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                command(f"convert sample.npy {self.options} -o sample/a.{self.entry.extensions[0]} --overwrite")
        except RuntimeError:
            return True
        return False


def conversions(seed: int, pattern: str = "") -> Iterator[Conversion]:
    """Gives each format with a seeded type that it holds, and again with compression if it has that option."""
    for entry in ENTRIES:
        chance, held = random.Random(f"{seed} {entry.name}"), entry.format
        types = chance.sample(TYPES, len(TYPES))
        channels = chance.choice([each for each in (1, 3) if each in (held.channels or (1, 3))]) if held.picture else 1
        for options in ("", "--compression 1")[: 1 + ("compression" in held.encode_options)]:
            tried = (Conversion(entry, dtype, channels, options) for dtype in types if dtype in (held.types or TYPES))
            if re.search(pattern, f"convert {entry.name} {options}"):
                yield from itertools.islice((each for each in tried if not each.is_refused()), 1)


def _swapped(values: np.ndarray) -> np.ndarray:
    cv2 = import_module("cv2")
    return cv2.cvtColor(values, cv2.COLOR_BGR2RGB) if values.ndim == 3 else values


def _write_by_cv2(cv2: Any, path: str, values: np.ndarray) -> None:
    """Writes a picture. A JPEG keeps all its colour, as ours does; cv2's own choice would code half as many samples."""
    full_colour = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    cv2.imwrite(path, _swapped(values), full_colour if path.endswith(".jpg") else [])


def _first_member(file: Any) -> np.ndarray:
    with file:
        return file[next(iter(file))][...]


# Each takes the library and a path. A library that cannot read a format raises an error.
READERS: dict[str, Callable[[Any, str], Any]] = {
    "cv2": lambda cv2, path: _swapped(cv2.imread(path, cv2.IMREAD_UNCHANGED)),
    "PIL.Image": lambda pillow, path: np.asarray(pillow.open(path)),
    "tifffile": lambda tifffile, path: tifffile.imread(path, maxworkers=core_count()),
    "astropy.io.fits": lambda fits, path: fits.getdata(path),
    "h5py": lambda h5py, path: _first_member(h5py.File(path)),
    "mrcfile": lambda mrcfile, path: mrcfile.read(path),
    "zarr": lambda zarr, path: zarr.open_array(path, mode="r")[...],
    "numpy": lambda numpy, path: {
        "npy": numpy.load,
        "npz": lambda path: _first_member(numpy.load(path)),
        "txt": numpy.loadtxt,
        "csv": functools.partial(numpy.loadtxt, delimiter=","),
    }[path.rpartition(".")[2]](path),
}
# By format, each takes the library, a path and the values. They are set against our default options.
WRITERS: dict[tuple[str, ...], tuple[str, Callable[[Any, str, np.ndarray], Any]]] = {
    ("png", "jpeg", "bmp", "pnm", "webp"): ("cv2", _write_by_cv2),
    ("tiff",): ("tifffile", lambda tifffile, path, a: tifffile.imwrite(path, a)),
    ("fits",): ("astropy.io.fits", lambda fits, path, a: fits.writeto(path, a)),
    ("mrc",): ("mrcfile", lambda mrcfile, path, a: mrcfile.write(path, a)),
    ("zarr",): ("zarr", lambda zarr, path, a: zarr.create_array(path, data=a)),
    ("npy",): ("numpy", lambda numpy, path, a: numpy.save(path, a)),
    ("npz",): ("numpy", lambda numpy, path, a: numpy.savez(path, a)),
    ("txt",): ("numpy", lambda numpy, path, a: numpy.savetxt(path, a, "%.9g")),
    ("csv",): ("numpy", lambda numpy, path, a: numpy.savetxt(path, a, "%.9g", ",")),
}


def _making(path: str, work: Callable[[], Any]) -> float:
    """Times work that makes a file or a folder which is not there yet."""

    def afresh() -> None:
        shutil.rmtree(os.path.dirname(path), ignore_errors=True)
        os.mkdir(os.path.dirname(path))
        work()

    return seconds(afresh)


def _distance(values: np.ndarray, others: np.ndarray) -> float:
    """Gives their mean difference. Some libraries give rows from the bottom up."""
    values, others = values.squeeze(), others.squeeze()
    return min(np.abs(np.subtract(values, each, dtype="f")).mean() for each in (others, others[::-1]))


def _with_best(row: Row, tries: dict[str, Callable[[], tuple[float, bool]]]) -> Row:
    """Adds the quickest peer that agrees. Each try gives its time and whether it did, or fails if it cannot."""
    for name, attempt in tries.items():
        with contextlib.suppress(Exception):
            time, agrees = attempt()
            if not agrees:
                row = row._replace(differing=(*row.differing, name))
            elif time < row.peer_seconds:
                row = row._replace(peer_seconds=time, peer=name)
    return row


def convert(conversion: Conversion, values: float) -> Iterator[Row]:
    """Gives a row for writing the format, and one for reading it."""
    given, entry = conversion.input(values), conversion.entry
    np.save("in.npy", given)
    ours, theirs = (f"{folder}/a.{entry.extensions[0]}" for folder in ("ours", "theirs"))
    shape = f"--size {len(given)}x{len(given)} --dtype {given.dtype}" if entry.name in ("raw", "hex") else ""

    def read_back(path: str) -> None:
        command(f"convert {path} {shape} -o back/a.npy")

    writing = _making(ours, lambda: command(f"convert in.npy {conversion.options} -o {ours}"))
    reading = _making("back/a.npy", lambda: read_back(ours))
    decoded = np.load("back/a.npy")
    name, cores = f"convert {conversion}", core_count()
    written = Row(name, "write", cores, writing, file_floor("in.npy", ours))
    read = Row(name, "read", cores, reading, file_floor(ours, "back"))

    def try_reading(library: str) -> tuple[float, bool]:
        needs((library, entry.name) != ("PIL.Image", "fits"))  # it ignores BZERO
        reader = functools.partial(READERS[library], import_module(library), ours)
        needs((found := reader()).itemsize >= decoded.itemsize)  # some keep only 8 bits
        agrees = _distance(found, decoded) <= ("quality" in entry.format.encode_options) + 1e-4
        return _making("back/a.npy", lambda: np.save("back/a.npy", reader())), agrees

    def try_writing(library: str, writer: Callable[..., Any]) -> tuple[float, bool]:
        module = import_module(library)
        time = _making(theirs, lambda: writer(module, theirs, np.load("in.npy")))
        _making("back/a.npy", lambda: read_back(theirs))
        return time, _distance(np.load("back/a.npy"), given) <= LOSS_RATIO * _distance(decoded, given) + 1e-4

    writers = [each for names, each in WRITERS.items() if entry.name in names and not conversion.options]
    yield _with_best(written, {each[0]: functools.partial(try_writing, *each) for each in writers})
    yield _with_best(read, {library: functools.partial(try_reading, library) for library in READERS})
