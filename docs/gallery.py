"""Draws each stage on the sample scene: python -m docs.gallery"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import imgpipe
from imgpipe.stages import families
from imgpipe.toolkit.declare import IN_PLACE

ROOT = Path(__file__).parent.parent
SIDE, CAPTION, MARGIN, ACROSS = 130, 30, 8, 8
IN_COLOURS = "expr '(v * 97 % 256, v * 57 % 256, v * 171 % 256)'"
TINT = "mix --matrix '5;4;3' --divisor 4"
# What stands before a stage, and its arguments, where the example of its help would show little.
SHOWN = {
    "add": ("", "--with 60"),
    "sub": ("", "--with (blur --sigma 4)"),
    "div": ("", "--with (blur --sigma 9 | div --with 128)"),
    "abs": ("sub --with 128", ""),
    "min": ("", "--with 120"),
    "max": ("", "--with (flip)"),
    "dot": ("", "--with (flip) --axis y"),
    "gray": (TINT, ""),
    "mix": ("", "--matrix '5;4;3' --divisor 4"),
    "select": (TINT, "--channel 2,1,0"),
    "clamp": ("", "--to uint6 --wrap"),
    "depth": ("", "--to uint2"),
    "normalize": ("", "--clip 15"),
    "lut": ("depth --to uint2", "--table '0,0,90;200,0,90;255,160,0;255,255,200'"),
    "pad": ("", "--mode reflect 40 40 40 40"),
    "crop": ("", "30 30 0 0"),
    "extract": ("", "30 50 60 60"),
    "resize": ("", "25%"),
    "overlay": ("", f"--with (resize 40% | {TINT}) --at top-left --margin 6"),
    "montage": ("", "--columns 3 --gap 9 --value white"),
    "tiles": ("", "50 --overlap 10 | montage --gap 4 --value white"),
    "trim": ("", "--tolerance 30%"),
    "align": ("", "| project"),
    "pool": ("", "--window 6x6 --stride 6"),
    "tophat": ("", "--disk 4"),
    "canny": ("", "--low 80 --high 200"),
    "deconvolve": ("blur --sigma 1.5", "--sigma 1.5 --iterations 60"),
    "nlmeans": ("", "--strength 20"),
    "label": ("blur | threshold --level 150", f"--min-area 9 | {IN_COLOURS}"),
    "pick": ("blur | threshold --level 150 | label", f"--where 'count > 9 and not on_border' | {IN_COLOURS}"),
    "grow": ("blur | threshold --level 150 | label --min-area 9", f"--by 5 | {IN_COLOURS}"),
    "separate": ("blur | threshold --level 150", f"--min-area 9 | {IN_COLOURS}"),
    "watershed": ("blur --sigma 2", f"--seeds (invert | maxima --height 5) | {IN_COLOURS}"),
    "maxima": ("blur", "--height 30"),
    "undistort": ("", "--camera 90,90,65,65 --distortion 0.3,0,0,0"),
    "distance": ("threshold --level 100", ""),
}
# Their pictures have the input on the left, and the result on the right.
BEFORE_AND_AFTER = ("deconvolve", "nlmeans")


def scene_for(name: str) -> np.ndarray:
    """As (N, H, W, C). Frames are the scene as it drifts, and a mosaic is a tinted one's."""
    scene = np.fromfile(ROOT / "samples" / "buildings.bin", np.uint8).reshape(1, 390, 390, 1)
    scene = imgpipe.resize(scene, (SIDE, SIDE), layout="nhwc")
    if name == "nlmeans":
        return np.random.default_rng(0).normal(scene, 20).clip(0, 255).astype(np.uint8)
    if name in ("demosaic", "bayer"):
        return (scene * np.tile([[1, 0.8], [0.8, 0.6]], (SIDE // 2, SIDE // 2))[..., None]).astype(np.uint8)
    frames = 8 if name in ("project", "align", "montage") else 1
    return np.concatenate([np.roll(scene, shift, 2) for shift in range(frames)])


def panel(name: str, example: str) -> Image.Image:
    before, arguments = SHOWN.get(name, ("", example.partition("--out-dtype")[0].partition("--format")[0]))
    chain = " | ".join(filter(None, (before, f"{name} {arguments}")))
    values = imgpipe.Pipeline(chain)(scene_for(name), layout="nhwc", out_dtype="float32")[0]
    if name in BEFORE_AND_AFTER:
        given = imgpipe.Pipeline(before)(scene_for(name), layout="nhwc") if before else scene_for(name)
        values[:, : SIDE // 2], values[:, SIDE // 2] = given[0, :, : SIDE // 2], 255
    if name in ("sum", "dot", "cumsum", "laplacian", "sub", "clamp", "depth", "tophat", "abs", "distance"):
        values = (values - values.min()) / np.ptp(values) * 255
    if values.shape[2] == 4:
        values = np.concatenate([np.concatenate(np.moveaxis(values[..., n : n + 2], 2, 0), 1) for n in (0, 2)])[
            ..., None
        ]
    picture = Image.fromarray(np.broadcast_to(values.clip(0, 255), (*values.shape[:2], 3)).astype(np.uint8))
    scale = SIDE / max(picture.size)
    sheet = Image.new("RGB", (SIDE, SIDE + CAPTION), "white")
    sheet.paste(
        picture.resize([max(round(n * scale), 20) for n in picture.size], Image.Resampling.NEAREST), (0, CAPTION)
    )
    draw = ImageDraw.Draw(sheet)
    draw.text((0, 0), name, "black", ImageFont.load_default(14))
    arguments = arguments.partition(" | expr")[0]
    draw.text((0, 16), arguments if len(arguments) < 30 else arguments[:26] + "...", "grey", ImageFont.load_default(10))
    return sheet


def gallery() -> Image.Image:
    stages = [stage for family in families().values() for stage in family]
    panels = [panel(stage.name, stage.example) for stage in stages if stage.table != IN_PLACE]
    width, height = SIDE + MARGIN, SIDE + CAPTION + MARGIN
    sheet = Image.new("RGB", (ACROSS * width + MARGIN, ((len(panels) - 1) // ACROSS + 1) * height + MARGIN), "white")
    for number, each in enumerate(panels):
        sheet.paste(each, (MARGIN + number % ACROSS * width, MARGIN + number // ACROSS * height))
    return sheet


if __name__ == "__main__":
    gallery().quantize(128, dither=Image.Dither.NONE).save(ROOT / "docs" / "gallery.png", optimize=True)
