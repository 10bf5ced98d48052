"""Times whole commands beside their peers: python -m benchmarks.jobs cpu|gpu [FOLDER]

The cpu set also needs the vips and mogrify commands. Files go to /dev/shm, or to BENCH_DIR.
"""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from imgpipe.tasks import core_count

ROOT = Path(__file__).resolve().parent.parent
PEER = f"{sys.executable} {ROOT}/benchmarks/peers.py"
SMALL = f"imgpipe sobel {ROOT}/samples/buildings.bin --size 390x390 -o out/ -q"
# Started by a small process of its own, since a child's peak memory starts at that of its parent.
STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1000)
sys.exit(status != 0)
"""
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


def run(command: str) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process."""
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    words = ["sh", "-c", command] if set(command) & set("*'&$") else command.split()
    printed = subprocess.check_output([sys.executable, "-S", "-c", STOPWATCH, *words]).split()
    return float(printed[0]), float(printed[-1])


def sample_of_outputs() -> np.ndarray:
    paths = sorted(Path("out").glob("[!.]*"))
    return np.concatenate([np.memmap(path, np.uint8, "r")[::61] for path in paths[:2] + paths[-2:]]).astype(np.int16)


def measure(row: Row) -> dict[str, Any]:
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in row.commands}
    ours = None
    for repeat in range(row.repeats):
        for name, command in row.commands.items():
            runs[name].append(run(command))
            if not repeat and row.checked and (ours is None or name in row.checked):
                ours = sample_of_outputs() if ours is None else ours
                assert np.abs(sample_of_outputs() - ours).max() <= row.tolerance, f"{row.name}: {name} differs"
    found = {
        name: {"s": statistics.median(s for s, _ in each), "mb": max(mb for _, mb in each)}
        for name, each in runs.items()
    }
    print(row.name, {name: (round(each["s"], 3), round(each["mb"])) for name, each in found.items()}, flush=True)
    return found


def import_path() -> str:
    return os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def write_random(path: str, size: int) -> None:
    Path(path).write_bytes(np.random.default_rng(list(path.encode())).bytes(size))


def write_photos() -> None:
    """Twelve 6-megapixel JPEGs with detail at every scale, as photos have."""
    os.mkdir("photos")
    random = np.random.default_rng(0)
    for index in range(12):
        layers = [Image.fromarray(random.integers(0, 256, (2 * n, 3 * n, 3), np.uint8)) for n in (3, 20, 150, 1000)]
        mixed = sum(
            np.asarray(each.resize((3000, 2000))) * np.float32(weight)
            for each, weight in zip(layers, (0.6, 0.25, 0.1, 0.05), strict=True)
        )
        Image.fromarray(mixed.astype(np.uint8)).save(f"photos/{index}.jpg", quality=92)


def loop(count: int, command: str, warm: bool, average: str = "median") -> str:
    """A command that prints the time of one call. A mean includes the start of a warm worker."""
    Path("loop.py").write_text(LOOP)
    return f"{'imgpipe warm -- ' * warm}{sys.executable} loop.py {average} {count} {command}"


def start_up() -> Row:
    return Row(
        "390x390 raw Sobel", {"imgpipe": SMALL, "importing NumPy and Click": f"{sys.executable} imports.py"}, repeats=21
    )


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
        repeats=1,
    )
    os.unlink("big.bin")
    write_random("mid.bin", 1 << 24)
    for stage, work in (("conv --kernel 15x15.npy", "15x15.npy"), ("blur --sigma 10", "blur")):
        commands = {
            "imgpipe": f"imgpipe {stage} mid.bin --size 4096x4096 -o out/ -q",
            "OpenCV": f"{PEER} {work} 4096 1 out mid.bin",
        }
        yield Row(f"4096x4096, {stage}", commands, ("OpenCV",), 1, 9)
    write_photos()
    commands = {
        "imgpipe": "imgpipe run 'blur --sigma 1 | sobel --magnitude' photos -o out/ -q",
        # One gradient, which is less work than a magnitude.
        "mogrify": "mogrify -path out -format png -blur 3x1 -morphology Convolve Sobel photos/*.jpg",
    }
    yield Row("12 photos of 6 megapixels to PNG, blur and Sobel magnitude", commands, repeats=1)
    for count in (10_000, 100_000):
        os.mkdir(f"tiny{count}")
        for index in range(count):
            Path(f"tiny{count}/{index}.bin").write_bytes(os.urandom(256))
        yield Row(
            f"{count:,} raw 16x16 files, Sobel",
            {"imgpipe": f"imgpipe sobel tiny{count} --size 16x16 -o out/ -q"},
            repeats=1,
        )


