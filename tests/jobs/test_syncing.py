"""What is on the disk before what, and who may read output before it is finished."""

import errno
import os
import stat
from pathlib import Path

import numpy as np
import pytest

from imgpipe.jobs import publishing, staging
from imgpipe.machine import system
from imgpipe.plan import sharing
from imgpipe.storage import atomic
from tests.folders import listed
from tests.jobs.test_parts import workers  # noqa: F401

pytestmark = pytest.mark.posix


@pytest.fixture(autouse=True)
def inputs():
    os.mkdir("in")
    for number in range(5):
        np.save(f"in/{number}.npy", np.full((8, 100, 90, 1), number, np.uint16))


@pytest.fixture
def calls(monkeypatch):
    """Lists syncs and renames, each with its file's inode."""

    def watch(owner, name, word):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *call: seen.append((word, os.stat(call[0]).st_ino)) or real(*call))

    seen = []
    watch(os, "fsync", "sync")
    watch(os, "replace", "rename")
    watch(system, "exchanged", "rename")
    return seen


@pytest.mark.parametrize(
    ("job", "written"),
    [
        ("flip in/0.npy -o out/x.npy", "x.npy"),
        ("sobel in/0.npy -o out/ --format bin --sidecar", "filter*"),
        ("flip in/0.npy -o out/{frame}.png --preview out/sheet.png", "*.png"),
        ("stats in/0.npy -o out/x.csv", "x.csv"),
        ("flip in -o out/ -j 1", "*.npy"),
    ],
)
def test_a_file_is_synced_before_it_replaces_another_and_only_then(command, calls, job, written):
    command(job)
    assert "sync" not in dict(calls)
    calls.clear()
    command(job)
    files = [path.stat().st_ino for path in Path("out").glob(written)]
    assert len(calls) == 2 * len(files) > 0
    assert all(calls.index(("sync", file)) < calls.index(("rename", file)) for file in files)


def test_all_of_a_zarr_is_synced_before_it_replaces_another(command, calls):
    command("flip in/0.npy -o x.zarr")
    calls.clear()
    command("flip in/1.npy -o x.zarr")
    assert calls[-1] == ("rename", os.stat("x.zarr").st_ino)
    assert set(calls[:-1]) == {("sync", path.stat().st_ino) for path in (Path("x.zarr"), *Path("x.zarr").rglob("*"))}


def test_a_batch_syncs_in_groups(command, calls, monkeypatch):
    monkeypatch.setattr("imgpipe.jobs.single._FILES_IN_STEP", 3)
    command("flip in -o out/ -j 1")
    calls.clear()
    command("flip in -o out/ -j 1")
    assert "".join(word[0] for word, _ in calls) == "sssrrrssrr"


@pytest.mark.parametrize("inputs_named", ["in/0.npy", "in"])
def test_a_failed_sync_keeps_the_old_files(command, monkeypatch, inputs_named):
    def failing(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    command("flip in -o out/")
    monkeypatch.setattr(os, "fsync", failing)
    command(f"add --with 9 {inputs_named} -o out/ -j 1", 1)
    assert listed("out") == listed("in") and not np.load("out/0.npy").any()


@pytest.mark.parametrize("where", ["--resume", "--scheduler here"])
@pytest.mark.parametrize("output", ["x.npy", "x.zarr"])
def test_a_part_is_synced_and_private_before_its_journal_vouches_for_it(
    command,
    calls,
    monkeypatch,
    workers,  # noqa: F811
    output,
    where,
):
    def add_checked(self, task, done):
        assert done.receipts
        assert all(("sync", os.stat(f"{self.files}/{each.file}").st_ino) in calls for each in done.receipts)
        assert not any(path.stat().st_mode & 0o077 for path in (Path(self.folder), *Path(self.folder).iterdir()))
        calls.clear()
        added.append(add(self, task, done))

    add, added = staging.Staging.add, []
    monkeypatch.setattr(sharing, "PART_BYTES", 30_000)
    monkeypatch.setattr("imgpipe.jobs.single._FEWEST_PARTS", 2)
    monkeypatch.setattr(staging.Staging, "add", add_checked)
    np.save("in.npy", np.ones((60, 100, 90, 1), np.uint16))
    command(f"flip in.npy -o out/{output} {where} -j 1")
    assert len(added) > 1 and has_usual_rights("out")


def has_usual_rights(folder):
    Path("file").touch()
    usual = {False: Path("file").stat().st_mode, True: Path("in").stat().st_mode}
    return all(path.stat().st_mode == usual[path.is_dir()] for path in Path(folder).rglob("*"))


@pytest.mark.parametrize("has_unnamed", [True, False])
@pytest.mark.parametrize("output", ["x.npy", "x.zarr", "{frame}.png", "{frame}.zarr"])
def test_output_is_private_until_it_is_published(command, monkeypatch, output, has_unnamed):
    def publish_checked(self):
        atomic.sync_all(self.to_sync)  # which gives a file that replaces another its hidden name
        modes.extend(stat.S_IMODE(path.stat().st_mode) for path in Path("out").glob(".*.part"))
        return publish(self)

    publish, modes = publishing.Publication.publish, []
    monkeypatch.setattr(publishing.Publication, "publish", publish_checked)
    if not has_unnamed:
        monkeypatch.setattr(system, "open_unnamed", lambda folder: None)
    for _ in ("new", "replacing"):
        command(f"flip in/0.npy -o out/{output}")
        assert set(modes) <= {atomic.PRIVATE_FILE, atomic.PRIVATE_FOLDER} and has_usual_rights("out")
    assert modes
