"""Rows in a Dask data frame. Workers bind their own partitions and return only sums.

Everything that must be agreed across partitions, such as factor levels, scaling and the ends of the support, is fixed
by binding the model to a skeleton: a random sample of the rows, with one row for every level and every extreme.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.engine.graph import symbol
from thetahat.families.agreement import tracing_for
from thetahat.families.family import as_family
from thetahat.likelihood.independent import Independent
from thetahat.likelihood.objective import Described, Objective, Starts
from thetahat.model.arguments import NoRowsError
from thetahat.model.binding import Binding, bind, check_response
from thetahat.spec.censoring import Censored
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.types import Floats, Ints
from thetahat.tables.columns import Column
from thetahat.tables.table import Table
from thetahat.terms.formula import MAX_COEFFICIENTS

_SAMPLE_ROWS, _SKELETON_ROWS = 60_000, 2000


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask") and hasattr(data, "to_delayed")


@dataclass(frozen=True, eq=False)
class Source:
    """A frame, and how to bind any part of it."""

    frame: Any
    columns: list[str]
    y: Any
    weights: Any
    sampling_weights: Any

    @staticmethod
    def of(model: Any, y: Any, frame: Any, weights: Any, sampling_weights: Any) -> Source:
        with tracing_for(Table(frame._meta), None):  # no rows, but the dtypes
            family = as_family(model).traced()
        parts = [y.time, y.event, y.lower, y.upper] if isinstance(y, Censored) else y if isinstance(y, list) else [y]
        parts = [*parts, weights, sampling_weights]
        if not all(isinstance(part, (str, type(None))) for part in parts) or any(
            np.ndim(each) for each in family.given.values() if not callable(each)
        ):
            raise ModelError("With a Dask frame, give the response, the weights and any values by row as column names.")
        given = [
            getattr(each, "formula", None) or " ".join(getattr(each, "columns", ())) or each
            for each in family.given.values()
        ]
        text = " ".join(each for each in (*parts, *given) if isinstance(each, str))
        everything = y is None or re.search(r"(?<![\w)])\.(?!\w)", text)
        columns = [
            name for name in frame.columns if everything or re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", text)
        ]
        return Source(frame, columns or list(frame.columns), y, weights, sampling_weights)

    def skeleton(self, model: Any, skip_infinite: bool = False) -> tuple[Binding, Any, int]:
        """The model bound to the skeleton, a larger random sample, and the number of rows."""
        import pandas as pd

        factors = re.findall(r"C\(\s*`?([^`,()]+?)`?\s*[,)]", f"{self.y} {as_family(model)!r}")
        each = min(_SAMPLE_ROWS, 4 * _SAMPLE_ROWS // self.frame.npartitions + 100)
        found = self.over_partitions(partial(_survey, each=each, factors=factors, whole=as_family(model).discrete))
        total = sum(size for size, _, _ in found)
        sample = pd.concat(
            [own.iloc[: -(-size * _SAMPLE_ROWS // max(total, 1))] for size, own, _ in found], ignore_index=True
        )
        few = sample.iloc[:: max(len(sample) // _SKELETON_ROWS, 1)]
        notable = _survey(
            pd.concat([own for _, _, own in found], ignore_index=True), 0, 0, factors, as_family(model).discrete
        )[2]
        rows = pd.concat([few, notable], ignore_index=True)
        groups = Column("groups", np.zeros(len(rows))) if skip_infinite else None
        binding = bind(model, self.y, rows, self.weights, self.sampling_weights, groups)
        for name in binding.from_all_rows():
            raise ModelError(
                f"{name} takes its constants from all the rows at once. Compute those columns in Dask first."
            )
        return binding, sample, total

    def over_partitions(self, work: Callable[[Any, int], Any], also: str | None = None) -> list[Any]:
        """One pass over the data, on the current client if there is one."""
        import dask

        task = dask.delayed(work, traverse=False)
        parts = self.frame[list(dict.fromkeys(self.columns + [also] * (also is not None)))].to_delayed()
        return list(dask.compute(*(task(part, index) for index, part in enumerate(parts))))


def _survey(part: Any, index: int, each: int, factors: list[str], whole: bool) -> tuple[int, Any, Any]:
    """A partition's size, a random sample of it, and its rows with a new level or an extreme value."""
    import pandas as pd

    part = part.reset_index(drop=True)
    complete, notable = part.dropna(), [part.iloc[:0]]
    for name in part.columns:
        numeric = pd.api.types.is_numeric_dtype(part[name])
        if not numeric or name in factors or (whole and part[name].iloc[:1000].nunique() < 200):
            notable.append(
                complete.drop_duplicates(name).iloc[: MAX_COEFFICIENTS + 1 if not numeric or name in factors else 200]
            )
        for rows in (part, complete) if numeric else ():
            if rows[name].notna().any():
                notable.append(rows.loc[[rows[name].idxmin(), rows[name].idxmax()]])
    sample = part.iloc[np.random.default_rng(index).choice(len(part), min(each, len(part)), replace=False)]
    return len(part), sample, part.loc[pd.concat(notable).index.unique()]


