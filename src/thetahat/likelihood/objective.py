"""What the search, and everything after it, may ask of a log-likelihood."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.engine.solver import EvaluateOne
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Flags, Floats, Ints


class Starts(NamedTuple):
    """Starts x problems x coordinates, the most promising start first. NaN is left for the search to fill."""

    points: Floats
    held: Flags


class Kink(NamedTuple):
    """A coordinate, and the places along it, in order, where the log-likelihood has corners."""

    coordinate: int
    places: Floats
    is_edge: bool = False  # whether it is an end of the support, which has kinks only at the bounds of censored rows


class CannotSimulateError(ModelError):
    """The model leaves out something that drawing new data needs."""


ByRow = Callable[[Floats, Ints | None], tuple[Floats, Floats]]
# Each is a direction for every row (problems x rows x coordinates), and a function of (points, problems) that gives
# the slope of each row's log-likelihood in the data, with its gradient.
Tangents = list[tuple[Floats, ByRow]]


class Described(NamedTuple):
    """What results say about a likelihood whose rows are not in memory, or that has none."""

    model: str
    nobs: int | None
    notes: tuple[str, ...]


class Objective(ABC):
    """A log-likelihood in unconstrained coordinates, for one problem or a batch of them.

    Wherever a method takes `points` (points x coordinates) and `problems`, each point belongs to the problem at the
    same place; None means the only problem. Methods without `problems` are for an objective that has only one.
    """

    names: tuple[str, ...]  # of the parameters; there may be more of them than coordinates
    far: Floats  # 2 x coordinates: where each meets the ends of its domain; infinite if it has no link
    weight: Floats  # of each problem's data
    several_peaks = False
    has_kinks = False
    has_corners = False  # other than those that `kinks` lists; `smoothed` removes them
    has_walls = False  # beyond which the model is invalid; `smoothed` removes them too
    may_crease = False  # whether there may also be corners that neither `kinks` nor `smoothed` knows of
    curve_parameters: frozenset[str] = frozenset()  # those of nonlinear functions
    edge_parameters: frozenset[str] = frozenset()  # those that the data bound, as ends of the support
    dependence = ""  # what ties the rows together, if they are not independent
    scores_are_uncorrelated = True  # also so for dependent rows, if each is conditioned on those before it
    is_complete = True  # whether the model is a full distribution, and not just a function to maximise
    many_limits = False  # whether several coordinates are often at their ends at once
    has_equivalents = False  # whether other points give the same model, as when components swap
    profiles_branch = False  # whether a profile may pass from one ridge to another within an interval
    is_approximate = False  # whether it stands for another objective, and is right only where `sharpen` has checked
    counts_rows = False  # whether the number of rows is itself an observation
    precision = 1e-7  # the scaled curvature that cannot be told from none
    described: Described | None = None
    has_own_starts = False  # whether the model carries starting values from its user
    unbounded = ""  # where the model is known to have no upper bound

    @abstractmethod
    def derivatives(self, points: Floats, problems: Ints | None = None) -> Derivatives: ...

    @abstractmethod
    def parameters(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        """The parameters at each point, and their derivatives (points x parameters x coordinates)."""

    @abstractmethod
    def point(self, values: Floats) -> Floats:
        """The coordinates of these parameters."""

    @abstractmethod
    def domains(self) -> Floats:
        """The lower and upper end of each parameter: 2 x parameters."""

    @abstractmethod
    def starts(self, given: Mapping[str, float] | None, rest: bool) -> Starts:
        """The first start, or with `rest` all of them. If `given` is None, the user's own starts are ignored."""

    @abstractmethod
    def scores(self, points: Floats, problems: Ints | None = None) -> tuple[Floats, Floats]:
        """Each row's log-likelihood (points x rows) and score (points x rows x coordinates), before weighting."""

    @abstractmethod
    def row_weights(self) -> Floats: ...

    @abstractmethod
    def problem(self, index: int) -> Objective: ...

    @property
    def size(self) -> int:
        return int(self.far.shape[1])

    @property
    def count(self) -> int:
        return len(self.weight)

    @property
    def work(self) -> float:
        """Roughly the nanoseconds that one evaluation of the derivatives takes, to decide what is affordable."""
        return len(self.row_weights()) * (2 + self.size + self.size**2 / 20) + 3 * self.size**3

    @cached_property
    def linked(self) -> Flags:
        """Coordinates on a log or logit scale, where a step of 1 means the same whatever the data's units."""
        return self.far[0] > -np.inf

    def at_ends(self, points: Floats) -> Flags:
        """Which coordinates are at an end of their domain."""
        return (points <= self.far[0]) | (points >= self.far[1])

    @property
    def coefficients(self) -> Floats:
        """For each parameter, the size of the column that it multiplies, or 0 if it is not a coefficient."""
        return np.zeros(len(self.names))

    def expected_information(self, point: Floats) -> Floats | None:
        """The variance of the score under the model, or None if the model alone does not determine it."""
        return None

    def outer_product(self, point: Floats, power: int = 1) -> Floats:
        """The sum over the rows of each score's outer product with itself, times this power of the weights."""
        scores = np.nan_to_num(self.scores(point[None])[1][0], posinf=0, neginf=0)
        return (scores.T * self.row_weights() ** power) @ scores

    def information_at_a_kink(self, point: Floats) -> Floats:
        expected = self.expected_information(point)
        return self.outer_product(point) if expected is None else expected

    def at_one_point(self) -> EvaluateOne | None:
        """The derivatives of the only problem in plain floats, where that is quicker."""
        return None

    def values(self, points: Floats) -> Floats:
        """The log-likelihood alone, where that is quicker."""
        return self.derivatives(points)[0]

    def score_blocks(self, point: Floats) -> Iterator[Floats]:
        """The rows' scores, a manageable number of rows at a time."""
        yield self.scores(point[None])[1][0]

    def contributions(self, points: Floats) -> Floats:
        return self.scores(points)[0]

    def bend(self, points: Floats, weights: Floats, problems: Ints | None = None) -> Floats:
        """The Hessian of a weighted sum of the parameters."""
        return np.zeros((len(points), self.size, self.size))

    def trials(self, rng: np.random.Generator, count: int) -> Floats:
        """Random points of the sizes that the data suggest, for coordinates that have no start."""
        return rng.normal(0, 2, (count, self.size))

    def kinks(self) -> list[Kink]:
        return []

    # Other data sets for the same model, as a batch of problems.

    def simulated(self, point: Floats, rng: np.random.Generator, times: int) -> Objective:
        """Data drawn from the model at this point. Raises CannotSimulateError where the model does not say how."""
        raise CannotSimulateError("This model cannot be simulated.")

    def resampled(self, rng: np.random.Generator, times: int, clusters: Ints | None = None) -> Objective:
        """Rows, or whole clusters of them, drawn with replacement."""
        raise ModelError(f"Resampling rows would ignore {self.dependence or 'the structure of this model'}.")

    def with_response_of(self, other: Objective) -> Objective:
        """This model for the data sets that another model of the same rows was simulated for."""
        raise CannotSimulateError("These models cannot share simulated data.")

    def tails(self, points: Floats, problems: Ints | None, rng: np.random.Generator) -> Floats | None:
        """Both log tail probabilities of every row: 2 x points x rows. None if the rows are not single numbers.

        A count or a censored row gets a random place within its range of probability.
        """
        return None

    def tangents(self, points: Floats) -> Tangents | None:
        """For one point per problem, how continuous data move with the coordinates; None if they are not continuous."""
        return None

    # Cheaper or gentler objectives in the same coordinates. Each is None where there is none.

    def condensed(self) -> Objective | None:
        """The same function, from fewer rows."""
        return None

    def approximated(self) -> Objective | None:
        """The same function to many digits, from far fewer rows, wherever `sharpen` passes it."""
        return self.condensed()

    @property
    def huge(self) -> float:
        """In a fit on a boundary, a value beyond this stands for an infinite one."""
        return 1e40

    def sketch(self, rows: int) -> Objective | None:
        """Like `thinned`, but only for searching, so the rows need not be a fair sample."""
        return self.thinned(rows)

    def sharpen(self, point: Floats) -> bool:
        """Where the value is approximate and too coarse at this point, makes it finer, and says that it did."""
        return False

    def thinned(self, rows: int) -> Objective | None:
        """Nearly the same maximum, from about this many rows."""
        return None

    def far_from_peak(self) -> Objective | None:
        """The same value and gradient, with a curvature that gives safer steps."""
        return None

    def smoothed(self, point: Floats, softness: float) -> Objective | None:
        """Corners rounded and walls made into slopes, by an amount that shrinks with `softness`."""
        return None

    def equivalents(self, point: Floats) -> Floats | None:
        """The point in the model's conventional order, such as components by increasing mean, if this is not it."""
        return None

    def unmirrored(self) -> Objective | None:
        """Where equivalent points mirror each other across an edge, this model in coordinates that end there."""
        return None

    def neighbours(self, point: Floats) -> Starts | None:
        """Starts that differ from a maximum in a choice that no climb can make."""
        return None

    # What the data and the model can add to a diagnosis.

    def refuse_early(self) -> None:
        """Raises if it is plain before any search that there is no estimate."""

    def verify(self, point: Floats) -> None:
        """Raises if the model is not a valid one at this point."""

    def explain_impossible(self, points: Floats) -> None:
        """Raises a DataError if some rows have no likelihood at any of these points."""

    def is_certain(self, value: float) -> bool:
        """Whether this value means that the data have probability 1."""
        return self.is_complete and abs(value) < 1e-7

    def is_current(self, point: Floats, value: float) -> bool:
        """Whether it still has this value here. Only a user's whole-data function can have changed."""
        return True

    def is_spike(self, point: Floats, value: float) -> bool:
        """Whether the density is narrower than the rounding of the data."""
        return False

    def settles(self, before: Floats, after: Floats) -> bool:
        """Whether the model is nearly the same distribution at two points far out towards a limit."""
        return True

    def cause(self) -> str:
        """What is evidently wrong with the data, if anything, in a sentence or two."""
        return ""