def gpu_rows() -> Iterator[Row]:
    def on_each_device(command: str) -> dict[str, str]:
        return {"imgpipe": command} | {
            f"--device {device}": f"{command} --device {device}" for device in ("cpu", "gpu")
        }

    yield start_up()._replace(repeats=9)
    os.mkdir("many")
    for index in range(256):
        write_random(f"many/{index:03}.bin", 1 << 24)
    batch, pool = "many --size 4096x4096 -o out/ -q", f"4096 {core_count()} out many/*.bin"
    checked = ("OpenCV pool", "--device cpu", "--device gpu")
    for stage in ("sobel", "conv --kernel 15x15.npy"):
        run(f"imgpipe {stage} many/000.bin --size 4096x4096 -o out/ -q --device gpu")  # fills the kernel cache
    yield Row(
        "256 raw 4096x4096 files, Sobel",
        on_each_device(f"imgpipe sobel {batch}") | {"OpenCV pool": f"{PEER} sobel {pool}"},
        checked,
    )
    yield Row(
        "the same, warm",
        {
            "imgpipe": loop(5, f"imgpipe sobel {batch}", True),
            "reading and writing": loop(3, f"{PEER} copy 4096 {core_count()} out many/*.bin", False),
        },
        repeats=1,
    )
    commands = on_each_device(f"imgpipe conv --kernel 15x15.npy {batch}") | {"OpenCV pool": f"{PEER} 15x15.npy {pool}"}
    yield Row("256 raw 4096x4096 files, 15x15", commands, checked, 1, 2)
    yield Row("390x390 raw Sobel on each device", on_each_device(SMALL), checked)
    write_random("big.bin", 1 << 28)
    for stage in ("sobel", "conv --kernel 15x15.npy"):
        yield Row(
            f"16384x16384, {stage}",
            on_each_device(f"imgpipe {stage} big.bin --size 16384x16384 -o out/ -q"),
            checked,
            1,
        )
    on_gpu = f"{SMALL} --device gpu"
    yield Row(
        "a call in a loop of 100, --device gpu",
        {"imgpipe": loop(100, on_gpu, True, "mean"), "cold": loop(5, on_gpu, False)},
        repeats=1,
    )


def main(which: str, folder: str = "benchmarks/results") -> None:
    target = Path(folder).resolve() / f"jobs-{which}.json"
    compileall.compile_dir(ROOT / "imgpipe", quiet=1)  # as an installed package is
    with (
        tempfile.TemporaryDirectory(dir=os.environ.get("BENCH_DIR", "/dev/shm")) as work,
        tempfile.TemporaryDirectory() as programs,
    ):
        os.chdir(work)
        Path(programs, "imgpipe").write_text(f"#!{sys.executable}\nfrom imgpipe.__main__ import main\nmain()\n")
        Path(programs, "imgpipe").chmod(0o755)
        os.environ.update(PATH=f"{programs}:{os.environ['PATH']}", PYTHONPATH=import_path())
        Path("imports.py").write_text("import numpy, click")
        taps = np.random.default_rng(0).uniform(0.05, 1, (15, 15))
        np.save("15x15.npy", taps / taps.sum())
        rows = {row.name: measure(row) for row in {"cpu": cpu_rows, "gpu": gpu_rows}[which]()}
    machine = (
        f"{core_count()} cores, Python {sys.version.split()[0]}, NumPy {np.__version__}, {time.strftime('%Y-%m-%d')}"
    )
    target.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
