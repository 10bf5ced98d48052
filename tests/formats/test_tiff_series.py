"""The order and the axes of a TIFF's planes, as tifffile reads them."""

import itertools
import json
import struct
from pathlib import Path

import numpy as np
import pytest

from imgpipe.formats import open_input
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.messages import notes
from tests import oracle

tifffile = pytest.importorskip("tifffile")

STACK = oracle.pixels((2, 3, 4, 5, 6), "uint16")  # TZCYX
PLANES = list(itertools.product(range(2), range(3), range(4)))


def read(path):
    """Gives the array with the axes of its frames and then Y, X and channels, those axes, its metadata and notes."""
    with notes.gathered() as found, open_input(path, ReadOptions()) as source:
        values, axes = np.moveaxis(source.values.read_all()[:, 0], 1, 3), source.metadata.axes
        values = values.reshape(*([size for _, size in axes] or [-1]), *values.shape[1:])
        return values, "".join(axis for axis, _ in axes).upper(), source.metadata, list(found)


def block(plane, page, file=None):
    uuid = f'<UUID FileName="{file}">urn:uuid:{file}</UUID>' if file else ""
    return '<TiffData FirstT="{}" FirstZ="{}" FirstC="{}" IFD="{}" PlaneCount="1">{}</TiffData>'.format(
        *plane, page, uuid
    )


def save_ome(path, pages, *images, root="", frames=2, **options):
    channels = "".join(f'<Channel ID="Channel:{name}" Name="{name}"/>' for name in "abcd")
    sizes = f'SizeT="{frames}" SizeZ="3" SizeC="4" SizeY="5" SizeX="6"'
    pixels = f'<Image><Pixels DimensionOrder="XYCZT" Type="uint16" {sizes}>{channels}{{}}</Pixels></Image>'
    body = "".join(pixels.format("".join(blocks)) for blocks in images)
    xml = f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {root}>{body}</OME>'
    tifffile.imwrite(path, np.array(pages), description=xml, metadata=None, photometric="minisblack", **options)


def shuffled(planes):
    return [planes[index] for index in np.random.default_rng(0).permutation(len(planes))]


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("file", "root"), [(None, ""), ("in.ome.tif", ""), ("renamed.tif", ""), ("old.tif", 'UUID="urn:uuid:old.tif"')]
)
def test_planes_are_where_tiffdata_puts_them(device, command, shrink_strips, file, root, compression):
    order = shuffled(PLANES)
    blocks = [block(plane, page, file) for page, plane in enumerate(order)]
    save_ome("in.ome.tif", [STACK[plane] for plane in order], blocks, root=root, compression=compression)
    shrink_strips(200)
    command("project --op max in.ome.tif -o out.ome.tif --strict")
    np.testing.assert_array_equal(tifffile.imread("out.ome.tif"), STACK.max(1))


def test_without_tiffdata_planes_follow_the_dimension_order():
    save_ome("in.tif", STACK, [])
    values, axes, _, found = read("in.tif")
    assert axes == "TZC" and not found
    np.testing.assert_array_equal(values[..., 0], STACK)


def test_images_whose_planes_take_turns():
    pages = np.stack([STACK, STACK[::-1]], 3)
    save_ome("in.tif", pages, *([block(plane, 2 * n + image) for n, plane in enumerate(PLANES)] for image in (0, 1)))
    values, axes, *_ = read("in.tif")
    assert axes == "QTZC"
    np.testing.assert_array_equal(values[..., 0], [tifffile.imread("in.tif", series=n) for n in (0, 1)])


@pytest.mark.parametrize("kept", [PLANES[:-5], PLANES[:3] + PLANES[7:]], ids=["stopped", "gap"])
def test_missing_planes_leave_the_others_in_place(command, kept):
    save_ome("in.tif", [STACK[plane] for plane in kept], [block(plane, page) for page, plane in enumerate(kept)])
    assert "never stored" in command("convert in.tif -o out.tif").notes[0]
    np.testing.assert_array_equal(tifffile.imread("out.tif"), tifffile.imread("in.tif"))


