"""Refuses a batch whose outputs would collide with each other or with inputs, before anything is written."""

import functools
import os
import re
from collections.abc import Iterator

from imgpipe.errors import ImgpipeError, UsageError
from imgpipe.io.destination import Item
from imgpipe.io.inputs import STDIN
from imgpipe.jobs.single import Runner

# Neither can occur in a path.
_ANY_INDEX, _ANY_EXT = "\0i", "\0e"


def check_names(runner: Runner, items: list[Item]) -> None:
    """Compares patterns of names, and opens only those inputs whose patterns match something."""
    options = runner.job.write
    if options.target is None:
        return
    real_folder = functools.cache(os.path.realpath)

    def real(path: str) -> str:
        return os.path.join(real_folder(os.path.dirname(path)), os.path.basename(path))

    @functools.lru_cache(maxsize=64)
    def outputs(item: Item) -> set[str]:
        try:
            with runner.planned(item) as plan:
                return set(map(real, plan.destination.paths))
        except (ImgpipeError, OSError):  # reported when its turn comes
            return set()

    folder = os.path.realpath(options.target)
    in_real_folder = options._replace(target=folder)
    owners: dict[str, Item] = {}
    for item in items:
        pattern = in_real_folder.path_in_folder(item, _ANY_INDEX, options.ext or _ANY_EXT)
        while (other := owners.setdefault(pattern, item)) is not item:
            if shared := {"stdin"} if STDIN in (item.path, other.path) else outputs(item) & outputs(other):
                raise UsageError(
                    f"{other.path} and {item.path} would both be written to {os.path.relpath(min(shared))}\n"
                    f"{_remedy(item, other)}"
                )
            pattern += "\0"
    for item in items:
        path = os.path.realpath(item.path) if os.path.islink(item.path) else real(item.path)
        for pattern in _patterns(path) if path.startswith(folder) else ():
            while (owner := owners.get(pattern)) is not None:
                if path in outputs(owner):
                    raise UsageError(
                        f"an output of {owner.path} would overwrite the input {item.path}; choose another -o or --name"
                    )
                pattern += "\0"


def _remedy(item: Item, other: Item) -> str:
    if os.path.basename(item.path) != os.path.basename(other.path):
        return "keep them apart with --name '{name}_filter.{index}.{ext}'"
    return "name each input once, or name their common folder with --recursive, which keeps the tree"


def _patterns(path: str) -> Iterator[str]:
    stem, dot_ext = os.path.splitext(path)
    for form in (path, f"{stem}.{_ANY_EXT}") if dot_ext else (path,):
        yield form
        for digits in re.finditer(r"\d+", form):
            yield from (form[:start] + _ANY_INDEX + form[digits.end() :] for start in range(*digits.span()))
