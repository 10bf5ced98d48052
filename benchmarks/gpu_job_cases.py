"""The whole commands that are timed beside a GPU: heavy filters, and jobs for which `auto` has to choose.

Each runs once for its kernels, and is then timed once, so that all take about four minutes.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.job_cases import (
    PHOTO_PEER,
    ROOT,
    SMALL,
    Row,
    blurred,
    loop,
    write_photos,
    write_random,
    write_small_photos,
)
from benchmarks.scene import measured_psf
from imgpipe.machine.tasks import core_count, for_each

# A second process holds the rest of the card's memory. It prints the time of the command alone.
CROWD = """
import cupy, subprocess, sys, time
held = cupy.cuda.Memory(cupy.cuda.Device().mem_info[0] - 2 * 10**9)
start = time.perf_counter()
subprocess.check_call(sys.argv[1:])
print(time.perf_counter() - start)
"""


def once(name: str, commands: dict[str, str], tolerance: int = 0) -> Row:
    """Gives a row whose commands all have to agree."""
    return Row(name, commands, (*commands,), tolerance, repeats=0, compiles=next(iter(commands)))


def on_each_device(row: Row) -> Row:
    """Adds the two commands that `auto` chooses from."""
    forced = {f"--device {device}": f"{row.commands['imgpipe']} --device {device}" for device in ("cpu", "gpu")}
    return row._replace(commands=row.commands | forced, checked=(*row.checked, *forced), compiles="--device gpu")


def deconvolution_rows() -> Iterator[Row]:
    volume = np.random.default_rng(0).integers(100, 4096, (128, 1024, 1024), np.uint16)
    tifffile.imwrite("volume.tif", volume)
    tifffile.imwrite("psf.tif", measured_psf(63))
    Path("crowd.py").write_text(CROWD)
    job = "imgpipe deconvolve --psf psf.tif --out-dtype same -o out/ -q --iterations"
    ours = f"{job} 50 volume.tif"
    commands = {"imgpipe": ours, "with 2 GB of the GPU free": f"{sys.executable} crowd.py {ours}"}
    yield once("deconvolve, 50 steps, a 1024x1024x128 uint16 TIFF, a PSF of 63x63x63", commands, 4)
    commands = {"imgpipe": f"{job} 5 volume.tif", "--device cpu": f"{job} 5 volume.tif --device cpu"}
    yield once("the same with 5 steps", commands, 1)._replace(compiles="")
    shape, pages = (8, *volume.shape), (page for _ in range(8) for page in volume)
    tifffile.imwrite("series.tif", pages, shape=shape, dtype=volume.dtype, bigtiff=True, metadata={"axes": "TZYX"})
    yield Row("50 steps on a time series of 8 such volumes", {"imgpipe": f"{job} 50 series.tif"}, repeats=0)
    os.unlink("series.tif")


def denoising_rows() -> Iterator[Row]:
    write_photos("noisy", 64, "jpg")
    ours, two = "imgpipe nlmeans --strength 10 --format jpg --quality 85 -o out/ -q", "noisy/00[01]*"
    commands = {
        "imgpipe": f"{ours} {two}",
        "--device cpu": f"{ours} {two} --device cpu",
        "OpenCV": f"{PHOTO_PEER} nlmeans {core_count()} out {two}",
    }
    yield once("nlmeans, 2 RGB JPEGs of 12 megapixels", commands, 16)
    yield Row("nlmeans, 64 of them", {"imgpipe": f"{ours} noisy"}, repeats=0)
    shutil.rmtree("noisy")


def cluster_rows() -> Iterator[Row]:
    np.save("series.npy", np.random.default_rng(0).integers(0, 4096, (64, 1024, 1024, 1), np.uint16))
    start = f"{sys.executable} {ROOT}/benchmarks/on_cluster.py"
    job = "imgpipe nlmeans --strength 2570 series.npy -o out/ -q --device"
    commands = {"2 on one GPU": f"{start} 2 {job} gpu"}
    commands |= {f"{count} on the CPU": f"{start} {count} {job} cpu" for count in (16, 4)}
    yield once("nlmeans of one 1024x1024x64 stack, by the number of workers", commands, 1)
    os.unlink("series.npy")


def choice_rows() -> Iterator[Row]:
    """Gives jobs near the point at which a GPU pays, on all cores and on four."""
    yield on_each_device(once("390x390 raw Sobel", {"imgpipe": SMALL}))._replace(repeats=3)
    write_random("big.bin", 1 << 28)
    os.mkdir("many")
    for_each(lambda index: write_random(f"many/{index:03}.bin", 1 << 24), range(128), core_count())
    big, many = "big.bin --size 16384x16384 -o out/ -q", "many --size 4096x4096 -o out/ -q"
    jobs = {
        "16384x16384, conv 15x15": f"imgpipe conv --kernel 15x15.npy {big}",
        "16384x16384, median --window 15": f"imgpipe median --window 15 {big}",
        "16384x16384, bilateral --radius 4": f"imgpipe bilateral --radius 4 {big}",
        "128 raw 4096x4096 files, conv 15x15": f"imgpipe conv --kernel 15x15.npy {many}",
    }
    four_cores = f"taskset -c {','.join(map(str, sorted(os.sched_getaffinity(0))[:4]))}"
    for name, job in jobs.items():
        yield on_each_device(once(name, {"imgpipe": job}, 1))
        yield on_each_device(once(f"{name}, on 4 cores", {"imgpipe": f"{four_cores} {job}"}, 1))._replace(compiles="")
    os.unlink("big.bin")
    shutil.rmtree("many")
    commands = {"imgpipe": loop(50, f"{SMALL} --device gpu", True, "mean")}
    yield Row("a warm 390x390 call in a loop of 50, --device gpu", commands, repeats=0)


def photo_rows() -> Iterator[Row]:
    write_small_photos("small", 2000)
    yield on_each_device(blurred("2,000 JPEGs of about 500x340, blur --sigma 2", "small/*", "jpg", 0))
    shutil.rmtree("small")
    write_photos("album", 1024, "jpg")
    row = blurred("1,024 JPEGs of 12 megapixels, blur --sigma 2", "album/*", "jpg", 0)
    on_cpu = {"--device cpu": f"{row.commands['imgpipe']} --device cpu"}
    yield row._replace(commands=row.commands | on_cpu, checked=(*row.checked, *on_cpu))
    shutil.rmtree("album")


GPU_GROUPS = (choice_rows, deconvolution_rows, denoising_rows, cluster_rows, photo_rows)
