"""The opening of a report: what was fitted, whether to trust it, and what it says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.estimation.estimate import estimate
from thetahat.estimation.fitted import Fitted
from thetahat.families.continuous.normal import Normal
from thetahat.families.discrete.poisson import Poisson
from thetahat.families.mixture import Mixture
from thetahat.inference.checking import LEVEL, Checked
from thetahat.inference.comparison import Entry
from thetahat.likelihood.assembly import single
from thetahat.model.binding import bind
from thetahat.spec.errors import ThetahatError, listing
from thetahat.views.drawable import Drawable, some_rows
from thetahat.views.grid import Grid
from thetahat.views.numbers import digits_for, number, percent
from thetahat.views.summary import verdict
from thetahat.views.words import boundaries

_MOST_IN_WORDS = 3  # parameters
_CLOSE = 2  # in AICc or BIC: the data hardly tell such models apart
_PROBED_ROWS = 1000  # about as many are given to a trial mixture
_VALLEY = 0.8  # between two peaks, the density falls below this share of the lower


class Verdict(NamedTuple):
    lines: list[str]  # the first is the headline
    doubtful: bool


def verdict_on(
    fitted: Fitted, checked: Checked | str, level: float, estimates: Grid, asked: Grid | None, ranking: Sequence[Entry]
) -> Verdict:
    """`asked` has the quantities that the user asked for. `ranking` is what chose the family, if none was named."""
    on_check = _on_check(checked, fitted.nobs)
    warnings = (_two_peaks(fitted) if on_check.doubtful or ranking else []) + boundaries(fitted)
    lines = [*on_check.lines, *warnings] if on_check.doubtful else [*warnings, *on_check.lines]
    lines += _on_choice(ranking)
    if asked:
        lines.append(" ".join([*asked.above, _in_words(asked, level)]))
    if 0 < len(fitted.names) <= _MOST_IN_WORDS:
        lines.append(_in_words(estimates, level))
    return Verdict(lines, on_check.doubtful or bool(warnings))


def _in_words(table: Grid, level: float) -> str:
    said = [
        name + f" is {value} ({lower} to {upper})".replace("inf", "infinity")
        for name, value, _, lower, upper, *_ in table.cells[1:]
    ]
    return f"With {percent(level)} intervals, {listing(said, len(said))}."


def _on_check(checked: Checked | str, rows: int) -> Verdict:
    if isinstance(checked, str):
        return Verdict(["The estimates are the best for this model, but the model is unchecked.", checked], True)
    if checked.pvalue <= LEVEL:
        lines = ["The model does not describe these data well, so take its estimates with care.", verdict(checked)]
        large = "With this many rows a check finds even slight flaws. The plots show whether they matter."
        return Verdict(lines + [large] * (rows > 10_000), True)
    if checked.autocorrelation is not None:
        return Verdict(["The rows may not be independent, so the intervals may mislead.", verdict(checked)], True)
    return Verdict([verdict(checked), "That does not show that it is right: other models may pass too."], False)


def _on_choice(ranking: Sequence[Entry]) -> list[str]:
    scores = [(entry.label, entry.aicc) for entry in ranking if entry.fitted]
    if not scores:
        return []
    (best, lowest), *rest = scores
    close = [label for label, score in rest if not score - lowest >= _CLOSE]
    line = f"No family was named, so {len(ranking)} were tried, and {best} ranked first."
    if close:
        line += f" {listing(close, len(ranking))} {'does' if len(close) == 1 else 'do'} about as well."
    elif rest:
        line += f" No other comes close: the next is {rest[0][0]}."
    return [f"{line} The intervals make no allowance for that choice."]


@np.errstate(all="ignore")
def _two_peaks(fitted: Fitted) -> list[str]:
    """Tries a mixture of two normals, or Poissons, and speaks if it has two peaks and beats the fit on BIC."""
    if not Drawable.suits(fitted.plain):
        return []
    data = Drawable.of(fitted, "A verdict")
    if (
        data.censored
        or data.levels
        or data.family.traits.mass_at_zero
        or not data.alike
        or fitted.objective.space.size > 4
    ):
        return []
    rows, family = some_rows(len(data.y), _PROBED_ROWS), Poisson() if data.family.traits.discrete else Normal()
    y, weights = data.y[rows], np.ceil(data.weights[rows])
    try:
        mixture = estimate(single(bind(Mixture(family, k=2), y, None, weights)), seed=fitted.seed)
    except ThetahatError:
        return []
    bic = fitted.objective.space.size * np.log(weights.sum()) - 2 * weights @ np.log(data.average("pdf", y))
    x = np.linspace(y.min(), y.max(), 400)
    x = np.unique(np.round(x)) if family.traits.discrete else x
    density = Drawable.of(mixture, "A verdict").average("pdf", x)
    rim = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    valley = np.argmax(rim - density)
    # A few outliers make a bump, and not a peak.
    smaller = min(np.average(y < x[valley], weights=weights), np.average(y > x[valley], weights=weights))
    if not (mixture.bic < bic - _CLOSE and density[valley] < _VALLEY * rim[valley] and smaller > 0.05):
        return []
    peaks = x[[density[:valley].argmax(), valley + density[valley:].argmax()]]
    where = listing(number(peak, digits_for(peak, np.ptp(peaks)) - 1) for peak in peaks)
    return [f"A mixture with two peaks, near {where}, fits better. Try th.Mixture(th.{family.name}(), k=2)."]
