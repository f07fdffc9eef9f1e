"""Independent rows in a Dask data frame. Each worker has an `Independent` for its partition, and returns only sums."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.strata import Strata
from thetahat.compute.summation import Derivatives, PartitionSum, Summation
from thetahat.families.family import Family
from thetahat.families.specification import as_model
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.objective import Described, Starts
from thetahat.likelihood.summands.independent import Independent
from thetahat.likelihood.summands.parameterised import Parameterised
from thetahat.model.binding import Binding, check_response
from thetahat.model.frames import Source
from thetahat.model.space import ParameterSpace
from thetahat.spec.errors import CannotSimulateError, ModelError
from thetahat.spec.types import Floats, Ints

Ask = Callable[[Independent], Any]
_MOST_RANKED = 20_000_000  # values of a mixture's response that the client sorts
_BANDS_FOR_CHECKS = 16_000


def _on_partition(skeleton: Independent, ask: Ask, binding: Binding) -> Any:
    check_response(binding)
    local = skeleton.in_same_coordinates(binding.rows)
    local.binding = binding
    return ask(local)


def _counted(ask: Ask, local: Independent) -> Any:
    return ask(local), len(local.rows), local.weight


def _of_sum(summed: Callable[[Independent], Summation], ask: Callable[[Summation], Any], local: Independent) -> Any:
    return ask(summed(local))


def _by_cluster(point: Floats, name: str, local: Independent) -> Any:
    import pandas as pd

    column = local.binding.align(name, "cluster").labelled()
    column.refuse(np.isnan(column.values), "must name a cluster for every row of the fit")
    scores = np.nan_to_num(np.concatenate(list(local.score_blocks(point)))) * local.unit_weights()[:, None]
    return pd.DataFrame(scores).groupby(column.values).sum().set_axis(list(column.levels or ()))


def _ranked(source: Source, model: Any, step: int, part: Any, index: int) -> Floats:
    """Each `step`th value of the response in order, the weight of those it stands for, its partition and its row."""
    if (binding := source.asked(model, lambda own: own, part, index)) is None:
        return np.zeros((4, 0))
    y, order = binding.rows.columns["y"], np.argsort(binding.rows.columns["y"])
    firsts = np.union1d(np.arange(1, len(y), step), [0, len(y) - 1])
    weights = np.add.reduceat(binding.rows.columns.get("weight", np.ones(len(y)))[order], firsts)
    middles = order[(firsts + np.append(firsts[1:], len(y))) // 2]
    places = middles if binding.kept is None else binding.kept[middles]
    return np.array([y[middles], weights, np.full(len(places), index), places])


def _picked(partitions: Floats, places: Floats, part: Any, index: int) -> Any:
    return part.iloc[places[partitions == index].astype(np.int64)]


class Partitioned(Parameterised):
    """Its own `rows` are the skeleton. Rows that come to the client only propose, and the workers' sums decide."""

    traced = True
    count: int  # of the rows in use

    def __init__(self, source: Source, model: Any) -> None:
        if not isinstance(given := as_model(model), Family):
            raise ModelError(f"{given.name} is not a sum over independent rows, so it needs its data in memory.")
        self.source = source
        binding, sample, self._length = source.skeleton(model)
        if "y" not in binding.rows.columns or binding.family.traits.yields:
            raise ModelError(
                f"{binding.family!r} is not a plain sum over rows of single numbers, so it needs its data in memory."
            )
        check_response(binding)
        super().__init__(binding)
        if self.geometry.nonsmooth:
            raise ModelError(f"{binding.family.name} is not differentiable everywhere, so it needs its data in memory.")
        if binding.sampling:
            weight = self.total(attrgetter("weight"))[0]
            binding.model = replace(binding.model, mean_weight=binding.model.mean_weight * weight / self.count)
        check_response(sampled := source.bound(binding.model, sample))
        self._sampled, self._bands = sampled.rows, dict[int, Rows]()
        self.weight, self.count = self._sampled.weight * self._length / max(len(sample), 1), self._length

    def _sampling(self, sampling: Sampling) -> Sampling:
        return sampling._replace(complete=False, in_memory=False)

    def _geometry(self, geometry: Geometry) -> Geometry:
        return geometry._replace(constrained=False, maybe_nonsmooth=False)  # such maxima need the rows in memory

    def in_space(self, space: ParameterSpace) -> Self:
        other = super().in_space(space)
        other.weight = self.weight
        return other

    # Passes over the partitions.

    def each(self, ask: Ask, also: str | None = None) -> list[Any]:
        return self.source.each(self.binding.model, partial(_on_partition, self.skeleton, ask), also)

    def total(self, ask: Ask) -> Any:
        """Rows are left out only as they are read, so each pass also counts them."""
        task = partial(_on_partition, self.skeleton, partial(_counted, ask))
        found, self.count, self.weight = self.source.total(self.binding.model, task)
        return found

    def summation(self, summed: Callable[[Independent], Summation] = attrgetter("summation")) -> Summation:
        return PartitionSum(lambda ask: self.total(partial(_of_sum, summed, ask)))

    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives:
        return self.summation().derivatives(points)

    def values(self, points: Floats) -> Floats:
        return self.summation().totals(points)

    def outer_product(self, point: Floats, power: int = 1) -> Floats:
        return self.total(methodcaller("outer_product", point, power))

    def cluster_scores(self, point: Floats, name: Any) -> Floats:
        import pandas as pd

        if not isinstance(name, str) or name not in getattr(self.source.frame, "columns", [name]):
            raise ModelError("With a Dask frame, cluster must be the name of a column.")
        return pd.concat(self.each(partial(_by_cluster, point, name), name)).groupby(level=0).sum().to_numpy()

    @property
    def described(self) -> Described:
        lost = self._length - self.count
        notes = [f"{lost:,} of {self._length:,} rows were left out."] * (lost > 0)
        notes += [line for line in self.binding.notes() if " rows " not in line]
        nobs = self.count if self.binding.sampling else round(self.weight[0])
        return Described(repr(self.binding.family), nobs, tuple(notes))

    @property
    def work(self) -> float:
        return self._length * (100 + self.space.size**2 / 20)

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> Self:
        raise CannotSimulateError("The rows of a Dask frame are not in memory, so they cannot be simulated.")

    def unit_scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        raise ModelError("That needs a result for every row, and the rows of a Dask frame are not in memory.")

    def unit_weights(self) -> Floats:
        return np.ones(1)

    def is_current(self, point: Floats, value: float) -> bool:
        return self.source.frame is not None

    # Rows on the client.

    @property
    def skeleton(self) -> Independent:
        return Independent(self.binding).in_space(self.space)

    def subsample(self, rows: int, fair: bool = True) -> Independent:
        if self.geometry.has_components and not fair:
            return self.skeleton.in_same_coordinates(self._banded(max(rows, 100 * self.space.size)))
        sample = self.skeleton.in_same_coordinates(self._sampled)
        return sample.subsample(rows, fair) or sample if rows < 10_000 else sample

    def _banded(self, count: int) -> Rows:
        """One weighted row from each narrow band of the response, since a sample can miss a rare component."""
        import pandas as pd

        if count not in self._bands:
            step = -(-self._length // _MOST_RANKED)
            found = np.hstack(self.source.over_partitions(partial(_ranked, self.source, self.binding.model, step)))
            rows = Rows(dict(zip(("y", "weight", "partition", "place"), found)), {}, {}, np.array([0, found.shape[1]]))
            bands = (Strata(rows).rows(count) if len(rows) >= 4 * count else rows).columns
            picked = self.source.over_partitions(partial(_picked, bands["partition"], bands["place"]))
            weights = bands["weight"][np.argsort(bands["partition"], kind="stable")]
            bound = self.source.bound(self.binding.model, pd.concat(picked, ignore_index=True))
            self._bands[count] = bound.rows.with_columns({"weight": weights})
        return self._bands[count]

    @property
    def _few(self) -> Independent:
        return self.subsample(_BANDS_FOR_CHECKS, fair=False)

    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        if self.graphs.moving_support:
            return self.skeleton.starts(given, rest)
        return (self.subsample(2000, fair=False) if self.geometry.has_components else self._few).starts(given, rest)

    def trials(self, rng: np.random.Generator, points: Floats) -> Floats:
        return self._few.trials(rng, points)

    def refuse_early(self) -> None:
        """Columns that are collinear in the skeleton are refused if they are so in all the rows too."""
        if any(predictor.basis.collinear for predictor in self.binding.arguments.predictors.values()):
            spread = self.outer_product(np.nan_to_num(self.starts({}, False).points[0, 0]))
            sizes = np.sqrt(spread.diagonal()) + 1e-300
            if np.linalg.eigvalsh(spread / np.outer(sizes, sizes))[0] > 1e-12:
                return
        self.skeleton.refuse_early()

    def is_spike(self, point: Floats, value: float) -> bool:
        few = self._few
        return few.is_spike(point, value * few.weight[0] / self.weight[0])

    def settles(self, before: Floats, after: Floats) -> bool:
        return self._few.settles(before, after)
