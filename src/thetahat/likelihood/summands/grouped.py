"""The log-likelihood of a mixed model: its groups, predictions and simulation. Subclasses do the integrals.

A group's effects are L u, with u standard normal. They shift each of a row's channels by z'L u, where a channel is a
set of predictors that move together. Most families have one.
"""

from __future__ import annotations

from abc import abstractmethod
from functools import lru_cache
from typing import Any, Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.dependence.mixed import Mixed
from thetahat.engine.graph import Expr, lift, substitute, symbol
from thetahat.engine.quadrature import hermite_rule
from thetahat.families.description import Params
from thetahat.families.discrete.bernoulli import Bernoulli
from thetahat.families.discrete.categorical import Categorical
from thetahat.families.family import Family, formula_at
from thetahat.families.mixture import Mixture
from thetahat.families.specification import ordering
from thetahat.likelihood.summands import checks
from thetahat.likelihood.summands.dependent import Dependent
from thetahat.model.binding import kinds_in
from thetahat.model.graphs import randomised_tails, signed_tail, unsigned_tails
from thetahat.spec.errors import DataError, ModelError, NoMLEError
from thetahat.spec.inputs import COLUMN, PREDICTOR
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.tables.columns import Column, plain_label
from thetahat.tables.table import as_table
from thetahat.terms.formula import Formula, Terms
from thetahat.terms.parsing import split

_CELLS_AT_ONCE, _PREDICTIVE_NODES = 2**21, 15


@lru_cache(maxsize=256)
def _shifted(graph: Expr, shifts: tuple[tuple[str, str], ...]) -> Expr:
    return substitute([graph], {key: symbol(key) + symbol(name) for key, name in shifts})[0]


class _Blend(Mixture, register=False):
    """A prediction averaged over the nodes of a quadrature."""

    most_components = _PREDICTIVE_NODES * Mixture.most_components

    @property
    def name(self) -> str:
        return "Mixture"


