"""Turns the inputs that a user names into a list of files."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from imgpipe import formats
from imgpipe.formats.shared.base import STDIN, Input, ReadOptions, display_name, split_member
from imgpipe.machine import system
from imgpipe.messages.errors import DataError, UsageError, naming
from imgpipe.messages.notes import ignored, note

_SHOWN_NAMES = 5
# A bundle of inputs ends once it has this many bytes, or this many inputs.
_BUNDLE_BYTES = 1 << 22
_BUNDLE_ITEMS = 32


class Item(NamedTuple):
    """Names one input of a job: a file, or several files that are read as one."""

    path: str
    subfolder: str = ""
    """With --recursive, the input's folder within the folder that was named."""
    trouble: str = ""
    """Why the input cannot be read, if listing showed that."""
    later: tuple[str, ...] = ()
    """With --stack, the files whose frames follow."""
    along: str = ""
    """The axis along which the later files follow, if --stack-along names one."""
    is_collected: bool = False
    """Whether the files' results follow each other rather than their frames, as with --collect."""
    needs_all: bool = False
    """Whether one bad file among those that are collected fails all, as with --fail-fast."""
    in_cells: bool = False
    """Whether the files may differ in size and kind, since the first stage lays them side by side."""

    @property
    def paths(self) -> list[str]:
        return [self.path, *self.later]

    @property
    def file(self) -> str:
        """Gives the path after which the outputs are named. It lacks any :member, and for stdin it is `stdin`."""
        return "stdin" if self.path == STDIN else split_member(self.path)[0].rstrip(system.SEPARATORS)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Puts the input's name before the message of an error, unless that starts with the name of a later file."""
        try:
            yield
        except (DataError, UsageError) as error:
            if str(error).startswith(tuple(f"{path}: " for path in self.later)):
                raise
            with naming(display_name(self.path)):
                raise

    def opened(self, options: ReadOptions) -> AbstractContextManager[Input]:
        """Opens the input, with any later files as one stack. Of files to collect, it opens only the first."""
        if self.trouble:
            raise DataError(self.trouble)
        if (self.later or self.along) and not self.is_collected:
            from imgpipe.formats.shared.stack import open_stack

            return open_stack(self.paths, options, self.along, in_cells=self.in_cells)
        return formats.open_input(self.path, options)


class Listing(NamedTuple):
    """Holds the inputs of a job."""

    items: list[Item]
    batch: bool
    """Whether outputs are named as those of several inputs, however many were found."""


def list_inputs(
    paths: Sequence[str],
    read: ReadOptions,
    files_from: str | None = None,
    recursive: bool = False,
    out: str | None = None,
) -> Listing:
    """Lists the inputs: the named files, those listed in `files_from`, and the images in named folders.

    With no names at all, the input is stdin. A search of subfolders skips the output folder, `out`.
    """
    named = [*paths, *_listed(files_from)] if files_from is not None else list(paths or [STDIN])
    if [*named, files_from].count(STDIN) > 1:
        raise UsageError("stdin can be read only once; name it as - at most once")
    folders = {path for path in named if path != STDIN and os.path.isdir(path) and not formats.is_folder_input(path)}
    if recursive and not folders:
        ignored("--recursive", "without a folder to search; leave it out")
    items: list[Item] = []
    passed_over: list[str] = []
    for path in named:
        if path not in folders:
            items.append(Item(path))
            continue
        images, others = _in_folder(path, read, recursive, out)
        items += images
        passed_over += others
    if passed_over:
        note_passed_over(passed_over, "raw files" if read.size else "pictures or arrays")
    return Listing(items, files_from is not None or len(named) > 1 or bool(folders))


def _in_folder(folder: str, read: ReadOptions, recursive: bool, out: str | None) -> tuple[list[Item], list[str]]:
    """Gives a folder's images, and the other files that a user might have expected to be read."""
    found = list(walk(folder, "", recursive, os.path.realpath(out) if out else None))
    images = set(formats.images_among([item.path for item in found if not item.path.endswith("/")], read))
    if not images:
        raise DataError(f"{folder} has no images; for raw files give --size, and for subfolders --recursive")
    others = [item.path for item in found if item.path not in images and not formats.is_companion(item.path)]
    return [item for item in found if item.path in images], others


def note_passed_over(paths: list[str], wanted: str) -> None:
    """Notes the files that were not read since they are not what is `wanted`, such as "raw files"."""
    more = f" and {len(paths) - _SHOWN_NAMES} more" if len(paths) > _SHOWN_NAMES else ""
    note("passed over", f"passed over {', '.join(paths[:_SHOWN_NAMES])}{more}: not {wanted}; name any to read")


