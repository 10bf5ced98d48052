"""An expression compares whole numbers with a level that lies between two of them."""

import operator

import numpy as np
import pytest

COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}


@pytest.mark.parametrize("level", [2.5, -2.5, 0.1])
@pytest.mark.parametrize("sign", COMPARISONS)
def test_the_numbers_beside_the_level_fall_on_their_own_sides(command, device, sign, level):
    values, compare = np.arange(-6, 6, dtype="int16").reshape(2, 6), COMPARISONS[sign]
    np.save("in.npy", values)
    command(f"expr '(v {sign} {level}) + 2 * ({level} {sign} v)' in.npy -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), compare(values, level) + 2 * compare(level, values))
