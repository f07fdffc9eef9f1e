"""Penalties: a term added to a log-likelihood, in the same coordinates."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from thetahat.compute.rowsum import Derivatives, RowSum
from thetahat.engine.derivative import gradient_and_hessian, slope
from thetahat.engine.graph import ZERO, Expr, lift, symbol
from thetahat.families.description import Params
from thetahat.families.family import Family, as_family
from thetahat.likelihood.independent import Independent
from thetahat.likelihood.objective import Kink, Objective, Starts
from thetahat.likelihood.quantity import Symbols, of_parameters
from thetahat.model.rows import Rows
from thetahat.spec.errors import ModelError, listing, unknown
from thetahat.spec.parameters import Ridge
from thetahat.spec.types import Floats, Ints

_EXACT_FIRTH_CELLS = 2e6  # rows x coordinates squared, up to which the penalty's own curvature is worked out


class Penalty(Protocol):
    label: str

    def derivatives(self, base: Objective, points: Floats, problems: Ints | None) -> Derivatives: ...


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


class _Ridge:
    def __init__(self, strength: float, base: Objective) -> None:
        chosen = (base.coefficients > 0) & [not name.endswith(".Intercept") for name in base.names]
        if not chosen.any():
            raise ModelError("A ridge penalty shrinks the coefficients of a formula, and this model has none.")
        self.label = f"ridge, strength {strength:g}"
        slopes = base.parameters(np.zeros((1, base.size)))[1][0, chosen]
        self._curvature = -strength * slopes.T @ slopes

    def derivatives(self, base: Objective, points: Floats, problems: Ints | None) -> Derivatives:
        finite = np.where(self._curvature.any(axis=0), points, 0)
        gradients = finite @ self._curvature
        return 0.5 * (gradients * finite).sum(1), gradients, self._curvature[None]


class _Priors:
    def __init__(self, priors: Mapping[str, Any], base: Objective) -> None:
        symbols, total = Symbols(base.names), ZERO
        families = {name: as_family(prior).traced() for name, prior in priors.items()}
        for name, family in families.items():
            values = family.values()
            if family.discrete or any(value.ndim for value in values.values()):
                raise ModelError(f"The prior for {name} must be one continuous distribution, which {family!r} is not.")
            p = Params({key: lift(value) for key, value in values.items()})
            low, high = (lift(end).data for end in family.support(p))
            ends = base.domains()[:, base.names.index(symbols[name].data)]
            covers = isinstance(low, float) and isinstance(high, float) and low <= ends[0] and ends[1] <= high
            total += (family.log_density if covers else family.log_density_anywhere)(symbols[name], p)
        self._graph: Expr = total
        self.priors: dict[str, Family] = families
        self.label = "priors " + listing(f"{name} ~ {family!r}" for name, family in families.items())

    def derivatives(self, base: Objective, points: Floats, problems: Ints | None) -> Derivatives:
        return of_parameters(self._graph, base, points, problems)


class Firth:
    """Half the log-determinant of the information in the coefficients, or in the scalars if there are none.

    Other parameters, such as a spread, enter it at `reference` and are estimated without penalty.
    """

    label = "Firth"

    def __init__(self, base: Objective) -> None:
        if not isinstance(base, Independent):
            raise ModelError("Firth's penalty needs a single likelihood of independent rows from one family.")
        layout, family = base.chart.layout, base.binding.family
        self._inputs = layout.predictors or layout.scalars
        self.first = len(layout.scalars) if layout.predictors else 0
        self.reference = np.zeros(self.first)
        if family.natural_exponential and "kind" not in base.rows.columns and len(self._inputs) == 1:
            mean, variance = (base.chart.graph(moment) for moment in family.moments(base.binding.params()))
            rise = slope(mean, self._inputs[0])
            self._information = [
                [rise * (rise / (variance + 1e-300)) * (symbol("weight") if "weight" in base.rows.columns else 1)]
            ]
        else:
            hessian = gradient_and_hessian(base.chart.graph(base.graphs.row), self._inputs)[1]
            self._information = [[-entry for entry in line] for line in hessian]

    def derivatives(self, base: Objective, points: Floats, problems: Ints | None) -> Derivatives:
        assert isinstance(base, Independent)
        values, gradients = np.empty(len(points)), np.zeros(points.shape)
        hessians, own = np.zeros((*points.shape, points.shape[1])), slice(self.first, None)
        for index, point in enumerate(points):
            rows = base.problem(0 if problems is None else int(problems[index])).rows
            trial = np.concatenate([self.reference, point[own]])[None]
            exact = len(rows) * base.size**2 < _EXACT_FIRTH_CELLS
            steps = 1e-5 * np.eye(base.size)[own] if exact else np.zeros((0, base.size))
            found, slopes = self._value_and_slope(base, rows, np.vstack([trial, trial + steps, trial - steps]))
            values[index], gradients[index, own] = found[0], slopes[0]
            if exact:
                change = (slopes[1 : len(steps) + 1] - slopes[len(steps) + 1 :]) / 2e-5
                hessians[index, own, own] = 0.5 * (change + change.T)
        return values, gradients, hessians

    def _value_and_slope(self, base: Independent, rows: Rows, points: Floats) -> tuple[Floats, Floats]:
        layout, count = base.chart.layout, len(self._inputs)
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


class Penalised(Objective):
    """A log-likelihood plus a penalty."""

    def __init__(self, base: Objective, penalty: Penalty) -> None:
        self.base, self.penalty = base, penalty
        for trait in (
            "names",
            "far",
            "weight",
            *(name for name in Objective.__annotations__ if hasattr(Objective, name)),
        ):
            setattr(self, trait, getattr(base, trait))
        self.several_peaks |= isinstance(penalty, _Priors)

    def over(self, base: Objective | None) -> Penalised | None:
        if base is None:
            return None
        other = copy.copy(self)
        other.base, other.weight = base, base.weight
        return other

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        with np.errstate(all="ignore"):
            own, added = self.base.derivatives(points, problems), self.penalty.derivatives(self.base, points, problems)
            return own[0] + added[0], own[1] + added[1], own[2] + added[2]

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        found = [self.base.starts(given, rest)]
        if isinstance(self.penalty, _Priors):  # a prior may rule out where the data point
            centres = {name: float(prior.ppf(0.5)) for name, prior in self.penalty.priors.items()}
            found.append(self.base.starts(centres | dict(given or {}), False))
        return Starts(*map(np.concatenate, zip(*found)))

    def parameters(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        return self.base.parameters(points, problems)

    def bend(self, points: Floats, weights: Floats, problems: Ints | None = None) -> Floats:
        return self.base.bend(points, weights, problems)

    def point(self, values: Floats) -> Floats:
        return self.base.point(values)

    def domains(self) -> Floats:
        return self.base.domains()

    @property
    def coefficients(self) -> Floats:
        return self.base.coefficients

    def scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        return self.base.scores(points, problems)

    def row_weights(self) -> Floats:
        return self.base.row_weights()

    def information_at_a_kink(self, point: Floats) -> Floats:
        return self.base.information_at_a_kink(point) - self.penalty.derivatives(self.base, point[None], None)[2][0]

    def problem(self, index: int) -> Objective:
        return self.over(self.base.problem(index)) or self

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> Objective:
        return self.over(self.base.simulated(point, rng, times)) or self

    def resampled(self, rng: np.random.Generator, times: int, clusters: Ints | None = None) -> Objective:
        return self.over(self.base.resampled(rng, times, clusters)) or self

    def trials(self, rng: np.random.Generator, count: int) -> Floats:
        return self.base.trials(rng, count)

    def kinks(self) -> list[Kink]:
        return self.base.kinks()

    def far_from_peak(self) -> Objective | None:
        return self.over(self.base.far_from_peak())

    def smoothed(self, point: Floats, softness: float) -> Objective | None:
        return self.over(self.base.smoothed(point, softness))

    def refuse_early(self) -> None:
        if isinstance(self.penalty, Firth):  # the others can make up for collinear columns
            self.base.refuse_early()

    def verify(self, point: Floats) -> None:
        self.base.verify(point)

    def is_spike(self, point: Floats, value: float) -> bool:
        return self.base.is_spike(point, value)

    def settles(self, before: Floats, after: Floats) -> bool:
        return self.base.settles(before, after)

    def cause(self) -> str:
        return self.base.cause()
