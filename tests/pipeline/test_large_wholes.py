"""Operators on the largest whole numbers give what Python's integers do, or say that they cannot."""

import random

import numpy as np
import pytest

import imgpipe
from imgpipe.messages.errors import UsageError

LEAVES = ["v", "v", "v", "3", "-5", str(2**63 - 1), str(2**64)]


def term(chance, depth):
    if not depth:
        return chance.choice(LEAVES)
    a, b = term(chance, depth - 1), term(chance, depth - 1)
    forms = [f"({a} {op} {b})" for op in ("+", "-", "*", "*", "*", "&", "|", "^", "<", "==")]
    forms += [f"({a} {op} (abs({b}) + 1))" for op in ("//", "%")]
    forms += [f"(({a}) {op} (v % 3))" for op in ("**", "<<", ">>")]
    return chance.choice([*forms, f"(~{a})", f"min({a}, {b})"])


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.filterwarnings("ignore:imgpipe")
@pytest.mark.sweep(2)
def test_operators_are_exact_or_refused(device, dtype, seed):
    chance, ends, exact = random.Random(seed), np.iinfo(dtype), 0
    for _ in range(12):
        text = chance.choice(["{} + v", "({} * v) % 1000003", "{} - v * v * v"]).format(term(chance, 2))
        values = [chance.choice([ends.min, ends.max, ends.max // 3, ends.min // 2 + 1]), 1, 2, 6]
        try:
            found = imgpipe.expr(np.array([values], dtype), text, out_dtype="int64")
        except UsageError as error:
            assert "limit of" in str(error), text
            continue
        expected = [min(max(int(eval(text, {"v": value})), -(2**63)), 2**63 - 1) for value in values]
        assert found[0].tolist() == expected, text
        exact += 1
    assert exact


@pytest.mark.parametrize(
    ("text", "dtype", "value"),
    [
        ("v | v * v", "int64", -(2**63)),
        ("v ** (v % 3)", "uint64", 2**63 + 2),
        ("v * v * v % 7", "int64", 2**62 + 1),
        ("v * v * v + 1 - v * v * v", "int64", 2**62 + 1),
        ("v * v + 1 > v * v", "uint64", 2**63),
    ],
)
def test_only_pixels_that_lose_digits_are_refused(command, device, text, dtype, value):
    np.save("large.npy", np.array([[value, 4]], dtype))
    assert "every digit" in command(f"expr '{text}' large.npy -o out.npy", status=2).message
    np.save("small.npy", np.array([[1001, 4]], dtype))
    command(f"expr '{text}' small.npy --out-dtype int64 -o out.npy")
    assert np.load("out.npy").tolist() == [[eval(text, {"v": each}) for each in (1001, 4)]]


def test_the_advice_gives_a_rounded_result(device):
    found = imgpipe.expr(np.array([[2**63 + 2]], "uint64"), 'clamp(v, to="float64") ** (v % 3)', out_dtype="float64")
    assert found.item() == pytest.approx(2.0**63, rel=1e-14)


def test_large_powers_need_no_digits_to_be_compared_or_scaled(device):
    values = np.arange(256, dtype="uint8")[None]
    found = imgpipe.expr(values, "(v ** 20 - v ** 19) / 255 ** 20 + (v ** 20 > 1000)", out_dtype="float64")
    np.testing.assert_allclose(found[0], [(v**20 - v**19) / 255**20 + (v > 1) for v in range(256)], rtol=1e-13)


@pytest.mark.parametrize("text", [r'read("\ud800")', r'conv(v, "\ud800.txt")', r'add(v, "a\udb00.npy")'])
@pytest.mark.posix
def test_text_that_names_no_file(text):
    with pytest.raises(UsageError, match="not valid text"):
        imgpipe.expr(np.zeros((2, 2)), text)


def test_bits_of_a_square_within_127_bits_are_exact(device):
    assert imgpipe.expr(np.array([-(2**62), 5]), "v | v * v").tolist() == [-(2**62), 29]
