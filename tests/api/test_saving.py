"""A loaded fit answers as the fit did, holds no rows, and runs no code."""

import json
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from every_model import MODELS, ROWS, fitted, likelihood, table
from numpy.testing import assert_allclose

import thetahat as th

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
EVERY = pytest.mark.parametrize("name", MODELS)
NEW = table().drop(columns=["east", "v"]).iloc[[0, 17, 99]].assign(g=[3, 11, 999], u=[0.2, 0.5, 1.4])


def saved(fit):
    with TemporaryDirectory() as folder:
        fit.save(path := Path(folder, "fit.json"))
        return json.loads(path.read_text())


@cache
def document(name):
    return saved(fitted(name))


def outcome(ask, fit):
    try:
        found = ask(fit)
    except th.ModelError as error:
        return str(error)
    return found.select_dtypes("number") if isinstance(found, pd.DataFrame) else found


def assert_same_answers(fit, copy, *asks):
    """The same numbers, or the same refusal."""
    for ask in asks:
        expected, found = outcome(ask, fit), outcome(ask, copy)
        if isinstance(expected, str) or np.asarray(expected).dtype.kind in "UO":
            assert np.array_equal(found, expected)
        else:
            assert not isinstance(found, str), found
            assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=1e-5, atol=1e-9)


ESTIMATES = (
    lambda fit: [*fit.params.values(), *fit.se.values(), fit.loglik, fit.aic, fit.aicc, fit.bic, fit.edf, fit.nobs],
    lambda fit: fit.conf_int(0.9, "wald"),
    lambda fit: fit.derive(lambda p: sum(k * value for k, value in enumerate(p.values(), 1))).se,
)
PREDICTIONS = (
    lambda fit: fit.predict(NEW),
    lambda fit: fit.predict(NEW, level=0.9, method="wald"),
    lambda fit: fit.quantile(0.3, at=NEW).conf_int(method="wald"),
    lambda fit: fit.distribution(NEW).var(),
)


@EVERY
def test_a_loaded_fit_answers_as_the_fit_did(name):
    fit, copy = fitted(name), th.load(document(name))
    assert copy.to_dict() == fit.to_dict()
    assert [own for own in fit.params if own in copy.summary()] == [own for own in fit.params if own in fit.summary()]
    assert_same_answers(fit, copy, *ESTIMATES, *PREDICTIONS, lambda fit: fit.group_effects())
    assert_same_answers(fit, copy, lambda fit: fit.forecast(at=NEW[["x"]]))
    assert not MODELS[name].predicts or np.isfinite(copy.distribution(NEW).mean()).all()
    if name not in ("local_level", "arima", "structural"):
        assert_same_answers(fit, copy, lambda each: each.simulate(None if each is fit else table(), reps=2, seed=1))


@pytest.mark.parametrize("name", ["regression", "ordinal", "mixture", "vector", "arma", "logistic_mixed"])
def test_fixed_and_renamed_parameters_are_saved(name):
    held = MODELS[name].fix
    fit = th.fit(likelihood(name).renamed(prefix="a."), fixed={f"a.{held}": 0.9 * fitted(name).params[held]})
    copy = th.load(saved(fit))
    assert_same_answers(fit, copy, *ESTIMATES, *PREDICTIONS, lambda fit: fit.forecast(at=NEW[["x"]]).iloc[:, :2])
    assert copy.conf_int().loc[f"a.{held}", "method"] == "fixed"


def test_a_sum_is_saved_with_what_it_shares():
    fit = th.fit(likelihood("censored") + likelihood("truncated").renamed({"mu.x": "scale.x"}), penalty="ridge")
    copy = th.load(saved(fit))
    assert_same_answers(fit, copy, *ESTIMATES, *PREDICTIONS)
    assert "share scale.x" in copy.summary() and copy.penalised_loglik == fit.penalised_loglik


