"""Ways to share the rows among the components of a mixture. Each is components x rows, and becomes a start."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from thetahat.families.sample import Sample
from thetahat.spec.types import Flags, Floats, Ints

_LEAK = 1e-3  # of the other rows, so that a component begun on a rough guess is not blind to them
_TRACE = 1e-9  # the same for one begun on a narrow clump, which any more would widen
_FEWEST = 6, 11, 11, 11  # rows in each clump that is tried: the smallest mostly turn out to be spikes
_EXCHANGES = 28  # every pair among eight, or each of twenty with the first
_MERGES, _SPLITS = 3, 2  # how many of the most promising of each are tried


class Partition(NamedTuple):
    shares: Floats
    changed: Sequence[int] | None = None  # the components to begin afresh, from 0, if the others stay as they are
    random: bool = False


def hard(labels: Ints, count: int, leak: float = _LEAK) -> Floats:
    numbers = np.arange(count)[:, None]
    return np.where(labels == numbers, 1.0, leak * (1 + numbers) / count)


def bands(sample: Sample, cuts: Floats) -> Floats:
    """Cut at these quantiles."""
    return hard(sum(sample.y > sample.by_row(sample.quantile(cut)) for cut in cuts), len(cuts) + 1)


def regular(sample: Sample, count: int) -> list[Floats]:
    """Equal bands, and narrow against wide."""
    distance, even = sample.of(abs(sample.y - sample.by_row(sample.median))), np.arange(1, count) / count
    return [bands(sample, even), bands(distance, even), bands(distance, even**0.3)]


def random(sample: Sample, count: int, rng: np.random.Generator) -> Iterator[Floats]:
    """By turns, clumps around random centres and bands of random sizes."""
    low, high = sample.quantile(0.01), sample.quantile(0.99)
    while True:
        # Centres spread by value, not by rank, reach small clumps far from the rest.
        shares = np.sort(rng.random(count))
        centres = [sample.quantile(share) if rng.random() < 0.5 else low + share * (high - low) for share in shares]
        yield hard(np.argmin([abs(sample.y - sample.by_row(centre)) for centre in centres], axis=0), count)
        yield bands(sample, np.sort(rng.beta(0.7, 0.7, count - 1)) * 0.96 + 0.02)


def nearest_of_random_centres(space: Floats, count: int, rng: np.random.Generator) -> Ints:
    """For each line of `space`. Each next centre is a line that is likelier the farther it is from those before."""
    distances = [((space - space[rng.integers(len(space))]) ** 2).sum(1)]
    for _ in range(count - 1):
        gaps = np.min(distances, axis=0) + 1e-12
        distances.append(((space - space[rng.choice(len(space), p=gaps / gaps.sum())]) ** 2).sum(1))
    return np.argmin(distances, axis=0)


@np.errstate(all="ignore")
def runs(values: Floats, weights: Floats, count: int, own_spreads: bool = False) -> Ints:
    """The best cut of a sequence into `count` runs, by dynamic programming (Fisher, 1958): each value's run.

    It has the least sum of squares or, with `own_spreads`, the highest likelihood as runs of normal values.
    """
    values, size = (values - values.mean()) / (values.std() or 1), len(values)
    even = np.linspace(0, size, 24 + 6 * count).astype(int)
    cuts = np.union1d(even, 1 + np.argsort(abs(np.diff(values)))[-4 * count :])
    sums = np.pad(np.cumsum(weights * values ** np.arange(3)[:, None], axis=1), ((0, 0), (1, 0)))[:, cuts]
    mass, first, second = sums[:, None, :] - sums[:, :, None]
    squares = second - first**2 / mass
    # One more row at a typical distance keeps a few equal values from being the best run of all.
    heights = mass * np.log(mass / np.sqrt((squares + (0.3 / count) ** 2) / (mass + 1))) if own_spreads else -squares
    heights = np.where((mass > 0) & (heights == heights), heights, -np.inf)
    best, previous = heights[0], []
    for _ in range(count - 1):
        previous.append((totals := best[:, None] + heights).argmax(axis=0))
        best = totals.max(axis=0)
    ends = [len(cuts) - 1]
    for before in reversed(previous):
        ends.append(before[ends[-1]])
    return np.searchsorted(cuts[ends[:0:-1]], np.arange(size), "right")


def clusters(values: Floats, weights: Floats, count: int, leak: float = _TRACE) -> list[Floats]:
    """The best clusters of the values: with one spread, with a spread each, and with one spread of their logarithms."""
    distinct, place = np.unique(values, return_inverse=True)
    mass = np.bincount(place, weights)
    found = [runs(distinct, mass, count), runs(distinct, mass, count, True)] if len(distinct) >= count else []
    if found and distinct[0] >= 0:
        found.append(runs(np.log(distinct + distinct[1] * (distinct[0] == 0)), mass, count))
    return [hard(labels[place], count, leak) for labels in {own.tobytes(): own for own in found}.values()]


def spells(values: Floats, count: int, leak: float = _TRACE) -> list[Floats]:
    """For values in time order: one spell for each state, and clusters of the local level and of the local spread."""
    ones, window = np.ones(len(values)), np.ones(min(9, len(values)))

    def local(series: Floats) -> Floats:
        return np.convolve(series, window, "same") / np.convolve(ones, window, "same")

    spread = np.sqrt(local((values - local(values)) ** 2))
    smoothed = [each for series in (local(values), spread) for each in clusters(series, ones, count)[:1]]
    return [hard(runs(values, ones, count, True), count, leak), *smoothed]


def surprising_clumps(y: Floats, weights: Floats, logs: Floats, discrete: bool, sizes: Sequence[int]) -> list[Floats]:
    """Each row's share in a new component, for the stretches of values where one gains most on these log-likelihoods.

    The gradient of the log-likelihood towards a new component g is sum(g / f) - n (Lindsay, 1983). For g uniform on a
    stretch that has m rows where f expects e, following it to the top gains about m log(m / e) - (m - e).
    """
    values, place = np.unique(y, return_inverse=True)
    mass, total = (np.append(0, np.cumsum(np.bincount(place, each))) for each in (weights, weights * logs))
    lengths = np.unique(np.geomspace(1 if discrete else 3, max(len(values) / 2, 3), 14).astype(int))
    first = np.concatenate([np.arange(0, len(values) - length + 1, 1 + length // 8) for length in lengths])
    after = first + np.repeat(lengths, [len(range(0, len(values) - each + 1, 1 + each // 8)) for each in lengths])
    low, high, seen = values[first], values[after - 1], mass[after] - mass[first]
    # Half the weight of each end row lies outside the stretch.
    within = seen - (0 if discrete else 0.5 * (np.diff(mass)[first] + np.diff(mass)[after - 1]))
    log_ratio = np.log(within / (mass[-1] * (high - low + discrete))) - (total[after] - total[first]) / seen
    gains, found = np.nan_to_num(within * (log_ratio - 1 + np.exp(-log_ratio)) * (log_ratio > 0)), []
    for fewest in sizes:
        if (large := gains * (seen >= fewest)).any():
            best = large.argmax()
            found.append(((y >= low[best]) & (y <= high[best])) * min(-np.expm1(-log_ratio[best]), 0.9))
            gains[(low <= high[best]) & (high >= low[best]) & (seen < 2 * seen[best])] = 0
    return found


def _along_widest(y: Floats, weights: Floats) -> Floats:
    """Each row's distance from the weighted mean, along the direction of greatest spread."""
    scaled = np.atleast_2d(y) / (np.atleast_2d(y).std(axis=1, keepdims=True) + 1e-300)
    centred = np.nan_to_num(scaled - (scaled @ weights)[:, None] / weights.sum())
    return centred[0] if len(centred) == 1 else np.linalg.eigh((centred * weights) @ centred.T)[1][:, -1] @ centred


