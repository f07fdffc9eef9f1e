"""One table gives one fit, whatever the format of its file and the order of its rows."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import thetahat as th
from thetahat.cli.main import main

WRITERS = {
    "t.csv": lambda table, path: table.to_csv(path),
    "t.csv.gz": lambda table, path: table.to_csv(path, index=False),
    "windows.csv": lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="cp1252", index=False),
    "t.txt": lambda table, path: table.to_csv(path, sep="\t", encoding="utf-16", na_rep="NA"),
    "t.xlsx": lambda table, path: table.to_excel(path),
    "t.parquet": lambda table, path: table.to_parquet(path),
}


@pytest.fixture
def fitted(tmp_path, capsys):
    """What the command prints for a table in each format, or its message."""

    def fitted(table, flags, names=WRITERS):
        for name in names:
            WRITERS[name](table, tmp_path / name)
            code = main(["fit", str(tmp_path / name), *shlex.split(flags), "--json"])
            out, err = capsys.readouterr()
            yield json.loads(out) if code == 0 else err

    return fitted


def random_table(rng):
    rows = int(rng.integers(40, 260))
    x, lot = rng.normal(size=rows) * 10.0 ** rng.integers(-2, 4), rng.choice(["lot 2", "lot 10", "Größe"], rows)
    table = pd.DataFrame({"x": x, "lot": lot, "dose": rng.choice([1, 5, 20], rows), "wet": rng.random(rows) < 0.5})
    table["y"] = rng.gamma(3, np.exp(0.3 * x / x.std() + (lot == "Größe")))
    return table.assign(x=table.x.mask(rng.random(rows) < 0.05), lot=table.lot.mask(rng.random(rows) < 0.05))


@pytest.mark.parametrize("seed", range(6))
def test_every_format_gives_the_fit_of_the_library(fitted, seed):
    rng = np.random.default_rng(seed)
    table, formula = random_table(rng), ["y ~ .", "y ~ x * wet + C(dose)", "y ~ lot + log(dose)"][seed % 3]
    expected = th.fit(th.Gamma(), formula, table)
    for found in fitted(table.sample(frac=1, random_state=rng), f"-f gamma --formula '{formula}'"):
        assert found["params"] == approx(dict(expected.params), rel=1e-6, abs=1e-9)
        assert found["se"] == approx(dict(expected.se), rel=1e-6)
        assert (found["loglik"], found["nobs"]) == approx((expected.loglik, expected.nobs), rel=1e-10)


def test_long_labels_never_pass_through_a_float(fitted):
    table = random_table(np.random.default_rng(1))
    table["id"] = 1234567890123456789 + np.arange(len(table)) % 4
    means, exact = table.groupby("id").y.mean(), ["t.csv", "t.parquet"]  # Excel itself keeps only 15 digits
    for found in fitted(table, "-f normal -c y --by id", exact):
        assert {int(group["group"]): group["mu"] for group in found["groups"]} == approx(means.to_dict())
    for found in fitted(table, f"-f normal --formula 'y ~ C(id)' --quantile 0.5 --at id={means.index[2]}", exact):
        assert found["quantiles"][0]["estimate"] == approx(means.iloc[2])
    expected = th.fit(th.Mixed(th.Normal(), group="id"), "x", table.assign(id=table.id % 4, x=table.y + table.id % 4))
    for found in fitted(table.assign(x=table.y + table.id % 4), "-c x --group id", exact):
        assert found["loglik"] == approx(expected.loglik)


def test_dates_are_labels_or_have_a_unit(fitted):
    table = random_table(np.random.default_rng(2))
    days = np.arange(len(table)) % 5 * 3
    table["day"] = pd.Timestamp("2024-02-25") + pd.to_timedelta(days, "D")
    means, formats = table.groupby(table.day.astype(str)).y.mean(), ["t.csv", "t.xlsx", "t.parquet"]
    for found in fitted(table, "-f normal -c y --by day", formats):
        assert {group["group"]: group["mu"] for group in found["groups"]} == approx(means.to_dict())
    for found in fitted(table, "-f normal --formula 'y ~ C(day)' --quantile 0.5 --at day=2024-02-28", formats):
        assert found["quantiles"][0]["estimate"] == approx(means["2024-02-28"])
    assert all("dates" in message for message in fitted(table, "-f normal --formula 'y ~ day'", formats))
    flags = "-f normal --formula 'y ~ I((day - day.min()).dt.days)' --quantile 0.5 --at day=2024-02-26"
    for found in fitted(table, flags, formats):
        assert found["quantiles"][0]["estimate"] == approx(np.polyval(np.polyfit(days, table.y, 1), 1))


def test_parquet_as_pandas_stores_it(fitted):
    table = random_table(np.random.default_rng(0)).sample(frac=1, random_state=0)
    table["Y"] = pd.cut(table.y, [0, 2, 5, np.inf], labels=["low", "middle", "high"])
    table["took"] = pd.to_timedelta(table.y, "s")
    (found,) = fitted(table, "-f ordinal --formula 'Y ~ wet'", ["t.parquet"])
    assert found["params"] == approx(dict(th.fit(th.Ordinal(), "Y ~ wet", table).params))
    assert "duration" in next(fitted(table, "-f normal -c took", ["t.parquet"]))
    for index in (None, "run"):
        (found,) = fitted(table[["y"]].rename_axis(index), "-f normal", ["t.parquet"])
        assert found["params"]["mu"] == approx(table.y.mean())