@dataclass(frozen=True, eq=False)
class _Task:
    """What a worker does with a partition: binds it like the skeleton, and asks one thing of it."""

    skeleton: Independent
    y: Any
    weights: Any
    sampling_weights: Any
    ask: Callable[[Independent, Binding], Any]

    def local(self, part: Any) -> tuple[Independent, Binding]:
        binding = bind(None, self.y, part, self.weights, self.sampling_weights, like=self.skeleton.binding)
        check_response(binding)
        return self.skeleton.in_same_coordinates(binding.rows), binding

    def __call__(self, part: Any, index: int) -> Any:
        try:
            return self.ask(*self.local(part))
        except NoRowsError:
            return None
        except DataError as error:
            raise DataError(f"In partition {index}: {error}") from None


def _size(local: Independent, binding: Binding) -> Any:
    return len(local.rows), local.weight[0]


def _counted(points: Floats, local: Independent, binding: Binding) -> Any:
    return *local.derivatives(points), np.array(_size(local, binding))


def _asked(method: str, args: tuple[Any, ...], local: Independent, binding: Binding) -> Any:
    return getattr(local, method)(*args)


def _by_cluster(point: Floats, name: str, local: Independent, binding: Binding) -> Any:
    import pandas as pd

    column = binding.align(name, "cluster").labelled()
    column.refuse(np.isnan(column.values), "must name a cluster for every row of the fit")
    scores = np.nan_to_num(np.concatenate(list(local.score_blocks(point)))) * local.row_weights()[:, None]
    return pd.DataFrame(scores).groupby(column.values).sum().set_axis(list(column.levels or ()))


