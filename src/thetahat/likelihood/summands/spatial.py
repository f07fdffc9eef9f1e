"""The log-likelihood of a Gaussian field, from one Cholesky factorisation of its covariance."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.compute.summation import impossible
from thetahat.dependence.gaussian_field import MAX_PLACES, GaussianField
from thetahat.engine.algebra.blas import one_thread
from thetahat.engine.algebra.dense import factorise, invert
from thetahat.engine.derivative import slope
from thetahat.engine.special import LOG_SQRT_2PI
from thetahat.families.continuous.normal import Normal
from thetahat.families.family import Family
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.geometry import Sampling
from thetahat.likelihood.objective import Restricted, problem_of_each
from thetahat.likelihood.summands import checks
from thetahat.likelihood.summands.dependent import Dependent
from thetahat.spec.errors import DataError, ModelError, needs_rows
from thetahat.spec.inputs import COLUMN, KNOWN
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.tables.table import as_table

_COVARIANCE = ("sigma_field", "range", "sigma_nugget")
_KRIGED_AT_ONCE = 2000


class _Factored(NamedTuple):
    values: tuple[float, ...]  # of the covariance's parameters
    root: Floats  # lower Cholesky factor
    changes: tuple[Floats, Floats]  # the covariance's slopes in sigma_field and in range
    traces: Floats  # of the inverse times its slope in each parameter

    def slopes_times(self, lines: Floats) -> Floats:
        """Each of the covariance's three slopes, times each line."""
        return np.array([*(lines @ each for each in self.changes), 2 * self.values[2] * lines])


