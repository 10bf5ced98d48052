"""What only a real GPU can show."""

import numpy as np
import pytest

import imgpipe
from imgpipe.backends.cuda import open_gpu
from tests import oracle

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture(autouse=True)
def _no_default_device(monkeypatch, _in_empty_folder):
    monkeypatch.delenv("IMGPIPE_DEVICE")


@pytest.mark.parametrize("size", [3, 9])
@pytest.mark.parametrize("view", [lambda a: a[1:, 3:-2], lambda a: a.T, lambda a: a[::-1], lambda a: a[::2, ::-3]])
def test_any_strides_in_and_out(cupy, view, size):
    image, taps = oracle.pixels((77, 320), "uint8"), oracle.pixels((size, size), "int8")
    memory, expected = cupy.full(image.shape, 7, "int32"), np.full(image.shape, 7, "int32")
    view(expected)[...] = oracle.correlate(view(image), taps, "reflect")
    imgpipe.conv(view(cupy.asarray(image)), cupy.asarray(taps), border="reflect", out_dtype="int32", out=view(memory))
    np.testing.assert_array_equal(memory.get(), expected)


def test_operands_may_be_on_either_side(cupy):
    a, b = oracle.pixels((5, 9), "float32"), oracle.pixels((5, 9), "float32", 1)
    for operand in (b, cupy.asarray(b)):
        np.testing.assert_array_equal(imgpipe.sub(cupy.asarray(a), operand).get(), a - b)


def test_a_wrong_out_is_refused(cupy):
    memory = cupy.ones((9, 16), "float32")
    for out in (np.ones((8, 8), "float32"), memory[1:, 1:9], cupy.ones((8, 8), "int8")):
        with pytest.raises(ValueError, match="out"):
            imgpipe.laplacian(memory[:8, :8], out=out)
    assert imgpipe.laplacian(memory[:8, :8], out=memory[:8, 8:]).max() == 0


def test_a_repeated_call_only_queues_work_on_the_callers_stream(cupy):
    """A stream that is being captured fails on any wait, and runs nothing until its graph is launched."""
    image, edges = oracle.pixels((50, 60), "uint8"), imgpipe.Pipeline("blur | sobel --magnitude")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        on_device = cupy.asarray(image)
        expected = edges(on_device)
        out = cupy.zeros_like(expected)
        stream.begin_capture()
        edges(on_device, out=out)
        graph = stream.end_capture()
        assert not out.any()
        graph.launch(stream)
        assert (out == expected).all() and out.any()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32"])
def test_torch_tensors_stay_tensors(dtype):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        batch = (torch.randn(2, 3, 30, 41, device="cuda") * 50).to(getattr(torch, dtype))
        padded = imgpipe.pad(batch, (1, 2, 3, 4), layout="nchw")
        assert torch.equal(padded, torch.nn.functional.pad(batch.float(), (1, 2, 3, 4), "replicate").to(batch.dtype))
    assert torch.equal(imgpipe.pad(batch.cpu(), (1, 2, 3, 4), layout="nchw"), padded.cpu())


@pytest.mark.parametrize("shape", [(15, 15), (4, 7, 7), (5, 8, 3, 3)])
def test_cards_without_tensor_cores_give_the_same(cupy, monkeypatch, shape):
    image, taps = oracle.pixels((40, 90, 8), "uint8"), oracle.pixels(shape, "int8")
    monkeypatch.setattr(open_gpu(), "tensor_cores", False)
    plain = imgpipe.conv(cupy.asarray(image), taps, layout="hwc", out_dtype="int32").get()
    np.testing.assert_array_equal(plain, imgpipe.conv(image, taps, layout="hwc", out_dtype="int32", device="cpu"))


def test_new_taps_compile_nothing(cupy, monkeypatch):
    image = cupy.asarray(oracle.pixels((40, 50), "uint8"))
    for size in (3, 15):
        imgpipe.conv(image, oracle.pixels((size, size), "float32") / 999)
        with monkeypatch.context() as patch:
            patch.setattr(cupy, "RawKernel", None)
            taps = oracle.pixels((size, size), "float32", 1) / 999
            oracle.assert_within(
                imgpipe.conv(image, taps).get(), oracle.correlate(image.get(), taps), oracle.bound(image.get(), taps)
            )


def test_a_full_gpu_means_smaller_strips(cupy):
    image, pool = oracle.pixels((1500, 1500), "uint8"), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + (1 << 20))
    try:
        result = imgpipe.sobel(image, border="wrap", device="gpu")
    finally:
        pool.set_limit(size=0)
    np.testing.assert_array_equal(result, imgpipe.sobel(image, border="wrap", device="cpu"))


@pytest.mark.huge
@pytest.mark.parametrize("shape", [(65_600, 65_599), (1, 2**32 + 5000)])
def test_more_than_2_to_the_32_pixels(cupy, shape):
    np.save("taps.npy", oracle.pixels((7, 7), "int8"))
    image = cupy.zeros(shape, "uint8")
    corner = oracle.pixels((min(shape[0], 40), 300), "uint8")
    image[-40:, -300:] = cupy.asarray(corner)
    for chain in ("sobel --axis x", "pad 2 2 2 2", "conv --kernel taps.npy --divisor 64", "add --with 3", "sum"):
        result = imgpipe.Pipeline(chain)(image)[-20:, -200:].get()
        np.testing.assert_array_equal(result, imgpipe.Pipeline(chain)(corner, device="cpu")[-20:, -200:])
    del image
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("chain", ["distance", "label | grow --by 3", "align --lost keep"])
def test_a_stack_goes_a_few_frames_at_a_time_on_a_full_gpu(cupy, monkeypatch, recwarn, chain):
    masks = np.stack([np.roll(oracle.pixels((40, 50), "uint8") // 200, step, 1) for step in range(12)])
    expected = imgpipe.Pipeline(chain)(cupy.asarray(masks), layout="nhw").get()
    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.strip_bytes", 2000)
    claims = []

    def room_for_half_the_stack(gpu, wanted):
        claims.append(wanted)
        return max(claims) // 2

    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.room_for_arrays", room_for_half_the_stack)
    np.testing.assert_allclose(imgpipe.Pipeline(chain)(cupy.asarray(masks), layout="nhw").get(), expected, atol=1e-4)
    assert len(claims) > 1, "it went by no plan"
