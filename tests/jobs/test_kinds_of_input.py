"""A batch is compiled once for each kind of input, and each file still gets what it would get alone."""

import json
import math
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tifffile
from PIL import Image

from imgpipe import cli
from imgpipe.graph.any_size import AnySize
from imgpipe.jobs import preparing
from imgpipe.machine import cache, memory
from imgpipe.toolkit.declare import IN_PLACE
from tests.cutting.jobs import STAGES, example_of, save_operands

CHAINS = [example_of(stage) for stage in STAGES.values() if stage.table != IN_PLACE] + [
    "resize 20x20 --fit pad",
    "resize 24x16 --fit cover --method lanczos",
    "resize 30x30 --fit inside --shrink-only | sharpen",
    "resize 150% --method nearest",
    "resize 50% --method area",
    "resize 12x --method linear | invert",
    "crop 3 1 2 0 | flip --axis both | pad --mode reflect 9 0 0 5 | transpose",
    "blur --sigma 4 --border valid",
    "expr 'v + width - height'",
]


def _save(seed, ending):
    """Writes pictures of seeded sizes, some tiny and some alike, and gives their names."""
    chance = np.random.default_rng(seed)
    sizes = [*chance.integers(20, 70, (6, 2)), *chance.integers(1, 9, (3, 2)), (1, 40), (40, 1), (32, 32), (1, 1)]
    names = [f"{number}.{ending}" for number in range(len(sizes) + 1)]
    for name, size in zip(names, [*sizes, sizes[1]], strict=True):
        if ending == "png":
            Image.fromarray(chance.integers(0, 256, (*size, 3), "uint8")).save(name, dpi=(300, 150))
        else:
            tifffile.imwrite(name, chance.integers(0, 4000, size, "uint16"), resolution=(20, 10), imagej=True)
    return names


@pytest.fixture
def results(capfdbinary):
    """Runs a chain, and gives each input's report, with the bytes of its outputs in the place of their paths."""

    def run(chain, names, folder):
        cache.forget()
        Path("list").write_text("\n".join(names))
        cli.run(shlex.split(f"run {shlex.quote(chain)} --files-from list -o {folder}/ -j 1 --json --device cpu"))
        reports = {each["input"]: each for each in map(json.loads, capfdbinary.readouterr().out.splitlines())}
        for report in reports.values():
            report["outputs"] = {Path(path).name: Path(path).read_bytes() for path in report.get("outputs", ())}
        return reports

    return run


@pytest.mark.parametrize("ending", ["png", "tif"])
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.sweep(8)
def test_a_batch_gives_the_bytes_and_notes_of_each_file_alone(results, chain, ending):
    save_operands()
    names = _save(CHAINS.index(chain), ending)
    together = results(chain, names, "all")
    for name in names:
        # A job of which every input is refused gives no report.
        alone = results(chain, [name], "alone").get(name)
        if alone and "error" not in alone:
            assert together[name] == alone, name
        else:
            assert name not in together or "error" in together[name], name


@pytest.mark.parametrize("chain", ["blur", "resize 50%", "crop 1 2 3 4 | flip", "pad 1 2 3 4", "resize 9x9 --fit pad"])
def test_a_batch_of_many_sizes_is_composed_a_few_times_only(command, monkeypatch, chain):
    composed, compose = [], preparing.compose
    monkeypatch.setattr(preparing, "compose", lambda *given: composed.append(1) or compose(*given))
    Path("in").mkdir()
    for number in range(40):
        Image.new("RGB", (100 + number, 90 - number)).save(f"in/{number}.jpg")
    command(f"run '{chain}' in -o out/ -j 1")
    assert len(composed) <= 8


def test_bins_of_one_size_are_composed_once_and_other_bins_apart(command, monkeypatch):
    composed, compose = [], preparing.compose
    monkeypatch.setattr(preparing, "compose", lambda *given: composed.append(1) or compose(*given))
    Path("in").mkdir()
    for number in range(30):
        np.save(f"in/{number:02}.npy", np.indices((24 * (1 + number // 10), 20 + 2 * number))[0].astype("float32"))
    command("resize 50% --method area in -o half/ -j 1")
    assert len(composed) <= 5
    for number in range(6):
        np.save(f"{number}.npy", np.indices((20 * (2 + number), 30))[0].astype("float32"))
    command(f"resize 30x20 --method area {' '.join(f'{number}.npy' for number in range(6))} -o out/ -j 1")
    for number in range(6):
        assert np.allclose(np.load(f"out/{number}.npy"), np.load(f"{number}.npy").reshape(20, -1, 30).mean(1))


def test_files_that_differ_in_name_or_header_are_of_other_kinds(command):
    pixels = np.zeros((8, 8), "uint8")
    for name, dpi in {"a.tif": 100, "b.tif": 200, "c.TIFF": 200, "d.ome.tif": 200, "e.tif": 100}.items():
        tifffile.imwrite(name, pixels, resolution=(dpi, dpi), ome=False)
    command("invert a.tif b.tif c.TIFF d.ome.tif e.tif -o out/ -j 1")
    for name, dpi in {"a.tif": 100, "b.tif": 200, "c.TIFF": 200, "e.tif": 100}.items():
        with tifffile.TiffFile(f"out/{name}") as file:
            assert file.pages[0].resolution == (dpi, dpi) and not file.is_ome
    with tifffile.TiffFile("out/d.ome.tif") as file:
        assert file.is_ome


class Halves(NamedTuple):
    sizes: list
    is_odd: bool


def _halves(height, width):
    """Its answer at both ends of a range of sizes says nothing of those between."""
    return Halves([math.ceil(height / 2), abs(width - 50) if 20 < width < 30 else 0], bool(height % 2))


WORKS = {
    "arithmetic": _halves,
    "text": lambda height, width: (f"{height}x{width}",),
    "array": lambda height, width: (np.zeros((height, 2)).size, np.array([width]).sum()),
    "key": lambda height, width: ({25: "found"}.get(width), "x" * height),
    "type": lambda height, width: (isinstance(height, int), isinstance(height / width, float), height),
    "dictionary": lambda height, width: ({"height": height},),
}


@pytest.mark.parametrize("name", WORKS)
def test_work_that_is_replayed_gives_what_it_would_itself(name):
    kept, work, calls = AnySize(), WORKS[name], []
    for size in np.random.default_rng(0).integers(1, 60, (80, 2)).tolist():
        found = kept.result(name, size, lambda *size: calls.append(1) or work(*size))
        assert repr(found) == repr(work(*size))
    assert (len(calls) < 10) == (name in ("arithmetic", "type"))


def test_a_size_that_hides_in_a_closure_is_not_replayed():
    kept = AnySize()
    found = [kept.result("kind", (size, 1), lambda height, width: (lambda: height,))[0]() for size in range(1, 6)]
    assert repr(found) == "[1, 2, 3, 4, 5]"


def test_workers_share_the_memory_that_was_asked_for():
    with memory.limited(64 << 20):
        workers = memory.most_workers(16)
        with memory.Allowance(workers=workers).share(), memory.limited(64 << 20):
            assert 1 < workers < 16 and workers * memory.budget() == 64 << 20
    assert memory.most_workers(16) == 16
