"""The filter commands from file to file and through pipes, as a user runs them."""

import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgpipe.cli import main_command
from tests import oracle
from tests.conftest import ROOT, gpu_trouble
from tests.folders import listed


@pytest.fixture
def scene():
    Path("in.bin").write_bytes((ROOT / "samples" / "buildings.bin").read_bytes())
    image = np.fromfile("in.bin", "uint8").reshape(390, 390)
    Image.fromarray(image).save("in.png")
    return image


def test_the_sobel_job(shell, device, scene):
    report = json.loads(shell("imgpipe sobel in.bin --size 390x390 -o out/ --json").stdout)
    assert (report["outputs"], report["device"]) == (["out/filter.00.bin", "out/filter.01.bin"], device)
    for path, taps in zip(report["outputs"], (oracle.SOBEL, oracle.SOBEL.T), strict=True):
        assert Path(path).read_bytes() == oracle.saturate(oracle.correlate(scene, taps), "uint8").tobytes()
    assert listed("out") == ["filter.00.bin", "filter.01.bin"]


def test_pad_from_stdin_to_stdout(shell, device, scene):
    padded = shell("cat in.png | imgpipe pad --mode replicate 2 2 2 2").stdout
    np.testing.assert_array_equal(Image.open(io.BytesIO(padded)), np.pad(scene, 2, "edge"))


def test_a_raw_job_loads_no_heavy_library(shell, scene):
    imports = shell("IMGPIPE_DEVICE=auto python -X importtime -m imgpipe sobel in.bin --size 390x390 -o out/").message
    assert "numpy" in imports and not any(name in imports for name in ("PIL", "tqdm", "cupy"))


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("rgb.png -o o/", ["rgb_filter.00.png", "rgb_filter.01.png"]),
        ("rgb.jpg -o o/ --split", [f"rgb_filter.0{index}.png" for index in range(6)]),
        ("rgb.png -o o/ --format raw", [f"filter.0{index}.bin" for index in range(6)]),
        ("rgb.png -o o/e.TIF", ["e.00.TIF", "e.01.TIF"]),
        ("rgb.png -o o/e.npy", ["e.npy"]),
        ("rgb.png -o o --name '{stem}-{index}.bmp'", ["rgb-00.bmp", "rgb-01.bmp"]),
    ],
)
def test_output_names(shell, arguments, names):
    for name in ("rgb.png", "rgb.jpg"):
        Image.fromarray(oracle.pixels((5, 7, 3), "uint8")).save(name)
    assert shell(f"imgpipe sobel {arguments}").message.count("\n") == 1
    assert listed("o") == names


def test_the_order_of_results_channels_and_frames(shell):
    frames = oracle.pixels((2, 5, 7, 3), "uint8")
    frames.tofile("in.bin")
    planes = np.moveaxis(frames, 3, 0)
    expected = np.stack(
        [oracle.saturate(oracle.correlate(planes, taps), "uint8") for taps in (oracle.SOBEL, oracle.SOBEL.T)]
    )
    command = "imgpipe sobel in.bin --size 7x5 --channels 3 --frames 2"
    assert (
        shell(f"{command} -o o/; {command} -o o.npy --out-dtype same; {command}").stdout
        == np.einsum("kcnhw->nkhwc", expected).tobytes()
    )
    assert Path("o/filter.04.bin").read_bytes() == expected[1, 1].tobytes()
    np.testing.assert_array_equal(np.load("o.npy"), np.einsum("kcnhw->knhwc", expected))


def test_a_picture_that_cannot_hold_the_result_goes_to_stdout_as_npy(shell, scene):
    assert np.load(io.BytesIO(shell("imgpipe depth --to float32 in.png").stdout)).shape == (390, 390)


def test_text_in_and_numbers_out(shell):
    Path("v.csv").write_text("0,1,2,3,4,5,6,7\n")
    Path("chain.txt").write_text("# squares\nmul --with v.csv\ncumsum\n")
    done = shell("imgpipe sum v.csv; imgpipe dot --with v.csv < v.csv; imgpipe run --file chain.txt v.csv")
    assert done.stdout == b"28\n140\n0,1,5,14,30,55,91,140\n"


def test_a_raw_operand_is_read_with_the_inputs_options(shell, device):
    frames, dark = oracle.pixels((3, 5, 7), "uint16"), oracle.pixels((5, 7), "uint16", 1)
    frames.tofile("in.bin")
    dark.tofile("dark.bin")
    done = shell("cat in.bin | imgpipe sub --with dark.bin --size 7x5 --dtype uint16 --frames 3")
    assert done.stdout == oracle.saturate(frames.astype(int) - dark, "uint16").tobytes()


