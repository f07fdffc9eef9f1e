"""Mixtures whose components are families of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from thetahat.engine.graph import lift
from thetahat.engine.kernel import evaluate
from thetahat.families.continuous.multivariate_normal import MultivariateNormal
from thetahat.families.continuous.normal_vector import NormalVector
from thetahat.families.description import Params
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture, components_of
from thetahat.families.specification import symbols_of
from thetahat.families.vector import VectorFamily
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Value


class VectorMixture(Mixture, VectorFamily, register=False):
    """A component's number comes before its column's name, as in `mu[1][height]`."""

    _NUMBER = r"(?<!\])\[(\d+(?:,\d+)?)\]"
    _SPIKE = "a point or a plane"
    components: list[Any]

    def __init__(self, families: Any, k: int | None = None, **options: Any) -> None:
        given = components_of(families, k, self.most_components)
        own: list[Any] = [NormalVector(each) if type(each) is MultivariateNormal else each for each in given]
        if len(set(map(type, own))) > 1:
            raise ModelError("Components that are vectors must all be of one family.")
        self.labels = max(each.labels for each in own)
        super().__init__([each.resolved(self.labels) for each in own] if self.labels else own, **options)

    @staticmethod
    def name_in(name: str, j: int) -> str:
        head, bracket, label = name.partition("[")
        return f"{head}[{j}]{bracket}{label}"

    @property
    def name(self) -> str:
        return "Mixture"

    def resolved(self, labels: Sequence[str]) -> Self:
        other = self._with_each(lambda each: each.resolved(labels))
        other.labels = tuple(labels)
        return other

    def inside(self, y: Value, p: Params) -> Value:
        return self.components[0].inside(y, self.parts(p)[0][1])

    def marginals(self, p: Params) -> list[tuple[Family, Params]]:
        found: list[tuple[Family, Params]] = []
        for column in zip(*(each.marginals(own) for each, own in self.parts(p))):  # type: ignore[attr-defined]
            values = {f"{name}[{j}]": value for j, (_, own) in enumerate(column, 1) for name, value in own.items()}
            mixture = Mixture([each for each, _ in column], extended=self.extended)
            found.append((mixture, Params({name: p[name] for name in self.weight_names} | values)))
        return found

    def _centre(self, each: Any, own: Params) -> float:
        if not each.traits.complete:
            return super()._centre(each, own)
        first, values = each.marginals(symbols_of(each))[0]
        return float(
            evaluate([lift(first.moments(values)[0])], {f"={name}": value for name, value in own.items()}).mean()
        )
