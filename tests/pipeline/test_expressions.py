"""Expressions, against Python's own numbers and NumPy."""

import math
import operator
import pickle
import random
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import imgpipe
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cuda import arranger
from imgpipe.graph.borders import MODES
from imgpipe.messages.errors import ImgpipeError
from tests import oracle
from tests.conftest import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:imgpipe.*(saturates|few levels)")
GREY, RGB = oracle.pixels((19, 70), "uint8"), oracle.pixels((19, 70, 3), "uint8")


def random_term(choose, depth):
    """Gives the text, and the same for Python, in which a divisor of 0 needs a function."""
    if not depth or choose.random() < 0.1:
        return (choose.choice(["c0", "c1", "c2", "c0", "c1", "x", "y", "0", "1", "3", "(-7)", "300"]),) * 2
    (a, own_a), (b, own_b), (c, own_c) = (random_term(choose, depth - 1) for _ in range(3))
    form = choose.choice(
        [
            f"({{0}} {op} {{1}})"
            for op in [
                "+",
                "-",
                "*",
                "&",
                "|",
                "^",
                "<",
                "<=",
                ">",
                ">=",
                "==",
                "!=",
                "and",
                "or",
                "//",
                "%",
                "//",
                "%",
            ]
        ]
        + ["(-{0})", "(~{0})", "(not {0})", "({0} if {1} else {2})", "abs({0})", "min({0}, {1})", "max({0}, {1}, {2})"]
        + ["({0} << ({1} & 3))", "({0} >> ({1} & 31))", "({0} >> 2)", "(({0} % 5) ** ({1} & 3))", "({0} < {1} <= {2})"]
        + ["round({0} / 4)", "floor({0} / 3)", "ceil({0} / 6)", "sign({0})", "({0} / 10 >= 0.3)", "(({0} % 99) ** 3)"]
    )
    own = {"({0} // {1})": "divided({0}, {1})[0]", "({0} % {1})": "divided({0}, {1})[1]"}.get(form, form)
    own = own.replace("} / ", "} / ONE / ").replace("0.3", "3 / ONE / 10")
    return form.format(a, b, c), own.format(own_a, own_b, own_c)


PYTHON = {"floor": math.floor, "ceil": math.ceil, "sign": lambda a: (a > 0) - (a < 0), "ONE": Fraction(1)}
PYTHON["divided"] = lambda a, b: divmod(a, b) if b else (0, 0)


@pytest.mark.parametrize("seed", range(300))
@pytest.mark.sweep(40)
def test_random_expressions_equal_pythons_integers(device, seed):
    dtype = ["uint8", "int8", "uint16", "int16", "int32", "uint32"][seed % 6]
    image, (text, own) = (
        oracle.pixels((3, 37, 3), dtype, seed, wild=True),
        random_term(random.Random(seed), 3 if seed % 6 < 4 else 2),
    )
    image[0, :9] = np.arange(27).reshape(9, 3) % 4
    function = eval(f"lambda c0, c1, c2, x, y: {own}", dict(PYTHON))
    expected = [[int(function(*image[y, x].tolist(), x, y)) for x in range(37)] for y in range(3)]
    found = imgpipe.expr(image, f"c0 * 0 + {text}", layout="hwc", out_dtype="int64")[..., 0]
    assert found.tolist() == np.clip(np.array(expected, object), -(2**63), 2**63 - 1).tolist(), text


ODD = [0.0, -0.0, 1, -1, 0.5, 2, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-30, 88, -87, 1e5, 1000, 1e9, 3, -3]
FUNCTIONS = "sqrt exp log log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh floor ceil rint sign isnan"


def spread_values(dtype, seed):
    choose = np.random.default_rng(seed)
    sizes = np.r_[10 ** choose.uniform(-8, 8, 3000), choose.uniform(0, 80, 2000), 1 + choose.normal(0, 0.1, 2000)]
    odd = np.repeat(ODD, len(ODD)) if seed else np.tile(ODD, len(ODD))
    return np.r_[sizes * choose.choice([-1, 1], len(sizes)), odd].astype(dtype)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-6), ("float64", 2e-15)])
