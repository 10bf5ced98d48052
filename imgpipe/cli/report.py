"""Tells the user what a job did."""

import contextlib
import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from imgpipe.cli import bars
from imgpipe.jobs.destination import WriteOptions
from imgpipe.jobs.listing import Item
from imgpipe.jobs.outcome import Outcome
from imgpipe.jobs.publishing import Changes
from imgpipe.jobs.tables import TableFile
from imgpipe.jobs.used_psf import PsfFile
from imgpipe.messages.errors import counted
from imgpipe.messages.notes import IGNORED, Note
from imgpipe.run.timings import ACTIVITIES, BEGAN

if TYPE_CHECKING:
    from imgpipe.jobs.batch import Batch


class Report:
    """Prints what a job did: its notes, errors, outputs and timings, in words or as JSON.

    It also passes each input's rows to the job's `table`, and its PSF to `psf`.
    """

    def __init__(self, write: WriteOptions, general: list[Note], *, quiet: bool, as_json: bool, timings: bool) -> None:
        """Starts a report. The `general` notes are about no one input."""
        self._write, self._quiet, self._json, self._timings = write, quiet, as_json, timings
        self._general = general
        # For each kind: its first text, the first input with it, and the number of inputs.
        self._notes: dict[str, tuple[str, str, int]] = {}
        self._work_began = time.perf_counter()
        self._seconds = dict.fromkeys(ACTIVITIES, 0.0)
        self._has_left_out = False
        self.table: TableFile | None = None
        self.psf: PsfFile | None = None

    def showing_progress(self, *, gives_only_a_table: bool) -> contextlib.AbstractContextManager[None]:
        """Shows a bar for the long work on one input, unless its values are printed on the terminal meanwhile."""
        prints_there = self._write.target is None and not gives_only_a_table and os.isatty(1)
        return contextlib.nullcontext() if self._quiet or prints_there or not os.isatty(2) else bars.for_one_input()

    def say(self, line: str) -> None:
        """Prints a line on stderr, except under --quiet and --json."""
        if not self._quiet and not self._json:
            click.echo(line, err=True)

    def left_out(self, path: str, error: str) -> None:
        """Names a bad input of --collect. The job goes on, and its status will be 1."""
        self._has_left_out = True
        click.echo(f"imgpipe: {error}", err=True)
        if self._json:
            self._show_json(Outcome(Item(path), 1, error))

    def take_notes(self, path: str, found: Iterable[Note]) -> None:
        """Keeps an input's notes for `show_notes`. Of each kind, only those of the first input by name are shown."""
        texts: dict[str, list[str]] = {}
        for kind, text in found:
            texts.setdefault(kind, []).append(text)
        for kind, same in texts.items():
            text, first, count = self._notes.get(kind, (". Also ".join(same), path, 0))
            self._notes[kind] = (". Also ".join(same), path, count + 1) if path < first else (text, first, count + 1)

    def show_notes(self, *, batch: bool, inputs: int = 1) -> None:
        """Prints the notes, once for each kind. An option that had an effect on any of this many `inputs` gets none."""
        for each in self._general:
            self.say(f"note: {each.text}")
        for kind, (text, first, count) in self._notes.items():
            if kind.startswith(IGNORED) and count < inputs:
                continue
            self.say(f"note: {text}" + (f" ({counted(count, 'input')}, first {first})" if batch else ""))

    def single(self, outcome: Outcome) -> int:
        """Reports the outcome of a job with one input, and gives the exit status."""
        self._take(outcome)
        self.show_notes(batch=False)
        if outcome.status:
            click.echo(f"imgpipe: {outcome.error}", err=True)
            return outcome.status
        paths = [path for path in outcome.outputs if not path.endswith(".json")] or ["stdout"]
        self._show_changes(outcome.changes)
        if not (self._write.prints and self._write.target is None):
            self.say(f"wrote {_listed(paths)} ({_described(outcome)})")
        self._show_timings(outcome.device)
        return int(self._has_left_out)

    def _show_changes(self, changes: Changes) -> None:
        """Says which other files were moved, replaced or removed to make way for the outputs."""
        if changes.moved:
            old, new = (
                [path for path in side if not path.endswith(".json")] for side in zip(*changes.moved, strict=True)
            )
            self.say(f"moved another input's {_listed(old)} to {_listed(new)}")
        if changes.replaced_unknown:
            self.say(f"replaced {_listed(list(changes.replaced_unknown))}, of unknown origin")
        if changes.removed:
            self.say(f"removed {_listed(list(changes.removed))}, which belonged to what was replaced")

    def batch(self, batch: "Batch", outcomes: Iterable[Outcome]) -> int:
        """Reports a batch's outcomes as they come, sums them up, and gives the exit status."""
        self._work_began, tally = time.perf_counter(), _Tally()
        bar = self._bar_for_files(len(batch.items))
        try:
            for outcome in outcomes:
                self._take(outcome)
                tally.add(outcome)
                if outcome.status and bar is not None:
                    bar.clear()
                if outcome.status:
                    click.echo(f"imgpipe: {outcome.error}", err=True)
                if bar is not None:
                    bar.update()
        finally:
            if bar is not None:
                bar.close()
            self.show_notes(batch=True, inputs=tally.done)
        self._show_changes(Changes(*map(tuple, tally.changes)))
        if tally.failed or not batch.runner.job.gives_only_a_table:
            self.say(tally.in_words(self._write.target, len(batch.items), batch.skipped))
        self._seconds["start device"] += batch.device_seconds
        self._show_timings(tally.device)
        return int(tally.failed > 0 or self._has_left_out)

    def _bar_for_files(self, total: int) -> Any:
        if self._quiet or self._write.target is None or total <= 1 or not os.isatty(2):
            return None
        return bars.new_bar(total=total, unit="file")

    def _take(self, outcome: Outcome) -> None:
        """Keeps an outcome's timings, notes, rows and PSF, and prints its line of JSON if that is wanted."""
        for name, seconds in outcome.seconds:
            self._seconds[name] += seconds
        self.take_notes(outcome.item.path, outcome.notes)
        for member in outcome.members:
            if member.error:
                self.left_out(member.path, member.error)
        if self.table and outcome.members:
            self.table.add_frames(outcome.members)
        elif self.table:
            self.table.add(outcome.item, outcome.table)
        if self.psf and outcome.used_psf:
            self.psf.add(outcome.item, outcome.used_psf)
        if self._json:
            self._show_json(outcome)

    def _show_json(self, outcome: Outcome) -> None:
        from imgpipe.cli.json_rows import json_line
        from imgpipe.reports.inspection import shape_facts

        facts: dict[str, object] = {"input": outcome.item.path}
        if outcome.status:
            facts["error"] = outcome.error
        if outcome.dtype is not None:
            facts |= {"outputs": outcome.outputs, **shape_facts(outcome.shape), "results": outcome.shape.results}
            facts |= {"dtype": outcome.type_name, "format": outcome.format, "device": outcome.device}
        if outcome.changes.moved:
            facts["moved"] = dict(outcome.changes.moved)
        if outcome.changes.removed:
            facts["removed"] = outcome.changes.removed
        if outcome.table is not None:
            facts["rows"] = outcome.table
        facts["notes"] = [each.text for each in (*self._general, *outcome.notes)]
        has_only_a_table = outcome.table is not None and outcome.dtype is None
        for piece in json_line(facts):
            click.echo(piece, nl=False, err=self._write.target is None and not has_only_a_table)

    def _show_timings(self, device: str) -> None:
        if self._timings:
            began, now = click.get_current_context().meta[BEGAN], time.perf_counter()
            summed = ", ".join(f"{name} {seconds:.3f}" for name, seconds in self._seconds.items())
            click.echo(
                f"timings: {now - began:.3f} s on the {device or 'cpu'}; summed over workers: {summed}", err=True
            )
            by_clock = f"start-up and listing {self._work_began - began:.3f}, workers {now - self._work_began:.3f}"
            click.echo(f"by the clock: {by_clock}", err=True)


