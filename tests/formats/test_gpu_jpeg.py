"""JPEG on the GPU. Without one, nvImageCodec's own CPU codecs stand in for its others."""

import gc
import itertools
import json
import os
import pickle
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, JpegImagePlugin
from scipy import ndimage

import imgpipe
from imgpipe import formats
from imgpipe.backends import choice
from imgpipe.backends.cuda import OutOfMemory
from imgpipe.formats.jpeg import gpu
from imgpipe.graph.types import Shape
from imgpipe.jobs import cluster, cluster_worker, devices
from tests.backends import simulated

ORIENTATION, COPYRIGHT = 274, 33432
# The most that nvJPEG's decoders differ from libjpeg-turbo.
DECODERS_DIFFER = 3


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def coded(request, monkeypatch, _in_empty_folder):
    """Makes the GPU the default, and lists the shapes of what its codecs take, or None for what they refuse."""
    if not formats.has_gpu_codecs():
        pytest.skip("needs the gpu-jpeg extra")
    if request.param == "simulated":
        if find_spec("cupy"):
            pytest.skip("would spoil the real CuPy")
        simulate(monkeypatch)
    monkeypatch.setenv("IMGPIPE_DEVICE", "gpu")
    taken = SimpleNamespace(decoded=[], encoded=[])

    def listing(method, shapes, frame_of):
        def run(self, kind, tasks):
            results = method(self, kind, tasks)
            is_done = [result not in (None, False) for result in results]
            shapes.extend(frame_of(task).shape if done else None for task, done in zip(tasks, is_done, strict=True))
            return results

        return run

    monkeypatch.setattr(gpu.GpuJpeg, "_decode", listing(gpu.GpuJpeg._decode, taken.decoded, lambda task: task[1]))
    monkeypatch.setattr(gpu.GpuJpeg, "_encode", listing(gpu.GpuJpeg._encode, taken.encoded, lambda task: task))
    monkeypatch.setattr(gpu.GpuJpeg, "_works", counted_apart(gpu.GpuJpeg._works, taken))
    devices._codecs.cache_clear()
    yield taken
    devices._codecs.cache_clear()


def counted_apart(works, taken):
    def run(self):
        result = works(self)
        del taken.decoded[:], taken.encoded[:]
        return result

    return run


def simulate(monkeypatch):
    simulated.install(monkeypatch)
    monkeypatch.setenv("PYNVIMGCODEC_VERBOSITY", "0")
    from nvidia import nvimgcodec

    as_images = nvimgcodec.as_images
    monkeypatch.setattr(nvimgcodec, "as_images", lambda arrays, stream: as_images([a.held for a in arrays], stream))
    monkeypatch.setattr(gpu, "_KERNELS", ("CPU_ONLY",))


def photo(height=70, width=101, channels=3, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(height, width, channels)), (6, 6, 0))
    pixels = np.clip(128 + 900 * noise, 0, 255).astype(np.uint8)
    return Image.fromarray(pixels if channels > 1 else pixels[..., 0])


def difference(first, second):
    first, second = (np.asarray(Image.open(each) if isinstance(each, str) else each) for each in (first, second))
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second)


def folder(count):
    os.mkdir("in")
    for index in range(count):
        photo(40 + index % 3, 56 + index % 5, 3 if index % 4 else 1, index).save(f"in/{index:02}.jpg", quality=92)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("channels", "options"), [(1, {}), (3, {}), (3, {"subsampling": 0, "progressive": True})])
def test_pixels_are_decoded_upright(command, coded, orientation, channels, options):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    photo(channels=channels).save("in.jpg", exif=exif, **options)
    command("convert in.jpg -o out.png --codecs gpu --strict")
    assert coded.decoded == [(70, 101, channels)]
    assert difference("out.png", ImageOps.exif_transpose(Image.open("in.jpg"))).max() <= DECODERS_DIFFER


