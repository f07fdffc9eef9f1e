"""Bad values and bad specifications are refused with the cause; unusual but sound input is read correctly."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import thetahat as th

Y = [1.0, 2.0, 4.0, 7.0]
DATA = {"y": Y, "age": [30, 41, 52, 45], "city": ["a", "b", "a", "b"]}

BAD_DATA = {
    "empty": (lambda: th.fit(th.Normal(), []), "no |empty"),
    "all missing": (lambda: th.fit(th.Normal(), [np.nan, None]), "missing"),
    "infinite": (lambda: th.fit(th.Normal(), [1, np.inf, 2]), "inf"),
    "text": (lambda: th.fit(th.Normal(), [1, "two", 3]), "two"),
    "a text column": (lambda: th.fit(th.Normal(), "city", data=DATA), "city"),
    "complex": (lambda: th.fit(th.Normal(), np.array([1j, 2, 3])), "complex|real"),
    "dates": (lambda: th.fit(th.Normal(), np.array(["2020-01-01", "2021-01-01"], "M8[D]")), "date"),
    "ragged": (lambda: th.fit(th.Normal(), [[1, 2], [3]]), "."),
    "a matrix": (lambda: th.fit(th.Normal(), np.ones((4, 2))), "shape|column"),
    "negative": (lambda: th.fit(th.Gamma(), [1, -2.5, 3]), "-2.5"),
    "zero": (lambda: th.fit(th.LogNormal(), [1, 0, 3]), "row 1"),
    "a fraction of a count": (lambda: th.fit(th.Poisson(), [1, 2.5]), "whole"),
    "more than n": (lambda: th.fit(th.Binomial(n=3), [1, 4]), "4"),
    "geometric zero": (lambda: th.fit(th.Geometric(), [0, 2]), "1"),
    "three labels": (lambda: th.fit(th.Bernoulli(), ["a", "b", "c"]), "two|3|three"),
    "lengths": (lambda: th.fit(th.Normal(sigma=[1, 2]), Y), "4"),
    "lengths of columns": (lambda: th.fit(th.Normal(), "y ~ x", data={"y": Y, "x": [1, 2]}), "2"),
    "lengths of weights": (lambda: th.fit(th.Normal(), Y, weights=[1, 2]), "weights"),
    "negative weights": (lambda: th.fit(th.Normal(), Y, weights=[1, -1, 1, 1]), "weights"),
    "infinite weights": (lambda: th.fit(th.Normal(), Y, weights=[1, np.inf, 1, 1]), "weights"),
    "zero weights": (lambda: th.fit(th.Normal(), Y, weights=[0] * 4), "weight"),
    "fractional weights": (lambda: th.fit(th.Normal(), Y, weights=[1, 0.5, 1, 1]), "sampling_weights"),
    "a negative spread": (lambda: th.fit(th.Normal(sigma=[1, -1, 1, 1]), Y), "sigma"),
    "event codes": (lambda: th.fit(th.Weibull(), th.censored(Y, event=[1, 2, 1, 2])), "event"),
    "event words": (lambda: th.fit(th.Weibull(), th.censored(Y, event=["dead", "alive"] * 2)), "event"),
    "reversed ends": (lambda: th.fit(th.Normal(), th.censored(lower=[1, 5], upper=[2, 4])), "lower"),
    "an impossible interval": (lambda: th.fit(th.Gamma(), th.censored(lower=[1, 2, -3], upper=[1, 2, -1])), "row 2"),
    "below the truncation": (lambda: th.fit(th.Truncated(th.Normal(), low=1.5), Y), "row 0"),
    "an infinite covariate": (lambda: th.fit(th.Normal(), "y ~ x", data={"y": Y, "x": [1, np.inf, 2, 3]}), "x"),
    "log of zero": (lambda: th.fit(th.Normal(), "y ~ log(x)", data={"y": Y, "x": [1, 0, 2, 3]}), "log"),
    "log of a negative": (lambda: th.fit(th.Normal(), "y ~ log(x)", data={"y": Y, "x": [1, -1, 2, 3]}), "log"),
}
BAD_MODELS = {
    "a misspelt parameter": (lambda: th.Normal(sigm=1), "sigma"),
    "a positional parameter": (lambda: th.Normal(0, 1), "by name"),
    "outside the domain": (lambda: th.Gamma(shape=-1), "positive"),
    "no trials": (lambda: th.fit(th.Binomial(), [1, 2]), "n"),
    "not a family": (lambda: th.fit("normal", Y), "th.Normal"),
    "arguments swapped": (lambda: th.fit(Y, th.Normal()), "family"),
    "no response": (lambda: th.fit(th.Normal()), "."),
    "no table": (lambda: th.fit(th.Normal(), "y"), "data="),
    "a misspelt start": (lambda: th.fit(th.Normal(), Y, start={"sigm": 1}), "sigma"),
    "a start outside the domain": (lambda: th.fit(th.Normal(), Y, start={"sigma": -1}), "sigma"),
    "a misspelt link": (lambda: th.Linear("~ x", link="logitt"), "logit"),
    "a misspelt penalty": (lambda: th.fit(th.Normal(), "y ~ age", data=DATA, penalty="frith"), "firth"),
    "a misspelt prior": (lambda: th.fit(th.Poisson(), Y, penalty={"rat": th.Exponential(rate=1)}), "rate"),
    "a broken formula": (lambda: th.fit(th.Normal(), "y ~ age +* (", data=DATA), "formula"),
    "the main parameter twice": (lambda: th.fit(th.Normal(mu=3), "y ~ age", data=DATA), "mu"),
    "an incomplete distribution": (lambda: th.Normal(mu=0).cdf(1), "sigma"),
    "reversed limits": (lambda: th.Truncated(th.Normal(), low=2, high=1), "low"),
    "mixed censoring forms": (lambda: th.censored(Y, lower=Y), "mix"),
}


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data(case):
    with pytest.raises(th.DataError, match=BAD_DATA[case][1]):
        BAD_DATA[case][0]()


@pytest.mark.parametrize("case", BAD_MODELS)
def test_bad_models(case):
    with pytest.raises(th.ModelError, match=BAD_MODELS[case][1]):
        BAD_MODELS[case][0]()


@pytest.mark.parametrize(
    "model, y", [(th.Normal(), "agee"), (th.Normal(), "y ~ agee"), (th.Normal(mu=lambda agee, *, b: b * agee), "y")]
)
def test_a_misspelt_column_gets_the_nearest_name(model, y):
    with pytest.raises((th.DataError, th.ModelError), match="'age'"):
        th.fit(model, y, data=DATA)


SAME_VALUES = {
    "tuple": tuple(Y),
    "int8": np.array(Y, np.int8),
    "uint64": np.array(Y, np.uint64),
    "float16": np.array(Y, np.float16),
    "long double": np.array(Y, np.longdouble),
    "big-endian": np.array(Y, ">f8"),
    "strided": np.repeat(Y, 2)[::2],
    "reversed": np.array(Y)[::-1],
    "unaligned": np.frombuffer(b"\0" + np.array(Y).tobytes(), offset=1),
    "one column": np.array(Y)[:, None],
    "objects": np.array([1, 2.0, Decimal(4), 7, None], object),
    "masked": np.ma.masked_equal([*Y, -999], -999),
    "nullable": pd.Series([1, 2, 4, 7, None], dtype="Int64", index=[9, 3, 1, 0, 5]),
    "polars": pl.Series([*Y, None]),
}


@pytest.mark.parametrize("case", SAME_VALUES)
def test_unusual_containers(case):
    fit = th.fit(th.Normal(), SAME_VALUES[case])
    assert (fit.nobs, *fit.params.values()) == pytest.approx((4, np.mean(Y), np.std(Y)))


@pytest.mark.parametrize("unit", [1e-300, 1e-160, 1e160, 1e300])
@pytest.mark.parametrize("family", [th.Normal, th.Gamma, th.Weibull])
def test_the_ends_of_the_floats_are_fitted_or_refused(family, unit):
    try:
        loglik = th.fit(family(), np.array(Y) * unit).loglik
    except th.DataError as error:
        assert "unit" in str(error) or "scale" in str(error)
    else:
        assert loglik == pytest.approx(th.fit(family(), Y).loglik - 4 * np.log(unit))
