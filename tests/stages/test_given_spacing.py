"""The voxel size that `deconvolve` is given holds for later stages and for the output."""

import csv

import numpy as np
import pytest
import tifffile

OPTICS = "deconvolve --na 1 --wavelength 500 --index 1.33 --iterations 1"
VOLUME = np.full((5, 16, 16), 100, "uint16")
WRONG = {"imagej": True, "resolution": (1, 1), "metadata": {"axes": "ZYX", "unit": "um", "spacing": 9}}


@pytest.mark.parametrize("stated", [{}, WRONG])
@pytest.mark.parametrize(
    ("chain", "sizes"),
    [("{}", (0.1, 0.2)), ("{} | resize 50%", (0.2, 0.4)), ("resize 50% | transpose | {}", (0.1, 0.2))],
)
def test_the_output_states_it(command, stated, chain, sizes):
    tifffile.imwrite("in.tif", VOLUME, **stated)
    command(f"run '{chain.format(OPTICS + ' --spacing 0.1,0.2,0.5')}' in.tif -o out.tif --out-dtype float32 --strict")
    with tifffile.TiffFile("out.tif") as result:
        assert 1 / np.array(result.pages[0].resolution) == pytest.approx(sizes)
        assert (result.imagej_metadata["spacing"], result.imagej_metadata["unit"]) == (0.5, "um")


def test_later_measures_take_it(command):
    tifffile.imwrite("in.tif", VOLUME, **WRONG)
    command(f"run '{OPTICS} --spacing 0.1,0.2,0.5 | stats --shape --by (threshold --level 1 | label)' in.tif -o t.csv")
    with open("t.csv") as table:
        (row,) = csv.DictReader(table)
    assert float(row["volume"]) == pytest.approx(VOLUME.size * 0.01) and row["unit"] == "um"
