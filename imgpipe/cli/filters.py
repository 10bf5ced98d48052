"""The commands that filter: each stage, run and convert."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from imgpipe import notes
from imgpipe.backends.choice import Choice, requested_device
from imgpipe.cli import options
from imgpipe.cli.report import Report
from imgpipe.errors import UsageError, naming
from imgpipe.formats import BY_NAME
from imgpipe.formats.base import STDIN, extension
from imgpipe.jobs.devices import Request, started
from imgpipe.jobs.listing import Item, list_inputs, stacked
from imgpipe.jobs.planning import Job, Plan, workload_of
from imgpipe.jobs.single import Runner
from imgpipe.pipeline.chain import click_parameters, parse_chain, refuse_bare_number, step_from_click
from imgpipe.pipeline.steps import Step
from imgpipe.stages import kinds
from imgpipe.stages.declare import Stage
from imgpipe.tasks import core_count

_CHAIN_BYTES = 1 << 24
# A stage's own --alpha has more choices, so this one goes by another name inside.
_ALPHA = (
    "--alpha input_alpha",
    kinds.choice("keep", "drop"),
    "Whether the input keeps its alpha channel. Default: keep.",
)


def stage_example(stage: Stage) -> str:
    output = "" if stage.prints else "-o out/"
    return " ".join(filter(None, (stage.name, stage.example, "photo.png", output)))


def stage_command(stage: Stage) -> click.Command:
    def callback(**values: Any) -> int:
        refuse_bare_number(stage, [path for path in values["inputs"] if not os.path.lexists(path)])
        return _run([step_from_click(stage, values)], values["inputs"], values)

    return options.Command(
        stage.name, stage.doc, stage_example(stage), callback, click_parameters(stage) + options.job_parameters()
    )


def run_command() -> click.Command:
    def callback(**values: Any) -> int:
        inputs = values["inputs"]
        if values["file"] is None:
            if not inputs:
                raise UsageError("run needs a chain, as in: imgpipe run 'blur | sobel' photo.png -o out/")
            return _run(parse_chain(inputs[0]), inputs[1:], values)
        with naming(values["file"]), open(values["file"], encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_CHAIN_BYTES + 1)
            if "\0" in text or len(text) > _CHAIN_BYTES:
                raise UsageError("is binary, UTF-16 or over 16 MB; save one stage a line as UTF-8 text")
            steps = parse_chain(text)
        return _run(steps, inputs, values)

    text = (
        "Run a chain of stages in one pass.\n\nWrite each stage as its command, with | between them. "
        "Values keep their sign and fraction from stage to stage."
    )
    _, *shared = options.job_parameters()
    own = options.section(
        "Options", [("--file", options.PATH, "Read the chain from this file, one stage a line."), _ALPHA]
    )
    params = [options.path_argument("inputs", "CHAIN [INPUT]...", -1), *own, *shared]
    return options.Command("run", text, "run 'blur --sigma 1 | sobel --magnitude' photos/ -o edges/", callback, params)


def convert_command() -> click.Command:
    def callback(**values: Any) -> int:
        return _run([], values["inputs"], values)

    text = "Write the same pixels in another format."
    return options.Command(
        "convert",
        text,
        "convert dump.bin --size 640x480 --dtype uint16 -o dump.png",
        callback,
        [*options.section("Options", [_ALPHA]), *options.job_parameters()],
    )


def _run(steps: list[Step], inputs: Sequence[str], values: Mapping[str, Any]) -> int:
    if not inputs and values["files_from"] is None and os.isatty(0):
        raise UsageError("no input; name a file or pipe one in, as in: imgpipe sobel photo.png -o out/")
    if (
        len(inputs) > 1
        and values["output"] is None
        and extension(inputs[-1]) in BY_NAME
        and not os.path.lexists(inputs[-1])
    ):
        raise UsageError(f"{inputs[-1]} does not exist; if it is the output, write -o {inputs[-1]}")
    read = options.read_options(values)
    request = Request(requested_device(values["device"]), values["codecs"] or "auto")
    if request == ("cpu", "gpu"):
        raise UsageError("--codecs gpu needs the GPU, but the device is cpu; give --device gpu, or --codecs auto")
    cores = values["jobs"] or core_count()
    with notes.gathered(strict=values["strict"]) as listing_notes:
        listing = list_inputs(inputs, read, values["files_from"], values["recursive"], values["output"])
        listing = stacked(listing.items) if values["stack"] else listing
        notes.enforce()
    write = options.write_options(values, bool(steps) and steps[-1].stage.prints).resolved(listing.batch)
    lists = tuple(options.given(values, ("file", "files_from")).values())
    job = Job(
        tuple(steps), read, write, values["out_dtype"], values["strict"], lists, values.get("input_alpha") == "drop"
    )
    report = Report(write, listing_notes, quiet=values["quiet"], as_json=values["json"], timings=values["timings"])
    if listing.batch or values["resume"] or values["shard"] or values["scheduler"]:
        return _run_batch(job, listing.items, request, cores, values, report)

    def chosen(plan: Plan) -> Choice:
        return request.choice(workload_of(plan), cores)

    runner = Runner(job)
    if values["explain"]:
        return _explain(runner, listing.items, chosen, values["preview"], report)
    outcome = runner.run(listing.items[0], lambda plan: started(chosen(plan), cores), cores, values["preview"])
    return report.single(outcome)


def _run_batch(
    job: Job, items: list[Item], request: Request, cores: int, values: Mapping[str, Any], report: Report
) -> int:
    from imgpipe.jobs.batch import Batch, BatchOptions

    if values["scheduler"] and any(item.path == STDIN for item in items):
        raise UsageError("workers cannot read stdin; name files that they can reach")
    flags = options.given(values, ("resume", "fail_fast", "shard", "scheduler", "preview"))
    batch = Batch(job, items, BatchOptions(request, cores, **flags))
    if not values["explain"]:
        with contextlib.closing(batch.run()) as outcomes:
            return report.batch(batch, outcomes)
    _explain(batch.runner, batch.items, lambda plan: batch.choice, values["preview"], report)
    click.echo(f"inputs   {len(batch.items)} to do" + f", {batch.skipped} up to date" * bool(batch.skipped))
    return 0


def _explain(
    runner: Runner, items: list[Item], chosen: Callable[[Plan], Choice], preview: str | None, report: Report
) -> int:
    from imgpipe.reports.explain import explain

    for item in items:
        with notes.gathered(strict=runner.job.strict) as found, runner.planned(item) as plan:
            notes.enforce()
            report.take_notes(item.path, found)
            if item is not items[0]:
                click.echo(
                    "".join(f"writes   {path} (from {item.path})\n" for path in plan.destination.paths), nl=False
                )
                continue
            runner.check(plan, preview)
            if (choice := chosen(plan)).forced:
                started(choice, 1)
            click.echo("\n".join(explain(runner.job, plan, choice)))
    report.show_notes(batch=len(items) > 1, inputs=len(items))
    return 0
