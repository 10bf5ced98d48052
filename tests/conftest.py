import copy
import functools
import gc
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

import imgpipe
from imgpipe import cli
from imgpipe.backends.choice import Choice
from imgpipe.backends.cuda import open_gpu
from imgpipe.machine import cache, system
from imgpipe.messages.errors import DeviceError
from imgpipe.plan.model import Place

ROOT = Path(__file__).parent.parent
IS_WINDOWS = sys.platform == "win32"

# A command of plain words and quotes, which needs no shell.
_PLAIN_COMMAND = r"imgpipe (?!warm)(?:[\w .,:/=%@+-]|'[^']*')*"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail without a GPU, rather than leave out its tests")
    parser.addoption("--simulate-gpu", action="store_true", help="run the GPU's tests on one made of host memory")
    parser.addoption("--thorough", action="store_true", help="run every case of each sweep, and the slow tests")
    parser.addoption(
        "--compile-kernels",
        choices=["sample", "all"],
        help="plan what a GPU would run for each test, and compile all of it or a sample of each template",
    )


@functools.cache
def gpu_trouble():
    try:
        open_gpu()
    except DeviceError as error:
        return str(error)
    return None


def pytest_configure(config):
    examples = 300 if config.getoption("--thorough") else 25
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=examples)
    settings.load_profile("seeded")
    # A shell's background jobs ignore Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # No test cuts the power, so a quick run does not wait for the disk. A closed descriptor is still an error.
    if not config.getoption("--thorough"):
        os.fsync = os.fstat
    # The workers that xdist starts already fill the cores, so OpenBLAS's threads would only spin against them.
    if getattr(config.option, "numprocesses", None):
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if config.getoption("--require-gpu") and gpu_trouble():
        raise pytest.UsageError(f"no GPU: {gpu_trouble()}")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector away from the tests and libraries, which all stay, and lets it run less often."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def lacks_gpu(config):
    return not config.getoption("--simulate-gpu") and gpu_trouble() is not None


def sample_of(cases, count):
    """Picks so many cases of a test, the same in each run, and prefers those with values that no picked one has."""
    waiting = {
        case: {(name, repr(value)) for name, value in case.callspec.params.items()}
        for case in sorted(cases, key=lambda case: zlib.crc32(case.name.encode()))
    }
    picked, seen = set(), set()
    for fewest_new in range(len(cases[0].callspec.params), -1, -1):
        for case, values in waiting.items():
            if len(picked) < count and len(values - seen) >= fewest_new:
                picked.add(case)
                seen |= values
    return picked


def only_for_thorough_runs(items):
    """Gives the `slow` tests, and the cases of each `sweep` that are not in its sample."""
    left_out, sweeps = {item for item in items if item.get_closest_marker("slow")}, defaultdict(list)
    for item in items:
        if item.get_closest_marker("sweep"):
            sweeps[item.function, bool(item.get_closest_marker("gpu"))].append(item)
    for cases in sweeps.values():
        left_out |= set(cases) - sample_of(cases, cases[0].get_closest_marker("sweep").args[0])
    return left_out


def pytest_collection_modifyitems(config, items):
    """Leaves out the GPU's tests where there is none, and the costly ones unless the run is thorough."""
    left_out = {item for item in items if item.get_closest_marker("gpu") and lacks_gpu(config)}
    if not config.getoption("--thorough"):
        left_out |= only_for_thorough_runs([item for item in items if item not in left_out])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_terminal_summary(terminalreporter, config):
    if lacks_gpu(config):
        terminalreporter.write_line(f"Tests that need a GPU were left out: {gpu_trouble()}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and IS_WINDOWS:
        pytest.skip("needs POSIX")
    if item.get_closest_marker("linux") and not system.CAN_FORK:
        pytest.skip("needs Linux")


@pytest.fixture
def tmp_path(tmp_path_factory, request):
    """Gives an empty folder, which is kept only if the test fails.

    pytest's own lists all earlier folders to name each new one, and leaves them for a later run to delete.
    """
    folder, failures = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp())), request.session.testsfailed
    yield folder
    if request.session.testsfailed == failures:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IMGPIPE_DEVICE", "cpu")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)  # programs under test start as a user's do


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch, _in_empty_folder):
    """Makes each back end the default in turn."""
    monkeypatch.setenv("IMGPIPE_DEVICE", request.param)
    if request.param == "cpu" and request.config.getoption("--compile-kernels"):
        from tests.backends.nvrtc import compile_alongside

        compile_alongside(monkeypatch, everything=request.config.getoption("--compile-kernels") == "all")
    if request.param == "gpu" and request.config.getoption("--simulate-gpu"):
        from tests.backends import simulated

        simulated.install(monkeypatch)
    return request.param


