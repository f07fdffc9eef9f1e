"""Does the model fit? Each statistic is set against its values in data simulated from the fit and refitted."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from math import erfc, sqrt
from typing import Any

import numpy as np

from thetahat.engine.graph import symbol
from thetahat.estimation.batch import Peaks
from thetahat.estimation.fitted import Fitted
from thetahat.families.whole_line import log_tails_anywhere
from thetahat.inference import patterns
from thetahat.inference.replicates import affordable, own_stream, reasons, refits
from thetahat.inference.residuals import normal_scores, off_the_edge
from thetahat.likelihood import replication
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.replication import bound_parts
from thetahat.model.response import LEFT, RIGHT
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats, Ints

DEFAULT_REPS = 999
LEVEL = 0.05
ANDERSON_DARLING, KOLMOGOROV_SMIRNOV, CHI_SQUARE, WHITE = (
    "Anderson-Darling",
    "Kolmogorov-Smirnov",
    "chi-square",
    "information matrix",
)

# Each statistic's distribution settles as the rows grow, so that larger data are set against this many simulated rows.
_SIMULATED_ROWS = 1000
_MAX_WHITE_SIZE = 30


@dataclass(frozen=True)
class Checked:
    statistics: dict[str, float]
    pvalues: dict[str, float]
    pvalue: float  # of the smallest of those, allowing for there being several
    reps: int
    failed: Counter[str]
    autocorrelation: float | None  # of neighbouring residuals, where it is too large to be chance
    against: list[str]  # the strongest test, and after it any others that fail with that allowance
    evidence: tuple[int, str]  # how many rows there are to judge by, or events if those are fewer


def distances(tails: Floats, weights: Floats | None = None) -> dict[str, Floats]:
    """The Anderson-Darling statistic, and the Kolmogorov-Smirnov distance, for each line of rows."""
    with np.errstate(all="ignore"):
        count = tails.shape[2] if weights is None else weights.sum()
        lower, upper = off_the_edge(tails, count)
        if weights is None:
            lower, upper, weights = np.sort(lower), -np.sort(-upper), np.ones(tails.shape[2])
        else:
            order = np.argsort(lower[0])
            lower, upper, weights = lower[:, order], upper[:, order], weights[order]
        after = np.cumsum(weights)
        middle, shares = 2 * after - weights, np.exp(lower)
        darling = -count - (lower @ (weights * middle) + upper @ (weights * (2 * count - middle))) / count
        smirnov = np.maximum((after / count - shares).max(1), (shares - (after - weights) / count).max(1))
    return {ANDERSON_DARLING: darling, KOLMOGOROV_SMIRNOV: smirnov}


def _statistics(
    peaks: Peaks, problems: Ints, edges: Floats | None, columns: list[patterns.Columns], rng: np.random.Generator
) -> dict[str, Floats]:
    """Scaled so that their distributions do not depend on the number of rows."""
    objective, points = peaks.objective, peaks.points[problems]
    weights = objective.unit_weights() if len(objective.weight) == 1 else None
    weights = weights if weights is not None and np.any(weights != 1) else None
    tails, found = replication.tails(objective, points, problems, rng), {}
    if tails is not None:
        found = distances(tails, weights)
        found[KOLMOGOROV_SMIRNOV] *= np.sqrt(objective.weight[problems])
    if edges is not None:
        found.pop(KOLMOGOROV_SMIRNOV)
        found[CHI_SQUARE] = _chi_square(bound_parts(objective)[0], objective.summands[0][1](points), problems, edges)
    if tails is not None and (objective.sampling.in_time_order or any(columns)):
        residuals = np.clip(normal_scores(tails), -6, 6)
        found |= _ljung_box(residuals) if objective.sampling.in_time_order else {}
        found |= patterns.statistics(objective, points, problems, residuals, columns)
    smooth = not (
        objective.sampling.dependence
        or objective.geometry.nonsmooth_at_data
        or objective.geometry.nonsmooth_elsewhere
        or objective.geometry.edge_parameters
    )
    if smooth and 0 < objective.space.size <= _MAX_WHITE_SIZE:
        scores = np.where(peaks.pinned[problems, None], 0, objective.unit_scores(points, problems)[1])
        outer = (scores.mT if weights is None else scores.mT * weights) @ scores
        # White's identity says that this is the identity matrix.
        gap = peaks.covariances[problems] @ outer - np.eye(objective.space.size) * ~peaks.pinned[problems, None]
        found[WHITE] = objective.weight[problems] * (gap * gap.mT).sum((1, 2))
    return found


def _ljung_box(residuals: Floats) -> dict[str, Floats]:
    """For a series: what is left in its residuals, and in their squares, of correlation with the recent past."""
    count, found = residuals.shape[1], {}
    for name, values in (("autocorrelation", residuals), ("autocorrelation of squares", residuals**2)):
        values = values - values.mean(axis=1, keepdims=True)
        sums = [
            (values[:, lag:] * values[:, :-lag]).sum(1) ** 2 / (count - lag)
            for lag in range(1, min(10, count // 4) + 1)
        ]
        found[name] = count * (count + 2) * np.sum(sums, axis=0) / (values * values).sum(1) ** 2
    return found


def _count_edges(objective: Objective) -> Floats | None:
    """For uncensored counts, the upper ends of a few bins that each hold a fair share of the rows."""
    model, *others = bound_parts(objective)
    if others or not (model.traced and model.binding.family.traits.discrete) or CENSORING in model.rows.columns:
        return None
    shares = (0.02, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.98)
    return np.unique(
        np.quantile(model.rows.columns["y"], shares, method="inverted_cdf", weights=objective.unit_weights())
    )


def _chi_square(objective: Bound, points: Floats, problems: Ints, edges: Floats) -> Floats:
    family, p, rows = objective.binding.family.row_family, objective.binding.params(), objective.rows
    y, weights = (
        values.reshape(len(objective.weight), -1)[problems] for values in (rows.columns["y"], objective.unit_weights())
    )
    alike = not rows.designs and rows.columns.keys() <= {"y", "weight"}
    source = rows.take(rows.bounds[:-1], np.arange(len(objective.weight) + 1)) if alike else rows
    below = np.exp(log_tails_anywhere(family, symbol("edge"), p)[0])
    expected = [
        (objective.of(below, source.with_scalars({"edge": edge})).values(points, problems) * weights).sum(1)
        for edge in edges
    ]
    seen = [((y <= edge) * weights).sum(1) for edge in edges]
    seen_in, expected_in = (np.diff(each, axis=0, prepend=0, append=weights.sum(1)[None]) for each in (seen, expected))
    return ((seen_in - expected_in) ** 2 / np.maximum(expected_in, 1e-6)).sum(0)


@np.errstate(all="ignore")
def check(fitted: Fitted, reps: int | None = None, seed: int | None = 0, by: Any = None) -> Checked:
    objective, point, rng = fitted.objective, fitted.maximum.point, own_stream(seed)
    if not objective.sampling.in_memory:
        raise ModelError("check() needs the rows of the fit in memory, and a family to simulate them from.")
    if fitted.penalty or any(binding.sampling for binding in fitted.bindings):
        raise ModelError("check() is for a fit with no penalty and no sampling weights.")
    (part, into), *rest = objective.summands
    moves = into.back(np.eye(part.space.size))
    if (
        isinstance(part, Bound)
        and not rest
        and (tests := part.score_tests(into(point), moves @ fitted.maximum.covariance @ moves.T))
    ):
        return _by_chi_square(fitted, tests)
    real, edges = Peaks.of(objective, fitted.maximum), _count_edges(objective)
    columns = patterns.columns_of(fitted, by)
    # Each repeat needs a random share of its own.
    real.objective = objective = replication.written_out(patterns.numbered(objective, columns))
    found = _statistics(real, np.zeros(1, int), edges, columns, rng)
    observed = {name: float(values[0]) for name, values in found.items()}
    if not observed:
        raise ModelError("No check applies to this model.")
    # A sample of the rows would break up small groups.
    model, failed, batches = (by is None and objective.subsample(_SIMULATED_ROWS)) or objective, Counter[str](), []
    reps = affordable(model, DEFAULT_REPS) if reps is None else reps
    near = (
        None if fitted.maximum.ends and not (fitted.maximum.kinked or objective.geometry.often_on_boundary) else point
    )
    for peaks in refits(
        model,
        lambda rng, times: replication.simulated(model, point, rng, times),
        near,
        reps,
        rng,
        "checking",
        rough=True,
    ):
        failed += reasons(peaks)
        if len(peaks.found):
            found = _statistics(peaks, peaks.found, edges, columns, rng)
            batches.append(np.array([found[name] for name in observed]).T)
    table = np.nan_to_num(np.vstack([list(observed.values()), *batches]), nan=0.0)
    # Each data set's p-value on each statistic, the real one first. Values equal up to rounding count as ties.
    ordered = np.sort(table, axis=0)
    pvalues = np.array(
        [len(table) - np.searchsorted(line, own - 1e-7 * (1 + abs(own))) for line, own in zip(ordered.T, table.T)]
    ) / len(table)
    # Many tests share the smallest p-value that there is, so those ties go to the value that lies farthest out.
    middle, high = np.quantile(table, [0.5, 0.9], axis=0)
    beyond = np.round((table - middle) / (high - middle + 1e-7 * (1 + abs(high))), 5).T
    ranks = pvalues - np.where(pvalues * len(table) < 1.5, 0.5 / len(table) * beyond / (1 + beyond), 0)
    smallest = ranks.min(axis=0)
    allowed = {name: float(np.mean(smallest <= rank)) for name, rank in zip(observed, ranks[:, 0])}
    strongest, *others = sorted(allowed, key=allowed.__getitem__)
    against = [strongest, *(name for name in others if allowed[name] <= LEVEL)]
    if KOLMOGOROV_SMIRNOV in observed:
        observed[KOLMOGOROV_SMIRNOV] /= sqrt(fitted.nobs)
    each, correlation = dict(zip(observed, pvalues[:, 0].tolist())), _autocorrelation(fitted, rng)
    return Checked(observed, each, allowed[strongest], reps, failed, correlation, against, _evidence(fitted))


def _by_chi_square(fitted: Fitted, tests: dict[str, tuple[float, int]]) -> Checked:
    from scipy.special import chdtrc

    pvalues = {name: float(chdtrc(df, statistic)) for name, (statistic, df) in tests.items()}
    *parts, overall = pvalues
    strongest, *others = sorted(parts, key=pvalues.__getitem__)
    against = [strongest, *(name for name in others if pvalues[name] * len(parts) <= LEVEL)]
    statistics = {name: statistic for name, (statistic, _) in tests.items()}
    return Checked(statistics, pvalues, pvalues[overall], 0, Counter(), None, against, _evidence(fitted))


def _evidence(fitted: Fitted) -> tuple[int, str]:
    """An event is a value that is not censored to one side, a rarer outcome, or one of the things counted."""
    events = 0.0
    for binding in fitted.bindings:
        columns = binding.rows.columns
        weights, y, own = columns.get("weight", np.ones(len(binding.rows))), columns.get("y"), float(binding.nobs)
        if "kind" in columns:
            own = weights[~np.isin(columns["kind"], (LEFT, RIGHT))].sum() or own
        elif binding.family.traits.discrete and y is not None and y.min() >= 0:
            outcomes = bool(binding.levels) or y.max() <= 1
            own = own - np.bincount(y.astype(int), weights).max() if outcomes else min(own, (weights * y).sum())
        events += own
    return int(events), "rows" if events == fitted.nobs else "event" + "s" * (int(events) != 1)


def _autocorrelation(fitted: Fitted, rng: np.random.Generator) -> float | None:
    objective = fitted.plain
    tails = replication.tails(objective, fitted.point[None], None, rng)
    if tails is None or objective.sampling.dependence or tails.shape[2] < 20 or np.any(objective.unit_weights() != 1):
        return None
    steps = np.diff(fitted.bindings[0].rows.columns["y"])
    if np.all(steps >= 0) or np.all(steps <= 0):
        return None  # sorted data say nothing about time
    residuals = np.clip(normal_scores(tails[:, 0, :200_000]), -5, 5)
    residuals -= residuals.mean()
    correlation = float(residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-300))
    return correlation if erfc(abs(correlation) * sqrt(len(residuals) / 2)) < 0.002 else None
