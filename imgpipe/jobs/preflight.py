"""Refuses a batch whose outputs would collide with each other or with inputs, before anything is written."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator

from imgpipe.formats.raw import sidecar
from imgpipe.formats.shared.base import STDIN
from imgpipe.jobs import names
from imgpipe.jobs.clashes import RealNames, folders_around
from imgpipe.jobs.destination import Destination, WriteOptions, is_stream
from imgpipe.jobs.listing import Item
from imgpipe.jobs.safety import NotOurs
from imgpipe.jobs.single import Runner
from imgpipe.machine.system import comparable
from imgpipe.messages import notes
from imgpipe.messages.errors import ImgpipeError, UsageError
from imgpipe.storage.files import entries_in

# In the pattern of a name, these stand for any number and any extension. They cannot occur in a path.
_ANY_NUMBER, _ANY_EXT = "\0i", "\0e"
# Listing this many names takes about as long as opening one input.
NAMES_AN_INPUT = 500
_NUMBER_AMONG_DIGITS = re.compile(rf"(?<!\d)\d*{_ANY_NUMBER}(?:\d|{_ANY_NUMBER})*")


def check_names(runner: Runner, items: list[Item], preview: str | None, *, resuming: bool) -> dict[Item, Item]:
    """Refuses clashing names, and finds the inputs that are outputs of other inputs, each with that other input.

    The record has to show that they are outputs, unless the job is `resuming`.
    """
    is_fresh, outputs = runner.guard.is_fresh, _Outputs(runner)
    earlier = {} if is_fresh else _recorded_outputs(runner, items)
    items = [item for item in items if item not in earlier]
    for item in items:
        outputs.add(item)
    outputs.follow_links(items)
    for title, path in runner.job.side_outputs(preview):
        if path != STDIN and (owner := outputs.writer_of(path)):
            raise UsageError(f"{title} is also an output of {owner.path}; choose another name")
        if path != STDIN and (owner := outputs.writer_around(path)):
            raise UsageError(f"{title} would lie inside an output of {owner.path}; choose another name")
    at_risk = (item for item in items if not (is_fresh and os.access(item.path, os.F_OK)))
    overwritten = {item: owner for item in at_risk if (owner := outputs.writer_of(item.path))}
    for item, owner in overwritten.items():
        if not resuming or owner in overwritten:
            raise UsageError(
                f"an output of {owner.path} would overwrite the input {item.path}; choose another -o or --name"
            )
    return earlier | overwritten


def _recorded_outputs(runner: Runner, items: list[Item]) -> dict[Item, Item]:
    """Finds the inputs that an earlier run wrote and that this one would write again, each with its own input."""
    target, real_folder = runner.job.write.target or "", functools.cache(os.path.realpath)
    around = os.path.join(real_folder(target), "")
    inside = [item for item in items if f"{real_folder(os.path.dirname(item.path))}{os.sep}".startswith(around)]
    outputs = _Outputs(runner)
    for item in items if inside else ():
        outputs.register(item)
    owners = ((item, outputs.other_writer_of(item)) for item in inside)
    return {item: owner for item, owner in owners if owner and runner.guard.is_result(item.path, owner)}


class _Outputs:
    """Knows the names that a batch will write. It compares their patterns, and opens only inputs that match."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._options, self._real = runner, runner.job.write, RealNames()
        self._numbers_a_name = names.count_numbers(self._options.template or "")
        self._templates = {template := self._options.template or ""}
        if self._options.has_usual_names:
            self._templates.add(names.not_raw(template, is_numbered=True))
        self._options_in = functools.cache(self._find_options)
        self._lineage = functools.cache(lambda folder: (folder, *folders_around(folder)))
        self._folders: set[str] = set()
        self._by_pattern: dict[str, list[Item]] = {}
        self._opened: set[Item] = set()
        self._writers: dict[str, Item] = {}
        """The input behind each real name, among those that have been opened."""

    def _find_options(self, subfolder: str) -> list[WriteOptions]:
        """Gives the options for each template, with the real path of this subfolder as their target."""
        self._folders.add(folder := comparable(os.path.realpath(os.path.join(self._options.target or "", subfolder))))
        return [self._options._replace(target=folder, template=template) for template in self._templates]

    def add(self, item: Item) -> None:
        """Registers an input, and refuses it if it would write the same file as an earlier one."""
        for alike in (each for each in self.register(item) if len(each) > 1):
            if STDIN in (item.path, alike[0].path):
                raise _clash(item, alike[0], "stdin")
            self._open(alike[0])
            if item in self._opened and (own := self._names_written_by(item)):  # it was named twice
                raise _clash(item, item, own[0])
            self._open(item)

    def register(self, item: Item) -> list[list[Item]]:
        """Files an input under the pattern of each name that it may get, and gives all that are filed there."""
        alike, plain = [], Item(item.path)
        for options in self._options_in(item.subfolder):
            path = options.path_in_folder(plain, _ANY_NUMBER, options.ext or _ANY_EXT, _ANY_NUMBER)
            alike.append(self._by_pattern.setdefault(_plainest(comparable(path)), []))
            alike[-1].append(item)
        return alike

    def other_writer_of(self, item: Item) -> Item | None:
        """Finds another input that has this one among its outputs, whether or not their names clash."""
        name = self._real.of(item.path)
        others = _readable_again(self._candidates(name))
        return next((other for other in others if other != item and name in self._names_written_by(other)), None)

    def follow_links(self, items: list[Item]) -> None:
        """Opens the inputs whose outputs are links, or are linked to, since those may be one file.

        If the folders are so full that looking for links would take longer, it opens all.
        """
        has_subfolders = bool(os.path.dirname(self._options.template or ""))
        entries = (entry for folder in self._folders for entry in entries_in(folder, with_subfolders=has_subfolders))
        for count, entry in enumerate(entries):
            if count > NAMES_AN_INPUT * len(items):
                for item in _readable_again(items):
                    self._open(item)
                return
            if not entry.is_symlink():
                continue
            link = entry.path
            if os.path.isdir(link) and has_subfolders:  # any output may lie behind it
                owners = [item for alike in self._by_pattern.values() for item in alike]
            else:
                owners = self._candidates(comparable(link))
            for item in (*owners, *self._candidates(self._real.of(link))) if owners else ():
                self._open(item)

    def writer_of(self, path: str) -> Item | None:
        """Finds the input that has this file among its outputs."""
        name = self._real.of(path)
        for item in self._candidates(name):
            self._open(item)
        return self._writers.get(name)

    def writer_around(self, path: str) -> Item | None:
        """Finds the input with an output, such as a Zarr, in which this file would lie."""
        return next(filter(None, map(self.writer_of, folders_around(self._real.of(path)))), None)

    def _candidates(self, name: str) -> list[Item]:
        """Lists the inputs whose patterns match a real name, and which may therefore write that file."""
        if self._folders.isdisjoint(self._lineage(os.path.dirname(name))):
            return []
        patterns = _patterns(name, self._numbers_a_name)
        return [item for pattern in patterns for item in self._by_pattern.get(_plainest(pattern), ())]

    def _open(self, item: Item) -> None:
        """Learns the names that an input will write, and refuses any that is another's."""
        if item not in self._opened and item.path != STDIN:
            self._opened.add(item)
            for name in self._names_written_by(item):
                if (other := self._writers.setdefault(name, item)) != item:
                    raise _clash(item, other, name)

    def _names_written_by(self, item: Item) -> list[str]:
        """Opens an input, and lists the real names of the files that it would write. A bad input has none."""
        try:
            with notes.gathered(), self._runner.prepared(item) as prepared:
                return list(map(self._real.of, self._runner.guard.paths_written(prepared)))
        except (ImgpipeError, OSError):  # reported when its turn comes
            return []


