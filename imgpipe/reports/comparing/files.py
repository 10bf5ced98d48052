"""Opens two files of any formats, and gives the facts of their comparison."""

import contextlib
import functools
import os
from typing import Any, NamedTuple

from imgpipe import formats
from imgpipe.formats.shared.axes import matched
from imgpipe.formats.shared.base import ALL_FRAMES, Input, ReadOptions, UnknownFormat, display_name, split_member
from imgpipe.graph.packing import PIXEL_FORMATS
from imgpipe.graph.types import type_range
from imgpipe.messages.errors import DataError, naming
from imgpipe.reports.comparing.causes import Clues
from imgpipe.reports.comparing.pairs import Pair, Region, Side
from imgpipe.reports.comparing.tolerance import Tolerance
from imgpipe.reports.comparing.values import Tally
from imgpipe.reports.inspection import counted_pixels, json_number
from imgpipe.storage.boxes import Named, Reader


class Settings(NamedTuple):
    """Holds the options of `compare` that apply to each pair of files."""

    read: ReadOptions
    tolerance: Tolerance = Tolerance()
    box: tuple[int, int, int, int] | None = None
    mask: str | None = None
    gives_ssim: bool = False
    least_ssim: float | None = None
    """If given, inputs with at least this SSIM agree, even where values differ by more than the tolerance."""


def compare_files(
    paths: tuple[str, str], settings: Settings, threads: int, diff: str | None = None, *, draws_equal: bool = True
) -> dict[str, Any]:
    """Gives the facts that --json prints, and draws the differences into the file `diff`."""
    with contextlib.ExitStack() as stack:
        a, b = matched(*_open_both(stack, paths, settings.read._replace(unknown_words=True)))
        formats.note_unused(settings.read, a, b.used)
        region = Region(settings.box, _open_mask(stack, settings.mask, a) if settings.mask else None)
        pair = Pair(_side(a), _side(b), region, threads)
        found, clues = Tally(settings.tolerance), Clues(pair.shape, settings.tolerance)
        for patch in pair.patches():
            if (differs := found.add(patch)) is not None:
                clues.add(patch, differs)
        if not found.compared:
            raise DataError("the mask leaves no value to compare; it has to be nonzero where pixels count")
        low, high = type_range(a.pixel_type or b.pixel_type or a.type).ends
        white = found.peak if a.values.dtype.kind == "f" else high - low
        facts = _facts(found, settings.tolerance, white) | {"hint": clues.guess(found)}
        if settings.gives_ssim:
            from imgpipe.reports.comparing.similarity import similarity

            ssim = similarity(pair, white or 1, threads)
            facts["ssim"] = json_number(ssim)
            if settings.least_ssim is not None:
                is_alike = ssim >= settings.least_ssim and not found.unknown and facts["psnr"] != "-inf"
                facts["equal"] = facts["equal"] or is_alike
        if diff and (draws_equal or not facts["equal"]):
            from imgpipe.reports.comparing.picture import write_picture

            write_picture(diff, pair, settings.tolerance, found.peak or 1)
            facts["diff"] = diff
        return facts


def _facts(found: Tally, tolerance: Tolerance, white: float) -> dict[str, Any]:
    facts = {
        "equal": not found.differing,
        "values": found.compared,
        "differing": found.differing,
        "unknown": found.unknown,
        "tolerance": tolerance.absolute,
        "first": found.first,
        "worst": found.worst,
        "psnr": json_number(found.psnr(white)),
    }
    return facts if tolerance.ulps is None else facts | {"ulps": json_number(found.most_ulps)}


def _side(source: Input) -> Side:
    """Gives an input as one side of a pair. Only hex words can be unknown: other missing pixels are compared too."""
    return Side(source.values, source.mask if "unknown_words" in source.used else None)


def _opened(stack: contextlib.ExitStack, path: str, read: ReadOptions) -> Input:
    with naming(display_name(path)):
        source = counted_pixels(stack.enter_context(formats.open_input(path, read)))
    return source._replace(values=Named(source.values, display_name(path)))


def _open_mask(stack: contextlib.ExitStack, path: str, like: Input) -> Reader:
    """Opens the mask. A raw one is taken to have a byte for each pixel of the input `like`."""
    try:
        return _opened(stack, path, ReadOptions()).values
    except UnknownFormat:
        return _opened(stack, path, ReadOptions((like.shape.width, like.shape.height))).values


def _like(other: Input, given: ReadOptions) -> ReadOptions:
    """Gives the options that read a raw file in the shape and type of another input."""
    shape = other.values.shape
    options = given._replace(
        size=(shape.width, shape.height),
        layout=given.layout or ("chw" if "chw" in other.layout else None),
        frames=ALL_FRAMES if given.frames is None and shape.frames > 1 else given.frames,
    )
    if given.pix_fmt and PIXEL_FORMATS[given.pix_fmt].is_rgb:
        return options
    return options._replace(dtype=given.dtype or other.type, channels=given.channels or shape.channels)


def _may_be_reopened(path: str) -> bool:
    """Tells whether an input can be opened a second time, which a pipe cannot."""
    return os.path.isfile(split_member(path)[0]) or formats.is_folder_input(path)


def _open_both(stack: contextlib.ExitStack, paths: tuple[str, str], read: ReadOptions) -> tuple[Input, Input]:
    """Opens two inputs. A raw one with no --size is read in the shape and type of the other."""
    opened = functools.partial(_opened, stack)
    # A pipe can be tried only once, so it goes second, when its shape is known.
    orders = sorted([(0, 1), (1, 0)], key=lambda order: not _may_be_reopened(paths[order[0]]))
    for first, second in orders:
        try:
            known = opened(paths[first], read)
        except UnknownFormat:
            if (first, second) == orders[-1] or not _may_be_reopened(paths[second]):
                raise
            continue
        is_self_described = _may_be_reopened(paths[second]) or read.size
        try:
            other = opened(paths[second], read if is_self_described else _like(known, read))
        except UnknownFormat:
            other = opened(paths[second], _like(known, read))
        return (known, other) if first == 0 else (other, known)
    raise AssertionError("the second order returns or raises")
