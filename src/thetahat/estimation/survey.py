"""The search among the many peaks of a mixture or a hidden Markov model, which stops on evidence.

It climbs from the model's starts, and then splits and merges components at the best peak until that gains nothing.
While too few climbs have ended at that peak, or others are nearly as high, it goes on with random starts and with
moves from those others.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.engine.solver import INVALID, LEVEL, PEAK, Climbs
from thetahat.estimation.candidate import Candidate, distinct
from thetahat.estimation.racing import in_heats
from thetahat.estimation.trials import fill
from thetahat.likelihood import proposals
from thetahat.likelihood.objective import Objective, Starts
from thetahat.spec.types import Flags, Floats

_ENOUGH = 3  # climbs from different starts that end at the best peak
_MOST_ROUNDS, _MOST_MOVES = 4, 40  # of random starts; and from one peak to a higher one
_MOST_WORK = 2e6  # in units of `Objective.work`: the rounds times the cost of one step
SAME_PEAK, SAME_PEAK_BY_SCORING = 2e-3, 0.02  # of log-likelihood, for climbs with exact and with estimated curvature
_CLOSE, _PEAKS_AT_ONCE = 4.0, 3  # peaks so little below the best show that there are many; so many are tried a round
_LEADERS = 4  # peaks that go on to be finished, and to be listed as other local maxima
_TOLERANCE = 1e-7  # of a climb, which need only tell peaks apart
_HEATS = 6, 10, 20, 40  # steps between the times that climbs with no hope are dropped


class Support(NamedTuple):
    """The evidence that the best peak found is the highest."""

    reached: int  # the number of climbs that ended there
    climbs: int
    close: int  # other peaks that are not far below

    @property
    def is_thin(self) -> bool:
        return self.reached == 1 and self.close > 0


def within_chance(objective: Objective) -> float:
    """How far behind a climb can be, on a sample or before its end, and yet finish in front."""
    return float(5 + 0.4 * np.sqrt(objective.weight[0]))


def survey(objective: Objective, starts: Starts, seed: int, thorough: bool) -> tuple[list[Candidate], Support]:
    """The ends of the climbs that are worth finishing, best first. With no peak among them, the highest others."""
    record, rng = _Record(objective), np.random.default_rng([seed, 1])
    record.climb(starts)
    record.improve()
    for _ in range(min(_MOST_ROUNDS, int(1 + _MOST_WORK // objective.work)) * thorough):
        before, moves = record.support(), record.next_moves(_PEAKS_AT_ONCE)
        if before.reached >= _ENOUGH and not moves:
            break
        record.climb(*moves, fill(objective, proposals.random_starts(objective, rng), int(rng.integers(2**31))))
        record.improve()
        if (now := record.support()).reached >= before.reached > 0 == now.close == before.close:
            break  # nothing else comes near
    return record.leaders(), record.support()


class _Record:
    """Every climb so far."""

    def __init__(self, objective: Objective) -> None:
        cheaper = proposals.far_from_peak(objective) if objective.sampling.dependence else None
        self.objective, self.climbed = objective, cheaper or objective
        self.apart = SAME_PEAK_BY_SCORING if cheaper else SAME_PEAK
        self.ends: list[Candidate] = []
        self.begun: set[bytes] = set()
        self.moved_from: list[float] = []
        self.spikes: dict[float, bool] = {}

    def _is_spike(self, end: Candidate) -> bool:
        if (key := round(end.value / self.apart)) not in self.spikes:
            self.spikes[key] = end.is_spike(self.objective)
        return self.spikes[key]

    def _is_peak(self, end: Candidate, left: float = 0) -> bool:
        """Whether the climb has finished but for what is `left` to gain, and not on a spike."""
        ended = end.state in (PEAK, LEVEL) or (end.state != INVALID and end.decrement < max(left, 10 * self.apart))
        return ended and not self._is_spike(end)

    def _best(self, running: Sequence[Candidate] = ()) -> float:
        """The height of the best peak, or of one that a running climb has come close to."""
        ranked = sorted([*self.ends, *running], key=lambda end: -end.value)
        return next((end.value for end in ranked if self._is_peak(end, 1 if running else 0)), -np.inf)

    def climb(self, *groups: Starts) -> None:
        origins, held = (each[:, 0] for each in Starts.joined(*groups))
        keys = {origin.tobytes(): index for index, origin in reversed(list(enumerate(origins)))}
        if not (fresh := sorted(index for key, index in keys.items() if key not in self.begun)):
            return
        self.begun |= keys.keys()
        origins, held = origins[fresh], held[fresh]

        def contenders(climbs: Climbs, going: Flags, gains: Floats) -> Flags:
            ends = Candidate.each(climbs, origins, held)
            reach = np.minimum(within_chance(self.objective) + climbs.decrements, 0.5 + 10 * gains)
            going &= (gains > 0.1 * self.apart) & ~(climbs.values + reach < self._best(ends))
            for index in np.flatnonzero(going & (gains < np.inf)):  # a collapse that lasts two heats is for good
                going[index] = not self._is_spike(ends[index])
            return going

        climbs = in_heats(self.climbed, origins, held, _HEATS, _TOLERANCE, contenders)
        self.ends += [end for end in Candidate.each(climbs, origins, held) if end.state != INVALID]

    def _ranked(self) -> list[Candidate]:
        """The peaks not far below the best. Without any, the ends of the other climbs."""
        best, ends = self._best(), distinct(self.ends, self.apart)
        least = best - within_chance(self.objective)
        return [end for end in ends if best == -np.inf or (end.value > least and self._is_peak(end))]

    def next_moves(self, peaks: int, among: int | None = None) -> list[Starts]:
        """The moves from the highest few of the close peaks that have not been moved from."""
        found, best = list[Starts | None](), self._best()
        for end in self._ranked()[:among]:
            new = all(abs(end.value - value) > 2 * self.apart for value in self.moved_from)
            if new and len(found) < peaks and end.value > best - _CLOSE:
                self.moved_from.append(end.value)
                found.append(proposals.rearranged(self.objective, end.point))
        return list(filter(None, found))

    def improve(self) -> None:
        for _ in range(_MOST_MOVES):
            if self._best() == -np.inf or not (moves := self.next_moves(1, among=1)):
                break
            self.climb(*moves)

    def support(self) -> Support:
        best = self._best()
        reached = sum(abs(end.value - best) < 2 * self.apart for end in self.ends)
        close = sum(best - _CLOSE < end.value < best - 2 * self.apart for end in self._ranked())
        return Support(reached, len(self.ends), close)

    def leaders(self) -> list[Candidate]:
        """The peaks, and any climb above them that is still on its way, as to a limit."""
        best, ranked = self._best(), self._ranked()
        above = [end for end in distinct(self.ends, self.apart) if end.value > best + self.apart > -np.inf]
        unfinished = [end for end in above if not self._is_spike(end)]
        # If the best is no peak, a spike above it is the reason.
        spike = above[:1] if ranked and ranked[0].state != PEAK and not unfinished else []
        return spike + unfinished[-2:] + ranked[:_LEADERS]