@pytest.mark.parametrize(
    "make",
    [
        lambda: fitted("zero_inflated").robust(cluster="g"),
        lambda: fitted("truncated").bias_corrected(),
        lambda: th.fit(th.NegativeBinomial(), "hits ~ x", data=table()),  # at its Poisson limit
        lambda: th.fit(th.Bernoulli(), "arm ~ x", data=table().query("arm < 'r'"), penalty="firth"),
        lambda: th.fit(th.Normal(), "line ~ I(x + 1e7) + I((x + 1e3) ** 2)", data=table()),
        lambda: th.fit(th.Normal(mu=0, sigma=1), "line", data=table()),
        lambda: th.fit(th.Mixture(th.Normal(mu=lambda x, *, a=0.0: a + 0 * x), k=2), "two", data=table()),
        lambda: th.fit(th.Mixture(th.MultivariateNormal(), k=2), ["two", "also", "x", "v"], data=table()),
        lambda: th.fit(th.Ordinal(levels=list("cab"))(eta=th.Linear("~ x", link="probit")), "label", data=table()),
        lambda: th.fit(th.Normal(), "line ~ x + C(g % 100)", data=pd.concat([table().assign(g=range(ROWS))] * 2)),
        lambda: th.maximize(lambda a, b: -((a - 1) ** 2) - (a + b) ** 2, {"a": 0, "b": 0}),
        lambda: th.compare(table()["life"], [th.Gamma, th.Weibull()]).best,
    ],
)
def test_other_fits_are_saved(make):
    fit = make()
    copy = th.load(saved(fit))
    assert copy.to_dict() == fit.to_dict() == pickle.loads(pickle.dumps(copy)).to_dict()
    assert_same_answers(fit, copy, ESTIMATES[0], *PREDICTIONS * (fit.nobs > 0))
    assert saved(copy) == saved(fit)


def test_values_given_by_row_are_not_saved_and_new_rows_bring_their_own():
    fit = th.fit(th.Normal(sigma=1234.5678 + table()["u"].to_numpy()), "line ~ x", data=table())
    stored, new = saved(fit), {"x": [0.0, 1.0], "sigma": [1.0, 2.0]}
    assert "1234." not in json.dumps(stored)
    assert_allclose(th.load(stored).predict(new, quantile=0.9), fit.predict(new, quantile=0.9))


def test_a_function_is_saved_as_it_was_in_the_fit():
    power = [1.0]
    fit = th.fit(th.Normal(mu=lambda u, *, a: a * u ** power[0]), "line", data=table())
    power[0] = 3.0
    assert_allclose(th.load(saved(pickle.loads(pickle.dumps(fit)))).predict({"u": 2.0}), 2 * fit.params["a"])


def test_a_function_of_an_array_leaves_only_the_estimates():
    x = table()["x"].to_numpy()
    fit = th.fit(th.Normal(mu=lambda *, a: a * x), "line", data=table())
    with pytest.warns(UserWarning, match="make that a column"):
        copy = th.load(saved(fit))
    assert copy.params == fit.params
    with pytest.raises(th.ModelError, match="make that a column"):
        copy.predict({"x": 1})


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.predict(),
        lambda fit: fit.simulate(),
        lambda fit: fit.distribution(),
        lambda fit: fit.likelihood,
        lambda fit: fit.residuals(),
        lambda fit: fit.check(),
        lambda fit: fit.plot(),
        lambda fit: fit.robust(),
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.conf_int(method="profile"),
        lambda fit: fit.conf_int(method="bootstrap"),
        lambda fit: fit.quantile(0.5, at={"x": 1}).bias_corrected(),
        lambda fit: th.load(document("mixture")).states(),
        lambda fit: th.lr_test(fit, fit),
        lambda fit: th.load(document("field")).predict(table()),
        lambda fit: th.load(document("local_level")).simulate(),
    ],
)
def test_what_needs_the_rows_says_so(ask):
    with pytest.raises(th.ModelError, match="needs the rows"):
        ask(th.load(document("censored")))


def test_ratios_and_the_states_of_new_rows():
    assert_same_answers(fitted("censored"), th.load(document("censored")), lambda fit: fit.ratios(method="wald"))
    for name in ("mixture", "vector_mixture", "hidden_markov"):
        asks = (lambda fit: fit.memberships(table()[:9]), lambda fit: fit.states(table()[:9]))
        assert_same_answers(fitted(name), th.load(document(name)), *asks)


def test_a_model_with_no_columns_simulates_as_many_rows_as_it_had():
    for name in ("mixture", "garch"):
        assert_allclose(th.load(document(name)).simulate(seed=3), fitted(name).simulate(seed=3))


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "stored").glob("*.json")), ids=lambda path: path.stem)
def test_format_1_opens_whole(path):
    stored, fit = json.loads(path.read_text()), th.load(path)
    assert fit.to_dict() == stored == saved(fit)
    assert dict(fit.params) == {name: float(value) for name, value in stored["params"].items()}
    assert_allclose(fit.cov, np.array(stored["cov"], float))
    assert (fit.loglik, fit.aic, fit.bic, fit.status) == tuple(
        stored[key] for key in ("loglik", "aic", "bic", "status")
    )
    assert stored["model"] in fit.summary() and f"{fit.aicc:.2f}" in th.table([fit])
    for name, ends in stored.get("intervals", {}).items():
        assert fit.conf_int().loc[name, "lower"] == float(ends["lower"])
    with pytest.raises(th.ModelError, match="format 1"):
        fit.predict({"x": 1})