def refusals(runner: Runner, items: list[Item]) -> list[str]:
    """Gives the refusal of the first input, if any, whose outputs would replace what is not that input's result.

    Opening every input would take too long, so each is expected to be named like the first with its extension.
    One that is named otherwise is refused in its turn.
    """
    paths_by_kind: dict[str, Callable[[Item], list[str]]] = {}
    for item in _readable_again(items):
        kind, record = os.path.splitext(item.file)[1], runner.guard.record_for(item)
        if paths_of := paths_by_kind.get(kind):
            entries = (record.entry_of(path) for path in paths_of(item) if os.path.exists(path))
            if all(entry and entry.origin.is_same(record.origins.of(item.path)) for entry in entries):
                continue
        try:
            with notes.gathered(), runner.prepared(item) as prepared:
                paths_by_kind[kind] = _named_like(prepared.destination, runner.job.write)
                runner.guard.check(prepared, None)
        except NotOurs as refusal:
            return [str(refusal)]
        except Exception:  # reported when its turn comes
            continue
    return []


def _named_like(model: Destination, write: WriteOptions) -> Callable[[Item], list[str]]:
    """Gives a function that lists an input's outputs, or its first frame's, if its result is of the `model`'s kind."""
    options, ext = write._replace(template=model.template), os.path.splitext(model.paths[0])[1][1:]
    frames = max(len(model.of_frames), 1)
    return lambda item: [options.path_in_folder(item, index, ext, 0, frames) for index in range(len(model.pieces))]


