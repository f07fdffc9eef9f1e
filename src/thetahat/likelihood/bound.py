"""The two kinds of summand that the layers above may tell apart: a model bound to rows, and a bare function."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import RowSum
from thetahat.families.family import Family
from thetahat.likelihood.objective import Described, Summand
from thetahat.model.array_space import ArraySpace
from thetahat.model.binding import Binding
from thetahat.model.graphs import Graphs
from thetahat.model.simulation import copies, observed, resampled_rows
from thetahat.model.space import ParameterSpace
from thetahat.spec.errors import ModelError, listing
from thetahat.spec.types import Flags, Floats, Ints, Value
from thetahat.tables.table import as_table


class Bound(Summand):
    """A model's likelihood for rows of data. It also says what the model implies for those rows, and for new ones."""

    binding: Binding
    rows: Rows
    graphs: Graphs
    traced = False  # whether the rows are independent, and `of` reaches every parameter of their distribution

    @abstractmethod
    def on(self, rows: Rows) -> Self:
        """The same model for other data."""

    def in_space(self, space: ParameterSpace) -> Self:
        other = copy.copy(self)
        other.space = space
        return other

    def of(self, graph: Value, rows: Rows | None = None) -> RowSum:
        """Any expression in the model's inputs, on these rows or others, in this objective's coordinates."""
        raise ModelError(f"That is not available for {self.binding.family.name}.")

    @abstractmethod
    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        """That of each row of the fit, or each complete one of `at`, given what the fit saw; and which are complete.

        Where `at` leaves out the columns that tie rows together, its rows are new draws from the population.
        """

    @abstractmethod
    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        """A true value for each of these rows: new ones, or for dependent rows whole copies of the model's own."""

    @property
    def described(self) -> Described:
        return Described(repr(self.binding.family), self.binding.nobs, self.binding.notes())

    @property
    def work(self) -> float:
        size = self.space.size
        return len(self.rows) * (2 + size + size**2 / 20) + 3 * size**3

    @property
    def predictable(self) -> Flags | slice:
        """The rows that have a residual. The first of a series may only start it off."""
        return slice(None)

    def unit_weights(self) -> Floats:
        return self.rows.columns["weight"] if "weight" in self.rows.columns else np.ones(len(self.rows))

    def unit_of_rows(self) -> Ints | None:
        """Where the independent units are groups of rows, each row's."""
        return None

    def contributions(self, points: Floats) -> Floats:
        """The values of `unit_scores` alone."""
        return self.unit_scores(points)[0]

    def cluster_scores(self, point: Floats, cluster: Any) -> Floats:
        """The total score of each cluster of rows, from a column or its name."""
        from scipy import sparse

        codes, first = self.binding.cluster_codes(cluster), 0
        if (units := self.unit_of_rows()) is not None:
            by_row, codes = codes, np.zeros(len(self.unit_weights()), np.int64)
            codes[units] = by_row
            if not np.array_equal(codes[units], by_row):
                raise ModelError("A cluster must hold whole groups, since the rows of a group are not independent.")
        members = sparse.csc_array((self.unit_weights(), codes, np.arange(len(codes) + 1)))
        totals = np.zeros((members.shape[0], self.space.size))
        for scores in self.score_blocks(point):
            totals += members[:, first : first + len(scores)] @ np.nan_to_num(scores)
            first += len(scores)
        return totals

    def score_blocks(self, point: Floats) -> Iterator[Floats]:
        """The rows' scores, a manageable number of rows at a time."""
        yield self.unit_scores(point[None])[1][0]

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> Self:
        rows = copies(self.rows, self.binding.sampling, times)
        return self.on(observed(self.rows, rows, self.drawn(point, rows, rng), rng))

    def resampled(self, rng: np.random.Generator, times: int, clusters: Ints | None) -> Summand:
        if self.sampling.dependence or not self.sampling.in_memory:
            return super().resampled(rng, times, clusters)
        return self.on(resampled_rows(self.rows, self.binding.sampling, rng, times, clusters))

    def first_order_bias(self, point: Floats) -> tuple[Floats, Floats] | None:
        """Cox and Snell's bias of the coordinates and the inverse of the expected information, if they can be had."""
        return None

    def expected_mean(self, point: Floats, function: Callable[[Value], Value]) -> float:
        """The mean over the rows of the expectation of a function of the response."""
        raise ModelError(f"That is not available for {self.binding.family.name}.")

    def memory(self, point: Floats) -> dict[str, Any]:
        """The little that predictions need of the rows: JSON types, and arrays that may depend on the point.

        A loaded model has one blank row, and reads this from `binding.model.memory`.
        """
        if self.sampling.dependence:
            raise ModelError(f"{self.binding.family.name} predicts from the rows themselves")
        return {}

    def score_tests(self, point: Floats, covariance: Floats) -> dict[str, tuple[float, int]] | None:
        """For a model that cannot be simulated, chi-square statistics of its assumptions, the overall one last."""
        return None

    # What was not observed.

    def nudged(self, point: Floats, size: float, moved: str) -> list[Bound]:
        """Models whose predictions have the latent coefficients moved by `size` deviations, each in its own direction.

        What is `moved` is the "smooths"; or the shift of each row by itself, from its "smooths by row" or for "rows"
        from its seen groups too. That takes fewer directions, and does for a target that is of one row.
        """
        return []

    def refuse_confidence(self, at: Any) -> None:
        """Raises if the predictions depend on random effects whose doubt `nudged` does not give."""
        ties = self.binding.model.tying
        if ties and not self.sampling.in_time_order and (at is None or any(name in as_table(at) for name in ties)):
            raise ModelError(f"A confidence interval is for the population, so give at= without {listing(ties)}.")

    def memberships(self, point: Floats) -> Floats:
        """The probability that each row came from each component or state: components x rows."""
        raise ModelError("Only a mixture or a hidden Markov model has components for rows to belong to.")

    def states(self, point: Floats) -> Ints:
        """The likeliest components or states, from 1."""
        return self.memberships(point).argmax(axis=0) + 1

    def forecast(self, point: Floats, steps: int | None, at: Any) -> Family:
        """The distribution of each of the next rows, given all that were observed."""
        raise ModelError("Only a model of a series forecasts. For new rows of any other, use predict().")

    def cumulative_hazards(self, point: Floats, at: Any, times: Floats) -> tuple[Floats, Floats, Floats] | None:
        """Where the baseline is left free: for each row and time, the estimate, its gradient, and its variance at a
        known point."""
        return None

    def group_effects(self, point: Floats, group: str | None) -> tuple[dict[str, Floats], list[Any]]:
        """The columns of a table of each group's effects, and the groups."""
        raise ModelError("This model has no random effects. Add a term such as (1 | group) to a formula.")


class Function(Summand):
    """A log-likelihood that is any function of its parameters. It has no rows, and may have very many parameters."""

    space: ArraySpace

    @abstractmethod
    def value_and_gradient(self, point: Floats) -> tuple[float, Floats]: ...

    @abstractmethod
    def without_links(self, which: Flags = True) -> Self:
        """The same function, with these coordinates the parameters themselves."""
