"""Every kind of model has a figure that opens with its subject, and a report whose code gives its estimates."""

import html
import re

import every_model
import matplotlib
import numpy as np
import pytest
from every_model import MODELS, fitted, table
from matplotlib import pyplot
from scipy import stats

import thetahat as th
from thetahat.inference.checking import check
from thetahat.views import checked, report
from thetahat.views.plots import likelihood

matplotlib.use("agg")
OPENING = {
    "Data and fit": "labels edge from_scipy shares",
    "Survival": "censored cox",
    "Components": "mixture extended yields vector_mixture",
    "Series": "arma garch local_level arima structural heavy_garch step_family recursion",
    "Series and states": "hidden_markov",
    "Likelihood surface": "own_vector",
    "Profile likelihood": "matched",
    "Q\N{EN DASH}Q plot of residuals": "field",
}
# What the code's undefined names stand for.
FUNCTIONS = {
    "curve": {"mu_function": MODELS["curve"].model.given["mu"]},
    "spread_by_mean": {"sigma_function": MODELS["spread_by_mean"].model.given["sigma"]},
    "yields": {"yields_function": MODELS["yields"].model.given["yield[1]"]},
    "random_curve": {"values_function": MODELS["random_curve"].model.given["mu"].function},
}


@pytest.fixture(autouse=True)
def few_refits(monkeypatch):
    monkeypatch.setattr(likelihood, "_MUCH_WORK", 0)
    monkeypatch.setattr(checked, "check", lambda own, _, seed: check(own, 2, seed))
    monkeypatch.setattr(report, "_MOST_PLOTS", 1)  # the figure has those that follow
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", MODELS)
def test_the_figure_and_the_report(name):
    panels = fitted(name).plot().axes
    titles = [ax.get_title("left") for ax in panels]
    assert all(ax.has_data() for ax in panels)
    assert titles[0] == next((title for title, names in OPENING.items() if name in names.split()), "Fitted effect")
    page = fitted(name).report().html
    assert f'alt="{titles[0]}: ' in page
    code = html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.DOTALL)[1])
    names = vars(every_model) | {"data": table(), "stats": stats} | FUNCTIONS.get(name, {})
    exec(code.removesuffix('fit.report("report.html")'), names)
    again = names["fit"]
    assert isinstance(again, th.Fit) and list(again.params) == list(fitted(name).params)
    np.testing.assert_allclose(list(again.params.values()), list(fitted(name).params.values()), rtol=1e-6, atol=1e-9)
