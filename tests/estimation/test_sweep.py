"""A slice of the seeded sweep over families, sizes, units and censoring."""

import pytest
from sweep import run_case

from examples import SCALAR_FAMILIES


@pytest.mark.parametrize("name", SCALAR_FAMILIES)
def test_slice(name):
    seeds = [SCALAR_FAMILIES.index(name) + turn * len(SCALAR_FAMILIES) for turn in range(8)]
    results = [run_case(seed, with_scipy=turn < 2) for turn, seed in enumerate(seeds)]
    assert [(label, fault) for label, _, fault in results if fault] == []


@pytest.mark.parametrize("seed", [1494, 4668, 10828, 10847, 11444, 12163, 13086, 13402, 15672, 17576])
def test_few_rows_with_rival_peaks_or_a_crease(seed):
    assert not run_case(seed)[2]
