"""Files that others link to, outputs that change behind a record, and runs that are cut short."""

import errno
import gc
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from imgpipe.storage.atomic import NewFile

h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")

VALUES = np.arange(30, dtype="uint16").reshape(5, 6)


def save_linked(kind, values=VALUES):
    with h5py.File("data.h5", "w") as file:
        file["data"] = values
    if kind == "storage":
        values.tofile("data.h5")
    if not os.path.exists("master.h5"):
        with h5py.File("master.h5", "w") as file:
            if kind == "link":
                file["data"] = h5py.ExternalLink("data.h5", "data")
            elif kind == "virtual":
                layout = h5py.VirtualLayout(values.shape, values.dtype)
                layout[:] = h5py.VirtualSource("data.h5", "data", values.shape)
                file.create_virtual_dataset("data", layout)
            else:
                file.create_dataset("data", values.shape, values.dtype, external=[("data.h5", 0, values.nbytes)])


@pytest.mark.parametrize("kind", ["link", "virtual", "storage"])
def test_a_linked_file_is_an_input(command, kind):
    save_linked(kind)
    np.save("plain.npy", VALUES)
    before = Path("data.h5").read_bytes()
    for arguments in ("--with 7 master.h5", "--with 7 master.h5:/data", "--with master.h5 plain.npy"):
        assert "also an input" in command(f"add {arguments} -o data.h5:/data", 1).message
    assert Path("data.h5").read_bytes() == before
    command(resume := "add --with 7 master.h5 -o out/ --name a.npy --resume")
    assert "up to date" in command(resume).message
    gc.collect()  # the commands ran in this process, where a failed one keeps its operand open until it is collected
    save_linked(kind, VALUES + 1)
    command(resume)
    np.testing.assert_array_equal(np.load("out/a.npy"), VALUES + 8)


def test_a_zarr_that_lost_a_chunk_is_written_again(command):
    np.save("in.npy", VALUES)
    command(resume := "add --with 7 in.npy -o out/ --name a.zarr --resume")
    assert "up to date" in command(resume).message
    os.unlink("out/a.zarr/c/0/0")
    command(resume)
    np.testing.assert_array_equal(zarr.open("out/a.zarr"), VALUES + 7)


def test_the_record_describes_the_file_that_this_run_wrote(command, monkeypatch):
    np.save("in.npy", VALUES)
    publish = NewFile.publish

    def publish_and_be_replaced(self, *, replace):
        publish(self, replace=replace)
        if self.name.endswith("a.npy"):
            np.save("other.npy", VALUES + 100)
            os.replace("other.npy", self.name)

    with monkeypatch.context() as patch:
        patch.setattr(NewFile, "publish", publish_and_be_replaced)
        command(resume := "add --with 7 in.npy -o out/ --name a.npy --resume")
    command(resume)
    np.testing.assert_array_equal(np.load("out/a.npy"), VALUES + 7)


def test_a_full_disk_names_the_output_and_leaves_nothing(command, monkeypatch):
    np.save("in.npy", np.ones((40, 600, 700), "uint8"))

    def full(path, mode):
        if "/c/" in Path(path).as_posix():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open(path, mode)

    monkeypatch.setattr("imgpipe.storage.atomic.open", full, raising=False)
    assert "out.zarr: no space" in command("blur in.npy --layout nhw -o out.zarr", 1).message
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize("inputs", ["a.npy -o out/a.zarr", "a.npy b.npy -j 2 -o out/ --format zarr"])
@pytest.mark.sweep(1)
@pytest.mark.posix
def test_a_terminated_run_leaves_nothing(shell, inputs):
    for name in ("a.npy", "b.npy"):
        np.lib.format.open_memmap(name, "w+", "uint16", (100, 2000, 2000))
    with subprocess.Popen(
        f"exec imgpipe median --window 9 --layout nhw {inputs}", shell=True, stderr=subprocess.DEVNULL
    ) as process:
        while not list(Path().glob("out/.*.part/c")):
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.terminate()
    assert process.returncode == -signal.SIGTERM and not list(Path().glob("out/*.part")) + list(
        Path().glob("out/*.zarr")
    )
