"""The log-likelihood of a Gaussian series, from the Kalman filter."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from thetahat.compute.kalman import Kalman, Shape, compile_kalman, diffuse_start
from thetahat.compute.rows import Rows
from thetahat.dependence.arima import ARIMA
from thetahat.dependence.gaussian_series import GaussianSeries, times
from thetahat.engine.algebra.definite import inverse_if_definite
from thetahat.engine.graph import Expr, lift, symbol, where
from thetahat.engine.recurrence import Steps, state
from thetahat.engine.solver import climb
from thetahat.families.description import Params, per_structure
from thetahat.families.family import Family
from thetahat.likelihood.geometry import Geometry
from thetahat.likelihood.objective import Starts
from thetahat.likelihood.summands.sequential import Sequential, Timeline
from thetahat.likelihood.summands.starting import find_starts
from thetahat.spec.errors import DataError, ModelError, NotIdentifiedError, listing
from thetahat.spec.inputs import OFFSET, PREDICTOR
from thetahat.spec.types import Flags, Floats
from thetahat.terms.design import Design

_MOST_AMPLIFICATION = 1e10  # of rounding errors, which leaves the log-likelihood about eight decimals
_SEASONS_FOR_A_START, _START_ROWS, _ROWS_FOR_SMALLER_MODELS = 12, 4096, 16_000
_COSTLY = 10**6  # entries of the covariance over all the rows: a few milliseconds
_NEEDED = 6.0  # standard errors from zero
_WITHIN_REACH = 2.0  # of log-likelihood: what one more lag gains by chance


@per_structure
def _graphs(family: GaussianSeries, arguments: tuple[Expr, ...], steady: bool) -> tuple[Shape, Steps, Expr]:
    p = Params(zip(family.domains, arguments))
    ar, shocks, noise = family.equation(p)
    full = times(ar, family.difference)
    if steady and isinstance(noise, Expr):
        shocks, noise = [*shocks, (noise, full)], 0
    polynomials = [ar, full, *(own for _, own in shocks)]
    step = [symbol("y") - p.get("mu", 0), symbol("observed"), noise, *(variance for variance, _ in shocks)]
    return (
        Shape(tuple(map(tuple, polynomials)), steady),
        Steps(tuple(lift(term) for own in polynomials for term in own.values()), tuple(map(lift, step))),
        where(symbol("observed"), family.log_density(state(2), symbol("y"), p), 0),
    )


class Filtered(Sequential):
    family: GaussianSeries
    _exact = True  # or else it only proposes, and takes the quicker recursion whatever that does to rounding

    def _set_graphs(self) -> None:
        assert self.timeline is not None
        p, by_row = self.binding.params(), {*self.rows.columns, *self.rows.designs}
        varying = [name for name, graph in p.items() if name != "mu" and not by_row.isdisjoint(graph.inputs)]
        if lags := [name for name in varying if not name.startswith("sigma")]:
            raise ModelError(f"{listing(lags)} must be the same in every row. For one that varies, use th.recursion.")
        # Chandrasekhar's recursion differences the noise too, and undoing that magnifies its rounding.
        rows, order = len(self.timeline.rows), len(self.family.differences)
        amplification = (rows**order / max(self.family.differences, default=1) ** (order - 1)) ** 2
        accurate = not (self._exact and "sigma_obs" in p) or amplification < _MOST_AMPLIFICATION
        steady = bool(accurate and not varying and self.timeline.observed.all())
        self.shape, self.steps, self.term = _graphs(self.family, tuple(p.values()), steady)

    @cached_property
    def _diffuse(self) -> tuple[Floats, Floats, Floats]:
        assert self.timeline is not None
        return diffuse_start(self.family.difference, self.timeline.observed)

    def _laid_out(self, rows: Rows, line: Timeline) -> dict[str, Floats]:
        columns = super()._laid_out(rows, line)
        if self.family.differences and line is self.timeline:
            columns["diffuse"] = np.tile(self._diffuse[0], rows.count)
        return columns

    def _compiled(self, *arguments: Any) -> Kalman:
        kernel = compile_kalman(self.shape, *arguments)
        return kernel if self.shape.steady or self.shape.resumed else kernel.starting_with(self._diffuse[1])

    @property
    def predictable(self) -> Flags:
        return self.by_row(self._diffuse[0]) == 0

    def _forgets(self, points: Floats) -> bool:
        return not self.family.differences and self.shape.size < 14

    @property
    def work(self) -> float:
        return float(len(self.rows) * self.space.size**2 * self.shape.size ** (1 if self.shape.steady else 2))

    def _geometry(self, geometry: Geometry) -> Geometry:
        """In a short series, autoregressive and moving-average roots can nearly cancel in more than one way."""
        family, short = self.binding.family, len(self.binding.rows) * self.space.size <= 2000
        may_cancel = isinstance(family, ARIMA) and any(
            family.lags[f"{s}ar"] and family.lags[f"{s}ma"] for s in ("", "s")
        )
        return super()._geometry(geometry)._replace(profiles_branch=may_cancel and short)

    def unmirrored(self) -> Filtered | None:
        if not (isinstance(self.family, ARIMA) and self.family.traits.symmetric):
            return None
        arguments = copy.copy(self.binding.arguments)
        arguments.joint_domains = [*arguments.joint_domains, *self.family.invertible]
        model = replace(self.binding.model, arguments=arguments)
        other = Filtered(replace(self.binding, model=model), self.rows)
        return other if other.declared.joint != self.declared.joint else None

    def refuse_early(self) -> None:
        super().refuse_early()
        if not self.predictable.any():
            raise DataError(
                f"The first {self.shape.diffuse:,} values only start {self.family.name} off, "
                f"and {self.binding.response.name} has {len(self.predictable):,}."
            )
        design, key = self.rows.designs.get(PREDICTOR + "mu"), PREDICTOR + "mu"
        if design and self.family.differences and self.timeline and self.timeline.observed.all():
            predictor, left = self.binding.arguments.predictors[key], self._differenced(self.rows).designs[key].dense
            sizes, directions = np.linalg.eigh(left @ left.T / left.shape[1])
            lost = predictor.basis.to_coefficients @ directions[:, sizes < 1e-15 * sizes.max(initial=1e-10)]
            shares = abs(lost * predictor.basis.sizes[:, None]).max(1, initial=0)
            names = [name for name, share in zip(predictor.names, shares) if share > 1e-6]
            if names and self.space.declared.tied.isdisjoint(names):
                raise NotIdentifiedError(
                    f"{listing(names)} cannot be estimated, because {self.family.name} already allows for any such "
                    "level, trend or seasonal pattern. Remove it from the formula.",
                    names,
                )

    # Starts, and quicker likelihoods for the search.

    def _without_gaps(self, rows: Rows) -> Rows:
        """Each gap is filled from the nearest rows of the same season."""
        assert self.timeline is not None
        line, season = self.timeline, max(self.family.differences, default=1)
        if line.observed.all():
            return rows

        def filled(values: Floats) -> Floats:
            values, steps = values[line.rows], np.arange(len(line.rows))
            for phase in np.unique(steps[~line.observed] % season):
                in_phase = steps[phase::season]
                seen = in_phase[line.observed[in_phase]] if line.observed[in_phase].any() else steps[line.observed]
                values[in_phase] = np.interp(in_phase, seen, values[seen])
            return values

        return _mapped(rows, filled)

    def _differenced(self, rows: Rows) -> Rows:
        rows, count = self._without_gaps(rows), self.shape.diffuse
        if not count:
            return rows
        made = _mapped(rows, self.family.differenced)
        others = {name: own[count:] for name, own in rows.columns.items() if name not in ("y", OFFSET + "mu")}
        designs = {key: own.take(np.arange(count, len(rows))) for key, own in rows.designs.items()}
        return replace(
            made.with_columns(others), designs=designs | {k: made.designs[k] for k in designs if k == PREDICTOR + "mu"}
        )

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        if len(self.weight) > 1:
            return super().starts(given, rest)
        return self._starts(given, rest, {})

    def _starts(self, given: Mapping[str, float] | None, rest: bool, known: Mapping[str, float]) -> Starts:
        few = self.subsample(_START_ROWS, fair=False) or self
        return find_starts(self.binding, self.space, few._differenced(few.rows), given, rest, known)

    def neighbours(self, point: Floats) -> Starts | None:
        """The peaks of each model with one lag fewer, unless the data clearly need that lag.

        In a seasonal model, also those from the starts of one season's polynomials with the other's left as they are.
        """
        if not (isinstance(self.family, ARIMA) and self.geometry.multimodal):
            return None
        plain, axes = self.binding.arguments.plain, [axis.name for axis in self.space.axes]
        axes += [""] * (len(point) - len(axes))
        few = (self.subsample(_ROWS_FOR_SMALLER_MODELS, fair=False) or self).far_from_peak()
        (height,), _, (curvature,) = few.derivatives(point[None])
        covariance, found, lags = inverse_if_definite(-curvature), [], self.family.lags
        needed = np.zeros(len(point), bool) if covariance is None else point**2 > _NEEDED**2 * covariance.diagonal()
        for last in (own[-1] for own in lags.values() if own):
            if (place := np.isin(axes, plain.get(last, last)) & ~needed).any():
                points = self._starts(None, True, {last: 0}).points[:, 0]
                found.append((points, np.tile(place, (len(points), 1))))
        if found and all(lags.values()):
            points = self._starts(None, True, {}).points[:, 0]
            seasonal = np.isin(axes, [plain.get(name, name) for name in lags["sar"] + lags["sma"]])
            found += [(np.where(own, points, point), np.zeros(points.shape, bool)) for own in (seasonal, ~seasonal)]
        if not found:
            return None
        points, held = map(np.concatenate, zip(*found))
        points, weights = np.where(np.isnan(points), point, points), np.full(len(points), few.weight[0])
        ends = climb(
            lambda own, _: few.derivatives(own), points, weights, self.space.linked, held, iterations=25, tolerance=1e-7
        )
        order = np.argsort(-ends.values)
        distinct = np.diff(ends.values[order], prepend=np.inf) < -0.02
        points = ends.points[order[distinct & (ends.values[order] > height - _WITHIN_REACH)][:3]]
        return Starts.free(points[:, None]) if len(points) else None

    def subsample(self, rows: int, fair: bool = True) -> Self | None:
        """The first rows. For a search they have no gaps, which makes a long season far quicker."""
        other = super().subsample(max(rows, _SEASONS_FOR_A_START * self.shape.size), fair)
        sample = other or self
        assert sample.timeline is not None
        seen = sample.timeline.observed
        costly = not sample.shape.steady and len(seen) * self.shape.size**2 > _COSTLY
        if fair or not costly or len(self.weight) > 1 or seen.mean() < 0.9:
            return other
        quick, steps = copy.copy(sample), np.arange(len(seen))
        quick.timeline, quick._exact = Timeline(steps, steps >= 0, steps == 0), False
        quick = quick._variant(sample._without_gaps(sample.rows))
        return quick if quick.shape.steady else other

    # Beyond the rows.

    def _general(self, resumed: bool) -> Self:
        other = copy.copy(self)
        shape, other.steps, other.term = _graphs(self.family, tuple(self.binding.params().values()), False)
        other.shape = shape._replace(resumed=resumed)
        return other

    def memory(self, point: Floats) -> dict[str, Any]:
        """The state's mean and covariance before the next row's shocks, and the directions that are still diffuse."""
        kernel, *inputs = self._general(False).prepared([lift(0)], point[None], summed=True)
        mean, covariance = kernel.last_state(*inputs)
        return {"state": mean, "covariance": covariance, "diffuse": self._diffuse[2].tolist()}

    def _ahead(self, point: Floats, memory: Mapping[str, Any], columns: dict[str, Floats]) -> Family:
        unseen = columns["observed"] > 0
        free = np.reshape(memory["diffuse"], (len(memory["diffuse"]), self.shape.diffuse))
        columns = columns | {"diffuse": diffuse_start(self.family.difference, unseen, free)[0]}
        kernel, *inputs = self._general(True).prepared(list(self.conditional().values()), point[None], columns=columns)
        return self._distribution(kernel.resuming(memory["state"], memory["covariance"])(*inputs)[:, 0])

    def _long_run(self, point: Floats, rows: Rows) -> Params:
        """Each row is the first of a series."""
        if self.family.differences:
            return super()._long_run(point, rows)
        count, parameters = len(rows), self.conditional()
        columns = self._laid_out(rows, Timeline(np.arange(count), np.zeros(count, bool), np.ones(count, bool)))
        points, columns["y"] = np.tile(point, (count, 1)), np.zeros(count)
        values = self.run(list(parameters.values()), points, np.arange(count), columns=columns)
        return Params(zip(parameters, values[:, :, 0]))


def _mapped(rows: Rows, change: Callable[[Floats], Floats]) -> Rows:
    """A single series, with a function applied to each of its columns and those of its designs."""
    columns = {name: change(values) for name, values in rows.columns.items()}
    count = len(columns["y"])
    designs = {
        key: Design(np.reshape(list(map(change, own.block(0, len(rows)))), (-1, count)))
        for key, own in rows.designs.items()
    }
    return Rows(columns, rows.scalars, designs, np.array([0, count]))
