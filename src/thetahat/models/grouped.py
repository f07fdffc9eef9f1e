"""The log-likelihood of a mixed model, by adaptive Gauss-Hermite quadrature, with its exact gradient.

A group's effects are L u, with u standard normal, so each row's predictor moves by a'u for a = L'z.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.engine.derivative import slope
from thetahat.engine.graph import Expr, substitute, symbol
from thetahat.families.continuous.normal import Normal
from thetahat.families.dependent.mixed import Mixed
from thetahat.families.description import Params
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture
from thetahat.models import checks
from thetahat.models.binding import kinds_in
from thetahat.models.columns import Column
from thetahat.models.dependent import Dependent
from thetahat.models.formula import Terms, split
from thetahat.models.graphs import randomised_tails, signed_tail, unsigned_tails
from thetahat.models.objective import CannotSimulateError
from thetahat.models.rows import Rows
from thetahat.models.rowsum import Derivatives
from thetahat.models.simulation import copies
from thetahat.models.table import as_table
from thetahat.spec.errors import DataError, ModelError, NoMLEError
from thetahat.spec.types import Flags, Floats, Ints, Value

_DEFAULT_NODES = {1: 21, 2: 9, 3: 5, 4: 4, 5: 3}
_CELLS_AT_ONCE, _PREDICTIVE_NODES, _MOST_BY_DEFAULT = 2**21, 15, 600


@lru_cache(maxsize=32)
def _rule(nodes: int, dimension: int) -> tuple[Floats, Floats]:
    """Nodes, and the logarithms of their weights for an integrand that includes the normal density's exponential."""
    places, weights = np.polynomial.hermite_e.hermegauss(nodes)
    index = np.array(list(product(range(nodes), repeat=dimension)))
    return places[index], (np.log(weights / weights.sum()) + 0.5 * places**2)[index].sum(1)


@lru_cache(maxsize=64)
def _in_shift(row: Expr, key: str) -> tuple[Expr, Expr, Expr]:
    """A row's log-likelihood with the input "shift" added to its predictor, and its first two slopes in that."""
    shifted = substitute([row], {key: symbol(key) + symbol("shift")})[0]
    first = slope(shifted, key)
    return shifted, first, slope(first, key)


class _Modes(NamedTuple):
    u: Floats  # groups x effects
    spread: Floats  # groups x effects x effects: S with S S' the inverse of the curvature
    loadings: Floats  # rows x effects


