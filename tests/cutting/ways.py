"""The ways in which a job can be cut, each as a user brings it about."""

import contextlib
import os
import shlex
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from imgpipe import cli
from tests.cutting.jobs import HEIGHT, WIDTH

_REFUSED = 2


def loaded(path):
    if path.endswith("csv"):
        return np.genfromtxt(path, delimiter=",", ndmin=2)[1:]
    return np.load(path) if path.endswith("npy") else np.fromfile(path, "float32")


class Trial:
    """Each way runs the job uncut and then cut, compares the two, and says whether the cut really took place."""

    def __init__(self, job, request):
        self.job, self.fixture = job, request.getfixturevalue
        self.cutter, self.command = self.fixture("cutter"), self.fixture("command")
        self.counts, self.size = self.cutter.counts, job.input.values().nbytes
        self.ending = "csv" if job.gives_a_table else "npy"

    def assert_same(self, found, uncut, error=0):
        """`error` is a share of the peak."""
        if self.fixture("device") == "gpu":  # beside its array functions the CPU does light work, and rounds its way
            # Under nearly no alpha, one ulp of a computed map moves a colour by about 1e-4 of the peak.
            is_magnified = self.job.input.ending == "png" and "--map" in self.job.chain
            error = max(error, 2e-4 if is_magnified else 1e-5)
        if uncut.dtype.names:
            found, uncut = np.array(found.tolist(), float), np.array(uncut.tolist(), float)
        assert found.shape == uncut.shape, self.job
        peak = np.abs(uncut[np.isfinite(uncut)]).max(initial=0)
        # A table adds up the float64 sums of its strips, so its last digits may differ.
        digits = 1e-11 if self.job.gives_a_table else 0
        np.testing.assert_allclose(found, uncut, rtol=digits, atol=error * peak, err_msg=str(self.job))

    def uncut_in_python(self):
        uncut = self.job.in_python()
        self.counts.clear()
        return uncut

    def uncut_file(self, name=None):
        self.name = name or self.job.input.saved("in")
        status = cli.run(shlex.split(self.job.on_files(self.name, f"uncut.{self.ending}")))
        if status == _REFUSED and self.job.input.ending != "npy":
            pytest.skip("the chain does not take alpha or missing pixels")
        assert status == 0 and not any(self.counts[piece] for piece in ("part", "volume", "shared plan")), self.job
        self.counts.clear()
        return loaded(f"uncut.{self.ending}")

    def cut_file(self, flags="", status=0):
        self.command(f"{self.job.on_files(self.name, f'cut.{self.ending}')} {flags}", status)
        return None if status else loaded(f"cut.{self.ending}")

    def strips(self):
        uncut = self.uncut_file()
        self.cutter.shrink_strips(min(self.size, max(uncut.nbytes, 600)) // 3)
        self.assert_same(self.cut_file("-j 3"), uncut)
        return self.counts["strip"] > 1

    def kept_on_the_device(self):
        """With room to spare, values stay where they are computed, and only reading and writing go in strips."""
        uncut = self.uncut_file()
        self.cutter.shrink_strips(min(self.size, max(uncut.nbytes, 600)) // 3, keeps=True)
        self.assert_same(self.cut_file("-j 3"), uncut)
        return self.counts["strip"] > 1

    def strips_in_python(self):
        uncut = self.uncut_in_python()
        self.cutter.shrink_strips(min(self.size, max(uncut.nbytes, 4000)) // 2)
        self.assert_same(self.job.in_python(), uncut)
        return self.counts["strip"] > 1

    def volumes(self):
        uncut = self.uncut_file()
        self.cutter.shrink_strips(self.size // 8)
        self.assert_same(self.cut_file(), uncut)
        return self.counts["volume"] > 1

    def blocks(self):
        uncut = self.uncut_in_python()
        self.cutter.shrink_strips(self.size)
        self.cutter.shrink_blocks()
        self.assert_same(self.job.in_python(), uncut)
        # Frames that a crop has made small go in groups instead.
        return self.counts["block"] > 1 or (not self.counts["block"] and self.counts["strip"] > 1)

    def overlapping_blocks(self):
        """Work that cannot overlap is refused instead. Seams are held to the manual's bound."""
        self.job = self.job.at_size((150, 170))
        if self.job.is_refused():  # its operand has the usual size
            return False
        uncut = self.uncut_file()
        self.cutter.shrink_strips(self.size)
        self.cutter.shrink_blocks(0.8)
        if cli.run(shlex.split(self.job.on_files(self.name, f"cut.{self.ending}"))):
            assert "has room for" in self.command(self.job.on_files(self.name, f"cut.{self.ending}"), 1).message
            return False
        self.assert_same(loaded(f"cut.{self.ending}"), uncut, 1e-3 if self.counts["block"] else 0)
        return self.counts["block"] > 1

    def parts(self):
        uncut = self.uncut_file()
        self.cutter.shrink_parts(self.size // 3)
        # A table is made in one piece, and takes no --resume.
        self.assert_same(self.cut_file("" if self.job.gives_a_table else "--resume"), uncut)
        return self.counts["part"] > 1

    def interrupted_parts(self):
        """Each part also goes in strips."""
        if self.job.gives_a_table:
            return self.parts()
        uncut = self.uncut_file()
        self.cutter.shrink_parts(self.size // 2)
        self.cutter.shrink_strips(self.size)
        self.assert_same(self.cut_file("--resume"), uncut)
        if (total := self.counts.pop("part", 0)) < 2:
            return False
        os.remove("cut.npy")
        self.cutter.parts_before_ctrl_c = total // 2
        self.cut_file("--resume", status=130)
        self.cutter.parts_before_ctrl_c = None
        self.assert_same(self.cut_file("--resume"), uncut)
        # Beside a GPU, Ctrl-C may also stop the two other parts that are under way.
        stopped = 2 * (os.environ["IMGPIPE_DEVICE"] == "gpu")
        assert total <= self.counts["part"] <= total + stopped, "finished parts were done again"
        return True

    def workers(self):
        uncut = self.uncut_file()
        self.cutter.shrink_parts(self.size // 2)
        self.assert_same(self.cut_file(f"--scheduler {self.fixture('scheduler')}"), uncut)
        return self.counts["part"] > 1

    def batch(self):
        """Later inputs may share a plan that was made for another size. They go whole, and then in strips."""
        sizes = (HEIGHT, WIDTH), (48, 49), (75, 130), (131, 50), (HEIGHT, WIDTH + 1)
        jobs = [job for job in map(self.job.at_size, sizes) if not job.is_refused()]
        names = [job.input.saved(f"in{number}") for number, job in enumerate(jobs)]
        uncut = [self.uncut_file(name) for name in names]

        def check(stem):
            if self.job.gives_a_table:
                self.command(f"{self.job.on_files(' '.join(names), f'{stem}.csv')} -j 1")
                self.assert_same(loaded(f"{stem}.csv")[:, 1:], np.vstack(uncut)[:, 1:])  # but for the files' names
                return
            self.command(f"{self.job.on_files(' '.join(names), f'{stem}/')} -j 1 --name {{stem}}.npy")
            for number, each in enumerate(uncut):
                self.assert_same(loaded(f"{stem}/in{number}.npy"), each)

        check("whole")
        self.cutter.shrink_strips(4 * self.size)
        check("strips")
        return self.counts["shared plan"] > 2

    def pipe(self):
        """Frames go on as they come, unless the chain has to have them all."""
        job, values, ending = self.job, self.job.input.values(), "csv" if self.job.gives_a_table else "bin"
        raw = f"--size {WIDTH}x{HEIGHT} --channels {job.input.channels} --dtype {job.input.dtype} --frames all"
        values.tofile("in.bin")
        self.command(job.arguments(f"in.bin {raw} -o uncut.{ending}"))
        self.cutter.shrink_strips(2 * values[0].nbytes)
        with as_stdin(values.tobytes()):
            self.command(job.arguments(f"- {raw} -o cut.{ending}"))
        self.assert_same(loaded(f"cut.{ending}"), loaded(f"uncut.{ending}"))
        return self.counts["later frames"] > 0


@contextlib.contextmanager
def as_stdin(data):
    def feed():
        with contextlib.suppress(OSError), open(write_end, "wb") as pipe:  # the reader may need only the start
            pipe.write(data)

    (read_end, write_end), before, feeder = os.pipe(), os.dup(0), threading.Thread(target=feed)
    os.dup2(read_end, 0)
    os.close(read_end)
    feeder.start()
    try:
        yield
    finally:
        os.dup2(before, 0)
        os.close(before)
        feeder.join()


class Way(NamedTuple):
    """`lead_in` goes before each chain, if only certain work makes a job be cut in this way.

    Every stage that gives an image has to be cut in this way, unless `sure_of` lists the only chains that have to be.
    """

    run: Callable
    inputs: str
    lead_in: str = ""
    sure_of: tuple = ()
    dtypes: tuple = ("uint8", "uint8", "uint16", "float32")


_ARRAY_WORK = "max --with (threshold --level 100 | distance --spacing 1,1) | "
_LOCAL = "blur --sigma 2", "median --window 5", "sobel --magnitude"
_PLACED = "expr 'v + 7 * z'", "expr 'v + x - y // 2'", "rotate 7"

WAYS = {
    "strips": Way(Trial.strips, "picture map logo volume series"),
    "kept": Way(Trial.kept_on_the_device, "picture map volume series"),
    "strips_in_python": Way(Trial.strips_in_python, "frames series"),
    "volumes": Way(Trial.volumes, "series", "dilate --window 1x1x3 | ", _LOCAL + _PLACED),
    "volumes_of_array_work": Way(Trial.volumes, "frames series", _ARRAY_WORK, _LOCAL + _PLACED),
    "blocks": Way(Trial.blocks, "frames series", _ARRAY_WORK),
    "overlapping_blocks": Way(Trial.overlapping_blocks, "picture", sure_of=("deconvolve --sigma 1.5 --iterations 10",)),
    "parts": Way(Trial.parts, "picture map logo volume series"),
    "interrupted_parts": Way(Trial.interrupted_parts, "picture series"),
    "workers": Way(Trial.workers, "picture series"),
    "batch": Way(Trial.batch, "picture map logo series", sure_of=_LOCAL[:1]),
    # Where white is not known, a pipe takes some defaults from its first frame.
    "pipe": Way(Trial.pipe, "frames", sure_of=("median --window 3x3x3", *_LOCAL), dtypes=("uint8",)),
}
