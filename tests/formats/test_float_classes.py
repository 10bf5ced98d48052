"""A map of classes may be stored as floats, with a huge one for what is not known."""

import numpy as np
import pytest
import tifffile

THEMATIC = '<GDALMetadata><Item name="LAYER_TYPE" sample="0">thematic</Item></GDALMetadata>'


def write(classes):
    tifffile.imwrite("in.tif", classes, extratags=[(42112, "s", 0, THEMATIC)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_their_own_type_holds_them_all(command, dtype):
    write(classes := np.array([[1, 2], [3, np.finfo(dtype).max]], dtype))
    command("resize 200% in.tif -o out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), classes.repeat(2, 0).repeat(2, 1))


def test_a_narrower_type_that_would_merge_two_is_refused(command):
    write(np.array([[2**24, 2**24 + 1]], "float64"))
    assert "a class is above 16777216" in command("convert in.tif --out-dtype float32 -o out.tif", status=1).message