def idle_options(runner: Runner, items: list[Item]) -> frozenset[str] | None:
    """Gives the kinds of note for options that have no effect on any input, or None if no input can be read."""
    idle: frozenset[str] | None = None
    for item in _readable_again(items):
        with contextlib.suppress(ImgpipeError, OSError), notes.gathered() as noted, runner.prepared(item):
            kinds = frozenset(each.kind for each in noted if each.kind.startswith(notes.IGNORED))
            idle = kinds if idle is None else idle & kinds
        if idle == frozenset():
            break
    return idle


def _readable_again(items: list[Item]) -> Iterator[Item]:
    """Yields the inputs that may be opened for a look before their turn. A pipe can be read only once."""
    return (item for item in items if item.path != STDIN and not is_stream(item.path))


def _clash(item: Item, other: Item, path: str) -> UsageError:
    if os.path.basename(item.path) != os.path.basename(other.path):
        remedy = "keep them apart with --name '{name}.{ext}', or --name '{name}_filter.{index}.{ext}'"
    else:
        remedy = (
            "name each input once, or keep them apart with --name '{parent}_{stem}.{ext}', "
            "or name their common folder with --recursive, which keeps the tree"
        )
    name = path.removeprefix(os.path.join(comparable(os.getcwd()), ""))
    return UsageError(f"{other.path} and {item.path} would both be written to {name}\n{remedy}")


def _plainest(pattern: str) -> str:
    """Gives patterns that may stand for the same name one form.

    Frame 100 of "a" has the name of frame 00 of "a1". An extension may start with "ome.", and a sidecar adds its own.
    Only an input's header tells whether its usual name has a number.
    """
    pattern = _NUMBER_AMONG_DIGITS.sub(_ANY_NUMBER, pattern).replace(f"_filter.{_ANY_NUMBER}.", ".")
    return pattern.replace(".ome.", ".").replace(sidecar.SUFFIX, "")


def _patterns(path: str, most_numbers: int) -> Iterator[str]:
    """Yields the patterns that a name may have come from, with up to `most_numbers` of its numbers left open."""
    stem, dot_ext = os.path.splitext(path.removesuffix(sidecar.SUFFIX))
    for form in (path, f"{stem}.{_ANY_EXT}") if dot_ext else (path,):
        pieces = re.split(r"(\d+)", form)
        for count in range(most_numbers + 1):
            for chosen in itertools.combinations(range(1, len(pieces), 2), count):
                yield "".join(_ANY_NUMBER if index in chosen else piece for index, piece in enumerate(pieces))
