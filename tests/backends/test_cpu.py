"""The CPU's library: each of its ways to filter, the ends of arrays, threads and failures."""

import ctypes
import itertools
import mmap
import os
import signal
import threading

import numpy as np
import pytest

import imgpipe
from imgpipe.backends.cpu import build, native, passes
from imgpipe.graph.ops import OPS
from tests import oracle

TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"]
AROUND_VECTORS = [1, 2, 3, *(size + step for size in (8, 16, 32, 64, 128, 256) for step in (-1, 0, 1))]
sanitized = pytest.mark.skipif(build.SANITIZED in os.environ.get(native.VARIABLE, ""), reason="needs plain memory")


def guarded(values, at_end):
    """A copy whose last or first byte is next to memory that may not be touched."""
    room = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + room):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), mmap.PAGESIZE, 0)
    start = mmap.PAGESIZE + (room - values.nbytes) * at_end
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def stretched(values):
    return (values - values.min()) * 255 / max(np.ptp(values), 1)


def binned(size):
    return lambda a: oracle.correlate(a, np.ones((size, size)), "replicate", 0, (0, 0), (size, size)) / size**2


ENDS = {
    "add --with 10": lambda a: a + 10,
    "threshold --level 100 --high 255": lambda a: (a > 100) * 255.0,
    "normalize": stretched,
    "sobel --magnitude --norm l1": lambda a: sum(
        abs(oracle.correlate(a, k, "replicate")) for k in (oracle.SOBEL, oracle.SOBEL.T)
    ),
    "pad 3 2 1 1 --mode reflect": lambda a: oracle.pad(a, (3, 2, 1, 1), "reflect"),
    "gray": lambda a: np.tensordot([299, 587, 114], a, 1)[None] / 1000 if len(a) == 3 else a,
    "pool --window 2x2 --stride 2": binned(2),
    "pool --window 4x4 --stride 4": binned(4),
    "blur --sigma 1.2": lambda a: oracle.correlate(a, oracle.gaussian(1.2), "replicate"),
    "median --window 3": lambda a: oracle.ranked(a, np.ones((3, 3), bool), 4),
    "sharpen": lambda a: 2 * a - oracle.correlate(a, oracle.gaussian(1), "replicate"),
    "gamma --power 1": lambda a: np.maximum(a, 0),
}


@pytest.mark.parametrize("chain", ENDS)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.sweep(9)
@pytest.mark.posix
def test_no_byte_beyond_an_array_is_touched(chain, dtype, channels):
    pipeline, step = imgpipe.Pipeline(chain), int(chain[-1]) if "stride" in chain else 1
    for width, at_end in itertools.product(AROUND_VECTORS, (True, False)):
        image = oracle.pixels((4, width * step, channels), dtype, width)
        if chain.startswith("gamma") and dtype == "float32":
            image /= np.abs(image).max()
        expected = np.moveaxis(ENDS[chain](np.moveaxis(image, 2, 0).astype(float)), 0, 2)
        out = guarded(np.zeros(expected.shape, "uint8" if dtype != "float32" else dtype), at_end)
        pipeline(guarded(image, at_end), layout="hwc", out=out, out_dtype=out.dtype)
        oracle.assert_within(out, expected, 1e-3 if dtype == "float32" else 0.7 * chain.startswith(("blur", "sharpen")))


@pytest.mark.parametrize("source", TYPES)
def test_every_change_of_type(source):
    edges = [sign * (2.0**bits + near) for sign in (1, -1) for bits in (0, 7, 8, 15, 16) for near in (-1, -0.5, 0, 0.5)]
    with np.errstate(all="ignore"):
        small = oracle.saturate(np.array([*edges, 65504, 65519, 65520, 1e-7, 6e-5, 2049, 2051, 3e9, 1e19, 1e39]), "f8")
        fitting = small[np.abs(small) < 1e18] if source[0] != "f" else small
        values = np.concatenate([oracle.saturate(fitting, source), oracle.pixels(150, source, wild=True)])
    for target in TYPES:
        if target[0] == "f":
            expected = oracle.saturate(values.astype(np.longdouble), target)
        else:
            low, high = np.iinfo(target).min, np.iinfo(target).max
            exact = [0 if each != each else round(min(max(each, low), high)) for each in values.tolist()]
            expected = np.array(exact, target)
        for view in (slice(None), slice(None, None, 3), slice(40)):
            np.testing.assert_array_equal(imgpipe.clamp(values[view], to=target), expected[view], target)


