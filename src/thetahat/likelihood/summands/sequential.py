"""The log-likelihood of a series, from the engine's recurrence primitive."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import Derivatives, Layout, RowSum
from thetahat.dependence.recursion import Recursion
from thetahat.dependence.series import Series
from thetahat.engine.graph import Expr, hold, lift, substitute, symbol, where
from thetahat.engine.recurrence import AlongRows, Steps, compile_recurrence, state
from thetahat.families.averaged import Averaged
from thetahat.families.description import Params, per_structure
from thetahat.families.family import Family, quantile_of
from thetahat.likelihood.geometry import Sampling
from thetahat.likelihood.objective import problem_of_each
from thetahat.likelihood.summands.dependent import Dependent
from thetahat.model.binding import kinds_in
from thetahat.model.graphs import row_likelihood
from thetahat.model.tails import random_shares, randomised_tails, signed_tail, unsigned_tails
from thetahat.spec.errors import CannotSimulateError, DataError, ModelError, needs_rows
from thetahat.spec.inputs import CENSORING, COLUMN
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.tables.table import as_table

MAX_COEFFICIENTS = 60  # each is carried through every row
_RUN_IN = 200  # rows before each piece of a series, over which it forgets where it started
_PATHS, _FEWEST_PATHS, _MOST_DRAWS = 20_000, 4000, 100_000  # for a forecast that has no closed form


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

    def loglik_under(each: Family, parameters: Params) -> Value:
        return row_likelihood(each, parameters, kinds, guarded=each is not family.row_family)

    step = family.advance(before, y, p, loglik_under)
    term = where(symbol("observed"), family.term(before, y, p, loglik_under), 0)
    return Steps(tuple(map(lift, start)), tuple(map(lift, step))), term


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
        self._set_graphs()

    def _set_graphs(self) -> None:
        self.steps, self.term = _graphs(self.family, tuple(self.binding.params().values()), kinds_in(self.rows))

    def _timeline(self) -> Timeline:
        binding = self.binding
        kept = np.arange(binding.length) if binding.kept is None else binding.kept
        if isinstance(self.family, Recursion) and not self.sampling.complete and len(kept) < binding.length:
            raise DataError(
                f"{self.family.name} does not say what happens in a gap, and {binding.missing:,} rows lack a value. "
                "Have it return a family, such as th.Normal(mu=mean, sigma=sd), in place of a log-density."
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
        columns, binding, seen = self._laid_out(self.rows, self.timeline), self.binding, self.timeline.observed
        if not seen.all() and self.stretches == 1:
            # A gap may lack only the response, and its other columns still move the state. The steps are in the
            # table's order, since only hidden states take several sequences or stretches.
            for name in (name for name in binding.arguments.table_columns if COLUMN + name in columns):
                column = binding.table.column(name)
                values = (column if binding.positions is None else column.take(binding.positions)).numbers()[
                    : len(seen)
                ]
                lines = columns[COLUMN + name].reshape(-1, len(seen))
                lines[:, np.isfinite(values) & ~seen] = values[np.isfinite(values) & ~seen]
        return columns

    @cached_property
    def _replaced(self) -> dict[str, Value]:
        """The inputs of the model's graphs that are expressions in the coordinates."""
        replaced = {name: self.space.graph(symbol(name)) for name in sorted(self.binding.arguments.inputs)}
        memory = self.binding.model.memory
        return (
            replaced | _linear_inputs(self.layout) | ({} if memory is None else {"average": memory.get("average", 0)})
        )

    @cached_property
    def _averaged(self) -> RowSum:
        return self.of(self.family.average(symbol("y"), self.binding.params()))

    def _compiled(self, *arguments: Any) -> AlongRows:
        return compile_recurrence(*arguments)

    def prepared(
        self,
        outputs: Sequence[Value],
        points: Floats,
        problems: Ints | None = None,
        *,
        steps: Steps | None = None,
        columns: dict[str, Floats] | None = None,
        known: Mapping[str, Floats] | None = None,
        slopes: bool = False,
        summed: bool = False,
        products: bool = False,
    ) -> tuple[Any, Floats, list[Floats], Ints, int]:
        """The kernel for `run`, and what to call it with. Other `columns` may hold many copies of a single series."""
        steps, columns, replaced = steps or self.steps, columns or self._columns, self._replaced
        problems = problem_of_each(points, problems)
        data_sets, names = problems * (len(self.weight) > 1), tuple(f"u{index}" for index in range(self.space.size))
        if columns is self._columns and self.timeline and self.timeline.observed.all():
            replaced = replaced | {"observed": 1}
        graphs = _in_coordinates((*steps.start, *steps.step, *map(lift, outputs)), tuple(replaced.items()))
        first, second = len(steps.start), len(steps.start) + len(steps.step)
        steps = Steps(graphs[:first], graphs[first:second])
        kernel = self._compiled(steps, graphs[second:], names * slopes, frozenset(columns), summed, products)
        known = dict(known or {}) | dict(zip(names, points.T))
        known |= {name: value[data_sets] if np.ndim(value) else value for name, value in self.rows.scalars.items()}
        if "average" in kernel.known:
            totals, gradients, _ = self._averaged.derivatives(points, data_sets)
            known |= {"average": totals / self.weight[data_sets]}
            known |= {f"average {name}": slope / self.weight[data_sets] for name, slope in zip(names, gradients.T)}
        scalars = np.empty((len(points), len(names) * slopes + len(kernel.known)))
        for place, name in enumerate((*names * slopes, *kernel.known)):
            scalars[:, place] = known[name]
        length = len(columns["observed"]) // (len(self.weight) if columns is self._columns else problems.max() + 1)
        return kernel, scalars, [columns[name] for name in kernel.columns], problems * length, length

    def run(
        self, outputs: Sequence[Value], points: Floats, problems: Ints | None = None, pieces: int = 1, **options: Any
    ) -> Floats:
        """Expressions in each step's inputs and the state before it: outputs x points x steps, or their sums.

        With `pieces`, the sums are approximate: the series is cut up, and each piece has a lane of its own.
        """
        kernel, scalars, inputs, firsts, length = self.prepared(outputs, points, problems, **options)
        if pieces == 1:
            return kernel(scalars, inputs, firsts, length)
        stride, extra = divmod(length - _RUN_IN, pieces)
        firsts, scalars = (firsts[:, None] + stride * np.arange(pieces)).ravel(), np.repeat(scalars, pieces, axis=0)
        whole, run_in = (
            kernel(scalars, inputs, firsts, rows + _RUN_IN + extra).reshape(len(points), pieces, -1)
            for rows in (stride, 0)
        )
        return whole.sum(1) - run_in[:, 1:].sum(1)

    def _forgets(self, points: Floats) -> bool:
        """Whether the state soon stops depending on where it started. A user's recursion may not."""
        return not isinstance(self.family, Recursion)

    def _sampling(self, sampling: Sampling) -> Sampling:
        return sampling._replace(in_time_order=True)

    @property
    def work(self) -> float:
        return float(len(self.rows) * self.space.size**2 * len(self.steps.start))

    def by_row(self, stepwise: Floats) -> Floats:
        """Results for each step (last axis), for the rows that were observed, in their own order."""
        assert self.timeline is not None
        seen = np.flatnonzero(self.timeline.observed)
        return stepwise[..., seen[np.argsort(self.timeline.rows[seen])]]

    def slopes(self, points: Floats, problems: Ints, products: bool = False) -> Derivatives:
        cut = products and len(self.rows) > 10_000 * len(self.weight) and self._forgets(points)
        pieces = max(16 // len(points), 1) if cut else 1
        sums = self.run([self.term], points, problems, slopes=True, summed=True, products=products, pieces=pieces)
        size = self.space.size
        return sums[:, 0], sums[:, 1 : size + 1], sums[:, size + 1 + _packed(size * products)]

    def values(self, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.run([self.term], points, summed=True)[:, 0]

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        found = self.by_row(self.run([self.term], points, problems, slopes=True))
        return found[0], np.moveaxis(found[1:], 0, -1)

    def conditional(self) -> Params:
        return self.family.conditional(state(len(self.steps.step)), self.binding.params())

    def tails(self, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
        if not self.sampling.complete or "y" not in self.rows.columns:
            return None
        arguments = tuple(map(lift, self.conditional().values()))
        graph = signed_tail(*randomised_tails(self.family.row_family, arguments, kinds_in(self.rows)))
        problems = problem_of_each(points, problems)
        columns = self._columns
        columns["share"] = random_shares(rng, len(columns["y"]))
        signed = self.at_ends_marked(self.by_row(self.run([graph], points, problems)[0]), points, problems)
        return unsigned_tails(signed[:, self.predictable])

    def along_draws(
        self, outputs: Sequence[Value], step: Sequence[Value], point: Floats, rows: Rows, rng: np.random.Generator
    ) -> Floats:
        """Outputs x copies x rows, for copies of the series in which the input "share" is uniform at random."""
        columns = {name: np.tile(values, rows.count) for name, values in self._columns.items()}
        columns["share"] = random_shares(rng, len(columns["first"]))
        steps, points = Steps(self.steps.start, tuple(map(lift, step))), np.tile(point, (rows.count, 1))
        return self.by_row(self.on(rows).run(outputs, points, np.arange(rows.count), steps=steps, columns=columns))

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        if not self.sampling.complete:
            raise CannotSimulateError(f"{self.family.name} gives only a log-density, so it cannot be simulated.")
        if "diffuse" in self._columns and self.binding.model.memory is not None:
            raise needs_rows(f"Simulating {self.family.name}, which starts from its first rows,")
        y = quantile_of(self.family.row_family, symbol("share"), self.conditional())
        y = where(y == y, y, symbol("y"))  # a row that only starts the series off stays as it was
        return self.along_draws([y], substitute(self.steps.step, {"y": y, CENSORING: 0}), point, rows, rng).ravel()

    def _distribution(self, values: Floats) -> Family:
        return self.family.row_family.with_given(dict(zip(self.conditional(), values)))

    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        if at is not None:
            rows, complete = self.binding.rows_at(at, *self.family.traits.columns)
            return self.family.row_family.with_given(self._long_run(point, rows)), complete
        values = self.by_row(self.run(list(self.conditional().values()), point[None])[:, 0])
        return self._distribution(values), np.ones(len(self.rows), bool)

    def _long_run(self, point: Floats, rows: Rows) -> Params:
        graphs = self.family.stationary(self.binding.params())
        return Params({name: self.of(graph, rows).values(point[None])[0] for name, graph in graphs.items()})

    def memory(self, point: Floats) -> dict[str, Any]:
        """The state after the last row, and any mean over the rows that the first state reads."""
        found: dict[str, Any] = {"state": self.run(self.steps.step, point[None])[:, 0, -1].copy()}
        if (averaged := self.family.average(symbol("y"), self.binding.params())) is not None:
            found["average"] = float(self.of(averaged).values(point[None]).mean())
        return found

    def forecast(self, point: Floats, steps: int | None, at: Any) -> Family:
        arguments = self.binding.arguments
        if at is None and (arguments.arrays or set(arguments.table_columns) - set(self.family.traits.columns)):
            raise ModelError("The model has covariates, so give their future values with at=.")
        if at is not None and (named := [name for name in self.family.traits.columns if name in as_table(at)]):
            raise ModelError(f"A forecast continues the last sequence, so leave {named[0]} out of at=.")
        at = {"step": np.zeros(steps or 1)} if at is None else at
        ahead, complete = self.binding.rows_at(at, *self.family.traits.columns)
        if not complete.all() or steps not in (None, len(ahead)):
            raise DataError("at= must have one complete row for each step of the forecast.")
        unseen = np.zeros(len(ahead), bool)
        later = self._laid_out(ahead, Timeline(np.arange(len(ahead)), unseen, unseen))
        later |= {name: np.zeros(len(ahead)) for name in self.rows.columns.keys() - later.keys()}
        if (kept := self.binding.model.memory) is None:
            return self._ahead(point, self.memory(point), later)
        arrays = {name: kept.array(name, self.space, point) for name, own in kept.items() if isinstance(own, dict)}
        return self._ahead(point, kept | arrays, later)

    def _ahead(self, point: Floats, memory: Mapping[str, Any], columns: dict[str, Floats]) -> Family:
        """The distribution of each of these unobserved steps, which follow the last row."""
        family, parameters, count = self.family, self.conditional(), len(columns["observed"])
        names = [f"resumed {index}" for index in range(len(self.steps.step))]

        def run(outputs: list[Value], step: Sequence[Value], columns: dict[str, Floats], paths: int) -> Floats:
            known = {name: np.full(paths, value) for name, value in zip(names, memory["state"])}
            steps, points = Steps(tuple(map(symbol, names)), tuple(step)), np.tile(point, (paths, 1))
            return self.run(outputs, points, np.arange(paths), steps=steps, columns=columns, known=known)

        through_gaps = self._distribution(run(list(parameters.values()), self.steps.step, columns, 1)[:, 0])
        if family.gaps_are_exact or count == 1:
            return through_gaps
        # Latin hypercube sampling: at each step the paths share out the probability evenly.
        paths = int(np.clip(_MOST_DRAWS // count, _FEWEST_PATHS, _PATHS))
        shares = np.random.default_rng(0).permuted(np.tile((np.arange(paths) + 0.5) / paths, (count, 1)), axis=1)
        columns = {name: np.tile(values, paths) for name, values in columns.items()} | {"share": shares.T.ravel()}
        y = quantile_of(family.row_family, symbol("share"), parameters)
        drawn, *values = run(
            [y, *parameters.values()], substitute(self.steps.step, {"y": y, "observed": 1}), columns, paths
        )
        moments = (through_gaps.mean(), through_gaps.var()) if family.gaps_keep_moments else None
        return Averaged(family.row_family, Params(zip(parameters, values)), drawn, moments)

    def subsample(self, rows: int, fair: bool = True) -> Self | None:
        """A few long stretches. Where they join the state is wrong for a while, which does no harm to a start."""
        assert self.timeline is not None
        total = len(self.timeline.rows)
        if len(self.weight) > 1 or total < 4 * rows:
            return None
        stretches = self.stretches
        chosen = (np.arange(stretches)[:, None] * (total // stretches) + np.arange(rows // stretches)).ravel()
        used, renumbered = np.unique(self.timeline.rows[chosen], return_inverse=True)
        other = copy.copy(self)
        other.timeline = Timeline(renumbered, self.timeline.observed[chosen], self.timeline.first[chosen])
        return other._variant(self.rows.take(used))


@lru_cache(maxsize=256)
def _linear_inputs(layout: Layout) -> dict[str, Value]:
    """Each predictor; and the mean over the series, as its tangent at each point, which has the right slopes."""
    names = [f"u{index}" for index in range(layout.size)]
    found = {
        key: sum(symbol(name) * symbol(f"{key} {k}") for k, name in enumerate(names[block]))
        for key, block in zip(layout.predictors, layout.blocks)
    }
    tangent = sum(symbol(f"average {name}") * (symbol(name) - hold(symbol(name))) for name in names)
    return found | {"average": symbol("average") + tangent}


@lru_cache(maxsize=32)
def _packed(size: int) -> Ints:
    """Where each entry of a symmetric matrix is, in its upper triangle by rows."""
    places, (i, j) = np.zeros((size, size), np.int64), np.triu_indices(size)
    places[i, j] = places[j, i] = np.arange(len(i))
    return places


@lru_cache(maxsize=256)
def _in_coordinates(graphs: tuple[Expr, ...], replaced: tuple[tuple[str, Value], ...]) -> tuple[Expr, ...]:
    return tuple(substitute(graphs, dict(replaced)))
