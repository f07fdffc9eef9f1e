"""Fits are the same whatever the thread count, from several threads at once, and after a fork."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import thetahat as th


def large_fit():
    fit = th.fit(th.StudentT(), np.random.default_rng(0).standard_t(4, 400_003))
    return dict(fit.params), dict(fit.se), fit.loglik


def large_regression():
    rng = np.random.default_rng(1)
    data = {name: rng.normal(size=300_001) for name in "abc"}
    data["y"] = rng.poisson(np.exp(0.3 * data["a"] - 0.2 * data["b"]))
    fit = th.fit(th.Poisson(), "y ~ a + b + c", data=data)
    return dict(fit.params), dict(fit.se), fit.loglik


@pytest.mark.parametrize("job", [large_fit, large_regression])
def test_the_thread_count_changes_no_bit(job, monkeypatch):
    results = []
    for threads in "123":
        monkeypatch.setenv("THETAHAT_THREADS", threads)
        results.append(job())
    assert results[0] == results[1] == results[2]


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("THETAHAT_THREADS", "none")
    with pytest.raises(th.ModelError, match="THETAHAT_THREADS"):
        large_fit()


def test_threads_compile_and_fit_at_once():
    y = np.random.default_rng(2).gamma(2, 3, 500)

    def rate(index):
        power = 1 + index % 6 / 7  # six different kernels, each wanted by several threads

        @th.family
        def Stretched(y, *, rate: th.Positive):
            return np.log(rate) - rate * y**power

        return th.fit(Stretched, y).params["rate"] * np.mean(y**power)

    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_allclose(list(pool.map(rate, range(24))), 1, rtol=1e-8)


def test_threads_share_the_pool():
    with ThreadPoolExecutor(3) as pool:
        results = [future.result() for future in [pool.submit(large_fit) for _ in range(3)]]
    assert results == [large_fit()] * 3


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fits_work_after_fork(monkeypatch):
    monkeypatch.setenv("THETAHAT_THREADS", "2")
    before = large_fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(large_fit).get(timeout=120) == before
        compiled_in_child = pool.apply_async(large_regression).get(timeout=120)
    assert compiled_in_child == large_regression()
