"""Compiled kernels: random expressions against mpmath, segments, and the checks on their arrays."""

import pickle
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from thetahat.engine.derivative import gradient_and_hessian
from thetahat.engine.graph import lift, symbol
from thetahat.engine.kernel import Columns, Kernel, evaluate
from thetahat.engine.loops import Signature
from thetahat.engine.segments import BLOCK_ROWS, Segments, repeated

LANES = [2, 4, 8]
SHARED = ["exp", "log", "log1p", "expm1", "sqrt", "sin", "cos", "tanh"]
TRACED = SimpleNamespace(
    **{name: getattr(np, name) for name in [*SHARED, "arctan", "where", "maximum", "logaddexp"]},
    **{name: getattr(special, name) for name in ["gammaln", "erf", "log_ndtr", "expit"]},
)
EXACT = SimpleNamespace(
    **{name: getattr(mp, name) for name in [*SHARED, "erf"]},
    arctan=mp.atan,
    where=lambda condition, a, b: a if condition else b,
    maximum=max,
    gammaln=mp.loggamma,
    log_ndtr=lambda x: mp.log(mp.ncdf(x)),
    expit=lambda x: 1 / (1 + mp.exp(-x)),
    logaddexp=lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
)
# Each is defined for all real u and v, and grows slowly enough to be nested.
OPERATIONS = [
    lambda m, u, v: u + v,
    lambda m, u, v: u - 0.7 * v,
    lambda m, u, v: u * v,
    lambda m, u, v: -u / (1.5 + v * v),
    lambda m, u, v: m.exp(-u * u) * v,
    lambda m, u, v: m.log(0.3 + u * u) - v,
    lambda m, u, v: m.log1p(u**2) + m.expm1(m.tanh(v)),
    lambda m, u, v: m.sqrt(1 + u**2 + v**4),
    lambda m, u, v: m.sin(u) * m.cos(v),
    lambda m, u, v: m.arctan(u) + abs(v - 0.123),
    lambda m, u, v: (1 + u * u) ** m.expit(v),
    lambda m, u, v: m.gammaln(0.2 + u * u) + m.erf(v),
    lambda m, u, v: m.log_ndtr(u - v),
    lambda m, u, v: m.logaddexp(u, v),
    lambda m, u, v: m.maximum(u, 0.9 * v + 0.01),
    lambda m, u, v: m.where(u > 0.05, m.log(u), v),  # the branch not taken is NaN
    lambda m, u, v: m.log(m.exp(u)) - m.log(1 - m.expit(v)),  # forms that the graph rewrites
]


def random_function(rng, depth):
    if depth == 0:
        leaf = rng.integers(3)
        return lambda m, *inputs: inputs[leaf]
    operation = OPERATIONS[rng.integers(len(OPERATIONS))]
    left, right = random_function(rng, depth - 1), random_function(rng, rng.integers(depth))
    return lambda m, *inputs: operation(m, left(m, *inputs), right(m, *inputs))


def exact_derivatives(function, y, a, b):
    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    with mp.workdps(25):
        return [float(mp.diff(lambda a, b: function(EXACT, mp.mpf(y), a, b), (a, b), order)) for order in orders]


@pytest.mark.parametrize("seed", range(30))
def test_random_expressions_match_mpmath(seed):
    rng = np.random.default_rng(seed)
    function, (a, b), distinct = random_function(rng, 3), rng.normal(size=2), rng.normal(size=5)
    root = lift(function(TRACED, symbol("y"), symbol("a"), symbol("b")))
    gradient, hessian = gradient_and_hessian(root, ["a", "b"])
    outputs = (root, *gradient, *hessian[0], hessian[1][1])
    exact = np.array([exact_derivatives(function, y, a, b) for y in distinct]).T
    for lanes in LANES:
        kernel = Kernel(Signature(sums=outputs, rows=outputs, scalars=("a", "b"), columns=("y",)), lanes)
        for length in (1, lanes - 1, lanes, lanes + 1, 37):
            pick = rng.integers(len(distinct), size=length)
            sums, rows = kernel(np.array([[a, b]]), Columns([distinct[pick]]), repeated(0, length))
            np.testing.assert_allclose(rows, exact[:, pick], rtol=1e-10, atol=1e-11)
            np.testing.assert_allclose(sums[0], exact[:, pick].sum(1), rtol=1e-10, atol=1e-10)


