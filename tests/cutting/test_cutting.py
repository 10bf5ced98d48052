"""Every stage, alone and in random chains, gives the same result in every way in which a job can be cut.

The stages come from the registry, so a new one needs nothing here. Only the fixture `cutter` knows how jobs are run.
All else goes through the command and the Python interface.
"""

import zlib

import pytest

from tests.cutting.jobs import COORDINATES, EXAMPLES, FAR_REACHING, INPUTS, job_for, random_job, save_operands
from tests.cutting.ways import WAYS, Trial

WAYS_AND_INPUTS = [(name, given) for name, way in WAYS.items() for given in way.inputs.split()]


def cases_of(chain):
    """Every run cuts each chain in some way, takes two chains that each way is sure of, and all coordinates."""
    sure = [(name, given) for name, given in WAYS_AND_INPUTS if not WAYS[name].sure_of and given == "series"]
    always = {sure[zlib.crc32(chain.encode()) % len(sure)]}
    always |= {(name, way.inputs.split()[0]) for name, way in WAYS.items() if chain in way.sure_of[:2]}
    always |= {(name, "series") for name in ("volumes", "parts", "workers") if chain in COORDINATES}
    for case in WAYS_AND_INPUTS:
        yield pytest.param(*case, chain, marks=() if case in always else pytest.mark.sweep(12))


CASES = [case for chain in EXAMPLES + COORDINATES + FAR_REACHING for case in cases_of(chain)]


def test_each_way_is_sure_of_chains_that_are_run():
    assert {chain for way in WAYS.values() for chain in way.sure_of} <= {*EXAMPLES, *COORDINATES, *FAR_REACHING}


@pytest.mark.parametrize(("way", "given", "chain"), CASES)
def test_a_stage_gives_the_same_however_it_is_cut(device, request, way, given, chain):
    way = WAYS[way]
    save_operands()
    job = job_for(way.lead_in + chain, INPUTS[given])
    if job is None:
        assert any(job_for(chain, each) for each in INPUTS.values()), "the chain takes no input at all"
        pytest.skip("the chain does not take this input")
    was_cut = way.run(Trial(job, request))
    # Strips keep a map's tiles whole, and a wide filter reaches twice as far round holes, which leaves too few of them.
    may_stay_whole = given == "map" or (
        chain not in way.sure_of if way.sure_of else job.gives_a_table or given == "logo"
    )
    assert was_cut or may_stay_whole, "the job was not cut"


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("name", [name for name in WAYS if name != "overlapping_blocks"])  # later stages widen a seam
@pytest.mark.sweep(6)
def test_a_random_chain_gives_the_same_however_it_is_cut(device, request, name, seed):
    way = WAYS[name]
    save_operands()
    job = random_job(f"{name} {seed}", [INPUTS[given] for given in way.inputs.split()], way.dtypes, way.lead_in)
    way.run(Trial(job, request))
