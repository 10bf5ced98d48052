"""What a user's script can see of imgpipe. To pin a release, run this file with that release on PYTHONPATH."""

import contextlib
import functools
import hashlib
import importlib
import inspect
import io
import json
import os
import shlex
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageSequence

import imgpipe
from imgpipe import cli

PINNED = Path(__file__).parent / "pinned"
GREY = "grey.bin --size 37x23"
STACK = "stack.bin --size 37x23 --dtype uint16 --endian big --channels 3 --frames 2"
JOBS = [
    f"sobel {GREY} -o out/",
    f"sobel {GREY} --operator scharr --flip --border wrap --out-dtype int16 -o out/g.npy",
    f"sobel {GREY} --magnitude -o out/ --format pgm",
    f"sobel {STACK} --axis y --border symmetric -o out/ --sidecar",
    f"pad 2 3 40 1 --mode reflect {STACK} -o out/p.raw --out-endian little --out-layout chw",
    f"crop 1 2 3 4 {STACK} -o out/c.tif",
    f"conv --kernel '1,2,1;2,4,2;1,2,1' --divisor 16 --anchor 0,2 --bias 3 {GREY} -o out/c.csv",
    f"conv --kernel 1,-1 --kernel '2;1;-3' --stride 2,3 --dilation 2 --out-dtype int32 {GREY} -o out/c.bin",
    f"conv1d --kernel 1,4,6,4,1 --normalize --axis both --border valid {STACK} -o out/ --format npy --split",
    f"run 'laplacian | abs | mul --with 0.375 | clamp --round half-up --max 200' {GREY} -o out/r.txt",
    f"run 'pool --window 7x5 | sub --with grey.bin | clamp --to int8 --round floor' {GREY} -o out/r.bin",
    f"pool --window 2x2 --stride 2 --op sum {STACK} -o out/p.npy",
    f"cumsum {STACK} -o out/c.npy",
    f"sum --axis x {GREY} -o out/s.tsv",
    f"dot --with grey.bin {GREY} -o out/d.txt",
    f"normalize {STACK} -o out/n.png",
    "conv --kernel layer.npy --out-dtype int32 rgb.png -o out/l.npy",
    "gray rgb.png -o out/",
    "threshold --level 99 --invert rgb.png -o out/t.ppm",
    "add --with 10,20,30 rgba.png -o out/a.pam",
    "pool --window 3x3 --alpha premultiply rgba.png -o out/p.png",
    "div --with 3 wide.npy -o out/",
    "convert floats.npy -o out/f.pfm",
    "convert rgb.png -o out/c.bmp",
    "convert rgba.png -o out/c.webp",
    "sobel folder --recursive -o out/",
    "abs folder -o out --name '{stem}-{index:03}.tif' --compression 6",
    "abs rgb.png rgba.png -o out/ --format raw",
    f"median --window 5 {GREY} -o out/m.hex",
    f"median --disk 2 --percentile 30 --outliers 900 --border wrap {STACK} -o out/m.npz",
    "run 'erode --disk 2 | dilate --window 4x3 | close --footprint 1,1,0' rgb.png -o out/m.jxl",
    f"run 'open --window 3 | tophat --black --disk 3' {GREY} -o out/m.jp2",
    f"canny --low 200 --high 600 {GREY} -o out/c.avif",
    f"run 'depth --to uint10 | demosaic --pattern grbg' {GREY} -o out/d.bin --sidecar",
    f"run 'depth --to uint12' {GREY} -o out/d.raw --out-pix-fmt raw12 --sidecar",
    "bayer --pattern bggr packed.raw --size 8x6 --pix-fmt raw10 -o out/b.npy",
    "mix --matrix '6,-1,-1;-1,6,-1;-1,-1,6' --divisor 4 --bias 1,2,3 rgba.png -o out/m.tif",
    f"lut --table '0,9,200;5,6,7;255,0,1' {GREY} -o out/l.ppm",
    "run 'extract 1 2 9 6 | flip --axis both | rotate 270 | transpose' rgba.png -o out/g.png",
    f"run 'resize 50x9 --method nearest | resize 25x3 --method area' {STACK} -o out/r.npy",
    f"run 'threshold --level otsu | depth --to uint1' {GREY} -o out/t.pbm",
    f"threshold --window 5 --margin 3 {GREY} -o out/t.y4m",
    f"normalize --clip 2 --per stack --to uint12 {STACK} -o out/n.npy",
    "run 'select --channel 1 --frame ::2 | project --op median' cells.tif -o out/p.tif",
    "conv1d --axis z --kernel 1,2,1 --divisor 4 --border reflect cells.tif -o out/z.h5",
    "project --op max cells.tif -o out/p.zarr",
    f"run 'max --with (flip) | min --with 200 | sub --with (input | median) | abs' {GREY} -o out/b.fits",
    f"run 'gray | clamp --to int16 --wrap' {STACK} -o out/g.mrc",
    "project --op sum --stack folder/a.png folder/b.png -o out/s.npy",
    "convert video.yuv --size 8x6 --pix-fmt nv12 --frames 2 -o out/v.y4m",
    "erode video.yuv --size 8x6 --pix-fmt yuv420p --frames 2 --luma -o out/l.npy",
    f"expr '(v[1, 0] - v[-1, 0]) // 2 + x % 3 + (v >> 2 & y)' {GREY} -o out/e.bin",
    "expr 'where(r > g, r, b), g, max(r, g, b)' rgba.png -o out/e.png",
    "expr 'v[0, 0, 1] - v + z * c' cells.tif --out-dtype int32 -o out/e.tif",
    f"run 'threshold --level 150 | label --connectivity 4 --min-area 2' {GREY} -o out/l.npy",
    "run 'threshold --level 50000 | label --connectivity 26' cells.tif -o out/l.tif",
    f"run 'threshold --level 20 | distance --spacing 2,3' {GREY} -o out/d.npy",
    "run 'threshold --level 4000 | distance --spacing 1,1,2' cells.tif -o out/d.tif",
    "median --window 3x3x3 cells.tif -o out/m.tif",
    "run 'erode --ball 1 | transpose --axes xz | select --frame 2:9:3' cells.tif -o out/b.tif",
    "pool --window 2x2x2 --stride 2,2,2 --op sum --border valid cells.tif -o out/p.tif",
    "project --op max --along z cells.tif -o out/p.ome.zarr",
    f"warp --matrix '0,1,2;1,0,-3' --out-size 30x30 --value 9 {GREY} -o out/w.bin",
    f"""warp --map "(expr '(width - 1 - x, y // 2)')" --method nearest {GREY} -o out/w.npy""",
    "run 'rgb --background 10,20,30 | pad 1 2 3 4 --mode constant --value 255,0,9' rgba.png -o out/r.ppm",
    "resize 20x20 --fit pad --method nearest --value 114 rgb.png -o out/r.png",
    "stats --percentile 25,50 cells.tif -o out/s.csv",
    f"stats --by '(threshold --level 200 | label)' {GREY} -o out/o.csv",
    "run 'flip | median' video.yuv --size 8x6 --pix-fmt yuv420p --frames 2 --planes -o out/v.yuv",
    "gray folder/a.png folder/b.png --collect -o out/c.npy",
    "select --channel 0 cells.tif -o out/ --name 'z{frame}.png'",
]
# Formats whose bytes depend on a library's version: the library that reads each, and how.
READERS = {
    ".fits": ("astropy.io.fits", lambda fits, path: fits.getdata(path)),
    ".mrc": ("mrcfile", lambda mrcfile, path: mrcfile.read(path)),
    ".h5": ("h5py", lambda h5py, path: h5py.File(path)["image"][()]),
    ".zarr": ("zarr", lambda zarr, path: zarr.open(path / "0" if ".ome" in path.name else path, mode="r")[...]),
    ".npz": ("numpy", lambda numpy, path: numpy.load(path)["image"]),
    ".jxl": ("imagecodecs", lambda codecs, path: codecs.jpegxl_decode(path.read_bytes())),
    ".jp2": ("imagecodecs", lambda codecs, path: codecs.jpeg2k_decode(path.read_bytes())),
    ".avif": ("imagecodecs", lambda codecs, path: codecs.avif_decode(path.read_bytes())),
}
REPORTS = [
    f"abs {GREY} -o out/ --json",
    "abs missing.png -o out/ --json",
    "info rgba.png --json",
    "info grey.bin --json",
    "compare folder/a.png folder/b.png --json",
    "devices --json",
    "info cells.tif --json",
]


