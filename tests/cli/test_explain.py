"""--explain says what a run would do."""

from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize("bad", ["a", "b"])
def test_a_bad_input_is_named_and_the_rest_of_a_batch_explained(command, bad):
    for name in "abc":
        np.save(name, np.zeros((8, 8), np.uint8))
    Path(f"{bad}.npy").write_bytes(b"\x93NUMPY")
    explained = command("invert a.npy b.npy c.npy -o out/ --explain", 1)
    lines = explained.stdout.decode().replace("\\", "/").splitlines()
    assert f"imgpipe: {bad}.npy" in explained.message
    assert sum(line.startswith("stage 1") for line in lines) == 1
    command("invert a.npy b.npy c.npy -o out/", 1)
    written = sorted(path.as_posix() for path in Path("out").glob("*.npy"))
    assert len(written) == 2 and [line.split()[1] for line in lines if line.startswith("writes")] == written


def test_a_job_that_is_refused_for_its_memory_names_a_size_that_does(command):
    np.save("in.npy", np.tile(np.random.default_rng(1).random((256, 256), np.float32), (2, 1, 1)))
    job = "align in.npy --layout nhw -o out.npy --device cpu --memory"
    message = command(f"{job} 1M --explain", 1).message
    assert "has room for 1M" in message
    command(f"{job} {message.split('this needs ')[1].split()[0]}")


@pytest.mark.parametrize(("job", "end"), [("stats --by (label)", "the table's rows"), ("label -o o.npy", "the output")])
def test_the_last_phase_names_what_takes_its_values(command, job, end):
    np.save("in.npy", np.eye(8, dtype=np.uint8))
    lines = command(f"{job} in.npy --explain").stdout.decode().splitlines()
    assert [line for line in lines if line.startswith("phase")][-1].endswith(end)
