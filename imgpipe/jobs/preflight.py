"""Refuses a batch whose outputs would collide with each other or with inputs, before anything is written."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator

from imgpipe import notes
from imgpipe.errors import ImgpipeError, UsageError
from imgpipe.formats.base import STDIN
from imgpipe.jobs.destination import is_stream
from imgpipe.jobs.listing import Item
from imgpipe.jobs.single import Runner

# Neither can occur in a path.
_ANY_INDEX, _ANY_EXT = "\0i", "\0e"


def check_names(runner: Runner, items: list[Item], preview: str | None, *, resuming: bool) -> set[Item]:
    """Compares patterns of names, and opens only those inputs whose patterns match something.

    When `resuming`, inputs that are the outputs of others are given back, rather than refused.
    """
    options = runner.job.write
    assert options.target is not None
    real_folder = functools.cache(os.path.realpath)

    def real(path: str) -> str:
        return os.path.join(real_folder(os.path.dirname(path)), os.path.basename(path))

    @functools.lru_cache(maxsize=64)
    def outputs(item: Item) -> set[str]:
        try:
            with notes.gathered(), runner.planned(item) as plan:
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

    def writer_of(name: str) -> Item | None:
        path = os.path.realpath(name) if os.path.islink(name) else real(name)
        for pattern in _patterns(path) if path.startswith(folder) else ():
            while (owner := owners.get(pattern)) is not None:
                if path in outputs(owner):
                    return owner
                pattern += "\0"
        return None

    if preview and (owner := writer_of(preview)):
        raise UsageError(f"--preview {preview} is also an output of {owner.path}; choose another name")
    overwritten = {item: owner for item in items if (owner := writer_of(item.path))}
    for item, owner in overwritten.items():
        if not resuming or owner in overwritten:
            raise UsageError(
                f"an output of {owner.path} would overwrite the input {item.path}; choose another -o or --name"
            )
    return set(overwritten)


def idle_options(runner: Runner, items: list[Item]) -> frozenset[str] | None:
    """The kinds of note for options that have no effect on any of the inputs. None if none of them can be read."""
    idle: frozenset[str] | None = None
    for item in (item for item in items if item.path != STDIN and not is_stream(item.path)):
        with contextlib.suppress(ImgpipeError, OSError), notes.gathered() as found, runner.planned(item):
            kinds = frozenset(each.kind for each in found if each.kind.startswith(notes.IGNORED))
            idle = kinds if idle is None else idle & kinds
        if idle == frozenset():
            break
    return idle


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
