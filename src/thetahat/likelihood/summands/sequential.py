"""The log-likelihood of a series, from the engine's recurrence primitive."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives
from thetahat.dependence.arma import ARMA
from thetahat.dependence.series import Recursion, Series
from thetahat.engine.graph import Expr, hold, lift, substitute, symbol, where
from thetahat.engine.recurrence import Steps, compile_recurrence, state
from thetahat.families.description import Params, per_structure
from thetahat.families.family import Family, quantile_of
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.summands.dependent import Dependent
from thetahat.model.binding import kinds_in
from thetahat.model.graphs import randomised_tails, row_likelihood, signed_tail, unsigned_tails
from thetahat.spec.errors import CannotSimulateError, DataError, ModelError, needs_rows
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.tables.table import as_table

MAX_COEFFICIENTS = 60  # each is carried through every row
_RUN_IN = 200  # rows before each piece of a series, over which it forgets where it started


class Timeline(NamedTuple):
    """The steps of a series: its rows in order, with the gaps put back."""

    rows: Ints  # the row that each step reads; a gap borrows a neighbour's
    observed: Flags
    first: Flags  # of a sequence


@per_structure
def _graphs(family: Series, arguments: tuple[Expr, ...], kinds: tuple[int, ...]) -> tuple[Steps, Expr]:
    p = Params(zip((*family.domains, *family.required), arguments))
    start = family.initial(p)
    before, y = state(len(start)), symbol("y")

    def judge(each: Family, own: Params) -> Value:
        return row_likelihood(each, own, kinds, guarded=each is not family.row_family)

    step = family.advance(before, y, p, judge)
    return Steps(tuple(map(lift, start)), tuple(map(lift, step))), where(
        symbol("observed"), family.term(before, y, p, judge), 0
    )


class Sequential(Dependent):
    timeline: Timeline | None = None
    stretches = 1  # how many a subsample is made of

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        family = self.binding.family
        assert isinstance(family, Series)
        self.family = family
        if sum(self.layout.widths) > MAX_COEFFICIENTS:
            raise ModelError(f"The formulas of a series take at most {MAX_COEFFICIENTS} coefficients in all.")
        if self.timeline is None:
            self.timeline = self._timeline()
        self.steps, self.term = _graphs(family, tuple(self.binding.params().values()), kinds_in(rows))
        if (
            memory := self.binding.model.memory
        ) is not None:  # a forecast goes on from the end, and new rows begin anew
            start = memory["last" if self.binding.blank else "first"]
            self.steps = Steps(tuple(lift(float(each or 0)) for each in start), self.steps.step)
        self.__dict__.pop("_columns", None)

    def _timeline(self) -> Timeline:
        binding = self.binding
        kept = np.arange(binding.length) if binding.kept is None else binding.kept
        if isinstance(self.family, Recursion) and len(kept) < binding.length:
            raise DataError(
                f"{self.family.name} does not say what happens in a gap, and {binding.missing:,} rows lack a value."
            )
        observed, row = np.zeros(binding.length, bool), np.zeros(binding.length, int)
        observed[kept], row[kept] = True, np.arange(len(kept))
        row, first = np.maximum.accumulate(row), np.arange(binding.length) == 0
        for name in self.family.traits.columns:
            labels = binding.table.column(name)
            labels = (labels if binding.positions is None else labels.take(binding.positions)).labelled()
            labels.refuse(np.isnan(labels.values), "must name a sequence for every row")
            order = np.argsort(labels.values, kind="stable")
            return Timeline(row[order], observed[order], np.diff(labels.values[order], prepend=-1) != 0)
        return Timeline(row, observed, first)

    def _laid_out(self, rows: Rows, line: Timeline) -> dict[str, Floats]:
        """The columns of each problem's steps, end to end."""
        index = (rows.bounds[:-1, None] + line.rows).ravel()
        columns = {name: values[index] for name, values in rows.columns.items()}
        for key, design in rows.designs.items():
            columns |= {f"{key} {k}": values[index] for k, values in enumerate(design.block(0, len(rows)))}
        return columns | {
            name: np.tile(flags, rows.count).astype(float)
            for name, flags in (("observed", line.observed), ("first", line.first))
        }

    @cached_property
    def _columns(self) -> dict[str, Floats]:
        assert self.timeline is not None
        return self._laid_out(self.rows, self.timeline)

    def run(
        self,
        outputs: Sequence[Value],
        points: Floats,
        problems: Ints | None = None,
        *,
        steps: Steps | None = None,
        columns: dict[str, Floats] | None = None,
        slopes: bool = False,
        summed: bool = False,
        products: bool = False,
        pieces: int = 1,
    ) -> Floats:
        """Expressions in each step's inputs and the state before it: outputs x points x steps, or their sums.

        With `pieces`, the sums are approximate: the series is cut up, and each piece has a lane of its own.
        """
        steps, columns, layout = steps or self.steps, columns or self._columns, self.layout
        problems = np.zeros(len(points), int) if problems is None else problems
        names = (*layout.scalars, *(f"u{index}" for index in range(len(layout.scalars), self.space.size)))
        known = {name: np.broadcast_to(value, len(self.weight))[problems] for name, value in self.rows.scalars.items()}
        replaced: dict[str, Value] = {
            key: sum(symbol(name) * symbol(f"{key} {k}") for k, name in enumerate(names[block]))
            for key, block in zip(layout.predictors, layout.blocks)
        }
        if (averaged := self.family.average(symbol("y"), self.binding.params())) is not None:
            # The whole-series mean enters as its tangent at each point, which has the right value and slopes.
            totals, gradients, _ = self.of(averaged).derivatives(points, problems)
            known |= {"average": totals / self.weight[problems]}
            known |= {f"average {name}": slope / self.weight[problems] for name, slope in zip(names, gradients.T)}
            replaced["average"] = symbol("average") + sum(
                symbol(f"average {name}") * (symbol(name) - hold(symbol(name))) for name in names
            )
        if columns is self._columns and self.timeline and self.timeline.observed.all():
            replaced["observed"] = 1
        graphs = _in_coordinates(
            tuple(self.space.graph(each) for each in (*steps.start, *steps.step, *outputs)), tuple(replaced.items())
        )
        count = len(steps.start)
        kernel = compile_recurrence(
            Steps(graphs[:count], graphs[count : 2 * count]),
            graphs[2 * count :],
            names * slopes,
            frozenset(columns),
            summed,
            products,
        )
        known |= dict(zip(names, points.T))
        scalars = np.array([known[name] for name in (*names * slopes, *kernel.known)]).reshape(-1, len(points)).T
        length = len(columns["observed"]) // (len(self.weight) if columns is self._columns else problems.max() + 1)
        inputs, firsts = [columns[name] for name in kernel.columns], problems * length
        if pieces == 1:
            return kernel(scalars, inputs, firsts, length)
        stride, extra = divmod(length - _RUN_IN, pieces)
        firsts, scalars = (firsts[:, None] + stride * np.arange(pieces)).ravel(), np.repeat(scalars, pieces, axis=0)
        whole, run_in = (
            kernel(scalars, inputs, firsts, rows + _RUN_IN + extra).reshape(len(points), pieces, -1)
            for rows in (stride, 0)
        )
        return whole.sum(1) - run_in[:, 1:].sum(1)

    def _sampling(self, sampling: Sampling) -> Sampling:
        return sampling._replace(in_time_order=True)

    def _geometry(self, geometry: Geometry) -> Geometry:
        """In a short series, autoregressive and moving-average roots can nearly cancel in more than one way."""
        family, short = self.binding.family, len(self.binding.rows) * self.space.size <= 2000
        branches = isinstance(family, ARMA) and min(family.orders) > 0 and short
        return super()._geometry(geometry)._replace(profiles_branch=branches)

    def unmirrored(self) -> Sequential | None:
        if not (isinstance(self.family, ARMA) and self.family.orders[1]):
            return None
        arguments = copy.copy(self.binding.arguments)
        arguments.family = self.family.invertible()
        model = replace(self.binding.model, family=arguments.family, arguments=arguments)
        other = Sequential(replace(self.binding, model=model), self.rows)
        return other if other.declared.joint != self.declared.joint else None

    @property
    def work(self) -> float:
        return float(len(self.rows) * self.space.size**2 * len(self.steps.start))

    def by_row(self, stepwise: Floats) -> Floats:
        """Results for each step (last axis), for the rows that were observed, in their own order."""
        assert self.timeline is not None
        seen = np.flatnonzero(self.timeline.observed)
        return stepwise[..., seen[np.argsort(self.timeline.rows[seen])]]

    def slopes(self, points: Floats, problems: Ints, products: bool = False) -> Derivatives:
        # A built-in series soon forgets its start. A user's recursion may not.
        cut = products and len(self.rows) > 10_000 * len(self.weight) and not isinstance(self.family, Recursion)
        pieces = max(16 // len(points), 1) if cut else 1
        sums = self.run([self.term], points, problems, slopes=True, summed=True, products=products, pieces=pieces)
        information, (i, j) = (
            np.zeros((len(points), *(self.space.size,) * 2 * products)),
            np.triu_indices(self.space.size * products),
        )
        if products:
            information[:, i, j] = information[:, j, i] = sums[:, self.space.size + 1 :]
        return sums[:, 0], sums[:, 1 : self.space.size + 1], information

    def values(self, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.run([self.term], points, summed=True)[:, 0]

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        found = self.by_row(self.run([self.term], points, problems, slopes=True))
        return found[0], np.moveaxis(found[1:], 0, -1)

    def conditional(self) -> Params:
        return self.family.conditional(state(len(self.steps.start)), self.binding.params())

    def tails(self, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
        if not self.sampling.complete or "y" not in self.rows.columns:
            return None
        graph = signed_tail(
            *randomised_tails(
                self.family.row_family, tuple(map(lift, self.conditional().values())), kinds_in(self.rows)
            )
        )
        problems = np.zeros(len(points), int) if problems is None else problems
        columns = self._columns
        columns["share"] = rng.integers(1, 2**53, len(columns["y"])) / 2**53
        signed = self.at_ends_marked(self.by_row(self.run([graph], points, problems)[0]), points, problems)
        return unsigned_tails(signed[:, int(self.family.conditions_on_first) :])

    def along_draws(
        self, outputs: Sequence[Value], step: Sequence[Value], point: Floats, rows: Rows, rng: np.random.Generator
    ) -> Floats:
        """Outputs x copies x rows, for copies of the series in which the input "share" is uniform at random."""
        columns = {name: np.tile(values, rows.count) for name, values in self._columns.items()}
        columns["share"] = rng.integers(1, 2**53, len(columns["first"])) / 2**53
        steps, points = Steps(self.steps.start, tuple(map(lift, step))), np.tile(point, (rows.count, 1))
        return self.by_row(self.on(rows).run(outputs, points, np.arange(rows.count), steps=steps, columns=columns))

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        if not self.sampling.complete:
            raise CannotSimulateError(f"{self.family.name} gives only a log-density, so it cannot be simulated.")
        if self.family.conditions_on_first and self.binding.model.memory is not None:
            raise needs_rows(f"Simulating {self.family.name}, which starts from its first rows,")
        y = quantile_of(self.family.row_family, symbol("share"), self.conditional())
        y = where(y == y, y, symbol("y"))  # a first row that only starts the series off stays as it was
        return self.along_draws([y], substitute(self.steps.step, {"y": y, CENSORING: 0}), point, rows, rng).ravel()

    def _distribution(self, values: Floats) -> Family:
        return self.family.row_family.with_given(dict(zip(self.conditional(), values)))

    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        if at is not None:
            rows, complete = self.binding.rows_at(at, *self.family.traits.columns)
            own = self.family.stationary(self.binding.params())
            given = {name: self.of(graph, rows).values(point[None])[0] for name, graph in own.items()}
            return self.family.row_family.with_given(given), complete
        values = self.by_row(self.run(list(self.conditional().values()), point[None])[:, 0])
        return self._distribution(values), np.ones(len(self.rows), bool)

    def forecast(self, point: Floats, steps: int | None, at: Any) -> Family:
        assert self.timeline is not None
        arguments = self.binding.arguments
        if at is None and (arguments.arrays or set(arguments.table_columns) - set(self.family.traits.columns)):
            raise ModelError("The model has covariates, so give their future values with at=.")
        if at is not None and (named := [name for name in self.family.traits.columns if name in as_table(at)]):
            raise ModelError(f"A forecast continues the last sequence, so leave {named[0]} out of at=.")
        ahead = self.rows.take(np.zeros(steps or 1, int))
        if at is not None:
            ahead, complete = self.binding.rows_at(at, *self.family.traits.columns)
            if not complete.all() or steps not in (None, len(ahead)):
                raise DataError("at= must have one complete row for each step of the forecast.")
        unseen = np.zeros(len(ahead), bool)
        later = self._laid_out(ahead, Timeline(np.arange(len(ahead)), unseen, unseen))
        columns = {
            name: np.append(values[int(self.binding.blank) :], later.get(name, np.full(len(ahead), values[-1])))
            for name, values in self._columns.items()
        }
        return self._distribution(
            self.run(list(self.conditional().values()), point[None], columns=columns)[:, 0, -len(ahead) :]
        )

    def memory(self, point: Floats) -> dict[str, Any]:
        """The state before the first row and after the last."""
        before, after = np.split(self.run([*state(len(self.steps.start)), *self.steps.step], point[None])[:, 0], 2)
        return {"first": before[:, 0].tolist(), "last": after[:, -1].tolist()}

    def subsample(self, rows: int, fair: bool = True) -> Self | None:
        """A few long stretches. Where they join the state is wrong for a while, which does no harm to a start."""
        assert self.timeline is not None
        total = len(self.timeline.rows)
        if len(self.weight) > 1 or total < 4 * rows:
            return None
        stretches = self.stretches
        chosen = (np.arange(stretches)[:, None] * (total // stretches) + np.arange(rows // stretches)).ravel()
        used, renumbered = np.unique(self.timeline.rows[chosen], return_inverse=True)
        other = self._variant(self.rows.take(used))
        other.timeline = Timeline(renumbered, self.timeline.observed[chosen], self.timeline.first[chosen])
        return other


@lru_cache(maxsize=256)
def _in_coordinates(graphs: tuple[Expr, ...], replaced: tuple[tuple[str, Value], ...]) -> tuple[Expr, ...]:
    return tuple(substitute(graphs, dict(replaced)))
