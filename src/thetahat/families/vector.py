"""What families of vectors share: the response is several columns, and the last axis of an array."""

from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from thetahat.families.family import Family
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.types import Floats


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

    def encode(self, values: Any) -> Floats:
        self.values()
        vectors = super().encode(values)
        if vectors.shape[-1:] != (len(self.labels),):
            raise DataError(f"{self.name} needs vectors of {len(self.labels)} values, not shape {vectors.shape}.")
        return vectors

    def _unordered(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(f"{self.name} is a family of vectors, so it has no CDF, quantiles or censoring.")

    logcdf = logsf = ppf = log_tails = inverse = _unordered


def numbered(count: int) -> list[str]:
    return [str(index) for index in np.arange(1, count + 1)]
