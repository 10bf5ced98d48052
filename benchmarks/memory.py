"""Measures the memory of every declared stage, and of hard cases: python -m benchmarks.memory [FOLDER] [WORDS]

With WORDS, only the rows whose names have them are run, and the others stay. Files go to TMPDIR, and take 7 GB.
Stages that store several copies of their input need up to 21 GB more, and are left out at the largest size.
"""

import itertools
import json
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

from benchmarks.jobs import import_path, run
from imgpipe.backends.cpu import native
from imgpipe.stages import all_stages
from imgpipe.toolkit.declare import IN_PLACE, Stage

WIDTH, HEIGHT = 32_000, 20_000
# More workers hold more strips, up to a limit that this is past.
JOBS = 16
# Without a limit, whatever fits stays in memory from phase to phase.
MEMORY = "256M"
STORING = ("distance", "grow", "reconstruct", "fill", "maxima", "watershed", "separate")
# These would widen their results, and so measure files of other sizes.
ARITHMETIC = ("abs", "add", "sub", "mul", "div", "expr", "laplacian", "sobel", "conv", "conv1d", "project")


class Row(NamedTuple):
    """Rows of one group are published as their worst."""

    group: str
    arguments: str
    most_megabytes: int = 150
    is_timed: bool = False


def sparse(name: str, size: int) -> str:
    Path(name).touch()
    os.truncate(name, size)
    return name


def npy(name: str, shape: tuple[int, ...], dtype: str = "uint8") -> str:
    np.lib.format.open_memmap(name, "w+", dtype, shape)
    return name


def suits(stage: Stage, shape: tuple[int, ...]) -> bool:
    """A mosaic has one channel, and the example of `mix` three. Heavy stages and `project` have rows of their own."""
    if stage.name in ("deconvolve", "nlmeans", "align", "project"):
        return False
    return stage.name not in (("demosaic", "bayer") if shape[2:] else ("mix",))


