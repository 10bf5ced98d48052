"""The Python functions and `Pipeline`: what arrays they take, what they remember, and what they leave alone."""

import gc
import pickle

import numpy as np
import pytest

import imgpipe
from tests import oracle


def test_import_is_light(shell):
    shell("""python -c 'import imgpipe, sys; assert not {"numpy", "click"} & set(sys.modules)'""")


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda a: a.astype(a.dtype.newbyteorder(">")),
        lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
        lambda a: a.repeat(2, 1)[:, ::2],
    ],
)
def test_any_strides_and_byte_order(device, disguise):
    image, taps = oracle.pixels((21, 34), "uint16"), oracle.pixels((2, 3), "int16") // 9000
    expected = oracle.saturate(oracle.correlate(image, taps), "uint16")
    out = np.zeros((34, 42), "uint16").T[::2]
    assert imgpipe.conv(disguise(image), disguise(taps), out=out, out_dtype="same") is out
    np.testing.assert_array_equal(out, expected)


def test_a_wrong_out_is_refused_before_anything_is_written():
    memory = np.ones((9, 8), "uint8")
    locked = np.ones((8, 8), "uint8")
    locked.flags.writeable = False
    for out in (np.ones((8, 9), "uint8"), np.ones((8, 8), "int16"), memory[1:], locked, [[1] * 8] * 8):
        with pytest.raises(ValueError, match="out"):
            imgpipe.blur(memory[:8], out=out)
        assert np.all(np.asarray(out) == 1)


def test_layouts_are_guessed_only_when_plain():
    assert imgpipe.pad(np.zeros((3, 8, 9)), (1, 0, 0, 0)).shape == (3, 8, 10)
    assert imgpipe.pad(np.zeros((8, 9, 3)), (1, 0, 0, 0)).shape == (8, 10, 3)
    for shape in ((3, 8, 3), (8, 8, 8)):
        with pytest.raises(ValueError, match="layout"):
            imgpipe.blur(np.zeros(shape))


def test_changed_arguments_are_seen(device):
    image, taps, dark = np.full((2, 2), 10, "uint8"), np.array([[1.0]]), np.ones((2, 2), "uint8")
    for value in (1, 2):
        taps[:], dark[:] = value, value
        np.savetxt("k.txt", taps)
        assert imgpipe.conv(image, taps).max() == imgpipe.conv(image, "k.txt").max() == 10 * value
        assert imgpipe.sub(image, dark).max() == 10 - value


@pytest.mark.parametrize("name", ["dark.npy", "dark.txt"])
def test_operand_files_are_closed_with_their_pipeline(recwarn, name):
    image = oracle.pixels((4, 6), "uint8")
    (np.save if name.endswith("npy") else np.savetxt)(name, image)
    chain = imgpipe.Pipeline(f"sub --with {name}")
    assert not chain(image).any()
    del chain
    gc.collect()
    assert not [each for each in recwarn if name in str(each.message)]


def test_a_repeated_call_plans_nothing(device, monkeypatch):
    image, edges = oracle.pixels((20, 30), "uint8"), imgpipe.Pipeline("blur | sobel --magnitude")
    first = edges(image)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(edges))(image), first)
    monkeypatch.setattr("imgpipe.api.calls.compose", None)
    if device == "gpu":
        monkeypatch.setattr("imgpipe.backends.cuda.arranger.arrange", None)
    np.testing.assert_array_equal(edges(image), first)


def test_a_misspelt_option_is_a_type_error():
    with pytest.raises(TypeError, match="sigm"):
        imgpipe.blur(np.zeros((3, 3)), sigm=2)


def test_the_callers_process_is_left_as_it_was(shell):
    script = """
import logging, warnings, numpy as np, tifffile, imagecodecs, imgpipe
from concurrent.futures import ThreadPoolExecutor
from PIL import Image
from threadpoolctl import threadpool_info

def state():
    loggers = map(logging.getLogger, ("tifffile", "imagecodecs", ""))
    threads = [each["num_threads"] for each in threadpool_info()]
    logs = [(each.level, each.handlers[:], each.filters[:]) for each in loggers]
    return Image.MAX_IMAGE_PIXELS, logs, warnings.filters[:], threads

image = np.ones((300, 300), "uint16")
for ext in ("png", "tif", "jpg"):
    Image.fromarray(image.astype("uint8" if ext == "jpg" else "uint16")).save(f"dark.{ext}")
before = state()
with ThreadPoolExecutor(4) as pool:
    chains = [f"blur | sub --with dark.{ext}" for ext in ("png", "tif", "jpg")] * 8
    assert not any(pool.map(lambda chain: imgpipe.Pipeline(chain)(image, out_dtype="same").any(), chains))
assert state() == before
"""
    shell("python -", stdin=script.encode())


def test_autograd_notices_a_saved_tensor_as_out():
    torch = pytest.importorskip("torch")
    weights, saved = torch.ones(3, 3, requires_grad=True), torch.ones(3, 3)
    loss = (weights * saved).sum()
    imgpipe.add(torch.ones(3, 3), 1, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
