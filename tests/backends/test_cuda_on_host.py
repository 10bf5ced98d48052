"""The pointwise CUDA that the planner writes, compiled as C++ and run here. It needs no GPU."""

import ctypes
import re
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest

from imgpipe.backends.cuda import arranger, few
from imgpipe.backends.cuda.launch import carrier, kernel_text
from imgpipe.graph import build
from imgpipe.graph.ops import OPS
from imgpipe.graph.types import Range, Shape

COUNT = 64
# What CUDA has built in. Inline PTX has no meaning here, so it is taken out.
BUILT_IN = """
#include <algorithm>
#include <bit>
#include <cstring>
#include <math.h>
using std::max, std::min;
#define __device__
#define __forceinline__ inline
#define __shared__
#define __builtin_assume(fact)
struct uint2 { unsigned x, y; };
struct uint4 { unsigned x, y, z, w; };
#define __uint_as_float(value) std::bit_cast<float>(unsigned(value))
#define __int_as_float(value) std::bit_cast<float>(int(value))
#define __float_as_uint std::bit_cast<unsigned>
#define __float_as_int std::bit_cast<int>
#define __double_as_longlong std::bit_cast<long long>
#define __longlong_as_double(value) std::bit_cast<double>((long long)(value))
#define __float2int_rn(value) int(lrintf(value))
#define __double2int_rn(value) int(lrint(value))
#define __umulhi(a, b) unsigned((unsigned long long)(a) * (b) >> 32)
#define __ldg *
#define __log2f log2f
"""


def key_of(values):
    bits = values.view("int64")
    return np.where(bits < 0, bits ^ np.iinfo("int64").max, bits)


# For each operation: its operands' kinds and NumPy's function.
# The kinds are f for any float, p for a positive one, u for one up to 1, i for an integer, and n for a positive one.
EXPECTED = {
    "add": ("ff", np.add),
    "sub": ("ff", np.subtract),
    "mul": ("ff", np.multiply),
    "scale": ("fp", np.multiply),
    "div": ("fp", np.divide),
    "div_or_zero": ("fi", lambda a, b: np.divide(a, b, np.zeros(COUNT), where=b != 0)),
    "div_whole": ("in", np.divide),
    "floor_div": ("in", np.floor_divide),
    "floor_mod": ("in", np.mod),
    "min": ("ff", np.minimum),
    "max": ("ff", np.maximum),
    "above": ("ii", np.greater),
    "hypot": ("ff", np.hypot),
    "abs": ("f", np.abs),
    "sqrt": ("p", np.sqrt),
    "rough_sqrt": ("p", np.sqrt),
    "floor": ("f", np.floor),
    "trunc": ("f", np.trunc),
    "half-up": ("f", lambda a: np.floor(a + 0.5)),
    "power": ("pf", np.power),
    "key": ("f", key_of),
    "low_key": ("f", key_of),
    "unkey": ("n", lambda a: a.view("float64")),
    "finite_or_nan": ("f", np.positive),
    "cast": ("i", np.float64),
    "minimum": ("ff", np.minimum),
    "maximum": ("ff", np.maximum),
    "modulo": ("fp", np.mod),
    "bit_and": ("ii", np.bitwise_and),
    "bit_or": ("ii", np.bitwise_or),
    "bit_xor": ("ii", np.bitwise_xor),
    "shift_left": ("in", np.left_shift),
    "shift_right": ("in", np.right_shift),
    "at_least": ("ii", np.greater_equal),
    "equal": ("ii", np.equal),
    "where": ("iff", np.where),
    "rint": ("f", np.rint),
    "pow": ("pf", np.power),
    "atan2": ("ff", np.atan2),
    **{name: ("p", getattr(np, name)) for name in ("log", "log2", "log10")},
    **{name: ("u", getattr(np, name)) for name in ("asin", "acos")},
    **{
        name: ("f", getattr(np, name)) for name in ("exp", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh")
    },
    "saturate": ("f", lambda a: np.rint(a).astype("int64")),
}


def operands_of(op):
    random = np.random.default_rng(0)
    ways = {
        "f": lambda: random.integers(-40, 40, COUNT) / 4,
        "p": lambda: random.integers(1, 40, COUNT) / 4,
        "u": lambda: random.uniform(-1, 1, COUNT),
        "i": lambda: random.integers(-5, 6, COUNT),
        "n": lambda: random.integers(1, 6, COUNT),
    }
    return [ways[kind]() for kind in EXPECTED[op][0]]


def work_of(op):
    arrays = operands_of(op)
    ranges = [Range(array.min().item(), array.max().item()) for array in arrays]
    inputs = [build.source(Shape(width=COUNT), a.dtype, values=r) for a, r in zip(arrays, ranges, strict=True)]
    dtype = np.dtype("float64" if EXPECTED[op][1](*arrays).dtype.kind == "f" else "int64")
    root = build.saturate(*inputs, dtype) if op == "saturate" else build.apply(op, *inputs, dtype=dtype)
    with mock.patch.object(few, "suits", return_value=False):  # it would wrap the same function in a kernel
        (work,) = arranger.arrange(root, [((0, 0, 0, 0, 8), 0)] * (len(inputs) + 1), False).kernels
    return work


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    headers = kernel_text("pack.cuh")
    parts = [BUILT_IN, re.sub(r"(?s)\basm\b.*?\);\n", ";\n", headers)]
    for number, op in enumerate(EXPECTED):
        work = work_of(op)
        operands = ", ".join(f"arrays[{ref.slot}][i]" for ref in work.operands)
        parts += [
            work.source.replace(headers, "").replace("namespace imgpipe", f"namespace op{number}"),
            f'extern "C" void run{number}({carrier(work.out.dtype)}** arrays) {{',
            f"for (int i = 0; i < {COUNT}; i++) arrays[{work.out.slot}][i] = op{number}::apply({operands}); }}",
        ]
    path = tmp_path_factory.mktemp("host") / "ops.so"
    arguments = ["g++", "-std=c++20", "-w", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
    subprocess.run(arguments, input="\n".join(parts), text=True, check=True)
    return ctypes.CDLL(path)


def test_each_operation_gives_what_numpy_does(library):
    assert EXPECTED.keys() == OPS.keys()
    for number, (op, (_, oracle)) in enumerate(EXPECTED.items()):
        arrays = [*operands_of(op), np.zeros(COUNT, work_of(op).out.dtype)]
        library[f"run{number}"]((ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays)))
        np.testing.assert_allclose(arrays[-1], oracle(*arrays[:-1]), rtol=1e-14, err_msg=op)
