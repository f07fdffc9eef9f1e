"""Where a coordinate is at an end of its domain, for both kinds of space."""

import numpy as np
import pytest

from thetahat.model.array_space import ArraySpace, Block
from thetahat.model.space import Declared, ParameterSpace
from thetahat.spec.domains import POSITIVE, PROBABILITY, REAL

DOMAINS = {"mean": REAL, "scale": POSITIVE, "p": PROBABILITY}
SPACES = [
    ParameterSpace(Declared(tuple(DOMAINS), DOMAINS, np.zeros((3, 0)), np.zeros(3), np.zeros(3))),
    ArraySpace([Block(name, 0.5, domain, place) for place, (name, domain) in enumerate(DOMAINS.items())]),
]


@pytest.mark.parametrize("space", SPACES)
def test_every_end_of_a_link_is_far_out_and_a_finite_one_is_met_exactly(space):
    points = np.where(space.linked, space.far, 1e6)
    values = space.parameters(points)[0]
    assert space.far_out(points).tolist() == [[False, True, True]] * 2
    assert np.array_equal(space.at_finite_ends(points), values == space.domains())
    assert values[1, 1] > 1e40
    assert not space.far_out(np.array([1e6, 30, -30])).any()
