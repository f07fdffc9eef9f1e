"""Chooses the objective for one binding or several."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce

from thetahat.families.continuous.multivariate_normal import MultivariateNormal
from thetahat.models.binding import Binding
from thetahat.models.gaussian import Gaussian
from thetahat.models.independent import Independent
from thetahat.models.joint import Joint
from thetahat.models.objective import Objective
from thetahat.models.rows import Rows
from thetahat.spec.domains import Between
from thetahat.spec.errors import ModelError


def single(binding: Binding, rows: Rows | None = None, natural: bool = False) -> Independent | Gaussian:
    if isinstance(binding.family, MultivariateNormal):
        return Gaussian(binding, rows)
    return Independent(binding, rows, natural=natural)


def assemble(bindings: Sequence[Binding], natural: bool = False) -> Objective:
    """With `natural`, the coordinates are linear in the parameters, so any values can be tried."""
    if len(bindings) == 1:
        return single(bindings[0], natural=natural)
    if any(isinstance(binding.family, MultivariateNormal) for binding in bindings):
        raise ModelError("A MultivariateNormal likelihood cannot be added to another.")
    uses = Counter(name for binding in bindings for name in binding.arguments.scalars)
    shared = {name: _common_domain(bindings, name) for name, count in uses.items() if count > 1}
    parts = [Independent(binding, None, shared, natural) for binding in bindings]
    labels = [
        [axis.name if axis.name in shared else f"{axis.name} of part {index}" for axis in part.chart.axes]
        for index, part in enumerate(parts)
    ]
    return Joint(parts, labels)


def _common_domain(bindings: Sequence[Binding], name: str) -> Between:
    """Where every likelihood that uses this scalar allows it, given its data."""
    parts = [Independent(binding) for binding in bindings if name in binding.arguments.scalars]
    return reduce(Between.__and__, (Between(*part.domains()[:, part.names.index(name)]) for part in parts))