def test_a_page_that_is_no_plane_is_left_out(command):
    pages = [STACK[0, 0, 0] // 2, *(STACK[plane] for plane in PLANES)]
    save_ome("in.tif", pages, [block(plane, page + 1) for page, plane in enumerate(PLANES)])
    assert "left out 1" in command("convert in.tif -o out.tif").notes[0]
    np.testing.assert_array_equal(tifffile.imread("out.tif"), STACK)


@pytest.mark.parametrize(("count", "frames"), [(1, 2), (30, 2), (24, 10**12)])
def test_pages_that_their_description_does_not_fit_are_plain_frames(command, count, frames):
    pages = oracle.pixels((count, 5, 6), "uint16")
    save_ome("in.tif", pages, ['<TiffData IFD="0" PlaneCount="24"/>'], frames=frames)
    values, axes, *_ = read("in.tif")
    assert not axes and command("convert in.tif -o out.tif").notes
    np.testing.assert_array_equal(values[..., 0], pages)


@pytest.mark.parametrize("has_root", [False, True])
def test_one_file_of_a_set_gives_only_its_own_planes(has_root):
    blocks = [block((t, z, c), 2 * z + t, f"{c}.tif") for t, z, c in PLANES]
    for c in range(4):
        save_ome(f"{c}.tif", STACK[:, :, c].swapaxes(0, 1), blocks, root=f'UUID="urn:uuid:{c}.tif"' * has_root)
    values, axes, metadata, found = read("2.tif")
    assert (axes, metadata.channel_names, len(found)) == ("TZ", ("c",), 1)
    np.testing.assert_array_equal(values[..., 0], STACK[:, :, 2])


@pytest.mark.parametrize("order", ["".join(each) for each in itertools.permutations("czt")])
def test_the_order_that_imagej_states(order):
    stored = np.einsum(f"tzcyx->{order[::-1]}yx", STACK)
    text = f"ImageJ=1.54\nimages=24\nchannels=4\nslices=3\nframes=2\nhyperstack=true\norder={order}\n"
    labels = [str(c) for c in np.indices(stored.shape[:3])[order[::-1].index("c")].ravel()]
    tags = tifffile.imagej_metadata_tag({"Labels": labels}, "<")
    tifffile.imwrite("in.tif", stored, description=text, metadata=None, photometric="minisblack", extratags=tags)
    values, axes, metadata, _ = read("in.tif")
    assert (axes, metadata.channel_names) == (order[::-1].upper(), tuple("0123"))
    np.testing.assert_array_equal(values[..., 0], tifffile.imread("in.tif"))


# As tifffile stores 3 or 4 planes by default.
AS_COLOURS = {"photometric": "rgb", "planarconfig": "separate"}
SHAPED = [
    ("ZYX", (4, 6, 1), {"photometric": "minisblack"}),
    ("ZYX", (4, 6, 1), AS_COLOURS),
    ("ZYX", (5, 1, 6), {}),
    ("ZYX", (5, 1, 1), {}),
    ("TZYX", (2, 5, 6, 1), {}),
    ("TZCYX", (1, 5, 1, 6, 7), {}),
    ("ZYX", (5, 6, 4), {"photometric": "rgb"}),
    ("TZYX", (2, 4, 6, 7), AS_COLOURS),
    ("ZCYX", (2, 3, 6, 7), AS_COLOURS),
    ("YXC", (6, 7, 5), {"photometric": "minisblack"}),
    ("ZYXC", (2, 6, 7, 5), {"photometric": "minisblack", "planarconfig": "contig"}),
    ("YXZ", (5, 5, 5), {"photometric": "minisblack"}),
    ("TZYX", (2, 5, 16, 16), {"volumetric": True, "tile": (16, 16)}),
    ("TCYXS", (2, 5, 6, 7, 3), {"photometric": "rgb", "ome": True}),
    ("ZCSYX", (2, 5, 3, 6, 7), {"photometric": "rgb", "planarconfig": "separate", "ome": True}),
    ("ZYX", (4, 6, 1), {"photometric": "minisblack", "ome": True}),
]


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(("letters", "shape", "options"), SHAPED)
@pytest.mark.sweep(16)
def test_named_axes_count_however_pages_hold_them(command, letters, shape, options, compression):
    array = oracle.pixels(shape, "uint16")
    tifffile.imwrite("in.tif", array, metadata={"axes": letters}, compression=compression, **options)
    command("convert in.tif -o out.ome.tif --strict")
    for path in ("in.tif", "out.ome.tif"):
        values, axes, _, found = read(path)
        own = axes + "YX" + "".join(axis for axis in letters if axis in "SC" and axis not in axes)[-1:]
        assert not found and values.shape[len(axes or "N") :][:2] == (
            shape[letters.index("Y")],
            shape[letters.index("X")],
        )
        np.testing.assert_array_equal(values.squeeze(), np.einsum(f"{letters}->{own}", array).squeeze())


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
@pytest.mark.parametrize("size", [(1, 5), (6, 1), (1, 1), (3, 5), (4, 3)])
def test_a_narrow_stack_is_written_with_its_axes(command, dialect, size):
    tifffile.imwrite("in.tif", STACK, metadata={"axes": "TZCYX"}, photometric="minisblack", **{dialect: True})
    command(f"crop 0 {6 - size[0]} 0 {5 - size[1]} in.tif -o out.tif --strict")
    expected = STACK[..., : size[1], : size[0]]
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].axes, file.series[0].kind) == ("TZCYX", dialect)
        np.testing.assert_array_equal(file.asarray(), expected)
    np.testing.assert_array_equal(read("out.tif")[0][..., 0], expected)


