"""The batched trust-region solver, on functions whose maxima are known."""

import numpy as np
import pytest

from thetahat.engine.derivative import gradient_and_hessian
from thetahat.engine.graph import lift, symbol
from thetahat.engine.kernel import evaluate
from thetahat.engine.solver import INVALID, PEAK, climb


def solve(function, starts, held=None):
    root = lift(function(symbol("x"), symbol("y")))
    gradient, hessian = gradient_and_hessian(root, ["x", "y"])

    def derivatives(points, _):
        found = evaluate([root, *gradient, *hessian[0], *hessian[1]], dict(zip("xy", points.T))).T
        return found[:, 0], found[:, 1:3], found[:, 3:].reshape(-1, 2, 2)

    return climb(derivatives, np.array(starts, float), np.ones(len(starts)), np.zeros(2, bool), held)


def rosenbrock(x, y):
    return -100 * (y - x * x) ** 2 - (1 - x) ** 2


PROBLEMS = {
    "quadratic": (lambda x, y: -((x - 1) ** 2) - (x + y) ** 2, [[0, 0], [1e6, -3e5]], [1, -1]),
    "rosenbrock": (rosenbrock, [[-1.2, 1], [5, -5], [0, 0]], [1, 1]),
    "beale": (
        lambda x, y: -sum((c - x * (1 - y**k)) ** 2 for k, c in enumerate((1.5, 2.25, 2.625), 1)),
        [[1, 0], [4, 0.8]],
        [3, 0.5],
    ),
    "badly scaled": (lambda x, y: -((1e-9 * x - 2) ** 2) - np.cosh(1e9 * y - 3), [[0, 0]], [2e9, 3e-9]),
    "undefined nearby": (lambda x, y: np.log(x) - 50 * x + np.log(y) - y, [[5, 30], [1e-4, 1e-4]], [0.02, 1]),
    "convex start": (lambda x, y: -np.log1p((x - 4) ** 2) - np.log1p((y + 2) ** 2), [[40, 30]], [4, -2]),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_known_maxima(name):
    function, starts, best = PROBLEMS[name]
    found = solve(function, starts)
    assert (found.states == PEAK).all()
    np.testing.assert_allclose(found.points, [best] * len(starts), rtol=1e-7)


def test_a_start_on_a_saddle_leaves_it():
    found = solve(lambda x, y: -((x * x - 1) ** 2) - y * y, [[0, 0]])
    assert found.states[0] == PEAK
    np.testing.assert_allclose(abs(found.points[0]), [1, 0], atol=1e-7)


def test_held_coordinates_stay():
    found = solve(rosenbrock, [[2, 0], [2, 0]], held=np.array([[True, False], [False, False]]))
    np.testing.assert_allclose(found.points, [[2, 4], [1, 1]], rtol=1e-7)


def test_a_bad_start_does_not_disturb_the_batch():
    found = solve(PROBLEMS["undefined nearby"][0], [[-1, 1], [1, 1]])
    assert found.states.tolist() == [INVALID, PEAK]
    np.testing.assert_allclose(found.points[1], [0.02, 1], rtol=1e-7)


@pytest.mark.parametrize("function", [lambda x, y: x - y * y, lambda x, y: -np.exp(-x) - y * y], ids=["ramp", "shelf"])
def test_no_peak_is_claimed_where_there_is_none(function):
    assert solve(function, [[0, 1]]).states[0] != PEAK


def test_a_large_batch_all_arrives():
    found = solve(rosenbrock, np.random.default_rng(0).uniform(-3, 3, (500, 2)))
    assert (found.states == PEAK).all()
    np.testing.assert_allclose(found.points, 1, rtol=1e-6)
