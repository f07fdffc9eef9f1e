"""Series whose variance follows their recent shocks (Bollerslev, 1986; Glosten, Jagannathan and Runkle, 1993)."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from thetahat.dependence.series import RowLikelihood, Series, checked_orders, lag_names
from thetahat.engine.graph import symbol, where
from thetahat.families.continuous.normal import Normal
from thetahat.families.custom import UsersOwn
from thetahat.families.description import Params, Start, same
from thetahat.families.family import as_family
from thetahat.families.sample import Sample
from thetahat.families.specification import symbols_of
from thetahat.families.standardised import Standardised
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.errors import ModelError
from thetahat.spec.joint_domains import JointDomain, Parameterisation
from thetahat.spec.types import Value

# A grid of starts: the total of the betas, and the alphas' share of the rest.
MEMORIES, SHARES = (0.8, 0.1, 0.4, 0.65, 0.88, 0.94, 0.97, 0.99), (0.5, 0.15, 0.8, 0.95)


@dataclass(frozen=True)
class _Reactions(JointDomain):
    """alpha and gamma. Neither the reaction to a rise, alpha, nor that to a fall, alpha + gamma, is negative."""

    def parameterisation(self, held: Mapping[str, float], linear: bool) -> Parameterisation | None:
        alpha, gamma = self.names
        if linear or len(held) == 2:
            return None
        if held:
            name, least = (gamma, -held[alpha]) if alpha in held else (alpha, max(0.0, -held[gamma]))
            return Parameterisation(
                {name: POSITIVE}, lambda w: {name: least + w[name]}, lambda p: {name: p[name] - least}
            )
        return Parameterisation(
            {alpha: POSITIVE, gamma: POSITIVE},
            lambda w: {alpha: w[alpha], gamma: w[gamma] - w[alpha]},
            lambda p: {alpha: p[alpha], gamma: p[alpha] + p[gamma]},
        )


class GARCH(Series):
    """GARCH(p, q): y = mu + e, with e of variance h = omega + alpha[1] e[-1]**2 + ... + beta[1] h[-1] + ...

    p counts the alphas and q the betas. `errors` is the family of e / sqrt(h), which is rescaled to mean 0 and
    variance 1. If `asymmetric`, gamma[i] adds to alpha[i] where e[-i] is negative. Before the first row, e**2 and h
    are the mean of all the squared shocks; in a gap, e**2 is its expectation h. Half of either counts as a fall.
    """

    traits = Series.traits._replace(position=("mu", same, same), multimodal=True, often_on_boundary=True)
    gaps_are_exact = False

    def __init__(self, p: int = 1, q: int = 1, *, errors: Any = None, asymmetric: bool = False, **given: Any) -> None:
        self.orders = p, q = checked_orders("GARCH", p, q)
        if not p:
            raise ModelError("GARCH needs p of at least 1: without past shocks the variance never moves.")
        if not isinstance(asymmetric, (bool, np.bool_)):
            raise ModelError(f"asymmetric must be True or False, not {asymmetric!r:.40}.")
        self.alpha, self.gamma, self.beta = map(lag_names, ("alpha", "gamma", "beta"), (p, p * int(asymmetric), q))
        errors = Normal() if errors is None else as_family(errors)
        self.errors = None if isinstance(errors, Normal) and not errors.given else Standardised(errors)
        self.row_family, self._shapes = self.errors or Normal(), self.errors.shapes if self.errors else {}
        lags = {name: REAL if name in self.gamma else POSITIVE for name in self._weights}
        self.domains = {"mu": REAL, "omega": POSITIVE} | lags | self._shapes
        self.joint_domains = tuple(map(_Reactions, zip(self.alpha, self.gamma)))
        limits = dict.fromkeys(self.alpha + self.beta, (0.0,))
        self.traits = self.traits._replace(limits={**limits, **self.row_family.traits.limits})
        self.gaps_keep_moments = not (self.gamma and self.errors)  # unless skewed, falls hold half the variance
        super().__init__(**(self.row_family.given | given))

    @property
    def _weights(self) -> tuple[str, ...]:
        return self.alpha + self.gamma + self.beta

    @property
    def settings(self) -> list[str]:
        errors = [f"errors={self.errors.base.name}()"] if self.errors else []
        return [*map(str, self.orders), *errors, *["asymmetric=True"] * bool(self.gamma)]

    @property
    def structure(self) -> object:
        return super().structure, self.row_family.structure

    def traced(self) -> Self:
        other = copy.copy(super().traced())
        if self.errors:
            other.row_family = other.errors = self.errors.traced()
            # A user's density may be smooth despite an `abs`.
            matters = "mu" not in self.given and not isinstance(self.errors.base, UsersOwn)
            if matters and other.errors.boundaries(symbol("y"), symbols_of(other.errors)).nonsmooth:
                raise ModelError(
                    f"The density of {self.errors.base.name} is not smooth, so GARCH cannot estimate the mean with it. "
                    "Give mu=0, or use th.StudentT() or th.Logistic()."
                )
        return other

    def average(self, y: Value, p: Params) -> Value:
        return (y - p.mu) ** 2

    def initial(self, p: Params) -> Sequence[Value]:
        return [symbol("average") * (0.5 if name in self.gamma else 1) for name in self._weights]

    def _variance(self, state: Sequence[Value], p: Params) -> Value:
        return p.omega + sum(p[name] * past for name, past in zip(self._weights, state))

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        return Params(mu=p.mu, sigma=np.sqrt(self._variance(state, p)), **{name: p[name] for name in self._shapes})

    def stationary(self, p: Params) -> Params:
        return Params(self.conditional((), p), sigma=np.nan)  # only the mean has a closed form

    def term(self, state: Sequence[Value], y: Value, p: Params, loglik_under: RowLikelihood) -> Value:
        term = super().term(state, y, p, loglik_under)
        for alpha, gamma in zip(self.alpha, self.gamma):
            term = where(p[alpha] + p[gamma] > -1e-12, term, -np.inf)
        return term

    def advance(self, state: Sequence[Value], y: Value, p: Params, loglik_under: RowLikelihood) -> Sequence[Value]:
        variance, square, past = self._variance(state, p), (y - p.mu) ** 2, dict(zip(self._weights, state))
        shock, fall = (
            where(symbol("observed"), *own) for own in ((square, variance), (square * (y < p.mu), variance / 2))
        )
        lines = (self.alpha, shock), (self.gamma, fall), (self.beta, variance)
        return [value for names, latest in lines for value in [latest, *map(past.get, names)][: len(names)]]

    def starts(self, sample: Sample) -> list[Start]:
        shapes = self.errors.starts(sample) if self.errors else [{}]
        variance = sample.sd**2

        def start(beta: float, share: float, shape: Start = shapes[0]) -> Start:
            """The alphas take a share of what the betas leave, and omega keeps the variance."""
            beta *= bool(self.beta)
            return (
                {"mu": sample.mean, "omega": variance * (1 - beta) * (1 - share), **shape}
                | dict.fromkeys(self.alpha, share * (1 - beta) / len(self.alpha))
                | dict.fromkeys(self.gamma, 0.0)
                | dict.fromkeys(self.beta, beta / max(len(self.beta), 1))
            )

        return [start(*own) for own in product(MEMORIES, SHARES)] + [start(0.8, 0.5, own) for own in shapes[1:]]
