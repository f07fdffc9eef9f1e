"""The command's ratios, means and tests of terms are the library's."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.cli.main import main

TRIAL = Path(__file__).parents[1] / "inference" / "r_answers" / "trial.csv"
COMMAND = ["fit", str(TRIAL), "-f", "poisson", "--formula", "n ~ dose + x"]
ASKED = ["--ratios", "--anova", "--means", "Dose", "--at", "x=1"]


def test_the_json_holds_the_librarys_tables(capsys):
    assert main([*COMMAND, *ASKED, "--json", "--level", "0.9"]) == 0
    found, fit = json.loads(capsys.readouterr().out), th.fit(th.Poisson(), "n ~ dose + x", data=pd.read_csv(TRIAL))
    wanted = {"ratios": fit.ratios(0.9), "anova": fit.anova()}
    wanted |= {name: getattr(fit, name)("dose", {"x": 1}, level=0.9) for name in ("means", "contrasts")}
    for name, table in wanted.items():
        pd.testing.assert_frame_equal(pd.DataFrame(found[name]).set_index("name"), table, check_names=False)


def test_the_tables_are_printed(capsys):
    assert main([*COMMAND, *ASKED]) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("rate ratio", "Means by dose, at x = 1", "c - a", "Tests of terms"))


@pytest.mark.parametrize("flags", [["--means", "sex"], ["--anova", "--by", "sex"], ["--ratios", "--at", "x=1"]])
def test_what_cannot_be_answered_is_bad_input(flags):
    assert main([*COMMAND, *flags]) == 2


@pytest.fixture
def visits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, group = np.random.default_rng(0), np.arange(120) % 12
    x = rng.uniform(0, 2, 120)
    life = 1 + rng.exponential(np.exp(x))
    y = x + rng.normal(size=12)[group] + rng.normal(size=120)
    table = pd.DataFrame({"x": x, "y": y, "g": group, "site": group % 2, "t": life.clip(max=6), "died": life < 6})
    table.assign(e=rng.random(120), high=np.where(y > 1, "high", "low")).to_csv("visits.csv", index=False)
    return pd.read_csv("visits.csv")


def printed(capsys, line):
    assert main(shlex.split(line)) == 0
    return capsys.readouterr()


def test_coxs_model_is_fitted_and_saved(visits, capsys):
    line = "fit visits.csv -f Cox --formula 't ~ x' --event died --strata site --entry e --json --save m.json"
    fit = th.fit(th.Cox("~ x", strata="site", entry="e"), th.censored("t", event="died"), visits)
    assert json.loads(printed(capsys, line).out)["params"] == pytest.approx(fit.params)
    found = pd.read_csv(io.StringIO(printed(capsys, "predict m.json visits.csv --what hazard").out))
    assert found["estimate"].to_numpy() == pytest.approx(fit.predict(visits, "hazard").to_numpy())
    assert main(shlex.split("fit visits.csv -f weibull -c t --strata site")) == 2


@pytest.mark.parametrize(
    ("flags", "model"),
    [("--arma 1 0", th.ARMA(1, 0)), ("--arima 0 1 1", th.ARIMA(0, 1, 1)), ("--local-level", th.LocalLevel())],
)
def test_a_series_with_a_formula_is_saved_whole(visits, capsys, flags, model):
    assert printed(capsys, f"fit visits.csv --formula 'y ~ x' {flags} --save m.json").err == "thetahat: Wrote m.json.\n"
    found, wanted = (each.forecast(at={"x": [1]}) for each in (th.load("m.json"), th.fit(model, "y ~ x", visits)))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-5)


def test_a_quantile_of_a_mixed_model_is_that_of_the_population(visits, capsys):
    line = "fit visits.csv -f normal --formula 'y ~ x + (1 | g)' --quantile 0.9 --at x=1 --json"
    found = json.loads(printed(capsys, line).out)
    mean, slope, sigma, sd = found["params"].values()
    assert found["quantiles"][0]["estimate"] == pytest.approx(mean + slope + 1.2815516 * np.hypot(sigma, sd))


def test_the_probabilities_of_labels_in_a_mixed_model_have_intervals(visits, capsys):
    printed(capsys, "fit visits.csv -f categorical --formula 'high ~ x + (1 | g)' --save m.json")
    visits[:2].to_csv("new.csv", index=False)
    assert "low lower" in printed(capsys, "predict m.json new.csv").out
