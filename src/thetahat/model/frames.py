"""A Dask data frame, and how a model is bound to its partitions.

Everything that must be agreed across partitions, such as factor levels, scaling and the ends of the support, is fixed
by binding the model to a skeleton: a random sample of the rows, with one row for every level and every extreme.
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
from thetahat.model.binding import Binding, bind
from thetahat.spec.censoring import Censored
from thetahat.spec.errors import ModelError
from thetahat.tables.columns import Column
from thetahat.tables.table import Table
from thetahat.terms.parsing import MAX_COEFFICIENTS

_SAMPLE_ROWS, _SKELETON_ROWS = 60_000, 2000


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

    def skeleton(self, model: Any, skip_infinite: bool = False) -> tuple[Binding, Any, int]:
        """The model bound to the skeleton, a larger random sample, and the number of rows."""
        import pandas as pd

        factors = re.findall(r"C\(\s*`?([^`,()]+?)`?\s*[,)]", f"{self.y} {as_model(model)!r}")
        each = min(_SAMPLE_ROWS, 4 * _SAMPLE_ROWS // self.frame.npartitions + 100)
        found = self.over_partitions(
            partial(_survey, each=each, factors=factors, whole=as_model(model).traits.discrete)
        )
        total = sum(size for size, _, _ in found)
        sample = pd.concat(
            [own.iloc[: -(-size * _SAMPLE_ROWS // max(total, 1))] for size, own, _ in found], ignore_index=True
        )
        few = sample.iloc[:: max(len(sample) // _SKELETON_ROWS, 1)]
        notable = _survey(
            pd.concat([own for _, _, own in found], ignore_index=True), 0, 0, factors, as_model(model).traits.discrete
        )[2]
        rows = pd.concat([few, notable], ignore_index=True)
        groups = Column("groups", np.zeros(len(rows))) if skip_infinite else None
        binding = bind(model, self.y, rows, self.weights, self.sampling_weights, groups)
        if binding.arguments.latent:
            raise ModelError("Random effects and smooths need their rows in memory, and not in a Dask frame.")
        for name in binding.from_all_rows():
            raise ModelError(
                f"{name} takes its constants from all the rows at once. Compute those columns in Dask first."
            )
        return binding, sample, total

    def over_partitions(self, work: Callable[[Any, int], Any], also: str | None = None) -> list[Any]:
        """One pass over the data, on the current client if there is one."""
        import dask

        if self.frame is None:
            raise ModelError("That needs the rows of the Dask frame, which a pickled fit leaves behind.")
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
