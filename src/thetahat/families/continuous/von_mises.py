"""The von Mises family, for angles."""

from math import pi

import numpy as np

from thetahat.engine.graph import hold
from thetahat.engine.incomplete import both_tails
from thetahat.engine.quadrature import gauss_rule
from thetahat.engine.routine import routine
from thetahat.engine.special import log_i0e
from thetahat.families.description import Pair, Params, Start, Traits
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


def _unscaled(angle: Value, kappa: Value) -> Value:
    return -2 * kappa * np.sin(0.5 * angle) ** 2


def _log_total(kappa: Value) -> Value:
    return np.log(2 * pi) + log_i0e(kappa)


@routine()
def _log_arc(angle: Value, kappa: Value) -> Value:
    """The unscaled density's integral from an angle on to pi, relative to its value there."""
    # The integral may stop where the density has fallen by exp(-38). `reach` is the sine of half that arc.
    near, rest, fall = np.sin(0.5 * angle), np.cos(0.5 * angle), 19 / kappa
    reach = fall / (np.sqrt(near**2 + fall) * rest + near * np.sqrt(rest**2 - fall))
    short = hold(2 * reach * (1 + 0.571 * reach**2))
    width = np.where(short < pi - angle, short, pi - angle)
    halves = [(0.5 * node * width, weight) for node, weight in gauss_rule(36)]
    return np.log(
        width * sum(weight * np.exp(-2 * kappa * (np.sin(half) * np.sin(angle + half))) for half, weight in halves)
    )


class VonMises(Family):
    """VonMises(mu, kappa): angles in radians around the direction mu. The CDF runs from mu - pi to mu + pi."""

    domains = {"mu": REAL, "kappa": POSITIVE}
    traits = Traits(sufficient={"cos(y)": np.cos, "sin(y)": np.sin}, limits={"kappa": (0,)}, periodic=True)

    @property
    def structure(self) -> object:
        return type(self), self.traits.periodic

    def support(self, p: Params) -> Pair:
        return p.mu - pi, p.mu + pi

    def log_density(self, y: Value, p: Params) -> Value:
        return _unscaled(y - p.mu, p.kappa) - _log_total(p.kappa)

    def log_tails(self, y: Value, p: Params) -> Pair:
        angle = abs(y - p.mu)
        tail = self.log_density(y, p) + _log_arc(angle, p.kappa)
        return both_tails(y < p.mu, tail)

    def moments(self, p: Params) -> Pair:
        return p.mu, super().moments(p)[1]

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return p.mu + rng.vonmises(0, p.kappa, size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "vonmises", {"kappa": p.kappa, "loc": p.mu}

    def starts(self, sample: Sample) -> list[Start]:
        mu = sample.given("mu", np.arctan2(sample.average(np.sin(sample.y)), sample.average(np.cos(sample.y))))
        shortfall = sample.average(2 * np.sin(0.5 * (sample.y - sample.by_row(mu))) ** 2)
        length = np.maximum(1 - shortfall, 1e-3)
        return [{"mu": mu, "kappa": length * (2 - length**2) / (shortfall * (1 + length))}]