@pytest.mark.parametrize("chain", ["blur --sigma 2", "sobel", "gray | normalize", "resize 50% | rotate 90", "canny"])
@pytest.mark.parametrize("strip_bytes", [1 << 25, 5000])
def test_filters_between_the_codecs(command, coded, monkeypatch, chain, strip_bytes):
    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.strip_bytes", strip_bytes)
    chain = chain.replace("canny", "canny --low 10 --high 30")
    photo().save("in.jpg")
    command("convert in.jpg -o decoded.png --codecs gpu")
    command(f"run '{chain}' decoded.png -o expected/ --device cpu")
    command(f"run '{chain}' in.jpg -o out/ --format jpg --quality 100 --codecs gpu")
    expected = sorted(map(str, Path("expected").glob("[!.]*")))
    assert len(coded.encoded) == len(expected) and len(coded.decoded) == 2 and all(coded.encoded + coded.decoded)
    for path, wanted in zip(sorted(map(str, Path("out").glob("[!.]*"))), expected, strict=True):
        assert difference(path, wanted).max() <= 6


@pytest.mark.parametrize(("channels", "quality"), [(3, None), (3, 90), (3, 60), (1, 60)])
def test_quality_means_what_it_does_on_the_cpu(command, coded, channels, quality):
    photo(channels=channels).save("in.png")
    for codecs in ("cpu", "gpu"):
        command(f"convert in.png -o {codecs}.jpg --codecs {codecs}" + f" --quality {quality}" * bool(quality))
    ours, theirs = Image.open("cpu.jpg"), Image.open("gpu.jpg")
    assert coded.encoded == [(70, 101, channels)] and theirs.mode == ours.mode
    assert theirs.quantization[0] == ours.quantization[0]
    assert JpegImagePlugin.get_sampling(theirs) == JpegImagePlugin.get_sampling(ours)
    assert difference(theirs, "in.png").mean() < 1.3 * difference(ours, "in.png").mean()


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (40, 1), (3, 3), (3, 50)])
def test_thin_pictures(command, coded, size):
    Image.new("RGB", size, (200, 90, 30)).save("in.jpg")
    command("blur in.jpg -o out.jpg --codecs gpu")
    assert difference("out.jpg", "in.jpg").max() <= 2 * DECODERS_DIFFER


def test_metadata_carries_over(command, coded):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif.update({ORIENTATION: 6, COPYRIGHT: "CC0"})
    photo().save("in.jpg", exif=exif, icc_profile=profile, dpi=(300, 150))
    command("blur in.jpg -o out.jpg --codecs gpu --strict")
    found = Image.open("out.jpg")
    assert coded.encoded == [(101, 70, 3)]
    assert (found.info["icc_profile"], found.info["dpi"], found.getexif()[COPYRIGHT]) == (profile, (150, 300), "CC0")
    assert found.getexif().get(ORIENTATION, 1) == 1 and [name for name, _ in found.applist].count("APP0") == 1


@pytest.mark.parametrize("kind", ["cmyk", "rgb", "12 bits", "lossless"])
def test_unusual_kinds_go_to_the_cpus_decoder(command, coded, kind):
    if kind in ("cmyk", "rgb"):
        photo().convert(kind.upper()).save("in.jpg", keep_rgb=True)
    elif kind == "lossless":
        Path("in.jpg").write_bytes(imagecodecs.jpeg8_encode(np.asarray(photo(channels=1)), lossless=True))
    else:
        Path("in.jpg").write_bytes(imagecodecs.jpeg8_encode(np.asarray(photo(), np.uint16) * 16, bitspersample=12))
    for codecs in ("cpu", "gpu"):
        command(f"convert in.jpg -o {codecs}.npy --codecs {codecs}")
    assert not coded.decoded
    np.testing.assert_array_equal(np.load("gpu.npy"), np.load("cpu.npy"))


def test_what_the_library_refuses_goes_to_the_cpu(command, coded, monkeypatch):
    photo().save("in.jpg")
    command("flip in.jpg -o expected.jpg --codecs cpu")
    monkeypatch.setattr(gpu.GpuJpeg, "_works", lambda self: True)
    monkeypatch.setattr(gpu.GpuJpeg, "_decode", lambda self, kind, tasks: [False] * len(tasks))
    monkeypatch.setattr(gpu.GpuJpeg, "_encode", lambda self, kind, tasks: [None] * len(tasks))
    command("flip in.jpg -o out.jpg --codecs gpu")
    assert Path("out.jpg").read_bytes() == Path("expected.jpg").read_bytes()