class Spatial(Dependent):
    _latest: _Factored | None = None
    _places: Floats | None = None
    _restricted = False
    _moved = 0.0  # how many deviations the field is from what the rows imply

    def _sampling(self, sampling: Sampling) -> Sampling:
        return sampling._replace(uncorrelated_scores=False)

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        family = self.binding.family
        assert isinstance(family, GaussianField)
        self.family, self._mean = family, self.of(self.binding.params()["mu"])
        if self._places is None:
            self._read_places()

    def _read_places(self) -> None:
        from scipy.spatial.distance import cdist

        if len(self.binding.rows) > MAX_PLACES:
            raise DataError(
                f"GaussianField takes at most {MAX_PLACES:,} places, not {len(self.binding.rows):,}: its time grows as "
                "their cube. Fit a random sample of them."
            )
        p = self.binding.params()
        if any(not p[name].inputs.isdisjoint({*self.rows.columns, *self.rows.designs}) for name in _COVARIANCE):
            raise ModelError("Only the mean of a GaussianField may depend on columns.")
        self._places = np.column_stack(
            [self.binding.columns[COLUMN + name].numbers() for name in self.family.traits.columns]
        )
        self._distances = cdist(self._places, self._places)
        if "sigma_nugget" not in self.binding.arguments.plain and not self.binding.arguments.known.get(
            KNOWN + "sigma_nugget", 1
        ):
            first = next(iter(self.binding.columns.values()))
            first.refuse(np.tril(self._distances == 0, -1).any(1), "repeats a place, which needs nugget=True", "")

    @property
    def work(self) -> float:
        return 0.2 * len(self.rows) ** 3 + 100.0 * len(self.rows) ** 2 + 1e6

    def known_for_starts(self) -> Mapping[str, float]:
        return {"extent": float(self._distances.max()) or 1.0}

    def _covariances_at(self, points: Floats) -> tuple[Floats, Floats]:
        """sigma_field, range and sigma_nugget at each point, and their slopes in the coordinates."""
        return self.space.functions(map(self.binding.params().get, _COVARIANCE), points, self.rows.scalars)

    def _covariance_at(self, point: Floats) -> tuple[float, ...]:
        return tuple(self._covariances_at(point[None])[0][0].tolist())

    @one_thread()
    def _factored(self, values: tuple[float, ...]) -> _Factored | None:
        """The last factorisation is kept, because a step in the mean does not change it."""
        latest = self._latest
        if latest is None or latest.values != values:
            field, reach, nugget = values
            correlation, stretch = self.family.correlation(self._distances / reach)
            covariance = field * field * correlation
            covariance.flat[:: len(covariance) + 1] += nugget * nugget
            if not (factorise(covariance) and np.isfinite(covariance.diagonal()).all()):
                return None
            root, inverse = np.triu(covariance), covariance
            invert(root, inverse)
            changes = 2 * field * correlation, field * field / reach * stretch
            traces = [*(np.vdot(inverse, each) for each in changes), 2 * nugget * inverse.trace()]
            latest = self._latest = _Factored(values, root.T, changes, np.array(traces))
        return latest

    def _residuals(self, point: Floats, problems: int | Ints) -> tuple[Floats, Floats]:
        """The response of one data set or several less its mean, and the mean's slopes, which they share."""
        means, slopes = self._mean.gradients(point[None], np.zeros(1, int))
        return self.rows.columns["y"].reshape(self.rows.count, -1)[problems] - means[0], slopes[0]

    @one_thread()
    def slopes(self, points: Floats, problems: Ints, products: bool = False) -> Derivatives:
        from scipy.linalg import lapack

        (values, gradients, information), alike = impossible(points), defaultdict[bytes, list[int]](list)
        if not len(points):
            return values, gradients, information
        for place, point in enumerate(points):
            alike[point.tobytes()].append(place)
        members, responses = list(alike.values()), self.rows.columns["y"].reshape(self.rows.count, -1)
        distinct = points[[own[0] for own in members]]
        settings, jacobians = self._covariances_at(distinct)
        with np.errstate(all="ignore"):
            means, designs = self._mean.gradients(distinct, np.zeros(len(distinct), int))
            for place in np.lexsort(settings.T):
                if (made := self._factored(tuple(settings[place].tolist()))) is None:
                    continue
                same, jacobian, mean_slopes = members[place], jacobians[place], designs[place]
                residuals = responses[problems[same]] - means[place]

                def solve(right: Floats, root: Floats = made.root) -> Floats:
                    return lapack.dpotrs(root, right, lower=True)[0]

                solved = solve(residuals.T).T
                moved = made.slopes_times(solved)
                size = np.log(made.root.diagonal()).sum() + solved.shape[1] * LOG_SQRT_2PI
                values[same] = -0.5 * (residuals * solved).sum(1) - size
                changes = (moved * solved).sum(2).T - made.traces
                if self._restricted:  # less half of log|X' V^-1 X|
                    weighted = solve(design := mean_slopes[:, ~self.space.linked]).T
                    values[same] -= 0.5 * np.linalg.slogdet(weighted @ design)[1]
                    changes += (made.slopes_times(weighted) * np.linalg.solve(weighted @ design, weighted)).sum((1, 2))
                gradients[same] = solved @ mean_slopes + 0.5 * changes @ jacobian
                for each, lines in zip(same, moved.swapaxes(0, 1)) if products else ():
                    for part, share in ((mean_slopes, 1), (lines.T @ jacobian, 0.5)):  # the average information
                        information[each] += share * part.T @ solve(part)
        return values, gradients, information

    def restricted(self) -> Restricted | None:
        p, inputs = self.binding.params(), {*self.space.inputs, *self.layout.predictors}
        mean, linked = self.space.graph(p.mu), {name for name, own in zip(self.space.inputs, self.space.linked) if own}
        spreads = frozenset().union(*(self.space.graph(p[name]).inputs for name in _COVARIANCE)) & inputs
        if spreads != linked or mean.inputs & linked or any(slope(mean, name).inputs & inputs for name in inputs):
            return None
        other = self._variant(self.rows)
        other._restricted = True
        return None if self.space.linked.all() else Restricted(~self.space.linked, other)

    def nudged(self, point: Floats, size: float, moved: str) -> list[Bound]:
        other = copy.copy(self)
        other._moved = size
        return [other] if moved == "rows" else []

    def refuse_confidence(self, at: Any) -> None: ...

    def _whitened(self, point: Floats, problem: int) -> tuple[Floats, Floats]:
        """Each row's standardised surprise given the rows before it, and its deviation given them."""
        from scipy.linalg import solve_triangular

        made = self._factored(self._covariance_at(point))
        if made is None:
            return np.full(len(self._distances), np.nan), np.ones(len(self._distances))
        return solve_triangular(
            made.root, self._residuals(point, problem)[0], lower=True, check_finite=False
        ), made.root.diagonal()

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        """Of each row given those before it, by differences."""
        problems = problem_of_each(points, problems)

        def terms(point: Floats, problem: int) -> Floats:
            surprises, deviations = self._whitened(point, problem)
            return -0.5 * surprises**2 - np.log(deviations) - LOG_SQRT_2PI

        steps = 1e-5 * self._units_near(points, problems)[:, None] * np.eye(self.space.size)
        scores = [
            [(terms(point + step, k) - terms(point - step, k)) / (2 * step.sum()) for step in own]
            for point, k, own in zip(points, problems.tolist(), steps)
        ]
        return np.array(list(map(terms, points, problems.tolist()))), np.array(scores).swapaxes(1, 2)

    def tails(self, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
        surprises = [self._whitened(*pair)[0] for pair in zip(points, problem_of_each(points, problems).tolist())]
        return np.array([Normal(mu=0, sigma=1).logcdf(side * np.array(surprises)) for side in (1, -1)])

    def _at_estimate(self, point: Floats) -> _Factored:
        made = self._factored(self._covariance_at(point))
        if made is None:
            raise ModelError("The covariance of the field is singular at these parameters.")
        return made

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        mean = self.rows.columns["y"] - self._residuals(point, 0)[0]
        return (mean + rng.standard_normal((rows.count, len(mean))) @ self._at_estimate(point).root.T).ravel()

    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        """Universal kriging: the distribution of a new measurement, allowing for the mean having been estimated."""
        from scipy.linalg import solve_triangular
        from scipy.spatial.distance import cdist

        assert self._places is not None
        rows, complete, places = self.rows, np.ones(len(self.rows), bool), self._places
        if at is not None:
            table = as_table(at)
            trend = {name for each in self.binding.arguments.predictors.values() for name in each.terms.variables}
            if not all(name in table for name in self.family.traits.columns) and (
                trend.issuperset(set(self.family.traits.columns).intersection(table.names))
            ):
                rows, complete = self.binding.rows_at(table, *self.family.traits.columns)
                p = self.parameter_values(point, rows)
                spread = np.hypot(p.sigma_field, p.sigma_nugget)
                return Normal().with_given({"mu": p.mu + np.zeros(len(rows)), "sigma": spread}), complete
            if self.binding.model.memory is not None:
                raise needs_rows("Kriging")
            rows, complete = self.binding.rows_at(table)
            places = np.column_stack(
                [
                    np.broadcast_to(table.column(name).numbers(), len(complete))[complete]
                    for name in self.family.traits.columns
                ]
            )
        made, (residuals, known) = self._at_estimate(point), self._residuals(point, 0)
        (means,), (slopes,) = self.of(self.binding.params()["mu"], rows).gradients(point[None])
        residuals, known = (solve_triangular(made.root, part, lower=True) for part in (residuals, known))
        (field, reach, nugget), of_mean, variances = made.values, np.linalg.pinv(known.T @ known), np.empty(len(means))
        for part in np.array_split(np.arange(len(means)), -(-len(means) // _KRIGED_AT_ONCE)):
            shared = field * field * self.family.correlation(cdist(self._places, places[part]) / reach)[0]
            links = solve_triangular(made.root, shared, lower=True)
            left = slopes[part] - links.T @ known
            means[part] += residuals @ links
            unknown = np.maximum(field * field - (links * links).sum(0), 0)
            means[part] += self._moved * np.sqrt(unknown)
            variances[part] = unknown + nugget * nugget + ((left @ of_mean) * left).sum(1)
        return Normal().with_given(
            {"mu": means, "sigma": np.sqrt(np.maximum(variances, 1e-30 * field * field))}
        ), complete

    def memory(self, point: Floats) -> dict[str, Any]:
        return {}

    def is_spike(self, point: Floats, value: float) -> bool:
        return checks.is_spike(self, value)

    def settles(self, before: Floats, after: Floats) -> bool:
        return bool(self._covariance_at(after)[1] < 1e3 * self._distances.max())  # an endless range is no field
