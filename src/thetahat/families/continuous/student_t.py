"""Student's t family."""

from math import inf, nan

import numpy as np

from thetahat.engine.incomplete import beta_tails, both_tails
from thetahat.engine.special import LOG_SQRT_2PI, log1p_square, log_rising_excess
from thetahat.families.description import Pair, Params, Start, Traits, same
from thetahat.families.family import Family
from thetahat.families.sample import Held, Sample
from thetahat.families.specification import LIMIT
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.types import Value


class StudentT(Family):
    """StudentT(loc, scale, df): (y - loc) / scale has Student's t distribution. df = inf is the normal."""

    domains = {"loc": REAL, "scale": POSITIVE, "df": POSITIVE}
    traits = Traits(
        limits={"df": (inf,)},
        position=("loc", same, same),
        multimodal=True,
        unbounded="as scale and df shrink to 0 with loc on an observation",
    )

    def log_density(self, y: Value, p: Params) -> Value:
        z = (y - p.loc) / p.scale
        constant = log_rising_excess(0.5 * p.df, 0.5) - LOG_SQRT_2PI - np.log(p.scale)
        return constant - 0.5 * (p.df + 1) * log1p_square(z * p.df**-0.5)

    def log_tails(self, y: Value, p: Params) -> Pair:
        z = (y - p.loc) / p.scale
        u, log_x = z * z / p.df, -log1p_square(z * p.df**-0.5)
        log_y = 2 * np.log(abs(z)) - np.log(p.df) + log_x
        outside = beta_tails(0.5 * p.df, 0.5, 1 / (1 + u), np.where(u < 1e300, u / (1 + u), 1), log_x, log_y)[0]
        # The incomplete beta function has an infinite slope at the centre, where the CDF is simply straight.
        centre = np.log1p(-2 * abs(z) * p.scale * np.exp(self.log_density(p.loc, p)))
        return both_tails(z < 0, np.where(u * (p.df + 1) < 1e-11, centre, outside) - np.log(2))

    def moments(self, p: Params) -> Pair:
        variance = np.where(p.df > 2, p.scale**2 / (1 - 2 / p.df), np.where(p.df > 1, inf, nan))
        return np.where(p.df > 1, p.loc, nan), variance

    def draw(self, rng: np.random.Generator, p: Params, size: tuple[int, ...]) -> Value:
        return p.loc + p.scale * rng.standard_t(p.df, size)

    def scipy_form(self, p: Params) -> tuple[str, dict[str, Value]] | None:
        return "t", {"df": np.where(p.df < LIMIT, p.df, inf)[()], "loc": p.loc, "scale": p.scale}

    def starts(self, sample: Sample) -> list[Start]:
        return [
            {"loc": sample.median, "scale": 1.3 * sample.half_iqr, "df": 4},
            {"loc": sample.mean, "scale": sample.sd, "df": Held(inf)},
            *({"loc": sample.quantile(q), "scale": 0.4 * sample.half_iqr, "df": 1} for q in (0.25, 0.5, 0.75)),
        ]
