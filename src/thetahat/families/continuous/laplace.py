"""The Laplace family."""

import numpy as np

from thetahat.families.description import Boundaries, Pair, Params, Start, Traits, same
from thetahat.families.family import Family
from thetahat.families.sample import Held, Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


class Laplace(Family):
    """Laplace(loc, scale): the median, and the mean distance from it."""

    domains = {"loc": REAL, "scale": POSITIVE}
    traits = Traits(position=("loc", same, same))

    def log_density(self, y: Value, p: Params) -> Value:
        return -abs(y - p.loc) / p.scale - (np.log(p.scale) + np.log(2))

    def boundaries(self, y: Value, p: Params) -> Boundaries:
        return super().boundaries(y, p)._replace(nonsmooth=[y - p.loc])

    def log_tails(self, y: Value, p: Params) -> Pair:
        z = (y - p.loc) / p.scale
        near = np.where(z < 0, z, -z) - np.log(2)
        far = np.log1p(-np.exp(near))
        return np.where(z < 0, near, far), np.where(z < 0, far, near)

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        return p.loc + p.scale * np.where(log_cdf < log_sf, log_cdf + np.log(2), -log_sf - np.log(2))

    def moments(self, p: Params) -> Pair:
        return p.loc, 2 * p.scale**2

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "laplace", {"loc": p.loc, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        loc = sample.given("loc", sample.median)
        return [{"loc": Held(loc), "scale": sample.average(abs(sample.y - sample.by_row(loc)))}]
