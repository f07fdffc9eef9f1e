"""The Cauchy family."""

from math import nan, pi

import numpy as np

from thetahat.engine.incomplete import both_tails
from thetahat.engine.special import log1p_square
from thetahat.families.description import Pair, Params, Start, Traits, same
from thetahat.families.family import Family
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


class Cauchy(Family):
    """Cauchy(loc, scale): the median, and half the distance between the quartiles."""

    domains = {"loc": REAL, "scale": POSITIVE}
    traits = Traits(position=("loc", same, same), multimodal=True)

    def log_density(self, y: Value, p: Params) -> Value:
        return -log1p_square((y - p.loc) / p.scale) - (np.log(p.scale) + np.log(pi))

    def log_tails(self, y: Value, p: Params) -> Pair:
        z = (y - p.loc) / p.scale
        return both_tails(z < 0, np.log(np.arctan2(1, abs(z)) / pi))

    def inverse(self, log_cdf: Value, log_sf: Value, p: Params) -> Value:
        lower = log_cdf < log_sf
        tail = np.exp(np.where(lower, log_cdf, log_sf))
        return p.loc + p.scale * np.where(lower, -1, 1) * np.sin(pi * (0.5 - tail)) / np.sin(pi * tail)

    def moments(self, p: Params) -> Pair:
        return nan, nan

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "cauchy", {"loc": p.loc, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        # With both parameters free there is one peak; with the scale known, every clump of data has its own.
        shares = np.linspace(0.02, 0.98, 33) if "scale" in sample.known else ()
        return [{"loc": sample.quantile(share), "scale": sample.half_iqr} for share in (0.5, *shares)]
