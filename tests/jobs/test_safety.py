"""No file and no finished work is lost."""

import errno
import io
import json
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgpipe import cli
from imgpipe.machine import system
from imgpipe.storage import atomic
from tests import oracle


@pytest.fixture(autouse=True)
def _photos(_in_empty_folder):
    os.makedirs("d/sub")
    for seed, name in enumerate(("a", "b", "sub/c")):
        Image.fromarray(oracle.pixels((6, 8), "uint8", seed)).save(f"d/{name}.png")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "blur d -o new/ --preview d/b.png",
        "blur d -r -o new/ --preview d/sub/c.png --resume",
        "blur --files-from list.png -o new/ --preview list.png",
        "run --file chain.png d/a.png -o new/ --preview chain.png",
        "sub --with d/b.png d/a.png -o new/ --preview d/b.png",
        "abs r.bin -o r.bin.json --format txt",
        "sub --with r.bin d/a.png -o r.bin.json --format txt",
        "blur d -o new/ --preview new/b.png",
    ],
)
def test_no_file_that_a_job_reads_or_writes_is_overwritten(command, capfdbinary, arguments):
    Path("list.png").write_text("d/a.png\n")
    Path("chain.png").write_text("abs\n")
    command("convert d/a.png -o r.bin --sidecar")
    before = contents()
    cli.run(arguments.split())
    assert before.items() <= contents().items()
    assert b"also an " in capfdbinary.readouterr().err


def done(command, arguments):
    return sorted(
        json.loads(line)["input"].replace(os.sep, "/")
        for line in command(f"{arguments} --resume --json").stdout.splitlines()
    )


def test_resume_counts_planned_names(command):
    for name in ("one.png", "two.png"):
        assert done(command, f"blur d/a.png -o {name}") == ["d/a.png"] and os.path.exists(name)
    assert done(command, "blur d/a.png -o one.png") == []
    done(command, "blur d/sub -o out/")
    assert "d/sub/c.png" in done(command, "blur d -r -o out/") and os.path.exists("out/sub/c.png")
    done(command, "blur d -r -o out/ --preview sheet.png")
    assert os.path.exists("sheet.png")


def test_a_folder_resumes_into_itself(command):
    assert done(command, "blur --split d -o d/") == ["d/a.png", "d/b.png"]
    assert done(command, "blur --split d -o d/") == []
    assert done(command, "blur --sigma 2 --split d -o d/") == ["d/a.png", "d/b.png"]
    shutil.rmtree("d/.imgpipe-record")
    Path("d/b_filter.00.png").write_bytes(mine := Path("d/a.png").read_bytes())
    assert "other content" in command("blur --sigma 2 --split d -o d/ --resume", 1).message
    assert Path("d/b_filter.00.png").read_bytes() == mine
    os.unlink("d/b_filter.00.png")
    assert done(command, "blur --sigma 2 --split d -o d/") == ["d/b.png"]
    assert len(list(Path("d").glob("*.png"))) == 4


@pytest.mark.parametrize("unnamed", [True, False])
def test_an_error_at_close_keeps_every_good_file(command, monkeypatch, unnamed):
    class FailsLast(io.FileIO):
        def close(self):
            was_open = not self.closed
            super().close()
            if was_open and self is opened[-1]:
                raise OSError(errno.EDQUOT, "Disk quota exceeded")

    def failing_open(descriptor, *arguments, **options):
        opened.append(FailsLast(descriptor, "r+"))
        return opened[-1]

    command("sobel d/a.png -o out/")
    before, opened = contents(), []
    monkeypatch.setattr(atomic, "open", failing_open, raising=False)
    if not unnamed:
        monkeypatch.setattr(system, "open_unnamed", lambda folder: None)
    assert "quota" in command("sobel d/a.png --flip -o out/", 1).message
    assert contents() == before


