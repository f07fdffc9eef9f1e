"""What families of vectors share: the response is several columns, and the last axis of an array."""

from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from thetahat.engine.graph import symbol
from thetahat.engine.kernel import evaluate
from thetahat.families.description import Boundaries, Params
from thetahat.families.family import Family, as_numbers, given_values
from thetahat.families.specification import symbols_of
from thetahat.families.whole_line import log_density_anywhere
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.types import Floats, Value


class VectorFamily(Family, register=False):
    """Its parameters are known only once its columns are."""

    labels: tuple[str, ...] = ()
    most_columns: int

    def resolved(self, labels: Sequence[str]) -> Self:
        """The family for a response with these columns."""
        raise NotImplementedError

    def _set_labels(self, labels: Sequence[str]) -> None:
        if len(labels) > self.most_columns:
            raise DataError(
                f"The response has {len(labels):,} columns, and {self.name} takes at most {self.most_columns}."
            )
        if self.labels and len(labels) != len(self.labels):
            raise DataError(
                f"The response has {len(labels)} columns, but the given parameters are for {len(self.labels)}."
            )
        self.labels = tuple(labels)

    def marginals(self, p: Params) -> list[tuple[Family, Params]]:
        """The distribution of each column alone."""
        raise NotImplementedError

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        return super().boundaries(y, p)._replace(ranges=())

    def inside(self, y: Value, p: Params) -> Value:
        """Whether a vector is possible."""
        return True

    def columns(self) -> dict[str, Family]:
        """With every parameter given, each column's distribution."""
        return {
            label: each.with_given(own) for label, (each, own) in zip(self.labels, self.marginals(given_values(self)))
        }

    def logpdf(self, y: Any) -> Any:
        columns, p = np.moveaxis(self._vectors(y), -1, 0), symbols_of(self)
        inputs = [symbol(f"y{index}") for index in range(len(columns))]
        values = {f"={name}": value for name, value in given_values(self).items()}
        values |= {own.data: column for own, column in zip(inputs, columns)}
        return evaluate([log_density_anywhere(self, inputs, p)], values)[0][()]

    def mean(self) -> Any:
        return np.stack(np.broadcast_arrays(*(each.mean() for each in self.columns().values())), -1)

    def var(self) -> Any:
        return np.stack(np.broadcast_arrays(*(each.var() for each in self.columns().values())), -1)

    def _vectors(self, values: Any) -> Floats:
        given_values(self)
        vectors = as_numbers(self, values)
        if vectors.shape[-1:] != (len(self.labels),):
            raise DataError(f"{self.name} needs vectors of {len(self.labels)} values, not shape {vectors.shape}.")
        return vectors

    def _unordered(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(f"{self.name} is a family of vectors, so it has no CDF, quantiles or censoring.")

    logcdf = logsf = ppf = inverse = _unordered
    log_tails: Any = _unordered


def numbered(count: int) -> list[str]:
    return [str(index) for index in np.arange(1, count + 1)]
