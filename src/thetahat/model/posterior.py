"""What a fit's rows imply about its latent coefficients, and the predictions that follow. It holds no rows.

The coefficients are taken to be jointly normal. The splines' are their mean plus R e, with e standard normal. Given e,
a group's effects have a mean that is linear in it, and covary with those of the groups that hold it or cross it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from thetahat.compute.rows import Rows
from thetahat.engine.graph import symbol
from thetahat.families.continuous.normal import Normal
from thetahat.families.description import Params
from thetahat.families.family import Family
from thetahat.model.latent import LATENT, Latent, shifted
from thetahat.model.model import Model
from thetahat.model.predictive import Predictive
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.inputs import OFFSET, PREDICTOR
from thetahat.spec.types import Floats, Ints, Value
from thetahat.terms.splines import Spline

_MOST_CHANNELS = 8
_CELLS_AT_ONCE = 2**22
_MOST_FOLLOWED = 20_000  # covariances that a saved fit keeps at several values of the parameters, and not just one


class GroupPosterior(NamedTuple):
    """Each array but the prior's factor has a line for every group, and a last one for a group that is new."""

    factor: Floats
    means: Floats
    covariances: Floats  # given the smooths
    by_smooths: Floats  # the slopes of the means in e
    seen: Ints
    within: Mapping[str, tuple[Ints, Floats]]  # for a coarser grouping, the group that holds it and their covariance
    by_crossed: Any = (
        None  # the slopes of the means in the crossed groupings' coefficients: sparse, by effect and group
    )


