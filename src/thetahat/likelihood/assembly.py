"""Chooses the objective for one binding or several."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from importlib.util import find_spec

from thetahat.families.continuous.multivariate_normal import MultivariateNormal, NormalMixture
from thetahat.families.dependent.gaussian_field import GaussianField
from thetahat.families.dependent.mixed import Mixed
from thetahat.families.dependent.series import Series
from thetahat.likelihood.charted import Charted
from thetahat.likelihood.gaussian import Gaussian
from thetahat.likelihood.gaussian_mixture import GaussianMixture
from thetahat.likelihood.grouped_hermite import GroupedHermite
from thetahat.likelihood.grouped_kinked import GroupedKinked
from thetahat.likelihood.grouped_normal import GroupedNormal, is_linear
from thetahat.likelihood.independent import Independent
from thetahat.likelihood.joint import Joint
from thetahat.likelihood.objective import Objective
from thetahat.likelihood.sequential import Sequential
from thetahat.likelihood.spatial import Spatial
from thetahat.model.binding import Binding
from thetahat.model.rows import Rows
from thetahat.spec.domains import Between
from thetahat.spec.errors import ModelError

_OBJECTIVES: dict[type, type[Charted]] = {Series: Sequential, Mixed: GroupedHermite, GaussianField: Spatial}


def single(binding: Binding, rows: Rows | None = None, natural: bool = False) -> Objective:
    family = binding.family
    if isinstance(family, MultivariateNormal):
        return GaussianMixture(binding, rows) if isinstance(family, NormalMixture) else Gaussian(binding, rows)
    if not family.dependence:
        return Independent(binding, rows, natural=natural)
    kind = next(own for base, own in _OBJECTIVES.items() if isinstance(family, base))
    if isinstance(family, Mixed):
        kind = GroupedNormal if is_linear(binding) else GroupedKinked if binding.graphs(binding.rows).rough else kind
    return kind(binding, rows, natural=natural)


def assemble(bindings: Sequence[Binding], natural: bool = False) -> Objective:
    """With `natural`, the coordinates are linear in the parameters, so any values can be tried."""
    if len(bindings) == 1:
        return single(bindings[0], natural=natural)
    for binding in bindings:
        if isinstance(binding.family, MultivariateNormal) or binding.family.dependence:
            raise ModelError(f"A {binding.family.name} likelihood cannot be added to another.")
    uses = Counter(name for binding in bindings for name in binding.arguments.scalars)
    shared = {name: _common_domain(bindings, name) for name, count in uses.items() if count > 1}
    parts = [Independent(binding, None, shared, natural) for binding in bindings]
    labels = [
        [axis.name if axis.name in shared else f"{axis.name} of part {index}" for axis in part.chart.axes]
        for index, part in enumerate(parts)
    ]
    return Joint(parts, labels)


def move_to_device(objective: Objective, device: str) -> None:
    if not isinstance(objective, Independent):
        raise ModelError("device= is for one family of independent rows, with its data in memory.")
    if find_spec("jax") is None:
        raise ModelError(
            f"device={device!r} needs JAX, which the extra 'jax' installs; a GPU also needs its CUDA build."
        )
    objective.move_to(device)


def _common_domain(bindings: Sequence[Binding], name: str) -> Between:
    """Where every likelihood that uses this scalar allows it, given its data."""
    parts = [Independent(binding) for binding in bindings if name in binding.arguments.scalars]
    return reduce(Between.__and__, (Between(*part.domains()[:, part.names.index(name)]) for part in parts))
