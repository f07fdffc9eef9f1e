"""One parameter space for several likelihoods, which share parameters by name and may have some of them fixed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence, Set

import numpy as np

from thetahat.compute.rowsum import Derivatives
from thetahat.engine.graph import substitute, symbol
from thetahat.model.declaration import usable, without_overlaps
from thetahat.model.space import Declared, ParameterSpace, tighter
from thetahat.spec.domains import REAL, Between
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import SCALAR
from thetahat.spec.types import Floats, Ints, Value


class Embedding:
    """How one likelihood's coordinates follow from those of the whole fit. This one is for a fit of it alone."""

    names: Mapping[str, str] = {}  # what the fit calls each of its parameters, if not the same

    def __call__(self, points: Floats) -> Floats:
        return points

    def back(self, slopes: Floats) -> Floats:
        """Derivatives along the last axis, in the fit's coordinates."""
        return slopes

    def place(self, coordinate: int) -> int | None:
        """The fit's coordinate that is this one of the likelihood's."""
        return coordinate

    def onto(self, whole: Value, own: Value) -> Value:
        """`whole`, along the fit's coordinates, with the likelihood's `own` values for those that it has."""
        return own

    def back_twice(self, hessians: Floats) -> Floats:
        return self.back(self.back(hessians).mT).mT

    def derivatives(self, found: Derivatives) -> Derivatives:
        return found[0], self.back(found[1]), self.back_twice(found[2])


class _Affine(Embedding):
    """Most coordinates are simply the fit's own. The rest are solved for, from the linear parameters that are tied."""

    def __init__(
        self, names: Mapping[str, str], picked: Mapping[int, int], solved: Ints, matrix: Floats, offset: Floats
    ) -> None:
        self.names, self._picked, self._solved = names, picked, solved
        self._offset, self._size = offset, matrix.shape[1]
        self._own, self._whole = np.array(list(picked), int), np.array(list(picked.values()), int)
        self._mixed = np.flatnonzero(matrix.any(axis=0))  # so that a NaN in another coordinate stays there
        self._matrix = matrix[:, self._mixed]

    def __call__(self, points: Floats) -> Floats:
        own = np.empty((*points.shape[:-1], len(self._own) + len(self._solved)))
        own[..., self._own] = points[..., self._whole]
        own[..., self._solved] = points[..., self._mixed] @ self._matrix.T + self._offset
        return own

    def back(self, slopes: Floats) -> Floats:
        whole = self.onto(0.0, slopes)
        whole[..., self._mixed] += slopes[..., self._solved] @ self._matrix
        return whole

    def place(self, coordinate: int) -> int | None:
        return self._picked.get(coordinate)

    def onto(self, whole: Value, own: Value) -> Value:
        whole = np.array(np.broadcast_to(whole, (*own.shape[:-1], self._size)))
        whole[..., self._whole] = own[..., self._own]
        return whole


def _renamed(declared: Declared, names: Mapping[str, str]) -> Declared:
    def new(name: str) -> str:
        return names.get(name, name)

    inputs = {SCALAR + name: symbol(SCALAR + new(name)) for name in declared.scalars} if declared.substitutions else {}
    return declared._replace(
        names=tuple(map(new, declared.names)),
        scalars={new(name): domain for name, domain in declared.scalars.items()},
        ranges={new(name): domain for name, domain in declared.ranges.items()},
        joint=tuple(domain.renamed(new) for domain in declared.joint),
        held={new(name): value for name, value in declared.held.items()},
        edges={(new(name), side): edge for (name, side), edge in declared.edges.items()},
        substitutions=tuple((new(name), substitute([rest], inputs)[0]) for name, rest in declared.substitutions),
        lone={new(name): domain for name, domain in declared.lone.items()},
        unitless=frozenset(map(new, declared.unitless)),
        tied=frozenset(map(new, declared.tied)),
    )


def _merged_scalars(parts: Sequence[Declared], fixed: Mapping[str, float], penalised: Set[str]) -> Declared:
    """All but the linear map. A parameter that is linear in any part is so in the whole."""
    uses = Counter(name for part in parts for name in part.names)
    linear = {
        name for part in parts for name, row in zip(part.names, part.linear) if name not in part.scalars or row.any()
    }
    ranges: dict[str, Between] = {}
    edges: dict[tuple[str, int], Value] = {}
    for part in parts:
        for name, domain in {**part.scalars, **part.ranges}.items():
            ranges[name] = ranges.get(name, domain) & domain
        for key, edge in part.edges.items():
            edges[key] = tighter(key[1], edge, edges.get(key, edge))
    for part in parts:
        for name in linear & part.scalars.keys():
            if part.scalars[name] != REAL or (name, 0) in edges or (name, 1) in edges:
                raise ModelError(f"{name} is a coefficient in one likelihood, and has bounds in another.")
    bounded = {name for name, _ in edges} | linear
    joint = without_overlaps(
        domain
        for part in parts
        for domain in part.joint
        if usable(
            domain,
            all(
                name in part.held or (ranges[name] == part.scalars[name] and name not in bounded)
                for name in domain.names
            ),
        )
    )
    shared = {name for name, count in uses.items() if count > 1} | fixed.keys()
    held = {name: value for part in parts for name, value in part.held.items()}
    sizes = {name: size for part in parts for name, size in zip(part.names, part.sizes) if size}
    return Declared(
        tuple(uses),
        {name: domain for name, domain in ranges.items() if name not in linear},
        np.zeros((len(uses), 0)),
        np.zeros(len(uses)),
        np.array([0.0 if name in fixed else sizes.get(name, 0.0) for name in uses]),
        {name: domain for name, domain in ranges.items() if name in linear},
        tuple(joint),
        held | {name: value for name, value in fixed.items() if name not in linear},
        edges,
        tuple(each for part in parts for each in part.substitutions if each[0] not in shared),
        {name: domain for part in parts for name, domain in part.lone.items() if name in linear},
        frozenset().union(*(part.unitless for part in parts)),
        frozenset(shared | penalised),
    )


