"""Times whole commands beside their peers: python -m benchmarks.jobs cpu|gpu|scripts [FOLDER] [PATTERN]

With a PATTERN, only the groups of rows whose names match it are timed, and the other rows stay.
Beside the bench extra, cpu needs vips, ImageMagick and ffmpeg; gpu the gpu-jpeg and cluster extras; and scripts
cuCIM and pandas.
Files go to /dev/shm, or to BENCH_DIR, and those that are said to be on disk to TMPDIR.
"""

import compileall
import csv
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from benchmarks.gpu_job_cases import GPU_GROUPS
from benchmarks.job_cases import CPU_GROUPS, ROOT, Row, small_file_rows
from benchmarks.whole_cases import whole_rows
from imgpipe.machine.tasks import core_count

# No round of a row's commands starts after this, so the longest jobs run once.
ROW_SECONDS = 15
# Started by a small process of its own, since a child's peak memory starts at that of its parent.
STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1000)
sys.exit(status != 0)
"""


def run(command: str, keeps_outputs: bool = False) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process."""
    if not keeps_outputs:
        shutil.rmtree("out", ignore_errors=True)
    os.makedirs("out", exist_ok=True)
    os.sync()  # nobody waits for the disk to take another's outputs
    words = ["sh", "-c", command] if set(command) & set("*'&$|") else command.split()
    printed = subprocess.check_output([sys.executable, "-S", "-c", STOPWATCH, *words]).split()
    return float(printed[0]), float(printed[-1])


def values_in(path: Path) -> np.ndarray:
    if path.suffix in (".jpg", ".png"):
        return np.asarray(Image.open(path))
    if path.suffix == ".tif":
        return tifffile.imread(path)
    if path.suffix == ".zarr":
        import zarr

        store = zarr.open(path, mode="r")
        return np.asarray((store if isinstance(store, zarr.Array) else store["0"])[...])
    return np.load(path, "r") if path.suffix == ".npy" else np.memmap(path, np.uint8, "r")


def sample_of(path: Path) -> np.ndarray:
    """Gives some of an image's values. Of a table: its rows on a scale of percents, and percentiles of the areas."""
    if path.suffix != ".csv":
        return values_in(path).reshape(-1)[::61].astype(np.int32)
    with path.open(newline="") as file:
        areas = [float(row.get("count") or row["area"]) for row in csv.DictReader(file)]
    return np.array([100 * np.log(len(areas)), *np.percentile(areas, range(5, 80, 5))])


def sample_of_outputs() -> np.ndarray:
    paths = sorted(Path("out").glob("[!.]*"))
    return np.concatenate([sample_of(path) for path in sorted({*paths[:2], *paths[-2:]})])


def checked_round(row: Row) -> dict[str, tuple[float, float]]:
    ours, runs = None, {}
    for name, command in row.commands.items():
        runs[name] = run(command)
        if row.checked and ours is None:
            ours = sample_of_outputs()
        elif name in row.checked:
            agreeing = np.mean(np.abs(sample_of_outputs() - ours) <= row.tolerance)
            assert agreeing >= row.agreeing, f"{row.name}: only {agreeing:.1%} of the values of {name} agree"
    return runs


def measure(row: Row) -> dict[str, Any]:
    if row.compiles:
        run(row.commands[row.compiles])
    deadline = time.perf_counter() + ROW_SECONDS
    warming, rounds = checked_round(row), []
    while len(rounds) < row.repeats and time.perf_counter() < deadline:
        rounds.append({name: run(command, row.keeps_outputs) for name, command in row.commands.items()})
    runs = {name: [each[name] for each in rounds or [warming]] for name in row.commands}
    found = {
        name: {"s": statistics.median(s for s, _ in each), "mb": max(mb for _, mb in each)}
        for name, each in runs.items()
    }
    print(row.name, {name: (round(each["s"], 3), round(each["mb"])) for name, each in found.items()}, flush=True)
    return found


def import_path() -> str:
    return os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def main(which: str, folder: str = "benchmarks/results", pattern: str = "") -> None:
    target = Path(folder).resolve() / f"jobs-{which}.json"
    rows = json.loads(target.read_text())["rows"] if pattern and target.exists() else {}
    versions = f"Python {sys.version.split()[0]}, NumPy {np.__version__}"
    machine = f"{core_count()} cores, {versions}, {time.strftime('%Y-%m-%d')}"
    if which != "cpu":
        cards = subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True)
        machine = f"{cards.splitlines()[0]}, {machine}"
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
        groups = {"cpu": CPU_GROUPS, "gpu": GPU_GROUPS, "scripts": (whole_rows, small_file_rows)}[which]
        for row in (row for group in groups if re.search(pattern, group.__name__) for row in group()):
            rows[row.name] = measure(row)
            target.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
