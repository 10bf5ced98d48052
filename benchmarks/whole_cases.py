"""Heavy jobs from file to file, each beside the CuPy script that a user would write instead."""

import functools
import os
import shutil
import sys
from collections.abc import Iterator

import numpy as np
import tifffile

from benchmarks.job_cases import ROOT, Row, write_random
from imgpipe.machine.tasks import core_count, for_each

SCRIPT = f"{sys.executable} {ROOT}/benchmarks/gpu_scripts.py"
NUCLEI = "stats --by '(blur --sigma 2 | threshold --level otsu | label --min-area 20)'"
# Half of the blobs' height. The scripts' splines blur their edges, and ours do not.
_RESAMPLED = 450


def write_volume() -> np.ndarray:
    """Writes 1 GB of noisy blobs, at levels of 100 and 1,000. A process of its own makes it, on the GPU."""
    os.spawnv(os.P_WAIT, sys.executable, [*SCRIPT.split(), "blobs", "volume.tif"])
    return tifffile.imread("volume.tif")


def beside_script(name: str, job: str, script: str, source: str, output: str = "a.tif", tolerance: int = 1) -> Row:
    commands = {
        "imgpipe": f"imgpipe {job} {source} -o out/{output} -q",
        "CuPy script": f"{SCRIPT} {script} {source} out/{output}",
    }
    return Row(name, commands, ("CuPy script",), tolerance, repeats=1, compiles="imgpipe", agreeing=0.99)


def sobel_rows() -> Iterator[Row]:
    for count, side in ((5000, 390), (256, 4096)):
        os.mkdir("many")
        for_each(functools.partial(write_random, size=side * side), (f"many/{at}.bin" for at in range(count)), 8)
        commands = {
            "imgpipe": f"imgpipe sobel many --size {side}x{side} -o out/ -q --device gpu",
            "CuPy script": f"{sys.executable} {ROOT}/benchmarks/sobel_script.py {side}x{side} many out",
        }
        yield Row(f"Sobel on {count:,} raw {side}x{side} files, --device gpu", commands, ("CuPy script",))
        shutil.rmtree("many")


def whole_rows() -> Iterator[Row]:
    import zarr

    yield from sobel_rows()
    volume = write_volume()
    shear = "warp --matrix '1,0,1.5,0;0,1,0,0;0,0,1,0'"
    yield beside_script("deskew a 1 GB stack", shear, "deskew", "volume.tif", tolerance=_RESAMPLED)
    clipped = "project --op clipped --out-dtype same"
    yield beside_script("sigma-clipped mean of a 1 GB stack", clipped, "clipped", "volume.tif")
    objects = "stats --by '(blur --sigma 2 | threshold --level 500 | label --connectivity 26)'"
    yield beside_script("measure the 3-D objects of a 1 GB stack", objects, "objects", "volume.tif", "a.csv", 3)
    os.unlink("volume.tif")

    zarr.create_array("volume.zarr", data=volume, chunks=(64, 256, 256))
    blur = "blur --sigma 2 --sigma-z 2"
    yield beside_script("blur a 1 GB Zarr in 3-D", blur, "blur", "volume.zarr", "a.zarr")
    shutil.rmtree("volume.zarr")

    tifffile.imwrite("quarter.tif", volume[:, :1024, :1024])
    distance = "run 'threshold --level 500 | distance --spacing 1,1,2'"
    yield beside_script("3-D distances in 1024x1024x128", distance, "distance", "quarter.tif")

    steps = np.random.default_rng(0).integers(-1, 2, (len(volume), 2)).cumsum(0)
    tifffile.imwrite("drift.tif", np.stack([np.roll(volume[0], step, (0, 1)) for step in steps]))
    yield beside_script("align 128 frames of 2048x2048", "align", "align", "drift.tif", tolerance=_RESAMPLED)
    os.unlink("drift.tif")

    os.mkdir("wells")
    for_each(lambda at: tifffile.imwrite(f"wells/{at:03}.tif", volume[at]), range(len(volume)), core_count())
    yield beside_script("count nuclei in 128 wells", NUCLEI, "nuclei", "wells", "a.csv", 3)
    shutil.rmtree("wells")

    tifffile.imwrite("slide.tif", np.tile(volume[0], (10, 10)), tile=(512, 512), compression="zstd")
    yield beside_script("count nuclei on a slide of 420 megapixels", NUCLEI, "nuclei", "slide.tif", "a.csv", 3)
    yield beside_script("rotate that slide", "rotate 7", "rotate", "slide.tif", tolerance=_RESAMPLED)
    os.unlink("slide.tif")
