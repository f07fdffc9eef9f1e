"""A lone climb on a small sample works in plain floats, and fits of a bare family share its arguments and chart."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from examples import SCALAR_FAMILIES, VALUES, to_estimate
from thetahat.engine.definite import by_elimination
from thetahat.likelihood.assembly import assemble


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("sign", [1, -1])
def test_elimination_inverts_in_any_units_and_refuses_the_indefinite(size, sign):
    rng = np.random.default_rng(size)
    root, units = rng.normal(size=(size, size + 2)), 10.0 ** rng.integers(-100, 100, size)
    matrix, scale = root @ root.T, np.outer(units, units)
    found = by_elimination((sign * matrix * scale).ravel().tolist(), size, sign)
    np.testing.assert_allclose(found * scale, np.linalg.inv(matrix), rtol=1e-10)
    indefinite = matrix - 1.01 * np.linalg.eigvalsh(matrix)[0] * np.eye(size)
    for wrong in indefinite, 0 * matrix, np.nan * matrix:
        assert by_elimination((sign * wrong).ravel().tolist(), size, sign) is None


@pytest.mark.parametrize("name", SCALAR_FAMILIES)
def test_one_point_gives_the_bits_that_a_batch_gives(name):
    values = VALUES[name][0]
    y = getattr(th, name)(**values).rvs(37)
    objective = assemble(th.Likelihood(to_estimate(name, values)[0], y)._bindings)
    point = objective.point(np.array([values[key] for key in objective.names], float))
    value, gradient, hessian = objective.at_one_point()(point.tolist())
    batch = objective.derivatives(point[None])
    assert [value, *gradient, *hessian] == np.concatenate([part.ravel() for part in batch]).tolist()


def test_fits_of_a_bare_family_do_not_reach_each_other():
    samples = [stats.logistic(k, 10.0**k).rvs(20 + k, random_state=k) for k in range(8)]
    first = th.fit(th.Logistic(), samples[0])
    stored = pickle.dumps(first)
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda y: th.fit(th.Logistic(), y), samples * 20))
    for fit, y in zip(fits, samples * 20):
        np.testing.assert_allclose(list(fit.params.values()), stats.logistic.fit(y), rtol=1e-6)
    assert first.params == fits[0].params == pickle.loads(stored).params


@pytest.mark.parametrize("response", ["y", "y ~ x"])
def test_the_rows_go_with_the_fit_and_do_not_wait_for_the_collector(response):
    data = dict(zip("xy", np.random.default_rng(0).normal(size=(2, 100))))
    th.fit(th.Logistic(), response, data=data)
    gc.disable()
    try:
        rows = weakref.ref(th.fit(th.Logistic(), response, data=data)._fitted.objective.rows)
        assert rows() is None
    finally:
        gc.enable()
