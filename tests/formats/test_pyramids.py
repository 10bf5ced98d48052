"""--pyramid, as zarr, ome-zarr, tifffile and GDAL read it."""

import itertools
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from imgpipe.graph.types import Shape
from imgpipe.storage.cells import Cells

zarr = pytest.importorskip("zarr")
rasterio = pytest.importorskip("rasterio")

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
PLACE = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)


def noise(shape, dtype="uint16", low=1, high=250):
    return np.random.default_rng(0).uniform(low, high, shape).astype(dtype)


def sums_along(values, axis, stretched):
    """Adds up what each new pixel covers, as the differences of the running sum at its edges."""
    values = np.moveaxis(values, axis, -1)
    size, count = values.shape[-1], -(-values.shape[-1] // 2)
    edges = np.arange(count + 1) * size / count if stretched else np.minimum(np.arange(count + 1) * 2, size)
    inside = np.minimum(edges.astype(int), size - 1)
    running = values.cumsum(-1)[..., inside] - (inside + 1 - edges) * values[..., inside]
    return np.moveaxis(np.diff(running), -1, axis)


def mean_of(values, weights=1, stretched=False):
    """Halves the last two axes. It is NaN where nothing has a weight."""
    weights = np.broadcast_to(weights, values.shape).astype(float)
    weighted = np.where(weights > 0, values, 0) * weights
    total, weight = (sums_along(sums_along(each, -1, stretched), -2, stretched) for each in (weighted, weights))
    return total / np.where(weight > 1e-8, weight, np.nan)


def assert_rounded(found, exact):
    np.testing.assert_allclose(found, exact, 1e-6, 0 if found.dtype.kind == "f" else 0.5001)


def scales_of(path):
    """Reads all scales with the format's own library, with rows and columns last."""
    if path.endswith(".zarr"):
        group = zarr.open_group(path, mode="r")
        return [group[each["path"]][:] for each in group.attrs["ome"]["multiscales"][0]["datasets"]]
    if path.endswith(".ome.tif"):
        with tifffile.TiffFile(path) as tiff:
            (series,) = tiff.series
            assert tiff.is_ome
            return [
                np.moveaxis(each.asarray(), -1, -3) if "S" in each.axes else each.asarray() for each in series.levels
            ]
    return [values[0] if len(values) == 1 else values for values, _ in read_by_gdal(path)]


def read_by_gdal(path):
    """Gives the values and the validity of each scale."""
    with rasterio.open(path) as whole_map:
        assert whole_map.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        count = len(whole_map.overviews(1))
    found = []
    for options in [{}, *({"overview_level": number} for number in range(count))]:
        with rasterio.open(path, **options) as scale:
            found.append((scale.read(), scale.read_masks() > 0))
    return found


def write_map(values, mask=None, **options):
    count, height, width = values.shape
    size = {"count": count, "height": height, "width": width, "dtype": values.dtype}
    with rasterio.open("in.tif", "w", crs="EPSG:32633", transform=PLACE, **size, **options) as new:
        new.write(values)
        if mask is not None:
            new.write_mask(mask)


def contents(path):
    files = [each for each in Path(path).rglob("*") if each.is_file()] or [Path(path)]
    return {each.relative_to(path): each.read_bytes() for each in files}


OUTPUTS = ["x.ome.zarr", "x.ome.tif", "x.tif"]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32", "float32", "float64"])
@pytest.mark.parametrize("size", [(1032, 600), (1025, 515), (259, 4099), (1, 1027), (2051, 3)])
@pytest.mark.parametrize("compression", [0, 1])
@pytest.mark.sweep(8)
def test_each_scale_is_the_mean_of_the_one_before(command, output, dtype, size, compression):
    np.save("in.npy", values := noise(size, dtype))
    assert not command(f"convert in.npy -o {output} --pyramid --compression {compression}").notes
    scales = scales_of(output)
    np.testing.assert_array_equal(scales[0], values)
    assert max(scales[-1].shape) <= 512 < max(scales[-2].shape)
    for larger, smaller in itertools.pairwise(scales):
        assert smaller.dtype == dtype
        assert_rounded(smaller, mean_of(larger, stretched=output == "x.tif"))
    assert not command(f"convert {output} -o back.npy").notes
    np.testing.assert_array_equal(np.load("back.npy").reshape(size), values)


@pytest.mark.parametrize("output", OUTPUTS)
def test_halves_round_to_even_so_that_scales_do_not_brighten(command, output):
    np.save("in.npy", values := noise((600, 600), "uint8"))
    command(f"convert in.npy -o {output} --pyramid")
    np.testing.assert_array_equal(scales_of(output)[1], np.rint(mean_of(values)))


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("size", [(512, 30), (32, 32), (1, 1)])
def test_a_small_picture_has_one_scale(command, output, size):
    np.save("in.npy", values := noise(size))
    command(f"convert in.npy -o {output} --pyramid")
    np.testing.assert_array_equal(scales_of(output), [values])


@pytest.mark.parametrize("value", [np.float32(0.1), np.finfo("float32").min, np.uint32(2**32 - 1), np.float16(0.1)])
def test_a_flat_area_stays_as_it_is(command, value):
    np.save("in.npy", np.full((515, 21), value))
    command("convert in.npy -o x.tif --pyramid")
    assert (tifffile.imread("x.tif", level=1) == value).all()


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.sweep(3)
def test_colours_are_weighed_by_alpha(command, output, channels):
    pixels = noise((531, 1101, channels), "uint8")
    pixels[:101, :77, 3:] = pixels[::3, ::5, 3:] = 0
    Image.fromarray(pixels).save("in.png", compress_level=0)
    command(f"convert in.png -o {output} --pyramid")
    largest, half, _ = scales_of(output)
    np.testing.assert_array_equal(largest, np.moveaxis(pixels, 2, 0))
    stretched, alpha = output == "x.tif", largest[3] if channels == 4 else 1
    assert_rounded(half[:3], np.nan_to_num(mean_of(largest[:3], alpha, stretched)))
    assert_rounded(half[3:], mean_of(largest[3:], 1, stretched))


@pytest.mark.parametrize("output", ["x.ome.zarr", "x.tif"])
@pytest.mark.parametrize(
    ("dtype", "nodata"), [("int16", -9999), ("uint8", 0), ("float32", -3.4e38), ("float32", np.nan)]
)
@pytest.mark.sweep(4)
def test_missing_pixels_reach_no_valid_one(command, output, dtype, nodata):
    values = noise((2, 1027, 523), dtype)
    values[0, 101:300, 33:201] = values[1, ::3, ::2] = nodata
    write_map(values, nodata=nodata, compress="deflate", predictor=2)
    command(f"convert in.tif -o {output} --pyramid")
    scales = scales_of(output)
    valid = [(each != each.dtype.type(nodata)) & (each == each) for each in scales]
    for number in (1, 2):
        exact = mean_of(scales[number - 1], valid[number - 1], output == "x.tif")
        np.testing.assert_array_equal(valid[number], ~np.isnan(exact))
        assert_rounded(scales[number][valid[number]], exact[valid[number]])
    if output == "x.tif":
        np.testing.assert_array_equal(read_by_gdal(output)[2][1], valid[2])


def test_a_mean_that_equals_nodata_stays_valid(command):
    write_map(np.tile(np.int16([-1, 1]), (1, 600, 300)), nodata=0)
    command("convert in.tif -o x.tif --pyramid")
    assert read_by_gdal("x.tif")[1][1].all()


@pytest.mark.parametrize("options", ["", "--compression 1 --memory 1M"])
def test_a_mask_gets_scales_too(command, options):
    values, mask = noise((3, 1027, 523), "uint8"), np.ones((1027, 523), bool)
    mask[101:300, 33:201] = mask[::3, ::2] = False
    write_map(values, mask)
    command(f"convert in.tif -o x.tif --pyramid {options}")
    scales = read_by_gdal("x.tif")
    np.testing.assert_array_equal(scales[0][1][0], mask)
    for (larger, was_valid), (smaller, is_valid) in itertools.pairwise(scales):
        exact = mean_of(larger, was_valid, True)
        np.testing.assert_array_equal(is_valid, ~np.isnan(exact))
        assert_rounded(smaller[is_valid], exact[is_valid])
    command("convert x.tif -o back.tif")
    with rasterio.open("back.tif") as back:
        np.testing.assert_array_equal(back.read_masks(1) > 0, mask)


@pytest.mark.parametrize("compression", [0, 6])
@pytest.mark.parametrize("has_mask", [False, True])
def test_a_map_is_a_cog_in_its_place(command, compression, has_mask):
    write_map(noise((1, 1100, 700)), noise((1100, 700)) > 50 if has_mask else None)
    command(f"convert in.tif -o x.tif --pyramid --compression {compression}")
    with rasterio.open("in.tif") as given, rasterio.open("x.tif", overview_level=1) as smallest:
        assert (smallest.crs, smallest.bounds, smallest.shape) == (given.crs, given.bounds, (275, 175))
    data = Path("x.tif").read_bytes()
    with tifffile.TiffFile("x.tif") as tiff:
        pages = list(tiff.pages)
    assert [page.subfiletype for page in pages] == ([0, 4, 1, 1, 5, 5] if has_mask else [0, 1, 1])
    # From the smallest scale, row by row, and each mask after its tile.
    tiles = sorted(
        (page.imagewidth, number, page.is_mask, *place)
        for page in pages
        for number, place in enumerate(zip(page.dataoffsets, page.databytecounts, strict=True))
    )
    end = tiles[0][3] - 4
    assert max(tag.valueoffset for page in pages for tag in page.tags.values()) < end
    for *_, offset, length in tiles:
        assert offset == end + 4 and data[end:offset] == length.to_bytes(4, "little")
        end = offset + length + 4
        assert data[end - 4 : end] == data[end - 8 : end - 4]
    assert end == len(data)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("nodata", [None, 0])
def test_classes_take_the_commonest_valid_one(command, output, nodata):
    write_map(classes := noise((1, 514, 40), "uint8", 0, 4) * 60, nodata=nodata)
    with rasterio.open("in.tif", "r+") as opened:
        opened.update_tags(1, LAYER_TYPE="thematic")
    command(f"convert in.tif -o {output} --pyramid")
    squares = classes.reshape(257, 2, 20, 2).swapaxes(1, 2).reshape(-1, 4).tolist()
    commonest = [max(four, key=lambda each: each != nodata and four.count(each)) for four in squares]
    assert scales_of(output)[1].ravel().tolist() == commonest


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("chain", ["threshold --level 120", "threshold --level 120 | label"])
def test_masks_and_labels_get_no_new_values(command, output, chain):
    np.save("in.npy", np.kron(noise((130, 70)), np.ones((9, 9), "uint16"))[:1027, :523])
    command(f"run '{chain}' in.npy -o {output} --pyramid")
    largest, _, smallest = scales_of(output)
    assert np.isin(smallest, largest).all()
    rows, columns = ((np.arange(new) + 0.5) * old / new for new, old in zip(smallest.shape, largest.shape, strict=True))
    assert np.mean(smallest == largest[np.ix_(rows.astype(int), columns.astype(int))]) > 0.7


def test_a_maps_classes_lose_their_odd_row_in_the_middle(command):
    write_map(np.arange(1025, dtype="uint16").repeat(2).reshape(1, -1, 2))
    with rasterio.open("in.tif", "r+") as opened:
        opened.update_tags(1, LAYER_TYPE="thematic")
    command("convert in.tif -o x.tif --pyramid")
    assert scales_of("x.tif")[1].ravel().tolist() == [*range(0, 513, 2), *range(513, 1024, 2)]


def test_bits_and_palettes_stay_what_they_are(command):
    np.save("in.npy", bits := np.kron(noise((300, 51)) > 120, np.ones((2, 2), bool)))
    command("convert in.npy -o bits.tif --pyramid")
    np.testing.assert_array_equal(tifffile.imread("bits.tif", level=1), bits[::2, ::2])
    write_map(bits[None].astype("uint8") * 7)
    with rasterio.open("in.tif", "r+") as opened:
        opened.write_colormap(1, {0: (9, 8, 7, 255), 7: (200, 0, 0, 255)})
    command("convert in.tif -o x.tif --pyramid")
    with rasterio.open("x.tif", overview_level=0) as half:
        assert half.colormap(1)[7] == (200, 0, 0, 255) and (half.read(1) == bits[::2, ::2] * 7).all()


def hyperstack():
    values = noise((2, 3, 2, 1027, 70))
    facts = {"axes": "TZCYX", "spacing": 2.0, "unit": "um"}
    tifffile.imwrite("in.tif", values, imagej=True, resolution=(4, 2), metadata=facts)
    return values


def test_ome_zarr_states_each_scales_size_and_position(command):
    models = pytest.importorskip("ome_zarr_models.v05.image")
    from ome_zarr.io import parse_url
    from ome_zarr.reader import Reader

    values = hyperstack().swapaxes(1, 2)
    command("convert in.tif -o x.ome.zarr --pyramid")
    models.Image.from_zarr(zarr.open_group("x.ome.zarr", mode="r"))
    (image,) = Reader(parse_url("x.ome.zarr"))()
    assert_rounded(np.asarray(image.data[1]), mean_of(values))
    assert image.metadata["coordinateTransformations"][2] == [
        {"type": "scale", "scale": [1, 1, 2, 2, 1]},
        {"type": "translation", "translation": [0, 0, 0, 0.75, 0.375]},
    ]
    assert not command("convert x.ome.zarr:/2 -o small.ome.zarr").notes
    (small,) = json.loads(Path("small.ome.zarr/zarr.json").read_text())["attributes"]["ome"]["multiscales"]
    assert small["datasets"][0]["coordinateTransformations"] == image.metadata["coordinateTransformations"][2]


@pytest.mark.parametrize("output", ["x.ome.tif", "x.tif"])
def test_a_stack_has_its_scales_under_each_page(command, output):
    values = hyperstack()
    assert not command(f"convert in.tif -o {output} --pyramid --compression 1").notes
    with tifffile.TiffFile(output) as tiff:
        assert len(tiff.pages) == 12 and 'PhysicalSizeX="0.25"' in tiff.ome_metadata
        assert [level.axes for level in tiff.series[0].levels] == ["TZCYX"] * 3
        assert_rounded(tiff.series[0].levels[1].asarray(), mean_of(values))
    command(f"compare in.tif {output}")


def test_plain_pages_have_theirs_too(command):
    tifffile.imwrite("in.tif", values := noise((5, 600, 40)), metadata=None)
    command("convert in.tif -o x.tif --pyramid")
    assert_rounded(tifffile.imread("x.tif", level=1), mean_of(values))
    command("compare in.tif x.tif")


@pytest.mark.parametrize("output", [*OUTPUTS, "x.tif --compression 1"])
@pytest.mark.parametrize("chain", ["median", "rotate 90", "mul --with 2"])
@pytest.mark.sweep(4)
def test_cuts_and_devices_change_no_byte(command, device, shrink_strips, output, chain):
    write_map(noise((1, 1027, 1301), "float32"), tiled=True, blockxsize=304, blockysize=304)
    command(f"run '{chain}' in.tif -o whole/{output} --pyramid --device cpu --jobs 1")
    shrink_strips(100_000)
    command(f"run '{chain}' in.tif -o cut/{output} --pyramid --jobs 3 --memory 1M")
    name = output.split()[0]
    assert contents(f"cut/{name}") == contents(f"whole/{name}")


@pytest.mark.parametrize("most_bytes", [0, 2000, 1 << 20])
def test_cells_are_gathered_from_boxes_in_any_order(most_bytes):
    values, random = noise(shape := Shape(2, 1, 3, 37, 29)), np.random.default_rng(1)
    cuts = [
        [slice(at, min(at + step, size)) for at in range(0, size, step)]
        for size, step in zip(shape, (2, 1, 2, 5, 11), strict=True)
    ]
    boxes = [tuple(cuts[axis][at] for axis, at in enumerate(place)) for place in np.ndindex(*map(len, cuts))]
    cells, seen = Cells(shape, values.dtype, "nkhwc", (8, 16), (2, 1), most_bytes), np.zeros(shape, int)
    for number in random.permutation(len(boxes)):
        for cell in cells.completed_by(boxes[number], values[boxes[number]]):
            np.testing.assert_array_equal(cell.values, values[cell.held])
            assert cell.held[3].start == max(cell.box[3].start - 2, 0)
            seen[cell.box] += 1
    assert (seen == 1).all() and cells.are_all_whole


@pytest.mark.parametrize("output", ["x.ome.zarr", "x.tif --compression 1"])
def test_no_scale_is_held_whole(command, output):
    np.save("in.npy", np.zeros((24_001, 512), "float64"))
    command(f"extract 0 0 500 600 in.npy -o first/{output} --pyramid")  # its imports do not count
    tracemalloc.start()
    command(f"convert in.npy -o {output} --pyramid --jobs 1 --memory 16M")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < os.path.getsize("in.npy") / 8


def test_each_file_of_a_job_gets_its_scales(command):
    np.save("in.npy", values := noise((2, 600, 40, 2)))
    command("convert in.npy --layout nhwc -o 'out/{frame}.{index}.tif' --split --pyramid")
    assert_rounded(scales_of("out/01.01.tif")[1], mean_of(values[1, ..., 1]))
    Path("piped.tif").write_bytes(command("convert out/01.01.tif --pyramid").stdout)
    assert contents("piped.tif") == contents("out/01.01.tif")


@pytest.mark.parametrize("output", ["x.png", "x.zarr", "x.npy", "x.h5", "out/"])
def test_other_formats_refuse_it(command, output):
    np.save("in.npy", noise((600, 40)))
    assert "--pyramid; write .ome.zarr" in command(f"convert in.npy -o {output} --pyramid", status=2).message
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize("output", OUTPUTS)
def test_scales_that_are_left_out_get_a_note(command, output):
    np.save("in.npy", noise((600, 40)))
    command(f"convert in.npy -o {output} --pyramid")
    (said,) = command(f"convert {output} -o flat/{output}").notes
    assert "smaller scales; add --pyramid" in said
    assert not command(f"convert {output} -o again/{output} --pyramid").notes
    assert not command(f"resize 20x300 {output} -o small/{output}").notes
    assert not command(f"convert flat/{output} -o copy/{output}").notes


def test_a_pyramid_is_replaced_but_not_what_lies_in_it(command):
    np.save("in.npy", noise((600, 40)))
    command("convert in.npy -o x.ome.zarr --pyramid")
    for stranger in ("labels", "2", "1/notes"):
        os.mkdir(f"x.ome.zarr/{stranger}")
        assert "would be lost" in command("convert in.npy -o x.ome.zarr --pyramid", status=1).message
        os.rmdir(f"x.ome.zarr/{stranger}")
    command("convert in.npy -o x.ome.zarr")
    assert sorted(os.listdir("x.ome.zarr")) == ["0", "zarr.json"]
