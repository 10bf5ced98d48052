"""After a move, a Y4M's chroma lies where its header says."""

from pathlib import Path

import numpy as np
import pytest

# Where the first sample of chroma lies in Y, and the distance to the next, along x and y.
SITES = {
    "420jpeg": ((0.5, 0.5), (2, 2)),
    "420mpeg2": ((0, 0.5), (2, 2)),
    "420paldv": ((0, 0), (2, 2)),
    "422": ((0, 0), (2, 1)),
    "444": ((0, 0), (1, 1)),
}
SLOPE, LOWEST = 6, 30


def places(tag, width, height):
    (left, top), (across, down) = SITES[tag]
    y, x = np.mgrid[0:height:down, 0:width:across]
    return x + left, y + top


def save_ramps(tag, width, height):
    """U tells each sample's x, and V its y."""
    chroma = b"".join((LOWEST + SLOPE * each).astype("uint8").tobytes() for each in places(tag, width, height))
    header = f"YUV4MPEG2 W{width} H{height} F25:1 C{tag}\nFRAME\n"
    Path("in.y4m").write_bytes(header.encode() + b"\x80" * (width * height) + chroma)


def load_chroma(path):
    """Gives U and V, and the places of their samples."""
    header, _, data = Path(path).read_bytes().partition(b"\nFRAME\n")
    tags = {tag[0]: tag[1:] for tag in header.decode().split()}
    width, height = int(tags["W"]), int(tags["H"])
    x, y = places(tags["C"], width, height)
    return np.frombuffer(data, "uint8")[width * height :].reshape(2, *x.shape).astype(float), x, y


def scaled(across, down):
    return lambda x, y: ((x + 0.5) * across - 0.5, (y + 0.5) * down - 0.5)


def check(path, source_of):
    """Away from the border, the samples come from the right place on average, to a tenth of an input's pixel."""
    chroma, x, y = load_chroma(path)
    wanted = np.array(source_of(x, y))
    is_inside = ((wanted > 7) & (wanted < 24)).all(0)
    errors = ((chroma - LOWEST) / SLOPE - wanted)[:, is_inside]
    np.testing.assert_allclose(errors.mean(1), 0, atol=0.1)


@pytest.mark.parametrize("planes", ["", "--planes"])
@pytest.mark.parametrize("tag", ["420jpeg", "420mpeg2", "420paldv", "422"])
@pytest.mark.parametrize(
    ("chain", "size", "source_of"),
    [
        ("resize 400%", 32, scaled(1 / 4, 1 / 4)),
        ("resize 400%", 33, scaled(1 / 4, 1 / 4)),
        ("resize 50%", 32, scaled(2, 2)),
        ("resize 8x64", 32, scaled(4, 1 / 2)),
        ("resize 21x21", 32, scaled(32 / 21, 32 / 21)),
        ("pool --window 2x2 --stride 2", 32, scaled(2, 2)),
        ("run 'resize 200% | crop 4 0 2 0'", 32, lambda x, y: scaled(1 / 2, 1 / 2)(x + 4, y + 2)),
        ("warp --matrix 2,0,0,0,2,0 --out-size 64x64", 32, lambda x, y: (x / 2, y / 2)),
    ],
)
@pytest.mark.sweep(16)
def test_chroma_follows_a_change_of_scale(command, device, chain, size, source_of, tag, planes):
    save_ramps(tag, size, size)
    command(f"{chain} in.y4m {planes} -o out.y4m")
    check("out.y4m", source_of)


@pytest.mark.parametrize("tag", ["420mpeg2", "420paldv"])
@pytest.mark.parametrize(
    ("chain", "source_of"),
    [
        ("flip --axis both", lambda x, y: (31 - x, 31 - y)),
        ("transpose", lambda x, y: (y, x)),
        ("rotate 90 --keep-size --planes", lambda x, y: (y, 31 - x)),
        ("crop 1 1 3 1", lambda x, y: (x + 1, y + 3)),
        ("convert --out-pix-fmt yuv444p", lambda x, y: (x, y)),
        ("convert --out-pix-fmt yuv422p", lambda x, y: (x, y)),
    ],
)
def test_chroma_follows_turns_and_new_packings(command, device, chain, source_of, tag):
    save_ramps(tag, 32, 32)
    command(f"{chain} in.y4m -o out.y4m")
    check("out.y4m", source_of)


@pytest.mark.parametrize("planes", ["", "--planes"])
@pytest.mark.parametrize(("tag", "location"), [("420mpeg2", "left"), ("420paldv", "topleft"), ("422", "left")])
@pytest.mark.sweep(3)
def test_resize_agrees_with_zimg(command, tool, tag, location, planes):
    if "zscale" not in str(tool("ffmpeg -v error -filters")):
        pytest.skip("this ffmpeg lacks zimg")
    save_ramps(tag, 32, 32)
    command(f"resize 400% in.y4m {planes} -o out.y4m")
    tool(f"ffmpeg -v error -i in.y4m -vf zscale=128:128:f=bicubic:cin={location}:c={location} theirs.y4m")
    ours, theirs = (load_chroma(path)[0][:, 12:-12, 12:-12] for path in ("out.y4m", "theirs.y4m"))
    np.testing.assert_allclose((ours - theirs).mean((1, 2)), 0, atol=0.6)


@pytest.mark.parametrize("chain", ["convert", "convert --planes", "run 'flip | flip'", "run 'flip | flip' --planes"])
@pytest.mark.parametrize("tag", SITES)
@pytest.mark.sweep(8)
def test_pixels_that_stay_keep_their_bytes(command, device, tag, chain):
    data = np.random.default_rng(0).integers(0, 256, 16 * 12 + 2 * places(tag, 16, 12)[0].size, "uint8").tobytes()
    Path("in.y4m").write_bytes(f"YUV4MPEG2 W16 H12 F25:1 C{tag}\nFRAME\n".encode() + data)
    for output in ("out.y4m", "out.yuv"):
        command(f"{chain} in.y4m -o {output}")
        assert Path(output).read_bytes().endswith(data)
