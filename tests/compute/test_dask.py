"""A fit to a Dask data frame, on a cluster of two workers, is the fit to the same rows in memory."""

import itertools
import os
import pickle

import numpy as np
import pandas as pd
import pytest

import thetahat as th

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

CUTS = [0, 0, 700, 701, 2000, 2000, 3500, 4000, 4000]  # the first, a middle and the last partition are empty


@pytest.fixture(scope="module", autouse=True)
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def rows():
    """Sorted by `x`, and so nearly by each response. The level that sorts first is in one late partition only."""
    rng, n = np.random.default_rng(0), CUTS[-1]
    x, group = np.sort(rng.normal(size=n)), rng.choice(["b", "c", "d"], n)
    group[3600:3700] = "a"
    time = 10 * np.exp(0.5 * x) * rng.weibull(1.5, n)
    columns = {
        "x": x,
        "year": 2e6 + 10 * x,
        "gappy": np.where((rng.random(n) < 0.1) | (np.arange(n) < 701), np.nan, x),
        "group": group,
        "code": np.searchsorted(["a", "b", "c", "d"], group),
        "real": 1 + 2 * x + (group == "a") + rng.standard_t(4, n),
        "sorted": np.sort(rng.gamma(2, 3, n)),
        "two": np.sort(rng.normal(5 * (rng.random(n) < 0.4), 1)),
        "time": np.minimum(time, 15),
        "failed": time < 15,
        "count": rng.poisson(np.exp(0.5 + 0.4 * x)),
        "yes": (rng.random(n) < 1 / (1 + np.exp(-x))).astype(int),
        "repeats": rng.integers(1, 4, n),
        "site": rng.integers(0, 40, n),
    }
    return pd.DataFrame(columns)


def spread(rows):
    return dd.from_map(lambda ends: rows.iloc[slice(*ends)], list(itertools.pairwise(CUTS)), meta=rows.iloc[:0])


def assert_same(found, expected):
    assert (found.status, found.nobs, list(found.params)) == (expected.status, expected.nobs, list(expected.params))
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert dict(found.params) == pytest.approx(dict(expected.params), rel=1e-6)
    assert dict(found.se) == pytest.approx(dict(expected.se), rel=1e-6, nan_ok=True)


def own_family():
    @th.family
    def Rayleigh(y, *, scale: th.Positive):
        return np.log(y / scale**2) - y**2 / (2 * scale**2)

    return Rayleigh()


CASES = {
    "sorted": (th.Gamma(), "sorted"),
    "own family": (own_family(), "sorted"),
    "mixture": (th.Mixture(th.Normal(), k=2), "two"),
    "edge in one partition": (th.Pareto(), "sorted"),
    "rare level": (th.StudentT(), "real ~ x + group"),
    "rare number as a level": (th.Bernoulli(), "yes ~ x + C(code)"),
    "rare response": (th.Categorical(), "group"),
    "far from zero": (th.Poisson(), "count ~ year"),
    "missing values": (th.Normal(sigma="~ x"), "real ~ gappy"),
    "censored": (th.Weibull(scale="~ x + group"), th.censored("time", event="failed")),
    "constants": (th.Poisson(), "count ~ scale(year) + poly(gappy, 2):center(site) + I(site > site.median())"),
    "knots": (th.Normal(sigma="~ ns(sorted, df=3)"), "real ~ bs(gappy, df=5)"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_fit_is_the_one_in_memory(rows, case):
    assert_same(th.fit(*CASES[case], data=spread(rows)), th.fit(*CASES[case], data=rows))


@pytest.fixture
def in_this_process():
    """For fits of many passes, each of which takes a cluster far longer."""
    with dask.config.set(scheduler="synchronous"):
        yield


def waves(rows):
    rng, x = np.random.default_rng(1), rows["x"]
    extremes = th.GEV(loc=0, scale=0.3, shape=-0.15).rvs(len(x), seed=rng)
    return rows.assign(wave=np.sin(2 * x) + extremes, ripple=rng.normal(np.sin(14 * x), 0.5))[::4]


SMOOTHS = {
    "weights": (th.Poisson(), "count ~ s(gappy) + group", {"weights": "repeats"}),
    "by a factor, on two parameters": (th.Normal(sigma="~ s(sorted, k=6)"), "wave ~ s(x, by=C(yes), k=8)", {}),
    "a basis that grows": (th.Normal(), "ripple ~ s(x)", {}),
    "a moving support": (th.GEV(), "wave ~ s(x)", {"fixed": {"shape": -0.15}}),
}


@pytest.mark.parametrize("case", SMOOTHS)
def test_smooths_are_those_in_memory(rows, case, in_this_process):
    (model, y, options), rows = SMOOTHS[case], waves(rows)
    found, expected = (th.fit(model, y, data=data, **options) for data in (dd.from_pandas(rows, npartitions=2), rows))
    assert (found.status, found.nobs) == (expected.status, expected.nobs)
    assert (found.loglik, found.edf) == pytest.approx((expected.loglik, expected.edf), abs=1e-4)
    assert dict(found.params) == pytest.approx(dict(expected.params), rel=1e-4)
    assert dict(found.se) == pytest.approx(dict(expected.se), rel=1e-3, nan_ok=True)


def test_a_smooth_predicts_on_a_cluster_and_after_pickling(rows):
    call, at = (th.Poisson(), "count ~ s(x, k=6)"), {"x": [-1, 0.5]}
    found, expected = th.fit(*call, data=dd.from_pandas(rows, npartitions=1)), th.fit(*call, data=rows)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(found)).predict(at), expected.predict(at), rtol=1e-6)
    with pytest.raises(th.ModelError, match="at="):
        found.predict()


