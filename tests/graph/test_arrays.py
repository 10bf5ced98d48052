"""Whole-array work and tables, through stages that are declared here as the manual says."""

import json
import os
import threading
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from imgpipe.backends.choice import Choice
from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayFunction, ArrayWork
from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.schedules import BY_STRIPS, Whole
from imgpipe.graph.tables import Table
from imgpipe.graph.types import FLOAT32, FRAME, UINT8, Shape, X, Y
from imgpipe.machine import tasks
from imgpipe.messages import progress
from imgpipe.stages import all_stages
from imgpipe.toolkit.declare import IN_PLACE, Stage
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Kind
from tests import oracle

VALUES = oracle.pixels((6, 40, 50), "uint8")
SHAPES_SEEN = []


def spread_out(device, out, values, rounds):
    """Each round takes the greatest of each value and its neighbours in depth, rows and columns."""
    SHAPES_SEEN.append(values.shape)
    for done in range(rounds):
        for axis in (FRAME, Y, X):
            places = device.xp.arange(values.shape[axis])
            before, after = (values.take((places + step).clip(0, len(places) - 1), axis) for step in (-1, 1))
            values = device.xp.maximum(values, device.xp.maximum(before, after))
        device.progress(done + 1, rounds)
    out[...] = values


def sort_rows(device, out, values):
    out[...] = device.xp.sort(values, X)[..., : out.shape[X]]


def spread(image: Image, *, rounds: Annotated[int, "How far."] = 2) -> Image:
    """Spread bright values."""
    schedule = Whole((FRAME, Y, X), bytes_a_value=20, halo=(rounds,) * 3)
    function = ArrayFunction("spreading", spread_out, schedule, cost=50, settings=(rounds,))
    return image.holding(ArrayWork.of(function, [image.real(FLOAT32)], FLOAT32))


def least(image: Image) -> Image:
    """Keep the three least values of each row."""
    function = ArrayFunction("sorting", sort_rows, Whole((X,), bytes_a_value=8), cost=50)
    return image.holding(ArrayWork.of(function, [image.real(FLOAT32)], FLOAT32, shape=image.shape._replace(width=3)))


def peaks(image: Image) -> Image:
    """List each frame's greatest value."""
    greatest = build.sweep(build.sweep(image.node, "max", X), "max", Y)
    return image._replace(
        table=Table.of(("frame", "max"), greatest, lambda found: (np.arange(found.size), found.ravel()))
    )


def darken(image: Image, *, log: Annotated[str | None, Kind("FILE", "str", str), "The table."] = None) -> Image:
    """Take each frame's greatest value from it."""
    listed = peaks(image)
    return listed - listed.holding(listed.table.values)


@pytest.fixture(autouse=True)
def _declared(monkeypatch, _in_empty_folder):
    for function, table in ((spread, None), (least, None), (peaks, IN_PLACE), (darken, "log")):
        monkeypatch.setitem(all_stages(), function.__name__, Stage(function, "", table=table))
    np.save("in.npy", VALUES)
    SHAPES_SEEN.clear()


@pytest.fixture
def room(device, monkeypatch):
    backend = type(Choice(device, "", forced=True).engine().backend)
    return lambda size: monkeypatch.setattr(backend, "room_for_arrays", lambda self, wanted: size)


def test_an_array_function_gets_its_whole_axes_at_any_size(at_any_size):
    found = at_any_size("flip --axis x | spread | sub --with 1", VALUES, layout="nhw")
    np.testing.assert_array_equal(found, ndimage.maximum_filter(VALUES[..., ::-1], 5) - 1)
    assert set(SHAPES_SEEN) == {(6, 1, 1, 40, 50)}
    np.testing.assert_array_equal(at_any_size("least", VALUES, layout="nhw"), np.sort(VALUES)[..., :3])


@pytest.mark.parametrize("size", [20 * VALUES.size, 20 * VALUES.size - 1, 30_000])
def test_what_does_not_fit_goes_in_blocks_with_no_seam(command, shrink_strips, room, size):
    shrink_strips(2000)
    room(size)
    seen = []
    with progress.shown_by(lambda *report: report[0] == "spreading" and seen.append(report)):
        notes = command("run spread in.npy --layout nhw -o out.npy").notes
    np.testing.assert_array_equal(np.load("out.npy"), ndimage.maximum_filter(VALUES, 5))
    assert all(20 * np.prod(shape) <= size for shape in SHAPES_SEEN)
    assert bool(notes) == (len(SHAPES_SEEN) > 1) == (size < 20 * VALUES.size)
    assert seen == [("spreading", done + 1, len(seen)) for done in range(2 * len(SHAPES_SEEN))]