@pytest.mark.parametrize("size", [(9, 9), (5, 20), (31, 17), (64, 3), (140, 1), (8, 1), (1, 700), (3, 610), (4, 40)])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.sweep(14)
def test_large_kernels_in_tiles(shrink_tiles, size, dtype):
    image, taps = oracle.pixels((150, 131), dtype, wild=True), np.random.default_rng(1).uniform(-1, 1, size)
    taps[0, 0] = 0
    result = imgpipe.conv(image, taps, border="reflect", out_dtype="float64")
    with np.errstate(invalid="ignore"):
        expected = oracle.correlate(image, taps, "reflect")
    oracle.assert_within(result, expected, oracle.bound(image[np.isfinite(image)], taps))
    shrink_tiles()
    np.testing.assert_array_equal(imgpipe.conv(image, taps * 1, border="reflect", out_dtype="float64"), result)


@pytest.mark.parametrize("length", range(4, 21))
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_symmetric_columns(length, dtype):
    image, half = oracle.pixels((23, 70), dtype, wild=True), np.random.default_rng(length).integers(1, 9, (length, 1))
    taps = (half + half[::-1]) / (1 if dtype == "uint16" else 400)
    with np.errstate(invalid="ignore"):
        expected = oracle.correlate(image, taps)
    error = 0 if dtype == "uint16" else oracle.bound(image[np.isfinite(image)], taps)
    oracle.assert_within(imgpipe.conv(image, taps, out_dtype="float32"), expected, error)


@pytest.mark.parametrize("length", [200, 3000, 70000])
def test_a_table_is_rounded_and_saturated_as_its_results_would_be(length):
    table = np.random.default_rng(0).integers(-400, 1200, length) / 4
    image = np.random.default_rng(1).integers(0, length, (9, 70))
    result = imgpipe.lut(image, table, out_dtype="uint8")
    np.testing.assert_array_equal(result, np.rint(table[image]).clip(0, 255))


