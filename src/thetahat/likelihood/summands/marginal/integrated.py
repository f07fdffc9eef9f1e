"""What every likelihood with latent coefficients integrated out shares: it predicts from their posterior."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from thetahat.likelihood.bound import Bound
from thetahat.likelihood.summands.parameterised import Parameterised
from thetahat.model.latent import Latent
from thetahat.model.posterior import Posterior
from thetahat.spec.types import Floats


class Integrated(Parameterised):
    _approximate = False  # whether the curvature is only the average information
    _nudge: tuple[str, int, float] | None = None  # of its predictions: what is moved, in which direction, how far

    @property
    def latent(self) -> Latent:
        return self.binding.arguments.latent

    def far_from_peak(self) -> Self:
        other = copy.copy(self)
        other._approximate = True
        return other

    @abstractmethod
    def _implied(self, point: Floats) -> Posterior:
        """By the rows, which a loaded model lacks."""

    def posterior(self, point: Floats) -> Posterior:
        if (memory := self.binding.model.memory) is None:
            return self._implied(point)
        return Posterior.from_dict(memory, lambda name: memory.array(name, self.space, point))

    def memory(self, point: Floats) -> dict[str, Any]:
        return self.posterior(point).to_dict()

    def nudged(self, point: Floats, size: float, moved: str) -> list[Bound]:
        count = self.posterior(point).root.shape[1] if moved == "smooths" else len(self.latent.channels)
        found: list[Any] = [copy.copy(self) for _ in range(count if self.latent.smooths or moved == "rows" else 0)]
        for direction, other in enumerate(found):
            other._nudge = moved, direction, size
        return found

    def refuse_confidence(self, at: Any) -> None: ...

    def _set_splines(self, sizes: Mapping[int, int]) -> None:
        integration = self.binding.integration
        self.binding = replace(self.binding, integration=integration._replace(splines={**integration.splines, **sizes}))