def _halves(y: Floats, weights: Floats) -> tuple[float, Flags, Flags]:
    """How far a component's rows are from normal, by Jarque and Bera's statistic; its upper half; and its core."""
    along = _along_widest(y, weights)
    along = along / np.sqrt(weights @ along**2 / weights.sum())
    skew, kurtosis = (weights @ along**power / weights.sum() for power in (3, 4))
    return float(np.nan_to_num(weights.sum() * (skew**2 + (kurtosis - 3) ** 2 / 4))), along > 0, abs(along) < 0.6


def _worst_fitted(y: Floats, logs: Floats, count: int) -> list[Flags]:
    """The rows that are least likely and, for vectors, those around the least likely one."""
    size = max(len(logs) // (4 * count), _FEWEST[0])
    ranks = [logs]
    if y.ndim == 2:
        ranks.append((((y - y[:, [logs.argmin()]]) / (y.std(axis=1, keepdims=True) + 1e-300)) ** 2).sum(axis=0))
    return [each <= np.sort(each)[:size][-1] for each in ranks]


def moves(
    y: Floats,
    weights: Floats,
    memberships: Floats,
    kinds: Sequence[object],
    logs_of: Callable[[list[Partition]], Floats],
    discrete: bool = False,
) -> list[Partition]:
    """Split and merge (Ueda and others, 2000), from a fit with these memberships.

    A merge gives a model with one component fewer, whose rows' log-likelihoods `logs_of` gives. The freed component
    then takes rows that surprise that model, or half of another. Components of unlike `kinds` also change places.
    The last is that simpler model itself, which no reported fit may be below.
    """
    count, shares = len(memberships), np.nan_to_num(memberships) + _TRACE
    merges, found = _merges(shares, weights, kinds), []
    if spare := (shares @ weights).min() < 0.5:  # the fit is itself a simpler model, with room to grow
        merges = merges[:1]
    for rank, (merge, logs) in enumerate(zip(merges, np.nan_to_num(logs_of(merges), posinf=0, neginf=-700))):
        merged, (into, free) = merge.shares, merge.changed or ()
        clumps = surprising_clumps(y, weights, logs, discrete, _FEWEST * (5 if spare else 1)) if y.ndim == 1 else []
        for share in [*clumps, *(0.7 * rows for rows in _worst_fitted(y, logs, count))][: None if rank == 0 else 2]:
            taken = merged * (1 - share)
            taken[free] = share + (_LEAK if discrete else _TRACE**2)
            found.append(Partition(taken, (into, free)))
        halves = {j: _halves(y, weights * merged[j]) for j in range(count) if j != free}
        others = sorted(halves.keys() - {into}, key=lambda j: -halves[j][0])[: None if spare else _SPLITS]
        for source, side in [(j, 1) for j in others] + [(j, 2) for j in [*others[: None if spare else 1], into]] * (
            rank == 0
        ):
            split, half = merged.copy(), np.where(halves[source][side], 0.95, 0.05)
            split[free], split[source] = merged[source] * half, merged[source] * (1 - half)
            found.append(Partition(split, (source, into, free)))
    return [*found, *exchanges(shares, kinds), merges[0]]


def _merges(shares: Floats, weights: Floats, kinds: Sequence[object]) -> list[Partition]:
    """The few that cost least: those that free a component with few rows of its own, mostly into the nearest."""
    overlap, totals = (shares * weights) @ shares.T, shares @ weights
    np.fill_diagonal(overlap, -1)
    nearest, found = overlap.argmax(axis=1).tolist(), list[Partition]()
    for free in np.argsort(np.maximum(totals - 2 * overlap.max(axis=1), 0.05 * totals)).tolist():
        into = nearest[free]
        if kinds[free] != kinds[into] or all(each.changed != (free, into) for each in found):
            merged = shares.copy()
            merged[into], merged[free] = shares[into] + 0.01 * shares[free], _TRACE
            merged /= merged.sum(axis=0)
            found.append(Partition(merged, (into, free)))
    return found[:_MERGES]


def exchanges(shares: Floats, kinds: Sequence[object]) -> list[Partition]:
    """Two unlike components, each begun afresh on the rows of the other."""
    swaps = [{a: b, b: a} for a, b in combinations(range(len(kinds)), 2) if kinds[a] != kinds[b]]
    return [Partition(shares[[swap.get(j, j) for j in range(len(kinds))]]) for swap in swaps[:_EXCHANGES]]
