"""The record in an output folder: its format, its cost, and those of earlier releases."""

import contextlib
import json
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

from imgpipe.formats.index import ENTRIES
from imgpipe.jobs import old_records, publishing, record
from imgpipe.machine import system
from imgpipe.storage import journal
from tests.folders import RECORD, listed


@pytest.fixture(autouse=True)
def inputs():
    os.mkdir("secret")
    for number, name in enumerate("abc"):
        np.save(f"secret/{name}.npy", np.arange(6, dtype=np.uint8).reshape(2, 3) + number)
        Path(f"secret/{name}.bin").write_bytes(bytes([number] * 6))


def text():
    return "".join(path.read_text() for path in Path("out", RECORD).iterdir())


def redone(command, arguments="flip secret -o out/"):
    lines = command(f"{arguments} --resume --json").stdout.splitlines()
    return sorted(os.path.basename(json.loads(line)["input"]) for line in lines)


def test_it_names_no_path_outside_its_folder(command):
    command(f"add --with secret/a.npy {Path('secret').absolute().as_posix()} -o out/")
    command("flip secret/a.bin --size 3x2 -o out/")
    assert "secret" not in text() and Path.cwd().name not in text()
    fields = ["key", "version", "name", "stamp", "origin", "run", "next", "checksum", "stem", "boot"]
    assert all(list(json.loads(line)) == fields for line in text().splitlines())


@pytest.mark.posix
@pytest.mark.parametrize(("mode", "writers"), [(0o755, 0), (0o2775, 0o020), (0o777, 0o022), (0o1777, 0)], ids=oct)
def test_those_who_share_a_folder_may_write_its_record(command, mode, writers):
    os.mkdir("out")
    os.chmod("out", mode)
    umask = os.umask(0o022)
    try:
        command("flip secret/a.npy -o out/")
    finally:
        os.umask(umask)
    folder = Path("out", RECORD)
    assert {path.stat().st_mode & 0o022 for path in (folder, *folder.iterdir())} == {writers}
    assert not os.stat("out/a.npy").st_mode & 0o022


def test_it_cannot_make_a_job_remove_a_file_outside(command):
    command("flip secret/a.npy -o out/")
    book = record.Record("out")
    own = book.entry_of(os.path.join("out", "a.npy"))
    book.add([own, own._replace(name="../secret/b.npy", stamp=record.stamp_of("secret/b.npy"))])
    command("flip secret/a.npy -o out/")
    assert Path("secret/b.npy").exists()


def test_a_run_that_stops_after_recording_leaves_the_old_result_known(command, monkeypatch):
    def stop(*arguments, **options):
        raise KeyboardInterrupt

    command("flip secret/a.npy -o out/")
    with monkeypatch.context() as patch:
        patch.setattr(journal, "_PAGE_BYTES", 1500)
        patch.setattr("imgpipe.storage.atomic.NewFile.publish", stop)
        for _ in range(12):
            command("blur secret/a.npy -o out/ --resume", 130)
    assert redone(command, "blur secret/a.npy -o out/") == ["a.npy"]


def test_running_again_and_again_does_not_make_it_grow(command, monkeypatch):
    monkeypatch.setattr(journal, "_PAGE_BYTES", 2000)
    for _ in range(30):
        command("flip secret/a.npy -o out/")
    assert len(text()) < 2000


def test_a_lookup_reads_a_few_pages_of_any_number(monkeypatch):
    monkeypatch.setattr(journal, "_PAGE_BYTES", 200)
    lines = journal.KeyedJournal("j", None, lambda lines: lines)
    for number in range(4000):
        lines.add({"number": number}, f"name {number % 2000}")
    sizes, read = [], os.read
    monkeypatch.setattr(os, "read", lambda *call: sizes.append(len(data := read(*call))) or data)
    for number in range(0, 2000, 97):
        sizes.clear()
        assert [line["number"] for line in lines.find(f"name {number}")] == [number + 2000, number]
        assert sum(sizes) < 1000


@pytest.mark.parametrize("inputs_named", ["secret/a.npy", "secret/a.npy --resume", "secret/a.npy secret/b.npy"])
def test_a_call_lists_no_more_of_a_full_folder(command, monkeypatch, inputs_named):
    def counted(folder):
        with scandir(folder) as entries:
            yield (seen.append(entry) or entry for entry in entries)

    command("flip secret -o out/")
    for number in range(100):
        Path(f"out/{number}").touch()
    seen, scandir = [], os.scandir
    for name in ("preflight.NAMES_AN_INPUT", "batch.NAMES_AN_INPUT", "batch._FEW_NAMES"):
        monkeypatch.setattr(f"imgpipe.jobs.{name}", 5)
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", contextlib.contextmanager(counted))
        patch.setattr(os, "listdir", None)
        command(f"blur {inputs_named} -o out/ -j 1")
    assert len(seen) < 30


