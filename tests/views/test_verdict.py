"""What a report says in words."""

import html
import re
import shlex

import numpy as np
import pytest
from scipy import signal

import thetahat as th
from thetahat.cli.main import main
from thetahat.views import report
from thetahat.views.words import boundaries

RNG = np.random.default_rng(5)
X = RNG.uniform(0, 2, 50)
LIFE = RNG.weibull(1.5, 50) * np.exp(1 + 0.5 * X)
TWO_PEAKS = RNG.normal(np.where(RNG.random(200) < 0.4, 55, 80), 6)
TWO_RATES = RNG.poisson(np.where(RNG.random(100) < 0.5, 3, 16))
WANDERING = signal.lfilter([1], [1, -0.6], RNG.normal(size=100))


@th.family
def Rayleigh(y, *, s: th.Positive):
    return np.log(y) - 2 * np.log(s) - y**2 / (2 * s**2)


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(report, "_MOST_PLOTS", 0)  # they take most of the time


@pytest.fixture
def from_shell(tmp_path, monkeypatch):
    def from_shell(values, flags=""):
        monkeypatch.chdir(tmp_path)
        np.savetxt("values.txt", values, "%.8g")
        assert main(shlex.split(f"fit values.txt {flags} --report page.html")) == 0
        return (tmp_path / "page.html").read_text("utf-8")

    return from_shell


def opening(page):
    """Whether the verdict is marked as doubtful, and its text."""
    doubt, text = re.search(r'<section class="verdict( doubt)?">(.*?)</section>', page).groups()
    return bool(doubt), html.unescape(re.sub(r"(</?p>)+", " ", text)).strip()


def test_a_passed_check_claims_no_more_than_it_shows():
    doubtful, text = opening(th.fit(th.Weibull(), LIFE).report().html)
    assert not doubtful and text.startswith("No sign that the model is wrong") and "not show that it is right" in text


@pytest.mark.parametrize(
    "model, y, words",
    [
        (th.Normal(), LIFE**3, "The model does not describe these data"),
        (th.Normal(), WANDERING, "The rows may not be independent"),
        (Rayleigh, LIFE, "model is unchecked"),
        (th.NegativeBinomial(), [3, 4, 4, 5, 3, 5], "These counts vary no more than a Poisson's"),
        (th.StudentT(), X, "no heavier than a normal's"),
        (th.Uniform(low=0), X, "on the boundary of what the model and the data allow"),
        (th.Gamma(), TWO_PEAKS, "th.Mixture(th.Normal(), k=2)"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_verdict_does_not_flatter(model, y, words):
    doubtful, text = opening(th.fit(model, y).report().html)
    assert doubtful and words in text and not re.search(r" inf\b", text)


def test_one_skewed_peak_is_not_taken_for_two():
    doubtful, text = opening(th.fit(th.Normal(), np.random.default_rng(0).lognormal(size=200)).report().html)
    assert doubtful and "peaks" not in text


def test_a_chosen_family_is_said_to_be_chosen(from_shell):
    page = from_shell(LIFE, "--quantile 0.99")
    text, ranking = opening(page)[1], th.compare(LIFE).dropna(subset="aicc")
    close = ranking["family"][ranking["aicc"] < ranking["aicc"].min() + 2].tolist()
    assert f"{len(th.compare(LIFE))} were tried, and {close[0]} ranked first" in text
    assert len(close) > 1 and re.findall(r"[A-Z]\w+", re.search(r"first\. (.*) do", text)[1]) == close[1:]
    asked = th.fit(getattr(th, close[0])(), LIFE).quantile(0.99).value
    assert float(re.search(r"quantile 0.99 is (\S+)", text)[1]) == pytest.approx(asked, rel=1e-3)
    assert {"rstar", "behind", "quantile", "AIC"} <= set(re.findall(r"<dt>(.*?)</dt>", page))


@pytest.mark.parametrize(
    "values, flags", [(TWO_PEAKS, ""), (TWO_RATES, ""), (WANDERING, "-f normal")], ids=["peaks", "rates", "series"]
)
def test_advice_from_the_shell_is_in_flags_that_help(from_shell, capsys, values, flags):
    page = from_shell(values, flags)
    assert not re.search(r"\b(th|fit)\.\w+", page + capsys.readouterr().out)
    advised = re.search(r"(?:Try|use) (--.*?)(?:\.| or)", opening(page)[1])[1]
    assert not opening(from_shell(values, advised))[0]


def test_only_the_terms_in_use_are_explained():
    terms = re.findall(r"<dt>(.*?)</dt>", th.fit(th.Normal(), X).robust().report().html)
    assert "t" in terms and not {"rstar", "behind"} & set(terms)


def test_a_model_of_vectors_has_a_report():
    assert "Estimates" in th.fit(th.MultivariateNormal(), np.column_stack([X, LIFE])).report().html


def test_a_straight_smooth_is_an_ordinary_result():
    x = np.linspace(0, 1, 60)
    fit = th.fit(th.Normal(), "y ~ s(x)", {"x": x, "y": 2 * x + np.resize([-0.1, 0.1], 60)})
    assert fit.at_boundary == ("mu.sd.s(x)",) and boundaries(fit._fitted) == []
    assert "boundary" not in fit.summary() and "s(x) is a straight line" in fit.summary()


def test_fixing_an_effect_at_zero_removes_its_correlation():
    rng, group = np.random.default_rng(0), np.arange(80) % 10
    data = {"x": rng.normal(size=80), "g": group, "y": rng.normal(2 * rng.normal(size=10)[group])}
    held = th.fit(th.Normal(), "y ~ (x | g)", data, fixed={"mu.sd.g.x": 0})
    assert held.status == "converged" and held.aic == pytest.approx(th.fit(th.Normal(), "y ~ (1 | g)", data).aic)
