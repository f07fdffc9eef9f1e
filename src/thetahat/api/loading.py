"""`th.load`, and the fit that it gives."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from thetahat.api.deferred import loaded, summary
from thetahat.api.fit import Fit
from thetahat.api.results import interval_table
from thetahat.families.family import Family
from thetahat.model.simulation import MAX_SIMULATED_ROWS
from thetahat.spec.errors import DataError, ModelError, needs_rows
from thetahat.views.numbers import strict

if TYPE_CHECKING:
    import pandas as pd

# Any other member of `Fit` refuses, so that a new one is never answered from rows that are not there.
_WITHOUT_ROWS = """params se cov loglik aic aicc bic edf nobs status at_boundary penalty penalised_loglik summary derive
    quantile forecast group_effects memberships states ratios save survival hazard""".split()


def load(source: str | os.PathLike[str] | Mapping[str, Any]) -> Fit:
    """Opens what `fit.save`, `fit.to_dict` or the command's `--json` wrote, from a path or a dict.

    The fit has its estimates, covariance and Wald intervals. One from `fit.save` also predicts and simulates new rows.
    No code in the file is run.
    """
    if isinstance(source, Mapping):
        return LoadedFit(loaded.loaded(strict(source), "The dict"))
    if not isinstance(source, (str, os.PathLike)):
        raise ModelError(f"th.load takes a path or a dict, not {type(source).__name__}.")
    import json  # a plain fit does without it

    try:
        document = json.loads(Path(source).expanduser().read_bytes(), parse_constant=lambda text: strict(float(text)))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{source} is damaged, or is not a saved fit: it is not JSON ({error}).") from None
    return LoadedFit(loaded.loaded(document, str(source)))


class LoadedFit(Fit):
    """A fit that has no rows."""

    _fitted: loaded.Loaded

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self._fitted.document,)

    def to_dict(self) -> dict[str, Any]:
        fitted = self._fitted
        if fitted.document["format"] == 1:
            return copy.deepcopy(dict(fitted.document))
        return summary.stored(fitted, fitted.has_covariance)

    def conf_int(self, level: float = 0.95, method: str = "auto", side: str = "both") -> pd.DataFrame:
        """Wald's, unless the file holds the intervals that are asked for, as the command's JSON does."""
        document, names = self._fitted.document, self._fitted.names
        if (level, method, side) != (document.get("level"), "auto", "both") or "intervals" not in document:
            return super().conf_int(level, method, side)
        lower, upper, methods = (
            [document["intervals"][name][key] for name in names] for key in ("lower", "upper", "method")
        )
        return interval_table(names, np.array(lower, float), np.array(upper, float), methods)

    def predict(self, at: Any = None, *args: Any, **options: Any) -> Any:
        if at is None:
            raise needs_rows("A prediction without at=")
        return super().predict(at, *args, **options)

    def distribution(self, at: Any = None) -> Family:
        model = self._fitted.only("A distribution")[0]
        if at is None and (model.binding.columns or model.sampling.dependence):
            raise needs_rows("A distribution without at=")
        return super().distribution(at)

    def simulate(self, at: Any = None, *, reps: int | None = None, seed: int | None = None) -> Any:
        """Without `at`, as many rows as the fit had, if the model uses no columns."""
        fitted = self._fitted
        if at is None:
            if fitted.only("Simulation")[0].binding.columns or fitted.nobs > MAX_SIMULATED_ROWS:
                raise needs_rows("Simulation without at=")
            at = {"row": np.zeros(fitted.nobs)}
        return Fit(fitted.on(at)).simulate(reps=reps, seed=seed)


def _refusing(name: str, member: Callable[..., Any]) -> Callable[..., NoReturn]:
    @wraps(member)
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise needs_rows(f"fit.{name}")

    return refuse


for _name in {name for name in dir(Fit) if not name.startswith("_")} - {*_WITHOUT_ROWS, *vars(LoadedFit)}:
    _member = getattr(Fit, _name)
    setattr(
        LoadedFit, _name, _refusing(_name, _member) if callable(_member) else property(_refusing(_name, _member.fget))
    )