@pytest.mark.parametrize("name", [*FUNCTIONS.split(), "arctan2", "hypot", "power", "minimum", "maximum"])
def test_functions_are_as_accurate_as_stated(device, name, dtype, error):
    a, b, function = spread_values(dtype, 0), spread_values(dtype, 1), getattr(np, name)
    found = imgpipe.expr(
        a, f"{name}({'v, b' if function.nin == 2 else 'v'})", set={"b": b} if function.nin == 2 else {}
    )
    with np.errstate(all="ignore"):
        expected = function(*[a.astype(float), b.astype(float)][: function.nin]).astype(dtype)
    error *= 20 if name == "power" and dtype == "float32" else 1
    np.testing.assert_allclose(found, expected, rtol=error, atol=np.finfo(dtype).tiny * 2)


def test_powers_of_ten_and_two_have_whole_logarithms(device):
    for dtype in ("float32", "float64", "int32"):
        assert imgpipe.expr((10 ** np.arange(10)).astype(dtype), "floor(log10(v))").tolist() == list(range(10))
        assert imgpipe.expr((2 ** np.arange(30)).astype(dtype), "log2(v)").tolist() == list(range(30))


@pytest.mark.parametrize("op", ["//", "%", "<", "<=", "==", "!=", "and", "or"])
def test_operators_on_floats(device, op):
    a, b = (np.array(each).ravel() for each in np.meshgrid(*[[-7.5, -2, 0, 0.1, 1, 2, 9, np.nan]] * 2))
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    expected = [0 if op in "//%" and not y else eval(f"x {op} y") for x, y in pairs]
    np.testing.assert_array_equal(imgpipe.expr(a, f"v {op} b", set={"b": b}), expected)


@pytest.mark.parametrize("border", MODES)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.sweep(3)
def test_neighbours(at_any_size, border, dtype):
    image = RGB.astype(dtype)
    if dtype == "float32":
        image[5, 5] = np.nan
    padded = np.moveaxis(oracle.pad(np.moveaxis(image, 2, 0).astype(float), (80,) * 4, border, 7), 0, 2)

    class Shifts:
        def __getitem__(self, at):
            return padded[80 + at[1] : 99 + at[1], 80 + at[0] : 150 + at[0]]

    for text in (
        "v[1, 0] - v[-75, 21]",
        "v[0,1] + v[0,-1] + v[1,0] + v[-1,0] - 4 * v[0,0]",
        "(v[2,0] / 4 - v[1,0]) * v[0,-3]",
    ):
        found = at_any_size(f"expr '{text}' --border {border} --value 7", image, out_dtype="float64")
        np.testing.assert_array_equal(found, eval(text, {"v": Shifts()}))


def kernels_of(monkeypatch, text, image):
    """How many kernels each device has for it."""
    counts, program = [], Cpu.program

    def counting(self, root, arrays):
        on_gpu = arranger.arrange(root, [(array.strides, 0) for array in arrays], True).kernels
        counts.append((len((found := program(self, root, arrays))._plan.kernels), len(on_gpu)))
        return found

    monkeypatch.setattr(Cpu, "program", counting)
    imgpipe.Pipeline(f"expr '{text}'")(image)
    return counts[0]


@pytest.mark.parametrize(
    "text",
    ["-log(c0 / c1) + atan2(c2, c0) if c0 > 1 else sin(c1)", "v[-1,-1] + 2 * v[0,-1] - v[1,1]", "exp(blur(v) / 99)"],
)
def test_an_expression_is_one_kernel(monkeypatch, text):
    assert kernels_of(monkeypatch, text, RGB if "[" in text else RGB.astype("float32")) == (1, 1)