@dataclass(frozen=True, eq=False)
class Posterior:
    groups: Mapping[str, GroupPosterior]
    splines: tuple[Spline, ...]
    coefficients: Floats  # of the splines of every curve of every smooth, end to end
    root: Floats  # R
    crossed: Floats | None = None  # the covariance of the crossed groupings' coefficients, given the smooths

    def moved(self, direction: int, size: float) -> Posterior:
        """With one entry of e at this size."""
        groups = {
            name: each._replace(means=each.means + size * each.by_smooths[:, :, direction])
            for name, each in self.groups.items()
        }
        return replace(self, groups=groups, coefficients=self.coefficients + size * self.root[:, direction])

    def _loadings(self, latent: Latent, name: str, rows: Rows) -> Floats:
        """Rows x channels x effects."""
        effects, channels = latent.effects_of(name), latent.channels
        z = np.zeros((len(rows), len(channels), len(effects)))
        for place, effect in enumerate(effects):
            z[:, channels.index(effect.channel), place] = rows.columns[effect.key]
        return z

    def _codes(self, name: str, rows: Rows) -> Ints:
        return np.minimum(rows.columns[LATENT + name], len(self.groups[name].means) - 1).astype(np.int64)

    def _entries(self, latent: Latent, rows: Rows) -> Iterator[tuple[int, Ints, Floats]]:
        """For each smooth, its channel, and each row's splines with their values."""
        first = 0
        for term, spline in zip(latent.smooths, self.splines):
            columns, curve, by = term.inputs(rows)
            index, values = spline.entries(columns)
            yield latent.channels.index((term.parameter,)), first + curve * spline.size + index, values * by
            first += spline.size * len(term.sds)

    def columns(self, latent: Latent, rows: Rows) -> Floats:
        """The value of every spline at each row, for smooths of one parameter."""
        found = np.zeros((len(rows), len(self.coefficients)))
        for _, index, values in self._entries(latent, rows):
            np.add.at(found, (np.arange(len(rows))[:, None], index), values)  # a periodic spline can repeat
        return found

    def smooth_shifts(self, latent: Latent, rows: Rows) -> Floats:
        """Channels x rows."""
        shifts = np.zeros((len(latent.channels), len(rows)))
        for channel, index, values in self._entries(latent, rows):
            shifts[channel] += (self.coefficients[index] * values).sum(1)
        return shifts

    def doubts(self, latent: Latent, rows: Rows, groups: bool) -> Floats:
        """A root of the covariance of each row's shifts, from the smooths and from the `groups` that were seen."""
        total, width = np.zeros((len(rows), len(latent.channels), len(latent.channels))), self.root.shape[1]
        for part in np.array_split(np.arange(len(rows)), 1 + len(rows) * width // _CELLS_AT_ONCE) if width else ():
            slopes = self._by_smooths(latent, rows.take(part))
            total[part] = np.einsum("cnk,enk->nce", slopes, slopes)
        return _root(total + self.shifts(latent, rows, new=False)[1] if groups else total)

    def _by_smooths(self, latent: Latent, rows: Rows) -> Floats:
        """The slopes of the shifts in e: channels x rows x entries."""
        from scipy import sparse

        slopes = np.zeros((len(latent.channels), len(rows), self.root.shape[1]))
        for channel, index, values in self._entries(latent, rows):
            entries = values.ravel(), index.ravel(), index.shape[1] * np.arange(len(rows) + 1)
            slopes[channel] += sparse.csr_array(entries, (len(rows), len(self.root))) @ self.root
        for name, group in self.groups.items():
            slopes += (self._loadings(latent, name, rows) @ group.by_smooths[self._codes(name, rows)]).swapaxes(0, 1)
        return slopes

    def shifts(self, latent: Latent, rows: Rows, new: bool = True) -> tuple[Floats, Floats]:
        """Their means, and the covariance that is due to the groups, `new` ones too: rows x channels x channels."""
        means, z = self.smooth_shifts(latent, rows), {name: self._loadings(latent, name, rows) for name in self.groups}
        covariances, codes = np.zeros((len(rows), len(means), len(means))), {n: self._codes(n, rows) for n in z}
        for name, group in self.groups.items():
            means += np.einsum("nci,ni->cn", z[name], group.means[codes[name]])
            counted = new | (codes[name] < len(group.means) - 1)
            covariances += z[name] @ group.covariances[codes[name]] @ z[name].mT * counted[:, None, None]
        for first, second in combinations(self.groups, 2):
            shared = z[first] @ self._between(first, second, codes[first], codes[second]) @ z[second].mT
            covariances += shared + shared.mT
        return means, covariances

    def _between(self, first: str, second: str, codes: Ints, others: Ints) -> Floats:
        """The covariance of the effects of each pair of groups."""
        own, other = self.groups[first], self.groups[second]
        if first in other.within:
            return self._between(second, first, others, codes).mT
        found, apart = np.zeros((len(codes), own.means.shape[1], other.means.shape[1])), np.arange(len(codes))
        if second in own.within:
            holders, between = own.within[second]
            found, apart = between[codes] * (held := holders[codes] == others)[:, None, None], np.flatnonzero(~held)
        if self.crossed is not None and len(apart):
            (used, places), columns = np.unique(codes[apart], return_inverse=True), other.by_crossed @ self.crossed
            at_once = max(_CELLS_AT_ONCE // len(columns), 1)
            for start, effect in np.ndindex(-(-len(used) // at_once), found.shape[1]):
                part, chosen = used[start * at_once : (start + 1) * at_once], places // at_once == start
                table = (own.by_crossed[effect * len(own.means) + part] @ columns.T).reshape(
                    len(part), found.shape[2], -1
                )
                found[apart[chosen], effect] = table[places[chosen] % at_once, :, others[apart[chosen]]]
        return found

    def drawn(self, latent: Latent, rows: Rows, rng: np.random.Generator) -> Rows:
        """The rows with new effects for every group of each data set. The smooths stay as they were estimated."""
        shifts, problems = self.smooth_shifts(latent, rows), np.repeat(np.arange(rows.count), np.diff(rows.bounds))
        for name in latent.groupings:
            group, codes = self.groups[name], rows.columns[LATENT + name].astype(np.int64)
            effects = rng.standard_normal((rows.count, codes.max() + 1, len(group.factor))) @ group.factor.T
            shifts += np.einsum("nci,ni->cn", self._loadings(latent, name, rows), effects[problems, codes])
        return shifted(rows, latent.channels, shifts)

    def distribution(self, model: Model, rows: Rows, values_of: Callable[[Rows, Params], Params]) -> Family:
        """Averaged over what is known of each row's groups. `values_of` gives those of graphs at some rows."""
        latent, base, graphs = model.arguments.latent, model.family.row_family, model.params()
        (means, covariances), channels = self.shifts(latent, rows), latent.channels
        random, rows = np.flatnonzero(covariances.diagonal(0, 1, 2).any(0)), shifted(rows, channels, means)
        linear = isinstance(base, Normal) and graphs["mu"] is symbol(PREDICTOR + "mu") + symbol(OFFSET + "mu")
        if not len(random) or (linear and [channels[k] for k in random] == [("mu",)]):
            given = values_of(rows, graphs)
            for k in random:
                given["sigma"] = np.sqrt(given["sigma"] ** 2 + np.maximum(covariances[:, k, k], 0))
            family: Family = base.with_given(
                {name: own.item() if own.size == 1 else own for name, own in given.items()}
            )
            return family
        if len(random) > _MOST_CHANNELS:
            raise ModelError(f"A prediction can average over the effects on at most {_MOST_CHANNELS} parameters.")
        inputs = values_of(rows, Params({key: symbol(key) for graph in graphs.values() for key in graph.inputs}))
        inputs = Params({key: own.squeeze() for key, own in inputs.items()})
        root = _root(covariances[:, random[:, None], random])
        return Predictive.of(base, graphs, inputs, [channels[k] for k in random], root)

    def table(self, latent: Latent, name: str | None) -> tuple[dict[str, Floats], list[Any]]:
        """The columns of a table of each group's effects, and the groups."""
        if not self.groups:
            raise ModelError("This model has no random effects. Add a term such as (1 | group) to a formula.")
        if name is None and len(self.groups) > 1:
            raise ModelError(f"Say which groups, as in group_effects({next(iter(latent.groupings))!r}).")
        name = next(iter(self.groups)) if name is None else name
        if not isinstance(name, str) or name not in self.groups:
            raise ModelError(unknown("grouping", name, self.groups))
        group, effects, columns = self.groups[name], latent.effects_of(name), dict[str, Floats]()
        several = (
            len({effect.name for effect in effects}) < len(effects)
            or len({term.pattern for term in latent.terms_of(name)}) > 1
        )
        errors = np.sqrt(np.maximum(group.covariances.diagonal(0, 1, 2), 0) + (group.by_smooths**2).sum(2))
        for effect, means, own in zip(effects, group.means[group.seen].T, errors[group.seen].T):
            label = f"{effect.channel[0]}.{effect.name}" if several else effect.name
            columns |= {label: means, f"{label}_sd": own}
        return columns, latent.groupings[name].names(group.seen)

    def to_dict(self) -> dict[str, Any]:
        """As `Bound.memory` has it: what follows the parameters is an array."""
        stored: dict[str, Any] = {"splines": [each.to_dict() for each in self.splines], "smooths": self.coefficients}
        moments = {"root": self.root} | ({} if self.crossed is None else {"crossed": self.crossed})
        for name, group in self.groups.items():
            stored |= {f"factor of {name}": group.factor, f"means of {name}": group.means}
            moments |= {f"covariances of {name}": group.covariances, f"{name} by smooths": group.by_smooths}
            moments |= {f"{name} with {other}": between for other, (_, between) in group.within.items()}
            moments |= {} if self.crossed is None else {f"{name} by crossed": group.by_crossed}
            within = {other: holders.tolist() for other, (holders, _) in group.within.items()}
            stored.setdefault("groups", {})[name] = {"seen": group.seen.tolist(), "within": within}
        if sum(prod(each.shape) for each in moments.values()) <= _MOST_FOLLOWED:
            return stored | {
                name: each if isinstance(each, np.ndarray) else each.toarray() for name, each in moments.items()
            }
        return stored | {"constant": {name: _listed(each) for name, each in moments.items()}}

    @staticmethod
    def from_dict(stored: Mapping[str, Any], array: Callable[[str], Floats]) -> Posterior:
        from scipy import sparse

        def moment(name: str) -> Any:
            if "constant" not in stored:
                return array(name)
            own = stored["constant"][name]
            return sparse.coo_array((own["values"], own["at"]), own["shape"]) if "at" in own else np.array(own, float)

        groups, crossed = {}, moment("crossed") if "crossed" in stored.get("constant", stored) else None
        for name, own in stored.get("groups", {}).items():
            factor, means, seen = array(f"factor of {name}"), array(f"means of {name}"), np.array(own["seen"], int)
            covariances = with_unseen(seen, len(means), moment(f"covariances of {name}")[seen], factor @ factor.T)
            within = {key: (np.array(each, int), moment(f"{name} with {key}")) for key, each in own["within"].items()}
            by_crossed = None if crossed is None else sparse.csr_array(moment(f"{name} by crossed"))
            by_smooths = moment(f"{name} by smooths")
            groups[name] = GroupPosterior(factor, means, covariances, by_smooths, seen, within, by_crossed)
        splines, root = tuple(map(Spline.from_dict, stored["splines"])), moment("root")
        return Posterior(groups, splines, array("smooths"), root if root.ndim == 2 else np.zeros((0, 0)), crossed)


def _listed(matrix: Any) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix.tolist()
    own = matrix.tocoo()
    return {"values": own.data.tolist(), "at": [own.row.tolist(), own.col.tolist()], "shape": list(own.shape)}


def with_unseen(seen: Ints, lines: int, values: Value, otherwise: Value = 0) -> Value:
    """A line for every group, from those of the groups that were seen."""
    found = np.full((lines, *values.shape[1:]), otherwise, values.dtype)
    found[seen] = values
    return found


def _root(covariances: Floats) -> Floats:
    """The symmetric one, which changes smoothly with them."""
    if covariances.shape[1] == 1:
        return np.sqrt(np.maximum(covariances, 0))
    variances, directions = np.linalg.eigh(covariances)
    return directions * np.sqrt(np.maximum(variances, 0))[:, None] @ directions.mT