class Grouped(Dependent):
    _codes: Ints | None = None
    _exact = False  # whether the response is normal and linear in the effects

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        family, layout = self.binding.family, self.layout
        assert isinstance(family, Mixed)
        self.family, self._channels = (
            family,
            [[PREDICTOR + name for name in names] for names in family.channels.values()],
        )
        if self._codes is None:
            self._terms = Terms(split(family.random)[1])
            if (memory := self.binding.model.memory) is not None:
                self._terms.formula = Formula.from_dict(memory["random"])
            if not self.binding.blank:
                self._read_groups()
        lines = family.factor(self.binding.params())
        self._entries = [entry for line in lines for entry in [*line, *[0] * (len(lines) - len(line))]]
        self._shifts = tuple(f"shift {index}" for index in range(len(self._channels)))
        self._places = [[len(layout.scalars) + layout.predictors.index(key) for key in keys] for keys in self._channels]
        self._row = self._conditional(self.graphs.unweighted)

    def refuse_early(self) -> None:
        super().refuse_early()
        if isinstance(self.family.base, Bernoulli) and len(self.weight) == 1 and "Intercept" in self.family.effects:
            successes, sizes = self._totals(self.rows.columns["y"]), self._totals(np.ones(len(self.rows)))
            uniform = np.all(successes * (sizes - successes) == 0) and 0 < successes.sum() < sizes.sum()
            if uniform and sizes.max() > 1 and "sd.Intercept" in self.space.names:
                raise NoMLEError(
                    "There is no maximum: every group gives the same answer in all its rows, so sd.Intercept grows "
                    "without limit. Fit one row for each group, without th.Mixed.",
                    ("sd.Intercept",),
                )

    def _read_groups(self) -> None:
        from scipy import sparse

        columns = {key.removeprefix(COLUMN): column for key, column in self.binding.columns.items()}
        self.groups = columns[self.family.group].labelled()
        self._codes, count = self.groups.values.astype(np.int64), len(self.groups.levels or ())
        if count < 2 and self.binding.model.memory is None:
            raise DataError(
                f"{self.family.group} has only one group, so the spread between groups cannot be estimated."
            )
        moved = {key for keys in self._channels for key in keys}
        holds, wording = ordering(self.family, self.binding.params())
        if lift(holds).inputs & moved:
            raise ModelError(
                f"{self.family.base.name} needs {wording}, which normal effects on {self.family.main} would break."
            )
        for *ends, closed in self.family.constraints(self.binding.params()):
            # A family that can be unbounded at an end is one whose density otherwise falls to zero there.
            if closed and not self.family.traits.unbounded and any(lift(end).inputs & moved for end in ends):
                raise ModelError(
                    f"The effects would move an end of the support of {self.family.base.name} where its density jumps, "
                    "so the likelihood would have no smooth peak. Choose a family whose support they leave alone."
                )
        self._z = self._effect_columns(columns, len(self._codes))
        self._members = sparse.csr_array((np.ones(len(self._codes)), (self._codes, np.arange(len(self._codes)))))

    def _effect_columns(self, columns: dict[str, Column], rows: int) -> Floats:
        """Rows x channels x effects."""
        matrix = self._terms.matrix(columns, rows)
        if matrix.names != tuple(self.family.random_columns):
            raise DataError("A level of a random effect occurs only in rows with a missing value. Drop those rows.")
        return np.kron(
            np.eye(len(self._channels)), np.column_stack([matrix.dense[name] for name in matrix.names])[:, None]
        )

    def _totals(self, values: Floats) -> Floats:
        """Sums over each group's rows, along the first axis."""
        return (self._members @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def _rows_at(self, rows: Rows, graph: Expr, point: Floats, shifts: Floats, what: str = "slopes") -> Floats:
        """A graph, and its slope in each scalar and predictor: outputs x lines x rows, from channels x lines x rows."""
        return self.of(graph, rows).with_inputs(dict(zip(self._shifts, shifts)), point, what)

    def _by_channel(self, slopes: Floats) -> Floats:
        """Slopes in the scalars and predictors, along the first axis, as slopes in the shifts."""
        if len(self._places) == len(self._places[0]) == 1:
            return slopes[self._places[0][0]][None]
        return np.array([slopes[places].sum(0) for places in self._places])

    def _loadings(self, factor: Floats) -> Floats:
        return (self._z.reshape(-1, len(factor)) @ factor).reshape(self._z.shape)

    def _parts(self, lines: int) -> list[Ints]:
        """The lines of shifts, in sets that are small enough to evaluate at once."""
        return np.array_split(np.arange(lines), min(-(-lines * len(self._z) // _CELLS_AT_ONCE), lines))

    @staticmethod
    def _normalised(heights: Floats) -> tuple[Floats, Floats]:
        """For each line of logarithms, that of their sum, and each one's share."""
        heights = np.where(heights == heights, heights, -np.inf)
        shares = np.exp(heights - (top := heights.max(1, keepdims=True)))
        total = shares.sum(1, keepdims=True)
        return (top + np.log(total))[:, 0], shares / total

    def _factor(self, point: Floats) -> tuple[Floats, Floats]:
        """L, and its slopes in the coordinates."""
        size = len(self.family.effects)
        values, slopes = self.space.functions(self._entries, point[None], self.rows.scalars)
        return values.reshape(size, size), slopes.reshape(size, size, self.space.size)

    @abstractmethod
    def _by_group(self, point: Floats, problem: int) -> tuple[Floats, Floats, Floats] | None:
        """Each group's log-likelihood; each row's share of its group's score, by scalar and predictor; and in L."""

    @abstractmethod
    def effects(self, point: Floats, problem: int = 0) -> tuple[Floats, Floats]:
        """Each group's likeliest effects given its rows, and a factor of their covariance."""

    def _group_scores(self, point: Floats, problem: int) -> tuple[Floats, Floats]:
        """Each group's log-likelihood and score."""
        found = self._by_group(point, problem)
        if found is None:
            return np.full(self._members.shape[0], -np.inf), np.zeros((self._members.shape[0], self.space.size))
        layout, rows = self.layout, self.problem(problem).rows
        count = len(layout.scalars)
        scores = [
            found[1][:count],
            *(rows.designs[key].block(0, len(rows)) * own for key, own in zip(layout.predictors, found[1][count:])),
        ]
        in_factor = self._totals(found[2]).reshape(len(found[0]), -1) @ np.nan_to_num(self._factor(point)[1]).reshape(
            -1, self.space.size
        )
        return found[0], self._totals(np.vstack(scores).T) + in_factor

    def slopes(self, points: Floats, problems: Ints, products: bool = False) -> Derivatives:
        values, gradients, information = (
            np.empty(len(points)),
            np.empty(points.shape),
            np.zeros((*points.shape, self.space.size)),
        )
        with np.errstate(all="ignore"):
            for index, (point, problem) in enumerate(zip(points, problems.tolist())):
                own, scores = self._group_scores(point, problem)
                values[index], gradients[index], information[index] = own.sum(), scores.sum(0), scores.T @ scores
        return values, gradients, information

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        """One line for each group, since it is the groups that are independent."""
        found = [
            self._group_scores(point, 0 if problems is None else int(problems[index]))
            for index, point in enumerate(points)
        ]
        return np.array([own[0] for own in found]), np.array([own[1] for own in found])

    def unit_weights(self) -> Floats:
        return np.ones(self._members.shape[0])

    def far_from_peak(self) -> Self | None:  # type: ignore[override]
        return super().far_from_peak() if self._members.shape[0] > 20 * self.space.size else None

    def _conditional(self, graph: Value) -> Expr:
        """The graph with each channel's shift, an input, added to its predictors."""
        return _shifted(
            lift(graph), tuple((key, name) for name, keys in zip(self._shifts, self._channels) for key in keys)
        )

    def _with_effects(self, rows: Rows, z: Floats, effects: Floats) -> Rows:
        """The rows, as one problem, with the shifts that each one's own effects make."""
        return rows.as_one().with_columns(dict(zip(self._shifts, np.einsum("nci,ni->cn", z, effects, order="C"))))

    def _base_at(self, point: Floats, rows: Rows) -> Family:
        base = self.family.base
        p = self.binding.params()
        return base.with_given(
            {
                name: self.of(self._conditional(p[name]), rows).values(point[None])[0]
                for name in (*base.domains, *base.required)
            }
        )

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        times = rows.count
        effects = (
            rng.standard_normal((times, self._members.shape[0], len(self.family.effects))) @ self._factor(point)[0].T
        )
        own = effects[:, self._codes].reshape(len(rows), -1)
        base = self._base_at(point, self._with_effects(rows, np.tile(self._z, (times, 1, 1)), own))
        return self._draw(base, Params(base.given), len(rows), rng)

    def tails(self, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
        """Given one draw of each group's effects from what its rows imply, the rows are again independent."""
        if not self.sampling.complete:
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
            rows = self._with_effects(self.problem(problem).rows, self._z, effects[self._codes])
            rows = rows.with_columns({"share": rng.integers(1, 2**53, len(rows)) / 2**53})
            signed.append(self.of(graph, rows).values(point[None])[0])
        return unsigned_tails(np.array(signed))

    def _seen(self, point: Floats) -> tuple[list[Any], Floats, Floats]:
        """The groups of the fit, and their `effects`."""
        if (memory := self.binding.model.memory) is None:
            return list(self.groups.levels or ()), *self.effects(point)
        return memory["groups"], memory.array("effects", self.space, point), memory.array("spreads", self.space, point)

    def memory(self, point: Floats) -> dict[str, Any]:
        assert self._terms.formula
        groups, modes, spreads = self._seen(point)
        labels = list(map(plain_label, groups))
        return {"random": self._terms.formula.to_dict(), "groups": labels, "effects": modes, "spreads": spreads}

    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        """A group that the fit has seen has the effects that its rows imply, and any other those of the population."""
        (groups, modes, spreads), factor = self._seen(point), self._factor(point)[0]
        if at is None:
            rows, complete, z, codes = self.rows, np.ones(len(self.rows), bool), self._z, self._codes
        else:
            table = as_table(at)
            rows, complete = self.binding.rows_at(table, self.family.group)
            index = np.flatnonzero(complete)
            columns = {
                name: table.column(name) for name in (*self._terms.variables, self.family.group) if name in table
            }
            columns = {name: column.take(index * (len(column.values) > 1)) for name, column in columns.items()}
            z, codes = self._effect_columns(columns, len(rows)), np.full(len(rows), -1)
            if self.family.group in columns:
                codes = np.nan_to_num(columns[self.family.group].positions(groups), nan=-1).astype(int)
        centres, spreads = (
            np.vstack([modes, np.zeros(len(factor))])[codes],
            np.concatenate([spreads, factor[None]])[codes],
        )
        return self._averaged(point, rows, z, centres, spreads), complete

    def _averaged(self, point: Floats, rows: Rows, z: Floats, centres: Floats, spreads: Floats) -> Family:
        """Each row's distribution, given normal effects with these means and factors of their covariance."""
        # Only as many directions matter as there are channels.
        _, doubts, directions = np.linalg.svd(z @ spreads, full_matrices=False)
        if self._exact:
            centre = self._base_at(point, self._with_effects(rows, z, centres))
            return centre.with_given(centre.given | {"sigma": np.hypot(centre.given["sigma"], doubts[:, 0])})
        nodes, weights = hermite_rule(max(_PREDICTIVE_NODES // len(self._channels), 4), len(self._channels))
        weights, reach = np.exp(weights - 0.5 * (nodes * nodes).sum(1)), spreads @ directions.mT
        parts = (self._base_at(point, self._with_effects(rows, z, centres + reach @ node)) for node in nodes)
        base = self.family.base
        if isinstance(base, Categorical):
            codes = np.arange(base.count)[:, None]
            chances = sum(
                weight * np.exp(formula_at(part, "logpdf", codes, part.given)) for weight, part in zip(weights, parts)
            )
            return Categorical(p=np.transpose(chances), levels=base.levels)
        if not isinstance(base, Mixture):
            return _Blend(list(parts), weight=weights)
        pairs = [
            (each.with_given(own), weight * np.ravel(part.given[name])[0])
            for weight, part in zip(weights, parts)
            for name, (each, own) in zip(base.weight_names, base.parts(part.given))
        ]
        return _Blend([each for each, _ in pairs], weight=[weight for _, weight in pairs])

    def group_effects(self, point: Floats) -> tuple[dict[str, Floats], list[Any]]:
        (groups, modes, spread), columns = self._seen(point), dict[str, Floats]()
        for name, values, errors in zip(self.family.effects, modes.T, np.linalg.norm(spread, axis=2).T):
            columns |= {name: values, f"{name}_sd": errors}
        return columns, groups

    def is_spike(self, point: Floats, value: float) -> bool:
        return checks.is_spike(self, value)
