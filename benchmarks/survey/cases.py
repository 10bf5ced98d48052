"""Draws the cases of the survey from the declared stages, and makes their inputs."""

import functools
import math
import random
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import imgpipe
from benchmarks.scene import blobs, photograph
from imgpipe.stages import all_stages
from imgpipe.toolkit.declare import Stage
from tests.cutting.jobs import example_of, with_some_choice

TYPES = ("uint8", "uint16", "float32")
FRAMES = 16
# Larger pictures mirror one of this side, since noise takes long to draw.
_TILE = 1024
# Any other stage, also a new one, gets a photograph in any layout that it takes.
NEEDS_FRAMES, NEEDS_MASK = ("project", "align"), ("label", "distance")


class Case(NamedTuple):
    """One stage with its options, and the kind of input that it gets."""

    chain: str
    dtype: str
    layout: str
    """hw, hwc or nhw."""
    is_fraction: bool = False
    """Its floats run from 0 to 1, and not to 255."""

    def __str__(self) -> str:
        return f"{self.chain}; {self.dtype} {self.layout}"

    @property
    def stage(self) -> Stage:
        return all_stages()[self.chain.split()[0]]

    @property
    def named_layout(self) -> str | None:
        return None if self.layout == "hw" else self.layout

    def shape(self, values: float) -> tuple[int, ...]:
        """Gives a shape that holds about so many values."""
        side = 16 * max(round(math.sqrt(values / {"hw": 1, "hwc": 3, "nhw": FRAMES}[self.layout]) / 16), 1)
        return {"hw": (side, side), "hwc": (side, side, 3), "nhw": (FRAMES, side, side)}[self.layout]

    def sample_shape(self, side: int) -> tuple[int, ...]:
        """Gives a shape to try the case on, with few frames."""
        return {"hw": (side, side), "hwc": (side, side, 3), "nhw": (2, side, side)}[self.layout]

    def input(self, shape: tuple[int, ...]) -> np.ndarray:
        values = picture(shape, self.dtype, self.layout, self.stage.name in NEEDS_MASK)
        return values / 255 if self.is_fraction else values

    def chain_for(self, values: np.ndarray) -> str:
        """Gives the chain for this input, and saves the operand that it names, as large as a frame."""
        frame = values[0] if self.layout == "nhw" else values
        name, side = f"operand{len(frame)}.npy", len(frame)
        chain, operands = re.subn(r"\w+\.(npy|png)", name, self.chain)
        if operands:
            np.save(name, np.maximum(frame[::-1], 1))
        return re.sub(r"--camera \S+", f"--camera {side},{side},{side // 2},{side // 2}", chain)

    def pipeline(self, chain: str) -> Any:
        return functools.partial(imgpipe.Pipeline(chain), layout=self.named_layout)

    def is_refused(self) -> bool:
        values = self.input(self.sample_shape(96))
        try:
            self.pipeline(self.chain_for(values))(values, device="cpu")
        except imgpipe.ImgpipeError:
            return True
        return False


@functools.lru_cache(maxsize=16)
def picture(shape: tuple[int, ...], dtype: str, layout: str, is_mask: bool = False) -> np.ndarray:
    """Gives a photograph or a mask. The frames of a stack drift by a few pixels."""
    if layout == "nhw":
        frame = picture(shape[1:], dtype, "hw", is_mask)
        return np.stack([np.roll(frame, (index % 3, index % 5), (0, 1)) for index in range(shape[0])])
    if shape[0] > _TILE:
        tile = picture((_TILE, _TILE, *shape[2:]), dtype, layout, is_mask)
        return np.pad(tile, [(0, size - own) for size, own in zip(shape, tile.shape, strict=True)], "symmetric")
    if is_mask:
        mask = blobs(shape[0]).astype(dtype)
        return np.dstack([mask, mask[::-1], mask.T]) if layout == "hwc" else mask
    return photograph(shape, dtype)


def _resized(chance: random.Random, chain: str) -> str:
    """Gives the chain with other sizes for its windows."""
    sizes = {"window": (3, 5, 9, 15, 31), "disk": (1, 2, 4, 8, 15), "sigma": (0.8, 1.5, 3, 6)}
    if "--disk" in chain and chance.random() < 0.5:
        chain = chain.replace("--disk", "--window")
    return re.sub(r"--(window|disk|sigma) \S+", lambda found: f"--{found[1]} {chance.choice(sizes[found[1]])}", chain)


def _chains(chance: random.Random, stage: Stage) -> Iterator[str]:
    """Gives the stage's example, one with seeded options, and one for each reducer that its --op offers."""
    example = example_of(stage)
    yield example
    yield with_some_choice(chance, _resized(chance, example))
    for reducer in stage.options["op"].kind.metavar.split("|") if "op" in stage.options else ():
        amount = f" --{reducer} 30" if reducer in stage.options else ""
        yield re.sub(r" --op \w+", "", example) + f" --op {reducer}{amount}"


def cases(seed: int, pattern: str = "") -> Iterator[Case]:
    """Gives each stage's chains, each on a seeded input that it takes. The pattern picks chains, and changes none."""
    for stage in all_stages().values():
        chance = random.Random(f"{seed} {stage.name}")
        layouts = ("nhw",) if stage.name in NEEDS_FRAMES else ("hw", "hwc", "nhw")
        inputs, given = [(dtype, layout) for dtype in TYPES for layout in layouts], set()
        for chain in list(_chains(chance, stage)):
            chance.shuffle(inputs)
            tried = (
                Case(chain, dtype, layout, is_fraction)
                for dtype, layout in inputs
                for is_fraction in ((False, True) if dtype == "float32" else (False,))
            )
            fitting = (case for case in tried if case not in given and not case.is_refused())
            if re.search(pattern, chain) and (case := next(fitting, None)):
                given.add(case)
                yield case
