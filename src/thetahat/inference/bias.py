"""The bias of an estimate: Cox and Snell's first-order formula, or the bootstrap where that does not apply."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.estimation.fitted import Corrected, Fitted
from thetahat.inference import targets as target_of
from thetahat.inference.bootstrap import DEFAULT_REPS, replicate
from thetahat.inference.confidence.peak import is_regular
from thetahat.inference.replicates import affordable
from thetahat.inference.targets import Targets, estimates
from thetahat.likelihood.bound import Bound
from thetahat.spec.errors import ModelError


@np.errstate(all="ignore")
def corrected_values(fitted: Fitted, targets: Targets, seed: int | None = 0) -> Corrected:
    fitted, objective, which = replace(fitted, corrected=None), fitted.objective, np.arange(len(targets))
    if fitted.penalty:
        raise ModelError("A penalty biases the estimate on purpose, so there is no bias to correct.")
    values, point = estimates(fitted, targets)[0], fitted.point
    applies = is_regular(fitted) and not fitted.robust
    model, into = objective.summands[0]
    # The formula is in one model's own coordinates, which are the fit's unless a coefficient is fixed.
    applies &= len(objective.summands) == 1 and model.space.size == objective.space.size
    if applies and isinstance(model, Bound) and (found := model.first_order_bias(into(point))):
        _, gradients, hessians = targets.function(objective, np.tile(point, (len(which), 1)), which, None)
        label, bias = (
            "Cox-Snell",
            gradients @ into.back(found[0]) + 0.5 * (hessians * into.back_twice(found[1])).sum((1, 2)),
        )
    else:
        replicates = replicate(fitted, targets, affordable(objective, DEFAULT_REPS), seed=seed)
        left_out = f", {replicates.failed.total()} failed" * bool(replicates.failed)
        with np.errstate(invalid="ignore"):
            label, bias = f"{replicates.scheme} bootstrap{left_out}", replicates.values.mean(axis=0) - values
        # An estimate that can be infinite has no mean, and so no bias.
        bias = np.where(np.isfinite(bias), bias, 0)
    shifted = values - bias
    if fitted.maximum.ends:
        return Corrected(label, np.where((shifted >= targets.low) & (shifted <= targets.high), shifted, values))
    # A correction that would leave the range is made on the link's scale instead.
    on_line = targets.from_line(targets.to_line(values, which) - bias * targets.stretch(values, which), which)
    return Corrected(label, np.where((shifted > targets.low) & (shifted < targets.high), shifted, on_line))


def without_bias(fitted: Fitted, seed: int | None = 0) -> Fitted:
    if np.isinf(fitted.values).any():
        raise ModelError("An infinite estimate has no bias to correct. Fit the limiting family instead.")
    return replace(fitted, corrected=corrected_values(fitted, target_of.parameters(fitted.objective), seed))