def test_a_rare_component_that_a_sample_would_miss(in_this_process, monkeypatch):
    monkeypatch.setattr("thetahat.model.frames._SAMPLE_ROWS", 2000)
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({"y": rng.permutation(np.append(rng.normal(size=100_000), rng.normal(2.5, 0.001, 40)))})
    model = th.Mixture(th.Normal(), k=2)
    found, expected = (th.fit(model, "y", data=data) for data in (dd.from_pandas(rows, npartitions=10), rows))
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-5)
    assert found.params["mu[2]"] == pytest.approx(2.5, abs=0.001)


def test_too_many_values_for_the_client_are_refused(rows, monkeypatch):
    monkeypatch.setattr("thetahat.model.frames.MOST_GATHERED", 1000)
    with pytest.raises(th.ModelError, match="4,000 values"):
        th.fit(th.Poisson(), "count ~ scale(x)", data=spread(rows))


@pytest.fixture(scope="module")
def fits(rows):
    return [th.fit(th.Poisson(), "count ~ x", data=data, weights="repeats") for data in (spread(rows), rows)]


@pytest.mark.parametrize("cluster", [None, "site"])
def test_robust_covariance(fits, cluster):
    assert_same(*(fit.robust(cluster) for fit in fits))


def test_sampling_weights(rows):
    rows = rows.assign(share=np.linspace(1, 9, len(rows)))
    assert_same(*(th.fit(th.Poisson(), "count", data=data, sampling_weights="share") for data in (spread(rows), rows)))


def test_profile_intervals(fits):
    np.testing.assert_allclose(*(fit.conf_int(method="profile")[["lower", "upper"]] for fit in fits), rtol=1e-6)


def test_the_summary_counts_every_row(fits):
    assert f"{fits[1].nobs:,}" in fits[0].summary()


@pytest.mark.parametrize(
    "model, y", [(th.Gamma(), "sorted"), (th.Poisson(), "count ~ scale(x)")], ids=["plain", "formula"]
)
def test_groups_that_span_partitions(rows, model, y):
    found, expected = (th.fit_groups(model, y, data=data, by="group") for data in (spread(rows), rows))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6, check_index_type=False)


def test_a_folder_of_parquet_files(rows, tmp_path):
    spread(rows).to_parquet(tmp_path)
    call = th.Bernoulli(), "yes ~ x + group"
    assert_same(th.fit(*call, data=dd.read_parquet(tmp_path)), th.fit(*call, data=rows))


def test_a_bad_value_in_one_partition_is_named(rows):
    with pytest.raises(th.DataError, match="sorted"):
        th.fit(th.Gamma(), "sorted", data=spread(rows.assign(sorted=rows["sorted"].mask(rows.index == 3000, -1))))


def test_no_rows_is_an_error(rows):
    with pytest.raises(th.DataError):
        th.fit(th.Gamma(), "sorted", data=spread(rows.iloc[:0]))


@pytest.mark.parametrize(
    "model, y, message",
    [
        (th.ARMA(1, 0), "real", "in memory"),
        (th.Cox("~ x"), "sorted", "in memory"),
        (th.ConditionalLogit(group="year"), "count ~ x", "in memory"),
        (th.Laplace(), "real", "in memory"),
        (th.Poisson(), "count ~ x + (1 | site)", "in memory"),
        (th.Normal(), "scale(real) ~ x", "Compute that column"),
        (th.Poisson(), "count ~ I(x.rank())", "Compute that column"),
    ],
    ids=["series", "Cox", "matched sets", "kink", "random effects", "scaled response", "ranks"],
)
def test_what_needs_all_rows_at_once_is_refused(rows, model, y, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(model, y, data=spread(rows))


@pytest.mark.parametrize("method", ["predict", "residuals", "simulate", "bootstrap", "check", "marginal_effects"])
def test_a_result_for_every_row_is_refused(fits, method):
    with pytest.raises(th.ModelError):
        getattr(fits[0], method)()


def test_predictions_at_new_rows(fits):
    np.testing.assert_allclose(*(fit.predict({"x": [0, 1]}) for fit in fits), rtol=1e-6)


def test_separation_is_found(rows):
    with pytest.raises(th.NoMLEError):
        th.fit(th.Bernoulli(), "yes ~ x", data=spread(rows.assign(yes=(rows["x"] > 0).astype(int))))


def test_collinear_columns_are_found(rows):
    with pytest.raises(th.NotIdentifiedError):
        th.fit(th.Poisson(), "count ~ x + twice", data=spread(rows.assign(twice=2 * rows["x"])))


def test_killing_a_worker_changes_nothing(client, rows, tmp_path):
    log, armed = tmp_path / "tasks", tmp_path / "armed"

    class Fuse(distributed.WorkerPlugin):
        """Counts the tasks that start. Once armed, it ends the worker that starts the one halfway through a fit."""

        def transition(self, key, start, finish, **_):
            if finish == "executing":
                with log.open("a") as file:
                    file.write(".")
                if armed.exists() and log.stat().st_size >= int(armed.read_text()):
                    armed.unlink()
                    os._exit(1)

    call = th.Weibull(scale="~ x + group"), th.censored("time", event="failed")
    client.register_plugin(Fuse(), name="fuse")
    undisturbed = th.fit(*call, data=spread(rows))
    processes = set(client.run(os.getpid).values())
    armed.write_text(str(log.stat().st_size * 3 // 2))
    disturbed = th.fit(*call, data=spread(rows))
    assert not armed.exists()
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != processes
    assert (dict(disturbed.params), dict(disturbed.se)) == (dict(undisturbed.params), dict(undisturbed.se))
