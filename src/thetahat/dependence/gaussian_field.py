"""Measurements at places, whose correlation falls with distance."""

from collections.abc import Sequence
from math import gamma
from numbers import Real
from typing import Any

import numpy as np

from thetahat.dependence.dependence import Dependence
from thetahat.families.continuous.normal import Normal
from thetahat.families.description import Start, Traits, same
from thetahat.families.sample import Sample
from thetahat.families.specification import shown
from thetahat.spec.domains import POSITIVE, REAL
from thetahat.spec.errors import ModelError, unknown
from thetahat.spec.types import Floats

KERNELS = ("exponential", "matern", "gaussian")
MAX_PLACES = 5000


class GaussianField(Dependence):
    """GaussianField(mu, coords=[...]): jointly normal, with covariance sigma_field**2 * kernel(distance / range).

    The kernels are exp(-d), exp(-d**2), and Matern's with smoothness `nu`, in sqrt(2 nu) d. With `nugget`, each row
    also has independent noise of deviation sigma_nugget.
    """

    domains = {"mu": REAL, "sigma_field": POSITIVE, "range": POSITIVE, "sigma_nugget": POSITIVE}
    row_family = Normal()
    traits = Traits(
        censorable=False,
        limits={"sigma_nugget": (0,)},
        dependence="the correlation between nearby places",
        position=("mu", same, same),
        multimodal=True,
        often_on_boundary=True,
    )

    def __init__(
        self,
        *positional: Any,
        coords: str | Sequence[str],
        kernel: str = "exponential",
        nugget: bool = True,
        nu: float = 1.5,
        **given: Any,
    ) -> None:
        self.traits = self.traits._replace(columns=(coords,) if isinstance(coords, str) else tuple(coords))
        self.kernel, self.nu = str(kernel).lower().replace("é", "e"), nu
        if self.kernel not in KERNELS:
            raise ModelError(unknown("kernel", kernel, KERNELS))
        if not (isinstance(nu, Real) and 0 < nu <= 20) or not all(
            isinstance(name, str) for name in self.traits.columns or [0]
        ):
            raise ModelError("coords must be column names, and nu a number above 0 and at most 20.")
        super().__init__(*positional, **({} if nugget else {"sigma_nugget": 0}) | given)

    def __repr__(self) -> str:
        given = "".join(f"{name}={shown(value)}, " for name, value in self.given.items())
        smoothness = f", nu={self.nu:g}" * (self.kernel == "matern")
        return f"GaussianField({given}coords={list(self.traits.columns)}, kernel={self.kernel!r}{smoothness})"

    def correlation(self, scaled: Floats) -> tuple[Floats, Floats]:
        """The correlation at distances divided by the range, and its slope in the logarithm of the range."""
        if self.kernel == "gaussian":
            return (value := np.exp(-scaled * scaled)), 2 * scaled * scaled * value
        nu = self.nu if self.kernel == "matern" else 0.5
        x = np.sqrt(2 * nu) * scaled
        if nu in (0.5, 1.5, 2.5):
            decay = np.exp(-x)
            if nu == 0.5:
                return decay, x * decay
            if nu == 1.5:
                return (1 + x) * decay, x * x * decay
            return (1 + x + x * x / 3) * decay, x * x * (1 + x) / 3 * decay
        from scipy.special import kv

        x = np.clip(x, 1e-12, 700)
        front = 2 ** (1 - nu) / gamma(nu) * x**nu
        return np.minimum(front * kv(nu, x), 1), front * x * kv(nu - 1, x)

    def starts(self, sample: Sample) -> list[Start]:
        extent = sample.known["extent"]
        return [
            {
                "mu": sample.mean,
                "sigma_field": 0.85 * sample.sd,
                "range": share * extent,
                "sigma_nugget": 0.5 * sample.sd,
            }
            for share in (0.1, 0.02, 0.4)[: 3 if len(sample.y) <= 1000 else 1]
        ]
