"""A pyramid that is written part by part."""

import glob
from pathlib import Path

import numpy as np
import pytest

from tests.jobs.test_parts import _small_parts, files_of, hidden, stack, tasks_done, workers  # noqa: F401


def published(folder):
    return {name: data for name, data in files_of(folder).items() if not name.startswith(".")}


@pytest.mark.parametrize(
    ("chain", "shape", "rounds"),
    [
        ("median", (40, 530, 8), 1),
        ("median", (2, 1100, 150), 2),
        ("blur --sigma 1", (17_001, 33), 3),
        ("sobel", (1300, 300), 2),
    ],
)
@pytest.mark.sweep(3)
def test_workers_write_the_scales_of_a_local_run(command, device, workers, tasks_done, chain, shape, rounds):  # noqa: F811
    stack(shape)
    command(f"run '{chain}' in.npy -o local/x.ome.zarr --pyramid")
    assert not command(f"run '{chain}' in.npy -o shared/x.ome.zarr --pyramid --scheduler anywhere").notes
    assert len({task.round for task in tasks_done}) == rounds
    assert published("shared") == files_of("local") and not hidden("shared")


@pytest.mark.parametrize("left", [1, 3, 9])
def test_resume_goes_on_in_any_round_and_mends_a_torn_scale(command, tasks_done, left):  # noqa: F811
    stack((4500, 150))
    command("median in.npy -o local/x.ome.zarr --pyramid")
    command("median in.npy -o counted/x.ome.zarr --pyramid --resume")
    count = len(tasks_done)
    tasks_done.clear()
    tasks_done.limit = count - left
    command("median in.npy -o out/x.ome.zarr --pyramid --resume", status=130)
    torn = glob.glob("out/.*.parts/*/output-0/1/c/0/0")
    for path in torn:
        Path(path).write_bytes(b"torn")
    tasks_done.clear()
    tasks_done.limit = None
    command("median in.npy -o out/x.ome.zarr --pyramid --resume")
    assert len(tasks_done) == left + len(torn) and bool(torn) == (left < 9)
    assert published("out") == files_of("local")


def test_resume_does_not_take_a_result_without_scales_for_one_with_them(command):
    np.save("in.npy", np.ones((600, 20), np.uint8))
    command("median in.npy -o out/ --format ome-zarr --resume")
    command("median in.npy -o out/ --format ome-zarr --resume --pyramid")
    assert Path("out/in.ome.zarr/1").is_dir()
