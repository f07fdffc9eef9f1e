"""How the estimate would vary in new samples of growing size, if the fit were the truth."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.families.discrete.labelled import Labelled
from thetahat.inference.study import Design, Outcome, run
from thetahat.spec.errors import ModelError, ThetahatError
from thetahat.spec.types import Floats
from thetahat.views.drawable import Drawable

_SIZES = (5, 10, 20, 50, 100, 200)
_REPEATS = (1, 2, 4, 8)  # of the rows, where they have covariates
_MOST_ROWS = 4000
_REPS, _REPS_IF_SLOW, _TRIAL_REPS = 1000, 200, 20
_BINS, _MOST_BINS = 24, 120  # across one size's estimates, and across the axis that all sizes share


def sampling(fitted: Fitted, places: Sequence[int]) -> dict[str, Any]:
    drawable = Drawable.of(fitted, "The explorer")
    try:
        outcomes = _outcomes(fitted, drawable)
    except ThetahatError as error:
        return {"absent": f"New samples cannot be studied here. {error}"}
    failed = sum(outcome.failed.total() for outcome in outcomes.values())
    parameters = [_parameter(list(outcomes.values()), place) for place in places]
    notes = [
        "Estimates from new samples of n rows, drawn from the fitted model"
        + " with no censoring" * drawable.censored
        + " at the same covariates" * (not drawable.alike)
        + ". The triangle is the value that they aim at.",
        "The dotted curve is a normal one at the bound." * bool(parameters[0]["bound"]),
        f"{failed:,} samples with no estimate are left out." * bool(failed),
    ]
    return {
        "sizes": list(outcomes),
        "parameters": parameters,
        "note": " ".join(filter(None, notes)),
        "variance_note": "No unbiased estimator goes below the Cramér\N{EN DASH}Rao bound. A biased one can."
        if parameters[0]["bound"]
        else "The Cramér\N{EN DASH}Rao bound does not hold on a boundary, and the variance can fall faster than 1/n.",
    }


def _outcomes(fitted: Fitted, drawable: Drawable) -> dict[int, Outcome]:
    objective, binding = drawable.objective, drawable.objective.binding
    truth = dict(zip(fitted.names, fitted.values.tolist()))
    if isinstance(drawable.family, Labelled):
        raise ModelError("That is done for numbers, and not for labels.")
    if np.isinf(fitted.values).any() or (drawable.family.traits.discrete and fitted.status == "boundary"):
        raise ModelError("The estimate is at a limit of the family.")
    tables: dict[int, Any] = dict.fromkeys(size for size in _SIZES if size > 2 * objective.space.size)
    if not drawable.alike:
        rows = np.arange(len(drawable.y))
        tables = {
            times * len(rows): {column.name: column.take(np.tile(rows, times)) for column in binding.columns.values()}
            for times in _REPEATS
            if times * len(rows) <= _MOST_ROWS
        }
    designs = {size: Design(binding.family, truth, None, data, None, None, 0.95) for size, data in tables.items()}
    quick, outcomes = _refits_quickly(fitted, drawable), {}
    for size in sorted(designs, reverse=True):
        # Finding that a sample has no estimate is slow, and smaller samples would fail more often still.
        if not quick and run(designs[size], size, _TRIAL_REPS, fitted.seed, coverage=False).failed.total() > 2:
            break
        outcomes[size] = run(designs[size], size, _REPS if quick else _REPS_IF_SLOW, fitted.seed, coverage=False)
    if not outcomes:
        raise ModelError("Too many of them have no estimate." if designs else "The model or the data are too large.")
    return dict(sorted(outcomes.items()))


def _refits_quickly(fitted: Fitted, drawable: Drawable) -> bool:
    """A sample whose maximum is not smooth and single leaves the batch for a search of its own."""
    objective = drawable.objective
    nonsmooth = objective.geometry.nonsmooth_elsewhere or objective.geometry.nonsmooth_at_data
    rough = nonsmooth or objective.geometry.multimodal or objective.geometry.unbounded or drawable.family.traits.limits
    near_rounding = np.any(fitted.errors < 1e-11 * abs(fitted.values))
    return drawable.alike and not (rough or near_rounding)


def _parameter(outcomes: list[Outcome], place: int) -> dict[str, Any]:
    """Every size shares one axis, so that the narrowing shows."""
    truth, typical = outcomes[0].truth[place], outcomes[0].estimates[:, place]
    seen = np.concatenate([typical, outcomes[0].moments[:, place], outcomes[-1].estimates[:, place]])
    low, first, third, high = np.quantile(np.append(seen[abs(seen) < 1e40], truth), [0.002, 0.1, 0.9, 0.998])
    reach = 1.5 * (third - first) or np.inf  # the long tail of a small sample must not squeeze the rest
    low, high = max(low, first - reach), min(high, third + reach)
    low, high = (low, high) if low < high else (truth - 0.5, truth + 0.5)
    bounds = [float(outcome.bound[place]) for outcome in outcomes]
    has_bound = all(0 < bound < np.inf for bound in bounds)
    has_moments = all(np.isfinite(outcome.moments[:, place]).mean() > 0.5 for outcome in outcomes)
    samples = []
    for outcome, bound in zip(outcomes, bounds):
        sample = {"likelihood": _histogram(outcome.estimates[:, place], low, high)}
        if has_moments:
            sample["moments"] = _histogram(outcome.moments[:, place], low, high)
        if has_bound:
            x = (truth + bound**0.5 * np.linspace(-4, 4, 81)).tolist()
            sample["bound"] = {"x": x, "y": list(map(NormalDist(truth, bound**0.5).pdf, x))}
        samples.append(sample)
    edges = [edge for sample in samples for edge in sample["likelihood"]["x"]]
    return {
        "range": [min(low, *edges), max(high, *edges)],
        "truth": truth,
        "samples": samples,
        "likelihood": [_variance(outcome.estimates[:, place]) for outcome in outcomes],
        "moments": [_variance(outcome.moments[:, place]) for outcome in outcomes] if has_moments else None,
        "bound": bounds if has_bound else None,
    }


def _histogram(estimates: Floats, low: float, high: float) -> dict[str, list[float]]:
    """The edges and heights of bars that reach no further than the estimates do."""
    inside = np.sort(estimates[abs(estimates - (low + high) / 2) <= 0.501 * (high - low)])
    first, last = (inside[0], inside[-1]) if len(inside) else (low, high)
    width = max((last - first) / _BINS, (high - low) / _MOST_BINS)
    gaps = np.diff(inside)
    gaps = gaps[gaps > 1e-4 * width]
    if not len(gaps):
        edges = first + width * np.array([-0.5, 0.5])
    elif len(gaps) < len(inside) / 3 and gaps.min() > width / 8:
        # Estimates from counts lie on a lattice, and bins out of step with it would look like a comb.
        step = gaps.min() * np.ceil(width / gaps.min() - 1e-3)
        edges = first - gaps.min() / 2 + step * np.arange((last - first + gaps.min() / 2) // step + 2)
    else:
        edges = np.linspace(first, last, max(round((last - first) / width), 1) + 1)
    return {"x": edges.tolist(), "y": (np.histogram(inside, edges)[0] / len(estimates) / np.diff(edges)).tolist()}


def _variance(values: Floats) -> float | None:
    """None where it is infinite, or where leaving out the samples with no estimate would flatter the method."""
    known = values[~np.isnan(values)]
    return float(known.var(ddof=1)) if len(known) > max(0.99 * len(values), 1) and abs(known).max() < 1e40 else None