def stacked(
    items: list[Item], along: str, *, are_named: bool, collects: bool = False, in_cells: bool = False
) -> Listing:
    """Makes one input of all, in natural order. Bands are merged in the order in which they were named.

    So are cells, as in `before.png after.png`, unless their names stand in the order in which a shell expands `*`.
    """
    from imgpipe.formats.shared.stack import in_natural_order

    if troubled := next((item for item in items if item.trouble), None):
        raise DataError(f"{troubled.path} {troubled.trouble}")
    if not items:
        raise DataError("there are no files to read; check the list")
    paths = [item.path for item in items]
    has_own_order = along == "c" or (in_cells and not _is_in_order_of_text(paths))
    first, *later = paths if are_named and has_own_order else in_natural_order(paths)
    return Listing(
        [Item(first, later=tuple(later), along=along, is_collected=collects, in_cells=in_cells)], batch=False
    )


def _is_in_order_of_text(paths: list[str]) -> bool:
    """Tells whether paths are sorted by their characters, or as most locales do, without case and punctuation."""
    keys = paths, [path.lower() for path in paths], ["".join(filter(str.isalnum, path.lower())) for path in paths]
    return any(each == sorted(each) for each in keys)


def _listed(path: str) -> list[str]:
    """Reads a list of names: one a line, or with NUL after each, as from find -print0."""
    with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
        data = file.read().removeprefix(b"\xef\xbb\xbf")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise DataError(f"{path} is UTF-16; save it as UTF-8")
    if b"\0" in data:
        return [os.fsdecode(name) for name in data.split(b"\0") if name]
    lines = (os.fsdecode(line) for line in data.splitlines() if line.strip())
    tidied = (line if os.path.lexists(line) else line.strip().strip('"') for line in lines)
    return [name for name in tidied if not name.startswith("#") or os.path.lexists(name)]


def _is_file(entry: os.DirEntry[str]) -> bool:
    """Tells whether an entry is a file or a link to one. Only a link takes a look beyond the listing."""
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def walk(folder: str, below: str, recursive: bool, skipped: str | None) -> Iterator[Item]:
    """Yields the files of a folder. A subfolder that cannot be searched, or is a link, comes with a closing slash.

    `below` is the `subfolder` of this folder's items, and `skipped` is the real path of a subfolder to leave out.
    """
    with os.scandir(folder) as entries:
        found = sorted((entry.path, _is_file(entry)) for entry in entries if not entry.name.startswith("."))
    for path, is_file in found:
        if is_file or formats.is_folder_input(path):
            yield Item(path, below)
        elif not os.path.isdir(path):  # reading a pipe that nobody writes would never end
            yield Item(path, below, "is a pipe, a device or a broken link, not a file; move it out of the folder")
        elif recursive and os.path.realpath(path) != skipped:
            if os.path.islink(path) or not os.access(path, os.R_OK | os.X_OK):
                yield Item(path + "/")
            else:
                yield from walk(path, os.path.join(below, os.path.basename(path)), recursive, skipped)


def shard(items: list[Item], index: int, count: int) -> list[Item]:
    """Gives the inputs of shard `index` out of `count`.

    An input's shard follows from its name alone: not from its place in the list, nor where the folder is mounted.
    """
    from hashlib import blake2b

    def number(item: Item) -> int:
        name = os.path.join(item.subfolder, os.path.basename(item.path))
        return int.from_bytes(blake2b(os.fsencode(name), digest_size=8).digest())

    return [item for item in items if number(item) % count == index]


def weight(item: Item) -> int:
    """Gives a file's bytes, or 0 for a pipe. A Zarr has too many files to add up, so it weighs what its entry does."""
    try:
        status = os.stat(item.path)
    except OSError:
        return 0
    return max(status.st_size, 1) if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) else 0


def bundles(
    items: list[Item], workers: int, *, one_by_one: bool, weigh: Callable[[Item], int | None] = weight
) -> Iterator[tuple[list[Item], float]]:
    """Yields bundles of inputs for workers, each with its share of the bytes that are left, its own included.

    Small files travel together, since handing over a task costs more than filtering one. A pipe may bring any
    number of bytes, so it ends its bundle.
    """
    most = 1 if one_by_one else min(max(len(items) // (8 * workers), 1), _BUNDLE_ITEMS)
    sizes = [weigh(item) or _BUNDLE_BYTES for item in items]
    bundle, size, left = [], 0, sum(sizes)
    for item, more in zip(items, sizes, strict=True):
        bundle.append(item)
        size += more
        if len(bundle) >= most or size >= min(_BUNDLE_BYTES, left):
            yield bundle, size / left
            bundle, size, left = [], 0, left - size
