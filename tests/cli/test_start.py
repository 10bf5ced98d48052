"""What a command loads before it works, and the indexes that let it load so little."""

import json
import os
import pkgutil
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from imgpipe import cli, formats, stages
from imgpipe.formats.index import ENTRIES
from imgpipe.machine import cuda_driver
from imgpipe.stages.index import STAGES_BY_MODULE

# Stands in for CUDA's driver, and prints what was loaded and called when the process ends.
WATCHED = """
import ctypes, json, os, sys, threading

calls, load, leave = [], ctypes.CDLL, os._exit

class Driver:
    def __init__(self):
        calls.append("after NumPy" if "numpy" in sys.modules else "before NumPy")
    def __getattr__(self, name):
        return lambda *arguments: calls.append(name) or 0

def report(status):
    for each in threading.enumerate():
        if each.name == "cuda-start":
            each.join()
    print(json.dumps({"status": status, "modules": list(sys.modules), "calls": calls}), flush=True)
    leave(0)

ctypes.CDLL = lambda name, *more, **named: Driver() if "cuda" in str(name) else load(name, *more, **named)
os._exit, sys.modules["cupy"] = report, None
"""
COMMAND = "from imgpipe.__main__ import main; main()"
CONTEXT_MADE = ["cuInit", "cuDeviceGet", "cuDevicePrimaryCtxRetain"]


def watched(arguments, code=COMMAND, **variables):
    known = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env = known | {"PYTHONPATH": str(Path(__file__).parents[2]), "IMGPIPE_DEVICE": "auto"} | variables
    line = [sys.executable, "-c", WATCHED + code, *shlex.split(arguments)]
    return json.loads(subprocess.run(line, env=env, capture_output=True, check=True).stdout.splitlines()[-1])


def loaded(seen, folder, modules):
    return {each for each in modules if f"imgpipe.{folder}.{each}" in seen["modules"]}


@pytest.fixture
def inputs(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.arange(900, dtype=np.uint8).tofile("a.bin")
    for name in ("a.png", "a.tif", "b.png"):
        command(f"convert a.bin --size 30x30 -o {name} --device cpu")


@pytest.mark.parametrize(
    ("arguments", "stage_modules", "format_modules"),
    [
        ("sobel a.bin --size 30x30 -o out/", {"edges"}, {"raw"}),
        ("blur a.png -o out/", {"smoothing"}, {"raw", "png"}),
        ("convert a.tif -o b.tif", set(), {"raw", "tiff"}),
        ("run 'blur | laplacian' a.png -o b.npy", {"smoothing", "edges"}, {"raw", "png", "npy"}),
        ("--version", set(), set()),
    ],
)
def test_a_command_loads_only_its_own_stages_and_formats(inputs, arguments, stage_modules, format_modules):
    seen = watched(arguments)
    assert seen["status"] == 0 and not seen["calls"]
    assert loaded(seen, "stages", STAGES_BY_MODULE) == stage_modules
    assert loaded(seen, "formats", [each.module for each in ENTRIES]) == format_modules


def test_a_call_loads_only_its_own_stage():
    seen = watched("", "import imgpipe, numpy; imgpipe.sobel(numpy.eye(9)); report(0)")
    assert loaded(seen, "stages", STAGES_BY_MODULE) == {"edges"}
    assert "click" not in seen["modules"]


def test_the_index_of_stages_is_whole():
    declared = {name: stage.build.__module__.split(".", 2)[2] for name, stage in stages.all_stages().items()}
    listed = {name: module for module, names in STAGES_BY_MODULE.items() for name in names.split()}
    assert listed == declared, "update imgpipe/stages/index.py"


def test_a_stage_that_the_index_lacks_is_still_found(inputs):
    forgetful = "from imgpipe.stages.index import STAGES_BY_MODULE as index; index.clear(); "
    assert watched("blur a.png -o out/", forgetful + COMMAND)["status"] == 0


def test_the_index_of_formats_is_whole():
    modules = (import_module(f"imgpipe.formats.{each.name}") for each in pkgutil.iter_modules(formats.__path__))
    assert {each.FORMAT for each in modules if hasattr(each, "FORMAT")} == {each.format for each in ENTRIES}


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_an_entry_agrees_with_its_format(entry):
    own = entry.format
    assert (entry.name, entry.extensions) == (own.name, own.extensions)
    assert entry.has_gpu_codec == bool(own.gpu_codec_package)
    assert entry.at or all(map(entry.is_marked_in, own.magic))


@pytest.mark.parametrize("entry", [each for each in ENTRIES if each.marks], ids=lambda entry: entry.name)
def test_a_signature_counts_before_a_misleading_name(inputs, command, entry):
    for library in {"fits": ["astropy"], "mrc": ["mrcfile"], "hdf5": ["h5py"]}.get(entry.name, []):
        pytest.importorskip(library)
    command(f"{'rgb' if entry.name == 'webp' else 'convert'} a.png -o own.{entry.extensions[0]}")
    os.rename(f"own.{entry.extensions[0]}", "misnamed.csv")
    assert json.loads(command("info misnamed.csv --json").stdout)["format"] == entry.name


@pytest.mark.parametrize(
    ("arguments", "variables", "calls"),
    [
        ("blur a.png -o b.png --overwrite --device gpu", {}, ["before NumPy", *CONTEXT_MADE]),
        ("blur a.png -o out/", {"IMGPIPE_DEVICE": "gpu"}, ["after NumPy", *CONTEXT_MADE]),
        ("blur a.png b.png -o out/ --device gpu", {}, []),
    ],
)
def test_cuda_starts_once_and_early_for_one_input(inputs, arguments, variables, calls):
    assert watched(arguments, **variables)["calls"] == calls


@pytest.mark.parametrize(
    ("arguments", "is_sure"),
    [
        ("run 'blur | sobel' a.png -o . --device=GPU", True),
        ("blur a.png --device gpu --device cpu", False),
        ("blur . -o out/ --device gpu", False),
        ("blur --files-from=a.png -o out/ --device gpu", False),
        ("blur a.png -o out/ --device gpu --resume", False),
        ("warm -- imgpipe blur a.png -o out/ --device gpu", False),
        ("", False),
    ],
)
def test_only_one_file_on_the_gpu_starts_cuda_before_parsing(inputs, arguments, is_sure):
    assert cuda_driver.is_sure_to_be_used(shlex.split(arguments)) == is_sure


def test_a_small_job_imports_no_planner_and_no_kernels_on_whole_arrays():
    """A small, plain job does not wait for what only others need."""
    Path("a.bin").write_bytes(bytes(64))
    seen = watched("sobel a.bin --size 8x8 -o out/ -q")
    unneeded = {"imgpipe.plan.compile", "imgpipe.graph.warps", "imgpipe.backends.cpu.routines", "fractions", "difflib"}
    assert seen["status"] == 0 and not unneeded.intersection(seen["modules"])


def test_a_command_looks_for_no_translation(inputs):
    untranslated = "import gettext; gettext.find = None; "
    assert watched("sobel a.bin --size 30x30 -o out/", untranslated + COMMAND)["status"] == 0


@pytest.mark.parametrize("words", ["", "a.png --quality=80 --json -o -", "-r in -j 2 -q --name {stem}.png"])
def test_options_that_are_not_named_have_the_values_that_click_gives_them(words):
    def parsed(**settings):
        return cli.main_command().get_command(None, "run").make_context("run", words.split(), **settings).params

    assert parsed() == parsed(resilient_parsing=True)  # as for a completion, Click then goes through every option
