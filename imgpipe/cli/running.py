"""Turns a filtering command's steps and options into a job, and runs or explains it."""

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import click

from imgpipe.backends.choice import Choice, cuda_started, requested_device
from imgpipe.cli import options
from imgpipe.cli.report import Report
from imgpipe.formats import BY_NAME, is_folder_input
from imgpipe.formats.shared import beside
from imgpipe.formats.shared.base import STDIN, ReadOptions, extension
from imgpipe.jobs.destination import WriteOptions
from imgpipe.jobs.devices import Device, Request, started
from imgpipe.jobs.listing import Item, Listing, list_inputs, shard, stacked
from imgpipe.jobs.names import split_target
from imgpipe.jobs.outcome import Outcome
from imgpipe.jobs.preparing import Job, Prepared, workload_of
from imgpipe.jobs.safety import check_side_outputs
from imgpipe.jobs.single import Runner
from imgpipe.jobs.tables import TableFile
from imgpipe.jobs.used_psf import PsfFile
from imgpipe.machine import cuda_driver, memory
from imgpipe.machine.system import is_terminal
from imgpipe.machine.tasks import core_count
from imgpipe.messages import notes
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.steps import Step, psf_target, table_target
from imgpipe.run.executor import Executor
from imgpipe.run.timings import Timings
from imgpipe.toolkit.declare import IN_PLACE


def run_job(steps: list[Step], inputs: Sequence[str], values: Mapping[str, Any]) -> int:
    """Runs the steps on the inputs, or explains how it would, and gives the exit status.

    `values` has the command's options, as Click parsed them.
    """
    _check_inputs(inputs, values)
    read = options.read_options(values)
    request = Request(requested_device(values["device"]), values["codecs"] or "auto")
    if request == ("cpu", "gpu"):
        raise UsageError("--codecs gpu needs the GPU, but the device is cpu; give --device gpu, or --codecs auto")
    cores = values["jobs"] or core_count()
    lays_out = bool(steps) and steps[0].stage.takes_cells
    with notes.gathered(strict=values["strict"]) as listing_notes:
        listing, unreadable = _listed(inputs, read, values, lays_out=lays_out)
        if (table := table_target(steps)) == IN_PLACE:
            _note_options_for_pixels(values)
        notes.enforce()
    if table is not None and values["collect"]:
        raise UsageError("a batch gives one table anyway, which --collect cannot; leave it out")
    write = options.write_options(values, prints=bool(steps) and steps[-1].stage.prints)
    write = WriteOptions(prints=True) if table == IN_PLACE else write.resolved(listing.batch)
    lists = tuple(options.given(values, ("file", "files_from")).values())
    drops_alpha = values.get("input_alpha") == "drop"
    job = Job(
        tuple(steps),
        read,
        write,
        out_dtype=values["out_dtype"],
        strict=values["strict"],
        lists=lists,
        drops_alpha=drops_alpha,
        resumes=values["resume"],
        overwrite=values["overwrite"],
        memory=memory.size_named(values["memory"]),
        table=values["list"] if table is None else table or values["output"] or STDIN,
        saved_psf=psf_target(steps),
    )
    report = Report(write, listing_notes, quiet=values["quiet"], as_json=values["json"], timings=values["timings"])
    run = _run_batch if listing.batch or values["resume"] or values["shard"] or values["scheduler"] else _run_single
    for item in unreadable:
        report.left_out(item.path, f"{item.path}: {item.trouble}")
    with memory.limited(job.memory):
        if values["collect"] and not values["fail_fast"]:
            from imgpipe.jobs.collecting import with_good_input_first

            listing = listing._replace(items=[with_good_input_first(Runner(job), listing.items[0])])
        if values["explain"]:
            return run(job, listing.items, request, cores, values, report)
        if job.table:
            _check_table(job.table, job, values)
        check_side_outputs(job, listing.items, replace=not values["no_clobber"])
        report.psf = PsfFile(job.saved_psf, listing.items) if job.saved_psf else None
        with _table_file(job.table, job, listing, values) if job.table else contextlib.nullcontext() as report.table:
            status = run(job, listing.items, request, cores, values, report)
            for side_output in filter(None, [report.table, report.psf]):
                if written := side_output.publish():
                    report.say(f"wrote {written}")
    return status


