"""What a fit says of the groups that it saw, against the joint normal distribution written out in full."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import thetahat as th
from thetahat.model import posterior


def ratings(rng, rows=150):
    a, b, x = rng.integers(24, size=rows), rng.integers(5, size=rows), rng.normal(size=rows)
    y = x * (1 + rng.normal(size=24)[a]) + sum(rng.normal(size=24)[each] for each in (a, a // 4, b))
    return pd.DataFrame({"a": a, "c": a // 4, "b": b, "x": x, "y": rng.normal(y, 0.3)})


@pytest.mark.parametrize("most", [0, 10**6])
def test_crossed_and_nested_groups_covary_in_a_prediction(most, monkeypatch, tmp_path):
    data = ratings(np.random.default_rng(0))
    fit = th.fit(th.Normal(), "y ~ x + (x | a) + (1 | c) + (1 | b)", data)
    at = pd.DataFrame({"a": [0, 7, 23, 99], "c": [0, 1, 2, 3], "b": [4, 2, 99, 0], "x": [0.5, -1, 2, 1]})

    def columns(rows):
        own = [np.equal.outer(rows[name].to_numpy(), [*range(24), 99]) for name in "aacb"]
        return np.hstack([own[0], own[1] * rows[["x"]].to_numpy(), *own[2:]])

    p = fit.params
    sds, r = np.array([p["mu.sd.a.Intercept"], p["mu.sd.a.x"]]), p["mu.corr.a.Intercept.x"]
    blocks = np.outer(sds, sds) * [[1, r], [r, 1]], p["mu.sd.c.Intercept"] ** 2, p["mu.sd.b.Intercept"] ** 2
    prior, z, new = np.kron(linalg.block_diag(*blocks), np.eye(25)), columns(data), columns(at)
    given = prior - prior @ z.T @ np.linalg.solve(z @ prior @ z.T + p["sigma"] ** 2 * np.eye(len(z)), z @ prior)
    monkeypatch.setattr(posterior, "_MOST_FOLLOWED", most)
    fit.save(tmp_path / "fit.json")
    for each in fit, th.load(tmp_path / "fit.json"):
        np.testing.assert_allclose(each.distribution(at).var(), (new @ given * new).sum(1) + p["sigma"] ** 2)


def test_a_smooth_and_the_groups_that_it_runs_through_share_their_doubt(tmp_path):
    """Each group's own rows fix its mean, however that is split between the curve and the group."""
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(30), 100)
    data = pd.DataFrame({"g": g, "x": g / 29, "y": rng.normal(2 * np.sin(g / 3) + rng.normal(0, 0.5, 30)[g], 0.5)})
    fit = th.fit(th.Normal(), "y ~ s(x) + (1 | g)", data)
    fit.save(tmp_path / "fit.json")
    for each in fit, th.load(tmp_path / "fit.json"):
        means, values = (each.predict(data[::700], interval=kind) for kind in ("confidence", "prediction"))
        np.testing.assert_allclose(means.upper - means.lower, 2 * 1.96 * 0.05, rtol=0.04)
        np.testing.assert_allclose(values.upper - values.lower, 2 * 1.96 * fit.params["sigma"] * 1.005, rtol=0.005)
