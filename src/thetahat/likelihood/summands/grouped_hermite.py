"""Each group's integral by adaptive Gauss-Hermite quadrature, with its exact gradient."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.engine.derivative import slope
from thetahat.engine.graph import Expr
from thetahat.engine.quadrature import hermite_rule
from thetahat.families.continuous.normal import Normal
from thetahat.likelihood.summands.grouped import Grouped
from thetahat.spec.errors import ModelError
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats, Ints, Value

_DEFAULT_NODES = {1: 21, 2: 9, 3: 5, 4: 4, 5: 3}
_MOST_BY_DEFAULT = 600


@lru_cache(maxsize=64)
def _in_shifts(row: Expr, shifts: tuple[str, ...]) -> tuple[list[Expr], list[list[Expr]]]:
    first = [slope(row, name) for name in shifts]
    return first, [[slope(first[min(c, e)], shifts[max(c, e)]) for e in range(len(shifts))] for c in range(len(shifts))]


class _Modes(NamedTuple):
    u: Floats  # groups x effects
    spread: Floats  # groups x effects x effects: S with S S' the inverse of the curvature
    loadings: Floats  # rows x channels x effects


class GroupedHermite(Grouped):
    """In its sums g is a group, n a row, k a node, c and e channels, o an output, and a, i and j effects."""

    _more_nodes: int | None = None

    def _set_rows(self, rows: Rows, root: Value) -> None:
        super()._set_rows(rows, root)
        family, self._last = self.family, dict[int, Floats]()
        self._exact = (
            isinstance(family.base, Normal) and CENSORING not in rows.columns and family.given["mu"].link is None
        )
        count = family.nodes or self._more_nodes or (1 if self._exact else _DEFAULT_NODES[len(family.effects)])
        self._nodes = hermite_rule(count, len(family.effects))
        self._first, self._second = _in_shifts(self._row, self._shifts)

    @property
    def work(self) -> float:
        return (2.0 * self.space.size + 1) * (len(self.rows) * (100 + 10 * len(self._nodes[0])) + 5e5)

    def refine(self, point: Floats) -> bool:
        size = len(self.family.effects)
        now = self._more_nodes or _DEFAULT_NODES[size]
        more = 2 * now if size == 1 else 3 * now // 2 + 1
        if self.family.nodes or self._exact or more > 200 or more**size > _MOST_BY_DEFAULT:
            return False
        finer = self._variant(self.rows)
        finer._more_nodes, finer._nodes = more, hermite_rule(more, size)
        gap = abs(finer._group_scores(point, 0)[0].sum() - self._group_scores(point, 0)[0].sum())
        if not gap > 0.003 * max(1, self._members.shape[0] / 100):
            return False
        self._more_nodes, self._nodes = finer._more_nodes, finer._nodes
        return True

    def _at_centre(self, rows: Rows, graphs: list[Expr], point: Floats, centre: Floats) -> Floats:
        """Each graph and its slopes, at one shift for each channel and row: outputs x graphs x rows."""
        return np.concatenate([self._rows_at(rows, graph, point, centre[:, None]) for graph in graphs], axis=1)

    def _modes(self, rows: Rows, point: Floats, factor: Floats, problem: int) -> _Modes | None:
        """Each group's likeliest effects, by Newton's method from where they were last found."""
        loadings, codes, identity = self._loadings(factor), self._codes, np.eye(len(factor))

        def root_of(second: Floats) -> Floats:
            pressed = np.einsum("ecn,nej->ncj", second, loadings)
            return small_cholesky(identity - self._totals(np.einsum("nci,ncj->nij", loadings, pressed)))

        u = self._last.get(problem, np.zeros((self._members.shape[0], len(factor))))
        best, step = np.full(len(u), -np.inf), np.zeros(u.shape)
        for _ in range(100):
            centre = np.einsum("nci,ni->cn", loadings, u[codes])
            if not self._exact:
                values = self._rows_at(rows, self._row, point, centre[:, None], "values")[0, 0]
                height = self._totals(values) - 0.5 * (u * u).sum(1)
                if (worse := ~((height >= best - 1e-9 * (1 + abs(best))) & (height > -np.inf))).any():
                    if not step[worse].any() and not u[worse].any():
                        return None
                    # With no step to take back, the place that was remembered has become impossible.
                    step = np.where(worse[:, None], np.where(np.isfinite(best)[:, None], 0.5 * step, u), 0)
                    u = u - step
                    continue
                best = height
            found = self._at_centre(rows, self._first, point, centre)
            gradient = self._totals(np.einsum("nci,cn->ni", loadings, found[0])) - u
            root = root_of(second := self._by_channel(found[1:]))
            if not (concave := np.isfinite(root).all()):
                root = root_of(-abs(second) * np.eye(len(second))[:, :, None])
            spread = inverse_transposed(root)
            step = np.einsum("gij,gj->gi", spread, np.einsum("gji,gj->gi", spread, gradient))
            if not np.isfinite(step).all():
                return None
            u = u + step
            if concave and (self._exact or (step * gradient).sum(1).max() < 1e-20):
                self._last[problem] = u
                return _Modes(u, spread, loadings)
        return None

    def _by_group(self, point: Floats, problem: int) -> tuple[Floats, Floats, Floats] | None:
        rows, (factor, _) = self.problem(problem).rows, self._factor(point)
        modes = self._modes(rows, point, factor, problem) if np.isfinite(factor).all() else None
        if modes is None:
            self._last.pop(problem, None)
            return None
        (u, spread, loadings), codes, (nodes, log_weights) = modes, self._codes, self._nodes
        centre, reach = np.einsum("nci,ni->cn", loadings, u[codes]), np.einsum("nci,nij->cjn", loadings, spread[codes])
        places, parts = u[:, None] + nodes @ spread.mT, self._parts(len(nodes))  # groups x nodes x effects

        def at_nodes(part: Ints, what: str) -> Floats:
            return self._rows_at(
                rows, self._row, point, centre[:, None] + np.einsum("kj,cjn->ckn", nodes[part], reach), what
            )

        kept = at_nodes(parts[0], "slopes") if len(parts) == 1 else None
        sums = np.hstack([self._totals((at_nodes(part, "values") if kept is None else kept)[0].T) for part in parts])
        values, shares = self._normalised(sums - 0.5 * (places * places).sum(2) + log_weights)
        values += np.log(spread.diagonal(0, 1, 2)).sum(1)
        direct: Value = 0
        tilted: Value = 0
        for part in parts:
            found, weights = at_nodes(part, "slopes") if kept is None else kept, shares[:, part].T[:, codes]
            weighted = np.where(weights > 1e-300, found[1:] * weights, 0)
            direct += weighted.sum(1)
            tilted += np.einsum("ckn,kj->ncj", self._by_channel(weighted), nodes[part])
        # The nodes move with the mode and the curvature, and those with the parameters. This undoes each step.
        moment = self._totals(np.einsum("nca,nci->nai", tilted, loadings))
        moment -= np.einsum("gk,ka,gki->gai", shares, nodes, places, optimize=True)
        lower = np.tril(moment @ spread) * (1 - 0.5 * np.eye(len(factor)))
        in_curvature = spread @ (-0.5 * (lower + lower.mT + np.eye(len(factor)))) @ spread.mT
        pressed = np.einsum("nij,ncj->nci", in_curvature[codes], loadings)
        first = self._at_centre(rows, self._first, point, centre)
        second = np.stack([self._at_centre(rows, line, point, centre) for line in self._second], axis=1)
        slopes = direct - np.einsum("cen,ocen->on", np.einsum("nci,nei->cen", pressed, loadings), second[1:])
        in_mode = self._totals(np.einsum("nci,cn->ni", loadings, self._by_channel(slopes)))
        in_mode -= np.einsum("gk,gki->gi", shares, places)
        drift = np.einsum("gij,gj->gi", spread, np.einsum("gji,gj->gi", spread, in_mode))[codes]
        slopes += np.einsum("cn,ocn->on", np.einsum("nci,ni->cn", loadings, drift), first[1:])
        in_loadings = np.einsum("cn,ni->nci", self._by_channel(slopes), u[codes]) + np.einsum(
            "cn,ni->nci", first[0], drift
        )
        in_loadings += np.einsum("nij,ncj->nci", spread[codes], tilted) - 2 * np.einsum(
            "cen,nei->nci", second[0], pressed
        )
        return values, slopes, np.einsum("nca,nci->nai", self._z, in_loadings)

    def effects(self, point: Floats, problem: int = 0) -> tuple[Floats, Floats]:
        factor = self._factor(point)[0]
        modes = self._modes(self.problem(problem).rows, point, factor, problem)
        if modes is None:
            raise ModelError("The groups' effects cannot be found at these parameters.")
        return modes.u @ factor.T, factor @ modes.spread


def small_cholesky(matrices: Floats) -> Floats:
    """Of many tiny matrices, an entry at a time, far quicker than a call for each. NaN if one is not definite."""
    root = np.zeros(matrices.shape)
    for i in range(matrices.shape[1]):
        for j in range(i + 1):
            left = matrices[:, i, j] - (root[:, i, :j] * root[:, j, :j]).sum(1)
            root[:, i, j] = np.sqrt(left) if i == j else left / root[:, j, j]
    return root


def inverse_transposed(root: Floats) -> Floats:
    upper = np.zeros(root.shape)
    for j in range(root.shape[1]):
        for i in range(j, root.shape[1]):
            upper[:, j, i] = ((i == j) - (root[:, i, j:i] * upper[:, j, j:i]).sum(1)) / root[:, i, i]
    return upper
