"""Looks for cliffs on the GPU, beside CuPy and PyTorch: python -m benchmarks.sweep [FOLDER]"""

import json
import multiprocessing
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import cupy
import torch

from benchmarks import sweep_cases as cases
from benchmarks.kernel_cases import Run
from benchmarks.kernels import copy_rate, machine
from benchmarks.sweep_cases import Work
from imgpipe.machine.tasks import core_count

SEEDS = range(200)
# Of the largest pixel. Peers may sum in TF32 or float16.
OUR_ERROR, PEER_ERROR = 1e-5, 1e-2


def milliseconds(run: Run) -> float:
    """The median of up to 9 calls, or as many as fit in a tenth of a second."""
    events = [cupy.cuda.Event() for _ in range(10)]
    run()
    events[0].record()
    run()
    events[1].record()
    events[1].synchronize()
    first = cupy.cuda.get_elapsed_time(*events[:2])
    if first > 25:
        return float(first)
    events = events[: int(100 / first) + 1]
    run()
    for event in events:
        run()
        event.record()
    events[-1].synchronize()
    return statistics.median(map(cupy.cuda.get_elapsed_time, events, events[1:]))


def measured(work: Work, with_peers: bool, timed: bool = True) -> dict[str, Any]:
    image, timer = work.image(), milliseconds if timed else lambda run: 0
    torch.backends.cudnn.benchmark = timed and bool(work.outputs)
    with tempfile.TemporaryDirectory() as folder:
        ours = work.ours(image, folder)
    result, peers = ours(), work.peers(image) if with_peers else {}
    work.check(image, result, OUR_ERROR)
    for peer in peers.values():
        work.check(image, peer(), PEER_ERROR)
    facts = {"ms": timer(ours), "bytes": image.nbytes + result.nbytes, "is_layer": bool(work.outputs)}
    facts["peers"] = {name: timer(peer) for name, peer in peers.items()}
    cupy.fft.config.get_plan_cache().clear()
    if not timed or cupy.get_default_memory_pool().total_bytes() > 20 << 30:
        cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()
    return facts


def main(folder: str = "benchmarks/results") -> None:
    named, seeded, ladders = list(cases.named()), list(map(cases.seeded, SEEDS)), cases.ladders()
    everything = [(work, True) for work in named + seeded] + [(w, False) for each in ladders.values() for w in each]
    # Compiling takes most of the time, so several processes fill the cache first.
    with multiprocessing.get_context("spawn").Pool(min(core_count(), 14)) as pool:
        pool.starmap(measured, [(*each, False) for each in everything], 2)
    results = {
        "machine": machine(),
        "copy_rate": copy_rate(),
        "named": {str(work): measured(work, True) for work in named},
        "seeded": {str(work): measured(work, True) for work in seeded},
        "ladders": {name: {w.size: measured(w, False)["ms"] for w in each} for name, each in ladders.items()},
    }
    Path(folder, "sweep.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
