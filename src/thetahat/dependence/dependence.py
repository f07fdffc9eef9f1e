"""What the models of dependent rows share. None has a density of its own for one row."""

from thetahat.families.specification import Specification
from thetahat.spec.errors import ModelError

_OF_A_DISTRIBUTION = ("logpdf", "pdf", "cdf", "sf", "logcdf", "logsf", "ppf", "mean", "var", "rvs", "to_scipy")


class Dependence(Specification):
    def __getattr__(self, name: str) -> object:
        if name in _OF_A_DISTRIBUTION:
            raise ModelError(
                f"{self.name} is a model of all its rows together, not a distribution of one value. Use fit.simulate()."
            )
        raise AttributeError(name)