class Partitioned(Objective):
    is_complete = False

    def __init__(self, source: Source, model: Any) -> None:
        self.source = source
        binding, sample, self._total = source.skeleton(model)
        if (
            binding.family.dependence
            or "y" not in binding.rows.columns
            or (binding.family.has_equivalents and "row count" in binding.graphs(binding.rows).row.inputs)
        ):
            raise ModelError(
                f"{binding.family!r} is not a plain sum over rows of single numbers, so it needs its data in memory."
            )
        check_response(binding)
        self.binding, self.skeleton = binding, Independent(binding)
        if self.skeleton.has_kinks or self.skeleton.has_corners:
            raise ModelError(f"{binding.family.name} has its maximum on a kink, which needs the data in memory.")
        self._refuse_whole_columns(sample)
        if binding.sampling:
            rows, weight = np.sum(self._gather(_size), axis=0)
            binding.mean_weight *= weight / rows
        self._sample = self._task(_counted).local(sample)[0]  # type: ignore[arg-type]
        for trait in (
            "names",
            "far",
            "several_peaks",
            "curve_parameters",
            "has_own_starts",
            "edge_parameters",
            "unbounded",
            "has_equivalents",
            "many_limits",
        ):
            setattr(self, trait, getattr(self.skeleton, trait))
        self.weight, self._rows = self._sample.weight * self._total / max(len(sample), 1), self._total

    def _refuse_whole_columns(self, sample: Any) -> None:
        """A term such as x - x.mean() would differ between partitions. It shows as a row that depends on the others."""
        if not self.binding.rows.designs:
            return
        rows = sample.dropna().iloc[:: max(len(sample) // 200, 1)]
        if len(rows) < 4:
            return
        point = np.nan_to_num(self.skeleton.starts({}, False).points[0]) + 0.01 * np.cos(np.arange(self.skeleton.size))
        predictors = sum(symbol(key) for key in self.binding.rows.designs)
        everything, *halves = (
            self._task(_size).local(part)[0].of(predictors).values(point)[0]
            for part in (rows, rows.iloc[: len(rows) // 2], rows.iloc[len(rows) // 2 :])
        )
        if not np.allclose(everything, np.concatenate(halves), rtol=1e-9, atol=1e-9, equal_nan=True):
            raise ModelError("A term of the formula reads all the rows at once. Compute that column in Dask first.")

    def _task(self, ask: Callable[[Independent, Binding], Any]) -> _Task:
        return _Task(self.skeleton, self.source.y, self.source.weights, self.source.sampling_weights, ask)

    def _gather(self, ask: Callable[[Independent, Binding], Any], also: str | None = None) -> list[Any]:
        return [part for part in self.source.over_partitions(self._task(ask), also) if part is not None]

    def _summed(self, method: str, *args: Any) -> Floats:
        return np.sum(self._gather(partial(_asked, method, args)), axis=0)

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        values, gradients, hessians, counts = (
            np.sum(parts, axis=0) for parts in zip(*self._gather(partial(_counted, points)))
        )
        self._rows, self.weight = int(counts[0]), counts[1:]
        return values, gradients, hessians

    def values(self, points: Floats) -> Floats:
        return self._summed("values", points)

    def outer_product(self, point: Floats, power: int = 1) -> Floats:
        return self._summed("outer_product", point, power)

    def cluster_scores(self, point: Floats, name: Any) -> Floats:
        import pandas as pd

        if not isinstance(name, str) or name not in self.source.frame.columns:
            raise ModelError("With a Dask frame, cluster must be the name of a column.")
        return pd.concat(self._gather(partial(_by_cluster, point, name), name)).groupby(level=0).sum().to_numpy()

    @property
    def described(self) -> Described:  # type: ignore[override]
        left_out = [f"{self._total - self._rows:,} of {self._total:,} rows were left out."] * (self._rows < self._total)
        notes = [*left_out, *(line for line in self.binding.notes() if " rows " not in line)]
        return Described(
            repr(self.binding.family), self._rows if self.binding.sampling else round(self.weight[0]), tuple(notes)
        )

    @property
    def work(self) -> float:
        return self._total * (100 + self.size**2 / 20)

    def thinned(self, rows: int) -> Objective:
        return self._sample.thinned(rows) or self._sample if rows < 10_000 else self._sample

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        return (self.skeleton if self.skeleton.graphs.moving_support else self._sample).starts(given, rest)

    def scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        raise ModelError("That needs a result for every row, and the rows of a Dask frame are not in memory.")

    def row_weights(self) -> Floats:
        return np.ones(1)

    def problem(self, index: int) -> Partitioned:
        return self

    def trials(self, rng: np.random.Generator, count: int) -> Floats:
        return self._sample.trials(rng, count)

    def parameters(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        return self.skeleton.parameters(points)

    def bend(self, points: Floats, weights: Floats, problems: Ints | None = None) -> Floats:
        return self.skeleton.bend(points, weights)

    def point(self, values: Floats) -> Floats:
        return self.skeleton.point(values)

    def domains(self) -> Floats:
        return self.skeleton.domains()

    @property
    def coefficients(self) -> Floats:
        return self.skeleton.coefficients

    def equivalents(self, point: Floats) -> Floats | None:
        return self.skeleton.equivalents(point)

    def refuse_early(self) -> None:
        """Columns that are collinear in the skeleton are refused if they are so in all the rows too."""
        if any(predictor.basis.collinear for predictor in self.binding.arguments.predictors.values()):
            spread = self.outer_product(np.nan_to_num(self.starts({}, False).points[0, 0]))
            sizes = np.sqrt(spread.diagonal()) + 1e-300
            if np.linalg.eigvalsh(spread / np.outer(sizes, sizes))[0] > 1e-12:
                return
        self.skeleton.refuse_early()

    def verify(self, point: Floats) -> None:
        self.skeleton.verify(point)

    def is_spike(self, point: Floats, value: float) -> bool:
        return self._sample.is_spike(point, value * self._sample.weight[0] / self.weight[0])

    def settles(self, before: Floats, after: Floats) -> bool:
        return self._sample.settles(before, after)

    def cause(self) -> str:
        return self.skeleton.cause()
