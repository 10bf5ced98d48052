"""What fits stays where it is computed, and only what does not is cut or spilled."""

import io
import re

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import imgpipe
from imgpipe.backends.choice import Choice
from tests import oracle
from tests.backends import simulated

DESKEW = "warp --matrix '1,0,1.5,0;0,1,0,0;0,0,1,0'"
OBJECTS = "run 'blur | threshold --level 30000 | label --connectivity 26'"


@pytest.fixture(autouse=True)
def volume(_in_empty_folder):
    np.save("in.npy", values := oracle.pixels((24, 300, 400), "uint16"))
    return values


def phases(command, job):
    lines = command(f"{job} in.npy --layout zyx -o out.npy --explain").stdout.decode().splitlines()
    return [line.strip() for line in lines if re.match(r" *phase \d", line)]


@pytest.fixture
def gpu(monkeypatch):
    """A simulated card. Call it to leave the card so many free bytes."""
    simulated.install(monkeypatch)
    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.strip_bytes", 1 << 20)
    return lambda free: monkeypatch.setattr(simulated.Context, "mem_info", (free, 1 << 32))


@pytest.mark.parametrize("job", [DESKEW, OBJECTS])
def test_memory_decides_where_values_wait_and_never_the_bytes(command, job):
    assert not any("temporary file" in line for line in phases(command, f"{job} --memory 1G"))
    assert any("temporary file" in line or "tasks" in line for line in phases(command, f"{job} --memory 2M"))
    command(f"{job} in.npy --layout zyx -o roomy.npy --memory 1G")
    command(f"{job} in.npy --layout zyx -o tight.npy --memory 2M")
    np.testing.assert_array_equal(np.load("roomy.npy"), np.load("tight.npy"))


def test_a_volume_that_fits_is_warped_from_memory(command):
    assert "into memory" in phases(command, DESKEW)[0]
    assert not any("into memory" in line for line in phases(command, f"{DESKEW} --memory 2M"))


def test_a_light_filter_streams_however_much_room_there_is(command):
    (line,) = phases(command, "blur --memory 100G")
    assert "tasks of" in line and line.endswith("into the output")


@pytest.mark.parametrize("job", [DESKEW, OBJECTS])
def test_what_fits_the_gpu_stays_there(command, gpu, job):
    load, compute, write = phases(command, f"{job} --device gpu")
    assert "copies" in load and load.endswith("the GPU's memory")
    assert compute.endswith("on the GPU, whole, into the GPU's memory") and write.endswith("the output")
    command(f"{job} in.npy --layout zyx -o cpu.npy")
    for free in (1 << 32, 12 << 20):
        gpu(free)
        command(f"{job} in.npy --layout zyx -o gpu.npy --device gpu --strict")
        np.testing.assert_array_equal(np.load("gpu.npy"), np.load("cpu.npy"))
    assert not any(
        "whole, into the GPU" in line for line in phases(command, f"{job} --device gpu")[1:2] if job == DESKEW
    )


def test_a_card_with_a_watchdog_gets_no_long_task(command, gpu, monkeypatch):
    monkeypatch.setattr(simulated.cuda.open_gpu(), "longest_task", 1e-3)
    assert not any("whole" in line for line in phases(command, f"{DESKEW} --device gpu"))


@pytest.mark.parametrize("job", ["median", OBJECTS])
def test_a_card_that_fills_up_gets_smaller_tasks(command, gpu, monkeypatch, job):
    """It says that it has room, and then refuses anything large."""
    allocate = simulated.CUPY.ndarray

    def refusing(shape, dtype):
        if np.prod(shape) * np.dtype(dtype).itemsize > 300_000:
            raise MemoryError
        return allocate(shape, dtype)

    monkeypatch.setattr(simulated.CUPY, "ndarray", refusing)
    command(f"{job} in.npy --layout zyx -o cpu.npy")
    command(f"{job} in.npy --layout zyx -o gpu.npy --device gpu --strict")
    np.testing.assert_array_equal(np.load("gpu.npy"), np.load("cpu.npy"))


def test_auto_finishes_on_the_cpu_what_it_began_on_the_gpu(command, gpu, monkeypatch):
    monkeypatch.setattr("imgpipe.jobs.devices.choose", lambda device, *others: Choice("gpu", ""))

    def failing(*arguments):
        raise simulated.cuda.CannotCompile("no compiler")

    monkeypatch.setattr("imgpipe.backends.cuda.device._program", failing)
    assert "ran on the CPU" in command(f"{OBJECTS} in.npy --layout zyx -o out.npy --device auto").notes[0]
    expected = imgpipe.Pipeline(OBJECTS[5:-1])(np.load("in.npy"), layout="zyx", device="cpu")
    np.testing.assert_array_equal(np.load("out.npy"), expected)


