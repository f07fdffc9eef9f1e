"""The vector exp, log, log1p and expm1 are within 2 ulp everywhere, and right on special values."""

import math
from functools import cache

import mpmath as mp
import numpy as np
import pytest

from thetahat.engine.graph import symbol
from thetahat.engine.kernel import Columns, Kernel
from thetahat.engine.loops import Signature
from thetahat.engine.segments import repeated

NAMES = ["exp", "expm1", "log", "log1p"]
LARGEST, TINIEST = np.finfo(float).max, 5e-324


def compiled(name, lanes, x):
    kernel = Kernel(Signature(rows=(getattr(np, name)(symbol("x")),), columns=("x",)), lanes)
    return kernel(np.empty((1, 0)), Columns([x]), repeated(0, len(x)))[1][0]


@cache
def reference(name):
    """Arguments, and the exact results as a rounded part and a remainder in ulp."""
    rng = np.random.default_rng(0)
    any_size, small = 2.0 ** rng.uniform(-1074, 1024, 3000), 2.0 ** rng.uniform(-60, 0, 3000)
    jitter = 1 + 1e-15 * rng.integers(-3, 4, 2098)
    if name.startswith("exp"):
        seams = (np.arange(-1074, 1024) + 0.5) * math.log(2) * jitter
        x = np.concatenate([rng.uniform(-746, 709.78, 4000), rng.uniform(-2, 2, 4000), small, -small, seams, -any_size])
        x = np.append(x[(x > -800) & (x < 709.78)], 709.782712893384)
    else:
        seams = math.sqrt(2) * 2.0 ** np.arange(-1075, 1023) * jitter
        x = np.concatenate([any_size, rng.uniform(0, 3, 4000), 1 + small, 1 - small, seams, [LARGEST, TINIEST]])
        x = x[x > 0] if name == "log" else np.concatenate([x, x[x > 1e-16] - 1, small, -small])
    with mp.workprec(120):
        exact = [getattr(mp, name)(mp.mpf(value)) for value in x]
        rounded = np.array([float(value) for value in exact])
        ulp = np.array([math.ulp(value) for value in rounded])
        return x, rounded, ulp, np.array([float((e - mp.mpf(r)) / mp.mpf(u)) for e, r, u in zip(exact, rounded, ulp)])


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("name", NAMES)
def test_within_two_ulp(name, lanes):
    x, rounded, ulp, remainder = reference(name)
    errors = abs((compiled(name, lanes, x) - rounded) / ulp - remainder)
    assert errors.max() <= 2, x[errors.argmax()]


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("name", NAMES)
def test_special_values(name, lanes):
    x = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, -2, TINIEST, -TINIEST, LARGEST, -LARGEST, 710, -746, 1e10])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(name, lanes, x), getattr(np, name)(x), rtol=5e-16, atol=0)
