"""All that the tests of cutting know about how jobs are run."""

import logging
import pkgutil
import threading
from collections import Counter

import pytest

from imgpipe.backends.choice import Choice


@pytest.fixture
def cutter(device, monkeypatch, shrink_strips, shrink_tiles):
    """Makes budgets so small that tiny jobs are cut, and counts the pieces of each kind that are then computed.

    Until a budget is shrunk, no job is cut at all.
    """
    backend = type(Choice(device, "", forced=True).engine().backend)
    monkeypatch.setattr(backend, "strip_bytes", 1 << 32)

    class Cutter:
        def __init__(self):
            self.counts, self.parts_before_ctrl_c = Counter(), None

        def shrink_strips(self, size, keeps=False):
            """If it `keeps`, values stay on their device between phases, as they do when there is room."""
            shrink_strips(size, keeps)
            shrink_tiles()
            for name, value in {"_FEW_PIXELS": 512, "_MOST_PLACED": 1024, "_BOX_UNIT": 4}.items():
                monkeypatch.setattr(f"imgpipe.run.gathering.{name}", value)
            for name, value in {"FLAT_SIDE": 16, "SOLID_SIDE": 8}.items():
                monkeypatch.setattr(f"imgpipe.graph.warps.{name}", value)

        def shrink_blocks(self, share=1):
            """The device then has room for this share of the least that an array function needs whole."""
            monkeypatch.setattr("imgpipe.plan.blocks._USEFUL_BLOCK_BYTES", 1)
            monkeypatch.setattr(backend, "room_for_arrays", lambda self, wanted: int(share * wanted))

        def shrink_parts(self, size):
            monkeypatch.setattr("imgpipe.plan.sharing.PART_BYTES", size)
            monkeypatch.setattr("imgpipe.plan.sharing._MOST_OVERLAP", 2)
            monkeypatch.setattr("imgpipe.jobs.single._FEWEST_PARTS", 2)

        def count(self, piece, name):
            function, lock = pkgutil.resolve_name(name), threading.Lock()

            def counted(*arguments, **options):
                with lock:
                    if piece == "part" and self.counts[piece] == self.parts_before_ctrl_c:
                        raise KeyboardInterrupt
                    self.counts[piece] += 1
                return function(*arguments, **options)

            monkeypatch.setattr(name, counted)

    made = Cutter()
    made.count("strip", "imgpipe.run.executor.Executor._compute")
    made.count("volume", "imgpipe.run.executor.Placed")
    made.count("block", "imgpipe.plan.blocks.Blocks._cutout")
    made.count("part", "imgpipe.jobs.parts.Parted.do")
    made.count("later frames", "imgpipe.run.streams.Later")
    made.count("shared plan", "imgpipe.graph.any_size._Recording.replayed")
    return made


@pytest.fixture(scope="module")
def scheduler():
    """The address of a Dask cluster of two workers in this process."""
    distributed = pytest.importorskip("distributed")
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "memory_limit": 0}
    with distributed.LocalCluster(**loopback, **workers, scheduler_kwargs={"dashboard": False}) as cluster:
        yield cluster.scheduler_address
    logging.disable(logging.NOTSET)  # the command turned it off
