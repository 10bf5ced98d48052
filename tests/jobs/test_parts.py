"""One input written part by part, as a cluster and --resume do it."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile

import imgpipe
from imgpipe.jobs import cluster, parts, preparing, staging
from imgpipe.plan import sharing
from imgpipe.run import executor

zarr = pytest.importorskip("zarr")


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(sharing, "PART_BYTES", 100_000)


@pytest.fixture
def tasks_done(monkeypatch):
    """Lists the tasks as they are done. Its `limit` makes Ctrl-C come after so many."""

    class Tasks(list):
        limit = None

    done, do = Tasks(), parts.Parted.do

    def counting(self, task, *rest):
        if len(done) == done.limit:
            raise KeyboardInterrupt
        done.append(task)
        return do(self, task, *rest)

    monkeypatch.setattr(parts.Parted, "do", counting)
    return done


@pytest.fixture
def workers(monkeypatch):
    """Stands in for Dask: three slots in this process, which take the tasks in reverse."""

    class Workers(cluster._Workers):
        def slots(self):
            return 3

        def each_done(self, work, packed, tasks_a_slot=2):
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1) as pool:
                for task in list(packed)[::-1]:
                    yield task, pool.submit(pickle.loads(pickle.dumps(work)), task)

    def on_cluster(address, runner, order, items, fail_fast):
        return cluster._run(Workers(None, address), runner, order._replace(folder=os.getcwd()), items, fail_fast)

    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "on_cluster", on_cluster)


def stack(shape=(12, 100, 90), seed=0):
    values = np.random.default_rng(seed).integers(0, 4000, shape, dtype=np.uint16)
    np.save("in.npy", values[..., None] if values.ndim == 3 else values)
    return values


def files_of(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.parent.name != ".imgpipe-record"
    }


def hidden(folder="."):
    return sorted(path.name for path in Path(folder).glob(".*.parts"))


CHAINS = [
    ("blur --sigma 1 | median", (12, 100, 90)),
    ("median --window 3x3x3", (150, 40, 50)),
    ("blur --sigma 1", (2100, 200)),
    ("sobel", (1300, 300)),
    ("blur --sigma 1 | normalize --per stack", (60, 100, 90)),
    ("median | project --op max", (6, 600, 150)),
    ("median | threshold --level 2200 | label", (12, 100, 90)),
    ("rotate 20", (1500, 900)),
]


@pytest.mark.parametrize(("chain", "shape"), CHAINS)
@pytest.mark.parametrize("output", ["x.zarr", "x.ome.zarr", "x.npy", "x.bin --sidecar"])
@pytest.mark.sweep(10)
def test_workers_write_the_bytes_of_a_local_run(command, device, workers, tasks_done, chain, shape, output):
    stack(shape)
    alone = command(f"run '{chain}' in.npy -o local/{output}")
    assert not tasks_done
    shared = command(f"run '{chain}' in.npy -o shared/{output} --scheduler anywhere")
    assert len(tasks_done) > 2 and len(set(tasks_done)) == len(tasks_done)
    written = {name: data for name, data in files_of("shared").items() if not name.startswith(".")}
    assert written == files_of("local") and not hidden("shared")
    assert len(shared.notes) == len(alone.notes)


def test_workers_take_an_expression_with_the_files_that_it_reads(command, workers, tasks_done):
    values = stack()
    np.save("dark.npy", values[0] // 2)
    Path("mine.txt").write_text('max(v - read("dark.npy"), 0) * gain')
    command("expr --file mine.txt --set gain=3 in.npy -o out.npy --scheduler anywhere")
    assert len(tasks_done) > 2
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), (values.astype(int) - values[0] // 2).clip(0) * 3)


def test_parts_of_packed_frames_and_of_split_channels(command, workers, tasks_done):
    np.save("in.npy", np.random.default_rng(0).integers(0, 256, (16, 60, 80, 3), dtype=np.uint8))
    for flags in ("--format raw --out-pix-fmt yuv420p", "--format raw --split", "--format raw --out-layout chw"):
        tasks_done.clear()
        command(f"flip in.npy -o local/ {flags}")
        command(f"flip in.npy -o shared/ {flags} --scheduler anywhere")
        assert len(tasks_done) > 2
        assert all(Path("shared", name).read_bytes() == data for name, data in files_of("local").items())


def test_parts_follow_the_chunks_of_input_and_output(command, workers, tasks_done, monkeypatch):
    values = stack((2000, 300))
    zarr.create_array("in.zarr", data=values, chunks=(128, 300))
    boxes, placed = [], executor.Placed
    monkeypatch.setattr(executor, "Placed", lambda writer, box: boxes.append(box) or placed(writer, box))
    command("flip in.zarr -o out.zarr --scheduler anywhere")
    written = zarr.open("out.zarr")
    assert len(boxes) > 2 and all(box[2].start % written.chunks[0] == 0 for box in boxes)
    np.testing.assert_array_equal(written[:], values[:, ::-1])


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [("blur --sigma 1 in.npy -o out.tif", "only one Zarr, raw or .npy"), ("stats in.npy -o out.csv", "a table")],
)
def test_what_cannot_be_shared_runs_on_one_worker(command, workers, tasks_done, arguments, reason):
    stack()
    (note,) = command(f"{arguments} --scheduler anywhere").notes
    assert "one worker" in note and reason in note and not tasks_done
    assert Path(arguments.split()[-1]).exists()


def test_a_result_that_equals_nodata_is_not_lost_among_the_parts(command, workers):
    values = stack((2000, 300)) + 1
    values[:3] = 0
    tifffile.imwrite("in.tif", values, extratags=[(42113, "s", 0, "0", True)], rowsperstrip=16)
    command("threshold --level 100 in.tif -o local.zarr")
    command("threshold --level 100 in.tif -o shared.zarr --scheduler anywhere")
    assert files_of("shared.zarr") == files_of("local.zarr") and not hidden()


BLUR = "blur --sigma 1 in.npy --resume"


@pytest.mark.parametrize("output", ["out.npy", "out.zarr"])
def test_resume_keeps_the_finished_parts(command, device, tasks_done, output):
    values = stack((40, 100, 90))
    tasks_done.limit = 3
    assert "--resume goes on from 3 finished parts" in command(f"{BLUR} -o {output} -j 1", 130).message
    assert not Path(output).exists() and len(hidden()) == 1
    first, tasks_done.limit = set(tasks_done), None
    tasks_done.clear()
    command(f"{BLUR} -o {output}")
    assert tasks_done and not first & set(tasks_done) and not hidden()
    found = np.load(output) if output.endswith("npy") else zarr.open(output)[:]
    np.testing.assert_array_equal(found.squeeze(), imgpipe.blur(values, sigma=1, layout="nhw"))


@pytest.mark.parametrize("change", ["input", "option", "division", "lost file", "no flag"])
def test_parts_of_other_work_are_not_kept(command, tasks_done, monkeypatch, change):
    values, again = stack((40, 100, 90)), BLUR
    tasks_done.limit = 3
    command(f"{BLUR} -o out.npy -j 1", 130)
    tasks_done.limit = None
    if change == "input":
        values = stack((40, 100, 90), seed=1)
    elif change == "option":
        again += " --border constant"
    elif change == "division":
        monkeypatch.setattr(sharing, "PART_BYTES", 50_000)
    elif change == "lost file":
        next(Path(hidden()[0]).glob("*/output-0")).unlink()
    else:
        monkeypatch.setattr("imgpipe.jobs.single._LONG_SECONDS", 0)
        again = BLUR.removesuffix("--resume")
    command(f"{again} -o out.npy")
    assert tasks_done.count(staging.Task(0, 0)) == 2 and not hidden()
    border = {"border": "constant"} if change == "option" else {}
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), imgpipe.blur(values, sigma=1, layout="nhw", **border))


def test_the_log_of_parts_has_a_version_and_survives_a_torn_line(command, tasks_done):
    stack((40, 100, 90))
    tasks_done.limit = 3
    command(f"{BLUR} -o out.npy -j 1", 130)
    log, tasks_done.limit = Path(hidden()[0], "parts.jsonl"), None
    text = log.read_text()
    assert json.loads(text.splitlines()[0])["version"] == 2
    log.write_text(newer := text.replace('"version": 2', '"version": 3'))
    assert "newer imgpipe" in command(f"{BLUR} -o out.npy", 1).message and log.read_text() == newer
    log.write_text(text[:-9])
    command(f"{BLUR} -o out.npy")
    assert [tasks_done.count(task) for task in tasks_done[:3]] == [1, 1, 2]


def test_a_second_run_leaves_the_parts_of_the_first_alone(command, tasks_done):
    stack()
    first = staging.Staging("out.npy", None)
    first.start("job")
    command(f"{BLUR} -o out.npy")
    assert not tasks_done and os.path.isdir(first.files)
    first.close()


def test_workers_are_told_what_the_leader_has_found(command, monkeypatch, workers, tasks_done):
    inner, found, find = stack((900, 300)) + 1, [], preparing.computed_finding
    np.save("in.npy", np.pad(inner, 20))
    monkeypatch.setattr(preparing, "computed_finding", lambda *arguments: found.append(1) or find(*arguments))
    command("run 'trim | flip --axis y' in.npy -o out.npy --scheduler x")
    assert len(tasks_done) > 1 and len(found) == 1
    assert np.array_equal(np.load("out.npy"), inner[::-1])
