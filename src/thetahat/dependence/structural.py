"""A level, a slope and a seasonal pattern that each wander, seen through noise (Harvey, 1989)."""

from numbers import Integral
from typing import Any

import numpy as np

from thetahat.dependence.gaussian_series import Equation, GaussianSeries, Polynomial, times
from thetahat.families.description import Params, Start
from thetahat.families.sample import Sample
from thetahat.spec.domains import POSITIVE
from thetahat.spec.errors import ModelError


class Structural(GaussianSeries):
    """Structural(slope=, season=): y is a level, plus a seasonal effect, plus noise of deviation sigma_obs.

    At each row the level moves by the slope and a step of deviation sigma_level, and the slope by one of sigma_slope.
    The effects of any `season` rows in a row add up to a shock of deviation sigma_season. Nothing is assumed about
    where they begin, so the likelihood is that of the other rows given the first few.
    """

    def __init__(self, *, slope: bool = False, season: int | None = None, **given: Any) -> None:
        if not isinstance(slope, (bool, np.bool_)):
            raise ModelError(f"slope must be True or False, not {slope!r:.40}.")
        if season is not None and not (isinstance(season, Integral) and season >= 2):
            raise ModelError(f"season must be a whole number of rows from 2, not {season!r:.40}.")
        self.slope, self.season = bool(slope), int(season or 1)
        names = ["sigma_obs", "sigma_level", *["sigma_slope"] * self.slope, *["sigma_season"] * (self.season > 1)]
        self.domains = dict.fromkeys(names, POSITIVE)
        self.traits = self.traits._replace(
            limits=dict.fromkeys(names, (0,)), multimodal=True, often_on_boundary=len(names) > 2
        )
        self._differenced_at([self.season, *[1] * self.slope])
        super().__init__(**given)

    @property
    def settings(self) -> list[str]:
        return ["slope=True"] * self.slope + [f"season={self.season}"] * (self.season > 1)

    def _polynomials(self) -> dict[str, Polynomial]:
        """What each shock adds to the differenced series."""
        lag, step, total = {1: 1}, {0: 1, 1: -1}, dict.fromkeys(range(self.season), 1)
        found = {"sigma_level": times(lag, total, *[step] * self.slope), "sigma_slope": times(lag, lag, total)}
        found["sigma_season"] = times(lag, step, *[step] * self.slope)
        return {name: own for name, own in found.items() if name in self.domains}

    def equation(self, p: Params) -> Equation:
        return Equation({0: 1}, [(p[name] ** 2, own) for name, own in self._polynomials().items()], p.sigma_obs**2)

    def starts(self, sample: Sample) -> list[Start]:
        """The shocks share the variance of the differenced series: the noise takes most, or each other in turn."""
        polynomials = {"sigma_obs": self.difference, **self._polynomials()}
        sizes = np.array([sum(term**2 for term in own.values()) for own in polynomials.values()])
        count = len(polynomials)
        typical = np.array([{"sigma_obs": 1, "sigma_slope": 0.01}.get(name, 0.3) for name in polynomials])
        shares = [typical, typical**5, *(typical**3 / 10 + np.eye(count)[1:])]
        if self.slope:  # the level and the slope compete for the same slow changes
            shares += [typical * np.where(np.arange(count) == index, 1e-4, 1) for index in (1, 2)]
        return [dict(zip(polynomials, np.sqrt(np.mean(sample.y**2) * own / own.sum() / sizes))) for own in shares]


class LocalLevel(Structural):
    """LocalLevel(sigma_obs, sigma_level): y is a level plus noise, and the level takes a normal step at each row.

    Nothing is assumed about the first level, so the likelihood is that of the other rows given the first.
    """

    def __init__(self, *positional: Any, **given: Any) -> None:
        super().__init__()
        self._give(positional, given)
