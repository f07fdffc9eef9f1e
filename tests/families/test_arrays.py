"""Likelihoods written with arrays mean what they mean in NumPy, and fit as the built-in forms of the same models do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats
from scipy.special import logsumexp

import thetahat as th
from thetahat.engine.interpreter import interpret
from thetahat.families import scipy_advice
from thetahat.families.agreement import tracing_for
from thetahat.families.function import Traced
from thetahat.spec.entries import column_names, entry_names
from thetahat.tables.table import Table

RNG, COUNT = np.random.default_rng(0), 300
X = np.column_stack([np.ones(COUNT), RNG.normal(size=(COUNT, 2))])
DATA = {
    "X": X,
    "seen": RNG.random((COUNT, 4)) < 0.4,
    "x": RNG.normal(size=COUNT),
    "k": RNG.integers(0, 3, COUNT),
    "j": RNG.integers(-2, 2, COUNT),
    "y": RNG.poisson(np.exp(X @ [0.5, -0.3, 0.1])),
}
COLUMNS = DATA | dict(zip("abc", X.T))
AT = {"a": np.float64(0.7), "b": np.array([0.3, -1.2, 0.8]), "B": RNG.normal(size=(3, 2))}
NAMES = {
    "np": np,
    "special": special,
    "stats": stats,
    "th": th,
    "logsumexp": logsumexp,
    "Z": RNG.normal(size=(COUNT, 3)),
}


def function_of(body):
    return eval(f"lambda X, seen, x, k, j, *, a, b=np.zeros(3), B=np.ones((3, 2)): {body}", NAMES)


def traced_values(function, table=DATA):
    with tracing_for(Table(table), ()):
        traced = Traced.of(function)
    inputs = dict(traced.arrays)
    for name, values in table.items():
        inputs |= zip(column_names(name, values.shape[1]), 1.0 * values.T) if values.ndim > 1 else {name: 1.0 * values}
    for name, values in AT.items():
        inputs |= zip(entry_names(name, values.shape), values.flat)
    with np.errstate(all="ignore"):
        return interpret([traced.graph], inputs)[0]


@pytest.mark.parametrize(
    "body",
    """X @ b; b @ X.T; X.dot(b); np.dot(X[:, 1:], b[1:]) + b[0]; (X @ B)[:, -1]; (X @ B @ B.T @ b); Z @ b; x * (b @ b)
    np.sum(X * b, axis=1); (X * b).sum(-1); seen.sum(axis=1); np.prod(1 + seen, 1)
    X.max(axis=1) - np.min(X * b, axis=1)
    seen.any(1) + 2 * np.all(~seen, axis=-1); X.mean(1) + X.var(1) + np.std(X, axis=1, ddof=1); np.cumsum(X, 1)[:, 1]
    sum(c * v for c, v in zip(b, X.T)); x * len(b) * X.shape[1]; np.sum([x, a * x], axis=0); np.array([x, k]).T @ B[0]
    logsumexp(X * b, axis=1); special.logsumexp([x, a * k], axis=0); logsumexp(X, 1, b=np.exp(b)); x * logsumexp(b)
    np.logaddexp.reduce([x, a * k, -x]); np.logaddexp.reduce(X * b, axis=-1); special.softmax(X @ B, axis=1)[:, 0]
    logsumexp(np.where(seen, a, -np.inf), axis=1); special.log_softmax(np.r_[0, b])[k]; np.append(b, a)[j]; b[k]
    B[k, j]; B[k, 1]; np.sum(B[k] * x[:, None], axis=1); B[:, j].sum(0); np.take([2.0, 3.0, 5.0], k) * a
    np.take_along_axis(X * b, k[:, None], axis=1)[:, 0]; np.column_stack([x, x**2, k]) @ b; np.c_[x, k] @ B[1]
    np.stack([x, k], -1)[..., 1]; np.diff(X * b, axis=1, prepend=0)[:, 2]; np.outer(x, b).sum(1); X[:, [2, 0]] @ B[0]
    np.subtract.outer(x, b).max(1); (x.reshape(-1, 1) * b)[:, ::-1][:, 0]; (X[:, :, None] * B).sum(axis=(1, 2))
    (x[:, None] * (a * np.linspace(0, 1, 7))).sum(1); np.sum(X / X.sum(axis=1, keepdims=True) * b, 1); np.polyval(b, x)
    (x[:, None] * (a * np.linspace(0, 1, 300))).sum(1); np.concatenate([X, seen], axis=1)[:, 4]; np.asarray(x) * a
    special.comb(5, k + j) * a; special.comb(k, 2, repetition=True); special.factorial(k + j) * a
    th.Poisson(rate=np.exp(X @ b)).logpdf(k); th.Normal(mu=b, sigma=a).logpdf(X).sum(1)
    th.Normal(mu=0, sigma=1).cdf(a * x)
    th.Weibull(shape=a, scale=2).sf(x); th.Binomial(n=3, p=a).pdf(k)
    th.Truncated(th.Normal(mu=a, sigma=1), low=0).logpdf(x)
    np.sum(th.Bernoulli(p=special.expit(b[:, None] * np.ones(4))).logpdf(seen[:, None, :]), axis=(1, 2))""".replace(
        "\n", ";"
    ).split(";"),
)
def test_each_array_construct_means_what_it_means_in_numpy(body):
    function = function_of(body)
    with np.errstate(all="ignore"):
        expected = function(*(DATA[name] for name in ("X", "seen", "x", "k", "j")), **AT)
    np.testing.assert_allclose(traced_values(function), expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    "body",
    """np.sum(X * b); X.sum(axis=0) @ b; logsumexp(X @ b); logsumexp([x, a * x]); np.logaddexp.reduce(X * b); x @ X @ b
    x[1:] * a; x[::-1] * a; X[0] @ b; np.roll(x, 1); np.cumsum(x); np.diff(x, prepend=0); (x[:, None] * x).sum(1)
    special.softmax(X * b)[:, 0]; X.reshape(3, -1).sum(0); np.concatenate([x, x]); sum(x); np.median(x); x.std()
    (X @ X.T)[:, 0]; X.ravel()[::2]; np.stack([x, x[::-1]]).sum(0)""".replace("\n", ";").split(";"),
)
def test_looking_across_rows_is_refused_with_the_reason(body):
    with pytest.raises(th.ModelError, match="looks across rows"):
        traced_values(function_of(body))


@pytest.mark.parametrize(
    "body, advice",
    [
        ("X * b", r"shape \(rows, 3\).*axis=1"),
        ("seen @ b", r"\(rows, 4\) and \(3,\)"),
        ("X @ a", r"beta=np.zeros"),
        ("x * b", "lengths differ"),
        ("x * a / X.shape[0]", "len"),
        ("X[np.arange(len(k)), k]", "take_along_axis"),
        ("X[:, k]", "take_along_axis"),
        ("x[x > 0]", "np.where"),
        ("b[3] * x", "out of bounds"),
        ("b[k + 1]", "count from 0"),
        ("np.arange(3.0)[k] * a", "np.take"),
        ("np.nansum(X * b, axis=1)", "missing"),
        ("special.comb(5, k, exact=True)", "exact"),
        ("X @ b if isinstance(b, np.ndarray) else x", "NumPy gives"),
        ("np.sum(X * b + np.random.default_rng().normal(size=3), axis=1)", "random"),
        ("th.Normal(mu=a).logpdf(x)", "sigma"),
        ("stats.poisson.logpmf(k, a)", r"th.Poisson\(rate=mu\).logpdf\(y\)"),
        ("stats.norm(a, 1).sf(x)", r"th.Normal\(mu=loc, sigma=scale\).sf\(y\)"),
        ("stats.burr.logpdf(x, a, 2)", "from_scipy"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(body, advice):
    with pytest.raises((th.ModelError, th.DataError), match=advice):
        traced_values(function_of(body))


@pytest.mark.parametrize("name", scipy_advice._FAMILIES)
def test_the_line_in_place_of_scipy_is_the_same_distribution(name):
    theirs = getattr(stats, name)
    values = {"a": 1.5, "b": 2.5, "c": 0.4, "df": 4, "kappa": 2, "mu": 1.2, "n": 5, "p": 0.3, "s": 0.6, "loc": 0.2}
    line = scipy_advice._FAMILIES[name]
    own = {key: values[key] for key in (theirs.shapes or "").replace(",", " ").split()}
    own |= {key: value for key, value in (("loc", 0.2), ("scale", 0.8)) if key in line}
    frozen = theirs(**own)
    y = frozen.median()
    expected = frozen.logpmf(y) if hasattr(theirs, "logpmf") else frozen.logpdf(y)
    assert eval(f"th.{line}", NAMES, own).logpdf(y) == approx(expected)


def helper(parts):
    from scipy.special import logsumexp as total

    return total(parts, axis=0)


def fills(X, x, *, a, b=(0, 0, 0)):
    terms = np.zeros_like(X)
    for place in range(len(b)):
        terms[:, place] = b[place] * x
    terms[:, 1:] += X[:, 1:]
    return helper([terms.sum(1), a * x])


def test_assignment_and_calls_to_helpers():
    assert traced_values(fills) == approx(fills(X, DATA["x"], a=AT["a"], b=AT["b"]))
    assert special.logsumexp is logsumexp and fills.__globals__["np"] is np


@th.family
def Counts(y, X, *, beta=np.zeros(3)):
    return th.Poisson(rate=np.exp(X @ beta)).logpdf(y)


@pytest.fixture(scope="module")
def by_formula():
    return th.fit(th.Poisson(), "y ~ b + c", COLUMNS)


@pytest.mark.parametrize(
    "model, data",
    [
        (Counts(), DATA),
        (Counts(X=X), DATA),
        (Counts(X="W"), {"y": DATA["y"], "W": pd.DataFrame(X)}),
        (Counts(X=["a", "b", "c"]), pd.DataFrame({name: COLUMNS[name] for name in "bcy"}).assign(a=True)),
        (th.Poisson(rate=lambda X, *, beta=np.zeros(3): np.exp(X @ beta)), DATA | {"X": X.tolist()}),
        (th.Poisson(rate=lambda *, beta=[0, 0, 0]: np.exp(X @ beta)), DATA),
        (th.Poisson(rate=lambda X, *, beta=np.zeros(3): np.exp(beta[0] + X[:, 1:] @ beta[1:])), DATA),
    ],
)
def test_a_matrix_times_a_vector_is_a_linear_predictor(model, data, by_formula, tmp_path):
    fit = pickle.loads(pickle.dumps(th.fit(model, "y", data)))
    assert len(fit._fitted.bindings[0].arguments.predictors) == 1
    assert fit.params["beta"] == approx(list(by_formula.params.values()), abs=1e-6)
    assert fit.se["beta"] == approx(list(by_formula.se.values()), rel=1e-5)
    assert fit.loglik == approx(by_formula.loglik)
    if "unsaved" not in fit._fitted.bindings[0].model.recipe:
        fit.save(tmp_path / "fit.json")
        assert th.load(tmp_path / "fit.json").params == approx(dict(fit.params))


def test_coefficients_in_a_function_take_part_in_everything(by_formula):
    fit = th.fit(th.Poisson(rate=lambda X, *, beta=np.zeros(3): np.exp(X @ beta)), "y", DATA)
    assert list(fit.predict({"X": X[:2]})) == approx(list(by_formula.predict()[:2]))
    with pytest.raises(th.DataError, match="3 values in each row"):
        fit.predict({"X": np.ones((2, 4))})
    assert fit.derive(lambda t: t["beta"] @ X[0]).value == approx(np.log(by_formula.predict()[0]))
    assert fit.conf_int(method="profile").lower.tolist() == approx(by_formula.conf_int(method="profile").lower.tolist())
    assert th.Likelihood(Counts(), "y", DATA).loglik({"beta": fit.params["beta"]}) == approx(fit.loglik)
    held = th.fit(th.Poisson(), "y ~ b", COLUMNS).loglik
    assert th.fit(Counts(), "y", DATA, fixed={"beta[3]": 0}).loglik == approx(held)
    assert th.fit(Counts(beta=[None, None, 0]), "y", DATA).loglik == approx(held)
    halves = [th.Likelihood(Counts(), "y", {"y": DATA["y"][k::2], "X": X[k::2]}) for k in (0, 1)]
    assert th.fit(halves[0] + halves[1]).params["beta"] == approx(fit.params["beta"], abs=1e-6)
    groups = th.fit_groups(Counts(), "y", DATA, by=np.arange(COUNT) % 2)
    assert groups["beta[2]"].iloc[1] == approx(th.fit(halves[1]).params["beta[2]"], abs=1e-6)
    assert Counts(X=X, beta=fit.params["beta"]).logpdf(DATA["y"]).sum() == approx(fit.loglik)


def test_bad_matrices_are_named():
    gappy = X.copy()
    gappy[:5, 1] = np.nan
    assert th.fit(Counts(), "y", DATA | {"X": gappy}).nobs == COUNT - 5
    with pytest.raises(th.NotIdentifiedError, match="collinear") as caught:
        th.fit(Counts(), "y", DATA | {"X": X[:, [0, 1, 1]]})
    assert list(caught.value.names) == ["beta[2]", "beta[3]"]
    with pytest.raises(th.DataError, match="lengths differ"):
        th.fit(Counts(), "y", DATA | {"X": X[1:]})
    with pytest.raises(th.ModelError, match="no column 'X'"):
        th.fit(Counts(), "y", {"y": DATA["y"]})
    with pytest.raises(th.DataError, match="index"):
        th.fit(Counts(X=pd.DataFrame(X)[::-1]), pd.Series(DATA["y"]))
    with pytest.raises(th.ModelError, match="shape"):
        Counts(beta=[1, 2])
    with pytest.raises(th.ModelError, match="array"):
        th.fit(Counts(), "y ~ x", DATA)


def test_a_matrix_of_coefficients_is_a_multinomial_logit():
    @th.family
    def Choice(k, X, *, B=np.zeros((3, 2))):
        odds = np.column_stack([np.zeros_like(X[:, 0]), X @ B])
        return np.take_along_axis(special.log_softmax(odds, axis=1), k[:, None], axis=1)[:, 0]

    expected = th.fit(th.Categorical(), "k ~ b + c", COLUMNS)
    assert th.fit(Choice(), "k", DATA).params["B"].T.ravel() == approx(list(expected.params.values()), abs=1e-6)


@th.family(sampler=lambda rng, size, *, psi, p: (p * (rng.random(size) < psi) > rng.random((*size, 4)).T).T)
def Occupancy(seen, *, psi: th.Probability, p: th.Probability):
    present = np.log(psi) + np.sum(th.Bernoulli(p=p).logpdf(seen), axis=1)
    return logsumexp([present, np.where(seen.any(axis=1), -np.inf, np.log1p(-psi))], axis=0)


def test_occupancy_is_a_zero_inflated_binomial():
    seen = DATA["seen"] & (np.random.default_rng(1).random(COUNT) < special.expit(1 + DATA["x"]))[:, None]
    visits = pd.DataFrame(seen, columns=list("abcd")).assign(x=DATA["x"], total=seen.sum(1))
    expected = th.fit(th.ZeroInflated(th.Binomial(n=4), zero="~ x"), "total", visits)
    for y, data in (("seen ~ x", {"seen": seen, "x": visits.x}), (list("abcd"), visits), (seen, visits)):
        fit = th.fit(Occupancy() if isinstance(y, str) else Occupancy(psi="~ x"), y, data)
        assert (fit.params["p"], fit.params["psi.x"]) == approx((expected.params["p"], -expected.params["zero.x"]))
        assert fit.se["psi.x"] == approx(expected.se["zero.x"])
    assert np.shape(fit.simulate(seed=0)) == (COUNT, 4)
    assert fit.distribution().logpdf(seen).sum() == approx(fit.loglik)
    assert Occupancy(psi=0.5, p=0.5).logpdf([[0, 0, 0, 0], [1, 0, 0, 0]]) == approx(np.log([17 / 32, 1 / 32]))
    with pytest.raises(th.ModelError, match="log-density of a vector"):
        fit.predict()