@pytest.mark.linux
def test_a_replaced_file_keeps_its_access(command):
    def access():
        status = os.stat("out.png")
        return (
            status.st_mode,
            status.st_uid,
            status.st_gid,
            {n: os.getxattr("out.png", n) for n in os.listxattr("out.png")},
        )

    # The owner and user 4321 may write, and the group may do nothing.
    entries = [(1, 6, -1), (2, 6, 4321), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    Path("out.png").touch(0o640)
    try:
        os.chown("out.png", 1234, 5678)
        os.setxattr(".", "system.posix_acl_default", acl)
    except OSError as error:
        pytest.skip(f"needs root and ACLs: {error}")
    for _ in ("the folder's list must not be added", "the file's own must stay"):
        before = access()
        command("blur d/a.png -o out.png")
        assert access() == before
        os.setxattr("out.png", "system.posix_acl_access", acl)


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("name", ["out.bin", "out.tif", "out.h5", "out.zarr"])
def test_a_replacement_is_as_a_new_file_and_leaves_nothing_behind(command, monkeypatch, name, can_exchange):
    pytest.importorskip({"out.h5": "h5py", "out.zarr": "zarr"}.get(name, "numpy"))
    if not can_exchange:
        monkeypatch.setattr(system, "exchanged", lambda *paths: False)
    command(f"blur d/a.png -o {name}")
    new = contents()
    command(f"pad 9 9 9 9 d/b.png -o {name}")
    assert contents() != new
    command(f"blur d/a.png -o {name}")
    assert contents() == new


@pytest.mark.posix
def test_a_group_that_cannot_be_kept_gets_no_access(command, monkeypatch):
    Path("out.png").touch(0o640)
    try:
        os.chown("out.png", -1, 5678)
    except PermissionError:
        pytest.skip("needs root")
    monkeypatch.setattr(os, "chown", lambda *arguments: None)
    command("blur d/a.png -o out.png")
    assert os.stat("out.png").st_mode & 0o777 == 0o600


@pytest.mark.posix
@pytest.mark.parametrize(
    ("job", "name"),
    [
        ("sobel d/a.png -o out/", "a_filter.01.png"),
        ("blur d/a.png -o out/ --name {frame}.png", "00.png"),
        ("blur d/a.png -o out/ --name a.zarr", "a.zarr"),
        ("blur d/a.png -o out/a.png --preview out/sheet.png", "sheet.png"),
        ("blur d/a.png -o out/a.bin --sidecar", "a.bin.json"),
        ("stats d/a.png -o out/a.csv", "a.csv"),
    ],
)
def test_a_pipe_or_device_is_never_replaced_by_a_file(command, job, name):
    if name.endswith(".zarr"):
        pytest.importorskip("zarr")
    os.mkdir("out")
    os.mkfifo("pipe")
    os.symlink("../pipe", f"out/{name}")
    assert f"out/{name} is a device or a pipe" in command(job, 1).message
    assert Path("pipe").is_fifo() and os.listdir("out") == [name] and sorted(os.listdir()) == ["d", "out", "pipe"]


@pytest.mark.posix
def test_pipes_and_loops_in_a_folder_are_named_and_the_rest_go_on(shell):
    os.mkfifo("d/fifo.png")
    os.symlink("loop.png", "d/loop.png")
    os.symlink("..", "d/up")
    message = shell("timeout 60 imgpipe blur d -r -o out/", 1).message
    assert all(name in message for name in ("d/fifo.png", "d/loop.png", "d/up"))
    assert len(list(Path("out").rglob("*.png"))) == 3


@pytest.mark.parametrize("warm", ["", "imgpipe warm -- "])
@pytest.mark.sweep(1)
def test_closed_streams(shell, warm):
    np.save("in.npy", np.arange(9))
    closings = ["<&-", ">&-", "2>&-", "--json >&- 2>&-"]
    Path("script").write_text("".join(f"imgpipe abs in.npy -o {n}.npy {each}\n" for n, each in enumerate(closings)))
    shell(f"{warm}sh -e script")
    assert all(Path(f"{n}.npy").read_bytes() == Path("in.npy").read_bytes() for n in range(4))
    assert "closed" in shell(f"{warm}sh -c 'imgpipe abs in.npy >&-'", 1).message


@pytest.mark.linux
def test_warm_with_a_long_tmpdir(shell):
    os.mkdir("t" * 200)
    done = shell(f"TMPDIR=$PWD/{'t' * 200} imgpipe warm -- python -X importtime -m imgpipe sum d/a.png")
    assert done.stdout and "numpy" not in done.message
