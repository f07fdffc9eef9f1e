"""A random walk seen through noise."""

from collections.abc import Sequence

import numpy as np

from thetahat.dependence.series import Judge, Series
from thetahat.engine.graph import symbol, where
from thetahat.families.description import Params, Start
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE
from thetahat.spec.errors import ModelError
from thetahat.spec.parameters import Linear
from thetahat.spec.types import Value


class LocalLevel(Series):
    """LocalLevel(sigma_obs, sigma_level): y is a level plus noise, and the level takes a normal step at each row.

    Nothing is assumed about the first level, so the likelihood is that of the other rows given the first.
    """

    domains = {"sigma_obs": POSITIVE, "sigma_level": POSITIVE}
    traits = Series.traits._replace(limits={"sigma_obs": (0,), "sigma_level": (0,)}, multimodal=True)
    conditions_on_first = True

    def with_formula(self, formula: Linear) -> "LocalLevel":
        raise ModelError("LocalLevel takes no formula. For a regression with correlated errors use th.ARMA.")

    def initial(self, p: Params) -> Sequence[Value]:
        return 0, 0, 0  # the level, its variance, and whether a row has been seen

    def conditional(self, state: Sequence[Value], p: Params) -> Params:
        level, variance, started = state
        return Params(mu=where(started, level, np.nan), sigma=np.sqrt(variance + p.sigma_obs**2))

    def term(self, state: Sequence[Value], y: Value, p: Params, judge: Judge) -> Value:
        return where(state[2], super().term(state, y, p, judge), 0)

    def advance(self, state: Sequence[Value], y: Value, p: Params, judge: Judge) -> Sequence[Value]:
        (level, variance, started), observed, noise = state, symbol("observed"), p.sigma_obs**2
        gain = observed * where(started, variance / (variance + noise), 1)
        settled = where(observed, gain * noise, variance)
        return level + gain * (y - level), settled + p.sigma_level**2, (started != 0) | (observed != 0)

    def starts(self, sample: Sample) -> list[Start]:
        steps = np.sqrt(np.mean(np.diff(sample.y) ** 2)) if len(sample.y) > 1 else sample.sd
        return [
            {"sigma_obs": steps * np.sqrt((1 - share) / 2), "sigma_level": steps * np.sqrt(share)}
            for share in (0.3, 0.003, 0.9)
        ]
