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