def noise(shape, dtype):
    """Unlike NumPy's generators, this can never change."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(hashlib.shake_128(str(shape).encode()).digest(size), dtype).reshape(shape)


def write_inputs():
    noise((23, 37), "u1").tofile("grey.bin")
    noise((2, 23, 37, 3), "u2").tofile("stack.bin")
    np.save("layer.npy", noise((2, 3, 3, 3), "i1"))
    np.save("wide.npy", noise((5, 9), "i8"))
    np.save("floats.npy", noise((5, 9), "i2").astype("f4") / 8)
    noise((6, 10), "u1").tofile("packed.raw")
    noise((2, 9, 8), "u1").tofile("video.yuv")
    calibrated = {"resolution": (4, 4), "metadata": {"axes": "ZCYX", "unit": "um"}}
    tifffile.imwrite("cells.tif", noise((6, 2, 9, 11), "u2"), imagej=True, **calibrated)
    os.makedirs("folder/sub")
    for name, channels in (("rgb", 3), ("rgba", 4), ("folder/a", 3), ("folder/sub/c", 2)):
        Image.fromarray(noise((9, 11, channels), "u1")).save(f"{name}.png")
    Image.fromarray(noise((9, 11, 3), "u1")[::-1]).save("folder/b.png")


def content(path):
    """Compressed pictures count by their pixels, since their bytes depend on the codec's version."""
    if path.suffix in READERS:
        library, read = READERS[path.suffix]
        values = read(importlib.import_module(library), path)
        return f"{values.shape} {values.dtype.name}".encode() + values.tobytes()
    if path.suffix == ".tif":
        return tifffile.imread(path, key=slice(None)).tobytes()
    if path.suffix in (".png", ".webp"):
        with Image.open(path) as picture:
            return b"".join(frame.tobytes() for frame in ImageSequence.Iterator(picture))
    return path.read_bytes()


