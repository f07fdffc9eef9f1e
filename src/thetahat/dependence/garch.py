"""Series whose variance follows their recent shocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.dependence.arma import checked_orders
from thetahat.dependence.series import Judge, Lagged
from thetahat.engine.graph import symbol, where
from thetahat.families.description import Params, Start, same
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.errors import ModelError
from thetahat.spec.types import Value


class GARCH(Lagged):
    """GARCH(p, q): y = mu + e, with e normal and of variance h = omega + alpha[1] e[-1]**2 + ... + beta[1] h[-1] + ...

    p counts the alphas and q the betas. Before the first row, e**2 and h are the mean of all the squared shocks; in
    a gap, e**2 is its expectation h.
    """

    traits = Lagged.traits._replace(position=("mu", same, same), multimodal=True, often_on_boundary=True)

    def __init__(self, p: int = 1, q: int = 1, **given: Any) -> None:
        self.orders = checked_orders("GARCH", p, q)
        if not p:
            raise ModelError("GARCH needs p of at least 1: without past shocks the variance never moves.")
        self._alpha, self._beta = (
            [f"{kind}[{lag}]" for lag in range(1, order + 1)] for kind, order in zip(("alpha", "beta"), self.orders)
        )
        self.domains = {"mu": REAL, "omega": POSITIVE} | dict.fromkeys(self._alpha + self._beta, POSITIVE)
        self.traits = self.traits._replace(limits=dict.fromkeys(self._alpha + self._beta, (0,)))
        super().__init__(**given)

    def average(self, y: Value, p: Params) -> Value:
        return (y - p.mu) ** 2

    def initial(self, p: Params) -> Sequence[Value]:
        return [symbol("average")] * sum(self.orders)

    def _variance(self, state: Sequence[Value], p: Params) -> Value:
        return p.omega + sum(p[name] * past for name, past in zip(self._alpha + self._beta, state))

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        return Params(mu=p.mu, sigma=np.sqrt(self._variance(state, p)))

    def stationary(self, p: Params) -> Params:
        return Params(mu=p.mu, sigma=np.nan)  # only the mean has a closed form

    def advance(self, state: Sequence[Value], y: Value, p: Params, judge: Judge) -> Sequence[Value]:
        variance, (shocks, variances) = self._variance(state, p), (state[: self.orders[0]], state[self.orders[0] :])
        return [
            where(symbol("observed"), (y - p.mu) ** 2, variance),
            *shocks[:-1],
            *[variance, *variances][: len(variances)],
        ]

    def starts(self, sample: Sample) -> list[Start]:
        # With no clustering, the best may be a variance that only drifts from its first value.
        drifting = [(0.01 / sample.count, 1 - 0.5 / sample.count)] * bool(self._beta)
        return [
            {"mu": sample.mean, "omega": sample.sd**2 * (1 - alpha - beta * bool(self._beta))}
            | dict.fromkeys(self._alpha, alpha / len(self._alpha))
            | dict.fromkeys(self._beta, beta / max(len(self._beta), 1))
            for alpha, beta in ((0.1, 0.8), (0.03, 0.96), (0.3, 0.3), (0.05, 0.05), *drifting)
        ]