@pytest.mark.parametrize("given", ["2M", "2 MiB", "0.5g", "2048kb", 1 << 21])
def test_python_takes_the_bound_too(device, volume, given):
    mask = volume[:6] > 40000
    expected, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    np.testing.assert_array_equal(imgpipe.label(mask, connectivity=26, layout="zyx", memory=given), expected)


def test_the_environment_gives_the_bound(command, monkeypatch):
    monkeypatch.setenv("IMGPIPE_MEMORY", "2M")
    assert not any("into memory" in line for line in phases(command, DESKEW))
    assert "into memory" in phases(command, f"{DESKEW} --memory 1G")[0]
    monkeypatch.setenv("IMGPIPE_MEMORY", "lots")
    assert "IMGPIPE_MEMORY" in command("flip in.npy --layout zyx -o out.npy", 2).message


@pytest.mark.parametrize("given", ["8", "-1G", "1,5G", "G", "1e9"])
def test_what_is_no_size_is_refused(command, given):
    assert "500M" in command(f"flip in.npy --layout zyx -o out.npy --memory='{given}'", 2).message


def test_a_stack_is_not_read_in_slivers_for_the_gpu(command, gpu):
    load, *_ = phases(command, "project --op clipped --device gpu")
    assert "copies" in load and load.endswith("the GPU's memory")


@pytest.mark.parametrize("output", ["out.npy", "out.tif", "- --format npy"])
def test_a_running_sum_goes_straight_to_the_output(command, output):
    np.save("in.npy", picture := oracle.pixels((900, 700, 3), "uint16"))
    job = f"cumsum in.npy --memory 1M -o {output}"
    assert b"in order, into the output" in command(f"{job} --explain").stdout
    written = command(job).stdout
    found = tifffile.imread(output) if "tif" in output else np.load(io.BytesIO(written) if written else output)
    np.testing.assert_array_equal(found, picture.cumsum(0, dtype="int64").cumsum(1))


@pytest.mark.parametrize("output", ["out.npy", "out.tif", "- --format npy"])
@pytest.mark.sweep(2)
def test_blocks_read_a_store_as_it_is_and_the_last_write_to_the_output(command, volume, output):
    job = f"run 'threshold --level 300 | distance' in.npy --layout zyx --device cpu --memory 16M -o {output}"
    assert b"copies" not in command(f"{job} --explain").stdout
    written = command(job).stdout
    found = tifffile.imread(output) if "tif" in output else np.load(io.BytesIO(written) if written else output)
    np.testing.assert_allclose(found, ndimage.distance_transform_edt(volume > 300), rtol=1e-6)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_tiles_go_into_a_store_whole(command, gpu, monkeypatch, device):
    monkeypatch.setattr("imgpipe.backends.cpu.Cpu.strip_bytes", 1 << 18)
    picture = oracle.pixels((700, 2000), "uint16")
    tifffile.imwrite("tiled.tif", picture, tile=(256, 256), compression="zlib")
    job = f"rotate 7 tiled.tif -o out.npy --device {device}"
    assert re.search(r"phase 1  copies .* of 256 rows and \d+ columns", command(f"{job} --explain").stdout.decode())
    command(job)
    np.testing.assert_allclose(np.load("out.npy"), imgpipe.rotate(picture, 7, device="cpu"), atol=1)


def test_a_short_job_on_the_gpu_pins_little_memory(command, monkeypatch):
    simulated.install(monkeypatch)
    monkeypatch.setattr("imgpipe.machine.system.usable_cores", lambda: 4)
    np.lib.format.open_memmap("in.npy", "w+", "uint16", (32, 1024, 1024))
    (line,) = phases(command, "blur --device gpu")
    assert "in 16 tasks of 2 frames" in line


@pytest.mark.parametrize("op", ["max", "min", "sum"])
@pytest.mark.parametrize("jobs", [1, 5])
def test_a_total_over_frames_goes_in_bands_of_many_frames(command, shrink_strips, volume, op, jobs):
    shrink_strips(300_000)
    assert "of 16 frames and" in phases(command, f"project --op {op}")[0]
    assert "of 1 frame" in phases(command, f"run 'dilate --window 21 | project --op {op}'")[0]
    tifffile.imwrite("pages.tif", volume, compression="zlib", rowsperstrip=300)
    for given in ("in.npy --layout zyx", "pages.tif"):
        command(f"project --op {op} {given} -o out.npy -j {jobs} --overwrite")
        np.testing.assert_array_equal(np.load("out.npy").squeeze(), getattr(volume, op)(axis=0))