def outputs(job):
    assert cli.run([*shlex.split(job), "-q"]) == 0
    found = Path("out").rglob("[!.]*")
    paths = sorted(path for path in found if path.suffix == ".zarr" or (path.is_file() and ".zarr" not in str(path)))
    return {path.as_posix(): hashlib.sha256(content(path)).hexdigest()[:16] for path in paths}


def json_keys(command):
    def keys(value, prefix):
        if isinstance(value, list):
            return {key for item in value for key in keys(item, prefix)}
        if isinstance(value, dict):
            return {key for name, item in value.items() for key in (prefix + name, *keys(item, f"{prefix}{name}."))}
        return set()

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        cli.run(shlex.split(command))
    return sorted(keys(json.loads(printed.getvalue()), ""))


@functools.cache
def commands():
    group = cli.main_command()
    return {
        name: " ".join(flag for each in group.get_command(None, name).params for flag in each.opts if flag[0] == "-")
        for name in group.list_commands(None)
    }


@functools.cache
def python_names():
    """Each name's parameters, with their defaults; a * marks those that only a keyword can give."""

    def parameters(value):
        if isinstance(value, type) and issubclass(value, Exception):
            return [base.__name__ for base in value.__mro__[1:]]
        return [
            "*" * (each.kind == each.KEYWORD_ONLY) + each.name + f"={each.default}" * (each.default is not each.empty)
            for each in inspect.signature(value).parameters.values()
        ]

    names = {name: parameters(getattr(imgpipe, name)) for name in (*imgpipe.__all__, "abs", "sum")}
    return names | {"Pipeline()": parameters(imgpipe.Pipeline("abs"))}


def in_new_folder(look, argument):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs()
        return look(argument)


if __name__ == "__main__":
    seen = {
        "commands": commands(),
        "python": python_names(),
        "json": {command: in_new_folder(json_keys, command) for command in REPORTS},
        "jobs": {job: in_new_folder(outputs, job) for job in JOBS},
    }
    sections = (
        f' "{title}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(row)}" for key, row in rows.items())
        + "\n }"
        for title, rows in seen.items()
    )
    (PINNED / f"{imgpipe.__version__}.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")