def test_after_a_restart_resume_checks_what_was_not_synced(command, monkeypatch):
    command("flip secret -o out/")
    status = os.stat("out/a.npy")
    Path("out/a.npy").write_bytes(bytes(status.st_size))
    os.utime("out/a.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    Path("out/b.npy").write_bytes(b"")
    monkeypatch.setattr(system, "boot_mark", lambda: "later")
    assert redone(command) == ["a.npy", "b.npy"] and redone(command) == []


@pytest.mark.parametrize(("first", "expected"), [("", ["a.npy", "b.npy", "c.npy"]), ("--resume", [])])
def test_large_results_are_trusted_after_a_restart_only_if_synced(command, monkeypatch, first, expected):
    monkeypatch.setattr(publishing, "_SUMMED_BYTES", 0)
    command(f"flip secret -o out/ {first}")
    assert redone(command) == []
    monkeypatch.setattr(system, "boot_mark", lambda: "later")
    assert redone(command) == expected


def test_any_key_is_found_in_a_full_page(monkeypatch):
    monkeypatch.setattr(journal, "_PAGE_BYTES", 100)
    keys, lines = ['a", "b', 'a", ', "a\\", '{"key": "a', "a\n", "\udcff", "a"], journal.KeyedJournal("j", None, list)
    for number in range(6):
        lines.add({"number": number}, *keys)
    assert all([line["number"] for line in lines.find(key)] == [5, 4, 3, 2, 1, 0] for key in keys)


def test_a_torn_line_hides_no_later_one(monkeypatch):
    monkeypatch.setattr(journal, "_PAGE_BYTES", 400)
    journal.KeyedJournal("j", None, list).add({"number": 0}, "a")
    (page,) = Path("j").iterdir()
    page.write_bytes(page.read_bytes() * 13 + b'{"key": "a", "num')
    lines = journal.KeyedJournal("j", None, lambda lines: [line for line in lines if line["number"]])
    for number in (1, 2):  # the second thins the page out
        lines.add({"number": number}, "a")
        assert [line["number"] for line in lines.find("a")] == ([1, *[0] * 13] if number == 1 else [2, 1])


GREY_FILES = [each.extensions[0] for each in ENTRIES if each.name not in ("zarr", "ome-zarr", "webp")]


@pytest.mark.parametrize("ext", [*GREY_FILES, "tif --compression 0", "tif --pyramid"])
def test_a_checksum_is_that_of_the_file(command, ext):
    np.save("in.npy", np.arange(6000).astype(np.uint8).reshape(10, 600))
    command(f"flip in.npy -o out/ --format {ext}")
    (line,) = map(json.loads, text().splitlines())
    assert line["checksum"] == zlib.crc32(Path("out", line["name"]).read_bytes())


def old_line(source, outputs):
    status = os.stat(source)
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    line = {"version": 1, "input": os.path.abspath(source), "stamp": stamp, "settings": "0" * 32, "outputs": outputs}
    return json.dumps(line) + "\n"


def old_result(source, *names):
    for name in names:
        Path("out", name).parent.mkdir(exist_ok=True, parents=True)
        Path("out", name).write_text(f"old {name}")
    return old_line(source, {os.path.normpath(name): record.stamp_of(f"out/{name}") for name in names})


@pytest.mark.parametrize("name", [f"{RECORD}.jsonl", f"{RECORD}-1-of-2.jsonl"])
@pytest.mark.parametrize("is_moved", [False, True])
@pytest.mark.parametrize("most_listed", [2, 100])
@pytest.mark.sweep(4)
def test_records_of_version_1_still_count(command, monkeypatch, name, is_moved, most_listed):
    monkeypatch.setattr(old_records, "_MOST_LISTED", most_listed)
    lines = old_result("secret/a.bin", "filter.00.bin", "filter.01.bin")
    lines += old_result("secret/b.bin", "b_filter.00.bin", "b_filter.01.bin")
    Path("out", name).write_text(lines + '{"torn')
    folder = shutil.move("secret", "moved") if is_moved else "secret"
    shutil.copy(f"{folder}/c.bin", "b.bin")
    assert "another input" in command(f"flip --size 3x2 b.bin {folder}/c.bin -o out/", 1).message
    command(f"flip --size 3x2 {folder}/c.bin -o out/")
    assert Path("out/a_filter.01.bin").read_text() == "old filter.01.bin"
    command(f"flip --size 3x2 {folder} -o out/")
    assert listed("out") == [name, *(f"{start}filter.00.bin" for start in ("a_", "b_", "c_", ""))]


def test_a_record_of_version_1_knows_subfolders(command):
    shutil.copytree("secret", "tree/sub")
    line = old_result("tree/sub/a.bin", "sub/a_filter.00.bin")
    Path(f"out/{RECORD}.jsonl").write_text(line)
    command("flip --size 3x2 tree -r -o out/")
    assert Path("out/sub/a_filter.00.bin").read_bytes() == bytes(6)


def test_any_line_of_a_long_old_record_is_found():
    times = list(range(10**18, 10**18 + 3000))
    lines = [old_line("secret/a.npy", {f"{time}.png": f"9:{time}"}) for time in times]
    Path(f"{RECORD}.jsonl").write_text("".join(lines), newline="")
    records = old_records.OldRecords(".", 0)
    assert all(records.result_with(f"{times[at]}.png", f"9:{times[at]}") for at in (2000, 5, 2999, 2900, 0))
    assert records.result_with(f"{times[0]}.png", "9:1") is None
