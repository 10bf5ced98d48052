"""Keeps a checksum of each write into a folder, so that a later run can tell what is still there."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import BinaryIO, NamedTuple

from imgpipe.graph.types import Array
from imgpipe.storage.atomic import Folder
from imgpipe.storage.checksums import checksum_of, crc32
from imgpipe.storage.files import File, files_under
from imgpipe.storage.syncing import sync


class Receipt(NamedTuple):
    """Says that `length` bytes with this CRC-32 were written at this place."""

    file: str
    """Its path within the folder, with forward slashes."""
    offset: int
    length: int
    checksum: int


class Receipts:
    """Opens files of one folder, and gathers the receipts of their writes, from any thread."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._latest: dict[tuple[str, int], Receipt] = {}

    def file(self, name: str, title: str) -> File:
        """Opens a file that exists. `title` is its name in messages."""
        return _ReceiptedFile(open(os.path.join(self.folder, name), "r+b", buffering=0), title, self, name)

    def subfolder(self, name: str, title: str) -> Folder:
        """Opens a subfolder that exists. `title` is its name in messages."""
        return _ReceiptedFolder(title, self, name)

    def add(self, file: str, offset: int, data: Array) -> None:
        """Makes the receipt for one write. It replaces that of an earlier write at the same place."""
        file = file.replace(os.sep, "/")
        self._latest[file, offset] = Receipt(file, offset, len(data), crc32(data.data))

    def taken(self) -> tuple[Receipt, ...]:
        """Hands over the receipts gathered so far, and forgets them."""
        found, self._latest = self._latest, {}
        return tuple(sorted(found.values()))

    def synced(self) -> tuple[Receipt, ...]:
        """Hands over the receipts gathered so far, once their bytes are on the disk."""
        receipts = self.taken()
        sync([os.path.join(self.folder, name) for name in dict.fromkeys(each.file for each in receipts)])
        return receipts


class _ReceiptedFile(File):
    """Writes into a file, and makes a receipt for each `write_at`."""

    def __init__(self, stream: BinaryIO, title: str, receipts: Receipts, name: str) -> None:
        super().__init__(stream, title)
        self._receipts, self._own_name = receipts, name

    def write_at(self, offset: int, data: Array) -> None:
        super().write_at(offset, data)
        self._receipts.add(self._own_name, offset, data)


class _ReceiptedFolder(Folder):
    """Writes files into a folder, and makes a receipt for each."""

    def __init__(self, title: str, receipts: Receipts, name: str) -> None:
        super().__init__(title, os.path.join(receipts.folder, name))
        self._receipts, self._own_name = receipts, name

    def put(self, name: str, data: Array) -> None:
        super().put(name, data)
        self._receipts.add(f"{self._own_name}/{name}", 0, data)


def are_intact(folder: str, receipts: Iterable[Receipt]) -> bool:
    """Reads back what these receipts cover, and says whether all of it is as it was written."""
    try:
        for name, own in itertools.groupby(receipts, attrgetter("file")):
            with open(os.path.join(folder, name), "rb") as stream:
                if not all(_matches(stream, receipt) for receipt in own):
                    return False
    except OSError:
        return False
    return True


def _matches(stream: BinaryIO, receipt: Receipt) -> bool:
    stream.seek(receipt.offset)
    return checksum_of(stream, receipt.length) == receipt.checksum


def trim_to(folder: str, receipts: Iterable[Receipt]) -> None:
    """Removes files that have no receipt, such as a half-written chunk, and truncates the others after their last."""
    ends = defaultdict[str, int](int)
    for receipt in receipts:
        ends[receipt.file] = max(ends[receipt.file], receipt.offset + receipt.length)
    for path in files_under(folder):
        if not (end := ends[os.path.relpath(path, folder).replace(os.sep, "/")]):
            os.unlink(path)
        elif os.path.getsize(path) > end:
            os.truncate(path, end)
