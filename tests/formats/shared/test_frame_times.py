"""An animation lasts as long after frames are skipped or blended."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence


def save(path, durations):
    first, *others = (Image.new("RGB", (8, 6), (20 * n, 0, 0)) for n in range(len(durations)))
    first.save(path, save_all=True, append_images=others, duration=durations)


def durations_of(path):
    with Image.open(path) as image:
        return [frame.load() and frame.info["duration"] for frame in ImageSequence.Iterator(image)]


@pytest.mark.parametrize("ext", ["webp", "png"])
@pytest.mark.parametrize(("delays", "shown"), [([0, 0, 0], [100, 100, 100]), ([50, 0, 20], [50, 100, 20])])
def test_a_gif_with_no_delay_plays_as_in_a_browser(command, ext, delays, shown):
    save("in.gif", delays)
    command(f"convert in.gif -o out.{ext}")
    assert durations_of(f"out.{ext}") == shown


@pytest.mark.parametrize("ext", ["webp", "png"])
@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ("select --frame ::3", [60, 150, 150]),
        ("select --frame ::-3", [210, 120, 30]),
        ("select --frame ::-1", [80, 70, 60, 50, 40, 30, 20, 10]),
        ("select --frame 2:6:2", [70, 110]),
        ("select --frame 5,1,2", [60, 20, 30]),
        ("select --frame ::2 | select --frame ::2", [100, 260]),
        ("resize 8x6x4", [30, 70, 110, 150]),
    ],
)
def test_a_frame_lasts_as_long_as_those_it_stands_for(command, ext, chain, expected):
    save("in.gif", list(range(10, 90, 10)))
    command(f"run '{chain}' in.gif -o out.{ext}")
    assert durations_of(f"out.{ext}") == expected


def test_a_frame_may_last_over_a_minute(command):
    save("in.gif", [40000] * 4)
    command("select --frame ::2 in.gif -o out.png")
    assert durations_of("out.png") == [80000, 80000]


def test_a_rate_follows_skipped_frames_into_video_and_out_of_it(command):
    save("in.gif", [40] * 10)
    command("convert in.gif -o all.y4m")
    for source in ("in.gif", "all.y4m"):
        assert not any("rate" in note for note in command(f"select --frame ::3 {source} -o out.y4m").notes)
        assert b" F25:3 " in Path("out.y4m").read_bytes()
    for ext in ("webp", "png"):
        command(f"select --frame ::3 all.y4m -o out.{ext}")
        np.testing.assert_equal(durations_of(f"out.{ext}"), [120] * 4)
