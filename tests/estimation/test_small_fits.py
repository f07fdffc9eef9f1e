"""Fits share compiled code and nothing else, and free their rows promptly."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import thetahat as th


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
