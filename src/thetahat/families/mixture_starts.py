"""Starting values of a mixture: each component's own, from its part of the rows.

The sample may know the "partitions" to start from, or an "rng" for random ones. "in time" lists the rows in order, and
"trend" regresses on a parameter's formula. If parameters are "tied", by a sum, a prior or fixed=, labels matter.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from numbers import Real
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import lift
from thetahat.families import partitions
from thetahat.families.description import Start, same
from thetahat.families.family import Family
from thetahat.families.partitions import Partition
from thetahat.families.sample import Held, Sample
from thetahat.families.specification import symbols_of
from thetahat.families.vector import VectorFamily
from thetahat.spec.parameters import Param
from thetahat.spec.types import Floats

_RANDOM_AT_FIRST, _RANDOM_LATER = 4, 16


class Components(NamedTuple):
    families: Sequence[Family]  # each with what was given for it
    kinds: Sequence[object]  # equal for those that are alike
    name_in: Callable[[str, int], str]

    def starts(self, sample: Sample) -> list[tuple[Start, Partition]]:
        """The components' parameters for each of several partitions, the most promising first."""
        if (chosen := sample.known.get("partitions")) is None and not all(
            each.traits.has_starts for each in self.families
        ):
            return []
        ends_move = any(map(_has_moving_end, self.families))
        return [
            (self._start(sample, partition, tight), partition)
            for partition in chosen or self._partitions(sample, ends_move)
            for tight in (True, False)[not ends_move : 1 if ends_move and chosen else 2]
        ]

    def _partitions(self, sample: Sample, ends_move: bool) -> list[Partition]:
        count, discrete, y = len(self.families), self.families[0].traits.discrete, sample.y
        weights = np.ones(y.shape[-1]) if sample.weights is None else sample.weights
        rng, planned = sample.known.get("rng") or np.random.default_rng(0), []
        # Ends of a support stay near where they begin, so those need many starts.
        wanted = 4 + 5 * count if ends_move else _RANDOM_LATER if "rng" in sample.known else _RANDOM_AT_FIRST
        line = sample.of(_main_axis(y)) if y.ndim == 2 else sample
        if "rng" not in sample.known:
            planned = partitions.regular(line, count)
            if len(sample.bounds) == 2:
                leak = {"leak": 1e-3} if discrete else {}
                planned = partitions.clusters(line.y, weights, count, **leak) + planned
                if (order := sample.known.get("in time")) is not None:
                    planned += [own[:, np.argsort(order)] for own in partitions.spells(line.y[order], count, **leak)]
                if ends_move:
                    gaps = partitions.hard(np.searchsorted(sample.widest_gaps(count - 1), y), count, 1e-9)
                    planned = [gaps] * count + planned
        drawn = islice(self._random(sample, line, rng), wanted * y.ndim)
        found = [*map(Partition, planned), *(Partition(shares, random=True) for shares in drawn)]
        if len(set(self.kinds)) == 1 and not sample.known.get("tied"):
            return found
        # Unlike components must each get a turn at each part of the data.
        return [
            each._replace(shares=np.roll(each.shares, index + turn, axis=0))
            for index, each in enumerate(found)
            for turn in range(1 if each.random or ends_move else min(count, 3))
        ]

    def _random(self, sample: Sample, line: Sample, rng: np.random.Generator) -> Iterator[Floats]:
        count, order = len(self.families), sample.known.get("in time")
        for turn, shares in enumerate(partitions.random(line, count, rng)):
            yield shares
            if sample.y.ndim == 2:
                scaled = _standardised(sample.y)
                for space in scaled, np.linalg.svd(scaled, full_matrices=False)[0] if turn % 2 else scaled:
                    yield partitions.hard(partitions.nearest_of_random_centres(space, count, rng), count)
            if order is not None and turn % 2:
                spell = np.searchsorted(np.sort(rng.integers(len(order), size=3 * count)), np.argsort(order))
                yield partitions.hard(rng.permutation(3 * count + 1)[spell] % count, count)

    def _start(self, sample: Sample, partition: Partition, tight: bool) -> Start:
        """If `tight`, ends of a support begin at the component's own rows: no slope would lead them there."""
        start, shares = Start(), partition.shares
        for j in range(len(shares)) if partition.changed is None else set(partition.changed):
            each, share = self.families[j], shares[j]
            names = {name: self.name_in(name, j + 1) for name in (*each.domains, *each.required)}
            known = {name: sample.known[outer] for name, outer in names.items() if outer in sample.known}
            part = Sample(sample.y, sample.bounds, share if sample.weights is None else share * sample.weights, known)
            main, forwards, backwards = each.traits.position or (each.main, None, None)
            if partition.random:
                start[f"spread of {self.name_in(main, j + 1)}"] = 0.7 * (sample.sd if forwards is same else 1)
            elif forwards and backwards and (trend := sample.known["trend"](names[main], forwards, part)):
                start[f"slopes of {names[main]}"], part = trend[0], part.of(backwards(trend[1]))
            if tight and _has_moving_end(each):
                part = part.within(share == shares.max(axis=0))
            own = (each.starts(part) or [{}])[0]
            kept = self._shared(each) if partition.changed else ()
            start |= {
                self.name_in(name, j + 1): value.value if isinstance(value, Held) else value
                for name, value in own.items()
                if name not in kept
            }
        return start

    def _shared(self, family: Family) -> list[str]:
        """Its parameters that other components have too."""
        named = [
            {name: own.name for name, own in each.given.items() if isinstance(own, Param)} for each in self.families
        ]
        uses = Counter(public for each in named for public in each.values() if public)
        return [name for name, own in family.given.items() if isinstance(own, Param) and uses[own.name or ""] > 1]


def _standardised(y: Floats) -> Floats:
    return (y.T - y.mean(1)) / (y.std(1) + 1e-300)


def _main_axis(y: Floats) -> Floats:
    return np.linalg.svd(_standardised(y), full_matrices=False)[0][:, 0]


def _has_moving_end(family: Family) -> bool:
    if isinstance(family, VectorFamily) or family.traits.discrete:
        return False
    free = {f"={name}" for name in family.domains if not isinstance(family.given.get(name), Real)}
    return any(lift(end).inputs & free for end in family.support(symbols_of(family)))