def test_names_and_statements(at_any_size):
    text = """
        gx, gy = sobel(r, border="replicate")  # two results
        total = 0
        for weight, name in ((1, g), (2, b)):
            total += weight * name
        (gx - gy, total, x + 100 * y + width * height - white)
    """
    gx, gy = imgpipe.sobel(RGB[..., 0], border="replicate", out_dtype="int32")
    y, x = np.indices(GREY.shape)
    found = at_any_size(f"expr '{text}'", RGB, out_dtype="int32")
    np.testing.assert_array_equal(
        found, np.dstack([gx - gy, RGB[..., 1] + 2 * RGB[..., 2].astype(int), x + 100 * y + 1075])
    )
    np.testing.assert_array_equal(imgpipe.expr(RGB, "v * c", out_dtype="int32"), RGB * np.arange(3))
    np.testing.assert_array_equal(imgpipe.expr(RGB, "7"), np.full_like(RGB, 7))
    np.testing.assert_array_equal(imgpipe.expr(RGB, "k", set={"k": RGB // 2}), RGB // 2)


def test_summaries_of_each_frame_and_channel(at_any_size):
    stack = oracle.pixels((3, 19, 30, 2), "uint16").astype("float32")
    stack[0, 3, 3] = np.nan
    for name in ("mean(v)", "std(v)", "min(v)", "max(v)", "percentile(v, 33)"):
        expected = eval(f"np.nan{name[:-1]}, axis=(1, 2), keepdims=True)", {"np": np, "v": stack.astype(float)})
        found = at_any_size(f"expr '{name}'", stack, layout="nhwc", out_dtype="float64")
        np.testing.assert_allclose(found, np.broadcast_to(expected, stack.shape), rtol=1e-12)


def test_named_axes(device):
    stack = oracle.pixels((2, 3, 4, 5, 6), "uint8").astype("int32")
    t, c, z, _, _ = np.indices(stack.shape)
    found = imgpipe.expr(stack, "v[0, 0, 1] + 1000 * z + 10000 * t + 100000 * c", layout="tczyx")
    np.testing.assert_array_equal(found, stack[:, :, [1, 2, 3, 3]] + 1000 * z + 10000 * t + 100000 * c)
    found = imgpipe.expr(stack, '(c2 - project(c0, op="max", along="t"), c1)', layout="tczyx")
    np.testing.assert_array_equal(found, np.stack([stack[:, 2] - stack[:, 0].max(0), stack[:, 1]], 1))


def test_coordinates_that_are_too_long_to_hold(device, monkeypatch):
    monkeypatch.setattr("imgpipe.toolkit.coordinates._LONGEST_HELD", 10)
    np.testing.assert_array_equal(imgpipe.Pipeline("expr 'x + y'")(GREY), np.indices(GREY.shape).sum(0))


def test_each_size_of_a_batch_gets_its_own_coordinates(command):
    for width in (60, 61, 90):
        np.save(f"{width}.npy", np.zeros((50, width), "uint8"))
    command("expr 'x + (width == 90)' 60.npy 61.npy 90.npy -j 1 -o out/ --name {name}")
    assert np.load("out/90.npy")[0].tolist() == list(range(1, 91))


def test_alpha(command):
    Image.fromarray(rgba := oracle.pixels((9, 9, 4), "uint8")).save("in.png")
    for text, expected in (
        ("flip(v)", rgba[:, ::-1]),
        ("(b, g, r)", rgba[..., [2, 1, 0, 3]]),
        ("(a, g, b, r)", rgba[..., [3, 1, 2, 0]]),
    ):
        command(f"expr '{text}' in.png -o out.png")
        np.testing.assert_array_equal(Image.open("out.png"), expected)


def test_nodata_stays_unless_it_is_asked_for(device, command):
    values = np.array([[0, 9, 12, 255]], "uint8")
    tifffile.imwrite("in.tif", values, extratags=[(42113, "s", 0, "255")])
    for text, expected in {
        "v & 8": [0, 8, 8, 255],
        "v > 10": [0, 0, 1, 255],
        "5 if v > 10 else 6": [6, 6, 5, 255],
        "where(isnan(v), 1, v)": [0, 9, 12, 1],
        "v[1, 0] - v > 3": [1, 0, 255, 255],
        "isnan(v) or v > 10": [0, 0, 1, 1],
    }.items():
        assert not command(f"expr '{text}' in.tif -o out.tif").notes
        assert tifffile.imread("out.tif").tolist() == [expected], text


def test_the_command_line(command):
    np.save("in.npy", np.array([[1, 2]], "int8"))
    for words in ("-v in.npy", "-q --set k=-1 'v*k' in.npy", "--set k=1 -- '-v * k' in.npy", "' -v' in.npy -j2"):
        assert command(f"expr --format txt {words}").stdout == b"-1 -2\n"
    assert command("""run "abs | sub --with (expr '-v') | expr -v" in.npy --format txt""").stdout == b"-2 -4\n"
    assert "quotes" in command("run 'expr v + 1' in.npy", 2).message
    assert "--set j has no effect" in command("expr v in.npy --set j=1 -o out.npy").notes[0]
    assert "few levels" in command("expr '(v - 9) / (v + 9)' in.npy -o out.bin", 2).message


def test_a_file_and_what_it_reads_count_as_inputs(command):
    Path("filters").mkdir()
    Path("filters/k.txt").write_text("2")
    Path("filters/f.txt").write_bytes(b'\xef\xbb\xbf# A title\r\n\r\nconv(v, "k.txt") - read("dark.npy")\r\n')
    np.save("in.npy", np.array([[5, 6]], "uint8"))
    job = "expr --file filters/f.txt in.npy -o out/ --resume"
    for level in (1, 2):
        np.save("filters/dark.npy", np.full((1, 2), level, "uint8"))
        assert "up to date" not in command(job).message and "up to date" in command(job).message
        assert np.load("out/in.npy").tolist() == [[10 - level, 12 - level]]
    Path("filters/k.txt").write_text("3")
    assert "up to date" not in command(job).message
    assert "also an input" in command("expr --file filters/f.txt in.npy -o filters/dark.npy", 1).message
    chain = pickle.loads(pickle.dumps(imgpipe.Pipeline("expr --file filters/f.txt")))
    assert chain(np.array([[5, 6]], "uint8")).tolist() == [[13, 16]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("v.real", "line 1, column 1: attributes"),
        ("1 + __import__('os')", "column 5: unknown function"),
        ("import os", "nothing can be imported"),
        ("for i in (): lambda: 0\nv", "Lambda"),
        ("k = 1\n\n  v", "line 3"),
        ("'é', whte", "column 6: unknown name 'whte'.*did you mean white"),
        ("sqr(v)", "did you mean sqrt"),
        ("blur(v, sigm=2)", "did you mean sigma"),
        ("1 + blur(v, sigma=-1)", "column 5: blur: --sigma"),
        ("blur(v, sigma=v)", "constant"),
        ("v[0.5, 0]", "whole numbers"),
        ("v[x, 0]", "constant"),
        ("v / 3 & 1", "whole numbers"),
        ("c1", "no c1 in 1 channel"),
        ("p, q = v\np", "unpacked"),
        ("k = v", "last line"),
        ("stats(v)", "chain"),
        ("", "empty"),
        ("9**9**9", "1023 bits"),
        ("2**1023", "1023 bits"),
        ("v ** v", "1023 bits"),
        ("1 << v", "127 bits"),
        ("v << 120", "127 bits"),
        ("v >> (v - 1)", "negative"),
        ("k = 9\nfor i in range(99): k *= k\nk", "1023 bits"),
        ("for i in range(10**30): k = 1\nv", "100000 terms"),
        ("k = (1, 1)\nfor i in range(99): k = (k, k)\nv", "tuples nest"),
        ("for i in range(4096): v += 1\nv", "4096 operations"),
        ("for i in range(257): v = flip(v)\nv", "256 times"),
        ("-" * 201 + "v", "nests"),
        ("-" * 60000 + "v", "nests"),
        ("v" + " " * 65536, "65536 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_name_their_cause(text, words):
    with pytest.raises(ValueError, match=words):
        imgpipe.expr(GREY, text)


@pytest.mark.parametrize(
    "text",
    ["2**1022 > v", "v << 119", "for i in range(4095): v ^= 1\nv", "-" * 198 + "v", "v" + " " * 65535],
    ids=lambda text: text[:20],
)
def test_what_is_just_within_the_limits(text):
    assert imgpipe.expr(GREY, text).shape == GREY.shape


VALUES = """v v v c0 r a x t 0 1 2 -1 0.5 1e999 nan 99999999999999999999 True None "k" '' width (v) (v) (v,2) (1,2) é"""
MARKS = "+ - * / // % ** & | ^ ~ << >> < == and or not if else ( ) ( ) [ ] [1,0] , , = += ; : . for in \\ # sigma="
CALLS = "range min max where log round blur sobel conv pad resize mean percentile read sum clip"
WORDS = [*f"{VALUES} {MARKS} {CALLS}".split(), "\n", "\t"]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.sweep(2)
def test_any_text_gives_a_result_or_a_clear_error(seed):
    choose, results = random.Random(seed), 0
    for _ in range(6000):
        text = " ".join(choose.choices(WORDS, k=choose.randint(1, 5)))
        try:
            with warnings.catch_warnings(action="ignore"):
                results += imgpipe.expr(choose.choice([RGB, GREY.astype("float32")]), text) is not None
        except (ImgpipeError, FileNotFoundError):
            continue
        except Exception as error:
            raise AssertionError(text) from error
    assert results > 100


def box_mean(values, side):
    return ndimage.uniform_filter(values.astype(float), side, mode="nearest")


def sample(name, image, **settings):
    return imgpipe.expr(image, file=ROOT / "samples" / f"{name}.txt", set=settings)


def test_the_sample_filters(device):
    image = np.fromfile(ROOT / "samples" / "buildings.bin", "uint8").reshape(390, 390)[:60, :90]
    mean = box_mean(image, 31)
    level = mean * (1 + 0.2 * (np.sqrt(box_mean(image**2.0, 31) - mean**2) / 128 - 1))
    np.testing.assert_array_equal(sample("sauvola", image, k=0.2), 255 * (image > level))

    def census(window):
        return np.delete(window < window[12], 12) @ 2 ** np.arange(23, -1, -1)

    np.testing.assert_array_equal(
        sample("census", image), ndimage.generic_filter(image.astype(float), census, 5, mode="nearest")
    )
    radar = (image * np.random.default_rng(0).gamma(4, 1 / 4, image.shape)).astype("float32")
    mean = box_mean(radar, 7)
    weight = (1 - (1 / 4) / (box_mean(radar**2.0, 7) / mean**2 - 1)).clip(0)
    np.testing.assert_allclose(sample("lee", radar, looks=4), mean + weight * (radar - mean), atol=0.01)
    # Horn's slope and aspect, as ESRI's manual has them.
    across, down = (ndimage.sobel(image.astype(float), axis, mode="nearest") / (8 * 30) for axis in (1, 0))
    slope, aspect, zenith, sun = (
        np.arctan(np.hypot(across, down)),
        np.arctan2(down, -across),
        np.pi / 4,
        np.radians(135),
    )
    light = np.cos(zenith) * np.cos(slope) + np.sin(zenith) * np.sin(slope) * np.cos(sun - aspect)
    np.testing.assert_allclose(sample("hillshade", image, cell=30), 1 + 254 * light.clip(0), atol=0.501)


@pytest.mark.parametrize("text", ["v", "(c1 - c0) / (c1 + c0)", "where(isnan(v), 1, v)", "c0 + x"])
def test_a_map_with_nodata_keeps_its_place(command, text):
    rasterio = pytest.importorskip("rasterio")
    place = rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)
    with rasterio.open("in.tif", "w", "GTiff", 9, 7, 2, "EPSG:32633", place, "uint16", 0) as file:
        file.write(np.arange(126, dtype="uint16").reshape(2, 7, 9))
    assert not command(f"expr '{text}' in.tif --out-dtype float32 -o out.tif").notes
    with rasterio.open("out.tif") as file:
        assert file.transform == place


@pytest.mark.parametrize("factor", [63, 65, 4097])
def test_whole_arguments_that_float32_would_round_are_kept(device, factor):
    image = np.arange(65_000, 65_536, dtype="uint16")[None]
    found = imgpipe.expr(image, f"sin(v * {factor})", out_dtype="float32")
    np.testing.assert_allclose(found, np.sin(image * float(factor)), 0, 1e-5)


COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}


@pytest.mark.parametrize("level", [2.5, -2.5, 0.1])
@pytest.mark.parametrize("sign", COMPARISONS)
def test_the_numbers_beside_the_level_fall_on_their_own_sides(command, device, sign, level):
    """An expression compares whole numbers with a level that lies between two of them."""
    values, compare = np.arange(-6, 6, dtype="int16").reshape(2, 6), COMPARISONS[sign]
    np.save("in.npy", values)
    command(f"expr '(v {sign} {level}) + 2 * ({level} {sign} v)' in.npy -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), compare(values, level) + 2 * compare(level, values))