def test_a_batch_with_bad_and_other_files(command, coded):
    folder(90)
    Path("in/half.jpg").write_bytes(Path("in/01.jpg").read_bytes()[:-300])
    photo().save("in/other.png")
    done = command("flip in -o out/ --name {stem}.jpg --quality 100 --codecs gpu -j 2", 1)
    assert len(coded.decoded) == 90 and len(coded.encoded) == 91 and all(coded.encoded + coded.decoded)
    error, summary = done.message.splitlines()
    assert error.startswith("imgpipe: in/half.jpg: ") and "truncated" in error and "91 inputs" in summary
    for index in range(90):
        assert difference(f"out/{index:02}.jpg", ImageOps.mirror(Image.open(f"in/{index:02}.jpg"))).max() <= 9


@pytest.mark.slow
def test_a_files_pixels_do_not_depend_on_its_batch(command, coded):
    os.mkdir("in")
    for index in range(80):
        photo(300, 400, seed=index % 2).save(f"in/{index:02}.jpg", progressive=index % 2)
    command("convert in -o out/ --name {stem}.jpg --quality 100 --codecs gpu")
    assert len(coded.decoded) == 80 and all(coded.decoded)
    for index in (0, 1):
        command(f"convert in/{index:02}.jpg -o alone.jpg --quality 100 --codecs gpu")
        assert {Path(f"out/{at:02}.jpg").read_bytes() for at in range(index, 80, 2)} == {Path("alone.jpg").read_bytes()}


def test_a_header_with_two_sizes_is_the_files_fault(command, coded):
    photo().save("in.jpg")
    data = Path("in.jpg").read_bytes()
    start = data.index(b"\xff\xc0")
    frame = data[start : start + 19]
    Path("in.jpg").write_bytes(data.replace(frame, frame + frame[:5] + b"\0\x08\0\x08" + frame[9:]))
    assert "damaged" in command("flip in.jpg -o out.jpg --codecs gpu", 1).message and not any(coded.decoded)


def test_no_picture_is_decoded_into_room_of_another_size(coded):
    photo().save("in.jpg")
    (codec,) = devices.started(choice.Choice("gpu", "", True, "gpu"), 1).codecs.values()
    assert codec._pixels_of(memoryview(Path("in.jpg").read_bytes()), Shape(channels=3, height=8, width=8)) is None


def test_a_whole_batch_is_under_way_on_one_core(command, coded, monkeypatch):
    decoded, everyone = gpu.GpuJpeg.decoded, threading.Barrier(gpu.GpuJpeg.batch, timeout=30)
    monkeypatch.setattr(gpu.GpuJpeg, "decoded", lambda self, values: (everyone.wait(), decoded(self, values))[1])
    folder(everyone.parties)
    command("flip in -o out/ --format jpg --codecs gpu -j 1")
    assert len(coded.encoded) == everyone.parties


def test_a_clusters_worker_takes_them(command, coded, monkeypatch):
    def in_this_process(address, runner, order, items, fail_fast):
        packed = pickle.dumps(order._replace(folder=os.getcwd())), pickle.dumps(items)
        yield from pickle.loads(cluster_worker.run_bundle(imgpipe.__version__, *packed))

    monkeypatch.setattr(cluster, "on_cluster", in_this_process)
    folder(3)
    command("flip in -o out/ --format jpg --codecs gpu --scheduler unused")
    assert len(coded.decoded) == len(coded.encoded) == len(list(Path("out").glob("*.jpg"))) == 3


def test_resuming_does_not_mix_codecs(command, coded):
    folder(3)

    def redone(codecs):
        return command(f"flip in -o out/ --format jpg --resume --json --codecs {codecs}").stdout.count(b"\n")

    assert [redone(each) for each in ("gpu", "gpu", "cpu", "cpu")] == [3, 0, 3, 0]


