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
from imgpipe.system import comparable

# Neither can occur in a path.
_ANY_INDEX, _ANY_EXT = "\0i", "\0e"


def check_names(runner: Runner, items: list[Item], preview: str | None, *, resuming: bool) -> set[Item]:
    """When `resuming`, inputs that are the outputs of others are given back, rather than refused."""
    outputs = _Outputs(runner)
    for item in items:
        outputs.add(item)
    if preview and (owner := outputs.writer_of(preview)):
        raise UsageError(f"--preview {preview} is also an output of {owner.path}; choose another name")
    overwritten = {item: owner for item in items if (owner := outputs.writer_of(item.path))}
    for item, owner in overwritten.items():
        if not resuming or owner in overwritten:
            raise UsageError(
                f"an output of {owner.path} would overwrite the input {item.path}; choose another -o or --name"
            )
    return set(overwritten)


class _Outputs:
    """The names that a batch will write. It compares their patterns, and opens only inputs whose patterns match."""

    def __init__(self, runner: Runner) -> None:
        assert runner.job.write.target is not None
        self._runner, self._folder = runner, comparable(os.path.realpath(runner.job.write.target))
        self._options = runner.job.write._replace(target=self._folder)
        self._owners: dict[str, list[Item]] = {}
        self._real_folder = functools.cache(os.path.realpath)
        self._names_of = functools.lru_cache(maxsize=64)(self._planned_names)

    def _real(self, path: str) -> str:
        return comparable(os.path.join(self._real_folder(os.path.dirname(path)), os.path.basename(path)))

    def _planned_names(self, item: Item) -> set[str]:
        try:
            with notes.gathered(), self._runner.planned(item) as plan:
                return set(map(self._real, plan.destination.paths))
        except (ImgpipeError, OSError):  # reported when its turn comes
            return set()

    def add(self, item: Item) -> None:
        """Refuses an input that would write the same file as an earlier one."""
        pattern = comparable(self._options.path_in_folder(item, _ANY_INDEX, self._options.ext or _ANY_EXT, _ANY_INDEX))
        for other in self._owners.setdefault(pattern, []):
            is_piped = STDIN in (item.path, other.path)
            if shared := {"stdin"} if is_piped else self._names_of(item) & self._names_of(other):
                name = min(shared).removeprefix(os.path.join(comparable(os.getcwd()), ""))
                raise UsageError(
                    f"{other.path} and {item.path} would both be written to {name}\n{_remedy(item, other)}"
                )
        self._owners[pattern].append(item)

    def writer_of(self, name: str) -> Item | None:
        path = comparable(os.path.realpath(name)) if os.path.islink(name) else self._real(name)
        if not path.startswith(self._folder):
            return None
        candidates = (owner for pattern in _patterns(path) for owner in self._owners.get(pattern, ()))
        return next((owner for owner in candidates if path in self._names_of(owner)), None)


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
