"""A report shows the call that was made, and lists no rows."""

import base64
import html
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.views.recipe import recipe

RNG = np.random.default_rng(5)
X = RNG.uniform(0, 2, 40).round(6)
LIFE = (10 + RNG.weibull(1.5, 40) * np.exp(1 + 0.5 * X)).round(6)
DATA = {"x": X, "life": LIFE, "died": LIFE < 16, "w": RNG.integers(1, 4, 40), "gaps": np.where(X < 0.2, np.nan, LIFE)}
DATA |= {"grade": RNG.choice(["low", "it's", "high"], 40)}


def line(x, *, a, b):
    return a + b * x


@th.family(support=(0, np.inf))
def Rayleigh(y, *, scale: th.Positive):
    return np.log(y / scale**2) - 0.5 * (y / scale) ** 2


NAMES = {"data": DATA, "data1": DATA, "data2": DATA, "y": LIFE, "sigma": 1 + X, "cluster": DATA["w"], "time": LIFE}
NAMES |= {"th": th, "stats": stats, "line": line, "Rayleigh": Rayleigh, "mu_function": lambda x, *, a: a * x}


@pytest.mark.parametrize(
    "call",
    [
        "th.fit(th.Normal(sigma=1.23456789), 'life ~ x + grade', data=data, weights='w')",
        "th.fit(th.Normal(sigma=sigma), y, start={'mu': 3}, seed=4).robust(cluster=cluster)",
        "th.fit(th.ARMA(1, 0), 'gaps ~ x', data=data)",
        "th.fit(th.Cox('~ x', strata=['w', 'grade']), th.censored('life', event='died'), data=data)",
        "th.fit(th.Truncated(th.Weibull(), low=10.000001), th.censored(time, event='died'), data=data)",
        "th.fit(th.Gamma(shape=th.Param(name='k', low=1)), th.censored(lower='gaps', upper='life'), data=data)",
        "th.fit(th.Ordinal(levels=['low', \"it's\", 'high']), 'grade ~ x', data=data)",
        "th.fit(th.Bernoulli(p=th.Linear(formula='~ x', link='probit')), 'died', data=data, penalty='firth')",
        "th.fit(th.Normal(), 'life ~ x', data=data, penalty=th.Ridge(strength=0.1234567)).robust(lags=2)",
        "th.fit(th.Normal(), y, penalty={'mu': th.Normal(mu=12, sigma=1)})",
        "th.fit(th.Exponential(), 'life', data=data).bias_corrected(seed=0)",
        "th.fit(th.Normal(mu=line), 'life', data=data, sampling_weights='w')",
        "th.fit(Rayleigh(scale='~ x'), 'life', data=data)",
        "th.fit(th.from_scipy(stats.rayleigh, loc=0), y)",
        "th.fit(th.Mixture(th.Normal(sigma=2), k=2, weight=[0.25, 0.75])(**{'mu[1]': 11}), y)",
        "th.fit(th.MultivariateNormal(), ['x', 'life'], data=data)",
        "th.fit(th.Likelihood(th.Normal(), 'x', data=data1) + th.Likelihood(th.Normal(mu=13), 'life', data=data2))",
    ],
)
def test_the_call_is_the_one_that_was_made(call):
    assert f"\nfit = {call}\n" in recipe(eval(call, NAMES)._fitted)


def test_what_has_no_name_gets_one():
    prior = th.fit(th.Normal(sigma=2), [1, 2]).distribution()
    fit = th.fit(th.Normal(mu=lambda x, *, a: a * x), list(LIFE), DATA, penalty={"a": prior})
    names = dict(NAMES)
    exec(recipe(fit._fitted).removesuffix('fit.report("report.html")'), names)
    assert names["fit"].params == fit.params


def text_of(page):
    pictures = [base64.b64decode(each).decode() for each in re.findall(r"base64,([^\"]+)", page)]
    return html.unescape(page + " ".join(re.sub(r"<[^>]*>", " ", each) for each in pictures))


@pytest.mark.parametrize(
    "model, y",
    [
        (th.Normal(sigma=list(LIFE)), list(LIFE)),
        (th.Truncated(th.Weibull(), low=tuple(X)), th.censored(list(LIFE), event=DATA["died"])),
        (th.Normal(mu=lambda *, a: a * X), "life"),
    ],
)
def test_no_row_is_listed(model, y):
    text = text_of(th.fit(model, y, DATA).report().html)
    assert "Estimates" in text and not [value for value in (*LIFE, *X) if str(value) in text]


def test_the_report_of_a_command_shows_it_with_its_file(tmp_path):
    (tmp_path / "lives.csv").write_text("life\n" + "\n".join(map(str, LIFE)))
    typed = "thetahat fit lives.csv --family weibull --fix shape=4 --report page.html"
    subprocess.run([sys.executable, "-m", *typed.split()], cwd=tmp_path, check=True, capture_output=True)
    page = (tmp_path / "page.html").read_text()
    assert re.findall(r"<pre[^>]*>(.*?)</pre>", page, re.DOTALL) == [typed]
    assert not [value for value in LIFE if str(value) in text_of(page)]
