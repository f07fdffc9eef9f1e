"""A slice of the seeded sweep over families, sizes, units and censoring."""

import pytest
import sweep_models
from sweep import run_case

from examples import SCALAR_FAMILIES


@pytest.mark.parametrize("name", SCALAR_FAMILIES)
def test_slice(name):
    seeds = [SCALAR_FAMILIES.index(name) + turn * len(SCALAR_FAMILIES) for turn in range(8)]
    results = [run_case(seed, with_scipy=turn < 2) for turn, seed in enumerate(seeds)]
    assert [(label, fault) for label, _, fault in results if fault] == []


HARD = {
    "GenPareto": [1494, 13086],
    "Uniform": [4668, 10828, 11444, 15672, 17576],
    "InverseGaussian": [10847, 12163],
    "StudentT": [13402],
}


@pytest.mark.parametrize("name, seed", [(name, seed) for name, seeds in HARD.items() for seed in seeds])
def test_few_rows_with_several_maxima_or_a_kink(name, seed):
    assert not run_case(seed, families=[name])[2]


@pytest.mark.parametrize("kind", sweep_models.KINDS)
def test_slice_of_models(kind):
    label, outcome, detail, _ = sweep_models.run_case(kind, 0, most_rows=200)
    assert outcome == "right", (label, detail)


def test_a_moving_average_with_two_unit_roots_prints():
    assert sweep_models.run_case("arma", 700407)[1] == "right"
