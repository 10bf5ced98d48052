"""What has to work on every system, in real processes but with no shell."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import imgpipe
from imgpipe.machine import system
from imgpipe.storage.atomic import NewFile, NewFolder, clear_leftovers
from imgpipe.storage.files import temporary_file
from tests.folders import listed

IS_WINDOWS = sys.platform == "win32"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="a habit of Windows")


def start(*arguments, program="from imgpipe.__main__ import main; main()", **options):
    folders = [str(Path(imgpipe.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    return subprocess.Popen([sys.executable, "-c", program, *arguments], env=environment, **PIPES | options)


def picture(name, seed=0):
    values = np.random.default_rng(seed).integers(0, 256, (20, 30), "uint8")
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(values).save(name)
    return values


def test_pipes_carry_every_byte_and_each_frame_at_once():
    frame = bytes(range(256)) + b"\r\n\x1a\n" * 4
    with start("flip", "--size", str(len(frame)), "--frames", "all", "-q") as process:
        for _ in range(3):
            process.stdin.write(frame)
            process.stdin.flush()
            assert process.stdout.read(len(frame)) == frame[::-1]
        assert process.communicate() == (b"", b"") and process.returncode == 0


def test_a_public_name_may_differ_from_a_module_only_in_case():
    printed, _ = start(program="import imgpipe; print(imgpipe.Pipeline.__name__)").communicate()
    assert printed.strip() == b"Pipeline"


def test_a_reader_that_leaves_gets_no_message():
    np.zeros(1 << 24, "uint8").tofile("in.bin")
    with start("flip", "in.bin", "--size", "4096x4096") as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.stderr.read() == b"" and process.wait() == 1


def test_binary_data_may_go_to_the_null_device():
    picture("in.png")
    with start("flip", "in.png", stdout=subprocess.DEVNULL) as process:
        assert process.wait() == 0, process.stderr.read()


def test_a_batch_of_names_in_any_script_replaces_and_resumes():
    names = ["Zoë", "細胞", "ядро"]
    values = [picture(f"in/{name}.png", seed) for seed, name in enumerate(names)]
    arguments = "in", "-o", f"写真{os.sep}", "--name", "{stem}.png", "--resume"
    for stage, words in (("invert", "wrote 3"), ("flip", "wrote 3"), ("flip", "3 up to date")):
        message = start(stage, *arguments).communicate()[1].decode()
        assert words in message and "写真" in message, message
    for name, own in zip(names, values, strict=True):
        np.testing.assert_array_equal(Image.open(f"写真/{name}.png"), own[:, ::-1])
    assert len(listed("写真")) == 3


@pytest.mark.parametrize("name", ["SIGINT", "SIGBREAK" if IS_WINDOWS else "SIGTERM"])
def test_an_interruption_keeps_the_old_output_and_leaves_nothing(name):
    """Windows sends these only to a whole console, so the process raises them itself."""
    np.save("in.npy", np.random.default_rng(0).integers(0, 256, (1000, 1000), "uint8"))
    Path("out.npy").write_bytes(b"old")
    program = f"""
import signal, threading
from imgpipe.__main__ import main
from imgpipe.run.executor import Executor
run = Executor.run
def interrupted(*arguments):
    threading.Timer(0.1, signal.raise_signal, [signal.{name}]).start()
    run(*arguments)
Executor.run = interrupted
main()"""
    began = time.monotonic()
    with start("nlmeans", "in.npy", "--search", "101", "-o", "out.npy", program=program) as process:
        message = process.communicate()[1]
    number = getattr(signal, name)
    assert process.returncode in ((130,) if name == "SIGINT" else (number, -number)), (
        message,
        time.monotonic() - began,
    )
    assert sorted(os.listdir()) == ["in.npy", "out.npy"] and Path("out.npy").read_bytes() == b"old"


def test_leftovers_go_but_not_what_is_being_written(monkeypatch):
    monkeypatch.setattr(system, "open_unnamed", lambda folder: None)
    file, folder = NewFile("a.bin"), NewFolder("b.zarr")
    in_use = sorted(os.listdir())
    Path(".imgpipe-0.part").touch()
    Path(".imgpipe-1.part").mkdir()
    clear_leftovers(".")
    assert sorted(os.listdir()) == in_use and len(in_use) == 3
    file.close()
    folder.close()
    assert not os.listdir()


def test_a_read_at_a_place_leaves_the_position():
    file = temporary_file()
    file.append(b"abcdef")
    file.write_at(1, np.frombuffer(b"XY", "uint8"))
    assert file.bytes_at(2, 99) == b"Ydef"
    file.append(b"g")
    stream = file.own_stream()
    assert stream.seek(-2, os.SEEK_END) == 5 and stream.read() == b"fg"


def test_a_chain_file_may_have_crlf_and_this_systems_paths(command):
    values = picture("in.png")
    os.mkdir("kernels")
    Path("kernels/twice.txt").write_bytes(b"0 2 0\r\n")
    kernel = os.path.abspath("kernels/twice.txt")
    lines = [f"conv --kernel {os.path.relpath(kernel)}  # plain", f'sub --with ("{os.path.abspath("in.png")}" | abs)']
    Path("chain.txt").write_bytes("\r\n".join(lines).encode())
    command("run --file chain.txt in.png -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), values)


def test_an_array_in_a_file_with_an_absolute_path(command):
    pytest.importorskip("h5py")
    values, path = picture("in.png"), os.path.abspath("données.h5")
    command(f"flip in.png -o '{path}:/scan/image'")
    command(f"flip '{path}:/scan/image' -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), values)


def test_warm_gives_the_status_of_its_command():
    with start("warm", "--", sys.executable, "-c", "raise SystemExit(7)") as process:
        assert (b"note:" in process.communicate()[1]) != system.CAN_FORK and process.returncode == 7


@pytest.mark.skipif(system.CAN_FORK, reason="Linux tells upper from lower case")
def test_outputs_that_differ_only_in_case_are_refused(command):
    picture("a/X.png"), picture("b/x.png")
    assert "both be written" in command("flip a b -o out/", 2).message


@on_windows
def test_wildcards_are_expanded(command):
    picture("in [1]/a.png"), picture("in [1]/b.png"), picture("in [1]/c.tif")
    command(r"flip 'in [1]\*.png' -o 'out\' --name '{stem}.png'")
    assert sorted(Path("out").glob("*.png")) == [Path("out/a.png"), Path("out/b.png")]
    assert "*.jpg" in command("flip *.jpg -o out/", 1).message


@on_windows
@pytest.mark.parametrize("template", [r"..\{stem}.png", "C:{stem}.png", "a.png:{stem}", r"\{stem}.png"])
def test_a_name_cannot_leave_the_output_folder(command, template):
    assert "inside the output folder" in command(f"flip in.png -o out/ --name '{template}'", 2).message


@on_windows
def test_single_quotes_in_cmd_get_advice(command):
    assert "double quotes" in command("""expr "'v" * "2'" in.png""", 2).message
