"""`th.Mixed`: the random effects of one grouping, on a family's main parameter."""

from __future__ import annotations

from numbers import Integral
from typing import Any, NamedTuple

from thetahat.dependence.dependence import Dependence
from thetahat.families.description import Traits
from thetahat.families.family import Family
from thetahat.families.mixture import Mixture
from thetahat.families.vector import VectorFamily
from thetahat.families.wrappers import Extension
from thetahat.spec.errors import ModelError
from thetahat.spec.parameters import Linear

MAX_NODES = 200


class Random(NamedTuple):
    """The options of `th.Mixed`."""

    formula: str
    group: str
    nodes: int | None


def checked_nodes(nodes: Any) -> int | None:
    if nodes is not None and not (isinstance(nodes, Integral) and 1 <= int(nodes) <= MAX_NODES):
        raise ModelError(f"nodes must be a whole number from 1 to {MAX_NODES}, not {nodes!r}.")
    return None if nodes is None else int(nodes)


def mixed_name(base: Any, random: Random) -> str:
    nodes = f", nodes={random.nodes}" * bool(random.nodes)
    return f"Mixed({base!r}, random={random.formula!r}, group={random.group!r}{nodes})"


class Mixed(Extension, Dependence):
    """Mixed(family, random="~ 1 + x", group=): the term `(1 + x | group)` on the main parameter, with short names.

    The effects are integrated out exactly for the normal family, and otherwise by adaptive Gauss-Hermite quadrature
    with `nodes` in each dimension; `nodes=1` is Laplace's approximation.
    """

    def __init__(self, base: Any, /, *, random: str = "~ 1", group: str, nodes: int | None = None) -> None:
        if not (isinstance(random, str) and isinstance(group, str)):
            raise ModelError("random must be a formula such as '~ 1 + x', and group the name of a column.")
        self.random = Random(random, group, checked_nodes(nodes))
        super().__init__(base, {}, {})
        inner = self.base.innermost
        if isinstance(inner, VectorFamily):
            raise ModelError(f"Mixed needs a family of single values, which {inner.name} is not.")
        if isinstance(inner, Mixture) and (inner is not self.base or inner.extended or inner.labelled):
            raise ModelError(
                "Mixed takes a plain mixture of numbers: not extended, of labels, or inside another model."
            )

    def _changed(self, traits: Traits) -> Traits:
        return traits._replace(dependence="the groups of a mixed model")

    @property
    def row_family(self) -> Family:
        return self.base

    def unwrapped(self) -> Family:
        """The family, with a formula on its main parameter for the effects to add to."""
        base = self.base.with_given(self.given)
        defaults = base.with_given({}).with_formula(Linear("~ 1")).given
        if fixed := [name for name in defaults if not isinstance(self.given.get(name, Linear("")), Linear)]:
            raise ModelError(f"The random effects add to {fixed[0]}, so that must be a formula or left out.")
        return base.with_given(defaults | self.given)

    @property
    def labelled(self) -> Any:
        return getattr(self.base, "labelled", None)

    def __repr__(self) -> str:
        return mixed_name(self.base.with_given(self.given), self.random)
