"""What stands for a likelihood in a fit that was loaded from a file. It has parameters, and no value."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.compute.rowsum import RowSum
from thetahat.families.family import Family
from thetahat.likelihood.bound import Bound
from thetahat.likelihood.geometry import Geometry, Sampling
from thetahat.likelihood.objective import Described, Summand
from thetahat.model.array_space import ArraySpace, Block
from thetahat.model.space import ParameterSpace
from thetahat.spec.domains import REAL
from thetahat.spec.errors import needs_rows
from thetahat.spec.types import Flags, Floats, Value


class _Valueless(Summand):
    weight, work, described = np.ones(1), 0.0, Described("", 0)

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise needs_rows("That")

    derivatives = unit_scores = unit_weights = starts = simulated = resampled = in_space = on = memberships = _refuse

    def problem(self, index: int) -> Self:
        return self

    def is_current(self, point: Floats, value: float) -> bool:
        return False


class Estimates(_Valueless):
    """Parameters of which nothing is known but their names, and which are coefficients."""

    geometry, sampling = Geometry(), Sampling(complete=False, in_memory=False)

    def __init__(self, names: Sequence[str], coefficients: Flags) -> None:
        self.space = ArraySpace([Block(name, 0.0, REAL, place) for place, name in enumerate(names)], False)
        self.space.coefficients, self.declared = 1.0 * coefficients, self.space.declared


class Stored(_Valueless, Bound):
    """What a model says about new rows. Its coordinates are linear in the parameters, and free of all constraints."""

    def __init__(self, blank: Bound) -> None:
        self.binding, self.traced, self.geometry = blank.binding, blank.traced, blank.geometry
        self.declared = blank.declared._replace(joint=(), held={}, substitutions=())
        self.sampling = blank.sampling._replace(in_memory=False)
        self._adopt(blank, ParameterSpace(self.declared, natural=True))

    def _adopt(self, blank: Bound, space: ParameterSpace) -> None:
        self.space, self._blank = space, blank.in_space(space)
        self.rows = self._blank.rows

    def in_space(self, space: ParameterSpace) -> Self:  # type: ignore[override]
        other = copy.copy(self)
        other._adopt(self._blank, space)
        return other

    def of(self, graph: Value, rows: Rows | None = None) -> RowSum:
        return self._blank.of(graph, self._refuse() if rows is None else rows)

    def distribution(self, point: Floats, at: Any) -> tuple[Family, Flags]:
        if at is None and (self.sampling.dependence or self.binding.columns):
            self._refuse()
        return self._blank.distribution(point, at)

    def nudged(self, point: Floats, size: float, moved: str) -> list[Bound]:
        found: list[Any] = []
        for blank in self._blank.nudged(point, size, moved):
            found.append(copy.copy(self))
            found[-1]._blank = blank
        return found

    def refuse_confidence(self, at: Any) -> None:
        self._blank.refuse_confidence(at)

    def drawn(self, point: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        return self._blank.drawn(point, rows, rng)

    def forecast(self, point: Floats, steps: int | None, at: Any) -> Family:
        return self._blank.forecast(point, steps, at)

    def group_effects(self, point: Floats, group: str | None) -> tuple[dict[str, Floats], list[Any]]:
        return self._blank.group_effects(point, group)