def _check_not_one_sheet(target: str | None) -> None:
    """Refuses one output file for several inputs that were meant to be laid out together."""
    if target and extension(target) in BY_NAME and not (split_target(target)[1] or os.path.isdir(target)):
        raise UsageError(f"to lay several files out in {target}, add --stack; or give a folder, as in -o out/")


def _check_inputs(inputs: Sequence[str], values: Mapping[str, Any]) -> None:
    """Refuses a command with no input, with options that clash, or whose output seems to lack its -o."""
    if not inputs and values["files_from"] is None and is_terminal(0):
        raise UsageError("no input; name a file or pipe one in, as in: imgpipe sobel photo.png -o out/")
    if values["list"] and not values["collect"]:
        raise UsageError("--list says which input is which frame of --collect; add that, or leave it out")
    if values["overwrite"] and values["no_clobber"]:
        raise UsageError("--overwrite replaces files, and --no-clobber keeps them; give only one of them")
    may_end_in_output = len(inputs) > 1 and values["output"] is None and extension(inputs[-1]) in BY_NAME
    if may_end_in_output and not os.path.lexists(inputs[-1]):
        raise UsageError(f"{inputs[-1]} does not exist; if it is the output, write -o {inputs[-1]}")


def _note_options_for_pixels(values: Mapping[str, Any]) -> None:
    """Gives a note for each option about output pixels, since it has no effect on a table."""
    names = (flags.split()[-1][2:].replace("-", "_") for flags, _, _ in options.OUTPUT)
    for name in options.given(values, tuple(names)).keys() - {"output", "no_clobber", "overwrite"}:
        if values[name] != "csv":
            notes.ignored(f"--{name.replace('_', '-')}", "on a table, which is CSV; leave it out, or see --json")


def _listed(
    inputs: Sequence[str], read: ReadOptions, values: Mapping[str, Any], *, lays_out: bool
) -> tuple[Listing, list[Item]]:
    """Lists the inputs, and apart from them those that --collect leaves out without trying them."""
    out = values["output"] and split_target(values["output"])[0]
    listing = list_inputs(inputs, read, values["files_from"], values["recursive"], out)
    stacks = values["stack"] or values["stack_along"]
    if stacks and values["collect"]:
        raise UsageError("--stack joins the inputs, and --collect their results; give only one of them")
    if not (stacks or values["collect"]):
        if lays_out and listing.batch:
            _check_not_one_sheet(values["output"])
        return listing, []
    are_named = not any(os.path.isdir(path) and not is_folder_input(path) for path in inputs)
    readable = [item for item in listing.items if not item.trouble]
    items = readable if readable and values["collect"] and not values["fail_fast"] else listing.items
    along, collects = values["stack_along"] or "", values["collect"]
    in_cells = lays_out and not (along or collects)
    (joined,), _ = stacked(items, along, are_named=are_named, collects=collects, in_cells=in_cells)
    unreadable = [item for item in listing.items if item.trouble]
    return Listing([joined._replace(needs_all=values["fail_fast"])], batch=False), unreadable


def _check_table(path: str, job: Job, values: Mapping[str, Any]) -> None:
    """Refuses a path that cannot take a job's table or its --list."""
    if values["resume"]:
        raise UsageError("--resume would leave the finished inputs out of the table; leave it out")
    if path == STDIN and not job.gives_only_a_table and job.write.target is None:
        raise UsageError("the image and the table cannot both go to stdout; give one of them a file")
    if path != STDIN and (os.path.isdir(path) or extension(path) != "csv" or split_target(path)[1]):
        raise UsageError(f"a table goes into one CSV file, not {path}; name one, like table.csv, or give --json")


def _table_file(path: str, job: Job, listing: Listing, values: Mapping[str, Any]) -> TableFile:
    """Gives the file that takes a job's table or its --list."""
    own_items = shard(listing.items, *values["shard"]) if values["shard"] else listing.items
    if values["list"]:
        members = [Item(each) for item in own_items for each in item.paths]
        return TableFile(path, members, replace=not values["no_clobber"], names_files=True)
    # With --json, the rows are part of each input's line.
    is_wanted = not (path == STDIN and values["json"])
    names_files = listing.batch or job.gives_only_a_table
    return TableFile(path, own_items if is_wanted else [], replace=not values["no_clobber"], names_files=names_files)


