"""Formulas mean what was written, treat each row alone, and are stored without code."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from pytest import approx
from scipy.interpolate import BSpline
from scipy.linalg import null_space

import thetahat as th
from thetahat.tables.table import Table
from thetahat.terms.formula import Formula, Terms

RNG, ROWS = np.random.default_rng(0), 300
DATA = pd.DataFrame(
    {
        "x": RNG.uniform(1, 5, ROWS),
        "z": RNG.normal(size=ROWS),
        "k": RNG.integers(1, 5, ROWS),
        "g": RNG.choice(list("abc"), ROWS),
        "h": RNG.choice(list("uv"), ROWS),
        "wide": [f"w{k % 45}" for k in range(ROWS)],
        "on": RNG.random(ROWS) < 0.5,
        "up": RNG.random(ROWS) < 0.5,
        "a b": RNG.uniform(1, 2, ROWS),
        "day": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(RNG.integers(0, 99, ROWS), "D"),
    }
).assign(y=lambda d: 1 + 2 * d.x + d.k + d.on + RNG.normal(size=ROWS))


def fitted(text, data=DATA):
    table = Table(data)
    terms = Terms(text, table.names)
    matrix = terms.matrix({name: table.column(name) for name in terms.variables}, len(data))
    return terms.formula, matrix


def restored(formula):
    return Formula.from_dict(json.loads(json.dumps(formula.to_dict(), allow_nan=False)))


def random_formula(rng, parts):
    def term():
        chosen = list(rng.choice(parts, rng.integers(1, 4), replace=False))
        return chosen[0] + "".join(rng.choice([":", "*", "/"]) + part for part in chosen[1:])

    return " + ".join(term() for _ in range(rng.integers(1, 4))) + rng.choice(["", "", " - 1"])


SHARED = ["x", "g", "h", "C(k)", "log(`a b`)", "poly(z, 2)", "C(g, contr.sum)", "C(k, Treatment(3))", "scale(z)"]


@pytest.mark.parametrize(
    "text",
    [random_formula(np.random.default_rng(seed), SHARED) for seed in range(30)]
    + ["(g + h + x)^2 - g:h", "x %in% g", "wide * g + x:wide", "C(wide, contr.helmert) * x", "{x + 1} + Q('a b')"]
    + ["bs(x, df=5, include_intercept=True) + cc(z, df=3)", "C(g, levels=['c', 'b', 'a']) + poly(x, 2, raw=True)"],
)
def test_the_matrix_is_formulaics(text):
    matrix, wanted = fitted(text)[1], model_matrix(text, DATA)
    assert matrix.names == tuple(wanted.columns)
    assert_allclose(matrix.toarray(), wanted, atol=1e-12)


STORABLE = [
    *("I(x - x.mean())", "I((z - np.mean(z)) / np.std(z))", "I(x / max(x))", "I(z - z[g == 'a'].median())"),
    *("I(x > x.quantile(0.3))", "C(np.digitize(z, np.quantile(z, [0.3, 0.6])))", "I(x / len(x))", "I(z - z.iloc[0])"),
    *("center(log(x))", "poly(z, 3)", "bs(x, df=4)", "ns(z, df=3)", "cr(x, df=3, constraints='center')", "on", "g"),
    *("C(k, contr.poly)", "C(k > 2)", "I(g.isin(['a', 'c']))", "I(g.map({'a': 1, 'b': 2, 'c': 5}))", "C(day.dt.month)"),
    *("I((day - day.min()).dt.days)", "np.where(h == 'u', x, 0)", "I(on + up)"),
]


@pytest.mark.parametrize(
    "text",
    [*STORABLE, "wide * h + wide:x", "C(day)"]
    + [random_formula(np.random.default_rng(seed), STORABLE) + " + offset(x / x.sum())" for seed in range(20)],
)
def test_a_row_alone_is_as_it_was_among_the_fitted_rows(text):
    formula, matrix = fitted(text)
    for copy in (formula, restored(formula), pickle.loads(pickle.dumps(formula))):
        for rows in ([7], [250, 3, 3]):
            alone = copy.design(DATA.iloc[rows])
            assert (alone.names, alone.dense.keys()) == (matrix.names, matrix.dense.keys())
            assert_allclose(alone.toarray(), matrix.toarray()[rows], rtol=1e-11, atol=1e-12)
            assert matrix.offset is None or alone.offset == approx(matrix.offset[rows])


@pytest.mark.parametrize(
    "right", ["I(x - x.mean()) * g", "wide * h + x", "ns(x, df=4) + on", "I(x.apply(lambda v: v**2))"]
)
def test_a_prediction_alone_is_the_fitted_value(right):
    data = pd.concat([DATA, DATA.assign(h=np.where(DATA.h == "u", "v", "u"))], ignore_index=True)
    fit = th.fit(th.Normal(sigma="~ I(z / z.max())"), f"y ~ {right}", data=data)
    assert [fit.predict(data[row : row + 1]).item() for row in (0, 41)] == approx(list(fit.predict()[[0, 41]]))


def test_summaries_are_those_of_the_rows_in_use():
    data = DATA.assign(y=DATA.y.where(DATA.x < 4))
    used = data.dropna()
    fit = th.fit(th.Normal(), "y ~ I((x - x.mean()) / x.std())", data=data)
    slope = np.polyfit(used.x, used.y, 1)[0]
    assert list(fit.params.values())[:2] == approx([used.y.mean(), slope * used.x.std()])
    assert fit.marginal_effects().estimate.item() == approx(slope)


@pytest.mark.parametrize(
    "term",
    [
        *("x.rank()", "np.cumsum(z)", "x.cummax()", "np.sort(x)", "np.arange(len(x))", "I(x.rank() > 298)"),
        *("I(x - x.groupby(g).transform('mean'))", "np.append(0, np.diff(x))", "z.shift(1).fillna(0)"),
        "I([v - min(x) for v in x])",
    ],
)
def test_a_term_that_cannot_be_frozen_fits_but_does_not_predict(term):
    fit = th.fit(th.Normal(), f"y ~ {term}", data=DATA.sort_values("x"))
    assert len(fit.predict()) == ROWS
    for ask in (lambda: fit.predict(DATA), fit.marginal_effects, lambda: restored(fitted(term)[0]).design(DATA)):
        with pytest.raises(th.ModelError, match="other rows"):
            ask()


def least_squares(y, *columns):
    x = np.column_stack(columns).astype(float)
    return x @ np.linalg.lstsq(x, y)[0]


D, ONE = DATA.assign(**{"1": DATA.z, "Sepal.Length": DATA.x, "µg": DATA.x, "scale": DATA.z}), np.ones(ROWS)
D["yield"], D["grade"] = D.x, pd.Categorical(D.g, ["b", "c", "a"], ordered=True)
MEANINGS = {
    "log(yield) ~ z": (np.log(D.x), ONE, D.z),
    "y ~ I(grade >= 'c')": (D.y, ONE, D.g != "b"),
    "y ~ I(grade.cat.codes)": (D.y, ONE, D.grade.cat.codes),
    "y ~ I(grade.map({'b': 0, 'c': 1, 'a': 5}))": (D.y, ONE, (D.g == "c") + 5 * (D.g == "a")),
    "y - k ~ x": (D.y - D.k, ONE, D.x),
    "y / k + 1 ~ x": (D.y / D.k + 1, ONE, D.x),
    "`y` - `a b` ~ x": (D.y - D["a b"], ONE, D.x),
    "y ~ `1` + x": (D.y, ONE, D.z, D.x),
    "y ~ 0 + `1`": (D.y, D.z),
    "y ~ 0 + on": (D.y, D.on, ~D.on),
    "y ~ 0 + on + I(~on)": (D.y, D.on, ~D.on),
    "y ~ on / x": (D.y, D.on, ~D.on, D.on * D.x, ~D.on * D.x),
    "y ~ I(on + up)": (D.y, ONE, 1 * D.on + D.up),
    "y ~ I((x > 2) - (z > 0))": (D.y, ONE, 1 * (D.x > 2) - (D.z > 0)),
    "y ~ I(2 < x < 4)": (D.y, ONE, D.x.between(2, 4)),
    "y ~ log(Sepal.Length) + sqrt(µg) + scale(scale)": (D.y, ONE, np.log(D.x), np.sqrt(D.x), D.z),
}


@pytest.mark.parametrize("formula", MEANINGS)
def test_no_part_vanishes(formula):
    fit = th.fit(th.Normal(), formula, data=D)
    assert len(fit.params) == len(MEANINGS[formula])
    assert_allclose(fit.predict(), least_squares(*MEANINGS[formula]), atol=1e-7)
    assert fit.predict(D[:1].astype({"grade": str}))[0] == approx(fit.predict()[0])


REFUSED = {
    **dict.fromkeys(["y ~ x + x^2", "y ~ x**2"], r"I\(x\*\*2\)"),
    **dict.fromkeys(["y ~ x*x", "y ~ 1/x", "y ~ x/2", "y ~ x + 2", "y ~ (x - 1):g", "y ~ x > 2"], r"I\("),
    **dict.fromkeys(["y ~ I(x^2)", "y^2 ~ x"], r"\*\*"),
    **dict.fromkeys(["y ~ x:offset(z)", "y ~ log(offset(z))"], "offset"),
    **dict.fromkeys(["y ~ factor(k)", "y ~ as.factor(k)"], r"C\(x\)"),
    "y ~ x - z": r"I\(x - z\)",
    "y ~ x - offset(z)": r"offset\(-z\)",
    "y + z ~ x": "one response",
    "Surv(y, on) ~ x": "th.censored",
    "cbind(k, 5 - k) ~ x": "th.Binomial",
    "y ~ poly(x, 2, raw=TRUE)": "True",
    "y ~ x * (1 | g)": "a term of its own",
    "y ~ sqr(x)": "sqrt",
    "y ~ log(x, 2)": "1 argument",
    "y ~ log(g)": "labels",
    "y ~ C(g, levels=['a', 'b'])": "'c'",
    "y ~ C(g, Treatment('d'))": "levels",
    "y ~ C(k > 0)": "only the level",
    "y ~ x.sort_values()": "order",
    "y ~ log(x": "bracket",
}


@pytest.mark.parametrize("formula", REFUSED)
def test_what_is_in_doubt_is_refused_with_our_spelling(formula):
    with pytest.raises((th.ModelError, th.DataError), match=REFUSED[formula]):
        th.fit(th.Normal(), formula, data=DATA)


def test_a_left_side_lists_several_responses():
    fit = th.fit(th.MultivariateNormal(), "y + log(`a b`) ~ 1", data=DATA)
    assert list(fit.params.values())[:2] == approx([DATA.y.mean(), np.log(DATA["a b"]).mean()])


def test_bs_goes_on_beyond_the_data():
    at = np.array([0.9, 5.1])
    found = th.fit(th.Normal(), "y ~ bs(x, df=3)", data=DATA).predict({"x": at})
    assert_allclose(found, np.polyval(np.polyfit(DATA.x, DATA.y, 3), at))


@pytest.mark.parametrize("df", [1, 2, 5])
def test_ns_spans_the_cubic_splines_with_no_curvature_at_the_ends(df):
    knots = np.quantile(DATA.x, np.linspace(0, 1, df + 1))
    splines = BSpline(np.pad(knots, 3, "edge"), np.eye(df + 3), 3)
    natural = splines(DATA.x) @ null_space(splines(knots[[0, -1]], 2))
    fit = th.fit(th.Normal(), f"y ~ ns(x, df={df})", data=DATA)
    assert len(fit.params) == df + 2
    assert_allclose(fit.predict(), least_squares(DATA.y, natural))
    end, inside, near, far = fit.predict({"x": knots[-1] + np.array([0, -1e-4, 1, 50])})
    assert [near - end, (far - end) / 50] == approx([(end - inside) / 1e-4] * 2, rel=1e-6)


def test_a_formula_describes_its_terms():
    formula = restored(fitted("C(g, Treatment('b')) * log(x / k) + offset(z)")[0])
    _, factor, slope, both = formula.terms
    assert (factor.variables[0].levels, factor.variables[0].baseline) == (("a", "b", "c"), "b")
    assert (slope.coefficients, slope.columns, both.columns) == (("log(x / k)",), ("x", "k"), ("g", "x", "k"))
    assert both.coefficients == tuple(f"{name}:log(x / k)" for name in factor.coefficients)
    assert formula.columns == ("g", "x", "k", "z")


def test_a_frozen_formula_holds_no_rows():
    formula = fitted("I(x - x[z > 0].mean()) + ns(z, df=3) + g + x.rank()", pd.concat([DATA] * 20))[0]
    assert len(json.dumps(formula.to_dict())) < 1500 and len(pickle.dumps(formula)) < 6000


@pytest.mark.parametrize(
    "code",
    [
        "I(x + (np.savetxt(PATH, [1]) or 0))",
        "I(x.to_csv(PATH))",
        "I(open(PATH, 'w'))",
        "I(x.map(lambda v: open(PATH, 'w')))",
        "I([open(PATH, 'w') for v in x])",
        "log(*[x.to_csv(PATH)])",
        "C(x, levels=[x.to_csv(PATH)])",
    ],
)
def test_a_stored_formula_runs_no_code(tmp_path, code):
    stored, marker = fitted("np.log(x)")[0].to_dict(), tmp_path / "ran"
    assert stored["text"] == "np.log(x)"
    with pytest.raises(th.ModelError, match=r"safe functions|damaged"):
        Formula.from_dict(stored | {"text": code.replace("PATH", repr(str(marker)))}).design(DATA)
    assert not marker.exists()


def test_a_formula_outside_the_safe_list_says_why_it_is_not_saved():
    with pytest.raises(th.ModelError, match=r"x\.apply is not on it"):
        fitted("x.apply(np.log)")[0].to_dict()


@pytest.mark.parametrize("key", ["text", "columns", "variables", "names", "sparse"])
@pytest.mark.parametrize("value", [None, 3, [500]])
def test_a_damaged_formula_is_refused(key, value):
    with pytest.raises(th.ModelError):
        Formula.from_dict(fitted("g + . - day - wide")[0].to_dict() | {key: value})


def test_a_common_formula_imports_no_table_library():
    code = (
        "import sys, thetahat as th; data = {'y': [1, 3, 2, 5, 9], 'x': [1, 2, 3, 4, 5], 'g': list('ababa')};"
        "th.fit(th.Normal(), 'y ~ log(x) + g', data=data); assert not {'pandas', 'formulaic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
