"""The command gives the same result for a folder of Parquet files as for one file with the same rows."""

import json
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.cli import cluster as dask_command
from thetahat.cli.main import main

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

LIVES = "-c hours --event FAILED -f weibull"


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 600
    load = rng.normal(size=n)
    hours = 10 * np.exp(0.5 * load) * rng.weibull(1.5, n)
    columns = {
        "Hours": np.minimum(hours, 15),
        "Failed": hours < 15,
        "Load": load,
        "since": 0.2 * rng.random(n) * np.minimum(hours, 15),
        "site": rng.choice(["north", "south"], n),
        "lot": rng.choice([2, 10], n),
        "count": rng.poisson(3 * np.exp(0.3 * load)) * (rng.random(n) < 0.7),
        "grade": rng.choice(["low", "mid", "high"], n),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def run(rows, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows.to_parquet("all.parquet")
    rows.to_csv("all.csv")
    Path("empty").mkdir()
    Path("parts/_temporary").mkdir(parents=True)
    Path("parts/_temporary/unfinished.parquet").write_text("PAR1")
    rows[:250].to_parquet("parts/a.parquet")
    rows[250:].to_parquet("parts/b.parquet")
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def flat(value):
    if not isinstance(value, (dict, list)):
        return {"": value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {f"{key}/{inner}": leaf for key, each in items for inner, leaf in flat(each).items()}


def assert_same(run, source, flags):
    documents = []
    for each in (source, "all.parquet"):
        code, out, err = run(f"fit {each} {flags} --json")
        assert code == 0, err
        documents.append(flat(json.loads(out)))
    found, expected = documents
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        # Rows in memory also get the r* correction, which moves the ends of an interval a little.
        tolerance = {"rel": 5e-3, "abs": 3e-3} if key.endswith(("lower/", "upper/")) else {"rel": 1e-5, "abs": 1e-7}
        if not key.endswith("method/"):
            assert found[key] == (pytest.approx(value, **tolerance) if isinstance(value, float) else value), key


@pytest.mark.parametrize(
    "flags",
    [
        f"{LIVES} --quantile 0.1 --level 0.9",
        f"{LIVES} --formula '~ load + site' --fix shape=1.5 --quantile 0.5 --at load=1 --at site=south",
        f"{LIVES} --by LOT --quantile 0.5",
        f"{LIVES} --entry since --weights lot",
        "--formula 'log(hours) ~ load' -f normal",
        "--formula 'count ~ load' -f poisson --zero-inflated",
        "-c hours -f normal --fix sigma=lot",
        "-c count --components 2 -f poisson",
        "-c grade -f ordinal --levels low mid high",
    ],
)
def test_a_folder_is_fitted_as_one_file_is(run, flags):
    assert_same(run, "parts", flags)


@pytest.mark.parametrize(
    "flags",
    [
        "--formula 'grade ~ Load' -f ordinal",
        "--formula 'Hours ~ .' -f exponential",
        "-c hours -f exponential",
        "-c Hours --event ended -f exponential",
        "-c Hours -f exponential --by serial",
    ],
)
@pytest.mark.parametrize("index", [None, "run"])
def test_a_folder_and_a_file_agree_on_what_pandas_stored(run, rows, flags, index):
    frame = rows[["Hours", "Load"]].assign(
        hours=rows["since"],
        grade=pd.Categorical(rows.grade, ["low", "mid", "high"], ordered=True),
        ended=np.where(rows.Failed, "Yes", "No"),
        serial=np.where(rows.lot == 2, "007", "7"),
    )
    frame = frame.sample(frac=1, random_state=0).rename_axis(index)
    for path in ("all.parquet", "empty/one.parquet"):
        frame.to_parquet(path)
    assert_same(run, "empty", flags)


def test_subfolders_give_a_column(run, rows):
    rows.to_parquet("by lot", partition_cols=["lot"])
    assert_same(run, "'by lot'", f"{LIVES} --by lot")
    assert run(f"fit 'by lot' {LIVES} --formula '~ lot' --quantile 0.5 --at lot=10")[0] == 0


def test_a_name_is_not_a_pattern(run):
    Path("parts").rename("parts[1]")
    assert_same(run, "parts[1]", "-c hours -f exponential")


def test_the_only_numbers_need_no_name(run, rows):
    rows[["site", "Hours"]].to_parquet("empty/one.pq")
    code, out, _ = run("fit empty -f exponential --by site --out sites.csv")
    assert code == 0 and "north" in out and len(pd.read_csv("sites.csv")) == 2


def test_a_cluster_does_the_work(run):
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        for source, flags in (("parts", LIVES), ("all.parquet", f"{LIVES} --by site")):
            before = cluster.scheduler.n_tasks
            assert_same(run, f"{source} --scheduler {cluster.scheduler_address}", flags)
            assert cluster.scheduler.n_tasks > before
            with pytest.raises(ValueError, match="No clients"):
                distributed.default_client()


@pytest.mark.parametrize("listens", [False, True])
def test_a_scheduler_that_does_not_answer(run, monkeypatch, listens):
    monkeypatch.setattr(dask_command, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        code, out, err = run(f"fit parts {LIVES} --scheduler tcp://127.0.0.1:{silent.getsockname()[1]}")
    assert (code, out) == (2, "") and "No Dask scheduler answered" in err and "Traceback" not in err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit parts -c hours", "needs --family"),
        ("fit empty -f normal", "no Parquet files"),
        ("fit parts -f normal", "Choose a column"),
        ("fit parts -f normal -c hour", "Did you mean 'Hours'"),
        ("fit parts -f gamma -c load", "load"),
        ("fit parts -f laplace -c load", "in memory"),
        ("fit parts -c load --arma 1 0", "--arma ties rows"),
        ("fit parts -c load --group site", "--group ties rows"),
        (f"fit parts {LIVES} --header-row 0", "leave out --header-row"),
        (f"fit parts {LIVES} --out parts/fit.parquet", "part of the input"),
        (f"fit parts {LIVES} --scheduler ''", "needs an address"),
        (f"fit parts {LIVES} --scheduler nonsense://", "needs an address"),
        (f"fit all.csv {LIVES} --scheduler nonsense://", "is for a Parquet file"),
        (f"fit - {LIVES} --scheduler nonsense://", "is for a Parquet file"),
        (f"fit absent {LIVES} --scheduler nonsense://", "No such file"),
        (f"explore parts {LIVES}", "not a folder"),
    ],
)
def test_bad_input(run, line, words):
    code, out, err = run(line)
    assert (code, out) == (2, "") and words in err and err.count("\n") == 1, err


@pytest.mark.parametrize("name", ["0.parquet", "z.parquet"])
def test_a_broken_file_is_named(run, name):
    Path("parts", name).write_text("not Parquet at all")
    code, _, err = run(f"fit parts {LIVES}")
    assert code == 2 and name in err, err


def test_a_file_without_the_column(run, rows):
    rows.drop(columns="Hours").to_parquet("parts/c.parquet")
    code, _, err = run(f"fit parts {LIVES}")
    assert code == 2 and "no column 'Hours' in" in err and "c.parquet" in err, err
    assert run("fit parts -c load -f normal")[0] == 0


def test_without_dask(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.dataframe", None)
    code, _, err = run(f"fit parts {LIVES}")
    assert code == 2 and "thetahat[dask]" in err


def test_a_file_does_not_load_dask(run):
    script = "import sys; from thetahat.cli.main import main; sys.exit(main() or 'dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "fit", "all.parquet", *LIVES.split()], check=True)


def test_a_report_does_not_pass_a_sample_off_as_the_data(run, rows):
    rows[:30].to_parquet("empty/few.parquet")
    assert run("fit empty -c hours -f exponential --report page.html")[0] == 0
    page = Path("page.html").read_text("utf-8")
    assert "thetahat fit empty -c hours" in page and "Profile likelihood" in page and page.count("<figure>") == 1


@pytest.mark.parametrize("whole_data", [False, True])
def test_fits_with_no_rows_in_memory_draw_only_the_likelihood(rows, whole_data):
    matplotlib.use("agg")
    if whole_data:
        fit = th.maximize(lambda a, b: -((a - 1) ** 2) - (a - b) ** 2, start={"a": 0, "b": 0})
    else:
        fit = th.fit(th.Normal(), "Load", data=dd.from_pandas(rows, npartitions=2))
    assert [ax.get_title("left") for ax in fit.plot().axes] == ["Likelihood surface", *["Profile likelihood"] * 2]
    for kind in ("fit", "survival", "qq", "probability", "return", "residuals"):
        with pytest.raises(th.ModelError, match="needs rows in memory"):
            fit.plot(kind)
    with pytest.raises(th.ModelError, match="needs rows in memory"):
        fit.explore()
    if whole_data:
        fit.report()
