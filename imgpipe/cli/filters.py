"""The commands that filter: each stage, run and convert."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import click

from imgpipe.backends.choice import Choice, choose, requested_device
from imgpipe.cli import options
from imgpipe.cli.report import Report
from imgpipe.errors import UsageError, naming
from imgpipe.io.destination import Item
from imgpipe.io.inputs import STDIN
from imgpipe.jobs.listing import list_inputs
from imgpipe.jobs.single import Job, Plan, Runner
from imgpipe.parallel import core_count
from imgpipe.pipeline.chain import click_parameters, parse_chain, step_from_click
from imgpipe.pipeline.steps import Step
from imgpipe.stages.declare import Stage

_CHAIN_BYTES = 1 << 24
# A stream of frames is judged as if it ran for a few seconds.
_JUDGED_FRAMES = 250


def stage_example(stage: Stage) -> str:
    output = "" if stage.prints else "-o out/"
    return " ".join(filter(None, (stage.name, stage.example, "photo.png", output)))


def stage_command(stage: Stage) -> click.Command:
    def callback(**values: Any) -> int:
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
            first, *rest = parse_chain(text)
        return _run([first._replace(files=(*first.files, values["file"])), *rest], inputs, values)

    text = (
        "Run a chain of stages in one pass.\n\nWrite each stage as its command, with | between them. "
        "Values keep their sign and fraction from stage to stage."
    )
    _, *shared = options.job_parameters()
    own = options.section("Options", [("--file", options.PATH, "Read the chain from this file, one stage a line.")])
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
        options.job_parameters(),
    )


def _run(steps: list[Step], inputs: Sequence[str], values: Mapping[str, Any]) -> int:
    if not inputs and values["files_from"] is None and os.isatty(0):
        raise UsageError("no input; name a file or pipe one in, as in: imgpipe sobel photo.png -o out/")
    read, device, cores = (
        options.read_options(values),
        requested_device(values["device"]),
        values["jobs"] or core_count(),
    )
    listing = list_inputs(
        inputs, values["files_from"], values["recursive"], read.raw.size is not None, values["output"]
    )
    write = options.write_options(values, bool(steps) and steps[-1].stage.prints).resolved(listing.batch)
    job = Job(tuple(steps), read, write, values["out_dtype"])
    report = Report(write, values["quiet"], values["json"], values["timings"])
    if listing.passed_over:
        report.say(
            f"passed over {listing.passed_over} files that are not {'raw' if read.raw.size else 'pictures or arrays'}"
        )
    if listing.batch or values["resume"] or values["shard"] or values["scheduler"]:
        return _run_batch(job, listing.items, device, cores, values, report)

    def chosen(plan: Plan) -> Choice:
        root = plan.composed.root
        endless = not read.raw.frames and root.shape.frames > 1 << 32
        return choose(device, root, cores, scale=_JUDGED_FRAMES / root.shape.frames if endless else 1)

    runner = Runner(job)
    if values["explain"]:
        with runner.planned(listing.items[0]) as plan:
            _explain(runner, plan, chosen(plan), values["preview"])
        return 0
    return report.single(runner.run(listing.items[0], lambda plan: chosen(plan).backend(), cores, values["preview"]))


def _explain(runner: Runner, plan: Plan, choice: Choice, preview: str | None) -> None:
    from imgpipe.jobs.explain import explain

    runner.check(plan, preview)
    if choice.forced:
        choice.backend()
    click.echo("\n".join(explain(runner.job, plan, choice)))


def _run_batch(job: Job, items: list[Item], device: str, cores: int, values: Mapping[str, Any], report: Report) -> int:
    from imgpipe.jobs.batch import Batch, BatchOptions

    if values["scheduler"] and any(item.path == STDIN for item in items):
        raise UsageError("workers cannot read stdin; name files that they can reach")
    batch = Batch(job, items, BatchOptions(device, cores, *(values[name] for name in BatchOptions._fields[2:])))
    if not values["explain"]:
        with contextlib.closing(batch.run()) as outcomes:
            return report.batch(outcomes, len(batch.items), batch.skipped)
    for index, item in enumerate(batch.items):
        with batch.runner.planned(item) as plan:
            if not index:
                _explain(batch.runner, plan, batch.choice, values["preview"])
            else:
                click.echo(
                    "".join(f"writes   {path} (from {item.path})\n" for path in plan.destination.paths), nl=False
                )
    click.echo(f"inputs   {len(batch.items)} to do" + f", {batch.skipped} up to date" * bool(batch.skipped))
    return 0