def test_a_fourth_channel_is_no_alpha(device, command):
    tifffile.imwrite("in.tif", STACK[0, 0], metadata={"axes": "CYX"}, **AS_COLOURS)
    np.save("in.npy", STACK[0, 0])
    command("blur --sigma 1 in.tif -o out.tif")
    command("blur --sigma 1 in.npy --layout cyx -o out.npy")
    np.testing.assert_array_equal(np.moveaxis(tifffile.imread("out.tif"), 2, 0), np.load("out.npy"))


@pytest.mark.parametrize("metadata", [{"axes": "ZYX"}, {}])
@pytest.mark.parametrize(
    ("shape", "options"),
    [((4, 6, 1), {"photometric": "minisblack"}), ((5, 3, 3), {"photometric": "rgb"}), ((3, 5, 5), AS_COLOURS)],
)
@pytest.mark.sweep(3)
def test_a_psf_is_the_array_that_was_saved(device, command, shape, options, metadata):
    psf = np.random.default_rng(0).uniform(1, 2, shape).astype("float32")
    tifffile.imwrite("psf.tif", psf, metadata=metadata, **options)
    np.save("psf.npy", psf)
    tifffile.imwrite("in.tif", oracle.pixels((8, 12, 9), "uint8"), metadata={"axes": "ZYX"})
    for ext in ("tif", "npy"):
        command(f"deconvolve --psf psf.{ext} in.tif -o by_{ext}.npy")
    np.testing.assert_array_equal(np.load("by_tif.npy"), np.load("by_npy.npy"))


def test_stacks_that_were_appended_to_one_file():
    for volume in STACK:
        tifffile.imwrite("in.tif", volume, metadata={"axes": "ZCYX"}, photometric="minisblack", append=True)
    values, axes, *_ = read("in.tif")
    assert axes == "QZC"
    np.testing.assert_array_equal(values[..., 0], STACK)


def test_micro_managers_index_says_where_planes_are():
    order = shuffled(PLANES)
    summary = json.dumps({"MicroManagerVersion": "2.0", "Frames": 2, "Slices": 3, "Channels": 4}).encode().ljust(100)
    start, size = 40 + len(summary), 162 + STACK[0, 0, 0].nbytes + 8
    end = start + len(order) * size
    data = struct.pack("<2sH9I", b"II", 42, start, 54773648, end, 483765892, 0, 99384722, 0, 2355492, len(summary))
    data += summary
    for number, plane in enumerate(order):
        at = start + number * size
        tags = {256: 6, 257: 5, 258: 16, 259: 1, 262: 1, 273: at + 162, 277: 1, 278: 5, 279: 60}
        entries = b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items())
        entries += struct.pack("<HHII", 51123, 2, 8, at + size - 8)
        directory = struct.pack("<H", 10) + entries + struct.pack("<I", (at + size) % end)
        data += directory.ljust(162, b"\0") + STACK[plane].astype("<u2").tobytes() + b'{"a":1}\0'
    index = [(c, z, t, 0, start + number * size) for number, (t, z, c) in enumerate(order)]
    Path("in.tif").write_bytes(data + struct.pack("<II", 3453623, len(order)) + np.array(index, "<u4").tobytes())
    np.testing.assert_array_equal(tifffile.imread("in.tif"), STACK)
    values, axes, *_ = read("in.tif")
    assert axes == "TZC"
    np.testing.assert_array_equal(values[..., 0], STACK)


def test_a_compressed_lsm_whose_counts_are_those_of_the_plain_strips():
    stack = oracle.pixels((2, 5, 3, 50, 60), "uint8") // 128
    facts = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    facts["MagicNumber"], facts["StructureSize"], facts["ScanType"] = 67127628, facts.itemsize, 6
    for name, size in zip(("Time", "Z", "Channels", "Y", "X"), stack.shape, strict=True):
        facts[f"Dimension{name}"] = size
    options, tags = (
        {"metadata": None, "compression": "lzw", **AS_COLOURS},
        [(34412, "B", facts.itemsize, facts.tobytes())],
    )
    with tifffile.TiffWriter("in.tif") as writer:
        for number, page in enumerate(stack.reshape(10, 3, 50, 60)):
            writer.write(page, extratags=[] if number else tags, **options)
            writer.write(page[:, :4, :5], subfiletype=1, **options)
    with tifffile.TiffFile("in.tif", mode="r+", is_lsm=False) as file:
        for page in file.pages[::2]:
            page.tags["StripByteCounts"].overwrite((3000,) * 3)
    values, axes, *_ = read("in.tif")
    assert axes == "TZ"
    np.testing.assert_array_equal(np.moveaxis(values, 4, 2), stack)
