"""One fit, or several side by side, or a check, in words and a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.estimation.fitted import Fitted
from thetahat.inference import targets as target_of
from thetahat.inference.checking import LEVEL, Checked
from thetahat.inference.intervals import intervals, pvalues_at_zero
from thetahat.inference.testing.comparable import why_incomparable
from thetahat.spec.errors import listing
from thetahat.views.grid import Grid
from thetahat.views.numbers import digits_for, number, percent, pvalue, strict

_MOST_SHOWN = 100
_FEW = 30  # rows or events, below which a check has little power


def status_line(fitted: Fitted) -> str:
    ends = fitted.maximum.ends
    if ends:
        return f"Maximum on a boundary: {listing(f'{name} = {value:.8g}' for name, value in ends.items())}."
    return "Converged to a maximum on a kink." if fitted.maximum.kinked else "Converged to an interior maximum."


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
        lines.append("The likelihood has no curvature at a kink, so standard errors use expected information.")
    if fitted.corrected:
        lines.append(f"Estimates are corrected for bias ({fitted.corrected.label}).")
    if fitted.maximum.ends:
        lines.append("A parameter on a boundary has no standard error, and its interval may be one-sided.")
    return [*lines, *fitted.maximum.notes]


def _heading(fitted: Fitted) -> list[str]:
    response = listing(binding.response.name for binding in fitted.bindings)
    return [
        fitted.model + f" fitted to {response}" * bool(response) + f", {fitted.nobs:,} rows" * bool(fitted.nobs),
        status_line(fitted) if fitted.names else "Every parameter is given.",
        f"Log-likelihood {fitted.loglik:.4f}, AIC {fitted.aic:.2f}" + f", BIC {fitted.bic:.2f}" * bool(fitted.nobs),
    ]


def summary(fitted: Fitted, level: float = 0.95, method: str = "auto") -> Grid:
    shown = np.arange(len(fitted.names))
    if len(shown) > _MOST_SHOWN:
        shown = np.concatenate([shown[: _MOST_SHOWN // 2], shown[-_MOST_SHOWN // 10 :]])
    names = [fitted.names[place] for place in shown]
    if not fitted.has_covariance:
        cells = [["", "estimate"], *([name, number(value, 6)] for name, value in zip(names[:10], fitted.values))]
        return Grid(
            cells, _heading(fitted), [*notes(fitted), f"The first 10 of {len(fitted.names):,} parameters are shown."]
        )
    found = intervals(fitted, target_of.parameters(fitted.objective, names), level, method)
    tested, pvalues = np.flatnonzero(fitted.objective.space.coefficients[shown] > 0), np.full(len(names), np.nan)
    if len(tested) and method != "bootstrap":
        coefficients = target_of.parameters(fitted.objective, [names[place] for place in tested])
        pvalues[tested] = pvalues_at_zero(fitted, coefficients, [found.methods[place] for place in tested])
    cells = [["", "estimate", "std. error", f"{percent(level)} lower", "upper", "method", "p-value"]]
    for name, value, error, lower, upper, how, chance in zip(
        names, fitted.values[shown], fitted.errors[shown], *found, pvalues
    ):
        digits = digits_for(value, error if error > 0 else (upper - lower) / 4)
        ends = [number(end, digits_for(end, error if error > 0 else (upper - lower) / 4)) for end in (lower, upper)]
        cells.append([name, number(value, digits), number(error, 3), *ends, how, pvalue(chance)])
    below = notes(fitted)
    if len(shown) < len(fitted.names):
        below.append(
            f"{len(fitted.names) - len(shown):,} more parameters are not shown; params and conf_int() have them all."
        )
    return Grid([line[: 7 if len(tested) else 6] for line in cells] if names else [], _heading(fitted), below)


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
    below = [f"The p-values come from refitting {checked.reps:,} data sets simulated from the fit."]
    if checked.failed:
        below.append(f"{checked.failed.total():,} of those had no estimate and are left out: {dict(checked.failed)}.")
    return Grid(cells, [verdict(checked)], below)


def stored(fitted: Fitted, covariance: bool = True) -> dict[str, Any]:
    """Format 1, in strict JSON types."""
    document = {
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
    return dict(strict(document))
