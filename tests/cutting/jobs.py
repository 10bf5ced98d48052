"""The chains and inputs that are cut. Stages and their options come from the registry."""

import random
import re
import shlex
import warnings
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

import imgpipe
from imgpipe.messages.errors import ImgpipeError
from imgpipe.stages import all_stages
from imgpipe.toolkit.declare import IN_PLACE

STAGES = all_stages()
HEIGHT, WIDTH = 52, 58
_GDAL_NODATA = 42113


def example_of(stage):
    text = f"{stage.name} {re.sub(r'--(format|out-dtype) .*', '', stage.example)}".strip()
    # On so small an image, that lens would leave only the fill.
    return text.replace("300,300,195,195", "60,60,30,24")


EXAMPLES = [example_of(stage) for stage in STAGES.values()]
COORDINATES = [
    "expr 'v + x - y // 2'",
    "expr 'v + 7 * z'",
    "expr 'blur(v, sigma_z=1) + 9 * t'",
    "expr 'v[2, -1] + c * (height - y)'",
    "warp --map (expr '(x + 3 * sin(y / 5), y * 0.9)')",
    "threshold --level 30 | distance --spacing 1,1,1",
]
# What no example shows: work across frames, and on all of an image at once.
FAR_REACHING = [
    "blur --sigma 1 --sigma-z 1",
    "median --window 3x3x3",
    "pool --window 2x2x2 --stride 2,2,2",
    "pool --window 3x4x3 --stride 4",
    "warp --matrix '0.3,0.1,2;0,0.4,1'",
    "nlmeans --strength 12 --patch 3 --search 3x3x3",
    "deconvolve --sigma 1 --sigma-z 0.6 --iterations 2",
    "resize 40x70x7",
    "warp --matrix '1,0,0.5,0;0,1,0,1.5;0.02,0,1,0'",
    "transpose --axes yz",
    "select --frame ::-1",
    "select --frame 1::2",
    "threshold --level 150 | label --connectivity 26",
    "threshold --level otsu",
    "expr '(v - mean(v)) / std(v) * 40 + percentile(v, 30)'",
    "sub --with (project --op median)",
    "stats --by (threshold --level 150 | label)",
]


def with_some_choice(chance, chain):
    """Gives a lone stage, perhaps with another value for one of the options that have a few."""
    stage = STAGES[chain.split()[0]]
    choices = [f"--border {mode}" for mode in ("wrap", "reflect", "valid", "constant") if "border" in stage.options]
    for option in stage.options.values():
        if re.fullmatch(r"[a-z0-9-]+(\|[a-z0-9-]+)+", option.kind.metavar) and option.name != "alpha":
            choices += [f"{option.flag} {value}" for value in option.kind.metavar.split("|")]
    if not choices or "|" in chain or chance.random() < 0.3:
        return chain
    choice = chance.choice(choices)
    return re.sub(rf" {choice.split()[0]} [\w-]+", "", chain) + f" {choice}"


def random_link(chance, may_branch=True):
    if may_branch and chance.random() < 0.25:
        start = chance.choice(["", "input | ", "dark.png | "])
        return f"{chance.choice(['add', 'sub', 'max'])} --with ({start}{random_link(chance, may_branch=False)})"
    (chains,) = chance.choices([EXAMPLES, COORDINATES, FAR_REACHING], [5, 2, 3])
    return with_some_choice(chance, chance.choice(chains))


