"""A fitted model applied to responses that it has not seen."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.likelihood.assembly import single
from thetahat.likelihood.bound import Bound
from thetahat.model.binding import Binding, bind, check_response
from thetahat.spec.censoring import censored
from thetahat.spec.errors import DataError, ModelError, needs_rows
from thetahat.spec.inputs import CENSORING
from thetahat.spec.types import Floats
from thetahat.tables.table import as_table


def on_rows(fitted: Fitted, at: Any, y: Any, purpose: str) -> tuple[Bound, Floats]:
    """The likelihood of the fit's own rows or of new ones, and the estimates in its coordinates."""
    model, into = fitted.only(purpose)
    if at is None and y is None:
        if model.binding.blank:
            raise needs_rows(f"{purpose} without at=")
        return model, into(fitted.point)
    if y is None and not (
        hasattr(at, "columns") or isinstance(at, dict) or getattr(getattr(at, "dtype", None), "names", None)
    ):
        at, y = None, at
    if isinstance(at, dict):  # one value stands for every row
        rows = max((len(values) for values in at.values() if np.ndim(values)), default=np.size(y))
        at = {name: values if np.ndim(values) else [values] * rows for name, values in at.items()}
    table = as_table(at)
    binding = bind(
        model.binding.model, _response(model.binding) if y is None else [y] if isinstance(y, (int, float)) else y, table
    )
    check_response(binding)
    new = single(binding, natural=True)
    values = dict(zip(model.space.names, model.space.parameters(into(fitted.point)[None])[0][0]))
    point = new.space.point(np.array([values[name] for name in new.space.names]))
    if not new.values(point[None])[0] > -np.inf:
        raise DataError("Some of the new values are impossible under the fit.")
    return new, point


def _response(binding: Binding) -> Any:
    """The response of the fit, as it is found in another table."""
    response = binding.response
    names = [column.name for key, column in response.columns.items() if key.startswith("y")]
    if response.by_event and len(response.used) == 2:
        return censored(response.used[0], event=response.used[1])
    if CENSORING in response.columns or response.from_all_rows:
        raise ModelError("Give the response of the new rows with y=, as values or as th.censored(...).")
    if response.used and list(response.used) != names:
        return " + ".join(names) + " ~ 1"
    return names if len(names) > 1 else names[0]
