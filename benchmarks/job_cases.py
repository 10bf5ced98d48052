"""The whole commands that are timed on the CPU. Each generator writes its files into the current folder as it goes."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

from imgpipe.machine.tasks import core_count, for_each, in_processes

ROOT = Path(__file__).resolve().parent.parent
PEER = f"{sys.executable} {ROOT}/benchmarks/peers.py"
PHOTO_PEER = f"{sys.executable} {ROOT}/benchmarks/photo_peer.py"
SMALL = f"imgpipe sobel {ROOT}/samples/buildings.bin --size 390x390 -o out/ -q"
LOOP = """
import shutil, statistics, subprocess, sys, time
times = []
for _ in range(int(sys.argv[2])):
    shutil.rmtree("out", ignore_errors=True)
    start = time.perf_counter()
    subprocess.check_call(sys.argv[3:])
    times.append(time.perf_counter() - start)
print(getattr(statistics, sys.argv[1])(times))
"""


class Row(NamedTuple):
    """The first command is ours. Outputs of the `checked` others must match its own within `tolerance`."""

    name: str
    commands: dict[str, str]
    checked: tuple[str, ...] = ()
    tolerance: int = 0
    repeats: int = 3
    """After the round that checks and warms up. With none, that one counts."""
    keeps_outputs: bool = False
    compiles: str = ""
    """Names a command that runs once beforehand, so that even the first round finds its kernels compiled."""
    agreeing: float = 1
    """The share of the values that must match. The rest may differ at borders, or by ties."""


def write_random(path: str, size: int) -> None:
    Path(path).write_bytes(np.random.default_rng(list(path.encode())).bytes(size))


@functools.cache
def photo(seed: int) -> Image.Image:
    """12 megapixels with detail at every scale, as photos have."""
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(0, 256, (3 * n, 4 * n, 3), np.uint8)) for n in (2, 15, 110, 700)]
    mixed = sum(
        np.asarray(each.resize((4000, 3000))) * np.float32(weight)
        for each, weight in zip(layers, (0.6, 0.25, 0.1, 0.05), strict=True)
    )
    return Image.fromarray(mixed.astype(np.uint8))


def write_photos(folder: str, count: int, ext: str) -> None:
    """Eight differ, and the rest are their copies."""
    os.mkdir(folder)
    paths = [f"{folder}/{index:03}.{ext}" for index in range(count)]
    for_each(lambda at: photo(at).save(paths[at], quality=92, compress_level=1), range(min(count, 8)), core_count())
    for_each(lambda at: shutil.copy(paths[at % 8], paths[at]), range(8, count), core_count())


def write_small_photos(folder: str, count: int) -> None:
    def write(index: int) -> None:
        left = index % 3000
        photo(0).crop((left, 0, left + 400 + index % 200, 300 + index % 77)).save(
            f"{folder}/{index:04}.jpg", quality=92
        )

    os.mkdir(folder)
    list(in_processes(write, range(count), core_count(), 2 * core_count()))


@contextlib.contextmanager
def on_disk() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


def loop(count: int, command: str, warm: bool, average: str = "median") -> str:
    """A command that prints the time of one call. A mean includes the start of a warm worker."""
    Path("loop.py").write_text(LOOP)
    return f"{'imgpipe warm -- ' * warm}{sys.executable} loop.py {average} {count} {command}"


def start_up() -> Row:
    return Row(
        "390x390 raw Sobel", {"imgpipe": SMALL, "importing NumPy and Click": f"{sys.executable} imports.py"}, repeats=21
    )


def blurred(name: str, inputs: str, ext: str, repeats: int = 3) -> Row:
    options, peer = "--format jpg --quality 85" * (ext == "jpg"), "OpenCV" + " pool" * ("*" in inputs)
    commands = {
        "imgpipe": f"imgpipe blur --sigma 2 {inputs} {options} -o out/ -q",
        peer: f"{PHOTO_PEER} blur {core_count()} out {inputs}",
    }
    # OpenCV's blur is off by up to 2, and JPEG's rounding magnifies that.
    return Row(name, commands, (peer,), 12 if ext == "jpg" else 2, repeats)


def compared_folders(folder: str) -> Row:
    """Compares a folder of pictures with a copy in which every value is off by one."""
    subprocess.check_call(["imgpipe", "add", "--with", "1", folder, "-o", "brighter/", "-q"])
    each = f"mkdir -p out && ls {folder} | xargs -P {core_count()} -I NAME sh -c"
    unequal = f"vips relational {folder}/NAME brighter/NAME out/NAME.v noteq"
    commands = {
        "imgpipe": f"imgpipe compare {folder} brighter -q; test $? = 1",
        "ImageMagick": f"{each} 'compare -metric PSNR {folder}/NAME brighter/NAME null: 2> out/NAME.txt; test $? = 1'",
        "vips": f"{each} '{unequal} && vips avg out/NAME.v > out/NAME.txt'",
    }
    return Row(f"compare two folders of those {len(os.listdir(folder))} PNGs", commands)


def composed_folder(folder: str) -> Iterator[Row]:
    """Watermarks a folder of JPEGs, and cuts them into tiles."""
    photo(1).resize((300, 100)).convert("RGBA").point(lambda value: value * 3 // 4).save("logo.png")
    each = f"mkdir -p out && ls {folder} | xargs -P {core_count()} -I NAME"
    commands = {
        "imgpipe": f"imgpipe overlay --with logo.png --at top-left {folder} --quality 85 -o out/ -q",
        "ImageMagick": f"{each} composite logo.png {folder}/NAME -quality 85 out/NAME",
        "vips": f"{each} vips composite2 {folder}/NAME logo.png 'out/NAME[Q=85]' over",
    }
    yield Row(f"a watermark on {len(os.listdir(folder))} JPEGs of 12 megapixels", commands)
    commands = {
        "imgpipe": f"imgpipe tiles 500 {folder} --quality 85 -o 'out/{{stem}}_{{frame}}.jpg' -q",
        "vips": f"{each} vips dzsave {folder}/NAME out/NAME --depth one --tile-size 500 --overlap 0 "
        "--suffix '.jpg[Q=85]'",
    }
    yield Row("those JPEGs to tiles of 500x500", commands)
    subprocess.check_call(["imgpipe", "pad", "64", "64", "32", "32", "--value", "white", folder, "-o", "framed/", "-q"])
    commands = {
        "imgpipe": "imgpipe trim --tolerance 10% framed --quality 85 -o out/ -q",
        "ImageMagick": f"{each} convert framed/NAME -fuzz 10% -trim -quality 85 out/NAME",
    }
    yield Row("trim white margins off those JPEGs", commands)
    shutil.rmtree("framed")


def photo_rows() -> Iterator[Row]:
    jpegs, pngs = 32 * core_count(), 4 * core_count()
    with on_disk():
        write_photos("photos", jpegs, "jpg")
        yield blurred(f"{jpegs} JPEGs of 12 megapixels to JPEG, blur --sigma 2, on disk", "photos/*", "jpg")
    write_photos("photos", jpegs, "jpg")
    yield blurred("the same in memory", "photos/*", "jpg")
    yield from composed_folder("photos")
    yield blurred("one of those JPEGs", "photos/000.jpg", "jpg", 15)
    write_small_photos("small", 2000)
    yield blurred("2,000 JPEGs of about 500x340, no two of one size", "small/*", "jpg")
    shutil.rmtree("small")
    write_photos("pngs", pngs, "png")
    yield blurred(f"{pngs} PNGs of 12 megapixels to PNG", "pngs/*", "png")
    yield blurred("one of those PNGs", "pngs/000.png", "png", 7)
    yield compared_folders("pngs")
    shutil.rmtree("brighter")
    shutil.rmtree("pngs")


def small_file_rows() -> Iterator[Row]:
    os.mkdir("raws")
    for index in range(5000):
        write_random(f"raws/{index:04}.bin", 390 * 390)
    commands = {
        "imgpipe": "imgpipe sobel raws --size 390x390 -o out/ -q",
        "OpenCV pool": f"{PEER} sobel 390 {core_count()} out raws/*.bin",
    }
    yield Row("5,000 raw 390x390 files, Sobel", commands, ("OpenCV pool",))
    shutil.rmtree("raws")
    os.mkdir("icons")
    for index, (width, height) in enumerate(2 * np.random.default_rng(0).integers(12, 81, (3000, 2))):
        photo(0).crop((index, 0, index + width, height)).save(f"icons/{index:04}.jpg", quality=92)
    commands = {
        "imgpipe": "imgpipe resize 50% --method area icons --quality 85 -o out/ -q",
        "OpenCV pool": f"{PHOTO_PEER} halve {core_count()} out icons/*",
    }
    # Ties round differently, and JPEG magnifies that.
    yield Row("3,000 JPEGs of 24 to 160 pixels a side, resize 50%", commands, ("OpenCV pool",), 12, agreeing=0.999)
    shutil.rmtree("icons")


def stream_rows() -> Iterator[Row]:
    write_random("frames.bin", 10 * 3840 * 2160 * 3)
    source, sink = f"cat {'frames.bin ' * 20}", "cat >/dev/null"
    commands = {
        "imgpipe": f"{source} | imgpipe sharpen --size 3840x2160 --channels 3 --frames all -q | {sink}",
        "cat in its place": f"{source} | cat | {sink}",
    }
    yield Row("200 RGB frames of 4K, sharpen, pipe to pipe", commands)
    os.unlink("frames.bin")
    stack = np.lib.format.open_memmap("stack.npy", "w+", np.uint16, (256, 2048, 2048))
    stack[:] = np.random.default_rng(0).integers(0, 4096, stack.shape[1:], np.uint16)
    tifffile.imwrite("stack.tif", stack)
    del stack
    commands = {
        "imgpipe": "imgpipe blur stack.tif -o out/ -q",
        "the same as .npy": "imgpipe blur stack.npy --layout nhw -o out/ -q",
    }
    yield Row("a 2 GB uint16 TIFF stack, blur", commands, ("the same as .npy",))
    os.unlink("stack.npy")
    os.unlink("stack.tif")


def y4m_rows() -> Iterator[Row]:
    frames = (b"FRAME\n" + np.random.default_rng(seed).bytes(3840 * 2160 * 3 // 2) for seed in range(60))
    Path("video.y4m").write_bytes(b"YUV4MPEG2 W3840 H2160 F30:1 Ip A1:1 C420jpeg\n" + b"".join(frames))
    filters = {
        "imgpipe": "imgpipe sharpen -q",
        "ffmpeg's unsharp": "ffmpeg -v error -i - -vf unsharp=7:7:1:7:7:1 -f yuv4mpegpipe -",
    }
    commands = {name: f"cat video.y4m | {command} | cat >/dev/null" for name, command in filters.items()}
    yield Row("60 Y4M frames of 4K, sharpen, pipe to pipe", commands)
    os.unlink("video.y4m")


def video_rows() -> Iterator[Row]:
    subprocess.check_call("ffmpeg -v error -f lavfi -i testsrc2=s=1920x1080 -frames 600 video.y4m", shell=True)
    for ours, theirs in (("flip", "hflip"), ("resize 50%", "scale=960:540"), ("blur --sigma 1.5", "gblur=1.5")):
        commands = {
            "imgpipe": f"imgpipe {ours} --planes video.y4m -o out/video.y4m -q",
            f"ffmpeg's {theirs.partition('=')[0]}": f"ffmpeg -v error -i video.y4m -vf {theirs} out/video.y4m",
            "through RGB": f"imgpipe {ours} video.y4m -o out/video.y4m -q",
        }
        yield Row(f"600 Y4M frames of 1080p, {ours} --planes", commands, repeats=1)
    os.unlink("video.y4m")


def replacing_rows() -> Iterator[Row]:
    with on_disk():
        write_random("big.bin", 1 << 28)
        commands = {
            "imgpipe": "imgpipe sobel big.bin --size 16384x16384 -o out/ -q",
            "OpenCV": f"{PEER} sobel 16384 1 out big.bin",
        }
        row = Row("16384x16384 raw Sobel, on disk", commands, ("OpenCV",), repeats=5)
        yield row
        yield row._replace(name="the same, where its outputs exist", keeps_outputs=True)


def cpu_rows() -> Iterator[Row]:
    yield start_up()
    yield Row(
        "one warm 390x390 call",
        {"imgpipe": loop(200, SMALL, True), "python -c pass": loop(200, f"{sys.executable} -c pass", False)},
    )
    write_random("big.bin", 1 << 28)
    for name, rows in (("x", "1 0 -1\n2 0 -2\n1 0 -1"), ("y", "1 2 1\n0 0 0\n-1 -2 -1")):
        Path(f"{name}.mat").write_text(f"3 3 1 0\n{rows}\n")
    vips = "vips rawload big.bin out/in.v 16384 16384 1" + "".join(
        f" && vips conv out/in.v out/{n}.raw {n}.mat --precision integer" for n in "xy"
    )
    commands = {
        "imgpipe": "imgpipe sobel big.bin --size 16384x16384 -o out/ -q",
        "OpenCV": f"{PEER} sobel 16384 1 out big.bin",
        "vips": vips,
    }
    yield Row("16384x16384 raw Sobel", commands, ("OpenCV",))
    os.truncate("big.bin", 10 << 28)
    yield Row(
        "the same with ten times the rows",
        {"imgpipe": "imgpipe sobel big.bin --size 16384x163840 -o out/ -q"},
        repeats=0,
    )
    os.unlink("big.bin")
    yield from replacing_rows()
    write_random("mid.bin", 1 << 24)
    for stage, work in (("conv --kernel 15x15.npy", "15x15.npy"), ("blur --sigma 10", "blur")):
        commands = {
            "imgpipe": f"imgpipe {stage} mid.bin --size 4096x4096 -o out/ -q",
            "OpenCV": f"{PEER} {work} 4096 1 out mid.bin",
        }
        yield Row(f"4096x4096, {stage}", commands, ("OpenCV",), 1, 9)
    yield from photo_rows()
    commands = {
        "imgpipe": "imgpipe run 'blur --sigma 1 | sobel --magnitude' photos/00[0-3]* --format png -o out/ -q",
        # One gradient, which is less work than a magnitude.
        "mogrify": "mogrify -path out -format png -blur 3x1 -morphology Convolve Sobel photos/00[0-3]*",
    }
    yield Row("4 JPEGs of 12 megapixels to PNG, blur and Sobel magnitude", commands, repeats=0)
    yield from y4m_rows()
    yield from stream_rows()
    for count in (10_000, 100_000):
        os.mkdir(f"tiny{count}")
        for index in range(count):
            Path(f"tiny{count}/{index}.bin").write_bytes(os.urandom(256))
        yield Row(
            f"{count:,} raw 16x16 files, Sobel",
            {"imgpipe": f"imgpipe sobel tiny{count} --size 16x16 -o out/ -q"},
            repeats=0,
        )


CPU_GROUPS = (cpu_rows, small_file_rows, video_rows)
