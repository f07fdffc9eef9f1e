"""Penalties and priors: summands that have no data of their own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives, RowSum
from thetahat.engine.derivative import gradient_and_hessian, slope
from thetahat.engine.graph import ZERO, Expr, lift, symbol
from thetahat.families.description import Params
from thetahat.families.family import as_family, given_values
from thetahat.families.whole_line import log_density_anywhere
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.quantity import Symbols, of_parameters
from thetahat.likelihood.sum import Penalty
from thetahat.likelihood.summands.independent import Independent
from thetahat.spec.errors import ModelError, listing, unknown
from thetahat.spec.inputs import CENSORING
from thetahat.spec.parameters import Ridge
from thetahat.spec.types import Floats, Ints

_EXACT_FIRTH_CELLS = 2e6  # rows x coordinates squared, up to which the penalty's own curvature is worked out


def penalty_for(specification: Any, base: Objective) -> Penalty:
    if isinstance(specification, Mapping) and specification:
        return _Priors(specification, base)
    if isinstance(specification, Ridge):
        return _Ridge(specification.strength, base)
    if not isinstance(specification, str):
        raise ModelError('penalty must be "firth", "ridge", th.Ridge(strength) or {parameter name: prior}.')
    if specification.lower() not in ("firth", "ridge"):
        raise ModelError(unknown("penalty", specification, ("firth", "ridge")))
    return Firth(base) if specification.lower() == "firth" else _Ridge(1.0, base)


class _Informative:
    centres: Mapping[str, float] = {}
    informative = True

    def refine(self, point: Floats) -> bool:
        return False


class _Ridge(_Informative):
    def __init__(self, strength: float, base: Objective) -> None:
        space = base.space
        chosen = (space.coefficients > 0) & [not name.endswith(".Intercept") for name in space.names]
        if not chosen.any():
            raise ModelError("A ridge penalty shrinks the coefficients of a formula, and this model has none.")
        self.label, self.names = f"ridge, strength {strength:g}", frozenset(np.array(space.names)[chosen].tolist())
        values, slopes = (np.sqrt(strength) * each[0, chosen] for each in space.parameters(np.zeros((1, space.size))))
        self._origin, self._slopes, self._curvature = values, slopes, -slopes.T @ slopes

    def derivatives(self, base: Objective, points: Floats, problems: Ints | None) -> Derivatives:
        scaled = np.where(self._slopes.any(axis=0), points, 0) @ self._slopes.T + self._origin
        return -0.5 * (scaled * scaled).sum(1), -scaled @ self._slopes, self._curvature[None]


class _Priors(_Informative):
    def __init__(self, priors: Mapping[str, Any], base: Objective) -> None:
        symbols, total = Symbols(base.space.names), ZERO
        families = {name: as_family(prior).traced() for name, prior in priors.items()}
        self.names, self.centres = frozenset(families), {}
        for name, family in families.items():
            values = given_values(family)
            if family.traits.discrete or any(value.ndim for value in values.values()):
                raise ModelError(f"The prior for {name} must be one continuous distribution, which {family!r} is not.")
            p = Params({key: lift(value) for key, value in values.items()})
            low, high = (lift(end).data for end in family.support(p))
            ends = base.space.domains()[:, base.space.names.index(symbols[name].data)]
            covers = isinstance(low, float) and isinstance(high, float) and low <= ends[0] and ends[1] <= high
            total += family.log_density(symbols[name], p) if covers else log_density_anywhere(family, symbols[name], p)
            # A median outside the domain is no start, and then the data's own start stands.
            median = family.ppf(0.5)
            self.centres[name] = median if ends[0] < median < ends[1] else np.nan
        self._graph: Expr = total
        self.label = "priors " + listing(f"{name} ~ {family!r}" for name, family in families.items())

    def derivatives(self, base: Objective, points: Floats, problems: Ints | None) -> Derivatives:
        return of_parameters(self._graph, base, points, problems)


class Firth:
    """Half the log-determinant of the information in the coefficients, or in the scalars if there are none.

    Other parameters, such as a spread, enter it at `reference` and are estimated without penalty.
    """

    label, names, informative = "Firth", frozenset[str](), False
    centres: Mapping[str, float] = {}

    def __init__(self, objective: Objective) -> None:
        (base, self._into), *others = objective.summands
        if others or not isinstance(base, Independent):
            raise ModelError("Firth's penalty needs a single likelihood of independent rows from one family.")
        layout, family = base.layout, base.binding.family.row_family
        self._inputs = layout.predictors or layout.scalars
        self.first = len(layout.scalars) if layout.predictors else 0
        self.reference = np.nan_to_num(base.starts({}, False).points[0, 0, : self.first])
        if family.traits.natural_exponential and CENSORING not in base.rows.columns and len(self._inputs) == 1:
            mean, variance = (base.space.graph(moment) for moment in family.moments(base.binding.params()))
            rise = slope(mean, self._inputs[0])
            self._information = [
                [rise * (rise / (variance + 1e-300)) * (symbol("weight") if "weight" in base.rows.columns else 1)]
            ]
        else:
            hessian = gradient_and_hessian(base.space.graph(base.graphs.row), self._inputs)[1]
            self._information = [[-entry for entry in line] for line in hessian]

    def refine(self, point: Floats) -> bool:
        before, self.reference = self.reference, self._into(point)[: self.first]
        return not np.allclose(before, self.reference, rtol=1e-8, atol=1e-8)

    def derivatives(self, objective: Objective, points: Floats, problems: Ints | None) -> Derivatives:
        base, points = objective.summands[0][0], self._into(points)
        assert isinstance(base, Independent)
        values, gradients = np.empty(len(points)), np.zeros(points.shape)
        hessians, penalised = np.zeros((*points.shape, points.shape[1])), slice(self.first, None)
        for index, point in enumerate(points):
            rows = base.problem(0 if problems is None else int(problems[index])).rows
            trial = np.concatenate([self.reference, point[penalised]])[None]
            exact = len(rows) * base.space.size**2 < _EXACT_FIRTH_CELLS
            steps = 1e-5 * np.eye(base.space.size)[penalised] if exact else np.zeros((0, base.space.size))
            found, slopes = self._value_and_slope(base, rows, np.vstack([trial, trial + steps, trial - steps]))
            values[index], gradients[index, penalised] = found[0], slopes[0]
            if exact:
                change = (slopes[1 : len(steps) + 1] - slopes[len(steps) + 1 :]) / 2e-5
                hessians[index, penalised, penalised] = 0.5 * (change + change.T)
        return self._into.derivatives((values, gradients, hessians))

    def _value_and_slope(self, base: Independent, rows: Rows, points: Floats) -> tuple[Floats, Floats]:
        layout, count = base.layout, len(self._inputs)
        designs = [rows.designs[name].block(0, len(rows)) for name in layout.predictors] or [
            np.ones((1, len(rows)))
        ] * count
        # Each entry of the rows' information, then its slope in each input: count x count x outputs x points x rows.
        entries = np.array(
            [
                [RowSum(lift(entry), rows, layout).by_row("slopes", points) for entry in line]
                for line in self._information
            ]
        )
        span, stops = range(count), np.cumsum([0, *map(len, designs)])
        information = np.block([[(designs[a] * entries[a, b, 0][:, None]) @ designs[b].T for b in span] for a in span])
        usable = np.isfinite(information).all((1, 2))
        usable[usable] = np.linalg.eigvalsh(information[usable])[:, 0] > 0
        information[~usable] = np.eye(stops[-1])
        inverse, pulls = np.linalg.inv(information), np.zeros((count, len(points), len(rows)))
        for a in span:
            for b in span:
                leverage = (
                    (inverse[:, stops[a] : stops[a + 1], stops[b] : stops[b + 1]] @ designs[b]) * designs[a]
                ).sum(1)
                pulls += 0.5 * leverage * entries[a, b, -count:]
        slopes = np.hstack([pull @ design.T for pull, design in zip(pulls, designs)])
        return np.where(usable, 0.5 * np.linalg.slogdet(information)[1], -np.inf), slopes
