"""Works out how long the frames of an animation or a video last."""

import math
import re
from fractions import Fraction

import numpy as np

from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.picture import Picture
from imgpipe.graph.placement import Spaced

# A sum of milliseconds is rounded to this many decimals, so that equal frames stay equal.
_DECIMALS = 6


def respaced(durations: tuple[float, ...], frames: range | Spaced, count: int) -> tuple[float, ...]:
    """Gives the durations of `count` evenly spaced frames, each of which lasts as long as those it stands for."""
    if isinstance(frames, range):  # a picked frame also stands for the skipped ones that follow it
        first: float = frames.start if frames.step > 0 else frames.start + 1
    else:  # a blended frame lies in the middle of those it stands for
        first = min(max(frames.start + (1 - frames.step) / 2, 0), len(durations))
    edges = first + frames.step * np.arange(count + 1)
    times = np.interp(edges, np.arange(len(durations) + 1), np.cumsum([0, *durations]))
    return tuple(np.abs(np.diff(times)).round(_DECIMALS).tolist())


def frame_rate(metadata: Metadata) -> Fraction | None:
    """Gives the frames a second, if they are evenly spaced. The last may be cut short, as when others were skipped."""
    for tag in metadata.video:
        if found := re.fullmatch(r"F([1-9]\d*):([1-9]\d*)", tag):
            return Fraction(int(found[1]), int(found[2]))
    if not metadata.durations or not (first := metadata.durations[0]):
        return None
    *others, last = metadata.durations
    is_even = all(math.isclose(each, first, rel_tol=1e-5) for each in (*others, max(last, first)))
    return Fraction(1000 / first).limit_denominator(1001) if is_even else None


def timed(picture: Picture, output: Output) -> Picture:
    """Gives the frames of an animation that is made from a video the duration that the video's rate implies."""
    if not (output.metadata.video and (rate := frame_rate(output.metadata))):
        return picture
    return picture._replace(metadata=picture.metadata._replace(durations=(float(1000 / rate),) * len(picture.pixels)))
