"""The command's ratios, means and tests of terms are the library's."""

import json
from pathlib import Path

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