@pytest.mark.parametrize(("ext", "start", "taken"), [("jpg", 0, 3), ("png", 0, 0), ("jpg", 1, 0)])
def test_auto_takes_them_from_jpeg_to_jpeg_if_that_repays_their_start(command, coded, monkeypatch, ext, start, taken):
    monkeypatch.setattr(choice, "_GPU_CODECS_START", start)
    monkeypatch.setattr(choice, "_TURN_OF_AN_INPUT", 0)
    folder(3)
    photo().save("in/other.png")
    assert (b"codecs   gpu" in command(f"flip in -o out/ --format {ext} --explain").stdout) == bool(taken)
    command(f"flip in -o out/ --format {ext}")
    assert len(coded.decoded) == len(coded.encoded) == taken


@pytest.mark.parametrize("step", ["_pixels_of", "create", "file_of"])
def test_codecs_that_run_out_of_memory_midway(command, coded, monkeypatch, step):
    def run(self, *arguments, real=getattr(gpu.GpuJpeg, step), calls=itertools.count()):  # noqa: B008
        if next(calls) >= 2:
            raise OutOfMemory
        return real(self, *arguments)

    monkeypatch.setattr(choice, "_GPU_CODECS_START", -1)
    monkeypatch.setattr(gpu.GpuJpeg, step, run)
    folder(5)
    assert "on the CPU, since the GPU is out of memory" in command("flip in -o out/ --format jpg").message
    command("flip in -o cpu/ --format jpg --device cpu")
    assert all(difference(f"out/{path.name}", str(path)).mean() < 2 for path in Path("cpu").glob("*.jpg"))
    assert "out of memory" in command("flip in -o asked/ --format jpg --codecs gpu", 1).message


@pytest.mark.parametrize("fault", ["not installed", "no nvJPEG"])
def test_codecs_that_cannot_start(command, coded, monkeypatch, fault):
    monkeypatch.setattr(choice, "_GPU_CODECS_START", 0)
    monkeypatch.setattr(choice, "_TURN_OF_AN_INPUT", 0)
    if fault == "not installed":
        monkeypatch.setattr(gpu, "import_module", lambda name: __import__("absent"))
    else:
        monkeypatch.setattr(gpu.GpuJpeg, "_decode", lambda self, kind, tasks: [False] * len(tasks))
    folder(3)
    (error,) = command("flip in -o out/ --format jpg --codecs gpu", 1).message.splitlines()
    assert "gpu-jpeg" in error and not Path("out").exists()
    reports = list(map(json.loads, command("flip in -o out/ --format jpg --json").stdout.splitlines()))
    assert len(reports) == 3 and all("on the CPU" in each["notes"][0] for each in reports)


@pytest.mark.parametrize("arguments", ["in.png -o out.png", "in.jpg -o out.jpg --preview sheet.png"])
def test_codecs_without_effect_get_a_note(command, coded, arguments):
    for path in ("in.png", "in.jpg"):
        photo().save(path)
    (note,) = command(f"blur {arguments} --codecs gpu").notes
    assert note.startswith("--codecs has no effect") and not coded.decoded + coded.encoded


def test_pictures_are_freed_without_the_collector(command, coded):
    folder(8)
    gc.collect()
    gc.disable()
    try:
        command("sobel in -o out/ --format jpg --codecs gpu")
        assert len(coded.encoded) == 16 and not simulated.ALIVE
    finally:
        gc.enable()


def test_the_library_starts_without_a_word(shell):
    if not formats.has_gpu_codecs():
        pytest.skip("needs the gpu-jpeg extra")
    Path("start.py").write_text(
        "from types import SimpleNamespace\nfrom imgpipe.formats.jpeg import FORMAT\n"
        "try:\n    FORMAT.open_gpu_codec(SimpleNamespace(stream=exit), 1)\n"
        "finally:\n    print('nvidia.nvimgcodec' in __import__('sys').modules)\n"
    )
    done = shell(f"{sys.executable} start.py")
    assert (done.stdout, done.message) == (b"True\n", "")


def test_they_need_a_gpu(command):
    photo().save("in.jpg")
    assert "--device gpu" in command("blur in.jpg -o out.jpg --codecs gpu --device cpu", 2).message
    command("blur in.jpg -o out.jpg --codecs cpu --device auto --strict")
    if not find_spec("cupy"):
        assert "no usable GPU" in command("blur in.jpg -o out.jpg --codecs gpu --device auto", 1).message
