"""th.Curve, against the same model written as one function and against direct integration."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import thetahat as th


def response(dose, *, top, half: th.Positive):
    return top * dose / (half + dose)


def test_formulas_are_the_same_function_with_columns():
    rng = np.random.default_rng(0)
    dose, new = np.tile([10.0, 30, 100, 300, 1000], 8), np.repeat([0, 1], 20)
    data = {"dose": dose, "new": new, "y": rng.normal(response(dose, top=50 + 20 * new, half=80 * 2.0**new), 2)}
    fit = th.fit(th.Normal(mu=th.Curve(response, top="~ new", half="~ new")), "y", data)

    def written_out(dose, new, *, a=50.0, b=20.0, c=4.0, d=0.5):
        return response(dose, top=a + b * new, half=np.exp(c + d * new))

    other = th.fit(th.Normal(mu=written_out), "y", data)
    assert list(fit.params) == ["top.Intercept", "top.new", "half.Intercept", "half.new", "sigma"]
    assert list(fit.params.values()) == approx(list(other.params.values()), rel=1e-5)
    assert list(fit.se.values()) == approx(list(other.se.values()), rel=1e-4)
    known = th.fit(th.Normal(mu=th.Curve(response, top=50, half=th.Param("ed50"))), "y", data)
    assert list(known.params) == ["ed50", "sigma"]


def oral(time, *, out: th.Positive, into: th.Positive, clearance: th.Positive):
    return out * into * (np.exp(-out * time) - np.exp(-into * time)) / (clearance * (into - out))


@pytest.mark.parametrize("varying", ["out", "into"])
def test_the_rate_with_effects_is_the_one_that_varies(varying, tmp_path):
    """Without effects the two rates can change places, so only the effects tell them apart."""
    rng, time, patient = np.random.default_rng(0), np.tile([0.3, 0.6, 1, 2, 4, 8, 16], 12), np.arange(84) // 7
    y = rng.normal(oral(time, out=0.1, into=1.5 * np.exp(rng.normal(0, 0.6, 12))[patient], clearance=0.01), 0.4)
    data = {"time": time, "patient": patient, "y": y}
    fit = th.fit(th.Normal(mu=th.Curve(oral, **{varying: "~ (1 | patient)"})), "y", data)
    t, (steady,), u = fit.params, {"out", "into"} - {varying}, np.linspace(-6, 6, 601)[:, None]
    assert t[steady] == approx(0.1, rel=0.2)
    rates = np.exp(t[f"{varying}.Intercept"] + t[f"{varying}.sd.patient.Intercept"] * u)
    rows = stats.norm.logpdf(y, oral(time, out=t[steady], into=rates, clearance=t["clearance"]), t["sigma"])
    by_patient = rows.reshape(-1, 12, 7).sum(2) + stats.norm.logpdf(u) + np.log(0.02)
    assert fit.loglik == approx(special.logsumexp(by_patient, axis=0).sum(), abs=1e-4)
    fit.save(tmp_path / "fit.json")
    assert list(th.load(tmp_path / "fit.json").predict(data)) == approx(list(fit.predict()))


@pytest.mark.parametrize("given", [{"tip": "~ 1"}, {"half": -1}, {"top": [1, 2]}])
def test_mistakes_are_refused(given):
    with pytest.raises(th.ModelError):
        th.fit(th.Normal(mu=th.Curve(response, **given)), "y", {"dose": [1.0, 2, 3], "y": [1.0, 2, 2]})


def test_a_break_that_rests_on_a_row_is_the_best_of_the_linear_models():
    def stick(x, *, level, before, change, knot):
        return level + before * x + change * np.maximum(x - knot, 0)

    rng, x, child = np.random.default_rng(7), np.tile(np.arange(10.0), 12), np.arange(120) // 10
    y = stick(x, level=rng.normal(0, 2, 12)[child], before=1, change=-1.5, knot=5) + rng.normal(0, 0.7, 120)
    fit = th.fit(th.Normal(mu=th.Curve(stick, level="~ (1 | child)")), "y", data := {"x": x, "child": child, "y": y})
    linear = [f"y ~ x + np.maximum(x - {knot}, 0) + (1 | child)" for knot in (4.9, 5, 5.1)]
    assert fit.loglik == approx(max(th.fit(th.Normal(), formula, data).loglik for formula in linear))