def test_a_symmetric_column_of_the_largest_floats_does_not_overflow():
    image = np.full((9, 40), 3e38, "float32")
    np.testing.assert_allclose(imgpipe.conv(image, np.full((5, 1), 0.1), border="replicate"), image / 2, 1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32"])
def test_large_integer_kernels_stay_exact(dtype):
    image, taps = oracle.pixels((70, 90), dtype, wild=True), np.random.default_rng(2).integers(-99, 100, (21, 19))
    np.testing.assert_array_equal(imgpipe.conv(image, taps, out_dtype="int64"), oracle.correlate(image, taps))


@pytest.mark.parametrize("window", [(10, 1), (1, 10), (37, 21), (200, 150), (16, 64)])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize("stride", [1, 3])
def test_boxes(shrink_tiles, window, dtype, stride):
    image, taps = oracle.pixels((45, 140), dtype, wild=True), np.ones(window[::-1])
    shrink_tiles()
    chain = imgpipe.Pipeline(f"pool --op sum --window {window[0]}x{window[1]} --stride {stride}")
    with np.errstate(invalid="ignore"):
        across = oracle.correlate(image, taps[:1], "replicate")
        expected = oracle.correlate(across, taps[:, :1], "replicate")[::stride, ::stride]
    error = oracle.bound(image[np.isfinite(image)], taps) * (dtype == "float32")
    oracle.assert_within(chain(image, out_dtype="float64"), expected, error)


@pytest.mark.parametrize("channels", range(1, 6))
@pytest.mark.parametrize(("dtype", "length"), [("uint8", 129), ("uint16", 10), ("uint16", 301), ("int16", 17)])
def test_boxes_along_rows_whose_running_sums_wrap(channels, dtype, length):
    for width in (1, 31, 32, 33, 70_001):
        image = oracle.pixels((2, width, channels), dtype) | np.iinfo(dtype).max // 2
        totals = np.pad(image.astype(np.int64), ((0, 0), (length, 0), (0, 0))).cumsum(1)
        chain = imgpipe.Pipeline(f"pool --op sum --window {length}x1 --anchor {length - 1},0 --border constant")
        np.testing.assert_array_equal(chain(image, layout="hwc"), totals[:, length:] - totals[:, :-length])


def test_rings_follow_the_cache_however_wide_the_stride(monkeypatch):
    held, run = [], passes.Pass.run
    monkeypatch.setattr(passes.Pass, "run", lambda self, *given: held.append(self.held_bytes) or run(self, *given))
    assert (imgpipe.pool(np.ones((64, 32000), "uint8"), window=(64, 64), stride=64) == 1).all()
    assert 64 * 64 * 64 < max(held) < 1 << 20


def test_every_operation_has_a_loop():
    for op in OPS.keys() - {"cast", "saturate"}:
        assert native.loop(op, np.dtype("int64" if OPS[op].needs_integers or op in ("key", "low_key") else "float32"))
    with pytest.raises(NotImplementedError, match="no loop 'median'"):
        native.loop("median", np.dtype("float32"))


def test_callers_on_several_threads(shrink_tiles):
    shrink_tiles()
    image, results = oracle.pixels((200, 300), "uint8"), []
    threads = [threading.Thread(target=lambda: results.extend(imgpipe.sobel(image) for _ in range(20))) for _ in "abcd"]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    expected = [oracle.correlate(image, taps) for taps in (oracle.SOBEL, oracle.SOBEL.T)]
    np.testing.assert_array_equal(results, [expected] * 80)


@pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
@pytest.mark.posix
def test_a_forked_process_has_threads_of_its_own(shrink_tiles):
    shrink_tiles()
    image = oracle.pixels((200, 300), "uint8")
    expected = imgpipe.sobel(image)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int((imgpipe.sobel(image) != expected).any() or len(os.listdir("/proc/self/task")) < 2))
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_stops_a_long_pass(monkeypatch):
    image, taps = np.broadcast_to(np.int64(1 << 60), (1200, 1200)), oracle.pixels((40, 40), "int16")
    out, run = np.full(image.shape, np.nan), passes.Pass.run
    timer = threading.Timer(0.15, signal.raise_signal, [signal.SIGINT])

    def interrupted(*arguments):
        timer.start()
        run(*arguments)
        timer.cancel()

    monkeypatch.setattr(passes.Pass, "run", interrupted)
    monkeypatch.setattr("imgpipe.api.calls.core_count", lambda: 2)
    monkeypatch.setattr(passes, "_WORK_A_TILE", 2e7)
    with pytest.raises(KeyboardInterrupt):
        imgpipe.conv(image, taps, out=out, out_dtype="float64")
    assert np.isnan(out).mean() > 0.5


@sanitized
def test_running_out_of_memory_is_an_ordinary_error(shell):
    script = """
import resource, numpy as np, imgpipe
image, blur = np.ones((9, 4000), "float64"), imgpipe.Pipeline("pool --window 400x400")
blur(image[:, :5])
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (1 << 20), -1))
try:
    blur(image)
except MemoryError as error:
    print(error.__traceback__ and __import__("traceback").extract_tb(error.__traceback__)[-1].name)
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print(blur(image).mean().round(3))
"""
    assert shell("python -", stdin=script.encode()).stdout.split() == [b"run", b"1.0"]


def test_devices_names_the_instruction_set(shell):
    assert b"baseline instructions" in shell("IMGPIPE_CPU=baseline imgpipe devices").stdout
    assert "this processor runs baseline" in shell("IMGPIPE_CPU=sse9 imgpipe devices", 2).message
