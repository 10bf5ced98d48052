"""What worked with a release still works. pinned/ and stored/ were written by the releases themselves."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.release import observe

STORED = Path(__file__).parent / "stored"


def pinned(section):
    releases = sorted(observe.PINNED.glob("*.json"))
    assert releases
    return [
        pytest.param(*row, id=f"{path.stem} {row[0][:40]}")
        for path in releases
        for row in json.loads(path.read_text())[section].items()
    ]


@pytest.mark.parametrize(("name", "flags"), pinned("commands"))
def test_commands_keep_their_options(name, flags):
    assert set(flags.split()) <= set(observe.commands()[name].split())


@pytest.mark.parametrize(("name", "parameters"), pinned("python"))
def test_python_names_keep_their_parameters(name, parameters):
    # One that was required may have been given a default.
    now = [each if each in parameters else each.partition("=")[0] for each in observe.python_names()[name]]
    positional = [each for each in parameters if not each.startswith("*")]
    assert set(parameters) <= set(now) and now[: len(positional)] == positional


@pytest.mark.parametrize(("command", "keys"), pinned("json"))
def test_json_keeps_its_keys(command, keys):
    observe.write_inputs()
    assert set(keys) <= set(observe.json_keys(command))


@pytest.mark.parametrize(("job", "outputs"), pinned("jobs"))
def test_exact_jobs_keep_their_names_and_bytes(device, job, outputs):
    for suffix in {Path(name).suffix for name in outputs} & observe.READERS.keys():
        pytest.importorskip(observe.READERS[suffix][0])
    observe.write_inputs()
    assert observe.outputs(job) == outputs


def test_a_version_1_sidecar_opens(shell):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    shell("imgpipe convert planes.bin -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.arange(48, dtype="uint16").reshape(2, 2, 3, 4) * 1000)


@pytest.mark.parametrize("name", ["narrow.bin", "packed.raw"])
def test_a_version_2_sidecar_opens(command, name):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    assert "uint10" in command(f"convert {name} -o out.npy --strict").message
    np.testing.assert_array_equal(np.load("out.npy"), np.arange(24).reshape(3, 8) * 44)


def test_a_version_2_sidecar_keeps_its_yuv_matrix(command):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    command("convert red.yuv -o out.npy --strict")
    np.testing.assert_allclose(np.load("out.npy"), np.broadcast_to([200, 30, 30], (2, 2, 3)), atol=1)


def test_a_version_3_sidecar_keeps_its_matrix_and_range(command):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    command("convert hdr.yuv -o out.npy --strict")
    np.testing.assert_allclose(np.load("out.npy"), np.broadcast_to([803, 121, 121], (2, 2, 3)), atol=1)


@pytest.mark.parametrize("stored", ["record.jsonl", "record-0.2.0.jsonl", "record-0.3.0.jsonl"])
def test_a_version_1_record_is_kept_and_its_results_are_made_again(shell, stored):
    """Release 0.1.0 gave 255s here. Only the folder and the times are changed, to those of this copy."""
    Path("out").mkdir()
    Path("p.bin").write_bytes(bytes([0, 5, 100, 255]))
    Path("out/filter.00.bin").write_bytes(bytes([255] * 4))
    source, output = Path("p.bin").stat(), Path("out/filter.00.bin").stat()
    entry = json.loads((STORED / stored).read_text()) | {
        "input": str(Path("p.bin").absolute()),
        "stamp": f"4:{source.st_mtime_ns}:{source.st_ctime_ns}",
        "outputs": {"filter.00.bin": f"4:{output.st_mtime_ns}"},
    }
    record = Path("out/.imgpipe-record.jsonl")
    record.write_text(json.dumps(entry) + "\n")
    command = "imgpipe sub --with 256 p.bin --size 4 -o out/ --resume"
    assert "up to date" not in shell(command).message and "1 up to date" in shell(command).message
    assert Path("out/filter.00.bin").read_bytes() == bytes(4)
    assert json.loads(record.read_text().splitlines()[0]) == entry


@pytest.mark.parametrize("part_bytes", [32, 1 << 28], ids=["in parts", "whole"])
def test_a_job_goes_on_beside_a_version_1_parts_folder(command, monkeypatch, part_bytes):
    """Release 0.3.0 was stopped after two parts of this very command."""
    shutil.copytree(STORED / "parts-0.3.0", ".", dirs_exist_ok=True)
    monkeypatch.setattr("imgpipe.plan.sharing.PART_BYTES", part_bytes)
    command("flip ramp.npy --layout nhw -o flipped.npy --resume")
    np.testing.assert_array_equal(np.load("flipped.npy"), np.load("ramp.npy")[..., ::-1])