class Grouped(Dependent):
    _codes: Ints | None = None
    _more_nodes: int | None = None

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        family = self.binding.family
        assert isinstance(family, Mixed)
        self.family, self._key, self._last = family, f"eta:{family.main}", dict[int, Floats]()
        if self._codes is None:
            self._read_groups()
        self._exact = isinstance(family.base, Normal) and "kind" not in rows.columns and family.given["mu"].link is None
        self._nodes = _rule(
            family.nodes or self._more_nodes or (1 if self._exact else _DEFAULT_NODES[len(family.effects)]),
            len(family.effects),
        )
        lines = family.factor(self.binding.params())
        self._entries = [entry for line in lines for entry in [*line, *[0] * (len(lines) - len(line))]]
        self._place = len(self.chart.layout.scalars) + self.chart.layout.predictors.index(self._key) + 1

    def refuse_early(self) -> None:
        super().refuse_early()
        if isinstance(self.family.base, Bernoulli) and self.count == 1 and "Intercept" in self.family.effects:
            successes, sizes = self._totals(self.rows.columns["y"]), self._totals(np.ones(len(self.rows)))
            uniform = np.all(successes * (sizes - successes) == 0) and 0 < successes.sum() < sizes.sum()
            if uniform and sizes.max() > 1 and "sd.Intercept" in self.names:
                raise NoMLEError(
                    "There is no maximum: every group gives the same answer in all its rows, so sd.Intercept grows "
                    "without limit. Fit one row for each group, without th.Mixed.",
                    ("sd.Intercept",),
                )

    def sharpen(self, point: Floats) -> bool:
        size = len(self.family.effects)
        now = self._more_nodes or _DEFAULT_NODES[size]
        more = 2 * now if size == 1 else 3 * now // 2 + 1
        if self.family.nodes or self._exact or more > 200 or more**size > _MOST_BY_DEFAULT:
            return False
        finer = self._variant(self.rows)
        finer._more_nodes, finer._nodes = more, _rule(more, size)
        gap = abs(finer._group_scores(point, 0)[0].sum() - self._group_scores(point, 0)[0].sum())
        if not gap > 0.003 * max(1, self._members.shape[0] / 100):
            return False
        self._more_nodes, self._nodes = finer._more_nodes, finer._nodes
        return True

    def _read_groups(self) -> None:
        from scipy import sparse

        columns = {key.removeprefix("column:"): column for key, column in self.binding.columns.items()}
        self.groups, self._terms = columns[self.family.group].labelled(), Terms(split(self.family.random)[1])
        self._codes, count = self.groups.values.astype(np.int64), len(self.groups.levels or ())
        if count < 2:
            raise DataError(
                f"{self.family.group} has only one group, so the spread between groups cannot be estimated."
            )
        if self.graphs.moving_support or self.graphs.rough:
            raise ModelError("A mixed model needs a family that is smooth in its main parameter, with a fixed support.")
        self._z = self._effect_columns(columns, len(self._codes))
        self._members = sparse.csr_array((np.ones(len(self._codes)), (self._codes, np.arange(len(self._codes)))))

    def _effect_columns(self, columns: dict[str, Column], rows: int) -> Floats:
        matrix = self._terms.matrix(columns, rows)
        if matrix.names != self.family.effects:
            raise DataError("A level of a random effect occurs only in rows with a missing value. Drop those rows.")
        return np.column_stack([matrix.dense[name] for name in matrix.names])

    def _totals(self, values: Floats) -> Floats:
        """Sums over each group's rows, along the first axis."""
        return (self._members @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def _rows_at(self, rows: Rows, graph: Expr, point: Floats, shifts: Floats, what: str = "slopes") -> Floats:
        """A graph, and its slope in each scalar and predictor, at each line of shifts: outputs x lines x rows."""
        return self.of(graph, rows).with_input("shift", shifts, point, what)

    def _factor(self, point: Floats) -> tuple[Floats, Floats]:
        """L, and its slopes in the coordinates."""
        size = len(self.family.effects)
        values, slopes = self.chart.functions(self._entries, point[None], self.rows)
        return values.reshape(size, size), slopes.reshape(size, size, self.size)

    def _modes(self, rows: Rows, point: Floats, factor: Floats, problem: int) -> _Modes | None:
        """Each group's likeliest effects, by Newton's method from where they were last found."""
        (row, first, _), loadings, codes = _in_shift(self.graphs.unweighted, self._key), self._z @ factor, self._codes
        pairs, identity = loadings[:, :, None] * loadings[:, None, :], np.eye(len(factor))
        u = self._last.get(problem, np.zeros((self._members.shape[0], len(factor))))
        best, step = np.full(len(u), -np.inf), np.zeros(u.shape)
        for _ in range(100):
            shifts = np.einsum("ni,ni->n", loadings, u[codes])[None]
            found = self._rows_at(rows, first, point, shifts)[:, 0]
            if not self._exact:
                height = self._totals(self._rows_at(rows, row, point, shifts, "values")[0, 0]) - 0.5 * (u * u).sum(1)
                if (worse := ~(height >= best - 1e-9 * (1 + abs(best)))).any():
                    if not step[worse].any() and not u.any():
                        return None
                    step = np.where(worse[:, None], 0.5 * np.where(np.isfinite(best)[:, None], step, 2 * u), 0)
                    u = u - step
                    continue
                best = height
            curvature = identity - self._totals(pairs * found[self._place, :, None, None])
            gradient = self._totals(loadings * found[0, :, None]) - u
            root = small_cholesky(curvature)
            if not (concave := np.isfinite(root).all()):
                root = small_cholesky(identity + self._totals(pairs * abs(found[self._place, :, None, None])))
            spread = inverse_transposed(root)
            step = np.einsum("gij,gj->gi", spread, np.einsum("gji,gj->gi", spread, gradient))
            if not np.isfinite(step).all():
                return None
            u = u + step
            if concave and (self._exact or (step * gradient).sum(1).max() < 1e-20):
                self._last[problem] = u
                return _Modes(u, spread, loadings)
        return None

    def _by_group(self, point: Floats, problem: int) -> tuple[Floats, Floats, Floats] | None:
        """Each group's log-likelihood; each row's share of its group's score, by scalar and predictor; and in L."""
        rows, (factor, _) = self.problem(problem).rows, self._factor(point)
        modes = self._modes(rows, point, factor, problem) if np.isfinite(factor).all() else None
        if modes is None:
            self._last.pop(problem, None)
            return None
        (row, first, second), (u, spread, loadings), codes, (nodes, log_weights) = (
            _in_shift(self.graphs.unweighted, self._key),
            modes,
            self._codes,
            self._nodes,
        )
        centre, reach = np.einsum("ni,ni->n", loadings, u[codes]), np.einsum("ni,nij->nj", loadings, spread[codes])
        places = u[:, None] + nodes @ spread.mT  # groups x nodes x effects
        parts = np.array_split(np.arange(len(nodes)), -(-len(nodes) * len(centre) // _CELLS_AT_ONCE))

        def at_nodes(part: Ints, what: str) -> Floats:
            return self._rows_at(rows, row, point, centre + np.einsum("kj,nj->kn", nodes[part], reach), what)

        kept = at_nodes(parts[0], "slopes") if len(parts) == 1 else None
        sums = np.hstack([self._totals((at_nodes(part, "values") if kept is None else kept)[0].T) for part in parts])
        heights = np.nan_to_num(sums, nan=-np.inf) - 0.5 * (places * places).sum(2) + log_weights
        shares = np.exp(heights - heights.max(1, keepdims=True))
        values = heights.max(1) + np.log(shares.sum(1)) + np.log(spread.diagonal(0, 1, 2)).sum(1)
        shares /= shares.sum(1, keepdims=True)
        direct: Value = 0
        tilted: Value = 0
        for part in parts:
            found, weights = at_nodes(part, "slopes") if kept is None else kept, shares[:, part].T[:, codes]
            weighted = np.where(weights > 1e-300, found[1:] * weights, 0)
            direct, tilted = (
                direct + weighted.sum(1),
                tilted + np.einsum("kn,kj->nj", weighted[self._place - 1], nodes[part]),
            )
        # The nodes move with the mode and the curvature, and those with the parameters. This undoes each step.
        pull = direct[self._place - 1][:, None]
        in_mode = self._totals(loadings * pull) - np.einsum("gk,gki->gi", shares, places)
        moment = self._totals(tilted[:, :, None] * loadings[:, None, :]) - np.einsum(
            "gk,ka,gki->gai", shares, nodes, places, optimize=True
        )
        lower = np.tril(moment @ spread) * (1 - 0.5 * np.eye(len(factor)))
        in_curvature = spread @ (-0.5 * (lower + lower.mT + np.eye(len(factor)))) @ spread.mT
        pressed = np.einsum("nij,nj->ni", in_curvature[codes], loadings)
        in_second = -np.einsum("ni,ni->n", pressed, loadings)
        of_first, of_second = (self._rows_at(rows, graph, point, centre[None])[:, 0] for graph in (first, second))
        in_mode += self._totals(loadings * (in_second * of_second[self._place])[:, None])
        drift = np.einsum("gij,gj->gi", spread, np.einsum("gji,gj->gi", spread, in_mode))[codes]
        indirect = in_second * of_second[1:] + np.einsum("ni,ni->n", loadings, drift) * of_first[1:]
        in_loadings = (pull + indirect[self._place - 1][:, None]) * u[codes] + np.einsum(
            "nij,nj->ni", spread[codes], tilted
        )
        in_loadings += of_first[0][:, None] * drift - 2 * of_second[0][:, None] * pressed
        return values, direct + indirect, self._z[:, :, None] * in_loadings[:, None, :]

    def _group_scores(self, point: Floats, problem: int) -> tuple[Floats, Floats]:
        """Each group's log-likelihood and score."""
        found = self._by_group(point, problem)
        if found is None:
            return np.full(self._members.shape[0], -np.inf), np.zeros((self._members.shape[0], self.size))
        layout, rows = self.chart.layout, self.problem(problem).rows
        count = len(layout.scalars)
        scores = [
            found[1][:count],
            *(rows.designs[key].block(0, len(rows)) * own for key, own in zip(layout.predictors, found[1][count:])),
        ]
        in_factor = self._totals(found[2]).reshape(len(found[0]), -1) @ np.nan_to_num(self._factor(point)[1]).reshape(
            -1, self.size
        )
        return found[0], self._totals(np.vstack(scores).T) + in_factor

    def slopes(self, points: Floats, problems: Ints, products: bool = False) -> Derivatives:
        values, gradients, information = (
            np.empty(len(points)),
            np.empty(points.shape),
            np.zeros((*points.shape, self.size)),
        )
        with np.errstate(all="ignore"):
            for index, (point, problem) in enumerate(zip(points, problems.tolist())):
                own, scores = self._group_scores(point, problem)
                values[index], gradients[index], information[index] = own.sum(), scores.sum(0), scores.T @ scores
        return values, gradients, information

    def scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        """One line for each group, since it is the groups that are independent."""
        found = [
            self._group_scores(point, 0 if problems is None else int(problems[index]))
            for index, point in enumerate(points)
        ]
        return np.array([own[0] for own in found]), np.array([own[1] for own in found])

    @property
    def work(self) -> float:
        return (2.0 * self.size + 1) * (len(self.rows) * (100 + 10 * len(self._nodes[0])) + 5e5)

    def row_weights(self) -> Floats:
        return np.ones(self._members.shape[0])

    def far_from_peak(self) -> Self | None:  # type: ignore[override]
        return super().far_from_peak() if self._members.shape[0] > 20 * self.size else None

    def effects(self, point: Floats, problem: int = 0) -> tuple[Floats, Floats]:
        """Each group's likeliest effects given its rows, and a factor of their covariance."""
        factor = self._factor(point)[0]
        modes = self._modes(self.problem(problem).rows, point, factor, problem)
        if modes is None:
            raise ModelError("The groups' effects cannot be found at these parameters.")
        return modes.u @ factor.T, factor @ modes.spread

    def _conditional(self, graph: Value) -> Value:
        return substitute([graph], {self._key: symbol(self._key) + symbol("shift")})[0]

    def _base_at(self, point: Floats, rows: Rows, shifts: Floats) -> Family:
        rows, base = rows.as_one().with_columns({"shift": np.ascontiguousarray(shifts)}), self.family.base
        p = self.binding.params()
        return base.with_given(
            {
                name: self.of(self._conditional(p[name]), rows).values(point[None])[0]
                for name in (*base.domains, *base.required)
            }
        )

    def drawn(self, point: Floats, rng: np.random.Generator, times: int) -> Floats:
        effects = (
            rng.standard_normal((times, self._members.shape[0], len(self.family.effects))) @ self._factor(point)[0].T
        )
        shifts = (effects[:, self._codes] * self._z).sum(2).ravel()
        base = self._base_at(point, copies(self.rows, False, times), shifts)
        if not base.can_draw:
            raise CannotSimulateError(f"{base.name} has no support= or sampler=, so it cannot be simulated.")
        return np.asarray(base.draw(rng, Params(base.given), (len(shifts),)), float).reshape(times, -1)

    def tails(self, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
        """Given one draw of each group's effects from what its rows imply, the rows are again independent."""
        if not self.is_complete:
            return None
        base, p = self.family.base, self.binding.params()
        graph = signed_tail(
            *randomised_tails(
                base, tuple(self._conditional(p[name]) for name in (*base.domains, *base.required)), kinds_in(self.rows)
            )
        )
        signed = []
        for index, point in enumerate(points):
            problem = 0 if problems is None else int(problems[index])
            modes, spread = self.effects(point, problem)
            effects = modes + np.einsum("gij,gj->gi", spread, rng.standard_normal(modes.shape))
            columns = {
                "shift": (effects[self._codes] * self._z).sum(1),
                "share": rng.integers(1, 2**53, len(self._z)) / 2**53,
            }
            signed.append(self.of(graph, self.problem(problem).rows.with_columns(columns)).values(point[None])[0])
        return unsigned_tails(np.array(signed))

    def predicted(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        """A group that the fit has seen has the effects that its rows imply, and any other those of the population."""
        (modes, spreads), factor = self.effects(point), self._factor(point)[0]
        rows, complete, z, codes = self.rows, np.ones(len(self.rows), bool), self._z, self._codes
        if at is not None:
            table = as_table(at)
            rows, complete = self.binding.rows_at(table, optional=self.family.group)
            index = np.flatnonzero(complete)
            columns = {
                name: table.column(name) for name in (*self._terms.variables, self.family.group) if name in table
            }
            columns = {name: column.take(index * (len(column.values) > 1)) for name, column in columns.items()}
            z, codes = self._effect_columns(columns, len(rows)), np.full(len(rows), -1)
            if self.family.group in columns:
                named, places = (
                    columns[self.family.group].labelled(),
                    {level: k for k, level in enumerate(self.groups.levels or ())},
                )
                lookup = np.array([*(places.get(level, -1) for level in named.levels or ()), -1])
                codes = lookup[np.nan_to_num(named.values, nan=-1).astype(int)]
        shifts = (np.vstack([modes, np.zeros(len(factor))])[codes] * z).sum(1)
        doubts = np.linalg.norm(np.einsum("ni,nij->nj", z, np.concatenate([spreads, factor[None]])[codes]), axis=1)
        if self._exact:
            centre = self._base_at(point, rows, shifts)
            return centre.with_given(centre.given | {"sigma": np.hypot(centre.given["sigma"], doubts)}), complete
        nodes, weights = np.polynomial.hermite_e.hermegauss(_PREDICTIVE_NODES)
        return Mixture(
            [self._base_at(point, rows, shifts + node * doubts) for node in nodes], weight=weights / weights.sum()
        ), complete

    def is_spike(self, point: Floats, value: float) -> bool:
        return checks.is_spike(self, value)


def small_cholesky(matrices: Floats) -> Floats:
    """Of many tiny matrices, an entry at a time, far quicker than a call for each. NaN if one is not definite."""
    root = np.zeros(matrices.shape)
    for i in range(matrices.shape[1]):
        for j in range(i + 1):
            left = matrices[:, i, j] - (root[:, i, :j] * root[:, j, :j]).sum(1)
            root[:, i, j] = np.sqrt(left) if i == j else left / root[:, j, j]
    return root


def inverse_transposed(root: Floats) -> Floats:
    upper = np.zeros(root.shape)
    for j in range(root.shape[1]):
        for i in range(j, root.shape[1]):
            upper[:, j, i] = ((i == j) - (root[:, i, j:i] * upper[:, j, j:i]).sum(1)) / root[:, i, i]
    return upper
