"""Ratios, means, contrasts, tests of terms and curves, against R's for the data of r_answers/make.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th

FOLDER = Path(__file__).parent / "r_answers"
DATA, R = pd.read_csv(FOLDER / "trial.csv"), json.loads((FOLDER / "answers.json").read_text())


def fitted(family, formula):
    return th.fit(family(), formula, data=DATA)


def weibull():
    return th.fit(th.Weibull(scale="~ dose + x"), th.censored("t", event="e"), data=DATA)


def assert_columns(table, wanted, **tolerance):
    for name in wanted.keys() - {"label", "term"}:
        assert_allclose(table[name], wanted[name], err_msg=name, **tolerance)


def test_means_and_contrasts_of_an_unbalanced_linear_model():
    fit = fitted(th.Normal, "y ~ dose + sex + x")
    assert_columns(fit.means("dose"), R["means"], atol=1e-5)
    for table, wanted in [(fit.contrasts("dose"), R["pairs"]), (fit.contrasts("dose", against="a"), R["control"])]:
        assert list(table.index) == wanted["label"]
        assert_columns(table, wanted, atol=0.004)  # both find the multivariate t by simulation


def test_means_of_counts():
    fit, at = fitted(th.Poisson, "n ~ dose + sex + x"), {"x": 1, "sex": "m"}
    assert_columns(fit.means("dose"), R["rates"], rtol=1e-5)
    assert_columns(fit.means("dose", at=at), R["held"], rtol=1e-5)
    assert_columns(fit.contrasts("dose", at=at), R["held_pairs"], rtol=1e-5)


@pytest.mark.parametrize(
    "fit, prefix, key",
    [
        (lambda: fitted(th.Normal, "y ~ dose + sex + x"), "mu", "linear_terms"),
        (lambda: fitted(th.Poisson, "n ~ dose * sex + x"), "rate", "count_terms"),
        (weibull, "scale", "life_terms"),
    ],
)
def test_terms_are_those_of_drop1(fit, prefix, key):
    """R's p-values make no allowance for a small sample."""
    table = fit().anova().loc[[f"{prefix}.{term}" for term in R[key]["term"]]]
    plain = table["pvalue"].mask(table["reference"].str.contains("Skovgaard"), stats.chi2.sf(table.statistic, table.df))
    assert_columns(table.assign(pvalue=plain), R[key], rtol=1e-5)


def test_a_main_effect_is_tested_without_its_interaction():
    table = fitted(th.Poisson, "n ~ sex * dose + x").anova()
    assert_allclose(table.loc[["rate.dose", "rate.sex"], "pvalue"], R["main_effects"]["pvalue"][:2], rtol=1e-5)


def test_ratios():
    table = fitted(th.Poisson, "n ~ dose + sex + x").ratios(method="profile")
    assert_columns(table, R["rate_ratios"], rtol=2e-4)
    for table, kind in [(weibull().ratios(), "time"), (weibull().ratios(hazard=True), "hazard")]:
        assert_allclose(table["estimate"], R[f"{kind}_ratios"], rtol=1e-6)
        assert set(table["kind"]) == {f"{kind} ratio"}


def test_curves_at_survregs_quantiles():
    """At a quantile, the error of the survival function is that of the quantile times the density."""
    times, errors, densities = (np.array(R["curve"][key]) for key in ("time", "time_se", "density"))
    at, left = {"dose": "c", "x": 0.5}, np.array([0.9, 0.5, 0.1])
    assert_columns(weibull().survival(times, at=at), {"estimate": left, "se": errors * densities}, rtol=1e-5)
    assert_allclose(weibull().hazard(times, at=at)["estimate"], densities / left, rtol=1e-5)


def test_coxs_curve_with_ties_and_strata():
    fit = th.fit(th.Cox("~ dose + x", strata="sex"), th.censored(np.ceil(DATA["t"]), event="e"), data=DATA)
    curves = fit.survival([0, 3, 10.5, 21, 23], at={"dose": "c", "x": [0, 0.5], "sex": ["f", "m"]}).loc[1]
    assert_columns(curves.iloc[1:4], R["cox"], rtol=1e-5)
    assert list(curves.iloc[0, :4]) == [1, 0, 1, 1] and curves.iloc[4, :4].isna().all()
    assert_columns(fit.anova(), R["cox_terms"], rtol=1e-5)