def _run_single(
    job: Job, items: list[Item], request: Request, cores: int, values: Mapping[str, Any], report: Report
) -> int:
    """Runs or explains a job with one input, and gives the exit status."""

    def chosen(prepared: Prepared) -> Choice:
        return request.choice(workload_of(prepared), cores)

    def device_for(prepared: Prepared) -> Device:
        choice = chosen(prepared)
        if choice.device == "gpu" and not cuda_started():  # CuPy is imported meanwhile
            cuda_driver.start()
        return started(choice, cores)

    runner = Runner(job)
    if values["explain"]:
        return _explain(runner, items, chosen, values["preview"], cores, report)
    with report.showing_progress(gives_only_a_table=job.gives_only_a_table):
        outcome = runner.run(items[0], device_for, cores, values["preview"])
    return report.single(outcome)


def _run_batch(
    job: Job, items: list[Item], request: Request, cores: int, values: Mapping[str, Any], report: Report
) -> int:
    """Runs or explains a job as a batch, and gives the exit status."""
    from imgpipe.jobs.batch import Batch, BatchOptions

    if values["scheduler"] and any(item.path == STDIN for item in items):
        raise UsageError("workers cannot read stdin; name files that they can reach")
    flags = options.given(values, ("resume", "fail_fast", "shard", "scheduler", "preview", "explain"))
    with beside.listed_once(() if job.read.size else (item.path for item in items)):
        batch = Batch(job, items, BatchOptions(request, cores, **flags))
        if not values["explain"]:
            showing = functools.partial(report.showing_progress, gives_only_a_table=job.gives_only_a_table)
            # Forked workers would each draw a bar of their own.
            is_one_at_a_time = len(batch.items) == 1 or values["scheduler"]
            with contextlib.closing(_each_within(showing, batch.run()) if is_one_at_a_time else batch.run()) as each:
                return report.batch(batch, each)
    status = _explain(batch.runner, batch.items, lambda prepared: batch.choice, values["preview"], cores, report)
    skipped = f", {batch.skipped} up to date" if batch.skipped else ""
    click.echo(f"inputs   {len(batch.items)} to do{skipped}")
    return 1 if status else 0


def _each_within(
    context: Callable[[], contextlib.AbstractContextManager[None]], outcomes: Generator[Outcome, None, None]
) -> Generator[Outcome, None, None]:
    """Waits for each outcome inside a new context, so that a bar is gone when the outcome is reported."""
    with contextlib.closing(outcomes):
        while True:
            with context():
                outcome = next(outcomes, None)
            if outcome is None:
                return
            yield outcome


def _explain(
    runner: Runner,
    items: list[Item],
    chosen: Callable[[Prepared], Choice],
    preview: str | None,
    cores: int,
    report: Report,
) -> int:
    """Prints the plan of the first good input, and what each would write. As in a run, a bad one stops no other."""
    from imgpipe.reports.explain import explain, removals

    status, has_plan = 0, False

    def show(prepared: Prepared, timings: Timings) -> Outcome:
        notes.enforce()
        if has_plan:
            lines = [f"writes   {path} (from {prepared.item.path})" for path in prepared.destination.paths]
        else:
            runner.guard.check(prepared, preview)
            choice = chosen(prepared)
            executor = Executor(started(choice, 1).engine if choice.forced else choice.engine(), cores, timings)
            lines = list(explain(runner.job, prepared, choice, executor))
        lines += removals(runner.guard, prepared)
        click.echo("".join(f"{line}\n" for line in lines), nl=False)
        return Outcome(prepared.item)

    for item in items:
        outcome = runner.attempt(item, show)
        report.take_notes(item.path, outcome.notes)
        if outcome.status:
            click.echo(f"imgpipe: {outcome.error}", err=True)
        status, has_plan = status or outcome.status, has_plan or not outcome.status
    report.show_notes(batch=len(items) > 1, inputs=len(items))
    return status