class _Tally:
    """Counts what has become of a batch's inputs so far."""

    def __init__(self) -> None:
        self.done = self.failed = self._files = 0
        self.device = ""
        self._kinds: set[str] = set()
        self.changes: list[list[Any]] = [[] for _ in Changes._fields]

    def add(self, outcome: Outcome) -> None:
        if outcome.status:
            self.failed += 1
            return
        self.done += 1
        for so_far, more in zip(self.changes, outcome.changes, strict=True):
            so_far += more
        self._files += len(outcome.outputs)
        self.device = outcome.device
        if len(self._kinds) < 2 and outcome.dtype is not None:
            self._kinds.add(_described(outcome))

    def in_words(self, target: str | None, total: int, skipped: int) -> str:
        """Gives the line that sums up a batch of `total` inputs, besides the `skipped` ones that were up to date."""
        written = f"{counted(self._files, 'file')} in {target}" if target else "stdout"
        line = f"wrote {written} from {counted(self.done, 'input')}"
        if self._kinds:
            line += f" ({min(self._kinds)})" if len(self._kinds) == 1 else " (of several shapes or types)"
        left = total - self.done - self.failed
        others = (skipped, "up to date"), (self.failed, "failed"), (left, "not reported after the failure")
        return line + "".join(f"; {count} {words}" for count, words in others if count)


def _listed(paths: list[str]) -> str:
    """Names up to three paths, or else the first and the last."""
    return ", ".join(paths) if len(paths) <= 3 else f"{paths[0]} to {paths[-1]}"


def _described(outcome: Outcome) -> str:
    """Puts the shape, type and format of an outcome's output into words."""
    assert outcome.dtype is not None
    order = " big-endian" if outcome.dtype.byteorder == ">" else ""
    packing = f" {outcome.packing}" if outcome.packing else ""
    return f"{outcome.shape}, {outcome.type_name}{order}, {outcome.format}{packing}"
