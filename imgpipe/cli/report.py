"""Tells the user what a job did."""

import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from imgpipe.jobs import names
from imgpipe.jobs.destination import WriteOptions
from imgpipe.jobs.single import Outcome
from imgpipe.notes import IGNORED, Note
from imgpipe.streaming.timings import PHASES

if TYPE_CHECKING:
    from imgpipe.jobs.batch import Batch

# The key, in the meta of Click's context, of the time at which the run began.
BEGAN = "imgpipe.began"


class Report:
    def __init__(self, write: WriteOptions, general: list[Note], *, quiet: bool, as_json: bool, timings: bool) -> None:
        """The `general` notes are about no one input."""
        self._write, self._quiet, self._json, self._timings = write, quiet, as_json, timings
        self._general = general
        # For each kind: its first text, the first input with it, and the number of inputs.
        self._notes: dict[str, tuple[str, str, int]] = {}
        self._work_began = time.perf_counter()
        self._phases = dict.fromkeys(PHASES, 0.0)

    def say(self, line: str) -> None:
        if not self._quiet and not self._json:
            click.echo(line, err=True)

    def take_notes(self, path: str, found: Iterable[Note]) -> None:
        texts: dict[str, list[str]] = {}
        for kind, text in found:
            texts.setdefault(kind, []).append(text)
        for kind, same in texts.items():
            text, first, count = self._notes.get(kind, (". Also ".join(same), path, 0))
            self._notes[kind] = (". Also ".join(same), path, count + 1) if path < first else (text, first, count + 1)

    def show_notes(self, *, batch: bool, inputs: int = 1) -> None:
        """An option that had an effect on any of so many inputs gets no note."""
        for each in self._general:
            self.say(f"note: {each.text}")
        for kind, (text, first, count) in self._notes.items():
            if kind.startswith(IGNORED) and count < inputs:
                continue
            self.say(f"note: {text}" + (f" ({_counted(count, 'input')}, first {first})" if batch else ""))

    def single(self, outcome: Outcome) -> int:
        self._take(outcome)
        self.show_notes(batch=False)
        if outcome.status:
            click.echo(f"imgpipe: {outcome.error}", err=True)
            return outcome.status
        paths = [path for path in outcome.outputs if not path.endswith(".json")] or ["stdout"]
        if outcome.replaced and self._write.template == names.SINGLE and outcome.replaced[0] in paths:
            self.say(
                f"replaced {_listed(list(outcome.replaced))}; to keep each input's outputs, add --name '{names.BATCH}'"
            )
        if not (self._write.prints and self._write.target is None):
            self.say(f"wrote {_listed(paths)} ({_described(outcome)})")
        self._show_timings(outcome.device)
        return 0

    def batch(self, batch: "Batch", outcomes: Iterable[Outcome]) -> int:
        self._work_began, total, bar = time.perf_counter(), len(batch.items), None
        if os.isatty(2) and not self._quiet and self._write.target is not None:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # its thread would not survive a fork
            bar = tqdm(total=total, unit="file", leave=False)
        done = failed = files = 0
        kinds: set[str] = set()
        device = ""
        try:
            for outcome in outcomes:
                self._take(outcome)
                if outcome.status:
                    failed += 1
                    if bar is not None:
                        bar.clear()
                    click.echo(f"imgpipe: {outcome.error}", err=True)
                else:
                    done, files, device = done + 1, files + len(outcome.outputs), outcome.device
                    kinds.add(_described(outcome) if len(kinds) < 2 else "")
                if bar is not None:
                    bar.update()
        finally:
            if bar is not None:
                bar.close()
            self.show_notes(batch=True, inputs=done)
        written = f"{_counted(files, 'file')} in {self._write.target}" if self._write.target else "stdout"
        kind = f" ({kinds.pop()})" if len(kinds) == 1 else " (of several shapes or types)" * bool(kinds)
        others = (
            (batch.skipped, "up to date"),
            (failed, "failed"),
            (total - done - failed, "not reported after the failure"),
        )
        self.say(
            f"wrote {written} from {_counted(done, 'input')}{kind}"
            + "".join(f"; {n} {word}" for n, word in others if n)
        )
        self._phases["start device"] += batch.device_seconds
        self._show_timings(device)
        return int(failed > 0)

    def _take(self, outcome: Outcome) -> None:
        for name, seconds in outcome.seconds:
            self._phases[name] += seconds
        self.take_notes(outcome.item.path, outcome.notes)
        if not self._json:
            return
        import json

        from imgpipe.reports.inspection import shape_facts

        facts: dict[str, object] = {"input": outcome.item.path}
        if outcome.status or outcome.dtype is None:
            facts["error"] = outcome.error
        else:
            facts |= {"outputs": outcome.outputs, **shape_facts(outcome.shape), "results": outcome.shape.results}
            facts |= {"dtype": outcome.type_name, "format": outcome.format, "device": outcome.device}
        facts["notes"] = [each.text for each in (*self._general, *outcome.notes)]
        click.echo(json.dumps(facts), err=self._write.target is None)

    def _show_timings(self, device: str) -> None:
        if self._timings:
            began, now = click.get_current_context().meta[BEGAN], time.perf_counter()
            phases = ", ".join(f"{name} {seconds:.3f}" for name, seconds in self._phases.items())
            click.echo(
                f"timings: {now - began:.3f} s on the {device or 'cpu'}; summed over workers: {phases}", err=True
            )
            parts = f"start-up and listing {self._work_began - began:.3f}, workers {now - self._work_began:.3f}"
            click.echo(f"by the clock: {parts}", err=True)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _listed(paths: list[str]) -> str:
    return ", ".join(paths) if len(paths) <= 3 else f"{paths[0]} to {paths[-1]}"


def _described(outcome: Outcome) -> str:
    assert outcome.dtype is not None
    order = " big-endian" * (outcome.dtype.byteorder == ">")
    return (
        f"{outcome.shape}, {outcome.type_name}{order}, {outcome.format}{f' {outcome.packing}' * bool(outcome.packing)}"
    )