def test_what_cannot_be_cut_is_refused(command, shrink_strips, room):
    shrink_strips(200)
    room(8 * 50)
    command("run least in.npy --layout nhw -o out.npy")
    room(8 * 50 - 1)
    assert "has room for" in command("run least in.npy --layout nhw -o other.npy", 1).message


def test_ctrl_c_stops_it_on_another_thread(device):
    rounds, started = [], threading.Event()

    def work(task):
        with progress.shown_by(lambda *report: (rounds.append(report), started.set())):
            imgpipe.Pipeline("spread --rounds 1000000")(VALUES, layout="nhw")

    with pytest.raises(KeyboardInterrupt), tasks.threads(work, 1) as (pool, run):
        future = pool.submit(run, None)
        started.wait(60)
        raise KeyboardInterrupt
    assert isinstance(future.exception(), KeyboardInterrupt) and 0 < len(rounds) < 1_000_000


@pytest.mark.gpu
def test_an_array_function_runs_on_a_device_array():
    import cupy

    found = imgpipe.Pipeline("spread")(cupy.asarray(VALUES), layout="zyx")
    np.testing.assert_array_equal(found.get(), ndimage.maximum_filter(VALUES, 5))


def test_a_table_in_the_place_of_the_image(device, command, shrink_strips):
    shrink_strips(2000)
    np.save("=b.npy", VALUES[:2] // 2)
    lines = [f"in.npy,{frame},{peak}" for frame, peak in enumerate(VALUES.max((1, 2)))]
    assert command("run peaks in.npy --layout nhw").stdout.decode().split() == ["file,frame,max", *lines]
    command("run peaks in.npy =b.npy --layout nhw -j 2 -o peaks.csv")
    assert Path("peaks.csv").read_text().split() == ["file,frame,max", *lines, "./=b.npy,0,127", "./=b.npy,1,127"]
    assert json.loads(command("run peaks =b.npy --layout nhw --json").stdout)["rows"][1] == {"frame": 1, "max": 127}
    np.testing.assert_array_equal(imgpipe.Pipeline("abs | peaks")(VALUES // 3, layout="nhw")["max"], [85] * 6)


def test_a_table_beside_the_image(device, command, shrink_strips):
    shrink_strips(2000)
    command("run 'darken --log log.csv | abs' in.npy --layout nhw -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), VALUES.max((1, 2), keepdims=True) - VALUES)
    assert Path("log.csv").read_text().split()[:2] == ["frame,max", f"0,{VALUES[0].max()}"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("'peaks | blur' in.npy", "put it last"),
        ("'sub --with (peaks)' in.npy", "a branch none"),
        ("peaks in.csv -o in.csv", "also an input"),
        ("peaks in.npy -o out/", "one CSV file"),
        ("peaks in.npy -o a.csv --resume", "--resume"),
    ],
)
def test_a_table_that_has_no_place(command, arguments, words):
    Path("in.csv").write_text("1,2,3\n")
    assert words in command(f"run {arguments}", 2).message and sorted(os.listdir()) == ["in.csv", "in.npy"]


@node_class
class Sheared(Node):
    """Row y is the input's row y from column y on, so a band of rows needs a box."""

    schedule, key, cost, reproducible = BY_STRIPS, None, 0, True

    def needs(self, axis, span):
        return [Need(self.inputs[0], ((Y, span), (X, (span[0], span[1] - 1 + self.shape.width))))]


def test_a_need_may_be_a_box():
    source = build.source(Shape(height=100, width=200), UINT8)
    blurred = build.correlate(build.extend(source, (1,) * 4), np.ones((1, 1, 3, 3), int), FLOAT32)
    root = Sheared((blurred,), Shape(height=100, width=20), blurred.dtype, blurred.range)
    part = Cutout.of(root).cut(Y, (40, 50))
    ((node, box),) = part.reads
    assert node is source and box[Y:] == (slice(39, 51), slice(39, 70))
    assert part.root.inputs[0].shape == Shape(height=10, width=29)


def test_a_primitive_has_to_say_how_it_runs():
    @node_class
    class Silent(Node):
        key, cost, reproducible, needs = None, 0, True, Sheared.needs

    with pytest.raises(TypeError, match="schedule"):
        Silent((), Shape(), UINT8, None)
