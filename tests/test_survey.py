"""The survey in benchmarks/ leaves nothing out, and counts no peer that computes something else. Nothing is timed."""

import sys

import numpy as np
import pytest

if sys.platform != "linux":
    pytest.skip("the benchmarks run on Linux", allow_module_level=True)

from benchmarks.survey.cases import Case, cases
from benchmarks.survey.codecs import conversions
from benchmarks.survey.run import report
from benchmarks.survey.timing import Row
from benchmarks.survey.ways import Trial
from imgpipe.formats import ENTRIES
from imgpipe.stages import all_stages

pytestmark = pytest.mark.filterwarnings("ignore")


def test_every_stage_reducer_and_format_has_a_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drawn = list(cases(seed=3))
    assert {case.stage.name for case in drawn} == set(all_stages())
    for reducer in all_stages()["project"].options["op"].kind.metavar.split("|"):
        assert any(case.chain.startswith(f"project --op {reducer}") for case in drawn)
    assert {each.entry for each in conversions(seed=3)} == set(ENTRIES)


@pytest.mark.parametrize("layout", ["hw", "hwc", "nhw"])
def test_a_peer_counts_only_if_its_result_is_ours(layout):
    case = Case("median --window 3", "uint8", layout)
    trial = Trial(case, case.sample_shape(48))
    assert "SciPy" in [peer.name for peer in trial.agreeing()]
    trial.result = np.asarray(trial.values)
    assert not list(trial.agreeing()) and "SciPy" in trial.differing


def test_the_worst_row_comes_first():
    rows = [Row(name, "host", 1, 6, 1, peer, "OpenCV") for name, peer in (("slow", 3), ("quick", 9), ("slowest", 1))]
    assert [line.split()[-1] for line in report(rows, 9) if "OpenCV" in line] == ["slowest", "slow"]
