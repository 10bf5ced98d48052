"""A plan that was lowered for one size serves others, and gives what their own would."""

import re
from pathlib import Path

import numpy as np
import pytest

import imgpipe
from imgpipe.backends.cpu import lower, structs
from imgpipe.backends.sources import KERNELS
from imgpipe.machine import cache
from tests import oracle

SHARED = [
    "blur --sigma 2",
    "gray | blur --border reflect | sobel --magnitude",
    "crop 3 1 2 0 | pad --mode wrap 1 5 2 2 | sharpen",
    "median --window 5 | erode --disk 2",
    "pool --window 15x15 --stride 1",
    "gamma --power 2 | bilateral",
    "canny --low 50 --high 150",
    "sub --with (input | flip --axis x) | mul --with 1,2,3",
    "resize 60%",
]
OWN = [
    "pool --window 2x2",
    "pool --window 2x2 --stride 2",
    "blur | pool --window 3x3 --stride 2 | sharpen",
    "pool --window 2x2 --stride 2 | blur --border reflect",
    "pool --window 3x2 --stride 3x2 --op max",
    "resize 70%",
    "rotate 90 | blur",
    "sub --with (sum --axis y)",
    "normalize",
    "blur --sigma 30",
]
SIZES = [(40, 70), (41, 133), (90, 64), (17, 19), (15, 70), (40, 3), (1, 70), (40, 1), (2, 2), (40, 70)]
SIZES += [(66, 48), (67, 49), (43, 77)]


@pytest.mark.filterwarnings("ignore:imgpipe")
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("chain", SHARED + OWN)
@pytest.mark.sweep(10)
def test_a_size_gives_the_same_bytes_after_other_sizes(chain, dtype):
    def result(size):
        try:
            return imgpipe.Pipeline(chain)(oracle.pixels((*size, 3), dtype), layout="hwc").tobytes()
        except ValueError as error:
            return str(error)

    after_others = [result(size) for size in SIZES]
    for size, found in zip(SIZES, after_others, strict=True):
        cache.forget()
        assert found == result(size), size


@pytest.mark.parametrize("chain", SHARED)
def test_a_new_size_is_not_lowered_again(monkeypatch, chain):
    cache.forget()
    imgpipe.Pipeline(chain)(np.zeros((40, 70, 3), "uint8"))
    monkeypatch.setattr(lower, "Rows", None)
    assert imgpipe.Pipeline(chain)(np.zeros((93, 51, 3), "uint8")).size


def test_binning_a_new_size_is_not_lowered_again(monkeypatch):
    cache.forget()
    imgpipe.resize(np.zeros((40, 70, 3), "uint8"), "50%", method="area")
    monkeypatch.setattr(lower, "Rows", None)
    values = oracle.pixels((94, 52, 3), "uint8") // 4 * 4
    means = values.reshape(47, 2, 26, 2, 3).mean((1, 3))
    assert np.array_equal(imgpipe.resize(values, "50%", method="area"), means)


BY_SIZE = [
    "extract 5 5 40 40",
    "resize 64x64",
    "blur --border valid",
    "sum --axis x",
    "crop 30 0 10 0 | blur",
    "pad --mode reflect 60 0 0 0",
    "pool --window 3x3 --stride 3",
    "sub --with flat.npy",
]


def _save_pictures(sizes):
    for index, size in enumerate(sizes):
        np.save(f"{index}.npy", oracle.pixels((*size, 3), "uint8"))
    return [f"{index}.npy" for index in range(len(sizes))]


@pytest.mark.parametrize("chain", SHARED + OWN + BY_SIZE)
@pytest.mark.sweep(12)
def test_a_batch_of_many_sizes_gives_what_each_file_gives_alone(command, device, chain):
    names = _save_pictures([(66, 70), (65, 133), (90, 64), (300, 67)])
    np.save("flat.npy", np.ones((1, 1), "uint8"))
    command(f"run '{chain}' {' '.join(names)} --format npy --name {{name}} -o all/ -j 1")
    for name in names:
        command(f"run '{chain}' {name} -o alone.npy")
        np.testing.assert_array_equal(np.load(f"all/{name}"), np.load("alone.npy"), name, strict=True)


@pytest.mark.parametrize("struct", [structs.Input, structs.Memory, structs.Step, structs.Pass])
def test_the_structures_are_those_of_the_library(struct):
    header = re.sub("//.*", "", (Path(KERNELS) / "cpu" / "tile.h").read_text())
    body = re.search(rf"(?s)struct {struct.__name__} \{{(.*?)\}};", header)[1]
    assert re.findall(r"(\w+)(?:\[\d\])?[,;]", body) == [name for name, _ in struct._fields_]
