"""A Dask data frame, and how a model is bound to its partitions.

What must be agreed across partitions is fixed by binding the model to a skeleton: a random sample of the rows, with one
row for every level and every extreme. The constants of terms, such as means and knots, then come from all the rows.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from thetahat.families.agreement import tracing_for
from thetahat.families.specification import as_model
from thetahat.model.arguments import NoRowsError
from thetahat.model.binding import Binding, bind
from thetahat.model.model import Model
from thetahat.model.pooling import joined
from thetahat.spec.censoring import Censored
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.inputs import COLUMN
from thetahat.tables.columns import Column
from thetahat.tables.table import Table
from thetahat.terms.parsing import MAX_COEFFICIENTS
from thetahat.terms.variables import Variable

MOST_GATHERED = 200_000_000  # values that come to the client at once
_SAMPLE_ROWS, _SKELETON_ROWS = 60_000, 2000
_ADDED_AT_ONCE = 8  # sums of partitions, by a worker


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask") and hasattr(data, "to_delayed")


@dataclass(frozen=True, eq=False)
class Source:
    """A frame, and how to bind any part of it."""

    frame: Any  # None once it has been pickled
    columns: list[str]
    y: Any
    weights: Any
    sampling_weights: Any
    skip_infinite: bool = False  # whether a row with an infinite value is left out, and not refused

    def __getstate__(self) -> dict[str, Any]:
        """The graph of a frame may hold all its data, in every column."""
        return vars(self) | {"frame": None}

    @staticmethod
    def of(model: Any, y: Any, frame: Any, weights: Any, sampling_weights: Any) -> Source:
        with tracing_for(Table(frame._meta), ()):  # no rows, but the dtypes
            family = as_model(model).traced()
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

    def bound(self, model: Any, part: Any) -> Binding:
        groups = Column("groups", np.zeros(len(part))) if self.skip_infinite else None
        return bind(model, self.y, part, self.weights, self.sampling_weights, groups)

    def skeleton(self, model: Any) -> tuple[Binding, Any, int]:
        """The model bound to the skeleton, a larger random sample, and the number of rows."""
        import pandas as pd

        factors = re.findall(r"C\(\s*`?([^`,()]+?)`?\s*[,)]", f"{self.y} {as_model(model)!r}")
        survey = partial(_survey, factors=factors, whole=as_model(model).traits.discrete)
        each = min(_SAMPLE_ROWS, 4 * _SAMPLE_ROWS // self.frame.npartitions + 100)
        sizes, samples, notable = zip(*self.over_partitions(partial(survey, each=each)))
        total = sum(sizes)
        shares = [own.iloc[: -(-size * _SAMPLE_ROWS // max(total, 1))] for size, own in zip(sizes, samples)]
        sample = pd.concat(shares, ignore_index=True)
        few = sample.iloc[:: max(len(sample) // _SKELETON_ROWS, 1)]
        rows = pd.concat([few, survey(pd.concat(notable, ignore_index=True), 0, 0)[2]], ignore_index=True)
        binding = self.bound(model, rows)
        if binding.arguments.latent.random:
            raise ModelError("Random effects need their rows in memory, and not in a Dask frame.")
        for name in binding.response.from_all_rows:
            raise ModelError(f"The response {name} reads all the rows at once. Compute that column in Dask first.")
        formulas = filter(None, (each.terms.formula for each in binding.arguments.predictors.values()))
        variables = [each for formula in formulas for each in formula.variables.values()]
        variables += [each for term in binding.arguments.latent.smooths for each in term.smooth.variables]
        if variables := [each for each in dict.fromkeys(variables) if each.uses_all_rows]:
            self._learn(binding.model, variables, total)
            binding = self.bound(binding.model, rows)
        return binding, sample, total

    def _learn(self, model: Model, variables: list[Variable], total: int) -> None:
        """The columns of one term at a time come to the client, which finds its constants as it would in memory."""
        for each in variables:
            if not each.predicts:
                raise ModelError(
                    f"In {each.name} a row's value depends on the other rows. Compute that column in Dask first."
                )
            require_room(total * len(each.expression.columns), each.name, "Compute its columns in Dask first.")
        for names in dict.fromkeys(each.expression.columns for each in variables):
            columns = dict(zip(names, map(joined, zip(*self.each(model, partial(_columns, names))))))
            for each in variables:
                if each.expression.columns == names:
                    each.learn_from(columns, len(columns[names[0]].values))
        for predictor in model.arguments.predictors.values():
            del predictor.basis  # the next rows to be bound choose one that suits the new columns

    def each(self, model: Model, ask: Callable[[Binding], Any], also: str | None = None) -> list[Any]:
        """What `ask` makes of each partition that has rows in use. It may read the column named `also`."""
        return [own for own in self.over_partitions(partial(self.asked, model, ask), also) if own is not None]

    def total(self, model: Model, ask: Callable[[Binding], Any]) -> Any:
        """Likewise, but added up, in a fixed order. Each is an array, or a tuple of such."""
        import dask

        tasks = self._tasks(partial(self.asked, model, ask))
        while len(tasks) > _ADDED_AT_ONCE:
            firsts = range(0, len(tasks), _ADDED_AT_ONCE)
            tasks = [dask.delayed(_added)(*tasks[first : first + _ADDED_AT_ONCE]) for first in firsts]
        return _added(*dask.compute(*tasks))

    def asked(self, model: Model, ask: Callable[[Binding], Any], part: Any, index: int) -> Any:
        try:
            return ask(self.bound(model, part))
        except NoRowsError:
            return None
        except DataError as error:
            raise DataError(f"In partition {index}: {error}") from None

    def over_partitions(self, work: Callable[[Any, int], Any], also: str | None = None) -> list[Any]:
        """One pass over the data, on the current client if there is one."""
        import dask

        return list(dask.compute(*self._tasks(work, also)))

    def _tasks(self, work: Callable[[Any, int], Any], also: str | None = None) -> list[Any]:
        import dask

        if self.frame is None:
            raise ModelError("That needs the rows of the Dask frame, which a pickled fit leaves behind.")
        task = dask.delayed(work, traverse=False)
        parts = self.frame[list(dict.fromkeys(self.columns + [also] * (also is not None)))].to_delayed()
        return [task(part, index) for index, part in enumerate(parts)]


def require_room(values: int, purpose: str, remedy: str) -> None:
    if values > MOST_GATHERED:
        raise ModelError(
            f"{purpose} would bring {values:,} values to the client, and the limit is {MOST_GATHERED:,}. {remedy}"
        )


def _columns(names: tuple[str, ...], binding: Binding) -> list[Column]:
    return [binding.columns[COLUMN + name]._replace(row_numbers=None, row_labels=None, extent=None) for name in names]


@np.errstate(all="ignore")
def _added(*parts: Any) -> Any:
    if not (parts := tuple(own for own in parts if own is not None)):
        return None
    return tuple(map(_added, *parts)) if isinstance(parts[0], tuple) else sum(parts)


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
