"""What worked with a release still works. pinned/ and stored/ were written by the releases themselves."""

import json
import pickle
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
    now = observe.python_names()[name]
    positional = [each for each in parameters if not each.startswith("*")]
    assert set(parameters) <= set(now) and now[: len(positional)] == positional


@pytest.mark.parametrize(("command", "keys"), pinned("json"))
def test_json_keeps_its_keys(command, keys):
    observe.write_inputs()
    assert set(keys) <= set(observe.json_keys(command))


@pytest.mark.parametrize(("job", "outputs"), pinned("jobs"))
def test_exact_jobs_keep_their_names_and_bytes(device, job, outputs):
    observe.write_inputs()
    assert observe.outputs(job) == outputs


def test_a_version_1_sidecar_opens(shell):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    shell("imgpipe convert planes.bin -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.arange(48, dtype="uint16").reshape(2, 2, 3, 4) * 1000)


def test_a_pickled_pipeline_opens():
    np.save("dark.npy", np.ones((1, 3), "uint8"))
    chain = pickle.loads((STORED / "pipeline.pickle").read_bytes())
    assert chain(np.array([[1, 11, 101]], "uint8")).tolist() == [[10, 120, 200]]
