"""The calls that fit and compare."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.api.deferred import comparison, groups, many_parameters, nesting, references, robust, summary
from thetahat.api.deferred import study as studies
from thetahat.api.fit import Fit, fitted_of
from thetahat.api.likelihood import Likelihood
from thetahat.api.loading import LoadedFit
from thetahat.api.results import frame
from thetahat.estimation.estimate import estimate
from thetahat.likelihood.assembly import assemble, integrating, of_frame, of_function
from thetahat.likelihood.objective import Objective
from thetahat.model.frames import is_dask
from thetahat.spec.calls import arguments
from thetahat.spec.errors import ModelError, needs_rows, unknown

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.api.tables import Comparison, Study
    from thetahat.views.grid import Grid

_DEVICES = ("cpu", "gpu", "jax")


def fit(
    model: Any,
    y: Any = None,
    data: Any = None,
    *,
    weights: Any = None,
    sampling_weights: Any = None,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    penalty: Any = None,
    reml: bool = False,
    nodes: int | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> Fit:
    """Finds the maximum likelihood estimate, or raises an error that says why there is none.

    `model` is a family or a `Likelihood`. `y` is values, a column, a list of columns, a formula or `th.censored(...)`.
    `weights` count repeats of a row; `sampling_weights` are for surveys, and bring the sandwich covariance.
    `penalty` is "firth", `th.Ridge(strength)`, or priors as {name: distribution}. `start` is never needed.
    `fixed` holds any parameters at values, as {name: value}; they are not counted as estimated.
    `reml=True` maximises the restricted likelihood. `nodes` sets the quadrature over random effects; 1 is Laplace's.
    `data` may be a Dask frame, and `device="gpu"` runs the passes over the rows through JAX.
    """
    if device not in _DEVICES:
        raise ModelError(unknown("device", device, _DEVICES))
    if isinstance(model, Likelihood) and any(argument is not None for argument in (y, data, weights, sampling_weights)):
        raise ModelError("A Likelihood already holds its data, so give th.fit no other.")
    objective: Objective
    if is_dask(data):
        if device != "cpu" or reml or nodes:
            raise ModelError("device=, reml= and nodes= are for data in memory.")
        objective = of_frame(model, y, data, weights, sampling_weights)
    else:
        if not isinstance(model, Likelihood):
            model = Likelihood(model, y, data, weights=weights, sampling_weights=sampling_weights)
        if not model._parts:
            raise ModelError("This is the likelihood of a whole-data function. Fit that with th.maximize.")
        objective = assemble(integrating(model._parts, reml, nodes), device=device)
    options = arguments(
        start=start,
        fixed=fixed,
        penalty=penalty,
        reml=bool(reml) or None,
        nodes=nodes,
        seed=seed or None,
        device=None if device == "cpu" else device,
    )
    fitted = estimate(objective, start, penalty, fixed, seed)
    fitted = replace(fitted, options=options) if options else fitted
    surveyed = any(binding.sampling for binding in fitted.bindings)
    return Fit(robust.with_robust_covariance(fitted) if surveyed else fitted)


def maximize(
    function: Callable[..., Any],
    start: Mapping[str, Any],
    *,
    domains: Mapping[str, Any] | None = None,
    nobs: int | None = None,
) -> Fit:
    """Maximises a log-likelihood `function(**params)` that is not a sum over rows. A start may be an array.

    A domain comes from `domains` or from the argument's annotation. A function written in JAX gets exact derivatives,
    and any other numerical ones. `nobs` is for BIC.
    """
    return Fit(many_parameters.estimate_function(of_function(function, start, domains, nobs)))


def fit_groups(
    model: Any,
    y: Any = None,
    data: Any = None,
    *,
    by: Any,
    weights: Any = None,
    reml: bool = False,
    nodes: int | None = None,
) -> pd.DataFrame:
    """Fits the model to each group of rows. `by` is a column, a list of columns, or an array of labels.

    The table has each parameter, `<name>_se`, `loglik`, `nobs`, `status` and `message`. A group with no estimate keeps
    its row and never stops the rest. `weights`, `reml` and `nodes` are as in `th.fit`.
    """
    fit_all = groups.fit_partitioned_groups if is_dask(data) else groups.fit_each_group
    found, columns = fit_all(model, y, data, by, weights, reml, nodes), dict[str, Any]()
    for name, values, errors in zip(found.names, found.estimates.T, found.errors.T):
        columns |= {name: values, f"{name}_se": errors}
    columns |= {"loglik": found.loglik, "nobs": found.nobs, "status": found.statuses, "message": found.messages}
    # Beside a missing label, pandas would turn whole numbers into floats.
    keys = frame({name: np.array(own, object) if None in own else own for name, own in found.keys.items()})
    return frame(columns, keys.set_index(list(keys.columns)).index)


def compare(
    y: Any = None,
    families: Iterable[Any] | None = None,
    data: Any = None,
    *,
    weights: Any = None,
    discrete: bool | None = None,
    seed: int = 0,
) -> Comparison:
    """Ranks families by AICc. Without `families`, it tries all whose support suits the data.

    Whole numbers from 0 are taken for counts unless `discrete=False`. A family that fails keeps a row with its reason.
    Every family gets its goodness-of-fit statistics, and the best is checked by simulation.
    """
    from thetahat.api.tables import comparison_table

    return comparison_table(comparison.rank(y, families, data, weights, discrete, seed))


def study(
    model: Any,
    truth: Mapping[str, float] | None = None,
    n: int | Sequence[int] = (10, 30, 100),
    reps: int = 2000,
    source: Any = None,
    seed: int | None = 0,
    *,
    data: Any = None,
    censor_at: Any = None,
    quantile: float | None = None,
    level: float = 0.95,
) -> Study:
    """Draws `reps` data sets of each size `n` and fits each, to show bias, variance and how often intervals cover.

    The data come from the model at `truth`, or from another distribution, `source`. `data` holds fixed covariates and
    sets the size. `censor_at` is a limit, or a distribution of limits, for right censoring. `quantile` adds one.
    """
    from thetahat.api.tables import study_table

    design = studies.Design(model, truth, studies.checked_source(source), data, censor_at, quantile, level)
    sizes = [studies.rows_in(data)] if data is not None else np.ravel(n).tolist()
    return study_table({size: studies.run(design, size, reps, seed) for size in sizes})


def lr_test(
    small: Fit, large: Fit, *, reference: str = "auto", reps: int = 499, seed: int | None = 0
) -> references.Test:
    """The likelihood ratio test of a model against a larger one that contains it, fitted to the same rows.

    `reference` is "asymptotic", "simulation", or "auto" to simulate only where no formula holds.
    """
    if any(isinstance(each, LoadedFit) for each in (small, large)):
        raise needs_rows("A likelihood ratio test")
    return nesting.lr_test(fitted_of(small), fitted_of(large), reference, reps, seed)


def table(fits: Sequence[Fit] | Mapping[str, Fit]) -> Grid:
    """Fits side by side, as text with `to_html()` and `to_latex()`. A dict gives the columns their titles."""
    titled = fits if isinstance(fits, Mapping) else {f"({index})": each for index, each in enumerate(fits, 1)}
    if not titled:
        raise ModelError("There are no fits to show.")
    return summary.side_by_side({str(title): fitted_of(each) for title, each in titled.items()})
