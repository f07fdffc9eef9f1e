"""One table gives one fit, whichever library holds it and in whatever order, and labels stay as they were given."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

import thetahat as th

GRADES = ["low", "middle", "high"]
LONG = 1234567890123456789


def generated(seed, rows=150):
    rng = np.random.default_rng(seed)
    x, site, member = rng.normal(size=rows), rng.integers(0, 3, rows), rng.integers(0, 4, rows)
    table = pd.DataFrame(
        {
            "x": np.where(rng.random(rows) < 0.05, np.nan, x),
            "y": x + site + member + rng.normal(size=rows),
            "site": np.array(["south", "north", "Zürich"], object)[site],
            "grade": pd.Categorical.from_codes(np.digitize(1.5 * x + rng.logistic(size=rows), [-1, 1]), GRADES, True),
            "flag": pd.array(rng.random(rows) < 0.4, "boolean"),
            "id": pd.array(LONG + member, "Int64"),
            "day": pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(0, 3, rows), "D"),
        }
    )
    for name in ("site", "grade", "flag", "id", "day"):
        table.loc[rng.choice(rows, 3), name] = None
    return table


def listed(series):
    return [None if pd.isna(value) else value for value in series]


def as_polars(table):
    frame = pl.DataFrame({name: listed(table[name]) for name in table})
    return frame.with_columns(pl.col("grade").cast(pl.Enum(GRADES)), pl.col("day").cast(pl.Date))


HOLDERS = {
    "pandas": lambda table: table,
    "pandas on Arrow": lambda table: pa.Table.from_pandas(table).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": as_polars,
    "Polars categories": lambda table: as_polars(table).with_columns(pl.col("site").cast(pl.Categorical)).lazy(),
    "Arrow": pa.Table.from_pandas,
    "Arrow in chunks": lambda table: pa.concat_tables(
        pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata() for part in (table[:9], table[9:])
    ),
    "dict": lambda table: {name: listed(table[name]) for name in table} | {"grade": table.grade.array},
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("seed", range(2))
def test_one_table_gives_one_fit(holder, seed):
    table = generated(seed)
    other = HOLDERS[holder](table.sample(frac=1, random_state=seed))
    for family, formula in [
        (th.Normal(), "y ~ I(x - x.mean()) * site + grade + flag + C(id) + C(day)"),
        (th.Ordinal(), "grade ~ x"),
        (th.Categorical(), "id ~ 1"),
    ]:
        wanted, found = th.fit(family, formula, data=table), th.fit(family, formula, data=other)
        assert (list(found.params), found.nobs) == (list(wanted.params), wanted.nobs)
        assert dict(found.params) == approx(dict(wanted.params), abs=1e-6)
    assert th.fit(th.Ordinal(), "grade ~ x", data=other).params["eta.x"] == approx(1.5, abs=0.6)


def test_arrow_keeps_the_baseline_that_pandas_declared_and_no_other():
    table = pd.DataFrame({"y": [1.0, 2, 4, 7], "g": pd.Categorical(["b", "a", "b", "a"], ["b", "a"])})
    assert "mu.g[T.a]" in th.fit(th.Normal(), "y ~ g", data=pa.Table.from_pandas(table)).params
    encoded = pa.table({"y": table.y, "g": pa.array(list(table.g)).dictionary_encode()})
    assert "mu.g[T.b]" in th.fit(th.Normal(), "y ~ g", data=encoded).params


@pytest.mark.parametrize(
    "holder",
    [
        lambda ids: np.ma.masked_equal([each or 0 for each in ids], 0),
        lambda ids: [each or np.nan for each in ids],
        lambda ids: pd.array(ids, "UInt64"),
        pl.Series,
        pa.array,
    ],
)
def test_long_integers_stay_apart(holder):
    rng, short = np.random.default_rng(0), np.arange(61) % 6
    y = short + rng.normal(size=61)
    data = {"y": y, "id": holder([*(LONG + short[:60]).tolist(), None])}
    groups = th.fit_groups(th.Normal(sigma=1), "y", data=data, by="id")
    assert list(groups.index[:6]) == [LONG + k for k in range(6)] and list(groups.nobs) == [10] * 6 + [1]
    fit = th.fit(th.Normal(), "y ~ C(id)", data=data)
    assert fit.predict({"id": LONG + 3}).item() == approx(y[3:60:6].mean())
    assert list(fit.marginal_effects().estimate) == approx(list(fit.params.values())[1:6])
    plain = {"y": y[:60], "id": short[:60]}
    mixed = th.Mixed(th.Normal(), group="id")
    assert th.fit(mixed, "y", data=data).loglik == approx(th.fit(mixed, "y", data=plain).loglik)
    clustered = [
        th.fit(th.Normal(), "y ~ I(id % 2)", data=each).robust(cluster="id").se["sigma"] for each in (data, plain)
    ]
    assert clustered[0] == approx(clustered[1])


TABLE = generated(5).dropna().set_axis([f"r{k}" for k in range(len(generated(5).dropna()))])
BACKWARDS = TABLE[::-1]
MISPAIRED = {
    "response": lambda: th.fit(th.Normal(mu="~ x"), BACKWARDS.y, data=TABLE),
    "weights": lambda: th.fit(th.Normal(), "y", data=TABLE, sampling_weights=BACKWARDS.y**2),
    "known": lambda: th.fit(th.Normal(sigma=BACKWARDS.y**2), TABLE.y),
    "limit": lambda: th.fit(th.Truncated(th.Normal(), low=BACKWARDS.y - 100), TABLE.y),
    "component": lambda: th.fit(th.Mixture([th.Normal(sigma=BACKWARDS.y**2), th.Normal()]), TABLE.y),
    "event": lambda: th.fit(th.Normal(), th.censored(TABLE.y, event=BACKWARDS.flag)),
    "ends": lambda: th.fit(th.Normal(mu="~ x"), th.censored(upper=BACKWARDS.y), data=TABLE),
    "vector": lambda: th.fit(th.MultivariateNormal(mu="~ site"), BACKWARDS[["x", "y"]], data=TABLE),
    "dict": lambda: th.fit(th.Normal(), "log(y + 9) ~ x", data={"y": TABLE.y, "x": BACKWARDS.x}),
    "by": lambda: th.fit_groups(th.Normal(), "y", data=TABLE, by=BACKWARDS.site),
    "cluster": lambda: th.fit(th.Normal(), "y", data=TABLE).robust(cluster=BACKWARDS.site),
    "new rows": lambda: th.fit(th.Normal(), "y ~ x + site", data=TABLE).predict({"x": TABLE.x, "site": BACKWARDS.site}),
}


@pytest.mark.parametrize("case", MISPAIRED)
def test_series_with_another_index_are_refused(case):
    with pytest.raises(th.DataError, match="index"):
        MISPAIRED[case]()


def test_results_for_each_row_keep_the_index():
    y = TABLE.y.mask(TABLE.index == "r3")
    for fit in (th.fit(th.Normal(), y), th.fit(th.Normal(), "y ~ x", data=TABLE.assign(y=y))):
        assert fit.predict().index.equals(y.dropna().index) and fit.residuals().index.equals(y.dropna().index)
        assert fit.robust(cluster=TABLE.site.drop("r3")).se == fit.robust(cluster=TABLE.site).se


@pytest.mark.parametrize("family", [th.ARMA(1, 0), th.LocalLevel(), th.Mixed(th.Normal(), group="site")], ids=repr)
def test_residuals_of_dependent_rows_keep_the_index(family):
    y = TABLE.y.mask(TABLE.index == "r3").mask(TABLE.index == "r20", 30)
    assert th.fit(family, "y", data=TABLE.assign(y=y)).residuals().idxmax() == "r20"


def test_masked_values_are_missing():
    x, y = TABLE.x.to_numpy(), TABLE.y.to_numpy()
    hidden = np.arange(len(y)) < 10
    both = np.ma.masked_equal(np.c_[np.where(hidden, -999, x), y], -999)
    for given in (both, list(both)):
        assert next(iter(th.fit(th.MultivariateNormal(), given).params.values())) == approx(x[10:].mean())
    for labels in (np.where(hidden, "?", TABLE.site), np.where(hidden, "?", TABLE.site).astype(str)):
        masked = np.ma.array(labels, mask=hidden)
        for given in (masked, list(masked)):
            fit = th.fit(th.Normal(), "y ~ site", data={"y": y, "site": given})
            assert (fit.nobs, len(fit.params)) == (len(y) - 10, 4)


DAYS = pd.date_range("2024-09-29", periods=4).repeat(5)
DATES = {
    "naive": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "date": list(DAYS.date),
    "period": DAYS.to_period("D"),
    "numpy": DAYS.to_numpy().astype("M8[D]"),
    "duration": DAYS - DAYS[0],
    "polars": pl.Series(list(DAYS.to_pydatetime())).dt.replace_time_zone("Asia/Tokyo"),
    "arrow": pa.array(list(DAYS.date)),
}


@pytest.mark.parametrize("kind", DATES)
def test_dates_are_labels_only_where_labels_are_wanted(kind):
    data = {"y": np.arange(20.0), "day": DATES[kind]}
    assert list(th.fit_groups(th.Normal(), "y", data=data, by="day").mu) == approx([2, 7, 12, 17])
    assert list(th.fit(th.Normal(), "y ~ C(day)", data=data).params.values())[:4] == approx([2, 5, 10, 15])
    for call in ("y ~ day", "y ~ I(day)", "y ~ scale(day)", "y ~ offset(day)", "day ~ y"):
        with pytest.raises((th.DataError, th.ModelError), match="dates"):
            th.fit(th.Normal(), call, data=data)


@pytest.mark.parametrize("kind", ["naive", "date", "numpy", "arrow"])
def test_dates_in_a_stated_unit(kind):
    data = {"y": np.arange(20.0), "day": DATES[kind]}
    fit = th.fit(th.Normal(), "y ~ I((day - day.min()).dt.days)", data=data)
    assert fit.predict({"day": dt.date(2024, 10, 9)}).item() == approx(52)
    levels = th.fit(th.Normal(), "y ~ C(day)", data=data)
    for day in (dt.date(2024, 9, 30), pd.Timestamp("2024-09-30"), "2024-09-30"):
        assert levels.predict({"day": day}).item() == approx(7)


@pytest.mark.parametrize("holder", ["pandas", "Polars", "Arrow", "dict"])
def test_a_pickled_fit_holds_only_the_columns_that_it_uses(holder):
    table = generated(0).assign(SECRET=[f"SECRET{k % 9}" for k in range(150)])
    fit = th.fit(th.Normal(), "y ~ x", data=HOLDERS[holder](table))
    clustered = fit.robust(cluster="SECRET")
    # The clustered fit records its call, which names the column, but it holds none of its values.
    assert b"SECRET" not in pickle.dumps(fit) and b"SECRET0" not in pickle.dumps(clustered)
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.robust(cluster=table.SECRET).se == clustered.se == fit.robust(cluster="SECRET").se
    with pytest.raises(th.ModelError, match="pickled"):
        copy.robust(cluster="SECRET")
