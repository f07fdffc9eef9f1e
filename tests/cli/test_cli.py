"""The command, as a user runs it."""

import csv
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import thetahat as th
from thetahat.cli.arguments import build_parser
from thetahat.cli.main import main
from thetahat.families.family import REGISTRY

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "samples"
BEARINGS = pd.read_csv(SAMPLES / "bearings.csv")
RAIN = np.loadtxt(SAMPLES / "rain.txt")
LIVES = "fit bearings.csv --column hours --event failed --family weibull"


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a copy of the samples."""
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(line, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            code = main(shlex.split(line, comments=True))
        except SystemExit as stop:
            code = stop.code
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def document(run):
    def document(line, **options):
        result = run(f"{line} --json", **options)
        assert result.code == 0, result.err
        return json.loads(result.out, parse_constant=pytest.fail)

    return document


def process(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(Path(th.__file__).parents[1])}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment, **options)


def test_demo_runs_anywhere(tmp_path):
    result = process("-m", "thetahat", "demo", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"mu +919\.[34]", result.stdout) and re.search(r"mu.after +-247\.8", result.stdout)


def test_a_plain_fit_loads_nothing_slow():
    code = "import sys; from thetahat.cli.main import main; main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    result = process("-c", code, *LIVES.split(), "--quantile", "0.1", cwd=SAMPLES)
    assert "quantile 0.1" in result.stdout
    assert not {"pandas", "matplotlib", "scipy.stats", "openpyxl", "formulaic"} & set(result.stderr.split())


def test_version_help_and_families(run):
    assert run("--version").out == f"thetahat {th.__version__}\n"
    assert "explore" in run("").out
    listed = run("families").out
    assert all(f"  {name}(" in listed for name in REGISTRY)


def test_estimates_agree_with_scipy(document):
    shape, _, scale = stats.gamma.fit(RAIN, floc=0)
    found = document("fit rain.txt --family GAMMA")
    assert found["params"] == approx({"shape": shape, "scale": scale}, rel=1e-6)
    assert found.items() >= th.fit(th.Gamma(), RAIN).to_dict().items()


def test_standard_input(document):
    found = document("fit - -f normal --fix SIGMA=2 --level 0.9 --quantile 0.5", stdin=b"29 31 32 34 34")
    half = stats.norm.ppf(0.95) * 2 / 5**0.5
    assert found["params"] == approx({"mu": 32})
    for interval in (found["intervals"]["mu"], found["quantiles"][0]):
        assert (interval["lower"], interval["upper"]) == approx((32 - half, 32 + half))


CENSORED = th.censored("hours", event="failed")


@pytest.mark.parametrize(
    "flags, model, y, weights",
    [
        ("-c HOURS --event Failed -f weibull", th.Weibull(), CENSORED, None),
        (
            "--formula 'hours ~ load + site' --event failed -f weibull",
            th.Weibull(scale="~ load + site"),
            CENSORED,
            None,
        ),
        ("--formula 'log(hours) ~ C(load)' -f normal", th.Normal(), "log(hours) ~ C(load)", None),
        ("--formula 'hours ~ .' -f log-normal", th.LogNormal(), "hours ~ .", None),
        ("-c hours -f normal --fix 'sigma=~ load'", th.Normal(sigma="~ load"), "hours", None),
        ("-c hours -f normal --fix sigma=load", th.Normal(sigma="load"), "hours", None),
        ("-c hours -f gamma --weights load", th.Gamma(), "hours", "load"),
        ("-c hours -f weibull --entry load", th.Truncated(th.Weibull(), low="load"), "hours", None),
        ("--lower load --upper hours -f exponential", th.Exponential(), th.censored(lower="load", upper="hours"), None),
        (
            "--formula 'site ~ load' -f ordinal --levels South North Zürich",
            th.Ordinal(levels=["South", "North", "Zürich"]),
            "site ~ load",
            None,
        ),
        ("-c hours --components 2 --fix sigma=400", th.Mixture(th.Normal(sigma=400), k=2), "hours", None),
        ("-c hours --components 2 --fix 'mu[1]=600'", th.Mixture(th.Normal(), k=2)(**{"mu[1]": 600}), "hours", None),
        ("-c load -f poisson --states 2", th.HiddenMarkov(th.Poisson(), k=2), "load", None),
        ("--formula 'hours ~ load' --arma 1 0", th.ARMA(1, 0), "hours ~ load", None),
        ("-c hours --garch 1 0", th.GARCH(1, 0), "hours", None),
        (
            "-c hours --garch 1 0 -f logistic --asymmetric",
            th.GARCH(1, 0, errors=th.Logistic, asymmetric=True),
            "hours",
            None,
        ),
        (
            "--formula 'hours ~ load' --arima 1 0 0 --seasonal 0 1 0 4",
            th.ARIMA(1, seasonal=(0, 1, 0, 4)),
            "hours ~ load",
            None,
        ),
        ("-c hours --structural --slope --season 3", th.Structural(slope=True, season=3), "hours", None),
        ("-c hours --local-level", th.LocalLevel(), "hours", None),
        ("-c hours --group load", th.Mixed(th.Normal(), group="load"), "hours", None),
        ("--formula 'hours ~ s(load) + (1 | site)' -f normal", th.Normal(), "hours ~ s(load) + (1 | site)", None),
        ("-c site -f categorical", th.Categorical(), "site", None),
        ("-c failed -f binomial --fix n=load --zero-inflated", th.ZeroInflated(th.Binomial(n="load")), "failed", None),
        ("-c hours,load -f multivariatenormal", th.MultivariateNormal(), ["hours", "load"], None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_flags_give_the_fit_that_python_gives(document, flags, model, y, weights):
    expected = th.fit(model, y, BEARINGS, weights=weights)
    found = document(f"fit bearings.csv {flags}")
    assert (found["loglik"], found["nobs"]) == approx((expected.loglik, expected.nobs), rel=1e-9)
    assert len(found["params"]) == len(expected.params)


def test_empty_ends_are_open(document):
    found = document("fit - -f exponential --lower a --upper b", stdin=b"a,b\n1,1\n2,\n3,3\nNA,NA\n")
    assert (found["params"]["rate"], found["nobs"]) == approx((2 / 6, 3))


LAB = b"id,y,seen\n1,<3,1\n2,4,1\n3,>=7,0\n4,5,0\n5,>6,0\n6,<=2,1\n7,3,1\n8,NA,1\n"


@pytest.mark.parametrize(
    "flags, model, lower, upper",
    [
        ("-f normal", th.Normal(), [-np.inf, 4, 7, 5, 6, -np.inf, 3], [3, 4, np.inf, 5, np.inf, 2, 3]),
        ("-f poisson", th.Poisson(), [-np.inf, 4, 6, 5, 6, -np.inf, 3], [2, 4, np.inf, 5, np.inf, 2, 3]),
        ("-f gamma --event seen", th.Gamma(), [-np.inf, 4, 7, 5, 6, -np.inf, 3], [3, 4, np.inf, np.inf, np.inf, 2, 3]),
    ],
)
def test_limits_are_censored_values(document, flags, model, lower, upper):
    expected = th.fit(model, th.censored(lower=lower, upper=upper))
    assert document(f"fit - -c y {flags}", stdin=LAB)["params"] == approx(dict(expected.params))


def test_a_start_reaches_the_search(document):
    expected = document("fit rain.txt -f gamma")["params"]
    assert document("fit rain.txt -f gamma --start shape=9 --start scale=1")["params"] == approx(expected)


def test_quantiles_at_covariates(document):
    found = document(f"{LIVES} --formula '~ load + site' --quantile 0.1 0.5 --at LOAD=15 --at site=Zürich")
    shape, intercept, slope, _, zurich = found["params"].values()
    expected = stats.weibull_min.ppf([0.1, 0.5], shape, scale=np.exp(intercept + 15 * slope + zurich))
    assert [each["estimate"] for each in found["quantiles"]] == approx(expected)


def test_without_a_family_the_best_is_reported_and_checked(run, document):
    values = "\n".join(map(str, stats.lognorm.ppf((np.arange(400) + 0.5) / 400, 1.5))).encode()
    found = document("fit -", stdin=values)
    assert found["model"] == "LogNormal()" and found["ranking"][0]["family"] == "LogNormal"
    assert found["check"]["pvalue"] > 0.05
    counts = run("fit bearings.csv --formula 'load ~ hours'")
    assert "--continuous" in counts.err and "Poisson(rate='~ hours')" in counts.out


def test_json_is_strict_on_a_boundary(document):
    found = document("fit - -f studentt", stdin=b"1 2 3 4 5 6 7 8 9 10")
    assert (found["params"]["df"], found["se"]["df"], found["intervals"]["df"]["upper"]) == ("inf", None, "inf")


def test_groups(run, document):
    found = document(f"{LIVES} --by site --quantile 0.5")["groups"]
    assert [group["group"] for group in found] == ["North", "South", "Zürich"]
    for group in found:
        alone = th.fit(th.Weibull(), CENSORED, BEARINGS[BEARINGS.site == group["group"]])
        expected = (alone.params["shape"], alone.se["scale"], alone.quantile(0.5).value)
        assert (group["shape"], group["scale_se"], group["quantile_0.5"]) == approx(expected, rel=1e-6)
    result = run("fit - -f gamma --by g", stdin=b"g,y\na,1\na,2.5\nb,3\nc,-1\nc,2\n")
    assert result.code == 0 and re.search(r"converged\nb .* no_mle\nc .* bad_data", result.out)
    assert "'c': y must be above 0" in result.err


def test_labels_written_to_tables_stay_text(run):
    labels = ["-5", "007", "=1+1", "@x", 'a,"b"', "é"]
    pd.DataFrame({"=g": np.repeat(labels, 2), "y": np.arange(12.0)}).to_csv("labels.csv", index=False)
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        assert run(f"fit labels.csv -f normal --by '=g' --out {name}").code == 0
    with open("t.csv", encoding="utf-8-sig") as stream:
        rows = list(csv.reader(stream, quoting=csv.QUOTE_NONNUMERIC))
    assert {row[0] for row in rows} == {"'=g", "-5", "007", "'=1+1", "'@x", 'a,"b"', "é"}
    cells = [row[0] for row in openpyxl.load_workbook("t.xlsx").active.rows]
    assert {cell.value for cell in cells} == {"=g", *labels} and {cell.data_type for cell in cells} == {"s"}
    assert pd.read_parquet("t.parquet").set_index("=g").mu[labels].tolist() == approx(np.arange(0.5, 12, 2))


def test_the_table_of_one_fit(run):
    assert run("fit rain.txt -f gamma --quantile 0.9 --out fit.tsv").code == 0
    table = pd.read_csv("fit.tsv", sep="\t", index_col="name")
    assert list(table.index) == ["shape", "scale", "quantile 0.9"]
    assert table.lower[:2].tolist() == approx(th.fit(th.Gamma(), RAIN).conf_int().lower.tolist())


def test_the_input_is_never_written_over(run):
    os.link("bearings.csv", "link.csv")
    for target in ("--out ./bearings.csv", "--out link.csv", "--report bearings.csv"):
        result = run(f"{LIVES} {target}")
        assert result.code == 2 and "is the input" in result.err
    assert Path("bearings.csv").read_bytes() == (SAMPLES / "bearings.csv").read_bytes()


@pytest.mark.parametrize("name", ["fit.csv", "fit.parquet"])
def test_a_failed_write_leaves_the_old_file(run, monkeypatch, name):
    def half(path, content):
        with open(path, "wb") as stream:
            stream.write(content[:9])
        raise OSError(28, "No space left on device")

    Path(name).write_text("old")
    before = set(os.listdir())
    monkeypatch.setattr(Path, "write_bytes", half)
    assert run(f"{LIVES} --out {name}") == (2, "", f"thetahat: {name}: No space left on device.\n")
    assert Path(name).read_text() == "old" and set(os.listdir()) == before


@pytest.mark.parametrize(
    "line, stdin, code, message",
    [
        ("fit absent.csv", b"", 2, "absent.csv: No such file"),
        ("fit .", b"", 2, "directory"),
        ("fit bearings.csv", b"", 2, "--column: 'load', 'hours' and 'failed'"),
        ("fit bearings.csv -c site -f normal", b"", 2, "row 2 is '"),
        ("fit rain.txt -f weibul", b"", 2, "Did you mean 'Weibull'"),
        ("fit rain.txt -f gamma --fix shap=2", b"", 2, "Did you mean 'shape'"),
        ("fit rain.txt -f gamma --fix shape=-1", b"", 2, "positive"),
        ("fit rain.txt -f gamma --fix shape", b"", 2, "NAME=VALUE"),
        ("fit rain.txt --fix shape=2", b"", 2, "--fix needs --family"),
        ("fit rain.txt -f gamma --start shap=2", b"", 2, "Did you mean 'shape'"),
        ("fit rain.txt -f gamma --start shape=big", b"", 2, "NAME=NUMBER"),
        ("fit rain.txt --start shape=2", b"", 2, "needs --family"),
        ("fit - -f normal --formula 'log(y) ~ id'", LAB, 2, "row 2 is '<3'"),
        ("fit rain.txt -f binomial", b"", 2, "--fix n="),
        ("fit rain.txt --nodes 3", b"", 2, "--nodes goes with --group"),
        ("fit rain.txt --arma 1 0 -f gamma", b"", 2, "leave out --family"),
        ("fit rain.txt --components 0", b"", 2, "k"),
        ("explore rain.txt --arma 1 0", b"", 2, "independent rows"),
        ("fit rain.txt --level 95", b"", 2, "between 0 and 1"),
        ("fit rain.txt --out table.doc", b"", 2, ".xlsx"),
        ("fit rain.txt --report nowhere/page.html", b"", 2, "no such folder"),
        (f"{LIVES} --formula '~ load' --quantile 0.5", b"", 2, "--at load=VALUE"),
        (f"{LIVES} --formula '~ load +'", b"", 2, "cannot be read"),
        (f"{LIVES} --lower load", b"", 2, "leave out --column"),
        (f"{LIVES} --by site --report page.html", b"", 2, "--report is for one fit"),
        ("fit - -f gamma", b"Title\n\ny\n1.5\n\n-2\n", 2, "row 6 is -2"),
        ("fit - -f gamma", b"0\n1.5\n2\n", 2, "--zero-inflated"),
        ("fit - -f normal --formula 'y ~ x'", b"y,x\n1,1\n2,two\n4,3\n3,4\n", 2, "row 3 is 'two'"),
        ("fit - -f normal", b"y\n1\n2\n\x1b[2Jx\n", 2, r"\x1b[2Jx"),
        ("explore rain.txt -f gamma --parameters rate", b"", 2, "no parameter 'rate'"),
        ("fit - -f normal", b"5\n", 3, "no estimate"),
        ("fit - -f normal --by g", b"g,y\na,1\nb,2\n", 3, "None of the 2 groups"),
        ("fit - -f bernoulli --formula 'y ~ x'", b"y,x\n0,1\n0,2\n1,3\n1,4\n", 3, "no estimate"),
    ],
)
def test_failures_have_a_code_and_a_cause(run, line, stdin, code, message):
    result = run(line, stdin)
    assert (result.code, result.out) == (code, "")
    assert message in result.err and "Traceback" not in result.err


MANUAL = (ROOT / "docs" / "command.md").read_text("utf-8")


@pytest.mark.parametrize("line", "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)).splitlines())
def test_the_examples_of_the_manual(run, line):
    piped, arguments = re.fullmatch(r"(?:cat (\S+) \| )?thetahat (.*)", line).groups()
    result = run(arguments, Path(piped).read_bytes() if piped else b"")
    assert result.code == 0 and result.out, result.err
    assert all(Path(name).stat().st_size for name in re.findall(r"--(?:out|report) (\S+)", line))


def test_the_manual_names_every_flag():
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    flags = {action.option_strings[-1] for command in commands for action in command._actions if action.option_strings}
    assert {flag for flag in flags if f"`{flag}" not in MANUAL} == {"--help"}


@pytest.mark.parametrize(
    "flags",
    [
        "-f gammamean --formula 'hours ~ load + site' --fix mu.load=-0.05",
        "-f poisson --formula 'failed ~ load' --zero-inflated --fix zero=0.01",
        "--formula 'log(hours) ~ load' --group site",
        "--formula 'hours ~ load' --components 2 --fix sigma=400",
        "-f categorical --formula 'site ~ load'",
        "-f ordinal --formula 'load ~ log(hours)' --levels 10 15 20",
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_saved_model_predicts_a_file(run, flags):
    assert run(f"fit bearings.csv {flags} --save model.json").code == 0
    new = BEARINGS[:5].assign(load=[10, None, 15, 20, 12])
    new.to_csv("new.csv", index=False, sep=";")
    assert run("predict model.json new.csv --out predicted.csv").code == 0
    found, expected = pd.read_csv("predicted.csv"), pd.DataFrame(th.load("model.json").predict(new))
    assert found.filter(like="estimate").to_numpy() == approx(expected.to_numpy(), nan_ok=True)


def test_a_saved_series_forecasts_and_a_model_is_not_overwritten(run):
    assert run("fit rain.txt --arma 1 0 --save model.json").code == 0
    found = pd.read_csv(io.StringIO(run("predict model.json --steps 3").out))
    assert found.to_numpy() == approx(th.load("model.json").forecast(3).to_numpy())
    assert list(found["estimate"]) == approx(list(th.fit(th.ARMA(1), RAIN).forecast(3)["estimate"]))
    assert "is the input" in run("fit rain.txt -f gamma --save rain.txt").err
    assert run("predict rain.txt rain.txt")[::2] == (2, run("predict rain.txt bearings.csv").err)


def test_the_model_among_the_samples_is_that_of_the_manual():
    """It was written in format 2, which every later version must read."""
    fit = th.fit(th.Weibull(scale="~ load"), th.censored("hours", event="failed"), BEARINGS)
    assert list(th.load(SAMPLES / "bearings.json").predict(BEARINGS)) == approx(list(fit.predict()))
