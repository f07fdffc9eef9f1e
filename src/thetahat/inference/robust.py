"""Covariances that hold when the model is wrong: sandwich, clustered, and robust to autocorrelation."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted, Robust
from thetahat.inference.confidence.autocorrelation import in_time_order, newey_west
from thetahat.inference.confidence.leverage import cells, positive_part, sandwich
from thetahat.likelihood import replication
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.types import Floats, Ints


@np.errstate(all="ignore")
def with_robust_covariance(fitted: Fitted, cluster: Any = None, lags: int | None = None) -> Fitted:
    objective, point = fitted.plain, fitted.maximum.point
    if cluster is not None and lags is not None:
        raise ModelError("Give cluster= or lags=, not both.")
    parts = replication.bound_parts(objective)
    grouped = any(part.unit_of_rows() is not None for part in parts)
    if objective.sampling.dependence and (
        (cluster is not None and not grouped) or lags is not None or not objective.sampling.uncorrelated_scores
    ):
        raise ModelError(
            f"A covariance from single rows would ignore {objective.sampling.dependence}. Use fit.bootstrap()."
        )
    if objective.sampling.counts_rows:
        raise ModelError("In an extended mixture the number of rows is random too, which a sandwich would ignore.")
    clusters: tuple[Ints, ...] | None = ()
    if cluster is not None:
        label, (filling, freedom, clusters) = "clustered", _clustered(fitted, cluster)
    elif lags is not None:
        # Bartlett's window has 3 n / (2 (lags + 1)) equivalent degrees of freedom.
        label, filling = f"HAC ({lags} lags)", _autocorrelated(fitted, lags)
        freedom = min(1.5 * fitted.nobs / (lags + 1), fitted.nobs - 1)
    else:
        units = sum(float(part.unit_weights().sum()) for part in parts) if grouped else fitted.nobs
        label, freedom = "sandwich", (units or np.inf) - 1
        filling = replication.outer_product(objective, point, 1 + any(each.sampling for each in fitted.bindings))
    return replace(fitted, robust=Robust(label, sandwich(fitted, filling), max(freedom, 1), clusters, lags or 0))


def _clustered(fitted: Fitted, cluster: Any) -> tuple[Floats, float, tuple[Ints, ...] | None]:
    """With two columns, Cameron, Gelbach and Miller's sum of each one's estimate, less that of their cells."""
    model, into = fitted.only("Clustering")
    several = isinstance(cluster, (list, tuple)) and len(cluster) not in (model.binding.length, len(model.rows))
    ways = list(cluster) if several and all(isinstance(each, str) or np.ndim(each) for each in cluster) else [cluster]
    if len(ways) not in ((1, 2) if model.sampling.in_memory else (1,)):
        raise ModelError("cluster= takes one column, or for data in memory a list of two.")
    codes = tuple(map(model.binding.cluster_codes, ways)) if model.sampling.in_memory else None
    if codes and len(codes) == 2:
        ways.append(cells(*codes))
    totals = [into.back(model.cluster_scores(into(fitted.maximum.point), each)) for each in ways]
    if (least := min(map(len, totals))) < 2:
        raise DataError("There is only one cluster, and at least two are needed.")
    first, *others = (len(each) / (len(each) - 1) * each.T @ each for each in totals)
    return positive_part(fitted, first + others[0] - others[1]) if others else first, least - 1, codes


def _autocorrelated(fitted: Fitted, lags: int) -> Floats:
    model = fitted.only("A HAC covariance")[0]
    binding, weights = model.binding, model.unit_weights()
    if not isinstance(lags, Integral) or not 0 <= lags < binding.length:
        raise ModelError(f"lags must be a whole number from 0 to {binding.length - 1:,}, not {lags!r}.")
    if not binding.sampling and np.any(weights != 1):
        raise ModelError("A row that stands for several has no one place in time, so lags= takes no weights=.")
    return newey_west(in_time_order(fitted), lags)
