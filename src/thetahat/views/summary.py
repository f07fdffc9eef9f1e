"""One fit, or several side by side, or a check, in words and a table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference import targets as target_of
from thetahat.inference.answers.formulas import baselines, regressions
from thetahat.inference.checking import LEVEL, Checked
from thetahat.inference.intervals import tabulate
from thetahat.inference.testing.comparable import why_incomparable
from thetahat.spec.errors import listing
from thetahat.spec.types import Ints
from thetahat.views.grid import Grid
from thetahat.views.numbers import digits_for, number, percent, pvalue, strict

if TYPE_CHECKING:
    import pandas as pd

_METHODS = {
    "rstar": "the profile likelihood interval, adjusted for small samples (r*)",
    "adjusted": "the profile likelihood interval, adjusted for the coefficients that were estimated (Cox and Reid)",
    "restricted": "the profile interval of the restricted likelihood (REML)",
}
_MOST_SHOWN = 100
_FEW = 30  # rows or events, below which a check has little power


def ends_of_note(fitted: Fitted) -> dict[str, float]:
    """The estimates on a boundary, but for those that only make a smooth straight, which is an ordinary result."""
    of_smooths = _of_smooths(fitted) if fitted.maximum.ends else set()
    return {name: value for name, value in fitted.maximum.ends.items() if name not in of_smooths}


def _of_smooths(fitted: Fitted) -> set[str]:
    return {name for each in regressions(fitted) for name in each.of_smooths}


def status_line(fitted: Fitted) -> str:
    if ends := ends_of_note(fitted):
        return f"Maximum on a boundary: {listing(f'{name} = {value:.8g}' for name, value in ends.items())}."
    if fitted.maximum.ends:
        return "Converged to a maximum at which a smooth has no curvature."
    return f"Converged to {'a non-differentiable' if fitted.maximum.kinked else 'an interior'} maximum."


def notes(fitted: Fitted) -> list[str]:
    """Whatever a reader must know to take the numbers the right way."""
    lines = fitted.notes
    if fitted.penalty:
        lines.append(
            f"Penalised ({fitted.penalty}). The log-likelihood above is plain; "
            f"with the penalty it is {fitted.maximum.value:.4f}."
        )
    if fitted.charged < fitted.objective.space.size:
        lines.append(f"AIC and BIC count {fitted.charged:.2f} effective parameters.")
    if fitted.robust:
        lines.append(f"Standard errors and intervals use the {fitted.robust.label} covariance.")
    elif fitted.maximum.kinked:
        lines.append("The likelihood has no Hessian at its maximum, so standard errors use expected information.")
    if fitted.corrected:
        lines.append(f"Estimates are corrected for bias ({fitted.corrected.label}).")
    if ends_of_note(fitted):
        lines.append("A parameter on a boundary has no standard error, and its interval may be one-sided.")
    return [*lines, *fitted.maximum.notes]


def _heading(fitted: Fitted) -> list[str]:
    response = listing(binding.response.name for binding in fitted.bindings)
    return [
        fitted.model + f" fitted to {response}" * bool(response) + f", {fitted.nobs:,} rows" * bool(fitted.nobs),
        status_line(fitted) if fitted.names else "Every parameter is given.",
        f"Log-likelihood {fitted.loglik:.4f}, AIC {fitted.aic:.2f}" + f", BIC {fitted.bic:.2f}" * bool(fitted.nobs),
    ]


def _of_parameters(fitted: Fitted, places: Ints, level: float, method: str) -> dict[str, Any]:
    names = [fitted.names[place] for place in places]
    if not fitted.has_covariance:
        return {"": names, "estimate": fitted.values[places]}
    tested = fitted.objective.space.coefficients[places] > 0
    return {"": names} | tabulate(fitted, target_of.parameters(fitted.objective, names), level, method, tested=tested)


class Summary(Grid):
    _columns: Callable[[], dict[str, Any]]

    def to_frame(self) -> pd.DataFrame:
        """The table as numbers, with every parameter."""
        import pandas as pd

        return pd.DataFrame(self._columns()).set_index("").rename_axis(None)


def summary(fitted: Fitted, level: float = 0.95, method: str = "auto") -> Summary:
    of_smooths = _of_smooths(fitted)  # a smooth has a line of its own, in place of its parameters
    shown = everything = np.flatnonzero([name not in of_smooths for name in fitted.names])
    if not fitted.has_covariance:
        shown = shown[:10]
    elif len(shown) > _MOST_SHOWN:
        shown = np.concatenate([shown[: _MOST_SHOWN // 2], shown[-_MOST_SHOWN // 10 :]])
    found, below = _of_parameters(fitted, shown, level, method), [*_links(fitted), *notes(fitted)]
    below += [f"{name} is {meaning}." for name, meaning in _METHODS.items() if name in found.get("method", ())]
    if (hidden := len(everything) - len(shown)) and fitted.has_covariance:
        below.append(f"{hidden:,} more parameters are not shown; params and conf_int() have them all.")
    elif hidden:
        below.append(f"The first {len(shown)} of {len(everything):,} parameters are shown.")
    made = Summary(cells_of(found, level) if len(shown) else [], _heading(fitted), below)
    made._columns = partial(_of_parameters, fitted, everything, level, method) if hidden else partial(dict, found)
    return made


def cells_of(columns: Mapping[str, Any], level: float) -> list[list[str]]:
    """A table of estimates or tests as text, each number to the digits that its uncertainty calls for."""
    titles = {"se": "std. error", "lower": f"{percent(level)} lower", "pvalue": "p-value"}
    cells = [[titles.get(name, name) for name in columns]]
    for row in (dict(zip(columns, values)) for values in zip(*columns.values())):
        spread = row["se"] if row.get("se", 0) > 0 else (row.get("upper", 0) - row.get("lower", 0)) / 4
        texts = {
            name: number(row[name], digits_for(row[name], spread))
            for name in row.keys() & {"estimate", "lower", "upper"}
        }
        texts |= {
            name: number(row[name], digits) for name, digits in (("se", 3), ("statistic", 4), ("df", 4)) if name in row
        }
        cells.append(
            [texts.get(name) or (pvalue(value) if name == "pvalue" else str(value)) for name, value in row.items()]
        )
    return cells


def _links(fitted: Fitted) -> list[str]:
    found = regressions(fitted)
    links = dict.fromkeys(f"{each.link} for {each.name}" for each in found)
    levels = [f"{level!r} for {name}" for name, level in baselines(found).items()]
    return [
        f"The {what}{' is' if len(items) == 1 else 's are'} {listing(items, len(items))}."
        for what, items in (("link", links), ("baseline level", levels))
        if items
    ]


def side_by_side(fits: Mapping[str, Fitted]) -> Grid:
    cells = [["", *fits]]
    for name in dict.fromkeys(name for fitted in fits.values() for name in fitted.names):
        places = [fitted.names.index(name) if name in fitted.names else None for fitted in fits.values()]
        pairs = [
            None if place is None else (fitted.values[place], fitted.errors[place])
            for fitted, place in zip(fits.values(), places)
        ]
        cells.append([name, *("" if pair is None else number(pair[0], digits_for(*pair)) for pair in pairs)])
        cells.append(["", *("" if pair is None else f"({number(pair[1], 3)})" for pair in pairs)])
    cells.append(["family", *(listing(binding.family.name for binding in fitted.bindings) for fitted in fits.values())])
    cells.append(["rows", *(f"{fitted.nobs:,}" for fitted in fits.values())])
    (first_title, first), *others = fits.items()
    below = [
        f"Information criteria are left out. Those of {first_title} and {title} cannot be compared: {reason}."
        for title, fitted in others
        if (reason := why_incomparable(first, fitted))
    ][:1]
    scores = {"log-likelihood": "loglik"} | ({} if below else {"AIC": "aic", "AICc": "aicc", "BIC": "bic"})
    scores |= {"effective parameters": "charged"} if any(fitted.penalty for fitted in fits.values()) else {}
    for label, field in scores.items():
        cells.append([label, *(f"{getattr(fitted, field):.2f}" for fitted in fits.values())])
    if any(fitted.robust or fitted.penalty for fitted in fits.values()):
        cells.append(["errors", *(fitted.robust.label if fitted.robust else "model" for fitted in fits.values())])
        cells.append(["penalty", *(fitted.penalty or "none" for fitted in fits.values())])
    return Grid(cells, below=["Standard errors are in brackets.", *below])


def verdict(checked: Checked) -> str:
    if checked.pvalue > LEVEL:
        words = f"No sign that the model is wrong (p = {checked.pvalue:.2g})."
        count, unit = checked.evidence
        words += f" With only {count} {unit}, many wrong models would pass." * (count < _FEW)
    else:
        words = f"The model does not fit these data (p = {checked.pvalue:.2g}); {_clearest(checked.against)}."
    if checked.autocorrelation is not None:
        words += (
            f" Neighbouring rows have correlated residuals ({checked.autocorrelation:+.2f}). If the rows are in time "
            "order they are not independent: use fit.robust(lags=), or a model of a series such as "
            "th.ARMA or th.HiddenMarkov."
        )
    return words


def _clearest(tests: Sequence[str]) -> str:
    """A pattern along a column says more about what to change than a test of the whole distribution does."""
    patterns = [name for name in tests if name.startswith(("trend", "spread", "level"))][:3]
    if not patterns:
        return f"the {tests[0]} test shows it most clearly"
    return "the residuals show " + listing(
        f"a {name}" if name[0] == "t" else f"a change of {name}" for name in patterns
    )


def check_summary(checked: Checked) -> Grid:
    cells = [["test", "statistic", "p-value"]]
    cells += [[name, number(value, 4), f"{checked.pvalues[name]:.3f}"] for name, value in checked.statistics.items()]
    source = f"refitting {checked.reps:,} data sets simulated from the fit" if checked.reps else "chi-square"
    below = [f"The p-values come from {source}."]
    if checked.failed:
        below.append(f"{checked.failed.total():,} of those had no estimate and are left out: {dict(checked.failed)}.")
    return Grid(cells, [verdict(checked)], below)


def stored(fitted: Fitted, covariance: bool = True) -> dict[str, Any]:
    """Format 1, in strict JSON types."""
    return dict(strict(entries(fitted, covariance)))


def entries(fitted: Fitted, covariance: bool) -> dict[str, Any]:
    return {
        "format": 1,
        "model": fitted.model,
        "status": fitted.status,
        "params": dict(zip(fitted.names, fitted.values)),
        "se": dict(zip(fitted.names, fitted.errors)) if covariance else dict.fromkeys(fitted.names),
        "cov": fitted.covariance if covariance else None,
        "loglik": fitted.loglik,
        "aic": fitted.aic,
        "bic": fitted.bic,
        "nobs": fitted.nobs or None,
        "at_boundary": list(fitted.maximum.ends),
        "penalty": fitted.penalty,
        "covariance": fitted.robust.label if fitted.robust else "information",
        "bias_correction": fitted.corrected.label if fitted.corrected else None,
    }
