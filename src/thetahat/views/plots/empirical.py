"""The distribution that the data show with no model, and how far chance alone moves it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from thetahat.spec.types import Floats, Ints
from thetahat.views.drawable import some_rows
from thetahat.views.plots.style import LEVEL

_MOST_POINTS = 600
_KAPLAN_MEIER_ROWS = 200_000
_TURNBULL_ROWS = 2000
_RESAMPLES = 100
_MOST_BINS = 12
_MOMENTUM = 0.9
_TAILS = np.array([[(1 - LEVEL) / 2], [(1 + LEVEL) / 2]])


class Empirical(NamedTuple):
    """The steps of an estimated distribution function, with a pointwise band for their middles."""

    method: str
    x: Floats
    begins: Floats  # before x, where the data say only that the step lies in between
    cdf: Floats  # just after each step
    middle: Floats  # half way up it, which is where a probability plot puts the value
    band: Floats  # 2 x steps


def thinned(count: int) -> Ints:
    """Few enough ranks to draw: evenly spread, and all of those in the tails."""
    if count <= _MOST_POINTS:
        return np.arange(count)
    tail = np.geomspace(1, count / 2, _MOST_POINTS // 3).astype(np.int64) - 1
    return np.unique(np.concatenate([tail, count - 1 - tail, np.linspace(0, count - 1, _MOST_POINTS // 3).astype(int)]))


def binned_means(x: Floats, y: Floats, weights: Floats, count: int | None, sample: Floats) -> list[Floats]:
    """Of x and of y, in `count` bins of equally many of the `sample` of x; or at each x, if None or they are few."""
    edges = np.unique(sample)
    if count and len(edges) > _MOST_BINS:
        edges = np.unique(np.quantile(sample, np.linspace(0, 1, min(count, _MOST_BINS), endpoint=False)))
    bins = np.searchsorted(edges[1:], x, "right")
    totals = np.bincount(bins, weights)
    return [np.bincount(bins, weights * each)[totals > 0] / totals[totals > 0] for each in (x, y)]


def of_exact(y: Floats, weights: Floats) -> Empirical:
    total = round(weights.sum())
    ranks = thinned(total)
    if np.all(weights == 1):
        x = np.sort(y)[ranks]
    else:
        order = np.argsort(y)
        x = y[order[np.searchsorted(np.cumsum(weights[order]), ranks + 0.5).clip(max=len(y) - 1)]]
    band: Any = special.betaincinv(ranks + 1, total - ranks, _TAILS)  # the law of a uniform order statistic
    return Empirical("data", x, x, (ranks + 1) / total, (ranks + 0.5) / total, band)


def of_censored(low: Floats, high: Floats, weights: Floats, entries: Floats | None = None) -> Empirical:
    """`entries` are for rows that are exact or right-censored, and that could be seen only from then on."""
    method, most = ("Kaplan\N{EN DASH}Meier", _KAPLAN_MEIER_ROWS)
    if not (by_risk := np.all((low == high) | (high == np.inf))):
        method, most = "Turnbull", _TURNBULL_ROWS
        # Rows that repeat, as inspections at set times do, lose nothing when merged.
        lower, upper = (np.unique(end, return_inverse=True)[1] for end in (low, high))
        _, first, inverse = np.unique(lower * len(low) + upper, return_index=True, return_inverse=True)
        if len(first) <= most:
            low, high, weights = low[first], high[first], np.bincount(inverse, weights).astype(float)
    rows = some_rows(len(low), most)
    if len(rows) < len(low):
        method += f" of {len(rows):,} rows"
    chosen = low[rows], high[rows], weights[rows]
    began = np.full(len(rows), -np.inf) if entries is None else entries[rows]
    x, cdf, error = _kaplan_meier(*chosen, began) if by_risk else _turnbull(*chosen)
    rise = np.diff(cdf, prepend=0)
    steps = np.flatnonzero((rise > 1e-3 / weights[rows].sum()) & np.isfinite(x))
    steps = steps[thinned(len(steps))]
    x, cdf, rise, error = x[steps], cdf[steps].clip(0, 1), rise[steps], error[steps]
    exact, lows = np.isin(x, low[rows][low[rows] == high[rows]]), np.append(-np.inf, np.sort(low[rows]))
    middle = cdf - np.where(exact, rise / 2, 0)  # inside an interval nothing is known, so its upper end stands for it
    with np.errstate(all="ignore"):
        size = cdf * (1 - cdf) / error**2  # how many exact values would be as precise
        size = np.where(size > 0.5, size, 1 / rise).clip(max=weights[rows].sum())
    band: Any = special.betaincinv(size * middle + 0.5, size * (1 - middle) + 0.5, _TAILS)
    return Empirical(method, x, np.where(exact, x, lows[np.searchsorted(lows, x) - 1]), cdf, middle, band)


def _kaplan_meier(low: Floats, high: Floats, weights: Floats, entries: Floats) -> tuple[Floats, Floats, Floats]:
    """The times, the distribution function and Greenwood's standard error."""
    x, places = np.unique(low, return_inverse=True)
    leaving, ending = (np.bincount(places, own, len(x)) for own in (weights, weights * (low == high)))
    entered = np.cumsum(np.bincount(np.searchsorted(x, entries), weights, len(x)))
    at_risk = np.maximum(entered - np.cumsum(leaving) + leaving, leaving)
    after = np.cumprod(1 - ending / at_risk)
    with np.errstate(all="ignore"):
        return x, 1 - after, after * np.sqrt(np.cumsum(ending / (at_risk * (at_risk - ending))))


