"""A small, plain job does not wait for what only others need."""

from pathlib import Path

from tests.cli.test_start import watched


def test_it_imports_no_planner_and_no_kernels_on_whole_arrays():
    Path("a.bin").write_bytes(bytes(64))
    seen = watched("sobel a.bin --size 8x8 -o out/ -q")
    unneeded = {"imgpipe.plan.compile", "imgpipe.graph.warps", "imgpipe.backends.cpu.routines", "fractions", "difflib"}
    assert seen["status"] == 0 and not unneeded.intersection(seen["modules"])
