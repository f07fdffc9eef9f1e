"""Single fits and batches are judged alike, and a limit is a boundary fit only where it is the highest point."""

import numpy as np
import pytest

import thetahat as th
from thetahat.estimation.verdict import LIMIT, MAXIMUM, RIDGE, UNBOUNDED, UNDECIDED, Evidence, verdict


def test_the_verdict_on_a_batch_is_that_on_each_climb():
    flags = np.random.default_rng(0).random((len(Evidence._fields), 200)) < 0.3
    together = verdict(Evidence(*flags))
    assert together.tolist() == [verdict(Evidence(*each)) for each in flags.T.tolist()]
    assert set(together) == {UNDECIDED, MAXIMUM, LIMIT, RIDGE, UNBOUNDED}


@pytest.mark.parametrize("start", [None, {"mu": 3, "size": 0.075}])
def test_a_limit_that_only_ties_a_ridge_is_no_boundary(start):
    """The rows say only how often the count is zero, which any size can match."""
    y = th.censored([0] * 8, event=[0, 1, 1, 1, 1, 0, 1, 1])
    with pytest.raises(th.NotIdentifiedError):
        th.fit(th.NegativeBinomial(), y, start=start)


def test_nor_is_it_in_a_batch():
    y = th.censored([0] * 16, event=[0, 1, 1, 1, 1, 0, 1, 1] * 2)
    assert set(th.fit_groups(th.NegativeBinomial(), y, by=np.repeat([1, 2], 8))["status"]) == {"not_identified"}
