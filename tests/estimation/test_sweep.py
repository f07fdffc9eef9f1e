"""A slice of the seeded sweep over families, sizes, units and censoring."""

import numpy as np
import pytest
import sweep_models
from scipy import stats
from sweep import run_case

import thetahat as th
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


def test_censored_rows_whose_maximum_is_a_right_triangle_on_a_bound():
    lower = [1.8660254, 3.1715729, 4.2679492, 3.1715729, 1.8660254, 1.8660254, 3.3118607, 3.0443172]
    upper = [2.5358984, 4.2679492, np.inf, 4.2679492, 2.5358984, 2.5358984, 3.3118607, 3.0443172]
    fit = th.fit(th.Triangular(), th.censored(lower=lower, upper=upper))
    assert [fit.params["low"], fit.params["mode"]] == pytest.approx([1.8660254] * 2)
    highs = np.linspace(5, 6, 1001)
    right = stats.triang(0, lower[0], highs[:, None] - lower[0])
    heights = np.log(np.where(np.equal(lower, upper), right.pdf(lower), right.cdf(upper) - right.cdf(lower))).sum(1)
    assert fit.loglik == pytest.approx(heights.max(), abs=1e-6)


def test_a_location_on_a_kink_does_not_hide_that_every_row_is_censored():
    with pytest.raises(th.NoMLEError, match="Every row is right-censored"):
        th.fit(th.Laplace(), th.censored([6.8, 3.8, 7.7, 4.2, 4.6], event=[False] * 5))


def test_a_start_on_a_plateau_is_no_peak():
    y = th.censored(lower=[8.158, 8.476, 8.035, 8.516, 8.288], upper=[8.476, 8.811, 8.035, 8.516, 8.288])
    assert th.fit(th.SkewNormal(), y, start={"loc": 8.55, "scale": 0.279, "shape": -60}).params["shape"] == -np.inf


@pytest.mark.parametrize("kind", sweep_models.KINDS)
def test_slice_of_models(kind):
    label, outcome, detail, _ = sweep_models.run_case(kind, 0, most_rows=200)
    assert outcome == "right", (label, detail)


def test_a_moving_average_with_two_unit_roots_prints():
    assert sweep_models.run_case("arma", 700407)[1] == "right"