def _view(part: Declared, whole: Declared) -> Declared:
    """The part with the whole's domains, and with any further scalars that its own depend on there."""
    needed = set(part.scalars)
    substitutions = tuple(each for each in whole.substitutions if each[0] in needed)
    joint = tuple(domain for domain in whole.joint if not needed.isdisjoint(domain.names))
    needed.update(name for domain in joint for name in domain.names)
    # In the part's own order, so that its kernels are those of a fit of it alone.
    scalars = {name: whole.scalars.get(name, REAL) for name in (*part.scalars, *whole.scalars) if name in needed}
    held = {name: value for name, value in whole.held.items() if name in needed}
    return part._replace(
        scalars=scalars,
        joint=joint,
        held=held,
        edges=whole.edges,
        substitutions=substitutions,
        tied=whole.tied & set(part.names),
    )


def shared_space(
    declared: Sequence[Declared],
    names: Sequence[Mapping[str, str]],
    fixed: Mapping[str, float],
    penalised: Set[str],
    natural: bool,
) -> tuple[ParameterSpace, list[tuple[ParameterSpace, Embedding]]]:
    """The space of the whole fit, and each likelihood's own space within it. `names` renames each one's parameters.

    A likelihood's linear parameters are b = L c + o in its coordinates c. Those that are fixed, or that an earlier
    likelihood has too, are equations in c. These are solved for the coordinates that a pivoted QR factorisation picks,
    and the others become the fit's, which so keeps the conditioning of each basis.
    """
    parts = list(map(_renamed, declared, names))
    whole = _merged_scalars(parts, fixed, penalised)
    axes = {axis.name: index for index, axis in enumerate(ParameterSpace(whole, natural).axes)}
    free = [name for name in whole.names if name not in whole.scalars and name not in fixed]
    size, taken, rows = len(axes) + len(free), len(axes), {name: k for k, name in enumerate(whole.names)}
    matrix, origin = (
        np.zeros((len(rows), size)),
        np.array([0 if name in whole.scalars else fixed.get(name, 0.0) for name in rows], float),
    )
    done, found = set(fixed), []
    for part, own, renaming in zip(parts, declared, names):
        local = {name: f"({name})" for name in whole.names if name not in part.names} | dict(zip(part.names, own.names))
        public = {inner: name for name, inner in local.items()}
        view = ParameterSpace(_renamed(_view(part, whole), local), natural)
        picked = {k: axes[name] for k, axis in enumerate(view.axes) if (name := public[axis.name]) in axes}
        linear = np.hstack(
            [
                np.equal.outer(np.array(own.names, object), np.array([axis.name for axis in view.axes], object)),
                part.linear,
            ]
        )
        members = [k for k, name in enumerate(part.names) if name not in whole.scalars]
        tied, fresh = ([k for k in members if (part.names[k] in done) == state] for state in (True, False))
        solved = _pivots(linear[tied])
        for k in sorted(set(range(view.size)) - {*picked, *solved.tolist()}):
            picked[k], taken = taken, taken + 1
        into = np.zeros((len(own.names), size))
        into[:, list(picked.values())] = linear[:, list(picked)]
        earlier, later = ([rows[part.names[k]] for k in each] for each in (tied, fresh))
        square = linear[tied][:, solved]
        slopes = np.linalg.solve(square, matrix[earlier] - into[tied])
        offset = np.linalg.solve(square, origin[earlier] - part.origin[tied])
        matrix[later] = into[fresh] + linear[fresh][:, solved] @ slopes
        origin[later] = part.origin[fresh] + linear[fresh][:, solved] @ offset
        done.update(part.names)
        found.append((view, _Affine(renaming, picked, solved, slopes, offset)))
    return ParameterSpace(whole._replace(linear=matrix[:, len(axes) :], origin=origin), natural), list(found)


def _pivots(equations: Floats) -> Ints:
    if not len(equations):
        return np.zeros(0, np.int64)
    from scipy.linalg import qr

    scaled = equations / abs(equations).max(axis=1, keepdims=True)
    return qr(scaled, mode="r", pivoting=True)[1][: len(equations)]