def every_stage() -> Iterator[Row]:
    """Each with the example of its help. A file that it names is as large as the input."""
    for group, shape in (
        ("every stage, 640 MB raw", (HEIGHT, WIDTH)),
        ("every stage, 640 MB RGB .npy", (HEIGHT, WIDTH // 3, 3)),
        ("every stage, 6.4 GB raw", (10 * HEIGHT, WIDTH)),
    ):
        raw = f"{sparse('in.bin', shape[0] * shape[1])} --size {shape[1]}x{shape[0]}"
        source, operand = npy("in.npy", shape) if ".npy" in group else raw, npy("operand.npy", shape)
        for stage in all_stages().values():
            if not suits(stage, shape):
                continue
            if stage.name in STORING and shape[0] > HEIGHT:
                continue
            example = re.sub(r"\w+\.(npy|png)", operand, stage.example).replace("--format npy", "")
            # An integral image of the largest input would take 51 GB.
            target = "-o - >/dev/null" if shape[0] > HEIGHT else "-o out/"
            target = ">/dev/null" if stage.table == IN_PLACE else f"--format npy {target}"
            # These hold boxes of their input, or a strip's runs, beside the strips themselves.
            most = {"most_megabytes": 300} if stage.name in ("rotate", "warp", "undistort", "label", *STORING) else {}
            yield Row(group, f"{stage.name} {example} {source} {target}", **most)


def other_options() -> Iterator[Row]:
    raw = f"{sparse('in.bin', HEIGHT * WIDTH)} --size {WIDTH}x{HEIGHT}"
    for stage in (
        "normalize --clip 1",
        "threshold --level otsu",
        "threshold --window 31",
        "resize 224x224",
        "median --window 31",
    ):
        yield Row("every other kind of option, 640 MB raw", f"{stage} {raw} -o out/", 300)
    stack = npy("in.npy", (320, 1000, 1000), "uint16")
    for stage in (
        "project --op median",
        "project",
        "blur --sigma-z 2",
        "normalize --per stack",
        "sub --with '(project --op median)'",
        "median --window 3x3x3",
        "label --connectivity 26",
        "distance --spacing 1,1,2",
    ):
        yield Row("every stage across frames, 640 MB", f"{stage} {stack} --layout nhw -o out/", 300)
    yield _timed("transpose --axes xz, a 640 MB .npy", f"transpose --axes xz {stack} --layout nhw -o out/")


def heavy_stages() -> Iterator[Row]:
    """`deconvolve` takes what memory is free, and so has no row."""
    raw = f"{sparse('in.bin', HEIGHT * WIDTH)} --size {WIDTH}x{HEIGHT}"
    yield Row("nlmeans --search 5, 640 MB raw", f"nlmeans --strength 10 --search 5 {raw} -o out/")
    for frames in (256, 1024):
        shear = f"warp --matrix 1,0,0.7,0,0,1,0,0,0,0,1,0 {npy('in.npy', (frames, 1024, 1024), 'uint16')} --layout zyx"
        yield Row(f"a shear of 1024x1024x{frames} uint16", f"{shear} --method linear -o out/", 500, is_timed=True)


def other_formats() -> Iterator[Row]:
    """Each is written from the one before, and the pyramids from the first."""
    source = f"{sparse('in.bin', HEIGHT * WIDTH)} --size {WIDTH // 2}x{HEIGHT} --dtype uint16"
    for target in (
        "a.fits",
        "a.mrc",
        "a.h5 --compression 1",
        "a.zarr",
        "a.raw --out-dtype uint10 --out-pix-fmt raw10 --sidecar",
        "a.y4m --out-pix-fmt yuv420p10le",
        "a.npz",
    ):
        yield Row("blur through FITS, MRC, HDF5, Zarr, RAW10 and Y4M, 640 MB", f"blur {source} -o {target}", 300)
        source = target.split()[0]
    for target in ("b.ome.zarr", "b.ome.tif", "b.tif --compression 1"):
        yield Row("blur --pyramid to OME-Zarr, OME-TIFF and a COG, 640 MB", f"blur a.fits --pyramid -o {target}", 300)


def tiffs() -> Iterator[Row]:
    page = np.random.default_rng(0).integers(0, 4096, (2048, 2048), np.uint16)
    tifffile.imwrite("stack.tif", (page for _ in range(256)), shape=(256, *page.shape), dtype=page.dtype)
    yield Row("blur, a 2 GB TIFF stack", "blur stack.tif -o out/", 300)
    os.unlink("stack.tif")
    tile, tiled = page[:512, :512].astype(np.uint8), {"shape": (40_000, 40_000), "tile": (512, 512), "bigtiff": True}
    tifffile.imwrite("tiled.tif", (tile for _ in range(79 * 79)), dtype=tile.dtype, compression="zstd", **tiled)
    yield Row("blur, a tiled 40000x40000 TIFF", "blur tiled.tif -o out/", 300)
    yield Row("rotate 30, that TIFF", "rotate 30 tiled.tif --format raw -o - >/dev/null", 500, is_timed=True)
    os.unlink("tiled.tif")


def across_chunks() -> Iterator[Row]:
    """Each job at two sizes. Its memory should stay, and its time grow as its input does."""
    import h5py
    import zarr

    page = np.random.default_rng(0).integers(0, 256, (1024, 1024), np.uint16)
    for scale in (1, 4):
        frames, side = 96 * scale, 8192 * math.isqrt(scale)
        pages = np.broadcast_to(page, (frames, *page.shape))
        tifffile.imwrite("pages.tif", iter(pages), shape=pages.shape, dtype=page.dtype, compression="zstd")
        yield _timed(
            f"median of {frames} compressed TIFF pages", "project --op median pages.tif --compression 0 -o out/"
        )
        with h5py.File("frames.h5", "w") as file:
            file.create_dataset("data", data=pages, chunks=(1, *page.shape), compression="lzf")
        yield _timed(f"median of {frames} HDF5 chunks, a frame each", "project --op median frames.h5 -o out/")
        zarr.create_array("deep.zarr", data=pages, chunks=(frames, 128, 128), overwrite=True)
        yield _timed(f"info on Zarr in chunks {frames} deep", "info deep.zarr >/dev/null")
        large = np.tile(page.astype(np.uint8), (side // 1024,) * 2)
        tifffile.imwrite("strips.tif", large, compression="zstd", rowsperstrip=16)
        yield _timed(
            f"rotate 90, a compressed {side}x{side} TIFF in strips", "rotate 90 strips.tif --compression 0 -o out/"
        )
        with h5py.File("columns.h5", "w") as file:
            file.create_dataset("data", data=large, chunks=(side, 16), compression="lzf")
        del large
        yield _timed(f"blur, {side}x{side} HDF5 in chunks 16 wide", "blur columns.h5 -o out/")
        signal = npy("in.npy", (2, 2_500_000 * scale))
        yield _timed(f"Lanczos resize, {2_500_000 * scale}x2", f"resize 70% --method lanczos {signal} -o out/")


def _timed(job: str, arguments: str) -> Row:
    return Row(f"across chunks: {job}", arguments, 400, is_timed=True)


def wide_windows() -> Iterator[Row]:
    for stage, shape in (
        ("pool --window 64x64 --stride 64", (16384, 16384)),
        ("blur --sigma 2700", (20, 30)),
        ("blur --sigma 1000", (4096, 4096)),
        ("pool --window 100000", (4_000_000,)),
        (f"run '{' | '.join(['blur | normalize'] * 16)}'", (4096, 4096)),
        (f"run '{' | '.join(['normalize'] * 256)}'", (2048, 2048)),
    ):
        stages = stage.count("|") + 1
        name = f"{stages} stages of {'blur and ' * ('blur' in stage)}normalize" if stages > 1 else stage
        yield Row(f"{name}, {'x'.join(map(str, shape[::-1]))}", f"{stage} {npy('in.npy', shape)} -o out/", 1000)


def main(folder: str = "benchmarks/results", words: str = "") -> None:
    target, worst, over = Path(folder).resolve() / "memory.json", {}, []
    others = json.loads(target.read_text())["rows"] if words and target.exists() else {}
    os.environ.update(PYTHONPATH=import_path(), IMGPIPE_DEVICE="cpu")
    native.library()  # or the first row could measure the compiler
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        kinds = (
            every_stage(),
            other_options(),
            heavy_stages(),
            other_formats(),
            tiffs(),
            across_chunks(),
            wide_windows(),
        )
        for row in itertools.chain(*kinds):
            if words not in row.group:
                continue
            options = "" if row.arguments.startswith("info") else f"-j {JOBS} --memory {MEMORY} -q"
            options += " --out-dtype same" * (row.arguments.split()[0] in ARITHMETIC)
            seconds, megabytes = run(f"exec '{sys.executable}' -m imgpipe {row.arguments} {options} 2>/dev/null")
            print(f"{megabytes:5.0f} MB {seconds:6.2f} s  {row.arguments[:100]}", flush=True)
            over += [row.arguments] * (megabytes > row.most_megabytes)
            if megabytes > worst.get(row.group, {"mb": 0})["mb"]:
                timing = {"seconds": round(seconds, 1)} if row.is_timed else {}
                worst[row.group] = {"mb": megabytes, "stage": row.arguments.split()[0], **timing}
                target.write_text(json.dumps({"jobs": JOBS, "memory": MEMORY, "rows": others | worst}, indent=1) + "\n")
    assert not over, f"too much memory: {over}"


if __name__ == "__main__":
    main(*sys.argv[1:])