@pytest.mark.posix
def test_existing_files(shell, scene):
    shell("imgpipe blur in.png -o out/")
    shell("imgpipe abs in.png -o out/")
    before = Path("in.png").read_bytes(), Path("out/in.png").read_bytes()
    assert "--no-clobber" in shell("imgpipe blur in.png -o out/ --no-clobber", 1).message
    os.symlink("in.png", "link.png")
    for arguments in (
        "in.png -o in.png",
        "in.png -o link.png",
        "-o in.png < in.png",
        "in.png -o x.png --preview in.png",
    ):
        assert "never overwritten" in shell(f"imgpipe blur {arguments}", 1).message
    assert (Path("in.png").read_bytes(), Path("out/in.png").read_bytes()) == before


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("sobel missing.png -o out/", 1, "missing.png: no such file"),
        ("sobel in.bin -o out/", 2, "--size"),
        ("sobel in.bin --size 99999999999x99999999999 -o out/", 2, "limit"),
        ("sobel in.bin --size 0x5 -o out/", 2, "--size"),
        ("sobel in.png -o in.bin/out/", 1, "in.bin/out"),
        ("sobel in.png -o out.xyz", 2, "--format"),
        ("sobel in.png in.bin -o out.png", 2, "folder"),
        ("sobel in.png -o out/ --name same.png", 2, "{index}"),
        ("sobel in.png --border mirror -o out/", 2, "reflect"),
        ("sobel -o out/", 1, "stdin: is empty"),
        ("sobl in.png", 2, "did you mean sobel"),
        ("pad -2 2 2 2 in.png -o out/", 2, "crop"),
        ("pad 2 2 2 in.png -o out/", 2, "in.png"),
        ("pad 9999999999 0 0 0 in.png -o out/", 2, "limit"),
        ("pad 999999 0 999999 0 in.png --out-dtype float64 -o out.npy", 1, "more than is free"),
        ("pad 999999 0 999999 0 in.png -o out.png", 1, "too large"),
        ("blur --sigma 100000 in.png -o out/", 2, "limit"),
        ("conv --kernel '1,2;3' in.png -o out/", 2, "row 2"),
        ("conv --kernel missing.txt in.png -o out/", 1, "missing.txt"),
        ("convert in.bin --size 390x390 > /dev/full", 1, "no space"),
    ],
)
def test_bad_input_gets_a_short_message_and_leaves_nothing(shell, scene, arguments, status, words):
    message = shell(f"imgpipe {arguments}", status).message
    assert words in message and message.count("\n") <= 2
    assert sorted(os.listdir()) == ["in.bin", "in.png"]


def test_the_gpu_never_falls_back(shell, scene):
    assert "--device cpu" in shell("CUDA_VISIBLE_DEVICES= imgpipe sobel in.png --device gpu -o out/", 1).message
    assert not Path("out").exists()
    assert [each["usable"] for each in json.loads(shell("imgpipe devices --json").stdout)][:2] == [
        True,
        not gpu_trouble(),
    ]


@pytest.mark.posix
def test_terminals_get_no_binary_data(shell, scene):
    _, terminal = os.openpty()
    for arguments, stream, words in ((["in.png"], "stdout", b"terminal"), ([], "stdin", b"imgpipe sobel photo.png")):
        done = subprocess.run(["imgpipe", "blur", *arguments], stderr=subprocess.PIPE, **{stream: terminal})
        assert done.returncode == 2 and words in done.stderr


def test_a_closed_pipe_makes_no_noise(shell, scene):
    # The output must outgrow the widened pipe, or nobody sees it close.
    assert shell("imgpipe pad 999 999 999 999 in.bin --size 390x390 | head -c 1", 1).message == ""


def test_explain_runs_nothing(shell, scene):
    plan = shell("imgpipe run 'sobel | clamp' in.bin --size 390x390 -o out/ --explain").stdout.decode()
    assert all(
        words in plan
        for words in (
            "1,0,-1;2,0,-2;1,0,-1",
            "border constant",
            "-1020..1020 clamped to 0..255",
            "cpu",
            "out/filter.01.bin",
        )
    )
    assert not Path("out").exists()


def test_a_preview_shows_signs_in_colour(shell, scene):
    shell("imgpipe sobel in.png --out-dtype int16 -o out.npy --preview sheet.png")
    sheet = np.asarray(Image.open("sheet.png")).astype(int)
    warmth = sheet[..., 0] - sheet[..., 2]
    assert sheet.shape[1] > 3 * 390 and warmth.max() > 50 > -50 > warmth.min() and not warmth[:, :400].any()


def test_every_help_has_an_example_and_completion_works(shell):
    commands = main_command()
    for name in commands.list_commands(None):
        assert commands.get_command(None, name).example.startswith(name)
    assert b"Example:" in shell("imgpipe conv -h").stdout
    for words, expected in (("imgpipe sob", b"sobel"), ("imgpipe blur --border ref", b"reflect")):
        assert (
            expected
            in shell(
                f"_IMGPIPE_COMPLETE=bash_complete COMP_WORDS='{words}' COMP_CWORD={words.count(' ')} imgpipe"
            ).stdout
        )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--to uint16 --max 200", "values 0..255 clamped to 0..200"),
        ("--to float32 --min 7", "clamped to 7.."),
        ("--to uint16 --max 500", "nothing is clamped\n"),
    ],
)
def test_explain_shows_what_clamp_limits(command, scene, options, words):
    plan = command(f"clamp {options} in.png -o out.npy --explain").stdout.decode()
    assert words in plan[: plan.index("output")]
