"""The bootstrap: refits of data simulated from the fit, or resampled by rows or clusters."""

from __future__ import annotations

import warnings
from collections import Counter
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference.replicates import reasons, refits
from thetahat.inference.targets import Targets
from thetahat.likelihood import replication
from thetahat.likelihood.objective import Objective
from thetahat.spec.errors import CannotSimulateError, ModelError, NoMLEError, unknown
from thetahat.spec.types import Floats

SCHEMES = ("auto", "parametric", "rows")
DEFAULT_REPS = 2000


class Replicates(NamedTuple):
    values: Floats  # replicates x targets, for those that have an estimate
    scheme: str
    failed: Counter[str]


def scheme_for(fitted: Fitted, scheme: str, cluster: Any) -> str:
    """Parametric, unless the model cannot be simulated or the fit does not trust it."""
    if scheme not in SCHEMES:
        raise ModelError(unknown("bootstrap method", scheme, SCHEMES))
    if fitted.objective.sampling.counts_rows:
        raise ModelError("A bootstrap would fix the number of rows, which an extended likelihood takes as random.")
    if cluster is not None:
        if scheme == "parametric":
            raise ModelError("A parametric bootstrap draws independent rows, so it takes no cluster=.")
        return "clusters"
    if scheme != "auto":
        return scheme
    if fitted.objective.sampling.dependence:
        return "parametric"
    if fitted.robust:
        if fitted.robust.label != "sandwich":
            raise ModelError(
                f"Resampling rows would ignore what the {fitted.robust.label} covariance allows for. Give cluster=."
            )
        return "rows"
    try:
        replication.simulated(fitted.objective, fitted.point, np.random.default_rng(0), 1)
    except CannotSimulateError:
        return "rows"
    return "parametric"


@np.errstate(all="ignore")
def replicate(
    fitted: Fitted, targets: Targets, reps: int, scheme: str = "auto", cluster: Any = None, seed: int | None = 0
) -> Replicates:
    objective, point, scheme = fitted.objective, fitted.maximum.point, scheme_for(fitted, scheme, cluster)
    clusters = None if cluster is None else fitted.only("Clustering")[0].binding.cluster_codes(cluster)

    def make(rng: np.random.Generator, times: int) -> Objective:
        return (
            replication.simulated(objective, point, rng, times)
            if scheme == "parametric"
            else replication.resampled(objective, rng, times, clusters)
        )

    values, failed = [], Counter[str]()
    for peaks in refits(
        objective,
        make,
        None if fitted.maximum.ends and not objective.geometry.often_on_boundary else point,
        reps,
        seed,
        "bootstrap",
    ):
        failed, found = failed + reasons(peaks), peaks.found
        if targets.are_parameters:
            values.append(
                peaks.estimates()[0][found][:, [objective.space.names.index(label) for label in targets.labels]]
            )
        elif len(found):
            each = [
                targets.function(peaks.objective, peaks.points[found], np.full(len(found), k), found)[0]
                for k in range(len(targets))
            ]
            values.append(np.array(each).T)
    if failed.total() > reps - 2:
        raise NoMLEError(f"{failed.total():,} of the {reps:,} bootstrap data sets have no estimate: {dict(failed)}.")
    return Replicates(np.concatenate(values), scheme, failed)


@np.errstate(all="ignore")
def percentiles(fitted: Fitted, targets: Targets, replicates: Replicates, tail: float) -> tuple[Floats, Floats]:
    """Efron's bias-corrected and accelerated ends. The acceleration is the skewness of the rows' influence."""
    if fitted.maximum.ends:
        raise ModelError("Bootstrap intervals are not valid when the maximum is on a boundary. Use method='auto'.")
    normal, (centres, gradients) = NormalDist(), targets.at(fitted.objective, fitted.maximum.point)
    skews = np.zeros(len(targets))
    if replicates.scheme != "clusters" and not fitted.objective.sampling.dependence:
        source = fitted.plain
        if replicates.scheme == "parametric" and source.weight[0] < 2000 and not source.geometry.edge_parameters:
            source = replication.simulated(
                source, fitted.maximum.point, np.random.default_rng(0), int(20_000 // source.weight[0])
            )
        scores = source.unit_scores(
            np.tile(fitted.maximum.point, (len(source.weight), 1)), np.arange(len(source.weight))
        )[1]
        influence = scores.reshape(-1, source.space.size) @ (fitted.maximum.covariance @ gradients.T)
        weights = (
            source.unit_weights() / len(source.weight)
            if source is fitted.plain
            else np.full(len(influence), 1 / len(source.weight))
        )
        skews = np.nan_to_num((weights @ influence**3) / (weights @ influence**2) ** 1.5 / 6)
    ends = np.empty((2, len(targets)))
    for index, (values, centre, skew) in enumerate(zip(replicates.values.T, centres, skews)):
        below = (np.sum(values < centre) + 0.5 * np.sum(values == centre) + 0.5) / (len(values) + 1)
        bias = normal.inv_cdf(below)
        shifted = bias + np.array([-1, 1]) * normal.inv_cdf(1 - tail)
        shares = [normal.cdf(bias + z / max(1 - skew * z, 1e-9)) for z in shifted]
        ends[:, index] = np.quantile(values, shares, method="closest_observation")
    return ends[0], ends[1]


def bootstrap_intervals(fitted: Fitted, targets: Targets, tail: float) -> tuple[Floats, Floats]:
    replicates = replicate(fitted, targets, DEFAULT_REPS, seed=fitted.seed)
    if replicates.failed:
        warnings.warn(
            f"{replicates.failed.total()} of {DEFAULT_REPS} bootstrap data sets have no estimate and are left out.",
            stacklevel=4,
        )
    return percentiles(fitted, targets, replicates, tail)
