"""Random intercepts and slopes for groups of rows, on any family."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations, cycle
from numbers import Integral
from typing import Any, Self

import numpy as np

from thetahat.dependence.dependence import Dependence
from thetahat.families.description import Params, Start, Traits, same
from thetahat.families.discrete.categorical import Categorical
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture
from thetahat.families.sample import Sample
from thetahat.families.vector import VectorFamily
from thetahat.families.wrappers import Extension
from thetahat.spec.domains import POSITIVE, Between
from thetahat.spec.errors import ModelError
from thetahat.spec.joint_domains import Correlation
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value

MAX_EFFECTS, MAX_NODES = 5, 20_000


class Mixed(Extension, Dependence):
    """Mixed(family, random="~ 1 + x", group=): each group adds normal effects to the main parameter's predictor.

    They are integrated out exactly for the normal family, and otherwise by adaptive Gauss-Hermite quadrature with
    `nodes` in each dimension; `nodes=1` is Laplace's approximation.
    """

    _variables: tuple[str, ...] = ()  # that the random formula reads
    effects: tuple[str, ...] = ()
    random_columns: Mapping[str, float] = {}  # the size of each

    def __init__(self, base: Any, /, *, random: str = "~ 1", group: str, nodes: int | None = None) -> None:
        if not (isinstance(random, str) and isinstance(group, str)):
            raise ModelError("random must be a formula such as '~ 1 + x', and group the name of a column.")
        if nodes is not None and not (isinstance(nodes, Integral) and 1 <= nodes <= 200):
            raise ModelError(f"nodes must be a whole number from 1 to 200, not {nodes!r}.")
        self.random, self.group, self.nodes = random, group, nodes
        super().__init__(base, {}, {})
        inner = self.base.innermost
        if isinstance(inner, VectorFamily):
            raise ModelError(f"Mixed needs a family of single values, which {inner.name} is not.")
        if isinstance(inner, Mixture) and (
            inner is not self.base
            or inner.extended
            or inner.labelled
            or any(isinstance(inner.given.get(name), Linear) for name in inner.weight_names)
        ):
            raise ModelError(
                "Mixed takes a plain mixture of numbers: not extended, of labels, with a formula for its weights, or "
                "inside another model."
            )

    @property
    def channels(self) -> dict[str, tuple[str, ...]]:
        """The parameters that each set of effects adds to, by the prefix of those effects' names."""
        base = self.base
        if isinstance(base, Categorical) and base.by_log_odds:
            return {f"{level}.": (level,) for level in base.domains}
        if isinstance(base, Mixture):
            return {"": tuple(base.name_in(each.main, j) for j, each in enumerate(base.components, 1))}
        return {"": (self.main,)}

    def with_effects(self, sizes: Mapping[str, float], variables: tuple[str, ...]) -> Self:
        """The model once the columns of `random`, with their sizes, are known."""
        moved = [name for names in self.channels.values() for name in names]
        other = self.with_given(dict.fromkeys(moved, Linear("~ 1")) | self.given)
        if fixed := [name for name in moved if not isinstance(other.given.get(name), Linear)]:
            raise ModelError(f"The random effects add to {fixed[0]}, so that must be a formula or left out.")
        other.random_columns, other._variables = dict(sizes), variables
        other._name_effects()
        return other

    def _name_effects(self) -> None:
        self.effects = tuple(prefix + column for prefix in self.channels for column in self.random_columns)
        if not 1 <= len(self.effects) <= MAX_EFFECTS or (self.nodes or 1) ** len(self.effects) > MAX_NODES:
            raise ModelError(
                f"random makes {len(self.effects)} effects for each group. The limits are {MAX_EFFECTS} effects, and "
                f"{MAX_NODES:,} quadrature nodes in all."
            )
        self.own = {f"sd.{name}": POSITIVE for name in self.effects}
        self.own.update(dict.fromkeys(self._correlation.names, Between(-1, 1)))
        self._inherit()

    @property
    def labelled(self) -> Labelled | None:
        return self.base if isinstance(self.base, Labelled) else None

    def with_levels(self, levels: Sequence[Any], ordered: bool) -> Self:
        """The model of a response with these levels."""
        assert self.labelled
        other = self.with_given(self.given)
        other.base = self.labelled.with_given(self.given).with_levels(levels, ordered)
        other.given = other.base.given
        other._name_effects()
        return other

    @property
    def _correlation(self) -> Correlation:
        return Correlation(tuple(f"corr.{a}.{b}" for a, b in combinations(self.effects, 2)))

    def _inherit(self) -> None:
        super()._inherit()
        self.joint_domains += (self._correlation,) * (len(self.effects) > 1)

    def _changed(self, traits: Traits) -> Traits:
        return traits._replace(
            dependence="the groups of a mixed model",
            columns=(self.group,),
            covariates=self._variables,
            often_on_boundary=True,
            position=self.base.traits.position,
        )

    @property
    def row_family(self) -> Family:
        return self.base

    def __repr__(self) -> str:
        base = self.base.with_given({name: value for name, value in self.given.items() if name not in self.own})
        return (
            f"Mixed({base!r}, random={self.random!r}, group={self.group!r}{f', nodes={self.nodes}' * bool(self.nodes)})"
        )

    def factor(self, p: Params) -> list[list[Value]]:
        """The lower Cholesky factor of the effects' covariance."""
        return [
            [p[f"sd.{name}"] * entry for entry in line] for name, line in zip(self.effects, self._correlation.root(p))
        ]

    # Given its group's effects, a row follows the base family.

    def constraints(self, p: Params) -> list[tuple[Value, Value, bool]]:
        return self.base.constraints(p)

    def exempt(self, y: Value, p: Params) -> Value:
        return self.base.exempt(y, p)

    def starts(self, sample: Sample) -> list[Start]:
        position = self.base.components[0].traits.position if isinstance(self.base, Mixture) else self.traits.position
        spread = 0.6 * (sample.sd if position and position[1] is same else 1) / np.sqrt(len(self.random_columns))
        own = {f"sd.{name}": spread / size for name, size in zip(self.effects, cycle(self.random_columns.values()))}
        own |= dict.fromkeys(self._correlation.names, 0.0)
        return [start | own for start in (self.base.starts(sample) or [{}])[: 4 if self.traits.symmetric else 1]]
