"""Times a case in each way that users call it, beside the quickest peer that gives the same result."""

import contextlib
import functools
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.survey.cases import Case
from benchmarks.survey.peers import Peer, peers
from benchmarks.survey.timing import Row, command, file_floor, files_in, memory_floor, on_all_cores, seconds
from imgpipe.machine.tasks import core_count
from imgpipe.toolkit.declare import IN_PLACE

SMALL_FILE_VALUES = 400 * 400
# A GPU's arrays are so many times larger, or launching would be all that is timed.
GPU_SCALE = 16
SAMPLE_SIDES = {"cpu": 144, "gpu": 768}
# A peer that would take so long, and so many times as long as we do, gets the time of a sample, scaled up.
LONG_SECONDS, HOPELESS = 0.1, 5


class Trial:
    """A case on an input of some size, with our result and the peers that agree with it."""

    def __init__(self, case: Case, shape: tuple[int, ...], device: str = "cpu") -> None:
        self.case, self.device, self.differing = case, device, []
        self.values = case.input(shape)
        self.chain = case.chain_for(self.values)
        self.ours = functools.partial(case.pipeline(self.chain), device="cpu")
        self.wait: Callable[[], Any] = lambda: None
        if device == "gpu":
            import cupy

            self.values, self.ours = cupy.asarray(self.values), case.pipeline(self.chain)
            self.wait = cupy.cuda.Device().synchronize
        self.result = self.ours(self.values)

    def agreeing(self, left_out: Container[str] = ()) -> Iterator[Peer]:
        for peer in peers(self.case, self.chain, self.result.dtype, self.device):
            if peer.name in left_out:
                continue
            try:
                pieces = peer(self.values)
            except Exception:  # each library refuses types and sizes in a way of its own
                continue
            if peer.agrees(pieces, self.result):
                yield peer
            else:
                self.differing.append(peer.name)

    def seconds(self, call: Callable[[Any], Any]) -> float:
        return seconds(lambda: call(self.values), self.wait)

    def row(self, way: str, ours: float, floor: float, time_peer: Callable[[Peer], float]) -> Row:
        guesses = {name: each * self.values.size for name, each in _seconds_a_value(self.case, self.device).items()}
        hopeless = {name: guess for name, guess in guesses.items() if guess > max(LONG_SECONDS, HOPELESS * ours)}
        times = [(time_peer(peer), peer.name) for peer in self.agreeing(left_out=hopeless)]
        best = min(times or [(guess, f"{name}, scaled") for name, guess in hopeless.items()], default=())
        return Row(str(self.case), way, core_count(), ours, floor, *best)._replace(differing=tuple(self.differing))

    def arguments(self, source: str, target: str) -> str:
        layout = f"--layout {self.case.layout}" if self.case.named_layout else ""
        return f"run {shlex.quote(self.chain)} {source} {layout} -o {target} --device cpu"


@functools.cache
def _seconds_a_value(case: Case, device: str) -> dict[str, float]:
    """Times each peer on a sample."""
    sample = Trial(case, case.sample_shape(SAMPLE_SIDES[device]), device)
    return {peer.name: sample.seconds(peer) / sample.values.size for peer in sample.agreeing()}


def host_array(case: Case, values: float) -> Row:
    trial = Trial(case, case.shape(values))
    floor = memory_floor(trial.values.nbytes + trial.result.nbytes)
    return trial.row("host", trial.seconds(trial.ours), floor, trial.seconds)


def gpu_array(case: Case, values: float) -> Row:
    import cupy

    trial = Trial(case, case.shape(GPU_SCALE * values), "gpu")
    source, target = cupy.empty((2, (trial.values.nbytes + trial.result.nbytes) // 32 * 16), np.uint8)
    floor = seconds(lambda: target.data.copy_from_device_async(source.data, source.nbytes), trial.wait)
    return trial.row("gpu", trial.seconds(trial.ours), floor, trial.seconds)


def _save(pieces: list[Any], path: str) -> None:
    with open(path, "wb") as file:
        for piece in pieces:
            np.save(file, piece)


def _check_output(trial: Trial, path: Path) -> None:
    """The peers are checked against the result in Python, so the command's output has to be that too."""
    if trial.case.stage.table == IN_PLACE:
        return
    if not np.allclose(np.load(path).squeeze(), trial.result.squeeze(), 1e-4, equal_nan=True):
        trial.differing.append("Python")


def _on_files(way: str, trial: Trial, count: int) -> Row:
    shutil.rmtree("in", ignore_errors=True)
    os.mkdir("in")
    for index in range(count):
        np.save(f"in/{index}.npy", trial.values)
    source = "in" if count > 1 else "in/0.npy"

    def into_new_folder(work: Callable[[], Any]) -> float:
        return seconds(lambda: (shutil.rmtree("out", ignore_errors=True), os.mkdir("out"), work()))

    def time_peer(peer: Peer) -> float:
        one = lambda index: _save(peer(np.load(f"in/{index}.npy")), f"out/{index}.npy")  # noqa: E731
        return into_new_folder(lambda: on_all_cores(one, range(count)))

    target = "out/table.csv" if trial.case.stage.table == IN_PLACE else "out/ --format npy"
    ours = into_new_folder(lambda: command(trial.arguments(source, target)))
    _check_output(trial, files_in("out")[-1])
    return trial.row(way, ours, file_floor(source, "out"), time_peer)


def large_file(case: Case, values: float) -> Row:
    return _on_files("file", Trial(case, case.shape(values)), 1)


def small_files(case: Case, values: float) -> Row:
    return _on_files("folder", Trial(case, case.shape(SMALL_FILE_VALUES)), max(round(values / SMALL_FILE_VALUES), 2))


@contextlib.contextmanager
def _between_pipes(source: str, target: str) -> Iterator[None]:
    """Makes stdin a pipe from one file, and stdout a pipe to another."""
    sys.stdout.flush()
    own = os.dup(0), os.dup(1)
    with (
        open(target, "wb") as sink,
        subprocess.Popen(["cat", source], stdout=subprocess.PIPE) as before,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=sink) as after,
    ):
        os.dup2(before.stdout.fileno(), 0)
        os.dup2(after.stdin.fileno(), 1)
        try:
            yield
        finally:
            for number, saved in enumerate(own):
                os.dup2(saved, number)
                os.close(saved)


def pipe(case: Case, values: float) -> Row:
    trial = Trial(case, case.shape(values))
    np.save("in.npy", trial.values)
    header = os.path.getsize("in.npy") - trial.values.nbytes

    def piped(work: Callable[[], Any]) -> float:
        return seconds(_between_pipes("in.npy", "piped")(work))

    def script(compute: Callable[[np.ndarray], list[Any]]) -> None:
        with open(0, "rb", closefd=False) as stdin, open(1, "wb", closefd=False) as stdout:
            stdin.read(header)
            stdin.readinto(given := np.empty_like(trial.values))
            for piece in compute(given):
                stdout.write(np.ascontiguousarray(piece).view(np.uint8))

    target = "-" if case.stage.table == IN_PLACE else "- --format npy"
    ours = piped(lambda: command(trial.arguments("-", target)))
    _check_output(trial, Path("piped"))
    floor = piped(lambda: script(lambda given: [trial.result]))
    return trial.row("pipe", ours, floor, lambda peer: piped(lambda: script(peer)))


WAYS = {"host": host_array, "gpu": gpu_array, "file": large_file, "folder": small_files, "pipe": pipe}