def test_a_file_that_is_damaged_or_newer_is_refused(tmp_path):
    whole, path = document("regression"), tmp_path / "fit.json"
    text = json.dumps(whole)
    for content, words in [
        (text[: len(text) // 2], "damaged"),
        ("[1, 2]", "not a saved fit"),
        (json.dumps(whole | {"format": 3}), "Upgrade"),
        (json.dumps(whole | {"cov": whole["cov"][1:]}), "damaged"),
        (json.dumps(whole | {"cov_root": whole["cov_root"][1:]}), "damaged"),
        (text.replace('"Normal"', '"eval"'), "damaged"),
        (text.replace('"Normal"', '"Gamma"'), "damaged"),
        (text.replace("scale(x)", "I(np.load(x))"), "damaged"),
        *(
            (json.dumps({key: whole[key] for key in whole if key != lost}), "damaged")
            for lost in ("parts", "se", "aic")
        ),
    ]:
        path.write_text(content)
        with pytest.raises(th.DataError, match=words):
            th.load(path)


@EVERY
def test_a_file_that_lacks_any_of_what_predictions_need_is_refused(name):
    for part, own in enumerate(document(name).get("parts", ())):
        for key in own["memory"]:
            damaged = json.loads(json.dumps(document(name)))
            del damaged["parts"][part]["memory"][key]
            with pytest.raises(th.DataError, match="damaged"):
                th.load(damaged)


def test_a_saved_function_can_name_only_the_engines_operations():
    text = json.dumps(document("own_family"))
    assert '["log"' in text
    with pytest.raises(th.DataError, match="damaged"):
        th.load(json.loads(text.replace('["log"', '["external"')))


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "fit.json").write_text("earlier")
    with pytest.raises(th.ModelError, match="safe functions"):
        th.fit(th.Normal(), "line ~ I(np.nan_to_num(x))", data=table()).save(path)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_a_users_family_predicts_in_a_process_that_has_never_seen_it(tmp_path):
    fitted("own_family").save(path := tmp_path / "fit.json")
    code = "import sys, thetahat as th; print(th.load(sys.argv[1]).predict({'x': 1.0}, quantile=0.5)[0])"
    printed = subprocess.check_output([sys.executable, "-c", code, path], cwd=tmp_path)
    assert float(printed) == pytest.approx(fitted("own_family").quantile(0.5, at={"x": 1}).value)


def test_long_arrays_are_packed_and_keep_their_digits():
    rng = np.random.default_rng(0)
    level = np.arange(1200) % 120
    fit = th.fit(th.Normal(), "y ~ C(level)", {"y": rng.normal(size=1200), "level": level})
    whole = saved(fit)
    assert len(json.dumps(whole)) < 30 * fit.cov.size  # written out, its three matrices take about 85
    loaded, at = th.load(whole), {"level": [0, 7]}
    assert loaded.to_dict() == fit.to_dict()
    assert_allclose(*(each.predict(at, level=0.95, method="wald")["upper"] for each in (loaded, fit)))
    for damaged in (whole["cov"] | {"packed": "AAAA"}, whole["cov"] | {"shape": [120, 120]}):
        with pytest.raises(th.DataError, match="damaged"):
            th.load(whole | {"cov": damaged})


def test_a_model_of_many_groups_predicts_as_it_did():
    rng, group = np.random.default_rng(0), np.arange(4500) % 1500
    fit = th.fit(th.Normal(), "y ~ (1 | g)", {"y": rng.normal(rng.normal(size=1500)[group]), "g": group})
    whole = saved(fit)
    assert "packed" in whole["parts"][0]["memory"]["means of g"]["there"]
    found, wanted = (each.predict({"g": [3, 9999]}, level=0.9) for each in (th.load(whole), fit))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-7)


def test_coxs_model_with_delayed_entry_is_saved():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=50), "entry": rng.random(50), "t": 1 + rng.exponential(size=50)}
    fit = th.fit(th.Cox("~ x", entry="entry"), "t", data)
    assert_allclose(th.load(saved(fit)).predict({"x": [1]}, "hazard"), np.exp(fit.params["hazard.x"]))
