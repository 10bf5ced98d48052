"""`imgpipe warm` runs a script's commands in loaded workers, with the results that they give alone."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests import oracle
from tests.jobs.test_batch import wait_for

SCRIPT = """
mkdir -p "$1"; cd "$1"; umask 027
imgpipe blur ../in.bin --size 300x400 -q | imgpipe sobel --size 300x400 -o piped/
stat -c %a piped/filter.00.bin
seq 4 | xargs -P 4 -I N imgpipe add --with N ../in.bin --size 300x400 -o N.bin -q
for tap in 1 2; do echo $tap > k.txt; imgpipe run 'conv --kernel k.txt | sum' ../in.bin --size 300x400; done
imgpipe abs 1.bin 2.bin 3.bin --size 300x400 -o batch/
imgpipe sum <(echo 1 2 3)
IMGPIPE_DEVICE=abacus imgpipe sum k.txt; echo $?
imgpipe sobel missing.png; echo $?
imgpipe blur --help
cat piped/* batch/* ?.bin | cksum
exit 7
"""

pytestmark = pytest.mark.linux


@pytest.fixture(autouse=True)
def _input(_in_empty_folder):
    oracle.pixels((400, 300), "uint8").tofile("in.bin")


@pytest.mark.slow
def test_a_script_does_the_same_warm_as_cold(shell, device):
    Path("script.sh").write_text(SCRIPT)
    cold, warm = shell("bash script.sh cold", 7), shell("imgpipe warm -- bash script.sh warm", 7)
    assert (warm.stdout, warm.message) == (cold.stdout, cold.message)


def test_a_warm_call_imports_almost_nothing_and_the_socket_is_private(shell):
    script = 'python -X importtime -m imgpipe sum in.bin --size 300x400 >&2; stat -c "%a %n" $(dirname $IMGPIPE_WARM)'
    done = shell(f"imgpipe warm -- sh -c '{script}'")
    mode, folder = done.stdout.split()
    assert "numpy" not in done.message and "click" not in done.message
    assert mode == b"700" and not os.path.exists(folder)


def test_a_call_runs_by_itself_when_the_worker_is_gone(shell):
    assert shell("echo 1 2 | IMGPIPE_WARM=$PWD/gone imgpipe sum").stdout == b"3\n"
    assert "cannot run" in shell("imgpipe warm -- ./missing", 127).message


def children(pid):
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


@pytest.mark.skipif(
    not os.path.exists(f"/proc/self/task/{os.getpid()}/children"), reason="needs Linux's list of children"
)
@pytest.mark.parametrize(("victim", "status", "words"), [("group", 130, b"interrupted"), ("worker", 1, b"worker died")])
def test_a_stopped_call_leaves_no_file(shell, victim, status, words):
    command = ["imgpipe", "warm", "--", "imgpipe", "abs", "--size", "300x400", "--frames", "all", "-o", "out/a.bin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        process.stdin.write(Path("in.bin").read_bytes())
        process.stdin.flush()
        wait_for(Path("out").exists)
        worker = next(pid for pid in children(process.pid) if os.getsid(pid) == pid)
        os.killpg(process.pid, signal.SIGINT) if victim == "group" else os.kill(worker, signal.SIGKILL)
        assert process.wait(60) == status and words in process.stderr.read()
    assert not list(Path("out").glob("a*"))