class Input(NamedTuple):
    """`frames` has the lengths of the axes before the channels, and `letters` their names."""

    letters: str
    frames: tuple
    channels: int = 1
    dtype: str = "uint8"
    size: tuple = (HEIGHT, WIDTH)
    ending: str = "npy"

    @property
    def layout(self):
        if self.letters in ("", "n"):
            return f"{self.letters}hwc"
        return self.letters + ("cyx" if self.channels > 1 else "yx")

    def values(self):
        """Noise on smooth blobs, so that no two places are alike and a threshold leaves objects."""
        lengths = dict(zip(self.letters + "chwyx", (*self.frames, self.channels, *2 * self.size), strict=True))
        shape = [lengths[letter] for letter in self.layout]
        waves = (np.sin(place / 4 + axis) for axis, place in enumerate(np.indices(shape, sparse=True)))
        blobs = sum(wave - wave.mean() for wave in waves)
        values = (110 + 45 * blobs + np.random.default_rng(0).normal(0, 12, shape)).clip(0, 255).astype(self.dtype)
        if values.dtype.kind == "f":
            values.flat[values.size // 3] = np.nan
        return values

    def saved(self, stem):
        """Writes a file, and gives its name. A TIFF has tiles and missing pixels, and a PNG has alpha."""
        values, name = self.values(), f"{stem}.{self.ending}"
        if self.ending == "tif":
            values[14:19, 20:40] = 0
            nodata = [(_GDAL_NODATA, "s", 0, "0", True)]
            tifffile.imwrite(name, values if self.channels > 1 else values[..., 0], tile=(16, 16), extratags=nodata)
        elif self.ending == "png":
            Image.fromarray(np.dstack([values, np.where(values[::-1, :, 0] > 80, values[::-1, :, 0], 0)])).save(name)
        else:
            np.save(name, values)
        return name


INPUTS = {
    "picture": Input("", ()),
    "map": Input("", (), ending="tif"),
    "logo": Input("", (), ending="png"),
    "frames": Input("n", (7,)),
    "volume": Input("z", (6,)),
    "series": Input("tz", (3, 4)),
}


class Job(NamedTuple):
    chain: str
    input: Input

    @property
    def gives_a_table(self):
        return any(stage.table == IN_PLACE for stage in map(STAGES.get, re.findall(r"\w+", self.chain)) if stage)

    def in_python(self):
        # The type is named, since it is not what is tested here.
        options = {} if self.gives_a_table else {"out_dtype": "float32"}
        with warnings.catch_warnings(action="ignore"):
            return imgpipe.Pipeline(self.chain)(self.input.values(), layout=self.input.layout, **options)

    def is_refused(self):
        try:
            self.in_python()
        except ImgpipeError:
            return True
        return False

    def at_size(self, size):
        return self._replace(input=self.input._replace(size=size))

    def arguments(self, rest):
        return f"run {shlex.quote(self.chain)} {rest}" + ("" if self.gives_a_table else " --out-dtype float32")

    def on_files(self, names, output):
        layout = f"--layout {self.input.layout}" if self.input.ending == "npy" else ""
        return self.arguments(f"{names} {layout} -o {output}")


def save_operands():
    values, text = np.random.default_rng(1).integers(1, 200, (HEIGHT, WIDTH), "uint8"), " ".join(EXAMPLES)
    for name in {"dark.png", *re.findall(r"\w+\.png", text)}:
        Image.fromarray(values).save(name)
    for name in re.findall(r"\w+\.npy", text):
        np.save(name, values)


def job_for(chain, given):
    """Gives the chain on this input in grey, or else in colour. None if it takes neither."""
    jobs = (Job(chain, given._replace(channels=channels)) for channels in (1, 3))
    return next((job for job in jobs if not job.is_refused()), None)


def random_job(seed, inputs, dtypes, lead_in):
    """Adds random links to a chain until it has a few, and leaves out those that do not fit."""
    chance = random.Random(seed)
    given = chance.choice(inputs)._replace(channels=chance.choice([1, 1, 3]))
    given = given._replace(dtype=chance.choice(dtypes)) if given.ending == "npy" else given
    links, length = [], chance.randint(2, 4)
    for _ in range(100):
        job = Job(lead_in + " | ".join([*links, link := random_link(chance)]), given)
        if (len(links) == length - 1 or not job.gives_a_table) and not job.is_refused():
            links.append(link)
        if len(links) == length:
            return job
    raise AssertionError(f"nearly every link is refused, as in {job}")
