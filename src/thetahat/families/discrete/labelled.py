"""What families of labels share: the labels stand as the numbers 0, 1, 2, ..."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from thetahat.engine.graph import where
from thetahat.families.description import Pair, Params, Traits
from thetahat.families.family import Family
from thetahat.spec.errors import DataError, ModelError, unknown
from thetahat.spec.types import Value

MAX_LEVELS = 100


class Labelled(Family, register=False):
    """Its parameters are known only once its levels are."""

    traits = Traits(discrete=True)
    levels: tuple[Any, ...] | None = None

    def _set_levels(self, levels: Sequence[Any]) -> None:
        if isinstance(levels, str) or len(set(levels)) != len(levels):
            raise ModelError(f"levels must be a list of distinct labels, not {levels!r:.60}.")
        if len(levels) > MAX_LEVELS:
            raise DataError(f"The response has {len(levels):,} levels, and {self.name} takes at most {MAX_LEVELS}.")
        self.levels = tuple(levels)

    def with_levels(self, levels: Sequence[Any], ordered: bool) -> Self:
        """The family for a response with these levels, which are `ordered` if their order means something."""
        raise NotImplementedError

    @property
    def labelled(self) -> Labelled:
        """The family that knows the levels, which a mixture has inside it."""
        return self

    @property
    def count(self) -> int:
        if self.levels is None:
            raise ModelError(f"{self.name} is not a distribution until its parameters are given.")
        return len(self.levels)

    @property
    def structure(self) -> object:
        return type(self), tuple(self.domains), self.count

    def support(self, p: Params) -> Pair:
        return 0, self.count - 1

    def pick(self, y: Value, choices: Sequence[Value]) -> Value:
        """The choice at each row's level, as a sum, whose derivatives stay small."""
        return sum(where(y == code, choice, 0) for code, choice in enumerate(choices))

    def _evaluate(self, what: str, y: Value = 0.0) -> Any:
        if what not in ("logpdf", "logcdf", "logsf"):
            return super()._evaluate(what, y)
        codes, labels = {level: code for code, level in enumerate(self.levels or ())}, np.asarray(y, dtype=object)
        try:
            numbers = np.array([codes[label] for label in labels.flat], float).reshape(labels.shape)
        except KeyError as error:
            raise DataError(unknown("level", error.args[0], codes)) from None
        return super()._evaluate(what, numbers)

    def _labels(self, codes: Any) -> Any:
        return np.asarray(np.asarray(self.levels)[np.asarray(codes).astype(int)])[()]

    def ppf(self, q: Any) -> Any:
        if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
            raise DataError(f"A quantile must be between 0 and 1, not {q!r:.60}.")
        return self._labels(super().ppf(q))

    def rvs(self, size: int | tuple[int, ...] | None = None, seed: int | np.random.Generator | None = None) -> Any:
        return self._labels(super().rvs(size, seed))
