"""A model's rows and curves, in the form that plots and the explorer draw."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import RowSum
from thetahat.dependence.partial import Cox
from thetahat.engine.graph import lift, substitute, symbol
from thetahat.estimation.fitted import Fitted
from thetahat.families.custom import Custom
from thetahat.families.family import Family, formula
from thetahat.families.wrappers import Truncated
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.replication import bound_parts
from thetahat.model.response import EXACT, INTERVAL, LEFT, RIGHT
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import CENSORING, COLUMN
from thetahat.spec.types import Floats, Ints
from thetahat.terms.design import spread_rows

_AVERAGED_ROWS = 300


@dataclass(frozen=True, eq=False)
class Drawable:
    """A model with its rows, and the point at which to draw it. Its curves are for the models that it `suits`."""

    objective: Bound
    point: Floats
    entry: float | None = None  # stands in for each row's own lower truncation limit

    @staticmethod
    def suits(objective: Objective) -> bool:
        parts = bound_parts(objective)
        return len(parts) == 1 and parts[0].traced and objective.sampling.in_memory and "y" in parts[0].rows.columns

    @classmethod
    def of(cls, fitted: Fitted, purpose: str) -> Drawable:
        require_rows(fitted, purpose)
        if not cls.suits(fitted.plain):
            raise ModelError(f"{purpose} needs independent rows of one family, with one response in each.")
        return cls.rows_of(fitted, purpose)

    @classmethod
    def rows_of(cls, fitted: Fitted, purpose: str) -> Drawable:
        """For any one model."""
        require_rows(fitted, purpose)
        model, into = fitted.only(purpose)
        return cls(model, into(fitted.point))

    @property
    def rows(self) -> Rows:
        """In the order of the data, which a likelihood of dependent rows need not keep."""
        return self.objective.rows if self.objective.traced else self.objective.binding.rows

    @property
    def responses(self) -> dict[str, Floats]:
        """The one response, or each column of a vector, by name."""
        if "y" in self.rows.columns:
            return {self.name: self.y}
        return {own.name: own.values for own in self.objective.binding.response.columns.values()}

    @property
    def family(self) -> Family:
        family: Family = self.objective.binding.family.row_family
        return family

    @property
    def name(self) -> str:
        return self.objective.binding.response.name

    @property
    def levels(self) -> list[str] | None:
        levels = self.objective.binding.levels
        return None if levels is None else [str(level) for level in levels]

    @property
    def y(self) -> Floats:
        return self.rows.columns["y"]

    @cached_property
    def weights(self) -> Floats:
        return self.rows.columns["weight"] if "weight" in self.rows.columns else np.ones(len(self.rows))

    @cached_property
    def kinds(self) -> Floats:
        return self.rows.columns.get(CENSORING, np.full(len(self.rows), float(EXACT)))

    @cached_property
    def censored(self) -> bool:
        return bool(np.any(self.kinds != EXACT))

    @property
    def ends(self) -> tuple[Floats, Floats]:
        """What each value is known to lie between. The ends of an exact one are equal."""
        upper = np.where(self.kinds == INTERVAL, self.rows.columns.get("upper", self.y), self.y)
        return np.where(self.kinds == LEFT, -np.inf, self.y), np.where(self.kinds == RIGHT, np.inf, upper)

    @cached_property
    def entries(self) -> Floats | None:
        """With delayed entry and no other truncation, and only right censoring, when each row came under watch."""
        family, rows, binding = self.family, self.rows, self.objective.binding
        if isinstance(binding.family, Cox):
            return next((binding.columns[COLUMN + name].values for name in binding.family.entry), None)
        if not isinstance(family, Truncated) or np.isin(self.kinds, (LEFT, INTERVAL)).any():
            return None
        low, high = family.window(binding.params())
        return rows.columns.get(low.data) if low.op == "input" and high is lift(np.inf) else None

    def from_first_entry(self) -> Drawable:
        """The model as if every row had entered with the first, which is what Kaplan and Meier's steps estimate."""
        return self if self.entries is None else replace(self, entry=float(self.entries.min()))

    @property
    def alike(self) -> bool:
        """Whether every row has the same distribution."""
        rows = self.objective.rows
        return not rows.designs and rows.columns.keys() <= {"y", CENSORING, "upper", "weight"}

    @property
    def has_tails(self) -> bool:
        inner = self.family.innermost
        return not isinstance(inner, Custom) or inner.has_support

    def sum_over(self, what: str, x: Floats, rows: Ints) -> RowSum:
        """A family's "logpdf", "logcdf", "logsf" or "ppf", with a term for each x in each of these rows."""
        inputs = {f"={name}": graph for name, graph in self.objective.binding.params().items()}
        if self.entry is not None and isinstance(self.family, Truncated):
            inputs[f"={next(iter(self.family.own))}"] = lift(self.entry)
        graph = substitute([formula(self.family, what)], {"y": symbol("drawn at"), **inputs})[0]
        grid = self.objective.rows.take(np.repeat(rows, len(x))).with_columns({"drawn at": np.tile(x, len(rows))})
        return self.objective.of(graph, grid)

    def curves(self, what: str, x: Floats, rows: Ints, points: Floats) -> Floats:
        """Those terms, as points x rows x values."""
        return self.sum_over(what, x, rows).values(points).reshape(len(points), len(rows), len(x))

    def quantiles(self, q: Floats) -> Floats:
        """Of rows that are alike."""
        return self.curves("ppf", np.asarray(q, float), np.zeros(1, np.int64), self.point[None])[0, 0]

    def average(self, what: str, x: Floats) -> Floats:
        """The "pdf", "cdf" or "sf" at x, averaged over the rows where they differ."""
        rows = np.zeros(1, np.int64) if self.alike else some_rows(len(self.y), _AVERAGED_ROWS)
        with np.errstate(over="ignore"):
            values = np.exp(self.curves(f"log{what}", np.asarray(x, float), rows, self.point[None])[0])
        return np.average(values, axis=0, weights=self.weights[rows])


def require_rows(fitted: Fitted, purpose: str) -> None:
    if not fitted.plain.sampling.in_memory:
        reason = "those of a Dask frame are not" if fitted.bindings else "a whole-data function has none"
        raise ModelError(f"{purpose} needs rows in memory, and {reason}. Plot a 'profile' or a 'surface'.")


def some_rows(count: int, most: int) -> Ints:
    """Every row, or `most` of them from all through the data."""
    return np.arange(count) if count <= most else spread_rows(count, most)
