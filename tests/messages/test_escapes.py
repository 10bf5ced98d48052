"""Control codes in names and labels are shown, and never reach the terminal."""

import re
import shlex
import warnings
from pathlib import Path

import numpy as np
import pytest

from imgpipe.messages import notes

CODES = "\x1b]0;title\x07\x1b[2J\r\x9b\u202e"
SHOWN = rb"\x1b]0;title\x07\x1b[2J\r\x9b\u202e"


def check(done):
    text = (done.stdout + done.stderr).replace(b"\r\n", b"\n")
    assert SHOWN in text and not re.search("[\x1b\x07\r\x9b\u202e]", text.decode())


@pytest.mark.posix
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("info {}.npy", 0),
        ("info {}.png", 1),
        ("blur {}.png -o out.png", 1),
        ("blur {}.npy --explain -o out.png", 0),
        ("blur plain.npy -o {}.tif", 0),
        ("blur plain.npy {}.npy --explain -o out/", 0),
        ("blur plain.npy {}.png -o out/", 1),
        ("compare plain.npy {}.png", 2),
    ],
)
def test_a_file_name_is_escaped(command, arguments, status):
    for name in ("plain", CODES):
        np.save(f"{name}.npy", np.zeros((4, 4), "uint8"))
    Path(f"{CODES}.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    check(command(arguments.format(shlex.quote(CODES)), status))


@pytest.mark.posix
def test_a_name_that_stdout_cannot_encode_is_escaped(shell):
    np.save("é.npy", np.zeros((4, 4), "uint8"))
    assert shell("PYTHONIOENCODING=ascii imgpipe info é.npy").stdout.startswith(rb"\xe9.npy")


@pytest.mark.posix
def test_a_table_has_true_names_except_on_a_terminal(command, monkeypatch):
    np.save(f"{CODES}.npy", np.zeros((4, 4), "uint8"))
    assert CODES.encode() in command(f"stats '{CODES}.npy'").stdout
    monkeypatch.setattr("os.isatty", lambda descriptor: descriptor == 1)
    check(command(f"stats '{CODES}.npy'"))


def test_a_label_is_escaped(command):
    tifffile = pytest.importorskip("tifffile")
    facts = {"axes": "CYX", "Labels": [CODES, "b"]}
    tifffile.imwrite("in.tif", np.zeros((2, 4, 4), "uint8"), imagej=True, metadata=facts)
    check(command("info in.tif"))


def test_a_warning_in_python_is_escaped():
    with warnings.catch_warnings(record=True, action="always") as found:
        notes.note("kind", CODES)
    assert SHOWN.decode() in str(found[0].message)
