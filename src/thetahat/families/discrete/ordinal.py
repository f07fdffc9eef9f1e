"""The ordinal family: cumulative logits, or another link."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from typing import Any, Self

import numpy as np

from thetahat.engine.elementary import log1mexp, softplus
from thetahat.engine.graph import where
from thetahat.engine.special import log_ndtr
from thetahat.families.continuous.gumbel import log_exponential_cdf
from thetahat.families.description import Pair, Params, Start
from thetahat.families.discrete.labelled import Labelled
from thetahat.families.sample import Sample, off_the_ends
from thetahat.spec.domains import REAL
from thetahat.spec.errors import DataError, ModelError, listing, unknown
from thetahat.spec.joint_domains import Ordered
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value

_TAILS = {
    "logit": lambda x: (-softplus(-x), -softplus(x)),
    "probit": lambda x: (log_ndtr(x), log_ndtr(-x)),
    "cloglog": lambda x: (log_exponential_cdf(x), -np.exp(x)),
}


class Ordinal(Labelled):
    """Ordinal(levels, eta, cut): P(Y <= level k) = expit(cut[k] - eta). The cuts take the place of an intercept.

    `eta=th.Linear("~ x", link="probit")` or `link="cloglog"` puts another distribution in place of the logistic.
    """

    domains = {"eta": REAL}
    link = "logit"

    def __init__(self, *positional: Any, levels: Sequence[Any] | None = None, eta: Any = None, cut: Any = None) -> None:
        super().__init__(*positional, eta=eta)
        if levels is not None:
            self._set_levels(list(levels))
        if cut is not None:
            self._describe(self.levels or range(len(cut) + 1))
            if len(cut) != self.count - 1:
                raise ModelError(f"{self.count} levels need {self.count - 1} cuts, not {len(cut)}.")
            self.given = {"eta": 0, **self.given, **dict(zip(self._cuts, cut))}

    def _describe(self, levels: Sequence[Any]) -> None:
        self._set_levels(levels)
        self.domains = dict.fromkeys(["eta", *self._cuts], REAL)
        self.joint_domains = (Ordered(tuple(self._cuts), "cuts that increase"),)
        self.traits = self.traits._replace(intercepts=tuple(self._cuts))

    @property
    def _cuts(self) -> list[str]:
        return [f"cut[{k}]" for k in range(1, self.count)]

    @property
    def structure(self) -> object:
        return super().structure, self.link

    def __repr__(self) -> str:
        eta = self.given.get("eta")
        link = "" if self.link == "logit" else f", link={self.link!r}"
        return f"Ordinal(eta={eta.formula!r}{link})" if isinstance(eta, Linear) else "Ordinal()"

    def with_levels(self, levels: Sequence[Any], ordered: bool) -> Self:
        if not ordered:
            raise ModelError(f"Say which order {listing(levels)} come in, lowest first: th.Ordinal(levels=[...]).")
        if len(levels) < 2:
            raise DataError(f"The response has only the level {levels[0]!r}, so there is no cut to estimate.")
        other = self.with_given({"eta": 0} | self.given)
        other._describe(levels)
        eta = other.given["eta"]
        if isinstance(eta, Linear) and eta.link is not None:
            if eta.link not in _TAILS:
                raise ModelError(unknown("ordinal link", eta.link, _TAILS))
            other.link, other.given["eta"] = eta.link, Linear(eta.formula)
        return other

    def log_tails(self, y: Value, p: Params) -> Pair:
        return _TAILS[self.link](self.pick(y, [p[name] for name in self._cuts]) - p.eta)

    def log_density(self, y: Value, p: Params) -> Value:
        (cdf_below, sf_below), (cdf, sf) = self.log_tails(y - 1, p), self.log_tails(y, p)
        if self.link == "logit":
            cuts = [p[name] for name in self._cuts]
            middle = cdf + sf_below + self.pick(y - 1, [log1mexp(low - high) for low, high in pairwise(cuts)])
        else:
            outer, inner = where(cdf < sf_below, cdf, sf_below), where(cdf < sf_below, cdf_below, sf)
            middle = where(outer == -inf, -inf, outer + log1mexp(inner - outer))
        return where(y == 0, cdf, where(y == self.count - 1, sf_below, middle))

    def starts(self, sample: Sample) -> list[Start]:
        shares = [off_the_ends(sample.average(1.0 * (sample.y <= k)), sample.count) for k in range(self.count - 1)]
        scale = 1 if self.link == "logit" else 0.6
        cuts = [scale * np.log(share / (1 - share)) + 1e-7 * k for k, share in enumerate(shares)]
        return [{"eta": 0, **dict(zip(self._cuts, cuts))}]
