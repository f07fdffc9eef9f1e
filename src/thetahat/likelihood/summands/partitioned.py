"""The log-likelihood of a Dask data frame. Workers bind their own partitions and return only sums."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from thetahat.compute.summation import Derivatives, PartitionSum, Summation
from thetahat.engine.graph import symbol
from thetahat.families.family import Family
from thetahat.families.specification import as_model
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.objective import Described, Starts
from thetahat.likelihood.summands.charted import Charted
from thetahat.likelihood.summands.independent import Independent
from thetahat.model.arguments import NoRowsError
from thetahat.model.binding import Binding, bind, check_response
from thetahat.model.frames import Source
from thetahat.model.space import ParameterSpace
from thetahat.spec.errors import CannotSimulateError, DataError, ModelError
from thetahat.spec.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class _Task:
    """What a worker does with a partition: binds it like the skeleton, and asks one thing of it."""

    skeleton: Independent
    y: Any
    weights: Any
    sampling_weights: Any
    ask: Callable[[Independent, Binding], Any]

    def local(self, part: Any) -> tuple[Independent, Binding]:
        binding = bind(self.skeleton.binding.model, self.y, part, self.weights, self.sampling_weights)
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


def _counted(ask: Callable[[Summation], Any], local: Independent, binding: Binding) -> Any:
    return ask(local.summation), _size(local, binding)


def _outer_product(point: Floats, power: int, local: Independent, binding: Binding) -> Any:
    return local.outer_product(point, power)


def _by_cluster(point: Floats, name: str, local: Independent, binding: Binding) -> Any:
    import pandas as pd

    column = binding.align(name, "cluster").labelled()
    column.refuse(np.isnan(column.values), "must name a cluster for every row of the fit")
    scores = np.nan_to_num(np.concatenate(list(local.score_blocks(point)))) * local.unit_weights()[:, None]
    return pd.DataFrame(scores).groupby(column.values).sum().set_axis(list(column.levels or ()))


class Partitioned(Charted):
    """Its own `rows` are the skeleton."""

    traced = True

    def __init__(self, source: Source, model: Any) -> None:
        if not isinstance(given := as_model(model), Family):
            raise ModelError(f"{given.name} is not a sum over independent rows, so it needs its data in memory.")
        self.source = source
        binding, sample, self._total = source.skeleton(model)
        if "y" not in binding.rows.columns or binding.family.traits.yields:
            raise ModelError(
                f"{binding.family!r} is not a plain sum over rows of single numbers, so it needs its data in memory."
            )
        check_response(binding)
        super().__init__(binding)
        if self.geometry.nonsmooth_at_data or self.geometry.nonsmooth_elsewhere:
            raise ModelError(f"{binding.family.name} is not differentiable everywhere, so it needs its data in memory.")
        self._refuse_whole_columns(sample)
        if binding.sampling:
            rows, weight = np.sum(self._gather(_size), axis=0)
            binding.model = replace(binding.model, mean_weight=binding.model.mean_weight * weight / rows)
        self._sampled = self._task(_size).local(sample)[1].rows
        self.weight, self._rows = self._sampled.weight * self._total / max(len(sample), 1), self._total

    def _sampling(self, sampling: Sampling) -> Sampling:
        return sampling._replace(complete=False, in_memory=False)

    def _geometry(self, geometry: Geometry) -> Geometry:
        return geometry._replace(constrained=False, maybe_nonsmooth=False)  # such maxima need the rows in memory

    def in_space(self, space: ParameterSpace) -> Self:
        other = super().in_space(space)
        other.weight = self.weight
        return other

    @property
    def skeleton(self) -> Independent:
        return Independent(self.binding).in_space(self.space)

    @property
    def _sample(self) -> Independent:
        return self.skeleton.in_same_coordinates(self._sampled)

    def _refuse_whole_columns(self, sample: Any) -> None:
        """A term such as x - x.mean() would differ between partitions. It shows as a row that depends on the others."""
        if not self.binding.rows.designs:
            return
        rows = sample.dropna().iloc[:: max(len(sample) // 200, 1)]
        if len(rows) < 4:
            return
        point = np.nan_to_num(self.skeleton.starts({}, False).points[0]) + 0.01 * np.cos(
            np.arange(self.skeleton.space.size)
        )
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

    def _on_each(self, ask: Callable[[Summation], Any]) -> list[Any]:
        """Rows are left out only as they are read, so each pass also counts them."""
        found, sizes = zip(*self._gather(partial(_counted, ask)))
        counts = np.sum(sizes, axis=0)
        self._rows, self.weight = int(counts[0]), counts[1:]
        return list(found)

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        return PartitionSum(self._on_each).derivatives(points)

    def values(self, points: Floats) -> Floats:
        return PartitionSum(self._on_each).totals(points)

    def outer_product(self, point: Floats, power: int = 1) -> Floats:
        return np.sum(self._gather(partial(_outer_product, point, power)), axis=0)

    def cluster_scores(self, point: Floats, name: Any) -> Floats:
        import pandas as pd

        if not isinstance(name, str) or name not in getattr(self.source.frame, "columns", [name]):
            raise ModelError("With a Dask frame, cluster must be the name of a column.")
        return pd.concat(self._gather(partial(_by_cluster, point, name), name)).groupby(level=0).sum().to_numpy()

    @property
    def described(self) -> Described:
        left_out = [f"{self._total - self._rows:,} of {self._total:,} rows were left out."] * (self._rows < self._total)
        notes = [*left_out, *(line for line in self.binding.notes() if " rows " not in line)]
        return Described(
            repr(self.binding.family), self._rows if self.binding.sampling else round(self.weight[0]), tuple(notes)
        )

    @property
    def work(self) -> float:
        return self._total * (100 + self.space.size**2 / 20)

    def subsample(self, rows: int, fair: bool = True) -> Independent:
        return self._sample.subsample(rows, fair) or self._sample if rows < 10_000 else self._sample

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> Self:
        raise CannotSimulateError("The rows of a Dask frame are not in memory, so they cannot be simulated.")

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        return (self.skeleton if self.skeleton.graphs.moving_support else self._sample).starts(given, rest)

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        raise ModelError("That needs a result for every row, and the rows of a Dask frame are not in memory.")

    def unit_weights(self) -> Floats:
        return np.ones(1)

    def trials(self, rng: np.random.Generator, points: Floats) -> Floats:
        return self._sample.trials(rng, points)

    def refuse_early(self) -> None:
        """Columns that are collinear in the skeleton are refused if they are so in all the rows too."""
        if any(predictor.basis.collinear for predictor in self.binding.arguments.predictors.values()):
            spread = self.outer_product(np.nan_to_num(self.starts({}, False).points[0, 0]))
            sizes = np.sqrt(spread.diagonal()) + 1e-300
            if np.linalg.eigvalsh(spread / np.outer(sizes, sizes))[0] > 1e-12:
                return
        self.skeleton.refuse_early()

    def is_current(self, point: Floats, value: float) -> bool:
        return self.source.frame is not None

    def is_spike(self, point: Floats, value: float) -> bool:
        return self._sample.is_spike(point, value * self._sample.weight[0] / self.weight[0])

    def settles(self, before: Floats, after: Floats) -> bool:
        return self._sample.settles(before, after)