def plan_anew(monkeypatch):
    """Keeps plans that were made for other budgets out of the rest of a test, and its own plans out of later tests.

    A pipeline remembers its calls, also one behind a function such as `imgpipe.blur`. So a copy of it is called.
    """
    call, copy_of = imgpipe.Pipeline.__call__, functools.cache(copy.copy)
    monkeypatch.setattr(imgpipe.Pipeline, "__call__", lambda self, *given, **more: call(copy_of(self), *given, **more))
    cache.forget()


@pytest.fixture
def shrink_strips(device, monkeypatch):
    """Makes small test images take the paths of huge ones."""

    def shrink(size, keeps=False):
        backend = type(Choice(device, "", forced=True).engine().backend)
        monkeypatch.setattr(backend, "strip_bytes", size)
        monkeypatch.setattr("imgpipe.storage.files.HELD_BYTES", 4 * size)
        monkeypatch.setattr("imgpipe.api.calls._MOST_HELD_BYTES", -1)
        # Unless values may stay where they are computed, they go to files, and nothing is run whole.
        monkeypatch.setattr("imgpipe.plan.compile._MOST_SLACK", 1)
        if not keeps:
            monkeypatch.setattr("imgpipe.plan.compile._Compiler._place_for", lambda *call, **options: Place.FILE)
            monkeypatch.setattr("imgpipe.plan.compile._Compiler._resident_bytes", lambda *call: 0)
            monkeypatch.setattr("imgpipe.plan.compile._Compiler._fits_whole", lambda *call: False)
            monkeypatch.setattr("imgpipe.plan.compile._GROUP_BYTES", size)
        plan_anew(monkeypatch)

    yield shrink
    cache.forget()


@pytest.fixture
def shrink_tiles(monkeypatch):
    """Makes the CPU cut small images into tiles of a few rows and 64 columns, and share them among threads."""

    def shrink():
        for name, value in (("_MOST_ITEMS", 1), ("_WORK_A_THREAD", 1), ("_WORK_A_TILE", 20_000)):
            monkeypatch.setattr(f"imgpipe.backends.cpu.passes.{name}", value)
        monkeypatch.setattr("imgpipe.api.calls.core_count", lambda: 5)
        plan_anew(monkeypatch)

    yield shrink
    cache.forget()


@pytest.fixture
def command(capfdbinary):
    """Runs imgpipe's arguments in this process, which is far quicker than `shell`, and checks the status."""

    def run(arguments, status=0):
        capfdbinary.readouterr()
        returned = cli.run(shlex.split(arguments))
        stdout, stderr = capfdbinary.readouterr()
        message = stderr.decode().replace(os.sep, "/")
        assert returned == status and "unexpected" not in message, message
        return SimpleNamespace(
            stdout=stdout, stderr=stderr, message=message, notes=re.findall("(?m)^note: (.*)", message)
        )

    return run


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    """A folder whose `imgpipe` runs this checkout, installed or not."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "imgpipe").write_text(f"#!{sys.executable}\nfrom imgpipe.__main__ import main\nmain()\n")
    (folder / "imgpipe").chmod(0o755)
    return folder


@pytest.fixture
def shell(launcher, monkeypatch, request, command):
    """Runs a command line in bash, and checks its status and that no traceback shows.

    Unless the run is thorough, a plain imgpipe command goes to `command` instead.
    """
    monkeypatch.setenv("PATH", os.pathsep.join([str(launcher), os.path.dirname(sys.executable), os.environ["PATH"]]))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command would compile all of imgpipe

    def run(line, status=0, stdin=None):
        is_plain = stdin is None and re.fullmatch(_PLAIN_COMMAND, line)
        if is_plain and (IS_WINDOWS or not request.config.getoption("--thorough")):
            return command(line.removeprefix("imgpipe "), status)
        if IS_WINDOWS:
            pytest.skip("needs bash")
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line], input=stdin or b"", capture_output=True, timeout=300
        )
        done.message = done.stderr.decode()
        assert done.returncode == status, done.message
        assert "Traceback" not in done.message and "unexpected" not in done.message, done.message
        return done

    return run


@pytest.fixture
def at_any_size(shrink_strips, shrink_tiles):
    """Runs a chain whole, in small tiles and in small strips, and gives the result that they have to agree on."""

    def run(chain, image, **options):
        def filtered():
            return imgpipe.Pipeline(chain)(image, **options)

        whole = filtered()
        shrink_tiles()
        np.testing.assert_array_equal(filtered(), whole, "tiles changed the result")
        for keeps in (True, False):
            shrink_strips(max(image.nbytes // 6, 200), keeps)
            np.testing.assert_array_equal(filtered(), whole, "strips changed the result")
        return whole

    return run


@pytest.fixture
def tool():
    """Runs another program, and gives what it prints."""

    def run(command):
        if not shutil.which(program := command.split()[0]):
            pytest.skip(f"needs {program}")
        return subprocess.run(command, shell=True, check=True, capture_output=True, timeout=120).stdout

    return run
