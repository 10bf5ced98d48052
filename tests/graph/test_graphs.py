"""What holds for any graph, on both back ends."""

import itertools

import numpy as np
import pytest

from imgpipe.backends.choice import Choice
from imgpipe.graph import build, phases, warps
from imgpipe.graph import layout as layouts
from imgpipe.graph.borders import MODES
from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import Node, node_class, ordered
from imgpipe.graph.types import CHANNEL, FLOAT32, FLOAT64, FRAME, RESULT, UINT8, Shape, X, Y
from imgpipe.graph.values import Sweep, sources
from imgpipe.run.executor import Executor
from imgpipe.run.timings import Timings
from imgpipe.storage.boxes import InMemory
from tests import oracle
from tests.graph.graphs import RandomGraph, SharingGraph, numbers


def computed(part, data, device="cpu"):
    out = layouts.empty(part.root.shape, part.root.dtype, "nkhwc" if len(data) % 2 else "nkchw")
    with Choice(device, "", forced=True).engine().backend.workspace() as workspace:
        workspace.run(part.root, [data[node][box] for node, box in part.reads], out, 2)
    return out


def assert_right(graph, result):
    expected = graph.expected[graph.root]
    if graph.exact:
        np.testing.assert_array_equal(numbers(result), expected)
    else:
        scale = max(np.abs(each[np.isfinite(each)]).max(initial=0) for each in map(np.float64, graph.expected.values()))
        np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol=0, atol=1e-4 * scale)


def assert_same(result, expected, where):
    """NaN counts as NaN, whatever its sign."""
    np.testing.assert_array_equal(numbers(result), numbers(expected), str(where))


@pytest.mark.parametrize("seed", range(400))
@pytest.mark.parametrize("kind", [RandomGraph, SharingGraph])
@pytest.mark.sweep(20)
def test_any_cut_equals_that_slice_of_the_whole(shrink_tiles, kind, seed):
    graph = kind(seed)
    everything = Cutout.of(graph.root)
    whole = computed(everything, graph.data)
    assert_right(graph, whole)
    shrink_tiles()
    for axis in graph.random.permutation(15) % 5:
        part = everything
        for along in (int(axis), int(graph.random.integers(5))):
            start, stop = sorted(graph.random.choice(part.root.shape[along] + 1, 2, replace=False).tolist())
            part = part.cut(along, (start, stop))
        assert_same(computed(part, graph.data), whole[part.box], part.box)


@pytest.mark.parametrize("seed", range(400))
@pytest.mark.sweep(60)
def test_every_value_lies_in_its_nodes_range(seed):
    for node, values in RandomGraph(seed).expected.items():
        if not node.exact:
            assert not node.range.finite or np.isfinite(values).all()
            values = values[np.isfinite(values)]
        slack = 0 if node.exact else 1e-9 * node.range.peak
        assert not values.size or node.range.low - slack <= values.min() <= values.max() <= node.range.high + slack


def test_a_warp_that_one_map_uses_twice_stays_one_node():
    image, parameters = (build.source(shape, FLOAT64) for shape in (Shape(height=4, width=4), warps.PARAMETERS))
    warp = warps.Warp((image, parameters), image.shape, FLOAT64, image.range, "nearest", "wrap", 0, None, False)
    square = build.with_inputs_of(build.apply("mul", warp, warp, dtype=FLOAT64), warp, warp.inputs)
    assert warps.warp_under(square) is square.inputs[0] is square.inputs[1]


@pytest.mark.parametrize("seed", range(1000, 1080))
@pytest.mark.sweep(8)
def test_small_strips_give_the_right_values(device, shrink_strips, seed):
    graph, results = RandomGraph(seed), []
    for size in (1 << 30, 3000 if device == "gpu" else 300):
        shrink_strips(size)
        results.append(layouts.empty(graph.root.shape, graph.root.dtype, "nkchw"))
        readers = {node: InMemory(values) for node, values in graph.data.items()}
        Executor(Choice(device, "", forced=True).engine(), 3, Timings()).run(graph.root, readers, InMemory(results[-1]))
    assert_right(graph, results[0])
    assert_same(results[1], results[0], "strips changed the result")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("axis", [Y, X])
@pytest.mark.sweep(5)
def test_every_cut_through_a_border(mode, axis):
    values = oracle.pixels((1, 1, 1, 5, 5), "uint8")
    source = build.source(Shape(*values.shape), UINT8)
    everything, expected = Cutout.of(build.extend(source, (7,) * 4, mode, 9)), oracle.pad(values, (7,) * 4, mode, 9)
    for span in zip(*np.triu_indices(20, 1), strict=True):
        part = everything.cut(axis, tuple(map(int, span)))
        np.testing.assert_array_equal(computed(part, {source: values}), expected[part.box])


@pytest.mark.parametrize("groups", [(2, 3, 2), (1, 3, 4), (1, 1, 5), (1, 4, 1), (1, 65, 2)])
def test_every_cut_through_groups_of_frames(groups):
    values = oracle.pixels((np.prod(groups), 1, 1, 2, 3), "uint8")
    source = build.source(Shape(*values.shape), UINT8)
    grouped = build.regroup(source, *groups)
    for root in (grouped, build.regroup(grouped, len(values))):
        for axis in (FRAME, RESULT, CHANNEL):
            for span in itertools.combinations(range(min(root.shape[axis], 12) + 1), 2):
                part = Cutout.of(root).cut(axis, span)
                np.testing.assert_array_equal(computed(part, {source: values}), values.reshape(root.shape)[part.box])


def test_a_cut_reads_only_what_it_needs():
    source = build.source(Shape(9, 1, 1, 1000, 1000), UINT8)
    across_frames = build.swap(build.extend(build.swap(source, 0, Y), (0, 0, 1, 1), "reflect"), 0, Y)
    ((_, box),) = Cutout.of(build.pick(across_frames, X, 999, -1, -1)).cut(0, (3, 6)).cut(X, (0, 10)).reads
    assert (box[0], box[X]) == (slice(2, 5), slice(990, 1000))


def test_phases_grow_in_proportion_to_a_chain():
    def work(length):
        node = build.source(Shape(1, 1, 1, 9, 9), UINT8)
        for _ in range(length):
            node = build.saturate(build.apply("sub", node, build.sweep(node, "min", Y)), UINT8)
        earlier, rest = phases.split(node, lambda each: isinstance(each, Sweep))
        assert not any(isinstance(each, Sweep) for each in ordered(rest)) and sources(rest)
        return sum(len(ordered(phase.root)) for phase in earlier)

    assert work(256) < 4.5 * work(64)


def test_a_primitive_that_does_not_state_its_needs_is_an_error():
    @node_class
    class Forgetful(Node):
        key, cost, reproducible = None, 0, True

    with pytest.raises(TypeError, match="needs"):
        Forgetful((), Shape(), UINT8, None)


def test_pieces_of_unlike_types_are_refused():
    """Pieces are joined only if a device can copy them as they are."""
    pieces = [build.source(Shape(height=2, width=3), dtype) for dtype in (FLOAT32, FLOAT64)]
    with pytest.raises(TypeError, match="float32, float64"):
        build.join(pieces, CHANNEL)
