"""Refuses outputs that would be one file, or of which one would lie inside another."""

import functools
import os
from collections.abc import Iterator, Sequence

from imgpipe.machine.system import comparable, is_plain_name
from imgpipe.messages.errors import UsageError

# Where the system has this link, it leads to the file into which the shell sends stdout.
STDOUT = "/dev/stdout"


class RealNames:
    """Gives all the names of one file the same form. Each folder is looked up once, since outputs may be many."""

    def __init__(self) -> None:
        self._real_folder = functools.cache(os.path.realpath)

    def of(self, path: str) -> str:
        """Gives the name of the file that writing to `path` would replace."""
        if os.path.islink(path):
            return comparable(os.path.realpath(path))
        folder, name = os.path.split(path)
        return comparable(os.path.join(self._real_folder(folder), name))


def folders_around(path: str) -> Iterator[str]:
    """Yields the folders in which an absolute path lies, from the innermost."""
    while (folder := os.path.dirname(path)) != path:
        yield (path := folder)


def _are_plainly_apart(paths: list[str]) -> bool:
    """Tells whether these are different names in one folder, and no links, as the outputs of most inputs are."""
    folders, names = zip(*map(os.path.split, paths), strict=True)
    is_plain = len(set(folders)) == 1 and all(map(is_plain_name, names))
    return is_plain and len(set(map(comparable, names))) == len(names) and not any(map(os.path.islink, paths))


def refuse_clashes(outputs: Sequence[tuple[str, str]]) -> None:
    """Refuses outputs that are one file, or lie in one another. Each is its title in messages, and its path."""
    if not outputs or _are_plainly_apart([path for _, path in outputs]):
        return
    real_names, titles = RealNames(), dict[str, str]()
    for title, path in outputs:
        if (name := real_names.of(path)) in titles and name != os.devnull:
            raise UsageError(f"{title} is also an output, the same file as {titles[name]}; choose another name")
        titles[name] = title
    for name, title in titles.items():
        if folder := next((each for each in folders_around(name) if each in titles), None):
            raise UsageError(f"{title} would lie inside {titles[folder]}; choose another name")
