"""Pairs the images of two folders by name, and compares the pairs on all cores."""

import os
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from imgpipe import formats
from imgpipe.formats import raw
from imgpipe.formats.shared.base import ReadOptions, extension, listed
from imgpipe.jobs.listing import Item, note_passed_over, walk
from imgpipe.jobs.names import split_extension
from imgpipe.messages import notes
from imgpipe.messages.errors import DataError, describe
from imgpipe.reports.comparing.files import Settings, compare_files
from imgpipe.reports.spreading import in_order

EQUAL, DIFFERENT, ALONE, TROUBLE = "equal", "different", "alone", "trouble"


class Partners(NamedTuple):
    """Names a file of each folder, or of only one. `name` is the path of the first of them within its folder."""

    name: str
    a: str | None
    b: str | None
    trouble: str = ""
    """Why they cannot be compared, if listing showed that."""


def partners_in(folders: tuple[str, str], read: ReadOptions, *, recursive: bool) -> list[Partners]:
    """Pairs the images of two folders by their paths less the extension, and gives them in the order of those."""
    by_stem: dict[str, tuple[list[Item], list[Item]]] = {}
    passed_over: list[str] = []
    for side, folder in enumerate(folders):
        # One folder may lie inside the other.
        found = list(walk(folder, "", recursive, os.path.realpath(folders[1 - side])))
        images = _images_among([item.path for item in found], read)
        passed_over += [item.path for item in found if item.path not in images and not formats.is_companion(item.path)]
        for item in found:
            if item.path in images:
                by_stem.setdefault(split_extension(_name(item))[0], ([], []))[side].append(item)
    if not by_stem:
        remedy = "for raw files give --size, and for subfolders --recursive"
        raise DataError(f"neither {folders[0]} nor {folders[1]} has images; {remedy}")
    if passed_over:
        note_passed_over(passed_over, "images")
    if not recursive and (below := [path for folder in folders for path in _subfolders(folder, folders)]):
        notes.note("subfolders", f"left out {listed(below)}; give -r to compare subfolders too")
    return [each for stem in sorted(by_stem) for each in _paired(*by_stem[stem])]


def _subfolders(folder: str, compared: tuple[str, str]) -> list[str]:
    """Lists the subfolders of a folder, less those that are images or are being compared themselves."""
    found = (path for path in formats.files_in(folder) if os.path.isdir(path) and not formats.is_folder_input(path))
    return [path for path in found if not any(os.path.samefile(path, each) for each in compared)]


def _images_among(paths: list[str], read: ReadOptions) -> set[str]:
    """Picks the paths to compare.

    Raw and hex files count even with no size, which a partner may give. So does a subfolder that is locked.
    """
    files = [path for path in paths if not path.endswith("/")]
    dumps = [path for path in files if extension(path) in raw.FORMAT.extensions or formats.is_shapeless(path)]
    # Text counts only in a folder with no other images.
    described = formats.images_among(files, ReadOptions())
    images = {*dumps, *(path for path in described if not (dumps and _is_text(path)))}
    if read.size:
        images.update(path for path in formats.images_among(files, read) if not (images and _is_text(path)))
    return images | {path for path in paths if path.endswith("/") and not os.access(path, os.R_OK | os.X_OK)}


def _is_text(path: str) -> bool:
    named = formats.BY_NAME.get(extension(path))
    return bool(named and named.printable)


def _name(item: Item) -> str:
    """Gives a file's path within the folder that is compared."""
    return os.path.join(item.subfolder, os.path.basename(item.path.rstrip("/")))


def _paired(ours: list[Item], theirs: list[Item]) -> Iterator[Partners]:
    """Pairs files that share a stem: first those with the same extension, and then the rest if there is no choice."""
    named = {_name(item): item for item in theirs}
    yield from (_partners(item, named[_name(item)]) for item in ours if _name(item) in named)
    taken = named.keys() & set(map(_name, ours))
    ours, theirs = ([item for item in side if _name(item) not in taken] for side in (ours, theirs))
    if len(ours) == len(theirs) == 1:
        yield _partners(ours[0], theirs[0])
    elif ours and theirs:
        choices = " or ".join(item.path for item in ours), " or ".join(item.path for item in theirs)
        trouble = "{} could pair with {}; move the spare ones, or give partners one extension".format(*choices)
        yield Partners(_name(ours[0]), ours[0].path, theirs[0].path, trouble)
    else:
        yield from (*(_partners(item, None) for item in ours), *(_partners(None, item) for item in theirs))


def _partners(a: Item | None, b: Item | None) -> Partners:
    items = [item for item in (a, b) if item]
    troubles = [f"{item.path} {item.trouble}" for item in items if item.trouble]
    troubles += [f"{item.path} cannot be searched; check the permissions" for item in items if item.path.endswith("/")]
    return Partners(_name(items[0]), a and a.path, b and b.path, "; ".join(troubles))


def compare_all(
    pairs: list[Partners], settings: Settings, cores: int, diffs: str | None
) -> Generator[tuple[dict[str, Any], list[notes.Note]], None, None]:
    """Gives the facts and the notes of each pair, in order. The folder `diffs` gets pictures of those that differ."""

    def compared(pair: Partners, threads: int) -> tuple[dict[str, Any], list[notes.Note]]:
        with notes.gathered() as noted:
            facts = _facts(pair, settings, threads, diffs and os.path.join(diffs, f"{pair.name}.diff.png"))
        return {"name": pair.name, "a": pair.a, "b": pair.b, **facts}, noted

    return in_order(compared, pairs, cores)


def _facts(pair: Partners, settings: Settings, threads: int, diff: str | None) -> dict[str, Any]:
    """Compares one pair, and gives its facts. An error becomes a fact too, so that it stops no other pair."""
    if pair.trouble:
        return {"result": TROUBLE, "equal": False, "error": pair.trouble}
    if pair.a is None or pair.b is None:
        return {"result": ALONE, "equal": False}
    try:
        facts = compare_files((pair.a, pair.b), settings, threads, diff, draws_equal=False)
    except Exception as error:
        cause = describe(error)
        is_named = cause.startswith((pair.a, pair.b))
        return {"result": TROUBLE, "equal": False, "error": cause if is_named else f"{pair.a} and {pair.b}: {cause}"}
    return {"result": EQUAL if facts["equal"] else DIFFERENT, **facts}
