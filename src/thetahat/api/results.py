"""What a fit's methods return: estimates of functions, bootstraps and checks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from thetahat.api.deferred import bias, bootstrap, checking, intervals, summary, targets
from thetahat.estimation.fitted import Fitted
from thetahat.spec.entries import entry_names, shapes_of
from thetahat.spec.errors import unknown
from thetahat.spec.types import Floats
from thetahat.views.numbers import digits_for, number

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.inference.targets import Targets


class Immutable:
    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} cannot be changed.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} cannot be changed.")


class Named(dict[str, float]):
    """Numbers by parameter name, in order and read-only."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("The results of a fit cannot be changed. dict(...) makes a copy that can.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __missing__(self, name: str) -> Any:
        """`w` gives the whole array whose entries are `w[1]`, `w[2]`, ..., or `w[1,1]`, ..."""
        if not (shape := shapes_of(key for key in self if key.startswith(f"{name}[")).get(name)):
            raise KeyError(unknown("parameter", name, self))
        return np.reshape([self[entry] for entry in entry_names(name, shape)], shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Named, (dict(self),)


def named(names: Iterable[str], values: Floats) -> Named:
    return Named(zip(names, values.tolist()))


def frame(columns: Mapping[Any, Any], index: Any = None) -> pd.DataFrame:
    import pandas as pd  # slow to load, and a plain fit does without it

    return pd.DataFrame(dict(columns), index=index)


def side_by_side(tables: Mapping[Any, Mapping[str, Any]], index: Any) -> pd.DataFrame:
    """One table, or several under their labels."""
    if len(tables) == 1:
        return frame(next(iter(tables.values())), index)
    return frame({(label, name): values for label, own in tables.items() for name, values in own.items()}, index)


def interval_table(names: Sequence[str], lower: Floats, upper: Floats, methods: Sequence[str]) -> pd.DataFrame:
    return frame({"lower": lower, "upper": upper, "method": list(methods)}, list(names))


def _one_or_many(values: Floats) -> Any:
    return float(values[0]) if len(values) == 1 else values


class Estimate(Immutable):
    """A function of the parameters, with its uncertainty. For several rows, each number is an array."""

    _fitted: Fitted
    _targets: Targets
    _corrected: Floats | None

    def __init__(self, fitted: Fitted, targets: Targets, corrected: Floats | None = None) -> None:
        vars(self).update(_fitted=fitted, _targets=targets, _corrected=corrected)

    @property
    def value(self) -> Any:
        """The function at the estimates."""
        return _one_or_many(
            targets.reported(self._fitted, self._targets)[0] if self._corrected is None else self._corrected.copy()
        )

    @property
    def se(self) -> Any:
        """The standard error, by the delta method."""
        return _one_or_many(targets.reported(self._fitted, self._targets)[1])

    def conf_int(self, level: float = 0.95, method: str = "auto", side: str = "both") -> tuple[Any, Any]:
        """(lower, upper), with the methods and sides of `Fit.conf_int`."""
        lower, upper, _ = intervals.intervals(self._fitted, self._targets, level, method, side)
        return _one_or_many(lower), _one_or_many(upper)

    def bias_corrected(self, *, seed: int | None = 0) -> Estimate:
        """The same estimate less its bias."""
        corrected = bias.corrected_values(self._fitted, self._targets, seed)
        return Estimate(replace(self._fitted, corrected=None), self._targets, corrected.values)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        pairs = list(zip(np.ravel(self.value), np.ravel(self.se)))
        shown = [
            f"{number(value, digits_for(value, error))} (std. error {number(error, 3)})" for value, error in pairs[:6]
        ]
        return f"<Estimate of {self._targets.labels[0]}: {', '.join(shown + ['...'] * (len(pairs) > 6))}>"


class Bootstrap(Immutable):
    """The estimates from refitting many data sets. `failed` counts those that had none, by reason."""

    _fitted: Fitted
    _targets: Targets
    _replicates: bootstrap.Replicates

    def __init__(self, fitted: Fitted, targets: Targets, replicates: bootstrap.Replicates) -> None:
        vars(self).update(_fitted=fitted, _targets=targets, _replicates=replicates)

    @property
    def method(self) -> str:
        """How the data sets were made: parametric, rows or clusters."""
        return self._replicates.scheme

    @property
    def failed(self) -> dict[str, int]:
        """The data sets that had no estimate, by reason."""
        return dict(self._replicates.failed)

    @property
    def estimates(self) -> pd.DataFrame:
        """One row for each data set that has an estimate."""
        return frame(dict(zip(self._targets.labels, self._replicates.values.T)))

    @property
    def se(self) -> Named:
        """The standard deviation of each parameter's estimates."""
        with np.errstate(invalid="ignore"):
            return named(self._targets.labels, self._replicates.values.std(axis=0, ddof=1))

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Bias-corrected and accelerated percentile intervals."""
        ends = bootstrap.percentiles(self._fitted, self._targets, self._replicates, intervals.tail_area(level))
        return interval_table(self._targets.labels, *ends, ["bootstrap"] * len(self._targets))

    def __repr__(self) -> str:
        failed = f"; {sum(self.failed.values()):,} more had no estimate: {self.failed}" * bool(self.failed)
        return f"<Bootstrap ({self.method}) of {len(self._replicates.values):,} refits{failed}>"


class Check(Immutable):
    """Whether a model fits. `pvalue` allows for there being several tests, and `passed` is whether it exceeds 0.05."""

    _checked: checking.Checked

    def __init__(self, checked: checking.Checked) -> None:
        vars(self).update(_checked=checked)

    @property
    def pvalue(self) -> float:
        """The overall p-value."""
        return self._checked.pvalue

    @property
    def passed(self) -> bool:
        """Whether nothing was found against the model at the 5% level."""
        return self.pvalue > checking.LEVEL

    @property
    def verdict(self) -> str:
        """The result in plain words."""
        return summary.verdict(self._checked)

    @property
    def failed(self) -> dict[str, int]:
        """The simulated data sets that had no estimate, by reason."""
        return dict(self._checked.failed)

    @property
    def table(self) -> pd.DataFrame:
        """Each test's statistic and p-value."""
        return frame({"statistic": self._checked.statistics, "pvalue": self._checked.pvalues})

    def __repr__(self) -> str:
        return str(summary.check_summary(self._checked))

    def _repr_html_(self) -> str:
        return summary.check_summary(self._checked).to_html()
