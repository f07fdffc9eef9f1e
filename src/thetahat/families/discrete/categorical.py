"""The categorical family, which with a formula is the multinomial logit."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import numpy as np

from thetahat.engine.elementary import maximum
from thetahat.engine.graph import hold, where
from thetahat.families.description import Pair, Params, Start
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.sample import Sample
from thetahat.spec.domains import PROBABILITY, REAL
from thetahat.spec.errors import DataError, ModelError
from thetahat.spec.joint_domains import Simplex
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value


class Categorical(Labelled):
    """Categorical(p, levels): unordered labels. With a formula, each level's log-odds against the first is linear."""

    domains = {"p": PROBABILITY}
    by_log_odds = False

    def __init__(self, *positional: Any, p: Any = None, levels: Sequence[Any] | None = None) -> None:
        super().__init__(*positional)
        if levels is not None:
            self._set_levels(list(levels))
        if isinstance(p, (str, Linear)):
            self._give((), {"p": p})
        elif p is not None:
            shares = np.array(p, float)
            if shares.ndim == 0 or not np.allclose(shares.sum(-1), 1) or shares.min() < 0:
                raise ModelError("p must hold one probability for each level, and they must add up to 1.")
            self._describe(self.levels or range(shares.shape[-1]), by_log_odds=False)
            if shares.shape[-1] != self.count:
                raise ModelError(f"p holds {shares.shape[-1]} probabilities for {self.count} levels.")
            self.given = dict(zip(self.domains, np.moveaxis(shares, -1, 0)))

    def _describe(self, levels: Sequence[Any], by_log_odds: bool) -> None:
        self._set_levels(levels)
        self.by_log_odds = by_log_odds
        names = [str(level) for level in levels[1:]] if by_log_odds else [f"p[{level}]" for level in levels]
        self.domains = dict.fromkeys(names, REAL if by_log_odds else PROBABILITY)
        self.joint_domains = () if by_log_odds else (Simplex(tuple(names)),)
        self.traits = self.traits._replace(limits={} if by_log_odds else dict.fromkeys(names, (0, 1)))

    @property
    def main(self) -> str:
        return "p"

    def with_levels(self, levels: Sequence[Any], ordered: bool) -> Self:
        if "p" not in self.domains:
            return self
        formula, other = self.given.get("p"), self.with_given({})
        if formula is not None and (not isinstance(formula, Linear) or formula.link not in (None, "logit")):
            raise ModelError("The p of Categorical takes probabilities, or a formula with the logit link.")
        if len(levels) < 2:
            raise DataError(f"The response has only the level {levels[0]!r}. Name the others with levels=.")
        other._describe(levels, by_log_odds=formula is not None)
        if formula is not None:
            other.given = dict.fromkeys(other.domains, Linear(formula.formula))
        return other

    def __repr__(self) -> str:
        formula = next(iter(self.given.values()), None)
        return f"Categorical(p={formula.formula!r})" if isinstance(formula, Linear) else super().__repr__()

    def _log_shares(self, p: Params) -> tuple[list[Value], Value]:
        """Each level's log-probability, up to a term that they all share; and that term."""
        own = [p[name] for name in self.domains]
        if not self.by_log_odds:
            return [np.log(share) for share in own], 0
        top = hold(reduce(maximum, own, 0))
        return [0, *own], top + np.log(sum(np.exp(odds - top) for odds in [0, *own]))

    def log_density(self, y: Value, p: Params) -> Value:
        shares, shared = self._log_shares(p)
        return self.pick(y, shares) - shared

    def log_tails(self, y: Value, p: Params) -> Pair:
        shares, shared = self._log_shares(p)
        lower, upper = (
            np.log(sum(where((y >= code) == below, np.exp(share - shared), 0) for code, share in enumerate(shares)))
            for below in (1, 0)
        )
        return lower, upper

    def starts(self, sample: Sample) -> list[Start]:
        shares = [
            np.maximum(sample.average(1.0 * (sample.y == code)), 0.1 / sample.count) for code in range(self.count)
        ]
        values = [np.log(share / shares[0]) for share in shares[1:]] if self.by_log_odds else shares
        return [dict(zip(self.domains, values))]