def scaled_logarithm(lanes=None):
    term = symbol("a") * np.log(symbol("y"))
    return Kernel(Signature(sums=(term,), rows=(term,), scalars=("a",), columns=("y",)), lanes)


@pytest.mark.parametrize("lanes", LANES)
def test_segments_may_overlap_be_empty_and_span_blocks(lanes):
    y = np.random.default_rng(0).uniform(1, 9, 3 * BLOCK_ROWS)
    starts, stops = np.array([0, 5, 5, 3, 11]), np.array([7, 5, 2 * BLOCK_ROWS + 6, 4, 11 + BLOCK_ROWS])
    factors = np.arange(1.0, 6)[:, None]
    sums, rows = scaled_logarithm(lanes)(factors, Columns([y]), Segments(starts, stops))
    pieces = [factor * np.log(y[start:stop]) for factor, start, stop in zip(factors, starts, stops)]
    np.testing.assert_allclose(rows[0], np.concatenate(pieces), rtol=1e-14)
    np.testing.assert_allclose(sums[:, 0], [piece.sum() for piece in pieces], rtol=1e-13)


@pytest.mark.parametrize("lanes", LANES)
def test_rows_beyond_a_segment_stay_out_of_its_sum(lanes):
    y = np.array([np.nan, 2, 3, 4, np.nan, -1, np.inf, np.nan, np.nan, np.nan])
    sums, _ = scaled_logarithm(lanes)(np.ones((1, 1)), Columns([y]), repeated(1, 4))
    assert sums[0, 0] == pytest.approx(np.log(24))


@pytest.mark.parametrize(
    "array",
    [
        np.ones(8, np.float32),
        np.ones(8, np.int64),
        np.ones(8, np.dtype(float).newbyteorder()),
        np.ones(16)[::2],
        np.ones(8)[::-1],
        np.ones((4, 2)),
        np.zeros(65, np.uint8)[1:].view(float),
    ],
    ids=["float32", "integers", "swapped", "strided", "reversed", "matrix", "unaligned"],
)
def test_unsuitable_columns_are_refused(array):
    with pytest.raises((TypeError, ValueError)):
        Columns([array])


def test_arrays_that_do_not_cover_the_call_are_refused():
    kernel, y, one = scaled_logarithm(), np.ones(8), np.ones((1, 1))
    for scalars, columns, segments in [
        (one, [y], repeated(0, 9)),
        (one, [], repeated(0, 8)),
        (one, [y, y], repeated(0, 8)),
        (one, [y], repeated(0, 8, times=2)),
        (np.ones((1, 2)), [y], repeated(0, 8)),
        (one.astype(np.float32), [y], repeated(0, 8)),
    ]:
        with pytest.raises((TypeError, ValueError)):
            kernel(scalars, Columns(columns), segments)
    with pytest.raises(ValueError):
        Columns([y, y[:7]])


@pytest.mark.parametrize("start, stop", [(-1, 4), (5, 4)])
def test_segments_must_be_ranges(start, stop):
    with pytest.raises(ValueError):
        Segments(np.array([start]), np.array([stop]))


def test_evaluate_broadcasts_and_takes_no_rows():
    expression, a = symbol("a") - symbol("y"), np.arange(3)[:, None]
    np.testing.assert_array_equal(evaluate([expression], {"a": a, "y": [10, 20]})[0], a - np.array([10, 20]))
    assert evaluate([expression], {"a": 1, "y": []}).shape == (1, 0)


def test_equal_expressions_are_one_node_even_after_pickling():
    first, second = (np.log(symbol("y")) + special.gammaln(2 * symbol("a")) for _ in range(2))
    assert first is second
    assert pickle.loads(pickle.dumps(first)) is first
