"""One long input shows how far it has come."""

import io
import threading

import numpy as np
import pytest

from imgpipe.cli import bars
from imgpipe.messages import progress


def reports_of(command, arguments):
    seen = []
    with progress.shown_by(lambda *report: seen.append(report)):
        command(arguments)
    return seen


@pytest.mark.parametrize("output", ["x.npy", "x.tif", "{frame}.png"])
def test_written_frames_and_rows_are_counted(command, device, output):
    np.save("many.npy", np.zeros((7, 20, 30, 1), np.uint8))
    np.save("one.npy", np.zeros((20, 30), np.uint8))
    assert reports_of(command, f"blur many.npy -o a/{output}")[-1] == ("frames", 7, 7)
    assert reports_of(command, f"blur one.npy -o b/{output}")[-1] == ("rows", 20, 20)


def test_a_video_is_counted_in_frames(command):
    with open("in.y4m", "wb") as file:
        file.write(b"YUV4MPEG2 W16 H16 F25:1 C420jpeg\n" + 5 * (b"FRAME\n" + bytes(384)))
    assert reports_of(command, "blur in.y4m -o out.y4m")[-1][:2] == ("frames", 5)


@pytest.fixture
def screen(monkeypatch):
    class Screen(io.StringIO):
        def write(self, text):
            with changed:
                changed.notify_all()
                return super().write(text)

        def shows(self, text):
            with changed:
                return changed.wait_for(lambda: text in self.getvalue(), 30)

    changed, made = threading.Condition(), Screen()
    monkeypatch.setattr(bars, "stream_for_bars", lambda: made)
    monkeypatch.setattr(bars, "_SECONDS_BETWEEN_DRAWS", 0.001)
    return made


def test_the_bar_follows_the_work(screen, monkeypatch):
    monkeypatch.setattr(bars, "_SECONDS_BEFORE_BAR", 0)
    with bars.for_one_input():
        assert screen.shows("working for")
        progress.report("linking", 1, 4)
        assert screen.shows("1/4")
        progress.report("linking", 4, 4)
        progress.report("frames", 12, 0)
        assert screen.shows("frames: 12frame")
    assert screen.getvalue().endswith("\r")


def test_short_work_shows_nothing(screen, monkeypatch):
    monkeypatch.setattr(bars, "_SECONDS_BEFORE_BAR", 1000)
    with bars.for_one_input():
        progress.report("rows", 1, 4)
    assert not screen.getvalue()