def _turnbull(low: Floats, high: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The self-consistent estimate, with a standard error from resampling the rows."""
    low = np.where(low == high, np.nextafter(low, -np.inf), low)
    ends = np.unique(high)
    # Only the first upper end after some lower end can hold probability.
    x = ends[np.unique(np.searchsorted(ends, low, "right"))]
    first, last = np.searchsorted(x, low, "right"), np.searchsorted(x, high, "right")
    total = weights.sum()
    mass = _self_consistent(first, last, weights[None], np.full((1, len(x)), 1 / len(x)), 1000)
    resampled = np.random.default_rng(0).multinomial(round(total), weights / total, _RESAMPLES).astype(float)
    others = _self_consistent(first, last, resampled, np.tile(0.7 * mass + 0.3 / len(x), (_RESAMPLES, 1)), 80)
    return x, np.cumsum(mass[0]), np.cumsum(others, axis=1).std(axis=0)


def _self_consistent(first: Ints, last: Ints, weights: Floats, mass: Floats, iterations: int) -> Floats:
    """Each row shares its weight among the places first <= place < last. One line of `mass` is one data set."""
    sets, places = mass.shape
    offsets = np.arange(sets)[:, None] * (places + 1)
    enters, leaves, size = (first + offsets).ravel(), (last + offsets).ravel(), sets * (places + 1)
    shares, cumulative = (weights / weights.sum(axis=1, keepdims=True)).ravel(), np.zeros((sets, places + 1))
    before = mass
    for _ in range(iterations):
        np.cumsum(mass, axis=1, out=cumulative[:, 1:])
        held = cumulative.take(leaves) - cumulative.take(enters)
        ratios = np.divide(shares, held, out=np.zeros(len(held)), where=held > 0)
        change = np.bincount(enters, ratios, size) - np.bincount(leaves, ratios, size)
        # The plain iteration crawls, so each step also carries on some of the last.
        carried = (mass / before).clip(0.5, 2) ** _MOMENTUM
        before, mass = mass, (mass * carried * np.cumsum(change.reshape(sets, -1), axis=1)[:, :-1]).clip(1e-30)
        mass /= mass.sum(axis=1, keepdims=True)
    return mass
